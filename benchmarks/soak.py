"""The long forms of the tests of staying up: cancelling, memory and forged input."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from benchmarks.harness import Table, backend_cpu_seconds, connect, server

sys.path.append(str(Path(__file__).parent.parent / "tests" / "sql"))

import backend
import bad_calls
import long_work
from forgeries import Forger

ROWS = 1_000_000
CANCEL_AFTER = (0.07, 0.2, 0.45, 1.0, 2.2, 3.5)  # seconds of the backend's processor time
QUERIES = 100_000
FORGERIES = 1000
BOUNDS_CHECKED = """DO $$
import os, provsql_py
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR="numba")
$$ LANGUAGE plpython3u"""


def seconds_to_stop(connection, other, statement, after):
    """The backend's processor time from a cancel to its error, or None if it finished first."""
    due = backend_cpu_seconds(connection) + after
    with ThreadPoolExecutor() as pool:
        running = pool.submit(connection.execute, statement)
        while backend_cpu_seconds(connection) < due and not running.done():
            time.sleep(0.005)
        signalled = backend_cpu_seconds(connection)
        other.execute("SELECT pg_cancel_backend(%s)", [connection.info.backend_pid])
        try:
            running.result()
        except psycopg.errors.QueryCanceled:
            return backend_cpu_seconds(connection) - signalled
    return None


def cancelling(dsn, table):
    """Each workload has a new connection, so its first cancels come among the imports."""
    with long_work.prepare(connect(dsn)) as other:
        for name, work in long_work.catalogue(ROWS).items():
            with connect(dsn) as connection:
                statement = long_work.staged(connection, work)
                delays = [seconds_to_stop(connection, other, statement, t) for t in CANCEL_AFTER]
            worst = max(delay for delay in delays if delay is not None)
            table.under(f"Slowest cancel: {name}", 1000 * worst, 250, "ms")


def memory(dsn, table):
    with backend.with_probes(connect(dsn)) as connection:
        connection.execute(bad_calls.SETTINGS)
        tenth, sizes = QUERIES // backend.ROUND // 10, []
        for start in range(0, 10 * tenth, tenth):
            backend.wear(connection, range(start, start + tenth))
            sizes.append(connection.execute("SELECT private_bytes() / 1e6::float8").fetchone()[0])
    print("Private memory in MB, by tenths:", *(f"{size:.1f}" for size in sizes))
    table.under(f"Growth from query 10,000 to {QUERIES:,}", sizes[-1] - sizes[0], 5, "MB")


def forged_input(dsn, table):
    """Kernels are compiled with bounds checks, so a stray index shows as an internal error."""
    rng = random.Random(0)
    with connect(dsn) as connection:
        connection.execute(BOUNDS_CHECKED)
        connection.execute(backend.IMPORT_EVERYTHING)
        connection.execute(bad_calls.SETTINGS)
        forger = Forger(connection)
        for kind in Forger.KINDS:
            faults = 0
            for query, text in (getattr(forger, kind)(rng) for _ in range(FORGERIES)):
                if fault := bad_calls.fault_of(connection, query, [text]):
                    faults += 1
                    print(fault, query, text[:500], sep="\n  ")
            table.under(f"Faults in {FORGERIES:,} forgeries: {kind}", faults, 0, "")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cancelling, memory, forged_input)}
    with server() as dsn:
        bad_calls.prepare(connect(dsn)).close()
        table = Table()
        for name in sys.argv[1:] or parts:
            parts[name](dsn, table)
