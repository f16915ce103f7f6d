"""The gates of a joint density, evaluated on the tape."""

from collections.abc import Sequence
from functools import reduce
from math import inf
from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ARITHMETIC, COMPARISONS, VECTOR
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.lowering import densities
from provsql_py.lowering.densities import is_traced
from provsql_py.lowering.joint import Factor, Traceable, positions_of
from provsql_py.model.evaluation import compute
from provsql_py.model.variables import Positions, width
from provsql_py.tape.tracer import Tracer, size_of

_MOST_CHOICES = 64


class Tracing:
    """Values of gates. A vector with a traced entry is a list; an event is 0 or 1."""

    def __init__(self, size: int) -> None:
        self._blocks: list[Any] = []
        self._owners = np.full(size, -1)
        self._rows = np.zeros(size, np.int64)
        self._known: dict[Gate, Any] = {}

    def assign(self, positions: Positions, values: Any) -> None:
        """Give some variables their values."""
        self._owners[positions] = len(self._blocks)
        self._rows[positions] = np.arange(len(positions))
        self._blocks.append(values)

    def has(self, positions: Positions) -> np.ndarray:
        """Which of some variables have their values."""
        return self._owners[positions] >= 0

    def variables(self, positions: Positions) -> Any:
        """The values of the variables at some positions."""
        owners, rows = self._owners[positions], self._rows[positions]
        assert owners.min() >= 0, "a variable is read before it has a value"
        if (owners == owners[0]).all():
            return tape.gather(self._blocks[owners[0]], rows)
        used, which = np.unique(owners, return_inverse=True)
        blocks = [self._blocks[owner] for owner in used]
        starts = np.cumsum([0, *(block.size for block in blocks)])
        return tape.gather(tape.concatenate(blocks), starts[which] + rows)

    def values(self, roots: Sequence[Gate]) -> list[Any]:
        """A number, a column or a tracer for each root."""
        known = self._known
        with np.errstate(all="ignore"):
            for gate in walk(roots, lambda gate: gate not in known):
                known[gate] = self._evaluate(gate, [known[arg] for arg in gate.args])
        return [known[root] for root in roots]

    def total(self, factor: Factor) -> Any:
        """The sum over a factor's rows. One guard for all rows leaves the tape free to sum them."""
        if condition := factor.condition:
            return tape.guard(self.values([condition])[0])
        log, possible = self.guarded(factor.log)
        weight = factor.weight.number
        if size_of(log) < factor.rows and type(weight) is float:
            weight *= factor.rows
        return tape.total(log * weight) + tape.guard(possible)

    def guarded(self, gate: Gate) -> tuple[Any, Any]:
        """A log factor's value, and where it is not minus infinity instead."""
        if gate.op not in ("log_density", "log_interval"):
            return self.values([gate])[0], np.True_
        args = self.values(gate.args)
        with np.errstate(all="ignore"):
            return _law(gate, args) if is_traced(args) else (compute(gate, args), np.True_)

    def _evaluate(self, gate: Gate, args: list[Any]) -> Any:
        op = gate.op
        if op == "value":
            return gate.number
        if op == "variable":
            return self.variables(positions_of(gate))
        if op == "formula":
            return gate.data(*args)
        if op == "computed" and isinstance(gate.data, Traceable):
            return gate.data.trace(*args)
        if not is_traced(args):
            result = compute(gate, [1.0 * arg for arg in args])
            return float(result) if np.ndim(result) == 0 else result
        if op in ARITHMETIC:
            return ARITHMETIC[op](*args)
        if op in COMPARISONS or op == "observe":
            return COMPARISONS.get(op, np.equal)(args[0], args[1])
        if op in ("log_density", "log_interval"):
            log, possible = _law(gate, args)
            return tape.where(possible, log, -inf)
        if op == "mixture":
            return tape.where(*args)
        if op == "not":
            return 1.0 - args[0]
        if op == "times":
            return densities.all_of(args)
        if op == "plus":
            return reduce(np.logical_or, args)
        if op == "vector":
            return args
        if op == "element":
            return _element(gate, args)
        if op == "plate" and gate.data.op in ("add", "times", "plus"):
            count = tape.total(args[0] + np.zeros(gate.data.rows))
            if gate.data.op == "add":
                return count
            return count > (gate.data.rows - 1 if gate.data.op == "times" else 0)
        return _batched(gate, args)


def _law(gate: Gate, args: list[Any]) -> tuple[Any, Any]:
    try:
        if gate.op == "log_density":
            return densities.log_density(gate.data, args[0], args[1:])
        return densities.log_interval(gate.data, args[0], args[1], args[2:])
    except Declined:
        return _batched(gate, args), np.True_


def _element(gate: Gate, args: list[Any]) -> Any:
    vector, index = args
    if type(vector) is Tracer:
        return tape.gather(vector, np.atleast_1d(index) - 1)
    choices = vector if type(vector) is list else list(np.moveaxis(vector, -1, 0))
    if type(index) is not Tracer and not gate.args[0].rows:
        places = np.atleast_1d(index).astype(np.int64) - 1
        if np.all(places + 1 == index) and 0 <= places.min() <= places.max() < len(choices):
            return tape.gather(tape.concatenate(choices), places)
    if len(choices) > _MOST_CHOICES:
        return _batched(gate, args)
    result: Any = np.nan
    for place, choice in enumerate(choices, 1):
        result = tape.where(index == place, choice, result)
    return result


def _batched(gate: Gate, args: list[Any]) -> Any:
    """Any gate, by the numeric evaluator. It has no gradient."""
    is_table = [
        g.kind == VECTOR and type(a) is not list for g, a in zip(gate.args, args, strict=True)
    ]
    inputs = [
        entry
        for arg, table in zip(args, is_table, strict=True)
        if not table
        for entry in (arg if type(arg) is list else [arg])
    ]

    def evaluate(*arrays: np.ndarray) -> np.ndarray:
        supply, values = iter(arrays), []
        for arg, table in zip(args, is_table, strict=True):
            if type(arg) is list:
                values.append(np.stack(np.broadcast_arrays(*[next(supply) for _ in arg]), axis=-1))
            else:
                values.append(arg if table else next(supply))
        return np.broadcast_to(compute(gate, values), (len(arrays[0]), width(gate)))

    return tape.apply(evaluate, inputs, width(gate))
