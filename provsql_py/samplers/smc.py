"""Adaptive tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006).

Particles pass from a reference law to the target through reference × ratio^heat. Each stage raises
the heat as far as keeps a share of them effective, resamples systematically, and moves them until
they forget where they were. Errors come from the families that descend from each first particle
(Chan and Lai 2013), so they grow when the moves mix badly.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers import metropolis, mixture, propriety, weights
from provsql_py.samplers.modes import survey_if_any
from provsql_py.samplers.moves import FittedMoves, Particles, Path, Sweep
from provsql_py.samplers.target import Goal, Sample, Target, Unreliable
from provsql_py.tape import Batched

KEPT_SHARE = 0.6
MOST_STAGES = 200
MOST_SWEEPS = 60
FORGOTTEN = 0.25
FEWEST_FAMILIES = 25
FEWEST_PARTICLES = 500
# Under a vaguer prior than this on the unconstrained scale, densities overflow at most draws.
LEAST_FINITE_SHARE = 0.9


class Start(NamedTuple):
    """Weighted particles that follow the target's `log_prior`, such as an earlier posterior."""

    points: np.ndarray
    log_weights: np.ndarray | None = None


class Reference(NamedTuple):
    """Where tempering begins: a normalised law that can be drawn from."""

    path: Path
    draw: Callable[[np.random.Generator, int], np.ndarray]


def sample(
    target: Target, generator: np.random.Generator, goal: Goal, start: Start | None = None
) -> Sample:
    """With `start`, the log evidence is the log of the likelihood's mean under `log_prior`."""
    if start is not None:
        return _update(target, generator, goal, start)
    mixture.require_few_dimensions(target.dimension)
    return temper(target, generator, goal, _reference(target, generator))


def temper(
    target: Target,
    generator: np.random.Generator,
    goal: Goal,
    reference: Reference,
    sweep: Sweep | None = None,
) -> Sample:
    """Run, and run once more with more particles if the first fell short of the goal."""
    count = min(max(goal.draws, ceil(2 * goal.ess), FEWEST_PARTICLES), target.most_draws)

    def run(size: int) -> Sample:
        particles = Particles(reference.path, reference.draw(generator, size), 0.0)
        return _Run(target, generator, particles, np.zeros(size), sweep).finish(goal)

    try:
        return run(count)
    except Unreliable as shortfall:
        needed = max(4.0, 1.5 * goal.ess / shortfall.sample.ess)
        if needed > 25 or needed * count > min(target.most_draws, max(50_000, 4 * count)):
            raise
    return run(ceil(needed * count))


