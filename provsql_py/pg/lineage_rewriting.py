"""`rewrite` and its relatives, and what the rewriter asks of the catalog."""

from collections.abc import Sequence
from functools import cached_property

import plpy

from provsql_py.errors import LimitExceeded
from provsql_py.lineage.rewriting import events
from provsql_py.lineage.rewriting.queries import Rewritten
from provsql_py.lineage.rewriting.tokens import quote
from provsql_py.pg import lineage_hiding, spi

_AGGREGATES = """
SELECT pg_catalog.array_agg(proname::pg_catalog.text)
FROM pg_catalog.pg_aggregate JOIN pg_catalog.pg_proc ON oid = aggfnoid"""
_TYPE = """
SELECT pg_catalog.format(CASE nspname WHEN 'pg_catalog' THEN '%s.%s' ELSE '%I.%I' END, nspname, typname)
FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace
WHERE t.oid = (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_catalog.pg_type WHERE oid = $1)"""
_READOUTS = """
SELECT pg_catalog.array_agg(DISTINCT proname::pg_catalog.text)
FROM pg_catalog.pg_depend JOIN pg_catalog.pg_proc p ON p.oid = objid
WHERE classid = 'pg_catalog.pg_proc'::pg_catalog.regclass
  AND refclassid = 'pg_catalog.pg_type'::pg_catalog.regclass
  AND refobjid = ANY ('{provsql.random_variable, provsql.event, provsql.random_variable[],
                        provsql.event[]}'::pg_catalog.regtype[])"""
_DRAWS = """
SELECT pg_catalog.array_agg(DISTINCT proname::pg_catalog.text) || '{random,random_normal}'
FROM pg_catalog.pg_proc
WHERE provolatile = 'v' AND prorettype = 'provsql.random_variable'::pg_catalog.regtype"""
_COLUMNS = """
SELECT attname, pg_catalog.col_description(attrelid, attnum) AS comment,
  atttypid = 'provsql.random_variable'::pg_catalog.regtype AND relkind <> 'v' AND EXISTS (
    SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attname = 'provsql'
      AND atttypid = 'provsql.event'::pg_catalog.regtype) AS is_copied
FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid
WHERE attrelid = $1::pg_catalog.regclass AND attnum > 0"""
# The comment on a stored column that is uncertain. It names the column's type in any one world.
_UNCERTAIN = "An uncertain value of type "


class _Catalog:
    """Lives for one rewriting, so that nothing here outlasts a change of role or schema."""

    def __init__(self) -> None:
        self._types: dict[int, str] = {}

    @cached_property
    def aggregates(self) -> frozenset[str]:
        return frozenset([*spi.value(_AGGREGATES), "json_arrayagg", "json_objectagg"])

    @cached_property
    def readouts(self) -> frozenset[str]:
        return frozenset(spi.value(_READOUTS))

    @cached_property
    def draws(self) -> frozenset[str]:
        return frozenset(spi.value(_DRAWS))

    def describe(self, sql: str) -> list[tuple[str, str]]:
        result = spi.run_once(f"SELECT * FROM ({sql}) _described LIMIT 0")
        return list(zip(result.colnames(), map(self.type_name, result.coltypes()), strict=True))

    def is_valid(self, sql: str) -> bool:
        try:
            self.describe(sql)
        except plpy.SPIError:
            return False
        return True

    def uncertain_columns(self, relation: str) -> dict[str, str]:
        """A copy of a rewritten query's rows has no comments, so any variable may be a count."""
        rows = spi.run(_COLUMNS, ("text",), relation)
        kinds = {f"{_UNCERTAIN}{kind}.": kind for kind in (*events.NUMBERS, events.BOOLEAN)}
        return {
            row["attname"]: kinds.get(row["comment"], events.INTEGERS[2])
            for row in rows
            if row["comment"] in kinds or row["is_copied"]
        }

    check_relation = staticmethod(lineage_hiding.check_relation)
    check_calls = staticmethod(lineage_hiding.check_calls)

    def type_name(self, oid: int) -> str:
        if oid not in self._types:
            self._types[oid] = spi.value(_TYPE, ("oid",), oid)
        return self._types[oid]


def _rewritten(sql: str, parameter_types: Sequence[str] = (), stored: bool = False) -> Rewritten:
    try:
        return Rewritten(sql, _Catalog(), parameter_types, stored)
    except RecursionError:
        raise LimitExceeded("the query has too many joins or set operations") from None


def rewrite(sql: str, parameter_types: Sequence[str | None]) -> str:
    known = ["" if kind in (None, "-", "unknown") else str(kind) for kind in parameter_types]
    return _rewritten(sql, known).shown()


def store(name: str, sql: str, kind: str) -> None:
    query = _rewritten(sql, stored=True)
    uncertain = query.uncertain_columns()
    spi.run_once(f"CREATE {kind} {name} AS {query.definition(kind == 'VIEW')}")
    for column, plain in uncertain.items():
        spi.run_once(f"COMMENT ON COLUMN {name}.{quote(column)} IS '{_UNCERTAIN}{plain}.'")


def to_run(sql: str) -> list[str]:
    query = _rewritten(sql)
    return [query.shown(), *map(query.ending_in, (events.EVENT, events.TOKEN)), query.plain()]
