"""Moments by algebra.

The unit of work is the mean of a monomial in centred gates, E ∏ (g − E g)^k, so that nothing
cancels when a mean dwarfs a spread. It factors over independent gates; otherwise the highest gate
is written in terms of its arguments. Each monomial is worked out once, so a chain of any length
costs linear time. What is no polynomial goes to `integrals`.

Rules are generators that yield what they need and are sent its value, so nothing recurses.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from math import comb
from typing import Any

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.errors import Declined
from provsql_py.families._moments import cumulants, from_cumulants
from provsql_py.model.evaluation import compute
from provsql_py.readouts import effort
from provsql_py.readouts.laws.numbers import Real, row_sum, single
from provsql_py.readouts.rules import events, integrals, rows
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.traced import moment_gate

Monomial = tuple[tuple[Gate, int], ...]
Polynomial = list[tuple[Real, tuple[Gate, ...]]]  # coefficients, each with its centred factors
Rule = Generator[Gate | Monomial, Real, Any]  # yields a gate for its mean
_STEPS = 5000
_STEPS_PER_GATE = 60
_HIGHEST_POWER = 12


def mean(gate: Gate, frame: Frame) -> Real:
    """The mean of each row."""
    return _run(gate, frame)


def central(factors: Iterable[tuple[Gate, int]], frame: Frame) -> Real:
    """E ∏ (gate − its mean)^power, for each row."""
    monomial = _monomial(factors, frame)
    return 0.0 if monomial is None else _run(monomial, frame)


def about(factors: Sequence[tuple[Gate, int, Real]], frame: Frame) -> Real:
    """E ∏ (gate − centre)^power."""
    terms: list[tuple[Real, tuple[tuple[Gate, int], ...]]] = [(1.0, ())]
    for gate, power, centre in factors:
        offset = np.subtract(mean(gate, frame), centre)
        powers = [0] if frame.fixed(gate) else range(power + 1)
        terms = [
            (weight * comb(power, own) * offset ** (power - own), (*earlier, (gate, own)))
            for weight, earlier in terms
            for own in powers
        ]
    return sum(weight * central(monomial, frame) for weight, monomial in terms)


def _run(goal: Gate | Monomial, frame: Frame) -> Real:
    known = frame.memo.setdefault("moments", {(): 1.0})
    stack: list[tuple[Any, Rule]] = []
    wanted, result, steps = goal, None, 0
    with effort.deeper():
        while True:
            if wanted in known:
                result = known[wanted]
            else:
                steps += 1
                if steps > _STEPS + _STEPS_PER_GATE * len(frame.dependence.ranks):
                    raise Declined("the expression expands to too many terms")
                frame.charge()
                rule = _mean(wanted, frame) if isinstance(wanted, Gate) else _joint(wanted, frame)
                stack.append((wanted, rule))
                result = None
            while stack:
                try:
                    wanted = stack[-1][1].send(result)
                    break
                except StopIteration as finished:
                    result = known[stack.pop()[0]] = finished.value
            else:
                return result


def _monomial(factors: Iterable[tuple[Gate, int]], frame: Frame) -> Monomial | None:
    """None where a factor is fixed, and so zero once centred."""
    powers: dict[Gate, int] = {}
    for gate, power in factors:
        if power:
            if frame.fixed(gate):
                return None
            powers[gate] = powers.get(gate, 0) + power
    return tuple(sorted(powers.items(), key=lambda factor: frame.rank(factor[0])))


def _expect(factors: Iterable[tuple[Gate, int]], frame: Frame) -> Rule:
    monomial = _monomial(factors, frame)
    return 0.0 if monomial is None else (yield monomial)


def _mean(gate: Gate, frame: Frame) -> Rule:
    op = gate.op
    if gate.kind == EVENT:
        return single(np.exp(events.chances(gate, frame)[0]))
    if frame.fixed(gate):
        return frame.value(gate)
    if (same := _as_product(gate, frame)) is not gate:
        return (yield same)
    if op == "rv" and gate not in frame.dependence.drawn.laws:
        if not frame.open_args(gate):
            return gate.data.mean(*map(frame.value, gate.args))
        if formula := _formula(gate, 1):
            return (yield formula)
    elif op == "plate" and gate.data.op == "add":
        return row_sum((yield gate.args[0]), gate.data.rows)
    elif op == "plate" and gate.data.op == "mul" and frame.rows_independent(*gate.args):
        return rows.product((yield gate.args[0]), gate.data.rows)
    elif _is_linear(gate, frame):
        means = []
        for arg in gate.args:
            means.append((yield arg))
        return compute(gate, means)
    elif op == "mul":
        first, second = _halves(gate)
        covariance = yield from _expect([(first, 1), (second, 1)], frame)
        return (yield first) * (yield second) + covariance
    elif op == "mixture" and frame.apart(gate.args[0], gate.args[1:]):
        total = 0.0
        for chance, branch in _branches(gate, frame):
            total = total + _weighted(chance, (yield branch))
        return total
    return integrals.about([(gate, 1, 0.0)], frame)


def _joint(monomial: Monomial, frame: Frame) -> Rule:
    powers = dict(monomial)
    if len(powers) == 1 and monomial[0][1] == 1:
        return 0.0
    if len(powers) > 1 and len(groups := frame.groups(list(powers))) > 1:
        if any(len(group) == 1 and powers[group[0]] == 1 for group in groups):
            return 0.0
        product = 1.0
        for group in groups:
            product = product * (yield tuple((gate, powers[gate]) for gate in group))
        return product
    for place in reversed(range(len(monomial))):
        gate, power = monomial[place]
        rest = monomial[:place] + monomial[place + 1 :]
        result = yield from _expanded(gate, power, rest, frame)
        if result is not None:
            return result
    centres = []
    for gate, power in monomial:
        centres.append((gate, power, (yield gate)))
    return integrals.about(centres, frame)


def _expanded(gate: Gate, power: int, rest: Monomial, frame: Frame) -> Rule:
    """The monomial's mean by way of this factor's arguments, or None where that is no way."""
    op, others = gate.op, [other for other, _ in rest]
    if (same := _as_product(gate, frame)) is not gate:
        return (yield from _expect([(same, power), *rest], frame))
    if op == "rv":
        return (yield from _of_leaf(gate, power, rest, frame))
    if power > _HIGHEST_POWER or gate.kind == EVENT:
        return None
    if op == "plate":
        return rows.central(gate, power, rest, frame)
    if op == "mixture" and frame.apart(gate.args[0], [*gate.args[1:], *others]):
        centre, total = (yield gate), 0.0
        for chance, branch in _branches(gate, frame):
            shifted: Polynomial = [(1.0, (branch,)), ((yield branch) - centre, ())]
            total = total + _weighted(chance, (yield from _power(shifted, power, rest, frame)))
        return total
    if op == "add" and not rest and len(groups := frame.groups(frame.open_args(gate))) > 1:
        return (yield from _of_independent_sum([make("add", *group) for group in groups], power))
    if _is_linear(gate, frame):
        terms: Polynomial = [(share, (arg,)) for share, arg in _shares(gate, frame)]
    elif op == "mul":
        first, second = _halves(gate)
        covariance = yield from _expect([(first, 1), (second, 1)], frame)
        terms = [(1.0, (first, second)), ((yield second), (first,)), ((yield first), (second,))]
        terms.append((-covariance, ()))
    else:
        return None
    return (yield from _power(terms, power, rest, frame))


def _power(terms: Polynomial, power: int, rest: Monomial, frame: Frame) -> Rule:
    """E (polynomial^power · rest)."""
    terms = [
        (weight, factors)
        for weight, factors in terms
        if (np.ndim(weight) or weight != 0) and not any(map(frame.fixed, factors))
    ]
    expansion: dict[Any, Real] = {rest: 1.0}
    for _ in range(power):
        if len(expansion) * len(terms) > 100:
            effort.spend(50 * len(expansion) * len(terms))
        earlier, expansion = expansion, {}
        for monomial, weight in earlier.items():
            for own, factors in terms:
                key = _monomial([*monomial, *((factor, 1) for factor in factors)], frame)
                expansion[key] = expansion.get(key, 0.0) + weight * own
    total = 0.0
    for monomial, weight in expansion.items():
        total = total + weight * (yield monomial)
    return total


def _of_independent_sum(parts: list[Gate], power: int) -> Rule:
    """Cumulants add, and up to the third they are the central moments."""
    orders = [power] if power <= 3 else range(2, power + 1)
    totals: list[Real] = [0.0] * (power + 1)
    for part in parts:
        own: list[Real] = [1.0] + [0.0] * power
        for order in orders:
            own[order] = yield ((part, order),)
        totals = [a + b for a, b in zip(totals, cumulants(own), strict=True)]
    return from_cumulants(totals)[power]


def _of_leaf(leaf: Gate, power: int, rest: Monomial, frame: Frame) -> Rule:
    """A leaf is its conditional mean plus noise that nothing earlier is correlated with."""
    if frame.lies_under(leaf, [other for other, _ in rest]) or leaf in frame.dependence.drawn.laws:
        return None
    if not frame.open_args(leaf):
        return None if rest else leaf.data.central_moment(power, *map(frame.value, leaf.args))
    formulas = [_formula(leaf, order) for order in range(1, min(power, 2) + 1)]
    if power > 2 or None in formulas:
        return None
    total = yield from _expect([(formulas[0], power), *rest], frame)  # type: ignore[list-item]
    if power == 2:
        noise = formulas[1]
        assert noise
        total = (
            total + (yield noise) * (yield rest) + (yield from _expect([(noise, 1), *rest], frame))
        )
    return total


def _formula(leaf: Gate, order: int) -> Gate | None:
    with suppress(Declined):
        return moment_gate(leaf, order)
    return None


def _is_linear(gate: Gate, frame: Frame) -> bool:
    if gate.op in ("mul", "div"):
        free = frame.open_args(gate)
        return len(free) == 1 and (gate.op == "mul" or frame.fixed(gate.args[1]))
    return gate.op in ("add", "sub", "neg")


def _shares(gate: Gate, frame: Frame) -> list[tuple[Real, Gate]]:
    if gate.op == "add":
        return [(float(count), arg) for arg, count in Counter(gate.args).items()]
    if gate.op in ("sub", "neg"):
        return list(zip((1.0, -1.0)[-len(gate.args) :], gate.args, strict=True))
    (free,) = frame.open_args(gate)
    return [(compute(gate, [1.0 if a is free else frame.value(a) for a in gate.args]), free)]


def _halves(gate: Gate) -> tuple[Gate, Gate]:
    middle = len(gate.args) // 2
    return make("mul", *gate.args[:middle]), make("mul", *gate.args[middle:])


def _as_product(gate: Gate, frame: Frame) -> Gate:
    """A quotient, a small power or the exponential of a sum as a product; else the gate itself."""
    op, args = gate.op, gate.args
    if op == "div" and frame.scope(args[1]) and args[0] is not gates.UNIT:
        if frame.apart(args[0], args[1:]):
            return make("mul", args[0], make("div", gates.UNIT, args[1]))
        if args[0].op in ("add", "sub") and args[1] in args[0].args and args[1].continuous:
            shares = (
                gates.UNIT if arg is args[1] else make("div", arg, args[1]) for arg in args[0].args
            )
            return make(args[0].op, *shares)
    elif op == "pow" and args[1].data in (1.0, 2.0, 3.0, 4.0) and args[0].op != "rv":
        return make("mul", *[args[0]] * int(args[1].data))
    elif op == "exp" and args[0].op in ("add", "sub"):
        free = frame.open_args(args[0])
        if len(free) > 1 and frame.independent(*free):
            terms = (
                arg if share == 1 else make("mul", gates.value(share), arg)
                for share, arg in _shares(args[0], frame)
            )
            return make("mul", *(make("exp", term) for term in terms))
    return gate


def _branches(mixture: Gate, frame: Frame) -> list[tuple[Real, Gate]]:
    chances = [single(np.exp(log)) for log in events.chances(mixture.args[0], frame)]
    return [pair for pair in zip(chances, mixture.args[1:], strict=True) if np.any(pair[0])]


def _weighted(chance: Real, value: Real) -> Real:
    return np.where(chance == 0, 0.0, chance * value) if np.ndim(chance) else chance * value
