"""Fewer, longer factors: gates of one shape become one template, and equal rows become one row."""

from collections.abc import Hashable, Sequence

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import NUMBER
from provsql_py.circuit.walking import is_random, take, walk
from provsql_py.lowering.joint import Factor, Prior, column, entries
from provsql_py.model.variables import Positions, width
from provsql_py.runtime import poll

_FEWEST_MEMBERS = 4
TALLEST = 12  # a taller scalar is a step of a recurrence: it is computed alone, then stacked
_GENERATIONS = 4  # variables with more ancestors than this are steps of a chain
_STACKED = -1
_FEWEST_ROWS = 32
_MERGED_SHARE = 0.8


class _Shapes:
    """Numbers gates so that those which differ only in their literals get the same number."""

    def __init__(self, roots: Sequence[Gate]) -> None:
        self.of: dict[Gate, int] = {}
        self._numbers: dict[Hashable, int] = {}
        heights: dict[Gate, int] = {}
        for gate in walk(roots):
            height = heights[gate] = 1 + max([heights[arg] for arg in gate.args], default=0)
            if gate.op == "computed":
                heights[gate] = 1
            is_whole = gate.op in ("plate", "array", "computed")
            if gate.kind == NUMBER and not gate.rows and (is_whole or height > TALLEST):
                self.of[gate] = _STACKED
            elif is_whole or height > 2 * TALLEST:
                self.of[gate] = self._number(gate)
            elif gate.op == "value":
                is_infinite = type(gate.data) is float and abs(gate.data) == np.inf
                self.of[gate] = self._number(gate if is_infinite else "value")
            else:
                self.of[gate] = self._number((gate.op, gate.data, self.below(gate)))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def below(self, gate: Gate) -> tuple[int, ...]:
        return tuple([self.of[arg] for arg in gate.args])

    def top(self, gate: Gate) -> Hashable:
        """The shape of a root, which is never itself stacked."""
        return gate.op, gate.data, self.below(gate)

    def merge(self, roots: Sequence[Gate], rows: Sequence[int]) -> Gate:
        """One template with the rows of some roots of one shape, end to end."""

        def parts(members: tuple[Gate, ...]) -> list[tuple[Gate, ...]]:
            first = members[0]
            if members is not top and (self.of[first] == _STACKED or _all_one_scalar(members)):
                return []
            return list(zip(*(member.args for member in members), strict=True))

        top = tuple(roots)
        merged: dict[tuple[Gate, ...], Gate] = {}
        pending = [top]
        while pending:
            poll()
            members = pending[-1]
            below = parts(members)
            if missing := [part for part in below if part not in merged]:
                pending += missing
            elif below:
                merged[pending.pop()] = gates.rebuild(members[0], [merged[p] for p in below])
            else:
                merged[pending.pop()] = _end_to_end(members, rows)
        return merged[top]


def _all_one_scalar(members: tuple[Gate, ...]) -> bool:
    return not members[0].rows and members.count(members[0]) == len(members)


def _end_to_end(members: tuple[Gate, ...], rows: Sequence[int]) -> Gate:
    if _all_one_scalar(members):
        return members[0]
    if members[0].op != "value":
        return entries(gates.intern("vector", members), np.repeat(np.arange(len(rows)), rows))
    if not any(member.rows for member in members):
        return gates.value(np.repeat([member.data for member in members], rows))
    columns = [np.full(count, member.number) for member, count in zip(members, rows, strict=True)]
    return gates.value(np.concatenate(columns))


def _classes(keys: Sequence[Hashable]) -> list[list[int]]:
    """The places of equal keys, where they are enough to be worth a template."""
    places: dict[Hashable, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    classes = []
    for members in places.values():
        classes += [members] if len(members) >= _FEWEST_MEMBERS else [[one] for one in members]
    return sorted(classes)


def templates(scalars: Sequence[Gate]) -> tuple[list[Gate], list[list[int]]]:
    """A template for each shape among some scalar gates, and the places of its rows among them."""
    shapes = _Shapes(scalars)
    classes = _classes([shapes.top(g) if g.args else g.op for g in scalars])
    members = ([scalars[place] for place in places] for places in classes)
    return [
        shapes.merge(own, [1] * len(own)) if len(own) > 1 else own[0] for own in members
    ], classes


def regroup_factors(factors: Sequence[Factor]) -> list[Factor]:
    """The same sum, with factors of one shape in one template."""
    if len(factors) < _FEWEST_MEMBERS:
        return list(factors)
    shapes = _Shapes([factor.log for factor in factors])
    grouped = []
    for places in _classes([shapes.top(factor.log) for factor in factors]):
        logs, weights, rows = zip(*(factors[place] for place in places), strict=True)
        if len(places) == 1:
            grouped.append(factors[places[0]])
        else:
            grouped.append(Factor(shapes.merge(logs, rows), _end_to_end(weights, rows), sum(rows)))
    return grouped


def regroup_priors(priors: Sequence[Prior]) -> list[Prior]:
    """Laws of one shape in one template, ordered by their first variables."""
    if len(priors) < _FEWEST_MEMBERS:
        return list(priors)
    shapes = _Shapes([prior.log for prior in priors])
    keys = [
        place
        if prior.restricted or has_random_support(prior)
        else (shapes.top(prior.log), min(prior.depth, _GENERATIONS))
        for place, prior in enumerate(priors)
    ]
    grouped = []
    for places in _classes(keys):
        first, logs = priors[places[0]], [priors[place].log for place in places]
        if len(places) > 1:
            first = first._replace(log=shapes.merge(logs, list(map(width, logs))))
        grouped.append(first)
    return grouped


def has_random_support(prior: Prior) -> bool:
    """Whether the range of a continuous variable depends on other variables."""
    if prior.family.discrete or not any(map(is_random, prior.parameters)):
        return False
    ends = prior.family.support(*laws.literals(prior.parameters))
    return any(np.isnan(end).any() for end in ends)


def equal_rows(roots: Sequence[Gate], rows: int, most: float) -> tuple[Positions, Positions] | None:
    """The first of each class of rows that agree in every column, and each row's class.

    None if there are more than `most` classes.
    """
    columns = [g.data.values for g in walk(roots, lambda gate: gate.rows) if g.op == "value"]
    mixed = np.zeros(rows, np.uint64)
    for values in columns:
        poll()
        mixed ^= np.ascontiguousarray(values).view(np.uint64)
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    if np.count_nonzero(np.diff(np.sort(mixed))) >= most:
        return None
    _, firsts, classes = np.unique(mixed, return_index=True, return_inverse=True)
    agree = all(np.array_equal(values, values[firsts[classes]]) for values in columns)
    return (firsts, classes) if agree else None


def merge_equal_rows(factor: Factor) -> Factor:
    """Equal rows as one row with the sum of their weights."""
    if factor.log.rows < _FEWEST_ROWS:
        return factor
    found = equal_rows([factor.log], factor.rows, _MERGED_SHARE * factor.rows)
    if found is None:
        return factor
    firsts, classes = found
    weights = np.bincount(classes, np.broadcast_to(factor.weight.number, factor.rows))
    return Factor(take([factor.log], firsts)[0], column(weights), len(firsts))
