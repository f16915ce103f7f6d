"""What every method returns for the model that it was given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.runtime import Settings

Array = NDArray[np.float64]


class Request(NamedTuple):
    """What a method is asked for, besides the model."""

    settings: Settings
    stream: int = 0  # tells the parts of one evidence apart
    proposal: object = None
    options: object = None

    @property
    def forced(self) -> bool:
        """Whether the user chose the method. It then warns where `auto` would move on."""
        return self.settings.inference_method != "auto"

    @property
    def least_ess(self) -> float:
        """The effective sample size below which `auto` returns no sampled answer."""
        return self.settings.rv_mc_samples / 10

    def rng(self, purpose: int = 0) -> "np.random.Generator":
        """A generator that repeats unless the seed is -1. Each purpose has its own stream."""
        seed = self.settings.monte_carlo_seed
        if seed == -1:
            return np.random.default_rng()
        return np.random.default_rng([seed is None, seed or 0, self.stream, purpose])


class Report(NamedTuple):
    """One row of `diagnostics`. None is "does not apply to this method"."""

    method: str
    exact: bool
    latents: int
    observations: int
    draws: int | None = None
    ess: float | None = None
    rhat: float | None = None
    pareto_k: float | None = None
    divergences: int | None = None
    log_evidence: float | None = None
    log_evidence_se: float | None = None
    evidence_status: str = "unavailable"  # or exact, unbiased, estimate, unverified
    reason: str | None = None


class Draws(NamedTuple):
    """Joint values of some leaves, an array of shape (size, rows) for each.

    With `chains`, the draws are that many Markov chains, end to end. With `quadrature`, they are
    nodes: good for the mean of a smooth function, but not for a quantile or a probability.
    """

    size: int
    values: dict[Gate, Array]
    log_weights: Array | None = None
    chains: int = 0
    quadrature: bool = False

    def resample(self, count: int, rng: "np.random.Generator") -> "Draws":
        """Equally weighted draws, in random order, repeating as few as possible."""
        from provsql_py.samplers.weights import systematic_resample

        log_weights = np.zeros(self.size) if self.log_weights is None else self.log_weights
        chosen = rng.permutation(systematic_resample(rng, log_weights, count))
        return Draws(count, {leaf: values[chosen] for leaf, values in self.values.items()})


class Solution:
    """The posterior of a model's latent variables, in two halves.

    `rewrite` puts in what is known in closed form: it replaces a variable by gates that have its
    posterior law, perhaps given other variables. The variables of `drawn` stay as they are, and
    take their values from `points` or `draw`.
    """

    report: Report
    drawn: Sequence[Gate] = ()

    def reports(self) -> list[Report]:
        """A report for each independent part, where one solution covers several."""
        return [self.report]

    def for_roots(self, roots: Sequence[Gate]) -> "Solution":
        """This solution, or one that serves only these roots and leaves less to be drawn."""
        return self

    def rewrite(self, roots: Sequence[Gate]) -> list[Gate]:
        """The roots, with the same joint law under the prior of their leaves and `draw`."""
        return list(roots)

    def marginals(self, roots: Sequence[Gate]) -> list[Gate]:
        """Like `rewrite`, but only each row of each root, by itself, need have its law."""
        return self.rewrite(roots)

    def moment(self, gate: Gate, order: int, central: bool) -> float | None:
        """A moment of a rewritten gate, if it is at hand and can be trusted."""
        return None

    def points(self) -> Draws:
        """The fixed, possibly weighted, draws or nodes that every summary uses."""
        raise NotImplementedError

    def draw(self, count: int, rng: "np.random.Generator") -> Draws:
        """Equally weighted draws."""
        return self.points().resample(count, rng)


class Sampled(Solution):
    """A posterior known only through draws of all its variables."""

    def __init__(self, report: Report, draws: Draws) -> None:
        self.report = report
        self.drawn = list(draws.values)
        self._draws = draws

    def points(self) -> Draws:
        return self._draws
