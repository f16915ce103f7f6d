"""The probability of 100 groups over a join of uncertain rows, against hand-written SQL."""

from benchmarks.harness import Table, check, database, timed

SETUP = """
SELECT setseed(0.7);
CREATE TABLE source AS
  SELECT id, id % 100 AS region, 0.02 * random() AS p FROM generate_series(1, 10000) id;
CREATE TABLE claim AS
  SELECT 1 + floor(10000 * random())::int AS source, 0.2 * random() AS p
  FROM generate_series(1, 100000);
SELECT add_provenance('source'), add_provenance('claim');
SELECT count(set_prob(provsql, p)) FROM source;
SELECT count(set_prob(provsql, p)) FROM claim;
ANALYZE;
"""
BY_HAND = """
SELECT region, 1 - exp(sum(ln(1 - s.p * c.p)))
FROM source s
JOIN (SELECT source, 1 - exp(sum(ln(1 - p))) AS p FROM claim GROUP BY source) c ON c.source = s.id
GROUP BY region ORDER BY region"""
OURS = """
SELECT * FROM query($$
  SELECT region, probability(provenance())
  FROM source s JOIN claim c ON c.source = s.id
  GROUP BY region ORDER BY region
$$) AS answers (region int, probability float8)"""
MILLION = """
DROP TABLE IF EXISTS million;
CREATE TABLE million AS SELECT random() AS p FROM generate_series(1, 1000000);
SELECT add_provenance('million')"""
SETTERS = {
    "set_prob": "count(set_prob(provsql, p))",
    "set_probs": "set_probs(array_agg(provsql), array_agg(p))",
}


def main() -> None:
    table = Table()
    with database() as connection:
        connection.execute(SETUP)
        by_hand, ours = (timed(connection, sql, repeats=5, cpu=True) for sql in (BY_HAND, OURS))
        check("100 groups", ours.rows, by_hand.rows)
        work = "Probability of 100 groups over a join"
        table.at_most(work, ours.seconds, "hand-written SQL", by_hand.seconds, 20)

        for name, call in SETTERS.items():
            connection.execute(MILLION)
            setting = timed(connection, f"SELECT {call} FROM million", repeats=1, cpu=True)
            stored = "SELECT get_prob(provsql), p FROM million LIMIT 100"
            check(name, *zip(*connection.execute(stored).fetchall(), strict=True))
            table.under(f"{name} on 1M rows", setting.seconds, 20, "s")


if __name__ == "__main__":
    main()
