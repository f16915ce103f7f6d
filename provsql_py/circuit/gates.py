"""Gates, and the functions that make them.

Gates are immutable and interned: two are equal exactly when they are the same object. A gate with
`rows` stands for that many gates at once, its numbers and identities being columns; a `plate`
gate reduces such a template to one value.

    op           data          identity     args
    value        float|Column
    array        Column                                 a long vector of literals
    rv           Family        str|Ids      parameters  a leaf
    named                      str|Ids      x           a name for a derived quantity
    input                      str|Ids                  an uncertain row
    clauses      str                                    tokens of uncertain rows
    plate        Plate                      template
    observe                                 x, datum, weight
    fitted       str                        evidence    data is the packed posterior
    log_density  Family                     x, parameters        these two have no text form
    log_interval Family                     low, high, parameters: ln P(low <= X <= high)
    computed     function                   inputs      nor has this: a vector from whole columns

The other gates have only arguments: see `operations.SIGNATURES`.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.columns import Column
from provsql_py.circuit.identity import Ids, name_of
from provsql_py.circuit.operations import (
    ARITHMETIC,
    COMPARISONS,
    EVENT,
    NUMBER,
    OVER_ROWS,
    REDUCTIONS,
    SIGNATURES,
    VECTOR,
)
from provsql_py.errors import InvalidArgument, MalformedValue, Unsupported

if TYPE_CHECKING:
    from provsql_py.families.base import Family

# Flags, each set when the gate or anything under it is such a gate.
RANDOM, CONDITIONED, INPUT, PLATE, OBSERVED, NAMED, FITTED = 1, 2, 4, 8, 16, 32, 64
_FLAGS = {
    "rv": RANDOM,
    "variable": RANDOM,  # a leaf known by its position: see lowering/joint.py
    **dict.fromkeys(OVER_ROWS, RANDOM | INPUT),
    "conditioned": CONDITIONED,
    "plate": PLATE,
    "observe": OBSERVED,
    "named": NAMED,
    "fitted": FITTED,
}
_KINDS = {op: signature.result for op, signature in SIGNATURES.items()}
_KINDS |= {"array": VECTOR, "computed": VECTOR}
_CONTINUOUS_LIKE_FIRST = frozenset(("conditioned", "observe", "element"))
_REFUSES_DENSITY = {"not": "negated", "plus": "an alternative", "mixture": "a condition"}

GATE_BYTES = 400.0
Number = float | NDArray[np.float64]


class Plate(NamedTuple):
    """`statistics` is what a conjugate rule made of the rows, kept so that none is read again."""

    op: str
    rows: int
    statistics: str = ""


class Gate:
    """A node of a circuit. `continuous` marks a number without atoms, or an event with a density."""

    __slots__ = (
        "__weakref__",
        "args",
        "continuous",
        "data",
        "flags",
        "identity",
        "kind",
        "op",
        "rows",
        "weight",
    )
    op: str
    args: tuple["Gate", ...]
    data: Any
    identity: Any
    kind: str
    rows: int
    flags: int
    weight: float  # roughly its bytes in memory, counting what is shared once for each use
    continuous: bool

    @property
    def number(self) -> Number:
        """What a `value` or an `array` gate holds."""
        data = self.data
        return data if type(data) is float else data.values

    def __repr__(self) -> str:
        return f"<{self.data.name if self.op == 'rv' else self.op} gate, {self.rows} rows>"


class _Entry(ref[Gate]):
    """A weak reference that knows its key. `WeakValueDictionary` would double a gate's cost."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


_interned: dict[tuple[Any, ...], _Entry] = {}


def _forget(entry: Any, table: dict[tuple[Any, ...], _Entry] = _interned) -> None:
    key = entry.key
    if table.get(key) is entry:
        del table[key]


def intern(op: str, args: tuple[Gate, ...], data: Any = None, identity: Any = None) -> Gate:
    """The gate with exactly these parts, with no simplification."""
    key = (op, args, data, identity)
    known = _interned.get(key)
    gate: Gate | None = known() if known else None
    if gate is not None:
        return gate
    rows, flags, continuous, weight = 0, _FLAGS.get(op, 0), False, GATE_BYTES
    if type(data) is Column:
        rows, weight = data.size if op == "value" else 0, 8.0 * data.size
    elif type(identity) is Ids:
        rows, weight = identity.size, 8.0 * identity.size
    for arg in args:
        flags |= arg.flags
        continuous |= arg.continuous
        weight += arg.weight
        if arg.rows != rows and arg.rows and op != "computed":
            if rows:
                raise MalformedValue("the columns of a plate differ in length")
            rows = arg.rows
    if op == "rv":
        continuous = not data.discrete
    elif op in _CONTINUOUS_LIKE_FIRST:
        continuous = args[0].continuous
    elif op in COMPARISONS or op == "defined":
        continuous = False
    gate = Gate()
    gate.op, gate.args, gate.data, gate.identity = op, args, data, identity
    gate.kind = args[0].kind if op in ("plate", "conditioned") else _KINDS.get(op, NUMBER)
    gate.rows, gate.flags, gate.continuous = 0 if op == "plate" else rows, flags, continuous
    gate.weight = weight
    entry = _interned[key] = _Entry(gate, _forget)
    entry.key = key
    return gate


