"""Self-normalised importance sampling from the prior, each draw weighted by its likelihood."""

from typing import Any

import numpy as np

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference.possibility import outside_support
from provsql_py.inference.solution import Array, Draws, Report, Request, Sampled
from provsql_py.model.parts import Model
from provsql_py.model.simulation import NEGLIGIBLE, Simulation, empty_results
from provsql_py.samplers.psis import pareto_k
from provsql_py.samplers.weights import effective_size, log_sum_exp

PILOT_DRAWS = 200
# With many rows the pilot would cost as much as a better method: a few draws can rule it out.
_MANY_ROWS, _GLANCE_DRAWS, _HOPELESS_GAP = 100, 8, 20.0
# Conditions only reject draws, so evidence made of them may use this many times rv_mc_samples.
_MOST_ROUNDS = 100


def solve(model: Model, request: Request) -> Sampled:
    """Under `auto`, a pilot run decides whether the full one can reach the sample size."""
    if error := outside_support(model):
        raise error
    weigher, rng = _Weigher(model), request.rng()
    count = request.settings.rv_mc_samples
    if request.forced:
        return _solution(model, request, *weigher.draw(count, rng))
    only_conditions = all(term.condition for term in model.terms)
    if model.observations > _MANY_ROWS and not only_conditions:
        glance = np.sort(weigher.draw(_GLANCE_DRAWS, rng)[0])
        if glance[-1] > glance[_GLANCE_DRAWS // 2] + _HOPELESS_GAP:
            raise Declined("the likelihood is far narrower than the prior")
    if count > 4 * PILOT_DRAWS and not only_conditions:
        share = _ess(weigher.draw(PILOT_DRAWS, rng)[0]) / PILOT_DRAWS
        if share * count < request.least_ess / 2:
            raise Declined(f"a pilot run kept about {share:.1%} of its draws")
    log_weights, values = weigher.draw(count, rng)
    kept = _ess(log_weights)
    if only_conditions and 0 < kept < request.least_ess <= kept * _MOST_ROUNDS / 2:
        log_weights, values = weigher.draw(int(1.5 * count * request.least_ess / kept), rng)
    return _solution(model, request, log_weights, values)


class _Weigher:
    def __init__(self, model: Model) -> None:
        self._model = model
        conditions = [term.total() for term in model.terms if term.condition]
        allowed = gates.make("add", gates.NOUGHT, *conditions)
        self._simulation = Simulation([model.log_likelihood(), allowed, *model.latents])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, list[Array]]:
        """Log weights, and the latent variables' values."""
        log_weights = np.empty(count)
        values = empty_results(count, self._model.latents)
        faulty = counted = 0
        try:
            for draws, (total, allowed, *drawn) in self._simulation.chunks(count, rng):
                outside = np.zeros(draws.stop - draws.start, bool)
                for array, block in zip(values, drawn, strict=True):
                    array[draws] = block
                    outside |= np.isnan(block).any(axis=1)
                counts = np.broadcast_to(np.ravel(allowed) != -np.inf, len(outside))
                faulty, counted = faulty + (outside & counts).sum(), counted + counts.sum()
                log_weights[draws] = np.where(outside, -np.inf, np.fmax(np.ravel(total), -np.inf))
        except InvalidArgument as improper:
            raise Declined(improper.message) from None
        if faulty > max(1, NEGLIGIBLE * counted):
            from provsql_py.lowering.domains import check_domains

            check_domains(self._model)
            raise Declined("draws of the prior overflow")
        return log_weights, values


def _ess(log_weights: Array) -> float:
    return float(effective_size(log_weights)) if np.isfinite(log_weights.max()) else 0.0


def _solution(model: Model, request: Request, log_weights: Array, values: list[Array]) -> Sampled:
    count, ess = len(log_weights), _ess(log_weights)
    if ess == 0:
        infinite = log_weights.max() > 0
        raise Declined(
            "a draw has an infinite likelihood"
            if infinite
            else f"none of {count:,} draws of the prior satisfies the evidence"
        )
    shortfall = f"only {ess:.0f} of {count:,} draws are effective"
    if not request.forced and ess < request.least_ess:
        raise Declined(f"{shortfall}, fewer than {request.least_ess:.0f}")
    if request.forced and ess < request.settings.ess_warn_fraction * count:
        runtime.warn(
            f"likelihood weighting: {shortfall}",
            "Raise provsql.rv_mc_samples, or RESET provsql.inference_method.",
        )
    kept: Any = slice(None) if log_weights.min() > -np.inf else log_weights > -np.inf
    possible = log_weights[kept]
    runtime.poll()
    tail = None if np.ptp(possible) == 0 else float(pareto_k(possible))
    runtime.poll()
    if not request.forced and tail is not None and tail > 0.7:
        raise Declined(f"the weights have a heavy tail (Pareto k = {tail:.2f})")
    report = Report(
        "likelihood_weighting",
        False,
        model.index.size,
        model.observations,
        draws=count,
        ess=ess,
        pareto_k=tail,
        log_evidence=float(log_sum_exp(log_weights) - np.log(count)),
        log_evidence_se=float(np.sqrt(max(1 / ess - 1 / count, 0))),
        evidence_status="unbiased",
    )
    pairs = runtime.polling(zip(model.latents, values, strict=True))
    return Sampled(report, Draws(len(possible), {leaf: a[kept] for leaf, a in pairs}, possible))
