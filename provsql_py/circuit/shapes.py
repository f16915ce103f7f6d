"""Rows of one shape, gathered into columns. Each row belongs to one aggregate, its owner."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.columns import Column, checked_rows, number_text, publish, read_numbers
from provsql_py.circuit.identity import IdsCollector
from provsql_py.errors import MalformedValue

Owners = NDArray[np.int64]
_PUBLISHED_ROWS = 500


class Varying(NamedTuple):
    """The pieces in one place of some rows: `stub` followed by each of `ends`."""

    stub: str
    ends: list[str]

    def pieces(self) -> list[str]:
        return [self.stub + end for end in self.ends]


class _Numbers:
    def __init__(self) -> None:
        self._gathered = (
            bytearray()
        )  # grows in place, where joining chunks would need twice the room
        self._values = np.empty(0)
        self._published: Column | None = None

    def extend(self, stub: str, ends: list[str]) -> None:
        try:
            self._gathered += read_numbers(ends).data
        except ValueError:
            raise MalformedValue("a row is not a well-formed value") from None

    def close(self, order: NDArray[np.intp] | slice) -> None:
        self._values, self._gathered = np.frombuffer(self._gathered)[order], bytearray()

    def text(self, rows: slice) -> str:
        values = self._values[rows]
        if values[0] == values[-1] and values.min() == values.max():
            return number_text(values[0])
        if len(values) < _PUBLISHED_ROWS:
            return Column(values).text()
        self._published = publish(values if values.size == self._values.size else values.copy())
        return self._published.text()


class _Identities(IdsCollector):
    def text(self, rows: slice) -> str:
        ids = self.ids(rows)
        return ids.label(0) if ids.low == ids.high and len(ids.patterns) == 1 else ids.text()


class Shape:
    """The rows of one shape so far. A place holds its one text until a row differs there."""

    def __init__(self, first: list[str]) -> None:
        self._first = first
        self._columns: dict[int, _Numbers | _Identities] = {}
        self._owners: list[Owners] = []
        self._rows = 0
        self._frame = ""

    def extend(self, first: list[str], varying: dict[int, Varying], owners: Owners) -> None:
        """Add rows that are all like the first, except in the places that vary."""
        for index, (held, piece) in enumerate(zip(self._first, first, strict=True)):
            column = self._columns.get(index)
            if column is None:
                if index not in varying and held == piece:
                    continue
                column = self._columns[index] = _Identities() if held[0] == ")" else _Numbers()
                if self._rows:
                    column.extend("", [held] * self._rows)
            column.extend(*(varying.get(index) or ("", [piece] * len(owners))))
        alone = owners[0] == owners[-1] and owners.min() == owners.max()
        self._owners.append(np.broadcast_to(owners[0], len(owners)) if alone else owners)
        self._rows = checked_rows(self._rows + len(owners))

    def close(self) -> Iterator[tuple[int, slice]]:
        """Bring each owner's rows together, and say where they are. No row may follow."""
        chunks, self._owners = self._owners, []
        order: NDArray[np.intp] | slice = slice(None)
        if all(chunk.strides == (0,) and chunk[0] == chunks[0][0] for chunk in chunks):
            names, starts = [int(chunks[0][0])], [0]
        else:
            owners = np.concatenate(chunks)
            ranks = owners - owners.min()
            order = np.argsort(ranks.astype(np.min_scalar_type(ranks.max())), kind="stable")
            owners = owners[order]
            cuts = np.flatnonzero(np.diff(owners, prepend=-1))
            names, starts = owners[cuts].tolist(), cuts.tolist()
        for column in self._columns.values():
            column.close(order)
        self._columns = dict(sorted(self._columns.items()))
        marked = [
            ")" * (text[:1] == ")") + "%s" if index in self._columns else text.replace("%", "%%")
            for index, text in enumerate(self._first)
        ]
        self._frame = ",".join(marked).replace("(,", "(").replace(",)", ")")
        return zip(names, map(slice, starts, [*starts[1:], self._rows]), strict=True)

    def template(self, rows: slice) -> str:
        """The text of one owner's rows."""
        return self._frame % tuple([column.text(rows) for column in self._columns.values()])