ONE, ZERO = intern("one", ()), intern("zero", ())


def value(number: Any) -> Gate:
    """A literal: a number, or an array with one number per row."""
    if isinstance(number, np.ndarray) and number.ndim:
        return intern("value", (), Column(number.astype(float, copy=False)))
    return intern("value", (), float(number) + 0.0)


UNIT, NOUGHT, INFINITY, MINUS_INFINITY = map(value, (1, 0, np.inf, -np.inf))


def vector(numbers: NDArray[np.float64]) -> Gate:
    """A vector of literals. A short one has a gate per entry, so that its rows can fold."""
    if len(numbers) > 64:
        return intern("array", (), Column(np.asarray(numbers, float)))
    return intern("vector", tuple(map(value, numbers.tolist())))


def leaf(family: "Family", parameters: Sequence[Gate], identity: "str | Ids") -> Gate:
    """A variable with a law of its own."""
    gate = intern("rv", tuple(parameters), family, identity)
    if gate.rows and isinstance(identity, str):
        raise two_laws(identity)
    return gate


def two_laws(identity: str) -> InvalidArgument:
    """The error for a name that stands for two different things."""
    return InvalidArgument(
        f'the variable "{name_of(identity) or identity}" has two different laws in one circuit',
        hint="A name stands for one variable: write its law the same way everywhere, "
        "or put what differs into the name, as in 'theta[' || id || ']'.",
    )


def make(op: str, *args: Gate) -> Gate:
    """A gate that has only arguments. Whatever does not depend on a variable is computed."""
    if op in ARITHMETIC or op in COMPARISONS:
        return _arithmetic(op, args)
    if op in _REFUSES_DENSITY:
        refuse_density(op, args[:1] if op == "mixture" else args)
    if op in ("times", "plus"):
        neutral, absorbing = (ONE, ZERO) if op == "times" else (ZERO, ONE)
        args = tuple(arg for arg in dict.fromkeys(args) if arg is not neutral)
        if absorbing in args:
            return absorbing
        if len(args) < 2:
            return args[0] if args else neutral
    elif op == "not" and args[0].op in ("one", "zero", "skipped", "not"):
        return args[0].args[0] if args[0].op == "not" else ONE if args[0] is ZERO else ZERO
    elif op == "mixture" and args[0] in (ONE, ZERO):
        return args[1] if args[0] is ONE else args[2]
    elif op == "conditioned" and args[1] is ONE:
        return args[0]
    elif op == "element" and args[0].op == "vector" and args[1].op == "value" and not args[1].rows:
        place = args[1].data
        if place % 1 == 0 and 1 <= place <= len(args[0].args):
            return args[0].args[int(place) - 1]
    return intern(op, args)


def plate(op: str, rows: int, template: Gate, statistics: str = "") -> Gate:
    """`op` (times, plus, add, mul, greatest or least) over the rows of a template."""
    if template.rows not in (0, rows):
        raise MalformedValue("a plate's columns do not have its number of rows")
    if op == "plus":
        refuse_density(op, (template,))
    if template.rows or template.op == "skipped":
        return intern("plate", (template,), Plate(op, rows, statistics))
    if op in ("add", "mul") and rows > 1:
        return make("mul" if op == "add" else "pow", template, value(rows))
    return template


def rebuild(gate: Gate, args: Sequence[Gate]) -> Gate:
    """The same gate over other arguments."""
    args = tuple(args)
    if args == gate.args:
        return gate
    if gate.op == "plate":
        return plate(gate.data.op, gate.data.rows, args[0])
    if gate.data is None and gate.identity is None:
        return make(gate.op, *args)
    return intern(gate.op, args, gate.data, gate.identity)


def indicator(gate: Gate) -> Gate:
    """A number as it is, and an event as 1 when it holds and 0 when not."""
    return make("mixture", gate, UNIT, NOUGHT) if gate.kind == EVENT else gate


def _arithmetic(op: str, args: tuple[Gate, ...]) -> Gate:
    for arg in args:
        if arg.op != "value":
            return arg if len(args) == 1 and op in REDUCTIONS else intern(op, args)
    numbers = [arg.number for arg in args]
    if op in COMPARISONS:
        holds = COMPARISONS[op](*numbers)
        return ONE if holds.all() else intern(op, args) if holds.any() else ZERO
    with np.errstate(all="ignore"):
        result = ARITHMETIC[op](*numbers)
    # A value outside a function's domain stays a gate: it is an error only if it is used.
    return intern(op, args) if np.isnan(result).any() else value(result)


def refuse_density(op: str, events: Iterable[Gate]) -> None:
    """Refuse observations of continuous variables as arguments of `not`, `plus` or `mixture`."""
    if any(event.continuous for event in events):
        raise Unsupported(
            "an observation of a continuous variable is a density, not something with a "
            f"probability, so it cannot be {_REFUSES_DENSITY[op]}",
            hint="Combine observations with & or and_agg, or compare with an interval instead.",
        )
