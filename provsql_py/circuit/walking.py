"""Visiting and rewriting circuits. Nothing here recurses: a chain may be a million gates deep."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.runtime import poll


def walk(
    roots: Iterable[Gate],
    enter: Callable[[Gate], object] | None = None,
    children: Callable[[Gate], Sequence[Gate]] | None = None,
) -> list[Gate]:
    """Every gate once, arguments first and left to right.

    A gate for which `enter` is false is left out, with whatever only it leads to.
    `children` gives what to visit in place of a gate's arguments.
    """
    poll()
    order: list[Gate] = []
    seen: set[Gate] = set()
    stack: list[Gate | tuple[Gate]] = [*roots]
    stack.reverse()
    while stack:
        gate = stack.pop()
        if type(gate) is tuple:
            order.append(gate[0])
            if not len(order) & 4095:
                poll()
        elif gate not in seen:
            assert type(gate) is Gate
            seen.add(gate)
            if enter is None or enter(gate):
                stack.append((gate,))
                stack += (children(gate) if children else gate.args)[::-1]
    return order


def is_random(gate: Gate) -> int:
    """Whether a gate depends on any variable."""
    return gate.flags & gates.RANDOM


def leaves(roots: Iterable[Gate]) -> list[Gate]:
    """The `rv` gates, each after those that its parameters depend on."""
    return [gate for gate in walk(roots, is_random) if gate.op == "rv"]


def above_leaves(roots: Iterable[Gate]) -> list[Gate]:
    """The random gates down to the first leaves, without those leaves' parameters."""
    return walk(roots, is_random, lambda gate: () if gate.op == "rv" else gate.args)


def outermost_leaves(roots: Iterable[Gate]) -> list[Gate]:
    """The `rv` gates that the roots read directly."""
    return [gate for gate in above_leaves(roots) if gate.op == "rv"]


def rewrite(
    roots: Sequence[Gate],
    change: Callable[[Gate, Gate], Gate],
    enter: Callable[[Gate], object] | None = None,
) -> list[Gate]:
    """Replace each gate by `change(gate, the gate over its replaced arguments)`, bottom up."""
    replaced: dict[Gate, Gate] = {}
    for gate in walk(roots, enter):
        poll()
        args = [replaced.get(arg, arg) for arg in gate.args]
        replaced[gate] = change(gate, gates.rebuild(gate, args))
    return [replaced.get(root, root) for root in roots]


def take(roots: Sequence[Gate], rows: int | NDArray[np.intp]) -> list[Gate]:
    """Some rows of templates. One row, by itself or in an array, gives ordinary gates."""
    if isinstance(rows, np.ndarray) and len(rows) == 1:
        rows = int(rows[0])
    taken: dict[Gate, Gate] = {}
    for gate in walk(roots, lambda gate: gate.rows):
        args = [taken.get(arg, arg) for arg in gate.args]
        if gate.op == "value":
            taken[gate] = gates.value(gate.data.values[rows])
        elif isinstance(ids := gate.identity, Ids):
            identity = ids.take(rows) if isinstance(rows, np.ndarray) else ids.label(rows)
            taken[gate] = gates.intern(gate.op, tuple(args), gate.data, identity)
        else:
            taken[gate] = gates.rebuild(gate, args)
    return [taken.get(root, root) for root in roots]


def footprint(root: Gate) -> int:
    """Roughly the bytes that a circuit takes once its columns are loaded."""
    if root.weight < 2**20:
        return int(root.weight)
    sizes = (gate.data.size if gate.op == "array" else gate.rows for gate in walk([root]))
    return int(sum(gates.GATE_BYTES + 8 * size for size in sizes))
