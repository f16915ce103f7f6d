"""Plain gates over inputs, as formulas: their variables, independent parts and special cases."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import ONE, ZERO, Gate
from provsql_py.circuit.operations import ARITHMETIC, EVENT
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.lineage.inputs import Variable
from provsql_py.model.evaluation import compute
from provsql_py.runtime import poll, polling

# The associative gates, with what each makes of no arguments.
NEUTRAL = {
    "times": ONE,
    "plus": ZERO,
    "add": gates.NOUGHT,
    "least": gates.INFINITY,
    "greatest": gates.MINUS_INFINITY,
}
_DECIMAL = ("add", "sub", "mul", "div")
_NO_VARIABLES: frozenset[int] = frozenset()


def decimal_result(op: str, first: Any, second: Any) -> Any:
    """Arithmetic in which 0.1 + 0.2 is 0.3, as it is for SQL's numeric.

    A result within rounding error of a number of thirteen digits becomes that number.
    """
    with np.errstate(all="ignore"):
        result = ARITHMETIC[op](first, second)
        size = np.abs(result)
        if op in ("add", "sub"):
            size = np.maximum(size, np.maximum(np.abs(first), np.abs(second)))
        scale = 10.0 ** np.clip(12 - np.floor(np.log10(size)), 0, 22)
        rounded = np.rint(result * scale) / scale
        is_rounded = (first != 0) & (second != 0) & (np.abs(rounded - result) <= 4e-16 * size)
        return np.where(is_rounded, rounded, result)


def apply(gate: Gate, args: Sequence[Any]) -> Any:
    """The value of a gate from arrays of its arguments' values."""
    if gate.op in _DECIMAL:
        return reduce(lambda first, second: decimal_result(gate.op, first, second), args)
    with np.errstate(all="ignore"):
        return compute(gate, args)


def fold(gate: Gate, args: Sequence[Gate]) -> Gate:
    """The same gate over other arguments, with its literals combined into one."""
    if gate.op not in NEUTRAL and gate.op not in _DECIMAL:
        return gates.rebuild(gate, args)
    literals = [arg.data for arg in args if arg.op == "value"]
    others = [arg for arg in args if arg.op != "value"]
    if not literals or (others and gate.op not in NEUTRAL):
        return gates.make(gate.op, *args) if args else NEUTRAL[gate.op]
    if gate.op != "add":
        number = float(apply(gate, literals))
    elif len(literals) == 1 or all(literal.is_integer() for literal in literals):
        number = sum(literals)
    else:
        number = float(decimal_result("add", np.sum(literals[1:]), literals[0]))
    if number != number:
        return gates.make(gate.op, *args)
    literal = gates.value(number)
    if not others:
        return literal
    return gates.make(gate.op, *others, *[literal] * (literal is not NEUTRAL[gate.op]))


