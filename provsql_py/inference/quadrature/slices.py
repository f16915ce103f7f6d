"""Sums over the slices at which one coordinate is constant, where those cut across a lattice.

Each line of nodes crosses a slice once. The log weight there is interpolated along the line, and
the crossings form a lattice of their own, which has to pass the same test of its spectrum.
"""

from typing import NamedTuple

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference.quadrature.frames import STRETCH, Frame
from provsql_py.inference.quadrature.lattice import Lattice, extrapolated, spectrum
from provsql_py.runtime import poll

_WINDOW = 8
_KNOTS = np.arange(_WINDOW) - (_WINDOW - 1) / 2
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_KNOTS)).T
_MOST_CROSSINGS = 100_000
_INTERPOLATION_ERROR = 2e-5  # the share of the weight that the two ends of a window may change


class Slices(NamedTuple):
    """`sums[k]` is the weight at index `first + k` of a frame for the one coordinate."""

    frame: Frame
    first: int
    sums: np.ndarray


def along(lattice: Lattice, coordinate: int) -> Slices:
    """For a coordinate that varies along its own axis only."""
    frame, own, places = lattice.frame, [coordinate], lattice.cells[coordinate]
    sums = np.bincount(places - places.min(), lattice.shares)
    line = Frame(frame.centre[own], frame.factor[np.ix_(own, own)], frame.steps[own])
    return Slices(line, int(places.min() - lattice.origin[coordinate]), sums)


def across(lattice: Lattice, coordinate: int) -> Slices:
    """For any coordinate. Declines unless the nodes at hand determine the sums."""
    frame = lattice.frame
    if not lattice.target.smooth or len(lattice.peaks) > 1:
        raise Declined("the density may change abruptly between nodes")
    loadings, own = frame.factor[coordinate], [coordinate]
    axis = int(np.abs(loadings * frame.steps).argmax())
    line = Frame(
        frame.centre[own], np.array([[np.linalg.norm(loadings)]]), frame.steps.min(keepdims=True)
    )
    reached = line.indices(frame.place(lattice.indices)[0][:, own])
    indices = np.arange(np.floor(reached.min()), np.ceil(reached.max()) + 1)
    box = np.moveaxis(lattice.logs, axis, -1)
    if box[..., 0].size * len(indices) > _MOST_CROSSINGS:
        raise Declined("there are too many crossings")
    poll()
    logs = box.reshape(-1, box.shape[-1]) - lattice.top
    others = np.indices(box.shape[:-1]).reshape(box.ndim - 1, -1).T
    feet = np.insert(others, axis, lattice.origin[axis], axis=1) - lattice.origin
    places, log_spacings = line.place(indices[:, None])
    angles = np.arcsinh((places.T - frame.place(feet)[0][:, own]) / (STRETCH * loadings[axis]))
    with np.errstate(all="ignore"):
        crossings = angles * (STRETCH / frame.steps[axis]) + lattice.origin[axis]
        found, doubts = _interpolate(logs, crossings)
        spacing = line.factor[0, 0] * line.steps[0] / abs(loadings[axis] * frame.steps[axis])
        weights = np.exp(found + log_spacings - lattice.log_sum) * (spacing / np.cosh(angles))
        doubt = (weights * doubts).sum()
    if not (doubt < _INTERPOLATION_ERROR and abs(weights.sum() - 1) < lattice.goal):
        raise Declined("the nodes are too far apart to interpolate")
    if not extrapolated(*spectrum(weights.reshape(*box.shape[:-1], -1))).max() < lattice.goal:
        raise Declined("the crossings are too far apart")
    return Slices(line, int(indices[0]), weights.sum(axis=0))


def _interpolate(logs: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row of logs at its row of places, or −∞ beyond its nodes; and a bound on the error.

    The bound is the distance from the polynomial that leaves out the window's two ends.
    """
    known = np.isfinite(logs)
    firsts = known.argmax(axis=1)[:, None]
    lasts = logs.shape[1] - 1 - known[:, ::-1].argmax(axis=1)[:, None]
    usable = known.sum(axis=1, keepdims=True) >= _WINDOW
    rows, columns = np.nonzero(usable & (places >= firsts) & (places <= lasts))
    at = places[rows, columns]
    starts = np.clip(
        at.astype(int) + 1 - _WINDOW // 2, firsts[rows, 0], lasts[rows, 0] + 1 - _WINDOW
    )
    terms = (logs[rows[:, None], starts[:, None] + np.arange(_WINDOW)] @ _TO_POLYNOMIAL).T
    at = at - starts + _KNOTS[0]
    values = terms[0]
    for term in terms[1:]:
        values = values * at + term
    gaps = (terms[0] * at + terms[1]) * (at - _KNOTS[1:-1, None]).prod(axis=0)
    found, doubts = np.full(places.shape, -np.inf), np.zeros(places.shape)
    found[rows, columns] = np.fmax(values, -np.inf)
    doubts[rows, columns] = np.fmax(np.abs(gaps), 0.0)
    return found, doubts
