"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

from math import ceil, inf, log10, sqrt

import numpy as np

from provsql_py.samplers.weights import normalise

FEWEST_TAIL_DRAWS = 5
# Largest weights that agree to this relative precision are tied: the tail is bounded.
FLAT_TAIL = 1e-9


def reliable_k(draws: int) -> float:
    """The largest Pareto k at which an estimate from this many draws can be trusted."""
    return min(1.0 - 1.0 / log10(max(draws, 10)), 0.7)


def fit_generalised_pareto(excesses: np.ndarray) -> tuple[float, float]:
    """Shape k and scale of sorted positive values, by Zhang and Stephens' (2009) posterior mean.

    The shape is then drawn towards 0.5 with the weight of ten observations.
    """
    count = len(excesses)
    grid_size = 30 + int(sqrt(count))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    spread = 1.0 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    rates = 1.0 / excesses[-1] + spread / (3.0 * quartile)
    rates = rates[rates != 0]
    shapes = np.log1p(-rates[:, None] * excesses).mean(axis=1)
    rate = normalise(count * (np.log(-rates / shapes) - shapes - 1.0)) @ rates
    shape = float(np.log1p(-rate * excesses).mean())
    return (count * shape + 5.0) / (count + 10.0), -shape / rate


def smooth(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """Log weights on the same scale with their tail replaced by fitted quantiles, and Pareto k.

    `efficiency` is the effective share of the draws when they come from a Markov chain. k is −∞
    when the largest weights are tied, and +∞ when too few are positive to fit a tail.
    """
    count = len(log_weights)
    tail_size = min(ceil(min(count / 5, 3 * sqrt(count / efficiency))), count - 1)
    largest = log_weights.max()
    if tail_size < FEWEST_TAIL_DRAWS or largest == -inf:
        return log_weights, inf
    top = np.argpartition(log_weights, count - tail_size - 1)[count - tail_size - 1 :]
    top = top[np.argsort(log_weights[top])]
    ratios = np.exp(log_weights[top] - largest)
    if ratios[-FEWEST_TAIL_DRAWS] > 1.0 - FLAT_TAIL:
        return log_weights, -inf
    cutoff = max(ratios[0], np.finfo(float).tiny * 1e10)
    tail = top[ratios > cutoff]
    if len(tail) < FEWEST_TAIL_DRAWS:
        return log_weights, inf
    shape, scale = fit_generalised_pareto(ratios[ratios > cutoff] - cutoff)
    levels = (np.arange(len(tail)) + 0.5) / len(tail)
    with np.errstate(over="ignore"):
        quantiles = cutoff + scale * np.expm1(-shape * np.log1p(-levels)) / shape
    smoothed = log_weights.copy()
    smoothed[tail] = np.minimum(np.log(quantiles), 0.0) + largest
    return smoothed, shape


def pareto_k(log_weights: np.ndarray) -> float:
    """The tail index of the weights: their moments below order 1/k exist."""
    return smooth(log_weights)[1]
