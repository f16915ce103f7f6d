"""Modes that no chain crosses between: NUTS samples each, and bridge sampling weighs them."""

from math import ceil

import numpy as np

from provsql_py.comparison.bridge import Bridge, Estimate
from provsql_py.errors import Declined
from provsql_py.samplers import nuts, scouting, weights
from provsql_py.samplers.target import Goal, Sample, Target

MOST_MODES = 8
MOST_RUNS = 3 * MOST_MODES
# Two samples are of one mode if their means are always within so many deviations.
SAME = 0.5
GROWTHS = (1, 4)


def sample(
    target: Target, generator: np.random.Generator, goal: Goal, camps: list[np.ndarray]
) -> Sample:
    """From a few draws at each place where a chain or a scout settled. Each new mode sends scouts.

    The draws are thinned until they are about independent. The error of a mode's share then stays
    within that of as many independent draws, which is the error that readouts state.
    """
    modes: list[tuple[nuts.Run, Sample]] = []
    runs = 0
    for camp in (camps := list(camps)):
        if any(scouting.covers(found.points, camp) for _, found in modes):
            continue
        if len(modes) == MOST_MODES or (runs := runs + 1) > MOST_RUNS:
            raise Declined(f"the posterior has more than {len(modes)} modes")
        run = nuts.Run(target, generator, camp[-nuts.CHAINS :])
        found = run.sample(goal)
        if not any(_is_same(found.points, other.points) for _, other in modes):
            modes.append((run, found))
            camps += run.camps()
    if not modes:
        raise Declined("there is no place to start from")
    if len(modes) == 1:
        return modes[0][1]
    for growth in GROWTHS:
        if growth > 1:
            modes = [(run, run.sample(Goal(growth * goal.ess))) for run, _ in modes]
        masses = [_log_mass(run, found, generator) for run, found in modes]
        logs, errors = np.array([(mass.log_marginal, mass.std_error) for mass in masses]).T
        shares = weights.normalise(logs)
        variances = ((np.eye(len(modes)) - shares) ** 2 @ errors**2) * shares / (1.0001 - shares)
        sizes = [
            found.ess / max(share, 1e-9) for (_, found), share in zip(modes, shares, strict=True)
        ]
        ess = float(min(*sizes, 1 / (variances.max() + 1e-9)))
        if ess >= goal.ess:
            break
    counts = np.bincount(weights.systematic_resample(generator, logs, ceil(ess)))
    thinned = [
        found.points[np.linspace(0, len(found.points) - 1, count).astype(int)]
        for (_, found), count in zip(modes, counts, strict=False)
    ]
    result = Sample(
        "nuts",
        generator.permutation(np.concatenate(thinned)),
        None,
        ess,
        rhat=max(found.rhat or 1.0 for _, found in modes),
        divergences=0,
        log_evidence=float(weights.log_sum_exp(logs)),
        log_evidence_se=float(np.linalg.norm(shares * errors)),
        evidence_status="estimate",
    )
    return goal.judge(result, None)


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Declines unless they are either alike or apart, as mass that both hold would count twice."""
    gaps, variances = first.mean(axis=0) - second.mean(axis=0), first.var(0) + second.var(0)
    if (gaps**2 < SAME**2 * variances / 2).all():
        return True
    direction = gaps / variances
    if (first @ direction).min() < (second @ direction).max():
        raise Declined("the posterior has modes that overlap")
    return False


def _log_mass(run: nuts.Run, found: Sample, generator: np.random.Generator) -> Estimate:
    target, points = run.straightened(found.points)
    estimate = Bridge(target, generator, points, chains=found.chains).estimate(2 * len(points))
    if not estimate.converged:
        raise Declined("the posterior has several modes, and their masses cannot be told")
    return estimate
