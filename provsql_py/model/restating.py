"""Equivalent ways to state an event, in which each row's leaf is observed or censored directly.

As written, these events would leave a latent variable in every row.
"""

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import is_random, rewrite, take
from provsql_py.model.impossibility import impossible

_MOST_TERMS = 1000


def restate(event: Gate) -> list[Gate] | None:
    """Simpler events that together say the same, row by row; None if there are none."""
    if event.op == "not" and event.args[0].op == "plate" and event.args[0].data.op == "plus":
        return [make("not", *event.args[0].args)]
    is_conjunction = event.op in ("times", "fitted") or (
        event.op == "plate" and event.data.op == "times"
    )
    if (
        event.flags & gates.PLATE
        and not is_conjunction
        and (plain := _spelt_out(event)) is not event
    ):
        return [plain]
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


def _spelt_out(event: Gate) -> Gate:
    """The event with a gate for each row of some aggregates, so that the rules for gates apply.

    Those are an observed continuous total, and a total or an `or_agg` of leaves of uncertain laws.
    """
    is_density = event.op == "observe" and event.args[0].continuous

    def change(_: Gate, gate: Gate) -> Gate:
        if (
            gate.op != "plate"
            or gate.data.op not in ("add", "plus")
            or gate.data.rows > _MOST_TERMS
        ):
            return gate
        leaf = laws.coin_of(gate.args[0]) or gate.args[0]
        if is_density or (
            leaf.op == "rv" and leaf.data.discrete and any(map(is_random, leaf.args))
        ):
            return make(gate.data.op, *(take(gate.args, row)[0] for row in range(gate.data.rows)))
        return gate

    return rewrite([event], change, lambda gate: gate.flags & gates.PLATE and gate.op != "rv")[0]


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
