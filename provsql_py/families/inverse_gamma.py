"""The inverse-gamma distribution."""

import numpy as np

from provsql_py.families import gamma
from provsql_py.families._arrays import Law, Level, Parameters, Real, special
from provsql_py.families._closure import law
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._kinds import NonNegative
from provsql_py.families._moments import pearson
from provsql_py.families._saddlepoint import digamma_gap, gamma_peak, is_large, log_gamma_kernel
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import Rule, rate_rules


class InverseGamma(NonNegative):
    name = "inverse_gamma"
    label = "Reciprocal of a gamma, with shape alpha and scale beta"
    parameters = (Parameter("alpha", POSITIVE), Parameter("beta", POSITIVE))
    scaling = (0, 1)

    def formula(self, x: Real, alpha: Real, beta: Real) -> Real:
        return alpha * np.log(beta) - special.gammaln(alpha) - (alpha + 1) * np.log(x) - beta / x

    def _log_density(self, x: Real, alpha: Real, beta: Real) -> Real:
        value = self.formula(x, alpha, beta)
        if is_large(alpha):
            return np.where(beta / x > 1e-300, log_gamma_kernel(alpha, beta / x) - np.log(x), value)
        return value

    def _log_tails(self, x: Real, alpha: Real, beta: Real) -> tuple[Real, Real]:
        return gamma.tails(alpha, beta / x, np.log(beta) - np.log(x))[::-1]

    def _guess_quantile(self, level: Level, alpha: Real, beta: Real) -> Real:
        return 1 / gamma.FAMILY._guess_quantile(level.flipped(), alpha, beta)

    def _sample(self, rng: np.random.Generator, size: Size, alpha: Real, beta: Real) -> Real:
        return beta / rng.standard_gamma(alpha, size)

    def tail_index(self, alpha: Real, beta: Real) -> Real:
        return alpha

    def _mean(self, alpha: Real, beta: Real) -> Real:
        return beta / (alpha - 1)

    def _variance(self, alpha: Real, beta: Real) -> Real:
        return np.square(self._mean(alpha, beta)) / (alpha - 2)

    def _central_moments(self, k: int, alpha: Real, beta: Real) -> list[Real]:
        slope = 2 * self._mean(alpha, beta) / (alpha - 1)
        return pearson(k, self._variance(alpha, beta), slope, 1 / (alpha - 1))

    def _entropy(self, alpha: Real, beta: Real) -> Real:
        return np.log(beta) - np.log(alpha) - gamma_peak(alpha) + (alpha + 1) * digamma_gap(alpha)

    def power(self, k: float, alpha: Real, beta: Real) -> Law:
        return law("gamma", alpha, beta) if k == -1 else super().power(k, alpha, beta)

    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        if other == self.name:
            return gamma.FAMILY.log_probability_greater(other_p, "gamma", p)
        return super().log_probability_greater(p, other, other_p)

    def kl(self, p: Parameters, q: Parameters) -> float:
        return gamma.FAMILY.kl(p, q)

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 1, _scale_statistics)


def _scale_statistics(x: Real, alpha: Real, _: None) -> tuple[Real, Real, Real]:
    return alpha, 1 / x, -(alpha + 1) * np.log(x) - special.gammaln(alpha)


FAMILY = InverseGamma()
