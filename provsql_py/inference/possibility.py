"""Telling evidence that is impossible from evidence that is only unlikely."""

import numpy as np

from provsql_py.errors import ImpossibleEvidence, InvalidArgument
from provsql_py.inference.solution import Report, Solution
from provsql_py.model.factors import impossible
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation, constant

_TRIES = (4, 64)


def constant_solution(model: Model) -> Solution:
    """The solution of terms that have no latent variable."""
    total = 0.0
    for term in model.terms:
        logs = np.broadcast_to(constant(term.log), term.rows)
        if not (logs > -np.inf).all():
            raise impossible(term.source, int(np.argmin(logs > -np.inf)))
        total += float((logs * term.weight.number).sum())
    solution = Solution()
    solution.report = Report(
        "closed_form", True, 0, model.observations, log_evidence=total, evidence_status="exact"
    )
    return solution


def seems_possible(model: Model) -> bool:
    """Whether a few draws of the prior include one that the evidence allows."""
    simulation = Simulation([model.log_likelihood()])
    rng = np.random.default_rng(0)
    try:
        return any((simulation.run(count, rng)[0] > -np.inf).any() for count in _TRIES)
    except InvalidArgument:  # an improper prior has no draws
        return False


def outside_support(model: Model) -> ImpossibleEvidence | None:
    """The error for a datum that its family cannot give, whatever the random parameters are."""
    for term in model.terms:
        log = term.log
        if log.op != "log_density" or log.args[0].op != "value":
            continue
        family, data = log.data, np.atleast_1d(log.args[0].number)
        if any(parameter.vector for parameter in family.parameters):
            continue
        low, high = family.support(*(p.number if p.op == "value" else np.nan for p in log.args[1:]))
        outside = (data < low) | (data > high) | (family.discrete & (data % 1 != 0))
        if outside.any():
            return impossible(term.source, int(outside.argmax()))
    return None
