"""What the ORM adapters know of each SQL function, without asking a server.

`signatures.json` is made from the catalog of a server, by

    python -m provsql_py.integrations.catalog

and a test fails when the two differ.
"""

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from provsql_py.integrations.values import Event, RandomVariable

_FILE = Path(__file__).with_name("signatures.json")
_GATES = (RandomVariable.sql_type, Event.sql_type)

# A parameter is known both by its position, from 0, and by its name.
_QUERY = """
WITH overload AS (
  SELECT *, format_type(prorettype, NULL) AS result FROM pg_proc
  WHERE pronamespace = 'provsql'::regnamespace AND proname !~ '^_'
    AND prorettype <> 'trigger'::regtype
), parameter AS (
  SELECT oid, proname, name, format_type(type, NULL) AS type, place,
         coalesce(mode IN ('o', 't'), false) AS output
  FROM overload, unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes)
         WITH ORDINALITY AS _(type, name, mode, place)
), input AS (
  SELECT proname, key, array_agg(type) AS types
  FROM parameter, unnest(ARRAY[(place - 1)::text, nullif(name, '')]) key
  WHERE NOT output AND key IS NOT NULL GROUP BY proname, key
)
SELECT proname, json_build_object(
  'results', array_agg(DISTINCT result),
  'aggregate', bool_or(prokind = 'a'),
  'many', bool_or(proretset),
  'columns', (
    SELECT json_agg(ARRAY[name, type] ORDER BY place) FROM (
      SELECT name, type, place FROM parameter WHERE output AND oid = min(o.oid)
      UNION ALL
      SELECT attname, format_type(atttypid, NULL), attnum FROM pg_attribute
      WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = min(o.prorettype))) _
    HAVING count(*) > 1),
  'json', (SELECT array_agg(key ORDER BY key COLLATE "C") FROM input
           WHERE proname = o.proname AND 'jsonb' = ANY (types)),
  'text', (SELECT array_agg(key ORDER BY key COLLATE "C") FROM input
           WHERE proname = o.proname AND key !~ '^[0-9]'
             AND types <@ '{text,text[],regclass,regproc}'),
  'unnamed', max(pronargs) FILTER (
    WHERE provolatile = 'v' AND result IN ('provsql.random_variable', 'provsql.random_variable[]')))
FROM overload o GROUP BY proname ORDER BY proname
"""


class Signature(NamedTuple):
    """All the overloads of a function."""

    name: str
    results: tuple[str, ...]
    aggregate: bool = False
    many: bool = False  # it returns a set
    columns: tuple[tuple[str, str], ...] = ()  # names and types, where it returns rows
    json: tuple[str, ...] = ()  # the positions and names of parameters that take JSON
    text: tuple[str, ...] = ()  # the names of parameters that take only text
    unnamed: int = 0  # a call with up to this many arguments and no name makes a new variable

    def result(self, first_argument: str | None) -> str:
        """The type of a call. Where overloads differ, it is that of the first argument."""
        return first_argument if first_argument in self.results else self.results[-1]

    def mark(self, arguments: int, named: bool) -> object | None:
        """A new object, if a call with so many arguments makes a new variable."""
        return object() if self.unnamed and not named and arguments <= self.unnamed else None

    def fresh_variables(self, own: object | None, marks: Collection[object]) -> frozenset[object]:
        """The marks of a call's unnamed variables, from its own and those in its arguments.

        An expression that is used twice is written twice in SQL, where it would make two
        independent variables. That is refused, since the answer would be to another question.
        """
        distinct = frozenset(marks)
        if len(distinct) < len(marks):
            raise ValueError(
                f"the arguments of {self.name} use one unnamed random variable twice, and SQL would "
                'make two independent ones of it: pass name="…" to its constructor'
            )
        if not self.results[-1].startswith(_GATES):
            return frozenset()
        return distinct if own is None else distinct | {own}


@cache
def signatures() -> dict[str, Signature]:
    """Every public function and aggregate, by name."""
    return {
        name: Signature(name, **{field: _frozen(value) for field, value in fields.items()})
        for name, fields in json.loads(_FILE.read_text(encoding="utf-8")).items()
    }


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def keyword(name: str) -> str:
    """The start of an argument in SQL's named notation. `lambda_` stands for `lambda`."""
    if not name.isidentifier():
        raise TypeError(f"{name!r} is not the name of a parameter")
    return f'"{name.removesuffix("_")}"'


def describe(connection: psycopg.Connection[Any]) -> str:
    """What `signatures.json` should hold: a line for each function of this database."""
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL search_path = ''")
        lines = [
            f'  "{name}": ' + json.dumps({key: value for key, value in fields.items() if value})
            for name, fields in connection.execute(_QUERY)
        ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    from provsql_py.server.database import scratch_database

    with scratch_database() as dsn, psycopg.connect(dsn) as scratch:
        _FILE.write_text(describe(scratch), encoding="utf-8")
