"""The flat prior."""

import math

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families import uniform
from provsql_py.families._arrays import Law, Parameters, Real, everywhere, is_number
from provsql_py.families._domains import BOUND, Parameter
from provsql_py.families._kinds import SpecialCase


class Flat(SpecialCase):
    name = "flat"
    label = "Flat prior: uniform between finite lo and hi, else improper with density 1"
    parameters = (Parameter("lo", BOUND), Parameter("hi", BOUND))
    constraint = "there must be a finite number from lo to hi"
    general = uniform.FAMILY

    def _consistent(self, lo: Real, hi: Real) -> Real:
        return (lo <= hi) & (lo < math.inf) & (hi > -math.inf)

    def _widen(self, lo: Real, hi: Real) -> Parameters:
        if not self.proper(lo, hi):
            raise Declined("a flat prior without both bounds is improper")
        return lo, hi

    def proper(self, lo: Real, hi: Real) -> bool:
        return all(everywhere(abs(end) != math.inf) for end in (lo, hi) if is_number(end))

    def constant(self, lo: Real, hi: Real) -> float | None:
        return self.general.constant(lo, hi)

    def support(self, lo: Real, hi: Real) -> tuple[Real, Real]:
        return lo, hi

    def restrict(self, lo: Real, hi: Real, *p: Real) -> Parameters:
        return self.general.restrict(lo, hi, *p)

    def canonical(self, lo: Real, hi: Real) -> Law:
        return self.general.canonical(lo, hi) if self.proper(lo, hi) else (self.name, (lo, hi))

    def formula(self, x: Real, lo: Real, hi: Real) -> Real:
        if is_number(lo) and is_number(hi):
            return np.where(hi - lo == math.inf, 0.0, -np.log(hi - lo))[()]
        if any(everywhere(abs(end) == math.inf) for end in (lo, hi) if is_number(end)):
            return 0.0
        return super().formula(x, lo, hi)

    def _log_density(self, x: Real, lo: Real, hi: Real) -> Real:
        return np.where(lo < hi, self.formula(x, lo, hi) + np.zeros_like(x), -math.inf)


FAMILY = Flat()
