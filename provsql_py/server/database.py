"""Making a database of a running server ready for use."""

import psycopg
from psycopg import sql

from provsql_py.server import report
from provsql_py.server.packages import PACKAGE

COMPILE_BYTECODE = """
import compileall, provsql_py
compileall.compile_dir(provsql_py.__path__[0], quiet=2)
import numba, scipy.integrate, scipy.optimize, scipy.sparse.linalg, scipy.special, sqlglot
"""


def create_extension(dsn: str) -> None:
    """Create the extension if it is absent, and put it on the database's search path."""
    with psycopg.connect(dsn) as connection:
        if connection.execute("SELECT FROM pg_extension WHERE extname = 'provsql_py'").rowcount:
            return
        connection.execute("CREATE EXTENSION provsql_py CASCADE")
        connection.execute(
            sql.SQL("ALTER DATABASE {} SET search_path = public, provsql").format(
                sql.Identifier(connection.info.dbname)
            )
        )


def run_python(connection: psycopg.Connection, source: str) -> None:
    """Run Python in the backend."""
    connection.execute(sql.SQL("DO {} LANGUAGE plpython3u").format(source))


def fill_caches(dsn: str) -> None:
    """Have the server compile bytecode and numba kernels now, where they are not cached yet."""
    report("Loading the numerical kernels (compiling them, the first time, can take a minute)")
    with psycopg.connect(dsn, autocommit=True) as connection:
        run_python(connection, COMPILE_BYTECODE)
        for path in sorted(PACKAGE.rglob("*kernels.py")):
            module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
            run_python(connection, f"import {module}")
