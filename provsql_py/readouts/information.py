"""Entropy, Kullback-Leibler divergence and mutual information, in nats."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, InferenceFailed, Unsupported
from provsql_py.inference.questions import Question
from provsql_py.readouts import distributions, moments, sampled, supports, views
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.integration import over_line
from provsql_py.readouts.laws.mapped import Mapped
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import Real, Scaled, quietly, special
from provsql_py.readouts.laws.table import Point, Table
from provsql_py.readouts.rules import building
from provsql_py.readouts.rules.linear import form_of
from provsql_py.readouts.rules.pivots import is_sole
from provsql_py.readouts.sampled import Sample

_MOST_PAIRS = 400
_MIXED = "x has both atoms and a density, so it has neither kind of entropy"


def entropy(question: Question) -> float:
    """Shannon's for a discrete variable, and the differential entropy for a continuous one."""

    def from_draws(values: Real, drawn: Sample) -> float:
        if not question.gates[0].continuous:
            masses = np.bincount(np.unique(values, return_inverse=True)[1], drawn.weights)
            return _plug_in(masses, drawn)
        edges, masses = _cells(values, drawn)
        if masses.max() > 0.05 + 10 * drawn.weights.max():
            raise Unsupported(_MIXED)
        return _plug_in(masses, drawn) + float(masses @ np.log(np.diff(edges)))

    return distributions.describe(question, lambda law: float(np.sum(_entropy(law))), from_draws, 2)


def _entropy(law: Law) -> Real:
    if isinstance(law, Point):
        return 0.0
    if isinstance(law, Member):
        return law.family.entropy(*law.parameters)
    if isinstance(law, Mapped) and law.continuous:
        return _entropy(law.base) + _expect(law.base, law.map.log_slope, law.shape)
    if law.discrete:
        return -_expect(law, law.log_mass, law.shape) + 0.0
    if not law.continuous and np.any(law.log_mass(np.unique(law.atoms())[:, None]) > -np.inf):
        raise Unsupported(_MIXED)
    return -_expect(law, law.log_density, law.shape)


def _expect(law: Law, function: Callable[[Real], Real], shape: tuple[int, ...]) -> Real:
    """Where the function takes a quadrature of its own, one over the density is all there is room for."""
    if not (law.continuous and law.dimensions):
        return law.integrate(lambda x: [Scaled(function(x))], shape, law.corners())[0].plain
    centre, spread = law.bulk()

    def integrand(z: Real) -> list[Scaled]:
        x = centre + spread * np.sinh(z / 2)
        logs = law.log_density(x)
        return [
            Scaled(
                logs if function == law.log_density else function(x),
                logs + np.log(spread / 2 * np.cosh(z / 2)),
            )
        ]

    breaks = [2 * np.arcsinh((corner - centre) / spread) for corner in law.corners()]
    return over_line(integrand, shape, breaks)[0].plain


def _cells(values: Real, drawn: Sample, power: float = 0.5) -> tuple[Real, Real]:
    """Edges at quantiles, closer in the tails where a density changes fastest, and the masses."""
    count = max(2, round(float(drawn.weights @ drawn.weights) ** -power))
    levels = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    edges = np.unique(sampled.quantiles(values[:, None], drawn, levels))
    if len(edges) < 2:
        raise InferenceFailed("all draws are equal, so they show no density")
    return edges, np.bincount(_cell_of(values, edges), drawn.weights, len(edges) - 1)


def _cell_of(values: Real, edges: Real) -> Real:
    return np.searchsorted(edges[1:-1], values)


def _plug_in(masses: Real, drawn: Sample) -> float:
    """The entropy of estimated masses, with Miller and Madow's correction for its bias."""
    bias = (np.count_nonzero(masses) - 1) / 2 * (drawn.weights @ drawn.weights)
    return float(special.entr(masses).sum() + bias)


