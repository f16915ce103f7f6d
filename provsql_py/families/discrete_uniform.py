"""The uniform distribution on a range of integers."""

import math

import numpy as np

from provsql_py.families._arrays import Level, Parameters, Real, greater, lesser
from provsql_py.families._domains import INTEGER, Parameter
from provsql_py.families.base import Family, Size


class DiscreteUniform(Family):
    name = "discrete_uniform"
    label = "Each integer from lo to hi with equal probability"
    parameters = (Parameter("lo", INTEGER), Parameter("hi", INTEGER))
    constraint = "lo must not exceed hi"
    discrete = True

    def _consistent(self, lo: Real, hi: Real) -> Real:
        return lo <= hi

    def support(self, lo: Real, hi: Real) -> tuple[Real, Real]:
        return lo, hi

    def restrict(self, lo: Real, hi: Real, *p: Real) -> Parameters:
        return greater(p[0], np.ceil(lo)), lesser(p[1], np.floor(hi))

    def formula(self, x: Real, lo: Real, hi: Real) -> Real:
        return -np.log1p(hi - lo)

    def _log_density(self, x: Real, lo: Real, hi: Real) -> Real:
        return self.formula(x, lo, hi) + np.zeros_like(x)

    def _log_tails(self, x: Real, lo: Real, hi: Real) -> tuple[Real, Real]:
        return np.log((x - lo + 1) / (hi - lo + 1)), np.log((hi - x) / (hi - lo + 1))

    def _guess_quantile(self, level: Level, lo: Real, hi: Real) -> Real:
        return lo + np.floor(level.lower * (hi - lo + 1))

    def _sample(self, rng: np.random.Generator, size: Size, lo: Real, hi: Real) -> Real:
        return rng.integers(lo.astype(np.int64), hi.astype(np.int64), size, endpoint=True)

    def _mean(self, lo: Real, hi: Real) -> Real:
        return (lo + hi) / 2

    def _variance(self, lo: Real, hi: Real) -> Real:
        return (hi - lo) * (hi - lo + 2) / 12

    def _central_moment(self, k: int, lo: Real, hi: Real) -> Real:
        return 0.0 if k % 2 else super()._central_moment(k, 0.0 * lo, hi - lo)

    def _entropy(self, lo: Real, hi: Real) -> Real:
        return np.log1p(hi - lo)

    def kl(self, p: Parameters, q: Parameters) -> float:
        return self.entropy(*q) - self.entropy(*p) if q[0] <= p[0] and p[1] <= q[1] else math.inf


FAMILY = DiscreteUniform()
