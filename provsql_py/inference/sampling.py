"""What the sampling routes share: their goal, and the way from a sample to a solution."""

from collections.abc import Callable

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.inference.possibility import outside_support
from provsql_py.inference.solution import Report, Request, Solution
from provsql_py.lowering.lowered import Lowered, lower
from provsql_py.model.parts import Model
from provsql_py.samplers.modes import survey_if_any
from provsql_py.samplers.proposals import Proposal
from provsql_py.samplers.target import Goal, Sample, Target, Unreliable

Sampler = Callable[[Target, np.random.Generator, Goal], Sample]
GuidedSampler = Callable[[Target, np.random.Generator, Goal, Proposal], Sample]
#: In `model.derived`: a few draws from each place where NUTS found mass, if it then failed.
CAMPS = "camps"


def goal_of(request: Request) -> Goal:
    """A forced method makes at least `rv_mc_samples` draws; `auto` only as many as it needs."""
    if not request.forced:
        return Goal(request.least_ess)
    draws = request.settings.rv_mc_samples
    return Goal(request.settings.ess_warn_fraction * draws, draws, forced=True)


def proposal_of(request: Request) -> Proposal | None:
    assert request.proposal is None or isinstance(request.proposal, Proposal)
    return request.proposal


def lowered_model(model: Model) -> Lowered:
    """The model's best target, once its observations are known to be possible."""
    if error := outside_support(model):
        raise error
    return lower(model)


def require_one_mode(target: Target, request: Request) -> None:
    """Under `auto`, leave a posterior with several modes to SMC."""
    found = survey_if_any(target, request.rng())
    if found is not None and len(found.modes) > 1 and not request.forced:
        raise Declined(f"the posterior has at least {len(found.modes)} modes")


def tolerating(request: Request, run: Callable[[], Sample]) -> Sample:
    """The sample. If it fails a diagnostic, `auto` declines, and a forced method warns."""
    try:
        return run()
    except Unreliable as unreliable:
        if not request.forced:
            raise
        runtime.warn(
            f"{unreliable.sample.method}: {unreliable.reason}",
            "The answer may be wrong. Let the method be chosen for you, or ask for more draws.",
        )
        return unreliable.sample


def report_of(model: Model, sample: Sample) -> Report:
    """The evidence is left in even under an improper prior; `log_evidence` refuses it there."""
    return Report(
        sample.method,
        False,
        model.index.size,
        model.observations,
        draws=len(sample.points),
        ess=sample.ess,
        rhat=sample.rhat,
        pareto_k=sample.pareto_k,
        divergences=sample.divergences,
        log_evidence=sample.log_evidence,
        log_evidence_se=sample.log_evidence_se,
        evidence_status=sample.evidence_status,
    )


def solution_of(model: Model, lowered: Lowered, sample: Sample) -> Solution:
    report = report_of(model, sample)
    return lowered.solution(report, sample.points, sample.log_weights, sample.chains)


def solve_with(model: Model, request: Request, sampler: Sampler) -> Solution:
    """Run a sampler on the model's best target."""
    lowered = lowered_model(model)
    sample = tolerating(request, lambda: sampler(lowered.target, request.rng(), goal_of(request)))
    return solution_of(model, lowered, sample)
