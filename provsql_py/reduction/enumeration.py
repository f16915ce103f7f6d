"""A few finite variables that all rows may share, such as a change point, summed out together.

A row sees them only through selectors: the largest gates that depend on nothing else. Each row is
evaluated once for each different value of its selectors, which for a change point is twice.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT, VECTOR
from provsql_py.circuit.walking import is_random, rewrite, take, walk
from provsql_py.errors import Declined
from provsql_py.lowering.joint import Factor, Joint, column, positions_of
from provsql_py.lowering.regrouping import equal_rows
from provsql_py.model.evaluation import compute
from provsql_py.model.variables import Positions
from provsql_py.reduction.hidden_states import MOST_STATES, Hidden, Summed, chances, log_sum
from provsql_py.reduction.replacing import fresh_leaf, replace_rows
from provsql_py.runtime import poll

_MOST_ENTRIES = 10_000_000
_MOST_VARIABLES = 14
_DENSE_SHARE = 4


class Enumeration(Summed):
    """The table has an entry for each joint state."""

    def __init__(self, joint: Joint, hidden: Hidden) -> None:
        pairs = zip(hidden.priors, hidden.states, strict=True)
        choices = [
            states for prior, states in pairs for _ in prior.positions[: _MOST_VARIABLES + 1]
        ]
        if (
            len(choices) > _MOST_VARIABLES
            or np.prod(list(map(len, choices)), dtype=float) > MOST_STATES
        ):
            raise Declined("the hidden variables have too many joint states")
        self._states = np.stack(np.meshgrid(*choices, indexing="ij"), -1).reshape(-1, len(choices))
        if len(self._states) * sum(factor.rows for factor in hidden.factors) > _MOST_ENTRIES:
            raise Declined("the hidden variables have too many joint states for so many rows")
        self._numbers = hidden.numbers
        self._sources: list[np.ndarray] = []  # for each part, the row that each state and row use
        self._is_finite: list[bool] = []
        super().__init__(joint, hidden, [self._expand(factor) for factor in hidden.factors])

    def _selectors(self, log: Gate) -> dict[Gate, np.ndarray]:
        """Each selector's value (state, row)."""
        known: dict[Gate, Any] = {}
        selectors: dict[Gate, np.ndarray] = {}
        above: set[Gate] = set()
        for gate in walk([log]):
            poll()
            if gate.op == "variable":
                numbers = self._numbers[positions_of(gate)]
                if numbers.min() >= 0:
                    known[gate] = self._states[:, numbers]
                elif numbers.max() >= 0:
                    raise Declined("a column mixes hidden variables with others")
            elif gate.op != "formula" and all(arg in known for arg in gate.args):
                with np.errstate(all="ignore"):
                    known[gate] = compute(gate, [known[arg] for arg in gate.args])
            else:
                inner = [
                    g for arg in gate.args for g in (arg.args if arg.kind == VECTOR else [arg])
                ]
                own = {g: known[g] for g in inner if g in known and is_random(g)}
                selectors |= own
                if own or not above.isdisjoint(gate.args):
                    above.add(gate)
        if any(gate.op == "plate" for gate in above):
            raise Declined("an aggregate mixes hidden variables with others")
        return {log: known[log]} if log in known else selectors

    def _expand(self, factor: Factor) -> Factor:
        shape = len(self._states), factor.rows
        selectors = self._selectors(factor.log)
        rows = np.broadcast_to(np.arange(factor.rows), shape).ravel()
        values = [np.broadcast_to(value, shape).ravel() for value in selectors.values()]
        found = equal_rows(list(map(gates.value, [rows, *values])), len(rows), np.inf)
        firsts, sources = found or (np.arange(len(rows)),) * 2
        log, weight, *taken = take([factor.log, factor.weight, *selectors], rows[firsts])
        chosen = {}
        for gate, value in zip(taken, values, strict=True):
            literal = column(value[firsts])
            chosen[gate] = gates.make("eq", literal, gates.UNIT) if gate.kind == EVENT else literal
        (log,) = rewrite([log], chosen.get, lambda gate: True)
        self._sources.append(sources.reshape(shape))
        branches = [g.args[1:] for g in walk([log], is_random) if g.op == "mixture"]
        self._is_finite.append(
            all(gate.kind == EVENT for gate in selectors)
            and all(is_random(gate) for pair in branches for gate in pair)
        )
        return Factor(log, weight, len(firsts))

    def tabulate(self, logs: Sequence[Any]) -> Any:
        count = len(self._states)
        table: Any = np.zeros(count)
        for log, sources, is_finite in zip(logs, self._sources, self._is_finite, strict=True):
            states = np.repeat(np.arange(count), sources.shape[1])
            # A matrix product is fastest, but in it a row that is impossible would spoil all states.
            if is_finite and log.size <= _DENSE_SHARE * sources.shape[1] and not tape.walled(log):
                incidence = np.zeros((count, log.size))
                incidence[states, sources.ravel()] = 1.0
                table = table + tape.matvec(incidence, log)
            else:
                table = table + tape.segment_sum(tape.gather(log, sources.ravel()), states, count)
        return table

    def log_total(self, table: Any) -> Any:
        return log_sum(table)

    @cached_property
    def _state(self) -> Gate:
        """A leaf with the law of the only variable, or else of the number of the joint state."""
        count, variables = self._states.shape
        vector = self.of_table(lambda table: chances(table, 1), count)
        outcomes = self._states[:, 0] if variables == 1 else np.arange(float(count))
        return fresh_leaf("categorical", (vector, gates.vector(outcomes)), 0)

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """Every variable is read off one categorical leaf."""
        count, variables = self._states.shape

        def law(leaf: Gate, numbers: Positions) -> Gate:
            if variables == 1:
                return self._state
            place = gates.make("add", self._state, column(1.0 + count * numbers))
            return gates.make("element", gates.vector(self._states.T.ravel()), place)

        return replace_rows(roots, self.mentioned(roots), law)
