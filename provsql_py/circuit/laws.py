"""Small facts about leaves, and gates built from a law."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids

if TYPE_CHECKING:
    from provsql_py.families.base import Family


def log_density(family: "Family", x: Gate, parameters: Sequence[Gate]) -> Gate:
    """The log density, or log mass, of a law at x."""
    if x is gates.NOUGHT and family.name == "exponential" and parameters[0].op == "exp":
        return parameters[0].args[0]  # the density at 0 is the rate: this is how factor() is spelt
    return gates.intern("log_density", (x, *parameters), family)


def log_interval(family: "Family", low: Gate, high: Gate, parameters: Sequence[Gate]) -> Gate:
    """ln P(low <= X <= high) under a law."""
    return gates.intern("log_interval", (low, high, *parameters), family)


def log_indicator(event: Gate) -> Gate:
    """0 where an event holds, and minus infinity where it does not."""
    return gates.make("mixture", event, gates.NOUGHT, gates.MINUS_INFINITY)


def truncated(
    family: "Family", parameters: Sequence[Gate], low: Gate, high: Gate, identity: str | Ids
) -> Gate:
    """A leaf whose law is restricted to [low, high]."""
    if family.name.startswith(families.TRUNCATED):
        *inner, old_low, old_high = parameters
        low, high = gates.make("greatest", old_low, low), gates.make("least", old_high, high)
        return gates.leaf(family, (*inner, low, high), identity)
    return gates.leaf(
        families.get(families.TRUNCATED + family.name), (*parameters, low, high), identity
    )


def coin(probability: Gate, identity: str | Ids) -> Gate:
    """The event that a new Bernoulli variable comes up 1."""
    flip = gates.leaf(families.get("bernoulli"), (probability,), identity)
    return gates.make("eq", flip, gates.UNIT)


def coin_of(event: Gate) -> Gate | None:
    """The Bernoulli leaf of an event made by `coin`."""
    if event.op == "eq" and event.args[1] is gates.UNIT and event.args[0].op == "rv":
        return event.args[0] if event.args[0].data.name == "bernoulli" else None
    return None


def literals(parameters: Sequence[Gate]) -> list[gates.Number]:
    """The numbers of some parameters, with NaN for each that is not a literal."""
    return [gate.number if gate.op == "value" else np.nan for gate in parameters]


def entries_of(vector: Gate) -> np.ndarray:
    """The numbers of a vector of literals."""
    return np.array(vector.number if vector.op == "array" else [g.number for g in vector.args])


def is_proper(leaf: Gate) -> bool:
    """Whether a leaf's law integrates to 1."""
    return leaf.data.proper(*literals(leaf.args))


def is_whole_leaf(gate: Gate) -> bool:
    """Whether a gate is a leaf of a family of whole numbers. A table may list any outcomes."""
    return (
        gate.op == "rv"
        and gate.data.discrete
        and not any(parameter.vector for parameter in gate.data.parameters)
    )


def is_nonnegative(gate: Gate) -> bool:
    """Whether a gate is plainly never below zero. False means only that it is not plain."""
    stack, seen = [gate], {gate}
    while stack:
        gate = stack.pop()
        if gate.op == "value":
            if np.min(gate.number) < 0:
                return False
        elif gate.op == "rv":
            if any(parameter.vector for parameter in gate.data.parameters):
                return False
            if not np.min(gate.data.support(*literals(gate.args))[0]) >= 0:
                return False
        elif gate.op in ("add", "mul", "div", "pow", "least", "greatest"):
            unseen = [a for a in gate.args[: 1 if gate.op == "pow" else None] if a not in seen]
            seen.update(unseen)
            stack += unseen
        elif gate.op not in ("exp", "sqrt", "abs", "sigmoid", "normal_cdf"):
            return False
    return True
