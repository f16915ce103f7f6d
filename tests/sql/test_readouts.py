"""The readouts as SQL sees them: spellings, NULLs, limits, and answers from draws."""

import csv
import json
from math import exp, inf, log, pi, sqrt

import numpy as np
import psycopg
import pytest
from scipy import stats

X = "normal(0, 1, 'x')"
Y = "normal(0, 1, 'y')"
POSITIVE = f"({X} > 0)"
# No rule gives the law of a sum of this many different variables.
MESSY = " + ".join(f"beta({k}, {k}, 'b{k}')" for k in range(1, 9))
MESSY_SD = sqrt(sum(1 / (8 * k + 4) for k in range(1, 9)))


@pytest.fixture
def exact(module_db):
    module_db.execute("SET provsql.rv_mc_samples = 0")
    yield module_db
    module_db.execute("RESET provsql.rv_mc_samples")


@pytest.mark.parametrize(
    ("call", "truth"),
    [
        ("log_probability(normal(0, 1) > 40)", -804.6084420138),
        (f"probability({X} > 8.1, {X} > 8)", stats.norm.sf(8.1) / stats.norm.sf(8)),
        (f"probability(({X} > 8.1) | ({X} > 8))", stats.norm.sf(8.1) / stats.norm.sf(8)),
        ("expected(truncated(normal(1.1, 0.005), -1, 1))", 0.9997512346574),
        (
            "(SELECT expected(x | ((x >= -1) & (x <= 1))) FROM normal(1.1, 0.005) x)",
            0.9997512346574,
        ),
        (
            "(SELECT probability((x > 0.4) & (x < 0.6)) FROM beta(0.001, 0.001) x)",
            stats.beta.cdf(0.6, 0.001, 0.001) - stats.beta.cdf(0.4, 0.001, 0.001),
        ),
        (f"expected({POSITIVE})", 0.5),
        (f"variance({POSITIVE})", 0.25),
        (f"cdf({X} > 1, 0)", stats.norm.cdf(1)),
        (f"quantile({X} > -1, 0.5)", 1),
        ("expected(true)", 1),
        ("expected(2.5) + variance(as_random(2.5)) + quantile(1, 0.3) + cdf(1, 1)", 4.5),
        ("stddev(2 * uniform(0, 1))", 1 / sqrt(3)),
        ("moment(exponential(2) + 0, 3)", 6 / 8),
        ("central_moment(exponential(2), 3)", 2 / 8),
        ("rv_moment(exponential(2), 2, true) + rv_moment(exponential(2), 2, false)", 3 / 4),
        (f"rv_moment({X}::uuid, 1, false, {POSITIVE}::uuid)", sqrt(2 / pi)),
        ("stddev(normal(0, 1e200))", 1e200),
        ("cdf(poisson(3), 2)", stats.poisson.cdf(2, 3)),
        (f"covariance({X}, {X} + {Y})", 1),
        (f"correlation({X}, {POSITIVE})", sqrt(2 / pi)),
        (f"probability_evaluate({POSITIVE})", 0.5),
        (f"probability({POSITIVE}, NULL)", 0.5),
        (f"probability_evaluate({POSITIVE}::uuid, 'monte-carlo', '10000')", 0.5),
        (f"probability({POSITIVE}, 'independent')", 0.5),
        (f"(hdi({X}, NULL)).hi", stats.norm.ppf(0.975)),
        (f"(hdi({X}, {POSITIVE})).hi", stats.norm.ppf(0.975)),
        (f"(hdi({X}, ev => {POSITIVE})).hi", stats.norm.ppf(0.975)),
        (f"(hdi({X}, 0.5, {POSITIVE}::uuid)).hi", stats.norm.ppf(0.75)),
        (f"(credible_interval({X}, 0.5)).lo", stats.norm.ppf(0.25)),
        (f"(credible_interval({X}, {POSITIVE}::uuid)).lo", stats.norm.ppf(0.5125)),
        (f"(SELECT hi FROM support(1 - {X}, {POSITIVE}))", 1),
        ("entropy(normal(0, 2))", stats.norm.entropy(0, 2)),
        (f"kl({X} | {POSITIVE}, {X})", log(2)),
        (f"kl({X} | ({X} > 1), {X} | {POSITIVE})", -log(2 * stats.norm.sf(1))),
        (f"mutual_information({X}, {X} + {Y})", log(2) / 2),
        ("expected(pareto(1, 1) + 1)", inf),
        ("expected(gmm(ARRAY[0.25, 0.75], ARRAY[0, 4], ARRAY[1, 2]))", 3),
        ("quantile(2 * empirical_samples(ARRAY[1, 2, 3, 4]), 0.5)", 4),
        ("cdf(empirical_cdf(ARRAY[0, 1], ARRAY[0.2, 1]), 0.5)", 0.6),
        (
            """(SELECT expected(covar_samp(x, x))
                FROM (SELECT normal(0, 3) AS x FROM generate_series(1, 50) OFFSET 0) t)""",
            9,
        ),
        (f"(SELECT probability(or_agg({X} > i)) FROM generate_series(1, 100) i)", stats.norm.sf(1)),
        (
            f"(SELECT probability(and_agg({X} < i)) FROM generate_series(1, 100) i)",
            stats.norm.cdf(1),
        ),
        (
            """(SELECT variance(sum(if_then_else(uniform(0, 40, 'u') > i, 1, 0)))
                FROM generate_series(1, 40) i)""",
            (40**2 - 1) / 12,
        ),
        ("covariance(uniform(0, 2), bernoulli(0.4, 'k'), bernoulli(0.4, 'k') <> 1)", 0),
        ("expected(provsql.greatest(bernoulli(0.5), bernoulli(0.5) * uniform(0, 1)))", 5 / 8),
        ("(SELECT expected(max(uniform(0, 1))) FROM generate_series(1, 3))", 0.75),
        ("(SELECT variance(avg(normal(i, 2))) FROM generate_series(1, 100) i)", 0.04),
        ("(SELECT probability(avg(bernoulli(0.5)) = 0.3) FROM generate_series(1, 10))", 120 / 1024),
        (
            "(SELECT probability(sum(bernoulli(1.0 / i)) = 1) FROM generate_series(1, 300) i)",
            1 / 300,
        ),
    ],
)
def test_exact_answers(exact, call, truth):
    assert exact.one(f"SELECT {call}") == pytest.approx(truth, rel=1e-10)


