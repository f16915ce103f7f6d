"""The sets in which parameters lie, declared as data."""

import math
from typing import NamedTuple

from provsql_py.families._arrays import Real

LARGEST_INTEGER = 2.0**53


class Domain:
    """An interval from `lo` to `hi`, or the integers in it. `ends` says which ends belong."""

    def __init__(
        self, description: str, lo: float, hi: float, ends: str = "[]", integer: bool = False
    ) -> None:
        self.description = description
        self.lo = lo
        self.hi = hi
        self.integer = integer
        self.least = lo if ends[0] == "[" else math.nextafter(lo, hi)
        self.greatest = hi if ends[1] == "]" else math.nextafter(hi, lo)

    def contains(self, value: Real) -> Real:
        inside = (value >= self.least) & (value <= self.greatest)
        if not self.integer:
            return inside
        return inside & (value % 1 == 0 if type(value) in (float, int) else value == value.round())


class Parameter(NamedTuple):
    name: str
    domain: Domain
    vector: bool = False  # whether it has a trailing axis


FINITE = Domain("finite", -math.inf, math.inf, "()")
BOUND = Domain("a number", -math.inf, math.inf)
POSITIVE = Domain("positive", 0.0, math.inf, "()")
NON_NEGATIVE = Domain("non-negative", 0.0, math.inf, "[)")
PROBABILITY = Domain("between 0 and 1", 0.0, 1.0)
POSITIVE_PROBABILITY = Domain("above 0 and at most 1", 0.0, 1.0, "(]")
INTEGER = Domain("an integer within ±2^53", -LARGEST_INTEGER, LARGEST_INTEGER, integer=True)
COUNT = Domain("an integer from 0 to 2^53", 0.0, LARGEST_INTEGER, integer=True)
POSITIVE_COUNT = Domain("an integer from 1 to 2^53", 1.0, LARGEST_INTEGER, integer=True)


def show(value: float) -> str:
    """A number as PostgreSQL would print it."""
    text = repr(float(value)).removesuffix(".0")
    return text.replace("inf", "Infinity").replace("nan", "NaN")
