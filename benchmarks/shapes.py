"""Awkward shapes of query, each at a usual size and at ten times that; workers; many clients."""

import re
import subprocess
import tempfile

from benchmarks.harness import Table, check, connect, server, timed
from provsql_py.server.postgres import embedded

P, RATE, MU = "beta(1, 1, 'p')", "gamma(1, 1, 'rate')", "normal(0, 1, 'mu')"
SERIES = "generate_series(1, {n}) i"
WRITTEN_OUT = " + ".join(f"normal(1, 10, 'b[{k}]') * x[{k}]" for k in range(1, 201))
# Each is a name, its usual size, a query whose unnamed variables defeat the cache, and the truth.
SHAPES = [
    (
        "rows of three shapes in one and_agg",
        100_000,
        f"""SELECT expected({RATE}, and_agg(CASE i % 3
              WHEN 0 THEN observe(poisson({RATE}), i % 5)
              WHEN 1 THEN observe(exponential({RATE}), i % 7 + 1)
              ELSE exponential({RATE}) > i % 4 END)) FROM {SERIES}""",
        f"""SELECT (1 + sum(CASE i % 3 WHEN 0 THEN i % 5 WHEN 1 THEN 1 ELSE 0 END))::float8
                 / (1 + sum(CASE i % 3 WHEN 0 THEN 1 WHEN 1 THEN i % 7 + 1 ELSE i % 4 END))
            FROM {SERIES}""",
    ),
    (
        "groups of 3 rows",
        10_000,
        f"""SELECT avg(mean) FROM (SELECT expected({P}, and_agg(observe(bernoulli({P}), j = 1))) mean
            FROM {SERIES}, generate_series(1, 3) j GROUP BY i) t""",
        "SELECT 0.4",
    ),
    (
        "groups of 3 rows that all differ",
        10_000,
        f"""SELECT avg(mean / i) FROM (
              SELECT i, expected({MU}, and_agg(observe(normal({MU}, 1), i * j))) mean
              FROM {SERIES}, generate_series(1, 3) j GROUP BY i) t""",
        "SELECT 1.5",
    ),
    (
        "named groups in one summary",
        10_000,
        f"""SELECT avg(mean) FROM summary((
              SELECT and_agg(observe(bernoulli(beta(1, 1, 'p[' || i || ']')), j = 1))
              FROM {SERIES}, generate_series(1, 3) j))""",
        "SELECT 0.4",
    ),
    (
        "rows of 200 covariates",
        2_000,
        f"""SELECT avg(mean) FROM summary((
              SELECT and_agg(observe(normal(dot(b, x), 0.01), (SELECT sum(v) FROM unnest(x) v)))
              FROM (SELECT ARRAY(SELECT random() FROM generate_series(1, 200) WHERE i > 0) x
                    FROM {SERIES} OFFSET 0) t,
                   (SELECT array_agg(normal(1, 10, 'b[' || k || ']')) b FROM generate_series(1, 200) k) m))""",
        "SELECT 1.0",
    ),
    (
        "rows of 200 covariates, written out",
        500,
        f"""SELECT avg(mean) FROM summary((
              SELECT and_agg(observe(normal({WRITTEN_OUT}, 0.01), (SELECT sum(v) FROM unnest(x) v)))
              FROM (SELECT ARRAY(SELECT random() FROM generate_series(1, 200) WHERE i > 0) x
                    FROM {SERIES} OFFSET 0) t))""",
        "SELECT 1.0",
    ),
    (
        "running posteriors over a window",
        1_000,
        f"""SELECT avg(mean * (i + 2) - i / 3) FROM (
              SELECT i, expected({P}, and_agg(observe(bernoulli({P}), i % 3 = 0)) OVER (ORDER BY i)) mean
              FROM {SERIES}) t""",
        "SELECT 1.0",
    ),
    (
        "small non-conjugate posteriors",
        1_000,
        f"""SELECT avg(mean) FROM normal(0, 1, 'a') a, LATERAL (
              SELECT expected(a, and_agg(observe(bernoulli(sigmoid(a + (j - 2.5) * i / {{n}})), j > 2))) mean
              FROM {SERIES}, generate_series(1, 4) j GROUP BY i) t""",
        "SELECT 0.0",  # the likelihood is symmetric in a
    ),
    (
        "terms of a sum",
        100_000,
        f"SELECT variance(sum(normal(i, 2))) FROM {SERIES}",
        "SELECT 4.0 * {n}",
    ),
    (
        "steps of a chain",
        1_000,
        """WITH RECURSIVE t(n, x) AS (
             SELECT 0, as_random(0) UNION ALL SELECT n + 1, x + normal(1, 2) FROM t WHERE n < {n})
           SELECT variance(x) FROM t WHERE n = {n}""",
        "SELECT 4.0 * {n}",
    ),
]


def growth(connection, table):
    for name, usual, sql, truth in SHAPES:
        seconds = []
        for size, repeats in (usual, 3), (10 * usual, 1):
            timing = timed(connection, sql.format(n=size), repeats=repeats)
            check(
                name,
                timing.rows,
                connection.execute(truth.format(n=size)).fetchall(),
                absolute=1e-6,
            )
            seconds.append(timing.seconds)
        table.at_most(f"{10 * usual:,} {name}", seconds[1], f"{usual:,} of them", seconds[0], 13)


def workers(connection, table):
    connection.execute(
        "CREATE TABLE counts AS SELECT i::text AS key, i % 7 AS n FROM generate_series(1, 2100000) i"
    )
    connection.execute("VACUUM ANALYZE counts")
    sql = f"SELECT partial_evidence(observe(poisson({RATE}, 'n[' || key || ']'), n)) FROM counts"
    seconds = []
    for count in 0, 1:
        connection.execute(f"SET max_parallel_workers_per_gather = {count}")
        timing = timed(connection, sql, repeats=2)
        mean = connection.execute(f"SELECT expected({RATE}, %s)", [timing.value]).fetchall()
        check("workers", mean, [[6_300_001 / 2_100_001]])
        seconds.append(timing.seconds)
    table.faster("partial_evidence, one parallel worker", seconds[1], "none", seconds[0], 1)


def clients(dsn, table):
    latencies = []
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(
            f"SELECT expected({P}, and_agg(observe(bernoulli({P}), i < 4))) FROM {SERIES.format(n=10)}"
        )
        script.flush()
        for count in 1, 8:
            command = [
                embedded().program("pgbench"),
                "-n",
                "-T5",
                f"-c{count}",
                "-f",
                script.name,
                dsn,
            ]
            report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            latencies.append(1 / float(re.search(r"tps = ([\d.]+)", report)[1]))
    table.faster("pgbench, 8 clients, per query served", latencies[1], "1 client", latencies[0], 1)


def main():
    with server() as dsn, connect(dsn) as connection:
        table = Table()
        growth(connection, table)
        workers(connection, table)
        clients(dsn, table)


if __name__ == "__main__":
    main()
