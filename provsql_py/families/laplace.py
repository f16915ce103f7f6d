"""The Laplace, or double exponential, distribution."""

import math

import numpy as np

from provsql_py.families._arrays import LOG_2, Parameters, Real, plain, quietly
from provsql_py.families._domains import FINITE, NON_NEGATIVE, Parameter
from provsql_py.families._kinds import Symmetric
from provsql_py.families._saddlepoint import deviance
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import Rule, rate_rules


class Laplace(Symmetric):
    name = "laplace"
    label = "Laplace (double exponential) with location mu and scale s"
    parameters = (Parameter("mu", FINITE), Parameter("s", NON_NEGATIVE))
    location_scale = (0, 1)

    def _standard_formula(self, z: Real) -> Real:
        return -np.abs(z) - LOG_2

    def _standard_formula_log_cdf(self, z: Real) -> Real:
        above = (z + np.abs(z)) / 2
        return (z - above) + np.log1p(-0.5 * np.exp(-above))

    def _standard_log_tail(self, depth: Real) -> Real:
        return -depth - LOG_2

    def _standard_depth(self, tail: Real, log_tail: Real) -> Real:
        return -log_tail - LOG_2

    def _standard_sample(self, rng: np.random.Generator, size: Size) -> Real:
        return rng.laplace(size=size)

    def _standard_entropy(self) -> Real:
        return 1 + LOG_2

    def _absolute_moment(self, k: int, scale: Real) -> Real:
        return math.prod(j * scale for j in range(1, k + 1))

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        gap, ratio = np.divide((abs(p[0] - q[0]), p[1]), q[1])
        return plain(deviance(1.0, ratio) + gap + ratio * np.expm1(-gap / ratio))

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 1, lambda x, mu, _: (1.0, np.abs(x - mu), -LOG_2), -1)


FAMILY = Laplace()
