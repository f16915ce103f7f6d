"""Provenance in other semirings (Green, Karvounarakis and Tannen 2007).

Negation is the semiring's monus (Geerts and Poggi 2010). A row without a value counts as one.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import LimitExceeded, Unsupported
from provsql_py.lineage.inputs import token_of
from provsql_py.lineage.unfolding import Unfolded, has_rows
from provsql_py.runtime import poll, polling

MAX_WITNESSES = 1_000_000
MAX_FORMULA_LENGTH = 10_000_000
Witnesses = frozenset[frozenset[str]]


class Semiring(NamedTuple):
    """`sql_type` is what a mapping's values are read as, and `row` makes an element of one."""

    sql_type: str
    zero: Any
    one: Any
    plus: Callable[[Sequence[Any]], Any]
    times: Callable[[Sequence[Any]], Any]
    monus: Callable[[Any, Any], Any]
    delta: Callable[[Any], Any] = lambda x: x
    row: Callable[[Any], Any] = lambda x: x
    result: Callable[[Any], Any] = lambda x: x


def _joined(sign: str, neutral: str) -> Callable[[Sequence[str]], str]:
    def join(parts: Sequence[str]) -> str:
        parts = [part for part in parts if part != neutral] or [neutral]
        if sum(map(len, parts)) > MAX_FORMULA_LENGTH:
            raise LimitExceeded(f"the formula is longer than {MAX_FORMULA_LENGTH:,} characters")
        return parts[0] if len(parts) == 1 else f"({f' {sign} '.join(parts)})"

    return join


def _witnesses_of_both(first: Witnesses, second: Witnesses) -> Witnesses:
    poll()
    if len(first) * len(second) > MAX_WITNESSES:
        raise LimitExceeded(f"the answer has more than {MAX_WITNESSES:,} witnesses")
    return frozenset(left | right for left in first for right in second)


def _braced(witnesses: Witnesses) -> str:
    listed = sorted("\0".join(sorted(witness)) for witness in polling(witnesses))
    return "{" + ",".join("{" + witness.replace("\0", ",") + "}" for witness in listed) + "}"


SEMIRINGS = {
    "boolean": Semiring("boolean", False, True, any, all, lambda a, b: a and not b),
    "counting": Semiring(
        "numeric", 0, 1, sum, math.prod, lambda a, b: max(a - b, 0), delta=lambda x: int(x != 0)
    ),
    "tropical": Semiring("float8", math.inf, 0.0, min, sum, lambda a, b: a if a < b else math.inf),
    "viterbi": Semiring("float8", 0.0, 1.0, max, math.prod, lambda a, b: a if a > b else 0.0),
    "why": Semiring(
        "text",
        frozenset(),
        frozenset([frozenset()]),
        lambda parts: frozenset().union(*parts),
        lambda parts: reduce(_witnesses_of_both, parts),
        operator.sub,
        row=lambda label: frozenset([frozenset([label])]),
        result=_braced,
    ),
    "formula": Semiring(
        "text",
        "𝟘",
        "𝟙",
        _joined("⊕", "𝟘"),
        _joined("⊗", "𝟙"),
        lambda a, b: _joined("⊖", "")([a, b]),
        delta=lambda x: f"δ({x[1:-1] if _is_bracketed(x) else x})",
        result=lambda x: x[1:-1] if _is_bracketed(x) else x,
    ),
}


def _is_bracketed(formula: str) -> bool:
    return formula[:1] == "(" and formula[-1] == ")" and any(sign in formula for sign in "⊕⊗⊖")


def evaluate(name: str, root: Gate, look_up: Callable[[list[str]], Mapping[str, Any]]) -> Any:
    """An event's value in a semiring. `look_up` gives the values of those tokens that have one."""
    semiring, circuit = SEMIRINGS[name], Unfolded([root])
    if circuit.has_loops and name == "counting":
        raise Unsupported("a row reached through a cycle has infinitely many derivations")
    rows = [gate for gate in circuit.order if gate.op == "input"]
    by_token = {token_of(row): row for row in polling(rows)}
    mapped = look_up(list(by_token))
    values = {by_token[token]: semiring.row(value) for token, value in polling(mapped.items())}
    if circuit.has_loops and any(_gains(name, value) for value in values.values()):
        raise Unsupported("going round a cycle would improve a derivation without end")

    def children(gate: Gate) -> Sequence[Gate]:
        return circuit.children(gate) if has_rows(gate) else gate.args

    for gate in walk([root], lambda gate: gate not in values, children):
        poll()
        op, args = gate.op, [values[arg] for arg in children(gate)]
        if gate in circuit.meanings:
            (values[gate],) = args
        elif op in ("input", "one", "zero"):
            values[gate] = semiring.zero if op == "zero" else semiring.one
        elif op in ("join", "times", "union", "plus"):
            values[gate] = (semiring.times if op in ("join", "times") else semiring.plus)(args)
        elif op in ("except", "not"):
            values[gate] = semiring.monus(*[semiring.one, *args][-2:])
        elif op == "delta":
            values[gate] = semiring.delta(*args)
        else:
            raise Unsupported(
                "the event holds an aggregate or a random variable, which a semiring has no value for"
            )
    return semiring.result(values[root])


def _gains(name: str, value: Any) -> bool:
    return (name == "tropical" and value < 0) or (name == "viterbi" and value > 1)
