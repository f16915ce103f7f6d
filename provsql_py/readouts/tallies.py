"""Draws of one number as their distinct values, in order, with the weight of each."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np

from provsql_py import runtime
from provsql_py.errors import InferenceFailed
from provsql_py.inference.solution import Array
from provsql_py.runtime import blocks


def blockwise(function: Callable[..., Any], *arrays: Array) -> Array:
    """A function that treats each draw by itself, applied a block at a time."""
    size, width = len(arrays[0]), sum(array[:1].size for array in arrays)
    if size * width <= runtime.BLOCK_NUMBERS:
        return function(*arrays)
    first = function(*(array[:1] for array in arrays))
    result = np.empty((size, *first.shape[1:]), first.dtype)
    for some in blocks(size, width):
        result[some] = function(*(array[some] for array in arrays))
    return result


class Tally:
    """`share` is one over the effective number of draws, and `heaviest` the largest weight."""

    def __init__(self, draws: Array, weights: Array) -> None:
        self.size, self.share, self.heaviest = len(draws), float(weights @ weights), weights.max()
        runs = [_tallied(draws[some], weights[some]) for some in blocks(len(draws))]
        self.values, self.masses = runs[0] if len(runs) == 1 else _merged(runs)

    @cached_property
    def reached(self) -> Array:
        """The weight below each value, then that of all."""
        reached = np.zeros(len(self.masses) + 1)
        for some in blocks(len(self.masses)):
            reached[1:][some] = reached[some.start] + np.cumsum(self.masses[some])
        return reached

    def below(self, x: Array, side: Literal["left", "right"] = "left") -> Array:
        """The weight of the draws under x, or at most x for the right side."""
        return self.reached[np.searchsorted(self.values, x, side)] / self.reached[-1]

    def quantiles(self, levels: Array) -> Array:
        """The least values at which the weights reach the levels."""
        goals = np.multiply(levels, self.reached[-1] * (1 - 1e-12))
        return self.values[np.searchsorted(self.reached[1:], goals)]

    def require_reach(self, tail: float) -> None:
        """Refuse a tail probability beyond the draws, whose extreme would pass for its quantile."""
        hint = "Raise provsql.rv_mc_samples."
        if tail / self.share < 1 - 1e-9:
            raise InferenceFailed(f"a tail of {tail:.3g} lies beyond the draws", hint=hint)
        if tail / self.share < 5:
            runtime.warn(f"a tail of {tail:.3g} holds few draws, so its quantile is rough", hint)


def _tallied(draws: Array, weights: Array) -> tuple[Array, Array]:
    if len(weights) and weights.min() == weights.max():
        values, counts = np.unique(draws, return_counts=True)
        return values, counts * weights[0]
    values, places = np.unique(draws, return_inverse=True)
    return values, np.bincount(places, weights).astype(float, copy=False)


def _merged(runs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Sample sort: evenly spaced values cut all runs into pieces that make about a block each."""
    marks = np.sort(np.concatenate([values[::256] for values, _ in runs]))[
        :: runtime.BLOCK_NUMBERS // 256
    ]
    cuts = [np.append(np.searchsorted(values, marks), len(values)) for values, _ in runs]
    merged, end = np.empty((2, sum(len(values) for values, _ in runs))), 0
    for n in runtime.polling(range(len(marks))):
        pieces = [
            [column[own[n] : own[n + 1]] for column in run]
            for run, own in zip(runs, cuts, strict=True)
        ]
        found = _tallied(*map(np.concatenate, zip(*pieces, strict=True)))
        merged[:, end : (end := end + len(found[0]))] = found
    return merged[0, :end], merged[1, :end]
