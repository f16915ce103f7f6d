"""Columns of numbers, written `$<type><length>:<payload>`, and read only when needed.

The payload is a few numbers joined by `;`, or `=` and little-endian bytes in base64, or the token
of those bytes in the circuit table, or `?` when only the plate's statistics were kept.
"""

import re
from binascii import a2b_base64, b2a_base64
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import orjson
from numpy.typing import NDArray

from provsql_py.circuit import storage
from provsql_py.errors import LimitExceeded, MalformedValue, Unsupported

MAX_ROWS = 100_000_000
ABSENT = "?"
_READABLE_ROWS = 8
_INLINE_BYTES = 4096
_TYPES = {"d": "<f8", "u": "u1", "h": "<i2", "i": "<i4"}
_WHOLE_TYPES = (("u", 0, 255), ("h", -(2**15), 2**15 - 1), ("i", -(2**31), 2**31 - 1))
_HEADER = re.compile(r"\$([duhi])([1-9][0-9]{0,11}):")

_by_text: "WeakValueDictionary[str, Column]" = WeakValueDictionary()


def number_text(number: float) -> str:
    """The shortest text that reads back as the same double. orjson is five times as fast as repr."""
    if number - number == 0:
        return orjson.dumps(float(number + 0.0)).decode().removesuffix(".0")
    return str(float(number))


def read_numbers(texts: list[str]) -> NDArray[np.float64]:
    """Doubles from their texts, with ValueError for anything else."""
    joined = ",".join(texts)
    if "n" in joined:  # JSON has no inf, and its null would read as NaN
        return np.array([text.replace("a", "?") for text in texts], float)
    try:
        return np.fromiter(orjson.loads(f"[{joined}]"), float, len(texts))
    except (TypeError, OverflowError) as error:
        raise ValueError from error


class Column:
    """One number per row. Equal text gives the same object, so gates compare it by identity."""

    __slots__ = ("__weakref__", "_text", "_values", "size")

    def __init__(self, values: NDArray[Any] | None, size: int = 0, text: str = "") -> None:
        self._values = values
        self._text = text
        self.size = size if values is None else len(values)

    @classmethod
    def read(cls, text: str) -> "Column":
        """The column of a text. Its payload is not looked at yet."""
        column = _by_text.get(text)
        if column is None:
            column = _by_text[text] = cls.unshared(text)
        return column

    @classmethod
    def unshared(cls, text: str) -> "Column":
        """Like `read`, for a column that no gate holds directly."""
        header = _HEADER.match(text)
        if header is None:
            raise MalformedValue(f"{text[:40]!r} is not a column")
        return cls(None, checked_rows(int(header[2])), text)

    @property
    def absent(self) -> bool:
        """Whether statistics stand in for the numbers."""
        return self._text.endswith(ABSENT)

    @property
    def values(self) -> NDArray[np.float64]:
        """The numbers, as doubles. Whole numbers up to 2**53 are exact."""
        if self._values is None:
            self._values = self._decode()
        return self._values

    def text(self) -> str:
        """The text form. A large payload goes to storage where that can be written."""
        if self._text:
            return self._text
        values = self.values
        if self.size <= _READABLE_ROWS:
            return f"$d{self.size}:" + ";".join(map(number_text, values.tolist()))
        kind = _narrowest_type(values) if values.nbytes > _INLINE_BYTES else "d"
        return f"${kind}{self.size}:" + pack(values.astype(_TYPES[kind], copy=False).tobytes())

    def _decode(self) -> NDArray[np.float64]:
        payload = self._text.partition(":")[2]
        if payload == ABSENT:
            raise Unsupported(
                "this needs rows that partial_evidence() replaced by their sufficient statistics, "
                "which serve conjugate posteriors only",
                hint="Fold the rows with and_agg instead.",
            )
        try:
            if payload[:1] == "=" or storage.is_token(payload):
                values = np.frombuffer(unpack(payload), _TYPES[self._text[1]])
            else:
                values = read_numbers(payload.split(";"))
        except ValueError:
            raise MalformedValue("a column's numbers cannot be read") from None
        if len(values) != self.size or (most := values.item(values.argmax())) != most:
            raise MalformedValue(f"a column does not hold the {self.size} numbers it announces")
        return values.astype(float, copy=False)


def publish(values: NDArray[np.float64]) -> Column:
    """A column with its text already written, so that reading that text again loads nothing."""
    column = Column.read(Column(values).text())
    column._values = values
    return column


def pack(payload: bytes) -> str:
    """Bytes as a token, or inline when they are few or cannot be stored."""
    token = storage.active.put(storage.COLUMN, payload) if len(payload) > _INLINE_BYTES else None
    return token or "=" + b2a_base64(payload, newline=False).decode()


def unpack(payload: str) -> bytes:
    """The inverse of `pack`."""
    if len(payload) == 36 and re.fullmatch(storage.TOKEN_PATTERN, payload):
        kind, body = storage.active.get(payload)
        if kind != storage.COLUMN:
            raise MalformedValue(f"token {payload} names a {kind}, not a column")
        return body
    try:
        return a2b_base64(payload[1:], strict_mode=True)
    except ValueError:
        raise MalformedValue("a column is not valid base64") from None


def sent_array(packed: bytes) -> NDArray[np.float64]:
    """The doubles of what PostgreSQL's `array_send` makes of a flat array without NULLs."""
    cell = [("length", ">i4"), ("value", ">f8")]
    return np.frombuffer(packed, cell, offset=min(20, len(packed)))["value"].astype(float)


def checked_rows(rows: int) -> int:
    """A row count that is within the limit."""
    if rows > MAX_ROWS:
        raise LimitExceeded(f"a plate of {rows:,} rows is over the limit of {MAX_ROWS:,}")
    if rows < 1:
        raise MalformedValue("a plate has no rows")
    return rows


def _narrowest_type(values: NDArray[np.float64]) -> str:
    if values[0] % 1 == 0 and np.array_equal(values, np.floor(values)):
        low, high = values.min(), values.max()
        for kind, least, most in _WHOLE_TYPES:
            if least <= low and high <= most:
                return kind
    return "d"
