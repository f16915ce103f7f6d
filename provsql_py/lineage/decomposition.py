"""One step of taking an event apart, as in the d-trees of Olteanu, Huang and Koch (2010)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from provsql_py.circuit.gates import ONE, ZERO, Gate, make
from provsql_py.lineage.formulas import Formulas
from provsql_py.runtime import polling

_DUAL = {"times": "plus", "plus": "times"}


class Step(NamedTuple):
    """`kind` is `not`, `times` or `plus` of independent parts, or `cases`.

    Cases exclude each other. Each has its weight, and the row that exists in it, or None.
    """

    kind: str
    parts: Sequence[Gate]
    weights: Sequence[float] = ()
    rows: Sequence[Gate | None] = ()


def simple_step(formulas: Formulas, gate: Gate) -> Step | None:
    """A step that does not make the problem larger. These suffice for any read-once formula."""
    if gate.op == "not":
        return Step("not", gate.args)
    if gate.op not in _DUAL:
        return None
    operands = formulas.operands(gate)
    groups = formulas.components(operands)
    if len(groups) > 1:
        return Step(
            gate.op, [make(gate.op, *(operands[n] for n in group)) for group in polling(groups)]
        )
    if gate.op == "plus" and all(operand.op == "input" for operand in operands):
        choice = formulas.choices[formulas.variable[operands[0]]]
        others = set(choice.rows).difference(operands)
        chosen, rest = (math.fsum(map(choice.rows.__getitem__, r)) for r in (operands, others))
        return Step("cases", (ONE, ZERO), (chosen, rest + choice.none))
    simpler = _propagated(formulas, gate.op, operands) or _factored(formulas, gate.op, operands)
    return Step("times", [simpler]) if simpler else None


def split(formulas: Formulas, gate: Gate) -> Step:
    """Shannon's expansion on one variable."""
    rows, weights, parts = zip(
        *formulas.cases([gate], formulas.busiest(formulas.operands(gate))), strict=True
    )
    return Step("cases", [part for (part,) in parts], weights, rows)


def _propagated(formulas: Formulas, op: str, operands: Sequence[Gate]) -> Gate | None:
    """`x and f(x)` is `x and f(true)`, and `x or f(x)` is `x or f(false)`."""
    known, units = dict[Gate, Gate](), dict[Gate, None]()
    for operand in operands:
        row = operand.args[0] if operand.op == "not" else operand
        is_lone = row.op == "input" and len(formulas.choices[formulas.variable[row]].rows) == 1
        if is_lone and row not in known:
            known[row] = ONE if (row is operand) == (op == "times") else ZERO
            units[operand] = None
    others = [operand for operand in operands if operand not in units]
    return make(op, *units, *formulas.assign(others, known)) if units else None


def _factored(formulas: Formulas, op: str, operands: Sequence[Gate]) -> Gate | None:
    """Undoes distribution: `ac + ad + bc + bd` is `(a + b)(c + d)`.

    Literals that never meet in a clause belong to one factor (Golumbic, Mintz and Rotics 2006).
    """
    dual = _DUAL[op]
    clauses = [formulas.operands(gate) if gate.op == dual else (gate,) for gate in operands]
    formulas.spend(sum(map(len, clauses)))
    common = set(clauses[0]).intersection(*clauses)
    if common:
        rests = (make(dual, *(x for x in clause if x not in common)) for clause in clauses)
        return make(dual, *(x for x in clauses[0] if x in common), make(op, *rests))
    met: dict[Gate, set[Gate]] = {}
    for clause in clauses:
        formulas.spend(len(clause) ** 2 // 16)
        for literal in clause:
            met.setdefault(literal, set()).update(clause)
    rest = set(met).difference(clauses[0][:1])
    first = [clauses[0][0]]
    for literal in first:
        first += rest - met[literal]
        rest &= met[literal]
    if not rest:
        return None
    projections = (
        [[x for x in c if (x in rest) == side] for c in clauses] for side in (False, True)
    )
    sides = [{frozenset(part): part for part in parts} for parts in projections]
    if len(sides[0]) * len(sides[1]) != len(set(map(frozenset, clauses))):
        return None
    return make(dual, *(make(op, *(make(dual, *part) for part in side.values())) for side in sides))
