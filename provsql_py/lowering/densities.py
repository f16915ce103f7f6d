"""A family's log density and log interval on the tape, minus infinity outside its domains."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.errors import Declined
from provsql_py.families import TRUNCATED, Family
from provsql_py.tape.tracer import Tracer, size_of

_SUM_TOLERANCE = 1e-9


def is_traced(value: Any) -> bool:
    """Whether a value, or an entry of a vector held as a list, depends on the coordinates."""
    return any(map(is_traced, value)) if type(value) is list else type(value) is Tracer


def all_of(truths: Sequence[Any]) -> Any:
    """The conjunction of traced and plain truth values."""
    result: Any = np.True_
    for truth in truths:
        result = result & truth if type(truth) is Tracer else truth & result
    return result


def in_domain(family: Family, parameters: Sequence[Any]) -> Any:
    """Where the parameters are valid. What the tape knows to hold costs nothing."""
    truths = []
    for (_, domain, is_vector), parameter in zip(family.parameters, parameters, strict=True):
        for value in parameter if type(parameter) is list else [parameter]:
            if type(value) is not Tracer:
                truths.append(is_vector or domain.contains(np.asarray(value, float)))
                continue
            if domain.lo > -inf:
                truths.append(value > domain.lo if domain.least > domain.lo else value >= domain.lo)
            if domain.hi < inf:
                truths.append(
                    value < domain.hi if domain.greatest < domain.hi else value <= domain.hi
                )
            if domain.integer:
                truths.append(np.floor(value) == value)
    if family.name == "categorical" and is_traced(parameters[0]):
        truths.append(abs(sum(parameters[0]) - 1.0) <= _SUM_TOLERANCE)
    return all_of(truths)


def formula(family: Family, x: Any, parameters: Sequence[Any]) -> Any:
    """The log density inside the support, for valid parameters."""
    if family.name == "categorical" and not is_traced(x):
        chances, outcomes = parameters
        if type(chances) is list and type(outcomes) is np.ndarray and outcomes.ndim == 1:
            hits = np.equal.outer(np.atleast_1d(x), outcomes)
            if (hits.sum(axis=1) == 1).all() and all(size_of(one) == 1 for one in chances):
                return tape.gather(np.log(tape.concatenate(chances)), hits.argmax(axis=1))
    with np.errstate(all="ignore"):
        # Python's own floats raise where numpy's give an infinity.
        return family.formula(*(np.float64(v) if type(v) is float else v for v in (x, *parameters)))


def log_density(family: Family, x: Any, parameters: Sequence[Any]) -> tuple[Any, Any]:
    """The log density, and where it is not minus infinity instead.

    Declines where the family has no formula that can be traced.
    """
    is_table = any(parameter.vector for parameter in family.parameters)
    if family.name.removeprefix(TRUNCATED) == "hypergeometric":
        raise Declined("the parameters of hypergeometric constrain each other")
    if is_table and (family.name != "categorical" or is_traced(parameters[1])):
        raise Declined(f"{family.name} has no formula that can be traced")
    truths = [in_domain(family, parameters)]
    if not is_table:
        low, high = family.support(*parameters)
        truths += [x >= low if _is_bound(low) else True, x <= high if _is_bound(high) else True]
        if family.discrete:
            truths.append(np.floor(x) == x)
    return formula(family, x, parameters), all_of(truths)


def _is_bound(end: Any) -> bool:
    return type(end) is not float or abs(end) < inf


def log_interval(family: Family, low: Any, high: Any, parameters: Sequence[Any]) -> tuple[Any, Any]:
    """ln P(low <= X <= high), and where it is not minus infinity instead.

    With F and S the two tails, P = F(high)·S(low) − F(low)·S(high), which cancels in neither tail.
    """
    if any(parameter.vector for parameter in family.parameters):
        raise Declined(f"{family.name} has no formula that can be traced")
    if family.discrete:
        low, high = np.ceil(low) - 1, np.floor(high)
    least, greatest = family.support(*parameters)
    cuts_below = low >= least if family.discrete else low > least
    cuts_above = high < greatest
    reaches = high >= least if family.discrete else high > least
    possible = all_of([in_domain(family, parameters), low < high, low < greatest, reaches])

    def tail(function: Any, x: Any, cuts: Any, otherwise: float) -> Any:
        if type(cuts) is not Tracer and not np.any(cuts):
            return otherwise
        if type(cuts) is not Tracer and type(x) is np.ndarray:
            x = np.where(cuts, x, np.broadcast_to(x, np.shape(cuts))[np.argmax(cuts)])
        return tape.where(cuts, function(x, *parameters), otherwise)

    with np.errstate(all="ignore"):
        whole = tail(family.formula_log_sf, low, cuts_below, 0.0)
        whole = whole + tail(family.formula_log_cdf, high, cuts_above, 0.0)
        both = all_of([cuts_below, cuts_above])
        if type(both) is not Tracer and not np.any(both):
            return whole, possible
        excess = tail(family.formula_log_cdf, low, both, 0.0)
        excess = excess + tail(family.formula_log_sf, high, both, 0.0)
        return whole + tape.where(both, np.log(-np.expm1(excess - whole)), 0.0), possible
