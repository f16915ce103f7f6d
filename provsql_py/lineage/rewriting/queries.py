"""Whole queries, and the forms in which a rewritten one is run or stored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from provsql_py.errors import Unsupported
from provsql_py.lineage.rewriting import events, selects, set_operations, sources, syntax
from provsql_py.lineage.rewriting.aggregates import mentions_provenance
from provsql_py.lineage.rewriting.definitions import define
from provsql_py.lineage.rewriting.expressions import Context
from provsql_py.lineage.rewriting.scopes import Catalog, Relation, Scope, Statement
from provsql_py.lineage.rewriting.syntax import Query, Select, SetOperation, Values
from provsql_py.lineage.rewriting.tokens import Pieces, find, read, refusal, spell, to_run


class Rewritten:
    """A rewritten statement. One that is `stored` will be read by other queries."""

    def __init__(
        self, sql: str, catalog: Catalog, parameter_types: Sequence[str] = (), stored: bool = False
    ) -> None:
        pieces = read(sql, parameter_types)
        node = syntax.query(pieces)
        statement = partial(Statement, catalog, _subquery, stored)
        self._scope = Scope(statement())
        self._relation = _query(node, self._scope, stored)
        catalog.check_calls(to_run(spell(pieces)))
        if self._scope.statement.has_doubtful and (
            guard := _difference(node, self._relation, statement(assumes_copies=True))
        ):
            self._scope = Scope(statement(guard=guard))
            self._relation = _query(node, self._scope, stored)
        self._columns = self._scope.describe(self._relation.sql())

    @property
    def needs_event(self) -> bool:
        """Whether the rows are uncertain, and nothing in the select list tells how uncertain."""
        return bool(self._relation.factors) and not self._relation.accounted

    def uncertain_columns(self) -> dict[str, str]:
        """The outputs that are uncertain values, each with its type in the original query."""
        kinds = zip(self._columns, self._scope.plain_types(self._relation.sql()), strict=True)
        may_be_null = [events.VARIABLE] * self._scope.statement.has_aggregates
        return {
            name: plain or kind for (name, kind), plain in kinds if plain or kind in may_be_null
        }

    def plain(self) -> str:
        """The query with the columns that the user asked for."""
        return to_run(self._relation.sql())

    def ending_in(self, kind: str) -> str:
        """The query with one more column, `provsql`, of type event or uuid."""
        return to_run(
            self._relation.sql(f"{events.typed(self._relation.factors, kind)} AS provsql")
        )

    def shown(self) -> str:
        """The query, ending in its rows' events if those would be lost otherwise."""
        return self.ending_in(events.EVENT) if self.needs_event else self.plain()

    def definition(self, is_view: bool) -> str:
        """The query of a view or of a table. A last output `provsql` gives way to the real one."""
        columns, outputs = self._columns, self._relation.outputs
        is_spelled_out = columns[-1:] in ([("provsql", events.EVENT)], [("provsql", events.TOKEN)])
        if is_spelled_out and self._relation.factors and len(outputs) == len(columns):
            columns, self._relation = columns[:-1], replace(self._relation, outputs=outputs[:-1])
        if "provsql" in dict(columns):
            raise refusal("an output named provsql", "That column is added: leave it out.")
        if not is_view:
            return self.ending_in(events.TOKEN)
        event = events.cast(events.typed(self._relation.factors))
        return to_run(self._relation.sql(f"provsql._tracked({event}) AS provsql"))


def _difference(node: Query, relation: Relation, statement: Statement) -> str:
    """Why a query needs to know whether its doubtful columns are uncertain, if it does."""
    try:
        other = _query(node, Scope(statement), statement.is_stored)
    except Unsupported as refused:
        return refused.message
    except Exception:  # PostgreSQL's own refusal
        other = None
    is_same = other and to_run(other.exported()) == to_run(relation.exported())
    return "" if is_same else "this query has to know that it may be NULL in some worlds"


def _subquery(pieces: Pieces, scope: Scope) -> Relation:
    return _query(syntax.query(pieces), scope, True)


def _query(node: Query, scope: Scope, nested: bool) -> Relation:
    opening, scope = define(node, scope, partial(_query, nested=True))
    body = node.body
    if isinstance(body, Select):
        source = sources.from_clause(body.sources, scope)
        relation = selects.select(body, source, node.order, scope, nested)
    else:
        relation = _compound(body, scope, nested)
        if node.order or ((opening or node.ending) and isinstance(body, Query)):
            source = sources.positional(relation, scope)
            ordered = selects.select(selects.EVERYTHING, source, node.order, scope, nested)
            relation = replace(ordered, accounted=relation.accounted)
    if nested and relation.factors and find(node.ending, "limit", "offset", "fetch") is not None:
        raise refusal(
            "LIMIT, OFFSET or FETCH in a subquery, a view or a table",
            "Which rows come first depends on which exist. The outermost query may have a LIMIT.",
        )
    rest = f"{relation.rest} {Context(scope).copy(node.ending)}".rstrip()
    return replace(relation, opening=opening + relation.opening, rest=rest)


def _compound(body: SetOperation | Values | Query, scope: Scope, nested: bool) -> Relation:
    if isinstance(body, Query):
        return _query(body, scope, nested)
    if isinstance(body, Values):
        rows = Context(scope).copy(body.rows)
        return Relation(["*"], f"FROM (VALUES {rows}) {scope.statement.fresh('rows')}")
    if not (body.operator == "union" and body.keeps_duplicates) and _selects_provenance(body):
        raise refusal(
            f"provenance() in a side of {body.operator.upper()}",
            "Put the whole operation in a subquery, and call provenance() outside it.",
        )
    sides, left = [body.right], body.left
    while body.operator == "union" and left == Query(inner := left.body):
        if not isinstance(inner, SetOperation) or inner.operator != "union":
            break
        if inner.keeps_duplicates != body.keeps_duplicates:
            break
        sides, left = [inner.right, *sides], inner.left
    return set_operations.combine(
        body, [_query(side, scope, True) for side in (left, *sides)], scope
    )


def _selects_provenance(operation: SetOperation) -> bool:
    bodies: list[object] = [operation]
    for body in bodies:
        if isinstance(body, SetOperation):
            bodies += body.left, body.right
        elif isinstance(body, Query):
            bodies.append(body.body)
    items = (item for body in bodies if isinstance(body, Select) for item in body.items)
    return any(mentions_provenance(item.expression) for item in items)
