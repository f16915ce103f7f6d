"""Adapters are tested without provsql on the search path, which is how applications connect."""

import os
import sys
from pathlib import Path

import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict

_VARIABLES = {
    "host": "PGHOST",
    "port": "PGPORT",
    "user": "PGUSER",
    "password": "PGPASSWORD",
    "dbname": "PGDATABASE",
}


@pytest.fixture(scope="session")
def make_engine():
    def make(dsn, create=sqlalchemy.create_engine, poolclass=sqlalchemy.NullPool, **arguments):
        arguments = conninfo_to_dict(dsn) | arguments
        return create("postgresql+psycopg://", connect_args=arguments, poolclass=poolclass)

    return make


@pytest.fixture
def environment(empty_dsn):
    """For programs that connect through libpq's variables, to a database without the extension."""
    target = conninfo_to_dict(empty_dsn)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return {
        **inherited,
        **{name: str(target[key]) for key, name in _VARIABLES.items() if key in target},
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MPLBACKEND": "agg",
    }