@quietly
def divergence(first: Question, second: Question) -> float:
    """KL(first ‖ second), each question having its own evidence."""
    if (
        first.gates == second.gates
        and first.sampled == second.sampled
        and first.condition is second.condition
    ):
        return 0.0
    try:
        return distributions.exactly(
            first, lambda p: distributions.exactly(second, lambda q: _between(p, q), 2), 2
        )
    except Declined as declined:
        reason = declined.reason
    if first.gates[0].continuous != second.gates[0].continuous:
        return math.inf
    drawn = sampled.sample(first, reason)
    values = drawn.column()
    low, high = supports.of_question(second)
    if values.min() < low or values.max() > high:
        return math.inf
    if first.gates[0].continuous:
        edges, masses = _cells(values, drawn)
        lows, highs = edges[:-1], edges[1:]
    else:
        highs, cells = np.unique(values, return_inverse=True)
        lows, masses = np.nextafter(highs, -np.inf), np.bincount(cells, drawn.weights)

    def from_draws(others: Real, theirs: Sample) -> Real:
        return _sampled_masses(others, theirs, lows, highs, masses)

    logs = distributions.describe(
        second, lambda q: np.ravel(q.log_between(lows[:, None], highs[:, None])), from_draws
    )
    return max(0.0, -_plug_in(masses, drawn) - float(masses[masses > 0] @ logs[masses > 0]))


def _sampled_masses(values: Real, drawn: Sample, lows: Real, highs: Real, wanted: Real) -> Real:
    """The log masses of cells, each pooled with its neighbours until it holds some draws."""
    order = np.argsort(values)
    ordered, reached = values[order], np.append(0.0, np.cumsum(drawn.weights[order]))
    first, end = (np.searchsorted(ordered, x, "right") for x in (lows, highs))
    sparse = end - first < 10
    is_discrete = np.all(np.nextafter(lows, np.inf) == highs)
    outside = (end == first) if is_discrete else (end == 0) | (first == len(values))
    if wanted[outside].sum() > 2e-3:
        raise InferenceFailed(
            "p has mass where no draw of q falls, so the divergence cannot be estimated",
            hint="Raise provsql.rv_mc_samples.",
        )
    masses = np.maximum(reached[end] - reached[first], np.median(drawn.weights) / 2)
    if not is_discrete:
        start, stop = np.maximum(first - 5, 0), np.minimum(end + 5, len(values) - 1)
        pooled = (
            (reached[stop] - reached[start]) / (ordered[stop] - ordered[start]) * (highs - lows)
        )
        masses = np.where(sparse, pooled, masses)
    return np.log(masses) + 0.5 / np.maximum(end - first, 10)


def _between(p: Law, q: Law) -> float:
    if not (p.discrete or p.continuous) or not (q.discrete or q.continuous or p.discrete):
        raise Declined("a law has both atoms and a density")
    if isinstance(p, Member) and isinstance(q, Member) and p.literal and q.literal:
        p, q = (
            Member.of(law.family.canonical(*law.parameters)) if p.family is not q.family else law
            for law in (p, q)
        )
        if p.family is q.family:
            with suppress(Declined):
                return max(0.0, float(p.family.kl(p.parameters, q.parameters)))
    if (p.continuous and q.discrete) or (p.discrete and q.continuous):
        return math.inf
    if np.any(np.maximum(p.compare("lt", q.low)[0], p.compare("gt", q.high)[0]) > -np.inf):
        return math.inf
    if p.discrete:
        atoms = np.unique(p.atoms())[:, None]
        if np.any((p.log_mass(atoms) > -np.inf) & (q.log_mass(atoms) == -np.inf)):
            return math.inf
        return max(0.0, float(np.sum(_expect(p, lambda x: p.log_mass(x) - q.log_mass(x), (1,)))))
    if isinstance(p, Member) and isinstance(q, Member) and _tails_diverge(p, q):
        return math.inf
    (mean,) = p.integrate(
        lambda x: [Scaled(p.log_density(x) - q.log_density(x))], (1,), q.corners()
    )
    return max(0.0, float(np.sum(mean.plain)))


def _tails_diverge(p: Member, q: Member) -> bool:
    """Whether −ln q grows like a power of which p has no moment."""
    far = np.array([[1e30], [1e60]]) * [-1.0, 1.0]
    logs = np.log(-q.log_density(far))
    growth = np.round((logs[1] - logs[0]) / np.log(1e30), 6)
    reaches = np.ravel([p.low == -np.inf, p.high == np.inf])
    return bool(np.any(reaches & (growth >= max(p.family.tail_index(*p.parameters), 0.02))))


