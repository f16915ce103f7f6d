"""Linear recurrences, as a recursive query writes them, computed a whole vector at a time.

In ARMA, GARCH or exponential smoothing each step is x[t] = a[t] + b[t]·x[t−1]. Two such steps
make one of the same form, so pairing them off takes log n rounds (Blelloch's scan).
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.circuit import gates
from provsql_py.circuit.gates import NOUGHT, UNIT, Gate, make
from provsql_py.circuit.walking import is_random, rewrite, walk
from provsql_py.lowering.joint import Factor, Traceable, entries
from provsql_py.lowering.regrouping import TALLEST, templates

_FEWEST_STEPS = 16
_TWO = gates.value(2)

Line = tuple[Gate | None, Gate, Gate]  # shift + slope · the step before, if there is one


def _without_square_roots(old: Gate, new: Gate) -> Gate:
    """A deviation that is squared for the next step leaves the variance as the recurrence."""
    is_square = new.op == "pow" and new.args[1] is _TWO
    is_square |= new.op == "mul" and new.args == new.args[:1] * 2
    return new.args[0].args[0] if is_square and new.args[0].op == "sqrt" else new


def _product(*factors: Gate) -> Gate:
    return (
        NOUGHT
        if NOUGHT in factors
        else make("mul", *[f for f in factors if f is not UNIT] or [UNIT])
    )


def _through(gate: Gate, place: int, shift: Gate, slope: Gate) -> tuple[Gate, Gate] | None:
    """The shift and slope after one more operation on shift + slope·x, if that is linear."""
    op, others = gate.op, gate.args[:place] + gate.args[place + 1 :]
    if op == "mul":
        return _product(shift, *others), _product(slope, *others)
    if op not in ("add", "sub", "neg") and (op, place) != ("div", 0):
        return None
    shift = make(op, *gate.args[:place], shift, *gate.args[place + 1 :])
    if op == "div":
        return shift, make("div", slope, *others)
    return shift, make("neg", slope) if op == "neg" or (op, place) == ("sub", 1) else slope


def _steps(roots: Sequence[Gate]) -> dict[Gate, Line]:
    """Each tall scalar that is used twice, with the one before it, its shift and its slope."""
    order = walk(roots, is_random)
    heights: dict[Gate, int] = {}
    for gate in order:
        heights[gate] = 1 + max([heights.get(arg, 0) for arg in gate.args], default=0)
    tall = [gate for gate in order if heights[gate] > TALLEST and not gate.rows]
    uses = Counter(arg for gate in order for arg in gate.args) if tall else {}
    lines: dict[Gate, Line | None] = {}
    steps: dict[Gate, Line] = {}
    for gate in tall:
        places = [place for place, arg in enumerate(gate.args) if arg in lines]
        line: Line | None = None if places else (None, gate, NOUGHT)
        if len(places) == 1 and (below := lines[gate.args[places[0]]]):
            moved = _through(gate, places[0], *below[1:])
            line = (None, gate, NOUGHT) if below[0] is None else moved and (below[0], *moved)
        if uses[gate] > 1:
            if line is None:
                return {}
            steps[gate], line = line, (gate, NOUGHT, UNIT)
        lines[gate] = line
    return steps


def unroll(factors: Sequence[Factor]) -> Sequence[Factor]:
    """The factors with the steps of their recurrences as entries of one vector."""
    if len(factors) < _FEWEST_STEPS:
        return factors
    logs = rewrite([factor.log for factor in factors], _without_square_roots, is_random)
    steps = _steps(logs)
    following = {before: gate for gate, (before, _, _) in steps.items() if before}
    order = []
    for start in (gate for gate, line in steps.items() if line[0] is None):
        order.append(start)
        while order[-1] in following:
            order.append(following[order[-1]])
    if not _FEWEST_STEPS <= len(order) == len(steps):
        return factors
    shifts, slopes = [steps[gate][1] for gate in order], [steps[gate][2] for gate in order]
    slopes[0] = slopes[1]  # never used, and this way all slopes may be one scalar
    parts, places = templates(shifts + slopes)
    vector = gates.intern("computed", tuple(parts), Traceable(partial(_solve, places)))
    numbers = {gate: entries(vector, np.array([number])) for number, gate in enumerate(order)}
    logs = rewrite(logs, numbers.get, is_random)
    return [factor._replace(log=log) for factor, log in zip(factors, logs, strict=True)]


def _solve(places: list[list[int]], *parts: Any) -> Any:
    """Every step's value. The rows of the parts are the shifts, then the slopes, at `places`."""
    count = sum(map(len, places)) // 2
    shift, slope = (
        _assembled(np.arange(start, start + count), places, parts) for start in (0, count)
    )
    return scan(shift, slope)


def scan(shift: Any, slope: Any) -> Any:
    """The vector x with x[0] = shift[0] and x[t] = shift[t] + slope[t]·x[t−1]."""
    rounds = []
    while (size := shift.size) > 1:
        rounds.append((shift, slope))
        first, second = np.arange(0, size - 1, 2), np.arange(1, size, 2)
        shift = shift[second] + slope[second] * shift[first]
        slope = slope[second] * slope[first]
    values = shift
    for shift, slope in reversed(rounds):
        later = np.arange(2, shift.size, 2)
        between = [shift[later] + slope[later] * values[later // 2 - 1]] if len(later) else []
        order = np.argsort(np.concatenate([[0], later, np.arange(1, shift.size, 2)]))
        values = tape.concatenate([shift[:1], *between, values])[order]
    return values


def _assembled(wanted: np.ndarray, places: list[list[int]], parts: Sequence[Any]) -> Any:
    pieces, found = [], []
    for own, part in zip(map(np.array, places), parts, strict=True):
        if len(rows := np.flatnonzero((own >= wanted[0]) & (own <= wanted[-1]))):
            pieces.append((part + np.zeros(len(own)))[rows])
            found.append(own[rows])
    return tape.concatenate(pieces)[np.argsort(np.concatenate(found))]
