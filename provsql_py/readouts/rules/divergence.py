"""Moments that do not exist, from the weight of each gate's tails.

Every rule errs one way: it may miss a heavy tail, which quadrature or the check on draws then
meets, but it never claims one that is not there.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import NUMBER
from provsql_py.circuit.walking import leaves, walk
from provsql_py.errors import Declined
from provsql_py.families.base import Family
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.rules import events
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.maps import LOG_NEGLIGIBLE
from provsql_py.readouts.rules.ranges import range_of
from provsql_py.readouts.rules.traced import moment_gate

INF = math.inf
Pair = tuple[float, float]  # for the negative side, then the positive
_LIGHT: Pair = INF, INF
_CAN_AMPLIFY = ("div", "pow", "exp")


class Weights(NamedTuple):
    """The least orders s at which E|X|^s, E|X|^−s and E exp(s|X|) diverge, on each side of 0."""

    far: Pair = _LIGHT
    near: Pair = _LIGHT
    rate: Pair = _LIGHT

    def mirrored(self) -> "Weights":
        return Weights(self.far[::-1], self.near[::-1], self.rate[::-1])


def limit(gate: Gate, order: int, central: bool, frame: Frame) -> float | None:
    """±∞ or NaN for a moment that diverges, and None otherwise."""
    left, right = tail_indices(gate, frame)
    if order < min(left, right) or order == 0:
        return None
    undefined = max(left, right) <= 1 or (min(left, right) <= 1 and order % 2)
    if central and undefined:
        return math.nan
    return (INF if order >= right else 0.0) + ((-INF) ** order if order >= left else 0.0)


def tail_indices(root: Gate, frame: Frame) -> Pair:
    """The least orders at which moments are known to diverge in the left and the right tail."""
    if root.kind != NUMBER or frame.fixed(root):
        return _LIGHT
    stand_ins: dict[Gate, Gate] = {}

    def children(gate: Gate) -> list[Gate]:
        if gate.op == "rv" and frame.open_args(gate):
            with suppress(Declined):
                stand_ins[gate] = moment_gate(gate, 1)
        return [*gate.args, *([stand_ins[gate]] if gate in stand_ins else [])]

    order = walk([root], lambda gate: gate.kind == NUMBER and frame.scope(gate), children)
    detailed = any(gate.op in _CAN_AMPLIFY and _amplifies(gate, frame) for gate in order)
    found: dict[Gate, Weights] = {}
    for gate in order:
        if gate.op == "rv":
            weights = _of_leaf(gate, found, stand_ins.get(gate), detailed, frame)
        elif any(arg in found for arg in gate.args):
            weights = _of_function(gate, [found.get(arg, Weights()) for arg in gate.args], frame)
        else:
            continue
        if weights != Weights():
            found[gate] = weights
    return found.get(root, Weights()).far


def _amplifies(gate: Gate, frame: Frame) -> bool:
    return gate.op != "div" or not frame.fixed(gate.args[1])


def _least(*pairs: Pair) -> Pair:
    return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)


def _over(pair: Pair, divisor: float) -> Pair:
    return pair[0] / divisor, pair[1] / divisor


def _of_leaf(
    leaf: Gate, found: dict[Gate, Weights], mean: Gate | None, detailed: bool, frame: Frame
) -> Weights:
    if leaf in frame.dependence.drawn.laws:
        return Weights()
    if frame.open_args(leaf):
        # By Jensen's inequality, a leaf's tails are no lighter than those of its conditional mean.
        far = found.get(mean, Weights()).far if mean else _LIGHT
        if slots := leaf.data.location_scale:
            shape = leaf.args[: slots[0]]
            index = found.get(leaf.args[slots[1]], Weights()).far[1]
            if all(map(frame.fixed, shape)):
                index = min(index, np.min(leaf.data.tail_index(*map(frame.value, shape), 0.0, 1.0)))
            far = index, index
        return Weights(far)
    values = [frame.value(arg) for arg in leaf.args]
    index = float(np.min(leaf.data.tail_index(*values)))
    if index == INF and not detailed:
        return Weights()
    law = Member(leaf.data, values)
    far = (index if np.any(law.low == -INF) else INF, index if np.any(law.high == INF) else INF)
    if not detailed or len(law.shape) > 1:
        return Weights(far)
    # Both are slopes of the log tails, read far enough out that only the leading term is left.
    lower, upper = law.log_tails(np.array([-2e15, -1e15, 1e15, 2e15, 1e-250, 1e-150])[:, None])
    rate = _slope(lower[1] - lower[0], 1e15), _slope(upper[2] - upper[3], 1e15)
    near = _LIGHT
    if law.continuous and np.all(law.low == 0):
        near = INF, _slope(lower[5] - lower[4], math.log(1e100))
    elif law.continuous and np.any(np.minimum(*law.log_tails(np.float64(0))) > LOG_NEGLIGIBLE):
        near = 1.0, 1.0
    return Weights(far, near, rate)


def _slope(rise: np.ndarray, run: float) -> float:
    return round(float(np.min(np.where(rise >= 0, rise / run, INF))), 9)


def _of_function(gate: Gate, args: list[Weights], frame: Frame) -> Weights:
    op, first = gate.data.op if gate.op == "plate" else gate.op, args[0]
    if op == "neg":
        return first.mirrored()
    if op == "abs":
        return Weights(*((INF, min(pair)) for pair in first))
    if op == "exp":
        rate = _least(first.rate, _exponential(first.far))
        return Weights((INF, rate[1]), (INF, rate[0]))
    if op == "ln":
        return Weights(rate=(first.near[1], first.far[1]))
    if op == "sqrt":
        return _of_power(first, 0.5)
    if op == "pow" and type(gate.args[1].data) is float:
        return _of_power(first, gate.args[1].data)
    if op == "mixture" and frame.apart(gate.args[0], gate.args[1:]):
        with suppress(Declined):
            chances = events.chances(gate.args[0], frame)
            taken = [w for w, log in zip(args[1:], chances, strict=True) if np.all(log > -INF)]
            return Weights(*(_least(_LIGHT, *(w[field] for w in taken)) for field in range(3)))
    if gate.op == "plate":
        if not frame.rows_independent(*gate.args) or op == "mul":
            return Weights()
        return _of_extreme(op, [first]) if op != "add" else Weights(first.far, rate=first.rate)
    if op in ("add", "sub"):
        return _of_sum(gate, [first, args[1].mirrored()] if op == "sub" else args, frame)
    if op == "mul" and len(args) == 2 and gate.args[0] is gate.args[1]:
        return _of_power(first, 2.0)
    if op in ("mul", "div") and frame.independent(*gate.args):
        return _of_product(gate, [first, _of_power(args[1], -1.0)] if op == "div" else args, frame)
    return _of_extreme(op, args) if op in ("greatest", "least") else Weights()


def _exponential(far: Pair) -> Pair:
    return (0.0 if far[0] < INF else INF), (0.0 if far[1] < INF else INF)


def _of_power(base: Weights, exponent: float) -> Weights:
    if exponent == 0:
        return Weights()
    far, near = (_over(pair, abs(exponent)) for pair in base[:2])
    if exponent % 2 != 1:
        far, near = ((INF, min(pair) if exponent % 2 == 0 else pair[1]) for pair in (far, near))
    return Weights(far, near) if exponent > 0 else Weights(near, far)


def _of_extreme(op: str, args: list[Weights]) -> Weights:
    far = _least(*(weights.far for weights in args))
    return Weights((INF, far[1]) if op == "greatest" else (far[0], INF))


def _of_sum(gate: Gate, args: list[Weights], frame: Frame) -> Weights:
    """A term's tail survives unless a term that shares a variable with it can cancel it."""
    groups = frame.groups(gate.args)
    alone = {group[0] for group in groups if len(group) == 1}
    kept = [weights for weights, arg in zip(args, gate.args, strict=True) if arg in alone]
    if len(kept) < len(args) and gate.op == "add":
        lows, highs = zip(
            *(range_of(arg, frame) for arg in gate.args if arg not in alone), strict=True
        )
        far = _least(*(weights.far for weights in args))
        bounded = all(np.all(x < INF) for x in highs), all(np.all(x > -INF) for x in lows)
        kept.append(Weights((far[0] if bounded[0] else INF, far[1] if bounded[1] else INF)))
    return Weights(
        _least(_LIGHT, *(w.far for w in kept)), rate=_least(_LIGHT, *(w.rate for w in kept))
    )


