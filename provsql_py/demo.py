"""`provsql-py demo`: a short tour, each answer beside the SQL that gave it."""

import time
from textwrap import dedent, indent

import psycopg

_STEPS = [
    (
        "A table of 100,000 visits, generated from known conversion rates",
        """
        CREATE TEMP TABLE visits AS
        SELECT id, segment, random() < rate AS converted
        FROM generate_series(1, 100000) id
        JOIN (VALUES (0, 'desktop', 0.052), (1, 'mobile', 0.031),
                     (2, 'tablet', 0.044), (3, 'email', 0.090)) s(k, segment, rate)
          ON k = id % 4
        """,
    ),
    (
        "Each segment's conversion rate with its 95% interval. The prior is conjugate: this is exact",
        """
        SELECT segment, visits, expected(rate, ev),
               quantile(rate, 0.025, ev) AS lo, quantile(rate, 0.975, ev) AS hi
        FROM beta(1, 1, 'rate') rate, LATERAL (
          SELECT segment, count(*) AS visits, and_agg(observe(bernoulli(rate), converted)) AS ev
          FROM visits GROUP BY segment) per_segment
        ORDER BY segment
        """,
    ),
    (
        "A prior with no closed form, on the first 200 visits, by likelihood weighting",
        "SET provsql.inference_method = likelihood_weighting",
    ),
    (
        "",
        """
        SELECT name, mean, sd, q05, q95, ess, method FROM summary((
          SELECT and_agg(observe(bernoulli(sigmoid(normal(-3, 1, 'log_odds'))), converted))
          FROM visits WHERE id <= 200))
        """,
    ),
    ("", "RESET provsql.inference_method"),
    (
        "An evidence is a value. Store it, and ask later",
        """
        CREATE TEMP TABLE kept AS
        SELECT and_agg(observe(bernoulli(beta(1, 1, 'rate')), converted)) AS ev FROM visits
        """,
    ),
    ("", "SELECT ev, posterior(beta(1, 1, 'rate'), ev) FROM kept"),
    ("Its gates: the 100,000 rows are one plate", "SELECT g.* FROM kept, gates(ev) g"),
    (
        "And the circuit table, which holds the plate and its column of data",
        """
        SELECT token, kind, length(body) AS bytes,
               CASE kind WHEN 'circuit' THEN left(convert_from(body, 'UTF8'), 54) || '...' END AS body
        FROM provsql.gate
        WHERE strpos((SELECT ev::text || convert_from(body, 'UTF8')
                      FROM kept JOIN provsql.gate ON token = ev::uuid), token::text) > 0
        ORDER BY kind
        """,
    ),
]


def run(dsn: str) -> None:
    """Run the tour in a transaction that is rolled back, so that it leaves nothing behind."""
    with psycopg.connect(dsn) as connection, connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL search_path = pg_temp, provsql; SELECT setseed(0.5)")
        for title, statement in _STEPS:
            sql = dedent(statement).strip()
            print(f"\n-- {title}.\n{sql};" if title else f"{sql};", flush=True)
            started = time.perf_counter()
            cursor = connection.execute(sql)
            if cursor.description:
                header = [column.name for column in cursor.description]
                print("\n" + indent(_table(header, cursor.fetchall()), "    "))
                print(f"    ({(time.perf_counter() - started) * 1e3:.0f} ms)\n")


def _table(header: list[str], rows: list[tuple[object, ...]]) -> str:
    cells = [header] + [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
