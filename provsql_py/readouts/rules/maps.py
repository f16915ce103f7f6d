"""The law of a function of one variable."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from provsql_py import families
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ARITHMETIC
from provsql_py.errors import Declined
from provsql_py.model.evaluation import compute
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.mapped import Folded, Map, Mapped
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.mixture import Mixture
from provsql_py.readouts.laws.numbers import Real, special
from provsql_py.readouts.laws.table import Point, Table
from provsql_py.readouts.rules.ranges import DOMAINS

Function = Callable[[Real], Real]
LOG_NEGLIGIBLE = np.log(1e-12)  # of the chance that an argument lies where a function has no value
_RISING: dict[str, tuple[Function, Function]] = {
    "exp": (np.log, lambda x: x),
    "ln": (np.exp, lambda x: -np.log(x)),
    "sqrt": (np.square, lambda x: -np.log(4 * x) / 2),
    "sigmoid": (ARITHMETIC["logit"], lambda x: special.log_expit(x) + special.log_expit(-x)),
    "logit": (ARITHMETIC["sigmoid"], lambda x: -np.log(x) - np.log1p(-x)),
    "normal_cdf": (lambda y: special.ndtri(y), lambda x: -(x * x + np.log(2 * np.pi)) / 2),
}


def apply(gate: Gate, place: int, base: Law, values: Sequence[Real]) -> Law:
    """The law of a gate whose argument at `place` has this law, and the others these values."""
    op, others = gate.op, [*values[:place], *values[place + 1 :]]

    def forward(x: Real) -> Real:
        return compute(gate, [*values[:place], x, *values[place + 1 :]])

    if base.discrete and (
        (op == "element" and np.ndim(others[0]) == 1) or not any(map(np.ndim, others))
    ):
        with suppress(Declined):
            table = Table.of(base)
            return Table(forward(table.values), table.logs)
    if op in ("add", "mul"):
        operand = reduce(ARITHMETIC[op], others)
        scale, shift = (1.0, operand) if op == "add" else (operand, 0.0)
        return affine(base, scale, shift, forward)
    if op in ("neg", "sub"):
        shift = 0.0 if op == "neg" else others[0] if place else -others[0]
        return affine(base, 1.0 if (op, place) == ("sub", 0) else -1.0, shift, forward)
    if op == "div" and place == 0:
        return affine(base, 1 / others[0], 0.0, forward)
    if op == "div" and not base.continuous:
        numerator = others[0]
        if not np.all(numerator) or np.any((base.low < 0) & (base.high > 0)):
            raise Declined("the divisor can take either sign")
        return Mapped(
            base,
            Map(
                forward,
                forward,
                lambda x: np.log(np.abs(numerator / x / x)),
                numerator < 0,
                numerator,
            ),
        )
    if op == "div":
        return affine(power(base, -1.0), others[0], 0.0)
    if op == "pow" and place == 0:
        return power(base, others[0])
    if op == "pow" and np.all((others[0] > 0) & (others[0] != 1)):
        rate = np.log(others[0])
        if base.continuous:
            return rising("exp", affine(base, rate, 0.0))
        inverse, slope = (lambda y: np.log(y) / rate), (lambda x: x * rate + np.log(np.abs(rate)))
        return Mapped(base, Map(forward, inverse, slope, rate > 0, rate))
    if op == "abs":
        return absolute(base)
    if op in _RISING:
        return rising(op, base)
    raise Declined(f"no rule gives the law of this {op}")


def affine(base: Law, scale: Real, shift: Real, forward: Function | None = None) -> Law:
    """The law of scale · X + shift. `forward` computes that as the circuit rounds it."""
    single = np.ndim(scale) == np.ndim(shift) == 0
    if single and scale == 1 and shift == 0:
        return base
    if single and not np.isfinite(scale + shift):
        raise Declined("a constant is not finite")
    forward = forward or (lambda x: scale * x + shift)
    if isinstance(base, Point):
        return Point(forward(base.value))
    if not np.all(scale):
        if single:
            return Point(shift)
        rest = affine(base, np.where(scale == 0, 1.0, scale), shift)
        return Mixture(
            [np.log(1.0 * (scale != 0)), np.log(1.0 * (scale == 0))], [rest, Point(shift)]
        )
    if isinstance(base, Member) and base.continuous:
        if slots := base.family.location_scale:
            parameters = list(base.parameters)
            parameters[slots[0]] = scale * parameters[slots[0]] + shift
            parameters[slots[1]] = np.abs(scale) * parameters[slots[1]]
            return Member(base.family, parameters)
        if single and base.literal:
            with suppress(Declined):
                return Member.of(base.family.affine(scale, shift, *base.parameters))
    if single and isinstance(base, Table):
        return Table(forward(base.values), base.logs)
    whole = base.lattice and bool(np.all((scale % 1 == 0) & (shift % 1 == 0)))
    slope = np.log(np.abs(scale))
    return Mapped(
        base,
        Map(
            forward, lambda y: (y - shift) / scale, lambda _: slope, scale > 0, scale + shift, whole
        ),
    )


def rising(op: str, base: Law) -> Law:
    """The law of an increasing function of X."""
    if op in DOMAINS:
        base = _restricted(base, *DOMAINS[op], op)
    if isinstance(base, Member) and base.literal and op in ("exp", "ln", "sqrt"):
        family, parameters = base.family, base.parameters
        with suppress(Declined):
            if op == "sqrt":
                return Member.of(family.power(0.5, *parameters))
            return Member.of((family.exp if op == "exp" else family.log)(*parameters))
    return Mapped(base, Map(ARITHMETIC[op], *_RISING[op]))


def absolute(base: Law) -> Law:
    """The law of |X|."""
    if np.all(base.low >= 0):
        return base
    if isinstance(base, Member) and base.continuous and (slots := base.family.location_scale):
        half = f"half_{base.family.name}"
        if np.all(base.parameters[slots[0]] == 0) and families.exists(half):
            return Member.of((half, [p for n, p in enumerate(base.parameters) if n != slots[0]]))
    return Folded(base)


def power(base: Law, exponent: Real) -> Law:
    """The law of X to a fixed power."""
    single = np.ndim(exponent) == 0
    if single and exponent in (0, 1):
        return base if exponent else Point(np.float64(1))
    if not np.all(exponent) or not np.isfinite(exponent).all():
        raise Declined("an exponent is zero or not finite")
    if single and isinstance(base, Member) and base.literal and base.continuous:
        with suppress(Declined):
            return Member.of(base.family.power(exponent, *base.parameters))
    if np.all(exponent % 2 == 0):
        base = absolute(base)
    elif not np.all(exponent % 2 == 1):
        base = _restricted(base, 0.0, np.inf, "^")
    elif np.any((exponent < 0) & (base.low < 0) & (base.high > 0)):
        return _across_pole(base, exponent)
    function = Map(
        lambda x: np.power(x, exponent),
        lambda y: np.copysign(
            np.abs(y) ** (1 / exponent), np.where(y == 0, base.low + base.high, y)
        ),
        lambda x: np.log(np.abs(exponent)) + (exponent - 1) * np.log(np.abs(x)),
        exponent > 0,
        exponent,
        bool(np.all((exponent > 0) & (exponent % 1 == 0))),
    )
    return Mapped(base, function)


def _across_pole(base: Law, exponent: Real) -> Law:
    below, above = base.log_tails(np.float64(0))
    sides = (-np.inf, 0.0), (0.0, np.inf)
    for side, other in zip(sides, (above, below), strict=True):
        if np.all(other < LOG_NEGLIGIBLE):
            return power(_truncated(base, *side), exponent)
    return Mixture([below, above], [power(_truncated(base, *side), exponent) for side in sides])


def _restricted(base: Law, low: float, high: float, op: str) -> Law:
    if np.all((base.low >= low) & (base.high <= high)):
        return base
    outside = np.logaddexp(base.compare("lt", low)[0], base.compare("gt", high)[0])
    if not np.all(outside < LOG_NEGLIGIBLE):
        raise Declined(f"the argument of {op} can be outside its domain")
    return _truncated(base, low, high)


def _truncated(base: Law, low: float, high: float) -> Law:
    if not (isinstance(base, Member) and base.continuous):
        raise Declined("the law cannot be cut at the edge of a function's domain")
    if base.family.name.startswith(families.TRUNCATED):
        *inner, old_low, old_high = base.parameters
        return Member(base.family, [*inner, np.maximum(old_low, low), np.minimum(old_high, high)])
    return Member.of((families.TRUNCATED + base.family.name, [*base.parameters, low, high]))
