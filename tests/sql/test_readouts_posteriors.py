"""Readouts of posteriors from quadrature and from samplers, and summaries of all kinds."""

import numpy as np
import pytest
from scipy import integrate, special, stats

A, B = "normal(0, 1, 'a')", "normal(0, 1, 'b')"
COUNT = f"observe(poisson(exp({A})), 3)"
SCHOOLS = """(SELECT and_agg(observe(normal(
      normal(normal(0, 5, 'mu'), half_normal(5, 'tau'), 'theta[' || i || ']'), 3), y))
    FROM unnest(ARRAY[9, 2, -3, 7]) WITH ORDINALITY t(y, i))"""

GRID = np.linspace(-8, 5, 26_001)
DENSITY = stats.norm.pdf(GRID) * stats.poisson.pmf(3, np.exp(GRID))
DENSITY /= integrate.simpson(DENSITY, x=GRID)
BELOW = integrate.cumulative_simpson(DENSITY, x=GRID, initial=0)


def mean_of(values):
    """Under the posterior of a given COUNT."""
    return integrate.simpson(DENSITY * values, x=GRID)


MEAN = mean_of(GRID)
VARIANCE = mean_of((GRID - MEAN) ** 2)


@pytest.fixture
def session(module_db):
    yield module_db
    module_db.execute("RESET provsql.rv_mc_samples; RESET provsql.inference_method")


@pytest.mark.parametrize(
    ("call", "truth"),
    [
        (f"expected({A}", MEAN),
        (f"variance(normal({A}, 2)", VARIANCE + 4),
        (
            f"variance(poisson(exp({A}))",
            mean_of(np.exp(GRID) + np.exp(2 * GRID)) - mean_of(np.exp(GRID)) ** 2,
        ),
        (f"covariance({A}, {A} + {B}", VARIANCE),
        (f"probability(poisson(exp({A})) = 0", mean_of(np.exp(-np.exp(GRID)))),
        (f"probability({A} > {B}", mean_of(special.ndtr(GRID))),
        (f"probability(({A} > 0) & ({A} < 1)", np.diff(np.interp([0, 1], GRID, BELOW))[0]),
        (f"quantile(exp({A}), 0.9", np.exp(np.interp(0.9, BELOW, GRID))),
        (f"cdf(normal({A}, 1), 2", mean_of(special.ndtr(2 - GRID))),
    ],
)
def test_quadrature_needs_no_sampling(session, call, truth):
    session.execute("SET provsql.rv_mc_samples = 0")
    assert session.one(f"SELECT {call}, {COUNT})") == pytest.approx(truth, rel=1e-4)


def test_what_a_quadrature_s_data_taught(session):
    session.execute("SET provsql.rv_mc_samples = 0")
    logs = np.log(np.maximum(DENSITY, 1e-300))
    found = session.row(f"SELECT entropy({A}, {COUNT}), kl(exp({A}) | {COUNT}, exp({A}))")
    truth = -mean_of(logs), mean_of(logs - stats.norm.logpdf(GRID))
    assert found == pytest.approx(truth, abs=1e-3)


def test_a_rare_event_is_a_ratio_of_evidences(session):
    tail = integrate.quad(
        lambda a: stats.norm.pdf(a) * stats.poisson.pmf(3, np.exp(a)), 3.5, 6, epsabs=0
    )
    whole = integrate.quad(lambda a: stats.norm.pdf(a) * stats.poisson.pmf(3, np.exp(a)), -8, 6)
    found = session.one(f"SELECT probability({A} > 3.5, {COUNT})")
    assert found == pytest.approx(tail[0] / whole[0], rel=1e-3, abs=0)


def test_two_independent_quadratures(session):
    session.execute("SET provsql.rv_mc_samples = 0")
    both = f"{COUNT} & observe(poisson(exp({B})), 3)"
    assert session.one(f"SELECT variance({A} - {B}, {both})") == pytest.approx(
        2 * VARIANCE, rel=1e-5
    )


