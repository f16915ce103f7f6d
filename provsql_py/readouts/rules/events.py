"""The probability of an event, with that of its complement, both as logs."""

import math
from contextlib import suppress
from functools import reduce

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT, MIRRORED, ORDERINGS
from provsql_py.circuit.walking import rewrite, walk
from provsql_py.errors import Declined
from provsql_py.model.evaluation import UNKNOWN
from provsql_py.readouts import effort
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.log_odds import comparable
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import (
    Real,
    Tails,
    all_of,
    before,
    in_all_rows,
    in_logs,
    normalised,
    padded,
)
from provsql_py.readouts.rules import building
from provsql_py.readouts.rules.combining import pivot_order
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.linear import form_of, times
from provsql_py.readouts.rules.maps import LOG_NEGLIGIBLE
from provsql_py.readouts.rules.pivots import by_rule_or_pivot, is_sole, with_pivot
from provsql_py.readouts.rules.switches import is_comparison, switches

_CONNECTIVES = ("times", "plus", "not")


def chances(event: Gate, frame: Frame) -> Tails:
    """log P(event) and log P(not event), for each row by itself; NaN where it has no value."""
    if frame.fixed(event):
        truth = np.where((value := frame.value(event)) == UNKNOWN, np.nan, value)
        return np.log(truth), np.log(1 - truth)
    return by_rule_or_pivot(event, frame, _by_rule, _by_pivot)


def _by_rule(event: Gate, frame: Frame) -> Tails:
    op = event.data.op if event.op == "plate" else event.op
    if op == "not":
        return chances(event.args[0], frame)[::-1]
    if is_comparison(event):
        return _comparison("eq" if op == "observe" else op, event.args[0], event.args[1], frame)
    if op not in ("times", "plus"):
        raise Declined(f"no rule gives the probability of this {op}")
    step = 1 if op == "times" else -1  # "any" is "not none"
    if event.op == "plate":
        if not frame.rows_independent(*event.args):
            raise Declined("the rows share a variable")
        return in_all_rows(chances(event.args[0], frame)[::step], event.data.rows)[::step]
    groups = frame.groups(frame.operands(event))
    if len(groups) == 1 and len(groups[0]) > 1:
        raise Declined("the parts of an event share a variable")
    parts = [chances(make(op, *group), frame)[::step] for group in groups]
    holds, fails = all_of(parts)
    # One part that surely fails decides, even where another has no value.
    decided = reduce(np.logical_or, (part[0] == -np.inf for part in parts))
    holds, fails = np.where(decided, -np.inf, holds), np.where(decided, 0.0, fails)
    return (holds, fails) if op == "times" else (fails, holds)


def _comparison(op: str, left: Gate, right: Gate, frame: Frame) -> Tails:
    if frame.fixed(left):
        op, left, right = MIRRORED[op], right, left
    if frame.fixed(right):
        return building.law_of(left, frame).compare(op, frame.value(right))
    if frame.independent(left, right):
        with suppress(Declined):
            with effort.without_dimensions():
                laws = building.law_of(left, frame), building.law_of(right, frame)
            return _between(op, *laws, frame)
    return building.law_of(make("sub", left, right), frame).compare(op, np.float64(0))


def _between(op: str, left: Law, right: Law, frame: Frame) -> Tails:
    """Two independent variables. The one with atoms, or else the narrower, is integrated over."""
    if op not in ORDERINGS and (left.continuous or right.continuous):
        return (-np.inf, 0.0) if op == "eq" else (0.0, -np.inf)
    if isinstance(left, Member) and isinstance(right, Member) and left.continuous:
        if left.family.name == right.family.name == "normal":
            raise Declined("the difference has a closed form")
        if left.literal and right.literal and right.continuous:
            with suppress(Declined):
                tails = normalised(_log_greater(left, right), _log_greater(right, left))
                return tails if op in ("gt", "ge") else tails[::-1]
    left, right = comparable([left, right])
    if pivot_order("add", left) < pivot_order("add", right):
        op, left, right = MIRRORED[op], right, left
    results = right.integrate(
        lambda x: in_logs(*left.compare(op, x)),
        np.broadcast_shapes(frame.shape, left.shape),
        left.corners(),
    )
    return normalised(*(result.logarithm for result in results))


