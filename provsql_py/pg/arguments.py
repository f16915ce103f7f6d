"""Checks on the arguments of functions that build gates. These run once per row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.columns import number_text
from provsql_py.circuit.operations import EVENT, NUMBER
from provsql_py.circuit.storage import is_token
from provsql_py.errors import InvalidArgument
from provsql_py.pg.values import FALSE, TRUE, malformed

BRACKET = ord("(")  # every gate has one, and a number has none
_TRUTH = {"true": TRUE, "t": TRUE, "false": FALSE, "f": FALSE}


def decoded(value: bytes) -> str:
    """The text of a value that arrived as bytes."""
    return value.decode(errors="replace")


def literal(text: str, argument: str) -> float | None:
    """The number that a random variable is, or None for a gate, which a readout will check."""
    if "(" in text or is_token(text):
        return None
    try:
        number = float(text)
    except ValueError:
        raise malformed(text, argument, NUMBER, "it is neither a number nor a gate") from None
    if number != number:
        raise InvalidArgument(f"the argument {argument} must be a number, not NaN")
    return number


def operand(text: str, argument: str) -> str:
    """A random variable's text, with a literal in its one spelling."""
    number = literal(text, argument)
    return text if number is None else number_text(number)


def event(text: str, argument: str) -> str:
    """An event's text, with a typed-in boolean in its one spelling."""
    if "(" in text or is_token(text):
        return text
    if text not in _TRUTH:
        raise malformed(text, argument, EVENT, "it is neither a boolean nor a gate")
    return _TRUTH[text]


def finite(number: float, argument: str) -> str:
    """The text of a number that has to be finite."""
    if not math.isfinite(number):
        raise InvalidArgument(f"the argument {argument} must be finite, got {number}")
    return number_text(number)


def entries(array: Sequence[Any], argument: str) -> None:
    """Refuse an array that is empty, nested, or holds NULL."""
    if not array:
        raise InvalidArgument(f"the argument {argument} must not be an empty array")
    if isinstance(array[0], list):
        raise InvalidArgument(f"the argument {argument} must be a one-dimensional array")
    if None in array:
        raise InvalidArgument(f"the argument {argument} must not hold NULL")


def numbers(array: Sequence[float], argument: str, allow: float = 0.0) -> NDArray[np.float64]:
    """An array of finite numbers. `allow` is one infinity that may appear too."""
    entries(array, argument)
    values = np.array(array, float)
    if not (fine := np.isfinite(values) | (values == allow)).all():
        raise InvalidArgument(f"the argument {argument} must be finite, got {values[~fine][0]}")
    return values


def same_length(**arrays: Sequence[Any]) -> None:
    """Refuse arrays of unequal length."""
    if len(set(map(len, arrays.values()))) > 1:
        lengths = " and ".join(str(len(array)) for array in arrays.values())
        raise InvalidArgument(
            f"the arguments {' and '.join(arrays)} must have the same length, got {lengths}"
        )
