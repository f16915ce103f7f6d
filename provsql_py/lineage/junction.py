"""The probability of a Boolean formula of small treewidth, by the junction-tree engine."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.odds import Odds, log_complement

MAX_GATES = 100_000
_WIDEST_FACTOR = 4
_HOPELESS_WIDTH = 28
_LEAST_COMPLEMENT = 1e-5  # below this, 1 - P has lost too many digits
_EITHER = np.array([False, True])

# A variable of the factor graph, and in which of its states a gate is true.
Literal = tuple[int, NDArray[np.bool_]]


def odds(formulas: Formulas, gate: Gate, most_entries: float) -> Odds:
    """A conjunction that holds, like a disjunction that fails, needs no gate that ties all parts."""
    if _has_dense_core(formulas, formulas.operands(gate)):
        raise Declined("the junction tree is too wide")
    easy = gate.op == "times"
    first = _Encoding(formulas, gate, easy).log_probability(most_entries)
    second = log_complement(min(first, 0.0))
    if first > -_LEAST_COMPLEMENT:
        second = _Encoding(formulas, gate, not easy).log_probability(most_entries)
        first = log_complement(second)
    return Odds(first, second) if easy else Odds(second, first)


def _has_dense_core(formulas: Formulas, operands: Sequence[Gate]) -> bool:
    """Treewidth is at least the least degree of any subgraph, which is quicker to find than a plan."""
    small = [gate for gate in operands if len(formulas.variables(gate)) <= 2 * _WIDEST_FACTOR]
    if len(small) < _HOPELESS_WIDTH**2:
        return False
    uses = _incidence(formulas, small)
    neighbours = (uses.T @ uses).astype(bool).tocsr()
    while (sparse := neighbours.sum(axis=1) <= _HOPELESS_WIDTH).any():
        formulas.spend(0)
        neighbours = neighbours[~sparse][:, ~sparse]
    return bool(neighbours.shape[0])


def _incidence(formulas: Formulas, operands: Sequence[Gate]) -> Any:
    """A sparse matrix with a row for each operand and a column for each of their variables."""
    from scipy.sparse import csr_array

    pairs = np.array([(n, v) for n, gate in enumerate(operands) for v in formulas.variables(gate)])
    columns = np.unique(pairs[:, 1], return_inverse=True)[1]
    return csr_array((np.ones(len(pairs)), (pairs[:, 0], columns)))


class _Encoding:
    """A variable for each gate, and a factor that holds it to its arguments (Tseitin 1968)."""

    def __init__(self, formulas: Formulas, root: Gate, outcome: bool) -> None:
        self._sizes: list[int] = []
        self._factors: list[tuple[Sequence[int], NDArray[np.float64]]] = []
        order = walk([root], children=formulas.operands)
        if len(order) > MAX_GATES:
            raise Declined(f"the formula has more than {MAX_GATES:,} gates")
        literals: dict[Gate, Literal] = {}
        for variable in sorted(formulas.variables(root)):
            choice = formulas.choices[variable]
            number = self._new(len(choice.rows) + 1)
            with np.errstate(divide="ignore"):
                self._factors.append(([number], np.log([choice.none, *choice.rows.values()])))
            states = np.arange(len(choice.rows) + 1)
            literals.update((row, (number, states == n)) for n, row in enumerate(choice.rows, 1))
        splits = outcome == (root.op == "times")
        for gate in order[: -1 if splits else None]:
            formulas.spend(0)
            if gate.op == "not":
                number, holds = literals[gate.args[0]]
                literals[gate] = number, ~holds
            elif gate.op != "input":
                operands = _neighbourly(formulas, formulas.operands(gate))
                literals[gate] = self._chain(gate.op, [literals[arg] for arg in operands])
        for gate in formulas.operands(root) if splits else (root,):
            number, holds = literals[gate]
            self._factors.append(([number], np.where(holds == outcome, 0, -np.inf)))

    def log_probability(self, most_entries: float) -> float:
        from provsql_py.discrete.graph import FactorGraph

        graph = FactorGraph(self._sizes, self._factors)
        if graph.cost() > most_entries:
            raise Declined("the junction tree is too wide")
        return graph.log_partition()

    def _new(self, size: int) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def _chain(self, op: str, literals: list[Literal]) -> Literal:
        combine = np.logical_and if op == "times" else np.logical_or
        result, step = literals[0], 1 if len(literals) > _WIDEST_FACTOR else _WIDEST_FACTOR
        if any(len(holds) > 2 for _, holds in literals):
            step = 1
        for start in range(1, len(literals), step):
            joined: dict[int, NDArray[np.bool_]] = {}
            for number, holds in (result, *literals[start : start + step]):
                joined[number] = combine(joined.get(number, holds), holds)
            if len(joined) == 1:
                result = joined.popitem()
                continue
            table = np.equal.outer(reduce(combine.outer, joined.values()), _EITHER)
            result = self._new(2), _EITHER
            self._factors.append(([*joined, result[0]], np.where(table, 0, -np.inf)))
        return result


def _neighbourly(formulas: Formulas, operands: Sequence[Gate]) -> Sequence[Gate]:
    """Operands that share variables come together, so that a chain through them stays narrow."""
    if len(operands) <= 4 * _WIDEST_FACTOR:
        return operands
    from scipy.sparse import block_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    uses = _incidence(formulas, operands)
    graph = block_array([[None, uses], [uses.T, None]], format="csr")
    return [operands[n] for n in reverse_cuthill_mckee(graph, True) if n < len(operands)]
