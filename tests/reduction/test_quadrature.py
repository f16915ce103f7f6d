"""Quadrature is right to the error that it reports, or it declines."""

import subprocess
import sys
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest
from circuits import joint_draws, marginal_moments, model_of, observations, solve
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import write
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference import quadrature
from provsql_py.inference.quadrature import small
from provsql_py.inference.solution import Request
from provsql_py.runtime import Settings

LEVELS = np.array([0.001, 0.05, 0.5, 0.95])


def by_quadrature(rows):
    return quadrature.solve(model_of(rows), Request(Settings(rv_mc_samples=0)))


def test_a_cauchy_prior():
    solution = solve(model_of(observations(["normal(cauchy(0,1)@x,0.5)"], [2])))
    assert solution.report.log_evidence == pytest.approx(-2.640688372, abs=1e-9)
    assert marginal_moments(solution, "cauchy(0,1)@x")[0] == pytest.approx(1.789289762, abs=1e-9)


@given(st.floats(-3, 4), st.floats(-6, 6), st.floats(0, 6))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_gamma_posteriors_of_any_size(log_shape, log_rate, log_count):
    shape, rate, count = 10**log_shape, 10**log_rate, round(10**log_count)
    prior = f"gamma({shape!r},{rate!r})@x"
    solution = by_quadrature([f"observe(poisson(mul({prior},{rate!r}))#a.1,{count})"])
    truth = stats.nbinom.logpmf(count, shape, 0.5)
    assert solution.report.log_evidence == pytest.approx(truth, abs=1e-7)
    posterior = stats.gamma(shape + count, scale=0.5 / rate)
    np.testing.assert_allclose(
        posterior.cdf(solution.quantiles(parse(prior), LEVELS)), LEVELS, atol=2e-5
    )
    np.testing.assert_allclose(
        solution.cdf(parse(f"neg({prior})"), -posterior.isf(LEVELS)), LEVELS, atol=2e-5
    )


def skewed_pair():
    """a and a·b have independent gamma posteriors, so the logs of a and b are correlated."""
    first, second = "exp(flat(-inf,inf)@a)", "exp(flat(-inf,inf)@b)"
    return observations([f"poisson({first})", f"poisson(mul({first},{second}))"], [4, 30])


def test_marginals_of_correlated_variables():
    solution = by_quadrature(skewed_pair())
    assert solution.report.log_evidence == pytest.approx(-np.log(4 * 30), abs=1e-7)
    for name, law in (("a", stats.gamma(4)), ("b", stats.betaprime(30, 4))):
        cuts = solution.quantiles(parse(f"exp(flat(-inf,inf)@{name})"), LEVELS)
        np.testing.assert_allclose(law.cdf(cuts), LEVELS, atol=5e-5)
    for text in ("abs(sub(flat(-inf,inf)@a,1))", "add(flat(-inf,inf)@a,flat(-inf,inf)@b)"):
        with pytest.raises(Declined):
            solution.quantiles(parse(text), LEVELS)


@pytest.mark.parametrize("counts", [(400, 300), (60, 5000), (5000, 900), (300, 2000, 500)])
def test_marginals_across_the_lattice_need_no_further_nodes(counts, monkeypatch):
    """Each rate is the one before times a ratio, whose posterior is then beta prime."""
    ratios = [f"exp(flat(-inf,inf)@r{place})" for place in range(len(counts))]
    rates = accumulate(ratios, "mul({},{})".format)
    solution = by_quadrature(observations([f"poisson({rate})" for rate in rates], counts))
    monkeypatch.setattr(solution.lattice.target, "log_density", None)
    for ratio, (before, count) in zip(ratios[1:], pairwise(counts), strict=True):
        cuts = solution.quantiles(parse(ratio), LEVELS)
        np.testing.assert_allclose(stats.betaprime(count, before).cdf(cuts), LEVELS, atol=1e-5)


