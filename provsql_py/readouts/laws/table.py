"""Laws with finitely many values."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from provsql_py.errors import Declined
from provsql_py.readouts import effort
from provsql_py.readouts.laws import integration
from provsql_py.readouts.laws.base import Law, weighting
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Level,
    Real,
    Scaled,
    Shape,
    Tails,
    leading,
    padded,
    reconcile,
    shape_of,
)

_TIE = 1e-12


class Point(Law):
    """A constant."""

    continuous, discrete = False, True

    def __init__(self, value: Real) -> None:
        self.low = self.high = self.value = value
        self.shape, self.jumps = shape_of(value), bool(np.ndim(value))
        self.lattice = bool(np.all(value == np.floor(value)) and np.all(np.abs(value) < 2**53))

    def log_tails(self, x: Real) -> Tails:
        undefined = np.where(np.isnan(self.value), np.nan, 0.0)
        return np.log((x >= self.value) + undefined), np.log((x < self.value) + undefined)

    def log_density(self, x: Real) -> Real:
        return np.full(np.shape(x), -np.inf)

    def quantile(self, level: Level) -> Real:
        return self.value + np.zeros(np.shape(level.lower))

    def bulk(self) -> tuple[Real, Real]:
        return self.value, 0.0

    def corners(self) -> list[Real]:
        return [self.value]

    def atoms(self, complete: bool = False) -> Real:
        return np.ravel(self.value)

    def moment_about(self, centre: Real, order: int) -> Real:
        return (self.value - centre) ** order

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        axes = 1 + max(len(shape), len(self.shape))
        outputs = integrand(padded(self.value, axes))
        return [Scaled(*(padded(part, axes)[0] for part in output)) for output in outputs]


class Table(Law):
    """Distinct ascending values with their log probabilities, which do not underflow."""

    continuous, discrete = False, True

    def __init__(self, values: Real, logs: Real) -> None:
        possible = logs != -np.inf
        values, logs = values[possible], logs[possible]
        if not len(values) or np.isnan(values).any() or np.isnan(logs).any():
            raise Declined("a possible value lies outside a function's domain")
        order = np.argsort(values, kind="stable")
        values = values[order] + 0.0
        starts = np.flatnonzero(np.concatenate([[True], values[1:] > values[:-1]]))
        self.values, self.logs = values[starts], np.logaddexp.reduceat(logs[order], starts)
        self.low, self.high = self.values[0], self.values[-1]
        self.lattice = bool(np.all((values % 1 == 0) & (np.abs(values) < 2**53)))
        self._below = np.concatenate([[-np.inf], np.logaddexp.accumulate(self.logs)])
        self._above = np.append(np.logaddexp.accumulate(self.logs[::-1])[::-1], -np.inf)

    @classmethod
    def of(cls, law: Law) -> "Table":
        """Any law that is no batch and has finitely many values."""
        if isinstance(law, Table):
            return law
        if not law.discrete or law.dimensions or law.shape != (1,):
            raise Declined("the law has no table of values")
        values = np.unique(law.atoms(complete=True))
        return cls(values, np.ravel(law.log_mass(values[:, None])))

    def combined(self, other: "Table", function: Callable[[Real, Real], Real]) -> "Table":
        """The law of a function of this variable and an independent one."""
        effort.spend(len(self.values) * len(other.values))
        values = function(self.values[:, None], other.values)
        return Table(values.ravel(), np.add.outer(self.logs, other.logs).ravel())

    def log_tails(self, x: Real) -> Tails:
        count = np.searchsorted(self.values, x, "right")
        return reconcile(self._below[count], self._above[count])

    def log_density(self, x: Real) -> Real:
        return np.full(np.shape(x), -np.inf)

    def log_mass(self, x: Real) -> Real:
        place = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return np.where(self.values[place] == x, self.logs[place], -np.inf)

    def log_between(self, low: Real, high: Real) -> Real:
        first, end = (np.searchsorted(self.values, x, "right") for x in (low, high))
        single = self.logs[np.minimum(first, len(self.logs) - 1)]
        return np.where(end - first == 1, single, super().log_between(low, high))

    def quantile(self, level: Level) -> Real:
        first = np.searchsorted(self._below[1:], level.log_lower - _TIE)
        passed = np.searchsorted(-self._above[1:], -level.log_upper - _TIE)
        return self.values[np.minimum(np.where(level.is_low, first, passed), len(self.values) - 1)]

    def bulk(self) -> tuple[Real, Real]:
        left, middle, right = self.quantile(Level.of(np.array([0.16, 0.5, 0.84])))
        return middle, (right - left) / 2

    def corners(self) -> list[Real]:
        return list(self.values) if len(self.values) <= 64 else super().corners()

    def atoms(self, complete: bool = False) -> Real:
        return self.values

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        return over_values(self, self.values, integrand, shape)


def over_values(law: Law, values: Real, integrand: Integrand, shape: Shape) -> list[Scaled]:
    """E integrand(X) for a law that takes only these distinct values."""
    effort.spend(len(values) * math.prod(shape))
    total = integration.Total()
    weighted = weighting(integrand, lambda x: (x, law.log_mass(x)))
    integration.over_points(total, weighted, leading(values, shape), shape)
    return total.result()
