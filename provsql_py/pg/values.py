"""From SQL values to gates and back, through a bounded cache that never outlives a rollback."""

import re
from functools import lru_cache

from cachetools import LRUCache

from provsql_py.circuit import gates, storage
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT, NUMBER
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import footprint
from provsql_py.circuit.writing import compact, write
from provsql_py.errors import InvalidArgument, MalformedValue
from provsql_py.pg import store

TRUE, FALSE = "one()", "zero()"
CACHE_BYTES = 256 * 2**20
_LEAST_BYTES = CACHE_BYTES // 256
_SMALL_BYTES = 8192
_REFERENCES = re.compile(rf"[(,]({storage.TOKEN_PATTERN})(?=[,)])")
_STORED_COLUMN = re.compile(rf"[:|]{storage.TOKEN_PATTERN}")
_ANY_TOKEN = re.compile("-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-")


class _CircuitTable(storage.Storage):
    def put(self, kind: str, body: bytes) -> str | None:
        return store.put(kind, body)

    def get(self, token: str) -> tuple[str, bytes]:
        return store.get(token)

    def inputs(self, tokens: str) -> tuple[storage.Chances, list[storage.Block]]:
        return store.read_inputs(tokens)


storage.active = _CircuitTable()
_cache: LRUCache[str, tuple[Gate, list[str], int]] = LRUCache(
    CACHE_BYTES, getsizeof=lambda entry: entry[2]
)
_parse_small = lru_cache(maxsize=64)(parse)


def has_token(text: str) -> bool:
    """Whether a value may refer to the circuit table."""
    return "-" in text and _ANY_TOKEN.search(text) is not None


def has_stored_column(text: str) -> bool:
    """Whether a value keeps a column in the circuit table."""
    return has_token(text) and _STORED_COLUMN.search(text) is not None


def load(text: str, argument: str, kind: str | None = None) -> Gate:
    """The gate of a SQL value. `argument` names it in errors; `kind` is the type it must have."""
    try:
        gate = _load(text)
    except MalformedValue as error:
        raise malformed(text, argument, kind, error.message) from None
    if gate.kind != kind and (kind or gate.kind not in (NUMBER, EVENT)):
        raise InvalidArgument(
            f"the argument {argument} must be of type {kind or 'random_variable or event'}, "
            f"but it holds a value of type {gate.kind}"
        )
    return gate


def load_evidence(text: str | None, argument: str = "ev") -> Gate:
    """An event, where NULL is no evidence."""
    return gates.ONE if text is None else load(text, argument, EVENT)


def dump(gate: Gate) -> str:
    """The SQL value of a gate."""
    return compact(write(gate))


def malformed(text: str, argument: str, kind: str | None, why: str) -> MalformedValue:
    """The error for text that is no value."""
    shown = text if len(text) <= 60 else text[:60] + "…"
    return MalformedValue(
        f'the argument {argument} is not a well-formed {kind or "value"}: "{shown}" ({why})',
        hint="Values come from constructors: write normal(0, 1), without quotes.",
    )


def _load(text: str) -> Gate:
    if len(text) <= _SMALL_BYTES and not has_token(text):
        return _parse_small(text)
    entry = _cache.get(text)
    if entry is not None:
        for token in entry[1]:
            store.require(token)
        return entry[0]
    references = _REFERENCES.findall(text, 0, text.rfind(")") + 1)
    tokens = [text] if storage.is_token(text) else list(dict.fromkeys(references))
    for token in tokens:
        if token in _cache:
            store.require(token)
        elif token != text and len(tokens) <= 4:  # such as one fit, in the values of many rows
            _load(token)
    gate = parse(text, _recall)
    _cache[text] = gate, tokens, min(max(footprint(gate), _LEAST_BYTES), CACHE_BYTES * 3 // 4)
    return gate


def _recall(token: str) -> Gate | None:
    """What a stored gate refers to exists if that gate does, so only the outermost are checked."""
    entry = _cache.get(token)
    return entry[0] if entry else None
