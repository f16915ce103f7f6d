"""Every readout on a posterior of each route, at a usual size and at ten times that.

This looks for slow corners, so it prints only the slowest. The posterior is already cached, and the
answers are left to the tests.
"""

from benchmarks.harness import Table, database, timed

ROWS = 2_000
A, B = "normal(0, 3, 'a')", "normal(0, 3, 'b')"
SLOPES = " + ".join(f"normal(0, 3, 'c{k}') * sin({k} * i)" for k in range(2, 6))
MODELS = {
    "conjugate": f"observe(normal(CASE WHEN i % 2 = 0 THEN {A} ELSE {B} END, 1), cos(i))",
    "quadrature": f"observe(normal({A} + {B} * sin(i), half_normal(2, 's')), cos(7 * i))",
    "sampled": f"observe(bernoulli(sigmoid({A} + {B} * sin(i) + {SLOPES})), cos(7 * i) > 0)",
}
OF_VARIABLES = [
    *("expected(a * b", "variance(a", "stddev(exp(a)", "moment(a, 3", "central_moment(a - b, 4"),
    *("quantile(a, 0.9", "quantile(a + b, 0.9", "cdf(a, 0", "covariance(a, b", "correlation(a, b"),
    *(
        "probability(a > b",
        "log_probability(a > 0",
        "support(a",
        "credible_interval(a - b",
        "hdi(a",
    ),
    *("entropy(a", "mutual_information(a, b", "rv_sample(a, 1000", "rv_histogram(a", "plot(a"),
    *("rv_analytical_curves(a", "posterior(a", "probability_best(ARRAY[a, b]"),
    "expected_loss(ARRAY[a, b]",
]
CALLS = [f"{call}, ev)" for call in OF_VARIABLES] + [
    *("kl(a | ev, a)", "summary(ev)", "variable(ev, 'a')", "draws(ev, 1000)", "diagnostics(ev)"),
    *("log_evidence(ev)", "fit(ev)", "bridge_sampling(ev)", "check_evidence(ev)", "loo(ev)"),
    *("gates(ev)", "circuit_dot(ev)", "get_gate_type(ev)", "self_contained(ev)"),
]
SHOWN = 3


def times(connection, observation, rows):
    connection.execute(
        f"""DROP TABLE IF EXISTS kept;
            CREATE TABLE kept AS SELECT {A} AS a, {B} AS b, and_agg({observation}) AS ev
            FROM generate_series(1, {rows}) i;
            SELECT diagnostics(ev) FROM kept"""
    )
    return {
        call: timed(connection, f"SELECT {call} FROM kept", repeats=1).seconds for call in CALLS
    }


def main():
    with database() as connection:
        connection.execute("SET client_min_messages = error")
        table = Table()
        for route, observation in MODELS.items():
            times(connection, observation, ROWS // 10)  # imports
            usual, large = (times(connection, observation, rows) for rows in (ROWS, 10 * ROWS))
            for call in sorted(CALLS, key=large.get, reverse=True)[:SHOWN]:
                work, baseline = f"{call}, {route}, {10 * ROWS:,} rows", f"{ROWS:,} rows"
                table.at_most(work, large[call], baseline, usual[call], 13)


if __name__ == "__main__":
    main()
