"""Finite joint laws, and combining independent ones column by column."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.lineage.formulas import apply, decimal_result
from provsql_py.runtime import poll

Array = NDArray[np.float64]
NEGLIGIBLE = 1e-300
_MAX_PAIRS = 1_000_000
_FEW_PAIRS = 2_000
_MOST_SLICES = 64
_FEW_TERMS = 64


class Table(NamedTuple):
    """A row of `values` for each outcome, with its probability. An event is 1 or 0.

    It is `lossy` if an outcome was dropped for being too unlikely for a double.
    """

    values: Array
    weights: Array
    lossy: bool = False


Law = tuple[Array, Array]  # of one column: its values and their weights


def merged(tables: Sequence[Table]) -> Table:
    """The outcomes of all tables, with equal ones added up."""
    values = np.concatenate([table.values for table in tables])
    order = np.lexsort(values.T)
    values = values[order]
    firsts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).any(axis=1)))
    weights = np.add.reduceat(np.concatenate([table.weights for table in tables])[order], firsts)
    kept = weights > NEGLIGIBLE
    return Table(
        values[firsts[kept]], weights[kept], not kept.all() or any(t.lossy for t in tables)
    )


def repeated(
    ops: Sequence[Gate], absent: Sequence[float], present: Sequence[float], chances: Array
) -> Table:
    """The law of each gate of `ops` over independent rows that all have these two outcomes.

    It follows from that of how many rows exist, which is the product of their polynomials.
    """
    laws = np.stack([1 - chances, chances], axis=1)
    while len(laws) > 1 and laws.shape[1] < _FEW_TERMS:
        poll()
        size = laws.shape[1]
        laws = np.vstack([laws, np.eye(len(laws) % 2, size)])
        first, second, laws = laws[::2], laws[1::2], np.zeros((len(laws) // 2, 2 * size - 1))
        for power in range(size):
            laws[:, power : power + size] += first[:, power, None] * second
    least, weights = 0, laws[0]
    for law in laws[1:]:
        poll()
        weights = np.convolve(weights, law)
        kept = np.flatnonzero(weights > NEGLIGIBLE)
        least, weights = least + kept[0], weights[kept[0] : kept[-1] + 1]
    weights = weights[: len(chances) + 1 - least]
    counts = least + np.arange(len(weights))
    columns = []
    for op, without, within in zip(ops, absent, present, strict=True):
        sides = [(counts, within), (len(chances) - counts, without)]
        if op.op == "add":
            with np.errstate(invalid="ignore"):
                terms = [np.where(n > 0, decimal_result("mul", n, x), 0) for n, x in sides]
        else:
            terms = [
                np.where(n > 0, x, other)
                for (n, x), other in zip(sides, (without, within), strict=True)
            ]
        columns.append(apply(op, terms))
    return merged([Table(np.stack(columns, axis=1), weights, len(weights) <= len(chances))])


def convolved(
    ops: Sequence[Gate], first: Table, second: Table, spend: Callable[[int], None]
) -> Table:
    """The law of each gate of `ops` over its column of two independent tables."""
    pairs = len(first.weights) * len(second.weights)
    lossy = first.lossy or second.lossy or first.weights.min() * second.weights.min() < NEGLIGIBLE
    tables = _by_slices(ops, first, second, spend) if pairs > _FEW_PAIRS else None
    if tables is None:
        if pairs > _MAX_PAIRS:
            raise Declined("an aggregate takes too many values")
        spend(50 + pairs * len(ops) // 8)
        columns = [
            apply(op, (left[:, None], right[None, :])).ravel()
            for op, left, right in zip(ops, first.values.T, second.values.T, strict=True)
        ]
        tables = [Table(np.stack(columns, axis=1), np.outer(first.weights, second.weights).ravel())]
    return merged(tables)._replace(lossy=bool(lossy))


def _by_slices(
    ops: Sequence[Gate], first: Table, second: Table, spend: Callable[[int], None]
) -> list[Table] | None:
    """Where one column has most of the variety, its laws combine without listing every pair."""
    column = int(np.argmax([len(np.unique(values)) for values in first.values.T]))
    lefts, rights = _slices(first, column), _slices(second, column)
    if not 0 < len(lefts) * len(rights) <= _MOST_SLICES:
        return None
    tables = []
    for left_row, left in lefts:
        for right_row, right in rights:
            op = ops[column].op
            law = _sum(left, right, spend) if op == "add" else _extreme(op, left, right)
            if law is None:
                return None
            row = [apply(op, pair) for op, *pair in zip(ops, left_row, right_row, strict=True)]
            places = np.flatnonzero(law[1])
            spend(100 + len(places) // 4)
            values = np.tile(np.array(row, float), (len(places), 1))
            values[:, column] = law[0][places]
            tables.append(Table(values, law[1][places]))
    return tables


def _slices(table: Table, column: int) -> list[tuple[Array, Law]]:
    """For each setting of the other columns, if those are few, the law of this one."""
    others = table.values.copy()
    others[:, column] = 0
    rows = merged([Table(others, np.ones(len(others)))]).values
    if len(rows) > _MOST_SLICES or np.isnan(table.values).any():
        return []
    members = [(others == row).all(axis=1) for row in rows]
    return [
        (row, (table.values[m, column], table.weights[m]))
        for row, m in zip(rows, members, strict=True)
    ]


def _extreme(op: str, left: Law, right: Law) -> Law:
    """The greater is v when one is v and the other is no more, counting a tie once."""
    sign = -1 if op in ("least", "times") else 1
    values = np.union1d(sign * left[0], sign * right[0])
    first, second = (
        np.bincount(np.searchsorted(values, sign * numbers), weights, len(values))
        for numbers, weights in (left, right)
    )
    return sign * values, first * np.cumsum(second) + np.append(0, np.cumsum(first)[:-1]) * second


def _sum(left: Law, right: Law, spend: Callable[[int], None]) -> Law | None:
    """Whole numbers, or hundredths, add as polynomials multiply.

    The product is direct, because a Fourier transform would lose the tails.
    """
    numbers = np.append(left[0], right[0])
    scale = next((s for s in (1, 10, 100) if (np.rint(numbers * s) / s == numbers).all()), 0)
    spans = [np.ptp(values) * scale + 1 for values, _ in (left, right)]
    if not (scale and max(spans) < _MAX_PAIRS and spans[0] * spans[1] < 1000 * len(numbers) ** 2):
        return None
    spend(int(spans[0] * spans[1]) // 2000)
    steps = [np.rint(values * scale) for values, _ in (left, right)]
    first, second = (
        np.bincount((s - s.min()).astype(int), law[1])
        for s, law in zip(steps, (left, right), strict=True)
    )
    product, size = np.zeros(len(first) + len(second) - 1), max(1, 20_000_000 // len(second))
    for start in range(0, len(first), size):
        poll()
        part = np.convolve(first[start : start + size], second)
        product[start : start + len(part)] += part
    return (steps[0].min() + steps[1].min() + np.arange(len(product))) / scale, product
