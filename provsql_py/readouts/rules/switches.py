"""The values of one variable at which comparisons on it change their truth."""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import COMPARISONS
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.families._inversion import double_at, rank_of
from provsql_py.readouts import effort
from provsql_py.readouts.laws.numbers import Real, before
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.linear import form_of
from provsql_py.readouts.rules.ranges import DOMAINS, Range, range_of

_FARTHEST = 1e150
_PIECES = 64
_MOST_CELLS = 600


def is_comparison(gate: Gate) -> bool:
    """Whether a gate compares its first two arguments."""
    return gate.op in COMPARISONS or gate.op == "observe"


def switches(roots: Sequence[Gate], pivot: Gate, support: Range, frame: Frame) -> list[Real]:
    """Values such that, from just above one up to the next, no comparison on the pivot changes."""
    inner = frame.dependence.without(pivot)
    order = walk(roots, lambda gate: gate is not pivot and frame.scope(gate))
    reduced = set(walk([gate.args[0] for gate in order if gate.op == "plate"], lambda g: g.rows))
    found: list[Real] = []
    for gate in order:
        if not inner.scope(gate):
            for comparison in _comparisons(gate, frame):
                places = _of_comparison(comparison, pivot, support, frame)
                found += _of_all_rows(places) if gate in reduced else places
    return found


def _comparisons(gate: Gate, frame: Frame) -> list[Gate]:
    """The gate if it compares, or else the comparisons that tell whether it has a value."""
    if is_comparison(gate):
        return [gate]
    if gate.op not in DOMAINS and gate.op != "pow":
        return []
    ends = filter(np.isfinite, DOMAINS.get(gate.op, (0.0,)))
    edges = filter(frame.scope, (make("lt", gate.args[0], gates.value(end)) for end in ends))
    return [edge for edge in edges if np.any(np.not_equal(*range_of(edge, frame)))]


def _of_all_rows(places: list[Real]) -> list[Real]:
    """Under a plate, each row's switch is one of the whole."""
    if any(np.ndim(place) > 1 for place in places):
        raise Declined("the rows of a plate compare a variable with other variables")
    values = np.unique(np.hstack(places))
    effort.spend(20 * len(values))
    return list(values)


def _of_comparison(comparison: Gate, pivot: Gate, support: Range, frame: Frame) -> list[Real]:
    for side, other in (comparison.args[:2], comparison.args[1::-1]):
        if side is pivot and frame.fixed(other):
            return [before(frame.value(other)), frame.value(other)]
    if pivot.continuous:
        constant, terms = form_of(make("sub", *comparison.args[:2]), frame, atom=pivot)
        if list(terms) == [pivot] and (np.ndim(constant) or np.ndim(terms[pivot])):
            return [-constant / terms[pivot]]
    return list(_bisect(comparison, pivot, support, frame))


def _bisect(comparison: Gate, pivot: Gate, support: Range, frame: Frame) -> Real:
    """Interval arithmetic settles most cells of the line. The others are cut up, down to doubles."""
    if frame.shape_for([comparison]) != (1,):
        raise Declined("a comparison cannot be solved for its variable")
    ends = np.clip([np.min(support[0]), np.max(support[1])], -_FARTHEST, _FARTHEST)
    low, high = rank_of(ends[:1]), rank_of(ends[1:])
    found = [before(ends[:1]), ends[:1], before(ends[1:])]
    while len(low):
        effort.spend(10 * _PIECES * len(low))
        if len(low) > _MOST_CELLS:
            raise Declined("a comparison cannot be solved for its variable")
        step = np.maximum(high // _PIECES - low // _PIECES - 1, 1)
        pieces = np.broadcast_to(step[:, None], (len(low), _PIECES))
        edges = np.minimum(np.column_stack([low, pieces]).cumsum(axis=1), high[:, None])
        edges[:, -1] = high
        low, high = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        cell = double_at(low), double_at(high)
        surely, possibly = range_of(comparison, frame, {pivot: cell})
        unsettled = (surely != possibly) & (high > low)
        finest = unsettled & (high - low == 1)
        found.append(cell[0][finest])
        low, high = low[unsettled & ~finest], high[unsettled & ~finest]
    return np.unique(np.concatenate(found))