@quietly
def mutual_information(question: Question) -> float:
    """Between the question's two gates. Infinite where one continuous variable fixes the other."""
    pair = list(map(gates.indicator, question.gates))
    try:
        return max(0.0, views.exactly(question, _mutual, pair, dimensions=2))
    except Declined as declined:
        drawn = sampled.sample(question, declined.reason, pair)
    if pair[0] is pair[1] and pair[0].continuous:
        return math.inf
    first, second = (
        _cell_of(values, _cells(values, drawn, 0.42)[0])
        if gate.continuous
        else np.unique(values, return_inverse=True)[1]
        for gate, values in zip(pair, map(drawn.column, (0, 1)), strict=True)
    )
    joint = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    parts = [_plug_in(np.bincount(cells, drawn.weights), drawn) for cells in (first, second, joint)]
    return max(0.0, parts[0] + parts[1] - parts[2])


def _mutual(view: views.View) -> float:
    """H(Y) − E H(Y | X), where X can be held fixed; or from a normal pair's correlation."""
    if type(view) is not views.View or view.condition is not gates.ONE:
        raise Declined("the joint law has no closed form")
    frame = view.frame
    if frame.independent(*view.roots):
        return 0.0
    if all(_is_normal(gate, view) for gate in view.roots):
        variances = [np.sum(moments.checked_moment(view, gate, 2, True)) for gate in view.roots]
        if not all(variances):
            return 0.0
        slope = gates.value(np.sum(view.covariance(*view.roots)) / variances[0])
        rest = np.sum(
            view.moment(make("sub", view.roots[1], make("mul", slope, view.roots[0])), 2, True)
        )
        return math.log(variances[1] / rest) / 2 if rest > 1e-28 * variances[1] else math.inf
    for x, y in (view.roots, view.roots[::-1]):
        if is_sole(x, [y], frame):
            law = building.law_of(y, frame)
            return float(np.sum(_entropy(law))) if law.discrete else math.inf
    for x, y in (view.roots, view.roots[::-1]):
        with suppress(Declined):
            return _given(x, y, view)
    return _of_tables(view)


def _of_tables(view: views.View) -> float:
    """From the probability of each pair of values."""
    tables = [Table.of(building.law_of(gate, view.frame)) for gate in view.roots]
    if math.prod(len(table.values) for table in tables) > _MOST_PAIRS:
        raise Declined("the variables have too many pairs of values")
    firsts, seconds = (
        [make("eq", gate, gates.value(value)) for value in table.values]
        for gate, table in zip(view.roots, tables, strict=True)
    )
    joint = [np.sum(view.chances(make("times", x, y))[0]) for x in firsts for y in seconds]
    return float(np.sum(sum(map(_entropy, tables))) - special.entr(np.exp(joint)).sum())


def _given(x: Gate, y: Gate, view: views.View) -> float:
    frame = view.frame
    if x.op == "mixture" and x.args[1:] == (gates.UNIT, gates.NOUGHT):
        x = x.args[0]
    held = frame.dependence.without(x)
    under_x = set(frame.open_gates(x.args))
    if any(gate in under_x for gate in walk([y], held.scope)) or x not in frame.open_gates([y]):
        raise Declined("the variables share more than one of them")
    marginal = building.law_of(y, frame)

    def remaining(values: Real) -> Real:
        law = building.law_of(y, frame.given(x, values))
        if law.discrete != marginal.discrete or not (law.discrete or law.continuous):
            raise Declined("the conditional law is of another kind")
        return _entropy(law)

    return float(np.sum(_entropy(marginal) - _expect(building.law_of(x, frame), remaining, (1,))))


def _is_normal(gate: Gate, view: views.View) -> bool:
    return all(
        term.op == "rv" and term.data.name == "normal" and not view.frame.open_args(term)
        for term in form_of(gate, view.frame).terms
    )
