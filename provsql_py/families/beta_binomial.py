"""The beta-binomial distribution."""

import numpy as np

from provsql_py.families import binomial
from provsql_py.families._arrays import Real
from provsql_py.families._domains import COUNT, POSITIVE, Parameter
from provsql_py.families._moments import discrete_pearson
from provsql_py.families._saddlepoint import (
    beta_peak,
    is_large,
    log_beta_kernel,
    log_binomial,
    log_rising,
)
from provsql_py.families._summed import Summed
from provsql_py.families.base import Size


class BetaBinomial(Summed):
    name = "beta_binomial"
    label = "Successes in n trials that share one probability, drawn from beta(alpha, beta)"
    parameters = (Parameter("n", COUNT), Parameter("alpha", POSITIVE), Parameter("beta", POSITIVE))

    def support(self, n: Real, alpha: Real, beta: Real) -> tuple[Real, Real]:
        return 0.0, n

    def formula(self, x: Real, n: Real, alpha: Real, beta: Real) -> Real:
        rises = log_rising(alpha, x) + log_rising(beta, n - x) - log_rising(alpha + beta, n)
        return binomial.log_choose(n, x) + rises

    def _log_density(self, x: Real, n: Real, alpha: Real, beta: Real) -> Real:
        if not is_large(n, alpha, beta):
            return self.formula(x, n, alpha, beta)
        # Likelihood × prior / posterior, at the posterior mean of the probability.
        pro, contra = alpha + x, beta + (n - x)
        chances = pro / (pro + contra), contra / (pro + contra)
        log_joint = log_binomial(x, n - x, *chances) + log_beta_kernel(alpha, beta, *chances)
        return log_joint - beta_peak(pro, contra)

    def _sample(self, rng: np.random.Generator, size: Size, n: Real, *shapes: Real) -> Real:
        return binomial.FAMILY._sample(rng, size, n, rng.beta(shapes[0], shapes[1], size))

    def _mean(self, n: Real, alpha: Real, beta: Real) -> Real:
        return n * alpha / (alpha + beta)

    def _variance(self, n: Real, alpha: Real, beta: Real) -> Real:
        total = alpha + beta
        return n * (alpha / total) * (beta / total) * (total + n) / (total + 1)

    def _central_moments(self, k: int, n: Real, alpha: Real, beta: Real) -> list[Real] | None:
        total = alpha + beta
        slope = (n * (beta - alpha) / total - alpha) / total
        return discrete_pearson(k, self._variance(n, alpha, beta), slope, -1 / total)


FAMILY = BetaBinomial()