def test_null_targets(module_db):
    for name in (
        "expected",
        "variance",
        "stddev",
        "entropy",
        "plot",
        "posterior",
        "hdi",
        "support",
    ):
        assert module_db.one(f"SELECT {name}(NULL::random_variable)") is None
    for call in (
        *("probability(NULL)", "log_probability(NULL::event)", "rv_histogram(NULL)"),
        *(f"quantile({X}, NULL)", f"moment({X}, NULL)", f"cdf({X}, NULL)", f"kl({X}, NULL)"),
        *(f"covariance(NULL, {X})", "probability_best(NULL)", f"correlation({X}, 1)"),
    ):
        assert module_db.one(f"SELECT {call}") is None
    assert module_db.rows("SELECT * FROM rv_sample(NULL, 5)") == []
    assert len(module_db.rows(f"SELECT * FROM rv_sample({X}, 5, NULL)")) == 5
    assert module_db.one(f"SELECT rv_histogram({X}, NULL) = rv_histogram({X}, 30, NULL)")


def test_untyped_parameters(exact):
    x, positive, token = exact.row(f"SELECT {X}, {POSITIVE}, {POSITIVE}::uuid::text")
    for evidence in (positive, token):
        assert exact.one("SELECT expected(%s, %s)", (x, evidence)) == pytest.approx(sqrt(2 / pi))
        assert exact.one("SELECT probability(%s, %s)", (positive, evidence)) == 1
        assert exact.one("SELECT (hdi(%s, %s)).lo", (x, evidence)) == 0
    assert exact.one("SELECT (hdi(%s, %s)).hi", (x, "0.5")) == pytest.approx(stats.norm.ppf(0.75))
    assert len(exact.one("SELECT rv_histogram(%s, %s)", (x, "4"))) == 4


def test_sql_aggregates_keep_their_meaning(module_db):
    row = module_db.row("SELECT variance(i), stddev(i::float8) FROM generate_series(1, 3) i")
    assert row == (1, 1)


