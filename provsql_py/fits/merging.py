"""Evidence as a flat list of a few plates, however many updates it has been through.

Plates of one shape merge only while they are of like size, as digits carry in a binary counter.
So n rows lie in at most log n plates, and a small update does not rewrite a large one.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from provsql_py.circuit import gates, identity
from provsql_py.circuit.columns import Column
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.walking import walk
from provsql_py.inference import sufficiency
from provsql_py.model.factors import Factor, Usage, flatten, without_repeats
from provsql_py.model.variables import width
from provsql_py.runtime import poll, polling

_ALWAYS_MERGED_ROWS = 4096
Members = tuple[Gate, ...]


def compacted(evidence: Gate) -> Gate:
    """The same evidence with no fit inside it, and with each row once. Earlier rows are kept."""
    factors, skipped = flatten(evidence)
    factors = without_repeats(factors, Usage(factors))
    numbers: dict[Hashable, int] = {}
    runs: dict[int, list[tuple[int, list[int]]]] = {}
    for place, factor in enumerate(polling(factors)):
        stack = runs.setdefault(_shape(factor.event, numbers), [])
        rows, places = width(factor.event), [place]
        while stack and stack[-1][0] + rows <= max(3 * rows, _ALWAYS_MERGED_ROWS):
            earlier_rows, earlier = stack.pop()
            earlier += places
            rows, places = rows + earlier_rows, earlier
        stack.append((rows, places))
    groups = sorted(places for stack in runs.values() for _, places in stack)
    plates = [_plate([factors[place] for place in places]) for places in groups]
    if skipped:
        plates.append(gates.intern("skipped", (gates.value(skipped),)))
    return gates.make("times", *plates)


def _shape(event: Gate, numbers: dict[Hashable, int]) -> int:
    """A number shared by the events that differ only in their literals and their rows' leaves."""

    def is_fixed(gate: Gate) -> bool:
        if type(gate.data) is Column:
            return gate.op == "array" or gate.data.absent
        if gate.op == "value":
            return abs(gate.data) == np.inf
        if gate.rows:
            return False
        return gate.op == "plate" or (gate.identity is not None and gate not in event.args[:1])

    shapes: dict[Gate, int] = {}
    for gate in walk([event], children=lambda gate: () if is_fixed(gate) else gate.args):
        key: Hashable = "value"
        if is_fixed(gate):
            key = (event, gate) if gate.rows else gate
        elif gate.op != "value":
            key = gate.op, gate.data, *(shapes[arg] for arg in gate.args)
        shapes[gate] = numbers.setdefault(key, len(numbers))
    return shapes[event]


def _plate(factors: Sequence[Factor]) -> Gate:
    if len(factors) == 1:
        event, statistics = factors[0]
        return gates.plate("times", width(event), event, statistics)
    template = _end_to_end(tuple(factor.event for factor in factors))
    plate = gates.plate("times", template.rows, template)
    return gates.plate("times", template.rows, template, sufficiency.statistics(plate))


def _end_to_end(events: Members) -> Gate:
    rows = [width(event) for event in events]

    def is_common(members: Members) -> bool:
        return not members[0].rows and members.count(members[0]) == len(members)

    merged: dict[Members, Gate] = {}
    pending = [events]
    while pending:
        poll()
        members = pending[-1]
        first = members[0]
        below = [] if is_common(members) else list(zip(*(m.args for m in members), strict=True))
        if missing := [part for part in below if part not in merged]:
            pending += missing
            continue
        args = tuple(merged[part] for part in below)
        if is_common(members):
            gate = first
        elif first.op == "value":
            gate = gates.value(
                np.concatenate(list(map(np.full, rows, (m.number for m in members))))
            )
        else:
            ids = first.identity and _joined([member.identity for member in members], rows)
            gate = gates.intern(first.op, args, first.data, ids)
        merged[pending.pop()] = gate
    return merged[events]


def _joined(identities: Sequence[str | Ids], rows: Sequence[int]) -> Ids:
    patterns: dict[str, int] = {}
    codes, numbers = [], []
    for ids, count in zip(identities, rows, strict=True):
        if isinstance(ids, str):
            pattern, number = identity.split(ids)
            ids = Ids.of([pattern], np.full(count, number))
        own = np.array([patterns.setdefault(pattern, len(patterns)) for pattern in ids.patterns])
        codes.append(own[ids.codes])
        numbers.append(ids.numbers)
    return Ids.of(list(patterns), np.concatenate(numbers), np.concatenate(codes))
