"""Moments and covariances: divergence first, then algebra, then points, then simulation."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference.questions import Question
from provsql_py.model.simulation import Simulation
from provsql_py.readouts import elimination, probabilities, sampled, tails, views
from provsql_py.readouts.laws.numbers import Real, indicator_moment, quietly
from provsql_py.readouts.rules import divergence
from provsql_py.readouts.rules.linear import merged
from provsql_py.readouts.tallies import blockwise

_SMALL_CIRCUIT = 100
_MORE_DRAWS, _MORE_NUMBERS = 30, 3e7


@quietly
def moment(question: Question, gate: Gate, order: int, central: bool) -> float:
    """E X^order, or about the mean if `central`."""
    if gate.kind == EVENT:
        return float(indicator_moment(probabilities.chances(question, gate), order, central))

    def rule(view: views.View) -> Real:
        return checked_moment(view, view.roots[0], order, central)

    def from_draws(values: Real, weights: Real) -> float:
        mean = partial(_mean, question, [gate], order)
        centre = mean(values, weights) if central else 0.0
        if central and order == 1:
            return 0.0
        return float(mean(blockwise(lambda x: (x - centre) ** order, values), weights))

    try:
        return _by_rules(question, [gate], rule)
    except Declined as declined:
        reason = declined.reason
    with suppress(Declined):
        return elimination.moment(question, gate, order, central)
    with suppress(Declined):
        return _at_draws(question, [gate], order, rule, reason)
    drawn = sampled.sample(question, reason, [gate])
    try:
        return from_draws(drawn.column(), drawn.weights)
    except InferenceFailed:
        # A tail that is only long looks lighter among more draws, and a heavy one does not.
        count = min(_MORE_DRAWS * len(drawn.weights), int(_MORE_NUMBERS / Simulation([gate]).cost))
        if question.sampled or count <= len(drawn.weights):
            raise
    values = question.simulate(reason, [gate], count).values[0][:, 0]
    return from_draws(values, sampled.weights_of(None, count))


def checked_moment(view: views.View, gate: Gate, order: int, central: bool) -> Real:
    """The view's moment, or its limit where the tails are too heavy for it."""
    if view.frame.apart(view.condition, [gate]):
        limit = divergence.limit(gate, order, central, view.frame)
        if limit is None and gate.op in ("add", "sub") and divergence.has_heavy_leaf(gate):
            limit = divergence.limit(merged(gate, view.frame), order, central, view.frame)
        if limit is not None:
            return limit
    value = view.moment(gate, order, central)
    return np.maximum(value, 0.0) if order % 2 == 0 else value


@quietly
def covariance(question: Question, scaled: bool) -> float | None:
    """Of the question's two gates. If `scaled` their correlation, which a constant does not have."""
    first, second = map(gates.indicator, question.gates)
    if first is second and not scaled:
        return moment(question, first, 2, True)

    def rule(view: views.View) -> Real:
        x, y = view.roots
        means = [checked_moment(view, gate, 1, False) for gate in (x, y)]
        if not np.isfinite(np.hstack(means)).all():
            return math.nan
        apart = type(view) is views.View and view.frame.independent(x, y, view.condition)
        is_small = not (x.flags | y.flags) & gates.PLATE and len(walk([x, y])) < _SMALL_CIRCUIT
        if not scaled and (apart or is_small):
            return 0.0 if apart else view.covariance(x, y)
        spreads = [float(np.sqrt(np.sum(checked_moment(view, gate, 2, True)))) for gate in (x, y)]
        if not math.isfinite(sum(spreads)):
            return math.nan if scaled else view.covariance(x, y)
        value = 0.0
        if all(spreads) and not apart:
            value = view.covariance(x, y) if is_small else _polarised(view, spreads)
        return _correlation(value, spreads) if scaled else value

    try:
        return _by_rules(question, [first, second], rule)
    except Declined as declined:
        reason = declined.reason
    with suppress(Declined):
        means = [elimination.moment(question, gate, 1, False) for gate in (first, second)]
        offsets = [
            make("sub", g, gates.value(m)) for g, m in zip((first, second), means, strict=True)
        ]
        value = elimination.moment(question, make("mul", *offsets), 1, False)
        spreads = [math.sqrt(elimination.moment(question, g, 2, False)) for g in offsets * scaled]
        return _correlation(value, spreads) if scaled else value
    with suppress(Declined):
        return _at_draws(question, [first, second], 2, rule, reason)
    drawn = sampled.sample(question, reason, [first, second])
    mean = partial(_mean, question, [first, second], 2)
    x, y = map(drawn.column, (0, 1))
    x, y = (blockwise(partial(np.add, -mean(z, drawn.weights)), z) for z in (x, y))
    value = mean(blockwise(np.multiply, x, y), drawn.weights)
    if not scaled:
        return float(value)
    return _correlation(
        value,
        [np.ptp(z) and math.sqrt(mean(blockwise(np.square, z), drawn.weights)) for z in (x, y)],
    )


def _mean(question: Question, roots: list[Gate], order: int, values: Real, weights: Real) -> Real:
    """The mean of draws of a polynomial in the roots, unless its tail forbids that."""
    try:
        sampled.require_light(values.reshape(len(values), -1), weights)
    except InferenceFailed:
        if not all(tails.is_vouched_for(question, root, order) for root in roots):
            raise
    return weights @ values


def _correlation(value: Real, spreads: Sequence[float]) -> float | None:
    return float(np.clip(np.sum(value) / spreads[0] / spreads[1], -1, 1)) if all(spreads) else None


def _polarised(view: views.View, spreads: Sequence[float]) -> Real:
    """4 Cov(X, Y) = Var(X + Y) − Var(X − Y), whose flat sums cost time linear in their terms."""
    units = [2.0 ** round(math.log2(spread)) for spread in spreads]
    x, y = (
        make("div", gate, gates.value(unit)) for gate, unit in zip(view.roots, units, strict=True)
    )
    together, apart = (view.moment(make(op, x, y), 2, True) for op in ("add", "sub"))
    return (together - apart) / 4 * units[0] * units[1]


def _plain(value: Real) -> Real:
    return value if value is None else float(np.sum(value)) + 0.0


def _by_rules(question: Question, roots: list[Gate], rule: Callable[[views.View], Real]) -> float:
    return _plain(views.exactly(question, rule, roots, dimensions=2))


def _at_draws(
    question: Question,
    roots: list[Gate],
    order: int,
    rule: Callable[[views.View], Real],
    reason: str,
) -> float:
    """Average the closed form at each draw of the sampled variables (Rao-Blackwell)."""
    if not question.sampled:
        raise Declined(reason)
    points = question.points(reason)
    view = views.PointsView(
        roots, points, lambda values: _mean(question, roots, order, values, view.weights)
    )
    return _plain(views.within(view, rule))
