"""Bounds on the values of gates, by interval arithmetic over all their rows."""

from collections.abc import Sequence
from math import exp, inf, nan

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.laws import literals
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import walk

Range = tuple[float, float]
ANY, UNDEFINED = (-inf, inf), (nan, nan)  # the second may be no number at all


def ranges(roots: Sequence[Gate]) -> dict[Gate, Range]:
    """A range for every gate under the roots."""
    known: dict[Gate, Range] = {}
    for gate in walk(roots):
        args = [known[arg] for arg in gate.args]
        is_undefined = gate.op != "rv" and UNDEFINED in args
        known[gate] = UNDEFINED if is_undefined else _range(gate, args)
    return known


def _range(gate: Gate, args: list[Range]) -> Range:
    op = gate.op
    if op in ("value", "array"):
        number = gate.number
        return (number, number) if type(number) is float else (np.min(number), np.max(number))
    if op == "rv":
        if gate.data.parameters[0].vector:
            return args[gate.data.name == "categorical"]
        low, high = gate.data.support(*literals(gate.args))
        if type(low) is not float or type(high) is not float:
            low, high = np.min(low), np.max(high)
        return low if low == low else -inf, high if high == high else inf
    if op in ("sigmoid", "normal_cdf") or gate.kind == EVENT:
        return 0.0, 1.0
    if op in ("mixture", "vector", "element", "greatest", "least"):
        lows, highs = zip(*{"mixture": args[1:], "element": args[:1]}.get(op, args), strict=True)
        low = max(lows) if op == "greatest" else min(lows)
        return low, min(highs) if op == "least" else max(highs)
    if op in ("add", "sub", "neg"):
        signed = args if op == "add" else [*args[:-1], (-args[-1][1], -args[-1][0])]
        low, high = map(sum, zip(*signed, strict=True))
        return (low, high) if low <= high else ANY
    if op in ("exp", "abs"):
        return 0.0, exp(args[0][1]) if op == "exp" and args[0][1] < 700 else inf
    if op in ("sqrt", "ln", "logit", "pow"):
        return _partial(gate, args)
    if op in ("mul", "div", "plate") and min(low for low, _ in args) >= 0:
        is_share = op == "div" and gate.args[1].op == "add" and gate.args[0] in gate.args[1].args
        is_share = is_share or (op == "mul" and max(high for _, high in args) <= 1)
        return 0.0, 1.0 if is_share else inf
    return ANY


def _partial(gate: Gate, args: list[Range]) -> Range:
    """Of a function that is not defined everywhere."""
    (low, high), op = args[0], gate.op
    if op == "pow" and args[1][0] == args[1][1] and args[1][0] % 1 == 0:
        return (0.0, inf) if low >= 0 or args[1][0] % 2 == 0 else ANY
    if low < 0 or (op == "logit" and high > 1):
        return UNDEFINED
    return ANY if op in ("ln", "logit") else (0.0, inf)
