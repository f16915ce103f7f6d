"""Newton's method from several starts at once.

Derivatives are differences along a basis that whitens the last Hessian, so that neither the scale
of the variables nor their correlation matters. Taking the absolute value of each eigenvalue makes
every step point uphill (Dauphin et al. 2014), and a batch of trial lengths picks the step.
"""

from enum import IntEnum

import numpy as np

from provsql_py import runtime
from provsql_py.samplers.target import Target

MOST_STEPS = 80
STEPS_AFTER_A_PEAK = 15
# Near a regular peak Newton's method needs few small steps; many mean a ridge or a wall.
MOST_SETBACKS = 10
SMALL_GAIN = 0.2
LENGTHS = np.array([1.0, 0.4, 0.1, 1e-2, 1e-3, 1e-5, 2.0, 5.0, 20.0])
# For one trial of every run. Below it, a second call costs more than the trials that it spares.
WORK_WORTH_SPARING = 30_000
FLATTEST = 1e-4
EPSILON = np.finfo(float).eps
# Beyond these, a standard deviation is taken for infinite and for zero.
WIDEST = 1e30
NARROWEST = 1e-13
# The same for its ratio to the deviation with the other coordinates held still.
LONGEST_RIDGE = 1e9


class Outcome(IntEnum):
    CLIMBING = 0
    PEAK = 1
    JOINED = 2  # it reached the slopes of another run's peak
    STUCK = 3  # at a wall, on a plateau or a ridge, or out of steps
    COLLAPSED = 4  # in a neck too narrow for doubles


