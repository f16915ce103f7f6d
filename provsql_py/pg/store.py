"""The circuit table: content-addressed and append-only.

A token is a keyed hash of what it names. Whoever holds a token may read its gate, and nobody else.
"""

import orjson

from provsql_py.circuit import storage
from provsql_py.circuit.columns import sent_array
from provsql_py.errors import LimitExceeded, UnknownObject, WrongState
from provsql_py.pg import spi

FORMAT = 1
MAX_BODY_BYTES = 1_000_000_000


def put(kind: str, body: bytes) -> str | None:
    """Store a body and return its token, or None where the transaction cannot write."""
    if len(body) > MAX_BODY_BYTES:
        raise LimitExceeded(f"a gate of {len(body):,} bytes is over the limit of 1 GB")
    token: str | None = None
    with spi.unless_parallel():
        token = spi.value("SELECT provsql._put_gate($1, $2)", ("text", "bytea"), kind, body)
    return token


def find(token: str) -> tuple[str, bytes] | None:
    """The kind and the body that a token names."""
    rows = spi.run("SELECT * FROM provsql._get_gate($1)", ("uuid",), token)
    if rows and rows[0]["format"] != FORMAT:
        raise WrongState(
            f"the gate of token {token} is stored in format {rows[0]['format']}, "
            f"and this version reads format {FORMAT}",
            hint="Upgrade provsql_py.",
        )
    if rows:
        return rows[0]["kind"], rows[0]["body"]
    return (storage.CIRCUIT, f"input()#{token}".encode()) if is_input(token) else None


def read_inputs(tokens: str) -> tuple[storage.Chances, list[storage.Block]]:
    """What is known of some uncertain rows, whose tokens are joined by commas."""
    query = "SELECT * FROM provsql._read_inputs($1::pg_catalog.uuid[])"
    chances, blocks = spi.run(query, ("text",), "{" + tokens + "}")[0].values()
    return sent_array(chances), orjson.loads(blocks) if blocks else []


def is_input(token: str) -> bool:
    """Whether a token is an uncertain row's or a coin's. Those have no entry among the gates."""
    return bool(read_inputs(token)[0][0] >= -1)


def get(token: str) -> tuple[str, bytes]:
    """Like `find`, for a token that has to exist."""
    found = find(token)
    if found is None:
        raise dangling(token)
    return found


def exists(token: str) -> bool:
    """Whether this transaction sees the token. Caches outlive a rollback, so they must ask."""
    return bool(spi.value("SELECT provsql._has_gate($1)", ("uuid",), token)) or is_input(token)


def require(token: str) -> None:
    """Like `exists`, for a token that has to exist."""
    if not exists(token):
        raise dangling(token)


def dangling(token: str) -> UnknownObject:
    """The error for a token that names nothing."""
    return UnknownObject(
        f"token {token} names no gate in provsql.gate",
        hint="Its transaction was rolled back, circuit_cleanup() reclaimed it, or it came from "
        "another database. A dump of single tables leaves out the gates: dump the whole database.",
    )
