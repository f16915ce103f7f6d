"""Observations, Boolean combinations and conditioning. Each joins its arguments' text."""

from collections.abc import Callable, Sequence

from orjson import dumps

from provsql_py.circuit import gates
from provsql_py.circuit.columns import checked_rows, publish, sent_array
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.operations import EVENT, NUMBER, SIGNATURES
from provsql_py.circuit.reading import first_argument
from provsql_py.circuit.storage import is_token
from provsql_py.circuit.walking import take, walk
from provsql_py.circuit.writing import combine, compact, write
from provsql_py.errors import InvalidArgument, TypeMismatch, Unsupported
from provsql_py.pg import arguments
from provsql_py.pg.arguments import BRACKET
from provsql_py.pg.sealing import seal
from provsql_py.pg.values import FALSE, TRUE, dump, has_token, load

_join = b"".join
_CONDITIONED = "conditioned("


def observe(x: bytes, datum: float) -> bytes:
    """The event that x took this value. Every row comes through here."""
    if datum - datum or BRACKET not in x:
        return observe_weighted(arguments.decoded(x), datum, 1.0).encode()
    number = dumps(datum).removesuffix(b".0")  # `number_text`, inlined to save each row a call
    return _join((b"observe(", x, b",", number, b")"))


def observe_weighted(x: str, datum: float, weight: float) -> str:
    """An observation whose likelihood is raised to a power."""
    if weight < 0:
        raise InvalidArgument(f"the argument weight must be 0 or more, got {weight}")
    text = f"observe({arguments.operand(x, 'x')},{arguments.finite(datum, 'datum')}"
    return f"{text})" if weight == 1 else f"{text},{arguments.finite(weight, 'weight')})"


def observe_all(x: str, packed: bytes, size: int) -> str:
    """A new draw of x's law for each datum. `packed` is the array's binary form without NULLs."""
    law = load(x, "x", NUMBER)
    if law.op != "rv":
        raise Unsupported(
            f"the argument x must be a leaf, such as normal(mu, 1), not a {law.op} gate",
            hint="Observe anything else a row at a time: and_agg(observe(…, datum)).",
        )
    data = sent_array(packed)
    skipped = size - len(data)
    if not len(data):
        return seal("times", [], skipped)
    for extreme in data.min(), data.max():
        arguments.finite(float(extreme), "data")
    rows = checked_rows(len(data))
    column = publish(data)
    spelling = x if has_token(x) else write(law)  # one text, however x was spelled
    ids = Ids.of_content(rows, spelling.encode(), data.data)
    leaf = gates.leaf(law.data, law.args, ids)
    template = gates.intern("observe", (leaf, gates.intern("value", (), column), gates.UNIT))
    return seal("times", [(rows, write(template if rows > 1 else take([template], 0)[0]))], skipped)


def spells_event(text: str) -> bool:
    """Whether a value's outermost gate is one that gives an event."""
    signature = SIGNATURES.get(text[:12].partition("(")[0].partition("[")[0])
    return signature is not None and signature.result == EVENT


def probable(text: str, argument: str, op: str) -> str:
    """An event's text, refused if it is a density, which `op` cannot take."""
    text = arguments.event(text, argument)
    if "observe(" in text or is_token(text):
        gates.refuse_density(op, [load(text, argument, EVENT)])
    return text


def connective(op: str) -> Callable[[Sequence[str | None]], str]:
    """`times` or `plus` of an array, skipping NULLs."""
    neutral = TRUE if op == "times" else FALSE

    def apply(array: Sequence[str | None]) -> str:
        present = [text for text in array if text is not None]
        if present:
            arguments.entries(present, "events")
        checked = (
            arguments.event(text, "event") if op == "times" else probable(text, "event", op)
            for text in present
        )
        parts = [text for text in dict.fromkeys(checked) if text != neutral]
        if len(parts) < 2:
            return parts[0] if parts else neutral
        return combine(f"{op}({','.join(parts)})", *parts)

    return apply


_all = connective("times")


def infix(op: str) -> Callable[[str | None, str | None], str | None]:
    """`&` or `||`."""
    apply = connective(op)

    def operator(left: str | None, right: str | None) -> str | None:
        if left is not None and left.startswith(_CONDITIONED):
            misplaced_condition()
        return None if left is None and right is None else apply((left, right))

    return operator


def misplaced_condition(*operands: object) -> None:
    """The left side of `&` or `||` is conditioned, which is nearly always a missing bracket."""
    raise TypeMismatch(
        "a | p & q reads as (a | p) & q, because |, & and || share one precedence",
        hint="Bracket the evidence: a | ((p) & (q)).",
    )


def negate(text: str) -> str:
    """Not."""
    text = probable(text, "event", "not")
    return {TRUE: FALSE, FALSE: TRUE}.get(text) or compact(f"not({text})")


def monus(left: str, right: str) -> str:
    """The left event and not the right one."""
    return _all((left, negate(right)))


def given(text: str) -> str:
    """The event, with each `x = constant` among its factors read as an observation."""
    if text.startswith("eq("):
        x, _, datum = text[3:-1].rpartition(",")
        if ")" not in datum and (number := arguments.literal(datum, "e")) is not None:
            return observe_weighted(x, number, 1.0)
    if text.startswith("observe(") or ("eq(" not in text and not has_token(text)):
        return arguments.event(text, "e")
    event = load(text, "e", EVENT)

    def factors(gate: Gate) -> tuple[Gate, ...]:
        is_product = gate.op == "times" or (gate.op == "plate" and gate.data.op == "times")
        return gate.args if is_product or gate.op == "conditioned" else ()

    read: dict[Gate, Gate] = {}
    for gate in walk([event], children=factors):
        if gate.op == "eq" and (sides := sorted(gate.args, key=_is_value))[1].op == "value":
            read[gate] = gates.intern("observe", (*sides, gates.UNIT))
        else:
            read[gate] = gates.rebuild(gate, [read[a] for a in factors(gate)] or gate.args)
    return text if read[event] is event else dump(read[event])


def _is_value(gate: Gate) -> bool:
    return gate.op == "value"


def condition(target: str | None, evidence: str | None) -> str | None:
    """The target given the evidence. The result is never a token, so `&` can see what it is."""
    if target is None or evidence is None:
        return target
    earlier = None
    if target.startswith(_CONDITIONED):
        # In `p | observe(bernoulli(p), 1)` both sides hold p's evidence, which would double.
        bare, earlier = first_argument(target)
        target, evidence = bare, evidence.replace(target, bare)
    evidence = _all((earlier, given(evidence)))
    return target if evidence == TRUE else f"{_CONDITIONED}{compact(target)},{compact(evidence)})"


def to_boolean(text: str) -> bool:
    """A certain event as a boolean."""
    event = load(text, "event", EVENT)
    if event.op not in ("one", "zero", "skipped"):
        raise TypeMismatch(
            "an uncertain event stands where SQL wants a boolean",
            hint="Combine events with &, || and !, and measure one with probability(). To use a "
            "comparison of random variables in WHERE or CASE, run the query through rewrite().",
        )
    return event is not gates.ZERO
