"""Arithmetic on log weights. A weight of zero is −∞; none is NaN or +∞."""

import numpy as np

from provsql_py.runtime import poll


def log_sum_exp(log_values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """log Σ exp, without overflow; −∞ where every term is."""
    largest = np.max(log_values, axis=axis, keepdims=True)
    largest = np.where(np.isfinite(largest), largest, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - largest).sum(axis=axis)) + largest.squeeze(axis)


def log_mean_exp(log_weights: np.ndarray) -> float:
    """The log of the mean weight, which estimates the log evidence."""
    return float(log_sum_exp(log_weights) - np.log(len(log_weights)))


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one. At least one must be positive."""
    poll()
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: np.ndarray) -> float:
    """Kish's effective sample size (Σw)² / Σw²; zero when all weights are."""
    if log_weights.max() == -np.inf:
        return 0.0
    weights = normalise(log_weights)
    return float(1.0 / (weights @ weights))


def log_mean_error(log_weights: np.ndarray) -> float:
    """The standard error of `log_mean_exp` for independent draws: √(1/ESS − 1/n)."""
    return float(np.sqrt(max(1.0 / effective_size(log_weights) - 1.0 / len(log_weights), 0.0)))


def systematic_resample(
    generator: np.random.Generator, log_weights: np.ndarray, count: int
) -> np.ndarray:
    """Sorted indices in which draw i appears count × its weight times, rounded up or down."""
    cumulative = np.cumsum(normalise(log_weights))
    positions = (np.arange(count) + generator.random()) / count
    last = np.searchsorted(cumulative, cumulative[-1])
    return np.minimum(np.searchsorted(cumulative, positions, side="right"), last)
