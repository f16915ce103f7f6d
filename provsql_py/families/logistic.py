"""The logistic distribution."""

import math

import numpy as np

from provsql_py.families._arrays import Real, special
from provsql_py.families._domains import FINITE, NON_NEGATIVE, Parameter
from provsql_py.families._kinds import Symmetric
from provsql_py.families.base import Size


class Logistic(Symmetric):
    name = "logistic"
    label = "Logistic with location mu and scale s"
    parameters = (Parameter("mu", FINITE), Parameter("s", NON_NEGATIVE))
    location_scale = (0, 1)

    def _standard_formula(self, z: Real) -> Real:
        return special.log_expit(z) + special.log_expit(-z)

    def _standard_formula_log_cdf(self, z: Real) -> Real:
        return special.log_expit(z)

    def _standard_depth(self, tail: Real, log_tail: Real) -> Real:
        return np.log1p(-tail) - log_tail

    def _standard_sample(self, rng: np.random.Generator, size: Size) -> Real:
        return rng.logistic(size=size)

    def _standard_entropy(self) -> Real:
        return 2.0

    def _absolute_moment(self, k: int, scale: Real) -> Real:
        """2 · k! · η(k) · scale^k with Dirichlet's η, for k other than 1."""
        eta = (1 - 2.0 ** (1 - k)) * special.zeta(k)
        return 2 * eta * math.prod(j * scale for j in range(1, k + 1))


FAMILY = Logistic()
