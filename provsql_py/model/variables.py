"""Finding variables by identity, among leaves that may each stand for many."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import identity
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.walking import take
from provsql_py.runtime import blocks, poll, polling

Positions = NDArray[np.int64]
_LONG_COLUMN = 4096


class Keys:
    """An integer for each identity. Keys of one `Keys` are equal when the identities are."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def of(self, ids: str | Ids) -> Positions:
        """A key per row."""
        if isinstance(ids, str):
            pattern, number = identity.split(ids)
            return identity.join_keys(self._encode((pattern,)), np.array([number]))
        codes = self._encode(ids.patterns)
        return identity.join_keys(codes if len(codes) == 1 else codes[ids.codes], ids.numbers)

    def _encode(self, patterns: Iterable[str]) -> Positions:
        codes = self._codes
        return np.array([codes.setdefault(pattern, len(codes)) for pattern in polling(patterns)])


Table = tuple[Keys, Positions, Positions]  # the keys in order, and the first position of each


def spans(ids: str | Ids) -> Iterable[tuple[str, int, int]]:
    """Each pattern with the range of its numbers, known without reading a column."""
    if isinstance(ids, str):
        pattern, number = identity.split(ids)
        return [(pattern, number, number)]
    if len(ids.patterns) == 1:
        return [(ids.patterns[0], ids.low, ids.high)]
    return ((pattern, ids.low, ids.high) for pattern in polling(ids.patterns))


def may_hold(ids: str | Ids, single: str) -> bool:
    """False when patterns and ranges show that no row has this identity."""
    if isinstance(ids, str):
        return ids == single
    pattern, number = identity.split(single)
    return ids.low <= number <= ids.high and pattern in ids.patterns


def width(gate: Gate) -> int:
    """How many gates this one stands for."""
    return gate.rows or 1


class Index:
    """Numbers the variables of some leaves in order. A repeated one is found at its first place."""

    def __init__(self, leaves: Sequence[Gate]) -> None:
        self.leaves = leaves
        self.starts = [0]
        self._single: dict[str, int] = {}
        self._has_columns = False
        self._tables: dict[str | None, Table] = {}
        for leaf in leaves:
            if leaf.rows:
                self._has_columns = True
            elif not self._has_columns:  # else a column may hold it at an earlier place
                self._single.setdefault(leaf.identity, self.starts[-1])
            self.starts.append(self.starts[-1] + (leaf.rows or 1))
        self.size = self.starts[-1]

    def find(self, ids: str | Ids) -> Positions | None:
        """Each row's position, -1 where it is absent. None when all of them are."""
        if isinstance(ids, str):
            if ids in self._single:
                return np.array([self._single[ids]])
            if not self._has_columns:
                return None
        if not any(
            low <= other_high and other_low <= high
            for pattern, low, high in spans(ids)
            for other_low, other_high in self._spans.get(pattern, ())
        ):
            return None
        patterns = [identity.split(ids)[0]] if isinstance(ids, str) else ids.patterns
        keys, known, positions = self._table_for(patterns)
        wanted = keys.of(ids)
        places = _places(known, wanted)
        hit = known[places] == wanted
        return np.where(hit, positions[places], -1) if hit.any() else None

    def positions(self, leaf: Gate) -> Positions:
        """Each row's position, for a leaf whose variables are all here."""
        found = self.find(leaf.identity)
        assert found is not None
        return found

    def holders(self, leaf: Gate) -> list[int]:
        """The numbers of the leaves that share a variable with this one."""
        found = self.find(leaf.identity.firsts()[1] if has_repeats(leaf) else leaf.identity)
        return [] if found is None else [owner for owner, _, _ in self.locate(found)]

    def locate(self, positions: Positions) -> list[tuple[int, Positions, Positions]]:
        """For each leaf that holds some: its number, which positions those are, and its rows."""
        found = np.flatnonzero(positions >= 0)
        owners = np.searchsorted(self._starts, positions[found], side="right") - 1
        return [
            (owner, found[places], positions[found[places]] - self.starts[owner])
            for owner, places in group_by(owners)
        ]

    def first_rows(self) -> list[Positions]:
        """For each leaf, the rows at which a variable appears for the first time."""
        firsts = np.sort(self._table(None)[2])
        pieces = np.split(firsts, np.searchsorted(firsts, self._starts[1:-1]))
        return [rows - start for rows, start in zip(pieces, self.starts, strict=False)]

    @cached_property
    def _starts(self) -> Positions:
        return np.array(self.starts)

    @cached_property
    def _spans(self) -> dict[str, list[tuple[int, int]]]:
        ranges: dict[str, list[tuple[int, int]]] = {}
        for leaf in self.leaves:
            for pattern, low, high in spans(leaf.identity):
                ranges.setdefault(pattern, []).append((low, high))
        for pattern, pairs in ranges.items():
            if len(pairs) > 16:
                ranges[pattern] = [(min(pairs)[0], max(high for _, high in pairs))]
        return ranges

    @cached_property
    def _apart(self) -> set[str]:
        """Patterns of long columns, such as an id for every row, that no look-up of another reads."""
        columns = [leaf.identity for leaf in self.leaves if leaf.rows]
        long = {ids.patterns[0] for ids in columns if ids.size > _LONG_COLUMN}
        return long.difference(*(ids.patterns for ids in columns if len(ids.patterns) > 1))

    def _table_for(self, patterns: Sequence[str]) -> Table:
        if len(patterns) == 1 and patterns[0] in self._apart:
            return self._table(patterns[0])
        return self._table("" if self._apart and self._apart.isdisjoint(patterns) else None)

    def _table(self, pattern: str | None) -> Table:
        """Of one pattern that stands apart, of those that do not (''), or of all (None)."""
        if pattern in self._tables:
            return self._tables[pattern]
        keys = Keys()
        everything, places = [], []
        for leaf, start in zip(polling(self.leaves), self.starts, strict=False):
            ids = leaf.identity
            if pattern is not None:
                own = ids.patterns[0] if leaf.rows else identity.split(ids)[0]
                if pattern != (own if own in self._apart else ""):
                    continue
            rows, ids = ids.firsts() if has_repeats(leaf) else (np.arange(width(leaf)), ids)
            everything.append(keys.of(ids))
            places.append(start + rows)
        poll()
        known, firsts = np.unique(np.concatenate(everything), return_index=True)
        table = self._tables[pattern] = keys, known, np.concatenate(places)[firsts]
        return table


