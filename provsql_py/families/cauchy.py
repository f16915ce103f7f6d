"""The Cauchy distribution."""

import math

import numpy as np

from provsql_py.families._arrays import Law, Parameters, Real, plain, quietly, special
from provsql_py.families._closure import law
from provsql_py.families._domains import FINITE, NON_NEGATIVE, Parameter
from provsql_py.families._kinds import Symmetric
from provsql_py.families.base import Size


class Cauchy(Symmetric):
    name = "cauchy"
    label = "Cauchy with location mu and scale s"
    parameters = (Parameter("mu", FINITE), Parameter("s", NON_NEGATIVE))
    location_scale = (0, 1)

    def _standard_formula(self, z: Real) -> Real:
        return -np.log1p(np.square(z)) - math.log(math.pi)

    def _standard_formula_log_cdf(self, z: Real) -> Real:
        """F = (2/π)·arctan(z + √(1 + z²)), arranged so that nothing cancels for negative z."""
        half_angle = 1 / (np.sqrt(1 + np.square(z)) + np.abs(z)) + (z + np.abs(z))
        return np.log(np.arctan(half_angle) * (2 / math.pi))

    def _log_density(self, x: Real, mu: Real, scale: Real) -> Real:
        return np.log(scale / math.pi) - 2 * np.log(np.hypot(x - mu, scale))

    def _standard_log_tail(self, depth: Real) -> Real:
        return np.log(np.arctan2(1, depth) / math.pi)

    def _standard_depth(self, tail: Real, log_tail: Real) -> Real:
        return np.where(tail < 0.25, 1 / np.tan(math.pi * tail), special.tandg(180 * (0.5 - tail)))

    def _standard_sample(self, rng: np.random.Generator, size: Size) -> Real:
        return rng.standard_cauchy(size)

    def _standard_entropy(self) -> Real:
        return math.log(4 * math.pi)

    def _absolute_moment(self, k: int, scale: Real) -> Real:
        return math.inf if k else 1.0

    def tail_index(self, *p: Real) -> Real:
        return 1.0

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == self.name:
            return law(self.name, p[0] + other_p[0], p[1] + other_p[1])
        return super().add(p, other, other_p)

    def sum_of(self, mu: Real, scale: Real) -> Law:
        return law(self.name, *map(np.sum, np.broadcast_arrays(mu, scale)))

    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        if other == self.name:
            return self.log_sf(other_p[0], p[0], p[1] + other_p[1])
        return super().log_probability_greater(p, other, other_p)

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        distance = np.hypot(p[0] - q[0], p[1] - q[1])
        return plain(np.log1p((distance / p[1]) * (distance / q[1]) / 4))


FAMILY = Cauchy()
