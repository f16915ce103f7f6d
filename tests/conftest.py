"""Fixtures for the whole suite.

SQL tests run on the first of these that is asked for:

    PROVSQL_TEST_DSN        a running server with the extension installed, as a superuser
    PROVSQL_TEST_DOCKER     a container of the image in docker/
    PROVSQL_TEST_PG_CONFIG  a temporary cluster of the PostgreSQL that this pg_config describes
    (nothing)               a temporary cluster of the embedded PostgreSQL
"""

import os
import re
import secrets
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import psycopg
import pytest
from hypothesis import HealthCheck, settings
from psycopg.conninfo import make_conninfo

from provsql_py.server import postgres as installations
from provsql_py.server.cluster import scratch_cluster

CHECKOUT = Path(__file__).parent.parent

# A run that is told to end still stops its servers.
signal.signal(signal.SIGTERM, signal.default_int_handler)

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


class Database(psycopg.Connection):
    """An autocommit connection with shorthands for tests."""

    @classmethod
    def open(cls, dsn):
        connection = cls.connect(dsn, autocommit=True)
        connection.dsn = dsn
        connection.notices = notices = []
        connection.add_notice_handler(lambda notice: notices.append(Notice(notice)))
        connection.execute("SET search_path = public, provsql")
        return connection

    def rows(self, sql, params=None):
        return self.execute(sql, params).fetchall()

    def row(self, sql, params=None):
        return self.rows(sql, params)[0]

    def one(self, sql, params=None):
        return self.row(sql, params)[0]

    @contextmanager
    def raises(self, sqlstate, pattern=""):
        """Expect an error with this SQLSTATE, `pattern` in its message, detail or hint."""
        with pytest.raises(psycopg.Error) as caught:
            yield caught
        error = caught.value
        parts = (error.diag.message_primary, error.diag.message_detail, error.diag.message_hint)
        assert error.sqlstate == sqlstate, f"SQLSTATE {error.sqlstate}: {error}"
        assert re.search(pattern, "\n".join(filter(None, parts))), str(error)
        assert "Traceback" not in str(error)


class Notice(str):
    """The message of a notice or warning, with its `severity` and `hint`."""

    def __new__(cls, diagnostic):
        notice = super().__new__(cls, diagnostic.message_primary)
        notice.severity = diagnostic.severity_nonlocalized
        notice.hint = diagnostic.message_hint
        return notice


@contextmanager
def temporary_database(server_dsn, template):
    name = f"provsql_test_{secrets.token_hex(6)}"
    with psycopg.connect(server_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield make_conninfo(server_dsn, dbname=name)
    finally:
        with psycopg.connect(server_dsn, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@contextmanager
def container():
    from testcontainers.core.image import DockerImage
    from testcontainers.postgres import PostgresContainer

    with (
        DockerImage(path=CHECKOUT, dockerfile_path="docker/Dockerfile") as image,
        PostgresContainer(str(image), driver=None) as running,
    ):
        yield running.get_connection_url()


@pytest.fixture(scope="session")
def postgres():
    """The installation that clusters are made from; `postgres.program("pg_dump")` is a path."""
    if pg_config := os.environ.get("PROVSQL_TEST_PG_CONFIG"):
        return installations.existing(pg_config)
    return installations.embedded()


@pytest.fixture(scope="session")
def server_dsn(request):
    """A superuser's connection string for the server under test."""
    if dsn := os.environ.get("PROVSQL_TEST_DSN"):
        yield dsn
    elif os.environ.get("PROVSQL_TEST_DOCKER"):
        with container() as dsn:
            yield dsn
    else:
        with scratch_cluster(request.getfixturevalue("postgres")) as cluster:
            cluster.start()
            yield cluster.dsn()


@pytest.fixture(scope="session")
def template(server_dsn):
    """The name of a database that has the extension and nothing else."""
    with temporary_database(server_dsn, "template0") as dsn:
        with psycopg.connect(dsn) as connection:
            connection.execute("CREATE EXTENSION provsql_py CASCADE")
            name = connection.info.dbname
        yield name


@pytest.fixture
def db(server_dsn, template):
    """A connection to a fresh database with the extension."""
    with temporary_database(server_dsn, template) as dsn, Database.open(dsn) as connection:
        yield connection


@pytest.fixture(scope="module")
def module_db(server_dsn, template):
    """Like `db`, but one for a whole file, whose tests then share the backend's imports."""
    with temporary_database(server_dsn, template) as dsn, Database.open(dsn) as connection:
        yield connection


@pytest.fixture
def empty_dsn(server_dsn):
    """A fresh database without the extension, for restores and migrations."""
    with temporary_database(server_dsn, "template0") as dsn:
        yield dsn


@pytest.fixture
def connect():
    """`connect(dsn)` opens a further connection like `db`, closed after the test."""
    with ExitStack() as stack:
        yield lambda dsn: stack.enter_context(Database.open(dsn))


@pytest.fixture
def new_cluster(postgres):
    """`new_cluster(**settings)` is a further `Cluster`, not yet started, deleted after the test."""
    with ExitStack() as stack:
        yield lambda installation=postgres, **settings: stack.enter_context(
            scratch_cluster(installation, settings)
        )


@pytest.fixture(scope="session")
def reference():
    """The folder of published models and answers, which is not part of the repository."""
    if not (folder := os.environ.get("PROVSQL_REFERENCE_DATA")):
        pytest.skip("PROVSQL_REFERENCE_DATA is not set")
    return Path(folder)
