"""Conjugate posteriors, from rows in a table to the answer.

The prior is unnamed, so each statement makes a new variable and no posterior comes from a cache.
Before each large statement the circuit table is emptied, or a repeat would find its column stored.
"""

import time

from benchmarks.harness import Table, backend_peak_bytes, check, connect, server, timed

PRIOR = "WITH m AS (SELECT normal(0, 10) AS mu) "
TRUTH = "sum(x) / (count(*) + 0.01)"


def posterior_mean(table):
    evidence = f"(SELECT and_agg(observe(normal(mu, 1), x)) FROM {table})"
    return f"{PRIOR} SELECT expected(mu, {evidence}) FROM m"


def checked(connection, what, sql, truth_sql, **options):
    timing = timed(connection, sql, **options)
    check(what, timing.rows, connection.execute(truth_sql).fetchall(), relative=1e-10)
    return timing.seconds


def anew(connection, what, sql, truth_sql, repeats=5):
    def empty():
        connection.execute("TRUNCATE provsql.gate")

    return checked(connection, what, sql, truth_sql, repeats=repeats, before=empty)


def first_query(dsn, sql, repeats=7):
    """The best time of a statement that is the first of its connection, and its rows."""
    best = float("inf")
    for _ in range(repeats):
        with connect(dsn) as connection:
            started = time.perf_counter()
            cursor = connection.execute(sql)
            best = min(best, time.perf_counter() - started)
            rows = cursor.fetchall() if cursor.description else None
    return best, rows


def large(connection, dsn, table):
    plain = timed(connection, "SELECT avg(x) FROM million", repeats=5).seconds
    truth = f"SELECT {TRUTH} FROM million"
    first = anew(connection, "and_agg", posterior_mean("million"), truth)
    table.at_most("1M rows, and_agg", first, "avg(x)", plain, 60)

    bulk = "observe_all(normal(mu, 1), (SELECT array_agg(x) FROM million))"
    sql = f"{PRIOR} SELECT expected(mu, {bulk}) FROM m"
    table.at_most("1M rows, observe_all", anew(connection, "bulk", sql, truth), "avg(x)", plain, 5)

    sql = f"""{PRIOR} SELECT g, mean FROM m, LATERAL (
                SELECT g, expected(mu, and_agg(observe(normal(mu, 1), x))) AS mean
                FROM million GROUP BY g) t ORDER BY g"""
    by_group = f"SELECT g, {TRUTH} FROM million GROUP BY g ORDER BY g"
    grouped = anew(connection, "groups", sql, by_group)
    table.at_most("1M rows in 10,000 groups", grouped, "1M rows, and_agg", first, 1.5)

    with connect(dsn) as fresh:
        truth = f"SELECT {TRUTH} FROM ten_million"
        seconds = anew(fresh, "10M", posterior_mean("ten_million"), truth, repeats=1)
        peak = backend_peak_bytes(fresh)
        seconds = min(seconds, anew(fresh, "10M", posterior_mean("ten_million"), truth, repeats=2))
    table.at_most("10M rows", seconds, "1M rows, and_agg", first, 11)
    table.under("10M rows, the backend's peak memory", peak / 2**20, 1000, "MB")


def small(connection, dsn, table):
    sql, truth = posterior_mean("ten"), f"SELECT {TRUTH} FROM ten"
    connection.prepare_threshold = None
    table.under(
        "10 rows, warm", 1e3 * checked(connection, "ten", sql, truth, repeats=300), 0.5, "ms"
    )

    cold, rows = first_query(dsn, sql)
    check("cold", rows, connection.execute(truth).fetchall(), relative=1e-10)
    numpy, _ = first_query(dsn, "DO LANGUAGE plpython3u 'import numpy'")
    table.at_most("10 rows, a connection's first query", cold, "import numpy", numpy, 2)


def stored(connection, table):
    seconds = {}
    for rows in ("ten", "million"):
        connection.execute(
            f"""CREATE TABLE kept_{rows} AS {PRIOR}
                SELECT mu, (SELECT and_agg(observe(normal(mu, 1), x)) FROM {rows}) AS ev FROM m"""
        )
        sql = f"SELECT variance(mu, ev) FROM kept_{rows}"
        truth = f"SELECT 1 / (count(*) + 0.01)::float8 FROM {rows}"
        seconds[rows] = checked(connection, "readout", sql, truth, repeats=300)
    table.at_most(
        "A further readout of 1M rows", seconds["million"], "of 10 rows", seconds["ten"], 2
    )

    new = "(SELECT and_agg(observe(normal(mu, 1), x)) FROM thousand)"
    both = f"SELECT {TRUTH} FROM (SELECT x FROM million UNION ALL SELECT x FROM thousand) t"
    sql = f"SELECT expected(mu, ev & {new}) FROM kept_million"
    update = checked(connection, "update", sql, both, repeats=20)
    truth = f"SELECT {TRUTH} FROM thousand"
    alone = checked(connection, "alone", posterior_mean("thousand"), truth, repeats=20)
    table.at_most("Stored 1M rows plus 1,000 new", update, "those 1,000 alone", alone, 3)


def main():
    sizes = {"ten": 10, "thousand": 1000, "million": 10**6, "ten_million": 10**7}
    with server(shared_buffers="128MB") as dsn, connect(dsn) as connection:
        for name, size in sizes.items():
            connection.execute(
                f"""CREATE TABLE {name} AS SELECT i % 10000 AS g, 10 * random() AS x
                    FROM generate_series(1, {size}) i"""
            )
        connection.execute("VACUUM (FREEZE, ANALYZE)")
        table = Table()
        large(connection, dsn, table)
        small(connection, dsn, table)
        stored(connection, table)


if __name__ == "__main__":
    main()
