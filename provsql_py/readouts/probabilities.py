"""Probabilities, with the steps that keep a rare event from being estimated as impossible."""

import math
from contextlib import suppress

import numpy as np

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT, ORDERINGS
from provsql_py.circuit.walking import walk
from provsql_py.circuit.writing import sketch
from provsql_py.errors import Declined, ImpossibleEvidence, InferenceFailed, Unsupported
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question, posterior_of
from provsql_py.model.simulation import Simulation
from provsql_py.readouts import elimination, sampled, supports, views
from provsql_py.readouts.laws.numbers import Real, Tails, log_complement, quietly
from provsql_py.readouts.rare import ENOUGH_HITS, SETTLED, accepts, warn_beyond_the_nodes
from provsql_py.readouts.rules import domains
from provsql_py.readouts.rules.frames import Frame
from provsql_py.runtime import Settings, poll, polling

_MORE_NUMBERS = 3e7  # that further draws for a rare event may take
_MOST_TIES = 0.005
_LARGEST_ERROR = 0.2  # of a sampled log probability


@quietly
def chances(question: Question, event: Gate, *, rough: bool = True) -> tuple[float, float]:
    """log P(event) and log P(not event). If `rough`, only the probabilities need be close."""
    if event.continuous:
        raise Unsupported(
            "an observation of a continuous variable is a density, so it has no probability",
            hint="evidence and log_evidence give the density. Or compare with an interval instead.",
        )
    holds, fails = (float(np.sum(log)) + 0.0 for log in _chances(question, event, rough))
    return holds, fails


def _chances(question: Question, event: Gate, rough: bool) -> Tails:
    try:
        tails = views.exactly(question, _rule, [event])
        if rough or not question.sampled or np.min(tails[0]) > -math.inf:
            return tails
        reason = "the event holds at no node, but may hold beyond them"
    except Declined as declined:
        reason = declined.reason
    with suppress(Declined):
        return elimination.chances(question, event)
    truth = supports.certain(question, event)
    if truth is not None and _draws_agree(question, event, truth):
        return (0.0, -math.inf) if truth else (-math.inf, 0.0)
    if question.condition is not gates.ONE:
        raise Declined(reason)
    exact_settings = question.settings._replace(rv_mc_samples=0)
    with suppress(Declined):
        if rough and views.is_quadrature(question):
            return _beyond_the_nodes(question, event, exact_settings)
    if not views.may_sample(question):
        with suppress(Declined):
            return _as_evidence(question, event, exact_settings, True)
    tails, hits = _estimate(question, event, reason)
    if hits >= ENOUGH_HITS or (rough and question.sampled and accepts(question.posterior, hits)):
        return tails
    rare = bool(tails[0] < tails[1])
    if question.settings.inference_method == "auto":
        with suppress(Declined):
            return _as_evidence(question, event, exact_settings, rare)
    if all(solution.report.exact for solution in question.sampled):
        tails, hits = _from_more_draws(question, event, rare)
    elif question.settings.inference_method == "auto":
        with suppress(Declined):
            return _as_evidence(question, event, question.settings, rare)
    if hits == 0:
        raise InferenceFailed(
            f"no draw {'satisfies' if rare else 'contradicts'} {sketch(event)}, so its probability "
            f"is too close to {int(not rare)} to estimate, and no exact route applies ({reason})",
            hint="Raise provsql.rv_mc_samples.",
        )
    if hits < ENOUGH_HITS / 5:
        runtime.warn(
            f"a probability rests on about {hits:.0f} of the draws, so it is only a rough estimate",
            "Raise provsql.rv_mc_samples.",
        )
    return tails


def _draws_agree(question: Question, event: Gate, truth: bool) -> bool:
    """Ranges speak only of finite values. Where there may be others, draws show them or raise."""
    with suppress(Declined):
        if not domains.may_fail([event], Frame.over([event])):
            return True
    count = min(Settings().rv_mc_samples, _MORE_NUMBERS / Simulation([event], question.drawn).cost)
    (draws,) = question.simulate("the event may have no value", [event], math.ceil(count)).values
    return bool(np.all(draws == truth))


def _rule(view: views.View) -> Tails:
    tails = view.chances(view.roots[0])
    if np.isnan(tails[0] + tails[1]).any():
        raise Declined("an argument can be outside its function's domain")
    return tails


