"""What the benchmarks share: a server, timing, checks against the truth, and the table."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import psycopg

from provsql_py.server.database import scratch_database

ONE_CORE = {
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    "autovacuum": "off",
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
}


class Timing(NamedTuple):
    """The best time of a statement, and the rows of its last run."""

    seconds: float
    rows: list[tuple[Any, ...]]

    @property
    def value(self) -> Any:
        return self.rows[0][0]


def server(**settings: str) -> AbstractContextManager[str]:
    """The connection string of a temporary server, with the extension on its search path."""
    return scratch_database(ONE_CORE | settings)


def connect(dsn: str) -> psycopg.Connection:
    """A new backend, which has cached no posterior."""
    return psycopg.connect(dsn, autocommit=True)


@contextmanager
def database(**settings: str) -> Iterator[psycopg.Connection]:
    """A connection to a temporary server; `connect(connection.info.dsn)` opens another."""
    with server(**settings) as dsn, connect(dsn) as connection:
        yield connection


def cpu_seconds(process: int | str) -> float:
    """The processor time that a process has used (Linux)."""
    with open(f"/proc/{process}/schedstat", "rb", buffering=0) as statistics:
        return int(statistics.read().split()[0]) / 1e9


def backend_cpu_seconds(connection: psycopg.Connection) -> float:
    return cpu_seconds(connection.info.backend_pid)


def backend_peak_bytes(connection: psycopg.Connection) -> int:
    """The backend's largest resident size so far, with the shared buffers it touched (Linux)."""
    status = Path(f"/proc/{connection.info.backend_pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def best_of(
    work: Callable[[], Any],
    repeats: int = 3,
    clock: Callable[[], float] = time.perf_counter,
    before: Callable[[], object] = lambda: None,
) -> tuple[float, Any]:
    """The shortest time of `work`, and its last result. `before` runs each time, untimed."""
    best, result = float("inf"), None
    for _ in range(repeats):
        before()
        started = clock()
        result = work()
        best = min(best, clock() - started)
    return best, result


def timed(
    connection: psycopg.Connection,
    sql: str,
    params: Any = None,
    *,
    repeats: int = 3,
    cpu: bool = False,
    before: Callable[[], object] = lambda: None,
) -> Timing:
    """Time a whole statement, by the wall clock or by the backend's processor time.

    A backend caches posteriors: unless the cache is what is measured, change the data in `before`.
    """
    clock = (lambda: backend_cpu_seconds(connection)) if cpu else time.perf_counter
    return Timing(
        *best_of(lambda: connection.execute(sql, params).fetchall(), repeats, clock, before)
    )


def check(what: str, answer: Any, truth: Any, *, relative: float = 1e-9, absolute: Any = 0) -> None:
    """Stop unless a timed answer (a number or an array) is right."""
    answer, truth = np.asarray(answer, dtype=float), np.asarray(truth, dtype=float)
    if answer.shape != truth.shape or not np.allclose(answer, truth, rtol=relative, atol=absolute):
        sys.exit(f"Wrong answer for {what}: {answer}, where the truth is {truth}")


def reference_data() -> Path:
    """The folder of published models. Without it the benchmark is skipped."""
    if not (folder := os.environ.get("PROVSQL_REFERENCE_DATA")):
        print("Skipped: PROVSQL_REFERENCE_DATA is not set")
        sys.exit(0)
    return Path(folder)


class Table:
    """Prints each measurement, as it is made, beside its baseline and its target."""

    _LINE = "{:<46} {:>10}  {:<26} {:>10} {:>14}  {}"

    def __init__(self) -> None:
        print(self._LINE.format("Work", "Ours", "Against", "Its time", "Ratio", "Target"))

    def at_most(self, work: str, ours: float, against: str, theirs: float, target: float) -> None:
        """Ours should take at most `target` times as long."""
        ratio = ours / theirs
        self._print(work, ours, against, theirs, f"{ratio:.2f}×", f"≤ {target:g}×", ratio <= target)

    def faster(self, work: str, ours: float, against: str, theirs: float, target: float) -> None:
        """Ours should be at least `target` times as fast."""
        ratio = theirs / ours
        shown = f"{ratio:.2f}× faster"
        self._print(work, ours, against, theirs, shown, f"≥ {target:g}×", ratio >= target)

    def under(self, work: str, amount: float, limit: float, unit: str) -> None:
        """An amount with a limit of its own, such as memory."""
        verdict = _verdict(f"≤ {limit:g} {unit}", amount <= limit)
        print(self._LINE.format(work, f"{amount:.3g} {unit}", "", "", "", verdict), flush=True)

    def _print(
        self, work: str, ours: float, against: str, theirs: float, ratio: str, goal: str, met: bool
    ) -> None:
        cells = work, duration(ours), against, duration(theirs), ratio, _verdict(goal, met)
        print(self._LINE.format(*cells), flush=True)


def _verdict(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else 'MISSED'}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
