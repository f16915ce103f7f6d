"""Constructors of the families whose parameters are numbers. Each joins its arguments' text.

They run once per row, on bytes, and leave whatever is unusual to functions on text.
"""

from collections.abc import Callable
from functools import lru_cache

from orjson import dumps

from provsql_py import families
from provsql_py.circuit import identity
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.identity import CONNECTION, serial
from provsql_py.circuit.writing import INLINE_BYTES, combine
from provsql_py.errors import InvalidArgument
from provsql_py.pg.arguments import BRACKET, decoded, literal

_CONNECTION = CONNECTION.encode()


def as_random(number: float) -> bytes:
    """A constant."""
    if number - number == 0:
        return dumps(number + 0.0).removesuffix(b".0")  # `number_text`, on bytes
    if number != number:
        raise InvalidArgument("the argument must be a number, not NaN")
    return number_text(number).encode()


@lru_cache(maxsize=128)
def law_writer(name: str) -> Callable[[tuple[bytes, ...]], bytes]:
    """From a family's parameters to a leaf without its identity, or to a constant."""
    family = families.get(name)
    names = [parameter.name for parameter in family.parameters]
    opening = name.encode() + b"(%b)"

    checked: list[bytes | None] = [b"("] * len(names)  # the last literals, and None for a gate
    constant: bytes | None = None

    def check(parameters: tuple[bytes, ...]) -> None:
        nonlocal checked, constant
        literals = [None if BRACKET in text else text for text in parameters]
        numbers = [
            None if text is None else literal(decoded(text), argument)
            for text, argument in zip(literals, names, strict=True)
        ]
        family.check(*numbers)
        value = family.constant(*numbers)
        checked, constant = literals, None if value is None else as_random(float(value))

    def law(parameters: tuple[bytes, ...]) -> bytes:
        place = 0
        for text in parameters:  # rows often differ only in their random parameters
            if (None if BRACKET in text else text) != checked[place]:
                check(parameters)
                break
            place += 1  # noqa: SIM113, enumerate would cost a tenth of the call
        return constant or opening % b",".join(parameters)

    return law


def fresh(name: str) -> Callable[..., bytes]:
    """The constructor of a new variable. It keeps the last law, which rows often repeat."""
    law = law_writer(name)
    last: tuple[bytes, ...] = ()
    prefix = b""

    def construct(*parameters: bytes) -> bytes:
        nonlocal last, prefix
        if parameters != last:
            text = law(parameters)
            if len(text) > INLINE_BYTES or BRACKET not in text:
                return finish(text, identity.fresh(), parameters)
            last, prefix = parameters, text + _CONNECTION
        return prefix + dumps(next(serial))

    return construct


def named(name: str) -> Callable[..., bytes | None]:
    """The constructor whose last argument is the variable's name."""
    law = law_writer(name)
    last: tuple[bytes, ...] = ()
    text = b""

    def construct(*arguments: bytes) -> bytes | None:
        nonlocal last, text
        tag, parameters = identity.of_name(arguments[-1]), arguments[:-1]  # type: ignore[arg-type]
        if parameters != last:
            if None in parameters:
                return None
            text, last = law(parameters), parameters
        return finish(text, tag, parameters)

    return construct


def finish(law: bytes, tag: str, parameters: tuple[bytes, ...]) -> bytes:
    """The value of a law with this identity."""
    if BRACKET not in law:
        # A constant keeps its name, so that summaries list it and a second law is noticed.
        return b"named(%b)%b" % (law, tag.encode()) if tag[0] == "@" else law
    if len(law) <= INLINE_BYTES:
        return law + tag.encode()
    return combine(decoded(law) + tag, *map(decoded, parameters)).encode()
