"""A/B tests on beta posteriors, against an exact sum and SciPy's quadrature."""

from fractions import Fraction
from math import comb, pi, sqrt

import numpy as np
import pytest
from asking import moment, probability, quantiles, read
from scipy import integrate, stats

from provsql_py.readouts import races
from provsql_py.runtime import Settings


def arms(shapes):
    return [f"beta({float(a)!r},{float(b)!r})@p{place}" for place, (a, b) in enumerate(shapes)]


def over(law, function):
    """E function(X), by Simpson's rule over twelve standard deviations on each side."""
    x = np.linspace(*np.clip(law.mean() + law.std() * np.array([-12, 12]), 0, 1), 4001)
    return integrate.simpson(law.pdf(x) * function(x), x=x)


@pytest.mark.parametrize(
    "shapes", [[(3, 9), (5, 7)], [(121, 881), (146, 856)], [(900, 101), (90, 911)]]
)
def test_two_arms_against_an_exact_sum(shapes):
    """Uniform order statistics: B > A when the a-th of one sample precedes the c-th of another."""
    (a, b), (c, d) = shapes
    first, second = a + b - 1, c + d - 1
    ways = sum(comb(a - 1 + k, k) * comb(first - a + second - k, second - k) for k in range(c))
    truth = float(Fraction(ways, comb(first + second, first)))
    pair = arms(shapes)
    assert probability(f"gt({pair[1]},{pair[0]})") == pytest.approx(truth, rel=1e-9, abs=0)
    assert read(races.probability_best, *pair) == pytest.approx([1 - truth, truth], rel=1e-9, abs=0)


@pytest.mark.parametrize("trials", [100, 10**5, 10**8])
def test_a_difference_and_a_ratio(trials):
    shapes = [(0.1 * trials + k * sqrt(trials) / 2 + 1, 0.9 * trials + 1) for k in (0, 1)]
    (a, b), (first, second) = arms(shapes), (stats.beta(*shape) for shape in shapes)
    levels = [0.025, 0.975]
    for target, bound in [
        (f"sub({b},{a})", lambda cut, x: x + cut),
        (f"div({b},{a})", lambda cut, x: x * cut),
        (f"div(sub({b},{a}),{a})", lambda cut, x: x * (1 + cut)),
    ]:
        for level, cut in zip(levels, quantiles(target, levels), strict=True):
            reached = over(first, lambda x, cut=cut, bound=bound: second.cdf(bound(cut, x)))
            assert reached == pytest.approx(level, abs=1e-9)
    ratio = second.mean() * (sum(shapes[0]) - 1) / (shapes[0][0] - 1)
    assert moment(f"div({b},{a})") == pytest.approx(ratio, rel=1e-10)
    assert moment(f"div(sub({b},{a}),{a})") == pytest.approx(ratio - 1, abs=1e-10)


@pytest.mark.parametrize("trials", [10, 10**4, 10**8])
def test_fifty_arms(trials):
    wins = np.random.default_rng(trials).binomial(trials, 0.3, 50)
    shapes = np.column_stack([wins + 1.0, trials - wins + 1.0])
    laws = stats.beta(*shapes.T)
    best, losses = (read(f, *arms(shapes)) for f in (races.probability_best, races.expected_loss))
    for arm in (int(wins.argmax()), 0):
        others = np.arange(50) != arm
        truth = over(
            stats.beta(*shapes[arm]), lambda x, o=others: laws.cdf(x[:, None])[:, o].prod(axis=1)
        )
        assert best[arm] == pytest.approx(truth, abs=1e-9)
    x = np.linspace(laws.ppf(1e-15).max(), laws.isf(1e-15).max(), 2001)
    largest = x[0] + integrate.simpson(1 - laws.cdf(x[:, None]).prod(axis=1), x=x)
    assert losses == pytest.approx(largest - laws.mean(), rel=1e-8)
    assert sum(best) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    "law", ["beta(0.5,10.5)", "beta(10.5,0.5)", "beta(0.001,9)", "poisson(3)", "cauchy(0,1)"]
)
def test_equal_arms_are_equally_likely_to_be_best(law):
    """Singular densities, ties and heavy tails."""
    found = read(races.probability_best, *(f"{law}@x{place}" for place in range(4)))
    assert found == pytest.approx([1 / 4] * 4, abs=1e-9)


@pytest.mark.parametrize("op", ["sub", "div"])
@pytest.mark.parametrize(
    "shapes", [[(0.5, 10.5), (10.5, 0.5)], [(1, 11), (3, 9)], [(1e8, 3), (1e8, 2)]]
)
def test_allowing_draws_does_not_make_an_interval_sampled(op, shapes):
    target = f"{op}({','.join(arms(shapes))})"
    assert quantiles(target, [0.025, 0.975], settings=Settings()) == quantiles(
        target, [0.025, 0.975]
    )


def test_other_kinds_of_arm():
    uniforms = ["uniform(0,1)@u", "uniform(0,1)@v"]
    assert read(races.probability_best, *uniforms, "0.5") == pytest.approx([3 / 8, 3 / 8, 1 / 4])
    assert read(races.expected_loss, uniforms[0], "0.5") == pytest.approx([1 / 8, 1 / 8])
    shared = [f"normal(normal(0,5)@mu,1)@x{place}" for place in range(3)]
    assert read(races.expected_loss, *shared[:2]) == pytest.approx([1 / sqrt(pi)] * 2)
    assert read(races.probability_best, shared[0], shared[0]) == [0.5, 0.5]
    sampled = read(races.probability_best, *shared, settings=Settings())
    assert sampled == pytest.approx([1 / 3] * 3, abs=5 * sqrt(2 / 9 / 10_000))
