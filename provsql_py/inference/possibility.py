"""Telling evidence that is impossible from evidence that is only unlikely."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from provsql_py.circuit import laws
from provsql_py.circuit.gates import Gate
from provsql_py.errors import ImpossibleEvidence, InvalidArgument
from provsql_py.inference.solution import Report, Solution
from provsql_py.lowering.ranges import ranges
from provsql_py.model.impossibility import impossible
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation, constant

if TYPE_CHECKING:
    from provsql_py.families.base import Family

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
    """The error for a datum or an interval that its family cannot give, whatever the latents are."""
    for term in model.terms:
        log = term.log
        count = {"log_density": 1, "log_interval": 2}.get(log.op)
        if not count or any(end.op != "value" for end in log.args[:count]):
            continue
        family = log.data
        if any(parameter.vector for parameter in family.parameters):
            continue
        first, last = (np.atleast_1d(end.number) for end in (log.args[0], log.args[count - 1]))
        low, high = _widest_support(family, log.args[count:])
        if family.discrete:
            first, last = np.ceil(first), np.floor(last)
        outside = (last < low) | (first > high) | (first > last)
        if count == 2 and not family.discrete:
            outside |= (last == low) | (first == high) | (first == last)
        if outside.any():
            return impossible(term.source, int(outside.argmax()))
    return None


def _widest_support(family: "Family", parameters: Sequence[Gate]) -> tuple[Any, Any]:
    """Each end of a support is monotone in each parameter, so their ranges' corners bound it."""
    low, high = family.support(*laws.literals(parameters))
    if not (np.isnan(low).any() or np.isnan(high).any()):
        return low, high
    known = ranges(parameters)
    corners = product(*([p.number] if p.op == "value" else known[p] for p in parameters))
    with np.errstate(invalid="ignore"):
        lows, highs = zip(*(family.support(*corner) for corner in corners), strict=True)
    return reduce(np.minimum, lows), reduce(np.maximum, highs)
