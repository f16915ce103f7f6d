"""Which gates are known numbers for now, and which of the others are independent."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from provsql_py.circuit.gates import RANDOM, Gate
from provsql_py.circuit.walking import is_random, walk
from provsql_py.errors import Declined
from provsql_py.model.evaluation import compute
from provsql_py.model.variables import Index, has_repeats, sharing_pairs
from provsql_py.readouts import effort
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.numbers import Real, Shape
from provsql_py.runtime import poll

# The variables under a gate, as ranges of their numbers. A circuit that is a tree has one range
# per gate, so that a chain costs linear space. Past this many, the ranges only cover them.
Scope = tuple[tuple[int, int], ...]
_MOST_RANGES = 64
_MOST_GATHERED = 30_000_000


class Drawn:
    """The values, an array (points, rows) for each leaf, of the variables that a sampler drew.

    A leaf in `laws` is not fixed: it has that law in place of its own, and no parameters.
    """

    def __init__(
        self, values: Mapping[Gate, Real], size: int, laws: Mapping[Gate, Law] | None = None
    ) -> None:
        self.values, self.size, self.laws = values, size, laws or {}
        self._index = Index(list(values))

    def holds(self, leaf: Gate) -> bool:
        """Whether these are the values of a leaf's variables."""
        if leaf in self.values or not self.values:
            return bool(self.values)
        positions = self._index.find(leaf.identity)
        if positions is not None and positions.min() < 0:
            raise Declined("only some rows of a plate are sampled")
        return positions is not None

    def of(self, leaf: Gate) -> Real:
        """The values of any leaf that it `holds`."""
        if leaf in self.values:
            return self.values[leaf]
        if self.size * leaf.rows > _MOST_GATHERED:
            raise Declined("a plate has too many rows to hold for every draw")
        gathered = np.empty((self.size, leaf.rows or 1))
        for owner, places, rows in self._index.locate(self._index.find(leaf.identity)):  # type: ignore[arg-type]
            gathered[:, places] = self.values[self._index.leaves[owner]][:, rows]
        return gathered


NOTHING_DRAWN = Drawn({}, 1)


class Dependence:
    """The scopes of gates when the drawn variables and some `pivots` are held fixed.

    Different leaves that have a variable in common are `tangled`, and get one number.
    """

    def __init__(self, drawn: Drawn, pivots: frozenset[Gate], tangled: dict[Gate, Gate]) -> None:
        self.drawn, self.pivots, self.tangled = drawn, pivots, tangled
        self.scopes: dict[Gate, Scope] = dict.fromkeys(pivots, ())
        self.ranks: dict[Gate, tuple[int, int]] = {}  # height, then order of discovery
        self.numbers: dict[Gate, int] = {}
        self.memo: dict[Any, Any] = {}  # for what depends on structure alone
        self._children: dict[Gate, Dependence] = {}

    def without(self, pivot: Gate) -> "Dependence":
        """With one more gate held fixed."""
        if pivot not in self._children:
            self._children[pivot] = Dependence(self.drawn, self.pivots | {pivot}, self.tangled)
        return self._children[pivot]

    def scope(self, root: Gate) -> Scope:
        """Empty for a gate whose value is known."""
        if not root.flags & RANDOM:
            return ()
        if root not in self.scopes:
            for gate in walk([root], self._is_new):
                self._add(gate)
        return self.scopes[root]

    def _is_new(self, gate: Gate) -> bool:
        if not gate.flags & RANDOM or gate in self.scopes:
            return False
        if gate.op == "rv" and self.drawn.holds(gate):
            self.scopes[gate] = ()
            return False
        return True

    def _add(self, gate: Gate) -> None:
        open_args = [arg for arg in gate.args if self.scopes.get(arg)]
        ranges = [span for arg in open_args for span in self.scopes[arg]]
        if gate.op == "input":
            raise Declined("the expression holds an uncertain row")
        if gate.op == "computed" and open_args:
            raise Declined("the joint posterior of these variables can only be simulated")
        if gate.op == "rv":
            number = self.numbers.setdefault(self.tangled.get(gate, gate), len(self.numbers))
            ranges.append((number, number))
        self.scopes[gate] = _union(ranges)
        height = 1 + max((self.ranks[arg][0] for arg in open_args), default=0)
        self.ranks[gate] = height, len(self.ranks)


def _union(ranges: list[tuple[int, int]]) -> Scope:
    if len(ranges) < 2:
        return tuple(ranges)
    ranges.sort()
    merged = [ranges[0]]
    for low, high in ranges:
        if low > merged[-1][1] + 1:
            merged.append((low, high))
        elif high > merged[-1][1]:
            merged[-1] = merged[-1][0], high
    return tuple(merged) if len(merged) <= _MOST_RANGES else ((merged[0][0], merged[-1][1]),)


def tangles(leaves: Sequence[Gate]) -> dict[Gate, Gate]:
    """For each leaf that has a variable in common with another, the first that it is linked to."""
    links: dict[Gate, list[Gate]] = {}
    for first, second in sharing_pairs(leaves):
        links.setdefault(first, []).append(second)
        links.setdefault(second, []).append(first)
    firsts: dict[Gate, Gate] = {}
    for leaf in links:
        if leaf not in firsts:
            firsts.update(dict.fromkeys(walk([leaf], children=links.__getitem__), leaf))
    return firsts


