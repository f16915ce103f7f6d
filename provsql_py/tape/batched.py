"""Evaluate traced values at many points at once, with numpy.

Values are arrays (draws, size). Short vectors are stored draw after draw within an entry, and run
over thousands of draws a call. Long vectors are stored the other way, and run over as few draws as
keep them in the processor's cache.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from provsql_py import runtime
from provsql_py.tape import arrays
from provsql_py.tape.graph import Node, as_slice, assign_buffers, schedule
from provsql_py.tape.tiled import Tiled, by_length
from provsql_py.tape.tracer import Tracer, Value, size_of

LONG_VECTOR = 96
CACHE_ENTRIES = 32_768
MEMORY_ENTRIES = 4_000_000
MOST_DRAWS = 2048
FEWEST_DRAWS = 4

# glibc hands freed blocks back to the system, to be faulted in again page by page, unless it has
# seen one this large freed. That would double the time of most evaluations.
np.empty(2_000_000)


class Batched:
    """A program for some traced values. Calling it gives an array (draws, size) for each."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values: list[Any] = [
            value.node() if type(value) is Tracer else value for value in values
        ]
        self._sizes = [size_of(value) for value in values]
        outputs = {value for value in self._values if type(value) is Node}
        nodes = schedule(outputs)
        self._inputs = [node for node in nodes if node.operation == "input"]
        self._constants = {
            node: np.reshape(node.data, (1, -1)) for node in nodes if node.operation == "constant"
        }
        groups = _split([node for node in nodes if node.arguments])
        self._stages: list[_Stage | Tiled] = []
        for group in reversed(groups):
            if group:
                long = group is groups[1]
                if long and (lengths := by_length(group, outputs)):
                    self._stages += map(Tiled, lengths)
                else:
                    self._stages.append(_Stage(group, outputs, blocked=long))
                outputs = outputs.union(*(node.arguments for node in group))
        self._stages.reverse()
        held = 1 + sum(stage.entries_per_draw for stage in self._stages)
        self._draws = max(1, min(MOST_DRAWS, MEMORY_ENTRIES // held))
        #: Roughly the arithmetic operations for one point.
        self.work = sum(map(_work, nodes))

    def __call__(self, points: np.ndarray) -> list[np.ndarray]:
        results = [np.empty((len(points), size)) for size in self._sizes]
        with np.errstate(all="ignore"):
            for start in range(0, len(points), self._draws):
                rows = slice(start, start + self._draws)
                block = np.asfortranarray(points[rows], dtype=float)
                known = self._constants | dict.fromkeys(self._inputs, block)
                for stage in self._stages:
                    stage.run(known, len(block))
                for result, value in zip(results, self._values, strict=True):
                    result[rows] = known[value] if type(value) is Node else value
        return results


def _work(node: Node) -> int:
    """A function given to `apply` may state its own as an attribute."""
    if node.operation == "matvec":
        return int(node.size + node.data.size // 4)
    return node.size + int(getattr(node.data, "work", 0))


def _split(nodes: list[Node]) -> tuple[list[Node], list[Node], list[Node]]:
    """The nodes before any long vector, those among the long vectors, and those after them."""
    long = {
        node
        for node in nodes
        if node.operation != "apply"
        and (node.size > LONG_VECTOR or node.arguments[0].size > LONG_VECTOR)
        and node.size + (node.operation != "gather") > 1
    }
    if not long:
        return nodes, [], []
    after, before = set(long), set(long)
    for node in nodes:
        if not after.isdisjoint(node.arguments):
            after.add(node)
    for node in reversed(nodes):
        if node in before:
            before.update(node.arguments)
    return (
        [node for node in nodes if node not in after],
        [node for node in nodes if node in after and node in before],
        [node for node in nodes if node in after and node not in before],
    )


class _Stage:
    """Consecutive operations, which run over all the draws at once or, if `blocked`, a few."""

    def __init__(self, nodes: list[Node], needed: set[Node], *, blocked: bool) -> None:
        self._exports = [node for node in nodes if node in needed]
        self._owners = assign_buffers(nodes, self._exports)
        self._imports = {each for node in nodes for each in node.arguments} - set(nodes)
        self._steps = [
            (_operation(node), (*node.arguments, node)) for node in runtime.polling(nodes)
        ]
        self._buffers = set(self._owners.values())
        scratch = sum(node.size for node in self._buffers)
        self.entries_per_draw = sum(node.size for node in self._exports) if blocked else scratch
        self._block = MOST_DRAWS
        if blocked:
            in_cache = max(FEWEST_DRAWS, CACHE_ENTRIES // max(node.size for node in nodes))
            self._block = max(1, min(in_cache, MEMORY_ENTRIES // scratch))

    def run(self, known: dict[Node, np.ndarray], draws: int) -> None:
        """Add to `known` the values that later stages and the caller need."""
        blocks = -(-draws // self._block)
        block = -(-draws // blocks)
        buffers = {node: _empty(block, node.size) for node in self._buffers}
        values = {node: buffers[owner] for node, owner in self._owners.items()}
        for node in self._exports:
            known[node] = values[node] if blocks == 1 else _empty(draws, node.size)
        for start in range(0, draws, block):
            # The last block overlaps the one before, so that every block fits the buffers.
            rows = slice(min(start, draws - block), min(start + block, draws))
            for node in self._imports:
                values[node] = known[node] if node.operation == "constant" else known[node][rows]
            for first in range(0, len(self._steps), 32):
                runtime.poll()
                for function, nodes in self._steps[first : first + 32]:
                    function(*[values[node] for node in nodes])
            if blocks > 1:
                for node in self._exports:
                    known[node][rows] = values[node]


def _empty(draws: int, size: int) -> np.ndarray:
    return np.empty((draws, size), order="C" if size > LONG_VECTOR else "F")


def _operation(node: Node) -> Callable[..., Any]:
    """The function of the node's arguments and then its output buffer."""
    if node.operation in _ACROSS_ROWS:
        return _ACROSS_ROWS[node.operation](node.data)
    return node.data if node.operation == "opaque" else arrays.elementwise(node.operation)


def _gather(index: np.ndarray) -> Callable[..., Any]:
    if run := as_slice(index):
        return lambda source, out: np.copyto(out, source[:, run])
    if len(index) > LONG_VECTOR:
        return lambda source, out: source.take(index, 1, out, "clip")
    return lambda source, out: source.T.take(index, 0, out.T, "clip")


def _segment_sum(segments: np.ndarray) -> Callable[..., Any]:
    order = np.argsort(segments, kind="stable")
    present, starts = np.unique(segments[order], return_index=True)
    arrange = as_slice(order) or order

    def run(values: np.ndarray, out: np.ndarray) -> None:
        out.fill(0.0)
        out[:, present] = np.add.reduceat(values[:, arrange], starts, axis=1)

    return run


def _concatenate(*buffers: np.ndarray) -> None:
    start = 0
    for part in buffers[:-1]:
        buffers[-1][:, start : start + part.shape[1]] = part
        start += part.shape[1]


def _apply(function: Callable[..., np.ndarray]) -> Callable[..., Any]:
    def run(*buffers: np.ndarray) -> None:
        out = buffers[-1]
        inputs = [np.broadcast_to(each, (len(out), each.shape[1])) for each in buffers[:-1]]
        out[...] = function(*inputs).reshape(out.shape)

    return run


def _matvec(matrix: np.ndarray) -> Callable[..., Any]:
    product = np.multiply if matrix.shape[1] == 1 else np.matmul
    return lambda vector, out: product(vector, matrix.T, out)


_ACROSS_ROWS: dict[str, Callable[[Any], Callable[..., Any]]] = {
    "gather": _gather,
    "segment_sum": _segment_sum,
    "concatenate": lambda _: _concatenate,
    "matvec": _matvec,
    "apply": _apply,
}
