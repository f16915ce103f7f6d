"""Finite variables that are independent given the rest, or linked in chains, as in a hidden
Markov model.

The chains are laid end to end. Their sum is a product of matrices, taken pair by pair so that it
needs log n vector steps; the same tree, walked down, gives marginals and draws.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from provsql_py import families, tape
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, rewrite, walk
from provsql_py.errors import Declined
from provsql_py.lowering.joint import Factor, Joint, column, entries, positions_of, variables
from provsql_py.model.variables import Positions
from provsql_py.reduction.hidden_states import IMPOSSIBLE, Hidden, Summed, chances
from provsql_py.reduction.replacing import fresh_leaf, replace_rows
from provsql_py.runtime import poll, polling

_MOST_STATES = 16
_MOST_ENTRIES = 20_000_000


class Paths(Summed):
    """The table is (state, variable) without links, and else (state before, state, variable)."""

    def __init__(self, joint: Joint, hidden: Hidden) -> None:
        self._values = np.unique(np.concatenate(hidden.states))
        size, count = len(self._values), hidden.size
        if size > _MOST_STATES:
            raise Declined("the variables have too many states")
        scopes = [_scope(factor, hidden) for factor in hidden.factors]
        links = [np.array(list(scope.values())) for scope in scopes if len(scope) == 2]
        self._linked = bool(links)
        if size**3 * count * self._linked > _MOST_ENTRIES:
            raise Declined("the chain is too long")
        self._ranks = _ranks(np.hstack(links), count) if links else np.arange(count)
        parts, self._targets = [], []
        for factor, scope in zip(hidden.factors, scopes, strict=True):
            ranks = [self._ranks[numbers] for numbers in scope.values()]
            for states in product(range(size), repeat=len(scope)):
                chosen = dict(zip(scope, map(gates.value, self._values[list(states)]), strict=True))
                (log,) = rewrite([factor.log], chosen.get, is_random)
                parts.append(factor._replace(log=log))
                cells = states[0]
                if len(scope) == 2:
                    before, after = np.where(
                        ranks[0] < ranks[1], *np.c_[[states, states[::-1]]][..., None]
                    )
                    cells = size + before * size + after
                self._targets.append(cells * count + np.max(ranks, axis=0))
        super().__init__(joint, hidden, parts)

    def tabulate(self, logs: Sequence[Any]) -> Any:
        size, count = len(self._values), self.hidden.size
        rows: list[Any] = [np.zeros(count)] * (size + size * size * self._linked)
        for log, targets in zip(logs, self._targets, strict=True):
            cells, ranks = np.divmod(targets, count)
            for cell in polling(np.flatnonzero(np.bincount(cells))):
                own = np.flatnonzero(cells == cell)
                rows[cell] = rows[cell] + tape.segment_sum(tape.gather(log, own), ranks[own], count)
        if self._linked:
            rows = [pair + rows[cell % size] for cell, pair in enumerate(rows[size:])]
        return tape.concatenate(rows)

    def log_total(self, table: Any) -> Any:
        size, count = len(self._values), self.hidden.size
        if not self._linked:
            rows = (table[state * count : (state + 1) * count] for state in range(size))
            return tape.total(reduce(np.logaddexp, rows))
        places = np.arange(size * size * count).reshape(size, size, count)
        while (count := places.shape[2]) > 1:
            shape = size, size, count // 2
            left, right = places[:, :, : count - 1 : 2], places[:, :, 1::2]
            routes = (
                table[np.broadcast_to(left[:, via, None], shape).ravel()]
                + table[np.broadcast_to(right[via], shape).ravel()]
                for via in range(size)
            )
            paired = reduce(np.logaddexp, polling(routes))
            merged = np.arange(paired.size).reshape(shape)
            if count % 2:
                paired = tape.concatenate([paired, table[places[:, :, -1].ravel()]])
                merged = np.dstack(
                    [merged, merged.size + np.arange(size * size).reshape(size, size)]
                )
            table, places = paired, merged
        return reduce(np.logaddexp, (table[place : place + 1] for place in places[0, :, 0]))

    def _tree(self, table: np.ndarray) -> list[np.ndarray]:
        """From the root down, the matrices (draw, segment, state before, state at its end)."""
        size = len(self._values)
        level = np.asfortranarray(np.moveaxis(table.reshape(len(table), size, size, -1), 3, 1))
        levels = []
        while level.shape[1] > 1:
            poll()
            if level.shape[1] % 2:
                stay = np.where(np.eye(size), 0.0, IMPOSSIBLE)
                longer = np.empty((len(table), level.shape[1] + 1, size, size), order="F")
                longer[:, :-1], longer[:, -1] = level, stay
                level = longer
            levels.append(level)
            level = _log_sum(level[:, ::2, :, :, None] + level[:, 1::2, None], axis=3)
        return [level, *reversed(levels)]

    def _marginals(self, table: np.ndarray) -> np.ndarray:
        """(draws, state × rank)."""
        size, count = len(self._values), self.hidden.size
        if not self._linked:
            return chances(table.reshape(len(table), size, count), 1).reshape(len(table), -1)
        levels = self._tree(table)[1:]
        before = after = np.zeros((len(table), 1, size))
        for level in levels:
            left, right = level[:, ::2], level[:, 1::2]
            before, after = before[:, : left.shape[1]], after[:, : left.shape[1]]
            reached = _log_sum(before[..., None] + left, axis=2)
            awaited = _log_sum(right + after[:, :, None], axis=3)
            before, after = _interleaved(before, reached), _interleaved(awaited, after)
        logs = _log_sum(before[..., None] + levels[-1], axis=2) + after
        return chances(logs[:, :count], 2).mT.reshape(len(table), -1)

    def _draw(self, table: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """The values by rank. Each segment's middle is drawn given the states at its two ends."""
        table = np.broadcast_to(table, (len(uniforms), table.shape[1]))
        root, *levels = self._tree(table)
        ends, used = _choose(root[:, :, 0], uniforms[:, :1]), 1
        starts = np.zeros_like(ends)
        for level in levels:
            pairs = level.shape[1] // 2
            starts, ends = starts[:, :pairs], ends[:, :pairs]
            left = np.take_along_axis(level[:, ::2], starts[:, :, None, None], 2)[:, :, 0]
            right = np.take_along_axis(level[:, 1::2], ends[:, :, None, None], 3)[..., 0]
            middles, used = _choose(left + right, uniforms[:, used : used + pairs]), used + pairs
            starts, ends = _interleaved(starts, middles), _interleaved(middles, ends)
        return self._values[ends[:, : self.hidden.size]]

    @cached_property
    def _chances(self) -> Gate:
        return self.of_table(self._marginals, len(self._values) * self.hidden.size)

    @cached_property
    def _drawn(self) -> Gate:
        count = self.hidden.size
        noise = fresh_leaf("uniform", (gates.NOUGHT, gates.UNIT), count + count.bit_length())
        return self.of_table(self._draw, len(self._values) ** 2 * count, [noise])

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """A categorical leaf where the variables are independent or only one matters."""
        if self._linked and not jointly and len(roots) > 1:
            return [new for root in roots for new in self.recover([root], jointly=False)]
        found = self.mentioned(roots)
        by_row = not jointly and not roots[0].flags & gates.PLATE
        alone = len(found) == 1 and (by_row or not next(iter(found)).rows)

        def law(leaf: Gate, numbers: Positions) -> Gate:
            ranks = self._ranks[numbers]
            if self._linked and not alone:
                return entries(self._drawn, ranks)
            states = range(len(self._values))
            shares = [self._chance(state * self.hidden.size + ranks) for state in states]
            parameters = gates.intern("vector", tuple(shares)), gates.vector(self._values)
            return gates.leaf(families.get("categorical"), parameters, leaf.identity)

        return replace_rows(roots, found, law)

    def _chance(self, places: Positions) -> Gate:
        vector = self._chances
        if is_random(vector):
            return entries(vector, places)
        values = vector.number if vector.op == "array" else [gate.data for gate in vector.args]
        return column(np.asarray(values)[places])