class Frame:
    """A batch of values for the fixed gates. All rules answer for the whole batch at once."""

    def __init__(self, dependence: Dependence, values: dict[Gate, Real], shape: Shape) -> None:
        self.dependence, self.shape = dependence, shape
        self.scope = dependence.scope
        self.memo: dict[Any, Any] = {}
        self._values = values

    @classmethod
    def over(cls, roots: Sequence[Gate], drawn: Drawn = NOTHING_DRAWN) -> "Frame":
        """The frame in which only drawn variables are fixed."""
        shape = (drawn.size, 1) if drawn.values else (1,)
        return cls(Dependence(drawn, frozenset(), {}), {}, shape).renewed(roots)

    def renewed(self, roots: Sequence[Gate]) -> "Frame":
        """The same values, for a circuit that may spell its variables with other leaves."""
        drawn, pivots = self.dependence.drawn, self.dependence.pivots
        found = walk(roots, lambda gate: is_random(gate) and gate not in pivots)
        leaves = [gate for gate in found if gate.op == "rv" and not drawn.holds(gate)]
        return Frame(Dependence(drawn, pivots, tangles(leaves)), self._values, self.shape)

    def given(self, pivot: Gate, values: Real) -> "Frame":
        """With one more gate fixed, at values that bring a new leading axis."""
        shape = np.broadcast_shapes(self.shape, np.shape(values))
        return Frame(self.dependence.without(pivot), {**self._values, pivot: values}, shape)

    def charge(self) -> None:
        """Account for one step on this batch. Without pivots, steps are linear in the circuit."""
        if self.dependence.pivots:
            effort.spend(math.prod(self.shape) / 8)
        else:
            poll()

    def fixed(self, gate: Gate) -> bool:
        """Whether `value` knows the gate."""
        return not self.scope(gate)

    def value(self, root: Gate) -> Real:
        """The value of a fixed gate: a float wherever it is the same throughout the batch."""
        if root.op == "value":
            return np.float64(root.data) if type(root.data) is float else root.number
        known = self._values
        for gate in walk([root], lambda gate: gate not in known, _inputs):
            if gate.op == "rv":
                known[gate] = self.dependence.drawn.of(gate)
            else:
                result = compute(gate, [known[arg] for arg in gate.args])
                known[gate] = np.asarray(result, float)[()] if gate.op != "computed" else result
        return known[root]

    def open_args(self, gate: Gate) -> list[Gate]:
        """The arguments that are not fixed."""
        return [arg for arg in gate.args if self.scope(arg)]

    def open_gates(self, roots: Sequence[Gate]) -> list[Gate]:
        """The gates that are not fixed, arguments first."""
        return walk(roots, self.scope)

    def operands(self, gate: Gate) -> list[Gate]:
        """The distinct arguments of nested gates of one operation, which ignores repeats."""
        order = walk([gate], children=lambda g: g.args if g.op == gate.op and self.scope(g) else ())
        return [part for part in order if part.op != gate.op or self.fixed(part)]

    def rank(self, gate: Gate) -> tuple[int, int]:
        """Orders the gates that are not fixed, each above its arguments."""
        self.scope(gate)
        return self.dependence.ranks[gate]

    def groups(self, gates: Sequence[Gate]) -> list[list[Gate]]:
        """The gates, in groups that are independent of each other."""
        spans = sorted((*span, n) for n, gate in enumerate(gates) for span in self.scope(gate))
        leaders = list(range(len(gates)))

        def leader(member: int) -> int:
            while leaders[member] != member:
                leaders[member] = leaders[leaders[member]]
                member = leaders[member]
            return member

        reach, holder = -1, 0
        for low, high, member in spans:
            if low <= reach:
                first, second = sorted((leader(member), leader(holder)))
                leaders[second] = first
            if high > reach:
                reach, holder = high, member
        groups: dict[int, list[Gate]] = {}
        for member, gate in enumerate(gates):
            groups.setdefault(leader(member), []).append(gate)
        return list(groups.values())

    def independent(self, *gates: Gate) -> bool:
        """Whether no two of the gates have a variable in common."""
        return len(self.groups(gates)) == len(gates)

    def apart(self, gate: Gate, others: Sequence[Gate]) -> bool:
        """Whether a gate has no variable in common with any of the others."""
        return not any(
            low <= other_high and other_low <= high
            for other in others
            for other_low, other_high in self.scope(other)
            for low, high in self.scope(gate)
        )

    def lies_under(self, leaf: Gate, others: Sequence[Gate]) -> bool:
        """Whether any of the others may depend on a leaf's own variable."""
        self.scope(leaf)
        number = self.dependence.numbers[self.dependence.tangled.get(leaf, leaf)]
        return any(low <= number <= high for other in others for low, high in self.scope(other))

    def rows_independent(self, *templates: Gate) -> bool:
        """Whether no variable stands in two rows of some templates."""
        return all(
            gate.rows
            and not (gate in self.dependence.tangled or (gate.op == "rv" and has_repeats(gate)))
            for gate in self.open_gates(templates)
        )

    def shape_for(self, roots: Sequence[Gate]) -> Shape:
        """The shape of an answer about these gates."""
        return np.broadcast_shapes(self.shape, (max(root.rows for root in roots) or 1,))


def _inputs(gate: Gate) -> Sequence[Gate]:
    return () if gate.op == "rv" else gate.args
