"""Conversions between values and `uuid` tokens."""

from provsql_py.circuit import storage
from provsql_py.circuit.operations import NUMBER
from provsql_py.circuit.writing import INLINE_BYTES, write
from provsql_py.errors import ReadOnly
from provsql_py.pg import store
from provsql_py.pg.arguments import decoded
from provsql_py.pg.values import has_token, load


def to_token(text: str) -> str:
    """Stores a value, and returns its token. An observation has one, however it was spelled."""
    gate = load(text, "value")
    if gate.op == "input":
        load(text := gate.identity[1:], "value")
    if gate.op == "observe" and not has_token(text):
        text = write(gate)
    token = text if storage.is_token(text) else store.put(storage.CIRCUIT, text.encode())
    if token is None:
        raise ReadOnly(
            "cannot make a token in a read-only transaction, since that stores the gate",
            hint="Keep the value as a random_variable or an event: those need no storage.",
        )
    return token


def to_variable(token: str) -> str:
    """The random variable that a token names."""
    return _value(token, NUMBER)


def to_event(token: str) -> str:
    """The value that a token names, of either type: readouts get both through this cast."""
    return f"input()#{token}" if store.is_input(token) else _value(token, None)


def _value(token: str, kind: str | None) -> str:
    """A small value comes back as it went in, so that it reads well and its rows fold."""
    stored_as, body = store.get(token)
    is_small = stored_as == storage.CIRCUIT and len(body) <= INLINE_BYTES
    text = decoded(body) if is_small and not has_token(decoded(body)) else token
    load(text, "token", kind)
    return text
