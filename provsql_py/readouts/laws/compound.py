"""A law averaged over a variable on which it depends."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from provsql_py.errors import Declined
from provsql_py.readouts import effort
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Real,
    Scaled,
    Shape,
    Tails,
    in_logs,
    leading,
    level_at,
    normalised,
    padded,
    shape_of,
    special,
)

_LATTICE = np.linspace(-4.0, 4.0, 21) + 0.03
_PROBES = np.array([-0.97, 0.03, 1.03])  # scores that avoid the centre of a symmetric pivot


class Compound(Law):
    """`given(v)` is the law when the `pivot` is v, for values along a new leading axis.

    `breaks(x)` are values of the pivot at which that law's tails at x may bend or jump.
    """

    def __init__(
        self,
        pivot: Law,
        given: Callable[[Real], Law],
        shape: Shape,
        support: tuple[Real, Real],
        breaks: Callable[[Real], Sequence[Real]],
        corners: Sequence[Real] = (),
    ) -> None:
        self.pivot, self.given, self._breaks = pivot, given, breaks
        self.low, self.high = support
        self._corners = [*support, *corners]
        shape = np.broadcast_shapes(shape, pivot.shape)
        own = pivot.dimensions + (not pivot.discrete)
        with effort.without_dimensions(own):
            self._probe = probe = given(self._probes(shape))
        if probe.jumps and not pivot.discrete:
            raise Declined("the atoms of the law move with a continuous variable")
        self.shape = np.broadcast_shapes(shape, probe.shape[-len(shape) :])
        self.dimensions = own + probe.dimensions
        self.jumps = probe.jumps and len(shape) > 1
        self.continuous, self.discrete = probe.continuous, probe.discrete
        self.lattice = probe.lattice and (pivot.lattice or not probe.jumps)
        effort.require_dimensions(self.dimensions)

    def log_tails(self, x: Real) -> Tails:
        below, above = x < self.low, x >= self.high
        if self.continuous:
            below = x <= self.low
        inner = np.where(below | above, self._bulk[0], x) if np.any(below | above) else x
        lower, upper = normalised(*self._average(lambda law: law.log_tails(inner), inner))
        lower = np.where(below, -np.inf, np.where(above, 0.0, lower))
        return lower, np.where(above, -np.inf, np.where(below, 0.0, upper))

    def log_between(self, low: Real, high: Real) -> Real:
        """A difference of tails, unless that cancels: the pivot's window may then be narrow."""
        mass = super().log_between(low, high)
        empty = (low >= np.minimum(high, self.high)) | (high < self.low)
        smaller = np.minimum(self.log_tails(high)[0], self.log_tails(low)[1])
        if np.all(empty | (mass > smaller - 7)):
            return mass
        (direct,) = self._average(lambda law: [law.log_between(low, high)], low, high)
        if np.any(~empty & (np.abs(np.exp(direct - smaller) - np.exp(mass - smaller)) > 1e-7)):
            raise Declined("the interval is too narrow for quadrature")
        return direct

    def log_mass(self, x: Real) -> Real:
        if self.continuous:
            return super().log_mass(x)
        return self._average(lambda law: [law.log_mass(x)], x)[0]

    def log_density(self, x: Real) -> Real:
        outside = (x <= self.low) | (x >= self.high)
        inner = np.where(outside, self._bulk[0], x)
        (density,) = self._average(lambda law: [law.log_density(inner)], inner)
        return np.where(outside, -np.inf, density)

    def bulk(self) -> tuple[Real, Real]:
        return self._bulk

    def guess(self, scores: Real) -> tuple[Real, Real]:
        """For several levels it pays to sort the values on a lattice of both laws' scores."""
        if (
            np.size(scores) < 3
            or self.shape != (1,)
            or self.dimensions != 1
            or self.pivot.dimensions
        ):
            return super().guess(scores)
        try:
            given = self.given(self.pivot.quantile(level_at(_LATTICE[:, None])))
            values = np.ravel(given.quantile(level_at(_LATTICE[:, None, None])))
        except Declined:
            return super().guess(scores)
        order = np.argsort(values)
        masses = np.exp(-np.add.outer(_LATTICE**2, _LATTICE**2) / 2).ravel()[order]
        reached = special.ndtri((np.cumsum(masses) - masses / 2) / masses.sum())
        left, right = (np.interp(scores + side, reached, values[order]) for side in (-0.2, 0.2))
        return (left + right) / 2, (right - left) / 0.4

    def corners(self) -> list[Real]:
        return self._corners

    def atoms(self, complete: bool = False) -> Real:
        if self.continuous or self.lattice or complete:
            return super().atoms(complete)
        return self._probe.atoms()

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        if self.lattice and self.dimensions:
            return super().integrate(integrand, shape, breaks)
        shape = np.broadcast_shapes(shape, self.shape)

        def inner(value: Real) -> list[Scaled]:
            whole = np.broadcast_shapes(value.shape, shape)
            return self.given(value).integrate(integrand, whole, breaks)

        places = [own for place in breaks for own in self._breaks(place)]
        return self.pivot.integrate(inner, shape, places)

    def _average(self, logs_of: Callable[[Law], Sequence[Real]], *points: Real) -> list[Real]:
        shape = np.broadcast_shapes(self.shape, shape_of(*points))
        places = [] if self.pivot.discrete else [p for x in points for p in self._breaks(x)]
        results = self.pivot.integrate(lambda v: in_logs(*logs_of(self.given(v))), shape, places)
        return [result.logarithm for result in results]

    def _probes(self, shape: Shape) -> Real:
        """Three typical values of the pivot, then its atoms, at which the law may differ in kind."""
        pivot, scores = self.pivot, leading(_PROBES, shape)
        if pivot.dimensions:
            centre, spread = pivot.bulk()
            near = centre + spread * scores
            typical = np.where((near > pivot.low) & (near < pivot.high), near, centre)
        else:
            typical = pivot.quantile(level_at(scores))
        atoms = leading(np.unique(pivot.atoms()), shape)
        effort.spend((len(atoms) + len(typical)) * math.prod(shape))
        return np.concatenate([typical, np.broadcast_to(atoms, (len(atoms), *typical.shape[1:]))])

    @cached_property
    def _bulk(self) -> tuple[Real, Real]:
        centres, spreads = (
            np.broadcast_to(padded(part, len(self.shape) + 1)[:3], (3, *self.shape))
            for part in self._probe.bulk()
        )
        return centres[1], np.hypot(spreads[1], np.ptp(centres, axis=0) / 2)
