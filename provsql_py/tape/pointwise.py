"""Lay out a traced density and its gradient for the numba interpreter. Importing loads numba."""

from collections import Counter

import numpy as np

from provsql_py.errors import LimitExceeded
from provsql_py.tape import kernels
from provsql_py.tape.graph import Node, as_slice, assign_buffers, is_sum_of, schedule
from provsql_py.tape.tracer import Tracer, Value
from provsql_py.tape.vectors import concatenate

MOST_ENTRIES = 2**29
# A compiled loop takes this many entries at once, and any left over one by one, which is slower
# than a whole further turn. It goes one by one throughout if its operands are nearer than SPACING.
LANES, SPACING = 8, 32
# Columns up to this length are worth a padded copy of their matrix.
SHORT_COLUMN = 128
_CODES = {name: code for code, name in enumerate(kernels.OPERATIONS)}


def padded(size: int) -> int:
    """The length over which to run a loop, for a vector with spare entries at its end."""
    return size if size <= 2 else -(-size // LANES) * LANES


class Pointwise:
    """The program for a scalar and its gradient.

    `kernels.interpret(code, indices, memory)` reads the point from the first `dimension` entries
    of `memory`, and writes the value and then the gradient from entry `result` on.
    """

    def __init__(self, value: Tracer, slopes: Value) -> None:
        self.dimension = value.graph.dimension
        output = concatenate([value, slopes]).full_node()
        layout = _Layout(schedule([output]), output, self.dimension)
        if layout.entries > MOST_ENTRIES:
            raise LimitExceeded(f"the model's gradient needs over {MOST_ENTRIES * 8 >> 30} GB")
        self.result = layout.places[output]
        self.code = np.array(layout.code, dtype=np.uint32)
        self.indices = np.concatenate([[0], *layout.indices]).astype(np.uint32)
        # Vectors start on a cache line, and the last may be read past its end.
        memory = np.zeros(layout.entries + 2 * LANES)
        self.memory = memory[-memory.ctypes.data // memory.itemsize % LANES :]
        for place, array in layout.constants:
            self.memory[place : place + array.size] = array.ravel()

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        self.memory[: self.dimension] = point
        kernels.interpret(self.code, self.indices, self.memory)
        results = self.memory[self.result : self.result + 1 + self.dimension]
        return float(results[0]), results[1:].copy()


def _softplus_sums(nodes: list[Node]) -> dict[Node, tuple[Node, Node]]:
    """Each long softplus that is only summed, with that sum and with its own derivative."""
    readers = Counter(argument for node in nodes for argument in node.arguments)
    expits = {node.arguments: node for node in nodes if node.operation == "expit"}
    return {
        source: (node, expits[source.arguments])
        for node in nodes
        if is_sum_of(node, "softplus")
        and readers[source := node.arguments[0]] == 1
        and source.size > SHORT_COLUMN
        and source.number < expits.get(source.arguments, source).number
    }


class _Layout:
    """Places each node in memory, and emits the instructions that compute it."""

    def __init__(self, nodes: list[Node], output: Node, dimension: int) -> None:
        self.entries = max(padded(dimension), SPACING)
        self.places: dict[Node, int] = {}
        self.code: list[tuple[int, ...]] = []
        self.indices: list[np.ndarray] = []
        self.constants: list[tuple[int, np.ndarray]] = []
        self._index_count = 1
        self._matrices: dict[tuple[int, tuple[int, ...], tuple[int, ...]], int] = {}
        self._repeats: dict[tuple[Node, int], int] = {}
        views = {
            node: run
            for node in nodes
            if node.operation == "gather" and (run := as_slice(node.data))
        }
        fused = _softplus_sums(nodes)
        taken = {*fused, *(node for pair in fused.values() for node in pair)}
        computed = [
            node for node in nodes if node.arguments and node not in views and node not in taken
        ]
        read = [node.arguments[0] for node in (*views, *fused)]
        owners = assign_buffers(computed, [output, *read])
        for node in nodes:
            if node.operation == "input":
                self.places[node] = 0
            elif node.operation == "constant":
                self.places[node] = self._store(np.asarray(node.data))
            elif node in views:
                self.places[node] = self.places[node.arguments[0]] + views[node].start
            elif node in fused:
                self._sum_softplus(node, *fused[node])
            elif node not in taken:
                owner = owners[node]
                self.places[node] = (
                    self._reserve(node.size) if owner is node else self.places[owner]
                )
                self._compute(node)

    def _sum_softplus(self, softplus: Node, total: Node, expit: Node) -> None:
        out = self.places[total] = self._reserve(1)
        self.places[expit] = self._reserve(expit.size)
        logits = self.places[softplus.arguments[0]]
        self._emit("softplus_sum", out, softplus.size, logits, self.places[expit])
        self._emit("multiply", out, 1, out, self._store(total.data[0, :1]))

    def _reserve(self, size: int) -> int:
        place = self.entries if size <= 2 else padded(self.entries)
        self.entries = place + (size if size <= 2 else max(padded(size), SPACING))
        return place

    def _store(self, array: np.ndarray) -> int:
        self.constants.append((self._reserve(array.size), array))
        return self.constants[-1][0]

    def _store_index(self, index: np.ndarray) -> int:
        self.indices.append(index)
        self._index_count += len(index)
        return self._index_count - len(index)

    def _emit(self, operation: str, out: int, size: int, a: int, b: int = 0, c: int = 0) -> None:
        self.code.append((_CODES[operation], out, size, a, b, c))

    def _repeated(self, node: Node, size: int) -> int:
        """The place of a value with `size` entries, repeating it if it is a scalar."""
        if node.size == size:
            return self.places[node]
        if (node, size) not in self._repeats:
            if node.operation == "constant":
                self._repeats[node, size] = self._store(np.full(size, node.data))
            else:
                self._repeats[node, size] = self._reserve(size)
                self._emit("fill", self._repeats[node, size], padded(size), self.places[node])
        return self._repeats[node, size]

    def _compute(self, node: Node) -> None:
        operation, size, arguments = node.operation, node.size, node.arguments
        out, first = self.places[node], self.places[arguments[0]]
        if operation == "concatenate":
            for part in arguments:
                self._emit("copy", out, part.size, self.places[part])
                out += part.size
        elif operation in ("gather", "segment_sum"):
            self._emit(operation, out, size, first, self._store_index(node.data), len(node.data))
        elif operation == "matvec":
            # The long axis is kept contiguous, so a matrix and its transpose share their entries.
            wide = node.data.shape[1] >= size
            stored = node.data if wide else node.data.T
            key = (stored.ctypes.data, stored.shape, stored.strides)
            if not wide and size < SHORT_COLUMN:
                spare = np.zeros((len(stored), padded(size) - size))
                matrix, size = self._store(np.hstack([stored, spare])), padded(size)
            elif key in self._matrices:
                matrix = self._matrices[key]
            else:
                matrix = self._matrices[key] = self._store(stored)
            operation = "rows_dot" if wide else "columns_sum"
            self._emit(operation, out, size, matrix, first, arguments[0].size)
        elif operation in ("add", "multiply") and arguments[0].size != arguments[1].size:
            scalar, vector = sorted(arguments, key=lambda each: each.size)
            places = [self.places[vector], self.places[scalar]]
            self._emit(f"{operation}_scalar", out, padded(size), *places)
        else:
            places = [self._repeated(each, size) for each in arguments]
            in_lanes = _CODES[operation] < kernels.FIRST_RARE
            self._emit(operation, out, padded(size) if in_lanes else size, *places)
