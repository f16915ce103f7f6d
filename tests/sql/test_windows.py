"""Aggregates over windows, held to PostgreSQL's own over the same frames."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

# Every eleventh row is NULL, and so is a run that is longer than a block.
ROWS = """(SELECT i, CASE WHEN i % 11 > 0 AND i NOT BETWEEN 130 AND 270 THEN sin(i) END AS y
           FROM generate_series(1, {}) i) t"""
MU = "normal(0, 1, 'mu')"
LEAF = "CASE WHEN i % 3 = 0 THEN normal(y, 2) ELSE y + uniform(-1, 1) END"
PAIRS = {
    f"expected({MU}, and_agg(observe(normal({MU}, 1), y)) OVER w)": (
        "coalesce(sum(y) OVER w, 0) / (count(y) OVER w + 1)"
    ),
    f"expected(sum({LEAF}) OVER w)": "sum(y) OVER w",
    f"expected(avg({LEAF}) OVER w)": "avg(y) OVER w",
    "expected(max(as_random(y)) OVER w)": "max(y) OVER w",
    "expected(min(as_random(y)) OVER w)": "min(y) OVER w",
    "expected(product(as_random(exp(y / 9))) OVER w)": "exp(sum(y) OVER w / 9)",
    "probability(or_agg(uniform(0, 1) < (y + 1) / 900) OVER w)": (
        "1 - exp(coalesce(sum(ln(1 - (y + 1) / 900)) OVER w, 0))"
    ),
}
CONJUGATE, SUM = list(PAIRS)[:2]


def check(db, ours, frame, rows):
    """Every frame is built, and every seventh is read."""
    found = db.rows(
        f"""SELECT CASE WHEN i % 7 = 0 THEN {ours} END, CASE WHEN i % 7 = 0 THEN {PAIRS[ours]} END
            FROM {ROWS.format(rows)} WINDOW w AS ({frame})"""
    )
    np.testing.assert_allclose(*np.array(found, float).T, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("ours", PAIRS)
def test_each_aggregate_slides(module_db, ours):
    check(module_db, ours, "ORDER BY i ROWS BETWEEN 100 PRECEDING AND 20 FOLLOWING", 400)


@pytest.mark.parametrize(
    "frame",
    [
        "ORDER BY i",
        "PARTITION BY i % 2",
        "ORDER BY i ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
        "ORDER BY i / 200 GROUPS 4 PRECEDING",
    ],
)
def test_long_frames_have_blocks_of_several_sizes(module_db, frame):
    check(module_db, CONJUGATE, frame, 2500)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 300), st.integers(0, 90), st.integers(1, 40))
def test_any_frame(module_db, before, after, peers):
    frame = f"ORDER BY i / {peers} * {peers} RANGE BETWEEN {before} PRECEDING AND {after} FOLLOWING"
    check(module_db, SUM, frame, 450)


def test_nothing_needs_to_be_stored(module_db):
    with module_db.transaction():
        module_db.execute("SET TRANSACTION READ ONLY")
        check(module_db, CONJUGATE, "ORDER BY i ROWS 700 PRECEDING", 900)


@pytest.mark.parametrize("frame", ["ORDER BY i", "ORDER BY i ROWS 80 PRECEDING"])
def test_nothing_needs_to_be_cached(db, frame):
    db.execute(
        """DO $$
from provsql_py.pg import windows
windows._rows = windows.LRUCache(1, windows._footprint)
$$ LANGUAGE plpython3u"""
    )
    check(db, SUM, frame, 350)


def test_a_growing_frame_keeps_its_value_short(module_db):
    assert (
        module_db.one(
            f"""SELECT max(length(ev::text)) FROM (
                  SELECT and_agg(observe(normal({MU}, 1), y)) OVER (ORDER BY i) FROM {ROWS.format(3000)}
                ) frames(ev)"""
        )
        < 3000
    )
    assert module_db.one("SELECT max(length(body)) FROM provsql.gate") < 8 * 3000 + 1000


def test_skipped_rows_are_counted_across_blocks(module_db):
    ours, truth = module_db.row(
        f"""SELECT (diagnostics(ev)).skipped, nulls FROM (
              SELECT and_agg(observe(normal({MU}, 1), y)) OVER (), count(*) OVER () - count(y) OVER ()
              FROM {ROWS.format(500)} LIMIT 1) frames(ev, nulls)"""
    )
    assert ours == truth


def test_a_row_cannot_pose_as_a_block(module_db):
    with module_db.raises("22P02", "well-formed"):
        module_db.execute("SELECT sum('=1'::random_variable) OVER () FROM generate_series(1, 70)")
