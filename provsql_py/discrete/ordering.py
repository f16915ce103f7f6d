"""The search for an elimination order whose cliques are small.

The greedy rules are those of Kjærulff, "Triangulation of graphs: algorithms giving small total
state space" (1990). They do badly on grids and unrolled time series, where a sweep does well.
"""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from provsql_py import runtime

MAX_ENTRIES = 2**27
# Visiting this many table entries takes as long as ordering one variable once.
ENTRIES_PER_PLANNED_VARIABLE = 20_000
_MAX_DEGREE = MAX_ENTRIES.bit_length()
_RANDOM_ATTEMPTS = 40
_PLAIN_ATTEMPTS = 5

Neighbours = dict[int, set[int]]
Rule = Callable[[int, Neighbours], float]


class Order(NamedTuple):
    """Variables as they are eliminated, each with its neighbours at that moment.

    An order is given up at its first clique past the limit, and `entries` is then a lower bound.
    """

    given_up: bool
    entries: int
    eliminated: list[tuple[int, set[int]]]


def find_order(cardinalities: Sequence[int], scopes: Iterable[Sequence[int]], uses: int) -> Order:
    """The best order found in about the time that `uses` propagations along it would take."""
    neighbours: Neighbours = {}
    for scope in scopes:
        runtime.poll()
        for variable in scope:
            neighbours.setdefault(variable, set()).update(scope)
    for variable, adjacent in neighbours.items():
        adjacent.discard(variable)

    best = _eliminate(cardinalities, neighbours, _fill)
    attempt_cost = ENTRIES_PER_PLANNED_VARIABLE * len(neighbours)
    for attempts, rule in enumerate(_other_rules(cardinalities, neighbours), start=1):
        spent = attempt_cost * (1 if attempts < _PLAIN_ATTEMPTS else attempts)
        if attempts >= _PLAIN_ATTEMPTS if best.given_up else spent >= best.entries * uses:
            break
        best = min(best, _eliminate(cardinalities, neighbours, rule), key=lambda order: order[:2])
    return best


def _fill(variable: int, neighbours: Neighbours) -> float:
    """Twice the number of edges that eliminating the variable would add."""
    adjacent = neighbours[variable]
    return sum([len(adjacent - neighbours[other]) for other in adjacent]) - len(adjacent)


def _other_rules(cardinalities: Sequence[int], original: Neighbours) -> Iterator[Rule]:
    def weighted_fill(variable: int, neighbours: Neighbours) -> float:
        adjacent = neighbours[variable]
        return sum(
            cardinalities[first] * cardinalities[second]
            for first in adjacent
            for second in adjacent - neighbours[first]
            if first < second
        )

    def sweep(rank: Callable[[int], int]) -> Rule:
        return lambda variable, neighbours: _fill(variable, neighbours) and 1 + rank(variable)

    def perturbed(rule: Rule, seed: int) -> Rule:
        generator = random.Random(seed)
        noise = {variable: generator.uniform(1, 2) for variable in original}
        return lambda variable, neighbours: rule(variable, neighbours) * noise[variable]

    yield weighted_fill
    far_ends_first = reversed(_breadth_first(original, original))
    yield sweep(_breadth_first(original, far_ends_first).__getitem__)
    yield sweep(lambda variable: variable)
    yield lambda variable, neighbours: 0  # the smallest clique, by the tie-break
    for seed in range(_RANDOM_ATTEMPTS):
        yield perturbed(weighted_fill if seed % 2 else _fill, seed)


def _breadth_first(neighbours: Neighbours, starts: Iterable[int]) -> dict[int, int]:
    """Each variable's rank in a breadth-first walk of every component."""
    ranks: dict[int, int] = {}
    for start in starts:
        queue = [start]
        for variable in queue:
            if variable not in ranks:
                runtime.poll()
                ranks[variable] = len(ranks)
                queue.extend(neighbours[variable])
    return ranks


def _eliminate(cardinalities: Sequence[int], original: Neighbours, rule: Rule) -> Order:
    """Repeatedly eliminate the variable that the rule scores lowest."""
    neighbours = {variable: set(adjacent) for variable, adjacent in original.items()}

    def clique_size(variable: int) -> int:
        return cardinalities[variable] * math.prod([cardinalities[v] for v in neighbours[variable]])

    def score(variable: int) -> tuple[float, int, int]:
        runtime.poll()
        degree = len(neighbours[variable])
        if degree > _MAX_DEGREE or (size := clique_size(variable)) > MAX_ENTRIES:
            return math.inf, degree, variable
        return rule(variable, neighbours) if degree > 1 else 0, size, variable

    scores = {variable: score(variable) for variable in neighbours}
    heap = sorted(scores.values())
    entries = 0
    eliminated: list[tuple[int, set[int]]] = []
    while neighbours:
        entry = heapq.heappop(heap)
        variable = entry[2]
        if scores.get(variable) is not entry:
            continue
        size = clique_size(variable)
        if size > MAX_ENTRIES:
            return Order(True, entries + size, eliminated)
        entries += size
        del scores[variable]
        eliminated.append((variable, neighbours[variable]))
        for other in _remove(variable, neighbours):
            scores[other] = score(other)
            heapq.heappush(heap, scores[other])
    return Order(False, entries, eliminated)


def _remove(variable: int, neighbours: Neighbours) -> set[int]:
    """Join the variable's neighbours to each other, and return those whose score may change."""
    adjacent = neighbours.pop(variable)
    affected = set(adjacent)
    for first in adjacent:
        around = neighbours[first]
        for second in adjacent - around:
            if first < second:
                affected |= around & neighbours[second]
        around |= adjacent
        around.discard(first)
        around.discard(variable)
    affected.discard(variable)
    return affected
