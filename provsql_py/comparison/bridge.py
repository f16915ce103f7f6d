"""Bridge sampling: a target's integral from draws of it (Meng and Wong 1996; Gronau et al. 2017).

With q the target, g a proposal, and s_p, s_g the shares of posterior and proposal draws, the
integral r is the fixed point of

    r = mean over g's draws of q / (s_p·q + s_g·r·g) ÷ mean over q's draws of g / (s_p·q + s_g·r·g).

g is fitted to one half of the posterior's draws, and the mean is taken over the other.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.comparison.proposals import PROPOSALS, fitted
from provsql_py.errors import Declined
from provsql_py.samplers import convergence
from provsql_py.samplers.target import Target
from provsql_py.samplers.weights import effective_size, log_mean_exp, log_sum_exp, normalise

FEWEST_DRAWS = 40
# When fewer draws than this carry either mean, the two laws barely overlap and the error is unknown.
LEAST_OVERLAP = 10.0


class Estimate(NamedTuple):
    """The log of an integral. `posterior_error` is the part that no more proposal draws remove."""

    log_marginal: float
    iterations: int
    converged: bool
    std_error: float
    posterior_error: float = 0.0


class Bridge:
    """`points` follow the target, with `log_weights` if any, as `chains` chains end to end."""

    def __init__(
        self,
        target: Target,
        generator: np.random.Generator,
        points: np.ndarray,
        log_weights: np.ndarray | None = None,
        chains: int = 0,
        proposal: str = PROPOSALS[0],
    ) -> None:
        if len(points) < FEWEST_DRAWS * max(chains, 1):
            raise Declined(f"{len(points)} posterior draws are too few for bridge sampling")
        self._generator = generator
        runtime.poll()
        points = target.smeared(generator, points) if len(target.discrete) else points
        log_weights = np.zeros(len(points)) if log_weights is None else log_weights
        first, second = np.array_split(np.arange(len(points)).reshape(max(chains, 1), -1), 2, 1)
        self._chains, first, second = len(second), first.ravel(), second.ravel()
        runtime.poll()
        self._proposal = fitted(proposal, target, generator, points[first], log_weights[first])
        self._log_weights = log_weights[second] - log_sum_exp(log_weights[second])
        batches = np.array_split(second, -(-len(second) // self._proposal.batch))
        self._posterior = np.concatenate([self._proposal.at(points[rows]) for rows in batches])
        if (self._posterior == -inf).mean() > 0.01:
            raise Declined("the posterior's draws have no density")
        self._proposed = np.empty(0)

    @property
    def posterior_draws(self) -> int:
        """Those of the half that estimates."""
        return len(self._posterior)

    def estimate(self, count: int, max_iterations: int = 100, tolerance: float = 1e-6) -> Estimate:
        """With `count` proposal draws in all; those of earlier calls are kept."""
        progress = runtime.Progress("bridge sampling")
        batches, batch = [self._proposed], self._proposal.batch
        for done in range(len(self._proposed), count, batch):
            progress(f"{done:,} of {count:,} proposal draws")
            batches.append(self._proposal.drawn(self._generator, min(batch, count - done)))
        self._proposed = np.concatenate(batches)
        if self._proposed.max() == -inf:
            raise Declined("no proposal draw satisfies the evidence")
        return iterate(
            self._posterior,
            self._log_weights,
            self._chains,
            self._proposed,
            max_iterations,
            tolerance,
        )


def iterate(
    posterior: np.ndarray,
    log_shares: np.ndarray,
    chains: int,
    proposed: np.ndarray,
    max_iterations: int,
    tolerance: float,
) -> Estimate:
    """From log q − log g at the posterior's draws, whose weights sum to 1, and at the proposal's.

    The error is Frühwirth-Schnatter's (2004): the relative errors of the two means, in quadrature.
    """
    shares = np.exp(log_shares)
    centre = float(np.median(posterior))
    posterior, proposed = posterior - centre, proposed - centre
    ranks = np.empty(len(posterior))
    runtime.poll()
    ranks[posterior.argsort()] = np.arange(len(posterior)) / len(posterior)
    runtime.poll()
    size = effective_size(log_shares) / _inflation(shares * (ranks - shares @ ranks), chains)
    own, other = np.log(np.array([size, len(proposed)]) / (size + len(proposed)))
    estimate, step, iterations = 0.0, inf, 0
    while iterations < max_iterations and abs(step) >= tolerance:
        above = proposed - _log_add_exp(own + proposed, other + estimate)
        below = log_shares - _log_add_exp(own + posterior, other + estimate)
        step = log_mean_exp(above) - float(log_sum_exp(below)) - estimate
        estimate, iterations = estimate + step, iterations + 1
    deviations = normalise(below) - shares
    inflation = _inflation(deviations, chains)
    posterior_variance = deviations @ deviations * inflation
    proposal_variance = max(1 / effective_size(above) - 1 / len(above), 0.0)
    overlap = min(effective_size(above), effective_size(below) / inflation)
    return Estimate(
        centre + estimate,
        iterations,
        bool(abs(step) < tolerance and overlap >= LEAST_OVERLAP),
        float(np.sqrt(posterior_variance + proposal_variance)),
        float(np.sqrt(posterior_variance)),
    )


def _log_add_exp(logs: np.ndarray, log: float) -> np.ndarray:
    """In place."""
    for some in runtime.blocks(len(logs), 4):
        np.logaddexp(logs[some], log, out=logs[some])
    return logs


def _inflation(series: np.ndarray, chains: int) -> float:
    """By how much dependence between neighbours raises the variance of a sum.

    Particles with one ancestor are neighbours too.
    """
    if not np.ptp(series):
        return 1.0
    return max(1.0, len(series) / convergence.mean_ess(series.reshape(chains, -1, 1)).item())
