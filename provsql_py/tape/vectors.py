"""Operations across rows. Each takes plain arrays too, and then returns plain arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from provsql_py.runtime import blocks
from provsql_py.tape.functions import (
    REWRITE_DEPTH,
    bounds_of,
    merge_softplus,
    only_term,
    scalar_and_vector,
    square,
)
from provsql_py.tape.graph import Bounds, Graph, Node, as_slice, schedule
from provsql_py.tape.tracer import (
    Constant,
    Tracer,
    constant,
    join,
    least,
    resized,
    rule,
    size_of,
)


def _checked(index: Any, size: int) -> np.ndarray:
    index = np.array(index, dtype=np.intp, ndmin=1)
    ends = (index[0], index[0]) if len(index) == 1 else (index.min(), index.max())
    if ends[0] < 0 or ends[1] >= size:
        raise IndexError(f"index outside a vector of size {size}")
    return index


def _rows(value: Constant, index: np.ndarray) -> Constant:
    return value if isinstance(value, float) else constant(value[index])


@rule("take")
def gather(vector: Any, index: Any) -> Any:
    """vector[index], for a constant index or array of indices from 0."""
    if type(vector) is not Tracer:
        return np.atleast_1d(vector)[index]
    index = _checked(index, vector.size)
    size = len(index)
    if size == vector.size and as_slice(index):
        return vector
    vectors = [node for node in vector.terms if node.size > 1]
    if vectors and len(vector.terms) > 1 and (len(vectors) > 1 or size > vector.size):
        return vector.of(_pick(vector, index))
    result = resized(_rows(vector.offset, index), size)
    for node, coefficient in vector.terms.items():
        picked = node if node.size == 1 else _pick(vector.of(node), index)
        result = vector.of(picked) * _rows(coefficient, index) + result
    return result


def _pick(source: Tracer, index: np.ndarray) -> Node:
    node = source.full_node()
    if node.operation == "gather" and node.operands:
        source, index = node.operands[0], node.data[index]
    picked = source.graph.node("gather", (source.full_node(),), len(index), index)
    picked.operands, picked.bounds = (source,), source.bounds()
    return picked


def _full_nodes(graph: Graph, values: Sequence[Any]) -> list[Node]:
    return [
        value.full_node()
        if type(value) is Tracer
        else graph.constant(constant(value) if np.size(value) == 1 else np.asarray(value, float))
        for value in values
    ]


@rule("concatenate")
def concatenate(parts: Sequence[Any]) -> Any:
    """Scalars and vectors, end to end."""
    parts = [part for part in parts if getattr(part, "size", 1)]
    traced = tuple(part for part in parts if type(part) is Tracer)
    if not traced:
        return np.hstack([np.empty(0), *parts])
    if len(parts) == 1:
        return parts[0]
    graph = traced[0].graph
    node = join(graph, _full_nodes(graph, parts))
    if node.operation == "gather":
        return gather(traced[0].of(node.arguments[0]), node.data)
    lows, highs, opens = zip(*map(bounds_of, parts), strict=True)
    node.bounds = Bounds(min(lows), max(highs), all(opens))
    if len(traced) == len(parts) == len(node.arguments):
        node.operands = traced
    return traced[0].of(node)


def matvec(matrix: np.ndarray, vector: Any) -> Any:
    """A constant matrix times a vector."""
    if matrix.shape[1] != size_of(vector):
        raise ValueError(f"cannot multiply shape {matrix.shape} by size {size_of(vector)}")
    if type(vector) is not Tracer:
        return matrix @ np.atleast_1d(vector)
    if vector.size == 1:
        return vector * matrix[:, 0]
    matrix = np.asarray(matrix, dtype=float)
    return vector.of(vector.graph.node("matvec", (vector.full_node(),), len(matrix), matrix))


def segment_sum(values: Any, segments: np.ndarray, count: int) -> Any:
    """Entry j of the result adds up the rows whose segment is j."""
    segments = _checked(segments, count)
    values = resized(values, size_of(values, segments))
    if size_of(values) != len(segments):
        raise ValueError(f"{size_of(values)} values need as many segments")
    if type(values) is not Tracer:
        return np.bincount(segments, np.atleast_1d(values), count)
    if count == 1:
        return total(values)
    if len(segments) == count and np.bincount(segments).max() == 1:
        return gather(values, np.argsort(segments))
    return values.of(values.graph.node("segment_sum", (values.full_node(),), count, segments))


def apply(function: Callable[..., np.ndarray], values: Sequence[Any], size: int = 1) -> Any:
    """Any batched computation, as a node without a gradient.

    The function gets an array (draws, size of the value) for each value, and returns an array
    (draws, size) or (draws,). It bounds its own memory and polls.
    """
    traced = [value for value in values if type(value) is Tracer]
    if not traced:
        return function(*(np.array(value, float, ndmin=2) for value in values)).reshape(size)
    graph = traced[0].graph
    return traced[0].of(graph.node("apply", tuple(_full_nodes(graph, values)), size, function))


def substitute(values: Sequence[Any], point: Tracer) -> list[Any]:
    """The same values as functions of `point`, which takes the place of the parameter vector."""
    graph = point.graph
    copies = {graph.input: point.full_node()}
    for node in schedule(value.node() for value in values if type(value) is Tracer):
        if node not in copies:
            arguments = tuple(copies[argument] for argument in node.arguments)
            copies[node] = copy = graph.node(node.operation, arguments, node.size, node.data)
            if node.operands and not copy.operands:
                copy.operands = tuple(
                    point.of(each) for each in arguments if each.operation != "constant"
                )
                copy.bounds = node.bounds
    return [
        point.of(copies[value.node()], value.size) if type(value) is Tracer else value
        for value in values
    ]


def coordinates_of(values: Sequence[Any]) -> np.ndarray:
    """The parameters that some values read, with repeats."""
    nodes = schedule(value.node() for value in values if type(value) is Tracer)
    picks = [
        node.data if node.operation == "gather" else np.arange(argument.size)
        for node in nodes
        for argument in node.arguments
        if argument.operation == "input"
    ]
    return np.concatenate([np.empty(0, np.intp), *picks])


@rule("sum")
def total(value: Any, depth: int = REWRITE_DEPTH) -> Any:
    """The sum over rows. What is constant is summed now, which yields sufficient statistics."""
    if type(value) is not Tracer:
        return float(np.sum(value))
    if value.size == 1:
        return value
    result: Any = _column_sum(value.offset, value.size)
    by_group: dict[int, Any] = {}
    for node, weights in merge_softplus(value).terms.items():
        if node.size == 1:
            result += value.of(node) * _column_sum(weights, value.size)
        elif depth and (groups := _by_group(node, weights)) is not None:
            by_group[groups.size] = groups + by_group.get(groups.size, 0.0)
        elif depth and (parts := scalar_and_vector(node)):
            result += parts[0] * total(parts[1] * weights, depth - 1)
        elif depth and (squares := _fewer_squares(node, weights)) is not None:
            result += total(squares, 0)
        else:
            result += matvec(np.full((1, node.size), weights), value.of(node))
    return sum((total(groups, depth - 1) for groups in by_group.values()), result)


def _column_sum(column: Constant, size: int) -> float:
    return column * size if isinstance(column, float) else float(column.sum())


def _by_group(node: Node, weights: Constant) -> Any:
    """Σᵢ wᵢ·v[gᵢ] = Σⱼ (Σ of wᵢ in group j)·vⱼ, provided that every vⱼ is used."""
    if node.operation != "gather" or not node.operands:
        return None
    source = node.operands[0]
    if source.size > node.size or not np.bincount(node.data, minlength=source.size).all():
        return None
    return source * segment_sum(weights, node.data, source.size)


def _fewer_squares(node: Node, weights: Constant) -> Any:
    """A shorter vector with the sum Σ wᵢ·rᵢ², for residuals r that are linear in few values.

    Over scalars b it is ‖R·(b, 1)‖², R from the QR factors of the weighted design; unlike the Gram
    matrix, that never cancels to a negative number. Over group values it is Σ Wⱼ·(mean rⱼ)² plus
    the squares within groups.
    """
    sign = 1.0 if least(weights) >= 0 else -1.0
    weights = sign * weights
    if node.operation != "square" or least(weights) < 0:
        return None
    residual = node.operands[0]
    if not np.isfinite(residual.offset).all():
        return None
    if all(term.size == 1 for term in residual.terms):
        if node.size <= 2 * len(residual.terms) + 8:
            return None
        columns = np.broadcast_arrays(np.sqrt(weights), *residual.terms.values(), residual.offset)
        triangle: Any = np.empty((0, len(columns) - 1))
        for rows in blocks(node.size, min(len(columns), 64)):
            roots, *design = (np.broadcast_to(column, node.size)[rows] for column in columns)
            triangle = np.linalg.qr(np.vstack([triangle, (roots * design).T]), mode="r")
        terms = {term: constant(triangle[:, place]) for place, term in enumerate(residual.terms)}
        shorter = Tracer(residual.graph, terms, constant(triangle[:, -1]), len(triangle))
        return sign * square(shorter)
    term = only_term(residual)
    if term is None or type(term[1]) is not float:
        return None
    picked, slope = term
    if picked.operation != "gather" or not picked.operands:
        return None
    source, groups = picked.operands[0], picked.data
    counts = segment_sum(weights, groups, source.size)
    if not counts.all():
        return None
    means = segment_sum(weights * residual.offset, groups, source.size) / counts
    within = segment_sum(weights * (residual.offset - means[groups]) ** 2, groups, source.size)
    return sign * (counts * square(slope * source + means) + within)
