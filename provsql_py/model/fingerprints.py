"""Comparing rows of different templates: a 64-bit hash of each row's gate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.model.variables import Index, Keys, has_repeats, label, sharing_pairs, width
from provsql_py.runtime import poll, polling

Hashes = NDArray[np.uint64]
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def _mix(state: Hashes, more: Hashes) -> Hashes:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014) over both inputs."""
    mixed = state * np.uint64(31) + more
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _MULTIPLIERS[0]
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _MULTIPLIERS[1]
    return mixed ^ (mixed >> np.uint64(31))


def _seed(thing: object) -> Hashes:
    return np.array([hash(thing)], np.int64).view(np.uint64)


def fingerprints(roots: Sequence[Gate]) -> Hashes:
    """The hashes of all rows of the roots, end to end. A variable under a root is its identity."""

    def children(gate: Gate) -> tuple[Gate, ...]:
        return () if gate.identity is not None or gate.op == "plate" else gate.args

    def combined(gate: Gate) -> Hashes:
        poll()
        state = _seed((gate.op, gate.data))
        for arg in gate.args:
            state = _mix(state, hashes[arg])
        return state

    keys = Keys()
    hashes: dict[Gate, Hashes] = {}
    for gate in walk((arg for root in roots for arg in root.args), children=children):
        poll()
        if gate.op == "value":
            hashes[gate] = _mix(_seed("value"), (np.atleast_1d(gate.number) + 0.0).view(np.uint64))
        elif gate.identity is not None:
            hashes[gate] = _mix(_seed("variable"), keys.of(gate.identity).view(np.uint64))
        else:
            hashes[gate] = _seed(gate) if gate.op == "plate" else combined(gate)
    return np.concatenate([np.broadcast_to(combined(root), width(root)) for root in roots])


def _without_repeats(gate: Gate) -> Gate:
    """Where all rows have one law, each variable need be looked at only once."""
    if has_repeats(gate) and not any(arg.rows for arg in gate.args):
        return gates.intern(gate.op, gate.args, gate.data, gate.identity.firsts()[1])
    return gate


def check_laws(carriers: Sequence[Gate]) -> set[Gate]:
    """Refuse two laws under one identity. Returns the gates that share a variable with another."""
    shared = {gate for pair in sharing_pairs(carriers) for gate in pair}
    suspects = [
        _without_repeats(gate)
        for gate in carriers
        if gate in shared or (has_repeats(gate) and any(arg.rows for arg in gate.args))
    ]
    if suspects:
        index, hashes = Index(suspects), fingerprints(suspects)
        for gate, start in zip(polling(suspects), index.starts, strict=False):
            differ = hashes[index.positions(gate)] != hashes[start : start + width(gate)]
            if differ.any():
                raise gates.two_laws(label(gate, int(differ.argmax())))
    return shared