def _places(known: Positions, wanted: Positions) -> Positions:
    """Where each key is among rising ones, if it is anywhere."""
    if known[-1] - known[0] < len(known):
        return np.minimum(np.maximum(wanted - known[0], 0), len(known) - 1)
    return np.concatenate(
        [np.searchsorted(known[:-1], wanted[some]) for some in blocks(len(wanted), 4)]
    )


def distinct_columns(table: np.ndarray) -> tuple[np.ndarray, Positions]:
    """The different columns, and the number among them of each."""
    order = np.lexsort(table)
    is_first = np.append(True, np.diff(table[:, order]).any(axis=0))
    classes = np.empty(len(order), np.int64)
    classes[order] = np.cumsum(is_first) - 1
    return table[:, order[is_first]], classes


def group_by(labels: NDArray[np.integer]) -> list[tuple[int, Positions]]:
    """Each label that occurs, with the places where it does."""
    if len(labels) == 0:
        return []
    if labels.min() == labels.max():
        return [(int(labels[0]), np.arange(len(labels)))]
    poll()
    # With the place as a tie-break, an unstable sort will do, which is several times as fast.
    ranks = (labels - labels.min()).astype(np.int64)
    keys = np.sort(ranks * len(labels) + np.arange(len(labels)))
    ranks, order = np.divmod(keys, len(labels))
    cuts = [0, *(np.flatnonzero(np.diff(ranks)) + 1).tolist(), len(labels)]
    return [(int(labels[order[start]]), order[start:end]) for start, end in polling(pairwise(cuts))]


def sharing_pairs(leaves: Sequence[Gate]) -> list[tuple[Gate, Gate]]:
    """Pairs of different gates with a variable in common, enough to connect all that have one."""
    if not any(leaf.rows for leaf in leaves):
        firsts: dict[str, Gate] = {}
        pairs = [(firsts.setdefault(leaf.identity, leaf), leaf) for leaf in leaves]
        return [pair for pair in pairs if pair[0] is not pair[1]]
    ranges = sorted((*span, n) for n, leaf in enumerate(leaves) for span in spans(leaf.identity))
    suspects: set[int] = set()
    open_pattern, reach, holder = "", 0, 0
    for pattern, low, high, number in polling(ranges):
        if pattern == open_pattern and low <= reach:
            suspects.update((holder, number))
        if pattern != open_pattern or high > reach:
            open_pattern, reach, holder = pattern, high, number
    overlapping = [leaves[number] for number in sorted(suspects)]
    if _are_disjoint(overlapping):
        return []
    index = Index(overlapping)
    return [
        (index.leaves[owner], leaf)
        for leaf in polling(index.leaves)
        for owner in index.holders(leaf)
        if index.leaves[owner] is not leaf
    ]


def _are_disjoint(leaves: Sequence[Gate]) -> bool:
    """So are the leaves of rows of several shapes, whose numbers interleave."""
    if not leaves:
        return True
    keys = Keys()
    once = (leaf.identity.firsts()[1] if has_repeats(leaf) else leaf.identity for leaf in leaves)
    ranked = np.sort(np.concatenate(list(map(keys.of, polling(once)))))
    return not np.count_nonzero(ranked[1:] == ranked[:-1])


def has_repeats(leaf: Gate) -> bool:
    """Whether one variable stands in several rows, as a group's does."""
    return bool(leaf.rows) and not leaf.identity.distinct


def distinct(leaves: Sequence[Gate]) -> list[Gate]:
    """The same variables in the same order, each in exactly one row of one leaf."""
    involved = {leaf for pair in sharing_pairs(leaves) for leaf in pair}
    index = Index([leaf for leaf in leaves if leaf in involved or has_repeats(leaf)])
    if not index.leaves:
        return list(leaves)
    firsts = dict(zip(index.leaves, index.first_rows(), strict=True))
    kept = []
    for leaf in leaves:
        rows = firsts.get(leaf)
        if rows is None or len(rows) == width(leaf):
            kept.append(leaf)
        elif len(rows):
            kept += take([leaf], rows)
    return kept


def label(leaf: Gate, row: int) -> str:
    """The identity of one row of a leaf."""
    return leaf.identity.label(row) if leaf.rows else leaf.identity
