"""The exact joint law of aggregates and events over uncertain rows.

Independent terms are convolved, and dependent ones are split on a variable, with caching (Fink,
Han and Olteanu 2012).
"""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.lineage.formulas import NEUTRAL, Formulas, apply, fold

Array = NDArray[np.float64]
NEGLIGIBLE = 1e-300
_MAX_PAIRS = 4_000_000
_MAX_COLUMNS = 32
_DENSE_PAIRS = 10_000


class Table(NamedTuple):
    """A row of `values` for each outcome, with its probability. An event is 1 or 0."""

    values: Array
    weights: Array


Task = Generator[tuple[Gate, ...], Table, Table]


class Tallies:
    """`lossy` is whether any outcome was dropped for being too unlikely for a double."""

    def __init__(self, formulas: Formulas) -> None:
        self.formulas = formulas
        self.lossy = False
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
        owned = [(n, item) for n, gate in enumerate(columns) for item in self._items(gate)]
        result = []
        for group in self.formulas.components([item for _, item in owned]):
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
                        values, weights = yield tuple(case)
                        tables.append(Table(values, weights * weight))
                return self._merged(tables)
            columns = deeper
        tables = []
        for part in parts:
            tables.append((yield part))
        ops = [gates.intern(gate.op if gate.op in NEUTRAL else "add", ()) for gate in columns]
        while len(tables) > 1:
            pairs = zip(tables[::2], tables[1::2], strict=False)
            tables = [self._convolved(ops, *pair) for pair in pairs] + tables[len(tables) & ~1 :]
        values, weights = tables[0]
        results = formulas.evaluate(roots, dict(zip(columns, values.T, strict=True)))
        *results, weights = np.broadcast_arrays(*results, weights)
        return self._merged([Table(np.stack(results, axis=1), weights)])

    def _all_vary(self, parts: list[tuple[Gate, ...]]) -> bool:
        """Whether splitting gains anything: a literal term is a part of its own."""
        return sum(any(map(self.formulas.variables, part)) for part in parts) > 1

    def _holds_more(self, gate: Gate) -> bool:
        """Whether a gate is better computed from the joint law of its arguments."""
        return (
            gate.op == "not"
            or any(map(self.formulas.is_numeric, self.formulas.operands(gate)))
            or (gate.op not in NEUTRAL and gate.op != "input")
        )

    def _merged(self, tables: Sequence[Table]) -> Table:
        values, weights = (np.concatenate(side) for side in zip(*tables, strict=True))
        self.formulas.spend(30 + values.size // 8)
        order = np.lexsort(values.T)
        values = values[order]
        firsts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).any(axis=1)))
        weights = np.add.reduceat(weights[order], firsts)
        kept = weights > NEGLIGIBLE
        self.lossy |= not kept.all()
        return Table(values[firsts[kept]], weights[kept])

    def _convolved(self, ops: Sequence[Gate], first: Table, second: Table) -> Table:
        pairs = len(first.weights) * len(second.weights)
        if pairs > _DENSE_PAIRS and (dense := self._on_lattice(ops, first, second)):
            return dense
        if pairs > _MAX_PAIRS:
            raise Declined("an aggregate takes too many values")
        columns = [
            apply(op, (left[:, None], right[None, :])).ravel()
            for op, left, right in zip(ops, first.values.T, second.values.T, strict=True)
        ]
        weights = np.outer(first.weights, second.weights).ravel()
        return self._merged([Table(np.stack(columns, axis=1), weights)])

    def _on_lattice(self, ops: Sequence[Gate], first: Table, second: Table) -> Table | None:
        """A sum of whole numbers, or of hundredths, is a product of polynomials."""
        sums = [place for place, op in enumerate(ops) if op.op == "add"]
        if not sums:
            return None
        column = max(sums, key=lambda place: np.ptp(first.values[:, place]))
        numbers = np.append(first.values[:, column], second.values[:, column])
        scale = next((s for s in (1, 10, 100) if (np.rint(numbers * s) / s == numbers).all()), 0)
        if not scale or not np.ptp(numbers) * scale < _MAX_PAIRS:
            return None
        lefts, rights = (_polynomials(table, column, scale) for table in (first, second))
        work = sum(len(left[2]) * len(right[2]) // 2000 + 50 for left in lefts for right in rights)
        if work > len(first.weights) * len(second.weights):
            return None
        self.formulas.spend(work)
        tables = []
        for left_row, left_low, left in lefts:
            for right_row, right_low, right in rights:
                weights = self._product(left, right)
                row = [apply(op, pair) for op, *pair in zip(ops, left_row, right_row, strict=True)]
                places = np.flatnonzero(weights)
                values = np.tile(np.array(row, float), (len(places), 1))
                values[:, column] = (left_low + right_low + places) / scale
                tables.append(Table(values, weights[places]))
        self.lossy |= first.weights.min() * second.weights.min() < NEGLIGIBLE
        return self._merged(tables)

    def _product(self, left: Array, right: Array) -> Array:
        """Direct, because a Fourier transform would lose the tails; in slices, to obey a cancel."""
        product, size = np.zeros(len(left) + len(right) - 1), max(1, 20_000_000 // len(right))
        for start in range(0, len(left), size):
            self.formulas.spend(0)
            part = np.convolve(left[start : start + size], right)
            product[start : start + len(part)] += part
        return product


def _partial(column: Gate, items: list[Gate]) -> Gate:
    if column.op in NEUTRAL:
        return fold(column, items)
    return items[0] if items else gates.NOUGHT


def _polynomials(table: Table, column: int, scale: int) -> list[tuple[Array, float, Array]]:
    """For each setting of the other columns: a row with it, the lowest step, and dense weights."""
    others = table.values.copy()
    others[:, column] = 0
    rows, groups = np.unique(others, axis=0, return_inverse=True)
    steps = np.rint(table.values[:, column] * scale)
    result = []
    for number, row in enumerate(rows):
        members = groups.ravel() == number
        low = steps[members].min()
        dense = np.bincount((steps[members] - low).astype(int), table.weights[members])
        result.append((row, low, dense.astype(float)))
    return result
