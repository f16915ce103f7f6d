"""The law of a gate, put together from the laws of its arguments."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.model.evaluation import UNKNOWN
from provsql_py.readouts import effort
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.compound import Compound
from provsql_py.readouts.laws.extreme import Extreme, ExtremeOfRows
from provsql_py.readouts.laws.member import Member, batched
from provsql_py.readouts.laws.mixture import Mixture
from provsql_py.readouts.laws.numbers import Real, row_sum, single
from provsql_py.readouts.laws.table import Point, Table
from provsql_py.readouts.rules import algebra, combining, events, maps
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.linear import form_of
from provsql_py.readouts.rules.pivots import by_rule_or_pivot, with_pivot
from provsql_py.readouts.rules.ranges import range_of
from provsql_py.readouts.rules.switches import switches

_SHARED = "the arguments share a variable"
_FEW_PARTS, _MOST_PARTS = 4, 2000


def law_of(gate: Gate, frame: Frame) -> Law:
    """The law of each row by itself. An event has that of its indicator."""
    if frame.fixed(gate):
        value = frame.value(gate)
        return Point(np.where(value == UNKNOWN, np.nan, value) if gate.kind == EVENT else value)
    law = frame.dependence.drawn.laws.get(gate) or by_rule_or_pivot(
        gate, frame, _by_rule, _by_pivot
    )
    effort.require_dimensions(law.dimensions)
    return law


def _by_pivot(gate: Gate, frame: Frame) -> Law:
    return with_pivot([gate], frame, lambda pivot: _compound(gate, pivot, frame))


def _by_rule(gate: Gate, frame: Frame) -> Law:
    op = gate.data.op if gate.op == "plate" else gate.op
    if gate.kind == EVENT:
        return _mixed(events.chances(gate, frame), [Point(np.float64(1)), Point(np.float64(0))])
    if op == "rv":
        return _leaf(gate, frame)
    if op == "mixture":
        return _mixture(gate, frame)
    if op in ("greatest", "least"):
        return _extreme(gate, op, frame)
    free = frame.open_args(gate)
    is_sum = op in ("add", "sub") and (len(free) > 1 or gate.op == "plate")
    if is_sum or (gate.continuous and _is_affine(gate, free)):
        return _sum(gate, frame)
    if len(free) == 1 and gate.op != "plate":
        values = [None if arg is free[0] else frame.value(arg) for arg in gate.args]
        return maps.apply(gate, gate.args.index(free[0]), law_of(free[0], frame), values)
    if op == "mul":
        return _product(gate, frame)
    if op == "div" and frame.independent(*free):
        return combining.quotient(*(law_of(arg, frame) for arg in free))
    if op == "div" and free[0] is free[1] and law_of(free[0], frame).continuous:
        return Point(np.float64(1))
    raise Declined(_SHARED if op == "div" else f"no rule gives the law of this {op}")


def _is_affine(gate: Gate, free: Sequence[Gate]) -> bool:
    if gate.op == "div":
        return list(free) == [gate.args[0]]
    return gate.op in ("add", "sub", "neg", "mul") and len(free) == 1


def _compound(gate: Gate, pivot: Gate, frame: Frame) -> Law:
    effort.require_dimensions(pivot.continuous)
    law = law_of(pivot, frame)
    breaks = [] if law.discrete else switches([gate], pivot, (law.low, law.high), frame)
    compound = Compound(
        law,
        lambda values: law_of(gate, frame.given(pivot, values)),
        frame.shape_for([gate]),
        range_of(gate, frame),
        lambda _: breaks,
    )
    if compound.discrete and not compound.dimensions and compound.shape == (1,):
        with suppress(Declined):
            return _tabulated(gate, pivot, law, frame)
    return compound


def _tabulated(gate: Gate, pivot: Gate, law: Law, frame: Frame) -> Table:
    """A function of one finite variable."""
    table = Table.of(law)
    inner = frame.given(pivot, table.values[:, None])
    if not inner.fixed(gate):
        raise Declined(_SHARED)
    return Table(np.ravel(inner.value(gate)), table.logs)


def _leaf(leaf: Gate, frame: Frame) -> Law:
    family, free = leaf.data, frame.open_args(leaf)
    values = [np.nan if arg in free else frame.value(arg) for arg in leaf.args]
    if not free:
        return Member(family, values)
    if family.name in ("bernoulli", "categorical") and free == [leaf.args[0]]:
        # These are linear in their probabilities, so that only the means of those matter.
        entries = free[0].args if free[0].op == "vector" else free
        means = np.broadcast_arrays(*(single(algebra.mean(entry, frame)) for entry in entries))
        return Member(family, [np.stack(means, -1) if len(values) > 1 else means[0], *values[1:]])
    if len(free) == 1 and not any(map(np.ndim, values)):
        slot = leaf.args.index(free[0])
        for power, base in _as_powers(free[0]):
            with suppress(Declined):
                if isinstance(prior := law_of(base, frame), Member) and prior.literal:
                    known = power, slot, prior.family.name, prior.parameters
                    return Member.of(family.predictive_of_power(*known, *values))
    raise Declined(f"a {family.name} with these random parameters has no closed form")


def _as_powers(gate: Gate) -> list[tuple[float, Gate]]:
    """The ways to read a gate as a power of another."""
    readings = [(1.0, gate)]
    while len(readings) < 4:
        power, base = readings[-1]
        if base.op == "sqrt":
            readings.append((power / 2, base.args[0]))
        elif base.op == "div" and base.args[0] is gates.UNIT:
            readings.append((-power, base.args[1]))
        elif base.op == "pow" and type(base.args[1].data) is float:
            readings.append((power * base.args[1].data, base.args[0]))
        else:
            break
    return readings


def _mixture(gate: Gate, frame: Frame) -> Law:
    """Nested mixtures are read as one."""
    pending: list[tuple[Real, Gate]] = [(0.0, gate)]
    logs, parts = [], []
    while pending:
        log, part = pending.pop()
        if part.op == "mixture" and frame.scope(part) and frame.apart(part.args[0], part.args[1:]):
            for chance, branch in zip(
                events.chances(part.args[0], frame), part.args[1:], strict=True
            ):
                if np.ndim(weight := single(log + chance)) or weight != -np.inf:
                    pending.append((single(np.where(log == -np.inf, log, weight)), branch))
        elif part is gate:
            raise Declined("a mixture's condition shares a variable with its branches")
        else:
            logs.append(log)
            parts.append(law_of(part, frame))
        if len(parts) + len(pending) > _MOST_PARTS:
            raise Declined("the mixture has too many parts")
    return _mixed(logs, parts)


def _mixed(logs: Sequence[Real], parts: Sequence[Law]) -> Law:
    logs = [single(log) for log in logs]
    if len(parts) == 1 and np.ndim(logs[0]) == 0 and logs[0] == 0:
        return parts[0]
    mixture = Mixture(logs, parts)
    with suppress(Declined):
        return Table.of(mixture)
    return mixture


def _extreme(gate: Gate, op: str, frame: Frame) -> Law:
    largest = op == "greatest"
    if gate.op == "plate":
        if not frame.rows_independent(*gate.args):
            raise Declined("the rows share a variable")
        row = law_of(gate.args[0], frame)
        if not largest and isinstance(row, Member) and row.family.name == "exponential":
            return Member(row.family, [row_sum(row.parameters[0], gate.data.rows)])
        return ExtremeOfRows(row, gate.data.rows, largest)
    groups = frame.groups(frame.operands(gate))
    if len(groups) == 1 and len(groups[0]) > 1:
        raise Declined(_SHARED)
    parts: list[Law] = []
    for group in groups:
        law = law_of(make(op, *group), frame)
        closed = parts and not largest and _closed_minimum(parts[-1], law)
        parts[len(parts) - bool(closed) :] = [closed or law]
    if len(parts) > _FEW_PARTS and not gate.rows:
        parts = [
            ExtremeOfRows(law, len(places), largest) if len(places) > 1 else law
            for law, places in batched(parts)
        ]
    if len(parts) > _MOST_PARTS:
        raise Declined(f"the {op} has too many arguments")
    extreme = parts[0] if len(parts) == 1 else Extreme(parts, largest)
    with suppress(Declined):
        return Table.of(extreme)
    return extreme


def _closed_minimum(first: Law, second: Law) -> Law | None:
    if (
        isinstance(first, Member)
        and isinstance(second, Member)
        and first.literal
        and second.literal
    ):
        with suppress(Declined):
            rule = first.family.minimum
            return Member.of(rule(first.parameters, second.family.name, second.parameters))
    return None


def _sum(gate: Gate, frame: Frame) -> Law:
    """Discrete terms keep their own scaling, so that their atoms round as the circuit has them."""
    constant, shares = form_of(gate, frame, scaling=gate.continuous)
    if not frame.independent(*shares):
        raise Declined("the terms of a sum share a variable")

    def terms(term: Gate, share: Real) -> list[combining.Term]:
        if gate.rows or not term.rows:
            return [(single(share), law_of(term, frame))]
        if not frame.rows_independent(term):
            raise Declined("the rows share a variable")
        if not term.continuous:
            return _discrete_rows(term, share, frame)
        return combining.over_rows(share, law_of(term, frame), term.rows)

    each = (own for term, share in shares.items() for own in terms(term, share))
    return combining.sum_of(each, single(constant))


def _discrete_rows(template: Gate, share: Real, frame: Frame) -> list[combining.Term]:
    """A choice between two known numbers is a scaled Bernoulli variable."""
    constant, shares = form_of(template, frame)
    if len(shares) != 1:
        raise Declined("the sum over a plate has no closed form")
    ((row, scale),) = shares.items()
    if row.op == "mixture" and frame.open_args(row) == [row.args[0]]:
        first, second = map(frame.value, row.args[1:])
        constant, scale = constant + scale * second, scale * (first - second)
        law: Law = Member(
            families.get("bernoulli"), [np.exp(events.chances(row.args[0], frame)[0])]
        )
    else:
        law = law_of(row, frame)
    shift = single(row_sum(share * constant, template.rows))
    terms = combining.over_rows(share * scale, law, template.rows)
    return [*terms, (1.0, Point(shift))] if np.any(shift) else terms


def _product(gate: Gate, frame: Frame) -> Law:
    """Nested products are read as one, in which a repeated factor is a power."""
    if gate.op == "plate":
        logs = gates.plate("add", gate.data.rows, make("ln", gate.args[0]))
        return maps.rising("exp", law_of(logs, frame))
    powers = {gate: 1}
    for part in reversed(walk([gate], children=lambda g: g.args if _is_product(g, frame) else ())):
        if _is_product(part, frame):
            power = powers.pop(part)
            for arg in part.args:
                powers[arg] = powers.get(arg, 0) + power
    scale = 1.0
    for part in [part for part in powers if frame.fixed(part)]:
        scale = scale * frame.value(part) ** float(powers.pop(part))
    if not frame.independent(*powers):
        raise Declined(_SHARED)
    factors = (maps.power(law_of(part, frame), float(power)) for part, power in powers.items())
    return maps.affine(combining.product_of(factors), scale, 0.0)


def _is_product(gate: Gate, frame: Frame) -> bool:
    return gate.op == "mul" and not frame.fixed(gate)
