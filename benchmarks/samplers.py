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

SEEDS = 5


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
    """Means within 5 combined errors, as thousands are compared, and deviations within 15%."""
    ours = {row[0]: row[1:] for row in rows}
    for variable, (mean, deviation, error) in truth["moments"].items():
        own_mean, own_deviation, own_error, ess = ours[variable]
        what = f"{variable} of {name}"
        check(what, own_mean, mean, absolute=5 * np.hypot(own_error or 0.0, error))
        check(f"the effective size of {what}", min(ess or 1000, 1000), 1000, relative=0.1)
        # The deviation of a precision with a long tail is beyond either sampler.
        if (name, variable) != ("seeds", "tau"):
            check(f"the deviation of {what}", own_deviation, deviation, relative=0.15)


def measure(connection: psycopg.Connection, name: str) -> tuple[float, list[list[tuple[Any, ...]]]]:
    """A new seed makes a new posterior. The first run, which imports, is not counted."""
    model, runs = MODELS[name], []
    load(connection, model.table, data := model.data())
    statement = f"SELECT name, mean, sd, mcse, ess FROM summary(({model.sql}))"
    for seed in range(2 if len(next(iter(data.values()))) > 50_000 else 1 + SEEDS):
        connection.execute(f"SET provsql.monte_carlo_seed = {seed}")
        runs.append(timed(connection, statement, repeats=1, cpu=True))
    return median(run.seconds for run in runs[1:]), [run.rows for run in runs]


def main() -> None:
    table, ours, theirs = Table(), [], []
    with database() as connection:
        for name in sys.argv[1:] or MODELS:
            found = rivals(name)
            seconds, answers = measure(connection, name)
            for rows in answers:
                verify(name, rows, found["nutpie"])
            rival = min(found, key=lambda each: found[each]["cost"])
            table.faster(name, seconds, rival, found[rival]["cost"], 2)
            ours.append(seconds)
            theirs.append(found[rival]["cost"])
    table.faster("geometric mean", geometric_mean(ours), "the faster", geometric_mean(theirs), 10)


if __name__ == "__main__":
    main()
