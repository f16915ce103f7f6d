"""What a server needs to run the extension, each with the fix for when it is missing.

Each check returns what it found, or raises `WrongState` with the fix as its hint.
"""

import math
from collections.abc import Iterator
from typing import Any

import psycopg

from provsql_py.errors import WrongState
from provsql_py.server.database import ask_python, extension_versions
from provsql_py.server.packages import backend_requirements

VERSIONS = range(15, 19)
OLDEST_PYTHON = [3, 11]
INSTALL = "Run `provsql-py install --pg-config PATH` on the server's machine, then reconnect."
# Beta(1, 1) after one success is Beta(2, 1), whose mean is 2/3.
SAMPLE_QUERY = """
SELECT provsql.expected(p, provsql.observe(provsql.bernoulli(p), 1))
FROM provsql.beta(1, 1) AS p
"""


def examine(dsn: str) -> Iterator[str]:
    """A line for each thing that is in order, up to the first that is not. Changes nothing."""
    try:
        connection = psycopg.connect(
            dsn, autocommit=True, connect_timeout=10, prepare_threshold=None
        )
    except psycopg.Error as error:
        raise WrongState(
            "cannot connect to the server",
            detail=str(error).strip(),
            hint="Check --dsn, and that the server is running.",
        ) from None
    with connection, connection.transaction(force_rollback=True):
        yield check_postgres(connection)
        yield check_plpython(connection)
        offered, created = extension_versions(connection, "provsql_py")
        if offered is None:
            raise WrongState("the server lacks the extension's files", hint=INSTALL)
        yield f"the extension's files, version {offered}"
        if _may_run_python(connection):
            python = check_python(connection)
            yield "Python {}.{} in {}".format(*python["version"], python["prefix"])
            yield from check_packages(connection, offered)
        else:
            yield "(the server's Python is looked into only for a superuser, on a primary)"
        yield _check_created(offered, created)
        yield _check_answer(connection)


def check_postgres(connection: psycopg.Connection) -> str:
    major = connection.info.server_version // 10_000
    if major not in VERSIONS:
        raise WrongState(
            f"PostgreSQL {major} is not supported",
            hint=f"Use PostgreSQL {VERSIONS[0]} to {VERSIONS[-1]}, or `provsql-py start`.",
        )
    return f"PostgreSQL {connection.info.parameter_status('server_version')}"


def check_plpython(connection: psycopg.Connection) -> str:
    if extension_versions(connection, "plpython3u")[0] is None:
        major = connection.info.server_version // 10_000
        raise WrongState(
            "the server lacks PL/Python (plpython3u)",
            hint=f"Install postgresql-plpython3-{major} (Debian, Ubuntu) or "
            f"postgresql{major}-plpython3 (Red Hat). Most managed services do not offer it.",
        )
    return "PL/Python"


def check_python(connection: psycopg.Connection) -> dict[str, Any]:
    """Start the server's Python, and return `probe.interpreter()`."""
    if extension_versions(connection, "plpython3u")[1] is None:
        connection.execute("CREATE EXTENSION plpython3u")
    python: dict[str, Any] = ask_python(connection, "interpreter()")
    if python["version"] < OLDEST_PYTHON:
        raise WrongState(
            "the server's Python is {}.{}, and {}.{} or later is needed".format(
                *python["version"], *OLDEST_PYTHON
            ),
            hint="Use a PostgreSQL built with a later Python, or `provsql-py start`.",
        )
    return python


def check_packages(connection: psycopg.Connection, sql_version: str) -> Iterator[str]:
    package = _imported(connection, "provsql_py")
    if package["version"] != sql_version:
        raise WrongState(
            f"the Python package in {package['folder']} is version {package['version']}, "
            f"but the extension's SQL is version {sql_version}",
            hint=f"Remove that copy if pip put it there. {INSTALL}",
        )
    yield f"provsql_py {package['version']} in {package['folder']}"
    for requirement in backend_requirements():
        found = _imported(connection, requirement.name)
        if not requirement.specifier.contains(found["version"], prereleases=True):
            raise WrongState(
                f"{requirement} is needed, and {found['folder']} is version {found['version']}",
                hint=INSTALL,
            )
        yield f"{requirement.name} {found['version']}"
    if not ask_python(connection, "can_cache_kernels()"):
        raise WrongState(
            "the server's user has no folder to cache numba's kernels in",
            hint="Run `provsql-py install --user NAME` with the user that the server runs as.",
        )
    yield "a cache for compiled kernels"


def _imported(connection: psycopg.Connection, name: str) -> dict[str, str]:
    found: dict[str, str] = ask_python(connection, f"module({name!r})")
    if "error" in found:
        raise WrongState(
            f"the server's Python cannot import {name}", detail=found["error"], hint=INSTALL
        )
    return found


def _may_run_python(connection: psycopg.Connection) -> bool:
    [(allowed,)] = connection.execute(
        "SELECT current_setting('is_superuser')::boolean"
        " AND NOT current_setting('transaction_read_only')::boolean"
    )
    return bool(allowed)


def _check_created(offered: str, created: str | None) -> str:
    if created is None:
        raise WrongState(
            "the extension has not been created in this database",
            hint="As a superuser, run: CREATE EXTENSION provsql_py CASCADE",
        )
    if created != offered:
        raise WrongState(
            f"this database has version {created} of the extension, and the server has {offered}",
            hint="As a superuser, run: ALTER EXTENSION provsql_py UPDATE",
        )
    return "the extension in this database"


def _check_answer(connection: psycopg.Connection) -> str:
    connection.execute("SET LOCAL provsql.inference_method = 'exact'")
    try:
        [(mean,)] = connection.execute(SAMPLE_QUERY)
    except psycopg.Error as error:
        raise WrongState(
            "a sample query failed", detail=error.diag.message_primary, hint=INSTALL
        ) from None
    if not math.isclose(mean, 2 / 3):
        raise WrongState(f"a sample query gave {mean} instead of 2/3", hint=INSTALL)
    return "a sample query"
