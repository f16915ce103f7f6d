"""Each closed form against numerical integration of SciPy's densities."""

import itertools
import math

import numpy as np
import pytest
from family_table import TABLE, case_id, cases
from numpy.testing import assert_allclose
from scipy import special

from provsql_py import families
from provsql_py.errors import Declined

LEVELS = np.array([0.031, 0.33, 0.61, 0.94])


def frozen(name, p):
    return TABLE[name].scipy(*p)


def average(name, p, function, kinks=()):
    """E[function(X)], by a sum or by the tanh-sinh rule over the level."""
    law = frozen(name, p)
    if families.get(name).discrete:
        x = np.arange(law.support()[0], min(law.support()[1], 600) + 1)
        x = x[law.pmf(x) > 0]
        return function(x[:, None]).T @ law.pmf(x)
    t = np.linspace(-3.1, 3.1, 125)
    nodes = special.expit(np.pi * np.sinh(t))
    weights = nodes * nodes[::-1] * np.pi * np.cosh(t) * (t[1] - t[0])
    total = 0
    for lo, hi in itertools.pairwise(np.unique([0, *law.cdf(kinks), 1])):
        x = law.ppf(np.minimum(lo + (hi - lo) * nodes, 1 - 1e-16))
        total += (hi - lo) * function(x[:, None]).T @ weights
    return total


def assert_law(law, cdf):
    family = families.get(law[0])
    family.check(*law[1])
    for x in family.quantile(LEVELS, *law[1]):
        assert_allclose(math.exp(family.log_cdf(x, *law[1])), cdf(x), rtol=1e-8)


MAPS = {
    "stretch": (lambda f, p: f.affine(2.5, 0.0, *p), lambda x: 2.5 * x),
    "shift": (lambda f, p: f.affine(1.0, 3.0, *p), lambda x: x + 3),
    "flip": (lambda f, p: f.affine(-1.0, 1.0, *p), lambda x: 1 - x),
    "exp": (lambda f, p: f.exp(*p), np.exp),
    "log": (lambda f, p: f.log(*p), np.log),
    "root": (lambda f, p: f.power(0.5, *p), np.sqrt),
    "reciprocal": (lambda f, p: f.power(-1.0, *p), np.reciprocal),
    "canonical": (lambda f, p: f.canonical(*p), lambda x: x),
}
LOCATED = "normal logistic laplace cauchy student_t uniform flat"
CLOSED = {
    "stretch": f"{LOCATED} half_normal half_cauchy lognormal gamma exponential erlang chi_squared "
    "inverse_gamma inverse_gaussian weibull pareto",
    "shift": LOCATED,
    "flip": f"{LOCATED} beta",
    "exp": "normal exponential",
    "log": "lognormal pareto",
    "root": "lognormal exponential weibull pareto",
    "reciprocal": "lognormal gamma exponential erlang chi_squared inverse_gamma",
    "canonical": " ".join(name for name, _ in cases("ordinary")),
}


@pytest.mark.parametrize("kind", MAPS)
def test_monotone_maps_carry_the_quantiles(kind):
    rule, function = MAPS[kind]
    closed = set()
    for name, p in cases("ordinary"):
        try:
            result, result_p = rule(families.get(name), p)
        except Declined:
            continue
        closed.add(name)
        levels = 1 - LEVELS if kind in ("flip", "reciprocal") else LEVELS
        expected = function(frozen(name, p).ppf(levels))
        assert_allclose(families.get(result).quantile(LEVELS, *result_p), expected, rtol=1e-10)
    assert closed == set(CLOSED[kind].split())


def test_other_maps():
    normal = families.get("normal")
    assert_law(normal.power(2, 0.0, 3.0), lambda x: special.erf(math.sqrt(x / 18)))
    family, p = families.get("truncated_normal"), (1.0, 2.0, 0.0, math.inf)
    assert_law(family.affine(-2.0, 1.0, *p), lambda x: math.exp(family.log_sf((1 - x) / 2, *p)))
    assert families.get("uniform").canonical(0.0, 1.0) == ("beta", (1.0, 1.0))


