"""Sums and comparisons of fresh leaves, and leaves whose spread can be zero."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

COIN, MU = "bernoulli(0.5, 'b')", "normal(0, 1, 'mu')"


@pytest.fixture
def db(module_db):
    module_db.execute("SET provsql.rv_mc_samples = 0")
    return module_db


def rows(event, count):
    return f"(SELECT and_agg({event}) FROM generate_series(1, {count}) i)"


def test_a_sum_of_poisson_counts_in_every_row(db):
    """The total rate is gamma(5, 1), and a's share of it stays beta(2, 3)."""
    a, b = "gamma(2, 1, 'a')", "gamma(3, 1, 'b')"
    ev = rows(f"observe(poisson({a}, 'x[' || i || ']') + poisson({b}), i % 9)", 200)
    total = sum(i % 9 for i in range(1, 201))
    assert db.row(
        f"SELECT expected({a}, ev), expected(variable(ev, 'x[7]'), ev) FROM {ev} t(ev)"
    ) == pytest.approx((0.4 * (5 + total) / 201, 0.4 * 7), rel=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "laws"),
    [
        ("poisson(2)", "poisson(3)", (stats.poisson(2), stats.poisson(3))),
        ("binomial(9, 0.3)", "bernoulli(0.3)", (stats.binom(9, 0.3), stats.bernoulli(0.3))),
        ("binomial(9, 0.3)", "binomial(4, 0.6)", (stats.binom(9, 0.3), stats.binom(4, 0.6))),
        ("geometric(0.3)", "poisson(3)", (stats.geom(0.3), stats.poisson(3))),
        (
            "negative_binomial(2, 0.4)",
            "negative_binomial(1.5, 0.4)",
            (stats.nbinom(2, 0.4), stats.nbinom(1.5, 0.4)),
        ),
    ],
)
def test_a_sum_of_counts_against_its_convolution(db, first, second, laws):
    splits = np.arange(7)
    ways = laws[0].pmf(splits) * laws[1].pmf(6 - splits)
    mean = ways @ splits / ways.sum()
    variance = ways @ (splits - mean) ** 2 / ways.sum()
    assert db.row(
        f"""SELECT evidence(ev), expected(x, ev), expected(y, ev), variance(y, ev)
            FROM {first} x, {second} y, observe(x + y, 6) ev"""
    ) == pytest.approx((ways.sum(), mean, 6 - mean, variance), rel=1e-9)


def test_three_gammas_with_one_rate(db):
    """Given their total, they are that total times a Dirichlet(1, 2, 3)."""
    assert db.row(
        """SELECT evidence(ev), expected(x, ev), expected(y, ev), covariance(y, z, ev)
           FROM exponential(2) x, gamma(2, 2) y, erlang(3, 2) z, observe(2 * (x + y + z), 12) ev"""
    ) == pytest.approx((stats.gamma.pdf(12, 6), 1, 2, -6 / 7), rel=1e-9)


def test_sums_of_normals_in_every_row(db):
    ev = rows(f"observe(normal({MU}, 3) + normal(1, 4), i)", 200)
    assert db.one(f"SELECT expected({MU}, {ev})") == pytest.approx(19900 / 225)


def test_a_sum_that_is_censored_or_mixed(db):
    rate, counts = "gamma(2, 1, 'rate')", np.arange(200)
    ev = rows(f"poisson({rate}) + poisson(1) > 3", 50)
    weight = lambda r: stats.gamma.pdf(r, 2) * stats.poisson.sf(3, r + 1) ** 50  # noqa: E731
    assert db.one(f"SELECT evidence({ev})") == pytest.approx(integrate.quad(weight, 0, 60)[0])
    tail = stats.poisson.pmf(counts, 5) * (counts > 3)
    other = 1 / (1 + math.exp(-5))  # the chance that a zero came from the constant
    assert db.row(
        """SELECT expected(x, x + y > 3), expected(x, observe(mixture(0.5, 0, x + y), 0))
           FROM poisson(2) x, poisson(3) y"""
    ) == pytest.approx((0.4 * tail @ counts / tail.sum(), 2 * other))


