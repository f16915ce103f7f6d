"""What can be observed, what counts once, and what is refused."""

import math

import pytest
from scipy import integrate, stats

MU = "normal(0, 1, 'mu')"


@pytest.fixture
def db(module_db):
    module_db.execute("RESET provsql.rv_mc_samples")
    module_db.notices.clear()
    return module_db


@pytest.fixture
def exact(db):
    db.execute("SET provsql.rv_mc_samples = 0")
    return db


def test_an_observation_pins_its_variable(exact):
    assert exact.row(
        "SELECT expected(y, observe(y, 2)), variance(y * 3, observe(y, 2)) FROM normal(0, 1) y"
    ) == (2, 0)


def test_a_pinned_variable_is_data_to_its_children(exact):
    log = exact.one(
        "SELECT log_evidence(observe(normal(y, 2), 5) & observe(y, 1)) FROM normal(0, 1) y"
    )
    assert log == pytest.approx(stats.norm.logpdf(1) + stats.norm.logpdf(5, 1, 2), rel=1e-13)


def test_a_covariate_may_be_observed_in_some_rows_only(exact):
    """x[3] is missing, so y[3] = 4 gives it the posterior normal(2, sqrt(1/2))."""
    x = "normal(0, 1, 'x[' || i || ']')"
    ev = f"""(SELECT and_agg(observe({x}, seen)) & and_agg(observe(normal({x}, 1), y))
              FROM (VALUES (1, 0.5, 1), (2, -1, 0), (3, NULL, 4)) t(i, seen, y))"""
    mean, log = exact.row(f"SELECT expected(normal(0, 1, 'x[3]'), {ev}), log_evidence({ev})")
    truth = stats.norm.logpdf([0.5, -1, 0.5, 1]).sum() + stats.norm.logpdf(4, 0, 2**0.5)
    assert (mean, log) == pytest.approx((2, truth), rel=1e-7)


def test_named_rows_count_once_and_unnamed_rows_every_time(exact):
    rows = "FROM generate_series(1, 4) id, generate_series(1, 3) repeat"
    named = f"(SELECT and_agg(observe(normal({MU}, 1, 'y[' || id || ']'), id)) {rows})"
    unnamed = f"(SELECT and_agg(observe(normal({MU}, 1), id)) {rows})"
    again = f"observe(normal({MU}, 1, 'y[2]'), 2)"
    assert exact.row(
        f"""SELECT expected({MU}, {named}), expected({MU}, {named} & {named} & {again}),
                   expected({MU}, {unnamed}), (SELECT expected({MU}, e & e) FROM {unnamed} t(e))"""
    ) == pytest.approx((2, 2, 30 / 13, 30 / 13))


def test_named_censored_rows_count_once(exact):
    rate = "gamma(1, 1, 'rate')"
    ev = f"""(SELECT and_agg(exponential({rate}, 't[' || id || ']') > id)
              FROM generate_series(1, 4) id, generate_series(1, 3) repeat)"""
    assert exact.one(f"SELECT expected({rate}, {ev})") == pytest.approx(1 / 11)


def test_observe_all_leaves_x_free_and_repeats_as_one_event(exact):
    x = f"normal({MU}, 1, 'x')"
    ev = f"observe_all({x}, ARRAY[1, 2, 3])"
    assert exact.row(f"SELECT expected({x}, {ev} & {ev}), variance({x}, {ev})") == pytest.approx(
        (1.5, 1.25)
    )


