"""Observations, censoring and calls as users write them, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import integrate, special, stats

norm = stats.norm
DATA = np.array([0.2, 0.45, 0.7])


def posterior(db, row, data=DATA):
    """The mean and log evidence of m ~ gamma(3, 2), given an event for each y of the data."""
    db.execute("SET provsql.rv_mc_samples = 0")
    return db.row(
        f"""SELECT expected(m, ev), log_evidence(ev)
        FROM gamma(3, 2, 'm') m,
             LATERAL (SELECT and_agg({row}) AS ev FROM unnest(%s::float8[]) y) e""",
        [data.tolist()],
    )


def by_quadrature(likelihood):
    def integral(power):
        def integrand(m):
            return m ** (2 + power) * 4 * np.exp(-2 * m) * np.prod(likelihood(m, DATA))

        return integrate.quad(integrand, 0, 40, epsabs=0, epsrel=1e-9)[0]

    return pytest.approx((integral(1) / integral(0), np.log(integral(0))), rel=1e-5)


def two_normals(x):
    return 0.3 * norm.pdf(x) + 0.7 * norm.pdf(x, 1, 5)


TWO_NORMALS = "gmm('{0.3,0.7}', '{0,1}', '{1,5}')"
ROWS = {
    "observe(normal(m, 1) ^ 3, -y)": lambda m, y: norm.pdf(-np.cbrt(y), m) / (3 * np.cbrt(y) ** 2),
    "observe(normal_cdf(normal(m, 1)), y)": lambda m, y: (
        norm.pdf(norm.ppf(y), m) / norm.pdf(norm.ppf(y))
    ),
    f"observe(m + 2 * {TWO_NORMALS}, y)": lambda m, y: two_normals((y - m) / 2) / 2,
    f"observe(exp(m * {TWO_NORMALS}), y)": lambda m, y: two_normals(np.log(y) / m) / (m * y),
    "m * weibull(2, 1) > y": lambda m, y: np.exp(-((y / m) ** 2)),
    "flat(0, m + 1) < y": lambda m, y: y / (m + 1),
    "exponential(1) / m <= y": lambda m, y: -np.expm1(-m * y),
    "1 - 2 * exponential(m) > y": lambda m, y: -np.expm1(-m * (1 - y) / 2),
    "-2 * exponential(m) < -y": lambda m, y: np.exp(-m * y / 2),
    "ln(exponential(m)) > y": lambda m, y: np.exp(-m * np.exp(y)),
    "sqrt(exponential(m)) > y - 0.3": lambda m, y: np.exp(-m * np.maximum(y - 0.3, 0) ** 2),
    "exponential(m) ^ (-2) > y": lambda m, y: -np.expm1(-m / np.sqrt(y)),
    "exponential(m) ^ (-2) < y": lambda m, y: np.exp(-m / np.sqrt(y)),
    "sigmoid(normal(m, 1)) < 2 * y": lambda m, y: norm.cdf(special.logit(np.minimum(2 * y, 1)), m),
    "normal_cdf(normal(m, 1)) > y": lambda m, y: norm.sf(norm.ppf(y), m),
}


@pytest.mark.parametrize("row", ROWS)
def test_a_map_of_a_fresh_variable_is_observed_and_censored_without_sampling(module_db, row):
    assert posterior(module_db, row) == by_quadrature(ROWS[row])


def test_a_mapped_mixture_with_an_atom_is_refused(module_db):
    with module_db.raises("0A000", "cannot observe"):
        module_db.one("SELECT log_evidence(observe(3 * mixture(0.5, 0.1, normal(0, 1)), 0.3))")


@pytest.mark.parametrize("call", ["flat(0, '10')", "flat('0')", "flat(0, 'Infinity')"])
def test_an_untyped_bound_of_flat_is_not_taken_for_its_name(module_db, call):
    with module_db.raises("22023", "could be a bound or a name"):
        module_db.one(f"SELECT {call}")


@pytest.mark.parametrize(
    "x", ["'normal(0,-1)@x'", "normal(0, provsql.least(-1, 2))", "normal(0, dot(ARRAY[1], '{-1}'))"]
)
def test_a_constant_parameter_is_checked_however_it_is_spelled(module_db, x):
    with module_db.raises("22023", "normal: sigma must be"):
        module_db.one(f"SELECT expected({x})")


def test_the_spellings_of_provsql_scripts(module_db):
    assert module_db.row(
        """SELECT s.lo, s.hi, rv_quantile(x, 0.25), expected(random_variable_make(x)),
                  nothing = gate_one(), nothing <> gate_zero(), x = gate_one()
           FROM (SELECT uniform(1, 3)::uuid AS x) v, rv_support(x) s,
                (SELECT and_agg(true)::uuid AS nothing WHERE false) e"""
    ) == (1, 3, 1.5, 2, True, True, False)


def test_a_factor_that_may_be_zero_leaves_an_atom(module_db):
    module_db.execute("RESET provsql.rv_mc_samples")
    spend = "(bernoulli(beta(1, 1, 'p')) * gamma(2, 1)) * lognormal(0, 1)"
    mean = module_db.one(f"SELECT expected(beta(1, 1, 'p'), {spend} <= 0)")
    assert mean == pytest.approx(1 / 3, abs=0.03)
    with module_db.raises("0A000", "cannot observe"):
        module_db.one(f"SELECT log_evidence(observe({spend}, 0))")


COUNTS = np.arange(200) % 5
poisson = stats.poisson
DERIVED = {
    "observe(2 * poisson(m), 2 * y)": lambda m, y: poisson.pmf(y, m),
    "observe(poisson(m) / 10, y / 10)": lambda m, y: poisson.pmf(y, m),
    "observe(bernoulli(0.8) * poisson(m), y)": lambda m, y: (
        0.8 * poisson.pmf(y, m) + 0.2 * (y == 0)
    ),
    "observe(provsql.least(poisson(m), 4), y)": lambda m, y: np.where(
        y < 4, poisson.pmf(y, m), poisson.sf(3, m)
    ),
    "observe(provsql.greatest(1, poisson(m)), y + 1)": lambda m, y: np.where(
        y > 0, poisson.pmf(y + 1, m), poisson.cdf(1, m)
    ),
    "observe(if_then_else(normal(m, 1) > 0, 1, 0), y > 0)": lambda m, y: norm.cdf(
        np.where(y > 0, m, -m)
    ),
    "observe(mixture(exp(-m), 5, 7), 5 + 2 * sign(y))": lambda m, y: np.where(
        y > 0, -np.expm1(-m), np.exp(-m)
    ),
    "CASE WHEN y = 0 THEN poisson(m) = 0 ELSE poisson(m) <> 0 END": lambda m, y: np.where(
        y > 0, -np.expm1(-m), np.exp(-m)
    ),
    "abs(normal(m, 2) - y) < 0.5": lambda m, y: norm.cdf(y + 0.5, m, 2) - norm.cdf(y - 0.5, m, 2),
}


@pytest.mark.parametrize("row", DERIVED)
def test_many_rows_of_a_derived_variable_leave_no_latent_each(module_db, row):
    grid = np.linspace(0.001, 5, 5000)
    logs = stats.gamma.logpdf(grid, 3, scale=0.5)
    logs += 40 * np.log(DERIVED[row](grid[:, None], COUNTS[:5])).sum(axis=1)
    truth = special.softmax(logs) @ grid, special.logsumexp(logs) + np.log(0.001)
    assert posterior(module_db, row, COUNTS) == pytest.approx(truth, rel=1e-5)


def test_a_shifted_table_of_fractions_is_not_lost_to_rounding(module_db):
    x = "categorical('{0.25,0.75}', '{0.1,0.2}') + 1"
    answers = module_db.row(f"SELECT evidence(observe({x}, 1.1)), evidence({x} < 1.2)")
    assert answers == pytest.approx((0.25, 0.25))


def test_equal_arguments_of_observe_all_are_equal_however_spelled(module_db):
    twice = "observe_all(normal(0, 1, 'y'), '{1,2}') & observe_all(normal('0.0', 1, 'y'), '{1,2}')"
    answer = module_db.one(f"SELECT log_evidence({twice})")
    assert answer == pytest.approx(norm.logpdf([1, 2]).sum())


def test_a_zero_spread_leaves_the_random_location_itself(module_db):
    assert module_db.row(
        """SELECT expected(m, observe(normal(m, 0), 1.5)), quantile(laplace(m, 0, 'x'), 0.9),
                  (SELECT variance(sum(normal(m, 0) * sign(i))) FROM generate_series(1, 9) i)
           FROM gamma(2, 1) m"""
    ) == pytest.approx((1.5, stats.gamma.ppf(0.9, 2), 162))


def test_a_named_constant_has_one_value_and_is_summarised(module_db):
    with module_db.raises("22023", '"a" has two different laws'):
        module_db.one("SELECT expected(normal(0, 0, 'a') + normal(1, 0, 'a'))")
    assert module_db.rows(
        """SELECT name, mean, sd FROM summary(
             observe(normal(normal(normal(3, 0, 'a'), 0) + normal(0, 1, 'b'), 1), 5))"""
    ) == [("a", 3, 0), ("b", pytest.approx(1), pytest.approx(0.5**0.5))]


@pytest.mark.parametrize(
    "readout",
    [
        "expected(mixture(0.5, sqrt(m), 0))",
        "expected(m ^ uniform(0, 1))",
        "expected(if_then_else(uniform(0, 1) > 0.5, ln(m), 0))",
        "probability((normal(0, 1) * sqrt(m) > 0) & (uniform(0, 1) > 0.5))",
        "probability(mixture(0.5, normal(0, 1) * sqrt(m), 0) > 0)",
    ],
)
def test_a_condition_that_does_not_guard_a_domain_does_not_hide_it(module_db, readout):
    module_db.execute("RESET provsql.rv_mc_samples")
    with module_db.raises("22023", "outside its domain"):
        module_db.one(f"SELECT {readout} FROM normal(0, 1) m")


def test_a_comparison_without_a_value_does_not_hold_as_evidence(module_db):
    module_db.execute("RESET provsql.rv_mc_samples")
    mean = module_db.one("SELECT expected(m, normal(0, 1) * sqrt(m) > 0) FROM normal(0, 1) m")
    assert mean == pytest.approx(stats.halfnorm.mean(), abs=0.05)


def test_a_guarded_domain_stays_exact(module_db):
    module_db.execute("SET provsql.rv_mc_samples = 0")
    assert module_db.row(
        """SELECT expected(if_then_else(m > 0, ln(m), 0)), probability((m < 0) || (ln(m) > 0))
           FROM normal(0, 1) m"""
    ) == pytest.approx((-(np.euler_gamma + np.log(2)) / 4, 0.5 + norm.sf(1)))


@pytest.mark.parametrize(
    ("row", "offender"),
    [
        ("observe(uniform(0, uniform(0, 5.5, 't')), i)", r"uniform\(0, t\), 6\)"),
        ("observe(binomial(binomial(5, beta(2, 2, 'p'), 'n'), 0.5), i)", r"0.5\), 6\)"),
        ("beta(lognormal(0, 1, 'a'), 1) > i / 6.0", r"beta\(a, 1\), 1\)"),
        ("observe(2 * poisson(gamma(1, 1, 'r')), 3 * i)", r"\), 3\)"),
        ("observe(provsql.least(poisson(gamma(1, 1, 'r')), 5), i)", r"5\), 6\)"),
    ],
)
def test_impossible_evidence_names_its_row(module_db, row, offender):
    with module_db.raises("22000", f"impossible.*{offender}"):
        module_db.one(f"SELECT log_evidence(and_agg({row})) FROM generate_series(1, 6) i")


def test_a_divisor_that_may_be_zero_is_not_ignored(module_db):
    module_db.execute("RESET provsql.rv_mc_samples")
    below = module_db.one("SELECT cdf(normal(0, 1) / bernoulli(0.5), 1)")
    assert below == pytest.approx(norm.cdf(1) / 2 + 1 / 4, abs=0.02)
