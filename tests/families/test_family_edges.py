"""Inputs that other tools have got wrong, degenerate members, tables and the registry."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from provsql_py import families
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.families import conjugacy, get

INF = math.inf


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def test_the_normal_tail(rng):
    assert get("normal").log_sf(40, 0, 1) == pytest.approx(-804.6084420138, abs=1e-10)
    above_eight = (0.0, 1.0, 8.0, INF)
    family = get("truncated_normal")
    assert math.exp(family.log_sf(8.1, *above_eight)) == pytest.approx(0.442, abs=5e-4)
    assert family.sample(rng, 10_000, *above_eight).min() > 8


def test_a_normal_truncated_twenty_deviations_from_its_mean(rng):
    family, p = get("truncated_normal"), (1.1, 0.005, -1.0, 1.0)
    assert family.mean(*p) == pytest.approx(0.9997512346574, abs=1e-13)
    assert (np.abs(family.sample(rng, 10_000, *p)) <= 1).all()


def test_densities_at_edges():
    weighted = 3 * get("truncated_normal").log_density(1, 0, 1, 0, INF)
    assert weighted == pytest.approx(-2.177374057934, abs=1e-12)
    assert get("binomial").log_density(1, 1, 1) == 0
    assert get("binomial").log_density(0, [5, 1e9], 0).tolist() == [0, 0]
    assert get("beta").log_density(0, 1, [8, 1e9]) == pytest.approx(np.log([8, 1e9]), rel=1e-15)
    assert get("gamma").log_density(0, [0.5, 1, 2, 1e9], 2).tolist() == [
        INF,
        math.log(2),
        -INF,
        -INF,
    ]
    assert get("weibull").log_density(0, [1, 2, 1e9], 2).tolist() == [-math.log(2), -INF, -INF]


def test_a_beta_with_tiny_shapes(rng):
    mass = 0.000404899
    assert math.exp(get("beta").log_interval(0.4, 0.6, 0.001, 0.001)) == pytest.approx(
        mass, abs=1e-9
    )
    draws = get("beta").sample(rng, 1_000_000, 0.001, 0.001)
    assert not np.isnan(draws).any()
    assert abs(((draws > 0.4) & (draws < 0.6)).mean() - mass) < 4 * math.sqrt(mass / len(draws))


def test_conjugate_answers():
    def update(name, prior, data, p, *prior_p):
        rule = conjugacy.rule(name, len(p) - 1 if name == "binomial" else 0, prior)
        return rule.message(np.array(data, float), 1.0, p, 1.0, 0.0, 1.0).update(*prior_p)

    assert update("poisson", "gamma", [3], (None,), 0.001, 0.001)[0] == (3.001, 1.001)
    posterior, _ = update("poisson", "gamma", [2, 5, 2, 6, 3], (None,), 0.1, 0.001)
    assert get("gamma").mean(*posterior) == pytest.approx(3.619276144771, abs=1e-12)
    (_, sigma), log_evidence = update("normal", "normal", [0] * 2000, (None, 1.0), 0.0, 1.0)
    assert (sigma**2, log_evidence) == pytest.approx((1 / 2001, -1841.677767577), rel=1e-12)
    log_evidence = update("binomial", "beta", [2], (10.0, None), 1.0, 1.0)[1]
    assert log_evidence == pytest.approx(-math.log(11), rel=1e-14)


@pytest.mark.parametrize(
    ("name", "p", "value"),
    [
        ("normal", (2.0, 0.0), 2),
        ("logistic", (2.0, 0.0), 2),
        ("student_t", (7.0, 2.0, 0.0), 2),
        ("lognormal", (0.0, 0.0), 1),
        ("half_normal", (0.0,), 0),
        ("uniform", (2.0, 2.0), 2),
        ("poisson", (0.0,), 0),
        ("bernoulli", (1.0,), 1),
        ("binomial", (5.0, 1.0), 5),
        ("binomial", (5.0, 0.0), 0),
        ("binomial", (0.0, 0.3), 0),
        ("geometric", (1.0,), 1),
        ("negative_binomial", (2.0, 1.0), 0),
        ("hypergeometric", (0.0, 0.0, 0.0), 0),
        ("hypergeometric", (1e6, 40.0, 1e6), 40),
        ("beta_binomial", (0.0, 1.0, 1.0), 0),
        ("discrete_uniform", (3.0, 3.0), 3),
    ],
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_members_without_spread(name, p, value, shape, rng):
    family = get(name)
    family.check(*p)
    assert family.constant(*p) == (None if family.discrete else value)
    p = [np.full(shape, parameter) for parameter in p]
    assert (family.sample(rng, (3, 2), *p) == value).all()
    assert_allclose(family.mean(*p), value)
    for k in (2, 3, 6):
        assert_allclose(family.central_moment(k, *p), 0)
    for level in (0.01, 0.5, 0.99):
        assert_allclose(family.quantile(level, *p), value)
    assert_allclose(family.log_cdf(value, *p), 0)
    assert_allclose(family.log_cdf(value - 0.5, *p), -INF)
    assert_allclose(family.log_sf(value + 1, *p), -INF)
    assert_allclose(family.log_interval(value, value, *p), 0)
    assert_allclose(family.log_density(value, *p), 0 if family.discrete else -INF, atol=1e-14)


def test_divergent_moments():
    assert math.isnan(get("cauchy").mean(0, 1))
    assert math.isnan(get("cauchy").variance(0, 1))
    assert get("cauchy").moment(2, 0, 1) == INF
    assert get("half_cauchy").mean(1) == INF
    assert get("student_t").variance([1.5, 2, 4], 0, 1).tolist() == [INF, INF, 2]
    assert math.isnan(get("student_t").central_moment(3, 3, 0, 1))
    assert get("pareto").central_moment(3, 1, 2.5) == INF


def test_a_level_on_a_step_takes_that_step():
    tenths = np.arange(1, 10) / 10
    assert_allclose(get("discrete_uniform").quantile(tenths, 1, 10), 10 * tenths)
    assert_allclose(
        get("categorical").quantile(tenths, np.full(10, 0.1), np.arange(1, 11)), 10 * tenths
    )
    assert get("binomial").quantile([0.125, 0.5, 0.875], 3, 0.5).tolist() == [0, 1, 2]
    assert get("geometric").quantile([0.5, 0.75], 0.5).tolist() == [1, 2]


def test_entropy_of_a_huge_support():
    rate = 1e12
    assert get("poisson").entropy(rate) == pytest.approx(stats.norm(0, 1e6).entropy(), rel=1e-11)
    assert get("beta_binomial").entropy(1e9, 1, 1) == pytest.approx(math.log(1e9 + 1), rel=1e-11)


def test_an_unbounded_flat_has_only_a_density(rng):
    flat = get("flat")
    assert not flat.proper(0.0, INF)
    assert flat.log_density([-1, 5], 0, INF).tolist() == [-INF, 0]
    for question in (flat.mean, lambda *p: flat.log_cdf(1, *p), lambda *p: flat.sample(rng, 1, *p)):
        with pytest.raises(Declined, match="improper"):
            question(0.0, INF)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([0, 1e-40, 1, 3]), st.integers(-3, 3)), max_size=9))
def test_categorical_matches_brute_force(entries):
    weights, outcomes = np.array([(1, 0), *entries], float).T
    probs, outcomes = weights / weights.sum(), outcomes / 2
    family, x = get("categorical"), np.arange(-2, 2.1, 0.25)[:, None]
    for p in [(probs, outcomes), ([probs, probs[::-1]], [outcomes, outcomes[::-1]])]:
        for got, chosen in [
            (family.log_density(x, *p), outcomes == x),
            (family.log_cdf(x, *p), outcomes <= x),
            (family.log_sf(x, *p), outcomes > x),
            (family.log_interval(x, x + 1, *p), (outcomes >= x) & (outcomes <= x + 1)),
        ]:
            assert_allclose(np.exp(got[:, -1]), chosen @ probs, rtol=1e-13)
        for level in (1e-50, 0.313, 0.717):
            reached = (outcomes <= outcomes[:, None]) @ probs >= level
            assert_allclose(family.quantile(level, *p), outcomes[reached].min())


def test_a_million_outcomes(rng):
    family, count = get("categorical"), 1_000_000
    p = np.full(count, 1 / count), 1e9 + rng.permutation(count)
    family.check(*p)
    assert family.variance(*p) == pytest.approx((count**2 - 1) / 12, rel=1e-12)
    assert family.quantile([0.25, 0.5, 0.75], *p).tolist() == [
        1e9 + k * 250_000 - 1 for k in (1, 2, 3)
    ]
    assert stats.kstest(family.sample(rng, 5000, *p), stats.uniform(1e9, count).cdf).pvalue > 1e-3


def test_the_first_value_of_an_empirical_cdf_is_an_atom(rng):
    family, p = get("empirical_cdf"), ([0.0, 1.0, 2.0, 4.0], [0.25, 0.5, 0.5, 1.0])
    assert_allclose(np.exp(family.log_cdf([-1, 0, 0.5, 1.5, 3], *p)), [0, 0.25, 0.375, 0.5, 0.75])
    assert_allclose(family.quantile([0.1, 0.375, 0.5, 0.75], *p), [0, 0.5, 1, 3])
    assert family.mean(*p) == 0.25 * 0.5 + 0.5 * 3
    assert family.log_density(1.5, *p) == -INF
    assert (family.sample(rng, 10_000, *p) == 0).mean() == pytest.approx(0.25, abs=0.018)
    assert get("truncated_empirical_cdf").mean(*p, 0.0, 1.0) == pytest.approx(0.25)
    assert get("truncated_empirical_cdf").mean(*p, 0.5, 1.0) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("name", "p", "message"),
    [
        ("normal", (0.0, -1.0), "normal: sigma must be non-negative, got -1"),
        ("gamma", (None, INF), "gamma: lambda must be finite, got Infinity"),
        ("uniform", (2.0, 1.0), "uniform: a must not exceed b"),
        ("flat", (INF, INF), "flat: there must be a finite number"),
        ("hypergeometric", (5.0, 6.0, 1.0), "must not exceed pop_n"),
        ("categorical", ([0.5, 0.4], [1.0, 2.0]), "probs must sum to 1, got 0.9"),
        ("categorical", ([0.5, 0.5], [1.0]), "must have the same length, got 2 and 1"),
        ("categorical", ([], []), "probs must be a non-empty array"),
        ("categorical", ([[1.0]], [[1.0]]), "of one dimension"),
        ("categorical", ([1.0, None], [1.0, 2.0]), "every entry of probs must be a number"),
        ("empirical_cdf", ([1.0, 1.0], [0.0, 1.0]), "grid must be two or more increasing"),
        ("empirical_cdf", ([0.0, 1.0], [0.0, 0.9]), "must end at 1"),
    ],
)
def test_bad_parameters(name, p, message):
    with pytest.raises(InvalidArgument, match=message):
        get(name).check(*p)


def test_the_registry():
    assert all(get(name).name == name for name in families.names())
    assert get("wald") is get("inverse_gaussian")
    assert get("truncated_wald").base is get("wald")
    for name in ("", "base", "_arrays", "..errors", "normal.py", "truncated_truncated_normal"):
        assert not families.exists(name)
        with pytest.raises(InvalidArgument, match="no distribution family"):
            get(name)


def test_common_posteriors_need_no_scipy():
    script = """
import sys
import numpy as np
from provsql_py.families import conjugacy, get, names

for name in names():
    get("truncated_" + name)
for name, slot, prior, p, data in [
    ("normal", 0, "normal", (None, 1.0), [0, 1]),
    ("bernoulli", 0, "beta", (None,), [0, 1]),
    ("binomial", 1, "beta", (1e8, None), [3, 1e7]),
    ("poisson", 0, "gamma", (None,), [0, 1]),
    ("poisson", 0, "gamma", (None,), [5, 1e9]),
    ("exponential", 0, "gamma", (None,), [0, 1]),
]:
    rule = conjugacy.rule(name, slot, prior)
    posterior, _ = rule.message(np.array(data, float), 1.0, p, 1.0, 0.0, 1.0).update(0.5, 2.0)
    get(prior).mean(*posterior), get(prior).variance(*posterior)
print(sorted({"scipy", "numba"} & set(sys.modules)))
"""
    root = Path(families.__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "[]\n"
