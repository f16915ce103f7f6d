"""The entries of WITH, recursive ones included."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from provsql_py.lineage.rewriting import events, syntax
from provsql_py.lineage.rewriting.events import Factor, cast, gate
from provsql_py.lineage.rewriting.scopes import Relation, Scope
from provsql_py.lineage.rewriting.selects import check_comparable
from provsql_py.lineage.rewriting.syntax import Definition, Query, Select, SetOperation
from provsql_py.lineage.rewriting.tokens import Pieces, quote, refusal, spell, words

Rewrite = Callable[[Query, Scope], Relation]
_ONE_EVENT = [Factor("_event_1")]


def define(node: Query, scope: Scope, rewrite: Rewrite) -> tuple[str, Scope]:
    """A query's WITH clause, and the scope of its body."""
    keyword, entries = "RECURSIVE " * node.recursive, []
    for place, definition in enumerate(node.definitions):
        name, body = definition.name.name or "", syntax.query(definition.body)
        for later in node.definitions[place + 1 :] if node.recursive else ():
            if _reads(definition.body, later.name.name):
                raise refusal(f"a WITH query that reads the later one {later.name.text}")
        if node.recursive and _reads(definition.body, name):
            sql, factors = _recursive(definition, syntax.unwrapped(body), scope, rewrite)
        else:
            relation = rewrite(body, scope)
            sql, factors = relation.exported(), relation.factors
        entries.append(f"{_head(definition)} ({sql}) {spell(definition.options)}".rstrip())
        scope = scope.defining(name, factors, keyword + entries[-1])
    return f"WITH {keyword}{', '.join(entries)} " if entries else "", scope


def _head(definition: Definition) -> str:
    return f"{definition.name.text} {spell(definition.columns)} AS {spell(definition.modifiers)}"


def _reads(pieces: Pieces, name: str | None) -> bool:
    """Whether a name stands where a table does."""
    in_from = False
    for before, piece in zip(["(", *words(pieces)], pieces, strict=False):
        in_from = piece.word == "from" or (
            in_from and piece.word not in ("select", "where", "group")
        )
        if piece.name == name and (
            before in ("from", "join", "table") or (in_from and before == ",")
        ):
            return True
        is_join = "join" in words(piece.inside) and piece.inside[0].name == name
        if is_join or _reads(piece.inside, name):
            return True
    return False


def _recursive(
    definition: Definition, body: Query, scope: Scope, rewrite: Rewrite
) -> tuple[str, Sequence[Factor]]:
    union, name = body.body, definition.name.name or ""
    if (
        not isinstance(union, SetOperation)
        or union.operator != "union"
        or body.order
        or body.ending
    ):
        raise refusal("a recursive query that is not of the form `start UNION [ALL] step`")
    opening, scope = define(body, scope, rewrite)
    start = rewrite(union.left, scope)
    step_node = syntax.unwrapped(union.right)
    select = step_node.body
    if not union.keeps_duplicates and isinstance(select, Select) and len(select.distinct) == 1:
        step_node = replace(step_node, body=replace(select, distinct=()))  # UNION does that already

    def step(factors: Sequence[Factor]) -> Relation:
        """The step, where the rows so far have these factors."""
        shape = replace(start, factors=[Factor(events.TRUE)] * len(factors)).exported()
        return rewrite(step_node, scope.defining(name, factors, f"{_head(definition)} ({shape})"))

    certain = step(())
    possible = f"({start.sql()}) UNION{' ALL' * union.keeps_duplicates} ({certain.sql()})"
    if not (start.factors or certain.factors):
        return opening + possible, ()
    if definition.options:
        raise refusal("SEARCH or CYCLE", "UNION without ALL ends on cyclic data too.")
    sides = [
        replace(side, factors=[Factor(events.shortened(events.all_of(side.factors)))]).exported()
        for side in (start, step(_ONE_EVENT))
    ]
    derivations = " UNION ALL ".join(f"({side})" for side in sides)
    if union.keeps_duplicates:
        return opening + derivations, _ONE_EVENT
    columns = scope.describe(f"WITH {_head(definition)} ({start.sql()}) TABLE {quote(name)}")
    check_comparable("UNION", [kind for _, kind in columns], scope)
    names = [quote(column) for column, _ in columns]
    return (
        f"{opening}SELECT * FROM ({_fixed_point(quote(name), names, possible, derivations)}) _",
        _ONE_EVENT,
    )


def _fixed_point(name: str, columns: Sequence[str], possible: str, derivations: str) -> str:
    """Numbers the possible rows, and runs the step once more on them to list every rule.

    A rule says that a row exists under an event, in which `premise(n)` is "row n exists". The
    rules derive exactly the possible rows, so ranking either gives a row the same number.
    """
    listed = ", ".join(columns)
    number = cast(f"pg_catalog.dense_rank() OVER (ORDER BY {listed})")
    rules = events.shortened(events.gather("union", gate("rule", "_number", "_event_1")))
    every_rule = (
        f"SELECT {rules} FROM (SELECT {number} AS _number, _event_1 "
        f"FROM ({derivations}) _ ({listed})) _"
    )
    return (
        f"WITH {name} AS (WITH RECURSIVE {name} ({listed}) AS ({possible}) "
        f"SELECT *, {gate('premise', number)} AS _event_1 FROM {name}) "
        f"SELECT {listed}, {gate('derived', f'({every_rule})', number)} AS _event_1 FROM {name}"
    )
