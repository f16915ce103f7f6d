"""Exact posteriors, with sampling forbidden. The truth is numerical integration with SciPy."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats


@pytest.fixture
def exact(module_db):
    module_db.execute("RESET provsql.inference_method; SET provsql.rv_mc_samples = 0")
    return module_db


def posterior(db, prior, likelihood, data, exposures=None):
    """Mean, variance and log evidence, where `likelihood` may use theta and the exposure w."""
    return db.row(
        f"""WITH m AS (SELECT {prior} AS theta),
                 e AS (SELECT and_agg(observe({likelihood}, x)) AS ev
                       FROM m, unnest(%s::float8[], %s::float8[]) t(x, w))
            SELECT expected(theta, ev), variance(theta, ev), log_evidence(ev) FROM m, e""",
        [list(map(float, data)), exposures or [1.0] * len(data)],
    )


def integrated(prior, log_likelihood, low=None):
    low, high = low or prior.support()[0], prior.support()[1]

    def moment(weight):
        def integrand(t):
            return weight(t) * math.exp(prior.logpdf(t) + log_likelihood(t).sum())

        return integrate.quad(integrand, low, high, epsabs=0, epsrel=1e-12, limit=200)[0]

    total = moment(lambda t: 1)
    mean = moment(lambda t: t) / total
    return mean, moment(lambda t: (t - mean) ** 2) / total, math.log(total)


REALS, COUNTS, W = np.array([1.2, 2.5, 1.9]), np.array([2, 1, 4]), np.array([0.5, 2, 3])
NORMAL, GAMMA, BETA = stats.norm(1, 2), stats.gamma(3, scale=1 / 2), stats.beta(2, 3)
PRIORS = {
    "normal(1, 2)": NORMAL,
    "gamma(3, 2)": GAMMA,
    "erlang(3, 2)": GAMMA,
    "exponential(2)": stats.expon(scale=1 / 2),
    "chi_squared(4)": stats.chi2(4),
    "beta(2, 3)": BETA,
    "uniform(0, 1)": stats.uniform(),
    "inverse_gamma(4, 2)": stats.invgamma(4, scale=2),
    "truncated(normal(1, 2), 2, NULL)": stats.truncnorm(0.5, np.inf, 1, 2),
}
RULES = [
    ("normal(1, 2)", "normal(theta, 0.7)", REALS, lambda x, t: stats.norm.logpdf(x, t, 0.7)),
    ("normal(1, 2)", "normal(w * theta - 1, w)", REALS, lambda x, t: stats.norm.logpdf(x, W * t - 1, W)),
    ("normal(1, 2)", "normal((3 - theta) / w, 1)", REALS, lambda x, t: stats.norm.logpdf(x, (3 - t) / W)),
    ("normal(1, 2)", "theta - w * normal(0, 1)", REALS, lambda x, t: stats.norm.logpdf(x, t, W)),
    ("normal(1, 2)", "lognormal(theta, 0.5)", REALS, lambda x, t: stats.norm.logpdf(np.log(x), t, 0.5) - np.log(x)),
    ("truncated(normal(1, 2), 2, NULL)", "normal(theta, 1)", REALS, lambda x, t: stats.norm.logpdf(x, t)),
    ("gamma(3, 2)", "poisson(theta * w)", COUNTS, lambda x, t: stats.poisson.logpmf(x, t * W)),
    ("exponential(2)", "poisson(theta)", COUNTS, lambda x, t: stats.poisson.logpmf(x, t)),
    ("chi_squared(4)", "exponential(theta)", REALS, lambda x, t: stats.expon.logpdf(x, scale=1 / t)),
    ("erlang(3, 2)", "gamma(2.5, theta)", REALS, lambda x, t: stats.gamma.logpdf(x, 2.5, scale=1 / t)),
    ("gamma(3, 2)", "erlang(2, theta)", REALS, lambda x, t: stats.gamma.logpdf(x, 2, scale=1 / t)),
    ("gamma(3, 2)", "pareto(1, theta)", REALS, lambda x, t: stats.pareto.logpdf(x, t)),
    ("gamma(3, 2)", "normal(2, 1 / sqrt(theta))", REALS, lambda x, t: stats.norm.logpdf(x, 2, t**-0.5)),
    ("gamma(3, 2)", "normal(2, (w * theta) ^ (-0.5))", REALS, lambda x, t: stats.norm.logpdf(x, 2, (W * t) ** -0.5)),
    ("inverse_gamma(4, 2)", "normal(2, sqrt(theta))", REALS, lambda x, t: stats.norm.logpdf(x, 2, t**0.5)),
    ("beta(2, 3)", "bernoulli(theta)", [1, 0, 1], lambda x, t: stats.bernoulli.logpmf(x, t)),
    ("uniform(0, 1)", "binomial(5, 1 - theta)", COUNTS, lambda x, t: stats.binom.logpmf(x, 5, 1 - t)),
    ("beta(2, 3)", "geometric(theta)", COUNTS, lambda x, t: stats.geom.logpmf(x, t)),
    ("beta(2, 3)", "negative_binomial(3, theta)", COUNTS, lambda x, t: stats.nbinom.logpmf(x, 3, t)),
]  # fmt: skip


@pytest.mark.parametrize(("prior", "likelihood", "data", "log_density"), RULES)
def test_rule(exact, prior, likelihood, data, log_density):
    truth = integrated(PRIORS[prior], lambda t: log_density(data, t))
    assert posterior(exact, prior, likelihood, data, W.tolist()) == pytest.approx(truth, rel=1e-10)


def test_pareto_prior_on_a_uniform_bound(exact):
    truth = integrated(stats.pareto(3), lambda t: stats.uniform.logpdf(REALS, 0, t), low=2.5)
    assert posterior(exact, "pareto(1, 3)", "uniform(0, theta)", REALS) == pytest.approx(
        truth, 1e-10
    )


def test_first_example(exact):
    mean = exact.one(
        """WITH m AS (SELECT normal(0, 10) AS mu)
           SELECT expected(mu, (SELECT and_agg(observe(normal(mu, 1), x))
                                FROM (VALUES (8.0), (10.0), (12.0)) t(x))) FROM m"""
    )
    assert mean == pytest.approx(30 / 3.01, rel=1e-14)


def test_data_far_from_zero(exact):
    data = 1e9 + np.random.default_rng(1).normal(size=3000)
    with mpmath.workdps(50):
        shifted = [mpmath.mpf(x) - 10**9 for x in data]
        precision = len(data) + mpmath.mpf(1) / 100
        centre = sum(shifted) / precision
        squares = sum(x * x for x in shifted) - precision * centre**2
        log = -(len(data) * mpmath.log(2 * mpmath.pi) + mpmath.log(100 * precision) + squares) / 2
        truth = float(centre + 10**9), float(1 / precision), float(log)
    assert posterior(exact, "normal(1e9, 10)", "normal(theta, 1)", data) == pytest.approx(
        truth, 1e-12
    )


def test_likelihoods_compose_in_any_order_beside_unrelated_factors(exact):
    factors = [
        "observe(poisson(r), 3)",
        "gate_one()",
        "observe(exponential(r), 0.5)",
        "(exponential(r) > 2)",
        "(normal(0, 1) > 1)",
    ]
    for order in (factors, factors[::-1]):
        ev = " & ".join(order)
        mean, log = exact.row(f"SELECT expected(r, {ev}), log_evidence({ev}) FROM gamma(2, 1) r")
        assert mean == pytest.approx(6 / 4.5, rel=1e-12)
        assert log == pytest.approx(math.log(120 / 6 / 4.5**6 * stats.norm.sf(1)), rel=1e-12)


def test_many_independent_latents_in_one_evidence(exact):
    ev = """(SELECT and_agg(observe(bernoulli(beta(1, 1 + g, 'p[' || g || ']')), i < 3 * g))
             FROM generate_series(1, 3) g, generate_series(0, 9) i)"""
    means = exact.rows(f"SELECT name, mean FROM summary({ev})")
    assert dict(means) == pytest.approx({f"p[{g}]": (1 + 3 * g) / (12 + g) for g in (1, 2, 3)})
    parts = exact.rows(f"SELECT exact, latents, observations FROM diagnostics({ev})")
    assert parts == [(True, 1, 10)] * 3


def test_null_rows_are_skipped_and_counted(exact):
    data, rate = "ARRAY[2, 5, 2, NULL, 6, 3]", "gamma(0.1, 0.001, 'rate')"
    for ev in (
        f"(SELECT and_agg(observe(poisson({rate}), x)) FROM unnest({data}) x)",
        f"observe_all(poisson({rate}), {data})",
    ):
        assert exact.one(f"SELECT expected({rate}, {ev})") == pytest.approx(18.1 / 5.001, rel=1e-13)
        assert exact.row(f"SELECT observations, skipped FROM diagnostics({ev})") == (5, 1)


def test_a_weight_is_a_power_of_the_likelihood(exact):
    p = "beta(1, 1, 'p')"
    ev = f"""(SELECT and_agg(observe(bernoulli({p}), x, w))
              FROM (VALUES (1, 2.5), (0, 4), (7, 0)) t(x, w))"""
    assert exact.one(f"SELECT expected({p}, {ev})") == pytest.approx(3.5 / 8.5, rel=1e-13)


def test_dirichlet_categorical(exact):
    shares = "dirichlet(ARRAY[1, 2, 3], 't[' || g || ']')"
    ev = f"""(SELECT and_agg(observe(categorical({shares}, ARRAY[10, 20, 30]), x))
              FROM (VALUES (1, 10), (1, 10), (1, 30), (2, 20)) t(g, x))"""
    means = dict(exact.rows(f"SELECT name, mean FROM summary({ev})"))
    counts = {"t[1]": (3, 2, 4), "t[2]": (1, 3, 3)}
    assert means == pytest.approx(
        {f"{t}[{k}]": a / sum(alpha) for t, alpha in counts.items() for k, a in enumerate(alpha, 1)}
    )
    truth = math.log(1 / 6 * 2 / 7 * 3 / 8 * 2 / 6)
    assert exact.one(f"SELECT log_evidence({ev})") == pytest.approx(truth, rel=1e-12)


def test_a_posterior_is_the_next_prior(exact):
    mean, log = exact.row(
        """WITH old AS (SELECT p | observe(binomial(10, p), 2) AS p FROM beta(1, 1) p),
                new AS (SELECT p, observe(bernoulli(p), true) AS ev FROM old)
           SELECT expected(p, ev), log_evidence(ev) FROM new"""
    )
    assert (mean, log) == pytest.approx((4 / 13, math.log(3 / 12)), rel=1e-12)


def test_a_stored_plate_answers_from_its_statistics(db, connect):
    db.execute(
        """CREATE TABLE kept AS SELECT and_agg(observe(poisson(gamma(1, 1, 'r')), i % 7)) AS ev
           FROM generate_series(1, 7000) i"""
    )
    db.execute("DELETE FROM provsql.gate WHERE kind = 'column'")
    mean = connect(db.dsn).one(
        "SELECT expected(r, ev & observe(poisson(r), 9)) FROM kept, gamma(1, 1, 'r') r"
    )
    assert mean == pytest.approx(21010 / 7002, rel=1e-13)


def test_forbidden_sampling_says_why(exact):
    with exact.raises("22000", r"rv_mc_samples is 0.*conjugate: "):
        exact.one(
            """SELECT expected(a, observe(student_t(3, a + b * c, s), 1) & observe(poisson(exp(a * b + c * s)), 2))
               FROM cauchy(0, 1) a, logistic(0, 1) b, logistic(0, 1) c, gamma(2, 1) s"""
        )


@settings(max_examples=25)
@given(st.sampled_from(RULES), st.integers(1, 3), st.integers(0, 1000))
def test_likelihood_weighting_estimates_what_the_rules_give(module_db, rule, rows, seed):
    prior, likelihood, data, _ = rule
    ev = f"""(SELECT and_agg(observe({likelihood}, x)) FROM {prior[:-1]}, 'theta') theta,
              unnest(ARRAY{list(map(float, data[:rows]))}, ARRAY{W[:rows].tolist()}) t(x, w))"""
    sql = f"""SELECT s.mean, s.sd, d.log_evidence, d.log_evidence_se, d.ess, d.method
              FROM {ev} e(ev), summary(ev) s, diagnostics(ev) d"""
    module_db.execute("SET provsql.inference_method = exact")
    mean, sd, log, *_ = module_db.row(sql)
    module_db.execute(
        f"""SET provsql.inference_method = likelihood_weighting; SET provsql.rv_mc_samples = 40000;
            SET provsql.monte_carlo_seed = {seed}"""
    )
    estimate, _, log_estimate, error, ess, method = module_db.row(sql)
    assert method == "likelihood_weighting"
    assert abs(estimate - mean) < 4.5 * sd / math.sqrt(ess)
    assert abs(log_estimate - log) < 4.5 * error < 0.2


def test_a_posterior_updated_many_times_stays_small(exact):
    mean, length = exact.row(
        """WITH RECURSIVE t(n, p) AS (
             SELECT 0, beta(1, 1) UNION ALL SELECT n + 1, p | observe(bernoulli(p), n % 4 = 0) FROM t WHERE n < 400)
           SELECT expected(p), length(p::text) FROM t WHERE n = 400"""
    )
    assert mean == pytest.approx(101 / 402, rel=1e-12)
    assert length < 10_000


def test_each_group_has_its_own_bounds(db):
    """Group g has the data g and g, so its posterior is normal(2g/3, 1/√3), cut to [1, 2 + g]."""
    mean = "normal(0, 1, 'm[' || g || ']')"
    rows = db.rows(
        f"""SELECT mean, method FROM summary((
              SELECT and_agg(observe(normal({mean}, 1), g) & ({mean} > j - 1) & ({mean} < j + 1 + g))
              FROM generate_series(1, 5) g, generate_series(1, 2) j)) ORDER BY name"""
    )
    centres, spread = 2 * np.arange(1, 6) / 3, 3**-0.5
    ends = (1 - centres) / spread, (np.arange(3, 8) - centres) / spread
    assert [row[0] for row in rows] == pytest.approx(stats.truncnorm.mean(*ends, centres, spread))
    assert {row[1] for row in rows} == {"conjugate"}
    with db.raises("22000", "impossible"):
        db.rows(
            f"""SELECT * FROM summary((
                  SELECT and_agg(observe(normal({mean}, 1), g) & ({mean} > g) & ({mean} < 3))
                  FROM generate_series(1, 5) g))"""
        )
