"""Quantiles from tails, by a search that cannot fail."""

import math
from typing import TYPE_CHECKING

import numpy as np

from provsql_py.families._arrays import Level, Parameters, Real, special, spread_to
from provsql_py.runtime import poll

if TYPE_CHECKING:
    from provsql_py.families.base import Family

# A discrete level this close to a step of the distribution function, relatively, is on it.
_TIE = 1e-13
_NEWTON_STEPS = 12
_SIGN_BIT = np.int64(-(2**63))


def score_of(tails: tuple[Real, Real]) -> Real:
    """The standard normal quantile with these two log tails."""
    depth = special.ndtri_exp(np.minimum(*tails))
    return np.where(tails[0] <= tails[1], depth, -depth)


def normal_guess(level: Level, mean: Real, variance: Real) -> Real:
    return mean + np.sqrt(variance) * score_of(level.logs)


def invert(family: "Family", level: Level, p: Parameters, guess: Real) -> Real:
    """The least x at which the distribution function reaches the level.

    Each evaluation narrows a bracket. The next point is Newton's (for a discrete family, a step
    that doubles) while that stays inside; otherwise it halves the number of doubles in the
    bracket, which ends within 64 rounds whatever the scale.
    """
    target = np.minimum(level.log_lower, level.log_upper)
    pending = family.valid(*p) & np.isfinite(target)
    result = np.full(pending.shape, math.nan)
    pending = np.asarray(pending)
    lo, hi = family.support(*p)
    lo, hi, x, target, low = (
        spread_to(pending.shape, value)[pending]
        for value in (family._before(lo), hi, guess, target, level.is_low)
    )
    p = family.select(pending, p)
    places = np.flatnonzero(pending)
    if family.discrete:
        target = target * np.where(low, 1 + _TIE, 1 - _TIE)
        x = np.clip(np.rint(x), lo + 1, hi - 1)
    else:
        x = np.clip(x, np.nextafter(lo, hi), np.nextafter(hi, lo))
    rounds, middle = 0, _middle(lo, hi, family.discrete)
    while len(places):
        poll()
        x = np.where((lo < x) & (x < hi), x, middle)
        tail = np.where(low, *family.log_tails(x, *p))
        excess = np.where(low, tail - target, target - tail)
        lo, hi = np.where(excess >= 0, lo, x), np.where(excess >= 0, x, hi)
        middle = _middle(lo, hi, family.discrete)
        done, answer = middle <= lo, hi
        if family.discrete:
            x = x + np.where(excess >= 0, -1, 1) * np.exp2(rounds)
        elif rounds < _NEWTON_STEPS:
            step = -excess * np.exp(tail - family.log_density(x, *p))
            settled = (np.abs(excess) < 1e-10) & (np.abs(step) <= 1e-9 * np.abs(x))
            settled |= (np.abs(excess) < 1e-3) & (np.abs(step) <= np.abs(np.spacing(x)))
            x = x + step
            done, answer = done | settled, np.where(settled, x, hi)
        result.flat[places[done]] = answer[done]
        left = ~done
        if not left.any():
            break
        state = places, lo, middle, hi, x, target, low
        places, lo, middle, hi, x, target, low = (column[left] for column in state)
        p = family.select(left, p)
        rounds += 1
    return result


def _middle(lo: np.ndarray, hi: np.ndarray, integer: bool) -> np.ndarray:
    """`halfway`, or an integer near that."""
    if not integer:
        return halfway(lo, hi)
    middle = np.maximum(np.floor(halfway(lo, hi)), lo + 1)
    return np.where(middle < hi, middle, lo)


def halfway(low: Real, high: Real) -> Real:
    """The double that leaves as many below it as above, between two; `low` for neighbours."""
    first, second = rank_of(low), rank_of(high)
    return double_at((first >> 1) + (second >> 1) + (first & second & 1))


def rank_of(x: Real) -> Real:
    """Integers in the order of the doubles, one apart for neighbours."""
    bits = np.asarray(x, float).view(np.int64)
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def double_at(rank: Real) -> Real:
    """The inverse of `rank_of`."""
    return np.where(rank < 0, _SIGN_BIT - rank, rank).view(float)
