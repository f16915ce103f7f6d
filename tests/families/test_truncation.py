"""Truncation of every family, against quadrature or sums of the untruncated density."""

import itertools
import math

import numpy as np
import pytest
from family_table import TABLE, case_id, cases, mp
from numpy.testing import assert_allclose
from scipy import integrate, stats

from provsql_py import families
from provsql_py.errors import Declined, InvalidArgument

INF = math.inf


def truncated(name):
    return families.get("truncated_" + name)


@pytest.mark.parametrize(("name", "p"), cases("ordinary"), ids=case_id)
def test_an_ordinary_interval(name, p):
    family, reference = truncated(name), TABLE[name].scipy(*p)
    lo, inside, hi = reference.ppf([0.25, 0.6, 0.97])
    p = (*p, lo, hi)
    family.check(*p)

    def total(function, end=hi):
        if family.discrete:
            x = np.arange(lo, end + 1)
            x = x[reference.pmf(x) > 0]
            return function(x) @ reference.pmf(x)
        cuts = np.unique(np.clip([*np.linspace(lo, end, 5), 0.5, 1, 1.5, 4], lo, end))
        pieces = itertools.pairwise(cuts)
        return sum(
            integrate.fixed_quad(lambda x: function(x) * reference.pdf(x), *ends, n=60)[0]
            for ends in pieces
        )

    log_density = reference.logpmf if family.discrete else reference.logpdf
    mass = total(np.ones_like)
    mean = total(lambda x: x) / mass
    expected = {
        family.log_density(inside, *p): log_density(inside) - np.log(mass),
        family.formula(inside, *p): log_density(inside) - np.log(mass),
        family.log_cdf(inside, *p): np.log(total(np.ones_like, inside) / mass),
        family.mean(*p): mean,
        family.variance(*p): total(lambda x: (x - mean) ** 2) / mass,
        family.moment(3, *p): total(lambda x: x**3) / mass,
        family.central_moment(3, *p): total(lambda x: (x - mean) ** 3) / mass,
        family.entropy(*p): np.log(mass) - total(log_density) / mass,
    }
    assert_allclose(list(expected), list(expected.values()), rtol=1e-10, atol=1e-12)
    level = math.exp(family.log_cdf(inside, *p)) - 1e-9 * family.discrete
    assert family.quantile(level, *p) == pytest.approx(inside, rel=1e-10)
    assert (family.log_density(np.array([lo - 1, hi + 1]), *p) == -INF).all()
    draws = family.sample(np.random.default_rng(3), 5000, *p)
    assert lo <= draws.min() <= draws.max() <= hi
    assert abs(draws.mean() - mean) < 4 * math.sqrt(family.variance(*p) / len(draws))


# name, parameters, lo, hi, and a width over which the density has fallen to nothing
RARE = [
    ("normal", (0.0, 1.0), 40.0, INF, 2),
    ("normal", (0.0, 1.0), 1000.0, 1000.001, 1),
    ("normal", (0.3, 1.0), 0.0, 1e-12, 1),
    ("normal", (1e9, 1.0), 1e9 + 5, INF, 10),
    ("logistic", (0.0, 1.0), 2000.0, INF, 60),
    ("laplace", (0.0, 1.0), -1e-9, 3e-9, 1),
    ("student_t", (3.0, 0.0, 1.0), 1e8, 2e8, 1e8),
    ("cauchy", (0.0, 1.0), 1e12, 1e12 + 1e4, 1e4),
    ("lognormal", (0.0, 0.1), 1000.0, INF, 100),
    ("gamma", (3.0, 2.0), 1000.0, INF, 40),
    ("gamma", (500.0, 1.0), 0.7, 1.0, 1),
    ("exponential", (2.0,), 1e4, INF, 30),
    ("beta", (3.0, 2000.0), 0.5, 1.0, 0.02),
    ("weibull", (2.0, 1.0), 50.0, INF, 0.6),
    ("inverse_gaussian", (1.0, 2.0), 1500.0, INF, 60),
    ("inverse_gamma", (2.0, 1.0), 0.0009, 0.001, 1),
    ("half_normal", (1.0,), 45.0, 46.0, 1),
    ("pareto", (1.0, 100.0), 1e10, INF, 1e10),
    ("poisson", (2.0,), 500.0, INF, 30),
    ("poisson", (1e9,), 1e9, 1e9 + 3, 3),
    ("poisson", (1e12,), 1e12 + 1e6, 1e12 + 1e6 + 50, 50),
    ("binomial", (1e4, 0.5), 0.0, 100.0, 100),
    ("geometric", (0.5,), 5000.0, INF, 80),
    ("negative_binomial", (2.0, 0.5), 3000.0, INF, 80),
    ("hypergeometric", (1e6, 1e4, 1e4), 2000.0, INF, 30),
    ("beta_binomial", (500.0, 2.0, 900.0), 450.0, INF, 50),
]


