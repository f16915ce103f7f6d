"""Arithmetic on log weights, and resampling. A weight of zero is −∞; none is NaN or +∞."""

from collections.abc import Sequence

import numpy as np

from provsql_py.runtime import BLOCK_NUMBERS, blocks


def log_sum_exp(log_values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """log Σ exp, without overflow; −∞ where every term is."""
    if log_values.ndim == 1 and len(log_values) > BLOCK_NUMBERS:
        log_values = np.array([log_sum_exp(log_values[rows]) for rows in blocks(len(log_values))])
    largest = np.max(log_values, axis=axis, keepdims=True)
    largest = np.where(np.isfinite(largest), largest, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - largest).sum(axis=axis)) + largest.squeeze(axis)


def log_mean_exp(log_weights: np.ndarray) -> float:
    """The log of the mean weight, which estimates the log evidence."""
    return float(log_sum_exp(log_weights) - np.log(len(log_weights)))


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one. At least one must be positive."""
    weights, largest = np.empty(len(log_weights)), log_weights.max()
    for rows in blocks(len(weights)):
        np.exp(log_weights[rows] - largest, out=weights[rows])
    weights /= weights.sum()
    return weights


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
    last, shift = np.searchsorted(cumulative, cumulative[-1]), generator.random()
    chosen = np.empty(count, np.intp)
    for rows in blocks(count):
        positions = (np.arange(rows.start, rows.stop) + shift) / count
        chosen[rows] = np.minimum(np.searchsorted(cumulative, positions, side="right"), last)
    return chosen


def picked(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """points[rows], a block at a time."""
    result = np.empty((len(rows), *points.shape[1:]), points.dtype)
    for some in blocks(len(rows), points[0].size):
        result[some] = points[rows[some]]
    return result


def joined(pieces: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    """As `np.concatenate`, a block at a time."""
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    result = np.empty(shape)
    rest = result.swapaxes(0, axis)
    for piece in (each.swapaxes(0, axis) for each in pieces):
        for rows in blocks(len(piece), rest[0].size):
            rest[rows] = piece[rows]
        rest = rest[len(piece) :]
    return result
