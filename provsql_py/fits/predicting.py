"""Means or variances of many values that differ only in their literals, given one posterior.

A shape that keeps coming back gets a `Formula`. Later rows are then neither parsed nor solved:
their text is cut into pieces, and the literals among those go into the formula.
"""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit import laws
from provsql_py.circuit.gates import make
from provsql_py.circuit.reading import parse, pieces
from provsql_py.circuit.storage import is_token
from provsql_py.circuit.walking import leaves
from provsql_py.errors import Declined, ProvsqlError
from provsql_py.fits.formulas import Formula, Spread, standardised, without_noise
from provsql_py.inference.posterior import Posterior

CACHE_BYTES = 64 * 2**20
_ROWS_BEFORE_A_FORMULA = 3
_MOST_LAYOUTS = 8
_AGREEMENT = 1e-7
_HOLE = "normal(0,1)#hole.{}"


class _Layout(NamedTuple):
    """Among a text's pieces: the literals outside the fit's variables, and a new leaf's identity."""

    holes: tuple[int, ...]
    fresh: int | None


class _Shapes:
    """For one layout: each shape's formula, None if it has none, or how often it has been seen."""

    def __init__(self, layout: _Layout, count: int) -> None:
        self.layout = layout
        fixed = [place for place in range(count) if place not in (*layout.holes, layout.fresh)]
        self.shape_of = itemgetter(*fixed)
        self.literals_of = itemgetter(*layout.holes, -1)
        self.known: dict[Any, Formula | Spread | int | None] = {}


class Predictor:
    """Answers for the rows whose shape it has learnt."""

    def __init__(self, posterior: Posterior, *, variance: bool) -> None:
        self._posterior, self._variance = posterior, variance
        self._shapes: dict[int, dict[_Layout, _Shapes]] = {}
        self._size = 0

    def quick(self, text: str) -> float | None:
        """The answer by a formula, if there is one for this row."""
        row = pieces(text)
        for shapes in self._shapes.get(len(row), {}).values():
            formula = shapes.known.get(shapes.shape_of(row))
            if callable(formula):
                return self._evaluate(formula, shapes, row)
        return None

    def learn(self, text: str, answer: float) -> None:
        """Note a row that was answered in the ordinary way. A formula has to agree with it."""
        row = pieces(text)
        layout = self._layout(row)
        if not layout.holes or len(row) < 3:
            return
        if self._size > CACHE_BYTES or len(self._shapes.get(len(row), ())) > _MOST_LAYOUTS:
            self._shapes, self._size = {}, 0
        layouts = self._shapes.setdefault(len(row), {})
        if layout not in layouts:
            layouts[layout] = _Shapes(layout, len(row))
        shapes = layouts[layout]
        seen = shapes.known.get(shape := shapes.shape_of(row), 0)
        if type(seen) is not int:
            return
        self._size += 100 * len(row)
        shapes.known[shape] = seen + 1
        if seen + 1 == _ROWS_BEFORE_A_FORMULA:
            try:
                formula = self._compile(row, layout)
            except (Declined, ProvsqlError):  # such as a term that has no mean by itself
                shapes.known[shape] = None
                return
            found = self._evaluate(formula, shapes, row)
            if found is None:
                shapes.known[shape] = -100
            else:
                agrees = math.isclose(found, answer, rel_tol=_AGREEMENT)
                shapes.known[shape] = formula if agrees else None
                self._size += formula.size

    def _evaluate(self, formula: Formula | Spread, shapes: _Shapes, row: list[str]) -> float | None:
        fresh = shapes.layout.fresh
        if fresh is not None and not self._is_new(row[fresh]):
            return None
        row.append("1")
        try:
            with np.errstate(all="ignore"):
                mean = formula(np.array(list(map(float, shapes.literals_of(row)))))
        except (ValueError, Declined):
            return None
        return mean if math.isfinite(mean) else None

    def _is_new(self, closing: str) -> bool:
        is_identity = closing[:2] in (")#", ")@") and "|" not in closing
        return is_identity and not self._posterior.mentions(closing[1:])

    def _layout(self, row: Sequence[str]) -> _Layout:
        """The text has been parsed, so its brackets match."""
        holes: list[int] = []
        openings, fresh = [], None
        for place, piece in enumerate(row):
            if piece[-1:] == "(":
                openings.append(len(holes))
            elif piece[:1] == ")":
                start = openings.pop()
                if self._is_new(piece):
                    fresh = place
                elif len(piece) > 1:
                    del holes[start:]
            elif piece[:1] in "-0123456789" and piece and not is_token(piece):
                holes.append(place)
        # The 1 of `bernoulli(…) = 1` belongs to the shape.
        return _Layout(tuple(holes[: -1 if row[0] == "eq(" else None]), fresh)

    def _compile(self, row: list[str], layout: _Layout) -> Formula | Spread:
        holed = list(row)
        for place in layout.holes:
            holed[place] = _HOLE.format(place)
        root, holes = parse(",".join(holed)), [parse(holed[place]) for place in layout.holes]
        if not self._variance:
            root = laws.coin_of(root) or root
        known = root
        if layout.fresh is not None:
            summands = list(root.args) if root.op == "add" else [root]
            noises = [g for g in summands if g.op == "rv" and g.identity == row[layout.fresh][1:]]
            if not noises:
                raise Declined("a new variable stands inside the expression")
            summands.remove(noise := noises[0])
            known = make("add", *summands, *noise.args)
            replace = standardised if self._variance else without_noise
            root = make("add", *summands, replace(noise, holes))
        variables = set(leaves([known])).difference(holes)
        if not variables or any(self._is_new(f"){leaf.identity}") for leaf in variables):
            raise Declined("the expression is not about the posterior's variables alone")
        return (Spread if self._variance else Formula)(root, holes, self._posterior)
