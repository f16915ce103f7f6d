"""A comparison of two fresh leaves, such as two players' performances, in closed form."""

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.model.factors import Usage
from provsql_py.model.maps import Map, find_map
from provsql_py.model.sums import Recoveries, new_leaf


def contest(comparison: Gate, usage: Usage) -> tuple[Gate, Recoveries] | None:
    """The log probability of an ordering, and its two sides' laws given that it holds."""
    sides = comparison.args[:: 1 if comparison.op[0] == "g" else -1]
    greater, lesser = (find_map(side, comparison.rows, usage) for side in sides)
    if not (greater and lesser and greater.family is lesser.family):
        return None
    if greater.outer or lesser.outer or greater.family.name not in _RULES:
        return None
    if not all(laws.is_nonnegative(side.parameters[-1]) for side in (greater, lesser)):
        return None  # a parameter outside its domain must not hide in the formula
    log, high, low = _RULES[greater.family.name](greater, lesser)
    return log, greater.recover(high) + lesser.recover(low)


def _normals(greater: Map, lesser: Map) -> tuple[Gate, Gate, Gate]:
    """The margin is normal, and given the margin so is either side."""
    (mean, spread), (rival_mean, rival_spread) = greater.parameters, lesser.parameters
    lead = make("sub", mean, rival_mean)
    width = make("sqrt", make("add", *(make("mul", s, s) for s in (spread, rival_spread))))
    ends = gates.NOUGHT, gates.INFINITY
    margin = new_leaf("truncated_normal", lesser.leaf, lead, width, *ends)
    share = make("div", spread, width)
    centre = make("add", mean, make("mul", share, share, make("sub", margin, lead)))
    high = new_leaf("normal", greater.leaf, centre, make("mul", share, rival_spread))
    return laws.log_interval(greater.family, *ends, (lead, width)), high, make("sub", high, margin)


def _exponentials(greater: Map, lesser: Map) -> tuple[Gate, Gate, Gate]:
    """The first of two times has the sum of the rates, and the other starts afresh from there."""
    (slow,), (fast,) = greater.parameters, lesser.parameters
    rate = make("add", slow, fast)
    first = new_leaf("exponential", lesser.leaf, rate)
    later = make("add", first, new_leaf("exponential", greater.leaf, slow))
    return make("sub", make("ln", fast), make("ln", rate)), later, first


_RULES = {"normal": _normals, "exponential": _exponentials}
