"""The exact joint law of aggregates and events over uncertain rows.

Independent terms are convolved, and dependent ones are split on a variable, with caching (Fink,
Han and Olteanu 2012).
"""

from collections.abc import Generator, Sequence

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.lineage.formulas import NEUTRAL, Formulas, fold
from provsql_py.lineage.inputs import Variable
from provsql_py.lineage.tables import Array, Table, convolved, merged, repeated
from provsql_py.runtime import polling

_MAX_COLUMNS = 32
_FEW_VARIABLES = 5
_LITERAL_IF_ROW = ["input", "value", "value"]
Outcomes = tuple[tuple[float, ...], tuple[float, ...]]
Task = Generator[tuple[Gate, ...], Table, Table]


class Tallies:
    """Joint laws of gates over the same variables, with one cache."""

    def __init__(self, formulas: Formulas) -> None:
        self.formulas = formulas
        self._tables: dict[tuple[Gate, ...], Table] = {}

    def joint(self, roots: Sequence[Gate]) -> Table:
        """A column for each root."""
        stack = [(tuple(roots), self._task(tuple(roots)))]
        table = None
        while stack:
            key, task = stack[-1]
            try:
                needed = task.send(table)  # type: ignore[arg-type]
            except StopIteration as finished:
                table = self._tables[key] = finished.value
                stack.pop()
            else:
                if (table := self._tables.get(needed)) is None:
                    stack.append((needed, self._task(needed)))
        assert table is not None
        return table

    def parts(self, columns: Sequence[Gate]) -> list[tuple[Gate, ...]]:
        """Independent tuples of gates, which combine column by column to give these."""
        owned = [(n, item) for n, gate in enumerate(columns) for item in polling(self._items(gate))]
        result = []
        for group in polling(self.formulas.components([item for _, item in owned])):
            members: list[list[Gate]] = [[] for _ in columns]
            for place in group:
                members[owned[place][0]].append(owned[place][1])
            result.append(tuple(map(_partial, columns, members)))
        return result

    def _items(self, gate: Gate) -> Sequence[Gate]:
        return self.formulas.operands(gate) if gate.op in NEUTRAL else (gate,)

    def _task(self, roots: tuple[Gate, ...]) -> Task:
        formulas = self.formulas
        formulas.spend(60)
        columns = [root for root in dict.fromkeys(roots) if formulas.variables(root)]
        if not columns:
            return Table(np.array([formulas.evaluate(roots, {})], float), np.ones(1))
        variables = frozenset[int]().union(*map(formulas.variables, columns))
        if len(variables) <= _FEW_VARIABLES:
            choices = [formulas.choices[variable] for variable in sorted(variables)]
            if sum(len(choice.rows) for choice in choices) <= 2 * _FEW_VARIABLES:
                return self._enumerated(roots, choices)
        while len(parts := self.parts(columns)) == 1 or not self._all_vary(parts):
            opened = [
                arg
                for gate in columns
                for arg in (formulas.operands(gate) if self._holds_more(gate) else (gate,))
            ]
            deeper = [gate for gate in dict.fromkeys(opened) if formulas.variables(gate)]
            if deeper == columns or len(deeper) > _MAX_COLUMNS:
                items = [item for gate in columns for item in self._items(gate)]
                tables = []
                for _, weight, case in formulas.cases(roots, formulas.busiest(items)):
                    if weight:
                        table = yield tuple(case)
                        tables.append(table._replace(weights=table.weights * weight))
                        formulas.spend(30 + table.values.size // 8)
                return merged(tables)
            columns = deeper
        ops = [gates.intern(gate.op if gate.op in NEUTRAL else "add", ()) for gate in columns]
        tables, alike = [], dict[Outcomes, list[float]]()
        for part in polling(parts):
            if lone := self.lone(part):
                alike.setdefault(lone[0], []).append(lone[1])
            else:
                tables.append((yield part))
        for outcomes, chances in alike.items():
            formulas.spend(60 + len(chances))
            tables.append(repeated(ops, *outcomes, np.array(chances)))
        while len(tables) > 1:
            pairs = zip(tables[::2], tables[1::2], strict=False)
            tables = [convolved(ops, *pair, formulas.spend) for pair in pairs] + tables[
                len(tables) & ~1 :
            ]
        values, weights, lossy = tables[0]
        table = self._evaluated(roots, dict(zip(columns, values.T, strict=True)), weights)
        return table._replace(lossy=lossy)

    def lone(self, part: tuple[Gate, ...]) -> tuple[Outcomes, float] | None:
        """For a part that one independent row decides: its values without and with that row, and
        the row's probability."""
        rows, pairs = set(), []
        for gate in part:
            if gate.op == "input":
                rows.add(gate)
                pairs.append((0.0, 1.0))
            elif gate.op == "mixture" and [arg.op for arg in gate.args] == _LITERAL_IF_ROW:
                rows.add(gate.args[0])
                pairs.append((gate.args[2].data, gate.args[1].data))
            elif gate.op in ("value", "zero", "one"):
                pairs.append((gate.data if gate.op == "value" else float(gate.op == "one"),) * 2)
            else:
                return None
        if len(rows) != 1:
            return None
        choice = self.formulas.choices[self.formulas.variable[row := rows.pop()]]
        absent, present = zip(*pairs, strict=True)
        return ((absent, present), choice.rows[row]) if len(choice.rows) == 1 else None

    def _all_vary(self, parts: list[tuple[Gate, ...]]) -> bool:
        """Whether splitting gains anything: a literal term is a part of its own."""
        return sum(any(map(self.formulas.variables, part)) for part in polling(parts)) > 1

    def _holds_more(self, gate: Gate) -> bool:
        """Whether a gate is better computed from the joint law of its arguments."""
        return (
            gate.op == "not"
            or any(map(self.formulas.is_numeric, self.formulas.operands(gate)))
            or (gate.op not in NEUTRAL and gate.op != "input")
        )

    def _enumerated(self, roots: Sequence[Gate], choices: Sequence[Variable]) -> Table:
        """All worlds of a few variables at once."""
        states = np.indices([len(choice.rows) + 1 for choice in choices]).reshape(len(choices), -1)
        rows, weights = dict[Gate, Array](), np.ones(states.shape[1])
        for choice, state in zip(choices, states, strict=True):
            rows.update((row, (state == n) * 1.0) for n, row in enumerate(choice.rows, 1))
            weights = weights * np.array([choice.none, *choice.rows.values()])[state]
        table = self._evaluated(roots, rows, weights)
        self.formulas.spend(5 * len(rows))  # which now has every gate
        return table

    def _evaluated(self, roots: Sequence[Gate], known: dict[Gate, Array], weights: Array) -> Table:
        *results, weights = np.broadcast_arrays(*self.formulas.evaluate(roots, known), weights)
        return merged([Table(np.stack(results, axis=1)[weights > 0], weights[weights > 0])])


def _partial(column: Gate, items: list[Gate]) -> Gate:
    if column.op in NEUTRAL:
        return fold(column, items)
    return items[0] if items else gates.NOUGHT
