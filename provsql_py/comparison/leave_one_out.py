"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

For observation i, draws of the whole posterior are weighted by 1 / p(y_i | θ), and
elpd_i = ln Σ w·p(y_i | θ) / Σ w (Vehtari, Gelman and Gabry 2017).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.comparison.draws import is_sampled, joint_draws
from provsql_py.comparison.marginals import Evidence
from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.inference import routes
from provsql_py.inference.posterior import Part
from provsql_py.model.likelihood import Term
from provsql_py.model.simulation import Simulation
from provsql_py.samplers import psis
from provsql_py.samplers.weights import effective_size, log_sum_exp

MOST_OBSERVATIONS = 1_000_000
MOST_EXACT_DRAWS = 4000
_NUMBERS_AT_ONCE = 1_000_000
_LEAVE_ONE_OUT = 4  # the purpose of its generator


class Pointwise(NamedTuple):
    """An entry per row of `source`, the event that the user wrote."""

    source: Gate
    elpd: np.ndarray
    p_loo: np.ndarray
    pareto_k: np.ndarray
    reliable: np.ndarray


class Summary(NamedTuple):
    elpd_loo: float
    std_error: float
    p_loo: float
    observations: int
    pareto_k: float
    unreliable: int


def smoothed(
    log_likelihoods: np.ndarray, log_weights: np.ndarray, efficiency: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """elpd, effective parameters and Pareto k for each row of (observations, draws)."""
    ratios = log_weights - log_likelihoods
    shapes = np.empty(len(ratios))
    for row, own in enumerate(ratios):
        runtime.poll()
        ratios[row], shapes[row] = psis.smooth(own, efficiency)
    elpd = log_sum_exp(ratios + log_likelihoods, 1) - log_sum_exp(ratios, 1)
    within = log_sum_exp(log_weights + log_likelihoods, 1) - log_sum_exp(log_weights)
    return elpd, within - elpd, shapes


def pointwise(evidence: Evidence) -> list[Pointwise]:
    """Observed and censored rows are left out in turn. Other conditions are part of the model."""
    given = {term.source for term in evidence.given.likelihood.terms} if evidence.given else set()
    terms = {
        part: [
            term
            for term in part.model.terms
            if term.source not in given and (term.source.op == "observe" or not term.condition)
        ]
        for part in evidence.whole.parts
    }
    count = sum(term.rows for own in terms.values() for term in own)
    if not count:
        raise InvalidArgument("the evidence holds no observation to leave out")
    if count > MOST_OBSERVATIONS:
        raise LimitExceeded(f"{count:,} observations are over the limit of {MOST_OBSERVATIONS:,}")
    found = [piece for part, own in terms.items() if own for piece in _of_part(part, own)]
    if unreliable := sum(np.count_nonzero(~piece.reliable) for piece in found):
        runtime.warn(
            f"Pareto k is too high for {unreliable:,} of {count:,} observations, "
            "so their leave-one-out estimates are unreliable",
            "loo_pointwise shows which. Each has much influence on the posterior.",
        )
    return found


def summarise(pieces: list[Pointwise]) -> Summary:
    elpd, p_loo, shapes, reliable = (
        np.concatenate(column) for column in list(zip(*pieces, strict=True))[1:]
    )
    return Summary(
        float(elpd.sum()),
        float(np.sqrt(len(elpd) * elpd.var())),
        float(p_loo.sum()),
        len(elpd),
        float(shapes.max()),
        int(np.count_nonzero(~reliable)),
    )


def _of_part(part: Part, terms: list[Term]) -> Iterator[Pointwise]:
    request, solution, latents = part.request, part.solution, part.model.latents
    count = min(request.settings.rv_mc_samples, MOST_EXACT_DRAWS)
    if not count and not is_sampled(solution):
        raise routes.sampling_forbidden(request, "leaving out needs draws")
    draws = joint_draws(solution, latents, count, request.rng(_LEAVE_ONE_OUT))
    log_weights = np.zeros(draws.size) if draws.log_weights is None else draws.log_weights
    efficiency = min(1.0, (solution.report.ess or draws.size) / effective_size(log_weights))
    progress, step = runtime.Progress("leaving out"), max(2, _NUMBERS_AT_ONCE // draws.size)
    for term in terms:
        for start in range(0, term.rows, step):
            progress(f"{start:,} of {term.rows:,} rows")
            some = term.take(np.arange(start, min(start + step, term.rows)))
            simulation = Simulation([gates.make("mul", some.weight, some.log)], latents)
            (logs,) = simulation.run(draws.size, values=draws.values)
            logs = np.ascontiguousarray(np.broadcast_to(logs.T, (some.rows, draws.size)))
            elpd, p_loo, shapes = smoothed(logs, log_weights, efficiency if draws.chains else 1.0)
            yield Pointwise(some.source, elpd, p_loo, shapes, shapes <= psis.reliable_k(draws.size))
