"""The text form of a value, read strictly. docs/architecture.md has the grammar."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from provsql_py import families
from provsql_py.circuit import gates, identity, storage
from provsql_py.circuit.columns import Column, checked_rows
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.operations import ANY, EVENT, NUMBER, REDUCTIONS, SIGNATURES, VECTOR
from provsql_py.errors import LimitExceeded, MalformedValue
from provsql_py.runtime import poll

if TYPE_CHECKING:
    from provsql_py.families.base import Family

MAX_GATES = 20_000_000
_SLICE = 16_384  # characters read between two polls
_CUT = re.compile(r"[(,)]")
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|inf|Infinity)")
_PLATE = re.compile(r"([a-z]+)\[([0-9]{1,12})\]")
_TOKEN = re.compile(storage.TOKEN_PATTERN)
_TRUTH = {"true": gates.ONE, "t": gates.ONE, "false": gates.ZERO, "f": gates.ZERO}
_TAGGED = frozenset(("named", "input", "clauses", "fitted", "skipped"))


def pieces(text: str) -> list[str]:
    """Split a value into openings `op(`, closings `)tag`, and what stands alone between commas."""
    return text.replace("(", "(,").replace(")", ",)").split(",")


def _sliced_pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        poll()
        cut = _CUT.search(text, start + _SLICE)
        end = cut.end() - (cut[0] == ")") if cut else len(text)
        yield from pieces(text[start:end])
        start = end


def is_number(text: str) -> bool:
    """Whether a text spells a constant."""
    return _NUMBER.fullmatch(text.strip()) is not None


def first_argument(text: str) -> tuple[str, str]:
    """The text of the outermost gate's first argument, and of the rest. The gate has no tag."""
    depth = 0
    for mark in re.finditer("[(),]", text):
        if mark[0] == "," and depth == 1:
            return text[text.index("(") + 1 : mark.start()], text[mark.end() : -1]
        depth += (mark[0] == "(") - (mark[0] == ")")
    raise MalformedValue(f"{text[:40]!r} is not a well-formed value")


class _Source:
    """A text being read: the value itself, or a stored one that it refers to."""

    def __init__(self, text: str, token: str | None) -> None:
        self.token = token
        self.gate_count = text.count("(")
        self.pieces = iter(pieces(text)) if len(text) <= _SLICE else _sliced_pieces(text)
        self.open: list[tuple[str, list[Gate]]] = []
        self.args: list[Gate] = []
        self.scopes: list[list[Gate]] = []


def parse(text: str, recall: Callable[[str], Gate | None] | None = None, rows: int = 0) -> Gate:
    """The gate that a value, or a template of so many rows, spells.

    A token's gate is read from storage unless `recall` has it.
    """
    if text.startswith("clauses()") and all(text.find(mark, 9) < 0 for mark in "(),"):
        return gates.intern("clauses", (), text[9:])  # one long tag, which need not be sliced
    sources = [_Source(text if "(" in text else text.strip(), None)]
    stored: dict[str, Gate | None] = {}
    count = sources[0].gate_count
    while True:
        if count > MAX_GATES:
            raise LimitExceeded(f"a circuit has more than {MAX_GATES:,} gates")
        source = sources[-1]
        for piece in source.pieces:
            if not piece:
                continue
            if piece[-1] == "(":
                source.open.append((piece[:-1], source.args))
                source.args = []
                if piece == "let(":
                    source.scopes.append(source.args)
            elif piece[0] == ")":
                if not source.open:
                    raise MalformedValue("a closing bracket has no opening one")
                op, outer = source.open.pop()
                if op == "let":
                    source.scopes.pop()
                outer.append(_close(op, source.args, piece[1:]))
                source.args = outer
            elif len(piece) != 36 or not _TOKEN.fullmatch(piece):
                source.args.append(_atom(piece, source.scopes))
            elif recall and (recalled := recall(piece)):
                source.args.append(recalled)
            elif piece not in stored:
                stored[piece] = None
                sources.append(_Source(_stored_text(piece), piece))
                count += sources[-1].gate_count
                break
            elif known := stored[piece]:
                source.args.append(known)
            else:
                raise MalformedValue(f"the gate of token {piece} contains itself")
        else:
            if source.open or len(source.args) != 1 or source.args[0].rows not in (0, rows):
                raise MalformedValue("it is not one complete expression")
            sources.pop()
            if source.token is None:
                return source.args[0]
            poll()
            stored[source.token] = source.args[0]
            sources[-1].args.append(source.args[0])


def _stored_text(token: str) -> str:
    kind, body = storage.active.get(token)
    if kind != storage.CIRCUIT:
        raise MalformedValue(f"token {token} names a {kind}, not a gate")
    return body.decode(errors="replace")


def _atom(piece: str, scopes: list[list[Gate]]) -> Gate:
    if piece[0] == "$":
        return gates.intern("value", (), Column.read(piece))
    if piece[0] == "^" and scopes and re.fullmatch("[0-9]{1,9}", piece[1:]):
        if int(piece[1:]) < len(scopes[-1]):
            return scopes[-1][int(piece[1:])]
    elif len(piece) < 1000:
        return _literal(piece)
    raise MalformedValue(f"{piece[:40]!r} is neither a number nor a gate")


@lru_cache(maxsize=1024)
def _literal(piece: str) -> Gate:
    if _NUMBER.fullmatch(piece):
        return gates.value(float(piece))
    if piece in _TRUTH:
        return _TRUTH[piece]
    raise MalformedValue(f"{piece[:40]!r} is neither a number nor a gate")


