"""Group-level variables whose prior is conjugate to all that is observed about them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from provsql_py import families, tape
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, leaves, outermost_leaves
from provsql_py.errors import Declined
from provsql_py.families import conjugacy
from provsql_py.inference import messages
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import Model
from provsql_py.model.substitution import Substitution
from provsql_py.model.variables import width

_PRIORS = {
    "beta": "beta",
    "gamma": "gamma",
    "exponential": "gamma",
    "inverse_gamma": "inverse_gamma",
}


def _beta_predictive(successes: Any, failures: Any, alpha: Any, beta: Any) -> Any:
    rises = tape.log_rising(alpha, successes) + tape.log_rising(beta, failures)
    return rises - tape.log_rising(alpha + beta, successes + failures)


def _gamma_predictive(count: Any, exposure: Any, shape: Any, rate: Any) -> Any:
    decay = shape * np.log1p(exposure / rate) + count * np.log(rate + exposure)
    return tape.log_rising(shape, count) - decay


def _guarded(predictive: Callable[..., Any], *args: Any) -> Any:
    return np.where((args[2] > 0) & (args[3] > 0), predictive(*args), -np.inf)


_PREDICTIVES = {"beta": partial(_guarded, _beta_predictive)}
_PREDICTIVES["gamma"] = _PREDICTIVES["inverse_gamma"] = partial(_guarded, _gamma_predictive)


class GroupRecovery:
    """Each variable becomes a leaf with its conjugate law, given its prior's parameters."""

    def __init__(self, pairs: Sequence[tuple[Gate, Gate]]) -> None:
        self._substitution = Substitution(pairs)

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        return self._substitution.apply(roots)


def collapse(model: Model) -> tuple[Model, GroupRecovery] | None:
    """The model with each such leaf's terms replaced by their predictive probability."""
    candidates = {
        number
        for number, leaf in enumerate(model.latents)
        if leaf.data.name in _PRIORS and any(map(is_random, leaf.args))
    }
    if not candidates:
        return None

    def owners(found: Sequence[Gate]) -> set[int]:
        positions = (model.index.find(leaf.identity) for leaf in found)
        return {owner for own in positions for owner, _, _ in model.index.locate(own)}  # type: ignore[arg-type]

    candidates -= owners(leaves([arg for leaf in model.latents for arg in leaf.args]))
    touched = [owners(outermost_leaves([term.log])) for term in model.terms]
    heard: dict[int, Any] = {}
    for term, found in zip(model.terms, touched, strict=True):
        if found & candidates:
            try:
                for number, message in _messages(model, term, candidates):
                    heard[number] = heard[number].merge(message) if number in heard else message
            except Declined:
                candidates -= found
    while mixed := [found for found in touched if found & candidates and found - candidates]:
        candidates.difference_update(*mixed)
    if not candidates:
        return None
    terms = [
        term for term, found in zip(model.terms, touched, strict=True) if not found & candidates
    ]
    pairs = []
    for number in sorted(candidates):
        term, posterior = _update(model.latents[number], heard[number])
        terms.append(term)
        pairs.append((model.latents[number], posterior))
    return Model(terms), GroupRecovery(pairs)


def _messages(model: Model, term: Term, candidates: set[int]) -> list[tuple[int, Any]]:
    slot = messages.random_slot(term)
    positions = np.broadcast_to(model.index.find(slot.leaf.identity), term.rows)  # type: ignore[arg-type]
    found = []
    for owner, places, rows in model.index.locate(positions):
        if owner not in candidates:
            raise Declined("a term mixes conjugate variables with others")
        leaf = model.latents[owner]
        part = term if len(places) == term.rows else term.take(places)
        own_slot = slot if part is term else messages.random_slot(part)
        prior = _PRIORS[leaf.data.name]
        found.append((owner, messages.message(part, own_slot, prior, rows, width(leaf))))
    return found


def _update(leaf: Gate, message: Any) -> tuple[Term, Gate]:
    """The term that is left of a leaf's observations, and its law given them."""
    prior = _PRIORS[leaf.data.name]
    parameters = leaf.args if len(leaf.args) == 2 else (gates.UNIT, *leaf.args)
    first, second, log_peak = message
    constant = log_peak - conjugacy.MESSAGES[prior].height(first, second)
    *sums, constant = (gates.value(c if leaf.rows else c[0]) for c in (first, second, constant))
    predictive = gates.intern("formula", (*sums, *parameters), _PREDICTIVES[prior])
    term = Term(gates.make("add", predictive, constant), gates.UNIT, width(leaf), gates.ONE)
    updated = [gates.make("add", *pair) for pair in zip(parameters, sums, strict=True)]
    return term, gates.leaf(families.get(prior), updated, leaf.identity)
