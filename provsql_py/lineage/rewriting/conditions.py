"""Conditions in SQL's three-valued logic: the event that one is true, and that it is false."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from provsql_py.lineage.rewriting import events, syntax
from provsql_py.lineage.rewriting.events import FALSE, TRUE, VARIABLE, Factor, absent, cast
from provsql_py.lineage.rewriting.scopes import Relation, imported
from provsql_py.lineage.rewriting.syntax import Query, Select, is_query
from provsql_py.lineage.rewriting.tokens import (
    Piece,
    Pieces,
    ends,
    find,
    read,
    refusal,
    spell,
    split,
    starts,
    words,
)

if TYPE_CHECKING:
    from provsql_py.lineage.rewriting.expressions import Context

COMPARISONS = ("<", "<=", "=", "<>", "!=", ">=", ">")
LOGIC = ("or", "and", "not", "is", "isnull", "notnull", "between", "in", "any", "some", "all")


class Truth(NamedTuple):
    """`sql` is a boolean while `false` is empty, and otherwise the event of being true."""

    sql: str
    false: str = ""

    def as_events(self) -> "Truth":
        """The same condition as a pair of events."""
        if self.false:
            return self
        sides = (self.sql, f"NOT ({self.sql})")
        return Truth(*(f"CASE WHEN {side} THEN {TRUE} ELSE {FALSE} END" for side in sides))

    def negated(self, really: bool = True) -> "Truth":
        """NOT."""
        if not really:
            return self
        return Truth(self.false, self.sql) if self.false else Truth(f"(NOT {self.sql})")


def conjuncts(pieces: Pieces) -> list[Pieces]:
    """The conditions that AND joins, at any depth of brackets."""
    if words(pieces) == ["("] and not is_query(pieces[0].inside):
        return conjuncts(pieces[0].inside)
    parts = [pieces] if find(pieces, "or") is not None else split(pieces, "and")
    return parts if len(parts) < 2 else [inner for part in parts for inner in conjuncts(part)]


def truth(pieces: Pieces, context: "Context") -> Truth:
    """A condition. Its SQL needs no further brackets."""
    for connective in ("or", "and"):
        if len(parts := split(pieces, connective)) > 1:
            return _connect(connective, [truth(part, context) for part in parts])
    if starts(pieces, "not"):
        return truth(pieces[1:], context).negated()
    if words(pieces) == ["("] and not is_query(pieces[0].inside):
        return truth(pieces[0].inside, context)
    for form in (_exists, _is_test, _between, _membership):
        if found := form(pieces, context):
            return found
    return _atom(f"({context.walk(pieces)})", context)


def _atom(sql: str, context: "Context") -> Truth:
    return _tested("_is", sql) if context.scope.types(sql) == [events.EVENT] else Truth(sql)


def _tested(function: str, *arguments: str) -> Truth:
    listed = ", ".join(arguments)
    return Truth(*(f"provsql.{function}({listed}, {side})" for side in ("true", "false")))


def _connect(connective: str, parts: Sequence[Truth]) -> Truth:
    certain = [part.sql for part in parts if not part.false]
    merged = [Truth("(" + f" {connective.upper()} ".join(certain) + ")")] if certain else []
    if len(certain) == len(parts):
        return merged[0]
    pairs = [part.as_events() for part in merged] + [part for part in parts if part.false]
    functions = ("_both", "_either") if connective == "and" else ("_either", "_both")

    def applying(function: str) -> Callable[[str, str], str]:
        return lambda left, right: f"provsql.{function}({left}, {right})"

    return Truth(*map(reduce, map(applying, functions), zip(*pairs, strict=True)))


def some_row(
    source: str, factors: Sequence[Factor], condition: str = "", tests: Sequence[str] = ()
) -> str:
    """The event that a FROM clause has a row that meets a condition, and for which `tests` hold."""
    # An aggregate of a test that mentions only outer columns would belong to the outer query.
    for place, test in enumerate(tests):
        source += f", LATERAL (SELECT {test} OFFSET 0) _passed_{place} (_event)"
        factors = [*factors, Factor(f"_passed_{place}._event")]
    where = f" WHERE {condition}" if condition else ""
    found = f"(SELECT {events.shortened(events.any_of(factors))} FROM {source}{where})"
    return f"COALESCE({events.gate('delta', found)}, {FALSE})"


def _exists(pieces: Pieces, context: "Context") -> Truth | None:
    if words(pieces) != ["exists", "("]:
        return None
    inside = pieces[1].inside
    inside = inside[:-2] if ends(inside, "limit", "1") else inside
    relation = context.subquery(inside)
    if not relation.factors:
        return Truth(f"EXISTS ({relation.sql()})")
    alias = context.scope.statement.fresh("rows")
    source, factors = f"({relation.exported()}) {alias}", imported(alias, relation.factors)
    event = _looked_up(inside, context) or some_row(source, factors)
    return Truth(event, absent(event))


def _looked_up(subquery: Pieces, context: "Context") -> str | None:
    """EXISTS of a plain SELECT from uncertain rows, correlated only by equal columns."""
    node = syntax.query(subquery)
    lookups, body = context.lookups, node.body
    if not (lookups and isinstance(body, Select) and node == Query(body)):
        return None
    only_columns = all(find(item.expression, "(", "case") is None for item in body.items)
    # A parameter in the select list would vanish with it.
    only_columns &= not any("\0" in spell(item.expression) for item in body.items)
    if body.group or body.having or not (body.sources and body.where and only_columns):
        return None
    tables = subquery[(find(subquery, "from") or 0) + 1 : find(subquery, "where")]
    pairs, others = lookups.correlation(conjuncts(body.where), spell(tables))
    if not pairs:
        return None
    kept = [piece for other in others for piece in (*read("AND"), Piece("(", "(", inside=other))]
    keys = ", ".join(key for key, _ in pairs)
    relation = context.subquery([*read(f"SELECT {keys} FROM"), *tables, *read("WHERE true"), *kept])
    alias = context.scope.statement.fresh("rows")
    pairs = [(f"_{place}", value) for place, (_, value) in enumerate(pairs)]
    source = f"({relation.exported()}) {alias} ({', '.join(key for key, _ in pairs)})"
    return lookups.match(source, imported(alias, relation.factors), pairs)


def _is_test(pieces: Pieces, context: "Context") -> Truth | None:
    if ends(pieces, "isnull") or ends(pieces, "notnull"):
        pieces = [*pieces[:-1], *read("IS NULL" if ends(pieces, "isnull") else "IS NOT NULL")]
    negated = words(pieces[-3:-1]) == ["is", "not"]
    test, operand = pieces[-1].word if pieces else "", pieces[: -2 - negated]
    is_test = negated or words(pieces[-2:-1]) == ["is"]
    if not (is_test and operand and test in ("true", "false", "unknown", "null")):
        return None
    if test == "null" and find(operand, *LOGIC, *COMPARISONS) is None:
        sql = context.value(operand)
        if context.scope.statement.has_aggregates and context.scope.is_random(sql):
            defined = f"provsql._defined({sql})"
            return Truth(absent(defined), defined).negated(negated)
        if context.scope.uncertain_type(sql) != events.BOOLEAN:
            return Truth(f"({sql} {spell(pieces[-2 - negated :])})")
    if not (tested := truth(operand, context)).false:
        return Truth(f"({tested.sql} {spell(pieces[-2 - negated :])})")
    if test in ("true", "false"):
        event = tested[test == "false"]
        return Truth(event, absent(event)).negated(negated)
    known = f"provsql._either({tested.sql}, {tested.false})"
    return Truth(absent(known), known).negated(negated)


def _left_of(pieces: Pieces, place: int) -> tuple[Pieces, bool]:
    """The operand before a keyword, and whether a NOT stands between them."""
    negated = ends(pieces[:place], "not")
    return pieces[: place - negated], negated


def _between(pieces: Pieces, context: "Context") -> Truth | None:
    place, middle = find(pieces, "between"), find(pieces, "and")
    if not place or not middle or find(pieces, "is", *COMPARISONS) is not None:
        return None
    operand, negated = _left_of(pieces, place)
    symmetric = starts(pieces[place:], "between", "symmetric")
    start = place + 1 + (symmetric or starts(pieces[place:], "between", "asymmetric"))
    x, low, high = map(context.value, (operand, pieces[start:middle], pieces[middle + 1 :]))
    if not context.scope.is_random(x, low, high):
        return Truth(f"({x} {spell(pieces[len(operand) : start])} {low} AND {high})")
    if symmetric:
        raise refusal("BETWEEN SYMMETRIC on random variables")
    return _tested("_between", *(cast(sql, VARIABLE) for sql in (x, low, high))).negated(negated)


def _membership(pieces: Pieces, context: "Context") -> Truth | None:
    """IN, and a comparison with ANY or ALL of a subquery."""
    if len(pieces) < 3 or not ends(pieces, "(") or pieces[-2].word not in LOGIC[-4:]:
        return None
    keyword, inside = pieces[-2].word, pieces[-1].inside
    operand, negated = _left_of(pieces, len(pieces) - 2)
    if keyword == "in" and find(operand, "is", *COMPARISONS) is not None:
        return None
    if is_query(inside):
        left = context.walk(operand) + (" =" if keyword == "in" else "")
        return _quantified(left, keyword == "all", context.subquery(inside), context).negated(
            negated
        )
    if keyword != "in":
        return None
    x, *choices = map(context.value, (operand, *split(inside)))
    if not context.scope.is_random(x, *choices[:100]):
        return Truth(f"({x} IN ({', '.join(choices)}))").negated(negated)
    listed = ", ".join(cast(choice, VARIABLE) for choice in choices)
    return _tested("_among", cast(x, VARIABLE), f"ARRAY[{listed}]").negated(negated)


def _quantified(left: str, every: bool, relation: Relation, context: "Context") -> Truth:
    """ANY is true if some row makes it true, and false if every row makes it false.

    `left` ends in the operator. ALL is the mirror image.
    """
    alias = context.scope.statement.fresh("rows")
    names = [f"_{n}" for n in range(len(context.scope.describe(relation.sql())))]
    source = f"({relation.exported()}) {alias} ({', '.join(names)})"
    inner = replace(context, scope=context.scope.within(source), lookups=None)
    columns = ", ".join(f"{alias}.{name}" for name in names)
    compared = truth([Piece(f"{left} ({columns})")], inner).negated(every)
    factors = imported(alias, relation.factors)
    if compared.false:
        tests = compared.sql, absent(compared.false)
        true, undenied = (some_row(source, factors, tests=[test]) for test in tests)
        return Truth(true, absent(undenied)).negated(every)
    if not factors:
        return Truth(f"({left} {'ALL' if every else 'ANY'} ({relation.sql()}))")
    x, lookups = left.removesuffix(" ="), context.lookups
    is_in = x != left and not every and len(names) == 1
    if is_in and lookups and (found := lookups.match(source, factors, [(columns, f"({x})")])):
        unknown = some_row(source, factors, f"pg_catalog.num_nulls({columns}) = 1")
        undenied = (
            f"CASE pg_catalog.num_nulls({x}) WHEN 1 THEN {some_row(source, factors)} "
            f"ELSE provsql._either({found}, {unknown}) END"
        )
        return Truth(found, absent(undenied))
    undenied = some_row(source, factors, f"{compared.sql} IS NOT FALSE")
    return Truth(some_row(source, factors, compared.sql), absent(undenied)).negated(every)
