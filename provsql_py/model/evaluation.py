"""One gate's value from its arguments' values, over draws and rows at once.

Arrays broadcast against (draws, rows); a vector has one more axis, last. A value outside a
function's domain is NaN. An event is 1 or 0, or `UNKNOWN` when it compares a NaN, so that and, or
and not are min, max and 1 - x (Kleene's logic) and a guard such as `(x > 0) & (ln(x) > 1)` works.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ARITHMETIC, COMPARISONS, REDUCTIONS
from provsql_py.errors import InvalidArgument, Unsupported

UNKNOWN = 0.5
_REDUCTIONS = {**REDUCTIONS, "times": np.minimum, "plus": np.maximum}


def compute(gate: Gate, args: Sequence[Any]) -> Any:
    """The value of any gate but a leaf. The caller silences numpy's warnings."""
    op = gate.op
    if op in ARITHMETIC:
        return ARITHMETIC[op](*args)
    if op in ("value", "array"):
        return gate.number
    if op == "log_density":
        return gate.data.log_density(*args)
    if op == "log_interval":
        return gate.data.log_interval(*args)
    if op in COMPARISONS or op == "observe":
        holds = COMPARISONS.get(op, np.equal)(args[0], args[1]).astype(float)
        unknown = np.isnan(args[0]) | np.isnan(args[1])
        return np.where(unknown, UNKNOWN, holds) if unknown.any() else holds
    if op in _REDUCTIONS:
        return reduce(_REDUCTIONS[op], args)
    if op == "not":
        return 1 - args[0]
    if op == "mixture":
        chosen = np.where(args[0] == 1, args[1], args[2])
        unknown = np.equal(args[0], UNKNOWN)
        return np.where(unknown, np.nan, chosen) if unknown.any() else chosen
    if op == "plate":
        return _across_rows(gate.data.op, gate.data.rows, np.asarray(args[0]))
    if op == "vector":
        return np.stack(np.broadcast_arrays(*args), axis=-1)
    if op == "computed":
        return gate.data(*map(np.atleast_2d, args))[:, None, :]
    if op == "search":  # of a graph whose edges are events: see lineage/reachability.py
        return gate.data(*args)
    if op == "element":
        return _element(np.asarray(args[0]), np.asarray(args[1]))
    if op in ("named", "fitted"):
        return args[0]
    if op in ("one", "zero", "skipped"):
        return float(op != "zero")
    raise Unsupported(f"a gate of type {op} has no value here")


def draw(leaf: Gate, parameters: Sequence[Any], count: int, rng: np.random.Generator) -> Any:
    """Draws from a leaf's law, NaN where its parameters are outside their domain."""
    if not np.all(leaf.data.proper(*parameters)):
        raise InvalidArgument(
            "an unbounded flat() is improper: it has no draws until evidence constrains it"
        )
    return leaf.data.sample(rng, (count, leaf.rows or 1), *parameters)


def _across_rows(op: str, rows: int, template: NDArray[Any]) -> Any:
    full = np.broadcast_to(template, (*template.shape[:-1], rows))
    reduced = _REDUCTIONS[op].reduce(full, axis=-1, keepdims=True)
    return reduced if full.ndim > 1 else reduced[0]


def _element(vector: NDArray[Any], index: NDArray[Any]) -> Any:
    if not index.ndim and 1 <= index <= vector.shape[-1] and index % 1 == 0:
        return vector[..., int(index) - 1]
    inside = (index >= 1) & (index <= vector.shape[-1]) & (index % 1 == 0)
    shape = np.broadcast_shapes(vector.shape[:-1], index.shape)
    places = np.broadcast_to(np.where(inside, index - 1, 0).astype(np.intp), shape)
    full = np.broadcast_to(vector, (*shape, vector.shape[-1]))
    return np.where(inside, np.take_along_axis(full, places[..., None], -1)[..., 0], np.nan)
