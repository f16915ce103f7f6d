"""Conditions such as `low < high` as bounds on the later variable, in place of walls."""

from dataclasses import replace

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ORDERINGS
from provsql_py.circuit.walking import take
from provsql_py.lowering.joint import Factor, Joint, positions_of, reach

_PROBE = 0.318309886
_SHIFTS = ("add", "sub")


class _Bounds:
    """The priors, with the bounds found so far."""

    def __init__(self, joint: Joint) -> None:
        self.priors = list(joint.priors)
        self._owners = joint.owners

    def require(self, lesser: Gate, greater: Gate) -> bool:
        """Bound one side by the other, if it is a bare variable and the other comes before it."""
        for side, bound, is_low in ((greater, lesser, True), (lesser, greater, False)):
            if side.op != "variable":
                continue
            positions = positions_of(side)
            owner = self._owners[positions[0]]
            prior = self.priors[owner]
            if prior.family.discrete or reach([bound]).max(initial=-1) >= prior.positions[0]:
                continue
            if bound.op == "value" and bound.rows and not side.rows:
                bound = gates.value(np.max(bound.number) if is_low else np.min(bound.number))
            order = np.argsort(positions)
            if bound.rows > side.rows or not np.array_equal(positions[order], prior.positions):
                continue
            (bound,) = take([bound], order)
            if is_low:
                self.priors[owner] = prior._replace(low=_tighter("greatest", prior.low, bound))
            else:
                self.priors[owner] = prior._replace(high=_tighter("least", prior.high, bound))
            return True
        return False

    def propagate(self) -> None:
        """A variable between two earlier ones puts those in order too."""
        for owner in reversed(range(len(self.priors))):
            prior = self.priors[owner]
            if prior.low is not gates.MINUS_INFINITY and prior.high is not gates.INFINITY:
                for low in prior.low.args if prior.low.op == "greatest" else [prior.low]:
                    for high in prior.high.args if prior.high.op == "least" else [prior.high]:
                        self.require(low, high)


def _tighter(op: str, old: Gate, new: Gate) -> Gate:
    if old in (gates.MINUS_INFINITY, gates.INFINITY):
        return new
    return gates.make(op, *dict.fromkeys([*(old.args if old.op == op else [old]), new]))


def restrict(joint: Joint) -> Joint:
    """The same density, for a joint that still has all its priors."""
    bounds = _Bounds(joint)
    factors = []
    for factor in joint.factors:
        condition = factor.condition
        if condition and condition.op in ORDERINGS:
            if bounds.require(*condition.args[:: 1 if condition.op[0] == "l" else -1]):
                continue
        elif factor.log.op == "log_density":
            _cover_data(bounds, factor)
        factors.append(factor)
    bounds.propagate()
    return replace(joint, priors=bounds.priors, factors=factors)


def _cover_data(bounds: _Bounds, factor: Factor) -> None:
    """A variable that is an end of the support, as in uniform(0, top), lies beyond the data."""
    family, (datum, *parameters) = factor.log.data, factor.log.args
    if datum.op != "value" or family.discrete or family.location_scale:
        return
    for slot, parameter in enumerate(parameters):
        if parameter.op == "variable" or (parameter.op in _SHIFTS and not parameter.rows):
            probes = [_PROBE if place == slot else np.nan for place in range(len(parameters))]
            low, high = family.support(*probes)
            if np.all(low == _PROBE):
                bounds.require(*_isolated(parameter, datum, is_lesser=True))
            elif np.all(high == _PROBE):
                bounds.require(*_isolated(parameter, datum, is_lesser=False))


def _isolated(side: Gate, data: Gate, *, is_lesser: bool) -> tuple[Gate, Gate]:
    """The lesser and the greater side, once the latest variable of a sum stands alone."""
    bound = data
    if side.op in _SHIFTS:
        bound = gates.value((np.min if is_lesser else np.max)(data.number))
    while side.op in _SHIFTS:
        place = int(np.argmax([reach([arg]).max(initial=-1) for arg in side.args]))
        others = gates.make("add", *side.args[:place], *side.args[place + 1 :])
        if side.op == "sub" and place:
            bound, is_lesser = gates.make("sub", others, bound), not is_lesser
        else:
            bound = gates.make("sub" if side.op == "add" else "add", bound, others)
        side = side.args[place]
    return (side, bound) if is_lesser else (bound, side)
