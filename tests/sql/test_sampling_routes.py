"""The samplers through SQL: forced on posteriors with a closed form, and chosen automatically."""

import numpy as np
import pytest
from scipy import integrate, special, stats

METHODS = ["importance", "nuts", "smc", "mh"]
COLUMNS = "method, ess, rhat, pareto_k, divergences, log_evidence, log_evidence_se, reason"


@pytest.fixture
def session(module_db):
    module_db.execute("SET provsql.inference_method = 'auto'")
    module_db.notices.clear()
    return module_db


def diagnose(db, evidence, parameters=None):
    row = db.row(f"SELECT {COLUMNS} FROM diagnostics({evidence})", parameters)
    return dict(zip(COLUMNS.split(", "), row, strict=True))


def check(db, method, variable, evidence, mean, variance, log_evidence):
    db.execute(f"SET provsql.inference_method = '{method}'")
    report = diagnose(db, evidence)
    found = db.row(f"SELECT expected({variable}, {evidence}), variance({variable}, {evidence})")
    assert report["method"] == method
    assert report["ess"] >= 1000
    assert found[0] == pytest.approx(mean, abs=4 * np.sqrt(variance / report["ess"]))
    assert found[1] == pytest.approx(variance, rel=4 * np.sqrt(4 / report["ess"]))
    if method in ("importance", "smc"):
        error = report["log_evidence_se"]
        assert report["log_evidence"] == pytest.approx(log_evidence, abs=4 * error)
        assert error < 0.05
    else:
        assert report["rhat"] <= 1.01
    assert not db.notices


@pytest.mark.parametrize("method", METHODS)
def test_a_prior_that_lies_half_below_the_smallest_double(session, method):
    rate = "gamma(0.001, 0.001, 'rate')"
    evidence = stats.nbinom.logpmf(3, 0.001, 0.001 / 1.001)
    observed = f"observe(poisson({rate}, 'y'), 3)"
    check(session, method, rate, observed, 3.001 / 1.001, 3.001 / 1.001**2, evidence)


@pytest.mark.parametrize("method", METHODS)
def test_a_likelihood_that_underflows(session, method):
    mean = "normal(0, 1, 'mu')"
    observed = f"observe_all(normal({mean}, 1, 'y'), array_fill(0::float8, ARRAY[2000]))"
    check(session, method, mean, observed, 0.0, 1 / 2001, -1841.677767577)


@pytest.mark.parametrize("method", METHODS)
def test_two_successes_in_ten(session, method):
    chance = "uniform(0, 1, 'p')"
    observed = f"observe(binomial(10, {chance}, 'y'), 2)"
    check(session, method, chance, observed, 0.25, stats.beta.var(3, 9), -np.log(11))


@pytest.mark.parametrize("method", METHODS)
def test_a_cauchy_prior(session, method):
    def moment(order):
        joint = lambda x: x**order * stats.cauchy.pdf(x) * stats.norm.pdf(2, x, 0.5)  # noqa: E731
        return integrate.quad(joint, -5, 9)[0]

    location, mean = "cauchy(0, 1, 'x')", 1.789289762
    observed = f"observe(normal({location}, 0.5, 'y'), 2)"
    check(session, method, location, observed, mean, moment(2) / moment(0) - mean**2, -2.640688372)


def logistic(prior, outcomes):
    """Evidence with five coefficients, which is past what quadrature takes."""
    design = np.random.default_rng(0).normal(size=(4, 400))
    terms = " + ".join(f"{prior.format(f'b{k}')} * x{k}" for k in range(4))
    evidence = f"""(SELECT and_agg(observe(bernoulli(sigmoid({prior.format("a")} + {terms})), y))
        FROM unnest({", ".join(["%s::float8[]"] * 5)}) t(y, x0, x1, x2, x3))"""
    return evidence, [(1.0 * outcomes(design)).tolist(), *design.tolist()]


def test_auto_takes_importance_sampling_for_a_regression(session):
    chances = np.random.default_rng(1).random(400)
    report = diagnose(session, *logistic("flat('{}')", lambda x: chances < special.expit(x[0])))
    assert report["method"] == "importance"
    assert report["ess"] >= 1000
    assert report["pareto_k"] < 0.7


def test_separated_data_under_flat_priors_are_an_error(session):
    with session.raises("22000", "posterior is improper.*b0"):
        diagnose(session, *logistic("flat('{}')", lambda x: x[0] > 0))


def test_auto_takes_smc_for_several_modes(session):
    total = " + ".join(f"cauchy(0, 0.01, 'e{k}')" for k in range(4))
    evidence = f"observe(normal(normal(1, 2, 'x') ^ 2 + sigmoid({total}) / 1e4, 0.01, 'y'), 9)"
    method, ess = session.row(f"SELECT method, ess FROM summary({evidence}) WHERE name = 'x'")
    assert method == "smc"
    share = special.expit(stats.norm.logpdf(3, 1, 2) - stats.norm.logpdf(-3, 1, 2))
    found = session.one(f"SELECT probability(normal(1, 2, 'x') > 0, {evidence})")
    assert found == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / ess))


def test_auto_takes_nuts_for_weakly_observed_groups(session):
    effect = "normal(normal(0, 2, 'mu'), half_normal(2, 'tau'), 'b[' || g || ']')"
    evidence = f"""(SELECT and_agg(observe(binomial(4, sigmoid({effect})), g * g % 5))
        FROM generate_series(1, 200) g)"""
    report = diagnose(session, evidence)
    assert (report["method"], report["divergences"]) == ("nuts", 0)
    assert report["ess"] >= 1000
    assert report["rhat"] <= 1.01


def test_a_forced_method_warns_where_auto_would_move_on(session):
    session.execute("SET provsql.inference_method = 'importance'")
    diagnose(session, "observe(cauchy(student_t(0.3, 0, 1, 'x'), 1e12, 'y'), 0)")
    assert "importance:" in session.notices[-1]


def test_a_prior_whose_draws_overflow_is_left_to_the_samplers(session):
    effect = "normal(0, 1 / sqrt(gamma(0.001, 0.001, 'tau')), 'b[' || g || ']')"
    evidence = f"""(SELECT and_agg(observe(binomial(40, sigmoid({effect})), 8 + g * g % 25))
        FROM generate_series(1, 20) g)"""
    assert "draws of the prior overflow" in diagnose(session, evidence)["reason"]
