"""SQL that spells events. It yields text, and uses only functions written in C where rows are many."""

from collections.abc import Sequence
from typing import NamedTuple

EVENT, VARIABLE, TOKEN = "provsql.event", "provsql.random_variable", "pg_catalog.uuid"
INTEGERS = ("pg_catalog.int2", "pg_catalog.int4", "pg_catalog.int8")
REAL, BOOLEAN = "pg_catalog.float8", "pg_catalog.bool"
NUMBERS = (*INTEGERS, "pg_catalog.numeric", "pg_catalog.float4", REAL, VARIABLE)
ASSUMED = {VARIABLE: INTEGERS[1], EVENT: BOOLEAN}  # in one world, where nothing tells
TRUE, FALSE = "CAST('one()' AS pg_catalog.text)", "CAST('zero()' AS pg_catalog.text)"


class Factor(NamedTuple):
    """One of the events that must all hold for a row to exist: a token, or the text of an event."""

    sql: str
    is_token: bool = False


def cast(sql: str, kind: str = "pg_catalog.text") -> str:
    """A cast."""
    return f"CAST({sql} AS {kind})"


def concat(*parts: str) -> str:
    """Text out of SQL expressions."""
    return f"pg_catalog.concat({', '.join(parts)})"


def gate(op: str, *arguments: str) -> str:
    """The text of a gate. It is NULL where an argument is."""
    joined = " OPERATOR(pg_catalog.||) ',' OPERATOR(pg_catalog.||) ".join(arguments)
    return f"('{op}(' OPERATOR(pg_catalog.||) {joined} OPERATOR(pg_catalog.||) ')')"


def all_of(factors: Sequence[Factor]) -> str:
    """The event of one row."""
    texts = [concat("'input()#'", sql) if is_token else sql for sql, is_token in factors]
    return gate("join", *texts) if len(texts) > 1 else texts[0] if texts else TRUE


def typed(factors: Sequence[Factor], kind: str = EVENT) -> str:
    """The event of one row, as an `event` or as a token."""
    if len(factors) == 1 and factors[0].is_token:
        return cast(factors[0].sql, kind)
    event = cast(all_of(factors), EVENT)
    return event if kind == EVENT else cast(event, kind)


def gather(op: str, text: str, condition: str = "") -> str:
    """An aggregate: a gate over a text of each row. It is NULL for no rows."""
    return gate(op, _listed(text, ",", condition))


def any_of(factors: Sequence[Factor], condition: str = "") -> str:
    """An aggregate: the event that some row exists. It is NULL for no rows."""
    if factors and all(factor.is_token for factor in factors):
        clause = concat(", '&', ".join(factor.sql for factor in factors))
        return f"pg_catalog.textcat('clauses()', {_listed(clause, ';', condition)})"
    return gather("union", all_of(factors), condition)


def count_of(factors: Sequence[Factor], condition: str = "") -> str:
    """An aggregate: the number of rows that exist."""
    return (
        f"COALESCE({gather('count_of', gate('when', all_of(factors), repr('1')), condition)}, '0')"
    )


def shortened(event: str) -> str:
    """The event, as a token if it is long."""
    return f"provsql._shortened({event})"


def absent(event: str) -> str:
    """The event that another does not hold."""
    return f"provsql._absent({event})"


def is_possible(event: str) -> str:
    """The condition that an event is not plainly false."""
    return f"{event} OPERATOR(pg_catalog.<>) 'zero()'"


def _listed(text: str, separator: str, condition: str) -> str:
    only = f" FILTER (WHERE {condition})" if condition else ""
    return f"pg_catalog.string_agg({text}, '{separator}'){only}"
