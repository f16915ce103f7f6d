"""Finds a tracked table that a view or a function reads, and so would take to be all there.

The catalog records what views, operators and `BEGIN ATOMIC` bodies use. Other bodies are only text,
in which a name counts wherever a table or a function can stand. A function that computes its SQL
could read anything, so it passes only if its comment vouches for it.
"""

import re
from collections.abc import Iterator
from typing import Any

from provsql_py.errors import Unsupported
from provsql_py.lineage.rewriting.tokens import refusal
from provsql_py.pg import spi

_VOUCHED = "Reads no tracked table"
_NAME = r'"(?:[^"]|"")+"|[^\W\d][\w$]*'
_QUALIFIED = rf"(?:({_NAME})\s*\.\s*)?({_NAME})"
_CALLED = re.compile(rf"{_QUALIFIED}\s*\(")
_READ = re.compile(rf"(?:\b(?:from|join|table|only|using|update)\b|,)[\s(]*(?={_QUALIFIED})", re.I)
_OPENS_TABLES = re.compile(r"\b(?:from|table|update)\b", re.I)
_RUNS_TEXT = re.compile(
    r"\b((?:query|cursor|table|schema|database)_to_xml\w*|ts_stat)\"?\s*\(", re.I
)
_EXECUTES = re.compile(r"\bexecute\b", re.I)
_QUERIES = re.compile(r"\b(?:execute|cursor|spi_\w+)\b")
_STRING = re.compile(r"'(?:[^']|'')*'|\$(\w*)\$.*?\$\1\$", re.S)
_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/""", re.S)

_RELATION = "'pg_catalog.pg_class'::pg_catalog.regclass"
_FUNCTION = "'pg_catalog.pg_proc'::pg_catalog.regclass"
_TOKEN_COLUMN = """
SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid = {} AND attname = 'provsql'
  AND atttypid IN ('pg_catalog.uuid'::pg_catalog.regtype, 'provsql.event'::pg_catalog.regtype)"""
# Built-in objects have oids below 16384.
_IS_USERS = "o.oid >= 16384 AND nspname <> 'provsql'"
_NAMED = """
SELECT {catalog}::pg_catalog.oid AS catalog, o.oid AS object
FROM ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2)) written (schema, name)
JOIN pg_catalog.pg_{table} o ON {prefix}name = written.name::pg_catalog.name
JOIN pg_catalog.pg_namespace n ON n.oid = {prefix}namespace
WHERE {is_users} AND CASE written.schema WHEN '' THEN $3 OR pg_catalog.pg_{kind}_is_visible(o.oid)
  ELSE written.schema IN (nspname, pg_catalog.rtrim(nspname, '_0123456789')) END"""
_RELATIONS, _FUNCTIONS = (
    _NAMED.format(catalog=catalog, table=table, prefix=prefix, kind=kind, is_users=_IS_USERS)
    for catalog, table, prefix, kind in (
        (_RELATION, "class", "rel", "table"),
        (_FUNCTION, "proc", "pro", "function"),
    )
)
# Calls without brackets: an operator, a cast, and `alias.f` for f(alias).
_UNBRACKETED = f"""
SELECT {_FUNCTION}::pg_catalog.oid AS catalog, o.oid AS object
FROM pg_catalog.pg_proc o JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
WHERE {_IS_USERS} AND o.oid IN (
  SELECT oprcode FROM pg_catalog.pg_operator WHERE oid >= 16384 AND pg_catalog.strpos($1, oprname) > 0
  UNION ALL
  SELECT castfunc FROM pg_catalog.pg_cast JOIN pg_catalog.pg_proc p ON p.oid = castfunc
  WHERE castfunc >= 16384 AND provolatile <> 'i' AND (castcontext = 'i' OR $1 ~* '::|\\mcast\\M')
  UNION ALL
  SELECT p.oid FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_type t ON t.oid = proargtypes[0]
  WHERE proname = ANY ($2::pg_catalog.name[]) AND typtype IN ('c', 'p'))"""
_ABOUT = f"""
SELECT (pg_catalog.pg_identify_object($1, $2, 0)).schema IS NOT DISTINCT FROM 'provsql' AS is_ours,
  CASE $1 WHEN {_RELATION} THEN $2::pg_catalog.regclass::pg_catalog.text
          ELSE (pg_catalog.pg_identify_object($1, $2, 0)).identity END AS name,
  $1 = {_RELATION} AND EXISTS ({_TOKEN_COLUMN.format("$2")}) AS is_tracked,
  CASE WHEN $1 = {_RELATION} THEN pg_catalog.pg_get_viewdef($2) END AS definition,
  coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc) AS source,
  proconfig IS NOT NULL AS has_settings, provolatile = 'i' AS is_immutable,
  (SELECT lanname FROM pg_catalog.pg_language l WHERE l.oid = prolang) AS language,
  proretset AND 'pg_catalog.text'::pg_catalog.regtype = ANY (proargtypes) AS may_take_query,
  EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = $1 AND objid = $2 AND deptype = 'e') AS is_packaged,
  pg_catalog.obj_description(p.oid, 'pg_proc') ILIKE '%{_VOUCHED}%' AS is_vouched
