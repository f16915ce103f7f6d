"""The posterior as the nodes of a lattice: means, marginal quantiles and continuous draws."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Protocol

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import NUMBER
from provsql_py.circuit.walking import outermost_leaves
from provsql_py.errors import Declined
from provsql_py.inference.quadrature import slices
from provsql_py.inference.quadrature.cells import Cells
from provsql_py.inference.quadrature.frames import frame_for
from provsql_py.inference.quadrature.lattice import Lattice, extrapolated, spectrum
from provsql_py.inference.solution import Draws, Report
from provsql_py.lowering.lowered import Recovered
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation
from provsql_py.model.variables import width
from provsql_py.reduction.reduced import Reduced
from provsql_py.runtime import poll

_TRUSTED_ERROR = 1e-4
_MIXTURES = 4
_SUBDIVISIONS = 64
_MOST_DRAWN_WORK = 300_000_000
_WIDEST_STEP, _LIGHT = 1.45, 10.0

# Lagrange's weights on six nodes, at the subdivisions between the middle two.
_KNOTS = np.arange(-2.0, 4.0)
_INTERPOLATION = np.linalg.solve(
    np.vander(_KNOTS).T, np.vander(np.arange(_SUBDIVISIONS) / _SUBDIVISIONS, len(_KNOTS)).T
)


class Coordinates(Protocol):
    """What the axes of a lattice mean: a `Lowered` or a `Direct`."""

    @property
    def drawn(self) -> Sequence[Gate]: ...
    @property
    def reduced(self) -> Reduced: ...
    @property
    def work(self) -> int: ...
    def values(self, points: np.ndarray) -> dict[Gate, np.ndarray]: ...
    def sole_coordinate(self, gate: Gate) -> int: ...


class Nodes(Recovered):
    """`points` are the weighted nodes."""

    def __init__(self, model: Model, lowered: Coordinates, lattice: Lattice) -> None:
        self.lowered, self.lattice = lowered, lattice
        report = Report(
            "quadrature",
            True,
            model.index.size,
            model.observations,
            log_evidence=lattice.log_integral,
            log_evidence_se=lattice.error,
            evidence_status="exact",
        )
        points = lattice.frame.place(lattice.indices)[0]
        draws = Draws(len(points), lowered.values(points), lattice.log_shares, quadrature=True)
        super().__init__(report, draws, lowered.reduced)
        self._tables: dict[Gate, tuple[np.ndarray, np.ndarray]] = {}

    def moment(self, gate: Gate, order: int, central: bool) -> float | None:
        """The mean or variance of a function of the nodes, or of a normal leaf given them."""
        known = self._draws.values
        if gate.rows or gate.kind != NUMBER or order != 1 + central:
            return None
        if gate in known:
            means, spreads = known[gate], []
        else:
            is_normal = gate.op == "rv" and gate.data.name == "normal"
            roots = gate.args if is_normal else [gate]
            found = outermost_leaves(roots)
            if not found or not all(leaf in known for leaf in found):
                return None
            means, *spreads = Simulation(roots, self.drawn).run(self._draws.size, None, known)
            if not all(spread.min() >= 0 and self.integrates(spread)[0] for spread in spreads):
                return None
        if not self.integrates(means)[0]:
            return None
        weights = self._weights[0]
        mean = float(weights @ means[:, 0])
        if not central:
            return mean
        with np.errstate(over="ignore"):
            squares = sum(map(np.square, spreads), np.square(means - mean))
        return float(weights @ squares[:, 0]) if self.integrates(squares)[0] else None

    @cached_property
    def _weights(self) -> np.ndarray:
        """Of all nodes, and of the negligible ones."""
        weights = self.lattice.shares / self.lattice.shares.sum()
        return np.array([weights, weights * (self.lattice.log_shares <= -self.lattice.depth)])

    @np.errstate(all="ignore")
    def integrates(self, values: np.ndarray) -> np.ndarray:
        """For each column of values at the nodes, whether its weighted mean can be trusted.

        It can if the lattice resolves the product, and the negligible nodes stay negligible.
        """
        weights = self._weights[0]
        totals, outskirts = self._weights @ np.abs(values)
        totals += 1e-300
        trusted = (totals < np.inf) & (outskirts < _TRUSTED_ERROR * totals)
        columns = trusted.nonzero()[0].tolist()
        if len(columns) > 2 * _MIXTURES:
            signs = np.sign(
                np.sin(np.outer(np.arange(1, len(columns) + 1) ** 2, _KNOTS[-_MIXTURES:] + 0.7))
            )
            chosen = values if trusted.all() else values[:, columns]
            mixtures = (signs.T / totals[columns]) @ chosen.T * weights
            if all(self._error(row) < _TRUSTED_ERROR * len(columns) ** 0.5 for row in mixtures):
                return trusted
        for column in columns:
            terms = values[:, column] * (weights / totals[column])
            trusted[column] = self._error(terms) < _TRUSTED_ERROR
        return trusted

    def _error(self, terms: np.ndarray) -> float:
        poll()
        box = np.zeros(self.lattice.logs.shape)
        box[self.lattice.cells] = terms
        return float(extrapolated(*spectrum(box)).max())

    def thinned(self, sharpness: float) -> np.ndarray:
        """The fewest nodes that give a mixture's distribution function to about four digits.

        `sharpness` is the variance of its components' means over the mean of their variances.
        """
        lattice = self.lattice
        room = _WIDEST_STEP / np.sqrt(1 + sharpness) / lattice.frame.steps
        if not room.min() >= 1:
            raise Declined("the components are too narrow for the lattice")
        strides = np.where((room >= 2) & (lattice.aliasing < 10 * _TRUSTED_ERROR), 2, 1)
        heavy = lattice.log_shares > -_LIGHT - lattice.dimension
        return np.flatnonzero(heavy & ~(lattice.indices % strides).any(axis=1))

    def quantiles(self, gate: Gate, levels: np.ndarray) -> np.ndarray:
        """Of a monotone function of one coordinate."""
        values, chances = self._table(gate)
        if not np.all((np.asarray(levels) > 1e-6) & (np.asarray(levels) < 1 - 1e-6)):
            raise Declined("the level lies beyond the nodes")
        return np.interp(levels, chances, values)

    def cdf(self, gate: Gate, values: np.ndarray) -> np.ndarray:
        """Of a monotone function of one coordinate."""
        return np.interp(values, *self._table(gate))

    def _table(self, gate: Gate) -> tuple[np.ndarray, np.ndarray]:
        """Close values of the gate in rising order, and its distribution function at them."""
        if gate not in self._tables:
            coordinate = self.lowered.sole_coordinate(gate)
            places, chances = self._marginal(coordinate)
            points = np.tile(self.lattice.frame.centre, (len(places), 1))
            points[:, coordinate] = places
            known = self.lowered.values(points)
            if gate not in known:
                (known[gate],) = Simulation([gate], self.drawn).run(len(points), None, known)
            values = known[gate][:, 0]
            if values[0] > values[-1]:
                values, chances = values[::-1], 1 - chances[::-1]
            bulk = (chances[1:] > 1e-6) & (chances[1:] < 1 - 1e-6)
            rises = np.diff(values)
            if not ((rises >= 0).all() and (rises[bulk] > 0).all()):
                raise Declined("the quantity is not a monotone function of one variable")
            self._tables = {gate: (values, chances)}
        return self._tables[gate]

    def _slices(self, coordinate: int) -> slices.Slices:
        """From the nodes at hand if they suffice, or else from a lattice along the coordinate."""
        lattice = self.lattice
        if np.count_nonzero(lattice.frame.factor[coordinate]) > 1:
            with suppress(Declined):
                return slices.across(lattice, coordinate)
            peaks = lattice.peaks or [(lattice.frame.centre, lattice.frame.factor)]
            lattice = Lattice(lattice.target, frame_for(peaks, coordinate), 2 * lattice.most_nodes)
            lattice.converge(peaks, self.lowered.work)
        return slices.along(lattice, coordinate)

    def _marginal(self, coordinate: int) -> tuple[np.ndarray, np.ndarray]:
        """Close values of a coordinate and its distribution function, from sums over slices."""
        frame, start, sums = self._slices(coordinate)
        first, last = np.flatnonzero(sums > 1e-12 * sums.max())[[0, -1]]
        logs = np.log(np.maximum(sums, 1e-40 * sums.max()))
        around = np.arange(first, last)[:, None] + _KNOTS.astype(int)
        windows = logs[np.clip(around, 0, len(logs) - 1)]
        ceilings = windows[:, 2:4].max(axis=1, keepdims=True) + 1.0
        density = np.exp(np.minimum(windows @ _INTERPOLATION, ceilings)).ravel()
        chances = (np.cumsum(density) - density / 2) / density.sum()
        indices = np.arange(len(density)) / _SUBDIVISIONS + (start + first)
        places = frame.place(indices[:, None])[0][:, 0]
        return (places, chances) if places[0] < places[-1] else (places[::-1], 1 - chances[::-1])

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        values = {leaf: np.empty((count, width(leaf))) for leaf in self.drawn}
        start, exactly = 0, count * self.lowered.work < _MOST_DRAWN_WORK
        for points in self._cells.sample(count, rng, exactly=exactly):
            for leaf, block in self.lowered.values(points).items():
                values[leaf][start : start + len(points)] = block
            start += len(points)
        return Draws(count, values)

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.lattice)
