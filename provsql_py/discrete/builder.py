"""A factor graph under construction, from tables that may stand for many rows."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from provsql_py import runtime
from provsql_py.discrete.gate_tables import (
    MAX_TABLE,
    Axis,
    GateTable,
    Scope,
    states,
    varies_by_row,
)
from provsql_py.errors import Declined

if TYPE_CHECKING:
    from provsql_py.discrete.graph import FactorGraph

MAX_VARIABLES = 2**17
MAX_ENTRIES = 2**25
_FACTOR_OVERHEAD = 64

Array = NDArray[np.float64]
Factors = list[tuple[list[int], Array]]


class Builder:
    """Variables with the value of each state, the `laws` that define them, and `findings`."""

    def __init__(self) -> None:
        self.supports: list[Array] = []
        self.laws: Factors = []
        self.findings: Factors = []
        self.entries = 0  # of all tables kept
        self._graph: FactorGraph | None = None
        self._graph_factors = 0

    def copy(self) -> "Builder":
        """A builder that can grow on its own, and shares this one's graph until it does."""
        twin = copy.copy(self)
        twin.supports, twin.laws, twin.findings = self.supports[:], self.laws[:], self.findings[:]
        return twin

    def graph(self) -> "FactorGraph":
        """The graph of all laws and findings."""
        if self._graph is None or self._graph_factors != len(self.laws) + len(self.findings):
            self._graph = self.graph_with(self.findings)
            self._graph_factors = len(self.laws) + len(self.findings)
        return self._graph

    def graph_with(self, findings: Factors) -> "FactorGraph":
        """The graph of all laws and these findings."""
        from provsql_py.discrete.graph import FactorGraph

        return FactorGraph([len(support) for support in self.supports], self.laws + findings)

    def charge(self, entries: int) -> None:
        """Count entries that will be kept in memory, and decline past the limit."""
        self.entries += entries
        if self.entries > MAX_ENTRIES:
            raise Declined(f"the discrete variables' tables have over {MAX_ENTRIES:,} entries")

    def define(self, parents: list[Axis], support: Array, logs: Array, count: int) -> Axis:
        """`count` new variables. `logs` has the parents' axes, then their own, then the rows."""
        start = len(self.supports)
        if start + count > MAX_VARIABLES:
            raise Declined(f"there are more than {MAX_VARIABLES:,} discrete variables")
        self.supports += [support] * count
        axis = Axis(np.arange(start, start + count), len(support))
        self.laws += self.factors((*parents, axis), logs)
        return axis

    def compressed(self, table: GateTable) -> GateTable:
        """The same function through a variable of its own, if that has far fewer states."""
        size = states(table.scope)
        if size < 4 or table.values.ndim > len(table.scope) + 1:
            return table
        if table.rows > 1 and not varies_by_row(table.scope):
            return table
        support = np.unique(table.values)
        if 2 * len(support) > size or size * len(support) * table.rows > MAX_TABLE:
            return table
        return GateTable((self.classify(table, support),), support[:, None], private=True)

    def classify(self, table: GateTable, support: Array) -> Axis:
        """A variable for each row, whose state is the place of its value in a sorted support."""
        places = np.searchsorted(support, table.values)[..., None, :]
        logs = np.where(places == np.arange(len(support))[:, None], 0.0, -np.inf)
        return self.define(list(table.scope), support, logs, table.rows)

    def factors(self, scope: Scope, logs: Array) -> Factors:
        """The product over the rows of a table, as a factor for each distinct list of variables."""
        if not varies_by_row(scope):
            lists = [[axis.variables.item() for axis in scope]]
            totals = logs.sum(axis=-1, keepdims=True) if logs.shape[-1] > 1 else logs
        else:
            by_row = np.stack(np.broadcast_arrays(*(axis.variables for axis in scope)), axis=1)
            order = np.lexsort(by_row.T)
            by_row = by_row[order]
            starts = np.flatnonzero(np.diff(by_row, axis=0, prepend=-1).any(axis=1))
            logs = np.broadcast_to(logs, (*logs.shape[:-1], len(order)))
            totals = np.add.reduceat(logs[..., order], starts, axis=-1)
            lists = by_row[starts].tolist()
        shape = (*(axis.size for axis in scope), len(lists))
        if totals.shape != shape:
            totals = np.broadcast_to(totals, shape)
        self.charge(totals.size + _FACTOR_OVERHEAD * len(lists))
        return [self.fitted(variables, totals[..., n]) for n, variables in enumerate(lists)]

    def fitted(self, variables: list[int], logs: NDArray[Any]) -> tuple[list[int], Array]:
        """Drop the padding of each axis, and keep the diagonal where a variable stands twice."""
        runtime.poll()
        logs = logs[tuple([slice(len(self.supports[variable])) for variable in variables])]
        if len(set(variables)) == len(variables):
            return variables, logs
        distinct = list(dict.fromkeys(variables))
        return distinct, np.einsum(logs, list(map(distinct.index, variables)), range(len(distinct)))