def _reference(target: Target, generator: np.random.Generator) -> Reference:
    """The prior if it serves; else a mixture at the peaks, or one fitted to short chains.

    Known peaks are preferred when there are several, since tempering can lose a narrow one.
    """
    found = survey_if_any(target, generator)
    peaks = found.mixture() if found is not None and found.complete else None
    if target.draw_prior is not None and (peaks is None or len(peaks.means) == 1):
        trial = target.prior_points(generator, 400)
        prior, likelihood = target.log_parts(trial)
        sane = (prior > -np.inf).all() and np.abs(trial).max() < 1e100
        # A likelihood that is mostly zero or astronomically small would waste most stages.
        if sane and np.mean(likelihood > -1e12) > (0.02 if peaks is None else LEAST_FINITE_SHARE):
            return Reference(target.log_parts, target.prior_points)
    law = peaks or metropolis.fit_by_chains(target, generator)

    def path(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_reference = law.log_density(points)
        return log_reference, target.log_density(points) - log_reference

    return Reference(path, law.draw)


def _update(target: Target, generator: np.random.Generator, goal: Goal, start: Start) -> Sample:
    """Reweighting alone, which reads only the new data, is enough while the weights stay even."""
    points = start.points
    before = np.zeros(len(points)) if start.log_weights is None else start.log_weights
    likelihood = Batched([target.log_likelihood])(points)[0][:, 0]
    after = before + np.where(likelihood < np.inf, likelihood, -np.inf)
    ess = weights.effective_size(after)
    if ess >= max(goal.ess, KEPT_SHARE * weights.effective_size(before)):
        shift = weights.normalise(after) - weights.normalise(before)
        return Sample(
            "smc",
            points,
            after,
            ess,
            log_evidence=weights.log_mean_exp(after) - weights.log_mean_exp(before),
            log_evidence_se=float(np.linalg.norm(shift)),
            evidence_status="estimate",
        )
    mixture.require_few_dimensions(target.dimension)
    particles = Particles(target.log_parts, target.smeared(generator, points), 0.0)
    count = min(max(len(points), ceil(2 * goal.ess)), target.most_draws)
    return _Run(target, generator, particles, before, None, count).finish(goal)


class _Run:
    def __init__(
        self,
        target: Target,
        generator: np.random.Generator,
        particles: Particles,
        log_weights: np.ndarray,
        sweep: Sweep | None,
        count: int | None = None,
    ) -> None:
        self._target, self._generator, self._sweep = target, generator, sweep
        self._particles, self._log_weights = particles, log_weights
        self._count = count or len(log_weights)
        self._first_shares = weights.normalise(log_weights)
        self._families = np.arange(len(log_weights))
        self._moves = FittedMoves(target.dimension)
        self._progress = runtime.Progress("SMC")

    def finish(self, goal: Goal) -> Sample:
        particles, log_evidence = self._particles, 0.0
        particles.log_ratio[particles.log_reference == -np.inf] = -np.inf
        if (self._log_weights + particles.log_ratio).max() == -np.inf:
            raise Declined(f"none of {len(self._families):,} particles satisfies the evidence")
        for _ in range(MOST_STAGES):
            rise = _next_rise(self._log_weights, particles.log_ratio, 1.0 - particles.heat)
            particles.heat = 1.0 if rise == 1.0 - particles.heat else particles.heat + rise
            log_weights = self._log_weights + rise * particles.log_ratio
            log_evidence += weights.log_mean_exp(log_weights) - weights.log_mean_exp(
                self._log_weights
            )
            shares = np.bincount(
                self._families, weights.normalise(log_weights), len(self._first_shares)
            )
            self._resample_and_move(log_weights)
            if particles.heat == 1.0:
                break
        else:
            raise Declined(f"tempering did not reach the posterior in {MOST_STAGES} stages")
        points = self._target.rounded(particles.points)
        result = Sample(
            "smc",
            points,
            None,
            self._effective_size(points),
            log_evidence=log_evidence,
            log_evidence_se=float(np.linalg.norm(shares - self._first_shares)),
            evidence_status="estimate",
        )
        families = 1.0 / (shares @ shares)
        few = f"the particles descend from only {families:.0f} effective ancestors"
        return goal.judge(result, few if families < FEWEST_FAMILIES else None)

    def _resample_and_move(self, log_weights: np.ndarray) -> None:
        """Each half moves by a mixture fitted to the other: fitting its own would bias it."""
        particles, generator = self._particles, self._generator
        chosen = weights.systematic_resample(generator, log_weights, self._count)
        particles.keep(chosen)
        self._families, self._log_weights = self._families[chosen], np.zeros(self._count)
        halves = (slice(None, self._count // 2), slice(self._count // 2, None))
        before = self._features()
        for sweep in range(MOST_SWEEPS):
            self._progress(f"heat {particles.heat:.3g}")
            if sweep % 15 == 0 and self._sweep is None:
                shapes = [
                    mixture.fit(generator, particles.points[half], self._log_weights[half])
                    for half in reversed(halves)
                ]
            if self._sweep is not None:
                self._sweep(particles, generator)
            else:
                for half, shape in zip(halves, shapes, strict=True):
                    self._moves.sweep(particles, generator, shape, half)
            memory = np.einsum("ij,ij->j", before, self._features()).max()
            if memory < FORGOTTEN * (0.4 if particles.heat == 1.0 else 1.0) + 2 / self._count**0.5:
                break
        propriety.check_chains(self._target, particles.points)

    def _features(self) -> np.ndarray:
        """The coordinates and the log ratio, scaled so that dot products are correlations."""
        features = np.column_stack([self._particles.points, self._particles.log_ratio])
        low, high = np.quantile(features[:: 1 + self._count // 200], [0.02, 0.98], axis=0)
        features = np.clip(features, low, high) - low
        features -= features.mean(axis=0)
        return features / np.maximum(np.sqrt(np.einsum("ij,ij->j", features, features)), 1e-300)

    def _effective_size(self, points: np.ndarray) -> float:
        """For each coordinate, n·Σ deviation² / Σ (a family's summed deviation)²; the least."""
        deviations = points - points.mean(axis=0)
        firsts = np.flatnonzero(np.diff(self._families, prepend=-1))
        between = (np.add.reduceat(deviations, firsts) ** 2).sum(axis=0)
        ratios = (deviations**2).sum(axis=0)[between > 0] / between[between > 0]
        return self._count * float(np.min(ratios, initial=1.0))


def _next_rise(log_weights: np.ndarray, log_ratio: np.ndarray, remaining: float) -> float:
    """The rise that keeps `KEPT_SHARE` of the possible particles, by bisection on its log."""
    wanted = KEPT_SHARE * weights.effective_size(
        np.where(log_ratio > -np.inf, log_weights, -np.inf)
    )
    if weights.effective_size(log_weights + remaining * log_ratio) >= wanted:
        return remaining
    low, high = -700.0, float(np.log(remaining))
    while high - low > 0.03:
        middle = (low + high) / 2
        if weights.effective_size(log_weights + np.exp(middle) * log_ratio) >= wanted:
            low = middle
        else:
            high = middle
    return float(np.exp(low))
