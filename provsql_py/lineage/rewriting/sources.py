"""FROM and WHERE: which rows may exist, and the factors of each one's event."""

from collections.abc import Sequence
from dataclasses import replace

from provsql_py.lineage.rewriting import conditions, events, joins, syntax, values
from provsql_py.lineage.rewriting.aggregates import call_at, mentions_provenance
from provsql_py.lineage.rewriting.events import EVENT, TOKEN, Factor
from provsql_py.lineage.rewriting.expressions import Context
from provsql_py.lineage.rewriting.lookups import Lookups
from provsql_py.lineage.rewriting.scopes import Column, Relation, Scope, Source, imported
from provsql_py.lineage.rewriting.syntax import Join, Table
from provsql_py.lineage.rewriting.tokens import (
    Pieces,
    find,
    literal,
    quote,
    refusal,
    spell,
    standing_in,
    starts,
)

NOTHING = Source("")


def from_clause(items: Sequence[Table | Join], scope: Scope) -> Source:
    """All entries of FROM as one."""
    source = NOTHING
    for item in items:
        source = joins.product(source, _entry(item, scope, source))
    return source


def restrict(
    source: Source, condition: Pieces, scope: Scope, is_where: bool = False
) -> tuple[Source, str]:
    """The source with the uncertain part of a condition among its factors, and the certain part."""
    certain = []
    for part in sorted(conditions.conjuncts(condition), key=mentions_provenance):
        lookups = Lookups(source, scope) if is_where and not scope.has_outer_rows else None
        context = Context(scope.within(source.sql), source.factors, lookups=lookups)
        test = conditions.truth(part, context)
        source = lookups.source if lookups else source
        if test.false:
            source = joins.with_event(source, test.sql, scope)
        else:
            certain.append(test.sql)
    return source, " AND ".join(certain)


def subquery(relation: Relation, alias: str, scope: Scope, names: str = "") -> Source:
    """A relation as an entry of FROM. `names` is a list of columns, in brackets."""
    body = f"({relation.exported()})"
    return _described(f"{body} {quote(alias)} {names}", alias, scope, relation.factors, body)


def positional(relation: Relation, scope: Scope) -> Source:
    """Like `subquery`, for a relation whose columns may share a name."""
    alias, names = scope.statement.fresh("rows"), scope.describe(relation.sql())
    places = [f"_{place}" for place in range(len(names))]
    source = subquery(relation, alias, scope, f"({', '.join(places)})" if places else "")
    columns = [Column(name, c.sql) for (name, _), c in zip(names, source.columns, strict=True)]
    return replace(source, columns=columns)


def _entry(item: Table | Join, scope: Scope, earlier: Source) -> Source:
    """`earlier` is what LATERAL may refer to."""
    if isinstance(item, Join):
        left = _entry(item.left, scope, earlier)
        right = _entry(item.right, scope, joins.product(earlier, left))
        return joins.join(item, left, right, scope, scope.within(earlier.sql))
    body, alias, beside = item.body, item.alias and item.alias.name, scope.within(earlier.sql)
    if starts(body, "only", "("):
        body = [body[0], *body[1].inside]
    if not starts(body, "("):
        if find(body, "(") is None:
            return _table(item, body, scope)
        return _function(item, Context(beside, earlier.factors))
    if syntax.is_query(body[0].inside):
        scope = beside if item.lateral else scope
        relation = scope.statement.subquery(body[0].inside, scope)
    else:
        inner = _entry(syntax.from_item(body[0].inside), scope, earlier)
        if alias is None:
            return inner
        scope = beside
        relation = Relation(named(inner.columns), f"FROM {inner.sql}", inner.factors)
    source = subquery(relation, alias or scope.statement.fresh("rows"), scope, spell(item.columns))
    return replace(source, sql="LATERAL " * (scope is beside) + source.sql)


def named(columns: Sequence[Column]) -> list[str]:
    """Entries of a select list."""
    return [f"{column.sql} AS {quote(column.name)}" for column in columns]


