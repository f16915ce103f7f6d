"""The whole distribution of one gate: from its exact law, or failing that from draws."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.readouts import effort, elimination, recovered, sampled, supports, views
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.numbers import Level, Real, Tails, quietly
from provsql_py.readouts.rules import building, kinds
from provsql_py.readouts.tallies import Tally

if TYPE_CHECKING:
    from provsql_py.inference.marginal_laws import Description

Result = TypeVar("Result")


class ByEvents(Law):
    """The law of any gate whose comparisons with a number have exact probabilities, one at a time."""

    def __init__(self, gate: Gate, view: views.View) -> None:
        if gate.rows or type(view) is not views.View:
            raise Declined("no rule gives the law")
        self._gate, self._view = gate, view
        self.low, self.high = map(np.float64, supports.of_gate(gate, [view.condition]))
        self.discrete, self.continuous = not gate.continuous, kinds.is_atomless(gate, view.frame)
        self.lattice = self.discrete and kinds.is_whole(gate, view.frame)
        ends = np.clip([self.low, self.high], np.fmin(self.high - 2, -1), np.fmax(self.low + 2, 1))
        self._bulk = ends.mean(), np.ptp(ends) / 4
        self._at(self._bulk[0])  # declines at once where comparisons have no rule either
        with suppress(Declined):
            self._bulk = building.law_of(gate, view.frame).bulk()

    def log_tails(self, x: Real) -> Tails:
        found = np.array([self._at(point) for point in np.ravel(x)]).T
        return found[0].reshape(np.shape(x)), found[1].reshape(np.shape(x))

    def bulk(self) -> tuple[Real, Real]:
        return self._bulk

    def _at(self, x: float) -> tuple[float, float]:
        if not self.low <= x < self.high or (self.continuous and x == self.low):
            return (0.0, -np.inf) if x >= self.high else (-np.inf, 0.0)
        effort.spend(10_000)
        lower, upper = self._view.chances(make("le", self._gate, gates.value(x)))
        return np.sum(lower), np.sum(upper)


def law_in(view: views.View, gate: Gate) -> Law:
    """The law by rules, or else from the probabilities of comparisons."""
    try:
        return view.law(gate)
    except Declined as declined:
        try:
            return ByEvents(gate, view)
        except Declined:
            raise declined from None


def exactly(question: Question, rule: Callable[[Law], Result], dimensions: int = 1) -> Result:
    """What a rule makes of the exact law of the question's first gate."""
    gate = question.gates[0]
    try:
        return views.exactly(question, lambda v: rule(law_in(v, v.roots[0])), [gate], dimensions)
    except Declined as declined:
        with suppress(Declined), effort.allowing(1e7, 0), np.errstate(all="ignore"):
            return rule(elimination.law(question, gate))
        raise declined from None


@quietly
def describe(
    question: Question,
    from_law: Callable[[Law], Result],
    from_draws: Callable[[Tally], Result],
    dimensions: int = 1,
) -> Result:
    """The first gate's law put through one function, or its draws through the other."""
    try:
        return exactly(question, from_law, dimensions)
    except Declined as declined:
        drawn = sampled.sample(question, declined.reason, question.gates[:1])
    return from_draws(drawn.tally())


def quantiles_of(law: Law, levels: Real) -> Real:
    """Of a law that is no batch."""
    found = np.ravel(law.quantile(Level.of(levels[:, None])))
    if np.isnan(found).any():
        raise Declined("a quantile has no value")
    return found + 0.0


def _of_variable(question: Question, levels: Real) -> "Description | None":
    """A latent variable's quantiles come from where those of `summary` do."""
    (target, *_), posterior = question.targets, question.posterior
    if (
        not question.sampled
        or target.op != "rv"
        or not (part := posterior.part_with(target.identity))
    ):
        return None
    return recovered.describe([target], part, posterior, levels)[0]


def quantiles(question: Question, levels: Real) -> list[float]:
    """At levels 0 and 1 these are the ends of the support, whatever the draws reach."""
    inner = (levels > 0) & (levels < 1)
    found = np.zeros(len(levels))

    def from_draws(drawn: Tally) -> Real:
        cuts = drawn.quantiles(levels[inner])
        for level, cut in zip(levels[inner], cuts, strict=True):
            tail = min(level, 1 - level)
            # An atom at an end of the support is the quantile of every level beyond it.
            if tail < 0.01 and cut not in supports.of_question(question):
                drawn.require_reach(tail)
        return cuts

    if not inner.all():
        found = np.where(levels > 0, *supports.of_question(question)[::-1])
    if inner.any() and (known := _of_variable(question, levels[inner])):
        found[inner] = known.quantiles[:, 0]
    elif inner.any():
        found[inner] = describe(question, lambda law: quantiles_of(law, levels[inner]), from_draws)
    return found.tolist()
