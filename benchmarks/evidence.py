"""Updating a fit, predicting from one, marginal likelihoods and Shapley values.

Times are the backend's processor time. Each timed statement has a seed of its own, or a fit as its
result, so no posterior comes from a cache.
"""

from itertools import count

from benchmarks.harness import Table, check, database, timed

import numpy as np  # isort: skip
from scipy import special, stats  # isort: skip

ROWS, NEW_ROWS = 100_000, 1000
_rng = np.random.default_rng(0)
X = np.column_stack([np.ones(ROWS + NEW_ROWS), _rng.standard_normal((ROWS + NEW_ROWS, 10))])
TRUE = np.linspace(-0.5, 0.5, 11)
WON = 1.0 * (_rng.random(len(X)) < special.expit(X @ TRUE))
Y = X @ TRUE + _rng.standard_normal(len(X))


def coefficient(place):
    return f"normal(0, 2, 'b[{place}]')"


def predictor(columns):
    return " + ".join([coefficient(0), *(f"{coefficient(n)} * x{n}" for n in range(1, columns))])


def logistic(columns, where):
    law = f"bernoulli(sigmoid({predictor(columns)}), 'won[' || id || ']')"
    return f"(SELECT and_agg(observe({law}, won)) FROM data WHERE {where})"


def laplace(columns, rows):
    """The posterior's mode, covariance and log evidence, which so many rows make accurate."""
    x, won, mode = X[:rows, :columns], WON[:rows], np.zeros(columns)
    for _ in range(10):
        chance = special.expit(x @ mode)
        covariance = np.linalg.inv(x.T * (chance * (1 - chance)) @ x + np.eye(columns) / 4)
        mode += covariance @ (x.T @ (won - chance) - mode / 4)
    height = special.log_expit((2 * won - 1) * (x @ mode)).sum() - mode @ mode / 8
    return mode, covariance, height + np.linalg.slogdet(covariance / 4)[1] / 2


def fill(connection):
    names = ", ".join(f"x{n} float8" for n in range(1, 11))
    connection.execute(f"CREATE TABLE data (id int PRIMARY KEY, {names}, won float8, y float8)")
    with connection.cursor().copy("COPY data FROM STDIN") as copy:
        for number, row in enumerate(np.column_stack([X[:, 1:], WON, Y]).tolist(), 1):
            copy.write_row([number, *row])
    connection.execute("ANALYZE data; CREATE TABLE models (name text, f event)")


def update(connection, table, columns):
    name = f"logistic {columns}"
    old = logistic(columns, f"id <= {ROWS}")
    connection.execute(f"INSERT INTO models SELECT '{name}', fit({old})")
    mode, covariance, log_evidence = laplace(columns, ROWS + NEW_ROWS)
    new, seconds = logistic(columns, f"id > {ROWS}"), []
    for evidence in (f"f & {new}", logistic(columns, "true")):
        timing = timed(
            connection,
            f"SELECT fit({evidence})::text FROM models WHERE name = '{name}'",
            cpu=True,
            repeats=2,
        )
        query = f"SELECT expected({coefficient(1)}, f), log_evidence(f) FROM CAST(%s AS event) f"
        found = connection.execute(query, [timing.value]).fetchone()
        tolerances = np.array([4 * np.sqrt(covariance[1, 1] / 1000), 0.08])
        check(name, found, [mode[1], log_evidence], relative=0, absolute=tolerances)
        seconds.append(timing.seconds)
    work = f"1% more rows, logistic 100,000 × {columns}"
    table.faster(work, seconds[0], "fitting anew", seconds[1], 5)


def predict(connection, table, work, model, readout, truth, tolerance, limit=100):
    timing = timed(
        connection,
        f"""SELECT array_agg({readout} ORDER BY id)
            FROM data, models WHERE id <= {ROWS} AND name = '{model}'""",
        cpu=True,
        repeats=2,
    )
    check(work, timing.value, truth, relative=0, absolute=tolerance)
    table.under(work, timing.seconds / ROWS * 1e6, limit, "µs")


