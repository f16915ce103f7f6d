"""What can plainly be seen of a number's values. False may only mean that it is not plain."""

from collections.abc import Callable, Sequence

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.readouts.rules.frames import Frame

_KEEPS_WHOLE = ("add", "sub", "neg", "mul", "abs", "greatest", "least", "plate", "mixture")


def is_atomless(root: Gate, frame: Frame) -> bool:
    """Whether no single value has a probability above zero."""
    return _holds(root, frame, _atomless)


def is_whole(root: Gate, frame: Frame) -> bool:
    """Whether every value is an integer."""
    return _holds(root, frame, _whole)


def _holds(root: Gate, frame: Frame, rule: Callable[[Gate, list[bool], Frame], bool]) -> bool:
    known: dict[Gate, bool] = frame.dependence.memo.setdefault(rule, {})
    for gate in walk([root], lambda gate: gate not in known, _values):
        known[gate] = rule(gate, [known[arg] for arg in _values(gate)], frame)
    return known[root]


def _values(gate: Gate) -> Sequence[Gate]:
    """The arguments that a gate's values are made of."""
    if gate.op == "rv":
        return gate.args[1:] if gate.data.parameters[0].vector else ()
    return gate.args[gate.op == "mixture" :]


def _whole(gate: Gate, args: list[bool], _: Frame) -> bool:
    if gate.op in ("value", "array"):
        return not np.any(gate.number % 1)
    if gate.op == "rv":
        return gate.data.discrete and all(args)
    return gate.op in (*_KEEPS_WHOLE, "vector", "element") and all(args)


def _atomless(gate: Gate, args: list[bool], frame: Frame) -> bool:
    if gate.op == "rv" or not gate.continuous:
        return gate.continuous
    if gate.op in ("sub", "div") and gate.args[0] is gate.args[1]:
        return False  # drawn variables are fixed, so they would pass for independent
    if gate.op in ("add", "sub"):
        alone = {group[0] for group in frame.groups(gate.args) if len(group) == 1}
        return any(own and arg in alone for own, arg in zip(args, gate.args, strict=True))
    if gate.op in ("mul", "div", "pow"):
        never = (0, 1) if gate.op == "pow" else (0,)
        usable = (
            own or (arg.op == "value" and not np.isin(arg.number, never).any())
            for own, arg in zip(args, gate.args, strict=True)
        )
        return all(usable) and frame.independent(
            *(set(gate.args) if gate.op == "mul" else gate.args)
        )
    if gate.op == "plate" and gate.data.op in ("add", "mul"):
        return args[0] and frame.rows_independent(*gate.args)
    return all(args)
