"""Calls of aggregates. Over uncertain rows they become random variables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from provsql_py.lineage.rewriting import conditions, events, values
from provsql_py.lineage.rewriting.events import (
    EVENT,
    INTEGERS,
    NUMBERS,
    TOKEN,
    VARIABLE,
    Factor,
    cast,
    gate,
)
from provsql_py.lineage.rewriting.scopes import Scope
from provsql_py.lineage.rewriting.syntax import is_query
from provsql_py.lineage.rewriting.tokens import (
    Pieces,
    ends,
    find,
    refusal,
    spell,
    standing_in,
    starts,
    words,
)

if TYPE_CHECKING:
    from provsql_py.lineage.rewriting.expressions import Context

_SUPPORTED = ("count", "sum", "avg", "min", "max")


class Call(NamedTuple):
    """A function call with all its clauses, each of them brackets with their keywords."""

    pieces: Pieces
    name: str
    arguments: Pieces
    condition: Pieces  # of FILTER
    is_window: bool


def call_at(pieces: Pieces, place: int) -> Call | None:
    """The call whose name, which may have a schema, starts here."""
    end = place + 1
    while starts(pieces[end : end + 1], "."):
        end += 2
    if not (starts(pieces[end : end + 1], "(") and pieces[place].name):
        return None
    name, arguments = pieces[end - 1].name or "", pieces[end].inside
    if name in conditions.LOGIC or (is_query(arguments) and not starts(arguments, "(")):
        return None
    end += 1 + 3 * starts(pieces[end + 1 : end + 4], "within", "group", "(")
    filtered = starts(pieces[end : end + 2], "filter", "(")
    condition = pieces[end + 1].inside[1:] if filtered else ()
    end += 2 * filtered
    is_window = starts(pieces[end : end + 1], "over")
    return Call(pieces[place : end + 2 * is_window], name, arguments, condition, is_window)


def calls(pieces: Pieces) -> Iterator[Call]:
    """Every call outside subqueries."""
    for place, piece in enumerate(pieces):
        if call := call_at(pieces, place):
            yield call
        if not is_query(piece.inside):
            yield from calls(piece.inside)


def mentions_provenance(pieces: Pieces) -> bool:
    """Whether an expression calls `provenance()` for its own query."""
    return any(call.name == "provenance" for call in calls(pieces))


def draw_in(pieces: Pieces, scope: Scope) -> str | None:
    """A function called at any depth that gives another number or variable each time."""
    for place, piece in enumerate(pieces):
        is_draw = piece.name in scope.statement.catalog.draws and starts(pieces[place + 1 :], "(")
        if is_draw and not ends(pieces[:place], "tablesample"):
            return piece.name
        if inner := draw_in(piece.inside, scope):
            return inner
    return None


def is_aggregate(call: Call, context: "Context") -> bool:
    """Whether a call works on a group of rows. Two of SQL's share their names with readouts."""
    names = context.scope.statement.catalog.aggregates
    if call.is_window or not (call.name in names or call.name == "grouping"):
        return False
    if (
        call.name not in ("variance", "stddev")
        or find(call.arguments, "distinct", "all", "order") is not None
    ):
        return True
    if find(call.arguments, ",") or has_aggregate(call.arguments, context):
        return False
    return context.scope.types(context.value(call.arguments))[0] not in (VARIABLE, EVENT, TOKEN)


def has_aggregate(pieces: Pieces, context: "Context") -> bool:
    """Whether an expression calls an aggregate for its own query."""
    return any(is_aggregate(call, context) for call in calls(pieces))


def observing() -> Exception:
    """The error for evidence whose rows may not exist."""
    return refusal(
        "observing from uncertain rows (observe, observe_all, and_agg)",
        "Evidence is built outside rewrite(), where every row counts.",
    )


def ordinary(call: Call, context: "Context") -> str:
    """An aggregate over all rows, whether they exist or not."""
    assert context.grouping
    rows, source, outer = context.grouping
    sql = rows.copy(call.pieces)
    kind = (
        INTEGERS[1] if call.name == "grouping" else outer.describe(f"SELECT {sql} {source}")[0][1]
    )
    return standing_in(sql, cast("NULL", kind))