def predictions(connection, table):
    for columns in (2, 3, 11):
        truth = special.expit(X[:ROWS, :columns] @ laplace(columns, ROWS)[0])
        work, target = (
            f"A prediction, logistic × {columns}",
            f"expected(sigmoid({predictor(columns)}), f)",
        )
        predict(connection, table, work, f"logistic {columns}", target, truth, 0.002)
    law = f"normal({predictor(4)}, half_cauchy(1, 'sigma'))"
    connection.execute(
        f"INSERT INTO models SELECT 'linear', fit(and_agg(observe({law}, y))) FROM data"
    )
    slopes, (squares,), *_ = np.linalg.lstsq(X[:, :4], Y)
    truth = stats.norm(X[:ROWS, :4] @ slopes, np.sqrt(squares / len(Y)))
    for work, readout, expected, limit in (
        ("A prediction", f"expected({law}, f)", truth.mean(), 100),
        ("A predictive interval", f"(credible_interval({law}, 0.9, f)).hi", truth.ppf(0.95), 200),
        ("A threshold probability", f"probability({law} > 1, f)", truth.sf(1), 200),
    ):
        predict(connection, table, f"{work}, linear × 4", "linear", readout, expected, 5e-4, limit)
    mode, covariance, _ = laplace(11, ROWS)
    spreads = np.sqrt((X[:ROWS] @ covariance * X[:ROWS]).sum(axis=1))
    truth = special.expit(X[:ROWS] @ mode + special.ndtri(0.95) * spreads)
    work, readout = (
        "A credible interval, logistic × 11",
        f"(credible_interval(sigmoid({predictor(11)}), 0.9, f)).hi",
    )
    predict(connection, table, work, "logistic 11", readout, truth, 0.002, 200)


def exact_update(connection, table, work, law, target, rows, truth):
    """Row i observes sin i. `truth` gives the target's mean from the rows' numbers."""

    def evidence(first, last):
        leaf = f"normal({law}, 'y[' || id || ']')"
        return (
            f"(SELECT and_agg(observe({leaf}, sin(id))) FROM generate_series({first}, {last}) id)"
        )

    connection.execute(f"INSERT INTO models SELECT '{work}', fit({evidence(1, rows)})")
    new, seeds, seconds = evidence(rows + 1, rows + 1000), count(), []
    for old, first in (("f", 1), ("NULL::event", rows + 1)):
        timing = timed(
            connection,
            f"SELECT expected({target}, fit({old} & {new})) FROM models WHERE name = '{work}'",
            cpu=True,
            repeats=9,
            before=lambda: connection.execute(f"SET provsql.monte_carlo_seed = {next(seeds)}"),
        )
        check(work, timing.value, truth(np.arange(first, rows + 1001)), absolute=1e-9)
        seconds.append(timing.seconds)
    connection.execute("RESET provsql.monte_carlo_seed")
    table.at_most(f"1,000 more rows, {work}", seconds[0], "those rows", seconds[1], 3)


def exact_updates(connection, table):
    def mean(ids):
        return np.sin(ids).sum() / (len(ids) + 0.01)

    def slope(ids):
        design = np.column_stack([np.cos(ids), np.sin(ids + 0.1 * ids**2)])
        return np.linalg.solve(design.T @ design + np.eye(2) / 100, design.T @ np.sin(ids))[0]

    mu, group = "normal(0, 10, 'mu')", "normal(0, 10, 'mu[' || id % 100 || ']')"
    line = f"{mu} * cos(id) + normal(0, 10, 'b') * sin(id + 0.1::float8 * (id::float8 * id))"
    exact_update(connection, table, "a mean of 1M", f"{mu}, 1", mu, 10**6, mean)
    exact_update(
        connection,
        table,
        "100 groups of 10,000",
        f"{group}, 1",
        "normal(0, 10, 'mu[0]')",
        10**6,
        lambda ids: mean(ids[ids % 100 == 0]),
    )
    exact_update(connection, table, "a regression of 200,000", f"{line}, 1", mu, 200_000, slope)


def marginal_likelihood(connection, table):
    timing = timed(
        connection,
        "SELECT (bridge_sampling(f)).log_marginal FROM models WHERE name = 'logistic 11'",
        cpu=True,
        repeats=1,
    )
    check("bridge sampling", timing.value, laplace(11, ROWS)[2], relative=0, absolute=0.02)
    table.under("Bridge sampling, logistic 100,000 × 11", timing.seconds, 10, "s")


def shapley(connection, table):
    mu = "normal(0, 10, 'mu')"
    evidence = f"(SELECT and_agg(observe(normal({mu}, 1), y)) FROM data WHERE id <= 1000)"
    timing = timed(connection, f"SELECT value FROM shapley_observe({mu}, {evidence})", cpu=True)
    sizes, data = np.arange(1000)[:, None], Y[:1000]
    others = (data.sum() - data) / 999 * sizes / (sizes + 0.01)
    truth = ((data - others) / (sizes + 1.01)).mean(axis=0)
    check("Shapley values", np.ravel(timing.rows), truth, absolute=0.15 * truth.std())
    table.under("Shapley values of 1,000 observations", timing.seconds, 5, "s")


def main():
    table = Table()
    with database() as connection:
        fill(connection)
        exact_updates(connection, table)
        for columns in (2, 3, 11):
            update(connection, table, columns)
        predictions(connection, table)
        marginal_likelihood(connection, table)
        shapley(connection, table)


if __name__ == "__main__":
    main()
