"""The Dirichlet-categorical rule.

A Dirichlet is gamma variables over their sum. Only their shares can be seen, so adding each
outcome's count to its gamma's shape gives the posterior.
"""

from typing import Any

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.families import conjugacy
from provsql_py.inference.messages import data_of
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import Model
from provsql_py.model.variables import width


def update(model: Model) -> tuple[list[tuple[Gate, Gate]], list[tuple[Any, Any]]]:
    """Each gamma with its new law, and each Dirichlet's log evidence and observations."""
    parts = [_gammas(term) for term in model.terms]
    index = model.index
    shapes = np.concatenate([np.broadcast_to(g.args[0].number, width(g)) for g in model.latents])
    log_evidences, observations = np.zeros(index.size), np.zeros(index.size)
    rule = conjugacy.rule("categorical", 0, "dirichlet")
    for term, gammas in zip(model.terms, parts, strict=True):
        positions = np.stack([index.positions(gamma) for gamma in gammas], axis=-1)
        _, firsts, groups = np.unique(positions[:, 0], return_index=True, return_inverse=True)
        groups, positions = np.broadcast_to(groups, term.rows), positions[firsts]
        outcomes = term.log.args[2]
        literals = None, laws.entries_of(outcomes)
        message = rule.message(
            data_of(term), term.weight.number, literals, 1.0, 0.0, 1.0, groups, len(firsts)
        )
        (shapes[positions],), log_predictive = message.update(shapes[positions])
        log_evidences[positions[:, 0]] += log_predictive
        observations[positions[:, 0]] += term.observations_by(groups)
    pairs = []
    for leaf, start in zip(model.latents, index.starts, strict=False):
        shape = gates.value(shapes[start : start + leaf.rows] if leaf.rows else shapes[start])
        pairs.append((leaf, gates.leaf(leaf.data, (shape, gates.UNIT), leaf.identity)))
    seen = observations > 0
    return pairs, [(log_evidences[seen], observations[seen])]


def _gammas(term: Term) -> tuple[Gate, ...]:
    """The gammas of a categorical observation whose probabilities are one whole Dirichlet."""
    log = term.log
    if log.op == "log_density" and log.data.name == "categorical" and log.args[0].op == "value":
        _, shares, outcomes = log.args
        total = shares.args[0].args[-1] if shares.args and shares.args[0].op == "div" else None
        if (
            total
            and not (outcomes.rows or outcomes.flags & gates.RANDOM)
            and [share.args for share in shares.args] == [(gamma, total) for gamma in total.args]
            and all(is_hidden(gamma) and gamma.args[0].op == "value" for gamma in total.args)
        ):
            return total.args
    raise Declined("the probabilities of an observed categorical are not one literal Dirichlet")


def is_hidden(gamma: Gate) -> bool:
    if gamma.op != "rv":
        return False
    return (gamma.identity.patterns[0] if gamma.rows else gamma.identity)[:2] in ("##", "#@")