def test_totals_of_groups_of_rows(db):
    rate = "gamma(2, 1, 'rate')"
    ev = f"""(SELECT and_agg(total) FROM (
                SELECT observe(sum(poisson({rate} * j, 'x[' || 10 * i + j || ']')), i) AS total
                FROM generate_series(1, 40) i, generate_series(1, 4) j GROUP BY i) t)"""
    assert db.row(
        f"SELECT expected({rate}, ev), expected(variable(ev, 'x[203]'), ev) FROM {ev} t(ev)"
    ) == pytest.approx((822 / 401, 20 * 0.3))


def test_observed_totals_of_normals(db):
    ev = f"""(SELECT and_agg(total) FROM (SELECT observe(avg(normal({MU}, 2)), i) AS total
              FROM generate_series(1, 20) i, generate_series(1, 4) j GROUP BY i) t)"""
    assert db.one(f"SELECT expected({MU}, {ev})") == pytest.approx(10)


@pytest.mark.parametrize(
    ("event", "allows"),
    [
        ("observe(sum({}), i % 4)", lambda total, i: total == i % 4),
        ("or_agg({} = 1)", lambda total, i: total > 0),
        ("!or_agg({} = 1)", lambda total, i: total == 0),
    ],
)
def test_groups_of_coins_against_enumeration(db, event, allows):
    coin = f"bernoulli(sigmoid({MU} - j / 2.0), 'c' || 10 * i + j)"
    ev = f"""(SELECT and_agg(e) FROM (SELECT {event.format(coin)} AS e
              FROM generate_series(1, 30) i, generate_series(1, 4) j GROUP BY i) t)"""
    grid, worlds = np.linspace(-9, 9, 1801), np.array(list(np.ndindex(2, 2, 2, 2)))
    chances = special.expit(grid[:, None, None] - np.arange(1, 5) / 2)
    masses = np.where(worlds, chances, 1 - chances).prod(axis=2)
    allowed = [masses * allows(worlds.sum(axis=1), i) for i in range(1, 31)]
    weights = stats.norm.pdf(grid) * np.prod(np.sum(allowed, axis=2), axis=0)
    third = allowed[1] @ worlds[:, 2] / allowed[1].sum(axis=1)
    assert db.row(
        f"SELECT log_evidence(ev), expected(variable(ev, 'c23'), ev) FROM {ev} t(ev)"
    ) == pytest.approx((np.log(weights.sum() / 100), weights @ third / weights.sum()), rel=1e-6)


def test_a_contest_of_two_normals(db):
    """The margin x − y is normal(−1, 5), and x takes 9/25 of its variance."""
    margin = stats.truncnorm(0.2, np.inf, -1, 5)
    x, y = "normal(1, 3, 'x' || i)", "2 + 2 * normal(0, 2, 'y' || i)"
    assert db.row(
        f"""SELECT log_evidence(ev), expected({x}, ev), variance({x}, ev), expected({y}, ev)
            FROM {rows(f"{y} < {x}", 300)} t(ev), (SELECT 7) one(i)"""
    ) == pytest.approx(
        (
            300 * stats.norm.logsf(0.2),
            1 + 0.36 * (margin.mean() + 1),
            0.36**2 * margin.var() + 9 * 0.64,
            2 - 0.64 * (margin.mean() + 1),
        )
    )


def test_contests_of_two_exponentials(db):
    """a's share of the total rate is beta(2, 3), and each race is a coin with that chance."""
    a, b = "gamma(2, 1, 'a')", "gamma(3, 1, 'b')"
    first, second = f"exponential({a})", f"exponential({b})"
    ev = rows(f"CASE WHEN i % 4 = 0 THEN {first} < {second} ELSE {first} > {second} END", 200)
    assert db.one(f"SELECT expected({a}, {ev})") == pytest.approx(5 * 52 / 205, rel=1e-6)
    ev = rows("exponential(2, 'x' || i) > exponential(3, 'y' || i)", 50)
    assert db.row(
        f"SELECT expected(variable(ev, 'x4'), ev), expected(variable(ev, 'y4'), ev) FROM {ev} t(ev)"
    ) == pytest.approx((0.2 + 0.5, 0.2))


def test_a_term_that_is_used_elsewhere_is_not_pooled(db):
    assert db.row(
        """SELECT expected(y, ev), evidence(ev)
           FROM binomial(3, 0.5) x, binomial(3, 0.5) y,
                LATERAL (SELECT observe(x + y, 4) & (x > 2) AS ev) e"""
    ) == pytest.approx((1, 3 / 64))