def _log_greater(first: Member, second: Member) -> float:
    rule = first.family.log_probability_greater
    return rule(first.parameters, second.family.name, second.parameters)


def _by_pivot(event: Gate, frame: Frame) -> Tails:
    event = _on_one_subject(event, frame)
    if frame.fixed(event):
        return chances(event, frame)

    def attempt(pivot: Gate) -> Tails:
        sole = pivot.kind != EVENT and is_sole(pivot, [event], frame)
        effort.require_dimensions(pivot.continuous and not sole)
        law = building.law_of(pivot, frame)
        if sole:
            with suppress(Declined):
                return _by_cells(event, pivot, law, frame)
        breaks = [] if law.discrete else switches([event], pivot, (law.low, law.high), frame)
        results = law.integrate(
            lambda values: in_logs(*chances(event, frame.given(pivot, values))),
            frame.shape_for([event]),
            breaks,
        )
        tails = [result.logarithm for result in results]
        if not law.discrete and len(frame.shape) == 1 and np.min(tails) == -np.inf:
            raise Declined("quadrature met no value at which the event is uncertain")
        return normalised(*tails)

    return with_pivot([event], frame, attempt)


def _by_cells(event: Gate, pivot: Gate, law: Law, frame: Frame) -> Tails:
    """An event on one variable holds on some intervals of it, whose masses are exact."""
    shape = np.broadcast_shapes(frame.shape_for([event]), law.shape)
    places = switches([event], pivot, (law.low, law.high), frame)
    if law.continuous and not any(map(np.ndim, places)):
        places = list(set(places).difference(before(np.array(places))))
    columns = np.broadcast_arrays(padded(-np.inf, len(shape)), *places, np.inf)
    edges = np.sort(np.stack(columns), axis=0)
    effort.spend(
        len(edges) * math.prod(shape) * max(gate.rows or 1 for gate in frame.open_gates([event]))
    )
    low, high = edges[:-1], edges[1:]
    first, last = np.fmax(low, before(law.low)), np.fmin(high, law.high)
    inside = np.clip(first, -1e150, 1e150) / 2 + np.clip(last, -1e150, 1e150) / 2
    inside = np.where(inside > first, inside, last)
    masses = law.log_between(low, high)
    holds, fails = chances(event, frame.given(pivot, inside))
    undefined = np.isnan(holds + fails)
    if np.any(undefined & (masses > LOG_NEGLIGIBLE)):
        raise Declined("an argument can be outside its function's domain")
    return normalised(
        *(np.logaddexp.reduce(np.where(undefined, -np.inf, masses + own)) for own in (holds, fails))
    )


def _on_one_subject(event: Gate, frame: Frame) -> Gate:
    """Write comparisons whose sides differ by multiples of one sum as bounds on that sum."""
    order = walk([event], frame.scope, lambda gate: gate.args if gate.op in _CONNECTIVES else ())
    comparisons = [gate for gate in order if gate.op not in _CONNECTIVES]
    if len(comparisons) < 2 or not all(
        gate.op in MIRRORED and not gate.rows for gate in comparisons
    ):
        return event
    if all(len(frame.open_args(gate)) == 1 and gate.args[0].op == "rv" for gate in comparisons):
        return event
    subjects: dict[tuple[tuple[Gate, Real], ...], list[tuple[Gate, Real, Real]]] = {}
    for gate in comparisons:
        constant, terms = form_of(make("sub", *gate.args), frame)
        if np.ndim(constant) or any(np.ndim(share) or term.rows for term, share in terms.items()):
            return event
        if len(terms) > 1:
            ordered = sorted(terms, key=frame.rank)
            lead = terms[ordered[0]]
            key = tuple((term, terms[term] / lead) for term in ordered)
            subjects.setdefault(key, []).append((gate, lead, constant))
    replaced = {}
    for key, members in subjects.items():
        subject = make("add", *(times(share, term) for term, share in key))
        if len(members) > 1 and (subject.continuous or all(abs(m[1]) == 1 for m in members)):
            for gate, lead, constant in members:
                op = gate.op if lead > 0 else MIRRORED[gate.op]
                replaced[gate] = make(op, subject, gates.value(-constant / lead))
    return rewrite([event], replaced.get, set(order).__contains__)[0] if replaced else event
