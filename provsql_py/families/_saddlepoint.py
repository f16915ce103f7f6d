"""Gamma, beta, Poisson and binomial terms that keep their digits at huge parameters.

Each is written as its value at the peak less a deviance, so that no large terms cancel (the idea
of Loader's "Fast and accurate computation of binomial probabilities", 2000). Floats take a path
without numpy, and neither floats nor whole numbers need scipy.
"""

import math
from functools import cache

import numpy as np

from provsql_py.families._arrays import LOG_SQRT_2PI, Real, choose, is_number, patch, special

LARGE = 1024  # below this, textbook formulas lose less than 1e-11
_STIRLING_FROM = 20


def is_large(*values: Real) -> bool:
    """Whether any value is too large for the textbook formulas."""
    for value in values:  # noqa: SIM110, a generator would double the cost
        if (value >= LARGE).any() if isinstance(value, np.ndarray) else value >= LARGE:
            return True
    return False


@cache
def _log_factorials() -> np.ndarray:
    return np.array([math.lgamma(n + 1) for n in range(LARGE)])


def log_factorial(n: Real) -> Real:
    """log n!, and ∞ unless n is a non-negative integer."""
    if not isinstance(n, np.ndarray):
        return math.lgamma(n + 1) if n >= 0 and n % 1 == 0 else math.inf
    index = n.astype(np.intp)
    values = _log_factorials().take(index, mode="clip")
    unsigned = index.view(np.uintp)
    if n.size and (np.count_nonzero(index != n) or unsigned.flat[unsigned.argmax()] >= LARGE):
        stirling = (n + 0.5) * np.log(n) - n + LOG_SQRT_2PI + _stirling_series(n)
        values = np.where(n < LARGE, values, stirling)
        return np.where((n >= 0) & (n == np.floor(n)), values, math.inf)
    return values


def _stirling_series(x: Real) -> Real:
    """log Γ(x) less Stirling's approximation, for x ≥ 20."""
    t = 1 / (x * x)
    return (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t / 1188)))) / x


def gamma_peak(shape: Real) -> Real:
    """a·log a − a − log Γ(a): the log density of log X at its mode, for X ~ gamma(a)."""
    if isinstance(shape, float) and shape > 0:
        if shape < _STIRLING_FROM:
            return shape * math.log(shape) - shape - math.lgamma(shape)
        return 0.5 * math.log(shape) - LOG_SQRT_2PI - _stirling_series(shape)
    peak = 0.5 * np.log(shape) - LOG_SQRT_2PI - _stirling_series(shape)
    return patch(peak, (shape > 0) & (shape < _STIRLING_FROM), _small_gamma_peak, shape)


def _small_gamma_peak(shape: np.ndarray) -> np.ndarray:
    whole = (shape == np.floor(shape)).all()
    log_gamma = log_factorial(shape - 1) if whole else special.gammaln(shape)
    return shape * np.log(shape) - shape - log_gamma


def log_gamma_ratio(x: Real, step: Real) -> Real:
    """log Γ(x + step) − log Γ(x)."""
    end = x + step
    growth = (x - 0.5) * np.log1p(step / x) + step * (np.log(end) - 1)
    stirling = growth + _stirling_series(end) - _stirling_series(x)
    small = np.minimum(x, end) < _STIRLING_FROM
    return choose(small, special.gammaln(end) - special.gammaln(x), stirling)


def log_rising(x: Real, step: Real) -> Real:
    """`log_gamma_ratio` for a formula, whose arguments may be traced."""
    if not is_number(x):
        from provsql_py import tape

        return tape.log_rising(x, step)
    if is_number(step) and is_large(x):
        return log_gamma_ratio(x, step)
    return special.gammaln(x + step) - special.gammaln(x)


def _deviance_series(count: Real, gap: Real, ratio: Real) -> Real:
    t = ratio * ratio
    odd = 1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * (1 / 11 + t / 13))))
    return ratio * (gap + count * t * odd * 2)


def deviance(count: Real, mean: Real) -> Real:
    """count·log(count / mean) − count + mean, which is 0 or more."""
    gap = count - mean
    if isinstance(gap, float) and 1e-150 < mean < 1e150 and 1e-150 < count < 1e150:
        ratio = gap / (count + mean)
        if -0.05 < ratio < 0.05:
            return _deviance_series(count, gap, ratio)
        return count * math.log(count / mean) - gap
    ratio = np.divide(gap / 2, count / 2 + mean / 2)
    log_quotient = np.log(np.divide(count, mean))
    log_quotient = np.where(np.abs(log_quotient) < 700, log_quotient, np.log(count) - np.log(mean))
    far = np.where((count == 0) | (mean == math.inf), mean, count * log_quotient - gap)
    return np.where(np.abs(ratio) < 0.05, _deviance_series(count, gap, ratio), far)[()]


def log_gamma_kernel(shape: Real, x: Real) -> Real:
    """log(x^a·e^−x / Γ(a))."""
    return gamma_peak(shape) - deviance(shape, x)


def beta_peak(alpha: Real, beta: Real) -> Real:
    """The largest value of `log_beta_kernel`."""
    return gamma_peak(alpha) + gamma_peak(beta) - gamma_peak(alpha + beta)


def beta_deviance(alpha: Real, beta: Real, x: Real, rest: Real) -> Real:
    """How far α·log x + β·log(rest) lies below its peak, where rest = 1 − x."""
    return deviance(alpha, (alpha + beta) * x) + deviance(beta, (alpha + beta) * rest)


def log_beta_kernel(alpha: Real, beta: Real, x: Real, rest: Real) -> Real:
    """log(x^α·rest^β / B(α, β)), where rest = 1 − x."""
    return beta_peak(alpha, beta) - beta_deviance(alpha, beta, x, rest)


def poisson_peak(count: Real) -> Real:
    """log P(X = count) for X ~ poisson(count), extended to real counts."""
    return choose(count == 0, 0.0, gamma_peak(count) - np.log(count))


def log_binomial(successes: Real, failures: Real, p: Real, rest: Real) -> Real:
    """The binomial log mass, extended to real counts, where rest = 1 − p."""
    peak = poisson_peak(successes) + poisson_peak(failures) - poisson_peak(successes + failures)
    return peak - beta_deviance(successes, failures, p, rest)


def digamma_gap(x: Real) -> Real:
    """log x − ψ(x)."""
    t = 1 / (x * x)
    series = 0.5 / x + t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t / 132))))
    return choose(x < _STIRLING_FROM, np.log(x) - special.digamma(x), series)