class Formulas:
    """What is known of the gates of one question. `spend` declines once `budget` runs out."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.choices = variables
        self.variable = {
            row: n for n, choice in polling(enumerate(variables)) for row in choice.rows
        }
        self.budget = math.inf
        self._operands: dict[Gate, Sequence[Gate]] = {}
        self._variables: dict[Gate, frozenset[int]] = {}
        self._numeric: set[Gate] = set()

    def spend(self, work: int) -> None:
        """Count work, in units of about a microsecond."""
        poll()
        self.budget -= work
        if self.budget < 0:
            raise Declined("decomposition takes too long")

    def operands(self, gate: Gate) -> Sequence[Gate]:
        """A gate's arguments, with nested `times` or `plus` opened."""
        op = gate.op
        if op not in ("times", "plus"):
            return gate.args
        found = self._operands.get(gate)
        if found is None:
            found = gate.args
            if any(arg.op == op for arg in found):
                inside = walk([gate], children=lambda g: g.args if g.op == op else ())
                found = [g for g in inside if g.op != op]
            self._operands[gate] = found
        return found

    def variables(self, gate: Gate) -> frozenset[int]:
        """The numbers of the variables that a gate depends on."""
        known = self._variables
        if gate not in known:
            for new in walk([gate], lambda g: g not in known, self.operands):
                operands = self.operands(new)
                if new.op == "input":
                    known[new] = frozenset((self.variable[new],))
                elif len(operands) == 1:
                    known[new] = known[operands[0]]
                else:
                    known[new] = _NO_VARIABLES.union(*map(known.__getitem__, operands))
                if known[new] and (
                    (new.op in NEUTRAL and new.kind != EVENT and len(operands) > 1)
                    or not self._numeric.isdisjoint(operands)
                    or (new.kind == EVENT and any(arg.kind != EVENT for arg in operands))
                ):
                    self._numeric.add(new)
                self.spend(4 + len(known[new]) // 16)
        return known[gate]

    def is_numeric(self, gate: Gate) -> bool:
        """Whether a gate is, or holds, an aggregate or a comparison."""
        return bool(self.variables(gate)) and gate in self._numeric

    def components(self, items: Sequence[Gate]) -> list[list[int]]:
        """The places of the items, in groups that share no variable."""
        parent = list(range(len(items)))

        def find(place: int) -> int:
            while parent[place] != place:
                parent[place] = parent[parent[place]]
                place = parent[place]
            return place

        holder: dict[int, int] = {}
        for place, item in enumerate(items):
            variables = self.variables(item)
            self.spend(1 + len(variables) // 4)
            for other in {holder.setdefault(variable, place) for variable in variables}:
                parent[find(other)] = place
        groups: dict[int, list[int]] = {}
        for place in polling(range(len(items))):
            groups.setdefault(find(place), []).append(place)
        return list(groups.values())

    def assign(self, roots: Sequence[Gate], rows: Mapping[Gate, Gate]) -> list[Gate]:
        """The roots with some inputs replaced."""
        fixed = {self.variable[row] for row in rows}
        touched = walk(roots, lambda g: not fixed.isdisjoint(self.variables(g)), self.operands)
        return self._rebuilt(roots, touched, dict(rows))

    def cases(
        self, roots: Sequence[Gate], variable: int
    ) -> list[tuple[Gate | None, float, list[Gate]]]:
        """For each row of a variable, and for None of them: its probability and the roots then."""
        touched = walk(roots, lambda gate: variable in self.variables(gate), self.operands)
        choice = self.choices[variable]
        absent = {gate: ZERO for gate in touched if gate.op == "input"}
        none = choice.none + math.fsum(p for row, p in choice.rows.items() if row not in absent)
        return [
            *(
                (row, choice.rows[row], self._rebuilt(roots, touched, {**absent, row: ONE}))
                for row in absent
            ),
            (None, none, self._rebuilt(roots, touched, dict(absent))),
        ]

    def busiest(self, items: Sequence[Gate]) -> int:
        """The variable to split on: the one used most, among those that tie the items together.

        Of equals it is the middle one, which halves a chain.
        """
        sharing = Counter(variable for item in items for variable in self.variables(item))
        order = walk(items, children=self.operands)
        self.spend(2 * len(order))
        used = [*items, *(arg for gate in order for arg in self.operands(gate))]
        uses = Counter(self.variable[gate] for gate in used if gate.op == "input")
        ranks = {variable: (min(sharing[variable], 2), count) for variable, count in uses.items()}
        best = max(ranks.values())
        tied = sorted(variable for variable, rank in ranks.items() if rank == best)
        return tied[len(tied) // 2]

    def evaluate(self, roots: Iterable[Gate], values: dict[Gate, Any]) -> list[Any]:
        """The roots' values, from arrays for some gates under them, which `values` then extends."""
        for gate in walk(roots, lambda g: g not in values):
            poll()
            values[gate] = apply(gate, [values[arg] for arg in gate.args])
        return [values[root] for root in roots]

    def _rebuilt(
        self, roots: Sequence[Gate], touched: list[Gate], new: dict[Gate, Gate]
    ) -> list[Gate]:
        for gate in touched:
            if operands := self.operands(gate):
                self.spend(4 + len(operands) // 4)
                new[gate] = fold(gate, [new.get(arg, arg) for arg in operands])
        return [new.get(root, root) for root in roots]
