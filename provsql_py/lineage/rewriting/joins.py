"""Joins. An outer join gives a row both its matches and, for when none exists, its padding."""

from dataclasses import replace

from provsql_py.lineage.rewriting import aggregates, conditions, events
from provsql_py.lineage.rewriting.events import Factor
from provsql_py.lineage.rewriting.expressions import Context
from provsql_py.lineage.rewriting.lookups import Lookups
from provsql_py.lineage.rewriting.scopes import Column, Scope, Source
from provsql_py.lineage.rewriting.syntax import Join
from provsql_py.lineage.rewriting.tokens import (
    quote,
    read,
    refusal,
    spell,
    split,
    to_run,
)


def with_event(source: Source, event: str, scope: Scope) -> Source:
    """OFFSET 0 has the event built once for a row, and the column once for each row."""
    alias = scope.statement.fresh("test")
    outputs = ", ".join([event, *(column.sql for column in source.columns[:1])])
    test = f"LATERAL (SELECT {outputs} OFFSET 0) {alias} (_event{', _row' * bool(source.columns)})"
    sql = f"({source.sql or f'(SELECT) {alias}_row'} JOIN {test} ON "
    sql += events.is_possible(f"{alias}._event") + ")"
    return replace(source, sql=sql, factors=[*source.factors, Factor(f"{alias}._event")])


def product(left: Source, right: Source) -> Source:
    if not left.sql:
        return right
    return Source(
        f"({left.sql} CROSS JOIN {right.sql})",
        [*left.columns, *right.columns],
        {**left.tables, **right.tables},
        [*left.factors, *right.factors],
    )


def join(node: Join, left: Source, right: Source, scope: Scope, beside: Scope) -> Source:
    """`beside` is the scope with the earlier entries of FROM, which only LATERAL sees."""
    shared = [part[0].name or "" for part in split(node.using[0].inside)] if node.using else []
    if node.natural:
        others = {column.name for column in right.columns}
        shared = [column.name for column in left.columns if column.name in others]
    both = product(left, right)
    columns = [Column(name, _merged(name, node.kind, left, right, beside)) for name in shared]
    both = replace(both, columns=columns + [c for c in both.columns if c.name not in shared])
    equal = " AND ".join(f"{_column(name, left)} = {_column(name, right)}" for name in shared)
    parts = conditions.conjuncts(node.on or read(equal))
    tests = [
        conditions.truth(part, Context(beside.within(both.sql), both.factors)) for part in parts
    ]
    uncertain = [Factor(test.sql) for test in tests if test.false]
    certain = " AND ".join(test.sql for test in tests if not test.false) or "true"
    if shared and uncertain:
        raise refusal("USING or NATURAL on a random variable", "Use ON.")

    def joined(first: str, second: str, condition: str, *more: str) -> Source:
        using = f"USING ({', '.join([*map(quote, shared), *more])}) {spell(node.using[1:])}"
        clause = using.rstrip() if shared else f"ON {condition}"
        return replace(both, sql=f"({first} {node.kind.upper()} JOIN {second} {clause})")

    pads = node.kind in ("left", "full"), node.kind in ("right", "full")
    if not any(
        pad and (other.factors or uncertain) for pad, other in zip(pads, (right, left), strict=True)
    ):
        source = joined(left.sql, right.sql, certain)
        for factor in uncertain:
            source = with_event(source, factor.sql, scope)
        return source

    # A row that may lack a partner comes twice: in role 0 to be matched, and in another to be padded.
    role, *aliases = (scope.statement.fresh(name) for name in ("role", "left", "right"))
    same_role = " = ".join(f"{alias}.{role}" for alias in aliases)
    sides = [
        f"({side.sql} CROSS JOIN (VALUES (0){f', ({number})' * pad}) {alias} ({role}))"
        for number, side, alias, pad in zip((1, 2), (left, right), aliases, pads, strict=True)
    ]
    lookups = Lookups(joined(sides[0], sides[1], f"{certain} AND {same_role}", role), scope)
    event = f"CASE WHEN {same_role} THEN {events.all_of([*both.factors, *uncertain])}"
    for number, kept, other, alias, pad in zip(
        (1, 2), (left, right), (right, left), aliases, pads, strict=True
    ):
        if not pad:
            continue
        if draw := aggregates.draw_in([*node.on, *read(to_run(other.sql))], scope):
            raise refusal(
                f"a call of {draw} in the condition or the optional side of an outer join",
                "Its matched and padded rows would each call it anew. Call it in a WITH query.",
            )
        partner = None
        if not (uncertain or scope.has_outer_rows) and scope.accepts(f"SELECT FROM {both.sql}"):
            pairs, rest = lookups.correlation(parts, other.sql)
            remaining = (test.sql for part, test in zip(parts, tests, strict=True) if part in rest)
            partner = lookups.match(other.sql, other.factors, pairs, " AND ".join(remaining))
        partner = partner or conditions.some_row(
            other.sql, other.factors, certain, [f.sql for f in uncertain]
        )
        alone = f"provsql._alone({events.all_of(kept.factors)}, {events.absent(partner)})"
        event += f" WHEN {alias}.{role} = {number} THEN {alone}"
    return with_event(replace(lookups.source, factors=()), f"{event} END", scope)


def _column(name: str, source: Source) -> str:
    """A missing column is left for PostgreSQL to report."""
    return next((column.sql for column in source.columns if column.name == name), quote(name))


def _merged(name: str, kind: str, left: Source, right: Source, scope: Scope) -> str:
    """A column of USING, which has the type that is common to both sides."""
    sides = [_column(name, left), _column(name, right)]
    either, kept = f"COALESCE({', '.join(sides)})", sides[kind == "right"]
    if kind == "full":
        return either
    common, own = scope.within(product(left, right).sql).types(either, kept)
    if common == own:
        return kept
    return sides[1] if kind == "inner" else events.cast(kept, common)
