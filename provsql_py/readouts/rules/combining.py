"""The laws of sums, products and quotients of independent variables."""

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce

import numpy as np

from provsql_py import families
from provsql_py.circuit.operations import ARITHMETIC
from provsql_py.errors import Declined
from provsql_py.readouts.effort import TooManyVariables
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.compound import Compound
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import Real, row_sum
from provsql_py.readouts.laws.table import Point, Table
from provsql_py.readouts.rules import maps, ranges

Term = tuple[Real, Law]  # a multiple of a variable
_MOST_KINDS = 5
_MOST_TABLES = 5000


def sum_of(terms: Iterable[Term], constant: Real) -> Law:
    """Whatever has a closure rule or a table is merged, and what remains is convolved."""
    kinds: list[Term] = []
    tables: list[Table] = []
    for term in terms:
        scale, law = _absorbed(*term)
        for place, (other_scale, other) in enumerate(kinds):
            if np.array_equal(scale, other_scale) and (both := _closed("add", other, law)):
                kinds[place] = scale, both
                break
        else:
            kinds.append((scale, law))
        if len(kinds) > _MOST_KINDS:
            kinds = _without_tables(kinds, tables)
        if len(kinds) > _MOST_KINDS:
            raise TooManyVariables("the sum has no closed form, and too many terms for quadrature")
    if len(kinds) > 1 or tables:
        kinds = _without_tables(kinds, tables)
    laws = [maps.affine(law, scale, 0.0) for scale, law in kinds]
    if tables:
        laws.append(_table_sum(tables))
    if not laws:
        return Point(constant)
    laws.sort(key=lambda law: law.discrete)
    return maps.affine(reduce(lambda x, y: combine("add", x, y), laws), 1.0, constant)


def over_rows(scale: Real, row: Law, rows: int) -> list[Term]:
    """Terms whose sum is that of the independent rows of a batch of laws."""
    if not isinstance(row, Member):
        raise Declined("the sum over a plate has no closed form")
    if row.family.name == "normal":
        mean, spread = scale * row.parameters[0], scale * row.parameters[1]
        unit = np.max(np.abs(spread)) or 1.0
        spread = unit * np.sqrt(row_sum(np.square(spread / unit), rows))
        return [(1.0, Member(row.family, [row_sum(mean, rows), spread]))]
    if np.ndim(scale) and np.ptp(scale) == 0:
        scale = scale.flat[0]
    if len(row.shape) > 1 or np.ndim(scale) > 1:
        raise Declined("the sum over a plate has no closed form")
    vectors = [parameter.vector for parameter in row.family.parameters]
    columns = [
        np.broadcast_to(value, (rows, *value.shape[-1:] * vector))
        for value, vector in zip(row.parameters, vectors, strict=True)
    ]
    if np.ndim(scale) == 0:
        with suppress(Declined):
            return [(scale, Member.of(row.family.sum_of(*columns)))]
    if not row.discrete or rows > _MOST_TABLES:
        raise Declined(f"the sum of many {row.family.name} variables has no closed form")
    scales = np.broadcast_to(scale, rows)
    return [(own, Member(row.family, p)) for own, *p in zip(scales, *columns, strict=True)]


def product_of(laws: Iterable[Law]) -> Law:
    """Lognormal factors are merged first, so that any number of them have a closed form."""
    kinds: list[Law] = []
    for law in laws:
        for place, other in enumerate(kinds):
            if both := _closed("mul", other, law) or _tabled("mul", other, law):
                kinds[place] = both
                break
        else:
            kinds.append(law)
        if len(kinds) > _MOST_KINDS:
            raise TooManyVariables(
                "the product has no closed form, and too many factors for quadrature"
            )
    return reduce(lambda x, y: combine("mul", x, y), kinds)


def quotient(top: Law, bottom: Law) -> Law:
    """The law of X / Y."""
    if bottom.continuous and (isinstance(bottom, Member) or not top.continuous):
        with suppress(Declined):
            reciprocal = maps.power(bottom, -1.0)
            if not top.continuous:
                return combine("mul", top, reciprocal)
            if closed := _closed("mul", top, reciprocal):
                return closed
    return _tabled("div", top, bottom) or combine("div", top, bottom)


def combine(op: str, first: Law, second: Law) -> Law:
    """One variable is integrated over: one with atoms if there is any, or else the narrower."""
    ends = (first.low, first.high), (second.low, second.high)
    if op != "div" and pivot_order(op, first) < pivot_order(op, second):
        first, second = second, first
    corners = first.corners()

    def given(value: Real) -> Law:
        scale, shift = (1.0, value) if op == "add" else (value if op == "mul" else 1 / value, 0.0)
        return maps.affine(first, scale, shift, lambda x: ARITHMETIC[op](x, value))

    def breaks(x: Real) -> list[Real]:
        if op == "add":
            return [x - corner for corner in corners]
        return [
            np.float64(0),
            *(np.divide(*(x, corner)[:: 1 if op == "mul" else -1]) for corner in corners),
        ]

    if op == "add":
        support = ends[0][0] + ends[1][0], ends[0][1] + ends[1][1]
    else:
        support = (ranges.product_range if op == "mul" else ranges.quotient_range)(*ends)
    bends = [ARITHMETIC[op](x, y) for x in corners[:4] for y in second.corners()[:4]]
    return Compound(second, given, first.shape, support, breaks, bends)


def pivot_order(op: str, law: Law) -> tuple[bool, bool, int, float]:
    """Least for the operand that is best integrated over."""
    centre, spread = law.bulk()
    width = np.mean(spread if op == "add" else spread / (np.abs(centre) + spread))
    return not law.discrete, law.continuous, law.dimensions, float(width)


def _absorbed(scale: Real, law: Law) -> Term:
    """Move as much of a coefficient into a family's parameters as it can take."""
    if isinstance(law, Member) and law.continuous:
        for sign in (1.0, -1.0):
            if isinstance(moved := maps.affine(law, scale * sign, 0.0), Member):
                return sign, moved
    return scale, law


def _closed(op: str, first: Law, second: Law) -> Law | None:
    if not (isinstance(first, Member) and isinstance(second, Member)):
        return None
    if op == "add" and first.family.name == second.family.name == "normal":
        (mean, spread), (other_mean, other_spread) = first.parameters, second.parameters
        return Member(families.get("normal"), [mean + other_mean, np.hypot(spread, other_spread)])
    if first.literal and second.literal:
        rule = first.family.add if op == "add" else first.family.multiply
        with suppress(Declined):
            return Member.of(rule(first.parameters, second.family.name, second.parameters))
    return None


def _tabled(op: str, first: Law, second: Law) -> Law | None:
    with suppress(Declined):
        return Table.of(first).combined(Table.of(second), ARITHMETIC[op])
    return None


def _without_tables(kinds: list[Term], tables: list[Table]) -> list[Term]:
    """Move the terms with finitely many values to `tables`."""
    others = []
    for scale, law in kinds:
        try:
            tables.append(Table.of(maps.affine(law, scale, 0.0)))
        except Declined:
            others.append((scale, law))
    return others


def _table_sum(tables: list[Table]) -> Table:
    """Few tables are added in order, as the circuit rounds them, and many in pairs."""
    while len(tables) > 32:
        pairs = [x.combined(y, np.add) for x, y in zip(tables[::2], tables[1::2], strict=False)]
        tables = pairs + tables[2 * len(pairs) :]
    return reduce(lambda x, y: x.combined(y, np.add), tables)
