"""From the gates of rewritten queries to plain ones, where `input` is all that is left of rows.

An aggregate may be NULL. Each number therefore comes with the event that it is `defined`, and a
comparison is true, or false, only where both sides are. A readout is conditioned on its target
being defined, except that a sum of nothing counts as 0 there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import NOUGHT, ONE, UNIT, ZERO, Gate, make
from provsql_py.circuit.operations import COMPARISONS, EVENT, MIRRORED, NEGATED, ORDERINGS
from provsql_py.lineage.formulas import decimal_result, fold
from provsql_py.lineage.inputs import Variable
from provsql_py.lineage.unfolding import Unfolded
from provsql_py.runtime import poll, polling

_EXTREMES = {"min_of": "least", "max_of": "greatest", "least": "least", "greatest": "greatest"}


class _Plain(NamedTuple):
    """`required` is `defined` as a readout sees it. An event is `defined` where it is not unknown."""

    gate: Gate
    defined: Gate = ONE
    required: Gate = ONE


def lower(roots: Sequence[Gate], to_explain: bool = False) -> tuple[list[Gate], list[Variable]]:
    """Plain gates for the roots, and the variables of their inputs.

    `to_explain` keeps the rows that are certain, and spells out all paths of a recursion.
    """
    circuit = Unfolded(roots, may_search=not to_explain)
    variables = circuit.variables()
    plain: dict[Gate, _Plain] = {}
    for variable in polling(() if to_explain else variables):
        for row, probability in variable.rows.items():
            if probability in (0, 1):
                plain[row] = _Plain(ONE if probability else ZERO)

    def arguments(gate: Gate) -> list[_Plain]:
        children = circuit.children(gate)
        listed = polling(children) if len(children) > 100 else children
        return [plain.get(arg) or _Plain(arg) for arg in listed]

    for gate in circuit.order:
        poll()
        if gate in circuit.meanings or gate.op == "delta":
            (plain[gate],) = arguments(gate)
        elif gate.op in COMPARISONS:
            rows = [arguments(side) if side.op.endswith("_of") else [] for side in gate.args]
            plain[gate] = _comparison(gate, arguments(gate), rows)
        elif gate.op != "input":
            plain[gate] = _lowered(gate, arguments(gate))
    results = [plain.get(root) or _Plain(root) for root in roots]
    required = make("times", *(result.required for result in results))
    return [
        result.gate if result.required is ONE else make("conditioned", result.gate, required)
        for result in results
    ], variables


def _lowered(gate: Gate, args: list[_Plain]) -> _Plain:
    op, values = gate.op, [arg.gate for arg in args]
    if op in ("join", "times", "union", "plus"):
        return _Plain(make("times" if op in ("join", "times") else "plus", *values))
    if op == "except":
        return _Plain(make("times", values[0], make("not", values[1])))
    if op == "not":
        return _Plain(make("times", args[0].defined, make("not", values[0])), args[0].defined)
    if op == "search":
        return _Plain(gates.rebuild(gate, values))
    if op == "defined":
        return _Plain(args[0].defined)
    if op == "when":
        defined = make("times", values[0], args[1].defined)
        return _Plain(values[1], defined, defined)
    if op == "mixture":
        sides = zip(args[1][1:], args[2][1:], strict=True)
        return _Plain(make(op, *values), *(_either(values[0], *pair) for pair in sides))
    if op == "conditioned":
        return args[0]._replace(gate=make(op, *values))
    if op.endswith("_of") or op in _EXTREMES:
        return _aggregate(op, [arg for arg in args if arg.defined is not ZERO])
    _, *conditions = zip(*args, strict=True) if args else ((), (), ())
    defined, required = (make("times", *events) for events in conditions)
    if gate.kind == EVENT:
        return _Plain(make("times", defined, gates.rebuild(gate, values)))
    return _Plain(fold(gate, values), defined, required)


def _either(condition: Gate, first: Gate, second: Gate) -> Gate:
    if first is second:
        return first
    return make(
        "plus", make("times", condition, first), make("times", make("not", condition), second)
    )


def _over_rows(op: str, rows: Sequence[_Plain], values: Sequence[Gate], neutral: Gate) -> Gate:
    pairs = polling(zip(rows, values, strict=True))
    terms = [make("mixture", row.defined, x, neutral) for row, x in pairs]
    return fold(gates.intern(op, ()), terms) if terms else NOUGHT


def _aggregate(op: str, rows: list[_Plain]) -> _Plain:
    values = [row.gate for row in rows]
    if op == "count_of":
        return _Plain(_over_rows("add", rows, [UNIT] * len(rows), NOUGHT))
    some = make("plus", *(row.defined for row in rows))
    poll()
    if op == "sum_of":
        return _Plain(_over_rows("add", rows, values, NOUGHT), some)
    if op == "avg_of":
        count = make("greatest", _aggregate("count_of", rows).gate, UNIT)
        total = _aggregate("sum_of", rows).gate
        return _Plain(fold(gates.intern("div", ()), [total, count]), some, some)
    op = _EXTREMES[op]
    if values and all(x.op == "value" for x in values):
        neutral = (max if op == "least" else min)(values, key=lambda x: x.data)
        return _Plain(_over_rows(op, rows, values, neutral), some, some)
    extreme = _over_rows(
        op, rows, values, gates.INFINITY if op == "least" else gates.MINUS_INFINITY
    )
    return _Plain(make("mixture", some, extreme, NOUGHT), some, some)


def _comparison(gate: Gate, sides: list[_Plain], parts: list[list[_Plain]]) -> _Plain:
    """A mean or an extreme of literals compares with a literal more simply than it is computed."""
    defined = make("times", *(side.defined for side in sides))
    holds = make(gate.op, *(side.gate for side in sides))
    flipped = sides[0].gate.op == "value"
    op, kind = MIRRORED[gate.op] if flipped else gate.op, gate.args[flipped].op
    bound, rows = sides[not flipped].gate, parts[flipped]
    if all(x.op == "value" for x in (bound, *(row.gate for row in rows))):
        numbers = np.array([row.gate.data for row in rows])
        if kind == "avg_of" and np.isfinite(bound.data):
            excess = decimal_result("sub", numbers, bound.data).tolist()
            holds = make(
                op, _over_rows("add", rows, list(map(gates.value, polling(excess))), NOUGHT), NOUGHT
            )
        elif kind in ("min_of", "max_of") and op in ORDERINGS:
            by_one_row = (kind == "max_of") == (op in ("gt", "ge"))
            decides = COMPARISONS[op if by_one_row else NEGATED[op]](numbers, bound.data)
            some = make("plus", *(rows[place].defined for place in np.flatnonzero(decides)))
            if by_one_row:
                return _Plain(some, defined)
            holds = make("not", some)
    return _Plain(make("times", defined, holds), defined)
