"""Estimates from weighted draws, and the checks that they have to pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.errors import InferenceFailed, InvalidArgument
from provsql_py.inference.questions import Question
from provsql_py.inference.solution import Array
from provsql_py.readouts.tallies import Tally, blockwise
from provsql_py.runtime import blocks, poll, polling
from provsql_py.samplers.psis import pareto_k
from provsql_py.samplers.weights import normalise

_HEAVY = 0.7  # the Pareto k past which a sample mean has no useful error bound
SMALL_SHARE = 0.015  # a sum in which no term has a larger share needs no closer look
FAR_OUT = 30  # nor one whose largest term owes its size to its weight, not to this many means
_FEWEST_VALUES = 100


class Sample(NamedTuple):
    """An array (draws, rows) for each gate, with weights that sum to one."""

    values: list[Array]
    weights: Array
    equal: bool
    chains: int

    def column(self, place: int = 0) -> Array:
        """The draws of a gate without rows."""
        return self.values[place][:, 0]

    def tally(self, place: int = 0) -> Tally:
        """The same, counted."""
        return Tally(self.column(place), self.weights)


def weights_of(log_weights: Array | None, size: int) -> Array:
    """Weights that sum to one."""
    if log_weights is None:
        return blockwise(np.array, np.broadcast_to(1 / size, size))
    return normalise(log_weights)


def sample(question: Question, reason: str, roots: Sequence[Gate] | None = None) -> Sample:
    """The draws that all summaries share. `reason` is why no exact route applied."""
    return weighted(*question.simulate(reason, roots))


def weighted(values: list[Array], logs: Array | None, chains: int) -> Sample:
    """Draws with their log weights, as a sample."""
    poll()
    equal = logs is None or logs.min() == logs.max()
    return Sample(values, weights_of(logs, len(values[0])), equal, chains)


def heavy_tails(values: Array, weights: Array) -> Array:
    """Each column's Pareto k where its largest terms make its mean untrustworthy, and else NaN."""
    sums, largest = np.zeros((2, values.shape[1]))
    for some in blocks(*values.shape):
        terms = np.abs(values[some]) * weights[some, None]
        sums, largest = sums + terms.sum(axis=0), np.maximum(largest, terms.max(axis=0))
    found = np.where(np.isfinite(sums), np.nan, np.inf)
    for column in np.flatnonzero(largest > SMALL_SHARE * sums):
        own, own_weights = _largest_terms(values[:, column], weights)
        terms = np.abs(own) * own_weights
        far_out = abs(own[terms.argmax()]) > FAR_OUT * sums[column]
        if far_out and len(np.unique(own)) >= _FEWEST_VALUES:
            shape = pareto_k(np.log(terms[terms > 0]))
            found[column] = shape if _HEAVY < shape < np.inf else np.nan
    return found


def _largest_terms(values: Array, weights: Array) -> tuple[Array, Array]:
    """Of more draws than a block holds, the largest few of each block."""
    slices = list(blocks(len(values)))
    kept = [
        some.start
        + np.argsort(-np.abs(values[some]) * weights[some])[: slices[0].stop // len(slices)]
        for some in polling(slices)
    ]
    return values[places := np.concatenate(kept)], weights[places]


def require_light(values: Array, weights: Array) -> None:
    """Refuse to average draws whose mean may not exist."""
    if np.isinf(values).any():
        raise InvalidArgument(
            "a draw is infinite, from a division by zero, the logarithm of zero or an overflow"
        )
    if not np.isnan(shapes := heavy_tails(values, weights)).all():
        raise InferenceFailed(
            f"the draws have so heavy a tail (Pareto k = {np.nanmax(shapes):.2f}) that this moment "
            "may not exist, and cannot be estimated from them",
            hint="Quantiles and intervals need no moments: use quantile or credible_interval.",
        )


def quantiles(values: Array, drawn: Sample, levels: Array) -> Array:
    """The least draws at which the weights reach the levels: an array (levels, columns)."""
    if values.shape[1] == 1:
        return Tally(values[:, 0], drawn.weights).quantiles(levels)[:, None]
    rows = np.ascontiguousarray(values.T)
    if drawn.equal:
        places = np.ceil(levels * len(values) * (1 - 1e-12)).astype(int) - 1
        return np.sort(rows, axis=1)[:, np.maximum(places, 0)].T
    order = np.argsort(rows, axis=1)
    reached = drawn.weights[order].cumsum(axis=1)
    places = np.stack([(reached < level * (1 - 1e-12)).sum(axis=1) for level in levels], axis=1)
    chosen = np.take_along_axis(order, np.minimum(places, len(values) - 1), axis=1)
    return np.take_along_axis(rows, chosen, axis=1).T


def effective_sizes(values: Array, drawn: Sample, squares: Array) -> Array:
    """For each column's mean. `squares` are the squared distances from those means."""
    weights = drawn.weights
    if drawn.chains:
        from provsql_py.samplers.convergence import mean_ess

        share = 1 / (len(weights) * (weights @ weights))
        return share * mean_ess(values.reshape(drawn.chains, -1, values.shape[1]))
    sizes = (weights @ squares) / (blockwise(np.square, weights) @ squares)
    return np.where(np.isfinite(sizes), sizes, 1 / (weights @ weights))
