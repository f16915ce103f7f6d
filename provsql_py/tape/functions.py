"""Elementwise functions of tracers, rewritten where that is faster or keeps the tails accurate."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from provsql_py.tape import arrays
from provsql_py.tape.graph import UNKNOWN, Bounds, Node
from provsql_py.tape.tracer import (
    RULES,
    Constant,
    Tracer,
    constant,
    greatest,
    is_zero,
    least,
    resized,
    rule,
    scale,
    size_of,
)

# How far a rule looks into its argument. It bounds the recursion on chains of any depth.
REWRITE_DEPTH = 4
_STIRLING = 1e5

POSITIVE = Bounds(0.0, inf, True)
NOT_NEGATIVE = Bounds(0.0, inf)
UNIT_INTERVAL = Bounds(0.0, 1.0, True)


def primitive(operation: str, *values: Any, bounds: Bounds = UNKNOWN, data: Any = None) -> Tracer:
    """The elementwise node for an operation on values, at least one of them a tracer."""
    traced = tuple([value for value in values if type(value) is Tracer])
    graph = traced[0].graph
    arguments = tuple(
        [each.node() if type(each) is Tracer else graph.constant(constant(each)) for each in values]
    )
    node = graph.node(operation, arguments, size_of(*arguments), data)
    if not node.operands:
        node.operands, node.bounds = traced, bounds
    return traced[0].of(node, size_of(*values))


def bounds_of(value: Any) -> Bounds:
    if type(value) is Tracer:
        return value.bounds()
    value = constant(value)
    return Bounds(least(value), greatest(value))


def only_term(value: Tracer) -> tuple[Node, Constant] | None:
    return next(iter(value.terms.items())) if len(value.terms) == 1 else None


def factor(value: Tracer) -> tuple[Constant, Tracer, Node | None]:
    """Write a value as coefficient × core, with the core's node if it is a single one.

    A complement such as 1 − expit(u) becomes expit(−u), which does not round to zero.
    """
    term = only_term(value)
    if term is None:
        return 1.0, value, None
    node, coefficient = term
    if is_zero(value.offset):
        return coefficient, value.of(node), node
    if node.operation in ("expit", "ndtr", "exp") and np.all(value.offset == -coefficient):
        if node.operation == "exp":
            core = RULES["expm1"](node.operands[0])
        else:
            core, coefficient = RULES[node.operation](-node.operands[0]), -coefficient
        return coefficient, core, core.node()
    return 1.0, value, None


def _bare(value: Tracer, operation: str) -> Tracer | None:
    """u, if the value is exactly operation(u)."""
    coefficient, _, node = factor(value)
    if node and node.operation == operation and type(coefficient) is float and coefficient == 1.0:
        return resized(node.operands[0], value.size)
    return None


def _before_gather(function: Callable[[Any], Any], value: Tracer, *, always: bool = False) -> Any:
    """f(v[index]) as f(v)[index] where v is the shorter; None where that does not apply."""
    term = only_term(value)
    if term is None or term[0].operation != "gather" or not term[0].operands:
        return None
    node, coefficient = term
    if size_of(coefficient, value.offset) > 1 or not (always or node.operands[0].size < node.size):
        return None
    inner = function(node.operands[0] * coefficient + value.offset)
    return resized(RULES["take"](inner, node.data), value.size)


def unary(operation: str, value: Any, bounds: Bounds = UNKNOWN) -> Any:
    if type(value) is not Tracer:
        return arrays.fold(operation, value)
    moved = _before_gather(partial(unary, operation, bounds=bounds), value)
    return primitive(operation, value, bounds=bounds) if moved is None else moved


for _name in ("expm1", "log_ndtr", "floor", "sign", "arctan"):
    RULES[_name] = partial(unary, _name)
RULES["ndtr"] = partial(unary, "ndtr", bounds=UNIT_INTERVAL)
RULES["negative"] = Tracer.__neg__
RULES["positive"] = lambda value: value
RULES["subtract"] = lambda left, right: left + -1.0 * right
RULES["ceil"] = lambda value: -unary("floor", -value)
RULES["log_expit"] = lambda value: -softplus(-value)
RULES["logit"] = lambda value: log(value) - log1p(-value)
RULES["logaddexp"] = partial(primitive, "logaddexp")


@rule("betaln")
def betaln(first: Any, second: Any) -> Any:
    if type(second) is not Tracer and size_of(second) == 1:
        return gammaln(second) - log_rising(first, second)
    return gammaln(first) + gammaln(second) - gammaln(first + second)


def log_rising(base: Any, count: Any) -> Any:
    """ln Γ(base + count) − ln Γ(base).

    That difference cancels for a large base, so around `_STIRLING` it fades into Stirling's series.
    """
    from scipy import special

    if type(count) is np.ndarray and size_of(base) == 1 < size_of(count):
        distinct, which = np.unique(count, return_inverse=True)
        if len(distinct) < len(count):
            return RULES["take"](log_rising(base, distinct), which)
    top, lead = base + count, 6 * (np.log(base) - np.log(_STIRLING))
    series = (base - 0.5) * np.log1p(count / base)
    series = series + count * (np.log(top) - 1 - 1 / (12 * base * top + 1))
    exact = special.gammaln(top) - special.gammaln(base)
    return special.expit(lead) * series + special.expit(-lead) * exact


def as_chance(value: Any) -> Any:
    """a / (a + b) of positive terms as expit(ln a − ln b), which keeps its digits near 1."""
    if type(value) is not Tracer:
        return value
    part, _, node = factor(value)
    if node and node.operation == "multiply" and len(node.operands) == 2:
        other, inverse = sorted(node.operands, key=lambda each: _is_inverse(factor(each)[2]))
        coefficient, _, node = factor(inverse)
        part = other * (part * coefficient)
    if node is None or not _is_inverse(node):
        return value
    rest = node.operands[0] - part
    if not (bounds_of(part).positive and bounds_of(rest).positive):
        return value
    return resized(expit(log(part) - log(rest)), value.size)


def _is_inverse(node: Node | None) -> bool:
    return node is not None and node.operation == "reciprocal" and bool(node.operands)


@rule("gammaln")
def gammaln(value: Any) -> Any:
    """It is slow, so for a scalar plus a column of counts it is taken once per distinct count."""
    if type(value) is Tracer and size_of(*value.terms, *value.terms.values()) < size_of(
        value.offset
    ):
        distinct, index = np.unique(value.offset, return_inverse=True)
        if len(distinct) < value.size:
            shorter = Tracer(value.graph, value.terms, constant(distinct), len(distinct))
            return RULES["take"](unary("gammaln", shorter), index)
    return unary("gammaln", value)


@rule("opaque")
def opaque(ufunc: np.ufunc, *values: Any) -> Tracer:
    """Any other ufunc. It is evaluated in batches, and has no gradient."""
    return primitive("opaque", *values, data=ufunc)


@rule("exp")
def exp(value: Any) -> Any:
    inner = _bare(value, "log") if type(value) is Tracer else None
    if inner is not None and inner.bounds().low >= 0:
        return inner
    if type(value) is Tracer and (shorter := _scaled_before_product(value)) is not None:
        result = primitive("exp", shorter, bounds=POSITIVE)
        result.node().operands = (value,)  # as written, its logarithm has sufficient statistics
        return result
    return unary("exp", value, POSITIVE)


def _scaled_before_product(value: Tracer) -> Tracer | None:
    """s·(M·v) as M·(s·v), which spares a pass over the rows."""
    coefficient, _, node = factor(value)
    if node is None or type(coefficient) is not float or not (parts := scalar_and_vector(node)):
        return None
    product = parts[1].node()
    if product.operation != "matvec" or product.size < 8 * product.arguments[0].size:
        return None
    vector = primitive("multiply", parts[0] * coefficient, value.of(product.arguments[0]))
    return value.of(value.graph.node("matvec", (vector.node(),), product.size, product.data))


@rule("expit")
def expit(value: Any) -> Any:
    """1 / (1 + exp(−value)), of a tracer or an array, without importing scipy."""
    return unary("expit", value, UNIT_INTERVAL)


def softplus(value: Any) -> Any:
    """log(1 + exp(value)), of a tracer or an array."""
    if type(value) is Tracer:
        # softplus(u) and softplus(−u) get one argument, so that a sum of both can share the work.
        leading = value.terms[min(value.terms, key=lambda node: node.number)]
        if (leading if isinstance(leading, float) else leading[np.argmax(leading != 0)]) < 0:
            return unary("softminus", -value, POSITIVE)
    return unary("softplus", value, POSITIVE)


@rule("merge_softplus")
def merge_softplus(value: Tracer) -> Tracer:
    """Compute a·softplus(u) + b·softplus(−u), a binomial row, with one exp and one log."""
    falling = {node.arguments: node for node in value.terms if node.operation == "softminus"}
    if not falling:
        return value
    terms = value.terms.copy()
    for rising in value.terms:
        if rising.operation == "softplus" and rising.arguments in falling:
            up, down = terms.pop(rising), terms.pop(falling[rising.arguments])
            logit = rising.operands[0]
            if np.any(up * down):
                merged, weight = primitive("logit_loss", logit, up, down), constant(1.0)
            else:
                signed = logit * np.where(up != 0, 1.0, -1.0)
                merged, weight = primitive("softplus", signed), constant(up + down)
            terms[merged.node()] = terms.get(merged.node(), 0.0) + weight
    return Tracer(value.graph, terms, value.offset, value.size)


@rule("log")
def log(value: Any, depth: int = REWRITE_DEPTH) -> Any:
    if type(value) is not Tracer:
        return arrays.fold("log", value)
    coefficient, core, node = factor(value)
    if node is not None and least(coefficient) > 0:
        return resized(_log_of_node(core, node, depth) + np.log(coefficient), value.size)
    term = only_term(value)
    if term and term[0].operation == "exp" and min(least(term[1]), least(value.offset)) > 0:
        shift = np.log(term[1] / value.offset)
        return resized(softplus(term[0].operands[0] + shift) + np.log(value.offset), value.size)
    moved = _before_gather(partial(log, depth=depth - 1), value) if depth else None
    if moved is not None:
        return moved
    return primitive("log", value if node is None else core * coefficient)


def _log_of_node(core: Tracer, node: Node, depth: int) -> Any:
    operation, operands = node.operation, node.operands
    if operation == "exp":
        return operands[0]
    if operation == "expit":
        return -softplus(-operands[0])
    if operation == "ndtr":
        return unary("log_ndtr", operands[0])
    if depth and operands and all(operand.bounds().positive for operand in operands):
        power = {"multiply": 1.0, "reciprocal": -1.0, "sqrt": 0.5, "square": 2.0}.get(operation)
        if power:
            return power * sum(log(operand, depth - 1) for operand in operands)
        if operation == "gather":
            return RULES["take"](log(operands[0], depth - 1), node.data)
        if operation == "concatenate" and len(operands) == len(node.arguments):
            return RULES["concatenate"]([log(operand, depth - 1) for operand in operands])
    return unary("log", core)


@rule("log1p")
def log1p(value: Any) -> Any:
    if type(value) is Tracer and (term := only_term(value)):
        node = term[0]
        if node.operation == "gather" and node.bounds.positive:
            source = node.arguments[0].operation
            moved = _before_gather(log1p, value, always=source in ("exp", "expit", "ndtr"))
            if moved is not None:
                return moved
        if factor(value + 1.0)[2] is not None or (node.operation == "exp" and least(term[1]) > 0):
            return log(value + 1.0)
    return unary("log1p", value)


def _times_log(weight: Any, value: Any, logarithm: Callable[[Any], Any], pole: float) -> Any:
    """weight × logarithm(value), and zero where the weight is."""
    known = bounds_of(value)
    if known.low > pole or (known.low == pole and known.open):
        return weight * logarithm(value)
    return weight * logarithm(RULES["where"](weight == 0, pole + 1.0, value))


RULES["xlogy"] = partial(_times_log, logarithm=log, pole=0.0)
RULES["xlog1py"] = partial(_times_log, logarithm=log1p, pole=-1.0)


@rule("multiply")
def multiply(left: Any, right: Any, depth: int = REWRITE_DEPTH) -> Any:
    if type(left) is not Tracer or type(right) is not Tracer:
        if type(left) is Tracer:
            return scale(left, right)
        return scale(right, left) if type(right) is Tracer else left * right
    size = size_of(left, right)
    (left_factor, left, first), (right_factor, right, second) = factor(left), factor(right)
    if left.size > right.size:
        left, right, first, second = right, left, second, first
    if left is right or (first is second and first is not None):
        product = square(left)
    elif first and second and first.operation == second.operation == "exp" and right.size == 1:
        product = exp(first.operands[0] + second.operands[0])
    elif depth and left.size == 1 and second and (parts := scalar_and_vector(second)):
        product = multiply(multiply(left, parts[0], 0), parts[1], depth - 1)
    else:
        product = primitive("multiply", left, right, bounds=_product_bounds(left, right))
    return resized(product * (left_factor * right_factor), size)


def scalar_and_vector(node: Node) -> tuple[Tracer, ...] | None:
    """The factors of a traced scalar times a traced vector."""
    operands = node.operands
    if node.operation == "multiply" and len(operands) == 2 and operands[0].size == 1 < node.size:
        return operands
    return None


def _product_bounds(left: Tracer, right: Tracer) -> Bounds:
    first = left.bounds()
    if first.low < 0 or (second := right.bounds()).low < 0:
        return UNKNOWN
    high = first.high * second.high if first.high and second.high else 0.0
    return Bounds(first.low * second.low, high, first.open and second.open)


@rule("divide")
def divide(left: Any, right: Any) -> Any:
    return multiply(left, power(right, -1.0))


@rule("power", "float_power")
def power(base: Any, exponent: Any, depth: int = REWRITE_DEPTH) -> Any:
    if type(base) is not Tracer and type(exponent) is not Tracer:
        return arrays.fold("power", base, exponent)
    size = size_of(base, exponent)
    if type(exponent) is not Tracer:
        exponent = constant(exponent)
    if type(exponent) is float and exponent in _NAMED_POWERS:
        return resized(_named_power(base, exponent, depth), size)
    if type(exponent) is float and exponent in (0.0, 1.0):
        return resized(base if exponent else 1.0, size)
    if bounds_of(base).positive:
        return resized(exp(exponent * log(base)), size)
    return resized(primitive("power", base, exponent), size)


_NAMED_POWERS = {2.0: "square", 0.5: "sqrt", -1.0: "reciprocal"}
square = RULES["square"] = partial(power, exponent=2.0)
RULES["sqrt"] = partial(power, exponent=0.5)
RULES["reciprocal"] = partial(power, exponent=-1.0)


def _named_power(base: Tracer, exponent: float, depth: int) -> Any:
    coefficient, core, node = factor(base)
    if exponent == 0.5 and least(coefficient) <= 0:
        coefficient, core, node = 1.0, base, None
    if node and node.operation == "exp" and (node.size == 1 or exponent != 2.0):
        result = exp(node.operands[0] * exponent)
    elif node and depth and exponent != 0.5 and (parts := scalar_and_vector(node)):
        result = multiply(*(power(part, exponent, depth - 1) for part in parts))
    else:
        plain = UNKNOWN if exponent == -1.0 else NOT_NEGATIVE
        bounds = POSITIVE if core.bounds().positive else plain
        result = unary(_NAMED_POWERS[exponent], core, bounds)
    if type(coefficient) is float and coefficient == 1.0:
        return result
    return result * arrays.fold("power", coefficient, exponent)


@rule("absolute", "fabs")
def absolute(value: Tracer) -> Any:
    return value if value.bounds().low >= 0 else unary("absolute", value, NOT_NEGATIVE)
