"""Marginal likelihoods, Bayes factors and leave-one-out, against closed forms and quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

DATA = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
TWO_IN_TEN = "observe(binomial(10, beta(1, 1, 'p')), 2)"


def over(law, where="true"):
    return f"(SELECT and_agg(observe({law}, y)) FROM data WHERE {where})"


KNOWN_SCALE = over("normal(normal(0, 2, 'mu'), 1, 'y[' || id || ']')")
KNOWN_SCALE_LOG = stats.multivariate_normal(cov=4 + np.eye(10)).logpdf(DATA)
SCALE = "exp(flat('log_sigma'))"
NO_EFFECT = over(f"normal(0, {SCALE})")
EFFECT = over(f"normal(normal(0, 1, 'delta') * {SCALE}, {SCALE})")
# Five skewed rates that share nothing but a condition which always holds, so no exact route applies.
RATES = [f"gamma(2, 1, 'rate[{n}]')" for n in range(5)]
TIED = " & ".join(f"observe(poisson(({rate} ^ 2) ^ 0.5 + 0 * {RATES[0]}), 3)" for rate in RATES)
TIED_LOG = 5 * stats.nbinom.logpmf(3, 2, 0.5)


@pytest.fixture
def db(module_db):
    module_db.execute("RESET ALL; DROP TABLE IF EXISTS data")
    module_db.execute("SET search_path = public, provsql")
    module_db.execute("CREATE TABLE data (id int, y float8)")
    module_db.execute(
        "INSERT INTO data SELECT id, y FROM unnest(%s::float8[]) WITH ORDINALITY AS t(y, id)",
        [DATA.tolist()],
    )
    module_db.notices.clear()
    return module_db


def scale_free(covariance):
    """∫ N(y; 0, σ²·C) dσ/σ = Γ(n/2) / (2·(π·y'C⁻¹y)^(n/2)·√det C)."""
    square = DATA @ np.linalg.solve(covariance, DATA)
    volume = np.linalg.slogdet(covariance)[1] / 2
    return special.gammaln(5) - math.log(2) - 5 * math.log(math.pi * square) - volume


@pytest.mark.parametrize(
    ("method", "status"),
    [
        ("auto", "exact"),
        ("likelihood_weighting", "unbiased"),
        ("importance", "estimate"),
        ("smc", "estimate"),
        ("mh", "unavailable"),
        ("nuts", "unavailable"),
    ],
)
def test_two_in_ten_is_one_eleventh_by_every_estimator(db, method, status):
    db.execute(f"SET provsql.inference_method = {method}")
    value, error = db.row(
        f"SELECT log_evidence, std_error FROM compare_models(ARRAY['m'], ARRAY[{TWO_IN_TEN}])"
    )
    assert abs(value + math.log(11)) <= 4 * error + 1e-12 < 0.06
    assert db.one(f"SELECT evidence({TWO_IN_TEN})") == pytest.approx(math.exp(value), 1e-12)
    assert db.one(f"SELECT evidence_status FROM diagnostics({TWO_IN_TEN})") == status
    bridged, _, converged, error = db.row(f"SELECT * FROM bridge_sampling({TWO_IN_TEN})")
    assert converged
    assert abs(bridged + math.log(11)) < 4 * error < 0.02


def test_a_sampled_marginal_likelihood_is_refined_and_shown_in_diagnostics(db):
    exact, value, error = db.row(
        f"SELECT exact, log_evidence, log_evidence_se FROM diagnostics({TIED})"
    )
    assert not exact
    assert abs(value - TIED_LOG) < 4 * error <= 0.02
    assert db.one(f"SELECT log_evidence({TIED})") == value


def test_the_bridge_error_covers_the_truth_over_seeds(db):
    scores = []
    for seed in range(60):
        db.execute(f"SET provsql.monte_carlo_seed = {seed}")
        value, _, _, error = db.row(f"SELECT * FROM bridge_sampling({TIED}, 2000)")
        scores.append((value - TIED_LOG) / error)
    assert abs(np.mean(scores)) < 4 / math.sqrt(60)
    assert 0.7 < np.std(scores) < 1.35


@pytest.mark.parametrize("proposal", ["warp3", "full", "diagonal", "mixture"])
def test_the_bridge_sums_over_groups_and_constants(db, proposal):
    groups = over("normal(normal(0, 2, 'mu[' || id % 2 || ']'), 1)")
    truth = stats.norm.logpdf(1) + sum(
        stats.multivariate_normal(cov=4 + np.eye(5)).logpdf(DATA[start::2]) for start in (0, 1)
    )
    value, _, converged, error = db.row(
        f"SELECT * FROM bridge_sampling({groups} & observe(normal(0, 1), 1), proposal => '{proposal}')"
    )
    assert converged
    assert abs(value - truth) < 4 * error < 0.02


def test_the_bridge_says_when_it_has_not_converged(db):
    row = db.row(f"SELECT iterations, converged FROM bridge_sampling({TIED}, 1000, 1, 1e-12)")
    assert row == (1, False)


def test_two_estimators_agree(db):
    smc, smc_error, bridge, bridge_error, difference, agree = db.row(
        f"SELECT * FROM check_evidence({TIED})"
    )
    assert abs(smc - TIED_LOG) < 4 * smc_error < 0.2
    assert abs(bridge - TIED_LOG) < 4 * bridge_error < 0.03
    assert (difference, agree) == (pytest.approx(smc - bridge), True)


def test_bayes_factors_and_model_probabilities(db):
    null, null_log = over("normal(0, 1)"), stats.norm.logpdf(DATA).sum()
    factor = KNOWN_SCALE_LOG - null_log
    row = db.row(
        f"SELECT log_bayes_factor({KNOWN_SCALE}, {null}), bayes_factor({null}, {KNOWN_SCALE})"
    )
    assert row == pytest.approx((factor, math.exp(-factor)), 1e-10)
    rows = db.rows(
        f"SELECT * FROM compare_models(ARRAY['mu', 'null'], ARRAY[{KNOWN_SCALE}, {null}])"
    )
    assert rows == [
        ("mu", pytest.approx(KNOWN_SCALE_LOG), 0, pytest.approx(special.expit(factor))),
        ("null", pytest.approx(null_log), 0, pytest.approx(special.expit(-factor))),
    ]
    with db.raises("22003", "log_bayes_factor"):
        db.one(f"SELECT bayes_factor({null}, {over('normal(0, 0.01)')})")


def test_a_shared_named_improper_prior_cancels(db):
    truth = scale_free(1 + np.eye(10)) - scale_free(np.eye(10))
    assert db.one(f"SELECT log_bayes_factor({EFFECT}, {NO_EFFECT})") == pytest.approx(
        truth, abs=1e-5
    )
    for function in ("log_evidence", "evidence"):
        with db.raises("22023", '"log_sigma" has an improper'):
            db.one(f"SELECT {function}({EFFECT})")
    row = db.row(f"SELECT log_evidence, evidence_status FROM diagnostics({EFFECT})")
    assert row == (None, "unavailable")
    value = db.one(f"SELECT log_marginal FROM bridge_sampling({NO_EFFECT})")
    assert value == pytest.approx(scale_free(np.eye(10)), abs=0.01)
    assert "taken as 1" in db.notices[-1]


@pytest.mark.parametrize(
    "other",
    [
        over("normal(0, exp(flat('another')))"),
        over("normal(0, exp(flat(-5, 'log_sigma')))"),
        over("normal(0, 1)"),
        over(f"normal(flat('mu'), {SCALE})"),
    ],
)
def test_any_other_improper_prior_is_refused(db, other):
    with db.raises("22023", "improper"):
        db.one(f"SELECT log_bayes_factor({NO_EFFECT}, {other})")
    with db.raises("22023", "improper"):
        db.one(f"SELECT * FROM compare_models(ARRAY['a', 'b'], ARRAY[{other}, {NO_EFFECT}])")


def test_a_posterior_as_prior_gives_the_predictive_density_even_from_a_flat_start(db):
    posterior = f"flat('mu') | {over('''normal(flat('mu'), 1)''')}"
    new = f"observe(normal({posterior}, 1), 3)"
    truth = stats.norm.logpdf(3, DATA.mean(), math.sqrt(1.1))
    assert db.one(f"SELECT log_evidence({new})") == pytest.approx(truth, abs=1e-6)
    assert db.one(f"SELECT log_evidence(fit({new}))") == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "importance", "mh"])
