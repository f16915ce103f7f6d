"""The Pareto distribution."""

import math

import numpy as np

from provsql_py.families._arrays import (
    Law,
    Level,
    Parameters,
    Real,
    log_complement,
    log_ratio,
    plain,
    quietly,
)
from provsql_py.families._closure import law
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._moments import pearson
from provsql_py.families._saddlepoint import deviance
from provsql_py.families.base import Family
from provsql_py.families.conjugacy import Rule, rate_rules


class Pareto(Family):
    name = "pareto"
    label = "Pareto with minimum xm and tail index alpha"
    parameters = (Parameter("xm", POSITIVE), Parameter("alpha", POSITIVE))
    scaling = (1, 0)

    def support(self, xm: Real, alpha: Real) -> tuple[Real, Real]:
        return xm, math.inf

    def formula(self, x: Real, xm: Real, alpha: Real) -> Real:
        return np.log(alpha) - np.log(x) + self.formula_log_sf(x, xm, alpha)

    def formula_log_cdf(self, x: Real, xm: Real, alpha: Real) -> Real:
        return np.log(-np.expm1(self.formula_log_sf(x, xm, alpha)))

    def formula_log_sf(self, x: Real, xm: Real, alpha: Real) -> Real:
        return alpha * (np.log(xm) - np.log(x))

    def _log_density(self, x: Real, xm: Real, alpha: Real) -> Real:
        return np.log(alpha) - np.log(x) - alpha * log_ratio(x, xm)

    def _log_tails(self, x: Real, xm: Real, alpha: Real) -> tuple[Real, Real]:
        upper = -alpha * log_ratio(x, xm)
        return log_complement(upper), upper

    def _quantile(self, level: Level, xm: Real, alpha: Real) -> Real:
        return xm * np.exp(-level.log_upper / alpha)

    def tail_index(self, xm: Real, alpha: Real) -> Real:
        return alpha

    def _mean(self, xm: Real, alpha: Real) -> Real:
        return self._moment(1, xm, alpha)

    def _variance(self, xm: Real, alpha: Real) -> Real:
        return np.square(xm / (alpha - 1)) * alpha / (alpha - 2)

    def _moment(self, k: int, xm: Real, alpha: Real) -> Real:
        return xm**k * (alpha / (alpha - k))

    def _central_moments(self, k: int, xm: Real, alpha: Real) -> list[Real]:
        slope = xm * (alpha + 1) / np.square(alpha - 1)
        return pearson(k, self._variance(xm, alpha), slope, 1 / (alpha - 1))

    def _entropy(self, xm: Real, alpha: Real) -> Real:
        return np.log(xm) - np.log(alpha) + 1 + 1 / alpha

    def log(self, xm: Real, alpha: Real) -> Law:
        return law("exponential", alpha) if xm == 1 else super().log(xm, alpha)

    @quietly
    def power(self, k: float, xm: Real, alpha: Real) -> Law:
        if k > 0:
            return law(self.name, np.power(xm, k), alpha / k)
        return super().power(k, xm, alpha)

    def minimum(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == self.name and p[0] == other_p[0]:
            return law(self.name, p[0], p[1] + other_p[1])
        return super().minimum(p, other, other_p)

    @quietly
    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        """Once both are past the greater minimum, they race as two exponentials."""
        if other != self.name:
            return super().log_probability_greater(p, other, other_p)
        log_wins_race = -np.log1p(p[1] / other_p[1])
        behind, racing = self.log_tails(p[0], *other_p)
        return plain(self.log_sf(other_p[0], *p) + np.logaddexp(behind, racing + log_wins_race))

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        if p[0] < q[0]:
            return math.inf
        return plain(q[1] * log_ratio(p[0], q[0]) + deviance(1.0, q[1] / p[1]))

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(
            self,
            1,
            lambda x, xm, _: (1.0, log_ratio(x, xm), -np.log(x)),
            hazard=lambda x, xm, _: np.fmax(log_ratio(x, xm), 0),
        )


FAMILY = Pareto()
