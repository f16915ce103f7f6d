"""Replaces rows by Bernoulli and categorical variables, so that any readout and method applies."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import ONE, Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import rewrite, walk
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference.questions import lift_evidence
from provsql_py.inference.solution import Request
from provsql_py.lineage.atoms import has_bound_rows
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.inputs import Variable
from provsql_py.lineage.lowering import lower
from provsql_py.lineage.probability import Solver
from provsql_py.lineage.tables import Array
from provsql_py.lineage.unfolding import has_rows
from provsql_py.runtime import Settings

_MOST_TOGETHER = 4
_LEAST_CHANCE = 1e-280


def bind(roots: Sequence[Gate]) -> list[Gate]:
    """The roots with a variable for each row or block, under the probabilities of this moment."""
    return _replaced(*lower(roots), {})


def summarise(
    targets: Sequence[Gate], evidence: Gate, settings: Settings
) -> tuple[list[Gate], Gate]:
    """Like `bind`, but what depends on rows alone becomes one variable.

    Its law is exact, and then so are its quantiles and all else. The result serves one question:
    it no longer knows which rows it depends on.
    """
    roots, variables = lower([*targets, evidence])
    targets, evidence = lift_evidence(roots[:-1], roots[-1])
    roots = [*targets, evidence]
    summaries: dict[Gate, Gate] = {}
    is_forced = not settings.allows_exact
    if not (is_forced or has_bound_rows(roots, variables)):
        solver = Solver(Formulas(variables), Request(settings))
        pure = _pure(roots)
        for group in solver.formulas.components(pure):
            members = [pure[place] for place in group]
            if len(members) <= _MOST_TOGETHER and any(gate.op != "input" for gate in members):
                with suppress(Declined, InferenceFailed):
                    summaries.update(_summary(solver, members, evidence, f"#rows.{group[0]}"))
    *targets, evidence = _replaced(roots, variables, summaries)
    return targets, evidence


def _replaced(
    roots: Sequence[Gate], variables: Sequence[Variable], known: dict[Gate, Gate]
) -> list[Gate]:
    def needed(gate: Gate) -> bool:
        return bool(has_rows(gate)) and gate not in known

    used = set(walk(roots, needed))
    for identity, rows, none in variables:
        if used.isdisjoint(rows):
            continue
        if len(rows) == 1:
            known.update((row, laws.coin(gates.value(p), identity)) for row, p in rows.items())
        else:
            leaf = _categorical(
                np.arange(len(rows) + 1.0), np.array([none, *rows.values()]), identity
            )
            known.update((row, make("eq", leaf, gates.value(n))) for n, row in enumerate(rows, 1))
    return rewrite(roots, lambda old, new: known.get(old, new), has_rows)


def _categorical(outcomes: Array, weights: Array, identity: str) -> Gate:
    if len(outcomes) == 1:
        return gates.value(outcomes[0])
    parameters = gates.vector(weights / weights.sum()), gates.vector(outcomes)
    return gates.leaf(families.get("categorical"), parameters, identity)


def _pure(roots: Sequence[Gate]) -> list[Gate]:
    """The largest numbers and events that depend on rows and on nothing else."""
    mixed: dict[Gate, None] = {}
    for gate in walk(roots, has_rows):
        if gate.op in ("rv", "observe", "named", "vector", "fitted") or any(
            arg in mixed or (arg.flags and not has_rows(arg)) for arg in gate.args
        ):
            mixed[gate] = None
    below = dict.fromkeys([*roots, *(arg for gate in mixed for arg in gate.args)])
    return [gate for gate in below if has_rows(gate) and gate not in mixed]


def _summary(
    solver: Solver, members: list[Gate], evidence: Gate | None, identity: str
) -> dict[Gate, Gate]:
    first = members[0]
    if len(members) == 1 and first.kind == EVENT:
        true, false, error = solver.odds(first)
        if error > -math.inf or -math.inf < min(true, false) < math.log(_LEAST_CHANCE):
            raise Declined("a coin would not have this probability")
        coin = laws.coin(gates.value(math.exp(min(true, false))), identity)
        return {first: coin if true < false else make("not", coin)}
    try:
        values, weights, _ = solver.table(members)
    except Declined:
        parts = solver.tallies.parts(members)
        if len(members) > 1 or first.op != "add" or len(parts) == 1:
            raise
        tables = (solver.table(part) for part in parts)
        terms = (_categorical(v[:, 0], w, f"{identity}.{n}") for n, (v, w, _) in enumerate(tables))
        return {first: make("add", *terms)}
    summaries = {}
    if evidence and evidence in members:
        place = members.index(evidence)
        holds = values[:, place] == 1
        if weights[holds].sum() < _LEAST_CHANCE:
            raise Declined("the evidence is impossible, or too unlikely for a double")
        values, weights = np.delete(values[holds], place, axis=1), weights[holds]
        members, summaries = [gate for gate in members if gate is not evidence], {evidence: ONE}
    if not np.isfinite(values).all():
        raise Declined("a value is outside a domain")
    if len(members) == 1:
        numbers = [_categorical(values[:, 0], weights, identity)]
    else:
        outcome = _categorical(np.arange(1, len(weights) + 1, dtype=float), weights, identity)
        numbers = [make("element", gates.vector(column), outcome) for column in values.T]
    for gate, number in zip(members, numbers, strict=True):
        summaries[gate] = make("eq", number, gates.UNIT) if gate.kind == EVENT else number
    return summaries
