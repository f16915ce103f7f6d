"""Non-conjugate posteriors against the faster of nutpie and JAGS: `[MODEL...]` picks some.

Ours is the processor time of the whole statement, from rows in a table to `summary`, on a warm
connection: the median over seeds. Every answer is checked against nutpie's draws.
PROVSQL_RIVAL_PYTHON names another interpreter for the rivals, which pin their own numba.
"""

import json
import os
import subprocess
import sys
from statistics import geometric_mean, median
from typing import Any

from benchmarks._models import MODELS, Data
from benchmarks.harness import Table, check, database, timed

# isort: split
import numpy as np
import psycopg

SEEDS = 7
# nutpie takes many minutes over this one, so it runs only when named.
SLOWEST = "1,000 intercepts"


def load(connection: psycopg.Connection, table: str, data: Data) -> None:
    whole = {name: bool((column % 1 == 0).all()) for name, column in data.items()}
    columns = ", ".join(f"{name} {'integer' if whole[name] else 'float8'}" for name in data)
    connection.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({columns})")
    with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        values = (data[name].astype(int if whole[name] else float).tolist() for name in data)
        for row in zip(*values, strict=True):
            copy.write_row(row)
    connection.execute(f"VACUUM ANALYZE {table}")


def rivals(name: str) -> dict[str, Any]:
    python = os.environ.get("PROVSQL_RIVAL_PYTHON", sys.executable)
    output = subprocess.check_output([python, "-m", "benchmarks._rivals", name], text=True)
    return json.loads(output.splitlines()[-1])


def verify(name: str, rows: list[tuple[Any, ...]], truth: dict[str, Any]) -> None:
    """Within 5 combined errors, as thousands are compared. Our deviations count as nutpie's do."""
    ours = {row[0]: row[1:] for row in rows}
    for variable, (mean, deviation, error, deviation_error) in truth["moments"].items():
        own_mean, own_deviation, own_error = ours[variable]
        what = f"{variable} of {name}"
        check(what, own_mean, mean, absolute=5 * np.hypot(own_error or 0.0, error))
        tolerance = 5 * np.sqrt(2) * deviation_error
        if own_deviation is not None:  # withheld where the draws show too long a tail
            check(f"the deviation of {what}", own_deviation, deviation, absolute=tolerance)


def measure(connection: psycopg.Connection, name: str) -> tuple[float, list[list[tuple[Any, ...]]]]:
    """A new seed makes a new posterior. The median leaves out the run that imports."""
    model, runs = MODELS[name], []
    load(connection, model.table, data := model.data())
    statement = f"SELECT name, mean, sd, mcse FROM summary(({model.sql}))"
    for seed in range(SEEDS if len(next(iter(data.values()))) < 50_000 else 1):
        connection.execute(f"SET provsql.monte_carlo_seed = {seed}")
        runs.append(timed(connection, statement, repeats=1, cpu=True))
    return median(run.seconds for run in runs), [run.rows for run in runs]


def main() -> None:
    table, times = Table(), {}
    with database() as connection:
        for name in sys.argv[1:] or [name for name in MODELS if name != SLOWEST]:
            found = rivals(name)
            seconds, answers = measure(connection, name)
            for rows in answers:
                verify(name, rows, found["nutpie"])
            rival = min(found, key=lambda each: found[each]["cost"])
            table.faster(name, seconds, rival, found[rival]["cost"], 2)
            times[name] = seconds, found[rival]["cost"]
    for label, names in ("the seven standard models", list(MODELS)[:7]), ("all", list(times)):
        if pairs := [times[name] for name in names if name in times]:
            ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
            table.faster(f"geometric mean, {label}", ours, "the faster", theirs, 10)


if __name__ == "__main__":
    main()
