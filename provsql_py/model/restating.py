"""Equivalent ways to state an event, in which each row's leaf is observed or censored directly.

As written, these events would leave a latent variable in every row.
"""

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import take
from provsql_py.model.impossibility import impossible


def restate(event: Gate) -> list[Gate] | None:
    """Simpler events that together say the same, row by row; None if there are none."""
    if event.op == "observe":
        x, datum, weight = event.args
        is_derived = x.op != "rv" and x.flags & gates.RANDOM
        if not is_derived or x.continuous or weight is not gates.UNIT:
            return None
        return _discrete_observation(event, x, datum)
    if event.op in ("lt", "le") and event.args[0].op == "abs":
        (x,), bound = event.args[0].args, event.args[1]
        if x.rows == event.rows and bound.op == "value":
            return [make(event.op, x, bound), make(event.op, make("neg", bound), x)]
    if (
        event.op == "ne"
        and event.args[0].op == "rv"
        and event.args[1] in (gates.NOUGHT, gates.UNIT)
    ):
        x, excluded = event.args
        if x.data.name == "bernoulli":
            return [make("eq", x, make("sub", gates.UNIT, excluded))]
        if excluded is gates.NOUGHT and x.data.discrete and laws.is_nonnegative(x):
            return [make("gt", x, excluded)]
    return None


def _discrete_observation(event: Gate, x: Gate, datum: Gate) -> list[Gate] | None:
    if x.op == "mixture" and x.args[1].op == x.args[2].op == "value":
        condition, first, second = x.args
        return _by_row(
            event,
            (datum.number == first.number, condition),
            (datum.number == second.number, make("not", condition)),
        )
    if x.op not in ("least", "greatest", "mul", "div") or len(x.args) != 2:
        return None
    inner, other = x.args[:: -1 if x.args[0].op == "value" and x.op != "div" else 1]
    if x.op == "mul" and other.op != "value":
        coin, count = x.args[:: 1 if _is_bernoulli(x.args[0]) else -1]
        if not _is_bernoulli(coin):
            return None
        inflated = make("mixture", make("eq", coin, gates.UNIT), count, gates.NOUGHT)
        return [make("eq", inflated, datum)]
    if other.op != "value":
        return None
    if x.op in ("least", "greatest"):
        inside, beyond = (np.less, "ge") if x.op == "least" else (np.greater, "le")
        return _by_row(
            event,
            (inside(datum.number, other.number), make("eq", inner, datum)),
            (datum.number == other.number, make(beyond, inner, datum)),
        )
    if not laws.is_whole_leaf(inner) or not np.all(other.number):
        return None
    whole = gates.value(np.round(make("div" if x.op == "mul" else "mul", datum, other).number))
    return _by_row(
        event, (make(x.op, whole, other).number == datum.number, make("eq", inner, whole))
    )


def _is_bernoulli(gate: Gate) -> bool:
    return gate.op == "rv" and gate.data.name == "bernoulli"


def _by_row(event: Gate, *cases: tuple[np.ndarray | bool, Gate]) -> list[Gate] | None:
    """Each case's event at the rows where it applies, unless two do in one row."""
    masks = [np.broadcast_to(mask, event.rows or 1) for mask, _ in cases]
    counts = np.sum(masks, axis=0)
    if not counts.all():
        raise impossible(event, int(counts.argmin()))
    if counts.max() > 1:
        return None
    return [
        stated if mask.all() else take([stated], np.flatnonzero(mask))[0]
        for mask, (_, stated) in zip(masks, cases, strict=True)
        if mask.any()
    ]
