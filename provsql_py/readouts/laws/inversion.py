"""Quantiles of a law that has only tails, each of which may cost a quadrature.

A family has a cheap density too, and takes Newton's method to the last digit (`families._inversion`).
"""

from typing import TYPE_CHECKING

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families._inversion import halfway, score_of
from provsql_py.readouts.laws.numbers import Level, Real, before
from provsql_py.runtime import poll

if TYPE_CHECKING:
    from provsql_py.readouts.laws.base import Law

_TIE = 1e-12  # a level this close to a step of the distribution function, as a score, is on it
_SECANT_STEPS = 24


def invert(law: "Law", level: Level, tolerance: float = 1e-10) -> Real:
    """The least x at which the distribution function reaches the level.

    The normal score of the distribution function is nearly straight for most laws, so the secant
    method on it takes a handful of steps. Each narrows a bracket; where the secant leaves that,
    the bracket is halved instead, at the end by counting doubles, which cannot fail.
    """
    goal = score_of(level.logs)
    centre, spread = law.bulk()
    spread = np.where(spread > 0, spread, 1e-3 * np.abs(centre) + 1e-300)
    x, slope = law.guess(goal)
    x, slope = x + np.zeros(law.shape), np.where(slope > 0, slope, spread)
    low = np.broadcast_to(law.low - 1 if law.lattice else before(law.low), x.shape)
    high = np.broadcast_to(law.high, x.shape)
    answer = np.where(goal == -np.inf, law.low, high)
    done = np.broadcast_to(np.isinf(goal), x.shape)
    last = last_gap = np.full(x.shape, np.nan)
    for step in range(_SECANT_STEPS + 140):
        poll()
        x = _within(law, x, low, high, centre, spread, step)
        done = done | ~((x > low) & (x < high))
        if done.all():
            break
        x = np.where(done, np.where(np.isfinite(answer), answer, centre), x)
        if law.shape == (1,) and done.any():
            gap = np.full(x.shape, np.nan)
            gap[~done] = np.ravel(score_of(law.log_tails(x[~done][:, None])))
            gap -= goal
        else:
            gap = score_of(law.log_tails(x)) - goal
        if np.isnan(gap[~done]).any():
            raise Declined("the distribution function has no value")
        reached = gap >= -_TIE
        low, high = np.where(done | reached, low, x), np.where(~done & reached, x, high)
        answer = np.where(done, answer, high)
        run = np.where(step, (x - last) / (gap - last_gap), slope)
        following = x - gap * run
        if not law.discrete and step:
            # The secant's next error is about the product of its last two.
            close = (np.abs(gap * last_gap) < tolerance) & (np.abs(gap) < 1e3 * tolerance)
            close &= ~done & (following >= low) & (following <= high) & (step < _SECANT_STEPS)
            answer, done = np.where(close, following, answer), done | close
        elif not law.discrete:
            following = np.where(
                np.abs(gap) < 1e-6, x + np.where(reached, -1e-6, 1e-6) * run, following
            )
        last, last_gap, x = x, gap, following
    return _left_of_gaps(law, answer, goal, spread) if law.gaps else answer


def _within(
    law: "Law", x: Real, low: Real, high: Real, centre: Real, spread: Real, step: int
) -> Real:
    """The proposal if it is usable, else a point inside the bracket if there is one."""
    stride = spread * 2.0 ** min(step * (1 + step / 4), 1000)
    outwards = np.where(
        np.isfinite(low), low + stride, np.where(high < np.inf, high - stride, centre)
    )
    other = np.where(np.isfinite(high - low), low + (high - low) / 2, outwards)
    if step >= _SECANT_STEPS:
        x = other if step % 2 else halfway(low, high)
    if law.lattice:
        x, other = np.clip(np.rint(x), low + 1, high - 1), np.floor(other)
    other = np.where((other > low) & (other < high) | law.lattice, other, halfway(low, high))
    return np.where((x > low) & (x < high), x, other)


def _left_of_gaps(law: "Law", answer: Real, goal: Real, spread: Real) -> Real:
    """Where the distribution function is flat at the level, move to the flat stretch's start."""
    for corner in law.corners():
        earlier = np.isfinite(corner) & (corner < answer - 1e-6 * spread) & np.isfinite(goal)
        if earlier.any():
            gap = score_of(law.log_tails(np.where(earlier, corner, answer))) - goal
            answer = np.where(earlier & (gap >= -_TIE), corner, answer)
    return answer