def test_loo_matches_leaving_each_row_out(db, method):
    db.execute(f"SET provsql.inference_method = {method}")
    truth = stats.norm.logpdf(DATA, (DATA.sum() - DATA) / 9.25, math.sqrt(1 + 1 / 9.25))
    rows = db.rows(f"SELECT name, datum, elpd_loo FROM loo_pointwise({KNOWN_SCALE})")
    assert [row[:2] for row in rows] == [(f"y[{n + 1}]", y) for n, y in enumerate(DATA)]
    # The weights of the outlier have a log sd near 1, so its error is √((e − 1) / 4000) = 0.02.
    assert [row[2] for row in rows] == pytest.approx(truth, abs=0.08)
    elpd, error, _, count, shape, unreliable = db.row(f"SELECT * FROM loo({KNOWN_SCALE})")
    assert (elpd, error) == pytest.approx((truth.sum(), math.sqrt(10 * truth.var())), abs=0.1)
    assert (count, unreliable) == (10, 0)
    assert shape < 0.7


def test_loo_counts_a_censored_row_and_no_constraint(db):
    rate = "gamma(20, 20, 'rate')"
    evidence = f"observe(exponential({rate}), 1) & (exponential({rate}) > 2) & ({rate} < 9)"

    def predictive(held_out, kept):
        def mean(function):
            return integrate.quad(lambda r: stats.gamma.pdf(r, 20, scale=0.05) * function(r), 0, 9)[
                0
            ]

        return math.log(mean(lambda r: held_out(r) * kept(r)) / mean(kept))

    seen, censored = (lambda r: r * math.exp(-r)), (lambda r: math.exp(-2 * r))
    rows = db.rows(f"SELECT datum, elpd_loo FROM loo_pointwise({evidence}) ORDER BY 1")
    truth = [(1, predictive(seen, censored)), (2, predictive(censored, seen))]
    assert np.array(rows) == pytest.approx(np.array(truth), abs=0.03)


