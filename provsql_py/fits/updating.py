"""Continuing a sampled posterior with more evidence: reweight, then resample and move (Chopin 2002).

A draw's weight grows by the likelihood of the new rows alone. Variables that only those rows have
are first drawn from their priors, and those that were integrated out from their posteriors.
"""

import math
from dataclasses import replace

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.comparison.draws import joint_draws
from provsql_py.comparison.refining import refined
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.fits.records import Kept, remaining
from provsql_py.inference import sampling
from provsql_py.inference.solution import Draws, Report, Request, Solution
from provsql_py.lowering.domains import check_domains
from provsql_py.lowering.lowered import lower
from provsql_py.model.parts import Model
from provsql_py.samplers import psis, smc
from provsql_py.samplers.weights import effective_size, log_mean_exp, normalise

# Fewer effective draws than this say too little of the new posterior to start moves from.
FEWEST_TO_MOVE = 200
# Moving is quicker than starting again only against chains and SMC, and in few dimensions.
MOST_MOVED_DIMENSIONS = 30
# One draw of a new variable from its prior would often miss what its rows say.
_TRIES = 8
_THINNING = 2
_UPDATE = 5  # the purpose of its generator


def continued(old: Kept, new: Model, whole: Model, request: Request, least_ess: float) -> Solution:
    """The posterior of `whole`, which is the model of `old` with the terms of `new`."""
    method = request.settings.inference_method
    if method not in ("auto", "smc", old.report.method):
        raise Declined(f"it was made by {old.report.method}")
    # Each update has its own stream, or every day's new variables would get the same draws.
    generator = request._replace(stream=whole.observations).rng(_UPDATE)
    reweighted = _reweighted(old, new, whole, generator)
    ess = reweighted.report.ess or 0.0
    if ess >= least_ess:
        return reweighted
    worn = f"the new rows leave it {ess:.0f} effective draws"
    slow = old.report.method in ("smc", "mh", "nuts")
    if ess < FEWEST_TO_MOVE or not (method == "smc" or (method == "auto" and slow)):
        raise Declined(worn)
    if method == "auto" and lower(whole).target.dimension > MOST_MOVED_DIMENSIONS:
        raise Declined(worn)
    return _moved(reweighted, whole, request, generator)


def _reweighted(old: Kept, new: Model, whole: Model, generator: np.random.Generator) -> Kept:
    check_domains(new)
    if not (leaves := remaining(whole, old.level)):
        raise Declined("nothing is left to draw")
    tries = _TRIES if whole.index.size > old.report.latents else 1
    draws, gains = _extended(old, new.log_likelihood(), leaves, tries, generator)
    before = np.zeros(draws.size) if draws.log_weights is None else draws.log_weights
    values, after = draws.values, before + gains
    if (kept := after > -np.inf).sum() < FEWEST_TO_MOVE:
        raise Declined("the new rows rule out nearly all of its draws")
    shape = psis.pareto_k(after[kept])
    if shape > psis.reliable_k(int(kept.sum())):
        raise Declined(f"the new rows give its weights a heavy tail (Pareto k = {shape:.2f})")
    report = _after_reweighting(old.report, before, after)._replace(
        latents=whole.index.size,
        observations=whole.observations,
        draws=int(kept.sum()),
        pareto_k=shape if math.isfinite(shape) else None,
        reason=f"continued from a fit: reweighted by {new.observations:,} new rows",
    )
    if not kept.all():
        values = {leaf: array[kept] for leaf, array in values.items()}
    chains = draws.chains if kept.all() else 0
    draws = Draws(int(kept.sum()), values, after[kept] - after.max(), chains)
    return Kept(report, draws, whole, old.level)


def _extended(
    old: Kept, likelihood: Gate, leaves: list[Gate], tries: int, generator: np.random.Generator
) -> tuple[Draws, np.ndarray]:
    """Draws of the leaves, and the log of the mean likelihood over some tries at the new variables.

    Each draw keeps one try, chosen in proportion to its likelihood, so it stays properly weighted.
    """
    kept: dict[Gate, np.ndarray] = {}
    total = np.full(old.points().size, -np.inf)
    for _ in range(tries):
        try:
            draws = joint_draws(old, [likelihood, *leaves], 0, generator)
        except InvalidArgument as improper:
            raise Declined(improper.message) from None
        gains = draws.values.pop(likelihood)[:, 0]
        outside = np.any([np.isnan(array).any(axis=1) for array in draws.values.values()], axis=0)
        gains = np.where(outside | ~np.isfinite(gains), -np.inf, gains)
        total = np.logaddexp(total, gains)
        chosen = gains + generator.standard_exponential(draws.size) >= total
        for leaf, array in draws.values.items():
            np.copyto(kept.setdefault(leaf, array), array, where=chosen[:, None])
    return draws._replace(values=kept), total - math.log(tries)


def _after_reweighting(report: Report, before: np.ndarray, after: np.ndarray) -> Report:
    """Successive updates err together, since they share draws: their variances sum to 1/ESS."""
    inflation = effective_size(before) / (report.ess or effective_size(before))
    earlier = effective_size(before) / inflation
    ess = min(earlier, effective_size(after) / inflation)
    if report.log_evidence is None:
        return report._replace(ess=ess)
    shift = normalise(after) - normalise(before)
    variance = max(1 / ess - 1 / earlier, inflation * (shift @ shift))
    return report._replace(
        ess=ess,
        log_evidence=report.log_evidence + log_mean_exp(after) - log_mean_exp(before),
        log_evidence_se=math.hypot(report.log_evidence_se or 0.0, math.sqrt(variance)),
        evidence_status="unverified" if report.evidence_status == "unverified" else "estimate",
    )


def _moved(start: Kept, whole: Model, request: Request, generator: np.random.Generator) -> Solution:
    """The marginal likelihood is then measured afresh, so that errors do not pile up."""
    lowered, earlier = lower(whole), start.report
    draws = joint_draws(start, lowered.drawn, 0, generator)
    points = lowered.points(draws.values)
    if not np.isfinite(points).all():
        raise Declined("a draw rounds to an end of its variable's range")
    target = replace(lowered.target, log_prior=lowered.target.density, log_likelihood=0.0)
    assert draws.log_weights is not None and earlier.ess is not None
    # SMC takes its first particles to be independent, so chains are thinned: by more than their
    # means need, since their log densities and their tails forget more slowly.
    spacing = effective_size(draws.log_weights) / earlier.ess
    step = math.ceil(_THINNING * spacing) if draws.chains else round(spacing) or 1
    begun = smc.Start(points[::step], draws.log_weights[::step])
    goal = sampling.goal_of(request)
    sample = smc.sample(target, generator, goal._replace(ess=max(goal.ess, 2 * earlier.ess)), begun)
    moved = sampling.solution_of(whole, lowered, sample)
    moved.report = moved.report._replace(
        log_evidence=None,
        log_evidence_se=None,
        evidence_status="unverified" if earlier.evidence_status == "unverified" else "unavailable",
        reason="continued from a fit: reweighted, resampled and moved",
    )
    moved.report = refined(whole, moved, request, may_sample=False)
    return moved
