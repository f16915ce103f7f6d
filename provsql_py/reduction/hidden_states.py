"""Finite variables that are summed out: which they are, and what all ways of summing share."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from provsql_py import tape
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, leaves
from provsql_py.lowering.joint import Factor, Joint, Prior, computed, reach
from provsql_py.lowering.ranges import UNDEFINED, ranges
from provsql_py.lowering.regrouping import regroup_factors
from provsql_py.lowering.tracing import Tracing
from provsql_py.model.simulation import constant
from provsql_py.model.variables import Positions

MOST_STATES = 20_000
IMPOSSIBLE = -1e200  # a log weight of zero that can be subtracted from itself


class Hidden(NamedTuple):
    """The variables are numbered in order; `numbers` has each position's number, or -1."""

    priors: list[Prior]
    states: list[np.ndarray]  # for each prior
    numbers: Positions
    factors: list[Factor]  # all that involve them, their priors included
    others: list[Factor]

    @property
    def size(self) -> int:
        return int(self.numbers.max()) + 1


def _states(prior: Prior) -> np.ndarray | None:
    """Every value that some row of a prior may take."""
    family = prior.family
    if not family.discrete:
        return None
    if family.parameters[0].vector:
        outcomes = prior.parameters[1]
        if is_random(outcomes) or outcomes.rows:
            return None
        parts = [outcomes.number] if outcomes.op == "array" else map(constant, outcomes.args)
        return np.unique(np.concatenate(list(parts)))
    low, high = family.support(*laws.literals(prior.parameters))
    low, high = np.min(low), np.max(high)
    return np.arange(low, high + 1) if 0 <= high - low < MOST_STATES else None


def find_hidden(joint: Joint) -> Hidden | None:
    """The finite variables on which no other kind of variable's law depends."""
    if not any(prior.family.discrete for prior in joint.priors):
        return None
    needed = np.zeros(joint.model.index.size, bool)
    found = []
    for prior in reversed(joint.priors):
        states = None if needed[prior.positions].any() else _states(prior)
        if states is None:
            needed[reach([*prior.parameters, prior.low, prior.high])] = True
        else:
            found.append((prior, states))
    if not found:
        return None
    priors, states_of = map(list, zip(*reversed(found), strict=True))
    positions = np.concatenate([prior.positions for prior in priors])
    numbers = np.full(len(needed), -1)
    numbers[positions] = np.arange(len(positions))
    involved = [prior.factor for prior in priors]
    others: list[Factor] = []
    for factor in joint.factors:
        (involved if (numbers[reach([factor.log])] >= 0).any() else others).append(factor)
    return Hidden(priors, states_of, numbers, regroup_factors(involved), others)


class Summed:
    """An `Integral` over a table of log potentials, which `tabulate` fills from the `inputs`."""

    def __init__(self, joint: Joint, hidden: Hidden, parts: Sequence[Factor]) -> None:
        self.joint, self.hidden, self.parts = joint, hidden, parts
        self.inputs = [part.log for part in parts]

    def tabulate(self, logs: Sequence[Any]) -> Any:
        """The table, from each part's weighted rows."""
        raise NotImplementedError

    def log_total(self, table: Any) -> Any:
        """The log of the sum over all states."""
        raise NotImplementedError

    def _table(self, logs: Sequence[Any]) -> Any:
        pairs = zip(logs, self.parts, strict=True)
        return self.tabulate(
            [log * part.weight.number + np.zeros(part.rows) for log, part in pairs]
        )

    def trace(self, tracing: Tracing) -> Any:
        """A state in which a row has no value is impossible, and must not spoil the others."""
        written = self.joint.with_leaves(self.inputs)
        known = ranges(written)
        with np.errstate(all="ignore"):
            logs = [
                np.where(np.isnan(log), -np.inf, log) if known[gate] is UNDEFINED else log
                for gate, log in zip(written, tracing.values(self.inputs), strict=True)
            ]
            return self.log_total(self._table(logs))

    @cached_property
    def _program(self) -> tape.Batched:
        cuts = np.cumsum([0, *(part.rows for part in self.parts)])
        point = tape.parameters(tape.Graph(int(cuts[-1])))
        return tape.Batched([self._table(list(map(point.__getitem__, map(slice, cuts, cuts[1:]))))])

    def of_table(self, function: Any, size: int, extra: Sequence[Gate] = ()) -> Gate:
        """The vector gate of a function of the tables (draws, entries) and some further gates."""
        inputs = self.joint.with_leaves(self.inputs)

        def evaluate(*arrays: np.ndarray) -> np.ndarray:
            count = max(map(len, arrays))
            logs = [
                np.broadcast_to(a, (count, p.rows))
                for a, p in zip(arrays, self.parts, strict=False)
            ]
            table = self._program(np.fmax(np.hstack(logs), IMPOSSIBLE))[0]
            with np.errstate(all="ignore"):
                return function(table, *arrays[len(logs) :])

        if any(map(is_random, [*inputs, *extra])):
            return computed(evaluate, [*inputs, *extra], size)
        values = evaluate(*(constant(gate)[None] for gate in inputs))[0]
        return gates.vector(values)

    def mentioned(self, roots: Sequence[Gate]) -> dict[Gate, Positions]:
        """The leaves under the roots that hold hidden variables, with each row's number or -1."""
        found = {}
        for leaf in leaves(roots):
            if (positions := self.joint.model.index.find(leaf.identity)) is not None:
                numbers = np.where(positions < 0, -1, self.hidden.numbers[positions])
                if numbers.max() >= 0:
                    found[leaf] = numbers
        return found


def log_sum(values: Any) -> Any:
    """The log of the sum of the exponentials of a traced vector."""
    while (size := values.size) > 1:
        half = size // 2
        paired = np.logaddexp(values[:half], values[half : 2 * half])
        values = tape.concatenate([paired, values[size - 1 :]]) if size % 2 else paired
    return values


def chances(logs: np.ndarray, axis: int) -> np.ndarray:
    """Log weights as probabilities along an axis."""
    weights = np.exp(logs - logs.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)
