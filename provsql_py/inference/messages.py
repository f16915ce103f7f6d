"""Recognises a term as conjugate, and reduces its rows to a message about its latent variable."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.gates import Gate, Number
from provsql_py.circuit.walking import leaves
from provsql_py.errors import Declined, MalformedValue
from provsql_py.families import conjugacy
from provsql_py.model.likelihood import Term
from provsql_py.model.variables import Positions
from provsql_py.runtime import poll

_BLOCK_ROWS = 2**16
_ALGEBRAIC = ("add", "sub", "neg", "mul", "div", "sqrt", "pow")


class Slot(NamedTuple):
    """The one random parameter of a term, which is `scale * leaf ** power + shift`."""

    place: int
    leaf: Gate
    scale: Number
    shift: Number
    power: float


def random_slot(term: Term) -> Slot:
    """The slot of an observed or right-censored leaf whose other parameters are literal."""
    log = term.log
    if term.statistics and (found := leaves([log])):  # the rows need not be read
        return Slot(-1, found[0], 1.0, 0.0, 1.0)
    if log.op == "log_density" and log.args[0].op == "value":
        parameters = log.args[1:]
    elif log.op == "log_interval" and log.args[0].op == "value" and log.args[1] is gates.INFINITY:
        parameters = log.args[2:]
    else:
        raise Declined("a factor is not a plain observation of a leaf")
    random = [place for place, gate in enumerate(parameters) if gate.op != "value"]
    if len(random) != 1:
        raise Declined(f"an observed {log.data.name} has {len(random)} random parameters")
    gate, path = parameters[random[0]], []
    while gate.op != "rv":
        if gate.op not in _ALGEBRAIC:
            raise Declined(f"{gate.op} in a parameter has no conjugate rule")
        inner = [arg for arg in gate.args if arg.op != "value"]
        if len(inner) != 1:
            raise Declined(f"a parameter of {log.data.name} combines several variables")
        path.append(gate)
        gate = inner[0]
    slot = Slot(random[0], gate, 1.0, 0.0, 1.0)
    if path:
        with np.errstate(all="ignore"):
            for step in reversed(path):
                slot = _through(step, slot)
        if not (np.isfinite(slot.scale).all() and np.isfinite(slot.shift).all()):
            raise Declined(f"a parameter of {log.data.name} has an infinite coefficient")
    return slot


def _through(gate: Gate, slot: Slot) -> Slot:
    """The slot after one more operation, all of whose other arguments are literal."""
    op, (place, leaf, scale, shift, power) = gate.op, slot
    literals = [arg.number for arg in gate.args if arg.op == "value"]
    comes_first = gate.args[0].op != "value"
    factor: Number = 1.0
    if op == "add":
        shift = sum(literals, shift)
    elif op == "sub":
        shift, factor = shift - literals[0], 1.0 if comes_first else -1.0
    elif op == "neg":
        factor = -1.0
    elif op == "mul":
        for literal in literals:
            factor = factor * literal
    elif op == "div" and comes_first:
        scale, shift = np.divide(scale, literals[0]), np.divide(shift, literals[0])
    elif op in ("sqrt", "div") or (op == "pow" and comes_first and not gate.args[1].rows):
        if np.any(shift) or not laws.is_nonnegative(leaf):
            raise Declined(f"{op} of a shifted or signed variable has no conjugate rule")
        exponent = float(literals[0]) if op == "pow" else 0.5 if op == "sqrt" else -1.0
        scale, power = np.power(scale, exponent), power * exponent
        factor = literals[0] if op == "div" else 1.0
    else:
        raise Declined(f"{op} in a parameter has no conjugate rule")
    return Slot(place, leaf, scale * factor, shift * factor, power)


def data_of(term: Term) -> Any:
    """The datum, or the censoring time, of each row."""
    datum = term.log.args[0]
    return datum.data.values if datum.rows else np.full(term.rows, datum.data)


def message(
    term: Term, slot: Slot, prior: str, groups: Positions | None = None, n_groups: int = 1
) -> Any:
    """What a term says about its slot's variable, or about each group's, under such a prior."""
    if term.statistics:
        whole = _read(term.statistics, prior)
        if groups is None:
            return whole
        return type(whole)(*(np.bincount(groups[:1], [field], n_groups) for field in whole))
    log = term.log
    rule = conjugacy.rule(log.data.name, slot.place, prior)
    reduce, parameters = rule.message, log.args[1:]
    if log.op == "log_interval":
        reduce, parameters = partial(rule.message, censored=True), log.args[2:]
    literals = [gate.number if gate.op == "value" else None for gate in parameters]
    columns: tuple[Any, ...] = data_of(term), term.weight.number, *literals, slot.scale, slot.shift
    if term.rows <= _BLOCK_ROWS or n_groups > _BLOCK_ROWS:
        return reduce(columns[0], columns[1], literals, *slot[2:], groups, n_groups)
    total = None
    for start in range(0, term.rows, _BLOCK_ROWS):
        poll()
        block = slice(start, start + _BLOCK_ROWS)
        cut: list[Any] = [c[block] if isinstance(c, np.ndarray) else c for c in (*columns, groups)]
        data, weights, *literals, scale, shift, owners = cut
        part = reduce(data, weights, literals, scale, shift, slot.power, owners, n_groups)
        total = part if total is None else total.merge(part)
    return total


def write(prior: str, fields: Any) -> str:
    """A message as a plate's statistics."""
    return f"~{prior}:" + ":".join(number_text(float(field)) for field in fields)


def _read(statistics: str, prior: str) -> Any:
    try:
        fields = [float(field) for field in statistics.split(":")[1:]]
        sizes = fields[: 1 if prior == "normal" else 2]
        if statistics.startswith(f"~{prior}:") and np.isfinite(fields).all() and min(sizes) >= 0:
            return conjugacy.MESSAGES[prior](*fields)
    except (TypeError, ValueError):
        pass
    raise MalformedValue("a plate's statistics cannot be read")