def _log_sum(logs: np.ndarray, axis: int) -> np.ndarray:
    top = logs.max(axis=axis, keepdims=True)
    return np.log(np.exp(np.maximum(logs - top, -700)).sum(axis=axis)) + top.squeeze(axis)


def _interleaved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Like all arrays of the tree, it has the draws side by side, since the other axes are short."""
    both = np.empty((len(first), 2 * first.shape[1], *first.shape[2:]), first.dtype, order="F")
    both[:, ::2], both[:, 1::2] = first, second
    return both


def _choose(logs: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    below = np.cumsum(chances(logs, 2), axis=2)[..., :-1]
    return (below < uniforms[..., None]).sum(axis=2)


def _scope(factor: Factor, hidden: Hidden) -> dict[Gate, Positions]:
    """The one or two gates by which a factor reads hidden variables, and their numbers by row."""
    scope = {}
    for gate in variables([factor.log]):
        numbers = hidden.numbers[positions_of(gate)]
        if numbers.max() >= 0:
            scope[gate] = numbers
    plates = [gate for gate in walk([factor.log], is_random) if gate.op == "plate"]
    is_plain = all(n.min() >= 0 for n in scope.values()) and scope.keys().isdisjoint(
        variables(plates)
    )
    if len(scope) > 2 or not is_plain:
        raise Declined("a factor reads more than two hidden variables")
    return {gate: np.broadcast_to(numbers, factor.rows) for gate, numbers in scope.items()}


def _ranks(links: np.ndarray, count: int) -> Positions:
    """A place for each variable, such that linked variables are next to each other."""
    keys = np.sort(links.min(axis=0) * count + links.max(axis=0))
    pairs = np.array(np.divmod(keys[np.diff(keys, prepend=-1) > 0], count))
    degrees = np.bincount(pairs.ravel(), minlength=count)
    if degrees.max() > 2 or (pairs[0] == pairs[1]).any():
        raise Declined("the hidden variables do not form chains")
    sums = np.bincount(pairs.ravel(), pairs[::-1].ravel(), count).astype(np.int64).tolist()
    order = dict.fromkeys(np.flatnonzero(degrees == 0).tolist())
    is_end = (degrees == 1).tolist()
    for end in polling(np.flatnonzero(degrees == 1).tolist()):
        if end not in order:
            previous, current = end, sums[end]
            order[end] = order[current] = None
            while not is_end[current]:
                poll()
                previous, current = current, sums[current] - previous
                order[current] = None
    if len(order) < count:
        raise Declined("the hidden variables form a ring")
    return np.argsort(list(order))
