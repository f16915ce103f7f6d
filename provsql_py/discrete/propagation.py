"""One run of a plan, on one model's weights and one evidence."""

import numpy as np

from provsql_py import runtime
from provsql_py.discrete import kernels
from provsql_py.discrete.factors import Factors
from provsql_py.discrete.ordering_kernels import Floats, Integers
from provsql_py.discrete.plan import Plan


class Propagation:
    """Lays the tables out at once, which tells their cost, and allocates them only in `run`.

    `entries` counts those of the cliques' tables, and `work` the visits to them.
    """

    def __init__(
        self,
        factors: Factors,
        cardinalities: Integers,
        plan: Plan,
        states: Integers,
        wanted: Integers,
        log_constant: float = 0.0,
    ) -> None:
        self._factors = factors
        self._plan = plan
        self._log_constant = log_constant
        self._tables = (cardinalities, states, plan.scope_starts, plan.scope_variables)
        self._layout, self._output_end, self._end, self.entries, self.work = kernels.lay_out(
            *self._tables, plan.steps, plan.upstream, plan.first_clique, factors.starts, wanted
        )

    @property
    def outputs(self) -> Floats:
        """The wanted distributions, end to end."""
        return self._space[: self._output_end].copy()

    def run(self, arithmetic: int = kernels.SUM) -> float:
        """The log of the evidence's total (or largest) weight, without the factors' scale."""
        plan, factors = self._plan, self._factors
        self._space = np.empty(self._end)
        floors = np.empty(len(plan.upstream))
        floors[: plan.first_output] = factors.floors
        cursor = np.zeros(3)
        while True:
            outcome = kernels.propagate(
                *self._tables,
                plan.steps,
                plan.first_output,
                plan.first_clique,
                self._layout,
                arithmetic,
                factors.weights if arithmetic == kernels.SUM else factors.log_weights,
                floors,
                self._space,
                cursor,
            )
            if outcome == kernels.FINISHED:
                return cursor.item(kernels.LOG_SCALE) + self._log_constant
            if outcome == kernels.IMPOSSIBLE:
                return -np.inf
            if outcome == kernels.UNDERFLOW:
                arithmetic, cursor = kernels.LOG_SUM, np.zeros(3)
            runtime.poll()

    def best(self) -> Integers:
        """The assignment of largest weight, after a run that took maxima."""
        return self._descend(np.zeros((1, self._cliques)), greedy=True)[0]

    def draw(self, count: int, generator: np.random.Generator, variables: Integers) -> Integers:
        """Joint draws of the variables, after a run that wanted no outputs."""
        sizes = self._layout[kernels.SIZE, self._plan.first_clique :]
        per_draw = int((sizes[::2] // sizes[1::2]).sum()) + len(self._tables[0])
        batch = max(1, kernels.ENTRIES_PER_CALL // per_draw)
        draws = np.empty((count, len(variables)), np.int64)
        for start in range(0, count, batch):
            runtime.poll()
            uniforms = generator.random((min(batch, count - start), self._cliques))
            draws[start : start + batch] = self._descend(uniforms, greedy=False)[:, variables]
        return draws

    @property
    def _cliques(self) -> int:
        return (len(self._plan.upstream) - self._plan.first_clique) // 2

    def _descend(self, uniforms: Floats, *, greedy: bool) -> Integers:
        return kernels.descend(
            *self._tables, self._plan.first_clique, self._layout, self._space, greedy, uniforms
        )
