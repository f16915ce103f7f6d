"""A gate seen as an invertible map of one fresh leaf, so that it has a density of its own."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.model.factors import Usage
from provsql_py.model.spreads import POSITIVE, is_never_zero
from provsql_py.model.sums import Pool, Recoveries, find_pool

if TYPE_CHECKING:
    from provsql_py.families.base import Family

_AFFINE = ("add", "sub", "mul", "div", "neg")
INVERSES = {
    "exp": "ln",
    "ln": "exp",
    "sigmoid": "logit",
    "logit": "sigmoid",
    "normal_cdf": "normal_quantile",
}
_LOG_TWO = gates.value(np.log(2))

Step = tuple[Gate, int]  # a gate, and which of its arguments leads to the leaf


class Map(NamedTuple):
    """`outer` steps applied to a variable of this law, which is the `inner` steps of the leaf.

    Affine steps next to a location-scale leaf go into its parameters, where the exact routes
    recognise them. Steps are listed from the outside in.
    """

    leaf: Gate
    family: "Family"
    parameters: tuple[Gate, ...]
    outer: list[Step]
    inner: list[Step]
    pool: Pool | None = None  # the leaves of which `leaf` is the total

    def log_density(self, datum: Gate) -> tuple[Gate, Recoveries]:
        """The log density of the whole at a datum, and what the leaves then are."""
        point, corrections = invert(self.outer, datum)
        density = laws.log_density(self.family, point, self.parameters)
        if corrections and not self.family.discrete:
            density = make("add", density, *corrections)
        return density, self.recover(point)

    def recover(self, point: Gate) -> Recoveries:
        """The leaves when the variable of `family` is at this point."""
        value = invert(self.inner, point)[0]
        return self.pool.split(value) if self.pool else [(self.leaf, value)]


def find_map(top: Gate, rows: int, usage: Usage, uses: int = 1) -> Map | None:
    """The best such view of a gate, if any: of an unnamed leaf, and the rightmost of those."""
    leaf = None
    parents: dict[Gate, Step] = {}
    for gate in _reachable(top, rows, usage, uses, parents):
        if leaf is None and gate.op == "add" and (pool := find_pool(gate, rows, usage)):
            total = pool.leaf
            if total.continuous == top.continuous:
                return Map(total, total.data, total.args, _steps_up(gate, parents)[::-1], [], pool)
        # Only a shift of a whole number by a whole number is undone without rounding.
        fits = gate.continuous if top.continuous else gate is top or laws.is_whole_leaf(gate)
        if gate.op == "rv" and fits:
            pattern = gate.identity.patterns[0] if gate.rows else gate.identity
            if leaf is None or pattern[0] == "#":
                leaf = gate
            if pattern[0] == "#":
                break
    if leaf is None:
        return None
    steps = _steps_up(leaf, parents)
    parameters, absorbed = list(leaf.args), 0
    while leaf.data.location_scale and absorbed < len(steps) and _is_affine(steps[absorbed]):
        _absorb(steps[absorbed], parameters, *leaf.data.location_scale)
        absorbed += 1
    return Map(leaf, leaf.data, tuple(parameters), steps[absorbed:][::-1], steps[:absorbed][::-1])


def find_mixture(top: Gate, rows: int, usage: Usage) -> tuple[Gate, list[Step]] | None:
    """A fresh continuous mixture of which a gate is an invertible map, and the steps down to it."""
    parents: dict[Gate, Step] = {}
    for gate in _reachable(top, rows, usage, 1, parents):
        if gate.op == "mixture" and gate.continuous:
            return gate, _steps_up(gate, parents)[::-1]
    return None


def _reachable(
    top: Gate, rows: int, usage: Usage, uses: int, parents: dict[Gate, Step]
) -> Iterator[Gate]:
    """The gates that only `top` uses and that it determines, rightmost first. Fills `parents`."""
    stack = [top] if usage.is_private(top, rows, uses) else []
    while stack:
        gate = stack.pop()
        yield gate
        for place, arg in enumerate(gate.args):
            if arg.flags & gates.RANDOM and usage.is_private(arg, rows) and _inverts(gate, place):
                parents[arg] = gate, place
                stack.append(arg)


def _steps_up(gate: Gate, parents: dict[Gate, Step]) -> list[Step]:
    steps = []
    while gate in parents:
        steps.append(parents[gate])
        gate = steps[-1][0]
    return steps


def direction(step: Step) -> int:
    """1 if a step plainly rises with its argument wherever that can lie, -1 if it falls, else 0."""
    gate, place = step
    op = gate.op
    if op in ("sub", "neg"):
        return -1 if place or op == "neg" else 1
    if op in ("add", *POSITIVE):
        return 1
    if op == "mul" or (op, place) == ("div", 0):
        return _sign(_others(step))
    if not laws.is_nonnegative(gate.args[place]):
        return 0
    if op in ("ln", "sqrt"):
        return 1
    return _sign(gate.args[1]) if (op, place) == ("pow", 0) else 0


def _sign(gate: Gate) -> int:
    if gate.op == "value" and np.all(gate.number < 0):
        return -1
    return int(laws.is_nonnegative(gate))


def _others(step: Step) -> Gate:
    gate, place = step
    others = gate.args[:place] + gate.args[place + 1 :]
    return make(gate.op, *others) if len(others) > 1 else others[0]


def _inverts(gate: Gate, place: int) -> bool:
    op = gate.op
    if op in ("add", "sub", "neg") and gate.continuous:
        return True
    if not gate.continuous:
        return op in ("add", "sub", "neg") and all(
            arg.op == "value" and not np.any(arg.number % 1)
            for arg in gate.args[:place] + gate.args[place + 1 :]
        )
    if op in ("mul", "div"):
        factor = _others((gate, place))
        return (factor.op == "value" or factor.continuous) and bool(np.all(is_never_zero(factor)))
    if op == "pow":
        other = gate.args[1 - place]
        if other.op != "value":
            return False
        if not laws.is_nonnegative(gate.args[0]):
            return place == 0 and bool(np.all(other.number % 2 == 1))
        return bool(np.all(other.number) and (place == 0 or np.all(other.number != 1)))
    return op in INVERSES or op == "sqrt"


def _is_affine(step: Step) -> bool:
    return step[0].op in _AFFINE and (step[0].op, step[1]) != ("div", 1)


def _absorb(step: Step, parameters: list[Gate], location: int, scale: int) -> None:
    """Every location-scale family is symmetric, so a negative factor only moves its centre."""
    gate, place = step
    centre = parameters[location]
    if gate.op == "add" and centre is gates.NOUGHT:
        parameters[location] = _others(step)
    elif centre is not gates.NOUGHT or gate.op not in ("mul", "div"):
        parameters[location] = make(gate.op, *gate.args[:place], centre, *gate.args[place + 1 :])
    if gate.op in ("mul", "div"):
        size, spread = _magnitude(_others(step)), parameters[scale]
        plain = spread is gates.UNIT and gate.op == "mul"
        parameters[scale] = size if plain else make(gate.op, spread, size)


def _magnitude(gate: Gate) -> Gate:
    return gate if laws.is_nonnegative(gate) else make("abs", gate)


def invert(steps: list[Step], point: Gate) -> tuple[Gate, list[Gate]]:
    """The argument that gives a point, and the logs of |d argument / d point| on the way."""
    corrections = []
    for step in steps:
        gate, place = step
        op, outer = gate.op, point
        if op == "add":
            point = make("sub", outer, _others(step))
        elif op == "sub":
            point = make("sub" if place else "add", _others(step), outer)
        elif op == "neg":
            point = make("neg", outer)
        else:
            point, correction = _invert_nonlinear(step, outer)
            corrections.append(correction)
    return point, corrections


def _invert_nonlinear(step: Step, y: Gate) -> tuple[Gate, Gate]:
    def log_size(gate: Gate) -> Gate:
        return make("ln", _magnitude(gate))

    gate, place = step
    op = gate.op
    if op in INVERSES:
        x = make(INVERSES[op], y)
        if op == "normal_cdf":
            return x, make(
                "neg", laws.log_density(families.get("normal"), x, (gates.NOUGHT, gates.UNIT))
            )
        if op in ("exp", "ln"):
            return x, make("neg", x) if op == "exp" else y
        share = y if op == "sigmoid" else x
        slope = make("add", make("ln", share), make("ln", make("sub", gates.UNIT, share)))
        return x, make("neg", slope) if op == "sigmoid" else slope
    if op == "sqrt":
        return make("mul", y, y), make("add", _LOG_TWO, make("ln", y))
    other = _others(step)
    if op == "mul":
        return make("div", y, other), make("neg", log_size(other))
    if op == "div" and place == 0:
        return make("mul", y, other), log_size(other)
    if op == "div":
        x = make("div", other, y)
        return x, log_size(make("div", x, y))
    if place == 0 and not laws.is_nonnegative(gate.args[0]):  # an odd power keeps the sign
        slope = make("pow", _magnitude(y), make("sub", make("div", gates.UNIT, other), gates.UNIT))
        return make("mul", y, slope), log_size(make("div", slope, other))
    if place == 0:
        x = make("pow", y, make("div", gates.UNIT, other))
        return x, make("sub", log_size(make("div", x, other)), make("ln", y))
    rate = make("ln", other)
    return make("div", make("ln", y), rate), make("neg", make("add", log_size(rate), make("ln", y)))
