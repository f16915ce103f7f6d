"""Any family, given that its variable lies from `lo` to `hi`."""

import math
from functools import reduce

import numpy as np

from provsql_py.errors import Declined, InvalidArgument
from provsql_py.families import TRUNCATED, _moments
from provsql_py.families._arrays import (
    Law,
    Level,
    Parameters,
    Real,
    everywhere,
    greater,
    is_number,
    lesser,
    plain,
)
from provsql_py.families._closure import law
from provsql_py.families._domains import BOUND, Parameter, show
from provsql_py.families._kinds import SpecialCase
from provsql_py.families.base import Family, Size
from provsql_py.runtime import blocks, poll

_BOUNDS = (Parameter("lo", BOUND), Parameter("hi", BOUND))
_NARROW = math.log(1e-3)
_TRACED_TERMS = 64
_NODES = 600


def truncate(base: Family) -> Family:
    """The family of truncations of `base`."""
    return Truncated(base) if type(base).restrict is Family.restrict else Restricted(base)


class _Bounded(Family):
    """The parameters are the base's, then the two bounds, which are inclusive."""

    constraint = "the variable must have some probability from lo to hi"

    def __init__(self, base: Family) -> None:
        self.base = base
        self.name = TRUNCATED + base.name
        self.label = f"{base.label}, truncated to the interval from lo to hi"
        self.parameters = base.parameters + _BOUNDS
        self.discrete = base.discrete

    def check(self, *p: Real) -> None:
        *inner, lo, hi = p
        self.base.check(*inner)
        if lo != lo or hi != hi:
            raise InvalidArgument(
                f"truncated: {'lo' if lo != lo else 'hi'} must be a number, got NaN"
            )
        if lo is None or hi is None:
            return
        if lo > hi:
            raise InvalidArgument(
                f"truncated: lo must not exceed hi, got {show(lo)} and {show(hi)}"
            )
        if all(value is not None for value in inner) and not self._consistent(*p):
            member = self.base.describe(*inner)
            raise InvalidArgument(
                f"truncated: {member} has no probability from {show(lo)} to {show(hi)}"
            )

    def valid(self, *p: Real) -> Real:
        return self.base.valid(*p[:-2]) & self._consistent(*p)

    def _floor(self, x: Real) -> Real:
        return self.base._floor(x)


class Restricted(_Bounded, SpecialCase):
    """The truncations of a family that is closed under them."""

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.general = base

    def _widen(self, *p: Real) -> Parameters:
        return self.base.restrict(p[-2], p[-1], *p[:-2])

    def _consistent(self, *p: Real) -> Real:
        return (p[-2] <= p[-1]) & self.base.valid(*self._widen(*p))

    def constant(self, *p: Real) -> float | None:
        return None if any(value is None for value in p) else self.base.constant(*self._widen(*p))

    def proper(self, *p: Real) -> bool:
        if self.base.proper(*p[:-2]):
            return True
        return self.base.proper(
            *self._widen(*(0.0 if not is_number(value) else value for value in p))
        )

    def in_support(self, x: Real, *p: Real) -> Real:
        return self.base.in_support(x, *self._widen(*p))

    def canonical(self, *p: Real) -> Law:
        return self.base.canonical(*self._widen(*p))


