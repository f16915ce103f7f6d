"""Storing a quadrature's nodes, and weighting them by new rows.

A record's `values` are the nodes' indices, its `log_weights` their log densities, and its `frame`
is the lattice's steps, a landmark, and a point and a square matrix for the frame and for each peak.
The landmark is the variables' values at one point: it shows whether coordinates still mean the same.
"""

from functools import cached_property

import numpy as np

from provsql_py.errors import Declined
from provsql_py.fits.format import Record, malformed
from provsql_py.fits.records import labels
from provsql_py.inference.quadrature import MOST_DIMENSIONS, most_nodes
from provsql_py.inference.quadrature.frames import Frame
from provsql_py.inference.quadrature.lattice import Lattice, spectrum
from provsql_py.inference.quadrature.nodes import Coordinates, Nodes
from provsql_py.inference.solution import Request
from provsql_py.lowering.lowered import Lowered, lower
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation
from provsql_py.samplers.target import Target

# A lattice is given up once its centre lies this far below the top of the log density.
_LARGEST_DRIFT = 3.0
_LARGEST_INDEX = 1e6
# No lattice that converged has a Fourier coefficient this large at its highest frequency.
_ROUGH = 0.1
# Past this much arithmetic at each point, a stored density is read from its nodes, not its rows.
_COSTLY_WORK = 10_000
_DEEPEST = 60.0  # a spline would ring around a steeper fall


def record_of(nodes: Nodes) -> Record:
    lattice, frame = nodes.lattice, nodes.lattice.frame
    indices, logs = _evaluated(lattice)
    pairs = [array.ravel() for pair in [frame[:2], *lattice.peaks] for array in pair]
    numbers = np.concatenate([frame.steps, _landmark(nodes.lowered, frame), *pairs])
    return Record(nodes.report, labels(nodes.drawn), indices.T, logs, 0, numbers.tolist())


def restore(model: Model, record: Record, request: Request) -> Nodes:
    """Declines if this version lays the model out in another way: it is then solved again."""
    dimension, numbers, indices = len(record.variables), np.array(record.frame), record.values.T
    rest, each = numbers[2 * dimension :], dimension * (dimension + 1)
    if dimension > MOST_DIMENSIONS or not len(rest) or len(rest) % each:
        raise malformed("its lattice has the wrong shape")
    whole = np.abs(indices).max() <= _LARGEST_INDEX and not (indices % 1).any()
    placed, *peaks = [(pair[0], pair[1:]) for pair in rest.reshape(-1, dimension + 1, dimension)]
    frame = Frame(*placed, numbers[:dimension])
    with np.errstate(all="ignore"):
        volumes = [np.linalg.det(factor * frame.steps) for _, factor in (placed, *peaks)]
    regular = np.isfinite(volumes).all() and np.all(volumes) and frame.steps.min() > 0
    if record.log_weights is None or not (whole and regular):
        raise malformed("its lattice is not one")
    lowered = lower(model)
    _require_same(lowered, frame, record.variables, numbers[dimension : 2 * dimension])
    lattice = Lattice(lowered.target, frame, most_nodes(lowered, request))
    lattice.know(indices.astype(np.int64), record.log_weights)
    weights = np.exp(np.fmax(lattice.logs - lattice.top, -np.inf))
    lattice.aliasing = spectrum(weights / weights.sum())[0]
    if not (lattice.alive.any() and lattice.aliasing.max() < _ROUGH):
        raise malformed("its nodes do not resolve a posterior")
    lattice.peaks, lattice.error = peaks, record.report.log_evidence_se or 0.0
    if lowered.work > _COSTLY_WORK and lowered.target.smooth:
        lattice.target = _Interpolated(lattice)
    nodes = Nodes(model, lowered, lattice)
    nodes.report = record.report
    return nodes


def continued(old: Nodes, new: Model, whole: Model, request: Request) -> Nodes:
    """Old rows are read only at the few nodes by which the lattice has to grow."""
    likelihood, frame = Simulation([new.log_likelihood()], old.drawn), old.lattice.frame
    if likelihood.drawn or len(old.lattice.peaks) > 1:
        raise Declined("its nodes do not hold all that the new rows bear on")
    lowered = lower(whole)
    _require_same(lowered, frame, labels(old.drawn), _landmark(old.lowered, frame))
    indices, logs = _evaluated(old.lattice)
    values = old.lowered.values(frame.place(indices)[0])
    gains = likelihood.run(len(indices), values=values)[0][:, 0]
    logs = np.where(gains < np.inf, logs + gains, -np.inf)
    if not logs[~indices.any(axis=1)].max(initial=-np.inf) > logs.max() - _LARGEST_DRIFT:
        raise Declined("the new rows move the posterior away from its nodes")
    lattice = Lattice(lowered.target, frame, len(indices) // 2).know(indices, logs)
    lattice.converge(old.lattice.peaks, lowered.work)
    lattice.most_nodes = most_nodes(lowered, request)
    nodes = Nodes(whole, lowered, lattice)
    reason = f"continued from a fit: reweighted by {new.observations:,} new rows"
    nodes.report = nodes.report._replace(reason=reason)
    return nodes


class _Interpolated(Target):
    """A cubic spline through a lattice's log densities, for quantiles and draws between nodes."""

    def __init__(self, lattice: Lattice) -> None:
        super().__init__(lattice.dimension, 0.0, 0.0)
        self._logs, self._frame, self._origin = lattice.logs, lattice.frame, lattice.origin
        self._top, self.smooth = lattice.top, True

    @cached_property
    def _spline(self) -> np.ndarray:
        from scipy import ndimage

        unknown = ~np.isfinite(self._logs)
        nearest = ndimage.distance_transform_edt(unknown, None, False, True)
        heights = np.maximum(self._logs[tuple(nearest)] - self._top, -_DEEPEST)
        return ndimage.spline_filter(heights, mode="mirror")

    def log_density(self, points: np.ndarray) -> np.ndarray:
        from scipy import ndimage

        indices = self._frame.indices(points)
        places = (indices + self._origin).T
        logs = ndimage.map_coordinates(self._spline, places, mode="mirror", prefilter=False)
        known = ndimage.map_coordinates(np.isfinite(self._logs), places, order=0)
        return np.where(known, logs + self._top - self._frame.place(indices)[1], -np.inf)


def _evaluated(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The index and the log density of every node."""
    known = ~np.isnan(lattice.logs)
    indices = np.argwhere(known) - lattice.origin
    return indices, lattice.logs[known] - lattice.frame.place(indices)[1]


def _landmark(lowered: Coordinates, frame: Frame) -> np.ndarray:
    point = frame.place(np.ones((1, len(frame.centre))))[0]
    return np.hstack(list(lowered.values(point).values()))[0]


def _require_same(
    lowered: Lowered, frame: Frame, variables: list[str], landmark: np.ndarray
) -> None:
    if labels(lowered.drawn) != variables or not np.allclose(
        _landmark(lowered, frame), landmark, rtol=1e-12, atol=0
    ):
        raise Declined("its nodes lie in other coordinates")
