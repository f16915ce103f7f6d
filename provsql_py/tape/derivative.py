"""Reverse-mode differentiation. The gradient is itself traced, so both evaluators can run it."""

from collections.abc import Callable
from math import inf, log, pi
from typing import Any

import numpy as np

from provsql_py.tape.conditions import where
from provsql_py.tape.functions import exp, expit, primitive, unary
from provsql_py.tape.graph import Node, schedule
from provsql_py.tape.tracer import Tracer, Value, resized
from provsql_py.tape.vectors import concatenate, gather, matvec, segment_sum, total

STEPS = frozenset({"less", "less_equal", "equal", "floor", "sign"})
# Their result can be finite although an argument, or an entry of one, is not.
_SELECTING = frozenset({"where", "maximum", "logaddexp", "gather"})
_LOG_ROOT_TWO_PI = 0.5 * log(2 * pi)
_MOST_JOINED_ROWS = 64

# For each argument, the partial derivative as a function of the result and the arguments.
_PARTIALS: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda *_: 1.0, lambda *_: 1.0),
    "subtract": (lambda *_: 1.0, lambda *_: -1.0),
    "multiply": (lambda _, left, right: right, lambda _, left, right: left),
    "exp": (lambda result, _: result,),
    "expm1": (lambda _, value: exp(value),),
    "log": (lambda _, value: 1.0 / value,),
    "log1p": (lambda _, value: 1.0 / (1.0 + value),),
    "sqrt": (lambda result, _: 0.5 / result,),
    "square": (lambda _, value: 2.0 * value,),
    "reciprocal": (lambda result, _: -(result**2),),
    "absolute": (lambda _, value: unary("sign", value),),
    "arctan": (lambda _, value: 1.0 / (1.0 + value**2),),
    "expit": (lambda result, value: result * expit(-value),),
    "softplus": (lambda _, value: expit(value),),
    "softminus": (lambda _, value: -expit(-value),),
    "logit_loss": (lambda _, value, up, down: (up + down) * expit(value) - down,),
    "gammaln": (lambda _, value: unary("digamma", value),),
    "ndtr": (lambda _, value: exp(-0.5 * value**2 - _LOG_ROOT_TWO_PI),),
    "log_ndtr": (lambda result, value: exp(-0.5 * value**2 - _LOG_ROOT_TWO_PI - result),),
    "power": (
        lambda _, base, exponent: exponent * base ** (exponent - 1.0),
        lambda result, base, _: result * unary("log", where(base > 0, base, 1.0)),
    ),
    "logaddexp": (
        lambda result, left, _: _share(left, result),
        lambda result, _, right: _share(right, result),
    ),
    "maximum": (lambda _, left, right: left >= right, lambda _, left, right: left < right),
    "where": (lambda *_: 0.0, lambda _, truth, *__: truth, lambda _, truth, *__: 1.0 - truth),
}


def _share(part: Any, whole: Any) -> Any:
    return exp(part - np.maximum(whole, np.nextafter(-inf, 0.0)))


def differentiable(value: Value) -> bool:
    """Whether `gradient` applies. Steps count as flat."""
    return type(value) is Tracer and not any(
        node.operation in ("opaque", "apply") for node in schedule([value.node()])
    )


def length(value: Value) -> int:
    """The number of operations that compute a value."""
    return len(schedule([value.node()])) if type(value) is Tracer else 0


def smooth(value: Value) -> bool:
    """Whether the value has no steps or kinks where it is finite, as far as the graph shows."""
    return _inner_operations(value).isdisjoint({*STEPS, "absolute", "maximum"})


def stepped(value: Value) -> bool:
    """Whether the value may jump where it is finite."""
    return not _inner_operations(value).isdisjoint(STEPS)


def _inner_operations(value: Value) -> set[str]:
    """Those that do more than decide where the value is −∞."""
    nodes = schedule([value.node()]) if type(value) is Tracer else []
    reached = set(nodes[-1:])
    for node in reversed(nodes):
        if node in reached:
            reached.update(node.arguments[1:] if _is_wall(node) else node.arguments)
    return {node.operation for node in reached}


def walled(value: Value) -> bool:
    """Whether some condition makes the value −∞."""
    return type(value) is Tracer and any(map(_is_wall, schedule([value.node()])))


def _is_wall(node: Node) -> bool:
    return node.operation == "where" and any(
        type(branch.data) is float and branch.data == -inf for branch in node.arguments[1:]
    )


def gradient(value: Tracer) -> Value:
    """The derivative of a scalar with respect to the parameter vector."""
    graph = value.graph
    adjoints: dict[Node, Any] = {value.node(): 1.0}
    picks: dict[Node, list[tuple[np.ndarray, Any]]] = {}
    # Nodes whose adjoint may be zero where their own derivative is not finite.
    masked: set[Node] = set()
    for node in reversed(schedule([value.node()])):
        adjoint = adjoints.pop(node, None)
        if node in picks:
            scattered = _scatter(picks.pop(node), node.size)
            adjoint = scattered if adjoint is None else adjoint + scattered
        if node is graph.input:
            return resized(0.0 if adjoint is None else adjoint, node.size)
        if adjoint is None or node.operation in STEPS:
            continue
        adjoint = resized(adjoint, node.size)
        if node in masked or _selects(node):
            masked.update(node.arguments)
        if node.operation == "gather":
            picks.setdefault(node.arguments[0], []).append((node.data, adjoint))
            continue
        for argument, part in _pull_back(value, node, adjoint, node in masked):
            adjoints[argument] = adjoints[argument] + part if argument in adjoints else part
    return resized(0.0, graph.dimension)


def _selects(node: Node) -> bool:
    if node.operation == "gather":
        source = node.arguments[0]
        return source.size > node.size or not np.bincount(node.data, minlength=source.size).all()
    return node.operation in _SELECTING


def _scatter(picks: list[tuple[np.ndarray, Any]], size: int) -> Any:
    """The adjoint of a vector, from those of the entries picked from it."""
    short = [pick for pick in picks if len(pick[0]) <= max(size, _MOST_JOINED_ROWS)]
    parts = [pick for pick in picks if len(pick[0]) > max(size, _MOST_JOINED_ROWS)]
    if short:
        short.sort(key=lambda pick: pick[0][0])
        indices, adjoints = zip(*short, strict=True)
        parts.append((np.concatenate(indices), concatenate(adjoints)))
    return sum(segment_sum(adjoint, index, size) for index, adjoint in parts)


def _pull_back(root: Tracer, node: Node, adjoint: Any, masked: bool) -> list[tuple[Node, Any]]:
    """What the node's adjoint adds to those of its arguments."""
    if node.operation == "matvec":
        return [(node.arguments[0], matvec(node.data.T, adjoint))]
    if node.operation == "segment_sum":
        return [(node.arguments[0], gather(adjoint, node.data))]
    parts = []
    if node.operation == "concatenate":
        start = 0
        for argument in node.arguments:
            if argument.operation != "constant":
                parts.append((argument, gather(adjoint, np.arange(start, start + argument.size))))
            start += argument.size
        return parts
    values = [
        each.data if each.operation == "constant" else root.of(each) for each in node.arguments
    ]
    for place, argument in enumerate(node.arguments):
        if argument.operation == "constant":
            continue
        partial = _PARTIALS[node.operation][place](root.of(node), *values)
        if masked and type(partial) is Tracer and (type(adjoint) is Tracer or not np.all(adjoint)):
            part = primitive("masked_multiply", adjoint, partial)
        else:
            part = adjoint * partial
        parts.append((argument, total(part) if argument.size < node.size else part))
    return parts
