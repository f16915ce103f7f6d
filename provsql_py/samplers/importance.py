"""Pareto-smoothed importance sampling from a heavy-tailed proposal fitted to the posterior."""

from collections.abc import Callable, Iterator
from math import ceil

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers import metropolis, mixture, psis, weights
from provsql_py.samplers.modes import all_peaks
from provsql_py.samplers.target import Goal, Sample, Target

MOST_ADAPTATIONS = 5
GOOD_SHARE = 0.5
THOROUGH_DRAWS, CHEAP_WORK = 10_000, 3000
# Past 1/2 the weights have no variance, and the estimate's error is itself poorly known.
STRICT_PARETO_K = 0.5

#: Makes `count` points, and returns them with their log weights.
Source = Callable[[int], tuple[np.ndarray, np.ndarray]]


def sample(target: Target, generator: np.random.Generator, goal: Goal) -> Sample:
    """Start from the Laplace approximation, or from settled particles, and adapt."""
    found = all_peaks(target, generator)
    proposal = found.mixture() if found else metropolis.explore(target, generator).shape()
    return adapt(target, generator, goal, proposal)


def adapt(
    target: Target, generator: np.random.Generator, goal: Goal, proposal: mixture.Mixture
) -> Sample:
    """Refit a proposal while too few of its draws are effective, and then draw from it."""
    dimension = target.dimension
    pilot = 400 + 10 * dimension
    drawn = _source(target, proposal, generator)(pilot)
    share = weights.effective_size(drawn[1]) / pilot
    adapted = share <= GOOD_SHARE
    for attempt in range(MOST_ADAPTATIONS):
        if share > GOOD_SHARE or share == 0:
            break
        if attempt and dimension <= 8:
            candidate = mixture.fit(generator, drawn[0], psis.smooth(drawn[1])[0])
        else:
            candidate = proposal.refitted(drawn[0], psis.smooth(drawn[1])[0], 3.0 * dimension)
        pilot = min(2 * pilot, 4000 + 10 * dimension)
        trial = _source(target, candidate, generator)(pilot)
        trial_share = weights.effective_size(trial[1]) / pilot
        stalled = trial_share < 1.2 * share
        if trial_share > share:
            proposal, drawn, share = candidate, trial, trial_share
        if (stalled and attempt) or (dimension > 8 and share < least_share(dimension) / 2):
            break
    if share < least_share(dimension) and not goal.forced:
        raise Declined(f"a fitted proposal keeps only {share:.1%} of its draws")
    source = _source(target, proposal, generator)
    if adapted:
        # The best of several pilots looks better than it is, and a posterior that is far from
        # normal takes more draws to show its tails.
        drawn = source(THOROUGH_DRAWS if target.work < CHEAP_WORK else len(drawn[0]))
    return draw_until(goal, target, source, drawn, "estimate")


def least_share(dimension: int) -> float:
    """In many dimensions uneven weights also hide regions that no draw has reached."""
    return 0.1 if dimension <= 8 else 0.25


def _source(target: Target, proposal: mixture.Mixture, generator: np.random.Generator) -> Source:
    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        points = proposal.draw(generator, count)
        return points, target.log_density(points) - proposal.log_density(points)

    return draw


def draw_until(
    goal: Goal,
    target: Target,
    source: Source,
    drawn: tuple[np.ndarray, np.ndarray],
    evidence_status: str,
) -> Sample:
    """Add draws until they meet the goal or cannot, and judge them."""
    points, log_weights = drawn
    count, progress = len(points), runtime.Progress("importance sampling")
    most = min(
        max(goal.draws or ceil(30 * goal.ess), count if goal.draws else 4000), target.most_draws
    )
    batch = max(100, min(200_000 // target.dimension, 500_000_000 // target.work))
    rechecks = 0
    while True:
        smoothed, shape = psis.smooth(log_weights)
        ess = _least_size(points, smoothed)
        limit = (
            psis.reliable_k(count) if goal.forced else min(psis.reliable_k(count), STRICT_PARETO_K)
        )
        wanted = max(goal.draws, count)
        if ess < goal.ess:
            wanted = max(wanted, ceil(1.05 * count * goal.ess / max(ess, 1.0)))
        elif shape > limit and rechecks < 2:
            # A bounded tail can look heavy until enough of it is drawn.
            wanted, rechecks = max(wanted, 2 * count), rechecks + 1
        if min(wanted, most) <= count:
            break
        pieces = [(points, log_weights)]
        while count < min(wanted, most):
            progress(f"{count:,} of {min(wanted, most):,} draws")
            pieces.append(source(min(min(wanted, most) - count, batch)))
            count += len(pieces[-1][0])
        points, log_weights = map(weights.joined, zip(*pieces, strict=True))
    if ess == 0:
        raise Declined(f"none of {count:,} proposed draws satisfies the evidence")
    if len(kept := np.flatnonzero(log_weights > -np.inf)) < count:
        points, smoothed = weights.picked(points, kept), smoothed[kept]
    result = Sample(
        "importance",
        target.rounded(points),
        smoothed,
        ess,
        pareto_k=shape if np.isfinite(shape) else None,
        log_evidence=weights.log_mean_exp(log_weights),
        log_evidence_se=weights.log_mean_error(log_weights),
        evidence_status=evidence_status,
    )
    flaw = f"the weights have a heavy tail (Pareto k = {shape:.2f})" if shape > limit else None
    return goal.judge(result, flaw)


def _least_size(points: np.ndarray, log_weights: np.ndarray) -> float:
    """The least of Kish's size and, for each coordinate, variance / Σ w²·(x − mean)²."""
    if log_weights.max() == -np.inf:
        return 0.0
    shares = weights.normalise(log_weights)

    def living() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in runtime.blocks(*points.shape):
            own, some = shares[rows], points[rows]
            yield (own, some) if own.all() else (own[own > 0], some[own > 0])

    mean = sum(own @ some for own, some in living())
    squares = [np.array([own, own**2]) @ (some - mean) ** 2 for own, some in living()]
    variances, errors = np.sum(squares, axis=0)
    return float(np.min(variances[errors > 0] / errors[errors > 0], initial=1 / (shares @ shares)))
