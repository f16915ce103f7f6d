"""Moments: recurrences where a family has one, integrals and sums where not."""

import math
from typing import TYPE_CHECKING

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families._arrays import Parameters, Real, everywhere, spread_to
from provsql_py.families._integration import expectation
from provsql_py.runtime import poll

if TYPE_CHECKING:
    from provsql_py.families.base import Family

_LARGEST = 1e300
_SCORES = np.arange(-128, 129) / 32
_NEGLIGIBLE = 1e-11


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


def cumulants(moments: list[Real]) -> list[Real]:
    """The cumulants of a centred variable from its moments, both listed from order 0."""
    found: list[Real] = [0.0, 0.0]
    for order in range(2, len(moments)):
        found.append(moments[order] - _lower_terms(found, moments, order))
    return found


def from_cumulants(known: list[Real]) -> list[Real]:
    """The inverse of `cumulants`."""
    moments: list[Real] = [1.0, 0.0]
    for order in range(2, len(known)):
        moments.append(known[order] + _lower_terms(known, moments, order))
    return moments


def _lower_terms(known: list[Real], moments: list[Real], order: int) -> Real:
    poll()
    lower = range(2, order - 1)
    return sum(float(math.comb(order - 1, j - 1)) * known[j] * moments[order - j] for j in lower)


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


def between(family: "Family", lo: Real, hi: Real, *p: Real) -> tuple[Real, Real]:
    """The mean and variance given lo ≤ X ≤ hi, for many members of a continuous family at once.

    A double-exponential rule (Takahasi and Mori 1974) runs outwards from the mean, on each side.
    It declines unless every second node gives the same, and the mass found is all there is.
    """
    least, greatest = family.support(*p)
    lo, hi = np.maximum(lo, least), np.minimum(hi, greatest)
    centre, variance = family._bulk(*p)
    centre, spread = np.fmin(np.fmax(centre, lo), hi), np.fmin(np.sqrt(variance), hi - lo)
    log_mass = family.log_interval(lo, hi, *p)
    scores = _SCORES.reshape(-1, 1, *[1] * np.ndim(log_mass))
    free = spread * np.exp(math.pi / 2 * np.sinh(scores))
    room = np.array([spread_to(np.shape(log_mass), end - centre) for end in (lo, hi)])
    offsets = np.sign(room) / (1 / free + 1 / np.abs(room))
    masses = np.exp(family._log_density(centre + offsets, *p) - log_mass) * offsets * offsets
    masses = np.where(masses < math.inf, masses, 0.0) / free * (math.pi / 64 * np.cosh(scores))
    total = masses.sum(axis=(0, 1))
    mean = (masses * offsets).sum(axis=(0, 1)) / total
    squares = (masses * np.square(offsets - mean)).sum(axis=1)
    variance = squares.sum(axis=0)
    error = np.abs(squares[::2].sum(axis=0) * 2 - variance) + 1e4 * squares[-1]
    if not everywhere((error < 1e-9 * variance) & (np.abs(total - 1) < 1e-12)):
        raise Declined("the density is too rough for a fixed rule")
    return centre + mean, variance / total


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
