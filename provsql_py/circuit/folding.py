"""Folds the rows of an aggregate into plates, working on their text, a chunk at a time.

Rows of one shape differ only in numbers and identities. Split at their brackets and commas they
line up, and each place that differs becomes a column.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import storage
from provsql_py.circuit.columns import Column, checked_rows, number_text, publish
from provsql_py.circuit.identity import IdsCollector
from provsql_py.circuit.reading import pieces
from provsql_py.errors import MalformedValue
from provsql_py.runtime import poll

_CHUNK_BYTES = 250_000
_NOT_PUNCTUATION = bytes(byte for byte in range(256) if byte not in b"(),\n")
_NUMBER, _IDENTITY = "<number>", "<identity>"


class _Numbers:
    def __init__(self) -> None:
        self._chunks: list[NDArray[np.float64]] = []
        self._column: Column | None = None

    def extend(self, labels: list[str], lead: str = "") -> None:
        try:
            self._chunks.append(np.fromiter(map(float, labels), float, len(labels)))
        except ValueError:
            raise MalformedValue("a row is not a well-formed value") from None

    def text(self) -> str:
        chunks, self._chunks = self._chunks, []
        values = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        low, high = values.min(), values.max()
        if low != low:
            raise MalformedValue("a row holds NaN")
        if low == high:
            return number_text(float(low))
        self._column = publish(values)
        return self._column.text()


class _Shape:
    """The rows of one shape so far. A place holds its one text until a row differs there."""

    def __init__(self, first: list[str]) -> None:
        self.places: list[str | _Numbers | IdsCollector] = list(first)
        self.rows = 0

    def extend(self, columns: list[list[str]], varying: set[int]) -> None:
        for index, (place, column) in enumerate(zip(self.places, columns, strict=True)):
            if isinstance(place, str):
                if index not in varying and place == column[0]:
                    continue
                held = place
                place = self.places[index] = IdsCollector() if held[0] == ")" else _Numbers()
                if self.rows:
                    place.extend([held] * self.rows, ")")
            place.extend(column, ")")
        self.rows = checked_rows(self.rows + len(columns[0]))

    def template(self) -> str:
        texts = [
            place
            if isinstance(place, str)
            else place.text()
            if isinstance(place, _Numbers)
            else ")" + place.ids().text()
            for place in self.places
        ]
        return ",".join(texts).replace("(,", "(").replace(",)", ")")


class Folder:
    """The state of one aggregate. Append to `rows`, and call `flush` once there are `chunk`."""

    __slots__ = ("_parts", "chunk", "rows", "skipped")

    def __init__(self) -> None:
        self.rows: list[str | None] = []
        self.chunk = 256
        self.skipped = 0
        self._parts: dict[object, _Shape | list[str]] = {}

    def flush(self) -> None:
        """Fold the rows that are waiting."""
        waiting, self.rows = self.rows, []
        rows = list(filter(None, waiting))
        self.skipped += len(waiting) - len(rows)
        if not rows:
            return
        joined = "\n".join(rows)
        self.chunk = max(16, _CHUNK_BYTES * len(rows) // len(joined))
        outlines = joined.encode().translate(None, _NOT_PUNCTUATION).split(b"\n")
        if len(outlines) != len(rows):
            raise MalformedValue("a row is not a well-formed value")
        if outlines.count(outlines[0]) == len(rows):
            self._fold(rows, outlines[0])
            return
        groups: dict[bytes, list[str]] = {}
        for outline, row in zip(outlines, rows, strict=True):
            groups.setdefault(outline, []).append(row)
        for outline, group in groups.items():
            self._fold(group, outline)

    def parts(self) -> Iterator[tuple[int, str]]:
        """Each template with its number of rows, in order of first appearance."""
        self.flush()
        for part in self._parts.values():
            poll()
            if isinstance(part, _Shape):
                yield part.rows, part.template()
            else:
                yield from ((1, row) for row in part)

    def _fold(self, rows: list[str], outline: bytes) -> None:
        """Rows with the same brackets and commas, which may still differ in their gates."""
        if len(outline) > 16 and len(rows) == 1:
            self._keep(rows)
            return
        everything = pieces(",".join(rows))
        width = len(everything) // len(rows)
        columns = [everything[index::width] for index in range(width)]
        varying = {
            index
            for index, column in enumerate(columns)
            if column[0] != column[-1] or column.count(column[0]) != len(rows)
        }
        first = everything[:width]
        roles = _roles(first)
        fixed = [i for i in varying if not _plays(columns[i], roles[i])]
        if not fixed:
            shape = self._parts.get(key := tuple(roles))
            if not isinstance(shape, _Shape):
                shape = self._parts[key] = _Shape(first)
            shape.extend(columns, varying)
            return
        groups: dict[tuple[str, ...], list[str]] = {}
        signs = [
            columns[i] if roles[i] not in (_NUMBER, _IDENTITY) else map(_role, columns[i])
            for i in fixed
        ]
        for sign, row in zip(zip(*signs, strict=True), rows, strict=True):
            groups.setdefault(sign, []).append(row)
        for group in groups.values():
            if len(group) in (1, len(rows)):
                self._keep(group)
            else:
                self._fold(group, outline)

    def _keep(self, rows: list[str]) -> None:
        self._parts[len(self._parts)] = rows


def _role(piece: str) -> str:
    """Whether a piece may become a column. If not, it is part of the shape, and its own role."""
    if piece[:2] in (")#", ")@") and "|" not in piece:
        return _IDENTITY
    if piece and (piece[0] in "0123456789-." or piece == "inf") and not storage.is_token(piece):
        return _NUMBER
    return piece


def _roles(row: list[str]) -> list[str]:
    """Nothing may vary inside an inner plate, a stored fit, or the evidence of a condition."""
    roles = []
    depth, frozen_from = 0, 0
    conditions: list[int] = []
    for piece in row:
        roles.append(piece if frozen_from else _role(piece))
        if piece[-1:] == "(":
            depth += 1
            if piece == "conditioned(":
                conditions.append(depth)
            elif not frozen_from and (piece[-2:] == "](" or piece == "fitted("):
                frozen_from = depth
            continue
        if piece[:1] == ")":
            if conditions and conditions[-1] == depth:
                conditions.pop()
            if frozen_from == depth:
                frozen_from = 0
            depth -= 1
        if not frozen_from and conditions and conditions[-1] == depth:
            frozen_from = depth
    return roles


def _plays(column: list[str], role: str) -> bool:
    """Whether all of a column that varies has the role of its first piece."""
    if role == _IDENTITY:
        joined = "".join(column)
        return joined.count(column[0][:2]) == len(column) and "|" not in joined
    if role == _NUMBER:
        joined = "".join(column)
        if max(map(len, column)) >= 36 or "$" in joined or "^" in joined or "" in column:
            return all(_role(piece) == _NUMBER for piece in column)
        return True
    return False
