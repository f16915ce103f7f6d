"""Targets written by hand on the tape, for the samplers' tests."""

import numpy as np
from scipy import special

from provsql_py import tape
from provsql_py.samplers import importance, metropolis, nuts, smc, weights
from provsql_py.samplers.target import Target

METHODS = {
    "importance": importance.sample,
    "nuts": nuts.sample,
    "smc": smc.sample,
    "mh": metropolis.sample,
}


def build(dimension, prior, likelihood, draw_prior=None, **options):
    point = tape.parameters(tape.Graph(dimension))
    parts = (tape.total(prior(point)), tape.total(likelihood(point)))
    return Target(dimension, *parts, draw_prior, **options)


def flat(point):
    return 0.0


def normal(value, mean, deviation):
    return -0.5 * ((value - mean) / deviation) ** 2 - np.log(deviation) - 0.5 * np.log(2 * np.pi)


def log_of_gamma(point, shape, rate):
    """The density of the log of a gamma variable."""
    return shape * (point + np.log(rate)) - rate * np.exp(point) - special.gammaln(shape)


def binomial(successes, trials, chance):
    return special.xlogy(successes, chance) + special.xlog1py(trials - successes, -chance)


def with_normal_prior(dimension, deviation, likelihood):
    return build(
        dimension,
        lambda point: normal(point, 0.0, deviation),
        likelihood,
        lambda generator, count: generator.normal(0, deviation, (count, dimension)),
    )


def shares(sample):
    count = len(sample.points)
    return weights.normalise(np.zeros(count) if sample.log_weights is None else sample.log_weights)


def assert_mean(sample, values, expected):
    """Within four standard errors, by the effective size that the sampler claims."""
    mean = shares(sample) @ values
    error = np.sqrt(shares(sample) @ (values - mean) ** 2 / sample.ess)
    assert np.all(np.abs(mean - expected) <= 4 * error), (mean, expected, error)


def assert_evidence(sample, expected):
    if sample.method in ("importance", "smc"):
        assert abs(sample.log_evidence - expected) <= 4 * sample.log_evidence_se + 1e-9
        assert sample.log_evidence_se < 0.1
