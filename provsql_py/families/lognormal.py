"""The lognormal distribution."""

import math

import numpy as np

from provsql_py.errors import OutOfRange
from provsql_py.families import normal
from provsql_py.families._arrays import LOG_SQRT_2PI, Law, Level, Parameters, Real, quietly, special
from provsql_py.families._closure import law
from provsql_py.families._domains import show
from provsql_py.families._integration import expectation
from provsql_py.families._kinds import NonNegative
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import LocationRule, Rule, rate_rules

_NORMAL = normal.FAMILY


class Lognormal(NonNegative):
    name = "lognormal"
    label = "Exponential of a normal with mean mu and standard deviation sigma"
    parameters = _NORMAL.parameters

    @quietly
    def constant(self, mu: Real, sigma: Real) -> float | None:
        if sigma != 0 or mu is None:
            return None
        if (value := float(np.exp(mu))) == math.inf:
            raise OutOfRange(f"lognormal: exp(mu) overflows for mu = {show(mu)}")
        return value

    def formula(self, x: Real, mu: Real, sigma: Real) -> Real:
        log_x = np.log(x)
        return _NORMAL.formula(log_x, mu, sigma) - log_x

    def formula_log_cdf(self, x: Real, mu: Real, sigma: Real) -> Real:
        return _NORMAL.formula_log_cdf(np.log(x), mu, sigma)

    def formula_log_sf(self, x: Real, mu: Real, sigma: Real) -> Real:
        return _NORMAL.formula_log_sf(np.log(x), mu, sigma)

    def _extent(self, mu: Real, sigma: Real) -> tuple[Real, Real]:
        lo, hi = _NORMAL._extent(mu, sigma)
        return np.exp(lo), np.exp(hi)

    def _log_tails(self, x: Real, mu: Real, sigma: Real) -> tuple[Real, Real]:
        return _NORMAL._log_tails(np.log(x), mu, sigma)

    def _quantile(self, level: Level, mu: Real, sigma: Real) -> Real:
        return np.exp(_NORMAL._quantile(level, mu, sigma))

    def _sample(self, rng: np.random.Generator, size: Size, mu: Real, sigma: Real) -> Real:
        return np.exp(_NORMAL._sample(rng, size, mu, sigma))

    def _mean(self, mu: Real, sigma: Real) -> Real:
        return self._moment(1, mu, sigma)

    def _variance(self, mu: Real, sigma: Real) -> Real:
        return self._moment(2, mu, sigma) * -np.expm1(-sigma * sigma)

    def _moment(self, k: int, mu: Real, sigma: Real) -> Real:
        return np.exp(k * (mu + 0.5 * k * sigma * sigma))

    def _central_moment(self, k: int, mu: Real, sigma: Real) -> Real:
        def of_member(mu: float, sigma: float) -> float:
            if sigma > 2:  # the binomial sum, relative to its leading term
                j = np.arange(k + 1)
                falls = np.exp(-j * (2 * k - 1 - j) * sigma * sigma / 2)
                return self._moment(k, mu, sigma) * (special.binom(k, j) * (-1) ** j @ falls)
            mean = self._mean(mu, sigma)
            return expectation(
                _NORMAL, (-sigma * sigma / 2, sigma), lambda y: mean * np.expm1(y), k
            )

        return self._each(of_member, (mu, sigma))

    def _entropy(self, mu: Real, sigma: Real) -> Real:
        return mu + _NORMAL._entropy(mu, sigma)

    def affine(self, scale: float, shift: float, mu: Real, sigma: Real) -> Law:
        if scale > 0 and shift == 0:
            return law(self.name, mu + math.log(scale), sigma)
        return super().affine(scale, shift, mu, sigma)

    def multiply(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == self.name:
            return self.name, _NORMAL.add(p, "normal", other_p)[1]
        return super().multiply(p, other, other_p)

    def log(self, mu: Real, sigma: Real) -> Law:
        return law("normal", mu, sigma)

    def power(self, k: float, mu: Real, sigma: Real) -> Law:
        return law(self.name, k * mu, abs(k) * sigma)

    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        if other == self.name:
            return _NORMAL.log_probability_greater(p, "normal", other_p)
        return super().log_probability_greater(p, other, other_p)

    def predictive(self, slot: int, prior: str, prior_p: Parameters, *p: Real) -> Law:
        if (slot, prior) == (0, "normal"):
            return self.name, _NORMAL.predictive(slot, prior, prior_p, *p)[1]
        return super().predictive(slot, prior, prior_p, *p)

    def kl(self, p: Parameters, q: Parameters) -> float:
        return _NORMAL.kl(p, q)

    def conjugate_rules(self) -> list[Rule]:
        return [LocationRule(self, 0, _mu_statistics), *rate_rules(self, 1, _sigma_statistics, -2)]


def _mu_statistics(x: Real, _: None, sigma: Real) -> tuple[Real, Real, Real]:
    log_x = np.log(x)
    return log_x, sigma, -LOG_SQRT_2PI - log_x


def _sigma_statistics(x: Real, mu: Real, _: None) -> tuple[Real, Real, Real]:
    log_x = np.log(x)
    return 0.5, 0.5 * np.square(log_x - mu), -LOG_SQRT_2PI - log_x


FAMILY = Lognormal()
