"""Supports, by interval arithmetic narrowed by conditions. Nothing here draws."""

from contextlib import suppress

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import leaves
from provsql_py.errors import Declined
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question
from provsql_py.model.conditioning import strip_names
from provsql_py.readouts import answers, effort, elimination
from provsql_py.readouts.laws.numbers import quietly
from provsql_py.readouts.rules import building, kinds
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.linear import merged
from provsql_py.readouts.rules.ranges import Range, range_of
from provsql_py.readouts.rules.switches import switches
from provsql_py.readouts.views import View, within

_NUMBERS = 1e6
_MANY_VARIABLES = 500
_MOST_CONDITIONS = 50


def of_question(question: Question, place: int = 0) -> tuple[float, float]:
    """An interval that holds one of a question's gates."""
    if plain := answers.plain_law(question, question.gates[place]):
        low, high = plain[0].support(*plain[1])
        return float(low) + 0.0, float(high) + 0.0
    if not question.sampled:
        with suppress(Declined):
            within(View([question.gates[place]], question.condition), lambda _: None)
        with suppress(Declined):
            return of_gate(question.gates[place], [question.condition])
    with suppress(Declined):
        law = elimination.law(question, question.gates[place])
        return float(law.low), float(law.high)
    return under(question.targets[place], question.posterior)


def under(target: Gate, posterior: Posterior) -> tuple[float, float]:
    """The same from the priors and the evidence's conditions alone, without any inference."""
    likelihood = posterior.likelihood
    (gate,) = likelihood.recoveries.apply(likelihood.pins.apply(strip_names([target])))
    return of_gate(gate, [term.condition for term in likelihood.terms if term.condition])


@quietly
def of_gate(gate: Gate, conditions: list[Gate]) -> tuple[float, float]:
    """An interval that holds a gate wherever the conditions hold."""
    conditions = [c for c in conditions if c is not gates.ONE and not c.rows][:_MOST_CONDITIONS]
    frame = Frame.over([gate, *conditions])
    with effort.allowing(_NUMBERS, 0):
        known: dict[Gate, Range] = {}
        for condition in conditions:
            with suppress(Declined):
                _narrow(condition, gate, known, frame)
        candidates = [range_of(gate, frame, dict(known))]
        if gate.kind != EVENT:
            candidates.append(range_of(merged(gate, frame), frame, dict(known)))
        with suppress(Declined):
            view = View([gate], gates.ONE)
            law = building.law_of(view.roots[0], view.frame)
            candidates.append((law.low, law.high))
    lows, highs = np.array([[np.min(low), np.max(high)] for low, high in candidates]).T
    low, high = np.fmax.reduce(lows, initial=-np.inf), np.fmin.reduce(highs, initial=np.inf)
    return float(low) + 0.0, float(high) + 0.0


def _narrow(condition: Gate, target: Gate, known: dict[Gate, Range], frame: Frame) -> None:
    """For a condition on one quantity, the hull of the cells of that in which it can hold."""
    variables = leaves([condition])
    for subject in dict.fromkeys([target, *variables[: 8 * (len(variables) < _MANY_VARIABLES)]]):
        if (
            subject.rows
            or frame.fixed(subject)
            or frame.dependence.without(subject).scope(condition)
        ):
            continue
        low, high = range_of(subject, frame, dict(known))
        edges = np.unique(
            np.clip([low, high, *switches([condition], subject, (low, high), frame)], low, high)
        )
        starts = np.append(low, np.nextafter(edges[:-1], np.inf))
        if not subject.continuous and kinds.is_whole(subject, frame):
            starts, edges = np.ceil(starts), np.floor(edges)
        inside = np.clip(starts, -1e150, 1e150) / 2 + np.clip(edges, -1e150, 1e150) / 2
        holds = (frame.given(subject, inside[:, None]).value(condition)[:, 0] == 1) & (
            starts <= edges
        )
        if subject.continuous:
            starts = np.where(np.abs(starts) < 1e-320, 0.0, starts)
        if holds.any():
            known[subject] = _tidy(starts[holds].min(), subject), _tidy(edges[holds].max(), subject)


def _tidy(end: float, subject: Gate) -> float:
    """An open end of a continuous variable is one double off the bound that was written."""
    rounded = float(f"{end:.15g}")
    return np.float64(
        rounded if subject.continuous and abs(rounded - end) <= 2 * np.spacing(abs(end)) else end
    )


def certain(question: Question, event: Gate) -> bool | None:
    """Whether an event surely holds or surely fails, where that can be seen from ranges."""
    if event.op in ("eq", "ne"):
        with suppress(Declined):
            if kinds.is_atomless(gates.make("sub", *event.args), Frame.over([event])):
                return event.op == "ne"
    if not question.sampled:
        low, high = 0.0, 1.0
        with suppress(Declined):
            low, high = of_gate(event, [question.condition])
    elif [event] == question.gates:
        terms = question.posterior.likelihood.terms
        if any(term.condition is question.targets[0] for term in terms):
            return True
        low, high = under(question.targets[0], question.posterior)
    else:
        return None
    return bool(low) if low == high else None
