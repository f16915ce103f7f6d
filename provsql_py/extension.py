"""Assembles the extension's install script from `sql/` and the family registry.

A function backed by Python is declared in `sql/` as

    CREATE FUNCTION name(arguments) RETURNS type
      VOLATILITY STRICTNESS PARALLEL SAFETY
      CALLS module.function
      COMMENT 'text';

PL/Python attaches a traceback to every error that it raises. So each declaration becomes a private
PL/Python function, which sets an error aside and returns NULL, and a public wrapper, which raises
it. Wrappers that return a gate run once per row, so they are inlined SQL, and the check is a
constraint on the private function's result domain. The others are PL/pgSQL.

`CALLS module.factory WITH word` calls what `factory("word")` returns. After that, `ON BYTES` passes
gates in and out as bytes, which PL/Python converts faster than text; values are ASCII.
An argument of the pseudo-type `target` takes a random variable, an event or untyped text.

An update from an earlier version is `sql/updates/<version>.sql`. At its line `@restated@` goes the
install script, with functions and aggregates replaced, and without what is made only once: types,
tables, casts, operators, triggers and `DO $once$` blocks. The file itself changes those.
"""

import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

from provsql_py import __version__
from provsql_py.generated_sql import GENERATED

_DECLARATION = re.compile(
    r"^CREATE FUNCTION (?P<name>\w+|\"\w+\")\((?P<arguments>[^;$]*?)\)\s+"
    r"RETURNS (?P<result>[^;$]+?)\s+"
    r"(?P<traits>(?:IMMUTABLE|STABLE|VOLATILE) [A-Z0-9 ]+)\s+"
    r"CALLS (?P<callee>[\w.]+)(?: WITH (?P<bound>\w+))?(?P<bytes> ON BYTES)?\s+"
    r"COMMENT (?P<comment>'(?:[^']|'')*');",
    re.MULTILINE,
)
_ARGUMENT = re.compile(r"(VARIADIC )?(\S+) (.+?)( DEFAULT .+)?")
_MADE_ONCE = re.compile(
    r"^(CREATE (CAST|DOMAIN|EVENT|INDEX|OPERATOR|TABLE|TYPE)|ALTER TABLE|INSERT INTO) .*?;( +--[^\n]*)?$"
    r"|^DO \$once\$.*?\$once\$;",
    re.MULTILINE | re.DOTALL,
)
_SOURCES = Path(__file__).with_name("sql")
_GATE_TYPES = ("random_variable", "event")

_PYTHON = """CREATE FUNCTION {private}({types}) RETURNS {result}
  LANGUAGE plpython3u {traits} AS $python$
try:
    return SD[0]({passed})
except BaseException as error:
    from provsql_py.pg.bridge import recover
    return recover(error, SD, args, {name!r}, {callee!r}, {bound!r}){otherwise}
$python$;
"""
_INLINED = "LANGUAGE sql {traits} RETURN provsql.{call}::provsql.{result}"
_ROWS = """LANGUAGE plpgsql {traits} AS $wrapper$
BEGIN
  RETURN QUERY SELECT * FROM provsql.{call};
  PERFORM provsql._raise_pending();
END $wrapper$"""
_VOID = """LANGUAGE plpgsql {traits} AS $wrapper$
BEGIN
  PERFORM provsql.{call};
  PERFORM provsql._raise_pending();
END $wrapper$"""
_SCALAR = """LANGUAGE plpgsql {traits} AS $wrapper$
DECLARE
  _result {result} := provsql.{call};
BEGIN
  IF _result IS NULL THEN
    PERFORM provsql._raise_pending();
  END IF;
  RETURN _result;
END $wrapper$"""


class _Argument(NamedTuple):
    variadic: str
    name: str
    type: str
    default: str


def control_file() -> str:
    """The text of `provsql_py.control`."""
    return (
        "comment = 'Probabilistic provenance circuits and Bayesian inference'\n"
        f"default_version = '{__version__}'\n"
        "schema = provsql\n"
        "relocatable = false\n"
        "requires = 'plpython3u'\n"
        "encoding = 'UTF8'\n"
    )