def _beyond_the_nodes(question: Question, event: Gate, settings: Settings) -> Tails:
    """An event that is all but settled at every node, though its far tail is not resolved."""
    holds, fails = views.within(views.nodes_view(question, [event], checked=False), _rule)
    if not -math.inf < min(holds, fails) < math.log(SETTLED):
        raise Declined("the event is uncertain at some node")
    if holds < fails:
        with suppress(Declined):
            return _as_evidence(question, event, settings, True)
        warn_beyond_the_nodes()
    return holds, fails


def _estimate(question: Question, event: Gate, reason: str) -> tuple[Tails, float]:
    """From the posterior's draws, with the effective number of them on the rarer side."""
    if question.sampled:
        counts = []

        def count(values: Real) -> None:
            counts.append(_effective(view.weights * values[:, 0]))

        with suppress(Declined):
            view = views.PointsView([event], question.points(reason), count)
            return views.within(view, _rule), min(counts, default=math.inf)
    drawn = sampled.sample(question, reason, [event, *_ties(event)])
    if any(drawn.weights @ ties > _MOST_TIES for ties in drawn.values[1:]):
        raise InferenceFailed(
            "two continuous variables are equal in many draws, because they lie within rounding "
            "error of an end of their range, so draws cannot compare them"
        )
    sides = [drawn.weights * (drawn.column() == truth) for truth in polling((1, 0))]
    return _logs(*map(np.sum, sides)), min(map(_effective, sides))


def _ties(event: Gate) -> list[Gate]:
    """Events of probability zero that would spoil a comparison of two leaves."""
    return [
        make("eq", *gate.args)
        for gate in walk([event], lambda gate: gate.kind == EVENT and not gate.rows)
        if gate.op in ORDERINGS
        and len({side for side in gate.args if side.op == "rv" and side.continuous}) == 2
    ]


def _effective(weights: Real) -> float:
    poll()
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def _logs(holds: float, fails: float) -> Tails:
    return np.log(holds / (holds + fails)), np.log(fails / (holds + fails))


def _from_more_draws(question: Question, event: Gate, rare: bool) -> tuple[Tails, float]:
    cost = Simulation([event], question.drawn).cost + 100 * len(question.drawn)
    least, rng = question.settings.rv_mc_samples, question.posterior.request.rng(2)
    most, total, hits = max(least, _MORE_NUMBERS / cost), 0, 0
    while total < most and hits < 4 * ENOUGH_HITS:
        count = int(min(max(3 * total, least), 1e6, most - total + 1))
        values = question.simulate("", [event], count, rng).values[0]
        total, hits = total + count, hits + int(np.sum(values == rare))
    return _logs(hits, total - hits)[:: 1 if rare else -1], hits


def _as_evidence(question: Question, event: Gate, settings: Settings, holds: bool) -> Tails:
    """P(e | ev) = Z(ev & e) / Z(ev), for the event or, unless it `holds`, for its complement."""
    evidence, whole = gates.ONE, (0.0, 0.0)
    if question.sampled:
        if [event] != question.gates:
            raise Declined("the event is not the question's own")
        evidence, (event,) = question.posterior.evidence, question.targets
        whole = _log_total(question.posterior)
    if any(
        gate.op == "fitted" for gate in walk([evidence], lambda gate: gate.flags & gates.FITTED)
    ):
        raise Declined("the posterior is a stored fit")
    try:
        both = make("times", evidence, event if holds else make("not", event))
        part = _log_total(posterior_of(both, settings))
    except ImpossibleEvidence:
        part = -math.inf, 0.0
    except (InferenceFailed, Unsupported) as failure:
        raise Declined(failure.message) from None
    log = min(part[0] - whole[0], 0.0)
    # The complement of a probability near 1 would be all error.
    error = math.hypot(part[1], whole[1])
    if error > _LARGEST_ERROR * min(1.0, -math.expm1(log)):
        raise Declined("the marginal likelihoods are not precise enough")
    return (log, log_complement(log)) if holds else (log_complement(log), log)


def _log_total(posterior: Posterior) -> tuple[float, float]:
    """The log marginal likelihood and its error. An improper prior cancels in the ratio."""
    reports = [part.measured for part in posterior.parts]
    if any(report.log_evidence is None for report in reports):
        raise Declined("a method gives no marginal likelihood")
    errors = (report.log_evidence_se or 0.0 for report in reports)
    return sum(report.log_evidence or 0.0 for report in reports), math.hypot(1e-14, *errors)