@pytest.mark.parametrize("method", ["likelihood_weighting", "importance", "nuts", "smc"])
def test_readouts_of_one_sample_agree(session, method):
    session.execute(f"SET provsql.inference_method = {method}")
    ((name, mean, sd, _, median, high, mcse, ess, used),) = session.rows(
        f"SELECT * FROM summary({COUNT})"
    )
    assert (name, used) == ("a", method)
    assert mcse == pytest.approx(sd / np.sqrt(ess)) and ess > 500
    assert abs(mean - MEAN) < 5 * mcse
    assert sd == pytest.approx(np.sqrt(VARIANCE), rel=5 / np.sqrt(ess))
    row = session.row(
        f"""SELECT expected(a, ev), stddev(a, ev), quantile(a, 0.5, ev), expected(normal(2 * a, 9), ev),
                   variance(normal(a, 9), ev), probability(a > {high}, ev)
            FROM (SELECT {A} AS a, {COUNT} AS ev) t"""
    )
    assert row[:5] == pytest.approx((mean, sd, median, 2 * mean, sd**2 + 81), rel=1e-12)
    assert row[5] == pytest.approx(0.05, abs=2e-3)


def test_a_rare_prediction_is_averaged_in_closed_form(session):
    session.execute("SET provsql.inference_method = likelihood_weighting")
    found = session.one(f"SELECT probability(normal({A}, 10) > 80, {COUNT})")
    assert found == pytest.approx(mean_of(special.ndtr((GRID - 80) / 10)), rel=0.03, abs=0)


def test_a_sampled_moment_that_may_not_exist_is_refused(session):
    session.execute("SET provsql.inference_method = likelihood_weighting")
    evidence = "observe(bernoulli(sigmoid(cauchy(0, 1, 'c'))), 1)"
    with session.raises("22000", "heavy a tail"):
        session.execute(f"SELECT variance(cauchy(0, 1, 'c'), {evidence})")
    assert session.row(f"SELECT sd, q50 > 0 FROM summary({evidence})") == (None, True)
    assert "too heavy a tail" in session.notices[-1]


def test_a_hierarchical_summary_matches_the_other_readouts(session):
    session.execute("SET provsql.rv_mc_samples = 0")
    rows = session.rows(
        f"""SELECT name, ARRAY[mean, sd, q05, 0.95],
                   ARRAY[expected(x, ev), stddev(x, ev), quantile(x, 0.05, ev), cdf(x, q95, ev)]
            FROM (SELECT {SCHOOLS} AS ev) t, summary(ev), variable(ev, name) x"""
    )
    assert [row[0] for row in rows] == ["mu", "tau", *(f"theta[{i}]" for i in range(1, 5))]
    for _, summarised, asked in rows:
        assert asked == pytest.approx(summarised, abs=1e-4)


def test_predictive_draws_are_distinct(module_db):
    distinct, mean = module_db.row(
        f"""SELECT count(DISTINCT v), avg(v) FROM rv_sample(normal({A}, 1), 4000, (
              SELECT and_agg(observe(student_t(5, {A}, 1), 2 + i % 2)) FROM generate_series(1, 1000) i)) v"""
    )
    assert distinct == 4000
    assert mean == pytest.approx(2.5, abs=5 / np.sqrt(4000))


def test_a_summary_of_many_conjugate_groups(session):
    session.execute("SET provsql.rv_mc_samples = 0")
    names, *columns = zip(
        *session.rows(
            """SELECT * FROM summary((
                 SELECT and_agg(observe(binomial(50, beta(1, 1, 'p[' || i || ']'), 'y[' || i || ']'), i % 51))
                 FROM generate_series(1, 3000) i))"""
        ),
        strict=True,
    )
    wins = np.arange(1, 3001) % 51
    law = stats.beta(1 + wins, 51 - wins)
    assert names == tuple(f"p[{i}]" for i in range(1, 3001))
    truth = [law.mean(), law.std(), *law.ppf([[0.05], [0.5], [0.95]])]
    np.testing.assert_allclose(columns[:5], truth, rtol=1e-9)
    assert [set(column) for column in columns[5:]] == [{0}, {None}, {"conjugate"}]


