"""When a moment may be taken from draws although their largest terms look heavy-tailed."""

from contextlib import suppress

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, walk
from provsql_py.errors import Declined
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question
from provsql_py.readouts import sampled, supports
from provsql_py.readouts.tallies import blockwise

_MOST_UNSEEN = 0.25  # of the moment: about the sampling error of one with so long a tail


def is_vouched_for(question: Question, gate: Gate, order: int) -> bool:
    """Whether this is one of the question's gates, and its range or its prior limits its tails."""
    if gate not in question.gates:
        return False
    target = question.targets[question.gates.index(gate)]
    if np.isfinite(supports.under(target, question.posterior)).all():
        return True
    is_root = target.op == "rv" and not (target.rows or any(map(is_random, target.args)))
    if is_root and _has_bounded_likelihood(question.posterior):
        with suppress(Declined):
            return _is_mostly_seen(target, sampled.sample(question, "", [gate]), order)
    return False


def _has_bounded_likelihood(posterior: Posterior) -> bool:
    """The posterior is then at most a multiple of the prior, and has every moment that it has."""
    found = walk([posterior.evidence], lambda gate: gate.flags & gates.OBSERVED)
    densities = (gate.args[0] for gate in found if gate.op == "observe" and gate.continuous)
    return all(map(_has_known_shape, densities)) and not any(p.improper for p in posterior.parts)


def _has_known_shape(leaf: Gate) -> bool:
    if leaf.op != "rv" or not (slots := leaf.data.location_scale):
        return False
    return not any(is_random(arg) for slot, arg in enumerate(leaf.args) if slot != slots[0])


def _is_mostly_seen(prior: Gate, drawn: sampled.Sample, order: int) -> bool:
    """About one draw's weight lies beyond each extreme draw, and falls off as the prior does."""
    values, weights, family = drawn.column(), drawn.weights, prior.data
    if family.name.startswith(families.TRUNCATED) or family.parameters[0].vector:
        return False
    mean, parameters = weights @ values, [arg.number for arg in prior.args]
    seen = weights @ blockwise(lambda x: np.abs(x - mean) ** order, values)
    beyond, unseen = families.get(families.TRUNCATED + family.name), 0.0
    for extreme, end in zip((values.min(), values.max()), family.support(*parameters), strict=True):
        if np.isinf(end):
            unseen += abs(
                beyond.moment(order, *parameters, *sorted((extreme, end))) - extreme**order
            )
    return bool(unseen * (weights @ weights) <= _MOST_UNSEEN * seen)
