"""A readout of many values that differ only in their literals and groups, given one posterior.

A shape that keeps coming back gets a `Formula`. Later rows are then neither parsed nor solved:
their text is cut into pieces, and the literals among those go into the formula.
"""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.reading import parse, pieces
from provsql_py.circuit.storage import is_token
from provsql_py.errors import Declined, ProvsqlError
from provsql_py.fits.formulas import Formula, Formulas
from provsql_py.fits.shapes import Shape
from provsql_py.inference.posterior import Posterior
from provsql_py.runtime import polling

CACHE_BYTES = 160 * 2**20
_ROWS_BEFORE_A_FORMULA, _ROWS_BEFORE_A_RETRY = 3, 100
_MOST_LAYOUTS = 8
_FEWEST_MEMBERS = 4
_AGREEMENT = 1e-6
_PLACEHOLDER = "normal(0,1)#hole.{}"


class _Layout(NamedTuple):
    """Places among a text's pieces, outside the fit's variables."""

    holes: tuple[int, ...]
    #: The opening and the closing of each variable of a group.
    members: tuple[tuple[int, int], ...]
    #: The closing of a new variable.
    fresh: int | None


class _Shapes:
    """For one layout: each shape's formula, None if it has none, or how often it has been seen."""

    def __init__(self, layout: _Layout, count: int) -> None:
        self.layout, self.closings = layout, [closing for _, closing in layout.members]
        varying = {*layout.holes, *self.closings, layout.fresh}
        self.fixed_of = itemgetter(*(place for place in range(count) if place not in varying))
        self.known: dict[Any, Formula | int | None] = {}


class Predictor:
    """Answers for the rows whose shape it has learnt. `readout` names a method of `Formulas`."""

    def __init__(self, posterior: Posterior, readout: str) -> None:
        self._posterior, self._readout = posterior, readout
        self._forget()

    def _forget(self) -> None:
        self._shapes: dict[int, dict[_Layout, _Shapes]] = {}
        self._formulas, self._size = Formulas(self._posterior), 0
        #: For the closing of a variable: the leaf that holds its group, and its row there.
        self._members: dict[str, tuple[Gate, int]] = {}

    def quick(self, text: str, *arguments: Any) -> Any:
        """The answer by a formula, if there is one for this row."""
        row = pieces(text)
        for shapes in self._shapes.get(len(row), {}).values():
            if callable(formula := shapes.known.get(self._key(shapes, row))):
                return self._evaluate(formula, shapes, row, arguments)
        return None

    def learn(self, text: str, answer: Any, *arguments: Any) -> None:
        """Note a row that was answered in the ordinary way. A formula has to agree with it.

        Where no formula serves a whole group, each member may get one of its own.
        """
        row = pieces(text)
        is_full = self._size + self._formulas.size > CACHE_BYTES
        if is_full or len(self._shapes.get(len(row), ())) > _MOST_LAYOUTS:
            self._forget()
        layout = self._layout(row)
        for own in dict.fromkeys([layout, layout._replace(members=())]):
            if (
                len(row) > 2
                and (own.holes or own.members)
                and self._count(own, row, answer, arguments)
            ):
                return

    def _count(self, layout: _Layout, row: list[str], answer: Any, arguments: Any) -> bool:
        """False if the row's shape has no formula."""
        layouts = self._shapes.setdefault(len(row), {})
        if layout not in layouts:
            layouts[layout] = _Shapes(layout, len(row))
        shapes = layouts[layout]
        seen = shapes.known.get(key := self._key(shapes, row), 0)
        if type(seen) is not int:
            return seen is not None
        self._size += 0 if seen else 2000 + 100 * len(row)
        shapes.known[key] = seen + 1
        if seen + 1 == _ROWS_BEFORE_A_FORMULA:
            try:
                formula = self._compile(row, layout)
            except (Declined, ProvsqlError):  # such as a term that has no mean by itself
                shapes.known[key] = None
                return False
            found = self._evaluate(formula, shapes, row, arguments)
            agrees = found is not None and np.allclose(found, answer, _AGREEMENT, 0)
            shapes.known[key] = formula if agrees else -_ROWS_BEFORE_A_RETRY
        return True

    def _key(self, shapes: _Shapes, row: list[str]) -> Any:
        if not shapes.closings:
            return shapes.fixed_of(row)
        members = [self._members.get(row[place]) for place in shapes.closings]
        return shapes.fixed_of(row), *(member and member[0] for member in members)

    def _evaluate(
        self, formula: Formula, shapes: _Shapes, row: list[str], arguments: Sequence[Any]
    ) -> Any:
        holes, _, fresh = shapes.layout
        if fresh is not None and not self._is_new(row[fresh]):
            return None
        try:
            numbers = [float(row[place]) for place in holes]
            numbers += [self._members[row[place]][1] for place in shapes.closings]
            with np.errstate(all="ignore"):
                found = formula(np.array([*numbers, 1.0]), *arguments)
        except (ValueError, OverflowError, Declined):
            return None
        return found if math.isfinite(sum(found) if type(found) is list else found) else None

    def _is_new(self, closing: str) -> bool:
        is_identity = closing[:2] in (")#", ")@") and "|" not in closing
        return is_identity and not self._posterior.mentions(closing[1:])

    def _is_member(self, closing: str) -> bool:
        """Whether a variable is one of many with the same prior, all of which are then noted."""
        if closing not in self._members and "|" not in closing:
            index = self._posterior.latents[0]
            if (positions := index.find(closing[1:])) is not None:
                group = index.leaves[index.locate(positions)[0][0]]
                if group.rows >= _FEWEST_MEMBERS and not any(arg.rows for arg in group.args):
                    labels = enumerate(polling(group.identity.labels()))
                    self._members.update((f"){label}", (group, row)) for row, label in labels)
                    self._size += 200 * group.rows
        return closing in self._members

    def _layout(self, row: Sequence[str]) -> _Layout:
        """The text has been parsed, so its brackets match."""
        holes: list[int] = []
        members: list[tuple[int, int]] = []
        openings, fresh = [], None
        for place, piece in enumerate(row):
            if piece[-1:] == "(":
                openings.append((place, len(holes), len(members)))
            elif piece[:1] == ")":
                opening, earlier_holes, earlier_members = openings.pop()
                if self._is_new(piece):
                    fresh = place
                elif len(piece) > 1:
                    del holes[earlier_holes:], members[earlier_members:]
                    if self._is_member(piece):
                        members.append((opening, place))
            elif piece[:1] in "-0123456789" and piece and not is_token(piece):
                holes.append(place)
        # The 1 of `bernoulli(…) = 1` belongs to the shape.
        return _Layout(tuple(holes[: -1 if row[0] == "eq(" else None]), tuple(members), fresh)

    def _compile(self, row: list[str], layout: _Layout) -> Formula:
        holed, holes, members = dict(enumerate(row)), {}, {}
        for number, place in enumerate(layout.holes):
            holed[place] = _PLACEHOLDER.format(place)
            holes[parse(holed[place])] = number
        for number, (opening, closing) in enumerate(layout.members, len(holes)):
            for place in range(opening, closing):
                del holed[place]
            holed[closing] = _PLACEHOLDER.format(closing)
            members[parse(holed[closing])] = number, self._members[row[closing]][0]
        shape = Shape(holes, members, None if layout.fresh is None else row[layout.fresh][1:])
        with np.errstate(all="ignore"):
            return getattr(self._formulas, self._readout)(parse(",".join(holed.values())), shape)
