"""Metropolis-Hastings: many walkers in step, so that numpy evaluates their proposals together."""

from math import ceil

import numpy as np

from provsql_py import runtime
from provsql_py.samplers import mixture, weights
from provsql_py.samplers.chains import CHAINS, extend_until
from provsql_py.samplers.modes import all_peaks
from provsql_py.samplers.moves import Particles, Sweep
from provsql_py.samplers.population import Population
from provsql_py.samplers.starts import dispersed
from provsql_py.samplers.target import Goal, Sample, Target

# For the diagnostics, the walkers are laid end to end into `CHAINS` chains.
WALKERS = 16 * CHAINS
FEWEST_SWEEPS = 30
EXPLORERS = 1000
MOST_CULLS = 40
PATIENCE = 150.0


def sample(target: Target, generator: np.random.Generator, goal: Goal) -> Sample:
    """Walkers start among settled particles, with moves that were fitted to those and stay fixed."""
    explorers = explore(target, generator)
    walkers, moves, shape = explorers.particles, explorers.moves, explorers.shape()
    walkers.keep(generator.choice(len(walkers.points), WALKERS, replace=False))
    thinning = 1 + target.dimension // 6

    def sweep(particles: Particles, generator: np.random.Generator) -> None:
        for _ in range(thinning):
            moves.sweep(particles, generator, shape, tune=False)

    return walk(target, generator, goal, walkers, sweep)


def walk(
    target: Target, generator: np.random.Generator, goal: Goal, walkers: Particles, sweep: Sweep
) -> Sample:
    """Record a draw per sweep until the goal is met. The first quarter is always discarded."""
    history: list[np.ndarray] = []
    progress = runtime.Progress("Metropolis-Hastings")

    def extend(length: int) -> np.ndarray:
        kept = max(FEWEST_SWEEPS, ceil(length * CHAINS / len(walkers.points)))
        while len(history) < kept + kept // 3:
            progress(f"sweep {len(history):,}")
            sweep(walkers, generator)
            history.append(target.rounded(walkers.points).copy())
        sweeps = [points[:, None] for points in history[-kept:]]
        return weights.joined(sweeps, axis=1).reshape(CHAINS, -1, target.dimension)

    # Unless each walker mixes by itself, a drift that they share would go unseen.
    thorough = goal._replace(ess=max(goal.ess, 10.0 * len(walkers.points)))
    return goal.judge(*extend_until(thorough, target, "mh", extend, patience=PATIENCE))


def explore(target: Target, generator: np.random.Generator) -> Population:
    """Particles that have spread over the posterior from its peaks, or from dispersed starts."""
    dimension = target.dimension
    mixture.require_few_dimensions(dimension)
    count = max(EXPLORERS, 20 * dimension)
    starts = dispersed(target, generator, count)
    found = all_peaks(target, generator)
    peaks = found and found.mixture()
    if peaks is not None:
        drawn = peaks.draw(generator, count)
        starts = np.where(target.log_density(drawn)[:, None] > -np.inf, drawn, starts)
    particles = Particles(target.log_parts, starts, 1.0)
    progress = runtime.Progress("exploring")
    population = Population(target, generator, particles, progress, peaks=peaks)
    for _ in range(MOST_CULLS):
        # A particle far below the best is lost in a tail or a minor peak: restart it at another.
        heights = particles.log_reference + particles.log_ratio
        lost = heights < np.quantile(heights, 0.8) - 20 - 3 * dimension
        others = generator.choice(np.flatnonzero(~lost), count)
        particles.keep(np.where(lost, others, np.arange(count)))
        population.mix()
        if not lost.any():
            break
    population.settle()
    return population
