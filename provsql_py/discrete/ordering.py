"""The search for an elimination order whose cliques are small.

The greedy rules are those of Kjærulff, "Triangulation of graphs: algorithms giving small total
state space" (1990). They do badly on grids and unrolled time series, where a sweep does well.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.discrete import ordering_kernels as kernels
from provsql_py.discrete.ordering_kernels import MAX_DEGREE, MAX_ENTRIES, Floats, Integers

# Visiting this many table entries takes as long as ordering one variable once.
_ENTRIES_PER_VARIABLE = 10_000
_RANDOM_ATTEMPTS = 40
_PLAIN_ATTEMPTS = 5


class Order(NamedTuple):
    """An order is given up at its first clique past the limit, and `entries` is then that clique's.

    `listed` has each variable as it is eliminated, the number of its neighbours then, and those.
    """

    given_up: bool
    entries: int
    listed: Integers
    variables: Integers  # by the numbers that `listed` uses

    def eliminated(self) -> Iterator[tuple[int, list[int]]]:
        """Each variable with its neighbours."""
        listed, variables, start = self.listed.tolist(), self.variables.tolist(), 0
        while start < len(listed):
            runtime.poll()
            end = start + 2 + listed[start + 1]
            yield variables[listed[start]], [variables[other] for other in listed[start + 2 : end]]
            start = end


class _Rule(NamedTuple):
    """How `kernels.eliminate` scores a variable."""

    weights: Floats
    scales: Floats
    most_fill: float = math.inf


def find_order(cardinalities: Sequence[int], scopes: Collection[Sequence[int]], uses: int) -> Order:
    """The best order found in about the time that `uses` propagations along it would take."""
    variables = np.flatnonzero(np.bincount(flattened(scopes)))
    if (widest := max(map(len, scopes), default=0)) > MAX_DEGREE:
        return Order(True, 2**widest, variables[:0], variables)
    numbers = np.empty(len(cardinalities), np.int64)
    numbers[variables] = np.arange(len(variables))
    ends = flattened(chain.from_iterable(combinations(scope, 2)) for scope in scopes)
    pairs, sizes = numbers[ends].reshape(-1, 2), np.array(cardinalities, float)[variables]
    rules = _rules(sizes, pairs)
    best = _eliminate(sizes, pairs, next(rules), variables)
    for attempts in range(1, _PLAIN_ATTEMPTS + _RANDOM_ATTEMPTS):
        spent = _ENTRIES_PER_VARIABLE * len(sizes) * (1 if attempts < _PLAIN_ATTEMPTS else attempts)
        if attempts >= _PLAIN_ATTEMPTS if best.given_up else spent >= best.entries * uses:
            break
        best = min(best, _eliminate(sizes, pairs, next(rules), variables), key=lambda o: o[:2])
    return best


def flattened(lists: Iterable[Iterable[int]]) -> Integers:
    """Lists end to end."""
    return np.fromiter(chain.from_iterable(runtime.polling(lists)), np.int64)


def _rules(sizes: Floats, pairs: Integers) -> Iterator[_Rule]:
    ones = np.ones(len(sizes))
    yield _Rule(ones, ones)
    yield _Rule(sizes, ones)
    neighbours: list[list[int]] = [[] for _ in sizes]
    for first, second in runtime.polling(zip(*pairs.T.tolist(), strict=True)):
        neighbours[first].append(second)
        neighbours[second].append(first)
    far_ends_first = reversed(_breadth_first(neighbours, range(len(sizes))))
    yield _Rule(ones, ones + np.argsort(list(_breadth_first(neighbours, far_ends_first))), 1)
    yield _Rule(ones, ones.cumsum(), 1)
    yield _Rule(ones, ones, 0)  # the smallest clique, by the tie-break
    generator = np.random.default_rng(0)
    for attempt in range(_RANDOM_ATTEMPTS):
        yield _Rule(sizes if attempt % 2 else ones, generator.uniform(1, 2, len(sizes)))


def _breadth_first(neighbours: list[list[int]], starts: Iterable[int]) -> dict[int, None]:
    """The variables in the order of a breadth-first walk of every component."""
    met: dict[int, None] = {}
    for start in starts:
        queue = [start]
        for variable in queue:
            if variable not in met:
                runtime.poll()
                met[variable] = None
                queue += neighbours[variable]
    return met


def _eliminate(sizes: Floats, pairs: Integers, rule: _Rule, variables: Integers) -> Order:
    count = len(sizes)
    most_edges = min(MAX_DEGREE * (count + MAX_DEGREE), count * count // 2)
    scores, winners = np.full((count, 2), np.inf), np.tile(np.arange(count), 2)
    listed, cursor = np.empty(2 * count + most_edges, np.int64), np.zeros(6, np.int64)
    vertices, links = np.zeros((3, count), np.int64), np.empty((2 * most_edges + 1, 2), np.int64)
    edges = np.zeros(1 << (most_edges * 5 // 4).bit_length(), np.int64)
    state: tuple[Any, ...] = *rule, vertices, links, edges, scores, winners, listed, cursor
    while (outcome := kernels.eliminate(sizes, pairs, *state)) == kernels.PAUSED:
        runtime.poll()
    if outcome == kernels.GIVEN_UP:
        size = scores[winners[1], 1]
        return Order(
            True,
            int(size if MAX_ENTRIES < size < np.inf else 2 * MAX_ENTRIES),
            listed[:0],
            variables,
        )
    return Order(False, int(cursor[kernels.ENTRIES]), listed[: cursor[kernels.LISTED]], variables)
