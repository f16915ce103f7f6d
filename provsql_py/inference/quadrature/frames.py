"""Where a lattice lies: centred on the highest peak, and scaled to resolve every peak."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from provsql_py.errors import Declined
from provsql_py.samplers.target import Target

# Spacing grows exponentially beyond this many deviations, which makes heavy tails affordable.
STRETCH = 5.0
_STEPS = (0.3, 0.55, 0.72)  # by dimension, in deviations
_UNCORRELATED = 0.6  # a determinant of the correlations above which the axes stay the coordinates'

_NEAR = 0.05 * np.sinh(0.15 * np.arange(1, 51))
_OFFSETS = np.concatenate([_NEAR, _NEAR[-1] * 2.5 ** np.arange(1, 42)])
_SCAN = np.concatenate([-_OFFSETS[::-1], [0.0], _OFFSETS])
_RADII = 0.5 * 1.16 ** np.arange(140)
_AROUND = np.concatenate([-_RADII[::-1], [0.0], _RADII])
_DENSE = np.linspace(-5.0, 5.0, 4001)
_ZOOM = np.linspace(0.0, 1.0, 17)
_MOST_SCANNED_WORK = 20_000
_SPAN, _CLOSE_GAIN, _ROUNDING = 0.01, 0.1, 1e-10
_LENGTHS = np.array([[1.0], [1.6], [0.4], [0.1], [0.01]])
_MOST_ZOOMS, _MOST_PEAKS, _MOST_HIDDEN = 20, 12, 3
_CLOSE_DROP, _STEEPEST_DROP, _NEGLIGIBLE = 2.0, 100.0, 30.0


class Frame(NamedTuple):
    """Node k is at centre + factor · STRETCH · sinh(steps · k / STRETCH)."""

    centre: np.ndarray
    factor: np.ndarray
    steps: np.ndarray

    def place(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the log of the volume that each stands for over that of the centre."""
        white, log_volumes = stretched(indices, self.steps)
        return self.centre + white @ self.factor.T, log_volumes

    def indices(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `place`."""
        white = np.linalg.solve(self.factor, (points - self.centre).T).T
        return np.arcsinh(white / STRETCH) * (STRETCH / self.steps)

    @property
    def log_cell(self) -> float:
        cell = self.factor * self.steps
        return math.log(abs(np.linalg.det(cell) if len(cell) > 1 else cell[0, 0]))


def stretched(indices: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Frame.place` for a frame at the origin whose factor is the identity."""
    angles = indices * (steps / STRETCH)
    return STRETCH * np.sinh(angles), np.log(np.cosh(angles)) @ np.ones(len(steps))


Peaks = list[tuple[np.ndarray, np.ndarray]]  # each one's point, and a root of its covariance


class _Peak(NamedTuple):
    """Of one coordinate."""

    log_mass: float
    height: float
    place: float
    width: float


def place_frame(target: Target, work: int) -> tuple[Frame, Peaks]:
    """The frame, and the peaks that it is made for."""
    peaks = None
    if work < _MOST_SCANNED_WORK and target.dimension == 1:
        peaks = _scan(target)
        target.sightings = [point for point, _ in peaks or ()]
    elif work < _MOST_SCANNED_WORK and target.draw_prior is not None and target.concave:
        peaks = _only_peak(target)
    if peaks is None:
        from provsql_py.samplers import modes

        survey = modes.survey(target, np.random.default_rng(0))
        if not survey.complete:
            raise Declined("the search for peaks did not settle")
        peaks = [(mode.point, mode.factor) for mode in survey.modes]
    return frame_for(peaks, 0), peaks


def frame_for(peaks: Peaks, first: int) -> Frame:
    """A frame in which coordinate `first` varies along one axis only."""
    centre, root = peaks[0]
    dimension = len(centre)
    factor = np.abs(root)
    if dimension > 1:
        factor = np.diag(_widths(root))
        if np.linalg.det(root / np.linalg.norm(root, axis=1)[:, None]) ** 2 <= _UNCORRELATED:
            order = (np.arange(dimension) + first) % dimension
            factor[order[:, None], order] = np.transpose(np.linalg.qr(root[order].T, "r"))
    frame = Frame(centre, factor, np.full(dimension, _STEPS[dimension - 1]))
    if len(peaks) == 1:
        return frame
    shares = np.ones(dimension)
    for point, other in peaks[1:]:
        spacing = np.cosh(frame.indices(point[None])[0] * frame.steps / STRETCH)
        shares = np.minimum(shares, _widths(np.linalg.solve(factor, other)) / spacing)
    return frame._replace(steps=frame.steps * shares)


def _widths(root: np.ndarray) -> np.ndarray:
    """Each coordinate's deviation with the others held still."""
    return 1 / np.linalg.norm(np.linalg.inv(root), axis=0)


@cache
def _differences(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """A stencil, and the matrix from its values to the gradient and minus the Hessian."""
    offsets = np.array([o for o in np.ndindex((3,) * dimension) if o.count(1) >= dimension - 2]) - 1
    offsets = _SPAN * offsets[np.argsort(np.abs(offsets).sum(axis=1))]
    products = -0.5 * (offsets[:, :, None] * offsets[:, None, :]).reshape(len(offsets), -1)
    terms = np.column_stack([np.ones(len(offsets)), offsets, products])
    return offsets, np.linalg.pinv(terms)[1:]


def _only_peak(target: Target) -> Peaks | None:
    """Of a concave density that is cheap, by a bare Newton's method. None if that falters."""
    assert target.start is not None
    size = target.dimension
    stencil, to_derivatives = _differences(size)
    trials, root = target.start[None], np.eye(size)
    for _ in range(_MOST_ZOOMS):
        points = trials[:, None] + stencil @ root.T
        logs = target.log_density(points.reshape(-1, size)).reshape(len(trials), -1)
        best = logs[:, 0].argmax()
        if not logs[best].min() > -1e6:  # differences would be mostly rounding
            break
        derivatives = to_derivatives @ (logs[best] - logs[best, 0])
        curvatures, axes = np.linalg.eigh(derivatives[size:].reshape(size, size))
        if not curvatures[0] > 1e-4:
            break
        axes /= np.sqrt(curvatures)
        root, slopes = root @ axes, derivatives[:size] @ axes
        if slopes @ slopes < _CLOSE_GAIN and curvatures[-1] < 1e3:
            return [(trials[best] + root @ slopes, root)]
        trials = trials[best] + _LENGTHS * (root @ slopes)
    return None


def _scan(target: Target) -> Peaks | None:
    """The peaks of one coordinate, from looks along its whole line. None where that is unclear.

    A look is coarse far from its centre. So another is taken from each peak, which tells it from
    its neighbours, and wherever the likelihood suggests one.
    """
    assert target.start is not None
    views, peaks, looks = [target.start + _SCAN], list[_Peak](), 0
    while views:
        places, looks = views.pop(), looks + 1
        prior, likelihood = target.log_parts(places[:, None])
        with np.errstate(over="ignore"):
            logs = prior + likelihood
        finite = logs[logs > -np.inf]
        if looks == 1 and (
            len(finite) < 3 or (target.draw_prior is None and not _falls_at_both_ends(finite))
        ):
            return None
        highest = max([finite.max(initial=-np.inf), *(peak.height for peak in peaks)])
        brackets = _brackets(places, logs, peaks)
        if len(brackets) > _MOST_PEAKS:
            brackets = [(at, log) for at, log in brackets if _may_matter(log.tolist(), highest)]
        if len(brackets) > _MOST_PEAKS or looks > 2 * _MOST_PEAKS:
            raise Declined("the posterior has many peaks")
        for at, log in brackets:
            if peak := _zoom(target.log_density, at, log):
                if all(abs(peak.place - p.place) > min(peak.width, p.width) for p in peaks):
                    peaks.append(peak)
                    views += [] if target.concave else [peak.place + peak.width * _AROUND]
            elif _may_matter(log.tolist(), highest):
                return None
        if looks == 1 and not target.concave:
            views += _suspects(target, places, likelihood, peaks)
    peaks.sort(reverse=True)
    return [
        (np.array([peak.place]), np.array([[peak.width]]))
        for peak in peaks
        if peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE
    ] or None


def _suspects(
    target: Target, places: np.ndarray, likelihood: np.ndarray, peaks: list[_Peak]
) -> Iterator[np.ndarray]:
    """Looks at the likelihood's sharp peaks, which the prior's slope can hide, and at its plateaus.

    On a plateau, nothing leads towards a spike.
    """
    sharp = [
        (at, logs)
        for at, logs in _brackets(places, likelihood, peaks)
        if np.ptp(logs) > _CLOSE_DROP and logs[1] - logs[::2].max() > _ROUNDING  # no plateau's edge
    ]
    for at, logs in sorted(sharp, key=lambda bracket: -bracket[1][1])[:_MOST_HIDDEN]:
        if hidden := _zoom(lambda points: target.log_parts(points)[1], at, logs):
            yield hidden.place + hidden.width * _AROUND
    for peak in peaks:
        near = likelihood[np.abs(places - peak.place) < peak.width]
        if len(near) > 2 and np.count_nonzero(near[1:] == near[:-1]) > len(near) // 2:
            yield peak.place + peak.width * _DENSE


def _brackets(
    places: np.ndarray, logs: np.ndarray, known: list[_Peak]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The places and values around each top, unless a known peak lies between them."""
    tops = np.flatnonzero((logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:]))
    return [
        (places[top : top + 3], logs[top : top + 3])
        for top in tops.tolist()
        if not any(places[top] < peak.place < places[top + 2] for peak in known)
    ]


def _falls_at_both_ends(logs: np.ndarray) -> bool:
    return bool(logs[0] < logs[1] - 0.5 and logs[-1] < logs[-2] - 0.5)


def _may_matter(logs: list[float], highest: float) -> bool:
    """Whether a peak between two neighbours could come near the highest value."""
    left, top, right = logs
    sides = [side for side in (left, right) if side > -np.inf]
    return 2 * top - min(sides, default=top) > highest - _NEGLIGIBLE


def _zoom(
    log_density: Callable[[np.ndarray], np.ndarray], places: np.ndarray, logs: np.ndarray
) -> _Peak | None:
    """A peak, from a parabola through three points.

    The points close in until they are within the peak's width, or two parabolas in a row agree.
    """
    previous = np.inf
    for _ in range(_MOST_ZOOMS):
        (left, middle, right), (before, top, after) = places.tolist(), logs.tolist()
        if not left < middle < right:
            break
        rise, fall = (top - before) / (middle - left), (top - after) / (right - middle)
        curvature, drop = 2 * (rise + fall) / (right - left), top - min(before, after)
        if not curvature > 0:
            break
        if drop < _CLOSE_DROP or (drop < _STEEPEST_DROP and 0.3 < curvature / previous < 3):
            place = (left + middle) / 2 + rise / curvature
            height = top + curvature / 2 * (place - middle) ** 2
            return _Peak(height - math.log(curvature) / 2, height, place, curvature**-0.5)
        places, previous = left + (right - left) * _ZOOM, curvature
        logs = log_density(places[:, None])
        start = int(logs[1:-1].argmax())
        places, logs = places[start : start + 3], logs[start : start + 3]
    return None
