"""The binomial distribution."""

import numpy as np

from provsql_py.families._arrays import Law, Parameters, Real, plain, quietly, special
from provsql_py.families._closure import canonical, law, pooled
from provsql_py.families._domains import COUNT, PROBABILITY, Parameter
from provsql_py.families._incomplete import beta_tails
from provsql_py.families._moments import discrete_pearson
from provsql_py.families._saddlepoint import beta_deviance, is_large, log_binomial, log_factorial
from provsql_py.families.base import Family, Size
from provsql_py.families.conjugacy import ChanceRule, Rule


class Binomial(Family):
    name = "binomial"
    label = "Successes in n trials that each succeed with probability p"
    parameters = (Parameter("n", COUNT), Parameter("p", PROBABILITY))
    discrete = True

    def support(self, n: Real, p: Real) -> tuple[Real, Real]:
        if isinstance(p, float) and p in (0, 1):
            return (n, n) if p else (0.0, 0.0)
        return 0.0, n

    def formula(self, x: Real, n: Real, p: Real) -> Real:
        return log_choose(n, x) + special.xlogy(x, p) + special.xlog1py(n - x, -p)

    def _log_density(self, x: Real, n: Real, p: Real) -> Real:
        return log_binomial(x, n - x, p, 1 - p) if is_large(n) else self.formula(x, n, p)

    def _log_tails(self, x: Real, n: Real, p: Real) -> tuple[Real, Real]:
        return beta_tails(x + 1, n - x, p, 1 - p)[::-1]

    def _sample(self, rng: np.random.Generator, size: Size, n: Real, p: Real) -> Real:
        return rng.binomial(np.asarray(n, np.int64), p, size)

    def _mean(self, n: Real, p: Real) -> Real:
        return n * p

    def _variance(self, n: Real, p: Real) -> Real:
        return n * p * (1 - p)

    def _central_moments(self, k: int, n: Real, p: Real) -> list[Real] | None:
        return discrete_pearson(k, self._variance(n, p), -p)

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other in ("binomial", "bernoulli") and p[1] == other_p[-1]:
            return law("binomial", p[0] + (other_p[0] if other == "binomial" else 1), p[1])
        return super().add(p, other, other_p)

    def sum_of(self, n: Real, p: Real) -> Law:
        return pooled(self.name, n, p)

    def predictive(self, slot: int, prior: str, prior_p: Parameters, *p: Real) -> Law:
        prior, prior_p = canonical(prior, prior_p)
        if (slot, prior) == (1, "beta"):
            return law("beta_binomial", p[0], *prior_p)
        if (slot, prior) == (0, "poisson"):
            return law("poisson", prior_p[0] * p[1])
        if (slot, prior) == (0, "binomial"):
            return law("binomial", prior_p[0], prior_p[1] * p[1])
        return super().predictive(slot, prior, prior_p, *p)

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        if p[0] != q[0]:
            return super().kl(p, q)
        return plain(beta_deviance(p[0] * p[1], p[0] * (1 - p[1]), q[1], 1 - q[1]))

    def conjugate_rules(self) -> list[Rule]:
        return [ChanceRule(self, 1, _statistics)]


def log_choose(n: Real, k: Real) -> Real:
    """The log binomial coefficient, in operations that can be traced."""
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _statistics(x: Real, n: Real, _: None) -> tuple[Real, Real, Real]:
    failures = n - x
    return x, failures, log_factorial(n) - log_factorial(x) - log_factorial(failures)


FAMILY = Binomial()
