"""Observed rows, and weighted sums over them, whole or by group."""

import math
from collections.abc import Sequence

import numpy as np

from provsql_py.families._arrays import Real
from provsql_py.families.base import Family


def smallest(values: Real) -> float:
    """The least value, or NaN if there is one. On short arrays much faster than `min`."""
    if not isinstance(values, np.ndarray):
        return values
    return values.item(values.argmin()) if values.size else math.inf


class Rows:
    """The rows of positive weight. Every column but the data may be one float for all rows."""

    __slots__ = ("data", "groups", "n_groups", "params", "scale", "shift", "weights")

    def __init__(
        self,
        family: Family,
        data: np.ndarray,
        weights: Real,
        params: Sequence[Real],
        scale: Real,
        shift: Real,
        groups: Real,
        n_groups: int,
    ) -> None:
        data = np.asarray(data, float)
        if smallest(weights) == 0:
            kept = np.broadcast_to(weights > 0, data.shape)

            def keep(column: Real, vector: bool = False) -> Real:
                return column[kept] if np.ndim(column) > vector else column

            data, weights, scale, shift, groups = map(keep, (data, weights, scale, shift, groups))
            params = list(map(keep, params, (parameter.vector for parameter in family.parameters)))
        self.data = data
        self.weights = weights
        self.params = params
        self.scale = scale
        self.shift = shift
        self.groups = groups
        self.n_groups = n_groups

    def total(self, values: Real) -> Real:
        """Σ weight · value."""
        weights = self.weights
        if self.groups is not None:
            terms = np.broadcast_to(weights * values, self.data.shape)
            return np.bincount(self.groups, terms, self.n_groups).astype(float, copy=False)
        if isinstance(weights, np.ndarray):
            return float(np.add.reduce(weights * values))
        if isinstance(values, np.ndarray):
            return weights * float(np.add.reduce(values))
        return weights * float(values) * len(self.data) if len(self.data) else 0.0

    def total_product(self, first: Real, second: Real) -> Real:
        """Σ weight · first · second."""
        if not isinstance(first, np.ndarray):
            return float(first) * self.total(second)
        if first is second and self.groups is None and not isinstance(self.weights, np.ndarray):
            return self.weights * float(first.dot(first))
        return self.total(first * second)

    def per_row(self, values: Real) -> Real:
        """Each row's entry of a result of `total`."""
        return values if self.groups is None else values[self.groups]