def test_a_summary_of_parts_with_different_methods(session):
    session.execute("SET provsql.rv_mc_samples = 0")
    rows = session.rows(
        f"""SELECT name, mean, method FROM summary({COUNT}
              & observe(normal(named(2 * {B}, 'twice'), 2), 4)
              & observe(categorical(dirichlet(ARRAY[1, 1], 'w'), ARRAY[0, 1]), 1)
              & observe(bernoulli(if_then_else(bernoulli(0.5, 'c') = 1, 0.9, 0.3)), 1)
              & (exponential(1, 'wait') > 2))"""
    )
    assert {name: mean for name, mean, _ in rows} == pytest.approx(
        {"a": MEAN, "b": 1, "twice": 2, "w[1]": 1 / 3, "w[2]": 2 / 3, "c": 0.75, "wait": 3},
        rel=1e-6,
    )
    assert {"quadrature", "conjugate", "elimination"} <= {method for _, _, method in rows}


def test_a_summary_of_independent_groups_without_a_closed_form(session):
    rows = session.rows(
        """SELECT name, mean FROM summary((
             SELECT and_agg(observe(poisson(exp(normal(0, 1, 'a[' || i || ']'))), 3))
             FROM generate_series(1, 20) i))"""
    )
    assert dict(rows) == pytest.approx({f"a[{i}]": MEAN for i in range(1, 21)}, rel=1e-5)


def test_the_minimum_of_partly_observed_groups(session):
    """Given the first group's datum, the shared mean is normal with mean 1 and variance 2/3."""
    group = f"normal({A}, 1, 'g' || i)"
    found = session.one(
        f"""SELECT expected(min({group}), observe(normal(normal({A}, 1, 'g1'), 1), 3))
            FROM generate_series(2, 3) i"""
    )
    assert found == pytest.approx(1 - 1 / np.sqrt(np.pi))


def test_a_joint_posterior_that_can_only_be_simulated(session):
    """The datum says nothing, so this is the least of 30 standard normals, plus a."""
    mean, low = session.row(
        f"""SELECT expected(x, ev), (support(x, ev)).lo FROM (
              SELECT min(g) AS x, and_agg(observe(normal(g, 1e6), 0)) AS ev
              FROM generate_series(1, 30) i, normal({A}, 1, 'g' || i) g) t"""
    )
    truth = -mean_of_largest(30)
    assert (mean, low) == (pytest.approx(truth, abs=5 * 1.12 / 100), -np.inf)


def mean_of_largest(count):
    return integrate.quad(
        lambda x: x * count * stats.norm.pdf(x) * special.ndtr(x) ** (count - 1), -9, 9
    )[0]


def test_joint_draws_and_names(module_db):
    evidence = f"observe(normal(named({A} + {B}, 'total'), 1), 1)"
    rows = module_db.rows(f"SELECT * FROM draws({evidence}, 50)")
    assert [row[:2] for row in rows[:4]] == [(1, "a"), (1, "b"), (1, "total"), (2, "a")]
    a, b, total = np.reshape([row[2] for row in rows], (50, 3)).T
    np.testing.assert_allclose(a + b, total, atol=1e-12)
    assert module_db.one(
        f"SELECT expected(variable({evidence}, 'total'), {evidence})"
    ) == pytest.approx(2 / 3)
    with module_db.raises("42704", 'no variable named "c"'):
        module_db.execute(f"SELECT variable({evidence}, 'c')")
    assert module_db.rows("SELECT * FROM summary(NULL)") == []
