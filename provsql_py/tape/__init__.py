"""Traced vector expressions: write a density with numpy's operators, then evaluate it fast.

    graph = Graph(2)
    point = parameters(graph)
    density = total(-0.5 * ((data - point[0]) / np.exp(point[1])) ** 2 - point[1])
    values, slopes = Batched([density, gradient(density)])(points)

Nothing here imports numba or scipy until it is needed; `tape.pointwise` is the numba evaluator.
"""

from provsql_py.tape.batched import Batched
from provsql_py.tape.conditions import guard, where
from provsql_py.tape.curvature import concave
from provsql_py.tape.derivative import differentiable, gradient, length, smooth, stepped, walled
from provsql_py.tape.functions import as_chance, expit, log_rising, softplus
from provsql_py.tape.graph import Graph
from provsql_py.tape.tracer import Tracer, Value, parameters
from provsql_py.tape.vectors import (
    apply,
    concatenate,
    coordinates_of,
    gather,
    matvec,
    segment_sum,
    substitute,
    total,
)

__all__ = [
    "Batched",
    "Graph",
    "Tracer",
    "Value",
    "apply",
    "as_chance",
    "concatenate",
    "concave",
    "coordinates_of",
    "differentiable",
    "expit",
    "gather",
    "gradient",
    "guard",
    "length",
    "log_rising",
    "matvec",
    "parameters",
    "segment_sum",
    "smooth",
    "softplus",
    "stepped",
    "substitute",
    "total",
    "walled",
    "where",
]
