"""Marginal likelihoods of whole evidences, and their ratios."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.walking import take
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question, gather_evidence, posterior_of
from provsql_py.model.variables import width
from provsql_py.runtime import Settings

# An estimate with a larger standard error comes with a warning.
_NOISY = 0.05


class Marginal(NamedTuple):
    """A log marginal likelihood, in which an improper prior's density counts as 1."""

    log_evidence: float
    std_error: float


class Evidence:
    """An event's marginal likelihood is Z(`whole`) / Z(`given`), what it is conditioned on."""

    def __init__(self, written: Gate, settings: Settings) -> None:
        self.whole = posterior_of(gather_evidence([], written)[1], settings)
        carried = gather_evidence([written], None)[1]
        self.given = None if carried is gates.ONE else posterior_of(carried, settings)

    @property
    def improper(self) -> set[Gate]:
        """The variables whose priors leave the marginal likelihood without a scale."""
        return _improper(self.whole) - (_improper(self.given) if self.given else set())

    def marginal(self) -> Marginal:
        """By the best route for each part."""
        if not self.given:
            with suppress(Declined):
                return Marginal(_exact_log_probability(self.whole), 0.0)
        log_evidence, error = self.whole.log_evidence(), self.whole.log_evidence_error()
        if self.given:
            log_evidence -= self.given.log_evidence()
            error = math.hypot(error, self.given.log_evidence_error())
        if error > _NOISY:
            runtime.warn(
                f"the log marginal likelihood has a standard error of {error:.2g}",
                "Raise provsql.rv_mc_samples, or fit with more samples.",
            )
        return Marginal(float(log_evidence), error)


def _exact_log_probability(posterior: Posterior) -> float:
    """Evidence made of comparisons has a probability, for which readouts have many exact rules."""
    event, request = posterior.evidence, posterior.request
    sampler = not request.settings.allows_exact
    if sampler or event.flags & (gates.OBSERVED | gates.FITTED):
        raise Declined("it holds observations, or a sampler is forced")
    if all(part.solved for part in posterior.parts):
        raise Declined("it is solved already")
    from provsql_py.readouts import views

    question = Question([event], posterior_of(gates.ONE, request.settings))
    log = float(np.sum(views.exactly(question, lambda view: view.chances(view.roots[0]))[0]))
    if not math.isfinite(log):
        raise Declined("inference will say why it is impossible")
    return log


def _improper(posterior: Posterior) -> set[Gate]:
    leaves = [leaf for part in posterior.parts for leaf in part.improper]
    return {take([leaf], row)[0] for leaf in leaves for row in range(width(leaf))}


def _described(variables: set[Gate]) -> str:
    name = min(name_of(leaf.identity) or "" for leaf in variables)
    return f'the variable "{name}"' if name else "an unnamed variable"


def log_evidence(evidence: Evidence) -> float:
    """With every constant, so it refuses an improper prior."""
    if improper := evidence.improper:
        raise InvalidArgument(
            f"{_described(improper)} has an improper flat() prior, "
            "so the marginal likelihood is undefined",
            hint="Give it a proper prior. A Bayes factor allows it if both models name it.",
        )
    return evidence.marginal().log_evidence


def comparable(evidences: Sequence[Evidence]) -> list[Marginal]:
    """Marginal likelihoods on one scale: an improper prior's constant must cancel among them."""
    counts = Counter(leaf for evidence in evidences for leaf in evidence.improper)
    uncancelled = {
        leaf
        for leaf, count in counts.items()
        if count < len(evidences) or name_of(leaf.identity) is None
    }
    if uncancelled:
        raise InvalidArgument(
            f"{_described(uncancelled)} has an improper flat() prior that is not the same named "
            "variable in every model, so the Bayes factor is undefined",
            hint="Give it a proper prior, or the same name and bounds in every model.",
        )
    return [evidence.marginal() for evidence in evidences]


def probabilities(marginals: Sequence[Marginal]) -> list[float]:
    """Of models that are equally probable beforehand."""
    from provsql_py.samplers.weights import normalise

    return normalise(np.array([marginal.log_evidence for marginal in marginals])).tolist()
