"""Sums over long vectors, a tile of draws and rows at a time, so that no vector leaves the cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from provsql_py import runtime
from provsql_py.tape import arrays
from provsql_py.tape.graph import Node, assign_buffers, is_sum_of

TILE_ENTRIES = 65_536
TILE_DRAWS = 32
# Rows that share one logarithm.
FACTORS = 16
# Adding 1 rounds small terms away. That shows in a sum only if their mean is below this.
LEAST_MEAN_LOG = 2.0**-7

_MIXING = frozenset({"segment_sum", "concatenate", "apply", "opaque"})


def by_length(nodes: list[Node], needed: set[Node]) -> list[list[Node]] | None:
    """The nodes of each length of vector, if those work apart and row by row."""
    groups: dict[int, list[Node]] = {}
    for node in nodes:
        groups.setdefault(max(node.size, node.arguments[0].size), []).append(node)
    for group in groups.values():
        read = {each for node in group for each in node.arguments}
        if not read.isdisjoint(set(nodes) - set(group)) or not _row_by_row(group, needed):
            return None
    return list(groups.values())


def _row_by_row(nodes: list[Node], needed: set[Node]) -> bool:
    """Whether the nodes spread short vectors over rows, work within rows, and export only sums."""
    rows = max(node.size for node in nodes)
    inside = set(nodes)

    def fits(node: Node) -> bool:
        if node.operation in _MIXING:
            return False
        source = node.arguments[0]
        if node.size < rows:
            return node.operation == "matvec" and source in inside and source.size == rows
        if node in needed:
            return False
        if node.operation in ("matvec", "gather"):
            # Every tile reads the whole source.
            return source not in inside and source.size <= TILE_ENTRIES // TILE_DRAWS
        return all(each.size == rows or each not in inside for each in node.arguments)

    return all(map(fits, nodes))


class Tiled:
    """Operations for which `by_length` made a group."""

    def __init__(self, nodes: list[Node]) -> None:
        self._rows = max(node.size for node in nodes)
        self._sums = [node for node in nodes if node.size < self._rows]
        readers = [each for node in nodes for each in node.arguments]
        self._fused = {
            node: source
            for node in self._sums
            if is_sum_of(node, "softplus", "log1p")
            and readers.count(source := node.arguments[0]) == 1
            and source.arguments[0] in nodes
            and (source.operation == "softplus" or source.operands[0].bounds().low >= 0)
        }
        # A fused sum runs in the place of its terms, while the argument of that is alive.
        sum_of = {source: node for node, source in self._fused.items()}
        order = [node for node in nodes if node not in self._fused]
        self._owners = {
            node: owner
            for node, owner in assign_buffers(order, [*self._sums]).items()
            if node.size == self._rows
        }
        self._steps = [sum_of.get(node, node) for node in order]
        self._planned: tuple[slice | None, list[Callable[..., Any]]] = None, []
        self._imports = set(readers) - set(nodes)
        self.entries_per_draw = sum(node.size for node in self._sums)

    def run(self, known: dict[Node, np.ndarray], draws: int) -> None:
        """Add the sums to `known`."""
        for node in self._sums:
            known[node] = np.zeros((draws, node.size), order="F")
        height = min(draws, max(TILE_DRAWS, TILE_ENTRIES // self._rows))
        width = min(self._rows, TILE_ENTRIES // height // FACTORS * FACTORS)
        memory = {owner: np.empty(height * width) for owner in set(self._owners.values())}
        for first in range(0, self._rows, width):
            rows = slice(first, min(first + width, self._rows))
            if rows != self._planned[0]:
                self._planned = rows, [self._step(node, rows) for node in self._steps]
            for start in range(0, draws, height):
                runtime.poll()
                some = slice(start, min(start + height, draws))
                shape = (some.stop - start, rows.stop - first)
                values = {
                    node: memory[owner][: shape[0] * shape[1]].reshape(shape)
                    for node, owner in self._owners.items()
                }
                for node in (*self._imports, *self._sums):
                    values[node] = (
                        known[node] if node.operation == "constant" else known[node][some]
                    )
                for step in self._planned[1]:
                    step(values)

    def _step(self, node: Node, rows: slice) -> Callable[[dict[Node, np.ndarray]], Any]:
        """What computes these rows of a vector, or adds them to a sum."""
        source = node.arguments[0]
        if node in self._fused:
            weight, inner = node.data[0, 0], source.arguments[0]
            logs = partial(_sum_of_logs, source.operation)
            return lambda values: np.add(
                values[node], weight * logs(values[inner], values[source]), values[node]
            )
        if node.size < self._rows:
            weights = node.data[:, rows].T
            return lambda values: np.add(values[node], values[source] @ weights, values[node])
        if node.operation == "gather":
            index = node.data[rows]
            return lambda values: values[source].take(index, 1, values[node], "clip")
        if node.operation == "matvec":
            matrix = node.data[rows].T
            product = np.multiply if len(matrix) == 1 else np.matmul
            return lambda values: product(values[source], matrix, values[node])
        function = arrays.elementwise(node.operation)
        parts = [
            (each, rows if each in self._imports and each.size > 1 else slice(None))
            for each in node.arguments
        ]
        return lambda values: function(*[values[each][:, at] for each, at in parts], values[node])


def _sum_of_logs(operation: str, inner: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Σ softplus or log1p over rows, as logs of products where that neither overflows nor rounds."""
    draws, rows = inner.shape
    whole = rows // FACTORS * FACTORS
    factors = np.add(inner if operation == "log1p" else np.exp(inner, scratch), 1.0, scratch)
    products = np.multiply.reduce(factors[:, :whole].reshape(draws, FACTORS, rows // FACTORS), 1)
    sums: np.ndarray = np.log(products, products).sum(axis=1, keepdims=True)
    if whole < rows:
        sums += np.log(factors[:, whole:]).sum(axis=1, keepdims=True)
    if not LEAST_MEAN_LOG * rows < sums.min() <= sums.max() < np.inf:
        arrays.elementwise(operation)(inner, scratch)
        return scratch.sum(axis=1, keepdims=True)
    return sums
