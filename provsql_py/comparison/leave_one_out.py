"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

For observation i, draws of the whole posterior are weighted by 1 / p(y_i | θ), and
elpd_i = ln Σ w·p(y_i | θ) / Σ w (Vehtari, Gelman and Gabry 2017).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import take
from provsql_py.comparison.draws import is_sampled, joint_draws
from provsql_py.comparison.marginals import Evidence
from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.inference import routes
from provsql_py.inference.posterior import Part
from provsql_py.inference.solution import Draws
from provsql_py.model.fingerprints import fingerprints
from provsql_py.model.likelihood import Term
from provsql_py.model.simulation import Simulation
from provsql_py.samplers import psis
from provsql_py.samplers.weights import effective_size, log_sum_exp

MOST_OBSERVATIONS = 1_000_000
MOST_EXACT_DRAWS = 4000
FEWEST_EXACT_DRAWS = 400
_MOST_HELD = 20_000_000
_NUMBERS_AT_ONCE, _NUMBERS_IN_CACHE = 2**20, 2**16
_ROWS_TAKEN = 20_000  # taking rows costs a pass over the plate's identities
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


def smoothed(log_likelihoods: np.ndarray, log_weights: np.ndarray, efficiency: float) -> np.ndarray:
    """elpd, effective parameters and Pareto k, for each row of (observations, draws)."""
    log_shares = log_weights - log_sum_exp(log_weights)
    step = max(1, _NUMBERS_IN_CACHE // len(log_shares))
    found = np.empty((3, len(log_likelihoods)))
    for start in runtime.polling(range(0, len(log_likelihoods), step)):
        logs = np.ascontiguousarray(log_likelihoods[start : start + step])
        elpd, shapes = _untied(logs, log_shares, efficiency)
        for row in np.flatnonzero(~np.isfinite(elpd)):
            ratios, shapes[row] = psis.smooth(log_shares - logs[row], efficiency)
            elpd[row] = log_sum_exp(ratios + logs[row]) - log_sum_exp(ratios)
        found[:, start : start + step] = elpd, log_sum_exp(log_shares + logs, 1) - elpd, shapes
    return found


def _untied(
    logs: np.ndarray, log_shares: np.ndarray, efficiency: float
) -> tuple[np.ndarray, np.ndarray]:
    """elpd and k for many rows at once. NaN where the largest ratios have ties, or underflow.

    A ratio times its likelihood is the draw's own share, so only the tail enters the numerator.
    """
    size, rows = psis.tail_size(len(log_shares), efficiency), np.arange(len(logs))[:, None]
    elpd, shapes = np.full((2, len(logs)), np.nan)
    if size < psis.FEWEST_TAIL_DRAWS:
        return elpd, shapes
    ratios = log_shares - logs
    top = np.argpartition(ratios, -size - 1, axis=1)[:, -size - 1 :]
    top = top[rows, ratios[rows, top].argsort(axis=1)]
    largest = ratios[rows, top[:, -1:]]
    with np.errstate(invalid="ignore"):
        ratios -= largest
    np.exp(ratios, out=ratios)
    cutoffs, tails = np.split(ratios[rows, top], [1], axis=1)
    plain = (tails[:, 0] > cutoffs[:, 0]) & (cutoffs[:, 0] > 1e-200)
    plain &= tails[:, -psis.FEWEST_TAIL_DRAWS] <= 1.0 - psis.FLAT_TAIL
    cutoffs, tails, shares = cutoffs[plain], tails[plain], np.exp(log_shares[top[plain, 1:]])
    quantiles, shapes[plain] = psis.fitted_tails(tails - cutoffs)
    fitted = np.minimum(cutoffs + quantiles, 1.0)
    ratios[rows, top[:, 1:]] = 0.0
    above = 1 + (shares * (fitted / tails - 1)).sum(axis=1)
    below = ratios.sum(axis=1)[plain] + fitted.sum(axis=1)
    elpd[plain] = np.log(above / below) - largest[plain, 0]
    return elpd, shapes


def pointwise(evidence: Evidence) -> list[Pointwise]:
    """Observed and censored rows are left out in turn. Other conditions are part of the model."""
    given = {term.source for term in evidence.given.likelihood.terms} if evidence.given else set()
    rows = {part: part.model.terms for part in evidence.whole.parts}
    if any(term.counted for own in rows.values() for term in own):
        from provsql_py.fits.resuming import terms_by_part

        written = terms_by_part(evidence.whole, evidence.whole.likelihood.terms)
        rows = {part: written.get(part, own) for part, own in rows.items()}
    terms = {
        part: [
            term
            for term in own
            if term.source not in given and (term.source.op == "observe" or not term.condition)
        ]
        for part, own in rows.items()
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
    """Rows that are alike in all but their own leaves are worked out once."""
    draws, progress = _Draws(part), runtime.Progress("leaving out")
    ess = (part.solution.report.ess or draws.size) / effective_size(draws.log_weights)
    efficiency, step = min(1.0, ess) if draws.chains else 1.0, _NUMBERS_AT_ONCE // draws.size + 2
    for term in terms:
        weighted = term.log if term.weight is gates.UNIT else make("mul", term.weight, term.log)
        # A root's own identity and numbers are no part of its fingerprint.
        firsts, kinds = np.unique(fingerprints([gates.intern("neg", (weighted,))]), True, True)[1:]
        order = np.argsort(firsts)
        found = np.empty((3, len(firsts)))
        for start in range(0, len(firsts), _ROWS_TAKEN):
            own = order[start : start + _ROWS_TAKEN]
            (some,) = take([weighted], firsts[own])
            for rows in np.split(np.arange(len(own)), range(step, len(own), step)):
                progress(f"{start + rows[0]:,} of {len(firsts):,} rows")
                logs = draws.of(*take([some], rows))
                found[:, own[rows]] = smoothed(logs, draws.log_weights, efficiency)
        elpd, p_loo, shapes = found[:, np.broadcast_to(kinds, term.rows)]
        yield Pointwise(term.source, elpd, p_loo, shapes, shapes <= psis.reliable_k(draws.size))


class _Draws:
    """Posterior draws of one part. Very many conjugate groups are drawn a few at a time."""

    def __init__(self, part: Part) -> None:
        request, solution, size = part.request, part.solution, part.model.index.size
        count = min(request.settings.rv_mc_samples, MOST_EXACT_DRAWS)
        if not count and not is_sampled(solution):
            raise routes.sampling_forbidden(request, "leaving out needs draws")
        self._generator, self._solution = request.rng(_LEAVE_ONE_OUT), solution
        draws = Draws(count, {})
        if count * size <= _MOST_HELD or solution.report.method != "conjugate":
            count = min(count, max(_MOST_HELD // max(size, 1), FEWEST_EXACT_DRAWS))
            draws = joint_draws(solution, part.model.latents, count, self._generator)
        self.size, self.chains, self._values = draws.size, draws.chains, draws.values
        self.log_weights = np.zeros(self.size) if draws.log_weights is None else draws.log_weights

    def of(self, gate: Gate) -> np.ndarray:
        """An array (rows, draws)."""
        roots = [gate] if self._values else self._solution.rewrite([gate])
        simulation = Simulation(roots, list(self._values))
        return simulation.run(self.size, self._generator, self._values)[0].T
