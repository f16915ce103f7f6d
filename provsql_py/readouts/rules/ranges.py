"""Interval arithmetic: an interval that holds each gate. An event's is [0, 0], [0, 1] or [1, 1]."""

from functools import reduce
from itertools import product

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ARITHMETIC, COMPARISONS, MIRRORED, REDUCTIONS
from provsql_py.circuit.walking import walk
from provsql_py.model.evaluation import compute
from provsql_py.readouts.laws.numbers import Real, across_rows, row_sum
from provsql_py.readouts.rules.frames import Frame

Range = tuple[Real, Real]
EVERYTHING = -np.inf, np.inf
# The arguments at which a function has a value.
DOMAINS = {"ln": (0.0, np.inf), "sqrt": (0.0, np.inf), "logit": (0.0, 1.0)}
_RISING = ("exp", "sigmoid", "normal_cdf", "just_above", "just_below", *DOMAINS)
_RISING_IN_ALL = ("add", "greatest", "least", "times", "plus", "log_add_exp", "vector")


def range_of(root: Gate, frame: Frame, known: dict[Gate, Range] | None = None) -> Range:
    """The `known` ranges, by default all that the frame has been asked for, are added to."""
    found = frame.memo.setdefault("ranges", {}) if known is None else known
    for gate in walk([root], lambda g: g not in found, lambda g: g.args if frame.scope(g) else ()):
        if frame.fixed(gate):
            found[gate] = (frame.value(gate),) * 2
        else:
            found[gate] = _range(gate, [found[arg] for arg in gate.args])
    return found[root]


def _range(gate: Gate, args: list[Range]) -> Range:
    op = gate.op
    if op == "rv":
        return _support(gate, args)
    if op in _RISING:
        low, high = (ARITHMETIC[op](np.clip(x, *DOMAINS.get(op, EVERYTHING))) for x in args[0])
        return low, high
    if op in _RISING_IN_ALL:
        low, high = (compute(gate, ends) for ends in zip(*args, strict=True))
        return np.fmax(low, -np.inf), np.fmin(high, np.inf)
    if op == "neg":
        return -args[0][1], -args[0][0]
    if op == "sub":
        return np.fmax(args[0][0] - args[1][1], -np.inf), np.fmin(args[0][1] - args[1][0], np.inf)
    if op == "not":
        return 1 - args[0][1], 1 - args[0][0]
    if op == "abs":
        return _absolute(args[0])
    if op == "mul":
        squared = len(args) == 2 and gate.args[0] is gate.args[1]
        return reduce(product_range, map(_absolute, args) if squared else args)
    if op == "div":
        return (1.0, 1.0) if gate.args[0] is gate.args[1] else quotient_range(*args)
    if op == "pow":
        return _power(*args)
    if op in COMPARISONS or op == "observe":
        return _comparison("eq" if op == "observe" else op, args[0], args[1])
    if op == "mixture":
        (surely, possibly), first, second = args
        low = np.minimum(np.where(possibly, first[0], np.inf), np.where(surely, np.inf, second[0]))
        high = np.maximum(
            np.where(possibly, first[1], -np.inf), np.where(surely, -np.inf, second[1])
        )
        return low, high
    if op == "element":
        return np.min(args[0][0], axis=-1), np.max(args[0][1], axis=-1)
    return _across(gate, args[0]) if op == "plate" else EVERYTHING


def _support(leaf: Gate, args: list[Range]) -> Range:
    """A support moves one way with each parameter, so its extremes are at their corners."""
    if leaf.data.parameters[0].vector:
        return leaf.data.support(*(high for _, high in args))
    corners = product(*((low,) if low is high else (low, high) for low, high in args))
    lows, highs = zip(*(leaf.data.support(*corner) for corner in corners), strict=True)
    return reduce(np.fmin, lows), reduce(np.fmax, highs)


def _absolute(x: Range) -> Range:
    return np.maximum(np.maximum(x[0], -x[1]), 0.0), np.maximum(x[1], -x[0])


def _hull(values: list[Real]) -> Range:
    return reduce(np.fmin, values) + 0.0, reduce(np.fmax, values) + 0.0


def product_range(x: Range, y: Range) -> Range:
    """The range of a product."""
    return _hull([np.where((a == 0) | (b == 0), 0.0, a * b) for a in x for b in y])


def quotient_range(x: Range, y: Range) -> Range:
    """The range of a quotient. A divisor's range that ends at zero is approached from inside."""
    divisors = np.add(y[0], 0.0), -np.subtract(0.0, y[1])
    low, high = _hull([np.where(a == 0, 0.0, a / b) for a in x for b in divisors])
    crosses = (y[0] < 0) & (y[1] > 0)
    return np.where(crosses, -np.inf, low), np.where(crosses, np.inf, high)


def _power(base: Range, exponent: Range) -> Range:
    whole = (exponent[0] == exponent[1]) & (exponent[0] % 1 == 0)
    even, folded = whole & (exponent[0] % 2 == 0), _absolute(base)
    ends = [
        np.where(even, size, np.where(whole, end, np.maximum(end, 0.0)))
        for end, size in zip(base, folded, strict=True)
    ]
    inside = ends[0] + 0.0, np.where(ends[0] < 0, -(0.0 - ends[1]), ends[1])
    low, high = _hull([a**b for a in inside for b in exponent])
    pole = (ends[0] < 0) & (ends[1] > 0) & (exponent[0] < 0)
    wild = pole | ((base[0] < 0) & (exponent[0] != exponent[1]))
    return np.where(wild, -np.inf, low), np.where(wild, np.inf, high)


def _comparison(op: str, x: Range, y: Range) -> Range:
    if op in ("gt", "ge"):
        op, x, y = MIRRORED[op], y, x
    if op in ("lt", "le"):
        return 1.0 * COMPARISONS[op](x[1], y[0]), 1.0 * COMPARISONS[op](x[0], y[1])
    surely, possibly = (
        1.0 * ((x[1] <= y[0]) & (y[1] <= x[0])),
        1.0 * ((x[0] <= y[1]) & (y[0] <= x[1])),
    )
    return (surely, possibly) if op == "eq" else (1 - possibly, 1 - surely)


def _across(plate: Gate, row: Range) -> Range:
    op, rows = plate.data.op, plate.data.rows
    if op == "add":
        return row_sum(row[0], rows), row_sum(row[1], rows)
    if op == "mul":
        low, high = (np.exp(row_sum(np.log(end), rows)) for end in _absolute(row))
        return (np.fmax(low, 0.0) if np.all(row[0] >= 0) else -high), np.fmin(high, np.inf)
    pick = {**REDUCTIONS, "times": np.minimum, "plus": np.maximum}[op]
    return across_rows(pick, row[0]), across_rows(pick, row[1])
