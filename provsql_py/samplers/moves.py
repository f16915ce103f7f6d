"""Metropolis-Hastings steps for many points at once, shared by SMC and MH."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from provsql_py.runtime import blocks
from provsql_py.samplers.mixture import Mixture, choose
from provsql_py.samplers.weights import joined, log_sum_exp, picked

#: The logs of a reference density and of the target's ratio to it, at each point.
Path = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

WANTED_ACCEPTANCE = 0.3


class Particles:
    """Points that follow reference × ratio^heat, which at heat 1 is the target."""

    def __init__(self, path: Path, points: np.ndarray, heat: float) -> None:
        self.path = path
        self.points = joined([points])
        self.heat = heat
        parts = [path(points[rows]) for rows in blocks(*points.shape)]
        self.log_reference, self.log_ratio = map(joined, zip(*parts, strict=True))

    def keep(self, rows: np.ndarray) -> None:
        self.points = picked(self.points, rows)
        self.log_reference = picked(self.log_reference, rows)
        self.log_ratio = picked(self.log_ratio, rows)

    def consider(
        self,
        generator: np.random.Generator,
        proposed: np.ndarray,
        log_hastings: np.ndarray | float,
        rows: slice = slice(None),
    ) -> np.ndarray:
        """Accept or reject a point for each row. `log_hastings` is log q(back) − log q(forth)."""
        reference, ratio = self.path(proposed)
        with np.errstate(invalid="ignore"):
            gain = reference - self.log_reference[rows] + self.heat * (ratio - self.log_ratio[rows])
            accepted = gain + log_hastings > -generator.standard_exponential(len(proposed))
        np.copyto(self.points[rows], proposed, where=accepted[:, None])
        np.copyto(self.log_reference[rows], reference, where=accepted)
        np.copyto(self.log_ratio[rows], ratio, where=accepted)
        return accepted


class Sweep(Protocol):
    def __call__(self, particles: Particles, generator: np.random.Generator) -> None:
        """Move every particle in a way that leaves their law as it is."""


class FittedMoves:
    """Moves shaped by a mixture that resembles the particles' law."""

    def __init__(self, dimension: int) -> None:
        self._innovation = min(1.0, 2.0 / np.sqrt(dimension))
        self._strides = np.ones(dimension)
        self._fresh_acceptance = 1.0

    def sweep(
        self,
        particles: Particles,
        generator: np.random.Generator,
        shape: Mixture,
        rows: slice = slice(None),
        *,
        tune: bool = True,
    ) -> None:
        """A joint move; and moves of single coordinates where the mixture fits badly."""
        self._move_jointly(particles, generator, shape, rows, tune)
        if self._fresh_acceptance < 0.4:
            for _ in range(1 + shape.dimension // 16):
                self._move_one_coordinate(particles, generator, shape, rows, tune)

    def _move_jointly(
        self,
        particles: Particles,
        generator: np.random.Generator,
        shape: Mixture,
        rows: slice,
        tune: bool,
    ) -> None:
        """Some particles propose a fresh draw of the mixture, the others a step within it.

        The step draws the component and the Student scale given the point, and is autoregressive
        given those (Cotter et al. 2013). Both are reversible for the mixture, whose density
        therefore gives the Hastings ratio.
        """
        points = particles.points[rows]
        count = len(points)
        distances = shape.squared_distances(points)
        parts = shape.log_components(distances)
        log_density = log_sum_exp(parts, axis=0)
        fresh = generator.random(count) < np.clip(2 * self._fresh_acceptance, 0.15, 0.85)
        chances = np.where(fresh, shape.shares[:, None], np.exp(parts - log_density))
        components = choose(generator, chances, count)
        scatter = shape.degrees + np.where(fresh, 0.0, distances[components, np.arange(count)])
        variances = scatter / generator.chisquare(shape.degrees + shape.dimension * ~fresh)
        steps = np.minimum(self._innovation * np.exp(generator.uniform(-1.2, 0.8, count)), 1.0)
        steps[fresh] = 1.0
        means = shape.means[components]
        proposed = means + np.sqrt(1.0 - steps**2)[:, None] * (points - means)
        proposed += (steps * np.sqrt(variances))[:, None] * shape.noise(generator, components)
        hastings = log_density - shape.log_density(proposed)
        accepted = particles.consider(generator, proposed, hastings, rows)
        if tune and fresh.any() and not fresh.all():
            rate = min(1.0, count / 200)
            self._fresh_acceptance += rate * (accepted[fresh].mean() - self._fresh_acceptance)
            change = np.exp(2 * rate * (accepted[~fresh].mean() - WANTED_ACCEPTANCE))
            self._innovation = min(self._innovation * change, 2.0)

    def _move_one_coordinate(
        self,
        particles: Particles,
        generator: np.random.Generator,
        shape: Mixture,
        rows: slice,
        tune: bool,
    ) -> None:
        proposed = particles.points[rows].copy()
        count, dimension = proposed.shape
        places = generator.integers(dimension, size=count)
        deviations = np.linalg.norm(shape.factors[-1], axis=1) * self._strides
        jumps = generator.standard_normal(count) * np.exp(generator.uniform(-1.0, 1.5, count))
        proposed[np.arange(count), places] += deviations[places] * jumps
        accepted = particles.consider(generator, proposed, 0.0, rows)
        if tune:
            surplus = np.bincount(places, accepted - 0.4, dimension)
            self._strides *= np.exp(surplus / (10 + np.bincount(places, minlength=dimension)))
