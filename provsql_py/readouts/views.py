"""A question as the exact rules see it, in each of the ways to hold its sampled variables."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import rewrite, walk
from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.inference.solution import Draws
from provsql_py.model.impossibility import impossible
from provsql_py.model.simulation import NEGLIGIBLE, domain_error
from provsql_py.model.variables import Index
from provsql_py.readouts import effort
from provsql_py.readouts.laws.averaged import LEAST_TAIL, Averaged, Tabulated
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import (
    Real,
    Tails,
    indicator_moment,
    normalised,
    padded,
    quietly,
)
from provsql_py.readouts.laws.table import Table
from provsql_py.readouts.rules import algebra, building, domains, events, integrals
from provsql_py.readouts.rules.frames import NOTHING_DRAWN, Drawn, Frame
from provsql_py.readouts.rules.linear import form_of, merged
from provsql_py.readouts.rules.preparing import prepare
from provsql_py.readouts.sampled import weights_of

Result = TypeVar("Result")
# Numbers that an attempt may evaluate where simulation can take over, and where it cannot.
_NUMBERS, _NUMBERS_WITHOUT_SAMPLING = 5e6, 6e7
_MOST_NODES = 400_000
_FEW_TERMS = 24


class View:
    """The rules' answers for a circuit without sampled variables, given its `condition`."""

    dimensions = 2

    def __init__(
        self, roots: Sequence[Gate], condition: Gate, drawn: Drawn = NOTHING_DRAWN
    ) -> None:
        *self.roots, self.condition = prepared = prepare([*roots, condition], drawn)
        self.frame = Frame.over(prepared, drawn)

    def average(self, values: Real) -> Real:
        """The mean over the points of a function of them."""
        return values

    def chances(self, event: Gate) -> Tails:
        """log P(event) and log P(not event)."""
        if self.condition is gates.ONE:
            return events.chances(event, self.frame)
        cases = (make("times", self.condition, case) for case in (event, make("not", event)))
        holds, fails = (events.chances(case, self.frame)[0] for case in cases)
        if np.all(np.maximum(holds, fails) == -np.inf):
            raise impossible(self.condition)
        return normalised(holds, fails)

    def moment(self, gate: Gate, order: int, central: bool) -> Real:
        """Of each row, about zero or about the mean."""
        if gate.kind == EVENT:
            return indicator_moment(self.chances(gate), order, central)
        gate, frame = self._flattened(gate)
        centre = self._about([(gate, 1, 0.0)], frame) if central else 0.0
        return self._about([(gate, order, centre)], frame)

    def covariance(self, first: Gate, second: Gate) -> Real:
        """Of two numbers."""
        factors = [(gate, 1, self._about([(gate, 1, 0.0)], self.frame)) for gate in (first, second)]
        return self._about(factors, self.frame)

    def law(self, gate: Gate) -> Law:
        """The law of each row."""
        if not self.frame.apart(self.condition, [gate]):
            raise Declined("the condition bears on the quantity")
        self.chances(gates.ONE)
        return building.law_of(gate, self.frame)

    def check_domains(self) -> None:
        """Refuse a circuit that leaves a domain with more than negligible probability."""
        roots = [*self.roots, self.condition]
        faults = [f for f in domains.faults(roots, self.frame) if self._is_likely(f[1])]
        if not faults:
            return
        needed = domains.exposure(roots, {gate for gate, _, _ in faults})
        for gate, fault, has_no_value in faults:
            if has_no_value and needed[gate] is gates.ONE and gate not in walk([self.condition]):
                raise domain_error(gate)
            if gate.op == "rv":
                raise Declined(f"a parameter of {gate.data.name} can be outside its domain")
            if self._is_likely(make("times", needed[gate], fault)):
                raise Declined(f"an argument of {gate.op} can be infinite, or outside its domain")

    def _is_likely(self, fault: Real) -> bool:
        return not np.max(self._chance_of_fault(fault)) <= NEGLIGIBLE

    def _chance_of_fault(self, fault: Real) -> Real:
        return np.exp(self.chances(fault)[0]) if isinstance(fault, Gate) else fault

    def _about(self, factors: list[tuple[Gate, int, Real]], frame: Frame) -> Real:
        if self.condition is gates.ONE:
            result = self.average(algebra.about(factors, frame))
        else:
            part, whole = integrals.where(factors, self.condition, frame)
            if np.all(whole.logarithm == -np.inf):
                self.chances(gates.ONE)
            result = (
                part.value / whole.value * np.exp(part.log - whole.log)
                if np.any(part.value)
                else 0.0
            )
        if not np.isfinite(result).all():
            raise Declined("a moment overflows or diverges")
        return result

    def _flattened(self, gate: Gate) -> tuple[Gate, Frame]:
        """A flat sum cancels repeats, but one of many dependent terms expands to too many."""
        if self.condition is not gates.ONE:
            return gate, self.frame
        flat = merged(gate, self.frame)
        frame = (
            self.frame.renewed([flat])
            if flat.flags & gates.PLATE or self.frame.dependence.tangled
            else self.frame
        )
        groups = frame.groups(list(form_of(flat, frame).terms))
        return (
            (flat, frame) if max(map(len, groups), default=0) <= _FEW_TERMS else (gate, self.frame)
        )