def rewrite(call: Call, context: "Context") -> str:
    """One that mentions `provenance()` has seen to the uncertainty itself, and stays as it is."""
    if context.grouping is None:
        raise refusal(f"the aggregate {call.name} outside a select list, HAVING or ORDER BY")
    rows, source, outer = context.grouping
    if outer.has_outer_rows and words(call.arguments) not in (["*"], []):
        arguments = f"ROW({rows.listed(_argument(call))})"
        counted = f"SELECT pg_catalog.count({arguments}) {source}"
        if rows.scope.accepts(f"SELECT {arguments}") and not outer.accepts(counted):
            raise refusal(f"the aggregate {call.name} of an outer query's columns, in a subquery,")
    factors, condition = list(rows.factors), ""
    if call.condition:
        test = conditions.truth(call.condition, rows)
        factors += [Factor(test.sql)] if test.false else []
        condition = "" if test.false else test.sql
    if factors and call.name == "and_agg":
        raise observing()
    if mentions_provenance(call.arguments) or not (factors or _skips_uncertain_nulls(call, rows)):
        if not (call.name == "array_agg" and context.in_readout):
            values.function_call(call, rows)
        return ordinary(call, context)
    if call.name not in (*_SUPPORTED, "or_agg"):
        raise refusal(f"the aggregate {call.name}", f"These are: {', '.join(_SUPPORTED)}, or_agg.")
    context.scope.statement.has_aggregates = True
    context.uncertain_aggregates.append(call)
    kind = EVENT if call.name == "or_agg" else VARIABLE
    sql = cast(_uncertain(call, rows, factors, condition), kind)
    return standing_in(sql, cast("NULL", kind), cast("NULL", _plain_type(call, rows)))


def _plain_type(call: Call, rows: "Context") -> str:
    """The aggregate's type in any one world."""
    if call.name in ("count", "or_agg"):
        return INTEGERS[2] if call.name == "count" else EVENT
    argument = rows.value(_argument(call))
    kind = rows.scope.uncertain_type(argument) or rows.scope.types(argument)[0]
    if kind not in INTEGERS or call.name in ("min", "max"):
        return kind
    return INTEGERS[2] if call.name == "sum" and kind != INTEGERS[2] else "pg_catalog.numeric"


def _skips_uncertain_nulls(call: Call, rows: "Context") -> bool:
    """Whether the argument may be an aggregate of uncertain rows, which is NULL in some worlds."""
    if call.name not in _SUPPORTED or words(call.arguments) in (["*"], []):
        return False
    argument = rows.value(_argument(call))
    return rows.scope.statement.has_aggregates and rows.scope.is_random(argument)


def _argument(call: Call) -> Pieces:
    start = find(call.arguments[:1], "distinct", "all") is not None
    argument = call.arguments[start : find(call.arguments, "order")]
    return argument[:-2] if ends(argument, ".", "*") else argument


def _uncertain(call: Call, rows: "Context", factors: Sequence[Factor], condition: str) -> str:
    if words(call.arguments) == ["*"]:
        return events.count_of(factors, condition)
    distinct = starts(call.arguments, "distinct")
    pieces = _argument(call)
    argument = f"({rows.value(pieces)})"
    kind = rows.scope.types(argument)[0]
    present = f"pg_catalog.num_nonnulls({argument}) OPERATOR(pg_catalog.=) 1"
    condition = f"{condition} AND {present}" if condition else present
    if call.name == "or_agg":
        event = events.any_of([*factors, Factor(cast(cast(argument, EVENT)))], condition)
        return f"COALESCE({event}, {events.FALSE})"
    if kind not in NUMBERS and (call.name != "count" or kind == EVENT):
        raise refusal(f"{call.name} of {spell(pieces)}, which is not a number,")
    if distinct and kind == VARIABLE:
        raise refusal(f"{call.name}(DISTINCT …) of a random variable")

    def fold(event: str, value: str, condition: str = "") -> str:
        number = "'1'" if call.name == "count" and kind != VARIABLE else _text(value, kind)
        total = events.gather(f"{call.name}_of", gate("when", event, number), condition)
        return f"COALESCE({total}, '0')" if call.name == "count" else total

    if not distinct:
        return fold(events.all_of(factors), argument, condition)
    # Only a row keeps an array or another row whole through array_agg and unnest.
    value, event = f"ROW({argument})" if kind not in NUMBERS else argument, events.all_of(factors)
    listed = ", ".join(
        f"pg_catalog.unnest(pg_catalog.array_agg({sql}) FILTER (WHERE {condition} AND {event} IS NOT NULL))"
        for sql in (value, event)
    )
    return (
        f"(SELECT {fold('_distinct.event', '_distinct.value')} FROM ("
        f"SELECT _row.value, {events.gather('union', '_row.event')} "
        f"FROM (SELECT {listed}) _row (value, event) GROUP BY 1"
        ") _distinct (value, event))"
    )


def _text(number: str, kind: str) -> str:
    """Whole numbers and decimals are their own text. The text of a float depends on a setting."""
    if kind == INTEGERS[2]:
        return f"provsql._exact_text({number})"
    return cast(cast(number, VARIABLE) if "float" in kind else number)
