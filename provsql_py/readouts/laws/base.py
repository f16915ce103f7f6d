"""What every law offers, with the defaults that follow from its tails."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families._arrays import LOG_SQRT_2PI
from provsql_py.families._inversion import score_of
from provsql_py.readouts import effort
from provsql_py.readouts.laws import integration, inversion
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Level,
    Real,
    Scaled,
    Shape,
    Tails,
    before,
    leading,
    level_at,
    log_complement,
    shape_of,
    special,
)

MAX_ATOMS = 100_000
_QUANTILE_COST = 8  # in evaluations of a tail
# Quadrature cannot see what lies within rounding of an end of the support.
_LOG_UNRESOLVED = np.log(1e-4)


class Law:
    """A batch of laws: parameters are arrays of `shape`, against which arguments broadcast.

    The caller silences numpy's warnings. Whatever a law cannot do, it declines.
    """

    low: Real = np.float64(-np.inf)
    high: Real = np.float64(np.inf)
    shape: Shape = (1,)
    continuous = True  # it has no atoms
    discrete = False  # it has only atoms
    lattice = False  # its atoms are integers
    gaps = False  # the support may have holes, which start at `corners`
    jumps = False  # its atoms move with the parameters
    dimensions = 0  # the nested quadratures that one tail takes

    def log_tails(self, x: Real) -> Tails:
        """log P(X ≤ x) and log P(X > x)."""
        raise NotImplementedError

    def log_density(self, x: Real) -> Real:
        """The log density of the part that has no atoms."""
        raise Declined("the density has no closed form")

    def bulk(self) -> tuple[Real, Real]:
        """Roughly the median and the standard deviation: where a search starts."""
        raise NotImplementedError

    def guess(self, scores: Real) -> tuple[Real, Real]:
        """Roughly the quantiles at normal scores, and how fast they grow with those."""
        centre, spread = self.bulk()
        return centre + spread * scores, spread

    def corners(self) -> list[Real]:
        """Where the distribution function may bend or jump, apart from a lattice."""
        return [self.low, self.high]

    def log_between(self, low: Real, high: Real) -> Real:
        """log P(low < X ≤ high)."""
        (below_low, above_low), (below_high, above_high) = map(self.log_tails, (low, high))
        whole = np.minimum(below_high, above_low)
        excess = np.where(below_high <= above_low, below_low, above_high)
        return np.where(low < high, whole + log_complement(np.fmin(excess - whole, 0.0)), -np.inf)

    def log_mass(self, x: Real) -> Real:
        """log P(X = x)."""
        return np.full(np.shape(x), -np.inf) if self.continuous else self.log_between(before(x), x)

    def compare(self, op: str, x: Real) -> Tails:
        """The log probabilities that X stands in this relation to x, and that it does not."""
        if op in ("eq", "ne"):
            lower, upper = self.compare("lt", x)[0], self.compare("gt", x)[0]
            tails = self.log_mass(x), np.logaddexp(lower, upper)
        else:
            tails = self.log_tails(x if self.continuous or op in ("le", "gt") else before(x))
        if np.isnan(x).any():
            tails = np.where(np.isnan(x), np.nan, tails[0]), np.where(np.isnan(x), np.nan, tails[1])
        return tails if op in ("eq", "le", "lt") else tails[::-1]

    def quantile(self, level: Level) -> Real:
        """The least x at which the distribution function reaches the level."""
        return inversion.invert(self, level)

    def atoms(self, complete: bool = False) -> Real:
        """Values that include every atom, or every one that is not very rare. Not for a batch."""
        if self.continuous:
            return np.empty(0)
        if not self.lattice:
            raise Declined("the possible values cannot be listed")
        first, last = (np.min(self.low), np.max(self.high)) if complete else self._span(7.5)
        if not last - first <= MAX_ATOMS:
            raise Declined("there are too many possible values to list")
        return np.arange(first, last + 1)

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        """E integrand(X). The integrand gets values along a new axis in front of `shape`.

        By default this runs over the normal score of X's level, in which any density, singular
        or far away, is the standard normal one.
        """
        shape = np.broadcast_shapes(shape, self.shape)
        if self.lattice:
            support = np.min(self.low), np.max(self.high)
            weighted = weighting(integrand, lambda k: (k, self.log_mass(k)))
            return integration.over_integers(weighted, shape, self._span, support)
        if self._is_crowded:
            raise Declined("much of the law lies within rounding error of an end of its range")
        scores = [score_of(self.log_tails(place)) for place in self._inside(breaks)]
        return integration.over_line(
            weighting(integrand, lambda z: (self._at_scores(z), -z * z / 2 - LOG_SQRT_2PI)),
            shape,
            scores,
            lambda reach: special.log_ndtr(-reach),
        )

    def moment_about(self, centre: Real, order: int) -> Real:
        """E (X − centre)^order."""
        power, whole = self.integrate(
            lambda x: [_power(x - centre, order), Scaled(1.0)], shape_of(centre)
        )
        return power.plain / whole.plain

    def moment_from_tails(self, centre: Real, order: int) -> Real:
        """The same without a density or quantiles, by parts: E g(X) = g(m) + ∫ g′ · (tail at x)."""
        scores = leading(np.array([-1.0, 0.0, 1.0]), self.shape)
        left, middle, right = self.quantile(level_at(scores))
        spread = (right - left) / 2

        def integrand(z: Real) -> list[Scaled]:
            x = middle + spread * np.sinh(z / 2)
            lower, upper = self.log_tails(x)
            sign, log = _power(x - centre, order - 1)
            log = log + np.log(order * spread / 2 * np.cosh(z / 2)) + np.where(z < 0, lower, upper)
            return [Scaled(sign * np.sign(z), log)]

        if not np.all(spread > 0):
            raise Declined("the law is too narrow to integrate")
        breaks = [2 * np.arcsinh((corner - middle) / spread) for corner in self.corners()]
        (rest,) = integration.over_line(integrand, shape_of(centre, middle), breaks)
        return (middle - centre) ** order + rest.plain

    def _at_scores(self, scores: Real) -> Real:
        effort.spend(min(_QUANTILE_COST * np.size(scores), 1e6))
        return self.quantile(level_at(scores))

    def _span(self, reach: float) -> tuple[float, float]:
        first, last = self._at_scores(leading(np.array([-reach, reach]), self.shape))
        if np.isnan(first).all():
            raise Declined("a parameter is outside its domain")
        return max(np.nanmin(first) - 1, np.min(self.low)), min(
            np.nanmax(last) + 1, np.max(self.high)
        )

    def _inside(self, breaks: Sequence[Real]) -> list[Real]:
        return [place for place in breaks if np.any((place > self.low) & (place < self.high))]

    @cached_property
    def _is_crowded(self) -> bool:
        if not self.continuous or (np.isinf(self.low) & np.isinf(self.high)).all():
            return False
        ends = np.broadcast_arrays(self.low, self.high, np.zeros(self.shape))[:2]
        rounding = np.fmax(np.spacing(np.abs(ends)), np.finfo(float).tiny)
        lower, upper = self.log_tails(np.stack([ends[0] + rounding[0], ends[1] - rounding[1]]))
        return bool(np.any((np.fmax(lower[0], upper[1]) > _LOG_UNRESOLVED) & (ends[0] < ends[1])))


def weighting(integrand: Integrand, chart: Callable[[Real], tuple[Real, Real]]) -> Integrand:
    """The integrand over a coordinate that `chart` turns into a value and its log weight."""

    def weighted(coordinate: Real) -> list[Scaled]:
        x, weight = chart(coordinate)
        impossible = weight == -np.inf
        return [
            Scaled(value, np.where(impossible, -np.inf, log + weight))
            for value, log in integrand(x)
        ]

    return weighted


def _power(base: Real, order: int) -> Scaled:
    return Scaled(np.sign(base) ** order, order * np.log(np.abs(base))) if order else Scaled(1.0)
