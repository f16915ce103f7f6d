"""The chi-squared distribution."""

import numpy as np

from provsql_py.families import gamma
from provsql_py.families._arrays import Law, Parameters, Real
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._kinds import SpecialCase


class ChiSquared(SpecialCase):
    name = "chi_squared"
    label = "Chi-squared with k degrees of freedom"
    parameters = (Parameter("k", POSITIVE),)
    general = gamma.FAMILY

    def _widen(self, k: Real) -> Parameters:
        return k / 2, np.float64(0.5)

    def canonical(self, k: Real) -> Law:
        return "gamma", (k / 2, 0.5)


FAMILY = ChiSquared()