@pytest.mark.parametrize("work", [1, 10**9], ids=["cheap", "costly"])
def test_draws_are_continuous_and_have_the_joint_law(work):
    solution = by_quadrature(skewed_pair())
    solution.lowered.work = work
    draws = np.exp(joint_draws(solution, ["flat(-inf,inf)@a", "flat(-inf,inf)@b"], 200_000))
    assert len(np.unique(draws[:, 0])) == len(draws)
    assert stats.kstest(draws[:, 0], stats.gamma(4).cdf).pvalue > 0.001
    assert stats.kstest(draws.prod(axis=1), stats.gamma(30).cdf).pvalue > 0.001


def test_which_means_the_nodes_can_give():
    """The posterior of b has moments below the fourth."""
    a, b = (
        np.exp(values[:, 0]) for values in by_quadrature(skewed_pair()).points().values.values()
    )
    columns = np.column_stack([a, a * a, b, b**4, b**6, a > 4, a * b > 28])
    trusted = by_quadrature(skewed_pair()).integrates(columns)
    assert trusted.tolist() == [True, True, True, False, False, False, False]


def test_three_dimensions():
    shares = [f"gamma({k},1)@g{k}" for k in (2, 3, 5)]
    solution = by_quadrature(observations([f"poisson(add({','.join(shares)}))"], [17]))
    assert solution.report.log_evidence == pytest.approx(stats.nbinom.logpmf(17, 10, 0.5), abs=1e-6)
    assert marginal_moments(solution, shares[0])[0] == pytest.approx(0.2 * 27 / 2, rel=1e-5)


@pytest.mark.parametrize("noise", [2.0, 0.3, 0.05])
def test_two_peaks(noise):
    x = "logistic(1,2)@x"
    solution = by_quadrature(observations([f"normal(mul({x},{x}),{noise})"], [9]))
    density = lambda x: stats.logistic.pdf(x, 1, 2) * stats.norm.pdf(9, x * x, noise)  # noqa: E731
    truth = sum(
        integrate.quad(density, end, end + 8, points=[-3, 3], limit=200)[0] for end in (-8, 0)
    )
    assert solution.report.log_evidence == pytest.approx(np.log(truth), abs=1e-7)


def test_two_peaks_in_two_dimensions():
    x, y = "logistic(1,2)@x", "logistic(0,1)@y"
    solution = by_quadrature(
        observations([f"normal(mul({x},{x}),1)", f"logistic(sub({x},{y}),1)"], [9, 0])
    )
    grid = np.linspace(-30, 30, 3001)
    inner = stats.logistic.pdf(grid[:, None] - grid) @ stats.logistic.pdf(grid)
    truth = inner @ (stats.logistic.pdf(grid, 1, 2) * stats.norm.pdf(9, grid**2)) * 0.02**2
    assert solution.report.log_evidence == pytest.approx(np.log(truth), abs=1e-6)


def test_heavy_tails_and_kinks():
    heavy = by_quadrature(observations(["cauchy(flat(-inf,inf)@x,3)"], [1e6]))
    assert heavy.report.log_evidence == pytest.approx(0, abs=1e-7)
    kinked = by_quadrature(observations(["normal(laplace(0,1)@x,1)"], [0.7]))
    truth = np.exp(0.5) / 2 * sum(np.exp(s) * special.ndtr(-s - 1) for s in (0.7, -0.7))
    assert kinked.report.log_evidence == pytest.approx(np.log(truth), abs=1e-6)


@pytest.mark.parametrize(
    "rows",
    [
        observations(["bernoulli(sigmoid(flat(-inf,inf)@x))"], [1]),
        observations(["normal(0,flat(0,inf)@x)"], [1]),
        observations(["normal(0,sqrt(add(1,exp(flat(-inf,inf)@x))))"], [30]),
        observations(["poisson(normal(1,1)@x)"], [0]),
    ],
    ids=["separation", "a slow tail", "a plateau beyond a valley", "a wall"],
)
def test_what_it_cannot_integrate_gives_no_number(rows):
    with pytest.raises((Declined, InferenceFailed)):
        by_quadrature(rows)