class PointsView(View):
    """The sampled variables are held at each of some weighted points, and answers are averaged.

    `check(values)` raises unless the points can be trusted with a function's mean.
    """

    dimensions = 0

    def __init__(self, roots: Sequence[Gate], points: Draws, check: Callable[[Real], None]) -> None:
        super().__init__(roots, gates.ONE, Drawn(points.values, points.size))
        self.weights, self._check = weights_of(points.log_weights, points.size), check

    def average(self, values: Real) -> Real:
        if np.ndim(values) < 2 or len(values) == 1:
            return padded(values, 2)[0]
        self._check(values)
        return self.weights @ values

    def chances(self, event: Gate) -> Tails:
        means = []
        for logs in events.chances(event, self.frame):
            top = np.max(logs, initial=-1e300)
            means.append(np.log(self.average(np.exp(logs - top))) + top)
        return normalised(*means)

    def law(self, gate: Gate) -> Law:
        given = building.law_of(gate, self.frame)
        if len(given.shape) < 2 or given.shape[0] == 1:
            return given
        if isinstance(given, Member) and given.family.name == "categorical" and not gate.rows:
            chances, outcomes = given.parameters
            if outcomes.ndim == 1:
                # Rare outcomes need to be right only next to the common ones.
                self._check(chances[:, 0] + 1 / len(outcomes))
                return Table(outcomes, np.log(self.weights @ chances[:, 0]))
        law = Averaged(given, self.weights, self._check)
        with suppress(Declined):
            return Table.of(law)
        return law

    def _chance_of_fault(self, fault: Real) -> Real:
        chance = np.exp(events.chances(fault, self.frame)[0]) if isinstance(fault, Gate) else fault
        return self.weights @ chance if np.shape(chance)[:-1] == self.weights.shape else chance


class MarginalView(View):
    """Each quadrature's one variable in the circuit has the law that its nodes tabulate."""

    dimensions = 0

    def __init__(self, roots: Sequence[Gate], question: Question) -> None:
        stand_ins: dict[Gate, Gate] = {}
        laws: dict[Gate, Law] = {}
        everything = Drawn(dict.fromkeys(question.drawn), 0)
        order = walk(
            roots, children=lambda g: () if g.op == "rv" and everything.holds(g) else g.args
        )
        for solution in question.sampled:
            index: Any = Index(solution.drawn)
            own = [g for g in order if g.op == "rv" and index.find(g.identity) is not None]
            if len(own) > 1 or any(leaf.rows for leaf in own):
                raise Declined("the quantity depends on several variables of one quadrature")
            for leaf in own:
                stand_in = gates.leaf(
                    families.get("normal"), [gates.NOUGHT, gates.UNIT], leaf.identity
                )
                nodes: Any = solution
                stand_ins[leaf] = stand_in
                laws[stand_in] = Tabulated(partial(nodes.cdf, leaf), partial(nodes.quantiles, leaf))
        if any(gate.op == "computed" for gate in order):
            raise Declined("the quantity depends on variables that were integrated out")
        super().__init__(rewrite(roots, stand_ins.get), gates.ONE, Drawn({}, 1, laws))

    def chances(self, event: Gate) -> Tails:
        tails = super().chances(event)
        if event is not gates.ONE and np.minimum(*tails) < math.log(LEAST_TAIL):
            raise Declined("the event lies beyond the nodes")
        return tails

    def _chance_of_fault(self, fault: Real) -> Real:
        return np.exp(events.chances(fault, self.frame)[0]) if isinstance(fault, Gate) else fault


