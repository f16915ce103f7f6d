"""Shapes that several families share."""

import math

import numpy as np

from provsql_py.families._arrays import LOG_2, Law, Level, Parameters, Real, choose
from provsql_py.families._closure import law
from provsql_py.families.base import Family, Size


class NonNegative(Family):
    """A family on [0, ∞)."""

    def support(self, *p: Real) -> tuple[Real, Real]:
        return 0.0, math.inf


class Symmetric(Family):
    """X = location + scale · Z for a symmetric Z. The parameters are Z's, then those two."""

    def constant(self, *p: Real) -> float | None:
        return p[-2] if p[-1] == 0 else None

    def formula(self, x: Real, *p: Real) -> Real:
        *shape, location, scale = p
        return self._standard_formula((x - location) / scale, *shape) - np.log(scale)

    def formula_log_cdf(self, x: Real, *p: Real) -> Real:
        return self._formula_log_below(x - p[-2], *p)

    def formula_log_sf(self, x: Real, *p: Real) -> Real:
        return self._formula_log_below(p[-2] - x, *p)

    def _formula_log_below(self, offset: Real, *p: Real) -> Real:
        if isinstance(offset, float) and offset == 0:  # so that any family can be cut in half
            return -LOG_2
        return self._standard_formula_log_cdf(offset / p[-1], *p[:-2])

    def affine(self, scale: float, shift: float, *p: Real) -> Law:
        return law(self.name, *p[:-2], scale * p[-2] + shift, abs(scale) * p[-1])

    def _extent(self, *p: Real) -> tuple[Real, Real]:
        return choose(p[-1] == 0, p[-2], -math.inf), choose(p[-1] == 0, p[-2], math.inf)

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        *shape, location, scale = p
        tail = self._standard_log_tail(np.abs(x - location) / scale, *shape)
        return np.where(x < location, tail, 0.0), np.where(x < location, 0.0, tail)

    def _quantile(self, level: Level, *p: Real) -> Real:
        *shape, location, scale = p
        tail = np.minimum(level.lower, level.upper)
        depth = self._standard_depth(tail, np.minimum(level.log_lower, level.log_upper), *shape)
        depth = np.where(tail == 0.5, 0.0, depth)
        return location + scale * np.where(level.is_low, -depth, depth)

    def _sample(self, rng: np.random.Generator, size: Size, *p: Real) -> Real:
        *shape, location, scale = p
        return location + scale * self._standard_sample(rng, size, *shape)

    def _mean(self, *p: Real) -> Real:
        return p[-2]

    def _variance(self, *p: Real) -> Real:
        return self._absolute_moment(2, *p[:-2], p[-1])

    def _central_moments(self, k: int, *p: Real) -> list[Real]:
        even = (self._absolute_moment(j, *p[:-2], p[-1]) for j in range(0, k + 1, 2))
        return [0.0 if j % 2 else next(even) for j in range(k + 1)]

    def _entropy(self, *p: Real) -> Real:
        return self._standard_entropy(*p[:-2]) + np.log(p[-1])

    def _standard_formula(self, z: Real, *shape: Real) -> Real:
        raise NotImplementedError

    def _standard_formula_log_cdf(self, z: Real, *shape: Real) -> Real:
        return super().formula_log_cdf(z)

    def _standard_log_tail(self, depth: Real, *shape: Real) -> Real:
        """log P(Z > depth) for a depth of 0 or more."""
        return self._standard_formula_log_cdf(-depth, *shape)

    def _standard_depth(self, tail: Real, log_tail: Real, *shape: Real) -> Real:
        """The inverse of `_standard_log_tail`."""
        raise NotImplementedError

    def _standard_sample(self, rng: np.random.Generator, size: Size, *shape: Real) -> Real:
        raise NotImplementedError

    def _standard_entropy(self, *shape: Real) -> Real:
        raise NotImplementedError

    def _absolute_moment(self, k: int, *shape_and_scale: Real) -> Real:
        """E|scale · Z|^k."""
        raise NotImplementedError


