"""Probabilities and means of what depends on uncertain rows. Each may decline.

Whatever is declined goes through `binding` to the general methods.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from provsql_py.circuit.gates import CONDITIONED, ONE, Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.errors import Declined, ImpossibleEvidence, InferenceFailed
from provsql_py.inference.questions import lift_evidence
from provsql_py.inference.solution import Report, Request
from provsql_py.lineage import atoms, safe_plans
from provsql_py.lineage.expectation import Expectation
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.lowering import lower
from provsql_py.lineage.odds import Odds, log_sum
from provsql_py.lineage.probability import METHODS, Solver
from provsql_py.runtime import Settings

_WORST_ERROR = math.log(0.2)  # relative to the answer
_UNDERFLOW = math.log(1e-280)


class Outside(NamedTuple):
    """Exact answers about random variables that depend on no row."""

    log_probability: Callable[[Gate], float]
    mean: Callable[[Gate], float]


def log_probability(
    event: Gate, evidence: Gate, settings: Settings, outside: Outside, may_underflow: bool
) -> float:
    """ln P(event | evidence). With `may_underflow`, a tiny answer need have no correct digit."""
    if evidence is ONE and settings.allows_exact:
        with suppress(Declined):
            return math.log(safe_plans.probability(event.args[0] if event.op == "delta" else event))
    solver, event, evidence = _prepared(event, evidence, settings, outside)
    given = _possible(solver, evidence)
    both = solver.odds(make("times", event, evidence))
    if not (may_underflow and max(both.true, both.error) - given.true < _UNDERFLOW):
        _require_accurate(solver, both)
    if solver.draws and evidence is not ONE and both.true > given.true - 0.1:
        other = solver.odds(make("times", make("not", event), evidence))
        return both.true - log_sum([both.true, other.true])
    return min(both.true - given.true, 0.0)


def mean(target: Gate, evidence: Gate, settings: Settings, outside: Outside) -> float:
    """E[target | evidence], or NaN for an aggregate that is NULL in every such world."""
    if target.kind == EVENT:
        return math.exp(log_probability(target, evidence, settings, outside, True))
    solver, formula, given = _prepared(target, evidence, settings, outside)
    try:
        _possible(solver, given)
    except ImpossibleEvidence:
        if target.flags & CONDITIONED:
            raise
        report(evidence, settings, outside)  # which raises if the fault is the evidence's
        return math.nan
    return Expectation(solver, given, outside.mean).of(formula)


def report(evidence: Gate, settings: Settings, outside: Outside) -> Report:
    """How the probability of an evidence is found."""
    solver, evidence, given = _prepared(evidence, ONE, settings, outside)
    whole = make("times", evidence, given)
    found, earlier = _possible(solver, whole), solver.odds(given)
    error = math.exp(found.error - found.true) if solver.draws else None
    return Report(
        max(solver.methods, key=METHODS.index),
        not solver.draws,
        len(solver.formulas.variables(whole)),
        1,
        draws=solver.draws or None,
        ess=error**-2 if error else None,
        log_evidence=found.true - earlier.true,
        log_evidence_se=error,
        evidence_status="estimate" if solver.draws else "exact",
        reason="; ".join(solver.reasons) or None,
    )


def _prepared(
    target: Gate, evidence: Gate, settings: Settings, outside: Outside
) -> tuple[Solver, Gate, Gate]:
    """Formulas over inputs alone, but for random variables that a numeric target adds up."""
    if not settings.allows_exact:
        raise Declined("another method is forced")
    (target, evidence), variables = lower([target, evidence])
    (target,), evidence = lift_evidence([target], evidence)
    others = atoms.foreign([target, evidence])
    if atoms.has_bound_rows(others, variables):
        raise Declined("a random variable is one of the rows")
    if any(gate.kind == EVENT for gate in others):
        (target, evidence), more = atoms.as_inputs(
            [target, evidence], others, outside.log_probability
        )
        variables += more
    elif others and (target.kind == EVENT or not atoms.are_only_terms([target, evidence])):
        raise Declined("random variables are compared with aggregates")
    return Solver(Formulas(variables), Request(settings)), target, evidence


def _possible(solver: Solver, evidence: Gate) -> Odds:
    found = solver.odds(evidence)
    if found.true == found.error == -math.inf:
        raise ImpossibleEvidence(
            "the evidence is impossible: it holds in no possible world of its rows",
            hint="avg, min and max are conditioned on there being a row to take them over.",
        )
    _require_accurate(solver, found)
    return found


def _require_accurate(solver: Solver, found: Odds) -> None:
    if found.error > found.true + _WORST_ERROR:
        if not solver.draws:
            raise InferenceFailed(
                "the event is too unlikely for the law of its aggregate to hold it"
            )
        raise InferenceFailed(
            f"the event is too rare for {solver.draws:,} draws, and no exact route applies "
            f"({'; '.join(solver.reasons)})",
            hint="Raise provsql.rv_mc_samples, or set it to 0 to let exact methods work longer.",
        )
