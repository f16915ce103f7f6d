"""Constructors of the families whose parameters are numbers. Each joins its arguments' text."""

from collections.abc import Callable
from functools import lru_cache

from provsql_py import families
from provsql_py.circuit import identity
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.identity import CONNECTION, serial
from provsql_py.circuit.writing import INLINE_BYTES, combine
from provsql_py.errors import InvalidArgument
from provsql_py.pg.arguments import literal


def as_random(number: float) -> str:
    """A constant."""
    if number != number:
        raise InvalidArgument("the argument must be a number, not NaN")
    return number_text(number)


@lru_cache(maxsize=128)
def law_writer(name: str) -> Callable[..., str]:
    """From a family's parameters to a leaf without its identity, or to a constant."""
    family = families.get(name)
    names = [parameter.name for parameter in family.parameters]

    def law(*parameters: str) -> str:
        literals = list(map(literal, parameters, names))
        family.check(*literals)
        if (constant := family.constant(*literals)) is not None:
            return number_text(constant)
        return f"{name}({','.join(parameters)})"

    return law


def fresh(name: str) -> Callable[..., str]:
    """The constructor of a new variable. Rows often repeat their parameters, so it keeps the last."""
    law = law_writer(name)
    last: tuple[str, ...] = ()
    prefix = ""

    def construct(*parameters: str) -> str:
        nonlocal last, prefix
        if parameters != last:
            text = law(*parameters)
            if len(text) > INLINE_BYTES or text[-1] != ")":
                return finish(text, identity.fresh(), parameters)
            last, prefix = parameters, text + CONNECTION
        return f"{prefix}{next(serial)}"

    return construct


def named(name: str) -> Callable[..., str | None]:
    """The constructor whose last argument is the variable's name."""
    law = law_writer(name)
    last: tuple[str, ...] = ()
    text = ""

    def construct(*arguments: str) -> str | None:
        nonlocal last, text
        tag, parameters = identity.of_name(arguments[-1]), arguments[:-1]
        if parameters != last:
            if None in parameters:
                return None
            text, last = law(*parameters), parameters
        return finish(text, tag, parameters)

    return construct


def finish(law: str, tag: str, parameters: tuple[str, ...]) -> str:
    """The value of a law with this identity."""
    if law[-1] != ")":
        # A constant keeps its name, so that summaries list it and a second law is noticed.
        return f"named({law}){tag}" if tag[0] == "@" else law
    return law + tag if len(law) <= INLINE_BYTES else combine(law + tag, *parameters)
