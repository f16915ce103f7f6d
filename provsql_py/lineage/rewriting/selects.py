"""One SELECT: its rows, then its groups, then DISTINCT."""

from collections.abc import Sequence
from dataclasses import replace

from provsql_py.lineage.rewriting import aggregates, conditions, events, sources, values
from provsql_py.lineage.rewriting.aggregates import mentions_provenance
from provsql_py.lineage.rewriting.events import EVENT, VARIABLE, Factor
from provsql_py.lineage.rewriting.expressions import Context, Grouping
from provsql_py.lineage.rewriting.scopes import Relation, Scope, Source
from provsql_py.lineage.rewriting.syntax import Item, Select, is_query
from provsql_py.lineage.rewriting.tokens import (
    BadSyntax,
    Piece,
    Pieces,
    ends,
    find,
    quote,
    read,
    refusal,
    spell,
    split,
    starts,
    words,
)

EVERYTHING = Select([Item(read("*"))], (), [], (), (), (), ())


def select(node: Select, source: Source, order: Pieces, scope: Scope, nested: bool) -> Relation:
    """A SELECT over its rewritten FROM clause. `nested` is whether another query reads it."""
    source, where = sources.restrict(source, node.where, scope, is_where=True)
    items = [entry for item in node.items for entry in _expanded(item, source)]
    rows = Context(scope.within(source.sql), source.factors)
    rest = _clause("FROM", source.sql)
    context = replace(rows, grouping=Grouping(rows, rest, scope), uncertain_aggregates=[])
    rest += _clause("WHERE", where)

    written = [piece for item in items for piece in item.expression] + [*node.having, *order]
    has_aggregates = aggregates.has_aggregate(written, rows)
    is_grouped = bool(has_aggregates or node.group or node.having)
    if is_grouped:
        rest += _clause("GROUP BY", rows.listed(node.group))
        merged = []
        keys = _group_keys(split(node.group), items, source)
        _check_keys("GROUP BY", keys, rows)
        if keys and source.factors:
            merged = [_merged(source.factors, nested, has_aggregates)]
        context, having = _having(node.having, replace(context, factors=merged))
        rest += _clause("HAVING", having)
        is_plain = len(context.factors) == len(merged)
    if node.distinct and context.factors:
        if len(node.distinct) > 1:
            raise refusal("DISTINCT ON")
        if is_grouped:
            return _distinct_groups(items, Relation((), rest), context, order, nested)
        places = [n for n, item in enumerate(items, 1) if not mentions_provenance(item.expression)]
        _check_keys("DISTINCT", [items[place - 1].expression for place in places], rows)
        rest += _clause("GROUP BY", ", ".join(map(str, places)) or "CAST(1 AS integer) + 0")
        context = replace(context, factors=[_merged(source.factors, nested, False)])
        node = replace(node, distinct=())

    context = replace(context, uncertain_aggregates=[])
    outputs = [_output(item, context) for item in items]
    accounted = any(mentions_provenance(item.expression) for item in items) or (
        is_grouped and is_plain and bool(context.uncertain_aggregates)
    )
    if node.distinct:
        on = [_referred(key, items) for key in split(node.distinct[-1].inside)]
        _check_keys("DISTINCT", on or [item.expression for item in items], context)
    for definition in node.window:
        values.check_order("a window", definition.inside, context)
    rest += _clause("WINDOW", context.copy(node.window)) + _order(
        order, items, "".join(outputs), context
    )
    opening = f"SELECT {context.copy(node.distinct)}".rstrip()
    return Relation(outputs, rest.lstrip(), context.factors, accounted, opening)


def _clause(keyword: str, sql: str) -> str:
    return f" {keyword} {sql}" if sql else ""


def _expanded(item: Item, source: Source) -> list[Item]:
    """`*` and `table.*` leave out the columns that hold provenance."""
    pieces = item.expression
    if words(pieces) == ["*"] and source.sql:
        columns = source.columns
    elif ends(pieces, ".", "*") and pieces[-3:-2] and pieces[-3].name in source.tables:
        columns = source.tables[pieces[-3].name or ""]
    else:
        return [item]
    labels = (read(f"AS {quote(column.name)}") for column in columns)
    return [Item([Piece(c.sql)], label) for c, label in zip(columns, labels, strict=True)]


def _output(item: Item, context: Context) -> str:
    """A rewritten call keeps the name that PostgreSQL would have given it."""
    sql, label = context.value(item.expression), spell(item.label)
    call = aggregates.call_at(item.expression, 0)
    is_call = call and len(call.pieces) == len(item.expression) and call.name != "cast"
    if call and is_call and context.factors and call.name in ("observe", "observe_all"):
        raise aggregates.observing()
    if not label and (name := _rewritten_call(item.expression, context)):
        label = f"AS {quote(name)}"
    return f"{sql} {label}".rstrip()


