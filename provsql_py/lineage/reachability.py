"""The event of one row of a recursive query, from the rules that derive all of them.

SQL's recursion is linear, so the rules are a graph whose edges are events, and a row exists when a
path leads to it from the start. Nodes are eliminated as in Gaussian elimination, fewest new edges
first (Markowitz 1957). Going round a loop never helps, so loops are dropped.
"""

import heapq
from functools import lru_cache
from typing import Any

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import LimitExceeded, MalformedValue
from provsql_py.runtime import poll

MAX_EDGES = 1_000_000
_WORTH_ELIMINATING = 3_000
_START = 0.0
Edges = dict[float, Gate]


class _Search:
    """Whether a path leads from node 0 to node 1, in many worlds at once."""

    def __init__(self, sources: list[int], heads: list[int]) -> None:
        self._sources = np.array(sources)
        self._heads, self._starts = np.unique(heads, return_index=True)

    def __call__(self, *edges: Any) -> Any:
        """`edges` are 1 where they exist, in order of their heads."""
        arrays = np.broadcast_arrays(*edges)
        exists = np.packbits(np.reshape(arrays, (len(arrays), -1)) == 1, axis=1)
        reached = np.zeros(
            (max(self._sources.max(), self._heads.max()) + 1, exists.shape[1]), np.uint8
        )
        reached[0] = 255
        while True:
            poll()
            arrived = np.bitwise_or.reduceat(reached[self._sources] & exists, self._starts)
            if np.array_equal(arrived, reached[self._heads]):
                return (
                    np.unpackbits(reached[1], count=arrays[0].size).reshape(arrays[0].shape) * 1.0
                )
            reached[self._heads] = arrived


def _searched(into: dict[float, Edges], target: float) -> Gate:
    """The same event as one gate, which can only be simulated."""
    numbers = {node: n for n, node in enumerate(dict.fromkeys([_START, target, *into]))}
    edges = [
        (numbers[node], numbers[source], event)
        for node in into
        for source, event in into[node].items()
    ]
    heads, sources, events = zip(*sorted(edges, key=lambda edge: edge[0]), strict=True)
    search = gates.intern("search", events, _Search(list(sources), list(heads)))
    return gates.make("gt", search, gates.NOUGHT)


def derivations(derived: Gate, may_search: bool) -> tuple[Gate, bool]:
    """The sum over all paths without loops, and whether there are any loops.

    With `may_search`, what is left of a graph that gets dense becomes a `search` gate.
    """
    rules, target = derived.args[0], _number(derived.args[1])
    graph = _graph(rules)
    into: dict[float, Edges] = {}
    out_of: dict[float, dict[float, None]] = {_START: {}}
    waiting, loops = [target], False
    while waiting:
        node = waiting.pop()
        if node not in into and node != _START:
            into[node] = {n: e for n, e in graph.get(node, {}).items() if n not in (node, target)}
            loops |= len(into[node]) < len(graph.get(node, ()))
            waiting += into[node]
            for source in into[node]:
                out_of.setdefault(source, {})[node] = None

    merges = dict.fromkeys(into, 0)  # ties go to the least merged node, which keeps chains shallow

    def rank(node: float) -> tuple[int, int, float]:
        return len(into[node]) * len(out_of[node]), merges[node], node

    heap = sorted(rank(node) for node in into if node != target)
    made = 0
    while heap:
        poll()
        cost, _, node = entry = heapq.heappop(heap)
        if node not in into or entry != rank(node):
            continue
        made += cost
        if may_search and cost > 1 and made > _WORTH_ELIMINATING + 2 * len(merges):
            return _searched(into, target), True
        if made > MAX_EDGES:
            raise LimitExceeded(
                f"the paths to a row of a recursive query take more than {MAX_EDGES:,} gates"
            )
        sources, successors = into.pop(node), out_of.pop(node)
        for source in sources:
            del out_of[source][node]
        for successor in successors:
            last = into[successor].pop(node)
            for source, first in sources.items():
                loops |= source == successor
                if source != successor:
                    _add(into[successor], source, _product(first, last))
                    out_of[source][successor] = None
        for neighbour in {**sources, **successors}:
            if neighbour not in (_START, target):
                merges[neighbour] += 1
                heapq.heappush(heap, rank(neighbour))
    return into.get(target, {}).get(_START, gates.ZERO), loops


@lru_cache(maxsize=2)
def _graph(rules: Gate) -> dict[float, Edges]:
    """For each row, the event under which each other row, or the start, gives it."""
    if any(rule.op != "rule" for rule in rules.args):
        raise MalformedValue("derived takes a union of rules")
    linear: dict[Gate, Edges] = {}
    for gate in walk((rule.args[1] for rule in rules.args), lambda gate: gate.op != "derived"):
        holders = [arg for arg in gate.args if arg in linear]
        if gate.op == "premise":
            linear[gate] = {_number(gate.args[0]): gates.ONE}
        elif holders and gate.op in ("union", "delta"):
            linear[gate] = {}
            for arg in gate.args:
                for source, event in linear.get(arg, {_START: arg}).items():
                    _add(linear[gate], source, event)
        elif holders:
            is_monotone = gate.op == "join" or (gate.op == "except" and holders[0] is gate.args[0])
            if len(holders) > 1 or not is_monotone:
                raise MalformedValue("a rule of a recursive query is not linear")
            linear[gate] = {
                source: gates.intern(gate.op, tuple(event if a in linear else a for a in gate.args))
                for source, event in linear[holders[0]].items()
            }
    graph: dict[float, Edges] = {}
    for head, body in (rule.args for rule in rules.args):
        for source, event in linear.get(body, {_START: body}).items():
            _add(graph.setdefault(_number(head), {}), source, event)
    return graph


def _number(gate: Gate) -> float:
    if gate.op != "value" or gate.rows:
        raise MalformedValue("the rows of a recursive query are literal numbers")
    return gate.data


def _add(edges: Edges, source: float, event: Gate) -> None:
    edges[source] = gates.intern("union", (edges[source], event)) if source in edges else event


def _product(first: Gate, second: Gate) -> Gate:
    return second if first is gates.ONE else gates.intern("join", (first, second))
