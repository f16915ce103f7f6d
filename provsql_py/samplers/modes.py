"""The peaks of a posterior and their Laplace approximations, found from dispersed starts."""

from collections.abc import Iterator
from math import log, pi
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from provsql_py.errors import Declined
from provsql_py.samplers import propriety
from provsql_py.samplers.climbing import Climb, Outcome
from provsql_py.samplers.mixture import Mixture
from provsql_py.samplers.starts import dispersed
from provsql_py.samplers.target import Target

MOST_DIMENSIONS = 150
MOST_DIMENSIONS_WITHOUT_GRADIENT = 40
MOST_ROUNDS = 6
# A peak whose Laplace mass is this far below the best, in logs, changes no answer.
NEGLIGIBLE = 12.0
FEWEST_SCATTERED, MOST_SCATTERED = 12, 300
SCATTER_WORK = 100_000
SCALE_SHIFTS = (-4.0, 3.0, 5.0)
MOST_ZOOMED_DIMENSIONS, ZOOMS = 5, 8
RADII = 6.0 * 1.41 ** np.arange(14)
FINE_RADII = 6.0 * 1.19 ** np.arange(72)


class Mode(NamedTuple):
    """A peak. Its Laplace approximation has the covariance factor @ factor.T."""

    point: np.ndarray
    log_density: float
    factor: np.ndarray

    @property
    def log_mass(self) -> float:
        volume = np.linalg.slogdet(self.factor)[1] + len(self.point) / 2 * log(2 * pi)
        return self.log_density + float(volume)


class Survey(NamedTuple):
    """The peaks that matter, heaviest first."""

    modes: list[Mode]
    #: False if a search ended above every peak without finding one, or new peaks kept appearing.
    complete: bool

    def mixture(self) -> Mixture:
        """A Student t at each peak. Shares are flattened, as Laplace masses may be far off."""
        return Mixture(
            np.array([mode.point for mode in self.modes]),
            np.array([mode.factor for mode in self.modes]),
            np.array([mode.log_mass for mode in self.modes]) / 2,
        )


_surveys: WeakKeyDictionary[Target, Survey | str] = WeakKeyDictionary()


def survey(target: Target, generator: np.random.Generator) -> Survey:
    """Computed once per target. Declines without a peak, and raises for an improper posterior."""
    if target not in _surveys:
        try:
            # A child, so that the caller's later draws do not depend on whether this was cached.
            _surveys[target] = _search(target, generator.spawn(1)[0])
        except Declined as declined:
            _surveys[target] = declined.reason
    found = _surveys[target]
    if isinstance(found, str):
        raise Declined(found)
    return found


def survey_if_any(target: Target, generator: np.random.Generator) -> Survey | None:
    """For the methods that can do without a peak."""
    try:
        return survey(target, generator)
    except Declined:
        return None


def all_peaks(target: Target, generator: np.random.Generator) -> Survey | None:
    """The survey, if it found no sign of mass away from its peaks."""
    found = survey_if_any(target, generator)
    return found if found is not None and found.complete else None


def _search(target: Target, generator: np.random.Generator) -> Survey:
    if len(target.discrete):
        raise Declined("discrete variables have no peak to fit")
    dimension = target.dimension
    with_gradient = target.differentiable and target.smooth
    if dimension > (MOST_DIMENSIONS if with_gradient else MOST_DIMENSIONS_WITHOUT_GRADIENT):
        raise Declined(f"{dimension:,} variables are too many for a Laplace approximation")
    if target.concave and (mode := _only_peak(target, generator)):
        return Survey([mode], complete=True)
    cost = dimension * (target.work + 10 * dimension)
    count = 16 if cost < 5_000 else 8 if cost < 25_000 and dimension <= 12 else 4
    climb = Climb(target, np.vstack([dispersed(target, generator, count), *target.sightings]))
    _check_runaways(target, climb)
    modes = _add_peaks([], climb)
    if not modes:
        raise Declined("the posterior has no smooth peak")
    highest = climb.values.max()
    # Among steps, a peak proves little unless most searches agree on it.
    if not target.smooth and (len(modes) > 1 or np.mean(climb.outcomes == Outcome.STUCK) > 0.5):
        return Survey(modes, complete=False)
    rising = propriety.look_around(target, modes[0].point, modes[0].factor)
    beyond = rising, _along_axes(target, modes[0]), _across_valleys(target, generator, modes[0])
    starts = np.concatenate([points[:count] for points in beyond])
    if dimension <= MOST_ZOOMED_DIMENSIONS:
        starts = np.vstack([starts, *_against_the_prior(target, modes[0])])
    if target.groups and with_gradient:
        starts = np.vstack([starts, *_along_scales(target, modes[0])])
    for _ in range(MOST_ROUNDS):
        if len(modes) > 1:
            around = [_along_axes(target, mode) for mode in modes[1:4] if _is_cheap(target)]
            starts = np.concatenate([starts, *around, dispersed(target, generator, 3 * count)])
        if len(starts):
            climb = Climb(target, starts)
            highest = max(highest, climb.values.max())
        known, modes = modes, _add_peaks(modes, climb)
        if {id(mode) for mode in modes} <= {id(mode) for mode in known}:
            return Survey(modes, bool(highest < max(mode.log_density for mode in modes) + 1.0))
        starts = starts[:0]
    return Survey(modes, complete=False)


def _only_peak(target: Target, generator: np.random.Generator) -> Mode | None:
    """The peak of a concave log density, which one search finds."""
    starts = dispersed(target, generator, 2)
    climb = Climb(target, starts[[target.log_density(starts).argmax()]])
    for mode in _add_peaks([], climb):
        if target.draw_prior is None:
            propriety.look_around(target, mode.point, mode.factor)
        return mode
    return None


