"""A backend's memory stops growing once its caches are full. The soak benchmark runs longer."""

import pytest
from backend import ROUND, wear, with_probes
from bad_calls import prepare

HELD = "SELECT python_blocks(), sum(used_bytes) FROM pg_backend_memory_contexts"
WARMING, MEASURED = range(100), range(100, 150)


def test_memory_is_flat_over_mixed_queries(db):
    with_probes(prepare(db))
    wear(db, WARMING)
    blocks, server_bytes = db.row(HELD)
    assert wear(db, MEASURED) == 26 * len(MEASURED) < ROUND * len(MEASURED)
    later_blocks, later_bytes = db.row(HELD)
    assert later_blocks - blocks < ROUND * len(MEASURED)  # not one object for each query
    assert later_bytes - server_bytes < 200 * len(MEASURED)


def test_large_models_that_leave_the_cache_are_freed(db):
    groups = """SELECT expected(normal({0}, 1, 'm'),
                  'times[100000](observe(normal(normal(normal({0},1)@m,1)@g*|1:100000,1)#y*|1:100000,3))')"""
    with_probes(db).one(groups.format(0))
    before = db.one("SELECT private_bytes()")
    for mean in range(1, 40):
        assert db.one(groups.format(mean)) == pytest.approx((mean + 150_000) / 50_001)
    assert db.one("SELECT private_bytes()") - before < 300e6


def test_aggregates_that_fail_do_not_outlive_their_transaction(db):
    failing = """DO $$ BEGIN FOR attempt IN 1..100 LOOP BEGIN
                   PERFORM sum(normal(1 / (500 - i), 1)) FROM generate_series(1, 500) i;
                 EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$"""
    with_probes(db).execute(failing)
    blocks = db.one("SELECT python_blocks()")
    db.execute(failing)
    assert db.one("SELECT python_blocks()") - blocks < 5000
    assert db.one("SELECT expected(sum(normal(i, 1))) FROM generate_series(1, 4) i") == 10
