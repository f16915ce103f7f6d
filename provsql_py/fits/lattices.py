"""Storing a quadrature's nodes, and weighting them by new rows.

A record's `values` are the nodes' indices, its `log_weights` their log densities, and its `frame`
is the lattice's steps, a landmark, and a point and a square matrix for the frame and for each peak.
The landmark is the variables' values at one point: it shows whether coordinates still mean the same.
"""

import numpy as np

from provsql_py.errors import Declined
from provsql_py.fits.format import Record, malformed
from provsql_py.fits.records import labels
from provsql_py.inference.quadrature import MOST_DIMENSIONS, most_nodes
from provsql_py.inference.quadrature.frames import Frame
from provsql_py.inference.quadrature.lattice import Lattice
from provsql_py.inference.quadrature.nodes import Nodes
from provsql_py.inference.solution import Request
from provsql_py.lowering.lowered import Lowered, lower
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation

# A lattice is given up once its centre lies this far below the top of the log density.
_LARGEST_DRIFT = 3.0
_LARGEST_INDEX = 1e6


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
    lattice.peaks, lattice.error = peaks, record.report.log_evidence_se or 0.0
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


def _evaluated(lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The index and the log density of every node."""
    known = ~np.isnan(lattice.logs)
    indices = np.argwhere(known) - lattice.origin
    return indices, lattice.logs[known] - lattice.frame.place(indices)[1]


def _landmark(lowered: Lowered, frame: Frame) -> np.ndarray:
    point = frame.place(np.ones((1, len(frame.centre))))[0]
    return np.hstack(list(lowered.values(point).values()))[0]


def _require_same(
    lowered: Lowered, frame: Frame, variables: list[str], landmark: np.ndarray
) -> None:
    if labels(lowered.drawn) != variables or not np.allclose(
        _landmark(lowered, frame), landmark, rtol=1e-12, atol=0
    ):
        raise Declined("its nodes lie in other coordinates")
