"""What every family offers, and the defaults that follow from its density and tails.

Public methods take floats or arrays that broadcast, never warn, and deal with the edges: points
outside the support, parameters outside their domain, moments that diverge. A family fills in the
hooks, which start with `_`, see numpy values, and may return anything at those edges.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from provsql_py.errors import InvalidArgument
from provsql_py.families import _integration, _inversion, _moments
from provsql_py.families._arrays import (
    Level,
    Parameters,
    Real,
    choose,
    everywhere,
    floats,
    log_complement,
    numeric,
    quietly,
    reconcile,
)
from provsql_py.families._closure import ClosedForms
from provsql_py.families._domains import Domain, Parameter, show
from provsql_py.runtime import poll

__all__ = ["Domain", "Family", "Parameter"]

Size = int | tuple[int, ...]


class Family(ClosedForms):
    """A stateless family of distributions. Methods take the parameters last."""

    label: str
    parameters: tuple[Parameter, ...]
    aliases: tuple[str, ...] = ()
    discrete = False
    location_scale: tuple[int, int] | None = None
    constraint: str | None = None  # what `_consistent` demands, in words

    # Parameters

    def check(self, *p: Real) -> None:
        """Refuse literal parameters that have no meaning. None stands for a random one."""
        for slot, least, greatest, integer in self._limits:
            value = p[slot]
            if value is not None and (not least <= value <= greatest or (integer and value % 1)):
                raise self._outside_domain(slot, value)
        if self.constraint and None not in p and not self._consistent(*p):
            raise InvalidArgument(f"{self.name}: {self.constraint}, got {self.describe(*p)}")

    def valid(self, *p: Real) -> Real:
        """Where the parameters lie in their domains."""
        inside = self._consistent(*p) if self.constraint else True
        for parameter, value in zip(self.parameters, p, strict=True):
            contained = parameter.domain.contains(value)
            inside = inside & (contained.all(axis=-1) if parameter.vector else contained)
        return inside

    def constant(self, *p: Real) -> float | None:
        """The value of a continuous variable to which these parameters leave no spread."""
        return None

    def proper(self, *p: Real) -> bool:
        """Whether the density integrates to 1."""
        return True

    def describe(self, *p: Real) -> str:
        """One member as it is written in SQL, for messages."""
        shown = ("…" if value is None or np.ndim(value) else show(value) for value in p)
        return f"{self.name}({', '.join(shown)})"

    def select(self, where: Real, p: Parameters) -> Parameters:
        """The parameters at the true entries of `where`. Shared ones stay as they are."""
        return tuple(
            np.broadcast_to(value, where.shape + value.shape[value.ndim - vector :])[where]
            if value.ndim > vector
            else value
            for value, (_, _, vector) in zip(p, self.parameters, strict=True)
        )

    def restrict(self, lo: Real, hi: Real, *p: Real) -> Parameters:
        """The member that is this one given lo ≤ X ≤ hi, in a family closed under truncation."""
        raise NotImplementedError

    def _consistent(self, *p: Real) -> Real:
        """Where the parameters agree with each other."""
        return True

    @cached_property
    def _limits(self) -> list[tuple[int, float, float, bool]]:
        domains = enumerate(parameter.domain for parameter in self.parameters)
        return [(slot, domain.least, domain.greatest, domain.integer) for slot, domain in domains]

    def _outside_domain(self, slot: int, value: float) -> InvalidArgument:
        name, domain, vector = self.parameters[slot]
        subject = f"every entry of {name}" if vector else name
        demand = domain.description if math.isfinite(value) else "finite"
        if math.isnan(value):
            demand = "a number"
        return InvalidArgument(f"{self.name}: {subject} must be {demand}, got {show(value)}")

    # Density

    def support(self, *p: Real) -> tuple[Real, Real]:
        """The smallest closed interval that holds the variable."""
        return -math.inf, math.inf

    def in_support(self, x: Real, *p: Real) -> Real:
        """Where x is a value that the variable can take."""
        lo, hi = self.support(*p)
        inside = (x >= lo) & (x <= hi) & np.isfinite(x)
        return inside & (x == np.floor(x)) if self.discrete else inside

    def formula(self, x: Real, *p: Real) -> Real:
        """The log density inside the support, in operations that can be traced."""
        raise NotImplementedError

    @numeric
    def log_density(self, x: Real, *p: Real) -> Real:
        """The log density or log mass; −∞ outside the support and for invalid parameters."""
        value = np.fmax(self._log_density(x, *p), -math.inf)
        return choose(self.in_support(x, *p) & self.valid(*p), value, -math.inf)

    def _log_density(self, x: Real, *p: Real) -> Real:
        """`formula`, or a better conditioned form, with a value for each x, integer or not."""
        return self.formula(x, *p)

    # Tails

    def formula_log_cdf(self, x: Real, *p: Real) -> Real:
        """`log_cdf` inside the support, in operations that can be traced."""
        raise self._no_closed_form("the gradient of its distribution function")

    def formula_log_sf(self, x: Real, *p: Real) -> Real:
        """`log_sf` inside the support, in operations that can be traced."""
        raise self._no_closed_form("the gradient of its survival function")

    @numeric
    def log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        """log P(X ≤ x) and log P(X > x); both −∞ for invalid parameters."""
        lo, hi = self._extent(*p)
        valid = self.valid(*p)
        lower, upper = reconcile(
            *self._log_tails(self._floor(np.minimum(np.maximum(x, lo), hi)), *p)
        )
        above, below = x >= hi, (x < lo) | (x == -math.inf)
        lower = choose(below | ~valid, -math.inf, choose(above, 0.0, lower))
        upper = choose(above | ~valid, -math.inf, choose(below, 0.0, upper))
        return lower, upper

    def log_cdf(self, x: Real, *p: Real) -> Real:
        """log P(X ≤ x)."""
        return self.log_tails(x, *p)[0]

    def log_sf(self, x: Real, *p: Real) -> Real:
        """log P(X > x)."""
        return self.log_tails(x, *p)[1]

    @numeric
    def log_interval(self, lo: Real, hi: Real, *p: Real) -> Real:
        """log P(lo ≤ X ≤ hi), however narrow or far out the interval."""
        least, greatest = self._extent(*p)
        value = choose((lo <= least) & (greatest <= hi), 0.0, self._log_interval(lo, hi, *p))
        return choose((lo <= hi) & self.valid(*p), value, -math.inf)

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        """Both log tails at a point of the support. Only the smaller need be accurate."""
        return self.formula_log_cdf(x, *p), self.formula_log_sf(x, *p)

    def _log_interval(self, lo: Real, hi: Real, *p: Real) -> Real:
        lower_lo, upper_lo = self.log_tails(self._before(lo), *p)
        lower_hi, upper_hi = self.log_tails(hi, *p)
        whole = lower_hi + upper_lo  # F(hi) − F(lo) = F(hi)·S(lo) − F(lo)·S(hi), in either tail
        log_share = log_complement(np.fmin(lower_lo + upper_hi - whole, 0.0))
        return _integration.refine_interval(self, whole + log_share, log_share, lo, hi, p)

    def _extent(self, *p: Real) -> tuple[Real, Real]:
        """The support, shrunk to a point where the parameters leave no spread."""
        return self.support(*p)

    def _floor(self, x: Real) -> Real:
        """A value that the variable could take, with the same tails as x."""
        return np.floor(x) if self.discrete else x

    def _before(self, x: Real) -> Real:
        """A point at which the distribution function is P(X < x)."""
        return np.ceil(x) - 1 if self.discrete else x

    # Quantiles and draws

    @numeric
    def quantile(self, q: Real, *p: Real) -> Real:
        """The least x with P(X ≤ x) ≥ q."""
        return self.at_level(Level.of(q), *p)

    def at_level(self, level: Level, *p: Real) -> Real:
        """The quantile at a level, for parameters that are numpy values."""
        lo, hi = self._extent(*p)
        x = np.minimum(np.maximum(self._quantile(level, *p), lo), hi)
        x = choose(level.log_upper == -math.inf, hi, x)
        x = choose((level.log_lower == -math.inf) | (lo == hi), lo, x)
        meaningful = (level.log_lower <= 0) & (level.log_upper <= 0)
        return np.where(meaningful & self.valid(*p), x + 0.0, math.nan)

    @quietly
    def sample(self, rng: np.random.Generator, size: Size, *p: Real) -> np.ndarray:
        """Independent draws in an array of shape `size`; NaN for invalid parameters."""
        p = tuple(floats(p))
        valid = self.valid(*p)
        if everywhere(valid):
            return np.asarray(self._sample(rng, size, *p), float)
        draws = np.full(size, math.nan)
        valid = np.broadcast_to(valid, draws.shape)
        if valid.any():
            draws[valid] = self._sample(rng, int(valid.sum()), *self.select(valid, p))
        return draws

    def _quantile(self, level: Level, *p: Real) -> Real:
        return _inversion.invert(self, level, p, self._guess_quantile(level, *p))

    def _guess_quantile(self, level: Level, *p: Real) -> Real:
        """Where the search for a quantile starts. It is checked, so it may be poor or NaN."""
        return _inversion.normal_guess(level, self._mean(*p), self._variance(*p))

    def _sample(self, rng: np.random.Generator, size: Size, *p: Real) -> Real:
        return self._draw_at(Level.of_log(-rng.standard_exponential(size)), *p)

    def _draw_at(self, level: Level, *p: Real) -> Real:
        """The quantile, to an accuracy that need only be relative to the spread."""
        return self.at_level(level, *p)

    # Moments

    @numeric
    def mean(self, *p: Real) -> Real:
        return self._unless_divergent(1, self._mean(*p), p, central=False)

    @numeric
    def variance(self, *p: Real) -> Real:
        return self._unless_divergent(2, self._variance(*p), p, central=True)

    @numeric
    def moment(self, k: Real, *p: Real) -> Real:
        """E[X^k] for an integer k ≥ 0; ±∞ or NaN where it diverges."""
        order = int(k)
        value = 1.0 if order == 0 else self._mean(*p) if order == 1 else self._moment(order, *p)
        return self._unless_divergent(order, value, p, central=False)

    @numeric
    def central_moment(self, k: Real, *p: Real) -> Real:
        """E[(X − E X)^k] for an integer k ≥ 0; ±∞ or NaN where it diverges."""
        order = int(k)
        if order == 2:
            return self.variance(*p)
        value = 1.0 - order if order < 2 else self._central_moment(order, *p)
        return self._unless_divergent(order, value, p, central=True)

    @numeric
    def entropy(self, *p: Real) -> Real:
        """The entropy in nats, differential for a continuous family."""
        return choose(self.valid(*p), self._entropy(*p), math.nan)

    def truncated_moments(self, lo: Real, hi: Real, *p: Real) -> tuple[Real, Real]:
        """The mean and variance given lo ≤ X ≤ hi, for numpy values, if they are quickly had."""
        if self.discrete:
            raise self._no_closed_form("truncated moments")
        return _moments.between(self, lo, hi, *p)

    def tail_index(self, *p: Real) -> Real:
        """The least order at which moments diverge."""
        return math.inf

    def _mean(self, *p: Real) -> Real:
        raise NotImplementedError

    def _variance(self, *p: Real) -> Real:
        raise NotImplementedError

    def _moment(self, k: int, /, *p: Real) -> Real:
        central = self._central_moments(k, *p)
        if central is None:
            return self._each(lambda *member: _moments.about(self, k, 0.0, member), p)
        return _moments.shifted(central, self._mean(*p))

    def _central_moment(self, k: int, *p: Real) -> Real:
        central = self._central_moments(k, *p)
        if central is None:
            return self._each(lambda *member: _moments.central(self, k, member), p)
        return central[k]

    def _central_moments(self, k: int, /, *p: Real) -> list[Real] | None:
        """The central moments of orders 0 to k, if they have a closed form."""
        return None

    def _entropy(self, *p: Real) -> Real:
        return self._each(lambda *member: _moments.entropy(self, member), p)

    def _bulk(self, *p: Real) -> tuple[Real, Real]:
        """The mean and variance, or stand-ins that say where to look for the mass."""
        return self._mean(*p), self._variance(*p)

    def _unless_divergent(self, k: int, value: Real, p: Parameters, central: bool) -> Real:
        index = self.tail_index(*p)
        if not everywhere(k < index):
            lo, hi = self.support(*p)
            limit = np.where(hi == math.inf, math.inf, 0.0)
            limit = limit + np.where(lo == -math.inf, (-math.inf) ** k, 0.0)
            if central:  # no moment about a mean that does not exist
                undefined = np.isnan(self.mean(*p)) | (k % 2 == 1)
                limit = np.where((index <= 1) & undefined, math.nan, limit)
            value = np.where(k < index, value, limit)
        return choose(self.valid(*p), value, math.nan)

    def _each(self, function: Callable[..., float], p: Parameters) -> Real:
        """Apply a function of one member to each valid member, computing repeats once."""
        valid = np.asarray(self.valid(*p))
        members = np.stack([np.broadcast_to(value, valid.shape)[valid] for value in p], axis=-1)
        distinct, which = np.unique(members, axis=0, return_inverse=True)
        results = np.empty(len(distinct))
        for row, member in enumerate(distinct):
            poll()
            results[row] = function(*member)
        values = np.full(valid.shape, math.nan)
        values[valid] = results[which.ravel()]
        return values[()]
