"""Shards behind postgres_fdw, parallel workers, and standbys."""

import time

import pytest
from psycopg.conninfo import conninfo_to_dict

RATE = "gamma(2, 1, 'rate')"
ROW = f"observe(poisson({RATE} * days, 'n[' || key || ']'), n)"
ROWS = """SELECT id, id::text AS key, id % 2 AS shard, (1 + id % 3)::float8 AS days,
                 CASE WHEN id > 10 THEN id % 7 END AS n FROM generate_series(1, 20000) id"""


def answers(db, evidence):
    return db.row(
        f"""SELECT expected({RATE}, ev), variance({RATE}, ev), log_evidence(ev),
                   (SELECT sum(skipped)::float8 FROM diagnostics(ev)) FROM ({evidence}) t(ev)"""
    )


def started(cluster, connect):
    cluster.start()
    connection = connect(cluster.dsn())
    connection.execute("CREATE EXTENSION provsql_py CASCADE")
    return connection


def test_shards_send_only_their_statistics(db, new_cluster, connect):
    db.execute(f"CREATE TABLE whole AS {ROWS}")
    db.execute("CREATE TABLE counts (LIKE whole) PARTITION BY LIST (shard)")
    if not db.one("SELECT count(*) FROM pg_available_extensions WHERE name = 'postgres_fdw'"):
        pytest.skip("this server has no postgres_fdw")
    db.execute("CREATE EXTENSION postgres_fdw; SET enable_partitionwise_aggregate = on")
    for k in 0, 1:
        shard = started(new_cluster(), connect)
        shard.execute(f"CREATE TABLE counts AS SELECT * FROM ({ROWS}) r WHERE shard = {k}")
        place = conninfo_to_dict(shard.dsn)
        db.execute(
            f"""CREATE SERVER shard{k} FOREIGN DATA WRAPPER postgres_fdw OPTIONS
                  (host '{place["host"]}', port '{place["port"]}', dbname 'postgres', extensions 'provsql_py');
                CREATE USER MAPPING FOR CURRENT_USER SERVER shard{k} OPTIONS (user 'postgres');
                CREATE FOREIGN TABLE counts{k} PARTITION OF counts FOR VALUES IN ({k})
                  SERVER shard{k} OPTIONS (table_name 'counts')"""
        )
    db.execute("ANALYZE counts")
    truth = answers(db, f"SELECT and_agg({ROW}) FROM whole")
    total, days = db.row("SELECT sum(n), sum(days) FROM whole WHERE n IS NOT NULL")
    assert truth[0] == pytest.approx((2 + total) / (1 + days), rel=1e-12)
    for aggregate in "partial_evidence", "and_agg":
        parts = f"SELECT {aggregate}({ROW}) AS part FROM counts GROUP BY shard"
        plan = [line for (line,) in db.rows(f"EXPLAIN (VERBOSE) {parts}") if "Remote SQL" in line]
        assert [f"provsql.{aggregate}(" in line for line in plan] == [True, True]
        assert answers(db, f"SELECT and_agg(part) FROM ({parts}) p") == pytest.approx(
            truth, rel=1e-12
        )
    sizes = db.rows(f"SELECT length(partial_evidence({ROW})::text) FROM counts GROUP BY shard")
    assert max(sizes) < (300,)


def test_partial_evidence_keeps_rows_that_have_no_statistics(module_db):
    ev = f"SELECT {{}}(observe(weibull(2, {RATE}, 't[' || i || ']'), i / 50.0)) FROM generate_series(1, 3) i"
    module_db.execute("SET provsql.inference_method = likelihood_weighting")
    assert answers(module_db, ev.format("partial_evidence")) == answers(
        module_db, ev.format("and_agg")
    )
    with module_db.raises("0A000", "sufficient statistics"):
        answers(module_db, f"SELECT partial_evidence({ROW}) FROM ({ROWS}) r")


def test_workers_build_rows_where_that_is_safe(db):
    db.execute(f"CREATE TABLE whole AS {ROWS}; ANALYZE whole")
    db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
    query = f"SELECT partial_evidence({ROW}) AS ev FROM whole"
    plan = str(db.rows(f"EXPLAIN {query}"))
    assert ("Gather" in plan) == (db.info.server_version >= 170000)
    assert "Gather" not in str(db.rows(f"EXPLAIN {query.replace(RATE, 'gamma(2, 1)')}"))
    db.execute(f"CREATE TABLE kept AS {query}")
    truth = answers(db, f"SELECT and_agg({ROW}) FROM whole")
    assert answers(db, "SELECT ev FROM kept") == pytest.approx(truth, rel=1e-12)
    with db.raises("22023", "poisson: lambda"):
        db.one("SELECT partial_evidence(observe(poisson(19999 - id, key), 1)) FROM whole")


def test_a_worker_keeps_a_deep_value_inline(db):
    db.execute("CREATE TABLE t AS SELECT i FROM generate_series(1, 2000) i; ANALYZE t")
    db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
    db.execute("SET parallel_tuple_cost = 0")
    deep = "normal(i, 1, 'x' || i)" + " + normal(1, 1, 'a rather long name')" * 120
    db.execute(f"CREATE TABLE made AS SELECT i, {deep} AS x FROM t")
    assert db.one("SELECT expected(x) FROM made WHERE i = 1999") == pytest.approx(2119)


def test_a_standby_answers_and_can_be_promoted(postgres, new_cluster, connect):
    primary = started(new_cluster(), connect)
    primary.execute(f"CREATE TABLE whole AS {ROWS}")
    primary.execute(f"CREATE TABLE kept AS SELECT and_agg({ROW}) AS ev FROM whole")
    truth = answers(primary, "SELECT ev FROM kept")
    copy = new_cluster()
    postgres.account.private_folder(copy.data)
    postgres.run("pg_basebackup", "-d", primary.dsn, "-D", copy.data, "-R", "-c", "fast")
    copy.start()
    standby = connect(copy.dsn())
    assert standby.one("SELECT pg_is_in_recovery()")
    assert answers(standby, "SELECT ev FROM kept") == truth
    assert answers(standby, f"SELECT and_agg({ROW}) FROM whole") == truth
    assert standby.one("SELECT pg_promote()")
    while standby.one("SHOW transaction_read_only") == "on":
        time.sleep(0.05)
    standby.execute(f"INSERT INTO kept SELECT and_agg({ROW}) FROM whole")
    assert standby.one("SELECT count(DISTINCT ev) FROM kept") == 1
    assert answers(standby, "SELECT and_agg(ev) FROM kept")[:3] == truth[:3]