@pytest.mark.parametrize(
    ("evidence", "sqlstate", "pattern"),
    [
        (f"observe({MU}, 1) & observe({MU}, 2)", "22000", r'(?s)"mu".*1 and 2.*observe_all'),
        (f"(SELECT and_agg(observe({MU}, i)) FROM generate_series(1, 5) i)", "22000", "a sample"),
        (f"observe({MU}, 1) & observe({MU}, 1, 2)", "22023", "two different weights"),
        ("observe(normal(normal(0, 2, 'mu'), 1), 1)", "22023", '"mu" has two different laws'),
        (
            f"(SELECT and_agg(observe(normal(normal({MU}, i, 'a[' || i % 2 || ']'), 1), i))"
            " FROM generate_series(1, 5) i)",
            "22023",
            r'"a\[1\]" has two different laws',
        ),
        (f"observe(poisson(exp({MU})), 1.5)", "22000", r"poisson.*1\.5"),
        (f"observe(normal({MU}, 1), 1) & observe(uniform(0, 1), 7)", "22000", "uniform.*7"),
        ("observe(binomial(5, beta(1, 1)), 6)", "22000", "binomial.*6"),
        (f"({MU} > 1) & ({MU} < 0)", "22000", "impossible"),
        (f"{MU} = 1", "22000", "use observe or given"),
        ("gate_zero()", "22000", "impossible"),
        (f"observe(abs({MU}), 1)", "0A000", "cannot observe abs"),
        (f"observe({MU} * {MU}, 1)", "0A000", "cannot observe mul"),
        (f"!observe({MU}, 1)", "0A000", "density"),
        (f"observe({MU}, 1) || gate_zero()", "0A000", "density"),
        (f"(SELECT or_agg(observe(normal({MU}, 1), i)) FROM generate_series(1, 3) i)", "0A000", "density"),
        (f"if_then_else(observe({MU}, 1), 1, 2) > 0", "0A000", "density"),
        (f"({MU} > 0) | ({MU} > -1) & ({MU} < 1)", "42804", "Bracket"),
        (f"observe({MU}, 'NaN'::float8)", "22023", "observe.*datum"),
        (f"observe({MU}, 1, -1)", "22023", "observe.*weight"),
        (f"observe_all({MU} + 1, ARRAY[1])", "0A000", "observe_all.*leaf"),
        (f"observe_all({MU}, ARRAY[1, 'Infinity'::float8])", "22023", "observe_all.*data"),
    ],
)  # fmt: skip
def test_refusals(db, evidence, sqlstate, pattern):
    with db.raises(sqlstate, pattern):
        db.one(f"SELECT expected({MU}, {evidence})")


@pytest.mark.parametrize(
    ("expression", "law"),
    [
        ("3 - 2 * logistic(1, 2)", stats.logistic(1, 4)),
        ("gamma(2, 1) / 4 + 0.1", stats.gamma(2, 0.1, 0.25)),
        ("exp(normal(0, 2))", stats.lognorm(2)),
        ("ln(gamma(3, 1))", stats.loggamma(3)),
        ("sqrt(chi_squared(3))", stats.chi(3)),
        ("2 / gamma(3, 1)", stats.invgamma(3, scale=2)),
        ("exponential(1) ^ 0.25", stats.weibull_min(4)),
        ("0.5 ^ exponential(1)", stats.powerlaw(1 / math.log(2))),
        ("logit(uniform(0, 1))", stats.logistic()),
        ("sigmoid(normal(0, 1))", stats.johnsonsb(0, 1)),
        ("-exponential(2) + 1", stats.weibull_max(1, 1, 0.5)),
    ],
)
def test_observing_through_a_map(exact, expression, law):
    log, pinned = exact.row(
        f"SELECT log_evidence(observe(y, 0.7)), expected(y, observe(y, 0.7)) FROM (SELECT {expression} y OFFSET 0) t"
    )
    assert (log, pinned) == pytest.approx((law.logpdf(0.7), 0.7), rel=1e-12)


def test_observing_a_mixture_gives_its_coin_a_responsibility(exact):
    parts = 0.3 * stats.norm.pdf(1), 0.7 * stats.norm.pdf(1, 3, 2)
    log, chance = exact.row(
        """SELECT log_evidence(ev), probability(c = 1, ev) FROM bernoulli(0.3) c,
                  observe(mixture(c = 1, normal(0, 1), normal(3, 2)), 1) ev"""
    )
    assert (log, chance) == pytest.approx((math.log(sum(parts)), parts[0] / sum(parts)), rel=1e-12)


def test_observing_a_gmm(exact):
    log = exact.one(
        "SELECT log_evidence(observe(gmm(ARRAY[0.2, 0.3, 0.5], ARRAY[0, 1, 5], ARRAY[1, 2, 3]), 2))"
    )
    truth = (stats.norm.pdf(2, [0, 1, 5], [1, 2, 3]) * [0.2, 0.3, 0.5]).sum()
    assert log == pytest.approx(math.log(truth), rel=1e-12)


def test_an_atom_outweighs_a_density_at_its_own_value(exact):
    log = exact.one(
        """SELECT log_evidence(and_agg(observe(mixture(0.25, 0, normal(0, 1)), x)))
           FROM unnest(ARRAY[0, 1]) x"""
    )
    assert log == pytest.approx(math.log(0.25 * 0.75 * stats.norm.pdf(1)), rel=1e-12)


