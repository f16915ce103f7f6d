"""Explaining an answer: semirings, and Shapley and Banzhaf values."""

from collections.abc import Callable
from functools import partial
from typing import Any

from provsql_py.circuit.operations import EVENT
from provsql_py.errors import InvalidArgument
from provsql_py.lineage import attribution, semirings
from provsql_py.pg import spi
from provsql_py.pg.lineage import read_input
from provsql_py.pg.values import load
from provsql_py.runtime import polling


def _look_up(mapping: str, sql_type: str, tokens: list[str]) -> dict[str, Any]:
    """`mapping` is a regclass, which PostgreSQL has quoted. The query has the caller's rights."""
    rows = spi.run(
        f"SELECT DISTINCT provenance::pg_catalog.text AS token, value::{sql_type} AS value "
        f"FROM {mapping} WHERE provenance IN (SELECT pg_catalog.unnest($1::pg_catalog.uuid[]))",
        ("text",),
        "{" + ",".join(tokens) + "}",
    )
    values = {}
    for token, value in polling(row.values() for row in rows):
        if value is None or value != value or token in values:
            raise InvalidArgument(
                f"the mapping {mapping} gives the row {token} NULL, NaN or more than one value"
            )
        values[token] = value
    return values


def in_semiring(name: str) -> Callable[[str, str], Any]:
    def evaluate(text: str, mapping: str) -> Any:
        look_up = partial(_look_up, mapping, semirings.SEMIRINGS[name].sql_type)
        result = semirings.evaluate(name, load(text, "token", EVENT), look_up)
        return spi.legible()(result) if name == "formula" else result

    return evaluate


def value_of(kind: str) -> Callable[[str, str], float]:
    def value(text: str, row: str) -> float:
        token, _ = read_input(row, "input")
        return attribution.values(kind, load(text, "token", EVENT)).get(token, 0.0)

    return value


def all_values(kind: str) -> Callable[[str], list[tuple[str, float]]]:
    return lambda text: list(attribution.values(kind, load(text, "token", EVENT)).items())
