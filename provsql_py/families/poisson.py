"""The Poisson distribution."""

import math

import numpy as np

from provsql_py.families._arrays import Law, Parameters, Real, plain, quietly, special
from provsql_py.families._closure import canonical, law
from provsql_py.families._domains import NON_NEGATIVE, Parameter
from provsql_py.families._incomplete import gamma_tails
from provsql_py.families._moments import discrete_pearson
from provsql_py.families._saddlepoint import deviance, is_large, log_factorial, poisson_peak
from provsql_py.families.base import Family, Size
from provsql_py.families.conjugacy import Rule, rate_rules

_HUGE_RATE = 1e12


class Poisson(Family):
    name = "poisson"
    label = "Poisson count with mean lambda"
    parameters = (Parameter("lambda", NON_NEGATIVE),)
    discrete = True

    def support(self, rate: Real) -> tuple[Real, Real]:
        return 0.0, 0.0 if isinstance(rate, float) and rate == 0 else math.inf

    def formula(self, x: Real, rate: Real) -> Real:
        return special.xlogy(x, rate) - rate - special.gammaln(x + 1)

    def _log_density(self, x: Real, rate: Real) -> Real:
        return poisson_peak(x) - deviance(x, rate) if is_large(x) else self.formula(x, rate)

    def _log_tails(self, x: Real, rate: Real) -> tuple[Real, Real]:
        return gamma_tails(x + 1, rate)[::-1]

    def _sample(self, rng: np.random.Generator, size: Size, rate: Real) -> Real:
        huge = rate > _HUGE_RATE
        draws = rng.poisson(np.where(huge, 0.0, rate), size)
        if np.any(huge):  # numpy's sampler loses digits; the Cornish-Fisher error is 1 / rate
            z = rng.standard_normal(size)
            return np.where(huge, np.rint(rate + np.sqrt(rate) * z + (z * z - 1) / 6), draws)
        return draws

    def _mean(self, rate: Real) -> Real:
        return rate

    _variance = _mean

    def _central_moments(self, k: int, rate: Real) -> list[Real] | None:
        return discrete_pearson(k, rate)

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == "poisson":
            return law("poisson", p[0] + other_p[0])
        return super().add(p, other, other_p)

    def sum_of(self, rate: Real) -> Law:
        return law("poisson", np.sum(rate))

    def predictive(self, slot: int, prior: str, prior_p: Parameters, *p: Real) -> Law:
        prior, prior_p = canonical(prior, prior_p)
        if prior != "gamma":
            return super().predictive(slot, prior, prior_p, *p)
        shape, rate = prior_p
        chance = rate / (rate + 1)
        if chance == 1:
            return law("poisson", shape / rate)
        if rate > 1000:  # 1 − chance has lost digits: keep the mean, and with it the variance
            shape = shape / rate * chance / (1 - chance)
        return law("negative_binomial", shape, chance)

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        return plain(deviance(p[0], q[0]))

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 0, lambda x, _: (x, 1.0, -log_factorial(x)))


FAMILY = Poisson()