def test_a_binomial_of_a_poisson_count(db):
    rate = "gamma(2, 1, 'rate')"
    ev = rows(f"observe(binomial(poisson({rate}, 'n[' || i || ']'), 0.25), i % 2)", 200)
    assert db.row(
        f"SELECT expected({rate}, ev), expected(variable(ev, 'n[1]'), ev) FROM {ev} t(ev)"
    ) == pytest.approx((2, 1 + 0.75 * 2))


@pytest.mark.parametrize(
    ("law", "centre", "density"),
    [
        (f"normal(1, 3 * {COIN})", 1, stats.norm.pdf(2, 1, 3)),
        (f"half_cauchy(3 * {COIN})", 0, stats.halfcauchy.pdf(2, 0, 3)),
        (f"lognormal(0, 3 * {COIN})", 1, stats.lognorm.pdf(2, 3)),
        (f"uniform(1, 1 + 3 * {COIN})", 1, 1 / 3),
    ],
)
def test_a_datum_at_the_centre_means_no_spread(db, law, centre, density):
    query = f"SELECT expected({COIN}, ev), evidence(ev) FROM observe({law}, %s) ev"
    assert db.row(query, [centre]) == pytest.approx((0, 0.5))
    assert db.row(query, [2]) == pytest.approx((1, density / 2))


def test_each_row_has_its_own_spread(db):
    p = "beta(1, 1, 'p')"
    ev = rows(f"observe(normal(0, 2 * bernoulli({p})), i % 4)", 40)
    assert db.one(f"SELECT expected({p}, {ev})") == pytest.approx(31 / 42, rel=1e-6)


def test_other_rows_rule_out_a_shared_zero(db):
    for centre in "0", MU, f"{MU} * i":
        ev = rows(f"observe(normal({centre}, 2 * {COIN}), i % 4)", 8)
        assert db.one(f"SELECT expected({COIN}, {ev})") == pytest.approx(1)


def test_a_row_without_noise_at_the_origin_says_nothing(db):
    ev = rows(
        f"observe(normal({MU} * (i - 1), sqrt(inverse_gamma(2, 1, 'v')) * (i - 1)), (i - 1)^2)", 4
    )
    rest = rows(f"observe(normal({MU}, sqrt(inverse_gamma(2, 1, 'v'))), i)", 3)
    with_origin, without = db.row(f"SELECT log_evidence({ev}), log_evidence({rest})")
    assert with_origin == pytest.approx(without - math.log(6))


@pytest.mark.parametrize(
    "ev",
    [
        f"observe(normal({MU}, {COIN}), 1)",
        rows(f"observe(normal({MU} * i, {COIN}), 2 * i)", 5),
        f"observe(2 * normal(0, {COIN}), 0)",
        f"observe(mixture(0.5, 2 * {COIN}, {MU}), 2)",
    ],
)
def test_atoms_without_one_density_are_refused(db, ev):
    with db.raises("0A000", "cannot observe"):
        db.one(f"SELECT expected({COIN}, {ev})")


def test_a_shared_count_in_a_mixture_claims_all_its_values(db):
    ev = f"observe(mixture(0.5, {COIN}, {MU}), 1) & observe(normal({COIN}, 1), 0)"
    assert db.one(f"SELECT expected({COIN}, {ev})") == pytest.approx(1)


def test_a_spike_and_slab_prior(db):
    effect, data = f"normal(0, 3 * {COIN}, 'effect')", np.sin(np.arange(1, 101)) + 0.3
    ev = rows(f"observe(cauchy({effect}, 1), sin(i) + 0.3)", 100)
    grid = np.linspace(-3, 3, 6001)
    slab = stats.cauchy.logpdf(data[:, None], grid).sum(axis=0) + stats.norm.logpdf(grid, 0, 3)
    chance = special.expit(special.logsumexp(slab, b=1e-3) - stats.cauchy.logpdf(data).sum())
    assert db.row(f"SELECT expected({COIN}, ev), expected({effect}, ev) FROM {ev} t(ev)") == (
        pytest.approx((chance, chance * special.softmax(slab) @ grid), rel=1e-5)
    )
