"""Laws that come from a posterior's points."""

from collections.abc import Callable, Sequence

import numpy as np

from provsql_py.errors import Declined
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.inversion import invert
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Level,
    Real,
    Scaled,
    Shape,
    Tails,
    padded,
    reconcile,
)
from provsql_py.runtime import blocks

# The least tail probability that tables and nodes, which leave out the far tails, can give.
LEAST_TAIL = 1e-5


class Averaged(Law):
    """The mixture of a batch of laws, whose first axis runs over weighted points.

    `check` declines unless the points resolve a function, given by its values at them.
    """

    def __init__(self, given: Law, weights: Real, check: Callable[[Real], None]) -> None:
        if given.jumps:
            raise Declined("the quantity is a function of the variables at the nodes")
        self.given, self._weights, self._check = given, weights, check
        self.low, self.high = padded(given.low, 2).min(axis=0), padded(given.high, 2).max(axis=0)
        self.shape = given.shape[1:]
        for trait in ("continuous", "discrete", "lattice", "dimensions"):
            setattr(self, trait, getattr(given, trait))
        self._checking = True

    def log_tails(self, x: Real) -> Tails:
        return reconcile(*self._mixed(self.given.log_tails, x))

    def log_density(self, x: Real) -> Real:
        return self._mixed(lambda x: [self.given.log_density(x)], x)[0]

    def log_mass(self, x: Real) -> Real:
        return self._mixed(lambda x: [self.given.log_mass(x)], x)[0]

    def quantile(self, level: Level) -> Real:
        """Only where the search ends need the points resolve the distribution function."""
        tail = np.minimum(level.lower, level.upper)
        if np.any((tail > 0) & (tail < LEAST_TAIL)):
            raise Declined("the level lies beyond the nodes")
        self._checking = False
        try:
            x = invert(self, level, tolerance=1e-7)
        finally:
            self._checking = True
        self.log_tails(np.where(tail > 0, x, self.bulk()[0]))
        return x

    def bulk(self) -> tuple[Real, Real]:
        centres, spreads = (np.broadcast_to(part, self.given.shape) for part in self.given.bulk())
        centre = self._weights @ centres
        return centre, np.sqrt(self._weights @ (np.square(spreads) + np.square(centres - centre)))

    def atoms(self, complete: bool = False) -> Real:
        return self.given.atoms(complete)

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        raise Declined("the law is known only near its bulk")

    def _mixed(self, logs_at: Callable[[Real], Sequence[Real]], x: Real) -> list[Real]:
        shape = np.broadcast_shapes(np.shape(x), self.shape)
        flat = np.broadcast_to(x, shape).reshape(-1, 1, shape[-1])
        means = []
        for some in blocks(len(flat), len(self._weights) * shape[-1]):
            values = np.exp(np.stack(np.broadcast_arrays(*logs_at(flat[some]))))
            means.append(self._weights @ values)
            if self._checking:
                self._check(np.moveaxis(values, -2, 0).reshape(len(self._weights), -1))
        return [np.log(own).reshape(shape) for own in np.concatenate(means, axis=1)]


class Tabulated(Law):
    """A continuous law whose distribution function and quantiles are looked up."""

    def __init__(self, cdf: Callable[[Real], Real], quantiles: Callable[[Real], Real]) -> None:
        self._cdf, self._quantiles = cdf, quantiles

    def log_tails(self, x: Real) -> Tails:
        below = np.where(np.isinf(x), x > 0, self._cdf(x))
        return np.log(below), np.log1p(-below)

    def quantile(self, level: Level) -> Real:
        return self._quantiles(level.lower)

    def bulk(self) -> tuple[Real, Real]:
        left, middle, right = self._quantiles(np.array([0.16, 0.5, 0.84]))
        return middle, (right - left) / 2
