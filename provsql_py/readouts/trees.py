"""The short way through a small expression in which no variable appears twice.

A query that asks about each row of a table cannot afford to set up the general rules for each.
"""

import math
from typing import NamedTuple

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.laws import coin_of
from provsql_py.circuit.walking import walk

_MOST_BYTES = 40_000  # about a hundred gates
_LEAST_VARIANCE = 1e-200  # a smaller one may have lost digits on the way


class Moments(NamedTuple):
    mean: float
    variance: float
    is_normal: bool  # a constant counts as one


def moments_of(root: Gate) -> Moments | None:
    """Of sums, products and coin mixtures of leaves with literal laws, if both are ordinary."""
    if root.weight > _MOST_BYTES or root.rows:
        return None
    known: dict[Gate, Moments] = {}
    used: set[Gate] = set()
    for gate in walk([root], children=_parts):
        parts = _parts(gate)
        for part in parts:
            if part in used and part.op != "value":
                return None
            used.add(part)
        found = _combined(gate, [known[part] for part in parts])
        if found is None or not math.isfinite(found.mean + found.variance):
            return None
        if found.variance < _LEAST_VARIANCE and gate.op != "value":
            return None
        known[gate] = found
    return known[root]


def _parts(gate: Gate) -> tuple[Gate, ...]:
    if gate.op == "mixture" and (coin := coin_of(gate.args[0])):
        return coin, *gate.args[1:]
    return gate.args if gate.op in ("add", "sub", "neg", "mul", "div") else ()


def _combined(gate: Gate, parts: list[Moments]) -> Moments | None:
    op = gate.op
    if op == "value":
        return Moments(gate.data, 0.0, True)
    if op == "rv":
        family, literals = gate.data, [arg.data for arg in gate.args if arg.op == "value"]
        if len(literals) < len(gate.args) or not family.proper(*literals):
            return None
        return Moments(family.mean(*literals), family.variance(*literals), family.name == "normal")
    if not parts:
        return None
    if op == "mixture":
        (chance, spread, _), first, second = parts
        gap = first.mean - second.mean
        within = chance * first.variance + (1 - chance) * second.variance
        mean = chance * first.mean + (1 - chance) * second.mean
        return Moments(mean, within + spread * gap * gap, False)
    mean, variance, is_normal = parts[0]
    for other in parts[1:]:
        is_normal &= other.is_normal and not (op == "mul" and bool(variance and other.variance))
        if op == "mul":
            square = other.variance + other.mean * other.mean
            mean, variance = mean * other.mean, variance * square + mean * mean * other.variance
        elif op != "div":
            mean += other.mean if op == "add" else -other.mean
            variance += other.variance
        elif other.variance or not other.mean:
            return None
        else:
            mean, variance = mean / other.mean, variance / other.mean / other.mean
    return Moments(-mean if op == "neg" else mean, variance, is_normal)