def _is_cheap(target: Target) -> bool:
    return target.dimension <= 3 and target.work < SCATTER_WORK // 10


def _rays(mode: Mode, radii: np.ndarray) -> np.ndarray:
    """Points (rays, radii, dimension), so many deviations away along each coordinate either way."""
    axes = np.diag(np.linalg.norm(mode.factor, axis=1))
    return mode.point + radii[:, None] * np.concatenate([axes, -axes])[:, None]


def _against_the_prior(target: Target, mode: Mode) -> Iterator[np.ndarray]:
    """Where the likelihood has a far peak along a coordinate, which the prior's slope can hide."""
    rays = _rays(mode, np.append([0.0, 3.0], RADII[:7]))
    heights = target.log_parts(np.concatenate(rays))[1].reshape(len(rays), -1)
    for points, logs in zip(rays, heights, strict=True):
        for _ in range(ZOOMS):
            top = 1 + logs[1:-1].argmax()
            if not logs[top] > max(logs[0], logs[-1]) + 1.0:
                break
            points = np.linspace(points[top - 1], points[top + 1], 17)
            logs = target.log_parts(points)[1]
        if len(points) > rays.shape[1]:
            yield points[logs.argmax()]


def _along_axes(target: Target, mode: Mode) -> np.ndarray:
    """The highest point at which the density rises again, along each coordinate either way.

    A mirror image of the peak is twice as far as the valley, so two of the radii fall on its slope.
    """
    is_cheap = _is_cheap(target)
    points = _rays(mode, FINE_RADII if is_cheap else RADII)
    heights = target.log_density(np.concatenate(points)).reshape(len(points), -1)
    heights = np.where(heights[:, 1:] > heights[:, :-1] + 1.0, heights[:, 1:], -np.inf)
    rays = np.argsort(-heights.max(axis=1))[: np.count_nonzero(heights.max(axis=1) > -np.inf)]
    found = points[rays, 1 + heights[rays].argmax(axis=1)]
    return found[target.resolves(found)] if is_cheap and len(found) else found


def _along_scales(target: Target, mode: Mode) -> Iterator[np.ndarray]:
    """Points with far smaller or larger group-level scales, the rest following by a Newton step."""
    steps = np.diag(1e-3 * np.linalg.norm(mode.factor, axis=1))[~target.scales]
    for point in mode.point + np.multiply.outer(SCALE_SHIFTS, target.scales):
        _, slopes = target.log_density_and_gradient(np.vstack([point, point + steps]))
        if np.isfinite(slopes := slopes @ steps.T).all():
            moves = np.linalg.lstsq(slopes[0] - slopes[1:], slopes[0])[0] @ steps
            trials = point + np.multiply.outer([1.0, 0.3, 0.0], moves)
            if (values := target.log_density(trials)).max() > -np.inf:
                yield trials[values.argmax()]


def _across_valleys(target: Target, generator: np.random.Generator, mode: Mode) -> np.ndarray:
    """Scattered points of some density, from which the way to the peak first leads down."""
    count = min(MOST_SCATTERED, 1 + SCATTER_WORK // (target.work + 20 * target.dimension))
    if count < FEWEST_SCATTERED:
        return np.empty((0, target.dimension))
    noise = generator.standard_normal((count, target.dimension)) @ mode.factor.T
    points = mode.point + noise * np.geomspace(3.0, 300.0, count)[:, None]
    if target.draw_prior is not None:
        points = np.concatenate([points, target.prior_points(generator, count)])
    values = target.log_density(points)
    order = np.argsort(-values)[: (values > mode.log_density - 3 * NEGLIGIBLE).sum()]
    points, values = points[order], values[order]
    ways = np.concatenate([points + share * (mode.point - points) for share in (0.1, 0.5)])
    lowest = target.log_density(ways).reshape(2, -1).min(axis=0)
    return points[lowest < values - 1.0]


def _add_peaks(modes: list[Mode], climb: Climb) -> list[Mode]:
    modes = list(modes)
    for run in np.flatnonzero(climb.outcomes == Outcome.PEAK):
        point = climb.points[run]
        if all(np.linalg.norm(np.linalg.solve(m.factor, point - m.point)) > 1 for m in modes):
            modes.append(Mode(point, float(climb.values[run]), climb.bases[run]))
    if len(modes) > 1:
        modes.sort(key=lambda mode: -mode.log_mass)
        modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE]
    return modes


def _check_runaways(target: Target, climb: Climb) -> None:
    """Raise if a search that found no peak, and did as well as any that did, shows why."""
    peaks = climb.values[climb.outcomes == Outcome.PEAK]
    stuck = np.flatnonzero(climb.outcomes == Outcome.STUCK)
    for run in stuck[np.argsort(-climb.values[stuck])][:2]:
        point = climb.points[run]
        in_neck = (climb.widths(run) < 1e-6 * np.abs(point)).any()
        if climb.values[run] > peaks.max(initial=-np.inf) - 1.0 and not in_neck:
            rays = np.vstack([propriety.rays_of(climb.bases[run]), point])
            propriety.check_rays(target, point, rays, climb.widths(run))
    # In a funnel the density also grows without bound, but the mass in its neck shrinks.
    collapsed = np.flatnonzero(climb.outcomes == Outcome.COLLAPSED)
    growing = climb.masses[collapsed] > climb.earlier_masses.max() + 5.0
    if not len(peaks) and len(collapsed) and growing.all():
        point = climb.points[collapsed[0]]
        shrinking = np.where(climb.widths(collapsed[0]) > 1e-6, point, 0.0)
        raise propriety.improper(target, shrinking, "its density grows without bound")
