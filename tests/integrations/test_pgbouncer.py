"""Behind PgBouncer in transaction mode, where a client's transactions go to either of two backends."""

import secrets
import shutil
import socket
import subprocess
import threading
from argparse import Namespace
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from provsql_py import plot_command
from provsql_py.integrations import ProvsqlWarning
from provsql_py.integrations.psycopg import RewritingCursor, register
from provsql_py.integrations.sqlalchemy import func
from provsql_py.server.account import is_root
from provsql_py.server.doctor import examine

pytestmark = pytest.mark.skipif(
    not shutil.which("pgbouncer"), reason="pgbouncer is not on the PATH"
)

CONFIGURATION = """
[databases]
pooled = {target}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""
BIG = """SELECT provsql.and_agg(provsql.observe(provsql.normal(%s, 1), mod(i, 5)))
         FROM generate_series(1, 30000) i"""


@pytest.fixture(scope="module")
def pooled(module_db, tmp_path_factory):
    """The connection string of a pooler, whose two backends take turns."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder, password = tmp_path_factory.mktemp("pgbouncer"), secrets.token_hex()
    target = make_conninfo(**conninfo_to_dict(module_db.dsn))
    (folder / "pgbouncer.ini").write_text(CONFIGURATION.format(target=target, port=port))
    (folder / "users").write_text(f'"client" "{password}"\n')
    # It reads its files, and then gives up root.
    host = Path(module_db.info.host)
    as_user = ["--user", host.owner() if host.is_absolute() else "nobody"] if is_root() else []
    dsn = make_conninfo(
        host="127.0.0.1", port=port, dbname="pooled", user="client", password=password
    )
    command = ["pgbouncer", *as_user, "pgbouncer.ini"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as pooler:
        try:
            assert any("process up" in line for line in pooler.stderr), "pgbouncer did not start"
            with psycopg.connect(dsn) as first, psycopg.connect(dsn) as second:
                assert backend(first) != backend(second)
            yield dsn
        finally:
            pooler.terminate()


@pytest.fixture
def client(pooled):
    with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as connection:
        register(connection)
        assert backend(connection) != backend(connection)
        yield connection


def one(connection, query, *parameters):
    return connection.execute(query, parameters).fetchone()[0]


def backend(connection):
    return one(connection, "SELECT pg_backend_pid()")


def test_unnamed_variables_stay_themselves_and_distinct(client):
    made = [one(client, "SELECT provsql.normal(0, 1)") for _ in range(6)]
    for other in made:
        assert one(client, "SELECT provsql.covariance(%s, %s)", made[0], other) == (
            other == made[0]
        )
    assert len(set(made)) == 6


def test_a_token_works_on_every_backend_and_a_rolled_back_one_on_none(client):
    mean = "SELECT provsql.expected(%s, %s)"
    mu = one(client, "SELECT provsql.normal(0, 1)")
    kept = one(client, BIG, mu)
    with client.transaction(force_rollback=True):
        lost = one(client, BIG, mu)
        assert one(client, mean, mu, lost) == pytest.approx(60000 / 30001)
    for _ in range(2):
        assert one(client, mean, mu, kept) == pytest.approx(60000 / 30001)
    for _ in range(2):
        with pytest.raises(psycopg.errors.UndefinedObject, match="names no gate"):
            one(client, mean, mu, lost)


def test_a_local_setting_ends_with_its_transaction(client):
    method = """SELECT method FROM provsql.diagnostics(
                  provsql.observe(provsql.normal(provsql.normal(0, 1, 'm'), 1, 'y'), 1))"""
    for _ in range(2):
        with client.transaction():
            client.execute("SET LOCAL provsql.inference_method = likelihood_weighting")
            assert one(client, method) == "likelihood_weighting"
    assert [one(client, method) for _ in range(2)] == ["conjugate"] * 2


def test_a_change_of_seed_restarts_the_backends_stream(client):
    drawn = set()
    for _ in range(4):
        with client.transaction():
            client.execute(
                """SET LOCAL provsql.monte_carlo_seed = -1; SELECT provsql.rv_sample(0, 1);
                   SET LOCAL provsql.monte_carlo_seed = 7"""
            )
            draw = "SELECT provsql.rv_sample(provsql.normal(0, 1), 1)"
            drawn.add((one(client, draw), one(client, draw)))
    [(first, second)] = drawn
    assert first != second


def test_each_statement_has_its_warning(client):
    unconnected = """SELECT provsql.expected(provsql.normal(0, 1),
                       provsql.observe(provsql.normal(provsql.normal(0, 1), 1), 1))"""
    for _ in range(4):
        with pytest.warns(ProvsqlWarning):
            assert one(client, unconnected) == 0


def test_a_row_has_its_probability_on_every_backend(client):
    client.execute("CREATE TABLE seen AS SELECT 1 AS id; SELECT provsql.add_provenance('seen')")
    query = "SELECT provsql.probability(provsql.provenance()) FROM seen"
    for chance in (0.25, 0.5):
        client.execute("UPDATE seen SET provsql = provsql.replace_input(provsql, %s)", [chance])
        for _ in range(2):
            assert RewritingCursor(client).execute(query).fetchall() == [(chance,)]
            backend(client)  # so that the next turn starts on the other one


def test_a_cancel_reaches_the_backend(client):
    long = "SELECT provsql.sum(provsql.normal(0, 1)) FROM (SELECT generate_series(1, 1e9)) many"
    timer = threading.Timer(0.5, client.cancel_safe)
    timer.start()
    with pytest.raises(psycopg.errors.QueryCanceled):
        client.execute(long)
    timer.join()
    assert [one(client, "SELECT provsql.expected(provsql.normal(3, 1))") for _ in range(2)] == [
        3,
        3,
    ]


def test_sqlalchemy_repeats_a_statement(pooled, make_engine):
    rate = func.beta(1, 1, name="rate")
    query = sa.select(func.expected(rate, func.observe(func.bernoulli(rate), True)))
    with make_engine(pooled, prepare_threshold=None).connect() as connection:
        for _ in range(12):
            assert connection.scalar(query) == pytest.approx(2 / 3)
            connection.commit()


def test_a_backend_works_after_a_reset(client):
    mu = one(client, "SELECT provsql.normal(0, 1)")
    for _ in range(2):
        evidence = one(client, BIG, mu)
        client.execute("DISCARD ALL")
        client.execute("DISCARD ALL")
        assert one(client, "SELECT provsql.expected(%s, %s)", mu, evidence) == pytest.approx(
            60000 / 30001
        )


def test_the_commands_leave_no_prepared_statement_behind(client, pooled, tmp_path):
    assert list(examine(pooled))[-1] == "a sample query"
    query = "SELECT normal(0, 1) AS a, normal(1, 2) AS b"
    plot_command.run(
        pooled, Namespace(query=query, output=tmp_path / "a.svg", circuit=False, name=[])
    )
    assert [one(client, "SELECT count(*) FROM pg_prepared_statements") for _ in range(2)] == [0, 0]
