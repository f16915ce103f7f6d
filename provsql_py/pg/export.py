"""Values that leave their database, and values that come in."""

import re
from binascii import b2a_base64

from provsql_py.circuit import storage
from provsql_py.circuit.writing import write
from provsql_py.errors import UnknownObject
from provsql_py.pg import store
from provsql_py.pg.values import has_token, load
from provsql_py.runtime import poll


def self_contained(text: str) -> str:
    """Writing a gate spells out its stored gates, which leaves the tokens of its columns."""
    if not has_token(text):
        return text
    return re.sub(storage.TOKEN_PATTERN, _inline, write(load(text, "x")))


def _inline(token: re.Match[str]) -> str:
    poll()
    try:
        kind, body = store.get(token[0])
    except UnknownObject:  # a uuid in a variable's name, or a row's identity
        return token[0]
    return "=" + b2a_base64(body, newline=False).decode() if kind == storage.COLUMN else token[0]


def check(text: str, sql_type: str) -> None:
    """Raises unless text from outside is a value of this type."""
    load(text, "value", sql_type.removeprefix("provsql."))
