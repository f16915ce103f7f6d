"""Folds the rows of an aggregate into plates, working on their text, a chunk at a time.

Rows of one shape differ only in numbers and identities. Split at their brackets and commas they
line up, and each place that differs becomes a column.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import storage
from provsql_py.circuit.columns import Column, checked_rows, number_text, publish, read_numbers
from provsql_py.circuit.identity import IdsCollector
from provsql_py.circuit.reading import pieces
from provsql_py.errors import MalformedValue
from provsql_py.runtime import poll

_CHUNK_BYTES = 250_000
_LONE_BYTES = 400  # a long row with a shape of its own is a step of a chain: no other will match
_NOT_PUNCTUATION = bytes(byte for byte in range(256) if byte not in b"(),\n")
_IN_TOKEN = re.compile("-[0-9a-f]{4}-")
_NUMBER, _IDENTITY = "<number>", "<identity>"


class _Varying(NamedTuple):
    """The pieces in one place of some rows: `stub` followed by each of `ends`."""

    stub: str
    ends: list[str]

    def pieces(self) -> list[str]:
        return [self.stub + end for end in self.ends]


class _Numbers:
    def __init__(self) -> None:
        self._chunks: list[NDArray[np.float64]] = []
        self._column: Column | None = None

    def extend(self, stub: str, labels: list[str]) -> None:
        try:
            self._chunks.append(read_numbers(labels))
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

    def extend(self, first: list[str], varying: dict[int, _Varying], rows: int) -> None:
        """Add rows that are all like the first, except in the places that vary."""
        for index, place in enumerate(self.places):
            if isinstance(place, str):
                if index not in varying and place == first[index]:
                    continue
                held = place
                place = self.places[index] = IdsCollector() if held[0] == ")" else _Numbers()
                if self.rows:
                    place.extend("", [held] * self.rows)
            place.extend(*(varying.get(index) or ("", [first[index]] * rows)))
        self.rows = checked_rows(self.rows + rows)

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
        self.chunk = max(16, _CHUNK_BYTES // len(rows[0]))
        head, tails = _behead(rows)
        outlines = tails.encode().translate(None, _NOT_PUNCTUATION).split(b"\n")
        if len(outlines) != len(rows):
            raise MalformedValue("a row is not a well-formed value")
        if outlines.count(outlines[0]) == len(rows):
            self._fold(rows, head, tails)
            return
        for group in _grouped(outlines, rows):
            self._fold(group, *_behead(group))

    def parts(self) -> Iterator[tuple[int, str]]:
        """Each template with its number of rows, in order of first appearance."""
        self.flush()
        for part in self._parts.values():
            poll()
            if isinstance(part, _Shape):
                yield part.rows, part.template()
            else:
                yield from ((1, row) for row in part)

    def _fold(self, rows: list[str], head: str, tails: str) -> None:
        """Rows with the same brackets and commas, which may still differ in their gates."""
        if len(rows) == 1 and len(rows[0]) > _LONE_BYTES:
            self._keep(rows)
            return
        *shared, stub = pieces(head)
        everything = pieces(tails.replace("\n", ","))
        width = len(everything) // len(rows)
        first = [*shared, stub + everything[0], *everything[1:width]]
        varying = {}
        for index in range(width):
            column = everything[index::width]
            if column[0] != column[-1] or column.count(column[0]) != len(rows):
                varying[len(shared) + index] = _Varying("" if index else stub, column)
        roles = _roles(first)
        mixed = [index for index, column in varying.items() if not _plays(column, roles[index])]
        if not mixed:
            shape = self._parts.get(key := tuple(roles))
            if not isinstance(shape, _Shape):
                shape = self._parts[key] = _Shape(first)
            shape.extend(first, varying, len(rows))
            return
        signs = [
            map(_role if roles[index] in (_NUMBER, _IDENTITY) else str, varying[index].pieces())
            for index in mixed
        ]
        for group in _grouped(zip(*signs, strict=True), rows):
            if len(group) in (1, len(rows)):
                self._keep(group)
            else:
                self._fold(group, *_behead(group))

    def _keep(self, rows: list[str]) -> None:
        self._parts[len(self._parts)] = rows


def _grouped(keys: Iterable[object], rows: list[str]) -> Iterable[list[str]]:
    groups: dict[object, list[str]] = {}
    for key, row in zip(keys, rows, strict=True):
        groups.setdefault(key, []).append(row)
    return groups.values()


def _behead(rows: list[str]) -> tuple[str, str]:
    """What all rows start with, and the rest of each row on a line of its own.

    The head ends with a whole piece, or inside an identity, just before its number.
    """
    head = commonprefix(rows)
    whole = max(head.rfind(","), head.rfind("(")) + 1
    stub = head.rfind(")", whole)
    head = (
        head.rstrip("0123456789") if 0 <= stub < len(head) - 1 and "|" not in head else head[:whole]
    )
    return head, "\n".join(map(str.removeprefix, rows, repeat(head)))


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


def _plays(column: _Varying, role: str) -> bool:
    """Whether all of a column that varies has the role of its first piece."""
    stub, ends = column
    joined = f",{','.join(ends)},"
    if role == _IDENTITY:
        return "|" not in joined and (bool(stub) or joined.count(ends[0][:2]) == len(ends))
    if role != _NUMBER or "$" in joined or "^" in joined or ",," in joined:
        return False
    return not _IN_TOKEN.search(joined)
