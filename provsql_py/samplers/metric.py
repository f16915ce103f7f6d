"""The mass matrix of NUTS: a scale per coordinate, and a stretch along a few axes.

Gradients inform it. For a normal posterior with covariance C, draws X and gradients G satisfy
C·cov(G)·C = cov(X) exactly, however few or badly mixed they are; in general that C minimises the
Fisher divergence from a normal. In one dimension it is sd(X) / sd(G).
"""

from typing import NamedTuple

import numpy as np

from provsql_py import runtime

# An axis is kept if its variance is off by more than this factor after scaling.
WORTH_STRETCHING = 1.6
MOST_AXES = 48
MOST_DRAWS = 120
RIDGE = 1e-9


class Metric(NamedTuple):
    """The factor diag(scales)·(I + axesᵀ·diag(stretches)·axes) of a covariance."""

    scales: np.ndarray
    axes: np.ndarray
    stretches: np.ndarray


def diagonal(scales: np.ndarray) -> Metric:
    return Metric(scales, np.empty((0, len(scales))), np.empty(0))


def from_factor(factor: np.ndarray) -> Metric:
    """The metric for the covariance factor @ factor.T."""
    marginal = np.linalg.norm(factor, axis=1)
    scales = np.sqrt(marginal / np.linalg.norm(np.linalg.inv(factor), axis=0))
    axes, deviations, _ = np.linalg.svd(factor / scales[:, None])
    return _stretched(scales, axes, deviations, len(scales))


def from_draws(
    draws: np.ndarray, gradients: np.ndarray, old: np.ndarray, *, dense: bool = False
) -> Metric:
    """From centred draws and gradients. A coordinate that did not move keeps its old scale."""
    with np.errstate(all="ignore"):
        spread = np.sqrt((draws**2).mean(axis=0))
        slope = np.sqrt((gradients**2).mean(axis=0))
        scales = np.where(slope > 0, np.sqrt(spread / slope), spread)
    usable = (scales > 1e-150) & (scales < 1e150)
    scales = np.where(usable, scales, old)
    if not dense or not usable.all() or not slope.all():
        return diagonal(scales)
    count, dimension = draws.shape
    draws, gradients = draws / scales, gradients * scales
    span = np.eye(dimension) if dimension <= 2 * MOST_DRAWS else None
    if span is None:
        some = slice(None, None, -(-count // MOST_DRAWS))
        draws, gradients = draws[some], gradients[some]
        span = _orthonormal(np.concatenate([draws, gradients]))
    runtime.poll()
    # Unless draws far outnumber dimensions, a firm ridge keeps the unseen directions unstretched.
    ridge = (RIDGE if len(draws) > 3 * dimension else 1e-2) * np.eye(span.shape[1])
    spreads, slopes = (
        ridge + rows.T @ rows / len(rows) for rows in (draws @ span, gradients @ span)
    )
    root = _power(slopes, 0.5)
    inverse_root = _power(slopes, -0.5)
    variances, axes = np.linalg.eigh(
        inverse_root @ _power(root @ spreads @ root, 0.5) @ inverse_root
    )
    return _stretched(scales, span @ axes, np.sqrt(np.maximum(variances, RIDGE)), MOST_AXES)


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """Columns that span the rows, less the directions too faint for the Gram matrix to resolve."""
    runtime.poll()
    sizes, combinations = np.linalg.eigh(rows @ rows.T)
    kept = sizes > 1e-8 * sizes[-1]
    runtime.poll()
    return rows.T @ (combinations[:, kept] / np.sqrt(sizes[kept]))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    runtime.poll()
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-16 * values[-1]) ** exponent) @ vectors.T


def _stretched(scales: np.ndarray, axes: np.ndarray, deviations: np.ndarray, most: int) -> Metric:
    departures = np.abs(np.log(deviations**2))
    kept = np.argsort(-departures)[: min(most, (departures > np.log(WORTH_STRETCHING)).sum())]
    return Metric(scales, np.ascontiguousarray(axes.T[kept]), deviations[kept] - 1.0)