@pytest.mark.parametrize(
    ("call", "state", "pattern"),
    [
        (f"quantile({X}, 1.5)", "22023", "quantile: the argument p"),
        (f"quantile({X}, 'NaN')", "22023", "argument p"),
        (f"cdf({X}, 'NaN')", "22023", "argument value"),
        (f"moment({X}, -1)", "22023", "argument k"),
        (f"moment({X}, 1001)", "54000", "at most 1000"),
        (f"hdi({X}, 0)", "22023", "argument mass"),
        (f"hdi({X}, 'wide')", "22023", "argument mass"),
        (f"rv_sample({X}, -1)", "22023", "argument n"),
        (f"rv_sample({X}, 2000000000)", "54000", "limit of 10,000,000"),
        (f"rv_histogram({X}, 0)", "22023", "argument bins"),
        (f"rv_histogram({X}, 2000000000)", "54000", "at most 100,000"),
        (f"rv_analytical_curves({X}, 1)", "22023", "argument samples"),
        (f"probability({X})", "22023", "must be of type event"),
        (f"probability(observe({X}, 1))", "0A000", "density"),
        (f"expected(observe({X}, 1))", "0A000", "density"),
        (f"probability({POSITIVE}, 'guess')", "22023", "not a known method"),
        (f"probability({POSITIVE}, 'monte-carlo', 'many')", "22023", "number of samples"),
        ("probability_best(ARRAY[]::random_variable[])", "22023", "empty"),
        (f"expected_loss(ARRAY[{X}, NULL])", "22023", "NULL"),
        ("expected_loss(ARRAY[cauchy(0, 1), 0])", "22000", "no finite mean"),
        (f"expected(normal(0, {X}))", "22023", "outside the family's domain"),
        (f"quantile(ln({X}), 0.5)", "22023", "argument of ln"),
        ("support(ln(uniform(-2, -1)))", "22023", "argument of ln"),
        (f"quantile({MESSY}, 1e-9)", "22000", "beyond the draws"),
        ("expected(flat())", "22023", "improper"),
        ("expected(1 / poisson(2))", "22023", "division by zero"),
        (f"entropy(provsql.greatest({X}, 0))", "0A000", "atoms and a density"),
        (f"expected(1 / ({MESSY} - 4))", "22000", "heavy a tail"),
        (f"probability({MESSY} > 7.9)", "22000", "no draw satisfies"),
        (f"probability({MESSY} < 7.9)", "22000", "too close to 1"),
    ],
)
def test_errors(module_db, call, state, pattern):
    with module_db.raises(state, pattern):
        module_db.execute(f"SELECT {call}")


def test_forbidding_sampling(exact):
    with exact.raises("22000", "rv_mc_samples is 0.*too many terms"):
        exact.execute(f"SELECT probability({MESSY} > 4)")
    asked = exact.one(f"SELECT probability({MESSY} > 4, 'monte-carlo', '10000')")
    assert asked == pytest.approx(0.5, abs=0.025)
    assert exact.one(f"SELECT probability({MESSY} > 8)") == 0
    assert exact.one(f"SELECT probability({MESSY} = 4)") == 0


def test_answers_from_draws(module_db):
    """The sum is symmetric about 4, and nearly normal."""
    low, high, median, below, entropy, rare = module_db.row(
        f"""SELECT (hdi(x)).*, quantile(x, 0.5), cdf(x, quantile(x, 0.3)), entropy(x),
                   probability(x > 6) FROM (SELECT {MESSY} AS x) t"""
    )
    assert (low, high) == pytest.approx(4 + MESSY_SD * np.array([-1.96, 1.96]), abs=0.08)
    assert median == pytest.approx(4, abs=5 * 1.26 * MESSY_SD / 100)
    assert below == pytest.approx(0.3, abs=1e-9)
    assert entropy == pytest.approx(stats.norm.entropy(0, MESSY_SD), abs=0.035)
    assert 1e-6 < rare < stats.norm.sf(2 / MESSY_SD) * 1.5
    shifted, noise = module_db.row(
        f"""SELECT kl(x, normal(4.5, {MESSY_SD})), mutual_information(x, normal(x, {MESSY_SD}))
            FROM (SELECT {MESSY} AS x) t"""
    )
    assert shifted == pytest.approx(0.125 / MESSY_SD**2, abs=0.05)
    assert noise == pytest.approx(log(2) / 2, abs=0.04)


