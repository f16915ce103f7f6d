"""Marginal likelihoods by a chosen estimator, whatever route solved the posterior."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.circuit.walking import leaves
from provsql_py.comparison import refining
from provsql_py.comparison.bridge import Estimate
from provsql_py.comparison.marginals import Evidence
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference import conjugate, routes
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.lowering.lowered import lower
from provsql_py.model.parts import Model
from provsql_py.samplers import smc
from provsql_py.samplers.target import Goal

CLOSE_RATIO = 1.05
CLOSE_ERRORS = 3.0
MOST_EXACT_PARTS = 10
# Arithmetic for one move of all particles. SMC's fewest already resolve `CLOSE_RATIO`.
_SWEEP_WORK = 20_000_000
_SMC = 3  # the purpose of its generator


class Check(NamedTuple):
    smc_log_evidence: float
    smc_std_error: float
    bridge_log_evidence: float
    bridge_std_error: float
    difference: float
    agree: bool


def by_bridge(evidence: Evidence, options: refining.Options) -> Estimate:
    """From the posterior's draws. An exact posterior is drawn from."""

    def estimate(part: Part) -> Estimate:
        own = options._replace(may_sample=not part.kept)
        return refining.estimate_of(part.model, part.solution, part.request, own)

    return _over_parts(evidence, "bridge sampling", estimate)


def check(evidence: Evidence) -> Check:
    """The two share no draw: SMC starts afresh, from the prior where it can."""

    def tempered(part: Part) -> Estimate:
        request, target = part.request, lower(part.model).target
        generator, most = request.rng(_SMC), request.settings.rv_mc_samples
        few = min(most, _SWEEP_WORK // target.work)
        try:
            sample = smc.sample(target, generator, Goal(few / 10, few))
        except Declined:
            if few == most:
                raise
            sample = smc.sample(target, generator, Goal(most / 10, most))
        assert sample.log_evidence is not None and sample.log_evidence_se is not None
        return Estimate(sample.log_evidence, 0, True, sample.log_evidence_se)

    bridged = by_bridge(evidence, refining.Options())
    if not bridged.converged:
        raise InferenceFailed("bridge sampling did not converge, so there is nothing to compare")
    sequential = _over_parts(evidence, "SMC", tempered)
    difference = sequential.log_marginal - bridged.log_marginal
    error = math.hypot(sequential.std_error, bridged.std_error)
    return Check(
        sequential.log_marginal,
        sequential.std_error,
        bridged.log_marginal,
        bridged.std_error,
        difference,
        abs(difference) <= max(math.log(CLOSE_RATIO), CLOSE_ERRORS * error),
    )


def _over_parts(evidence: Evidence, method: str, estimate: Callable[[Part], Estimate]) -> Estimate:
    request = evidence.whole.request
    if not request.settings.rv_mc_samples:
        raise routes.sampling_forbidden(request, f"{method} needs draws")
    if evidence.improper:
        runtime.warn(
            "the evidence has an improper flat() prior, whose density is taken as 1",
            "The figure means something only against a model that has the same prior.",
        )
    try:
        whole = list(_estimates(evidence.whole, estimate))
        given = list(_estimates(evidence.given, estimate)) if evidence.given else []
    except Declined as declined:
        raise InferenceFailed(f"{method} gives no estimate: {declined.reason}") from None
    both = whole + given
    return Estimate(
        math.fsum([*(e.log_marginal for e in whole), *(-e.log_marginal for e in given)]),
        max((each.iterations for each in both), default=0),
        all(each.converged for each in both),
        math.hypot(*(each.std_error for each in both)),
    )


def _estimates(posterior: Posterior, estimate: Callable[[Part], Estimate]) -> Iterator[Estimate]:
    """Of many parts whose marginal likelihoods are exact, only the first few are estimated.

    Estimating the rest would add time and noise. Conjugate groups that were solved together are
    taken one by one, each with its own stream.
    """
    stream, left = len(posterior.parts), MOST_EXACT_PARTS
    for part in runtime.polling(posterior.parts):
        report = part.solution.report
        exact = report.log_evidence or 0.0
        if not part.model.latents or (report.exact and left <= 0):
            yield Estimate(exact, 0, True, 0.0)
        elif report.method != "conjugate" or report.latents == 1:
            left -= report.exact
            yield estimate(part)
        else:
            for model in _first_groups(part.model, left):
                stream, left = stream + 1, left - 1
                own = conjugate.solve(model, part.request)
                exact -= own.report.log_evidence or 0.0
                yield estimate(Part(model, part.request._replace(stream=stream), own))
            yield Estimate(exact, 0, True, 0.0)


def _first_groups(model: Model, count: int) -> list[Model]:
    """In a conjugate model a row has all the variables of its group, so one of them tells it."""
    groups = [
        np.min(
            [
                np.broadcast_to(model.index.positions(leaf), term.rows)
                for leaf in leaves([term.log])
            ],
            axis=0,
        )
        for term in model.terms
    ]
    found = []
    for group in np.unique(np.concatenate(groups))[:count]:
        rows = [np.flatnonzero(own == group) for own in runtime.polling(groups)]
        pairs = zip(model.terms, rows, strict=True)
        found.append(
            Model(
                [
                    term if len(own) == term.rows else term.take(own)
                    for term, own in pairs
                    if len(own)
                ]
            )
        )
    return found
