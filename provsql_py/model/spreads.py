"""Continuous leaves whose spread can be exactly zero, which gives them an atom at their centre.

No density describes such a leaf, so it is stated as the mixture that it is.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import is_random, outermost_leaves, rewrite, take, walk
from provsql_py.circuit.writing import sketch
from provsql_py.errors import Unsupported
from provsql_py.model.simulation import Simulation
from provsql_py.model.variables import distinct, width

if TYPE_CHECKING:
    from provsql_py.families.base import Family

POSITIVE = ("exp", "sigmoid", "normal_cdf")
_CHOOSING = ("mixture", "element", "vector", "greatest", "least")
_PROBED_ROWS = 32


def is_never_zero(root: Gate) -> Any:
    """Whether zero plainly has no probability, in each row or in all of them."""
    if (root.op == "rv" and root.continuous) or root.op in POSITIVE:
        return True
    smooth: dict[Gate, Any] = {}  # without atoms
    nonzero: dict[Gate, Any] = {}
    own: Any
    safe: Any
    for gate in walk([root], children=_operands):
        op, args = gate.op, _operands(gate)
        none_zero = reduce(np.logical_and, (nonzero[arg] for arg in args), True)
        some_smooth = reduce(np.logical_or, (smooth[arg] for arg in args), False)
        if op in ("value", "array"):
            own, safe = False, gate.number != 0 if op == "value" else np.all(gate.number)
        elif op == "rv":
            own, safe = gate.continuous, gate.continuous or not _may_give_zero(gate)
        elif op in _CHOOSING:
            own = reduce(np.logical_and, (smooth[arg] for arg in args))
            safe = none_zero | (op == "greatest" and _has_positive(args, nonzero))
        elif op in ("add", "sub"):
            is_sum = op == "add" and laws.is_nonnegative(gate)
            own, safe = some_smooth, is_sum and _has_positive(args, nonzero)
        elif op == "plate":
            own, safe = np.all(some_smooth), gate.data.op == "mul" and np.all(none_zero)
        elif op in ("mul", "div", "pow"):
            own, safe = some_smooth & none_zero, nonzero[args[0]] if op != "mul" else none_zero
        else:
            own, safe = some_smooth, op in POSITIVE or (op not in ("ln", "logit") and none_zero)
        smooth[gate], nonzero[gate] = own, own | safe
    return nonzero[root]


def _operands(gate: Gate) -> Sequence[Gate]:
    """The arguments from which a gate takes its value, as opposed to those that choose one."""
    if gate.op == "rv":
        return ()
    return gate.args[:1] if gate.op == "element" else gate.args[gate.op == "mixture" :]


def _has_positive(terms: Sequence[Gate], nonzero: dict[Gate, Any]) -> Any:
    return reduce(np.logical_or, (nonzero[t] for t in terms if laws.is_nonnegative(t)), False)


def _may_give_zero(leaf: Gate) -> bool:
    if not laws.is_whole_leaf(leaf):
        return not np.all(is_never_zero(leaf.args[1]))
    return not np.min(leaf.data.support(*laws.literals(leaf.args))[0]) > 0


@cache  # bounded by the families
def _spread_slot(family: "Family") -> int | None:
    """The parameter that widens a law which can shrink to a point."""
    if family.name.startswith(families.TRUNCATED):
        family = family.base  # type: ignore[attr-defined]
    has_one = family.location_scale or family.name.startswith(("half_", "lognormal", "uniform"))
    return len(family.parameters) - 1 if has_one else None


def _spread(leaf: Gate, slot: int) -> Gate:
    if leaf.data.name.endswith("uniform") and leaf.args[0] is not gates.NOUGHT:
        return make("sub", leaf.args[1], leaf.args[0])
    return leaf.args[slot]


def _parts(leaf: Gate) -> tuple[Gate, Gate, int]:
    """The centre of such a leaf, its spread, and the slot."""
    name, slot = leaf.data.name, _spread_slot(leaf.data)
    assert slot is not None
    centre = gates.NOUGHT if "half_" in name else leaf.args[slot - 1]
    return make("exp", centre) if "lognormal" in name else centre, _spread(leaf, slot), slot


def may_collapse(leaf: Gate, pinned: bool = True) -> bool:
    """Whether a leaf's spread may be zero with some probability.

    Constructors let no literal zero through, so a column is read only if data were `pinned` in it.
    """
    slot = _spread_slot(leaf.data)
    if slot is None or not (pinned or leaf.args[slot].flags or _has_random_start(leaf)):
        return False
    spread = _spread(leaf, slot)
    if spread.op == "value" and not spread.rows:
        return spread is gates.NOUGHT
    return not np.all(is_never_zero(spread))


def _has_random_start(leaf: Gate) -> bool:
    return leaf.data.name.endswith("uniform") and bool(leaf.args[0].flags)


def as_mixture(leaf: Gate) -> Gate:
    """A leaf that may collapse, as a choice between its centre and a leaf that cannot."""
    centre, spread, slot = _parts(leaf)
    is_zero, parameters = make("eq", spread, gates.NOUGHT), list(leaf.args)
    if parameters[slot] is spread and np.all(is_never_zero(slab := _switched_on(spread))):
        parameters[slot] = slab  # a law that does not depend on the switch lets it be summed out
    else:
        wider = make("add", parameters[slot], gates.UNIT)
        parameters[slot] = make("mixture", is_zero, wider, parameters[slot])
    return make("mixture", is_zero, centre, gates.leaf(leaf.data, parameters, leaf.identity))


def log_density(leaf: Gate, datum: Gate) -> Gate:
    """At a datum away from the atom, without dividing by a spread of zero."""
    if not may_collapse(leaf) or (choice := as_mixture(leaf)).op != "mixture":
        return laws.log_density(leaf.data, datum, leaf.args)
    is_zero, _, wide = choice.args
    log = laws.log_density(leaf.data, datum, wide.args)
    return make("mixture", is_zero, gates.MINUS_INFINITY, log)


def _switched_on(spread: Gate) -> Gate:
    """What a spread is when it is not zero."""
    if spread.op == "mixture" and gates.NOUGHT in spread.args:
        return spread.args[2 if spread.args[1] is gates.NOUGHT else 1]
    factors = spread.args if spread.op == "mul" else (spread,)
    kept = [each for each in factors if each.op != "rv" or each.data.name != "bernoulli"]
    return make("mul", *kept) if kept else gates.UNIT


def atom_rows(observation: Gate) -> tuple[np.ndarray, Gate]:
    """The rows in which a leaf that may collapse is observed at its atom, and the event that it did.

    A probability outweighs any density, so there the spread is zero. In the other rows it is not.
    """
    leaf, datum, _ = observation.args
    centre, spread, _ = _parts(leaf)
    rows = np.flatnonzero(~np.broadcast_to(is_never_zero(spread), width(observation)))
    if is_random(spread) and not spread.rows and _is_out_of_reach(centre, datum):
        return rows[:0], gates.ONE
    centre, datum = rewrite(take([centre, datum], rows), _without_zero_products, is_random)
    if centre.op != "value":
        raise Unsupported(
            f"cannot observe {sketch(take([leaf], int(rows[0]))[0])}: its spread can be exactly "
            "zero, and then it equals its centre, which is random, so the datum has no one density",
            hint="Keep the spread above zero, as in greatest(spread, 0.001).",
        )
    hits = np.broadcast_to(centre.number == datum.number, len(rows))
    return rows[hits], make("eq", spread, gates.NOUGHT)


def _without_zero_products(_: Gate, gate: Gate) -> Gate:
    literals = (arg.number for arg in gate.args if arg.op == "value")
    return gates.NOUGHT if gate.op == "mul" and not all(map(np.any, literals)) else gate


def _is_out_of_reach(centre: Gate, datum: Gate) -> bool:
    """Whether no centres equal all data at once: the data lie outside the span of those tried."""
    if not datum.rows:
        return False
    ranked = np.argsort(datum.number)
    rows = ranked[np.unique(np.linspace(0, datum.rows - 1, _PROBED_ROWS).astype(int))]
    centre, datum = take([centre, datum], rows)
    inputs = distinct(outermost_leaves([centre]))
    if not all(leaf.continuous for leaf in inputs) and centre.rows:
        return False
    rng, count = np.random.default_rng(0), 2 * _PROBED_ROWS
    values = {leaf: rng.uniform(0.1, 0.9, (count, width(leaf))) for leaf in inputs}
    (tried,) = Simulation([centre], inputs).run(count, values=values)
    tried = np.broadcast_to(tried, (count, len(rows)))
    if not np.isfinite(tried).all():
        return False
    span, gaps = (tried - tried[0]).T, datum.number - tried[0]
    left = gaps - span @ np.linalg.lstsq(span, gaps, 1e-12)[0]
    return bool(np.abs(left).max() > 1e-9 * np.abs(gaps).max())
