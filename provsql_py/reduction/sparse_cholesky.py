"""The factors L·D·Lᵀ of many sparse matrices with one pattern, without a loop over their rows.

Variables that are not neighbours are eliminated together, in rounds. Random effects take one
round, and a chain of n states takes log n (cyclic reduction). Arrays have the matrices along their
first axis, and the variables or edges along their last.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from provsql_py.model.variables import Positions
from provsql_py.runtime import poll, polling

_MOST_NEIGHBOURS = 16
_MOST_LAYERS = 4


class _Scatter:
    """Subtracts entries from targets, of which several may be the same."""

    def __init__(self, targets: Positions) -> None:
        order = np.argsort(targets, kind="stable")
        self._targets, starts, counts = np.unique(
            targets[order], return_index=True, return_counts=True
        )
        self._sums = (order, starts) if counts.max(initial=0) > _MOST_LAYERS else None
        self._layers = [
            (
                _as_index(self._targets[counts > depth]),
                _as_index(order[starts[counts > depth] + depth]),
            )
            for depth in range(0 if self._sums else counts.max(initial=0))
        ]

    def subtract(self, array: np.ndarray, entries: np.ndarray) -> None:
        if self._sums:
            sums = np.add.reduceat(entries[..., self._sums[0]], self._sums[1], axis=-1)
            array[..., self._targets] -= sums
        for targets, sources in self._layers:
            array[..., targets] -= entries[..., sources]


def _as_index(places: Positions) -> Positions | slice:
    """A slice where the places are evenly spaced, since that copies nothing."""
    step = int(places[1] - places[0]) if len(places) > 1 else 1
    is_even = step > 0 and (np.diff(places) == step).all()
    return slice(int(places[0]), int(places[-1]) + 1, step) if is_even else places


class _Round(NamedTuple):
    """Its edges lead from `pivots` to `neighbours`. Pairs are of edges from one pivot."""

    edges: slice
    pivots: Positions
    neighbours: Positions
    to_pivots: _Scatter
    to_neighbours: _Scatter
    first: Positions
    second: Positions
    closing: Positions  # the edge between the two neighbours of each pair
    to_closing: _Scatter
    to_edges: _Scatter  # first, then second


class Pattern:
    """An order of elimination. `order` lists the variables that it takes; the rest are `dense`."""

    def __init__(self, candidates: Positions, links: np.ndarray) -> None:
        """`links` has a column for each pair of candidates with an entry in the matrix."""
        neighbours: dict[int, set[int]] = {}
        for first, second in polling(zip(*links.tolist(), strict=True)):
            neighbours.setdefault(first, set()).add(second)
            neighbours.setdefault(second, set()).add(first)
        alone = np.setdiff1d(candidates, links) if neighbours else candidates
        rounds, hubs = [], []
        while neighbours:
            if stars := _eliminate_some(neighbours):
                rounds.append(stars)
            else:
                hubs += _remove_hubs(neighbours)
        self.dense = np.array(sorted(hubs), np.int64)
        ranks = {pivot: rank for rank, pivot in enumerate(p for stars in rounds for p in stars)}
        self.order = np.concatenate([np.array(list(ranks), np.int64), alone])
        numbers: dict[tuple[int, int], int] = {}
        ranked = [
            {ranks[p]: sorted(ranks[n] for n in star if n in ranks) for p, star in stars.items()}
            for stars in rounds
        ]
        for stars_by_rank in ranked:
            for pivot, star in polling(stars_by_rank.items()):
                numbers.update(
                    zip(product([pivot], star), range(len(numbers), 2**62), strict=False)
                )
        self.edge_count = len(numbers)
        self._keys = np.array([pivot * len(self.order) + other for pivot, other in numbers])
        self._rounds = [_round(stars, numbers) for stars in ranked if any(stars.values())]
        self.work = sum(10 * len(each.pivots) + 5 * len(each.first) for each in self._rounds)

    def edges(self, first: Positions, second: Positions) -> Positions:
        """The numbers of the edges between variables, which are given by their ranks."""
        keys = np.minimum(first, second) * len(self.order) + np.maximum(first, second)
        return np.searchsorted(self._keys, keys)

    def factor(self, diagonal: np.ndarray, edges: np.ndarray) -> None:
        """Overwrite the diagonal with D, and the edges with L."""
        for each in self._rounds:
            poll()
            entries = edges[:, each.edges]
            ratios = entries / diagonal[:, each.pivots]
            each.to_neighbours.subtract(diagonal, ratios * entries)
            each.to_closing.subtract(edges, ratios[:, each.first] * entries[:, each.second])
            edges[:, each.edges] = ratios

    def forward(self, lower: np.ndarray, vectors: np.ndarray) -> None:
        """Overwrite vectors (matrices, count, variables) with L⁻¹ times them."""
        for each in self._rounds:
            poll()
            entries = vectors[..., each.pivots] * lower[:, None, each.edges]
            each.to_neighbours.subtract(vectors, entries)

    def backward(self, lower: np.ndarray, vectors: np.ndarray) -> None:
        """Overwrite them with L⁻ᵀ times them."""
        for each in reversed(self._rounds):
            poll()
            entries = vectors[..., each.neighbours] * lower[:, None, each.edges]
            each.to_pivots.subtract(vectors, entries)

    def inverse_diagonal(self, pivots: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """By Takahashi's recursion, which needs the inverse only on the edges."""
        diagonal, edges = 1 / pivots, np.empty_like(lower)
        for each in reversed(self._rounds):
            poll()
            ratios, closing = lower[:, each.edges], edges[:, each.closing]
            own = -ratios * diagonal[:, each.neighbours]
            crossed = [ratios[:, each.second] * closing, ratios[:, each.first] * closing]
            each.to_edges.subtract(own, np.hstack(crossed))
            edges[:, each.edges] = own
            each.to_pivots.subtract(diagonal, ratios * own)
        return diagonal


