"""Comparisons and choices. A traced truth value is 0 or 1; known bounds decide some at once."""

from math import inf
from typing import Any

import numpy as np

from provsql_py.tape.functions import bounds_of, primitive
from provsql_py.tape.graph import Bounds
from provsql_py.tape.tracer import RULES, Tracer, constant, resized, rule, size_of

TRUTH = Bounds(0.0, 1.0)


def _always_below(left: Any, right: Any, *, strictly: bool) -> bool:
    if type(left) is Tracer and type(right) is Tracer:
        left, right = left - right, 0.0
    lower, upper = bounds_of(left), bounds_of(right)
    if lower.high == upper.low:
        return (
            not strictly or lower.open or upper.open or (type(left) is Tracer and upper.low == inf)
        )
    return lower.high < upper.low


def _known(truth: bool, size: int) -> Any:
    return np.bool_(truth) if size == 1 else np.full(size, truth)


def _compare(left: Any, right: Any, *, strictly: bool) -> Any:
    if _always_below(left, right, strictly=strictly):
        return _known(True, size_of(left, right))
    if _always_below(right, left, strictly=not strictly):
        return _known(False, size_of(left, right))
    return primitive("less" if strictly else "less_equal", left, right, bounds=TRUTH)


@rule("equal")
def equal(left: Any, right: Any) -> Any:
    if _always_below(left, right, strictly=True) or _always_below(right, left, strictly=True):
        return _known(False, size_of(left, right))
    return primitive("equal", left, right, bounds=TRUTH)


@rule("logical_not", "invert")
def negation(truth: Any) -> Any:
    return 1.0 - truth if type(truth) is Tracer else np.logical_not(truth)


@rule("logical_and", "bitwise_and")
def conjunction(left: Any, right: Any) -> Any:
    both = left * right
    return both if type(both) is Tracer else np.not_equal(both, 0)


@rule("maximum")
def maximum(left: Any, right: Any) -> Any:
    for low, high in ((left, right), (right, left)):
        if _always_below(low, high, strictly=False):
            return resized(high, size_of(left, right))
    first, second = bounds_of(left), bounds_of(right)
    bounds = Bounds(max(first.low, second.low), max(first.high, second.high))
    return primitive("maximum", left, right, bounds=bounds)


@rule("where")
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As `np.where`. The branch not taken may be NaN, in value and in gradient."""
    size = size_of(condition, chosen, otherwise)
    if type(condition) is not Tracer:
        condition = constant(condition)
        if type(condition) is float:
            return resized(chosen if condition else otherwise, size)
        if type(chosen) is not Tracer and type(otherwise) is not Tracer:
            return np.where(condition, chosen, otherwise)
    first, second = bounds_of(chosen), bounds_of(otherwise)
    bounds = Bounds(
        min(first.low, second.low), max(first.high, second.high), first.open and second.open
    )
    return primitive("where", condition, chosen, otherwise, bounds=bounds)


def guard(condition: Any) -> Any:
    """A term for a log density: 0 if the condition holds in every row, else −∞."""
    failures = RULES["sum"](negation(condition))
    return where(failures == 0, 0.0, -inf)


RULES.update(
    less=lambda left, right: _compare(left, right, strictly=True),
    less_equal=lambda left, right: _compare(left, right, strictly=False),
    greater=lambda left, right: _compare(right, left, strictly=True),
    greater_equal=lambda left, right: _compare(right, left, strictly=False),
    not_equal=lambda left, right: negation(equal(left, right)),
    logical_or=lambda left, right: negation(conjunction(negation(left), negation(right))),
    minimum=lambda left, right: -maximum(-1.0 * left, -1.0 * right),
    clip=lambda value, low, high: np.minimum(np.maximum(value, low), high),
    isfinite=lambda value: (value > -inf) & (value < inf),
    isnan=lambda value: negation(primitive("equal", value, value, bounds=TRUTH)),
)
RULES["bitwise_or"] = RULES["logical_or"]
