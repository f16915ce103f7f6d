"""circuit_cleanup reclaims what nothing refers to, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

BIG = """(SELECT and_agg(observe(normal(normal(0, 1, 'mu'), 1), sin(i)))
          FROM generate_series(1, 1500) i)"""
READ = "SELECT observations FROM {} t(ev), diagnostics(ev::event)"
PLACES = {
    "CREATE TABLE a AS SELECT {ev} AS x": "(SELECT x FROM a)",
    "CREATE TABLE b AS SELECT ARRAY[{ev}] AS x": "(SELECT x[1] FROM b)",
    "CREATE TABLE c AS SELECT {ev}::uuid AS x": "(SELECT x FROM c)",
    "CREATE TABLE d AS SELECT ARRAY[{ev}::uuid] AS x": "(SELECT x[1] FROM d)",
    "CREATE MATERIALIZED VIEW e AS SELECT {ev} & gate_one() AS x": "(SELECT x FROM e)",
    "CREATE TABLE f AS SELECT jsonb_build_object('k', {ev}) AS x": "(SELECT x->>'k' FROM f)",
    'CREATE TABLE "g h" AS SELECT ROW({ev})::a AS "x""y"': '(SELECT ("x""y").x FROM "g h")',
    "CREATE TEMP TABLE i AS SELECT ({ev} & true)::text AS x": "(SELECT x FROM i)",
}


def test_every_kind_of_reference_keeps_its_gates(db, connect):
    for statement in PLACES:
        db.execute(statement.format(ev=BIG))
    token = db.one(f"SELECT {BIG}")
    db.execute(f"CREATE VIEW v AS SELECT '{token}'::event AS x")
    db.execute("CREATE MATERIALIZED VIEW empty AS SELECT x FROM a WITH NO DATA")
    lost = db.one("SELECT normal(5, 1)::uuid")
    assert db.row("SELECT * FROM circuit_cleanup('0')") == (1, 0, len(PLACES) + 2)
    for place in [*PLACES.values(), "(SELECT x FROM v)"]:
        reader = db if "FROM i" in place else connect(db.dsn)
        assert reader.one(READ.format(place)) == 1500
    with db.raises("42704", "circuit_cleanup"):
        db.one("SELECT expected(%s)", [lost])


def test_a_gate_goes_only_after_being_unreferenced_for_the_whole_grace(db):
    def age():
        db.execute(
            "UPDATE provsql.gate SET unreferenced_since = unreferenced_since - '2 days'::interval"
        )

    token = db.one(f"SELECT {BIG}")
    assert db.row("SELECT * FROM circuit_cleanup()") == (0, 2, 0)
    age()
    db.execute(f"CREATE TABLE late AS SELECT '{token}'::event AS x")
    assert db.row("SELECT * FROM circuit_cleanup()") == (0, 0, 2)
    db.execute("DROP TABLE late")
    assert db.row("SELECT * FROM circuit_cleanup()") == (0, 2, 0)
    age()
    assert db.row("SELECT * FROM circuit_cleanup()") == (2, 0, 0)


def test_storing_a_marked_gate_again_restarts_its_grace(db):
    db.one("SELECT normal(0, 1, 'x')::uuid")
    db.execute("UPDATE provsql.gate SET unreferenced_since = '2000-01-01'")
    db.one("SELECT normal(0, 1, 'x')::uuid")
    assert db.row("SELECT * FROM circuit_cleanup()") == (0, 1, 0)
    assert db.one("SELECT count(*) FROM provsql.gate") == 1


def test_cleanup_waits_for_a_writer(db, connect):
    db.execute("CREATE TABLE kept (x event)")
    writer = connect(db.dsn)
    with ThreadPoolExecutor() as pool:
        with writer.transaction():
            writer.execute(f"INSERT INTO kept SELECT {BIG}")
            cleanup = pool.submit(db.row, "SELECT * FROM circuit_cleanup('0')")
            with pytest.raises(TimeoutError):
                cleanup.result(timeout=0.3)
        assert cleanup.result() == (0, 0, 2)


def test_an_old_snapshot_does_not_trust_a_deleted_gate(db, connect):
    db.execute("CREATE TABLE kept (x uuid); SELECT normal(3, 1, 'x')::uuid")
    writer = connect(db.dsn)
    writer.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert db.one("SELECT reclaimed FROM circuit_cleanup('0')") == 1
    writer.execute("INSERT INTO kept SELECT normal(3, 1, 'x'); COMMIT")
    assert db.one("SELECT expected(x) FROM kept") == 3


def test_cleanup_refuses_a_stale_snapshot(db):
    with db.raises("25000", "READ COMMITTED"), db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT circuit_cleanup()")