FROM (SELECT) _ LEFT JOIN pg_catalog.pg_proc p ON $1 = {_FUNCTION} AND oid = $2"""
# A view made by create_view accounts for the tracked relations whose tokens it reads.
_USED = f"""
WITH used AS (
  SELECT refclassid, refobjid, refobjsubid FROM pg_catalog.pg_depend
  WHERE classid = $1 AND objid = $2 AND $1 <> {_RELATION}
  UNION ALL
  SELECT refclassid, refobjid, refobjsubid
  FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend ON objid = r.oid
  WHERE classid = 'pg_catalog.pg_rewrite'::pg_catalog.regclass AND ev_type = '1'
    AND $1 = {_RELATION} AND ev_class = $2 AND refobjid <> $2
  UNION ALL
  SELECT refclassid, refobjid, refobjsubid
  FROM pg_catalog.pg_policy p JOIN pg_catalog.pg_depend ON objid = p.oid
  WHERE classid = 'pg_catalog.pg_policy'::pg_catalog.regclass AND polcmd IN ('r', '*')
    AND $1 = {_RELATION} AND polrelid = $2 AND refobjid <> $2 AND pg_catalog.row_security_active($2)
)
SELECT refclassid AS catalog, refobjid AS object,
  EXISTS (SELECT FROM used WHERE refclassid = {_FUNCTION} AND refobjid = 'provsql._tracked'::pg_catalog.regproc)
  AND refclassid = {_RELATION}
  AND coalesce(pg_catalog.bool_or(refobjsubid = ({_TOKEN_COLUMN.format("refobjid")})), false) AS is_accounted
