"""Making a database of a running server ready for use, and asking its Python about itself."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from provsql_py import __version__
from provsql_py.server import report
from provsql_py.server.cluster import scratch_cluster

_WARMING = "importlib.import_module('provsql_py.server.warming')"
_HAND_BACK = """
import json
answer = plpy.quote_literal(json.dumps({}))
plpy.execute("SELECT pg_catalog.set_config('provsql_probe.answer', " + answer + ", true)")
"""


def extension_versions(connection: psycopg.Connection, name: str) -> tuple[str | None, str | None]:
    """The version of an extension that the server offers, and the one in this database."""
    query = "SELECT default_version, installed_version FROM pg_available_extensions WHERE name = %s"
    return connection.execute(query, [name]).fetchone() or (None, None)


def create_extension(dsn: str) -> None:
    """Create the extension and put it on the database's search path, or bring it up to date."""
    with psycopg.connect(dsn) as connection:
        _, created = extension_versions(connection, "provsql_py")
        if created is None:
            database = sql.Identifier(connection.info.dbname)
            connection.execute("CREATE EXTENSION provsql_py CASCADE")
            connection.execute(
                sql.SQL("ALTER DATABASE {} SET search_path = public, provsql").format(database)
            )
        elif created != __version__:
            report(f"Updating the extension from version {created} to {__version__}")
            connection.execute("ALTER EXTENSION provsql_py UPDATE")


@contextmanager
def scratch_database(settings: Mapping[str, str] | None = None) -> Iterator[str]:
    """The connection string of a temporary embedded server, with the extension ready."""
    with scratch_cluster(settings=settings) as cluster:
        cluster.start()
        create_extension(cluster.dsn())
        yield cluster.dsn()


def ask_python(connection: psycopg.Connection, call: str) -> Any:
    """What an expression over the names in `probe.py` gives in the backend."""
    source = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    with connection.transaction():
        run_python(connection, source + _HAND_BACK.format(call))
        [(answer,)] = connection.execute("SHOW provsql_probe.answer")
    return json.loads(answer)


def fill_caches(dsn: str) -> None:
    """Have the server compile bytecode and numba kernels now, where they are not cached yet."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        if ask_python(connection, f"{_WARMING}.is_needed()"):
            report("Compiling the numerical kernels (once; this can take a minute)")
            ask_python(connection, f"{_WARMING}.fill()")


def run_python(connection: psycopg.Connection, source: str) -> None:
    connection.execute(sql.SQL("DO {} LANGUAGE plpython3u").format(source))
