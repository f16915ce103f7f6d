"""Comparisons of random variables among row events, turned into inputs of their own."""

import itertools
import math
from collections.abc import Callable, Sequence

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import is_random, leaves, rewrite, walk
from provsql_py.errors import Declined
from provsql_py.lineage.inputs import Variable
from provsql_py.lineage.unfolding import has_rows
from provsql_py.model.fingerprints import check_laws
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import split_terms

_MOST_TOGETHER = 6


def foreign(roots: Sequence[Gate]) -> list[Gate]:
    """The largest gates that are random without depending on any row."""
    order = walk(roots, has_rows)
    if any(gate.op == "rv" for gate in order):
        raise Declined("the law of a random variable depends on rows")
    below = dict.fromkeys([*roots, *(arg for gate in order for arg in gate.args)])
    return [gate for gate in below if not has_rows(gate) and (gate.flags or gate.op == "skipped")]


def has_bound_rows(roots: Sequence[Gate], variables: Sequence[Variable]) -> bool:
    """Whether a row also stands there as the variable that it was bound to, as in a fit."""
    identities = {variable.identity for variable in variables}
    return any(leaf.identity in identities for leaf in leaves(roots))


def are_only_terms(roots: Sequence[Gate]) -> bool:
    """Whether no event under the roots depends on a random variable."""
    tainted = set(foreign(roots))
    for gate in walk(roots, has_rows):
        if not tainted.isdisjoint(gate.args):
            tainted.add(gate)
    return all(gate.kind != EVENT for gate in tainted)


def as_inputs(
    roots: Sequence[Gate], events: Sequence[Gate], log_probability: Callable[[Gate], float]
) -> tuple[list[Gate], list[Variable]]:
    """A few events that share a random variable become one block, with a row for each outcome."""
    if any(
        event.kind != EVENT or event.flags & (gates.OBSERVED | gates.FITTED) for event in events
    ):
        raise Declined("random variables are observed, or are added up with rows")
    check_laws(leaves(events))
    replaced: dict[Gate, Gate] = {event: gates.ONE for event in events if not is_random(event)}
    if any(event.op != "skipped" for event in replaced):
        raise Declined("a comparison of constants is outside a domain")
    variables = []
    terms = [Term(event, gates.UNIT, 1, event) for event in events if is_random(event)]
    for number, part in enumerate(split_terms(terms)):
        members = [term.source for term in part.terms]
        if len(members) > _MOST_TOGETHER:
            raise Declined("many comparisons share a random variable")
        *outcomes, never = itertools.product((True, False), repeat=len(members))
        chances = []
        for outcome in (*outcomes, never):
            signed = (
                e if holds else make("not", e) for e, holds in zip(members, outcome, strict=True)
            )
            logarithm = log_probability(make("times", *signed))
            if -math.inf < logarithm < -690 and outcome is not never:
                raise Declined("a comparison is too unlikely for a double")
            chances.append(math.exp(logarithm))
        rows = [
            gates.intern("input", (), None, f"#{number}.{place}") for place in range(len(outcomes))
        ]
        variables.append(Variable("", dict(zip(rows, chances, strict=False)), chances[-1]))
        for place, event in enumerate(members):
            replaced[event] = make(
                "plus", *(r for r, o in zip(rows, outcomes, strict=True) if o[place])
            )
    changed = rewrite(
        roots, lambda old, new: replaced.get(old, new), lambda g: has_rows(g) or g in replaced
    )
    return changed, variables
