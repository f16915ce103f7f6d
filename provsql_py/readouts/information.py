"""Entropy and mutual information, in nats."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, InferenceFailed, Unsupported
from provsql_py.inference.questions import Question
from provsql_py.readouts import distributions, moments, sampled, views
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.integration import over_line
from provsql_py.readouts.laws.mapped import Mapped
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import Real, Scaled, quietly, special
from provsql_py.readouts.laws.table import Point, Table
from provsql_py.readouts.rules import building
from provsql_py.readouts.rules.linear import form_of
from provsql_py.readouts.rules.pivots import is_sole
from provsql_py.readouts.tallies import Tally, blockwise

_MOST_PAIRS = 400
_LARGEST_BIAS = 0.25  # a value for every two draws
_MIXED = "x has both atoms and a density, so it has neither kind of entropy"


def entropy(question: Question) -> float:
    """Shannon's for a discrete variable, and the differential entropy for a continuous one."""

    def from_draws(drawn: Tally) -> float:
        if not question.gates[0].continuous:
            return plug_in(drawn.masses, drawn)
        edges, masses = draw_cells(drawn)
        if masses.max() > 0.05 + 10 * drawn.heaviest:
            raise Unsupported(_MIXED)
        return plug_in(masses, drawn) + float(masses @ np.log(np.diff(edges)))

    def from_law(law: Law) -> float:
        if not is_tabulated(question):
            return float(np.sum(_entropy(law)))
        edges, masses = law_cells(law)
        return float(masses @ np.log(np.diff(edges) / masses))

    return distributions.describe(question, from_law, from_draws, 2)


def is_tabulated(question: Question) -> bool:
    """A quadrature's continuous laws have quantiles in their bulk, and nothing beyond it."""
    return views.is_quadrature(question) and question.gates[0].continuous


def law_cells(law: Law) -> tuple[Real, Real]:
    """Edges at many quantiles, and the masses between them."""
    if not law.continuous:
        raise Declined("the law has atoms")
    levels = special.ndtr(np.linspace(-4.2, 4.2, 300))
    edges = distributions.quantiles_of(law, levels)
    if not np.all(np.diff(edges) > 0):
        raise Declined("the law is too narrow for doubles to resolve")
    return edges, np.diff(levels) / np.ptp(levels)


def _entropy(law: Law) -> Real:
    if isinstance(law, Point):
        return 0.0
    if isinstance(law, Member):
        return law.family.entropy(*law.parameters)
    if isinstance(law, Mapped) and law.continuous:
        return _entropy(law.base) + expect(law.base, law.map.log_slope, law.shape)
    if law.discrete:
        return -expect(law, law.log_mass, law.shape) + 0.0
    if not law.continuous and np.any(law.log_mass(np.unique(law.atoms())[:, None]) > -np.inf):
        raise Unsupported(_MIXED)
    return -expect(law, law.log_density, law.shape)


def expect(law: Law, function: Callable[[Real], Real], shape: tuple[int, ...]) -> Real:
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


def draw_cells(drawn: Tally, power: float = 0.5) -> tuple[Real, Real]:
    """Edges at quantiles, closer in the tails where a density changes fastest, and the masses."""
    count = max(2, round(drawn.share**-power))
    edges = np.unique(drawn.quantiles((1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2))
    if len(edges) < 2:
        raise InferenceFailed("all draws are equal, so they show no density")
    return edges, np.diff(drawn.below(edges[1:-1], "right"), prepend=0.0, append=1.0)


def plug_in(masses: Real, drawn: Tally) -> float:
    """The entropy of estimated masses, with Miller and Madow's correction for its bias."""
    bias = (np.count_nonzero(masses) - 1) / 2 * drawn.share
    if bias > _LARGEST_BIAS:
        raise InferenceFailed(
            "the draws take too many different values to estimate an entropy from",
            hint="Raise provsql.rv_mc_samples.",
        )
    return float(special.entr(masses).sum() + bias)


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
        draw_cells(drawn.tally(n), 0.42)[0][1:] if gate.continuous else drawn.tally(n).values
        for n, gate in enumerate(pair)
    )
    rows, columns = (
        blockwise(edges[:-1].searchsorted, drawn.column(n))
        for n, edges in enumerate((first, second))
    )
    joint = blockwise(lambda row, column: row * len(second) + column, rows, columns)
    tallies = (Tally(cells, drawn.weights) for cells in (rows, columns, joint))
    parts = [plug_in(tally.masses, tally) for tally in tallies]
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

    return float(np.sum(_entropy(marginal) - expect(building.law_of(x, frame), remaining, (1,))))


def _is_normal(gate: Gate, view: views.View) -> bool:
    return all(
        term.op == "rv" and term.data.name == "normal" and not view.frame.open_args(term)
        for term in form_of(gate, view.frame).terms
    )
