"""Moments: recurrences where a family has one, integrals and sums where not."""

import math
from typing import TYPE_CHECKING

import numpy as np

from provsql_py.errors import Declined, InvalidArgument, LimitExceeded
from provsql_py.families._arrays import Parameters, Real, everywhere
from provsql_py.families._domains import show
from provsql_py.families._integration import expectation
from provsql_py.runtime import poll

if TYPE_CHECKING:
    from provsql_py.families.base import Family

MAX_ORDER = 1000
_LARGEST = 1e300
_NEGLIGIBLE = 1e-11


def order(k: float) -> int:
    """The order of a moment, checked."""
    if not (k >= 0 and k % 1 == 0):
        raise InvalidArgument(f"moment: k must be a non-negative integer, got {show(k)}")
    if k > MAX_ORDER:
        raise LimitExceeded(f"moment: k must be at most {MAX_ORDER}, got {show(k)}")
    return int(k)


def pearson(k: int, variance: Real, slope: Real = 0.0, curvature: Real = 0.0) -> list[Real]:
    """Central moments 0 to k of a law whose Stein kernel is quadratic (Pearson's system).

    With Y = X − E X, E[Y g(Y)] = E[τ(Y) g′(Y)] where τ(y) = τ(0) + slope·y + curvature·y².
    """
    moments = [1.0, 0.0]
    for j in range(1, k):
        raised = variance * (1 - curvature) * moments[j - 1] + _times(slope, moments[j])
        moments.append(j * raised / (1 - j * curvature))
    return moments


def discrete_pearson(
    k: int, variance: Real, slope: Real = 0.0, curvature: Real = 0.0
) -> list[Real] | None:
    """As `pearson`, with g(Y + 1) − g(Y) for g′(Y). None where adding up terms is safer."""
    if k > 4 and not everywhere(variance > k * k):
        return None
    if not everywhere(k * curvature < 1):
        return None
    moments = [1.0, 0.0]
    for j in range(1, k):
        poll()
        moments.append(0.0)
        raised = sum(
            float(math.comb(j, i))
            * (
                variance * (1 - curvature) * moments[i]
                + slope * moments[i + 1]
                + _times(curvature, moments[i + 2])
            )
            for i in range(j)
        )
        moments[-1] = raised / (1 - j * curvature)
    return moments


def shifted(moments: list[Real], shift: Real) -> Real:
    """E[(Y + shift)^k] from the moments 0 to k of Y."""
    k = len(moments) - 1
    return sum(
        float(math.comb(k, j)) * _times(moment, shift ** (k - j))
        for j, moment in enumerate(moments)
    )


def about(family: "Family", k: int, centre: float, p: Parameters) -> float:
    """E[(X − centre)^k] for one member; NaN where it diverges."""
    if k >= family.tail_index(*p):
        return math.nan
    value = expectation(family, p, lambda x: x - centre, power=k, growth=k)
    if math.isnan(value):
        raise _beyond_doubles(family, p)
    return value


def central(family: "Family", k: int, p: Parameters) -> float:
    return about(family, k, family._mean(*p), p)


def entropy(family: "Family", p: Parameters) -> float:
    value = 0.0 - expectation(family, p, lambda x: family._log_density(x, *p))
    if not math.isfinite(value) or not (family.discrete or _is_resolved(family, p)):
        raise _beyond_doubles(family, p)
    return value


def _is_resolved(family: "Family", p: Parameters) -> bool:
    """Whether next to no mass overflows, or is rounded onto a pole at an end of the support."""
    for end, inwards in zip(family.support(*p), (1, -1), strict=True):
        near = end + inwards * max(abs(np.spacing(end)), 1 / _LARGEST)
        pole = family.log_density(end, *p) == math.inf
        if pole and family.log_interval(*sorted((end, near)), *p) > math.log(_NEGLIGIBLE):
            return False
    return family.log_interval(-_LARGEST, _LARGEST, *p) > -_NEGLIGIBLE


def _beyond_doubles(family: "Family", p: Parameters) -> Declined:
    return Declined(f"{family.describe(*p)} has mass where doubles cannot follow it")


def _times(first: Real, second: Real) -> Real:
    """A product in which zero beats a factor that has overflowed."""
    return np.where((first == 0) | (second == 0), 0.0, first * second)
