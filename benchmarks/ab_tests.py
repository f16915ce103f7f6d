"""A/B readouts of beta posteriors, against the usual recipe: 100,000 draws per arm in NumPy."""

from benchmarks.harness import Table, best_of, check, database, timed  # isort: skip

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, optimize, stats

DRAWS = 100_000
RATE = "beta(1, 1, 'rate[' || arm || ']')"
FROM = f"""FROM (SELECT and_agg(observe(binomial(visits, {RATE}), wins)) AS ev,
                        array_agg({RATE} ORDER BY arm) AS arms FROM results) t"""


def best_share(draws: np.ndarray) -> np.ndarray:
    return np.bincount(draws.argmax(axis=1), minlength=draws.shape[1]) / len(draws)


def mean_loss(draws: np.ndarray) -> np.ndarray:
    return draws.max(axis=1).mean() - draws.mean(axis=0)


def ratio_interval(draws: np.ndarray) -> np.ndarray:
    return np.quantile(draws[:, 1] / draws[:, 0], [0.025, 0.975])


def truths(laws: Any) -> dict[str, Any]:
    """By Simpson's rule on SciPy's densities and distribution functions."""
    x = np.linspace(laws.ppf(1e-14).min(), laws.isf(1e-14).max(), 8001)
    density, below = laws.pdf(x[:, None]), np.maximum(laws.cdf(x[:, None]), 1e-300)
    largest = below.prod(axis=1)
    second = stats.beta(*(shape[1] for shape in laws.args))

    def short_of(ratio: float, level: float) -> float:
        return float(integrate.simpson(density[:, 0] * second.cdf(ratio * x), x=x) - level)

    return {
        "best": integrate.simpson(density * largest[:, None] / below, x=x, axis=0),
        "loss": x[0] + integrate.simpson(1 - largest, x=x) - laws.mean(),
        "ratio": [
            optimize.brentq(short_of, 1e-3, 1e3, (level,), 1e-13) for level in (0.025, 0.975)
        ],
    }


READOUTS: list[tuple[str, str, str, Callable[[np.ndarray], np.ndarray]]] = [
    ("best", "probability_best", "probability_best(arms, ev)", best_share),
    ("loss", "expected_loss", "expected_loss(arms, ev)", mean_loss),
    (
        "ratio",
        "interval of a ratio",
        "(SELECT ARRAY[lo, hi] FROM credible_interval(arms[2] / arms[1], ev))",
        ratio_interval,
    ),
]


def compare(connection: Any, table: Table, arms: int, visits: int) -> None:
    generator = np.random.default_rng(arms)
    wins = generator.binomial(visits, 0.3, arms)
    connection.execute("TRUNCATE results")
    connection.execute(
        "INSERT INTO results SELECT arm, %s, wins FROM unnest(%s::int[]) WITH ORDINALITY t(wins, arm)",
        (visits, wins.tolist()),
    )
    shapes = wins + 1.0, visits - wins + 1.0
    truth = truths(stats.beta(*shapes))
    for key, title, call, recipe in READOUTS[: 3 if arms == 2 else 2]:
        ours = timed(connection, f"SELECT {call} {FROM}", repeats=5, cpu=True)
        check(title, ours.value, truth[key], relative=1e-8, absolute=1e-9)
        seconds, _ = best_of(
            lambda recipe=recipe: recipe(generator.beta(*shapes, (DRAWS, arms))),
            clock=time.process_time,
        )
        work = f"{title}, {arms} arms of {visits:,}"
        table.at_most(
            work, ours.seconds, "NumPy, to 2 or 3 digits", seconds, 3 if arms == 2 else 0.2
        )


def main() -> None:
    with database() as connection:
        connection.execute("CREATE TABLE results (arm integer, visits integer, wins integer)")
        connection.execute("SET provsql.rv_mc_samples = 0")
        table = Table()
        for arms in (2, 50):
            for visits in (100, 100_000_000):
                compare(connection, table, arms, visits)


if __name__ == "__main__":
    main()
