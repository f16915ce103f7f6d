"""Move many particles until they forget where they were, and until their law stops changing."""

from collections.abc import Callable

import numpy as np

from provsql_py.samplers import mixture, propriety
from provsql_py.samplers.mixture import Mixture
from provsql_py.samplers.moves import FittedMoves, Particles, Sweep
from provsql_py.samplers.target import Target

MOST_SWEEPS = 30
FORGOTTEN = 0.25
FEWEST_ROUNDS = 4
MOST_ROUNDS = 60
# Quantiles are watched for drift, which is a change of more than so many standard errors.
LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
DRIFT = 3.5
PEAKS_SHARE = 0.1
BLOCK_ENTRIES = 200_000
FEWEST_WATCHED, WATCHED_ENTRIES = 4000, 1_000_000


class Population:
    """Particles and their moves: `sweep` if given, else moves fitted to them and to `peaks`."""

    def __init__(
        self,
        target: Target,
        generator: np.random.Generator,
        particles: Particles,
        report: Callable[[str], None],
        sweep: Sweep | None = None,
        peaks: Mixture | None = None,
    ) -> None:
        self.particles = particles
        self.moves = FittedMoves(target.dimension)
        self._target, self._generator, self._report = target, generator, report
        self._sweep, self._peaks = sweep, peaks
        self._watched = max(FEWEST_WATCHED, WATCHED_ENTRIES // (1 + target.dimension))

    def shape(self, rows: slice = slice(None)) -> Mixture:
        points = self.particles.points[rows]
        fitted = mixture.fit(self._generator, points, np.zeros(len(points)))
        return fitted if self._peaks is None else self._peaks.blended(fitted, 1 - PEAKS_SHARE)

    def mix(self) -> float:
        """Move until positions are forgotten or patience ends; return the correlation that is left.

        Each half moves by a mixture fitted to the other, since fitting its own would bias it.
        """
        particles, count = self.particles, len(self.particles.points)
        halves = (slice(0, count // 2), slice(count // 2, count))
        block = max(200, BLOCK_ENTRIES // (10 + self._target.dimension))
        shapes = [] if self._sweep else [self.shape(half) for half in reversed(halves)]
        before = _standardised(self.features())
        for _ in range(MOST_SWEEPS):
            self._report(f"heat {particles.heat:.3g}")
            if self._sweep:
                self._sweep(particles, self._generator)
            for half, shape in zip(halves, shapes, strict=False):
                for start in range(half.start, half.stop, block):
                    rows = slice(start, min(start + block, half.stop))
                    self.moves.sweep(particles, self._generator, shape, rows)
            memory = float(np.einsum("ij,ij->j", before, _standardised(self.features())).max())
            if memory < FORGOTTEN + 2 / len(before) ** 0.5:
                break
        propriety.check_chains(self._target, particles.points)
        return memory

    def features(self) -> np.ndarray:
        """The coordinates and the log density, of as many particles as are worth watching."""
        particles = self.particles
        some = slice(None, None, -(-len(particles.points) // self._watched))
        heights = particles.log_reference[some] + particles.log_ratio[some]
        return np.column_stack([particles.points[some], heights])

    def settle(self) -> bool:
        """Mix until the later half of the rounds shows no drift; False if that never happens.

        Particles can forget their places within a part of the posterior long before they fill it,
        as along a curved ridge. Only their slow spreading shows that.
        """
        history, memories = [quantiles(self.features())], []
        for number in range(1, MOST_ROUNDS + 1):
            memories.append(max(self.mix(), 0.0))
            features = self.features()
            history.append(quantiles(features))
            forgotten = np.prod(memories[number // 2 :]) < FORGOTTEN
            if number >= FEWEST_ROUNDS and forgotten:
                earlier = history[number // 3], history[number // 2]
                if not any(drifted(each, features, len(features)) for each in earlier):
                    return True
        return False


def quantiles(features: np.ndarray) -> np.ndarray:
    return np.sort(features, axis=0)[(LEVELS * len(features)).astype(int)]


def drifted(earlier: np.ndarray, features: np.ndarray, effective: float) -> bool:
    """Whether the features have left quantiles that were taken from so many effective draws."""
    below = np.array([(features < row).mean(axis=0) for row in earlier])
    at_most = np.array([(features <= row).mean(axis=0) for row in earlier])
    shares = np.clip(LEVELS[:, None], below, at_most)
    # The arcsine makes a share's error the same at every level.
    changes = 2 * np.abs(np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(LEVELS))[:, None])
    return bool(changes.max() > DRIFT * np.sqrt(1 / effective + 1 / len(features)))


def _standardised(features: np.ndarray) -> np.ndarray:
    """Scaled, without outliers, so that dot products of columns are correlations."""
    low, *_, high = quantiles(features[:: 1 + len(features) // 200])
    features = np.clip(features, low, high) - low
    features -= features.mean(axis=0)
    return features / np.maximum(np.sqrt(np.einsum("ij,ij->j", features, features)), 1e-300)
