"""Arithmetic and comparisons. Each joins its arguments' text."""

import re
from collections.abc import Callable, Sequence

import orjson

from provsql_py.circuit import gates
from provsql_py.circuit.operations import COMPARISONS
from provsql_py.circuit.writing import INLINE_BYTES, combine, compact, write
from provsql_py.errors import DivisionByZero, InvalidArgument
from provsql_py.pg import arguments, events
from provsql_py.pg.arguments import BRACKET, decoded, literal, operand
from provsql_py.pg.constructors import as_random

_LONG_SUM = re.compile(rb"(?:add\(|sub\(){32}")
_SHORT_SUM_BYTES = 512  # less than any such sum of terms
_PREDICTOR_BYTES = 65_536
_TERM = re.compile(rb"mul\((?:[-+.e0-9]+,[^#]*|[^#]*,[-+.e0-9]+)\)$")  # `#` marks the unnamed


def binary(op: str) -> Callable[[bytes, bytes], bytes]:
    """An operator on two random variables."""
    form = op.encode() + b"(%b,%b)"

    def apply(left: bytes, right: bytes) -> bytes:
        size = len(left) + len(right)
        if size > _SHORT_SUM_BYTES and op in ("add", "sub") and _extends_predictor(left, right):
            opening = left[:-1] if left.startswith(b"add(") else b"add(" + left
            return (b"%b,%b)" if op == "add" else b"%b,neg(%b))") % (opening, right)
        if size <= INLINE_BYTES and BRACKET in left and BRACKET in right:
            return form % (left, right)
        return _operation(op, decoded(left), decoded(right))

    return apply


def _extends_predictor(total: bytes, term: bytes) -> bool:
    """Whether a long sum gains or loses a named coefficient times a number.

    Such a sum grows wider rather than deeper, since a deep value becomes a token, and then its rows
    do not fold. Other sums are taken for chains, whose steps must stay inside each other.
    """
    return len(total) < _PREDICTOR_BYTES and bool(_LONG_SUM.match(total) and _TERM.match(term))


def number_on_right(op: str) -> Callable[[bytes, float], bytes]:
    """An operator on a random variable and a double, which saves a call to cast the double."""
    form = op.encode() + b"(%b,%b)"

    def apply(left: bytes, right: float) -> bytes:
        if BRACKET in left and len(left) <= INLINE_BYTES and (right or op != "div"):
            return form % (left, as_random(right))
        return _operation(op, decoded(left), as_random(right).decode())

    return apply


def number_on_left(op: str) -> Callable[[float, bytes], bytes]:
    """The mirror image of `number_on_right`."""
    form = op.encode() + b"(%b,%b)"

    def apply(left: float, right: bytes) -> bytes:
        if BRACKET in right and len(right) <= INLINE_BYTES:
            return form % (as_random(left), right)
        return _operation(op, as_random(left).decode(), decoded(right))

    return apply


def unary(op: str) -> Callable[[bytes], bytes]:
    """A function of one random variable."""
    form = op.encode() + b"(%b)"
    return lambda x: (
        form % x if BRACKET in x and len(x) <= INLINE_BYTES else _operation(op, decoded(x))
    )


def _operation(op: str, *operands: str) -> bytes:
    """An operation with a literal, a token or a long value among its operands."""
    numbers = list(map(literal, operands, "xy"))
    if op == "div" and numbers[1] == 0:
        raise DivisionByZero("division by zero")
    if None in numbers:
        texts = list(map(operand, operands, "xy"))
        return combine(f"{op}({','.join(texts)})", *texts).encode()
    result = gates.make(op, *map(gates.value, numbers))
    if op not in COMPARISONS and result.op != "value":
        raise InvalidArgument(f"the argument {' or '.join(operands)} is outside the domain")
    return write(result).encode()


def extreme(op: str) -> Callable[[Sequence[str | None]], str | None]:
    """`greatest` or `least`. Like SQL's own, they skip NULLs."""

    def apply(array: Sequence[str | None]) -> str | None:
        present = [text for text in array if text is not None]
        if not present:
            return None
        arguments.entries(present, "x")
        return combine(f"{op}({','.join(operand(text, 'x') for text in present)})", *present)

    return apply


def dot(coefficients: Sequence[str | None], covariates: Sequence[float | None]) -> str | None:
    """A NULL entry makes the whole NULL, as it would a written-out sum, so its row is skipped.

    The coefficients come first in the text, where rows that share them fold fastest.
    """
    numbers = orjson.dumps(covariates).decode()[1:-1]
    if len(coefficients) != len(covariates) or not numbers or "n" in numbers or "[" in numbers:
        arguments.same_length(coefficients=coefficients, covariates=covariates)
        if None in covariates:
            return None
        arguments.numbers(covariates, "covariates")  # type: ignore[arg-type]
    if not all(coefficients) and None in coefficients:
        return None
    if isinstance(coefficients[0], list):
        arguments.entries(coefficients, "coefficients")
    text = f"dot({','.join(coefficients)},{numbers})"  # type: ignore[arg-type]
    return compact(text)


def if_then_else(condition: str, first: str, second: str) -> str:
    """The first variable where the event holds, and the second where not."""
    parts = (
        events.probable(condition, "condition", "mixture"),
        operand(first, "x"),
        operand(second, "y"),
    )
    return combine(f"mixture({','.join(parts)})", *parts)
