"""The Bernoulli distribution."""

import math

import numpy as np

from provsql_py.families import binomial
from provsql_py.families._arrays import Parameters, Real, special
from provsql_py.families._domains import PROBABILITY, Parameter
from provsql_py.families._kinds import SpecialCase
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import ChanceRule, Rule


class Bernoulli(SpecialCase):
    name = "bernoulli"
    label = "1 with probability p, else 0"
    parameters = (Parameter("p", PROBABILITY),)
    discrete = True
    general = binomial.FAMILY

    def _widen(self, p: Real) -> Parameters:
        return np.float64(1), p

    def formula(self, x: Real, p: Real) -> Real:
        return special.xlogy(x, p) + special.xlog1py(1 - x, -p)

    def _log_density(self, x: Real, p: Real) -> Real:
        return np.where(x == 1, np.log(p), np.log1p(-p))

    def _log_tails(self, x: Real, p: Real) -> tuple[Real, Real]:
        return np.log1p(-p), np.log(p)

    def _sample(self, rng: np.random.Generator, size: Size, p: Real) -> Real:
        return rng.random(size) < p

    def _moment(self, k: int, p: Real) -> Real:
        return p

    def _entropy(self, p: Real) -> Real:
        return special.entr(p) - special.xlog1py(1 - p, -p)

    def conjugate_rules(self) -> list[Rule]:
        return [ChanceRule(self, 0, _statistics)]


def _statistics(x: Real, _: None) -> tuple[Real, Real, Real]:
    failures = 1.0 - x
    return x, failures, -math.inf if np.count_nonzero(x * failures) else 0.0


FAMILY = Bernoulli()