@pytest.mark.parametrize(("name", "p", "lo", "hi", "width"), RARE)
def test_a_rare_interval(name, p, lo, hi, width):
    family, exact = truncated(name), [mp.mpf(value) for value in p]
    width = min(width, hi - lo)
    if family.discrete:
        steps, weights = np.arange(width + 1), 1.0
    else:
        nodes, weights = np.polynomial.legendre.leggauss(100)
        steps, weights = (nodes + 1) * width / 2, weights * width / 2
    logs = [TABLE[name].log_density(lo + mp.mpf(step), *exact) for step in steps]
    weights = weights * np.array([float(mp.exp(value - max(logs))) for value in logs])
    log_mass = float(max(logs)) + math.log(weights.sum())
    offset = np.average(steps, weights=weights)
    variance = np.average((steps - offset) ** 2, weights=weights)

    assert family.base.log_interval(lo, hi, *p) == pytest.approx(log_mass, rel=1e-11)
    p = (*p, lo, hi)
    assert family.mean(*p) == pytest.approx(lo + offset, rel=0, abs=1e-9 * offset + 1e-14 * lo)
    assert family.variance(*p) == pytest.approx(variance, rel=1e-8, abs=0)
    draws = family.sample(np.random.default_rng(5), 2000, *p)
    assert lo <= draws.min() <= draws.max() <= hi
    assert abs((draws - lo).mean() - offset) < 4 * math.sqrt(variance / len(draws))
    if not family.discrete:
        assert stats.kstest(draws, lambda x: np.exp(family.log_cdf(x, *p))).pvalue > 1e-3
        assert family.log_cdf(family.quantile(0.2, *p), *p) == pytest.approx(math.log(0.2), 1e-5)


def test_heavy_tails_keep_their_index_on_an_open_side():
    pareto = truncated("pareto")  # a Pareto above 3 is a Pareto with minimum 3
    assert pareto.mean(1.0, 1.01, 3.0, INF) == pytest.approx(3 * 101, rel=1e-10)
    assert pareto.variance(1.0, 2.1, 3.0, INF) == pytest.approx(9 * 21 / 1.21, rel=1e-10)
    assert pareto.variance(1.0, 2.0, 3.0, INF) == INF
    cauchy = truncated("cauchy")
    assert cauchy.mean(0.0, 1.0, 0.0, INF) == INF
    assert cauchy.mean(0.0, 1.0, -INF, 5.0) == -INF
    expected = math.log1p(1e24) / 2 / math.atan(1e12)
    assert cauchy.mean(0.0, 1.0, 0.0, 1e12) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("name", "p"), cases("extreme"), ids=case_id)
def test_numerical_moments_without_bounds_are_the_closed_forms(name, p):
    family, whole = truncated(name), families.get(name)
    if whole.tail_index(*p) > 2:
        spread = math.sqrt(whole.variance(*p))
        assert family.mean(*p, -INF, INF) == pytest.approx(whole.mean(*p), 1e-10, 1e-12 * spread)
        assert family.variance(*p, -INF, INF) == pytest.approx(spread**2, rel=1e-8, abs=0)


def test_a_huge_discrete_range_is_summed():
    chance, start = 1e-9, 5e9  # a geometric forgets the trials that it has survived
    family = truncated("geometric")
    assert family.mean(chance, start + 1, INF) == pytest.approx(start + 1 / chance, rel=1e-12)
    assert family.variance(chance, start, INF) == pytest.approx((1 - chance) / chance**2, rel=1e-11)


def test_a_truncated_flat_is_proper_only_with_both_bounds():
    family = truncated("flat")
    assert not family.proper(-INF, INF, 0.0, INF)
    assert family.log_density(np.array([-1.0, 1.0]), -INF, INF, 0.0, INF).tolist() == [-INF, 0]
    assert family.proper(0.0, INF, -INF, 4.0)
    assert family.mean(0.0, INF, -INF, 4.0) == 2


@pytest.mark.parametrize(
    ("name", "p", "message"),
    [
        ("normal", (0.0, 1.0, 2.0, 1.0), "lo must not exceed hi"),
        ("normal", (0.0, 1.0, math.nan, 1.0), "lo must be a number"),
        ("normal", (0.0, -1.0, 0.0, 1.0), "sigma must be"),
        ("normal", (0.0, 1.0, 1.0, 1.0), "no probability"),
        ("normal", (5.0, 0.0, 0.0, 1.0), "no probability"),
        ("gamma", (1.0, 1.0, -2.0, 0.0), r"gamma\(1, 1\) has no probability from -2 to 0"),
        ("poisson", (1.0, 1.2, 1.8), "no probability"),
        ("uniform", (0.0, 1.0, 2.0, 3.0), "no probability"),
        ("categorical", ([0.5, 0.5], [1.0, 4.0], 2.0, 3.0), "no probability"),
        ("empirical_cdf", ([0.0, 1.0], [0.0, 1.0], 2.0, 3.0), "no probability"),
    ],
)
def test_impossible_truncations_are_refused(name, p, message):
    with pytest.raises(InvalidArgument, match=message):
        truncated(name).check(*p)


@pytest.mark.parametrize(
    ("name", "p"), [("gamma", (0.001, 0.001, 0.0, 10.0)), ("pareto", (1.0, 0.001, 2.0, INF))]
)
def test_entropy_declines_when_the_mass_lies_beyond_doubles(name, p):
    with pytest.raises(Declined, match="doubles"):
        truncated(name).entropy(*p)
