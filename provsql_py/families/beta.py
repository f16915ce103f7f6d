"""The beta distribution."""

import math

import numpy as np

from provsql_py.families._arrays import (
    FEW,
    Law,
    Level,
    Parameters,
    Real,
    floats,
    patch,
    plain,
    quietly,
    special,
)
from provsql_py.families._closure import law
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._incomplete import beta_tails
from provsql_py.families._inversion import normal_guess
from provsql_py.families._moments import pearson
from provsql_py.families._saddlepoint import beta_peak, digamma_gap, is_large, log_beta_kernel
from provsql_py.families.base import Family, Size


class Beta(Family):
    name = "beta"
    label = "Beta on [0, 1] with shapes alpha and beta"
    parameters = (Parameter("alpha", POSITIVE), Parameter("beta", POSITIVE))

    def support(self, *p: Real) -> tuple[Real, Real]:
        return 0.0, 1.0

    def formula(self, x: Real, alpha: Real, beta: Real) -> Real:
        powers = special.xlogy(alpha - 1, x) + special.xlog1py(beta - 1, -x)
        return powers - special.betaln(alpha, beta)

    def _log_density(self, x: Real, alpha: Real, beta: Real) -> Real:
        value = self.formula(x, alpha, beta)
        if is_large(alpha, beta):
            stable = log_beta_kernel(alpha, beta, x, 1 - x) - np.log(x) - np.log1p(-x)
            at_end = np.where(np.isfinite(value), np.log(alpha * beta), value)
            return np.where((x > 0) & (x < 1), stable, at_end)
        return value

    def _log_tails(self, x: Real, alpha: Real, beta: Real) -> tuple[Real, Real]:
        return beta_tails(alpha, beta, x, 1 - x)

    def _guess_quantile(self, level: Level, alpha: Real, beta: Real) -> Real:
        """Normal log odds where both shapes are large, since scipy's inverse is slow for many."""
        odds = normal_guess(level, np.log(alpha / beta), 1 / alpha + 1 / beta)
        guess, skewed = (
            special.expit(odds),
            np.minimum(alpha, beta) < (1e5 if odds.size <= FEW else 30),
        )
        guess = patch(guess, skewed & level.is_low, special.betaincinv, alpha, beta, level.lower)
        return patch(guess, skewed & ~level.is_low, special.betainccinv, alpha, beta, level.upper)

    def _sample(self, rng: np.random.Generator, size: Size, alpha: Real, beta: Real) -> Real:
        return rng.beta(alpha, beta, size)

    def _mean(self, alpha: Real, beta: Real) -> Real:
        return alpha / (alpha + beta)

    def _variance(self, alpha: Real, beta: Real) -> Real:
        total = alpha + beta
        return (alpha / total) * (beta / total) / (total + 1)

    def _moment(self, k: int, alpha: Real, beta: Real) -> Real:
        return math.prod((alpha + j) / (alpha + beta + j) for j in range(k))

    def _central_moments(self, k: int, alpha: Real, beta: Real) -> list[Real]:
        total = alpha + beta
        return pearson(k, self._variance(alpha, beta), (beta - alpha) / total / total, -1 / total)

    def _entropy(self, alpha: Real, beta: Real) -> Real:
        total = alpha + beta
        gaps = (alpha - 1) * digamma_gap(alpha) + (beta - 1) * digamma_gap(beta)
        spread = np.log(alpha / total) + np.log(beta / total) - beta_peak(alpha, beta)
        return spread + gaps - (total - 2) * digamma_gap(total)

    def affine(self, scale: float, shift: float, alpha: Real, beta: Real) -> Law:
        if (scale, shift) == (-1, 1):
            return law("beta", beta, alpha)
        return super().affine(scale, shift, alpha, beta)

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        alpha, beta, other_alpha, other_beta = floats((*p, *q))
        total = alpha + beta
        gaps = (other_alpha - alpha) * (digamma_gap(alpha) - digamma_gap(total))
        gaps += (other_beta - beta) * (digamma_gap(beta) - digamma_gap(total))
        at_mean = log_beta_kernel(other_alpha, other_beta, alpha / total, beta / total)
        return plain(beta_peak(alpha, beta) - at_mean + gaps)


FAMILY = Beta()