class Truncated(_Bounded):
    """The base's density divided by its probability from lo to hi."""

    def _consistent(self, *p: Real) -> Real:
        lo, hi = self.support(*p)
        if self.discrete:
            return (lo <= hi) & (lo < math.inf)
        if all(isinstance(value, float) for value in p) and self.constant(*p) is not None:
            return p[-2] <= self.constant(*p) <= p[-1]
        return lo < hi

    def constant(self, *p: Real) -> float | None:
        return None if p[-2] is None or p[-1] is None else self.base.constant(*p[:-2])

    def support(self, *p: Real) -> tuple[Real, Real]:
        *inner, lo, hi = p
        if self.discrete:
            lo = plain(np.ceil(lo)) if is_number(lo) else lo
            hi = plain(np.floor(hi)) if is_number(hi) else hi
        least, greatest = self.base.support(*inner)
        return greater(least, lo), lesser(greatest, hi)

    def formula(self, x: Real, *p: Real) -> Real:
        return self.base.formula(x, *p[:-2]) - self._formula_log_mass(*p)

    def formula_log_cdf(self, x: Real, *p: Real) -> Real:
        return self._formula_log_mass(*p[:-1], x) - self._formula_log_mass(*p)

    def formula_log_sf(self, x: Real, *p: Real) -> Real:
        if self.discrete:
            return super().formula_log_sf(x, *p)
        return self._formula_log_mass(*p[:-2], x, p[-1]) - self._formula_log_mass(*p)

    def _formula_log_mass(self, *p: Real) -> Real:
        """`log_interval` of the base, in operations that can be traced."""
        base, (*inner, lo, hi) = self.base, p
        if all(map(is_number, p)):
            return base.log_interval(lo, hi, *inner)
        least, greatest = base.support(*inner)
        open_below = self._is_idle(lo, least, np.less_equal, -math.inf)
        open_above = self._is_idle(hi, greatest, np.greater_equal, math.inf)
        if open_below and open_above:
            return 0.0
        lo, hi = self.support(*p)
        if self.discrete and isinstance(lo, float) and isinstance(least, float):
            if open_above and lo == least + 1:
                return np.log(-np.expm1(base.formula(least, *inner)))
            if isinstance(hi, float) and hi - lo < _TRACED_TERMS:
                return reduce(
                    np.logaddexp, (base.formula(x, *inner) for x in np.arange(lo, hi + 1))
                )
        if open_below:
            return base.formula_log_cdf(hi, *inner)
        lo = lo - 1 if self.discrete else lo
        if open_above:
            return base.formula_log_sf(lo, *inner)
        whole = base.formula_log_cdf(hi, *inner) + base.formula_log_sf(lo, *inner)
        excess = base.formula_log_cdf(lo, *inner) + base.formula_log_sf(hi, *inner)
        return whole + np.log(-np.expm1(excess - whole))

    def _is_idle(self, bound: Real, limit: Real, beyond: np.ufunc, farthest: float) -> bool:
        """Whether a bound cuts off nothing, lying beyond the limit of the base's support."""
        if not is_number(bound):
            return False
        idle = beyond(bound, limit if is_number(limit) else farthest)
        if np.any(idle) and not np.all(idle):
            raise self._no_closed_form("the gradient of rows of which only some are bounded")
        return everywhere(idle)

    def _log_mass(self, *p: Real) -> Real:
        return self.base.log_interval(p[-2], p[-1], *p[:-2])

    def _log_density(self, x: Real, *p: Real) -> Real:
        log_mass = self._log_mass(*p)
        return np.where(
            log_mass > -math.inf, self.base._log_density(x, *p[:-2]) - log_mass, -math.inf
        )

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        *inner, lo, hi = p
        lower = self.base.log_interval(lo, x, *inner)
        upper = self.base.log_interval(x + 1 if self.discrete else x, hi, *inner)
        return -np.logaddexp(0, upper - lower), -np.logaddexp(0, lower - upper)

    def _log_interval(self, lo: Real, hi: Real, *p: Real) -> Real:
        inside = self._log_mass(*p[:-2], np.maximum(lo, p[-2]), np.minimum(hi, p[-1]))
        return inside - self._log_mass(*p)

    def _guess_quantile(self, level: Level, *p: Real) -> Real:
        return self._through_base(level, *p)[0]

    def _draw_at(self, level: Level, *p: Real) -> Real:
        x, log_share = self._through_base(level, *p)
        if np.any(log_share < _NARROW):
            return self.at_level(level, *p)
        return x

    def _through_base(self, level: Level, *p: Real) -> tuple[Real, Real]:
        """The base's quantile, and the log of the share of its tail that the interval holds."""
        *inner, lo, hi = p
        log_mass = self._log_mass(*p)
        below, above = self.base.log_cdf(self._before(lo), *inner), self.base.log_sf(hi, *inner)
        outer = Level.of_logs(
            np.logaddexp(below, log_mass + level.log_lower),
            np.logaddexp(above, log_mass + level.log_upper),
        )
        x = np.clip(self.base.at_level(outer, *inner), *self.support(*p))
        return x, log_mass - np.minimum(below, above)

    def _sample(self, rng: np.random.Generator, size: Size, *p: Real) -> Real:
        """By rejection for as long as that pays, then by inversion."""
        draws = np.empty(size)
        pending = np.ones(size, bool)
        while count := int(pending.sum()):
            poll()
            *inner, lo, hi = self.select(pending, p)
            fresh = draws[pending] = self.base._sample(rng, count, *inner)
            rejected = pending[pending.copy()] = ~((lo <= fresh) & (fresh <= hi))
            if rejected.mean() > 0.95:
                draws[pending] = super()._sample(rng, int(rejected.sum()), *self.select(pending, p))
                break
        return draws

    def tail_index(self, *p: Real) -> Real:
        lo, hi = self.support(*p)
        return plain(np.where(hi - lo < math.inf, math.inf, self.base.tail_index(*p[:-2])))

    def _bulk(self, *p: Real) -> tuple[Real, Real]:
        return self.base._bulk(*p[:-2])

    def _mean(self, *p: Real) -> Real:
        try:
            return self._quick_moments(*p)[0]
        except Declined:
            return self._each(lambda *member: sum(self._centred(*member)[:2]), p)

    def _variance(self, *p: Real) -> Real:
        try:
            return self._quick_moments(*p)[1]
        except Declined:
            return self._central_moment(2, *p)

    def _quick_moments(self, *p: Real) -> Real:
        """Each member takes a rule's worth of nodes, so many members go a block at a time."""
        p = (*p[-2:], *p[:-2])
        if (members := np.broadcast(*p)).size == 1:
            return self.base.truncated_moments(*p)
        columns = [np.broadcast_to(value, members.shape).ravel() for value in p]
        moments = np.empty((2, members.size))
        for some in blocks(members.size, _NODES):
            moments[:, some] = self.base.truncated_moments(*(column[some] for column in columns))
        return moments.reshape(2, *members.shape)

    def _central_moment(self, k: int, *p: Real) -> Real:
        return self._each(lambda *member: _moments.about(self, k, *self._centred(*member)[1:]), p)

    def _centred(self, *p: Real) -> tuple[float, float, Parameters]:
        """An origin, then the mean and parameters of X − origin, where doubles are denser."""
        origin, moved = 0.0, list(p)
        if self.base.location_scale:
            location = self.base.location_scale[0]
            origin = np.clip(p[location], p[-2], p[-1])
            for slot in (location, -2, -1):
                moved[slot] -= origin
        return origin, _moments.about(self, 1, 0.0, tuple(moved)), tuple(moved)

    def affine(self, scale: float, shift: float, *p: Real) -> Law:
        if self.discrete or scale == 0:
            return super().affine(scale, shift, *p)
        name, inner = self.base.affine(scale, shift, *p[:-2])
        return law(TRUNCATED + name, *inner, *sorted(scale * end + shift for end in p[-2:]))
