"""Mixtures of laws."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from provsql_py.readouts.laws.base import Law, weighting
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Real,
    Scaled,
    Shape,
    Tails,
    reconcile,
    shape_of,
    total_of,
)
from provsql_py.runtime import poll


class Composite(Law):
    """A law each of whose values is that of one of its parts."""

    def __init__(self, parts: Sequence[Law]) -> None:
        self.parts = parts
        self.shape = np.broadcast_shapes(*{part.shape for part in parts})
        for trait in ("continuous", "discrete", "lattice"):
            setattr(self, trait, all(getattr(part, trait) for part in parts))
        self.jumps = any(part.jumps for part in parts)
        self.dimensions = max(part.dimensions for part in parts)

    def corners(self) -> list[Real]:
        corners = [corner for part in self.parts for corner in part.corners()]
        single = {np.float64(corner) for corner in corners if not np.ndim(corner)}
        return [*sorted(single), *filter(np.ndim, corners)]

    def atoms(self, complete: bool = False) -> Real:
        return np.concatenate([part.atoms(complete) for part in self.parts])


class Mixture(Composite):
    """Each part with its log probability. A part may be meaningless where that is −∞."""

    gaps = True

    def __init__(self, log_weights: Sequence[Real], parts: Sequence[Law]) -> None:
        super().__init__(parts)
        self.log_weights = log_weights
        self.shape = np.broadcast_shapes(self.shape, *{shape_of(log) for log in log_weights})
        self.low = reduce(np.fmin, self._where_possible((part.low for part in parts), np.inf))
        self.high = reduce(np.fmax, self._where_possible((part.high for part in parts), -np.inf))

    def log_tails(self, x: Real) -> Tails:
        lower, upper = zip(*(part.log_tails(x) for part in self.parts), strict=True)
        return reconcile(self._mixed(lower), self._mixed(upper))

    def log_between(self, low: Real, high: Real) -> Real:
        return self._mixed(part.log_between(low, high) for part in self.parts)

    def log_mass(self, x: Real) -> Real:
        return self._mixed(part.log_mass(x) for part in self.parts)

    def log_density(self, x: Real) -> Real:
        return self._mixed(part.log_density(x) for part in self.parts)

    def bulk(self) -> tuple[Real, Real]:
        centres, spreads = zip(*(part.bulk() for part in self.parts), strict=True)
        centre = self._mean(centres)
        squares = (s * s + np.square(c - centre) for c, s in zip(centres, spreads, strict=True))
        return centre, np.sqrt(self._mean(squares))

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        shape = np.broadcast_shapes(shape, self.shape)
        results = [
            part.integrate(weighting(integrand, lambda x, log=log: (x, log)), shape, breaks)  # type: ignore[misc]
            for part, log in zip(self.parts, self.log_weights, strict=True)
        ]
        return [total_of(own) for own in zip(*results, strict=True)]

    def _where_possible(self, values: Iterable[Real], otherwise: float) -> Iterable[Real]:
        for value, log_weight in zip(values, self.log_weights, strict=True):
            poll()
            yield np.where(log_weight == -np.inf, otherwise, value)[()]

    def _mixed(self, logs: Iterable[Real]) -> Real:
        return reduce(np.logaddexp, map(np.add, self._where_possible(logs, 0.0), self.log_weights))

    def _mean(self, values: Iterable[Real]) -> Real:
        pairs = zip(self._where_possible(values, 0.0), self.log_weights, strict=True)
        return sum(value * np.exp(log_weight) for value, log_weight in pairs)
