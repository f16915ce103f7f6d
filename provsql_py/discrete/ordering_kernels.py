"""Greedy elimination of the vertices of a graph, which stops now and then so that Python can poll.

`links` holds each vertex's neighbours as a linked list, and `edges` is a hash set of the pairs.
Nothing is ever taken out of the set, and eliminated vertices leave the lists as those are read.
`winners` is a tournament among the vertices: its entry 1 is the one to eliminate next.
"""

from typing import Any

import numpy as np
from numba import int64, njit, uint64
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_DEGREE = 27
MAX_ENTRIES = 2**MAX_DEGREE
GONE = -1  # as a degree
FIRST, DEGREE, STALE = range(3)  # the rows of `vertices`
JOINED, SCORED, ELIMINATED, LISTED, LINKS, ENTRIES = range(6)  # the entries of a cursor
FINISHED, PAUSED, GIVEN_UP = range(3)
_WORK_PER_CALL = 2**19


@njit(cache=True)
def _slot(edges: Integers, first: int, second: int) -> tuple[Any, int]:
    """Where an edge is or would go, and its key."""
    key = (max(first, second) << 31) + min(first, second)
    slot = int64((uint64(key) * uint64(0x9E3779B97F4A7C15)) >> uint64(33) & uint64(len(edges) - 1))
    while edges[slot] != 0 and edges[slot] != key:
        slot = (slot + 1) & (len(edges) - 1)
    return slot, key


@njit(cache=True)
def _join(
    vertices: Integers, links: Integers, edges: Integers, cursor: Integers, first: int, second: int
) -> bool:
    """Add an edge, unless it is there."""
    slot, key = _slot(edges, first, second)
    if edges[slot]:
        return False
    edges[slot] = key
    for vertex, other in ((first, second), (second, first)):
        cursor[LINKS] += 1
        links[cursor[LINKS], 0], links[cursor[LINKS], 1] = other, vertices[FIRST, vertex]
        vertices[FIRST, vertex] = cursor[LINKS]
        vertices[DEGREE, vertex] += 1
    return True


@njit(cache=True)
def _neighbours(vertices: Integers, links: Integers, vertex: int, found: Integers) -> int:
    """List a vertex's neighbours, and return how many they are."""
    count, last, link = 0, 0, vertices[FIRST, vertex]
    while link:
        if vertices[DEGREE, links[link, 0]] != GONE:
            found[count], last = links[link, 0], link
            count += 1
        elif last:
            links[last, 1] = links[link, 1]
        else:
            vertices[FIRST, vertex] = links[link, 1]
        link = links[link, 1]
    return count


@njit(cache=True)
def _replay(winners: Integers, scores: Floats, vertex: int) -> None:
    """The lower score wins, then the smaller clique, then the lower number."""
    place = (len(scores) + vertex) // 2
    while place:
        a, b = winners[2 * place], winners[2 * place + 1]
        is_first = (scores[a, 0], scores[a, 1], a) < (scores[b, 0], scores[b, 1], b)
        winners[place] = a if is_first else b
        place //= 2


@njit(
    "i8(f8[::1], i8[:, ::1], f8[::1], f8[::1], f8, i8[:, ::1], i8[:, ::1], i8[::1], f8[:, ::1],"
    " i8[::1], i8[::1], i8[::1])",
    cache=True,
)
def eliminate(
    cardinalities: Floats,
    pairs: Integers,
    weights: Floats,
    scales: Floats,
    most_fill: float,
    vertices: Integers,
    links: Integers,
    edges: Integers,
    scores: Floats,
    winners: Integers,
    listed: Integers,
    cursor: Integers,
) -> int:
    """Go on from the cursor. `listed` gets each vertex, its degree and its neighbours in turn.

    A vertex scores its scale times the edges that eliminating it would add, each counting the
    product of its ends' weights, up to `most_fill`. Every edge is among some vertex's last
    neighbours, so an order is given up once there are more than MAX_DEGREE edges for each.
    """
    count, work = len(cardinalities), 0
    stale, around = np.empty(count, np.int64), np.empty(count, np.int64)
    others = np.empty(count, np.int64)
    while cursor[ELIMINATED] < count:
        if work > _WORK_PER_CALL:
            return PAUSED
        if cursor[LINKS] > 2 * MAX_DEGREE * count:
            return GIVEN_UP
        work += 4
        if cursor[JOINED] < len(pairs):
            _join(
                vertices, links, edges, cursor, pairs[cursor[JOINED], 0], pairs[cursor[JOINED], 1]
            )
            cursor[JOINED] += 1
            continue
        if cursor[SCORED] < count:
            stale[0], stale_count = cursor[SCORED], 1
            cursor[SCORED] += 1
        else:
            vertex = winners[1]
            if scores[vertex, 1] > MAX_ENTRIES:
                return GIVEN_UP
            degree = stale_count = _neighbours(vertices, links, vertex, around)
            cursor[ELIMINATED] += 1
            cursor[ENTRIES] += int(scores[vertex, 1])
            listed[cursor[LISTED]], listed[cursor[LISTED] + 1] = vertex, degree
            cursor[LISTED] += 2 + degree
            vertices[DEGREE, vertex] = GONE
            scores[vertex, 0] = scores[vertex, 1] = np.inf
            _replay(winners, scores, vertex)
            for place in range(degree):
                stale[place] = listed[cursor[LISTED] - degree + place] = around[place]
                vertices[DEGREE, around[place]] -= 1
                vertices[STALE, around[place]] = cursor[ELIMINATED]
            for place in range(degree):
                for earlier in range(place):
                    first, second = around[place], around[earlier]
                    if not _join(vertices, links, edges, cursor, first, second):
                        continue
                    if vertices[DEGREE, first] > vertices[DEGREE, second]:
                        first, second = second, first
                    work += vertices[DEGREE, first]
                    for other in others[: _neighbours(vertices, links, first, others)]:
                        is_fresh = vertices[STALE, other] != cursor[ELIMINATED]
                        if is_fresh and edges[_slot(edges, other, second)[0]]:
                            vertices[STALE, other], stale[stale_count] = cursor[ELIMINATED], other
                            stale_count += 1

        for vertex in stale[:stale_count]:
            degree = vertices[DEGREE, vertex]
            fill, size = 0.0, 2.0 ** min(degree + 1, 1000)
            if degree <= MAX_DEGREE:
                size = cardinalities[vertex]
                for place in range(_neighbours(vertices, links, vertex, around)):
                    size *= cardinalities[around[place]]
                    for other in around[: place if fill < most_fill else 0]:
                        if not edges[_slot(edges, around[place], other)[0]]:
                            fill += weights[around[place]] * weights[other]
                work += degree * degree // 2
            scores[vertex, 0] = (
                scales[vertex] * min(fill, most_fill) if size <= MAX_ENTRIES else np.inf
            )
            scores[vertex, 1] = size
            _replay(winners, scores, vertex)
            work += 16
    return FINISHED
