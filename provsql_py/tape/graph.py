"""The primitive operations of a traced expression, each stored once."""

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from provsql_py import runtime

if TYPE_CHECKING:
    from provsql_py.tape.tracer import Tracer


class Bounds(NamedTuple):
    """What is known of a value in exact arithmetic. When `open`, neither end is reached."""

    low: float = -inf
    high: float = inf
    open: bool = False

    @property
    def positive(self) -> bool:
        return self.low > 0 or (self.low == 0 and self.open)


UNKNOWN = Bounds()


class Node:
    """One operation on earlier nodes. A node of size 1 is a scalar, and broadcasts.

    `operands` are the arguments as they were written, which rewriting rules look into.
    """

    __slots__ = ("arguments", "bounds", "data", "number", "operands", "operation", "size")

    def __init__(
        self, number: int, operation: str, arguments: tuple["Node", ...], size: int, data: Any
    ) -> None:
        self.number = number
        self.operation = operation
        self.arguments = arguments
        self.size = size
        self.data = data
        self.bounds = UNKNOWN
        self.operands: tuple[Tracer, ...] = ()


class _ArrayKey:
    """Compares arrays by content, and hashes only a sample so that long columns stay cheap."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __hash__(self) -> int:
        return hash(self.array.flat[:: 1 + self.array.size // 32].tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ArrayKey) and (
            self.array is other.array or np.array_equal(self.array, other.array)
        )


class Graph:
    """The expressions over one parameter vector."""

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self.input = self.node("input", (), dimension)
        self.input.bounds = Bounds(open=True)

    def node(
        self, operation: str, arguments: tuple[Node, ...], size: int, data: Any = None
    ) -> Node:
        """The node for this operation, made only if no equal one exists."""
        key = (operation, arguments, size, _ArrayKey(data) if type(data) is np.ndarray else data)
        found = self._nodes.get(key)
        if found is None:
            number = len(self._nodes)
            found = self._nodes[key] = Node(number, operation, arguments, size, data)
            if number % 64 == 63 or size > 10_000:
                runtime.poll()
        return found

    def constant(self, value: float | np.ndarray) -> Node:
        return self.node("constant", (), 1 if isinstance(value, float) else value.size, value)

    def elementwise(self, operation: str, *arguments: Node) -> Node:
        return self.node(operation, arguments, max([each.size for each in arguments]))


def schedule(outputs: Iterable[Node]) -> list[Node]:
    """The nodes that the outputs need, each after its arguments."""
    needed = set(outputs)
    pending = list(needed)
    while pending:
        for argument in pending.pop().arguments:
            if argument not in needed:
                needed.add(argument)
                pending.append(argument)
    return sorted(needed, key=lambda node: node.number)


def assign_buffers(nodes: list[Node], kept: Iterable[Node]) -> dict[Node, Node]:
    """For each node, the first user of the buffer it may overwrite, once that value is dead.

    A result never shares a buffer with its own arguments, and `kept` values are never overwritten.
    """
    last_reader = {argument: node for node in nodes for argument in node.arguments}
    for node in kept:
        last_reader.pop(node, None)
    free: dict[int, list[Node]] = {}
    owners: dict[Node, Node] = {}
    for node in nodes:
        spare = free.get(node.size)
        owners[node] = spare.pop() if spare else node
        for argument in node.arguments:
            if argument in owners and last_reader.get(argument) is node:
                del last_reader[argument]
                free.setdefault(argument.size, []).append(owners[argument])
    return owners


def is_sum_of(node: Node, *operations: str) -> bool:
    """Whether a node adds up one of these operations over rows of equal weight."""
    return (
        node.operation == "matvec"
        and node.size == 1
        and node.arguments[0].operation in operations
        and bool((node.data == node.data[0, 0]).all())
    )


def as_slice(index: np.ndarray) -> slice | None:
    """The slice that picks the same entries, if they are consecutive."""
    first, count = int(index[0]), len(index)
    if count == 1 or (index[-1] == first + count - 1 and (index[1:] - index[:-1] == 1).all()):
        return slice(first, first + count)
    return None