class Half(NonNegative):
    """|X| for a symmetric X centred on 0. The parameters are X's without the location."""

    whole: Symmetric

    def constant(self, *p: Real) -> float | None:
        return 0.0 if p[-1] == 0 else None

    def formula(self, x: Real, *p: Real) -> Real:
        return LOG_2 + self.whole.formula(x, *_centred(p))

    def formula_log_cdf(self, x: Real, *p: Real) -> Real:
        return np.log(-np.expm1(self.formula_log_sf(x, *p)))

    def formula_log_sf(self, x: Real, *p: Real) -> Real:
        return LOG_2 + self.whole.formula_log_sf(x, *_centred(p))

    def tail_index(self, *p: Real) -> Real:
        return self.whole.tail_index(*_centred(p))

    def kl(self, p: Parameters, q: Parameters) -> float:
        return self.whole.kl(_centred(p), _centred(q))

    def _log_density(self, x: Real, *p: Real) -> Real:
        return LOG_2 + self.whole._log_density(x, *_centred(p))

    def _extent(self, *p: Real) -> tuple[Real, Real]:
        return 0.0, choose(p[-1] == 0, 0.0, math.inf)

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        centred = _centred(p)
        return self.whole.log_interval(-x, x, *centred), LOG_2 + self.whole.log_sf(x, *centred)

    def _guess_quantile(self, level: Level, *p: Real) -> Real:
        depth = self.whole._standard_depth(level.upper / 2, level.log_upper - LOG_2, *p[:-1])
        near_zero = np.exp(level.log_lower - self._log_density(np.float64(0), *p))
        return np.where(level.lower < 1e-6, near_zero, p[-1] * depth)

    def _sample(self, rng: np.random.Generator, size: Size, *p: Real) -> Real:
        return np.abs(self.whole._sample(rng, size, *_centred(p)))

    def _mean(self, *p: Real) -> Real:
        return self._moment(1, *p)

    def _variance(self, *p: Real) -> Real:
        return self._moment(2, *p) - np.square(self._mean(*p))

    def _moment(self, k: int, *p: Real) -> Real:
        return self.whole._absolute_moment(k, *p)

    def _entropy(self, *p: Real) -> Real:
        return self.whole._entropy(*_centred(p)) - LOG_2


def _centred(p: Parameters) -> Parameters:
    return *p[:-1], np.float64(0), p[-1]


class SpecialCase(Family):
    """Members of a `general` family under other parameters."""

    general: Family

    def _widen(self, *p: Real) -> Parameters:
        """The parameters in the general family."""
        raise NotImplementedError

    def support(self, *p: Real) -> tuple[Real, Real]:
        return self.general.support(*self._widen(*p))

    def formula(self, x: Real, *p: Real) -> Real:
        return self.general.formula(x, *self._widen(*p))

    def formula_log_cdf(self, x: Real, *p: Real) -> Real:
        return self.general.formula_log_cdf(x, *self._widen(*p))

    def formula_log_sf(self, x: Real, *p: Real) -> Real:
        return self.general.formula_log_sf(x, *self._widen(*p))

    def affine(self, scale: float, shift: float, *p: Real) -> Law:
        return self.general.affine(scale, shift, *self._widen(*p))

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        return self.general.add(self._widen(*p), other, other_p)

    def sum_of(self, *columns: Real) -> Law:
        return self.general.sum_of(*self._widen(*columns))

    def power(self, k: float, *p: Real) -> Law:
        return self.general.power(k, *self._widen(*p))

    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        return self.general.log_probability_greater(self._widen(*p), other, other_p)

    def kl(self, p: Parameters, q: Parameters) -> float:
        return self.general.kl(self._widen(*p), self._widen(*q))

    def _log_density(self, x: Real, *p: Real) -> Real:
        return self.general._log_density(x, *self._widen(*p))

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        return self.general._log_tails(x, *self._widen(*p))

    def _log_interval(self, lo: Real, hi: Real, *p: Real) -> Real:
        return self.general._log_interval(lo, hi, *self._widen(*p))

    def _quantile(self, level: Level, *p: Real) -> Real:
        return self.general._quantile(level, *self._widen(*p))

    def _sample(self, rng: np.random.Generator, size: Size, *p: Real) -> Real:
        return self.general._sample(rng, size, *self._widen(*p))

    def _mean(self, *p: Real) -> Real:
        return self.general._mean(*self._widen(*p))

    def _variance(self, *p: Real) -> Real:
        return self.general._variance(*self._widen(*p))

    def _moment(self, k: int, *p: Real) -> Real:
        return self.general._moment(k, *self._widen(*p))

    def _central_moment(self, k: int, *p: Real) -> Real:
        return self.general._central_moment(k, *self._widen(*p))

    def _entropy(self, *p: Real) -> Real:
        return self.general._entropy(*self._widen(*p))