def _of_product(gate: Gate, args: list[Weights], frame: Frame) -> Weights:
    """Each factor's tails count on the sides that the signs of the others can send them to."""
    signs = []
    for arg in gate.args:
        low, high = range_of(arg, frame)
        signs.append({sign for sign, can in ((-1, low < 0), (1, high > 0)) if np.any(can)})
    found = [Weights()]
    for place, weights in enumerate(args):
        if weights == Weights():
            continue
        others = signs[:place] + signs[place + 1 :]
        if any(np.ndim(frame.value(arg)) for arg in gate.args if frame.fixed(arg)) and gate.rows:
            weights = Weights(weights.far) if len(args) == 2 else Weights()
        either = any(len(own) > 1 for own in others)
        if all(others):
            product = math.prod(min(own) for own in others)
            found += [weights] * (either or product > 0) + [weights.mirrored()] * (
                either or product < 0
            )
    rate = _LIGHT
    if len(free := frame.open_args(gate)) == 1 and (gate.op == "mul" or free[0] is gate.args[0]):
        size = math.prod(
            np.max(np.abs(frame.value(arg))) for arg in gate.args if arg is not free[0]
        )
        rate = _over(_least(*(w.rate for w in found)), size if gate.op == "mul" else 1 / size)
    return Weights(_least(*(w.far for w in found)), _least(*(w.near for w in found)), rate)


def has_heavy_leaf(root: Gate) -> bool:
    """Whether a family in the circuit has members with moments that diverge."""
    return any(type(leaf.data).tail_index is not Family.tail_index for leaf in leaves([root]))
