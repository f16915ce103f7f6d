"""The Weibull distribution."""

import math

import numpy as np

from provsql_py.families._arrays import (
    Law,
    Level,
    Parameters,
    Real,
    log_complement,
    log_ratio,
    patch,
    plain,
    quietly,
    special,
)
from provsql_py.families._closure import law
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._kinds import NonNegative
from provsql_py.families._messages import times_log
from provsql_py.families._saddlepoint import is_large
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import Rule, rate_rules


class Weibull(NonNegative):
    name = "weibull"
    label = "Weibull with shape k and scale lambda"
    parameters = (Parameter("k", POSITIVE), Parameter("lambda", POSITIVE))
    scaling = (0, 1)

    def formula(self, x: Real, k: Real, scale: Real) -> Real:
        powers = special.xlogy(k - 1, x) - k * np.log(scale)
        return np.log(k) + powers + self.formula_log_sf(x, k, scale)

    def formula_log_cdf(self, x: Real, k: Real, scale: Real) -> Real:
        return np.log(-np.expm1(self.formula_log_sf(x, k, scale)))

    def formula_log_sf(self, x: Real, k: Real, scale: Real) -> Real:
        return -np.exp(k * (np.log(x) - np.log(scale)))

    def _log_density(self, x: Real, k: Real, scale: Real) -> Real:
        if not is_large(k):
            return self.formula(x, k, scale)
        log_hazard = k * log_ratio(x, scale)
        stable = np.log(k) - np.log(x) + log_hazard - np.exp(log_hazard)
        return patch(stable, x == 0, self.formula, x, k, scale)

    def _log_tails(self, x: Real, k: Real, scale: Real) -> tuple[Real, Real]:
        log_hazard = k * log_ratio(x, scale)
        upper = -np.exp(log_hazard)
        return np.where(log_hazard < -40, log_hazard, log_complement(upper)), upper

    def _quantile(self, level: Level, k: Real, scale: Real) -> Real:
        log_hazard = np.where(level.log_lower < -40, level.log_lower, np.log(-level.log_upper))
        return scale * np.exp(log_hazard / k)

    def _sample(self, rng: np.random.Generator, size: Size, k: Real, scale: Real) -> Real:
        return scale * rng.weibull(k, size)

    def _mean(self, k: Real, scale: Real) -> Real:
        return self._moment(1, k, scale)

    def _variance(self, k: Real, scale: Real) -> Real:
        """For a large k, log Γ(1 + 2/k) − 2·log Γ(1 + 1/k) is taken from its Taylor series."""
        excess = special.gammaln(1 + 2 / k) - 2 * special.gammaln(1 + 1 / k)
        orders = np.arange(13, 1, -1)
        series = np.polyval(special.zeta(orders) * (2**orders - 2) / orders, -1 / k) / k / k
        return self._moment(2, k, scale) * -np.expm1(-np.where(k > 40, series, excess))

    def _moment(self, order: int, k: Real, scale: Real) -> Real:
        direct = scale**order * special.gamma(1 + order / k)
        in_logs = np.exp(order * np.log(scale) + special.gammaln(1 + order / k))
        return np.where((direct > 0) & (direct < math.inf), direct, in_logs)

    def _entropy(self, k: Real, scale: Real) -> Real:
        return np.euler_gamma * (1 - 1 / k) + np.log(scale) - np.log(k) + 1

    @quietly
    def power(self, exponent: float, k: Real, scale: Real) -> Law:
        if exponent > 0:
            return law(self.name, k / exponent, np.power(scale, exponent))
        return super().power(exponent, k, scale)

    @quietly
    def minimum(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        """With equal shapes the hazards add."""
        if other != self.name or p[0] != other_p[0]:
            return super().minimum(p, other, other_p)
        least, greatest = sorted((p[1], other_p[1]))
        return law(self.name, p[0], least * np.exp(-np.log1p((least / greatest) ** p[0]) / p[0]))

    @quietly
    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        if other != self.name or p[0] != other_p[0]:
            return super().log_probability_greater(p, other, other_p)
        return plain(-np.logaddexp(0, p[0] * log_ratio(other_p[1], p[1])))

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        ratio, log_hazard = q[0] / p[0], q[0] * log_ratio(p[1], q[1])
        hazard_less_one = np.expm1(log_hazard + special.gammaln(1 + ratio))
        return plain(hazard_less_one - log_hazard + np.euler_gamma * (ratio - 1) - np.log(ratio))

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(
            self, 1, _scale_statistics, lambda k, _: -k, lambda x, k, _: np.fmax(x, 0) ** k
        )


def _scale_statistics(x: Real, k: Real, _: None) -> tuple[Real, Real, Real]:
    return 1.0, np.sign(x) * np.abs(x) ** k, np.log(k) + times_log(k - 1, x)


FAMILY = Weibull()
