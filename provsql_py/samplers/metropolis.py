"""Metropolis-Hastings: many walkers in step, so that numpy evaluates their proposals together."""

from math import ceil

import numpy as np

from provsql_py import runtime
from provsql_py.samplers import mixture, propriety
from provsql_py.samplers.chains import CHAINS, extend_until
from provsql_py.samplers.modes import survey_if_any
from provsql_py.samplers.moves import FittedMoves, Particles, Sweep
from provsql_py.samplers.starts import dispersed
from provsql_py.samplers.target import Goal, Sample, Target

# For the diagnostics, the walkers are laid end to end into `CHAINS` chains.
WALKERS = 16 * CHAINS
WINDOW = 30
FEWEST_WINDOWS = 4
MOST_WINDOWS = 40
PATIENCE = 150.0
_SPREAD = np.sqrt(2.0)


def sample(target: Target, generator: np.random.Generator, goal: Goal) -> Sample:
    """Moves are fitted to the walkers during warm-up, and fixed afterwards."""
    walkers, moves, shape = _warm_up(target, generator)
    thinning = 1 + target.dimension // 6

    def sweep(particles: Particles, generator: np.random.Generator) -> None:
        for _ in range(thinning):
            moves.sweep(particles, generator, shape, tune=False)

    return walk(target, generator, goal, walkers, sweep)


def fit_by_chains(target: Target, generator: np.random.Generator) -> mixture.Mixture:
    """A rough likeness of a posterior that has no peak to fit, somewhat widened."""
    shape = _warm_up(target, generator)[2]
    return mixture.Mixture(shape.means, shape.factors * _SPREAD**0.5, np.log(shape.shares))


def walk(
    target: Target, generator: np.random.Generator, goal: Goal, walkers: Particles, sweep: Sweep
) -> Sample:
    """Record a draw per sweep until the goal is met. The first quarter is always discarded."""
    history: list[np.ndarray] = []
    progress = runtime.Progress("Metropolis-Hastings")

    def extend(length: int) -> np.ndarray:
        kept = max(WINDOW, ceil(length * CHAINS / len(walkers.points)))
        while len(history) < kept + kept // 3:
            progress(f"sweep {len(history):,}")
            sweep(walkers, generator)
            history.append(target.rounded(walkers.points).copy())
        return np.stack(history[-kept:], axis=1).reshape(CHAINS, -1, target.dimension)

    # Unless each walker mixes by itself, a drift that they share would go unseen.
    thorough = goal._replace(ess=max(goal.ess, 10.0 * len(walkers.points)))
    return goal.judge(*extend_until(thorough, target, "mh", extend, patience=PATIENCE))


def _warm_up(
    target: Target, generator: np.random.Generator
) -> tuple[Particles, FittedMoves, mixture.Mixture]:
    """Refit the moves in windows, until the walkers stop climbing and spreading."""
    dimension = target.dimension
    mixture.require_few_dimensions(dimension)
    starts = dispersed(target, generator, WALKERS)
    found = survey_if_any(target, generator)
    if found is not None:
        shape = found.mixture()
        drawn = shape.draw(generator, WALKERS)
        starts = np.where(target.log_density(drawn)[:, None] > -np.inf, drawn, starts)
    else:
        shape = mixture.fit(generator, starts, np.zeros(WALKERS))
    walkers, moves = Particles(target.log_parts, starts, 1.0), FittedMoves(dimension)
    progress = runtime.Progress("Metropolis-Hastings")
    height, spread = -np.inf, np.ones(dimension)
    for number in range(MOST_WINDOWS):
        history = []
        for _ in range(WINDOW + 2 * dimension):
            progress(f"warming up, window {number + 1}")
            moves.sweep(walkers, generator, shape)
            history.append(walkers.points.copy())
        heights = walkers.log_reference + walkers.log_ratio
        # A walker far below the others is lost in a tail or a minor peak: restart it at another.
        lost = heights < np.median(heights) - 20 - 3 * dimension
        rows = np.where(lost, generator.choice(np.flatnonzero(~lost), WALKERS), np.arange(WALKERS))
        walkers.keep(rows)
        points = np.array(history)[len(history) // 3 :, ~lost].reshape(-1, dimension)
        propriety.check_chains(target, points)
        shape = mixture.fit(generator, points, np.zeros(len(points)))
        before = height, spread
        height, spread = (
            heights[rows].mean(),
            np.ptp(np.quantile(points, [0.1, 0.9], axis=0), axis=0),
        )
        steady = (spread <= _SPREAD * before[1]).all() and (before[1] <= _SPREAD * spread).all()
        if number + 1 >= FEWEST_WINDOWS and steady and height < before[0] + 0.4 * dimension**0.5:
            break
    return walkers, moves, shape