def test_a_small_model_does_not_load_numba():
    script = """
import sys
from circuits import model_of, observations, solve
law = "normal(normal(0,half_normal(1)@tau)@x,half_normal(1)@sigma)"
solve(model_of(observations([law] * 3, [1, 2, 4])))
sys.exit("numba" in sys.modules)
"""
    assert (
        subprocess.run(
            [sys.executable, "-c", script], cwd=Path(__file__).parent, check=False
        ).returncode
        == 0
    )


A, B, SCALE = "normal(0.5,2)@a", "logistic(0,1)@b", "lognormal(0,0.7)@s"
SMALL_MODELS = [
    (f"bernoulli(sigmoid(add({A},mul({B},{{x}}))))", lambda y: y > 0),
    (f"bernoulli(normal_cdf(mul({A},{{x}})))", lambda y: y > 0),
    (f"binomial(9,sigmoid(sub({A},{{x}})))", lambda y: min(9, round(y * y))),
    (f"poisson(exp(add({A},mul({B},{{x}}))))", lambda y: round(y * y)),
    (f"exponential(exp(mul({B},{{x}})))", abs),
    (f"student_t(4,{A},{SCALE})", float),
    (f"weibull(gamma(3,2)@k,{SCALE})", lambda y: abs(y) + 0.1),
    ("poisson(mul(uniform(1,4)@u,exp({x})))", lambda y: round(y * y)),
    (f"normal(exp({A}),mul({SCALE},exp({{x}})))", float),
]


@pytest.mark.parametrize(("law", "datum"), SMALL_MODELS)
@given(st.integers(0, 10**6), st.integers(2, 25))
@settings(max_examples=3, derandomize=True, deadline=None)
def test_gates_and_the_traced_density_agree(law, datum, seed, count):
    x, y = np.random.default_rng(seed).normal(size=(2, count)).tolist()
    model = model_of(observations([law.format(x=each) for each in x], map(datum, y)))
    request = Request(Settings(rv_mc_samples=0))
    quick, traced = small.solve(model, request), quadrature.solve(model, request)
    assert quick.report.log_evidence == pytest.approx(traced.report.log_evidence, abs=1e-6)
    points = np.random.default_rng(0).normal(size=(20, len(model.latents)))
    targets = quick.lattice.target, traced.lattice.target
    np.testing.assert_allclose(*(target.log_density(points) for target in targets), rtol=1e-9)
    for leaf in model.latents:
        mean, deviation = marginal_moments(traced, write(leaf))
        assert quick.moment(leaf, 1, False) == pytest.approx(mean, abs=1e-5 * deviation)
        assert quick.moment(leaf, 2, True) == pytest.approx(deviation**2, rel=1e-4)
        np.testing.assert_allclose(
            traced.cdf(leaf, quick.quantiles(leaf, LEVELS)), LEVELS, atol=5e-5
        )


@pytest.mark.parametrize(
    ("law", "datum", "truth"),
    [
        ("bernoulli(sigmoid(normal(60,1)@x))", 0, 0.5 - 60),
        ("bernoulli(sub(1,sigmoid(normal(60,1)@x)))", 1, 0.5 - 60),
        ("negative_binomial(1e26,sigmoid(normal(60,0.0001)@x))", 0, -1e26 * np.exp(-60)),
        ("poisson(exp(ln(gamma(0.001,1)@x)))", 0, 0.001 * np.log(0.5)),
    ],
)
def test_a_small_model_loses_no_mass_to_rounding(law, datum, truth):
    solution = solve(model_of(observations([law], [datum])))
    assert solution.report.log_evidence == pytest.approx(truth, abs=1e-7)


def test_a_support_whose_end_is_a_sum():
    """The width has the density (w − 1) · w^−n from the range of the data on, which is 1."""
    start, width, count = "flat(-inf,inf)@start", "flat(0,inf)@width", 500
    law = f"uniform({start},add({start},{width}))"
    solution = solve(model_of(observations([law] * count, np.linspace(3, 4, count))))
    assert solution.report.log_evidence == pytest.approx(-np.log((count - 1) * (count - 2)))
    assert marginal_moments(solution, width)[0] == pytest.approx((count - 1) / (count - 3))
