"""A circuit as people look at it: gate types, children, a table of gates, and DOT."""

from collections.abc import Iterator
from typing import NamedTuple

from provsql_py.circuit import gates
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.operations import SIGNATURES
from provsql_py.circuit.walking import take, walk
from provsql_py.errors import LimitExceeded
from provsql_py.runtime import poll, polling

MAX_CHILDREN = 100_000
_SYMBOLS = {
    **{"add": "+", "sub": "-", "neg": "-", "mul": "*", "div": "/", "pow": "^"},
    **{"lt": "<", "le": "<=", "eq": "=", "ne": "<>", "ge": ">=", "gt": ">"},
    **{"times": "and", "plus": "or", "one": "true", "zero": "false", "conditioned": "given"},
}


class Row(NamedTuple):
    """One gate. Inside a plate it stands for `rows` gates."""

    id: int
    gate_type: str
    label: str
    name: str | None
    rows: int
    children: list[int]


def gate_type(gate: Gate) -> str:
    """ProvSQL's name for the kind of gate. A plate has the type of what it does to its rows."""
    op = gate.data.op if gate.op == "plate" else gate.op
    return SIGNATURES[op].gate_type if op in SIGNATURES else "vector" if op == "array" else op


def children(gate: Gate) -> list[Gate]:
    """The gates directly under a gate: a plate's rows, or a leaf's random parameters."""
    if gate.op == "plate":
        if gate.data.rows > MAX_CHILDREN:
            raise LimitExceeded(
                f"the gate has {gate.data.rows:,} children, over the limit of {MAX_CHILDREN:,}",
                hint="gates() shows a plate as its template.",
            )
        return [take(gate.args, row)[0] for row in range(gate.data.rows)]
    if gate.op == "not":
        return [gates.ONE, *gate.args]
    return [entry for arg in _shown(gate) for entry in (arg.args if arg.op == "vector" else (arg,))]


def clauses_written_out(clauses: Gate) -> Gate:
    """The union of joins that a `clauses` gate is short for."""
    joins = []
    for clause in clauses.data.split(";"):
        poll()
        rows = [gates.intern("input", (), None, "#" + token) for token in clause.split("&")]
        joins.append(gates.intern("join", tuple(rows)) if len(rows) > 1 else rows[0])
    return gates.intern("union", tuple(joins))


def table(root: Gate) -> list[Row]:
    """Every gate once, the root first."""
    order = walk([root], children=_shown)[::-1]
    ids = {gate: number for number, gate in enumerate(order, start=1)}
    return [
        Row(
            ids[gate],
            gate_type(gate),
            _label(gate),
            _name(gate),
            gate.data.rows if gate.op == "plate" else gate.rows or 1,
            [ids[arg] for arg in _shown(gate)],
        )
        for gate in polling(order)
    ]


def dot(root: Gate) -> str:
    """The circuit in Graphviz's language. A plate is one box around its template."""
    return "\n".join(polling(_dot_lines(root))) + "\n"


def _dot_lines(root: Gate) -> Iterator[str]:
    order = walk([root], children=_shown)
    ids = {gate: f"g{number}" for number, gate in enumerate(order)}

    def node(gate: Gate) -> str:
        label = _label(gate) if (name := _name(gate)) is None else f"{name}\n{_label(gate)}"
        style = ", style=filled, fillcolor=lightgrey" if gate.op == "observe" else ""
        shape = "ellipse" if gate.op == "rv" else "box"
        return f"{ids[gate]} [label={_quoted(label)}, shape={shape}{style}];"

    yield "digraph circuit {"
    yield "  rankdir=BT;"
    placed: set[Gate] = set()
    for gate in order:
        if gate.op == "plate":
            inside = walk(gate.args, lambda g: g.rows and g not in placed, _shown)
            placed.update(inside)
            yield f"  subgraph cluster_{ids[gate]} {{"
            yield f'    label="{gate.data.rows:,} rows"; labeljust=r; style=rounded;'
            yield from (f"    {node(member)}" for member in inside)
            yield "  }"
    yield from (f"  {node(gate)}" for gate in order if gate not in placed)
    yield from (f"  {ids[arg]} -> {ids[gate]};" for gate in order for arg in _shown(gate))
    yield "}"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + escaped.replace("\n", "\\n") + '"'


def _shown(gate: Gate) -> tuple[Gate, ...]:
    """Literal parameters and data are part of their gate's label."""
    if gate.op in ("observe", "skipped"):
        return gate.args[: gate.op == "observe"]
    if gate.op == "clauses":
        return clauses_written_out(gate).args
    if gate.op == "rv":
        return tuple(arg for arg in gate.args if arg.flags & gates.RANDOM)
    return gate.args


def _literal(gate: Gate) -> str:
    if gate.op == "value":
        return "column" if gate.rows else number_text(gate.data)
    if gate.op == "array":
        return f"{gate.data.size:,} numbers"
    if gate.op == "vector" and not gate.flags & gates.RANDOM:
        return f"[{', '.join(_literal(a) if a.op == 'value' else '·' for a in gate.args)}]"
    return "·"


def _label(gate: Gate) -> str:
    if gate.op == "rv":
        return f"{gate.data.name}({', '.join(map(_literal, gate.args))})"
    if gate.op == "observe":
        _, datum, weight = gate.args
        return f"observe {_literal(datum)}" + f", weight {_literal(weight)}" * (
            weight is not gates.UNIT
        )
    if gate.op == "skipped":
        return f"{_literal(gate.args[0])} skipped"
    if gate.op in ("value", "array"):
        return _literal(gate)
    op = gate.data.op if gate.op == "plate" else gate.op
    return _SYMBOLS.get(op, op)


def _name(gate: Gate) -> str | None:
    """A column of names shows its pattern, as `theta[*]`."""
    if gate.identity is None:
        return None
    if not gate.rows:
        return name_of(gate.identity)
    patterns = gate.identity.patterns
    cuts_an_escape = "%" in patterns[0].partition("*")[0][-2:]
    name = name_of(gate.identity.label(0) if cuts_an_escape else patterns[0])
    return name and name + ", …" * (len(patterns) > 1 or cuts_an_escape)
