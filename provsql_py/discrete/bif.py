"""A Bayesian network in the Bayesian Interchange Format, as a model's JSON."""

import math
import sys
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter

import numpy as np
from numpy.typing import NDArray

from provsql_py import runtime
from provsql_py.discrete import document
from provsql_py.discrete.bif_syntax import Entry, Parser, Probability, Variable, Words
from provsql_py.discrete.document import invalid, shown

# A row may miss 1 by the first amount, or by up to the second if its digits explain the gap.
_ALWAYS_ROUNDING = 1e-3
_NEVER_ROUNDING = 0.02

States = dict[str, dict[str, int]]


def model_from_bif(text: str) -> str:
    """The model with a factor per variable, over its parents and then itself."""
    parser = Parser(text)
    blocks = list(parser.blocks())
    states = _states([block for block in blocks if isinstance(block, Variable)])
    tables = _tables([block for block in blocks if isinstance(block, Probability)], states)
    factors = [
        {
            "id": name,
            "scope": [*tables[name].names[1:], name],
            "weights": _Table(tables[name], states).weights().ravel(),
        }
        for name in states
    ]
    return document.write(
        {
            "schemaVersion": document.SCHEMA_VERSION,
            "id": document.label(parser.network, "BIF network name"),
            "variables": [{"id": name, "states": list(labels)} for name, labels in states.items()],
            "factors": factors,
        }
    )


def _states(variables: list[Variable]) -> States:
    if not variables:
        raise invalid("BIF", "the text declares no variable")
    states: States = {}
    for place, name, labels in runtime.polling(variables):
        if document.label(name, f"{place}: a name") in states:
            raise invalid(place, f"duplicate variable {shown(name)}")
        states[name] = {}
        for state in labels:
            document.declare(states[name], state, f"{place}: a state of {shown(name)}")
    return states


def _tables(blocks: list[Probability], states: States) -> dict[str, Probability]:
    """Each variable's block, once the blocks are known to form a network of a bearable size."""
    tables: dict[str, Probability] = {}
    total = 0
    for block in runtime.polling(blocks):
        for name in block.names:
            if name not in states:
                raise invalid(block.place, f"unknown variable {shown(name)}")
        if not block.names or len(set(block.names)) < len(block.names):
            raise invalid(block.place, "a probability block names its child and each parent once")
        if tables.setdefault(block.names[0], block) is not block:
            raise invalid(block.place, f"a second probability block for {shown(block.names[0])}")
        total += math.prod([len(states[name]) for name in block.names])
        document.check_weight_count(total, block.place)
    for name in states:
        if name not in tables:
            raise invalid("BIF", f"{shown(name)} has no probability block")
    sorter = TopologicalSorter[str]()
    for block in runtime.polling(blocks):
        sorter.add(*block.names)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        path = " -> ".join(map(shown, cycle[:20]))
        raise invalid(tables[cycle[0]].place, f"the arcs form a cycle: {path}") from None
    return tables


class _Table:
    """A child's distribution for each state of its parents, filled from a block's entries."""

    def __init__(self, block: Probability, states: States) -> None:
        self._block = block
        self._child, *self._parents = block.names
        self._states = states
        rows = math.prod([len(states[parent]) for parent in self._parents])
        self._weights = np.full((rows, len(states[self._child])), np.nan)

    def weights(self) -> NDArray[np.float64]:
        default = None
        for entry in self._block.entries:
            if isinstance(entry.key, Words):
                self._fill(self._row_index(entry.key, entry.place), entry.numbers, entry.place)
            elif entry.key == "table":
                self._fill_all(entry)
            elif default is None:
                default = self._distribution(entry.numbers, entry.place, None)
            else:
                raise invalid(entry.place, f"a second default row of {shown(self._child)}")
        missing = np.isnan(self._weights[:, 0])
        if default is not None:
            self._weights[missing] = default
        elif missing.any():
            raise invalid(self._block.place, f"{self._row_name(int(missing.argmax()))} is missing")
        return self._weights

    def _fill_all(self, entry: Entry) -> None:
        """In a `table` the child varies slowest, and the last parent fastest."""
        if len(entry.numbers) != self._weights.size:
            problem = f"has {len(entry.numbers)} numbers and needs {self._weights.size}"
            raise invalid(entry.place, f"the table of {shown(self._child)} {problem}")
        rows = len(self._weights)
        for row in range(rows):
            self._fill(row, entry.numbers[row::rows], entry.place)

    def _fill(self, row: int, numbers: list[str], place: str) -> None:
        runtime.poll()
        if not math.isnan(self._weights[row, 0]):
            raise invalid(place, f"{self._row_name(row)} is given twice")
        self._weights[row] = self._distribution(numbers, place, row)

    def _distribution(self, numbers: list[str], place: str, row: int | None) -> list[float]:
        values = [float(number) for number in numbers]
        if problem := _row_fault(numbers, values, self._weights.shape[1]):
            raise invalid(place, f"{self._row_name(row)} {problem}")
        total = math.fsum(values)
        return [value / total for value in values]

    def _row_index(self, key: Words, place: str) -> int:
        labels = key.split(len(self._parents))
        if len(labels) != len(self._parents):
            problem = f"names {len(labels)} states for {len(self._parents)} parents"
            raise invalid(place, f"a row of {shown(self._child)} {problem}")
        row = 0
        for parent, state in zip(self._parents, labels, strict=True):
            if state not in self._states[parent]:
                raise invalid(place, f"unknown state {shown(state)} of {shown(parent)}")
            row = row * len(self._states[parent]) + self._states[parent][state]
        return row

    def _row_name(self, row: int | None) -> str:
        if row is None or not self._parents:
            return f"the {'default ' if row is None else ''}row of {shown(self._child)}"
        labels: list[str] = []
        for parent in reversed(self._parents):
            row, state = divmod(row, len(self._states[parent]))
            labels.insert(0, list(self._states[parent])[state])
        return f"the row ({', '.join(labels)}) of {shown(self._child)}"


def _row_fault(numbers: list[str], values: list[float], count: int) -> str | None:
    """Why a row is no distribution over `count` states, even allowing for rounding."""
    if len(values) != count:
        return f"has {len(values)} numbers for {count} states"
    for number, value in zip(numbers, values, strict=True):
        if not 0 <= value <= 1 + _ALWAYS_ROUNDING:
            return f"holds {number[:30]}, which is no probability"
        if value < sys.float_info.min and Decimal(number):
            return f"holds {number[:30]}, which is too small for a double"
    total = math.fsum(values)
    gap = round(abs(total - 1), 12)
    if gap <= _ALWAYS_ROUNDING:
        return None
    last_digit = 10.0 ** min(0, *(int(Decimal(number).as_tuple().exponent) for number in numbers))
    if gap < min(_NEVER_ROUNDING, round(count * last_digit / 2, 12)):
        return None
    return f"sums to {total:.6g}, not 1"