def test_right_left_and_interval_censoring(exact):
    log = exact.one(
        """SELECT log_evidence(and_agg(CASE kind WHEN 1 THEN t > x WHEN 2 THEN x >= t
                                                 ELSE (t > x) & !(t > x + 1) END))
           FROM (SELECT weibull(2, 3) t, kind, x
                 FROM generate_series(1, 3) kind, unnest(ARRAY[1, 50]) x) rows"""
    )
    law, x = stats.weibull_min(2, scale=3), [1, 50]
    between = math.log(law.sf(1) - law.sf(2)) + math.log(law.sf(50) - law.sf(51))
    assert log == pytest.approx(law.logsf(x).sum() + law.logcdf(x).sum() + between, rel=1e-12)


@pytest.mark.parametrize(
    ("op", "counts"), [(">", (3, 99)), (">=", (2, 99)), ("<", (0, 1)), ("<=", (0, 2))]
)
def test_censored_counts_keep_their_boundary(exact, op, counts):
    values = range(counts[0], counts[1] + 1)
    mass = stats.poisson.pmf(values, 3)
    assert exact.row(
        f"SELECT evidence(k {op} 2), expected(k, k {op} 2) FROM poisson(3) k"
    ) == pytest.approx((mass.sum(), mass @ values / mass.sum()), rel=1e-10)


def test_a_bound_on_a_conjugate_variable_truncates_its_posterior(exact):
    ev = f"observe(normal({MU}, 1), -1) & ({MU} > 0)"
    law = stats.truncnorm(0.5**0.5, math.inf, -0.5, 0.5**0.5)
    total = integrate.quad(lambda m: stats.norm.pdf(m) * stats.norm.pdf(-1 - m), 0, math.inf)[0]
    assert exact.row(f"SELECT expected({MU}, {ev}), evidence({ev})") == pytest.approx(
        (law.mean(), total), rel=1e-9
    )


@pytest.mark.parametrize(
    ("observation", "log_evidence"),
    [
        ("observe(truncated(normal(0, 1), 0, NULL), 1, 3)", -2.177374057934),
        ("observe(binomial(1, 1), 1)", 0),
        ("observe(binomial(9, 0), 0)", 0),
        ("observe(beta(1, 8), 0)", math.log(8)),
        ("observe(poisson(2) + 1, 4)", stats.poisson.logpmf(3, 2)),
        ("given((normal(0, 1) = 1) & (2 = normal(0, 1)))", stats.norm.logpdf([1, 2]).sum()),
    ],
)
def test_log_evidence_at_the_edges(exact, observation, log_evidence):
    assert exact.one(f"SELECT log_evidence({observation})") == pytest.approx(
        log_evidence, abs=1e-11
    )


def test_null_evidence_is_no_evidence(exact):
    seen = f"observe(normal({MU}, 1), 2)"
    nothing = f"(SELECT and_agg({seen}) WHERE false)"
    assert exact.row(
        f"""SELECT expected({MU}, {seen} & NULL), expected({MU} | {seen} | NULL, NULL),
                   expected({MU}, {seen} & {nothing}), {nothing} *= gate_one(),
                   observe({MU}, NULL) IS NULL"""
    ) == pytest.approx((1, 1, 1, True, True), rel=1e-14)


def test_conditions_accumulate_and_travel(exact):
    assert exact.one(
        """SELECT expected((a | observe(bernoulli(a), 1) | observe(bernoulli(a), 1))
                           - (b | observe(bernoulli(b), 0)))
           FROM beta(1, 1) a, beta(1, 1) b"""
    ) == pytest.approx(3 / 4 - 1 / 3)


def test_one_variable_under_two_evidences_is_refused(db):
    with db.raises("22023", "a name per group"):
        db.one(
            """SELECT probability((p | observe(bernoulli(p), 1)) > (p | observe(bernoulli(p), 0)))
               FROM beta(1, 1) p"""
        )


def test_unconnected_evidence_gives_the_prior_and_one_warning(exact):
    means = exact.rows(
        """SELECT expected(normal(5, 1), observe(normal(normal(5, 1), 1), i))
           FROM generate_series(1, 3) i"""
    )
    assert means == [(5,)] * 3
    assert [notice.severity for notice in exact.notices] == ["WARNING"]


def test_a_parameter_outside_its_domain(db):
    db.execute("SET provsql.inference_method = likelihood_weighting")
    try:
        s = "uniform(-1, 1, 's')"
        assert db.one(f"SELECT quantile({s}, 0.001, observe(normal(0, {s}), 0.5))") > 0
        with db.raises("22023", "outside the family's domain"):
            db.one(f"SELECT expected({s}, observe(normal(normal(0, {s}), 1), 0.5))")
    finally:
        db.execute("RESET provsql.inference_method")
