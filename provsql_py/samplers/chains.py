"""Run Markov chains until their draws meet the goal, or show that they will not."""

from collections.abc import Callable
from math import ceil

import numpy as np

from provsql_py.runtime import blocks
from provsql_py.samplers import convergence, propriety
from provsql_py.samplers.target import Goal, Sample, Target

CHAINS = 4
LARGEST_RHAT = 1.01
HOPELESS_RHAT = 1.5
FEWEST_DRAWS = 100
MOST_GROWTH = 4.0
LONG = 100_000


def extend_until(
    goal: Goal,
    target: Target,
    method: str,
    extend: Callable[[int], np.ndarray],
    *,
    patience: float,
) -> tuple[Sample, str | None]:
    """The draws and their flaw, if any.

    `extend(length)` gives all draws so far, (CHAINS, at least length, dimension).
    Chains are given up when they would need over `patience` draws per effective draw.
    """
    length = max(FEWEST_DRAWS, ceil(goal.draws / CHAINS), ceil(1.5 * goal.ess / CHAINS))
    most = max(length, ceil(patience * max(goal.ess, 1000) / CHAINS))
    most = min(most, max(FEWEST_DRAWS, target.most_draws // CHAINS))
    length = min(length, most)
    while True:
        draws = extend(length)
        points, length = draws.reshape(-1, target.dimension), draws.shape[1]
        propriety.check_chains(target, points)
        # While the slowest few variables fall short, there is no need to diagnose the rest.
        for some in (draws[:, :, _slowest(draws)], draws) if length < LONG else (draws,):
            sizes, rhats = convergence.ess_and_rhat(some)
            ess = float(sizes.min())
            growth = max(goal.ess / ess, (rhats.max() - 1) / (LARGEST_RHAT - 1))
            hopeless = length > most / 8 and length * goal.ess / ess > 3 * most
            hopeless = hopeless or (length >= 3 * FEWEST_DRAWS and rhats.max() > HOPELESS_RHAT)
            finished = growth <= 1 or length >= most or hopeless
            if not finished or some.shape == draws.shape:
                break
        if finished:
            break
        length = min(most, ceil(length * min(MOST_GROWTH, 1.12 * growth)))
    flaw, rhat = None, float(rhats.max())
    if rhat > LARGEST_RHAT:
        flaw = f"the chains disagree on {target.name(int(rhats.argmax()))} (R-hat = {rhat:.3f})"
    frozen = np.ones(target.dimension, bool)
    for rows in blocks(*points.shape):
        if frozen.any():
            frozen &= (points[rows] == points[0]).all(axis=0)
    frozen[[*target.discrete, *(n for n, site in enumerate(target.sites) if site.discrete)]] = False
    if frozen.any():
        flaw = f"the chains never moved {target.name(int(frozen.argmax()))}"
    return Sample(method, points, None, ess, chains=CHAINS, rhat=rhat), flaw


def _slowest(draws: np.ndarray) -> np.ndarray:
    """The variables that move least from draw to draw, for their spread; in their own order."""
    jumps = np.empty(draws.shape[2])
    for own in blocks(len(jumps), draws[..., 0].size):
        some = draws[..., own]
        with np.errstate(invalid="ignore"):
            jumps[own] = np.diff(some, axis=1).var(axis=(0, 1)) / some.var(axis=(0, 1))
    return np.sort(np.argsort(jumps)[:3])
