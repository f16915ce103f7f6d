"""Long work obeys a timeout or a cancel. The soak benchmark measures how soon."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from backend import IMPORT_EVERYTHING, with_probes
from long_work import Work, catalogue, folded, prepare, staged

WORK = catalogue(20_000)
TIMEOUT = 0.25
MOST_SECONDS = 0.9  # of processor time, so that load does not count
EIGHT = """SELECT expected(normal(0, 1, 'm'), and_agg(observe(normal(normal(0, 1, 'm'), 1), 10)))
           FROM generate_series(1, 4)"""


@pytest.fixture(scope="module")
def busy(module_db):
    with_probes(prepare(module_db)).execute(IMPORT_EVERYTHING)
    return module_db


def check_still_works(db):
    db.execute("RESET provsql.inference_method; RESET provsql.rv_mc_samples")
    assert db.one(EIGHT) == pytest.approx(8)


@pytest.mark.parametrize("name", WORK)
def test_a_timeout_stops_the_work(busy, name):
    statement = staged(busy, WORK[name])
    started = busy.one("SELECT cpu_seconds()")
    with busy.raises("57014", "timeout"), busy.transaction():
        busy.execute(f"SET LOCAL statement_timeout = '{TIMEOUT}s'")
        busy.execute(statement)
    assert busy.one("SELECT cpu_seconds()") - started < TIMEOUT + MOST_SECONDS
    check_still_works(busy)


def test_a_cancel_that_arrives_with_a_message_is_still_a_cancel(busy):
    """PostgreSQL looks for one whenever it sends a message."""
    outcome = """CREATE FUNCTION cancelled_notice() RETURNS text LANGUAGE plpython3u AS $$
import os, signal
from provsql_py.pg.spi import runtime
os.kill(os.getpid(), signal.SIGINT)
try:
    runtime.host.notice("progress")
except BaseException as error:
    return type(error).__name__
$$"""
    busy.execute(outcome)
    assert busy.one("SELECT cancelled_notice()") == "Cancelled"


def test_a_cancel_between_imports_leaves_every_module_whole(db):
    """A new connection is stopped at each import that can be, until the statement gets through."""
    db.execute(
        """DO $$
import sys
from provsql_py.pg import importing, spi
stopped = set()
def stop_once():
    name = sys._getframe(1).f_locals["_"][0]
    if name not in stopped:
        stopped.add(name)
        raise spi.Cancelled(name)
importing.poll = stop_once
$$ LANGUAGE plpython3u; SET provsql.inference_method = nuts"""
    )
    stops = []
    while len(stops) < 1000:
        try:
            answer = db.one(EIGHT)
            break
        except psycopg.errors.QueryCanceled as error:
            stops.append(error.diag.message_primary)
    assert answer == pytest.approx(8, abs=4 * 0.2**0.5 / 1000**0.5)
    assert {"numpy", "numba"} < set(stops)
    assert not [name for name in stops if name.startswith(("numpy._", "numba.core"))]
    check_still_works(db)


def test_a_cancel_passes_through_an_exception_handler(busy):
    statement = staged(busy, WORK["nuts"]).replace("SELECT", "PERFORM", 1)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            busy.execute, f"DO $$ BEGIN {statement}; EXCEPTION WHEN OTHERS THEN END $$"
        )
        while not running.done():
            time.sleep(TIMEOUT)
            busy.cancel_safe()
        with busy.raises("57014", "user request"):
            running.result()
    check_still_works(busy)


@pytest.mark.parametrize(
    ("method", "size"), [("auto", 100_000), ("importance", 30_000), ("nuts", 300), ("smc", 300)]
)
def test_an_interrupted_posterior_is_not_kept_half_done(busy, connect, method, size):
    """A statement is stopped later and later, until it finishes."""
    fresh = connect(busy.dsn)
    rows = folded("observe(student_t(4, normal(0, 1, 'mu'), half_cauchy(1, 's')), sin(i))", size)
    work = Work(rows, "SELECT array_agg(mean) FROM summary(ev)", method, 2000)
    statement = staged(busy, work)
    stopping = "SET statement_timeout = {}".format
    for milliseconds in (round(1.4**step) for step in range(40)):
        try:
            with busy.transaction(force_rollback=True):
                busy.execute(stopping(milliseconds))
                answer = busy.one(statement)
            break
        except psycopg.errors.QueryCanceled:
            busy.rollback()
    staged(fresh, work)
    assert answer == fresh.one(statement)
