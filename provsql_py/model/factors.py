"""Evidence as a list of factors, each counted once, and which of its leaves are fresh."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import COMPARISONS, NEGATED
from provsql_py.circuit.walking import is_random, take, walk
from provsql_py.errors import ImpossibleEvidence
from provsql_py.model.fingerprints import check_laws, fingerprints
from provsql_py.model.impossibility import impossible
from provsql_py.model.restating import restate
from provsql_py.model.variables import has_repeats, width
from provsql_py.runtime import poll, polling


class Factor(NamedTuple):
    """An event that holds, in every row if it has rows. `statistics` come from its plate."""

    event: Gate
    statistics: str = ""


def flatten(evidence: Gate) -> tuple[list[Factor], int]:
    """The factors of a conjunction, and how many NULL rows its aggregates skipped."""
    factors, skipped, seen = [], 0, set()
    stack = [Factor(evidence)]
    while stack:
        poll()
        factor = stack.pop()
        event = factor.event
        if event in seen:
            continue
        seen.add(event)
        op, args = event.op, event.args
        if (restated := restate(event)) is not None:
            stack += map(Factor, reversed(restated))
        elif op == "observe":
            factors.append(factor)
        elif op in ("times", "fitted"):
            stack += map(Factor, reversed(args))
        elif op == "plate" and event.data.op == "times" and args[0].op != "skipped":
            stack.append(Factor(args[0], event.data.statistics))
        elif op == "skipped" or (op == "plate" and args[0].op == "skipped"):
            count, rows = (args[0], 1) if op == "skipped" else (args[0].args[0], event.data.rows)
            skipped += int(np.broadcast_to(count.number, count.rows or rows).clip(0, 2**53).sum())
        elif op == "not" and args[0].op in COMPARISONS:
            stack.append(Factor(gates.make(NEGATED[args[0].op], *args[0].args)))
        elif op == "not" and args[0].op == "plus":
            stack += (Factor(gates.make("not", arg)) for arg in reversed(args[0].args))
        elif op == "eq" and "value" in (args[0].op, args[1].op):
            observation = _as_observation(event)
            (factors if observation is event else stack).append(Factor(observation))
        elif op == "zero":
            raise ImpossibleEvidence("the evidence is impossible: it holds a false condition")
        elif op != "one":
            factors.append(factor)
    return list(dict.fromkeys(factors)), skipped


def _as_observation(equality: Gate) -> Gate:
    x, datum = equality.args[:: 1 if equality.args[1].op == "value" else -1]
    if not x.continuous:
        return gates.intern("observe", (x, datum, gates.UNIT))
    if x.op == "rv":
        raise impossible(equality, hint="To observe a continuous variable, use observe or given.")
    return equality


class Usage:
    """Who refers to what among some factors. Building it checks each name for a single law."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        order = walk([factor.event for factor in factors], is_random)
        self.leaves = [gate for gate in order if gate.op == "rv"]
        self.shared = check_laws(self.leaves)
        self.uses = Counter([arg for gate in polling(order) for arg in gate.args])
        self.uses.update([factor.event for factor in factors])

    def is_private(self, gate: Gate, rows: int, uses: int = 1) -> bool:
        """Whether, in a factor of so many rows, each row of this gate has only those uses."""
        if gate.rows != rows or self.uses[gate] != uses:
            return False
        return gate.op != "rv" or not (gate in self.shared or has_repeats(gate))

    def has_fresh_leaf(self, event: Gate) -> bool:
        """Whether each row of a factor has a variable that no other row or factor has."""
        if event.args and event.args[0].op == "rv" and self.is_private(event.args[0], event.rows):
            return self.uses[event] == 1
        private = walk([event], lambda gate: self.is_private(gate, event.rows))
        return any(gate.op == "rv" for gate in private)


def without_repeats(factors: list[Factor], usage: Usage) -> list[Factor]:
    """Drop each row that an earlier row or factor already states. The same list if none does."""
    suspects = [factor for factor in polling(factors) if not usage.has_fresh_leaf(factor.event)]
    if not any(factor.event.rows for factor in suspects):
        return factors
    hashes = fingerprints([factor.event for factor in suspects])
    first = np.zeros(len(hashes), bool)
    first[np.unique(hashes, return_index=True)[1]] = True
    if first.all():
        return factors
    ends = np.cumsum([width(factor.event) for factor in suspects])
    keep = dict(zip(suspects, np.split(first, ends[:-1]), strict=True))
    kept = []
    for factor in factors:
        if factor not in keep or keep[factor].all():
            kept.append(factor)
        elif keep[factor].any():
            kept.append(Factor(take([factor.event], np.flatnonzero(keep[factor]))[0]))
    return list(dict.fromkeys(kept))
