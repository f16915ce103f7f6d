"""Leaving rows out by Pareto-smoothed importance sampling.

For observation i, draws of the whole posterior are weighted by 1 / p(y_i | θ), and
elpd_i = ln Σ w·p(y_i | θ) / Σ w (Vehtari, Gelman and Gabry 2017).
"""

from functools import cached_property

import numpy as np

from provsql_py import runtime
from provsql_py.circuit.gates import Gate
from provsql_py.comparison.draws import is_sampled, joint_draws
from provsql_py.inference import routes
from provsql_py.inference.posterior import Part
from provsql_py.inference.solution import Draws
from provsql_py.model.simulation import Simulation
from provsql_py.samplers import psis
from provsql_py.samplers.weights import effective_size, log_sum_exp

MOST_EXACT_DRAWS, FEWEST_EXACT_DRAWS = 4000, 400
_MOST_HELD = 20_000_000
_NUMBERS_IN_CACHE = 2**16
_LEAVE_ONE_OUT = 4  # the purpose of its generator


class Weighting:
    """Called with rows' log likelihoods, for elpd, effective parameters and Pareto k.

    Nothing is drawn until then. Very many conjugate groups are drawn a few at a time.
    """

    def __init__(self, part: Part) -> None:
        self._part, self._generator = part, part.request.rng(_LEAVE_ONE_OUT)

    @cached_property
    def _draws(self) -> Draws:
        request, solution, model = self._part.request, self._part.solution, self._part.model
        count, size = min(request.settings.rv_mc_samples, MOST_EXACT_DRAWS), model.index.size
        if not count and not is_sampled(solution):
            raise routes.sampling_forbidden(request, "leaving out needs draws")
        if count * size > _MOST_HELD and solution.report.method == "conjugate":
            return Draws(count, {})
        count = min(count, max(_MOST_HELD // max(size, 1), FEWEST_EXACT_DRAWS))
        return joint_draws(solution, model.latents, count, self._generator)

    @property
    def size(self) -> int:
        return self._draws.size

    def __call__(self, log: Gate) -> np.ndarray:
        draws, solution = self._draws, self._part.solution
        simulation = Simulation([log] if draws.values else solution.rewrite([log]), [*draws.values])
        (logs,) = simulation.run(draws.size, self._generator, draws.values)
        log_weights = np.zeros(draws.size) if draws.log_weights is None else draws.log_weights
        share = (solution.report.ess or draws.size) / effective_size(log_weights)
        return smoothed(logs.T, log_weights, min(1.0, share) if draws.chains else 1.0)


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
