"""Folds the rows of an aggregate into plates, working on their text, a chunk at a time.

Rows of one shape differ only in numbers and identities. Split at their brackets and commas they
line up, and each place that differs becomes a column.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from os.path import commonprefix
from typing import cast

import numpy as np

from provsql_py.circuit import storage
from provsql_py.circuit.reading import pieces
from provsql_py.circuit.shapes import Owners, Shape, Varying
from provsql_py.errors import MalformedValue, WrongState
from provsql_py.runtime import poll

_CHUNK_BYTES = 250_000
_LONE_BYTES = 400  # a long row with a shape of its own is a step of a chain: no other will match
_NOT_PUNCTUATION = bytes(byte for byte in range(256) if byte not in b"(),\n")
_IN_TOKEN = re.compile("-[0-9a-f]{4}-")
_NUMBER, _IDENTITY = "<number>", "<identity>"


class Folder:
    """Append to `rows`, and call `flush` once there are `chunk` of them.

    The groups of a GROUP BY can share a folder, so that small groups too are folded in full chunks.
    From the row on at which `shared` is set, append each row's owner to `owners`, as the first eight
    of sixteen bytes, little-endian. Rows before it belong to `first_owner`.
    """

    __slots__ = (
        "_interrupted",
        "_parts",
        "_shapes",
        "chunk",
        "first_owner",
        "owners",
        "rows",
        "shared",
        "skipped",
    )

    def __init__(self, first_owner: int = 0) -> None:
        self.first_owner = first_owner
        self.shared = False
        self.rows: list[str | None] = []
        self.owners: list[bytes] = []
        self.chunk = 64
        self._interrupted = False
        self.skipped: dict[int, int] = {}
        self._shapes: dict[tuple[str, ...], Shape] = {}
        self._parts: dict[int, list[str | tuple[Shape, slice]]] = {}

    @classmethod
    def of(cls, rows: Sequence[str | None]) -> "Folder":
        """A folder that has been given these rows."""
        folder, done = cls(), 0
        while done < len(rows):
            poll()
            folder.rows += rows[done : done + folder.chunk]
            done += folder.chunk
            folder.flush()
        return folder

    def flush(self) -> None:
        """Fold the rows that are waiting."""
        self._guarded(self._fold_waiting)

    def _guarded(self, work: Callable[[], None]) -> None:
        """Work that fails halfway has lost rows, perhaps of an owner that outlives the failure."""
        if self._interrupted:
            raise WrongState("another aggregate of this query failed while its rows were folded")
        self._interrupted = True
        work()
        self._interrupted = False

    def _fold_waiting(self) -> None:
        waiting, self.rows = self.rows, []
        handles, self.owners = self.owners, []
        if len(handles) == len(waiting):
            owners = np.frombuffer(b"".join(handles), "<i8")[::2].copy()
        else:  # the first rows came when there was only one owner
            owners = np.full(len(waiting), self.first_owner)
            owners[len(waiting) - len(handles) :] = np.frombuffer(b"".join(handles), "<i8")[::2]
        rows = cast(list[str], waiting)
        if not all(waiting):
            rows = list(filter(None, waiting))
            present = np.fromiter(map(bool, waiting), bool, len(waiting))
            for owner, count in Counter(owners[~present].tolist()).items():
                self.skipped[owner] = self.skipped.get(owner, 0) + count
            owners = owners[present]
        if not rows:
            return
        self.chunk = max(16, _CHUNK_BYTES // len(rows[0]))
        head, tails = _behead(rows)
        outline = tails.encode().translate(None, _NOT_PUNCTUATION) + b"\n"
        if outline.count(b"\n") != len(rows) or "\n" in head:
            raise MalformedValue("a row is not a well-formed value")
        if outline == outline[: outline.index(b"\n") + 1] * len(rows):
            self._fold(rows, owners, head, tails)
            return
        outlines = outline[:-1].split(b"\n")
        for group, its_owners in _grouped(outlines, rows, owners):
            self._fold(group, its_owners, *_behead(group))

    def parts(self, owner: int = 0) -> Iterator[tuple[int, str]]:
        """Each template of an owner, with its number of rows. No row may follow the first call."""
        if self.rows or self._shapes or self._interrupted:
            self._guarded(self._close)
        for part in self._parts.pop(owner, ()):
            if isinstance(part, str):
                yield 1, part
            else:
                poll()
                yield part[1].stop - part[1].start, part[0].template(part[1])

    def _close(self) -> None:
        self._fold_waiting()
        shapes, self._shapes = self._shapes, {}
        for shape in shapes.values():
            poll()
            for owner, rows in shape.close():
                self._parts.setdefault(owner, []).append((shape, rows))

    def _fold(self, rows: list[str], owners: Owners, head: str, tails: str) -> None:
        """Rows with the same brackets and commas, which may still differ in their gates."""
        if len(rows) == 1 and len(rows[0]) > _LONE_BYTES:
            self._keep(rows, owners)
            return
        *first, stub = pieces(head)
        varying = {}
        for column in _columns(tails, len(rows)):
            if len(column) > 1:
                varying[len(first)] = Varying(stub, column)
            first.append(stub + column[0])
            stub = ""
        roles = _roles(first)
        mixed = [index for index, column in varying.items() if not _plays(column, roles[index])]
        if not mixed:
            if (key := tuple(roles)) not in self._shapes:
                self._shapes[key] = Shape(first)
            self._shapes[key].extend(first, varying, owners)
            return
        signs = [
            map(_role if roles[index] in (_NUMBER, _IDENTITY) else str, varying[index].pieces())
            for index in mixed
        ]
        for group, its_owners in _grouped(zip(*signs, strict=True), rows, owners):
            if len(group) in (1, len(rows)):
                self._keep(group, its_owners)
            else:
                self._fold(group, its_owners, *_behead(group))

    def _keep(self, rows: list[str], owners: Owners) -> None:
        for row, owner in zip(rows, owners.tolist(), strict=True):
            self._parts.setdefault(owner, []).append(row)


def _columns(lines: str, rows: int) -> Iterator[list[str]]:
    """Each place's pieces, or its one piece if they are all the same.

    Splitting costs by the piece, so only what varies between two commas is split at its brackets.
    """
    closings = lines[len(lines.rstrip(")")) :]
    body = lines.replace(closings + "\n", ",").removesuffix(closings)
    if "\n" in body:
        closings, body = "", lines.replace("\n", ",")
    for cells in _aligned(body.split(","), rows):
        if len(cells) == 1:
            yield from ([piece] for piece in pieces(cells[0]))
        elif "(" in cells[0] or ")" in cells[0]:
            yield from _aligned(pieces(",".join(cells)), rows)
        else:
            yield cells
    yield from ([closing] for closing in closings)


def _aligned(everything: list[str], rows: int) -> Iterator[list[str]]:
    width = len(everything) // rows
    for index in range(width):
        column = everything[index::width]
        same = column[0] == column[-1] and column.count(column[0]) == rows
        yield column[:1] if same else column


def _grouped(
    keys: Iterable[object], rows: list[str], owners: Owners
) -> Iterator[tuple[list[str], Owners]]:
    groups: dict[object, list[int]] = {}
    for place, key in enumerate(keys):
        groups.setdefault(key, []).append(place)
    for places in groups.values():
        yield list(map(rows.__getitem__, places)), owners[places]


def _behead(rows: list[str]) -> tuple[str, str]:
    """What all rows start with, and the rest of each row on a line of its own.

    The head ends with a whole piece, or inside an identity, just before its number.
    """
    head = commonprefix([min(rows), max(rows)])  # noqa: RUF071, these are no paths
    whole = max(head.rfind(","), head.rfind("(")) + 1
    in_identity = 0 <= head.rfind(")", whole) < len(head) - 1 and "|" not in head[whole:]
    head = head.rstrip("0123456789") if in_identity else head[:whole]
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


def _plays(column: Varying, role: str) -> bool:
    """Whether all of a column that varies has the role of its first piece."""
    stub, ends = column
    joined = ",".join(ends)
    if role == _IDENTITY:
        return "|" not in joined and (bool(stub) or joined.count(ends[0][:2]) == len(ends))
    if role != _NUMBER or "$" in joined or "^" in joined or not all(ends):
        return False
    return "-" not in joined or not _IN_TOKEN.search(joined)
