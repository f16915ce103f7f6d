"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

from math import ceil, inf, log10, sqrt

import numpy as np

from provsql_py.runtime import blocks

FEWEST_TAIL_DRAWS = 5
# Largest weights that agree to this relative precision are tied: the tail is bounded.
FLAT_TAIL = 1e-9


def reliable_k(draws: int) -> float:
    """The largest Pareto k at which an estimate from this many draws can be trusted."""
    return min(1.0 - 1.0 / log10(max(draws, 10)), 0.7)


def tail_size(draws: int, efficiency: float) -> int:
    """How many of the largest weights are smoothed."""
    return min(ceil(min(draws / 5, 3 * sqrt(draws / efficiency))), draws - 1)


def fitted_tails(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of sorted positive values: as many quantiles of a generalised Pareto law, and k.

    The fit is Zhang and Stephens' (2009) posterior mean, with the shape then drawn towards 0.5 with
    the weight of ten observations.
    """
    count = excesses.shape[1]
    grid_size = 30 + int(sqrt(count))
    quartiles = excesses[:, [int(count / 4 + 0.5) - 1]]
    spread = 1.0 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    rates = 1.0 / excesses[:, -1:] + spread / (3.0 * quartiles)
    terms = -rates[:, :, None] * excesses[:, None, :]
    shapes = np.log1p(terms, out=terms) @ np.full(count, 1 / count)
    with np.errstate(all="ignore"):
        logs = np.where(rates != 0, count * (np.log(-rates / shapes) - shapes - 1.0), -inf)
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        rate = np.average(rates, axis=1, weights=shares, keepdims=True)
        shape = np.log1p(-rate * excesses).mean(axis=1, keepdims=True)
        scale, shape = -shape / rate, (count * shape + 5.0) / (count + 10.0)
        levels = (np.arange(count) + 0.5) / count
        return scale * np.expm1(-shape * np.log1p(-levels)) / shape, shape[:, 0]


def smooth(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """Log weights on the same scale with their tail replaced by fitted quantiles, and Pareto k.

    `efficiency` is the effective share of the draws when they come from a Markov chain. k is −∞
    when the largest weights are tied, and +∞ when too few are positive to fit a tail.
    """
    count = len(log_weights)
    size, largest = tail_size(count, efficiency), log_weights.max()
    if size < FEWEST_TAIL_DRAWS or largest == -inf:
        return log_weights, inf
    top = np.concatenate([rows.start + _top(log_weights[rows], size + 1) for rows in blocks(count)])
    top = top[np.argsort(log_weights[top])[-size - 1 :]]
    ratios = np.exp(log_weights[top] - largest)
    if ratios[-FEWEST_TAIL_DRAWS] > 1.0 - FLAT_TAIL:
        return log_weights, -inf
    cutoff = max(ratios[0], np.finfo(float).tiny * 1e10)
    tail = top[ratios > cutoff]
    if len(tail) < FEWEST_TAIL_DRAWS:
        return log_weights, inf
    (quantiles,), (shape,) = fitted_tails(ratios[None, ratios > cutoff] - cutoff)
    smoothed = log_weights.copy()
    smoothed[tail] = np.minimum(np.log(cutoff + quantiles), 0.0) + largest
    return smoothed, float(shape)


def _top(values: np.ndarray, count: int) -> np.ndarray:
    start = max(0, len(values) - count)
    return np.argpartition(values, start)[start:]


def pareto_k(log_weights: np.ndarray) -> float:
    """The tail index of the weights: their moments below order 1/k exist."""
    return smooth(log_weights)[1]
