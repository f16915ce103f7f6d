"""Closed-form posteriors for any number of independent latent variables with literal priors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ORDERINGS
from provsql_py.circuit.walking import is_random, leaves, rewrite
from provsql_py.errors import Declined
from provsql_py.families._arrays import everywhere
from provsql_py.inference import messages
from provsql_py.inference.solution import Report, Request, Solution
from provsql_py.model.censoring import bounds
from provsql_py.model.impossibility import impossible
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import Model
from provsql_py.model.substitution import Substitution
from provsql_py.model.variables import Positions, has_repeats, may_hold

if TYPE_CHECKING:
    from provsql_py.families.base import Family

_SMALL_BYTES = 2**14


class ClosedForm(Solution):
    """Each leaf gets a new law. Per leaf, `tallies` has its rows' log evidence and observations."""

    def __init__(self, pairs: list[tuple[Gate, Gate]], tallies: list[tuple[Any, Any]]) -> None:
        self._substitution = Substitution(pairs)
        self._tallies = tallies
        latents = observations = 0
        total = 0.0
        for log_evidence, count in tallies:
            many = isinstance(log_evidence, np.ndarray)
            latents += len(log_evidence) if many else 1
            total += log_evidence.sum() if many else log_evidence
            observations += count.sum() if many else count
        self.report = _report(latents, observations, total)

    def reports(self) -> list[Report]:
        return [
            _report(len(self._substitution.pairs) // len(self._tallies), count, log_evidence)
            for tally in self._tallies
            for log_evidence, count in zip(*(np.atleast_1d(t).tolist() for t in tally), strict=True)
        ]

    def rewrite(self, roots: Sequence[Gate]) -> list[Gate]:
        return self._substitution.apply(roots)


def _report(latents: int, observations: float, log_evidence: float) -> Report:
    return Report(
        "conjugate",
        True,
        latents,
        int(observations),
        log_evidence=float(log_evidence),
        evidence_status="exact",
    )


class Belief:
    """One leaf's prior, and what the terms so far say about each of its rows."""

    def __init__(self, leaf: Gate) -> None:
        if any(arg.op != "value" for arg in leaf.args):
            raise Declined(f"the prior {leaf.data.name} has a random parameter")
        self.leaf = leaf
        family, parameters = leaf.data, [arg.number for arg in leaf.args]
        self.limits: list[Any] = []
        if family.name.startswith(families.TRUNCATED):
            family, parameters, self.limits = family.base, parameters[:-2], parameters[-2:]
        self.prior, self.parameters = family.canonical(*parameters)
        self.message: Any = None
        self.observations: Any = 0
        self.conditions: list[Gate] = []
        self.ends: Any = None  # the bounds that the conditions set

    def add(self, message: Any, observations: Any) -> None:
        self.message = message if self.message is None else self.message.merge(message)
        self.observations = self.observations + observations

    def restrict(self, condition: Gate, rows: Positions, low: Any, high: Any) -> None:
        """Bound the variables of some rows, which may repeat."""
        if self.ends is None:
            self.ends = np.repeat([[-np.inf], [np.inf]], self.leaf.rows or 1, axis=1)
        np.maximum.at(self.ends[0], rows, low)
        np.minimum.at(self.ends[1], rows, high)
        self.conditions.append(condition)

    def posterior(self) -> tuple[Gate, Any]:
        """The leaf with its new law, and the log evidence of each row."""
        if self.message is None:
            raise Declined(f"no observation bears on a {self.leaf.data.name} variable")
        family, identity = families.get(self.prior), self.leaf.identity
        parameters, log_evidence = self.message.update(*self.parameters)
        literals = list(map(gates.value, parameters))
        if not (self.limits or self.conditions):
            return gates.leaf(family, literals, identity), log_evidence
        low, high = -np.inf, np.inf
        if self.conditions:
            low, high = self.ends if self.leaf.rows else self.ends[:, 0]
        if self.limits:
            log_evidence = log_evidence - family.log_interval(*self.limits, *self.parameters)
            low, high = np.maximum(low, self.limits[0]), np.minimum(high, self.limits[1])
        log_evidence = log_evidence + family.log_interval(low, high, *parameters)
        if np.min(log_evidence) == -np.inf:
            if any(gate.rows for gate in (self.leaf, *self.conditions)) and self.conditions:
                raise Declined("the bounds leave a variable no probability")
            raise impossible(gates.make("times", *self.conditions or [self.leaf]))
        ends = gates.value(low), gates.value(high)
        return laws.truncated(family, literals, *ends, identity), log_evidence


def solve(model: Model, request: Request) -> Solution:
    """Fold every term into its latent variable's prior."""
    if model.terms[0].log.op == "log_density" and model.terms[0].log.data.name == "categorical":
        from provsql_py.inference import dirichlet

        return ClosedForm(*dirichlet.update(model))
    beliefs = {leaf: Belief(leaf) for leaf in model.latents}
    for term in model.terms:
        if condition := term.condition:
            _restrict(beliefs, model, condition)
            continue
        slot = messages.random_slot(term)
        if (belief := beliefs.get(slot.leaf)) and not slot.leaf.rows:
            belief.add(messages.message(term, slot, belief.prior), term.observations)
        else:
            _add_by_group(beliefs, model, term, slot)
    posteriors = [belief.posterior() for belief in beliefs.values()]
    return ClosedForm(
        [(leaf, law) for leaf, (law, _) in zip(beliefs, posteriors, strict=True)],
        [(log, b.observations) for b, (_, log) in zip(beliefs.values(), posteriors, strict=True)],
    )


def _restrict(beliefs: dict[Gate, Belief], model: Model, condition: Gate) -> None:
    sides = [side for side in condition.args if side.op != "value"]
    if condition.op not in ORDERINGS or len(sides) != 1 or sides[0].op != "rv":
        raise Declined("a condition is not a literal bound on one variable")
    columns = (
        model.index.positions(sides[0]),
        *(end.number for end in bounds(sides[0], [condition])),
    )
    positions, low, high = np.broadcast_arrays(*columns)
    for owner, places, rows in model.index.locate(positions):
        beliefs[model.latents[owner]].restrict(condition, rows, low[places], high[places])


def _add_by_group(
    beliefs: dict[Gate, Belief], model: Model, term: Term, slot: messages.Slot
) -> None:
    positions = model.index.positions(slot.leaf)
    for owner, places, rows in model.index.locate(np.broadcast_to(positions, term.rows)):
        belief = beliefs[model.latents[owner]]
        part = term if len(places) == term.rows else term.take(places)
        own_slot = slot if part is term else messages.random_slot(part)
        if size := belief.leaf.rows:
            message = messages.message(part, own_slot, belief.prior, rows, size)
            belief.add(message, part.observations_by(rows, size))
        else:
            belief.add(messages.message(part, own_slot, belief.prior), part.observations)


def shortcut(target: Gate, evidence: Gate) -> Gate | None:
    """The target with its posterior law, given one observation of a variable, or one plate of them.

    A GROUP BY asks this once per group, and building a `Posterior` would take most of its time.
    """
    if evidence.op == "times" and len(evidence.args) == 2 and evidence.args[1].op == "skipped":
        evidence = evidence.args[0]
    observation, statistics = evidence, ""
    if evidence.op == "plate" and evidence.data.op == "times":
        observation, statistics = evidence.args[0], evidence.data.statistics
    if observation.op != "observe" or target.flags != gates.RANDOM or target.weight > _SMALL_BYTES:
        return None
    leaf, datum, weight = observation.args
    if leaf.op != "rv" or leaf.rows != observation.rows or weight is not gates.UNIT:
        return None
    variables = _variables(target)
    if not variables or has_repeats(leaf):
        return None
    for variable in variables:
        if may_hold(leaf.identity, variable.identity):
            return None
    size = observation.weight
    if statistics:  # which stand for the data, so the cache need not hold those
        datum, size = gates.UNIT, sum([arg.weight for arg in leaf.args])
    update = _updated if size > _SMALL_BYTES else _remembered
    found = update(variables, leaf.data, leaf.args, datum, leaf.rows or 1, statistics)
    if found is None or found[0] is target:
        return found and found[1]
    return rewrite([target], lambda old, new: found[1] if old is found[0] else new, is_random)[0]


@lru_cache(maxsize=8)
def _variables(target: Gate) -> tuple[Gate, ...]:
    """Its leaves, unless two of them have one identity."""
    found = leaves([target])
    return tuple(found) if len({leaf.identity for leaf in found}) == len(found) else ()


def _updated(
    variables: tuple[Gate, ...],
    family: "Family",
    args: tuple[Gate, ...],
    datum: Gate,
    rows: int,
    statistics: str,
) -> tuple[Gate, Gate] | None:
    """The one of the variables on which a sample bears, and the same with its new law."""
    term = Term(laws.log_density(family, datum, args), gates.UNIT, rows, gates.ONE, statistics)
    try:
        slot = messages.random_slot(term)
        if slot.leaf not in variables or not everywhere(slot.scale != 0):  # a spread may be zero
            return None
        belief = Belief(slot.leaf)
        belief.message = messages.message(term, slot, belief.prior)
    except Declined:
        return None
    if belief.limits:
        return slot.leaf, belief.posterior()[0]
    parameters = list(map(gates.value, belief.message.posterior(*belief.parameters)))
    return slot.leaf, gates.leaf(families.get(belief.prior), parameters, slot.leaf.identity)


# For several readouts of each group, and for small groups of counts, whose data often repeat.
_remembered = lru_cache(maxsize=64)(_updated)
