"""The shortest interval that holds a given mass."""

from contextlib import suppress

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.readouts import distributions, sampled, supports
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.numbers import Level, Real

_EDGE = 2e-5  # levels this close to 0 or 1 are tried, apart from the ends of the support


def shortest(question: Question, mass: float) -> tuple[float, float]:
    """For a law with several peaks this is one interval all the same."""
    if mass == 1:
        return supports.of_question(question)

    def from_draws(values: Real, drawn: sampled.Sample) -> tuple[float, float]:
        sampled.require_reach(drawn, 1 - mass)
        return _of_points(values, drawn.weights, mass)

    low, high = distributions.describe(question, lambda law: _of_law(law, mass), from_draws)
    return float(low), float(high)


def _of_points(values: Real, weights: Real, mass: float) -> tuple[float, float]:
    """Of windows of one width, the one with the most mass."""
    order = np.argsort(values, kind="stable")
    values, reached = values[order], np.cumsum(weights[order])
    earlier = reached - weights[order]
    ends = np.searchsorted(reached, earlier + mass * reached[-1] - 1e-12)
    starts = np.flatnonzero(ends < len(values))
    ends = np.maximum(ends[starts], starts)
    best = np.lexsort((earlier[starts] - reached[ends], values[ends] - values[starts]))[0]
    return values[starts[best]], values[ends[best]]


def _of_law(law: Law, mass: float) -> tuple[float, float]:
    if law.discrete:
        with suppress(Declined):
            values = np.unique(law.atoms())
            return _of_points(values, np.exp(np.ravel(law.log_mass(values[:, None]))), mass)
    rest = 1 - mass

    def ends(starts: Real) -> Real:
        lower, upper = (
            np.concatenate([starts, starts + mass]),
            np.concatenate([1 - starts, rest - starts]),
        )
        level = Level.of_logs(
            np.log(np.minimum(lower, 1))[:, None], np.log(np.maximum(upper, 0))[:, None]
        )
        return law.quantile(level).reshape(2, -1)

    count = 65 if law.gaps else 9
    starts = np.linspace(0, rest, count)
    if np.isinf(law.low).all() or np.isinf(law.high).all():
        edge = min(_EDGE, rest / 100)
        starts = np.clip(
            starts, edge * np.isinf(law.low).all(), rest - edge * np.isinf(law.high).all()
        )
    for step in range(14):
        found = ends(starts)
        widths = found[1] - found[0]
        if np.isnan(widths).all():
            raise Declined("a quantile has no value")
        near = np.flatnonzero(widths <= np.nanmin(widths) * (1 + 1e-14))
        best = near[len(near) // 2]
        bracket = starts[max(best - 1, 0)], starts[min(best + 1, len(starts) - 1)]
        if law.continuous and step < 2:
            with suppress(Declined):
                return _equal_density(law, found[:, best], mass, widths[best])
        starts = np.linspace(*bracket, 9)
    return found[0, best], found[1, best]


def _equal_density(law: Law, ends: Real, mass: float, width: float) -> tuple[float, float]:
    """Newton's method on: the interval has the mass, and its ends have the same density."""
    step = 1e-5 * np.min([width, *np.abs(ends - [np.min(law.low), np.max(law.high)])])
    if not step > 0:
        raise Declined("the interval starts at an end of the support")
    for _ in range(12):
        logs = law.log_density((ends + np.array([[0], [-step], [step]]))[..., None])[..., 0]
        lower, upper = law.log_tails(ends[:, None])
        slopes, heights = (logs[2] - logs[1]) / (2 * step), np.exp(logs[0])
        gaps = [logs[0, 1] - logs[0, 0], 1 - mass - np.exp(lower[0, 0]) - np.exp(upper[1, 0])]
        determinant = heights[0] * slopes[1] - heights[1] * slopes[0]
        moves = (np.array([slopes[1], slopes[0]]) * gaps[1] - heights[::-1] * gaps[0]) / determinant
        if not np.all(np.abs(moves) < width / 2):
            break
        ends = ends + moves
        if np.all(np.abs(moves) < 1e-7 * width):
            if ends[1] - ends[0] <= width * (1 + 1e-9):
                return ends[0], ends[1]
            break
    raise Declined("the density is not smooth at the interval's ends")
