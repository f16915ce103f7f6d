"""Simulation-based calibration (Talts et al. 2018).

With parameters drawn from the prior and data from the model, the posterior probability of lying
below the true value is uniform. The log likelihood is ranked too, which exposes a sampler that
ignores the data or gets the dependence wrong (Modrák et al. 2023).
"""

import numpy as np
import pytest
from sampler_targets import METHODS, binomial, build, log_of_gamma, normal, shares
from scipy import special, stats

from provsql_py import tape
from provsql_py.samplers.target import Goal, Unreliable

REPLICATES = 60


def skewed(generator):
    """A gamma rate with few Poisson counts, on the log scale."""

    def draw(generator, count):
        return np.log(generator.gamma(0.7, 2.0, (count, 1)))

    truth = draw(generator, 1)
    events = generator.poisson(np.exp(truth[0]), 2).sum()
    likelihood = lambda point: events * point - 2 * np.exp(point)  # noqa: E731
    return truth, build(1, lambda point: log_of_gamma(point, 0.7, 0.5), likelihood, draw)


def bounded(generator):
    """Two chances, of which only the first and the product are seen, on the logit scale."""

    def draw(generator, count):
        return special.logit(generator.beta(1.0, 3.0, (count, 2)))

    def likelihood(point):
        first, second = special.expit(point[0]), special.expit(point[1])
        return binomial(seen[0], 8, first) + binomial(seen[1], 40, first * second)

    truth = draw(generator, 1)
    seen = generator.binomial([8, 40], np.cumprod(special.expit(truth[0])))
    prior = lambda point: binomial(1, 4, special.expit(point)) + np.log(3)  # noqa: E731
    return truth, build(2, prior, likelihood, draw)


def funnel(generator):
    """Two group effects, centred, under an unknown scale."""

    def draw(generator, count):
        scales = generator.normal(0, 0.7, (count, 1))
        return np.hstack([scales, np.exp(scales) * generator.normal(size=(count, 2))])

    def prior(point):
        return normal(point[0], 0.0, 0.7) + tape.total(normal(point[1:], 0.0, np.exp(point[0])))

    truth = draw(generator, 1)
    data = generator.normal(truth[0, 1:], 1.0)
    return truth, build(3, prior, lambda point: normal(data, point[1:], 1.0), draw)


@pytest.mark.parametrize("problem", [skewed, bounded, funnel])
@pytest.mark.parametrize("method", METHODS)
def test_true_values_rank_uniformly(method, problem):
    generator, levels = np.random.default_rng(2024), []
    for _ in range(REPLICATES):
        truth, target = problem(generator)
        try:
            sample = METHODS[method](target, generator, Goal(150, 400, forced=True))
        except Unreliable as flawed:  # leaving these out would select on the data
            sample = flawed.sample
        points = np.vstack([truth, sample.points])
        features = np.column_stack([points, target.log_parts(points)[1]])
        levels.append(shares(sample) @ (features[1:] < features[0]))
    for column in np.transpose(levels):
        assert stats.kstest(column, "uniform").pvalue > 1e-3
        assert stats.kstest(np.abs(2 * column - 1), "uniform").pvalue > 1e-3
