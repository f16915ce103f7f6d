"""Integrals and sums over one member of a family, for what has no closed form.

These keep a family's moments to 13 digits. Expressions, which need batches, nesting and weights
that underflow, are integrated in `readouts.laws.integration`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families._arrays import Level, Parameters, Real, special
from provsql_py.runtime import poll

if TYPE_CHECKING:
    from provsql_py.families.base import Family

Integrand = Callable[[np.ndarray], np.ndarray]

FALL_NODES = 32  # enough for exp(−slope·s − curvature·s²/2) out to `fall_reach`
_FALL = 42.0
_TOLERANCE = 1e-13
_NOISE_TOLERANCE = 1e-7  # accepted when rounding in the integrand stops the refinement
_MAX_PANELS = 512
_END_TERMS = 1024
_NARROW = math.log(1e-3)
_LEVEL_EDGES = np.array([-48.0, -32, -20, -12, -7, -4, -2, 0, 2, 4, 7, 12, 20, 32, 48])
_FARTHEST = 1e100
# The midpoint Euler-Maclaurin correction δ/24 − 17δ³/5760 + 367δ⁵/967680, on six terms.
_END_CORRECTION = (
    np.array([0, 0, -1, 1, 0, 0]) / 24
    - np.array([0, -1, 3, -3, 1, 0]) * 17 / 5760
    + np.array([-1, 5, -10, 10, -5, 1]) * 367 / 967680
)


@cache
def legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def fall_reach(slope: Real, curvature: Real) -> Real:
    """The s at which exp(−slope·s − curvature·s²/2) has become negligible."""
    return _FALL / (slope / 2 + np.hypot(slope / 2, math.sqrt(_FALL / 2) * np.sqrt(curvature)))


def _panels(function: Integrand, lo: np.ndarray, hi: np.ndarray, order: int = 12) -> np.ndarray:
    """The Gauss-Legendre integral over each panel."""
    nodes, weights = legendre(order)
    return weights @ function(lo + nodes[:, None] * (hi - lo)) * (hi - lo)


def integrate(function: Integrand, edges: np.ndarray, beside: float = 0.0) -> float:
    """∫ function over the edges' span, halving all unsettled panels at once.

    The tolerance is relative to the panels' absolute sum plus `beside`.
    """
    lo, hi = edges[:-1], edges[1:]
    coarse = _panels(function, lo, hi)
    total, size = 0.0, abs(beside)
    while len(lo):
        poll()
        middle = (lo + hi) / 2
        lo, hi = np.concatenate([lo, middle]), np.concatenate([middle, hi])
        halves = _panels(function, lo, hi)
        fine = halves.reshape(2, -1).sum(axis=0)
        error, scale = np.abs(fine - coarse), size + np.abs(halves).sum()
        rough = error > _TOLERANCE * scale
        if rough.sum() > _MAX_PANELS:
            if np.linalg.norm(error) > _NOISE_TOLERANCE * scale:
                raise Declined("the distribution is too narrow for doubles to resolve")
            return total + fine.sum()
        total += fine[~rough].sum()
        size += np.abs(fine[~rough]).sum()
        rough = np.tile(rough, 2)
        lo, hi, coarse = lo[rough], hi[rough], halves[rough]
    return total


def sum_integers(term: Integrand, lo: float, hi: float, centre: float) -> float:
    """Σ term(x) over the integers from lo to hi, at a cost that grows as log(hi − lo).

    The terms near each end are added up. Between them `term`, which must be smooth in a real x
    and peak only at the ends or around `centre`, is integrated (Euler-Maclaurin).
    """
    if hi - lo < 8 * _END_TERMS:
        return float(term(np.arange(lo, hi + 1)).sum())
    steps = np.arange(_END_TERMS + 3)
    ends = term(np.stack([lo + steps, hi - steps]))
    total = ends[:, :_END_TERMS].sum() + (ends[:, -6:] @ _END_CORRECTION).sum()
    reach = 4.0 ** np.arange(2, math.log(hi - lo, 4) + 1)
    edges = np.concatenate([lo + reach, hi - reach, centre - reach, centre + reach])
    edges = np.unique(np.clip(edges, lo + _END_TERMS - 0.5, hi - _END_TERMS + 0.5))
    return total + integrate(term, edges, beside=total)


def expectation(
    family: "Family", p: Parameters, function: Integrand, power: int = 1, growth: int = 0
) -> float:
    """E[function(X)^power] for one member, where the whole grows like |x|^growth."""

    def weighted(x: np.ndarray, log_weight: np.ndarray) -> np.ndarray:
        value = function(x)
        terms = np.sign(value) ** power * np.exp(power * np.log(np.abs(value)) + log_weight)
        return np.where(log_weight > -math.inf, terms, 0.0)

    if family.discrete:
        lo, hi = family.support(*p)
        mean, variance = family._bulk(*p)
        reach = (200 + 20 * power) * (1 + np.sqrt(variance) + variance / max(mean, 1e-300))
        hi = min(hi, np.ceil(max(lo, mean) + reach)) if hi == math.inf else hi
        total = sum_integers(lambda x: weighted(x, family._log_density(x, *p)), lo, hi, mean)
        # Dividing by the sum of the masses removes the rounding that they share.
        return total / sum_integers(lambda x: np.exp(family._log_density(x, *p)), lo, hi, mean)

    # In the log odds of the level, every density, singular or remote, is the logistic one.
    def quantile(log_odds: Real) -> Real:
        level = Level.of_logs(special.log_expit(log_odds), special.log_expit(-log_odds))
        return family._draw_at(level, *p)

    def integrand(log_odds: np.ndarray) -> np.ndarray:
        log_weight = special.log_expit(log_odds) + special.log_expit(-log_odds)
        return weighted(quantile(log_odds), log_weight)

    total = integrate(integrand, _LEVEL_EDGES)
    index = family.tail_index(*p)
    for edge in _LEVEL_EDGES[[0, -1]]:
        while abs(last := integrand(np.array([edge]))[0]) > _TOLERANCE / 100 * abs(total):
            if index < math.inf and not abs(quantile(2 * edge)) < _FARTHEST:
                total += last / (1 - growth / index)  # the rest of a pure power law
                break
            total += integrate(integrand, np.sort(edge * np.linspace(1, 2, 5)), beside=total)
            edge *= 2
    return total


def refine_interval(
    family: "Family", log_mass: Real, log_share: Real, lo: Real, hi: Real, p: Parameters
) -> Real:
    """Recompute from the density each mass that is a tiny share of the tails it came from."""
    least, greatest = family.support(*p)
    lo, hi = np.maximum(lo, least), np.minimum(hi, greatest)
    if family.discrete:
        lo, hi = np.ceil(lo) - 0.5, np.floor(hi) + 0.5
    narrow = np.asarray((log_share < _NARROW) & (lo < hi) & (hi - lo < math.inf))
    if not narrow.any():
        return log_mass
    lo, hi = (np.broadcast_to(end, narrow.shape)[narrow] for end in (lo, hi))
    p = family.select(narrow, p)
    log_height = family._log_density((lo + hi) / 2, *p)

    def height(x: np.ndarray) -> np.ndarray:
        return np.exp(family._log_density(x, *p) - log_height)

    rough, fine = _panels(height, lo, hi, 4), _panels(height, lo, hi, 8)
    rounding = 1e-15 * (np.abs(log_height) + np.exp(-np.asarray(log_share)[narrow]))
    smooth = np.abs(rough - fine) <= rounding * fine  # so no worse than the difference of tails
    if family.discrete:
        steps = np.arange(32)[:, None]
        terms = np.where(steps < hi - lo, height(lo + 0.5 + steps), 0.0)
        slopes = height(hi + 0.5) - height(hi - 0.5) - height(lo + 0.5) + height(lo - 0.5)
        short = hi - lo <= len(steps)
        fine = np.where(short, terms.sum(axis=0), fine - slopes / 24)
        smooth |= short
    log_mass = np.array(np.broadcast_to(log_mass, narrow.shape))
    log_mass[narrow] = np.where(smooth & (fine > 0), log_height + np.log(fine), log_mass[narrow])
    return log_mass