SUMS = [
    ("normal", (1.0, 2.0), "normal", (-3.0, 1.5)),
    ("cauchy", (1.0, 0.5), "cauchy", (-3.0, 4.0)),
    ("gamma", (2.5, 2.0), "gamma", (1.5, 2.0)),
    ("exponential", (2.0,), "exponential", (2.0,)),
    ("erlang", (3.0, 0.5), "chi_squared", (3.0,)),
    ("poisson", (2.0,), "poisson", (3.5,)),
    ("binomial", (4.0, 0.3), "binomial", (6.0, 0.3)),
    ("bernoulli", (0.3,), "bernoulli", (0.3,)),
    ("negative_binomial", (2.0, 0.4), "negative_binomial", (0.5, 0.4)),
]


@pytest.mark.parametrize(("name", "p", "other", "q"), SUMS, ids=case_id)
def test_sums(name, p, other, q):
    law = families.get(name).add(p, other, q)
    second = frozen(other, q)
    assert_law(law, lambda z: average(name, p, lambda x: second.cdf(z - x), [z]))
    if name == other != "normal":
        many = families.get(name).sum_of(*np.array([p, q]).T)
        assert many[0] == law[0]
        assert many[1] == pytest.approx(law[1], rel=1e-15)


def test_product_of_lognormals():
    p, q = (0.5, 0.4), (-1.0, 0.8)
    law, second = families.get("lognormal").multiply(p, "lognormal", q), frozen("lognormal", q)
    assert_law(law, lambda z: average("lognormal", p, lambda x: second.cdf(z / x)))


@pytest.mark.parametrize(
    ("name", "p", "q"),
    [
        ("exponential", (2.0,), (0.3,)),
        ("weibull", (1.7, 2.0), (1.7, 3.0)),
        ("pareto", (2.0, 1.0), (2.0, 2.5)),
        ("geometric", (0.2,), (0.1,)),
    ],
    ids=case_id,
)
def test_minima(name, p, q):
    law = families.get(name).minimum(p, name, q)
    assert_law(law, lambda z: 1 - frozen(name, p).sf(z) * frozen(name, q).sf(z))


@pytest.mark.parametrize(
    ("name", "p", "other", "q"),
    [
        ("normal", (1.0, 2.0), "normal", (-0.5, 1.5)),
        ("lognormal", (1.0, 0.5), "lognormal", (0.2, 0.7)),
        ("cauchy", (1.0, 2.0), "cauchy", (0.0, 1.5)),
        ("exponential", (2.0,), "exponential", (0.3,)),
        ("gamma", (2.5, 2.0), "chi_squared", (3.0,)),
        ("inverse_gamma", (2.5, 2.0), "inverse_gamma", (3.0, 1.0)),
        ("uniform", (0.0, 2.0), "uniform", (1.0, 4.0)),
        ("uniform", (0.0, 5.0), "uniform", (1.0, 2.0)),
        ("uniform", (3.0, 5.0), "uniform", (1.0, 2.0)),
        ("weibull", (1.7, 2.0), "weibull", (1.7, 3.0)),
        ("pareto", (2.0, 1.0), "pareto", (3.0, 2.5)),
    ],
    ids=case_id,
)
def test_comparisons_both_ways(name, p, other, q):
    second = frozen(other, q)
    expected = average(name, p, second.cdf, second.support())[0]
    forward = math.exp(families.get(name).log_probability_greater(p, other, q))
    backward = math.exp(families.get(other).log_probability_greater(q, name, p))
    assert (forward, backward) == pytest.approx((expected, 1 - expected), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "slot", "power", "prior", "prior_p", "p"),
    [
        ("normal", 0, 1, "normal", (1.0, 2.0), (None, 1.5)),
        ("normal", 1, -0.5, "gamma", (3.0, 2.0), (1.0, None)),
        ("normal", 1, 0.5, "inverse_gamma", (3.0, 2.0), (1.0, None)),
        ("lognormal", 0, 1, "normal", (1.0, 0.5), (None, 0.7)),
        ("poisson", 0, 1, "gamma", (3.0, 0.5), (None,)),
        ("poisson", 0, 1, "gamma", (3e9, 1e9), (None,)),
        ("poisson", 0, 1, "exponential", (0.5,), (None,)),
        ("binomial", 1, 1, "beta", (2.0, 3.0), (9.0, None)),
        ("binomial", 0, 1, "poisson", (6.0,), (None, 0.4)),
        ("binomial", 0, 1, "binomial", (12.0, 0.6), (None, 0.4)),
    ],
)
def test_predictives(name, slot, power, prior, prior_p, p):
    def given(theta):
        parameters = (*p[:slot], theta**power, *p[slot + 1 :])
        return lambda x: np.exp(families.get(name).log_cdf(x, *parameters))

    law = families.get(name).predictive_of_power(power, slot, prior, prior_p, *p)
    assert_law(law, lambda x: average(prior, prior_p, lambda theta: given(theta)(x)))


