"""Shapley values of observations, against the definition."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, stats

MU = "normal(0, 10, 'mu')"


@pytest.fixture
def db(module_db):
    return module_db


def by_definition(count, worth):
    values = np.zeros(count)
    for size in range(count):
        for others in itertools.combinations(range(count), size):
            for player in set(range(count)) - set(others):
                gain = worth([*others, player]) - worth(list(others))
                values[player] += gain / (count * math.comb(count - 1, size))
    return values


def evidence(data, law=f"normal({MU}, 1, 'y[' || id || ']')"):
    rows = f"unnest(ARRAY{np.asarray(data, float).tolist()}) WITH ORDINALITY AS t(y, id)"
    return f"(SELECT and_agg(observe({law}, y)) FROM {rows})"


def explained(db, target, event, payoff="expected"):
    query = f"SELECT value FROM shapley_observe({target}, {event}, '{payoff}')"
    return np.array([row[0] for row in db.rows(query)])


def normal_values(data, precision=0.01):
    """Given k others, a datum x adds (x − their mean·k/(k + p)) / (k + 1 + p): linear in the data."""
    count, others = len(data), (data.sum() - data) / (len(data) - 1)
    sizes = np.arange(count)[:, None]
    return ((data - others * sizes / (sizes + precision)) / (sizes + 1 + precision)).mean(axis=0)


@pytest.mark.parametrize(
    ("target", "payoff", "worth"),
    [
        (MU, "expected", lambda mean, variance: mean),
        (MU, "variance", lambda mean, variance: variance),
        (f"{MU} ^ 2", "expected", lambda mean, variance: mean**2 + variance),
        (f"normal(2 * {MU}, 3)", "variance", lambda mean, variance: 4 * variance + 9),
        (f"({MU} > 9)", "expected", lambda mean, variance: stats.norm.sf(9, mean, variance**0.5)),
    ],
)
def test_few_observations_are_exact(db, target, payoff, worth):
    data = np.array([8.0, 10.0, 12.0, 30.0])

    def given(rows):
        return worth(data[rows].sum() / (len(rows) + 0.01), 1 / (len(rows) + 0.01))

    found = explained(db, target, evidence(data), payoff)
    assert found == pytest.approx(by_definition(4, given), abs=1e-8)


def test_twelve_are_exact(db):
    data = np.random.default_rng(0).normal(5, 1, 12)
    assert explained(db, MU, evidence(data)) == pytest.approx(normal_values(data), abs=1e-12)


@pytest.mark.parametrize("target", [MU, f"normal({MU}, 1) + 1"])
def test_hundreds_are_sampled_and_still_sum_to_the_shift(db, target):
    data = np.random.default_rng(1).normal(5, 1, 300)
    rows = db.rows(f"SELECT value, std_error FROM shapley_details({target}, {evidence(data)})")
    (values, errors), truth = np.array(rows).T, normal_values(data)
    assert values.sum() == pytest.approx(data.sum() / 300.01, abs=1e-9)
    assert np.all(np.abs(values - truth) < 5 * errors)
    assert errors.mean() < 0.03 * truth.std()
    assert 0.8 < np.std((values - truth) / errors) < 1.25


def test_a_model_that_is_not_conjugate(db):
    data = np.array([1.0, 1.5, 6.0])

    def given(rows):
        def density(mu):
            return stats.norm.pdf(mu, 0, 10) / np.prod(1 + (data[rows] - mu) ** 2)

        total, first = (
            integrate.quad(lambda mu, k=k: mu**k * density(mu), -90, 90, points=data)[0]
            for k in (0, 1)
        )
        return first / total

    found = explained(db, MU, evidence(data, f"cauchy({MU}, 1)"))
    assert found == pytest.approx(by_definition(3, given), abs=1e-5)


def test_two_arms_and_rows_that_do_not_matter(db):
    data, arms = np.array([1, 1, 0, 0, 1, 1, 1, 0, 1] * 2), np.arange(1, 19) % 6
    event = evidence(data, "bernoulli(beta(1, 1, 'p[' || id % 6 || ']'))")
    relevant = np.flatnonzero(arms < 2)

    def given(rows):
        own = [data[relevant[rows]][arms[relevant[rows]] == arm] for arm in (1, 0)]
        return np.subtract(*((1 + rows.sum()) / (2 + len(rows)) for rows in own))

    truth = np.zeros(18)
    truth[relevant] = by_definition(6, given)
    found = explained(db, "beta(1, 1, 'p[1]') - beta(1, 1, 'p[0]')", event)
    assert found == pytest.approx(truth, abs=1e-12)


def test_a_condition_on_the_target_is_part_of_the_prior(db):
    data = np.array([1.0, 2.0, 7.0])
    target = f"{MU} | observe(normal({MU}, 1, 'earlier'), 4)"
    truth = by_definition(3, lambda rows: (4 + data[rows].sum()) / (1.01 + len(rows)))
    assert explained(db, target, evidence(data)) == pytest.approx(truth, abs=1e-12)
    assert explained(db, target, f"fit({evidence(data)})") == pytest.approx(truth, abs=1e-12)


def test_an_observed_variable_that_another_depends_on(db):
    x = "normal(0, 1, 'x')"
    event = f"observe({x}, 2) & observe(normal({x}, 1), 6)"
    worths = {(): 0, (0,): 2, (1,): 3, (0, 1): 2}
    truth = by_definition(2, lambda rows: worths[tuple(sorted(rows))])
    assert explained(db, x, event) == pytest.approx(truth, abs=1e-12)


def test_a_token_joins_back_to_its_source_row(db):
    db.execute(f"""
        CREATE TABLE readings AS
        SELECT id, observe(normal(dot(ARRAY[{MU}], ARRAY[id]), 1), id * id) AS seen
        FROM generate_series(1, 3) id""")
    ids, values = zip(
        *db.rows(f"""
            SELECT id, value
            FROM shapley_observe({MU}, (SELECT and_agg(seen) FROM readings))
            JOIN readings ON observation = seen::uuid ORDER BY id"""),
        strict=True,
    )
    x = np.array([1.0, 2.0, 3.0])
    truth = by_definition(3, lambda rows: (x[rows] ** 3).sum() / (0.01 + (x[rows] ** 2).sum()))
    assert (ids, values) == ((1, 2, 3), pytest.approx(truth, abs=1e-12))


def test_details_need_no_write(db):
    with db.transaction():
        db.execute("SET TRANSACTION READ ONLY")
        rows = db.rows(f"SELECT name, datum FROM shapley_details({MU}, {evidence([8, 9])})")
    assert rows == [("y[1]", 8), ("y[2]", 9)]


def test_nothing_to_explain(db):
    assert not len(explained(db, MU, "NULL"))
    assert not len(explained(db, "NULL", evidence([1])))
    assert explained(db, "normal(0, 1)", evidence([1, 2])).tolist() == [0, 0]
    assert "no observation in the evidence is connected" in db.notices[-1]


def test_refusals(db):
    with db.raises("22023", "payoff"):
        explained(db, MU, evidence([1]), "median")
    with db.raises("22023", "no finite mean"):
        explained(db, "cauchy(0, 1, 'c')", evidence([1], "normal(cauchy(0, 1, 'c'), 1)"))
    with db.raises("54000", "limit of 10,000"):
        explained(db, MU, evidence(np.zeros(10_001)))
