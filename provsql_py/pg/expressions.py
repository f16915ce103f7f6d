"""Arithmetic and comparisons. Each joins its arguments' text."""

import math
from collections.abc import Callable, Sequence

import orjson

from provsql_py.circuit import gates
from provsql_py.circuit.operations import COMPARISONS
from provsql_py.circuit.writing import INLINE_BYTES, combine, compact, write
from provsql_py.errors import DivisionByZero, InvalidArgument
from provsql_py.pg import arguments, events
from provsql_py.pg.arguments import literal, operand
from provsql_py.pg.constructors import as_random


def binary(op: str) -> Callable[[str, str], str]:
    """An operator on two random variables."""

    def apply(left: str, right: str) -> str:
        if "(" not in right:
            number = literal(right, "y")
            if number == 0 and op == "div":
                raise DivisionByZero("division by zero")
            if number is not None and literal(left, "x") is not None:
                return _computed(op, left, right)
            left, right = operand(left, "x"), operand(right, "y")
        elif "(" not in left:
            left = operand(left, "x")
        text = f"{op}({left},{right})"
        return text if len(text) <= INLINE_BYTES else combine(text, left, right)

    return apply


def number_on_right(op: str) -> Callable[[str, float], str]:
    """An operator on a random variable and a double, which saves a call to cast the double."""
    general = binary(op)

    def apply(left: str, right: float) -> str:
        if "(" in left and len(left) < INLINE_BYTES and (right or op != "div"):
            return f"{op}({left},{as_random(right)})"
        return general(left, as_random(right))

    return apply


def number_on_left(op: str) -> Callable[[float, str], str]:
    """The mirror image of `number_on_right`."""
    general = binary(op)

    def apply(left: float, right: str) -> str:
        if "(" in right and len(right) < INLINE_BYTES:
            return f"{op}({as_random(left)},{right})"
        return general(as_random(left), right)

    return apply


def unary(op: str) -> Callable[[str], str]:
    """A function of one random variable."""

    def apply(x: str) -> str:
        return compact(f"{op}({x})") if literal(x, "x") is None else _computed(op, x)

    return apply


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
    """A NULL entry makes the whole NULL, as it would a written-out sum, so its row is skipped."""
    arguments.same_length(coefficients=coefficients, covariates=covariates)
    if None in covariates or None in coefficients:
        return None
    arguments.entries(covariates, "covariates")
    arguments.entries(coefficients, "coefficients")
    if not math.isfinite(sum(covariates)):  # type: ignore[arg-type]
        arguments.numbers(covariates, "covariates")  # type: ignore[arg-type]
    pieces = [""] * (2 * len(covariates))
    pieces[::2], pieces[1::2] = coefficients, orjson.dumps(covariates).decode()[1:-1].split(",")  # type: ignore[assignment]
    text = f"dot({','.join(pieces)})"
    return text if len(text) <= INLINE_BYTES else combine(text, *pieces)


def if_then_else(condition: str, first: str, second: str) -> str:
    """The first variable where the event holds, and the second where not."""
    parts = (
        events.probable(condition, "condition", "mixture"),
        operand(first, "x"),
        operand(second, "y"),
    )
    return combine(f"mixture({','.join(parts)})", *parts)


def _computed(op: str, *literals: str) -> str:
    result = gates.make(op, *(gates.value(float(text)) for text in literals))
    if op not in COMPARISONS and result.op != "value":
        raise InvalidArgument(f"the argument {' or '.join(literals)} is outside the domain")
    return write(result)
