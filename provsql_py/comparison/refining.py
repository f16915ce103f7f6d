"""Bridge sampling on a solved model, with as many draws as a precise marginal likelihood takes."""

from contextlib import suppress
from functools import partial
from importlib import import_module
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from provsql_py.comparison.bridge import Bridge, Estimate
from provsql_py.comparison.draws import is_sampled, joint_draws
from provsql_py.errors import Declined
from provsql_py.inference.dirichlet import is_hidden
from provsql_py.inference.solution import Report, Request, Solution
from provsql_py.lowering.lowered import Lowered, lower
from provsql_py.model.parts import Model
from provsql_py.runtime import blocks
from provsql_py.samplers import nested
from provsql_py.samplers.target import Goal, Sample, Target

#: The standard error at which the work stops.
PRECISE = 0.005
# Arithmetic operations that may go into improving on a first estimate: some seconds' worth.
_BUDGET = 4e9
_QUICK_TO_REPEAT = ("likelihood_weighting", "importance", "nuts")
_MOST_MIXED_DIMENSIONS = 40
_EXACT_DRAWS = 4000
_MOST_NUMBERS = 20_000_000
_MOST_GROWTH = 16.0
_MOST_ROUNDS = 3
# What a chain costs is hard to foresee, so it is run again only once, and not much longer.
_MOST_CHAIN_GROWTH = 4.0
_EVALUATIONS_PER_CHAIN_DRAW = 15
_BRIDGE = 2  # the purpose of its generator


class Options(NamedTuple):
    """With no `proposal_draws`, their number grows until the estimate is precise."""

    proposal_draws: int | None = None
    max_iterations: int = 100
    tolerance: float = 1e-6
    #: By default Warp-III, or a mixture where that does better.
    proposal: str | None = None
    #: Whether a sampler may be run again, for longer, when its draws are too few.
    may_sample: bool = True


def refined(model: Model, solution: Solution, request: Request, *, may_sample: bool) -> Report:
    """A sampler's report, with bridge sampling's marginal likelihood where that is the better.

    A forced method keeps its own estimate, if it makes one. So does NUTS, which makes one only by
    bridging each of several modes.
    """
    report = solution.report
    own_error = inf if report.log_evidence is None else report.log_evidence_se or 0.0
    if own_error <= PRECISE or (own_error < inf and (request.forced or report.method == "nuts")):
        return report
    with suppress(Declined):
        estimate = estimate_of(model, solution, request, Options(may_sample=may_sample))
        if estimate.converged and estimate.std_error < own_error:
            trusted = report.evidence_status != "unverified"
            return report._replace(
                log_evidence=estimate.log_marginal,
                log_evidence_se=estimate.std_error,
                evidence_status="estimate" if trusted else "unverified",
            )
    return report


def estimate_of(model: Model, solution: Solution, request: Request, options: Options) -> Estimate:
    """The last round's estimate. Each round has more posterior draws than the one before."""
    lowered, generator = lower(model), request.rng(_BRIDGE)
    target, count = lowered.target, _EXACT_DRAWS
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        draws = _points(solution, lowered, count, generator)
        bridge, size = _best_bridge(target, draws, generator, options), len(draws.points)
        estimate = _with_enough_proposals(bridge, target, options)
        cost = size * _work(target) * (_EVALUATIONS_PER_CHAIN_DRAW if draws.chains else 3)
        growth = min(
            max(2.0, 2.5 * (estimate.posterior_error / PRECISE) ** 2),
            _MOST_CHAIN_GROWTH if draws.chains else _MOST_GROWTH,
            _BUDGET / cost,
            _MOST_NUMBERS / (size * model.index.size),
        )
        if not rounds_left or growth < 2 or estimate.posterior_error <= 0.8 * PRECISE:
            break
        count = ceil(growth * size)
        if is_sampled(solution):
            method = solution.report.method
            is_quick = method in _QUICK_TO_REPEAT and not nested.suits(target)
            if not options.may_sample or not (is_quick or request.forced):
                break
            options = options._replace(may_sample=not draws.chains)
            samples = ceil(growth * request.settings.rv_mc_samples)
            request = request._replace(settings=request.settings._replace(rv_mc_samples=samples))
            try:
                solution = import_module(f"provsql_py.inference.{method}").solve(model, request)
            except Declined:
                break
    return estimate


def _points(
    solution: Solution, lowered: Lowered, count: int, generator: np.random.Generator
) -> Sample:
    """The solution's draws in the target's coordinates; or a sampler's, where those cannot be had.

    A value may have rounded to an end of its range. And a Dirichlet's closed form is right for its
    shares only, not for the gamma variables behind them.
    """
    if not (solution.report.method == "conjugate" and any(map(is_hidden, lowered.drawn))):
        draws = joint_draws(solution, lowered.drawn, count, generator)
        points = np.empty((draws.size, lowered.target.dimension))
        for some in blocks(*points.shape):
            points[some] = lowered.points({leaf: own[some] for leaf, own in draws.values.items()})
        if np.isfinite(points).all():
            return Sample(solution.report.method, points, draws.log_weights, 0.0, draws.chains)
    from provsql_py.samplers import nuts, smc

    try:
        return nuts.sample(lowered.target, generator, Goal(count / 4, count))
    except Declined:
        return smc.sample(lowered.target, generator, Goal(count / 4, count))


def _best_bridge(
    target: Target, draws: Sample, generator: np.random.Generator, options: Options
) -> Bridge:
    build = partial(Bridge, target, generator, draws.points, draws.log_weights, draws.chains)
    if options.proposal:
        return build(options.proposal)

    def error(bridge: Bridge) -> float:
        count = bridge.posterior_draws
        pilot = bridge.estimate(min(options.proposal_draws or count, count))
        return pilot.std_error if pilot.converged else inf

    warped = build()
    if target.dimension > _MOST_MIXED_DIMENSIONS or (own := error(warped)) < 2 * PRECISE:
        return warped
    mixed = build("mixture")
    return mixed if error(mixed) < 0.8 * own else warped


def _with_enough_proposals(bridge: Bridge, target: Target, options: Options) -> Estimate:
    count = options.proposal_draws or bridge.posterior_draws
    most = min(32 * count, _BUDGET / 4 / _work(target), _MOST_NUMBERS / 10)
    while True:
        estimate = bridge.estimate(count, options.max_iterations, options.tolerance)
        enough = estimate.std_error <= max(PRECISE, 1.1 * estimate.posterior_error)
        if options.proposal_draws or enough or 3 * count > most:
            return estimate
        count *= 3


def _work(target: Target) -> float:
    """Of one evaluation, with the draw of its point."""
    return target.work + 20 * target.dimension + target.dimension**2 / 10
