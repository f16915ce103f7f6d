"""The probability of an event over uncertain rows, by the cheapest method that applies.

Independent parts and read-once factors come first. What remains of each part is decomposed with
caching, or goes to the junction tree, or is sampled.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from provsql_py.circuit.gates import ONE, ZERO, Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.inference import routes
from provsql_py.inference.solution import Request
from provsql_py.lineage import junction, odds, sampling
from provsql_py.lineage.decomposition import Step, simple_step, split
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.odds import Odds
from provsql_py.lineage.tables import NEGLIGIBLE, Table
from provsql_py.lineage.tallies import Tallies
from provsql_py.runtime import poll

# From the cheapest. A report names the last that was needed.
METHODS = ("read_once", "convolution", "decomposition", "junction_tree", "karp_luby", "monte_carlo")
# Work in the units of `Formulas.spend`, before the junction tree is tried and after.
_FIRST_EFFORT, _SECOND_EFFORT, _EFFORT_PER_GATE = 150_000, 600_000, 12
_TABLE_ENTRIES = 2e9
_PERSISTENCE = 15  # how much harder it tries when it may not sample
Result = TypeVar("Result")


class Solver:
    """Probabilities of events over the same variables, with one cache."""

    def __init__(self, formulas: Formulas, request: Request) -> None:
        self.formulas, self.request = formulas, request
        self.tallies = Tallies(formulas)
        self.methods = {METHODS[0]}
        self.reasons: dict[str, None] = {}
        self.draws = 0
        settings = request.settings
        self._may_sample = settings.rv_mc_samples > 0 and settings.inference_method != "exact"
        self._known = {ONE: Odds(0.0, -math.inf), ZERO: Odds(-math.inf, 0.0)}
        self._rng: np.random.Generator | None = None

    def odds(self, event: Gate) -> Odds:
        """The probability of an event."""
        return self._known.get(event) or self._solve(event, self._hard)

    def table(self, roots: Sequence[Gate]) -> Table:
        """The exact joint law of some gates, unless that costs too much."""
        return self._attempt(lambda: self.tallies.joint(roots), roots, _SECOND_EFFORT)

    def _attempt(self, work: Callable[[], Result], roots: Sequence[Gate], effort: int) -> Result:
        """Some work on gates, declined when it costs too much for their size."""
        size = len(walk(roots))
        per_gate = _EFFORT_PER_GATE * (25 if any(map(self.formulas.is_numeric, roots)) else 1)
        self.formulas.budget = (effort + per_gate * size) * (
            1 if self._may_sample else _PERSISTENCE
        )
        try:
            return work()
        finally:
            self.formulas.budget = math.inf

    def _solve(self, root: Gate, otherwise: Callable[[Gate], Step | Odds]) -> Odds:
        known, steps, stack = self._known, dict[Gate, Step](), [root]
        while stack:
            poll()
            gate = stack.pop()
            if gate in known:
                continue
            if gate in steps:
                known[gate] = _combined(
                    steps[gate], [known[part] for part in steps.pop(gate).parts]
                )
                continue
            step = self._of_row(gate) or simple_step(self.formulas, gate) or otherwise(gate)
            if isinstance(step, Odds):
                known[gate] = step
            else:
                steps[gate] = step
                stack += (gate, *step.parts)
        return known[root]

    def _of_row(self, gate: Gate) -> Odds | None:
        if gate.op != "input":
            return None
        choice = self.formulas.choices[self.formulas.variable[gate]]
        probability = choice.rows[gate]
        if probability < 0.5:
            return Odds.of(probability, 1 - probability)
        return Odds.of(
            probability, choice.none + sum(p for r, p in choice.rows.items() if r is not gate)
        )

    def _expand(self, gate: Gate) -> Step | Odds:
        if not self.formulas.is_numeric(gate) and self.formulas.variables(gate):
            self.formulas.spend(30)
            return split(self.formulas, gate)
        values, weights, lossy = self.tallies.joint([gate])
        sampling.refuse_unknown(values)
        true, false = (float(weights[values[:, 0] == side].sum()) for side in (1, 0))
        return Odds.of(true, false, 1e10 * NEGLIGIBLE * lossy)

    def _hard(self, gate: Gate) -> Odds:
        def decompose(effort: int) -> Callable[[], Odds]:
            return lambda: self._attempt(lambda: self._solve(gate, self._expand), [gate], effort)

        entries = _TABLE_ENTRIES * (1 if self._may_sample else _PERSISTENCE)
        attempts = [("convolution", decompose(3 * _SECOND_EFFORT))]
        if not self.formulas.is_numeric(gate):
            first = _FIRST_EFFORT // (1 if self._may_sample else _PERSISTENCE)
            attempts = [
                ("decomposition", decompose(first)),
                ("junction_tree", lambda: junction.odds(self.formulas, gate, entries)),
                ("decomposition", decompose(_SECOND_EFFORT)),
            ]
        elif self.formulas.variables(gate) and any(g.op == "search" for g in walk([gate])):
            attempts = []
            self.reasons["the graph of a recursive query is too entangled to eliminate"] = None
        for method, attempt in attempts:
            try:
                result = attempt()
            except Declined as declined:
                self.reasons[f"{method}: {declined.reason}"] = None
            else:
                self.methods.add(method)
                return result
        if not self._may_sample:
            raise routes.sampling_forbidden(self.request, "; ".join(self.reasons))
        self._rng = self._rng or self.request.rng()
        found = sampling.estimate(self.formulas, gate, self.request, self._rng)
        self.methods.add(found.method)
        self.draws += found.draws
        return found.odds


def _combined(step: Step, parts: list[Odds]) -> Odds:
    if step.kind == "cases":
        return odds.mixed(parts, step.weights)
    if step.kind == "not":
        return parts[0].negated()
    return odds.all_of(parts) if step.kind == "times" else odds.any_of(parts)
