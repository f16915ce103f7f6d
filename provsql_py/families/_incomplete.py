"""Both tails of the gamma and beta laws, as logs, however far out.

scipy's functions serve where they keep their digits. Elsewhere a tail is the density of the log,
or the log odds, at its edge times the integral of that density's fall, which is smooth.
"""

from collections.abc import Callable

import numpy as np

from provsql_py.families._arrays import Real, log_complement, patch, special
from provsql_py.families._integration import FALL_NODES, fall_reach, legendre
from provsql_py.families._saddlepoint import log_beta_kernel, log_gamma_kernel
from provsql_py.runtime import poll

_UNDERFLOW = -600.0
_HUGE_BETA = 1e6
_CELLS = 30_000


def _log_tail_integral(slope: Real, curvature: Real, bend: Callable[[Real], Real]) -> Real:
    """log ∫ exp(−slope·s − bend(s)) ds over s > 0, where bend(s) is about curvature·s²/2."""
    reach = fall_reach(slope, curvature)
    nodes, weights = legendre(FALL_NODES)
    batch, total = 1 + _CELLS // len(reach), 0.0
    for first in range(0, len(nodes), batch):
        poll()
        steps = nodes[first : first + batch, None] * reach
        total = total + weights[first : first + batch] @ np.exp(-slope * steps - bend(steps))
    return np.log(total) + np.log(reach)


def _exp_excess(s: Real) -> Real:
    """e^s − 1 − s."""
    series = s * s * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * (1 / 120 + s / 720))))
    return np.where(np.abs(s) < 0.01, series, np.expm1(s) - s)


def _far_gamma_tail(shape: Real, x: Real) -> Real:
    outwards = np.sign(x - shape)
    integral = _log_tail_integral(np.abs(x - shape), x, lambda s: x * _exp_excess(outwards * s))
    return log_gamma_kernel(shape, x) + integral


def gamma_tails(shape: Real, x: Real) -> tuple[Real, Real]:
    """log P(X ≤ x) and log P(X > x) for X ~ gamma(shape, 1)."""
    low = x < shape - 1 / 3 + 0.02 / shape  # about the median
    low = np.where(shape < 1, shape * np.log(x) < -0.7, low)
    tail = patch(0.0, low, lambda *at: np.log(special.gammainc(*at)), shape, x)
    tail = patch(tail, ~low, lambda *at: np.log(special.gammaincc(*at)), shape, x)
    # Past 4.5 deviations scipy turns to series that it cuts short when the shape is huge.
    far = (np.abs(x - shape) > 4.2 * np.sqrt(shape)) & ((shape > 1000) | (tail < _UNDERFLOW))
    far |= (tail < _UNDERFLOW) & (x < shape / 2)
    tail = patch(tail, far & (x > 0) & (x < np.inf), _far_gamma_tail, shape, x)
    rest = log_complement(tail)
    return np.where(low, tail, rest), np.where(low, rest, tail)


def _far_beta_tail(alpha: Real, beta: Real, x: Real, rest: Real) -> Real:
    """The lower tail, integrated over the log odds."""

    def bend(s: Real) -> Real:
        return (alpha + beta) * np.log1p(rest * _exp_excess(x * s) + x * _exp_excess(-rest * s))

    integral = _log_tail_integral(alpha * rest - beta * x, (alpha + beta) * x * rest, bend)
    return log_beta_kernel(alpha, beta, x, rest) + integral


def _beta_lower_tail(alpha: Real, beta: Real, x: Real, rest: Real) -> Real:
    # Rounding x near 1 costs few digits unless alpha is large or the rest tiny; betaincc is slow.
    direct = (x <= 0.5) | ((alpha < 1000) & (rest > 1e-3))
    moderate = np.minimum(alpha, beta) < _HUGE_BETA
    tail = patch(0.0, moderate & direct, special.betainc, alpha, beta, x)
    tail = np.log(patch(tail, moderate & ~direct, special.betaincc, beta, alpha, rest))
    return patch(tail, ~(tail > _UNDERFLOW) & (x > 0), _far_beta_tail, alpha, beta, x, rest)


def beta_tails(alpha: Real, beta: Real, x: Real, rest: Real) -> tuple[Real, Real]:
    """log P(X ≤ x) and log P(X > x) for X ~ beta(alpha, beta), where rest = 1 − x."""
    low = beta * x <= alpha * rest  # below the mean, which is mostly the smaller tail
    pairs = ((alpha, beta), (beta, alpha), (x, rest), (rest, x))
    alpha, beta, x, rest = (np.where(low, *pair) for pair in pairs)
    tail = _beta_lower_tail(alpha, beta, x, rest)
    other = patch(log_complement(tail), tail > -0.01, _beta_lower_tail, beta, alpha, rest, x)
    return np.where(low, tail, other), np.where(low, other, tail)
