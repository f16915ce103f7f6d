"""Importance sampling for a density that is concave once a few outer variables are given.

That is so for a latent Gaussian process and its hyperparameters. The inner variables are written as
their conditional peak plus its Laplace factor times new coordinates, which are then nearly standard
normal. The map depends on the outer variables alone, so it is a valid change of variables however
well Newton's method has converged.
"""

import numpy as np

from provsql_py import runtime, tape
from provsql_py.errors import Declined
from provsql_py.samplers import importance, modes
from provsql_py.samplers.mixture import Mixture
from provsql_py.samplers.target import Goal, Sample, Target

MOST_OUTER, MOST_DIMENSIONS = 3, 40
FEWEST_OPERATIONS = 400
MOST_STEPS, CONVERGED = 30, 1e-2
LENGTHS = np.array([1.0, 0.3, 0.05, 0.003])
SPAN = 1e-6
WIDENING = 1.3


def suits(target: Target) -> bool:
    """Only where NUTS is slow, as it is over the many separate operations of a Cholesky factor."""
    is_small = target.dimension <= MOST_DIMENSIONS and target.differentiable and target.smooth
    return is_small and tape.length(target.density) >= FEWEST_OPERATIONS


def sample(target: Target, generator: np.random.Generator, goal: Goal) -> Sample:
    """The outer variables start from their law in the Laplace approximation of the whole."""
    is_outer, (peak, _, root) = _outer(target), modes.survey(target, generator).modes[0]
    nesting, count, dimension = _Nesting(target, is_outer, peak), is_outer.sum(), target.dimension
    mean, factor = np.zeros(dimension), np.eye(dimension)
    mean[:count] = peak[is_outer]
    factor[:count, :count] = WIDENING * np.linalg.cholesky(root[is_outer] @ root[is_outer].T)
    density = tape.apply(nesting, [tape.parameters(tape.Graph(dimension))])
    proposal = Mixture(mean[None], factor[None], np.zeros(1))
    result = importance.adapt(Target(dimension, 0.0, density), generator, goal, proposal)
    return result._replace(points=nesting.place(result.points)[0])


def _outer(target: Target) -> np.ndarray:
    """Coordinates are let go one by one, from either end, while the density stays concave."""
    for order in (range(target.dimension)[::-1], range(target.dimension)):
        held = np.ones(target.dimension, bool)
        for tried, coordinate in enumerate(runtime.polling(order), 1):
            held[coordinate] = False
            held[coordinate] = not tape.concave(target.density, held)
            if held.sum() > MOST_OUTER + target.dimension - tried:
                break
        if 0 < held.sum() <= min(MOST_OUTER, target.dimension - 1):
            return held
    raise Declined("the density is not concave given a few variables")


class _Nesting:
    """The new coordinates are the outer variables, and then the standardised inner ones."""

    def __init__(self, target: Target, is_outer: np.ndarray, peak: np.ndarray) -> None:
        self._target, self._is_outer, self._peak = target, is_outer, peak
        self.count = int(is_outer.sum())
        self._axes = np.eye(target.dimension)[~is_outer]
        self.work = 6 * (len(self._axes) + 3) * target.work

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        points, log_volumes = self.place(coordinates)
        return self._target.log_density(points) + log_volumes

    def place(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The target's points, and the log Jacobians."""
        points, log_volumes = np.tile(self._peak, (len(coordinates), 1)), np.empty(len(coordinates))
        points[:, self._is_outer] = coordinates[:, : self.count]
        for rows in runtime.blocks(len(points), 4 * self._axes.size):
            with np.errstate(all="ignore"):
                sizes, axes = self._climb(points[rows])
                # The symmetric root, since eigenvectors may swap or turn as the outer ones move.
                along = (coordinates[rows, None, self.count :] @ axes) / np.sqrt(sizes)[:, None]
                points[rows] += (along @ axes.mT)[:, 0] @ self._axes
                log_volumes[rows] = -0.5 * np.log(sizes).sum(axis=1)
        return points, log_volumes

    def _climb(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move the inner variables to their peak; the eigenvalues and axes of minus its Hessian."""
        target, inner = self._target, len(self._axes)
        curvatures = np.tile(np.eye(inner), (len(points), 1, 1))
        runs, stencil = np.arange(len(points)), np.vstack([0 * self._peak, SPAN * self._axes])
        for _ in range(MOST_STEPS):
            trials = (points[runs, None] + stencil).reshape(-1, target.dimension)
            slopes = target.log_density_and_gradient(trials)[1][:, ~self._is_outer]
            slopes = slopes.reshape(len(runs), -1, inner)
            usable = np.isfinite(slopes).all(axis=(1, 2))
            runs, slopes = runs[usable], slopes[usable]
            changes = (slopes[:, :1] - slopes[:, 1:]) / SPAN
            ridges = 1e-12 * np.abs(changes).max(axis=(1, 2), keepdims=True) + 1e-300
            curvatures[runs] = (changes + changes.mT) / 2 + ridges * np.eye(inner)
            steps = np.linalg.solve(curvatures[runs], slopes[:, 0, :, None])[..., 0]
            moving = np.vecdot(steps, slopes[:, 0]) > CONVERGED
            runs, steps = runs[moving], steps[moving]
            if not len(runs):
                break
            trials = points[runs, None] + LENGTHS[:, None] * (steps @ self._axes)[:, None]
            values = target.log_density(trials.reshape(-1, target.dimension))
            points[runs] = trials[
                np.arange(len(runs)), values.reshape(len(runs), -1).argmax(axis=1)
            ]
        sizes, axes = np.linalg.eigh(curvatures)
        return np.abs(sizes), axes
