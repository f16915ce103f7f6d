"""The geometric distribution."""

import math

import numpy as np

from provsql_py.families._arrays import (
    Law,
    Level,
    Parameters,
    Real,
    is_number,
    plain,
    quietly,
    special,
)
from provsql_py.families._closure import law
from provsql_py.families._domains import POSITIVE_PROBABILITY, Parameter
from provsql_py.families._moments import discrete_pearson
from provsql_py.families._rows import smallest
from provsql_py.families._saddlepoint import beta_deviance
from provsql_py.families.base import Family, Size
from provsql_py.families.conjugacy import ChanceRule, Rule


class Geometric(Family):
    name = "geometric"
    label = "Trials up to and including the first success, each succeeding with probability p"
    parameters = (Parameter("p", POSITIVE_PROBABILITY),)
    discrete = True

    def support(self, p: Real) -> tuple[Real, Real]:
        return 1.0, 1.0 if isinstance(p, float) and p == 1 else math.inf

    def formula(self, x: Real, p: Real) -> Real:
        return np.log(p) + special.xlog1py(x - 1, -p)

    def formula_log_cdf(self, x: Real, p: Real) -> Real:
        return np.log(-np.expm1(self.formula_log_sf(x, p)))

    def formula_log_sf(self, x: Real, p: Real) -> Real:
        if not is_number(x):
            return super().formula_log_sf(x, p)
        return special.xlog1py(np.floor(x), -p)

    def _guess_quantile(self, level: Level, p: Real) -> Real:
        return np.ceil(level.log_upper / np.log1p(-p))

    def _sample(self, rng: np.random.Generator, size: Size, p: Real) -> Real:
        return 1 + np.floor(rng.standard_exponential(size) / -np.log1p(-p))

    def _mean(self, p: Real) -> Real:
        return 1 / p

    def _variance(self, p: Real) -> Real:
        return (1 - p) / p / p

    def _central_moments(self, k: int, p: Real) -> list[Real] | None:
        return discrete_pearson(k, self._variance(p), (1 - p) / p)

    def _entropy(self, p: Real) -> Real:
        return -np.log(p) - special.xlog1py(1 - p, -p) / p

    def minimum(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == self.name:
            return law(self.name, p[0] + other_p[0] * (1 - p[0]))
        return super().minimum(p, other, other_p)

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        return plain(beta_deviance(1.0, (1 - p[0]) / p[0], q[0], 1 - q[0]))

    def conjugate_rules(self) -> list[Rule]:
        return [ChanceRule(self, 0, _statistics)]


def _statistics(x: Real, _: None) -> tuple[Real, Real, Real]:
    possible = smallest(x) >= 1 and not np.count_nonzero(x != np.floor(x))
    return 1.0, x - 1, 0.0 if possible else -math.inf


FAMILY = Geometric()