def _close(op: str, args: list[Gate], tag: str) -> Gate:
    signature = SIGNATURES.get(op)
    if signature is None:
        return _special_form(op, args, tag)
    if op == "observe" and len(args) == 2:
        args.append(gates.UNIT)
    kinds = signature.arguments
    _expect(op, args, kinds * max(len(args), 1) if signature.repeats else kinds)
    if (op in _TAGGED) != bool(tag):
        raise MalformedValue(f"{tag[:40]!r} cannot follow {op}(…)")
    if op == "observe" or op == "skipped":
        if args[-1].op != "value" or args[op == "observe"].op != "value":
            raise MalformedValue(f"{op} takes literal numbers")
        return gates.intern(op, tuple(args), None, _identity(tag) if tag else None)
    if op == "fitted" or op == "clauses":
        return gates.intern(op, tuple(args), tag)
    if op == "named" and args[0].rows and "|" not in tag:
        raise gates.two_laws(tag)
    return gates.intern(op, tuple(args), None, _identity(tag)) if tag else gates.make(op, *args)


def _special_form(op: str, args: list[Gate], tag: str) -> Gate:
    """Leaves, plates, and the forms that are short for other gates."""
    if op[-1:] == "]":
        match = _PLATE.fullmatch(op)
        if match and (match[1] in REDUCTIONS or match[1] in ("times", "plus")):
            _expect(op, args, SIGNATURES[match[1]].arguments)
            return gates.plate(match[1], checked_rows(int(match[2])), args[0], tag)
    elif tag and op == "dirichlet":
        return _dirichlet(args, _identity(tag))
    elif tag and _family(op[:80]):
        for arg in args:
            if arg.weight > gates.GATE_BYTES:
                return _leaf(op, args, tag)
        return _leaf(op, args, tag) if "|" in tag else _small_leaf(op, tuple(args), tag)
    elif args and not tag:
        if op == "let":
            return args[-1]
        if op == "array" and len(args) == 1 and args[0].op == "value" and args[0].rows:
            return gates.intern(op, (), args[0].data)
        if op == "dot":
            _expect(op, args, (NUMBER, NUMBER) * (len(args) // 2))
            pairs = zip(args[: len(args) // 2], args[len(args) // 2 :], strict=True)
            return gates.make("add", *(gates.make("mul", *pair) for pair in pairs))
    raise MalformedValue(f"{op[:40]}(…){tag[:20]} is not a gate")


def _leaf(op: str, args: Sequence[Gate], tag: str) -> Gate:
    family, kinds = _family(op)  # type: ignore[misc]
    _expect(op, args, kinds)
    _check_parameters(family, args)
    if family.location_scale and args[family.location_scale[1]] is gates.NOUGHT:
        return gates.intern("named", (args[family.location_scale[0]],), None, _identity(tag))
    return gates.leaf(family, args, _identity(tag))


_small_leaf = lru_cache(maxsize=256)(_leaf)  # a prior is spelled again in every row and group


def _check_parameters(family: "Family", args: Sequence[Gate]) -> None:
    """As much of a constructor's checks as needs no column to be read."""
    if args[0].kind != VECTOR:
        family.check(*[arg.data if type(arg.data) is float else None for arg in args])
        return
    first, second = (len(arg.args) or arg.data.size for arg in args[:2])
    is_grid = family.name.endswith("empirical_cdf")
    if first != second or first <= is_grid or args[1].flags or (is_grid and args[0].flags):
        raise MalformedValue(f"the tables of {family.name} do not fit together")


@lru_cache(maxsize=128)
def _family(name: str) -> tuple[families.Family, list[str]] | None:
    """A family, and the kinds of its parameters."""
    if not families.exists(name):
        return None
    family = families.get(name)
    return family, [VECTOR if parameter.vector else NUMBER for parameter in family.parameters]


def _dirichlet(alphas: list[Gate], whole: str | Ids) -> Gate:
    """Independent gamma(alpha, 1) variables, each divided by their sum."""
    _expect("dirichlet", alphas, (NUMBER,) * max(len(alphas), 1))

    def part(form: str, place: int) -> str | Ids:
        return identity.derive(whole, lambda label: form.format(label, place))

    gamma = families.get("gamma")
    parts = [gates.leaf(gamma, (a, gates.UNIT), part("#{}.{}", k)) for k, a in enumerate(alphas, 1)]
    total = gates.make("add", *parts)
    shares = [gates.make("div", gate, total) for gate in parts]
    if (whole if isinstance(whole, str) else whole.patterns[0])[0] == "@":
        shares = [
            gates.intern("named", (share,), None, part("{}[{}]", k))
            for k, share in enumerate(shares, 1)
        ]
    return gates.make("vector", *shares)


def _identity(tag: str) -> str | Ids:
    if tag[0] not in "#@" or len(tag) < 2 or ("*" in tag and "|" not in tag):
        raise MalformedValue(f"{tag[:40]!r} is not a variable's identity")
    return Ids.read(tag) if "|" in tag else tag


def _expect(op: str, args: Sequence[Gate], kinds: Sequence[str]) -> None:
    if len(args) != len(kinds):
        raise MalformedValue(f"{op} takes {len(kinds)} arguments, not {len(args)}")
    for place, arg in enumerate(args):
        kind = kinds[place]
        if arg.kind != kind and (kind != ANY or arg.kind not in (NUMBER, EVENT)):
            raise MalformedValue(f"{op} takes a {kind} where it was given a {arg.kind}")