class Climb:
    """Where each run ended. `bases[i] @ bases[i].T` is the inverse of minus its Hessian."""

    def __init__(self, target: Target, starts: np.ndarray) -> None:
        self._target = target
        dimension = target.dimension
        # Tracing the gradient pays only when it saves many evaluations.
        few = dimension <= (8 if target.work < 500 else 3)
        self._use_gradient = target.differentiable and target.smooth and not few
        self._pairs = np.nonzero(np.tri(dimension, k=-1))
        self._stencil = _stencil(dimension, self._pairs, gradient=self._use_gradient)
        self.points = starts.copy()
        self.values = target.log_density(starts)
        size = np.sqrt(1.0 + np.abs(self.values))[:, None, None]
        self.bases = np.eye(dimension) / size
        self._inverses = np.eye(dimension) * size
        self.outcomes = np.full(len(starts), Outcome.CLIMBING)
        self._setbacks = np.zeros(len(starts), dtype=int)
        #: A lower bound on the log mass near each run: now, and at its best before any narrow neck.
        self.masses = np.full(len(starts), -np.inf)
        self.earlier_masses = self.masses.copy()
        with np.errstate(all="ignore"):
            steps = MOST_STEPS if dimension <= 8 else MOST_STEPS // 2
            while steps and len(runs := np.flatnonzero(self.outcomes == Outcome.CLIMBING)):
                runtime.poll()
                self._step(runs)
                steps -= 1
                if (self.outcomes == Outcome.PEAK).any():
                    steps = min(steps, STEPS_AFTER_A_PEAK)
        self.outcomes[self.outcomes == Outcome.CLIMBING] = Outcome.STUCK

    def widths(self, runs: np.ndarray | int) -> np.ndarray:
        """Each coordinate's standard deviation with the others held still."""
        return 1.0 / np.sqrt((self._inverses[runs] ** 2).sum(axis=-2))

    def _step(self, runs: np.ndarray) -> None:
        slopes, curvatures = self._derivatives(runs)
        usable = np.isfinite(curvatures.sum(axis=(1, 2)) + slopes.sum(axis=1))
        if not usable.all():
            self._shorten(runs[~usable])
            runs, slopes, curvatures = runs[usable], slopes[usable], curvatures[usable]
            if not len(runs):
                return
        eigenvalues, axes = np.linalg.eigh(curvatures)
        sizes = np.abs(eigenvalues)
        roots = np.sqrt(np.maximum(sizes, np.maximum(FLATTEST, 1e-12 * sizes.max(axis=1)[:, None])))
        self.bases[runs] = self.bases[runs] @ (axes / roots[:, None, :])
        self._inverses[runs] = (axes * roots[:, None, :]).mT @ self._inverses[runs]
        slopes = (slopes[:, None, :] @ axes)[:, 0] / roots
        self._note_widths(runs)
        # Where the density curves upwards, step off the saddle.
        steps = np.where(
            (eigenvalues < 0) & (np.abs(slopes) < 0.3), np.copysign(0.3, slopes), slopes
        )
        steps[(np.abs(slopes) < 0.1) & (sizes < 0.01)] = 0.0  # on level ground, slopes are noise
        distances = (slopes**2).sum(axis=1)
        gains = self._search_line(
            runs, (self.bases[runs] @ steps[:, :, None])[:, :, 0], distances / 2
        )
        settled = (eigenvalues[:, 0] > 0.5) & (eigenvalues[:, -1] < 2.0)
        if self._target.smooth:
            peaks = settled & (distances < 1e-3)
        else:
            peaks = settled & (distances < self._target.dimension) & (gains < 0.01)
        self._setbacks[runs] += gains < SMALL_GAIN
        self.outcomes[runs[self._setbacks[runs] > MOST_SETBACKS]] = Outcome.STUCK
        self.outcomes[runs[peaks]] = Outcome.PEAK
        self._join_peaks()

    def _derivatives(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and minus the Hessian, along the bases."""
        target, points, bases = self._target, self.points[runs], self.bases[runs]
        dimension = target.dimension
        # A wide difference sees past kinks and steps; any difference must outweigh rounding.
        spans = 1e-4 if self._use_gradient else 3e-3 if target.smooth else 0.7
        spans = np.maximum(spans, np.sqrt(1e4 * EPSILON * np.abs(self.values[runs])))
        spans = np.maximum(spans, 1e3 * EPSILON * (np.abs(points) / self.widths(runs)).max(axis=1))
        spans = spans[:, None, None]
        trials = points[:, None, :] + spans * (self._stencil @ bases.mT)
        if self._use_gradient:
            values, gradients = target.log_density_and_gradient(trials.reshape(-1, dimension))
            gradients[values == -np.inf] = np.nan
            gradients = gradients.reshape(len(runs), -1, dimension) @ bases
            changes = (gradients[:, :1] - gradients[:, 1:]) / spans
            return gradients[:, 0], (changes + changes.mT) / 2
        rises = self._log_densities(trials) - self.values[runs, None]
        ahead, behind = rises[:, :dimension], rises[:, dimension : 2 * dimension]
        bends = ahead + behind
        first, second = self._pairs
        pairs = rises[:, 2 * dimension :].reshape(len(runs), 2, -1).sum(axis=1)
        hessians = bends[:, :, None] * np.eye(dimension)
        hessians[:, first, second] = (pairs - bends[:, first] - bends[:, second]) / 2
        return (ahead - behind) / (2 * spans[:, 0]), -hessians / spans**2

    def _shorten(self, runs: np.ndarray) -> None:
        """The differences left the support."""
        self.bases[runs] /= 16.0
        self._inverses[runs] *= 16.0
        self._setbacks[runs] += 1
        self.outcomes[runs[self._setbacks[runs] > MOST_SETBACKS]] = Outcome.STUCK

    def _search_line(self, runs: np.ndarray, steps: np.ndarray, promised: np.ndarray) -> np.ndarray:
        """Move each run to the best of the trial lengths, and return what that gained."""
        trials = self.points[runs, None, :] + LENGTHS[:, None] * steps[:, None, :]
        if self._target.work * len(runs) > WORK_WORTH_SPARING:
            # A whole step that gains about what the quadratic promised needs no rivals.
            values = np.full(trials.shape[:2], -np.inf)
            values[:, 0] = self._target.log_density(trials[:, 0])
            kept = np.abs(values[:, 0] - self.values[runs] - promised) < 0.2 * promised + 1e-3
            if not kept.all():
                values[~kept, 1:] = self._log_densities(trials[~kept, 1:])
        else:
            values = self._log_densities(trials)
        best = values.argmax(axis=1)
        gains = values.max(axis=1) - self.values[runs]
        moved = np.flatnonzero(gains > 0)
        self.points[runs[moved]] = trials[moved, best[moved]]
        self.values[runs[moved]] = values[moved, best[moved]]
        return gains

    def _log_densities(self, trials: np.ndarray) -> np.ndarray:
        """At points (runs, trials, dimension)."""
        points = trials.reshape(-1, self._target.dimension)
        return self._target.log_density(points).reshape(trials.shape[:2])

    def _note_widths(self, runs: np.ndarray) -> None:
        widths = self.widths(runs)
        precision = (widths / (np.abs(self.points[runs]) + 1.0 / WIDEST)).min(axis=1)
        masses = self.values[runs] + np.log(np.minimum(widths, 1.0)).sum(axis=1)
        self.masses[runs] = masses
        self.earlier_masses[runs] = np.maximum(
            self.earlier_masses[runs], np.where(precision > 1e-6, masses, -np.inf)
        )
        longest = np.minimum(WIDEST, LONGEST_RIDGE * widths)[:, :, None]
        self.outcomes[runs[(np.abs(self.bases[runs]) > longest).any(axis=(1, 2))]] = Outcome.STUCK
        # Far down a steep wall the curvature is huge too, but there the mass is negligible.
        on_top = masses > self.earlier_masses[runs] - 1e3
        self.outcomes[runs[(precision < NARROWEST) & on_top & (masses > -1e12)]] = Outcome.COLLAPSED

    def _join_peaks(self) -> None:
        """End the runs, finished or not, that the quadratic around a peak explains."""
        peaks = np.flatnonzero(self.outcomes == Outcome.PEAK)
        for peak in peaks[np.argsort(-self.values[peaks])]:
            if self.outcomes[peak] == Outcome.PEAK:
                offsets = (self.points - self.points[peak]) @ self._inverses[peak].T
                distances = np.vecdot(offsets, offsets)
                drops = self.values[peak] - self.values
                near = distances < 1.0
                explained = (distances < 1e3) & (np.abs(2 * drops - distances) < 0.1 * distances)
                joined = near | (explained & (self.outcomes == Outcome.CLIMBING))
                joined[peak] = False
                self.outcomes[joined] = Outcome.JOINED


def _stencil(dimension: int, pairs: tuple[np.ndarray, ...], *, gradient: bool) -> np.ndarray:
    """The offsets at which to evaluate: each axis for a gradient; for values, also their pairs."""
    axes = np.eye(dimension)
    if gradient:
        return np.vstack([np.zeros(dimension), axes])
    diagonals = axes[pairs[0]] + axes[pairs[1]]
    return np.vstack([axes, -axes, diagonals, -diagonals])
