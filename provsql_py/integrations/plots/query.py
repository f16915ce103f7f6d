"""Reading the rows of a query to plot: each column's type says what it is for."""

from typing import Any, NamedTuple

import psycopg
from psycopg.abc import Params
from psycopg.rows import tuple_row

from provsql_py.errors import InvalidArgument, LimitExceeded

MAX_ROWS = 10
_TYPES = "SELECT 'provsql.random_variable'::regtype::oid, 'provsql.event'::regtype::oid"


class Row(NamedTuple):
    """Random variables by the name of their column, the events, and a label made of the rest."""

    variables: dict[str, str]
    events: list[str]
    label: str


def fetch(connection: psycopg.Connection[Any], query: str, *parameters: object) -> list[Any]:
    """Rows as tuples, whatever the connection's row factory."""
    with connection.cursor(row_factory=tuple_row) as cursor:
        return cursor.execute(query, parameters).fetchall()


def read(connection: psycopg.Connection[Any], query: str, parameters: Params | None) -> list[Row]:
    """The rows that have something to draw."""
    [(variable, event)] = fetch(connection, _TYPES)
    with connection.cursor(row_factory=tuple_row) as cursor:
        columns = cursor.execute(query, parameters).description or []
        fetched = cursor.fetchmany(MAX_ROWS + 1) if columns else []
    if len(fetched) > MAX_ROWS:
        raise LimitExceeded(f"the query returns more than {MAX_ROWS} rows, too many for a picture")
    names = [column.name for column in columns]
    titles = [
        name if names.count(name) == 1 and name != "?column?" else f"column {place}"
        for place, name in enumerate(names, start=1)
    ]
    rows = []
    for values in fetched:
        cells = [
            (column.type_code, title, str(value))
            for column, title, value in zip(columns, titles, values, strict=True)
            if value is not None
        ]
        row = Row(
            {title: text for kind, title, text in cells if kind == variable},
            [text for kind, _, text in cells if kind == event],
            ", ".join(text for kind, _, text in cells if kind not in (variable, event)),
        )
        if row.variables or row.events:
            rows.append(row)
    if not rows:
        raise InvalidArgument(
            "the query returns no random_variable and no event",
            hint="Select a variable and its evidence, such as: SELECT mu, and_agg(observe(…)) …",
        )
    return rows
