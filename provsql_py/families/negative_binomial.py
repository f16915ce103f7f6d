"""The negative binomial distribution."""

import math

import numpy as np

from provsql_py.families import poisson
from provsql_py.families._arrays import Law, Parameters, Real, is_number, plain, quietly, special
from provsql_py.families._closure import law, pooled
from provsql_py.families._domains import POSITIVE, POSITIVE_PROBABILITY, Parameter
from provsql_py.families._incomplete import beta_tails
from provsql_py.families._moments import discrete_pearson
from provsql_py.families._saddlepoint import (
    beta_deviance,
    is_large,
    log_binomial,
    log_factorial,
    log_gamma_ratio,
    log_rising,
)
from provsql_py.families.base import Family, Size
from provsql_py.families.conjugacy import ChanceRule, Rule


class NegativeBinomial(Family):
    name = "negative_binomial"
    label = "Failures before the r-th success, each trial succeeding with probability p"
    parameters = (Parameter("r", POSITIVE), Parameter("p", POSITIVE_PROBABILITY))
    discrete = True

    def support(self, r: Real, p: Real) -> tuple[Real, Real]:
        return 0.0, 0.0 if isinstance(p, float) and p == 1 else math.inf

    def formula(self, x: Real, r: Real, p: Real) -> Real:
        if not is_number(p):
            from provsql_py import tape

            p = tape.as_chance(p)
        ways = log_rising(r, x) - special.gammaln(x + 1)
        return ways + r * np.log(p) + special.xlog1py(x, -p)

    def _log_density(self, x: Real, r: Real, p: Real) -> Real:
        if is_large(x, r):
            return np.log(r) - np.log(r + x) + log_binomial(r, x, p, 1 - p)
        return self.formula(x, r, p)

    def _log_tails(self, x: Real, r: Real, p: Real) -> tuple[Real, Real]:
        return beta_tails(r, x + 1, p, 1 - p)

    def _sample(self, rng: np.random.Generator, size: Size, r: Real, p: Real) -> Real:
        return poisson.FAMILY._sample(rng, size, rng.standard_gamma(r, size) * ((1 - p) / p))

    def _mean(self, r: Real, p: Real) -> Real:
        return r * (1 - p) / p

    def _variance(self, r: Real, p: Real) -> Real:
        return self._mean(r, p) / p

    def _central_moments(self, k: int, r: Real, p: Real) -> list[Real] | None:
        return discrete_pearson(k, self._variance(r, p), (1 - p) / p)

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == self.name and p[1] == other_p[1]:
            return law(self.name, p[0] + other_p[0], p[1])
        return super().add(p, other, other_p)

    def sum_of(self, *columns: Real) -> Law:
        return pooled(self.name, *columns)

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        if p[0] != q[0]:
            return super().kl(p, q)
        return plain(beta_deviance(p[0], self._mean(*p), q[1], 1 - q[1]))

    def conjugate_rules(self) -> list[Rule]:
        return [ChanceRule(self, 1, _statistics)]


def _statistics(x: Real, r: Real, _: None) -> tuple[Real, Real, Real]:
    return r, x, log_gamma_ratio(r, x) - log_factorial(x)


FAMILY = NegativeBinomial()