@pytest.mark.parametrize(
    ("call", "law", "transform"),
    [
        (f"{X}, 2000, {X} > 8", stats.truncnorm(8, inf), np.asarray),
        (f"{X}, 2000, abs({X}) > 40", stats.truncnorm(40, inf), np.abs),
        (
            f"mixture(0.5, {X}, -1, 'm'), 2000, mixture(0.5, {X}, -1, 'm') > 40",
            stats.truncnorm(40, inf),
            np.asarray,
        ),
        (f"{X}, 2000, {X} > {Y}", stats.skewnorm(1), np.asarray),
        (
            "truncated(normal(1.1, 0.005), -1, 1), 2000",
            stats.truncnorm(-420, -20, 1.1, 0.005),
            np.asarray,
        ),
        (
            "(SELECT sum(exponential(1)) FROM generate_series(1, 50)), 2000",
            stats.gamma(50),
            np.asarray,
        ),
    ],
)
def test_draws_follow_their_law(exact, call, law, transform):
    exact.execute("SET provsql.monte_carlo_seed = 5")
    values = transform(exact.one(f"SELECT array_agg(v) FROM rv_sample({call}) v"))
    exact.execute("RESET provsql.monte_carlo_seed")
    assert len(set(values)) == 2000
    assert law.support()[0] <= values.min() and values.max() <= law.support()[1]
    assert stats.kstest(values, law.cdf).pvalue > 1e-4


def test_draws_of_an_extreme_beta_are_numbers(module_db):
    query = "SELECT bool_and(v BETWEEN 0 AND 1) FROM rv_sample(beta(0.001, 0.001), 10000) v"
    assert module_db.one(query)


@pytest.mark.parametrize(
    ("target", "written"),
    [
        ("beta(1, 1, 'p'), observe(binomial(13, beta(1, 1, 'p')), 8)", "beta(9,6)#"),
        (
            "poisson(gamma(2, 1, 'r')), observe(poisson(gamma(2, 1, 'r')), 3)",
            "negative_binomial(5,",
        ),
        (f"normal({X}, 1) | observe({X}, 2)", "normal(2,1)#"),
        ("normal(1, 3) + normal(2, 4)", "normal(3,5)#"),
        ("exp(normal(1, 2))", "lognormal(1,2)#"),
        ("provsql.least(exponential(1), exponential(2))", "exponential(3)#"),
        (f"{X} - {X}", "0"),
        (POSITIVE, "bernoulli(0.5)#"),
        (f"{X} + uniform(0, 1)", None),
        (f"{X}, observe(poisson(exp({X})), 3)", None),
    ],
)
def test_closed_forms(module_db, target, written):
    found = module_db.one(f"SELECT posterior({target})::text")
    assert found is None if written is None else found.startswith(written)


def test_histograms_hold_probability(exact):
    bins = exact.one("SELECT rv_histogram(uniform(0, 1) + uniform(0, 1), 4)")
    assert [tuple(own[key] for key in ("bin_lo", "bin_hi", "count")) for own in bins] == [
        pytest.approx(row)
        for row in [(0, 0.5, 1 / 8), (0.5, 1, 3 / 8), (1, 1.5, 3 / 8), (1.5, 2, 1 / 8)]
    ]
    assert exact.one("SELECT rv_histogram(3)") == [{"bin_lo": 3, "bin_hi": 3, "count": 1}]
    bins = exact.one("SELECT rv_histogram(cauchy(0, 1))")
    assert len(bins) == 30 and sum(own["count"] for own in bins) == pytest.approx(1)
    assert max(own["count"] for own in bins) < 0.5


def test_curves_separate_atoms_from_the_density(exact):
    curves = exact.one("SELECT rv_analytical_curves(mixture(0.25, 1, exponential(1)), 20)")
    assert curves["stems"] == [{"x": 1, "p": pytest.approx(0.25)}]
    assert len(curves["pdf"]) == len(curves["cdf"]) == 20
    for density, below in zip(curves["pdf"], curves["cdf"], strict=True):
        x = density["x"]
        assert density["p"] == pytest.approx(0.75 * exp(-x))
        assert below["p"] == pytest.approx(0.75 * (1 - exp(-x)) + 0.25 * (x >= 1))
    assert exact.one("SELECT rv_analytical_curves(poisson(2))")["pdf"] == []


def test_a_difference_of_continuous_variables_can_have_an_atom(module_db):
    query = f"SELECT probability(provsql.greatest(x, normal(4, 1)) - x = 0) FROM (SELECT {MESSY} AS x) t"
    assert module_db.one(query) == pytest.approx(0.5, abs=0.025)


def test_curves_from_draws(module_db):
    curves = module_db.one(f"SELECT rv_analytical_curves(provsql.greatest({MESSY}, 4))")
    assert curves["stems"] == [{"x": 4, "p": pytest.approx(0.5, abs=0.025)}]
    xs, ps = np.transpose([(point["x"], point["p"]) for point in curves["pdf"]])
    assert np.trapezoid(ps, xs) == pytest.approx(1 - curves["stems"][0]["p"], abs=0.02)


