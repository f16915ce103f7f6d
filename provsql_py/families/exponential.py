"""The exponential distribution."""

import numpy as np

from provsql_py.families import gamma
from provsql_py.families._arrays import Law, Level, Parameters, Real, quietly
from provsql_py.families._closure import canonical, law
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._kinds import SpecialCase
from provsql_py.families.base import Family
from provsql_py.families.conjugacy import Rule, rate_rules


class Exponential(SpecialCase):
    name = "exponential"
    label = "Exponential with rate lambda"
    parameters = (Parameter("lambda", POSITIVE),)
    general = gamma.FAMILY

    def _widen(self, rate: Real) -> Parameters:
        return 1.0, rate

    def formula(self, x: Real, rate: Real) -> Real:
        return np.log(rate) - rate * x

    _log_density = formula

    def formula_log_cdf(self, x: Real, rate: Real) -> Real:
        return np.log(-np.expm1(-rate * x))

    def formula_log_sf(self, x: Real, rate: Real) -> Real:
        return -rate * x

    def _log_tails(self, x: Real, rate: Real) -> tuple[Real, Real]:
        lower = np.where(rate * x < 1e-300, np.log(rate) + np.log(x), self.formula_log_cdf(x, rate))
        return lower, self.formula_log_sf(x, rate)

    _log_interval = Family._log_interval  # from the tails above, which need no scipy

    def _quantile(self, level: Level, rate: Real) -> Real:
        return -level.log_upper / rate

    def canonical(self, rate: Real) -> Law:
        return "gamma", self._widen(rate)

    def affine(self, scale: float, shift: float, rate: Real) -> Law:
        return law("exponential", super().affine(scale, shift, rate)[1][1])

    def minimum(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        other, other_p = canonical(other, other_p)
        if other == "gamma" and other_p[0] == 1:
            return law("exponential", p[0] + other_p[1])
        return super().minimum(p, other, other_p)

    def exp(self, rate: Real) -> Law:
        return law("pareto", 1.0, rate)

    @quietly
    def power(self, k: float, rate: Real) -> Law:
        if k > 0:
            return law("weibull", 1 / k, np.power(rate, -k))
        return super().power(k, rate)

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 0, lambda x, _: (1.0, x, 0.0), hazard=lambda x, _: np.fmax(x, 0))


FAMILY = Exponential()
