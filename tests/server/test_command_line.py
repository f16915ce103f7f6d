"""`provsql-py`, run as a user runs it, from outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psycopg
import pytest

from provsql_py.server.account import home, short_name

CHECKOUT = Path(__file__).parents[2]
FIRST_EXAMPLE = """
WITH m AS (SELECT normal(0, 10) AS mu)
SELECT expected(mu, (SELECT and_agg(observe(normal(mu, 1), x))
                     FROM (VALUES (8.0), (10.0), (12.0)) t(x)))
FROM m
"""


@pytest.fixture
def command(tmp_path):
    """Runs the command in a folder closed to other users, and stops its server afterwards."""

    def run(*arguments, **environment):
        result = subprocess.run(
            [sys.executable, "-m", "provsql_py", *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            umask=0o077,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    tmp_path.chmod(0o700)
    yield run
    run("stop", "--data", "my data")


def start(command, **environment):
    result = command("start", "--quick", "--data", "my data", **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


def test_data_outlives_the_server(command, tmp_path):
    dsn = start(command)
    with psycopg.connect(dsn) as connection:
        connection.execute("CREATE TABLE kept AS SELECT normal(3, 1) AS x")
    assert start(command) == dsn
    assert command("doctor", "--data", "my data").stdout.endswith("ok  a sample query\n")

    assert command("stop", "--data", "my data").returncode == 0
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(dsn)
    assert "No server is running" in command("stop", "--data", "my data").stderr

    read = command("psql", "--data", "my data", "-XAt", "-c", "SELECT expected(x) FROM kept")
    assert read.stdout == "3\n"
    assert command("psql", "--data", "my data", "-X", "-c", "SELECT 1 / 0").returncode == 1
    assert tmp_path.stat().st_mode & 0o777 == 0o700


def test_a_wheel_works_on_its_own(command, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    staged = home() / "staged" / short_name((tmp_path / "site/provsql_py").resolve())
    try:
        with psycopg.connect(start(command, PYTHONPATH=str(tmp_path / "site"))) as connection:
            assert connection.execute(FIRST_EXAMPLE).fetchone()[0] == pytest.approx(30 / 3.01)
            connection.execute(
                "CREATE FUNCTION source() RETURNS text LANGUAGE plpython3u"
                " AS 'import provsql_py; return provsql_py.__file__'"
            )
            source = Path(connection.execute("SELECT source()").fetchone()[0])
        assert source.parents[1] in (staged, (tmp_path / "site").resolve())
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def test_a_folder_with_other_files_is_left_alone(command, tmp_path):
    (tmp_path / "thesis.tex").touch()
    before = tmp_path.stat()
    result = command("start", "--data", ".")
    assert result.returncode == 1
    assert "is not empty" in result.stderr
    assert (tmp_path.stat().st_uid, tmp_path.stat().st_mode) == (before.st_uid, before.st_mode)
    assert os.listdir(tmp_path) == ["thesis.tex"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["install", "--pg-config", "./absent"], 1, "Pass --pg-config"),
        (["doctor", "--data", "absent"], 1, "Run `provsql-py start`"),
        (["doctor", "--dsn", "not a connection string"], 1, "Check --dsn"),
        (["start", "--port", "1"], 2, "unrecognized arguments: --port"),
    ],
)
def test_mistakes_are_named(command, arguments, status, words):
    result = command(*arguments)
    assert result.returncode == status
    assert words in result.stderr