FROM used
WHERE refclassid IN ({_RELATION}, {_FUNCTION}, 'pg_catalog.pg_operator'::pg_catalog.regclass)
GROUP BY 1, 2
UNION ALL
SELECT $1, inhrelid, false FROM pg_catalog.pg_inherits
WHERE $1 = {_RELATION} AND inhparent = $2 AND $3 AND NOT EXISTS ({_TOKEN_COLUMN.format("$2")})"""
_OBJECT = f"SELECT {_RELATION}::pg_catalog.oid AS catalog, $1::pg_catalog.regclass::pg_catalog.oid AS object"

_Object = tuple[int, int]  # a catalog, and an oid in it


def check_relation(relation: str, only: bool) -> None:
    """Refuse a view, a parent or a row policy that reads a tracked table without accounting for it."""
    (start,) = _objects(spi.run(_OBJECT, ("text",), relation))
    if table := _tracked_below(start, "", only):
        raise refusal(
            f"{relation}, a view, a parent or a policy that hides the tracked table {table},",
            "Make a view with create_view, or write its query in this one.",
        )


def check_calls(query: str) -> None:
    """Refuse a query that calls a function that may read a tracked table."""
    strings = " ".join(string[0] for string in _STRING.finditer(query))
    code = _STRING.sub("''", query)
    if built_in := _RUNS_TEXT.search(code):
        raise _unknown_reader(f"the function {built_in[1]}")
    for function in _called(code, anywhere=False):
        if table := _tracked_below(function, strings):
            raise refusal(
                f"the function {_about(function)['name']}, which reads the tracked table {table},",
                "It would find every row present. Write its query in this one.",
            )


def _unknown_reader(what: str) -> Unsupported:
    return refusal(
        f"{what}, whose source does not tell which tables it reads,",
        "It would find every row of a tracked table present. A function of yours that reads none "
        f"can say so: COMMENT ON FUNCTION … IS '{_VOUCHED}'.",
    )


def _tracked_below(start: _Object, strings: str, only: bool = False) -> str | None:
    """`strings` are those of the query, out of which a function may build SQL. `only` is SQL's ONLY."""
    waiting, seen = [(start, True)], set()
    while waiting:
        found, is_accounted = entry = waiting.pop()
        if entry in seen:
            continue
        seen.add(entry)
        about = _about(found)
        if about["is_tracked"] and not is_accounted:
            return str(about["name"])
        if about["definition"] and (built_in := _RUNS_TEXT.search(about["definition"])):
            raise _unknown_reader(f"the function {built_in[1]} in {about['name']}")
        if not about["is_ours"]:
            used = spi.run(_USED, ("oid", "oid", "bool"), *found, not (only and found == start))
            waiting += [((row["catalog"], row["object"]), row["is_accounted"]) for row in used]
            waiting += [(named, False) for named in _in_source(about, strings)]
    return None


def _in_source(function: Any, strings: str) -> Iterator[_Object]:
    source = _COMMENT.sub(lambda found: found[1] or " ", function["source"] or "")
    code = _STRING.sub("''", source)
    if _is_opaque(function, code):
        if not function["is_vouched"]:
            raise _unknown_reader(f"the function {function['name']}")
        tables, code = re.findall(_QUALIFIED, f"{source} {strings}"), source
    else:
        starts = ((part, _OPENS_TABLES.search(part)) for part in code.split(";"))
        tables = [name for part, at in starts if at for name in _READ.findall(part, at.start())]
    if source:
        yield from _named(_RELATIONS, tables, function["has_settings"])
        yield from _called(code, function["has_settings"])


def _is_opaque(function: Any, code: str) -> bool:
    """IMMUTABLE is the promise to read no table. An extension's C runs queries that it is given."""
    language = function["language"]
    if language in (None, "internal"):
        return False
    if language in ("sql", "plpgsql"):
        return bool(_EXECUTES.search(code) or _RUNS_TEXT.search(code))
    if function["is_immutable"]:
        return language != "c" and bool(_QUERIES.search(function["source"]))
    return language != "c" or function["may_take_query"] or not function["is_packaged"]


def _called(code: str, anywhere: bool) -> list[_Object]:
    fields = [_folded(name) for name in re.findall(rf"\.\s*({_NAME})", code)]
    unbracketed = _objects(spi.run(_UNBRACKETED, ("text", "text[]"), code, fields))
    return _named(_FUNCTIONS, _CALLED.findall(code), anywhere) + unbracketed


def _named(lookup: str, written: list[tuple[str, str]], anywhere: bool) -> list[_Object]:
    """`anywhere` is whether a name without a schema may be off the search path."""
    schemas, names = ([_folded(pair[side]) for pair in written] for side in (0, 1))
    return _objects(spi.run(lookup, ("text[]", "text[]", "bool"), schemas, names, anywhere))


def _folded(name: str) -> str:
    return name[1:-1].replace('""', '"') if name[:1] == '"' else name.encode().lower().decode()


def _about(found: _Object) -> Any:
    return spi.run(_ABOUT, ("oid", "oid"), *found)[0]


def _objects(rows: Any) -> list[_Object]:
    return sorted({(row["catalog"], row["object"]) for row in rows})