def _rewritten_call(pieces: Pieces, context: Context) -> str | None:
    """The name of a call that may be spelled otherwise now, under any brackets and casts."""
    cast = find(pieces, "::")
    if cast and all(p.name or p.word in ("::", ".", "(", "[") for p in pieces[cast:]):
        pieces = pieces[:cast] if find(pieces, *conditions.LOGIC) is None else pieces
    if words(pieces) == ["cast", "("]:
        return _rewritten_call(pieces[1].inside[: find(pieces[1].inside, "as")], context)
    if words(pieces) == ["("] and not is_query(pieces[0].inside):
        return _rewritten_call(pieces[0].inside, context)
    if words(pieces) == ["exists", "("]:
        return "exists"
    call = aggregates.call_at(pieces, 0) if pieces else None
    if not call or len(call.pieces) < len(pieces):
        return None
    is_special = call.name in ("provenance", "greatest", "least", "coalesce", "nullif")
    return (
        call.name if is_special or call.name in context.scope.statement.catalog.aggregates else None
    )


def _referred(key: Pieces, items: Sequence[Item]) -> Pieces:
    """What a key means, which may be the number or the name of an output."""
    if len(key) == 1 and key[0].text.isdigit():
        if not 1 <= int(key[0].text) <= len(items):
            raise BadSyntax(f"position {key[0].text} is not in the select list")
        return items[int(key[0].text) - 1].expression
    for item in items if len(key) == 1 and key[0].name else ():
        call = None if item.label else aggregates.call_at(item.expression, 0)
        if key[0].name == (call.name if call else item.name):
            return item.expression
    return key


def _group_keys(keys: Sequence[Pieces], items: Sequence[Item], source: Source) -> list[Pieces]:
    found = []
    for written in keys:
        key = written[starts(written, "all") or starts(written, "distinct") :]
        has_sets = words(key[:-1]) in (["rollup"], ["cube"], ["grouping", "sets"])
        if has_sets and source.factors:
            raise refusal("GROUP BY with ROLLUP, CUBE or GROUPING SETS")
        if has_sets or (words(key) == ["("] and not is_query(key[0].inside)):
            found += _group_keys(split(key[-1].inside), items, source)
        elif len(key) == 1 and any(key[0].name == column.name for column in source.columns):
            found.append(key)
        else:
            found.append(_referred(key, items))
    return found


def _check_keys(clause: str, keys: Sequence[Pieces], context: Context) -> None:
    if keys:
        kinds = context.scope.types(*map(context.value, keys))
        check_comparable(clause, kinds, context.scope)


def check_comparable(clause: str, kinds: Sequence[str], scope: Scope) -> None:
    """SQL would compare these by identity, where the original query compares their values."""
    if EVENT in kinds or (VARIABLE in kinds and scope.statement.has_aggregates):
        raise refusal(
            f"{clause} on an uncertain value, such as an aggregate of uncertain rows,",
            "Use a readout of it, such as expected(…) or probability(…).",
        )


def _merged(factors: Sequence[Factor], nested: bool, counts_once: bool) -> Factor:
    event = events.any_of(factors)
    event = events.shortened(event) if nested else event
    return Factor(events.gate("delta", event) if counts_once else event)


def _having(condition: Pieces, context: Context) -> tuple[Context, str]:
    """The context of the groups that pass, and what SQL can test of the condition."""
    tested = []
    for part in sorted(conditions.conjuncts(condition), key=mentions_provenance):
        test = conditions.truth(part, context)
        if test.false:
            context = replace(context, factors=[*context.factors, Factor(test.sql)])
        tested.append(events.is_possible(test.sql) if test.false else test.sql)
    return context, " AND ".join(tested)


def _distinct_groups(
    items: Sequence[Item], groups: Relation, context: Context, order: Pieces, nested: bool
) -> Relation:
    """DISTINCT after GROUP BY is a second grouping, over a subquery."""
    assert context.grouping
    scope = context.grouping.outer
    keys = [item for item in items if not mentions_provenance(item.expression)]
    outputs = [_output(item, context) for item in keys]
    source = sources.positional(replace(groups, outputs=outputs, factors=context.factors), scope)
    columns = iter(_expanded(EVERYTHING.items[0], source))
    outer = [item if mentions_provenance(item.expression) else next(columns) for item in items]
    node = replace(EVERYTHING, items=outer, distinct=read("DISTINCT"))
    return select(node, source, _by_position(order, items), scope, nested)


def _by_position(order: Pieces, items: Sequence[Item]) -> Pieces:
    """ORDER BY, with a number for each key that repeats an output's expression."""
    written, names = [spell(item.expression) for item in items], [item.name for item in items]
    entries: list[Piece] = []
    for entry in split(order):
        key, direction = _directed(entry)
        if spell(key) in written and not (len(key) == 1 and key[0].name in names):
            key = key if key[0].text.isdigit() else read(str(written.index(spell(key)) + 1))
        entries += [*read(","), *key, *direction]
    return entries[1:]


def _directed(entry: Pieces) -> tuple[Pieces, Pieces]:
    end = find(entry, "asc", "desc", "using", "nulls") or len(entry)
    return entry[:end], entry[end:]


def _order(order: Pieces, items: Sequence[Item], outputs: str, context: Context) -> str:
    entries = []
    for entry in split(order):
        key, direction = _directed(entry)
        sql = context.value(key)
        if context.scope.statement.has_aggregates or context.scope.may_be_uncertain(sql + outputs):
            _check_keys("ORDER BY", [_referred(key, items)], context)
        entries.append(f"{sql} {spell(direction)}".rstrip())
    return _clause("ORDER BY", ", ".join(entries))