@pytest.mark.parametrize(
    ("name", "p", "q"),
    [
        *[(name, (1.0, 0.5), (0.2, 1.5)) for name in ("normal", "lognormal", "laplace", "cauchy")],
        *[(name, (2.5, 1.5), (1.2, 3.0)) for name in ("gamma", "inverse_gamma", "beta", "weibull")],
        *[(name, (0.3,), (0.6,)) for name in ("exponential", "poisson", "bernoulli", "geometric")],
        *[(name, (8.0, 0.3), (8.0, 0.6)) for name in ("binomial", "negative_binomial", "erlang")],
        *[(name, (1.0, 3.0), (0.0, 7.0)) for name in ("uniform", "discrete_uniform")],
        *[(name, (2.0,), (3.5,)) for name in ("half_normal", "half_cauchy", "chi_squared")],
        ("pareto", (2.0, 3.0), (1.0, 1.5)),
        ("categorical", ([0.2, 0.8], [2.0, 1.0]), ([0.5, 0.3, 0.2], [1.0, 2.0, 3.0])),
    ],
    ids=case_id,
)
def test_kullback_leibler(name, p, q):
    family = families.get(name)
    first, second = (
        getattr(frozen(name, r), "logpmf" if family.discrete else "logpdf") for r in (p, q)
    )
    kinks = [0.2, 1.0] if name == "laplace" else []
    expected = average(name, p, lambda x: first(x) - second(x), kinks)[0]
    assert family.kl(p, q) == pytest.approx(expected, rel=1e-8)
    assert family.kl(p, p) == pytest.approx(0, abs=1e-14)


def test_divergence_is_infinite_where_the_second_law_has_no_mass():
    assert families.get("uniform").kl((0.0, 2.0), (0.0, 1.0)) == math.inf
    assert families.get("pareto").kl((1.0, 2.0), (2.0, 2.0)) == math.inf
    assert families.get("bernoulli").kl((0.5,), (1.0,)) == math.inf
    assert families.get("poisson").kl((0.5,), (0.0,)) == math.inf


@pytest.mark.parametrize(
    ("name", "rule", "arguments"),
    [
        ("gamma", "add", ((2.0, 1.0), "gamma", (2.0, 3.0))),
        ("gamma", "sum_of", (np.ones(2), np.array([1.0, 2.0]))),
        ("binomial", "add", ((2.0, 0.1), "binomial", (2.0, 0.2))),
        ("normal", "add", ((0.0, 1.0), "uniform", (0.0, 1.0))),
        ("normal", "affine", (1e300, 0.0, 0.0, 1e300)),
        ("normal", "predictive", (1, "gamma", (1.0, 1.0), 0.0, None)),
        ("uniform", "affine", (1.0, 1e9, 0.0, 1e-5)),
        ("weibull", "minimum", ((1.0, 1.0), "weibull", (2.0, 1.0))),
        ("weibull", "log_probability_greater", ((1.0, 1.0), "weibull", (2.0, 1.0))),
        ("logistic", "kl", ((0.0, 1.0), (1.0, 1.0))),
    ],
)
def test_rules_decline_what_is_not_closed(name, rule, arguments):
    with pytest.raises(Declined):
        getattr(families.get(name), rule)(*arguments)
