"""Bridge sampling on targets whose integrals and exact draws are known."""

import numpy as np
import pytest
from scipy import signal, special, stats

from provsql_py import tape
from provsql_py.comparison.bridge import Bridge
from provsql_py.comparison.proposals import PROPOSALS
from provsql_py.errors import Declined
from provsql_py.samplers.target import Target

SHAPES = np.array([0.7, 2.0])
MIXING = np.array([[1.0, 0.0], [0.9, 0.5]])


def skewed():
    """Logs of gamma variables, mixed by a matrix: ∫ exp(k·v − exp v) dv = Γ(k)."""
    point = tape.parameters(tape.Graph(2))
    logs = tape.matvec(np.linalg.inv(MIXING), point)
    truth = special.gammaln(SHAPES).sum() + np.log(np.linalg.det(MIXING)) - 800
    return Target(2, tape.total(SHAPES * logs - np.exp(logs)), -800.0), truth


def independent(rng, count):
    return np.log(rng.gamma(SHAPES, size=(count, 2))) @ MIXING.T, None, 0


def chained(rng, count):
    """Four autoregressive chains with the right marginal law, through a Gaussian copula."""
    noise = rng.standard_normal((4, count // 4 + 100, 2)) * np.sqrt(1 - 0.8**2)
    scores = signal.lfilter([1], [1, -0.8], noise, axis=1)[:, 100:].reshape(-1, 2)
    return np.log(special.gammaincinv(SHAPES, special.ndtr(scores))) @ MIXING.T, None, 4


def weighted(rng, count):
    """Gamma variables of scale 2, whose density ratio is exp(−x / 2) up to a constant."""
    wide = rng.gamma(SHAPES, 2, size=(count, 2))
    return np.log(wide) @ MIXING.T, -wide.sum(axis=1) / 2, 0


def estimates(source, proposal, posterior_draws, proposal_draws, runs):
    (target, truth), rng = skewed(), np.random.default_rng(1)
    found = [
        Bridge(target, rng, *source(rng, 2 * posterior_draws), proposal).estimate(proposal_draws)
        for _ in range(runs)
    ]
    assert all(each.converged and each.iterations < 20 for each in found)
    return np.array([(each.log_marginal - truth, each.std_error) for each in found]).T


@pytest.mark.parametrize("proposal", PROPOSALS)
@pytest.mark.parametrize("counts", [(500, 4000), (4000, 500)])
def test_unequal_counts_give_no_bias_and_the_stated_error(proposal, counts):
    misses, errors = estimates(independent, proposal, *counts, runs=100)
    assert abs(misses.mean()) < 4 * misses.std() / 10
    assert 0.75 < misses.std() / np.sqrt(np.mean(errors**2)) < 1.3


@pytest.mark.parametrize("source", [independent, chained, weighted])
def test_two_standard_errors_cover_the_truth(source):
    misses, errors = estimates(source, "warp3", 1000, 2000, runs=300)
    # 95.4% of 300 runs, with a binomial deviation of 1.2%.
    assert 0.9 < np.mean(np.abs(misses) < 2 * errors) < 0.995


def test_warping_and_correlations_lower_the_error():
    errors = [estimates(independent, each, 1000, 1000, runs=5)[1].mean() for each in PROPOSALS]
    assert errors[0] < errors[1] < errors[2]


def test_the_estimate_is_the_fixed_point_of_meng_and_wong():
    from scipy.optimize import brentq

    from provsql_py.comparison.bridge import iterate

    rng = np.random.default_rng(2)

    def ratio(x):
        return 3 * stats.gamma.pdf(x, 2) / stats.norm.pdf(x, 2, 1.5)

    # Neighbours that alternate between low and high have no positive dependence to allow for.
    ordered = np.sort(rng.gamma(2, size=100))
    own = ratio(ordered)
    own = np.sort(own)[np.ravel(np.column_stack([np.arange(50), np.arange(99, 49, -1)]))]
    other = ratio(rng.normal(2, 1.5, 800))

    def gap(r):
        above = np.mean(other / (other / 9 + 8 / 9 * r))
        return above / np.mean(1 / (own / 9 + 8 / 9 * r)) - r

    with np.errstate(divide="ignore"):
        found = iterate(np.log(own), np.full(100, -np.log(100)), 1, np.log(other), 100, 1e-12)
    assert found.log_marginal == pytest.approx(np.log(brentq(gap, 0.1, 30)), abs=1e-9)


def test_too_few_iterations_are_not_converged():
    rng = np.random.default_rng(3)
    estimate = Bridge(skewed()[0], rng, *independent(rng, 1000)).estimate(1000, max_iterations=1)
    assert (estimate.iterations, estimate.converged) == (1, False)


def test_a_proposal_that_barely_overlaps_is_not_converged():
    rng, point = np.random.default_rng(4), tape.parameters(tape.Graph(2))
    ridge = Target(2, -0.5 * point[0] ** 2, -0.5 * ((point[1] - point[0]) / 1e-5) ** 2)
    along = rng.standard_normal(2000)
    points = np.column_stack([along, along + 1e-5 * rng.standard_normal(2000)])
    assert not Bridge(ridge, rng, points, proposal="diagonal").estimate(1000).converged
    estimate = Bridge(ridge, rng, points).estimate(1000)
    assert estimate.log_marginal == pytest.approx(np.log(2 * np.pi * 1e-5), abs=0.01)


def test_a_constant_coordinate_divides_nothing_by_zero():
    rng, point = np.random.default_rng(5), tape.parameters(tape.Graph(2))
    points = np.column_stack([rng.standard_normal(8000), np.full(8000, 3.0)])
    density = -0.5 * point[0] ** 2, tape.guard(point[1] == 3)
    with np.errstate(divide="raise"):
        estimate = Bridge(Target(2, *density, discrete=[1]), rng, points).estimate(8000)
        with pytest.raises(Declined, match="every draw of coordinate 2 is the same"):
            Bridge(Target(2, *density), rng, points)
    assert abs(estimate.log_marginal - 0.5 * np.log(2 * np.pi)) < 4 * estimate.std_error < 0.03