def test_plots(module_db):
    assert [line.split() for line in module_db.one("SELECT plot(bernoulli(0.2))").splitlines()] == [
        ["0", "│" + "█" * 40, "80.0%"],
        ["1", "│" + "█" * 10, "20.0%"],
    ]
    lines = module_db.one("SELECT plot(uniform(0, 2))").splitlines()
    assert [lines[1].split()[place] for place in (0, 2, 4)] == ["0.1", "0.2", "5.0%"]
    for target in (MESSY, "normal(1e9, 1)", "cauchy(0, 1e-9)", "poisson(1000)"):
        lines = module_db.one(f"SELECT plot({target})").splitlines()
        assert 8 <= len(lines) <= 30 and max(map(len, lines)) < 90
        assert len({line.split("│")[0] for line in lines}) == len(lines)


def test_a_sum_over_groups_keeps_them_coupled(exact):
    """Each of 10 rates, of variance 2, has 2,000 counts of mean 2."""
    row = exact.row(
        """SELECT expected(total), variance(total), variance(total - total) FROM (
             SELECT sum(poisson(gamma(2, 1, 'rate[' || i % 10 || ']'))) AS total
             FROM generate_series(1, 20000) i) t"""
    )
    assert row == pytest.approx((40_000, 40_000 + 10 * 2 * 2000**2, 0))


@pytest.mark.parametrize(
    ("step", "steps", "mean", "variance"),
    [
        ("normal(x, 1)", 10_000, 1, 10_000),
        ("x + x * normal(0, 0.01)", 1200, 1, 1.0001**1200 - 1),
        ("poisson(x)", 2000, 1, 2000),
        ("(x + x) / 2", 200, 1, 0),
    ],
)
def test_long_chains(exact, step, steps, mean, variance):
    row = exact.row(
        f"""WITH RECURSIVE walk(i, x) AS (
              SELECT 0, as_random(1) UNION ALL SELECT i + 1, {step} FROM walk WHERE i < {steps})
            SELECT expected(x), variance(x) FROM walk WHERE i = {steps}"""
    )
    assert row == pytest.approx((mean, variance), rel=1e-9)


def test_an_ab_test(exact):
    found, best = exact.row(
        """SELECT probability(b > a, ev), probability_best(ARRAY[a, b], ev) FROM
             beta(1, 1, 'p[A]') a, beta(1, 1, 'p[B]') b,
             (SELECT and_agg(observe(binomial(1000, beta(1, 1, 'p[' || arm || ']')), wins)) AS ev
              FROM (VALUES ('A', 120), ('B', 145)) t(arm, wins)) e"""
    )
    assert (found, best[1]) == pytest.approx((0.9501969076,) * 2, abs=1e-10)


@pytest.mark.parametrize("outcome", ["retention_1", "retention_7"])
def test_cookie_cats(exact, reference, outcome):
    folder = reference / "classic" / "cookie_cats"
    truth = json.loads((folder / "reference.json").read_text())["models"][outcome]
    first, second = (
        f"(beta(1, 1, '{row['version']}') | observe(binomial({row['players']}, "
        f"beta(1, 1, '{row['version']}')), {row[outcome]}))"
        for row in csv.DictReader((folder / "data.csv").read_text().splitlines())
    )
    ahead, *moments = exact.row(
        f"""SELECT probability(d > 0), expected(d), stddev(d), (credible_interval(d, 0.9)).*
            FROM (SELECT {first} - {second} AS d) t"""
    )
    assert ahead == pytest.approx(truth["prob_gate_30_higher"], abs=1e-8)
    published = [truth["parameters"]["difference"][key] for key in ("mean", "sd", "q05", "q95")]
    assert moments == pytest.approx(published, abs=1e-8)


def test_long_work_can_be_cancelled(db):
    db.execute("CREATE TABLE t AS SELECT max(gamma(i, 1)) AS x FROM generate_series(1, 50000) i")
    db.execute("SET provsql.rv_mc_samples = 0; SET statement_timeout = 300")
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute("SELECT variance(x) FROM t")


def test_the_commonest_readout_imports_nothing_heavy(db):
    db.execute(f"SELECT expected({X}, observe(normal({X}, 1), 2))")
    db.execute(
        "CREATE FUNCTION loaded() RETURNS text[] LANGUAGE plpython3u AS "
        "'import sys; return list(sys.modules)'"
    )
    heavy = ("scipy", "numba", "provsql_py.readouts.rules", "provsql_py.readouts.laws")
    assert not [name for name in db.one("SELECT loaded()") if name.startswith(heavy)]
