"""`rewrite` and its relatives, and what the rewriter asks of the catalog."""

from collections.abc import Sequence
from functools import cached_property

import plpy

from provsql_py.errors import LimitExceeded
from provsql_py.lineage.rewriting import events
from provsql_py.lineage.rewriting.queries import Rewritten
from provsql_py.pg import spi

_AGGREGATES = """
SELECT pg_catalog.array_agg(proname::pg_catalog.text)
FROM pg_catalog.pg_aggregate JOIN pg_catalog.pg_proc ON oid = aggfnoid"""
_TYPE = """
SELECT pg_catalog.format(CASE nspname WHEN 'pg_catalog' THEN '%s.%s' ELSE '%I.%I' END, nspname, typname)
FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace
WHERE t.oid = (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_catalog.pg_type WHERE oid = $1)"""
_COMMENT = """
SELECT pg_catalog.col_description(attrelid, attnum) FROM pg_catalog.pg_attribute
WHERE attrelid = $1::pg_catalog.regclass AND attname = 'provsql'"""
# A relation accounts for what it reads if create_view made it, or if it is a tracked table.
_HIDDEN = """
WITH RECURSIVE tracked (relation) AS NOT MATERIALIZED (
  SELECT attrelid FROM pg_catalog.pg_attribute
  WHERE attname = 'provsql'
    AND atttypid IN ('pg_catalog.uuid'::pg_catalog.regtype, 'provsql.event'::pg_catalog.regtype)
), used (relation, catalog, object) AS NOT MATERIALIZED (
  SELECT ev_class, refclassid, refobjid
  FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend ON objid = r.oid
  WHERE classid = 'pg_catalog.pg_rewrite'::pg_catalog.regclass AND ev_type = '1'
), reached (relation) AS (
  SELECT $1::pg_catalog.regclass::pg_catalog.oid
  UNION
  SELECT below FROM reached, LATERAL (
    SELECT object FROM used
    WHERE used.relation = reached.relation AND catalog = 'pg_catalog.pg_class'::pg_catalog.regclass
    UNION ALL
    SELECT inhrelid FROM pg_catalog.pg_inherits
    WHERE inhparent = reached.relation
      AND NOT EXISTS (SELECT FROM tracked WHERE tracked.relation = inhparent)
  ) _ (below)
)
SELECT relation::pg_catalog.regclass::pg_catalog.text FROM reached
WHERE relation <> $1::pg_catalog.regclass
  AND EXISTS (SELECT FROM tracked WHERE tracked.relation = reached.relation OFFSET 0)
  AND NOT EXISTS (
    SELECT FROM used WHERE used.relation = $1::pg_catalog.regclass
      AND catalog = 'pg_catalog.pg_proc'::pg_catalog.regclass
      AND object = 'provsql._tracked'::pg_catalog.regproc)
LIMIT 1"""


class _Catalog:
    """Lives for one rewriting, so that nothing here outlasts a change of role or schema."""

    def __init__(self) -> None:
        self._types: dict[int, str] = {}

    @cached_property
    def aggregates(self) -> frozenset[str]:
        return frozenset(spi.value(_AGGREGATES))

    def describe(self, sql: str) -> list[tuple[str, str]]:
        result = spi.run_once(f"SELECT * FROM ({sql}) _described LIMIT 0")
        return list(zip(result.colnames(), map(self.type_name, result.coltypes()), strict=True))

    def is_valid(self, sql: str) -> bool:
        try:
            self.describe(sql)
        except plpy.SPIError:
            return False
        return True

    def is_computed(self, relation: str) -> bool:
        return bool(spi.value(_COMMENT, ("text",), relation) == "Computed by create_table.")

    def hidden_table(self, relation: str) -> str | None:
        return spi.value(_HIDDEN, ("text",), relation)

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


def to_store(sql: str, kind: str) -> str:
    return _rewritten(sql, stored=True).definition(kind == "view")


def to_run(sql: str) -> list[str]:
    query = _rewritten(sql)
    return [query.shown(), *map(query.ending_in, (events.EVENT, events.TOKEN)), query.plain()]
