"""Monotone maps of a law, and its absolute value."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.families._inversion import halfway
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Level,
    Real,
    Scaled,
    Shape,
    Tails,
    before,
    leading,
    reconcile,
    shape_of,
)


class Map(NamedTuple):
    """A strictly monotone function. `log_slope` is ln |forward′| at an argument."""

    forward: Callable[[Real], Real]
    inverse: Callable[[Real], Real]
    log_slope: Callable[[Real], Real]
    rising: Real = True
    constant: Real = 0.0  # the operand, if any: it tells the batch
    whole: bool = False  # integers go to integers


class Mapped(Law):
    """The law of map(X), where the map is monotone over all of X's range."""

    def __init__(self, base: Law, function: Map) -> None:
        self.base, self.map = base, function
        # A range that ends at zero is approached from inside, which matters to a reciprocal.
        ends = function.forward(base.low + 0.0), function.forward(-(0.0 - base.high))
        self.low, self.high = np.fmin(*ends) + 0.0, np.fmax(*ends) + 0.0
        self.shape = np.broadcast_shapes(base.shape, shape_of(function.constant))
        self.continuous, self.discrete = base.continuous, base.discrete
        self.lattice, self.gaps = base.lattice and function.whole, base.gaps
        self.jumps = base.jumps or (not base.continuous and bool(np.ndim(function.constant)))
        self.dimensions = base.dimensions

    def log_tails(self, x: Real) -> Tails:
        lower, upper = self.base.log_tails(self._boundary(x))
        rising = self.map.rising
        if np.ndim(rising) == 0:
            return (lower, upper) if rising else (upper, lower)
        return np.where(rising, lower, upper), np.where(rising, upper, lower)

    def log_between(self, low: Real, high: Real) -> Real:
        ends = self._boundary(low), self._boundary(high)
        mass = self.base.log_between(np.minimum(*ends), np.maximum(*ends))
        return np.where(low < high, mass, -np.inf)

    def log_density(self, x: Real) -> Real:
        argument = self.map.inverse(np.clip(x, self.low, self.high))
        density = self.base.log_density(argument) - self.map.log_slope(argument)
        return np.where((x >= self.low) & (x <= self.high), np.fmax(density, -np.inf), -np.inf)

    def quantile(self, level: Level) -> Real:
        rising = self.map.rising
        if not np.all(rising) and (self.gaps or not self.continuous):
            return super().quantile(level)  # mirrored, a level on a step lands on its other end
        own = Level(*(np.where(rising, *pair) for pair in zip(level, level.flipped(), strict=True)))
        return np.clip(self.map.forward(self.base.quantile(own)), self.low, self.high)

    def bulk(self) -> tuple[Real, Real]:
        centre, spread = self.base.bulk()
        return self.map.forward(centre), spread * np.exp(self.map.log_slope(centre))

    def corners(self) -> list[Real]:
        return [self.map.forward(corner) for corner in self.base.corners()]

    def atoms(self, complete: bool = False) -> Real:
        return np.ravel(self.map.forward(leading(self.base.atoms(complete), self.shape)))

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        return self.base.integrate(
            lambda x: integrand(self.map.forward(x)),
            np.broadcast_shapes(shape, self.shape),
            [self._boundary(place) for place in self._inside(breaks) if not self.discrete],
        )

    def _boundary(self, y: Real) -> Real:
        """The largest x that maps to at most y or, for a falling map, to more than y.

        An atom is on the side where the forward map's rounding puts it, as in a simulation.
        """
        base, rising = self.base, self.map.rising

        def is_left(x: Real) -> Real:
            return (self.map.forward(x) <= y) == rising

        x = np.clip(self.map.inverse(np.clip(y, self.low, self.high)), base.low, base.high)
        if base.lattice:
            x = np.rint(x)
            x = np.where(is_left(x), x, x - 1)
        elif not base.continuous:
            x, high = np.broadcast_arrays(before(base.low), np.nextafter(base.high, np.inf), x)[:2]
            for _ in range(64):
                middle = halfway(x, high)
                left = is_left(middle)
                x, high = np.where(left, middle, x), np.where(left, high, middle)
        outside = np.where((y >= self.high) == rising, np.inf, -np.inf)
        return np.where((y >= self.high) | (y < self.low), outside, x)


class Folded(Law):
    """The law of |X|."""

    def __init__(self, base: Law) -> None:
        self.base = base
        self.low = np.maximum(np.maximum(base.low, -base.high), 0.0)
        self.high = np.maximum(base.high, -base.low)
        for trait in ("shape", "continuous", "discrete", "lattice", "gaps", "jumps", "dimensions"):
            setattr(self, trait, getattr(base, trait))

    def log_tails(self, x: Real) -> Tails:
        left = self._mirror(x)
        beyond = np.logaddexp(self.base.log_tails(left)[0], self.base.log_tails(x)[1])
        return reconcile(self.base.log_between(left, x), np.where(x < 0, 0.0, beyond))

    def log_between(self, low: Real, high: Real) -> Real:
        right = self.base.log_between(np.maximum(low, before(0.0)), high)
        left = self.base.log_between(self._mirror(high), self._mirror(np.maximum(low, 0.0)))
        return np.logaddexp(left, right)

    def log_density(self, x: Real) -> Real:
        both = np.logaddexp(self.base.log_density(x), self.base.log_density(-x))
        return np.where(x < 0, -np.inf, both)

    def bulk(self) -> tuple[Real, Real]:
        centre, spread = self.base.bulk()
        return np.hypot(centre, 0.7 * spread), 0.7 * spread

    def corners(self) -> list[Real]:
        return [self.low, *map(np.abs, self.base.corners())]

    def atoms(self, complete: bool = False) -> Real:
        return np.abs(self.base.atoms(complete))

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        places = [0.0, *breaks, *(-place for place in breaks)]
        return self.base.integrate(lambda x: integrand(np.abs(x)), shape, places)

    def _mirror(self, x: Real) -> Real:
        return -x if self.continuous else before(-x)
