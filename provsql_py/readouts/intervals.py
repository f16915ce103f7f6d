"""The shortest interval that holds a given mass."""

from contextlib import suppress

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.readouts import answers, distributions, supports
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.inversion import invert
from provsql_py.readouts.laws.numbers import Level, Real
from provsql_py.readouts.tallies import Tally
from provsql_py.runtime import blocks

_EDGE = 2e-5  # levels this close to 0 or 1 are tried, apart from the ends of the support
_ROUGH = 1e-3  # the tolerance of a first search for quantiles
_AT_THE_END = 1e-10  # as a share of the interval's width
_INWARDS = np.array([1.0, -1.0])


def shortest(question: Question, mass: float) -> tuple[float, float]:
    """For a law with several peaks this is one interval all the same."""
    if mass == 1:
        return supports.of_question(question)
    if (law := answers.plain_law(question, question.gates[0])) and law[0].location_scale:
        # These are symmetric, with one peak.
        low, high = answers.quantiles(question, [(1 - mass) / 2, (1 + mass) / 2])
        return low, high

    def from_draws(drawn: Tally) -> tuple[float, float]:
        drawn.require_reach(1 - mass)
        return _of_points(drawn.values, drawn.reached, mass)

    low, high = distributions.describe(question, lambda law: _of_law(law, mass), from_draws)
    return float(low), float(high)


def _of_points(values: Real, reached: Real, mass: float) -> tuple[float, float]:
    """Of windows of one width, the one with the most mass. `reached` is as in `Tally`."""
    windows, needed = [], mass * reached[-1] - 1e-12
    for some in blocks(int(np.searchsorted(reached[:-1], reached[-1] - needed, "right"))):
        starts = np.arange(some.start, some.stop)
        ends = np.maximum(np.searchsorted(reached, reached[starts] + needed) - 1, starts)
        starts, ends = starts[ends < len(values)], ends[ends < len(values)]
        widths = np.fmax(values[ends] - values[starts], 0.0)
        tied = np.flatnonzero(widths == widths.min(initial=np.inf))
        lacks = reached[starts[tied]] - reached[ends[tied] + 1]
        for best in tied[lacks == lacks.min(initial=np.inf)][:1]:
            windows.append((widths[best], lacks.min(), values[starts[best]], values[ends[best]]))
    return min(windows)[2:]


def _of_law(law: Law, mass: float) -> tuple[float, float]:
    """A grid over the mass below the interval finds the best place, and is refined if need be."""
    if law.discrete:
        with suppress(Declined):
            values = np.unique(law.atoms())
            masses = np.exp(np.ravel(law.log_mass(values[:, None])))
            return _of_points(values, np.append(0.0, np.cumsum(masses)), mass)
    rest, support = 1 - mass, np.array([np.min(law.low), np.max(law.high)])
    grid = np.linspace(0, rest, 65 if law.gaps else 9)
    is_searched = law.continuous and type(law).quantile is Law.quantile
    for step in range(-is_searched, 14):
        if step <= 0:
            edges = (rest / 20 if step else min(_EDGE, rest / 100)) * np.isinf(support)
            starts = np.clip(grid, edges[0], rest - edges[1])
        lower, upper = np.append(starts, starts + mass), np.append(1 - starts, rest - starts)
        level = Level.of_logs(*np.log(np.clip([lower, upper], 0, 1))[..., None])
        found = (invert(law, level, _ROUGH) if step < 0 else law.quantile(level)).reshape(2, -1)
        widths = found[1] - found[0]
        if np.isnan(widths).all():
            raise Declined("a quantile has no value")
        near = np.flatnonzero(widths <= np.nanmin(widths) * (1 + 1e-14))
        best = near[len(near) // 2]
        if law.continuous and step < 2:
            with suppress(Declined):
                return _polished(law, found, best, mass, support, _ROUGH if step < 0 else 1e-10)
        if step >= 0:
            starts = np.linspace(
                starts[max(best - 1, 0)], starts[min(best + 1, len(starts) - 1)], 9
            )
    return found[0, best], found[1, best]


def _polished(
    law: Law, found: Real, best: int, mass: float, support: Real, error: float
) -> tuple[float, float]:
    """An interval at an end of the support stays there if the density is higher at that end."""
    ends, width = found[:, best], found[1, best] - found[0, best]
    for side in np.flatnonzero(ends == support)[:1]:
        logs = np.ravel(law.log_density((ends + _INWARDS * _AT_THE_END * width)[:, None]))
        if logs[side] > logs[1 - side] + 1e-9 + 10 * error:
            tails = np.log([mass, 1 - mass])[:: -1 if side else 1, None, None]
            (cut,) = np.ravel(law.quantile(Level.of_logs(*tails)))
            return (cut, ends[1]) if side else (ends[0], cut)
        ends = found[:, -2 if side else 1]
    ends = _equal_density(law, ends, mass, support)
    if ends[1] - ends[0] > width * (1 + 10 * error):
        raise Declined("the density has several peaks")
    return ends[0], ends[1]


def _equal_density(law: Law, ends: Real, mass: float, support: Real) -> Real:
    """Newton's method on: the interval has the mass, and its ends have the same density.

    Towards an end of the support it moves in the log of the distance, as densities do there.
    """
    width = ends[1] - ends[0]
    for _ in range(12):
        room = _INWARDS * (ends - support)
        steps = 1e-5 * np.minimum(room, width)
        logs = law.log_density((ends + np.outer([0, -1, 1], steps))[..., None])[..., 0]
        lower, upper = law.log_tails(ends[:, None])
        slopes, heights = (logs[2] - logs[1]) / (2 * steps), np.exp(logs[0])
        gaps = [logs[0, 1] - logs[0, 0], 1 - mass - np.exp(lower[0, 0]) - np.exp(upper[1, 0])]
        determinant = heights[0] * slopes[1] - heights[1] * slopes[0]
        moves = (slopes[::-1] * gaps[1] - heights[::-1] * gaps[0]) / determinant
        outwards = (_INWARDS * moves < 0) & (room < width)
        moves = np.where(outwards, _INWARDS * room * np.expm1(_INWARDS * moves / room), moves)
        if not np.all(np.abs(moves) < width / 2):
            break
        ends = ends + moves
        if np.all(np.abs(moves) < np.minimum(1e-6 * width, 1e-4 * room)):
            return ends
    raise Declined("the density is not smooth at the interval's ends")