def may_sample(question: Question) -> bool:
    """Whether the settings allow an answer from draws."""
    return question.settings.rv_mc_samples > 0 and question.settings.inference_method != "exact"


@quietly
def exactly(
    question: Question,
    rule: Callable[[View], Result],
    roots: Sequence[Gate] | None = None,
    dimensions: int = 1,
) -> Result:
    """What a rule makes of the first deterministic view that it does not decline.

    Nested quadrature is slow, so it is allowed only as far as `dimensions`, unless nothing else is.
    """
    sampling = may_sample(question)
    reasons = []
    for make_view in _views(question, question.gates if roots is None else roots):
        try:
            view = make_view()
        except Declined as declined:
            reasons.append(declined.reason)
            continue
        most = min(view.dimensions, dimensions if sampling else 2)
        for allowed in range(min(most, 1), most + 1):
            try:
                numbers = _NUMBERS / max(allowed, 1) if sampling else _NUMBERS_WITHOUT_SAMPLING
                return within(view, rule, allowed, numbers)
            except Declined as declined:
                reasons.append(declined.reason)
    raise Declined(reasons[0] if reasons else "the posterior is known only through draws")


@quietly
def within(
    view: View, rule: Callable[[View], Result], dimensions: int = 0, numbers: float = _NUMBERS
) -> Result:
    """Apply a rule to a view, with an allowance."""
    with effort.allowing(numbers, dimensions):
        try:
            view.check_domains()
            return rule(view)
        except OverflowError:
            raise Declined("a number overflows") from None


def is_quadrature(question: Question) -> bool:
    """Whether there are sampled solutions, and all are nodes."""
    return bool(question.sampled) and all(s.report.method == "quadrature" for s in question.sampled)


def _views(question: Question, roots: Sequence[Gate]) -> Iterator[Callable[[], View]]:
    if not question.sampled:
        yield partial(View, roots, question.condition)
    elif is_quadrature(question):
        yield partial(nodes_view, question, roots)
        yield partial(MarginalView, roots, question)


def nodes_view(question: Question, roots: Sequence[Gate], checked: bool = True) -> PointsView:
    """Over all combinations of the nodes of independent quadratures."""
    solutions: list[Any] = question.sampled
    parts = [solution.points() for solution in solutions]
    sizes = [part.size for part in parts]
    points = parts[0]
    if len(parts) > 1:
        if math.prod(sizes) > _MOST_NODES:
            raise Declined("the quadratures have too many combinations of nodes")
        places = np.indices(sizes).reshape(len(parts), -1)
        pairs = list(zip(parts, places, strict=True))
        values = {leaf: own[rows] for part, rows in pairs for leaf, own in part.values.items()}
        logs = np.sum([part.log_weights[rows] for part, rows in pairs], axis=0)
        points = Draws(places.shape[1], values, logs)

    def check(values: Real) -> None:
        for axis, solution in enumerate(solutions):
            own = np.moveaxis(values.reshape(*sizes, -1), axis, -2)
            if len(parts) > 1:
                # The others' heaviest nodes: averaging over them would smooth a step away.
                own = reduce(
                    lambda array, part: array[np.argmax(part.log_weights)],
                    parts[:axis] + parts[axis + 1 :],
                    own,
                )
            if not solution.integrates(own).all():
                raise Declined("the nodes of the quadrature do not resolve this quantity")

    return PointsView(roots, points, check if checked else lambda _: None)