def test_loo_warns_of_an_observation_that_decides_its_own_variable(db):
    alone = over("normal(normal(0, 30, 'theta[' || id || ']'), 1)")
    elpd, shape = db.row(f"SELECT elpd_loo, pareto_k FROM loo({alone})")
    assert elpd == pytest.approx(stats.norm.logpdf(DATA, 0, math.sqrt(901)).sum(), 1e-9)
    assert shape == -math.inf
    alone = over("logistic(normal(0, 30, 'theta[' || id || ']'), 1)")
    assert db.one(f"SELECT unreliable FROM loo({alone})") > 5
    assert "Pareto k is too high" in db.notices[-1]


@pytest.mark.parametrize(
    ("call", "state", "message"),
    [
        (f"bridge_sampling({TWO_IN_TEN}, 0)", "22023", "n_proposal"),
        (f"bridge_sampling({TWO_IN_TEN}, 10000000000)", "54000", "n_proposal"),
        (f"bridge_sampling({TWO_IN_TEN}, 100, 0)", "22023", "max_iter"),
        (f"bridge_sampling({TWO_IN_TEN}, 100, 10, 'NaN')", "22023", "tolerance"),
        (f"bridge_sampling({TWO_IN_TEN}, proposal => 'wide')", "22023", "warp3"),
        (f"compare_models(ARRAY['a', 'b'], ARRAY[{TWO_IN_TEN}])", "22023", "same length"),
        ("compare_models('{}', '{}')", "22023", "empty"),
        ("loo(NULL)", "22023", "no observation"),
        ("check_evidence(observe(poisson(gamma(1, 1)), -1))", "22000", "probability zero"),
    ],
)
def test_bad_arguments_are_named(db, call, state, message):
    with db.raises(state, message):
        db.rows(f"SELECT * FROM {call}")


def test_no_samples_forbids_the_estimators(db):
    db.execute("SET provsql.rv_mc_samples = 0")
    for function in ("bridge_sampling", "check_evidence", "loo"):
        with db.raises("22000", "rv_mc_samples is 0"):
            db.one(f"SELECT {function}({TWO_IN_TEN})")


def test_a_posterior_with_many_peaks(db):
    """Each variable is seen through its square, so the posterior has 16 peaks."""
    squares = [f"normal(0.3, 2, 'x[{n}]') ^ 2" for n in range(4)]
    event = " & ".join(f"observe(normal({each} + 0 * {squares[0]}, 1), 6)" for each in squares)
    one = integrate.quad(lambda x: stats.norm.pdf(x, 0.3, 2) * stats.norm.pdf(6, x * x), -6, 6)[0]
    assert db.one(f"SELECT log_evidence({event})") == pytest.approx(4 * math.log(one), abs=0.05)


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        ("observe(categorical(dirichlet(ARRAY[1, 2, 3]), ARRAY[1, 2, 3]), 1, 4)", -math.log(126)),
        # Half of this posterior lies below the smallest double.
        ("observe(poisson(gamma(0.001, 0.001)), 0)", 0.001 * math.log(0.001 / 1.001)),
    ],
)
def test_the_bridge_where_a_closed_form_gives_no_usable_draws(db, event, truth):
    value, _, converged, error = db.row(f"SELECT * FROM bridge_sampling({event})")
    assert converged
    assert abs(value - truth) < 4 * error < 0.03


def test_the_evidence_of_a_comparison_is_its_probability(db):
    db.execute("SET provsql.rv_mc_samples = 0")
    found = db.one("SELECT log_evidence(normal(0, 3) + normal(0, 4) > 200)")
    assert found == pytest.approx(stats.norm.logsf(40), 1e-10)


@pytest.mark.parametrize("groups", [3, 500])
def test_many_conjugate_groups_are_checked_by_a_few(db, groups):
    """Each group has one success and one failure under a uniform prior."""
    evidence = f"""(SELECT and_agg(observe(bernoulli(beta(1, 1, 'p[' || id / 2 || ']')), id % 2))
                    FROM generate_series(0, {2 * groups - 1}) id)"""
    smc, smc_error, bridge, bridge_error, _, agree = db.row(
        f"SELECT * FROM check_evidence({evidence})"
    )
    assert abs(smc + groups * math.log(6)) < 4 * smc_error < 0.15
    assert abs(bridge + groups * math.log(6)) < 4 * bridge_error < 0.02
    assert agree
