"""Where large gates and columns are kept. Inside PostgreSQL this is the circuit table."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from provsql_py.errors import UnknownObject

CIRCUIT, COLUMN = "circuit", "column"
TOKEN_PATTERN = r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"
Chances = NDArray[np.float64]
Block = tuple[str, list[int], float, int]


class Storage:
    """This one keeps nothing, so that every value stays self-contained."""

    def put(self, kind: str, body: bytes) -> str | None:
        """The token of a stored body, or None where nothing can be written."""
        return None

    def get(self, token: str) -> tuple[str, bytes]:
        """The kind and the body that a token names."""
        raise UnknownObject(f"token {token} names no gate")

    def inputs(self, tokens: str) -> tuple[Chances, list[Block]]:
        """For tokens joined by commas, what `provsql._read_inputs` gives."""
        raise UnknownObject(f"token {tokens[:36]} names no uncertain row")


active = Storage()


class _ReadOnly(Storage):
    def __init__(self, inner: Storage) -> None:
        self.get, self.inputs = inner.get, inner.inputs  # type: ignore[method-assign]


@contextmanager
def self_contained() -> Iterator[None]:
    """Store nothing meanwhile, for values that will leave this server or this process."""
    global active
    writable, active = active, _ReadOnly(active)
    try:
        yield
    finally:
        active = writable


def is_token(text: str) -> bool:
    """A quick look, which tells a token from every other well-formed piece of a value."""
    return len(text) == 36 and text[8] == text[13] == text[18] == "-" and "(" not in text