def install_script() -> str:
    """The SQL that `CREATE EXTENSION provsql_py` runs."""
    files = sorted(_SOURCES.glob("*.sql"))
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    for marker, generate in GENERATED.items():
        source = source.replace(marker, "\n".join(generate()))
    return _DECLARATION.sub(_expand, source).replace("@version@", __version__)


def update_scripts() -> dict[str, str]:
    """The scripts of `ALTER EXTENSION provsql_py UPDATE` by file name, one per earlier version."""
    restated = _MADE_ONCE.sub("", install_script())
    restated = re.sub(r"\bCREATE (?=FUNCTION|AGGREGATE)", "CREATE OR REPLACE ", restated)
    return {
        f"provsql_py--{file.stem}--{__version__}.sql": file.read_text(encoding="utf-8").replace(
            "@restated@", restated
        )
        for file in (_SOURCES / "updates").glob("*.sql")
    }


def _expand(declaration: re.Match[str]) -> str:
    """The private function of a declaration, and a wrapper for each overload."""
    name, result, traits = declaration["name"], declaration["result"], declaration["traits"].strip()
    arguments = _arguments(declaration["arguments"])
    private = "_py_" + name.strip('"')
    # A final function is never inlined, and a call of PL/pgSQL costs less than one of SQL.
    inlined = result in _GATE_TYPES and not name.startswith("_finish_")
    rows = result.startswith(("SETOF", "TABLE"))
    on_bytes = declaration["bytes"]
    conversions = dict.fromkeys(_GATE_TYPES if on_bytes else (), "bytea") | {"target": "text"}
    script = _PYTHON.format(
        private=private,
        types=", ".join(conversions.get(a.type, a.type) for a in arguments),
        result=("_checked_bytes" if on_bytes else "_checked_gate") if inlined else result,
        traits=traits,
        name=name.strip('"_'),  # errors name the public function that a private one serves
        callee=declaration["callee"],
        bound=declaration["bound"],
        passed=", ".join(f"args[{position}]" for position in range(len(arguments))),
        otherwise=" or []" if rows else "",
    )
    passed = (
        f"${n}::pg_catalog.{conversions[a.type]}" if a.type in conversions else f"${n}"
        for n, a in enumerate(arguments, start=1)
    )
    if inlined:
        wrapper = _INLINED
    elif rows:
        wrapper = _ROWS
    else:
        wrapper = _VOID if result == "void" else _SCALAR
    # PL/pgSQL resolves a variable's type when it first runs, under the caller's search path.
    own_type = "provsql." + result if _is_own_type(result) and not inlined else result
    body = wrapper.format(traits=traits, call=f"{private}({', '.join(passed)})", result=own_type)
    for types in _overloads(arguments):
        typed = list(zip(arguments, types, strict=True))
        header = ", ".join(f"{a.variadic}{a.name} {kind}{a.default}" for a, kind in typed)
        script += (
            f"CREATE FUNCTION {name}({header}) RETURNS {result}\n  {body};\n"
            f"COMMENT ON FUNCTION {name}({', '.join(types)}) IS {declaration['comment']};\n"
        )
    return script


def _is_own_type(result: str) -> bool:
    built_in = r"(float8|double precision|numeric|integer|int|bigint|boolean|text|jsonb|uuid|bytea"
    return not re.fullmatch(built_in + r"|regclass|oid)(\[\])?|\w+\..*", result)


def _arguments(text: str) -> list[_Argument]:
    parts = [" ".join(part.split()) for part in re.split(r",(?![^'\[]*\])", text)]
    matches = [_ARGUMENT.fullmatch(part) for part in parts if part]
    return [_Argument(*match.groups("")) for match in matches if match]


def _overloads(arguments: list[_Argument]) -> list[tuple[str, ...]]:
    """Text is among the choices because PostgreSQL prefers it for NULL and untyped parameters."""
    choices = [(*_GATE_TYPES, "text") if a.type == "target" else (a.type,) for a in arguments]
    return list(product(*choices))