def _described(
    sql: str, alias: str, scope: Scope, exported: Sequence[Factor] = (), body: str = ""
) -> Source:
    """A source whose last columns are exported factors.

    `body` is a subquery without its alias. Its columns are renamed where they share a name.
    """
    names = [name for name, _ in scope.describe(f"SELECT * FROM {sql}")]
    names = names[: -len(exported) or None]
    unique = [quote(n) if names.count(n) == 1 else f"_twin_{at}" for at, n in enumerate(names)]
    if body and len(set(names)) < len(names):
        sql = f"{body} {quote(alias)} ({', '.join(unique)})"
    columns = [Column(n, f"{quote(alias)}.{own}") for n, own in zip(names, unique, strict=True)]
    scope.statement.widened.update([alias] if exported else [])
    return Source(sql, columns, {alias: columns}, imported(quote(alias), exported))


def _aliased(item: Table, body: str) -> str:
    label = f"AS {item.alias.text}" if item.alias else "AS" if item.columns else ""
    return " ".join(filter(None, (body, label, spell(item.columns), spell(item.sample))))


def _table(item: Table, body: Pieces, scope: Scope) -> Source:
    name = [piece for piece in body if piece.word not in ("only", "*")]
    last = (name[-1].name or "") if name else ""
    sql, alias = _aliased(item, spell(body)), (item.alias and item.alias.name) or last
    if item.sample and find(item.sample, "repeatable") is None:  # joins may read a table twice
        moment = "pg_catalog.date_part('epoch', pg_catalog.statement_timestamp())"
        sql += f" REPEATABLE ({moment} + {next(scope.statement.numbers)})"
    if len(name) == 1 and last in scope.defined:
        return _described(sql, alias, scope, scope.defined[last], spell(body))
    stored = scope.describe(f"SELECT * FROM {spell(body)}")
    scope.statement.catalog.check_relation(spell(name), starts(body, "only"))
    source = _described(sql, alias, scope)
    if len(name) > 1 and not item.alias:  # two schemas may each have a table of this name
        source = replace(
            source, columns=[Column(n, f"{spell(name)}.{quote(n)}") for n, _ in source.columns]
        )
    place, columns, statement = _provenance_column(stored), list(source.columns), scope.statement
    own = {n: kind for at, (n, kind) in enumerate(stored) if kind in events.ASSUMED and at != place}
    uncertain = statement.catalog.uncertain_columns(spell(name)) if own else {}
    doubtful = {n: events.ASSUMED[kind] for n, kind in own.items() if n not in uncertain}
    statement.has_doubtful |= bool(doubtful)
    if uncertain := uncertain | (doubtful if statement.assumes_copies else {}):
        statement.has_aggregates = True
        outputs = (
            f"{events.cast('NULL', uncertain[n]) if n in uncertain else quote(n)} AS {quote(n)}"
            for n, _ in stored
        )
        plain = f"(SELECT {', '.join(outputs)} FROM {spell(name)}) {quote(alias)}"
        sql = standing_in(sql, sql, f"{plain} {spell(item.columns)}")
    if statement.guard and doubtful:
        checks = " AND ".join(
            f"provsql._is_no_copy({events.cast(c.sql)}, {literal(n)}, {literal(statement.guard)})"
            for c, (n, _) in zip(columns, stored, strict=True)
            if n in doubtful
        )
        sql = f"({sql} JOIN (SELECT) {statement.fresh('guard')} ON {checks})"
    factors = []
    if place is not None:
        token, is_token = columns.pop(place).sql, stored[place][1] == TOKEN
        factors = [Factor(token if is_token else events.cast(token), is_token)]
    return Source(sql, columns, {alias: columns}, factors)


def _provenance_column(columns: Sequence[tuple[str, str]]) -> int | None:
    places = (
        n for n, column in enumerate(columns) if column in (("provsql", TOKEN), ("provsql", EVENT))
    )
    return next(places, None)


def _function(item: Table, context: Context) -> Source:
    if mentions_provenance(item.body) and not context.factors:
        raise refusal("provenance() in FROM, with no uncertain table before it,")
    name = item.body[(find(item.body, "(") or 0) - 1].name or ""
    call = None if starts(item.body, "rows", "from") else call_at(item.body, 0)
    called = values.function_call(call, context) if call else ""
    sql = _aliased(item, f"{called} {context.copy(item.body[len(call.pieces) if call else 0 :])}")
    if not item.alias and starts(item.body, "rows", "from"):
        name = item.body[2].inside[0].name or ""
    if _provenance_column(context.scope.describe(f"SELECT * FROM {sql}")) is not None:
        raise refusal(f"the function {name}, which returns tracked rows,")
    return _described(sql, (item.alias and item.alias.name) or name, context.scope)
