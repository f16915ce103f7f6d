"""How much an exact route may spend before it declines.

Exact rules nest: a quadrature's integrand may build laws and integrate again. One allowance
covers all that a readout tries, so that a hopeless attempt ends soon.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from provsql_py.errors import Declined
from provsql_py.runtime import poll

MAX_DEPTH = 48  # of rules within rules; circuits deeper than this are flattened or declined
_NUMBERS_AT_ONCE = 3_000_000
_NUMBERS_PER_CALL = 2000  # what the Python around one array operation costs, in array entries


class TooManyVariables(Declined):
    """Independent variables need more nested quadratures than remain, whichever is held fixed."""


class _Allowance:
    numbers = 0.0
    dimensions = 0
    depth = 0
    aside = 0  # quadratures under way, or planned


_left = _Allowance()


@contextmanager
def allowing(numbers: float, dimensions: int) -> Iterator[None]:
    """Start an attempt that may evaluate so many numbers, in so many nested quadratures."""
    before = _left.numbers, _left.dimensions, _left.depth
    _left.numbers, _left.dimensions, _left.depth = numbers, dimensions, 0
    try:
        yield
    finally:
        _left.numbers, _left.dimensions, _left.depth = before


def spend(numbers: float = 0) -> None:
    """Account for an evaluation over this many numbers, before it is made."""
    poll()
    if numbers <= _NUMBERS_AT_ONCE:
        _left.numbers -= numbers + _NUMBERS_PER_CALL
    if not numbers <= _NUMBERS_AT_ONCE or _left.numbers < 0:
        raise Declined("summing or integrating over the variables would take too long")


def dimensions() -> int:
    """How many more quadratures may be nested."""
    return _left.dimensions


def is_nested() -> bool:
    """Whether this is the integrand of a quadrature."""
    return _left.aside > 0


def require_dimensions(count: int) -> None:
    """Decline unless this many more quadratures may be nested."""
    if count > _left.dimensions:
        raise TooManyVariables("it takes quadrature over too many variables")


@contextmanager
def without_dimensions(count: int | None = None) -> Iterator[None]:
    """Set aside some of the nested quadratures that remain, or all of them."""
    count = _left.dimensions if count is None else count
    require_dimensions(count)
    _left.dimensions -= count
    _left.aside += count
    try:
        yield
    finally:
        _left.dimensions += count
        _left.aside -= count


@contextmanager
def deeper() -> Iterator[None]:
    """Enter a rule from within another."""
    if _left.depth >= MAX_DEPTH:
        raise Declined("the expression is nested too deeply")
    _left.depth += 1
    try:
        yield
    finally:
        _left.depth -= 1