def _eliminate_some(neighbours: dict[int, set[int]]) -> dict[int, set[int]]:
    """Take out variables with few neighbours, no two adjacent, and join the neighbours of each."""
    stars: dict[int, set[int]] = {}
    blocked: set[int] = set()
    for degree, pivot in polling(sorted((len(star), pivot) for pivot, star in neighbours.items())):
        if degree <= _MOST_NEIGHBOURS and pivot not in blocked:
            blocked |= neighbours[pivot]
            stars[pivot] = neighbours.pop(pivot)
    for pivot, star in polling(stars.items()):
        for other in star:
            neighbours[other] |= star
            neighbours[other] -= {pivot, other}
    return stars


def _remove_hubs(neighbours: dict[int, set[int]]) -> list[int]:
    """Take out the best connected variables, such as the fewer of two crossed kinds of effect."""
    most = max(map(len, neighbours.values()))
    hubs = {hub for hub, star in neighbours.items() if len(star) > 0.7 * most}
    for hub in hubs:
        del neighbours[hub]
    for star in neighbours.values():
        star -= hubs
    return list(hubs)


def _round(stars: dict[int, list[int]], numbers: dict[tuple[int, int], int]) -> _Round:
    poll()
    edges = [(pivot, other) for pivot, star in stars.items() for other in star]
    start = numbers[edges[0]]
    triples = [
        (numbers[pivot, one] - start, numbers[pivot, other] - start, numbers[one, other])
        for pivot, star in stars.items()
        for one, other in combinations(star, 2)
    ]
    pivots, neighbours = np.array(edges).T.copy()
    first, second, closing = np.array(triples, np.int64).reshape(-1, 3).T.copy()
    return _Round(
        slice(start, start + len(edges)),
        pivots,
        neighbours,
        _Scatter(pivots),
        _Scatter(neighbours),
        first,
        second,
        closing,
        _Scatter(closing),
        _Scatter(np.concatenate([first, second])),
    )
