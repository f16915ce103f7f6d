"""Importance sampling with a conditional Laplace approximation, against quadrature."""

import numpy as np
import pytest
from sampler_targets import assert_evidence, assert_mean, normal, with_normal_prior
from scipy import stats

from provsql_py.errors import Declined
from provsql_py.samplers import nested
from provsql_py.samplers.target import Goal

DATA = np.array([1.5, -2.0, 0.7, 2.5, -1.0])


def test_noise_that_the_data_tie_tightly_to_its_scale():
    """y = exp(h)·z + error with standard normal z, so given h each y is normal."""
    target = with_normal_prior(6, 1.0, lambda p: normal(DATA, np.exp(p[0]) * p[1:], 0.02))
    sample = nested.sample(target, np.random.default_rng(0), Goal(1000))
    logs = np.linspace(-3, 4, 701)
    variances = np.exp(2 * logs) + 0.02**2
    joint = stats.norm.pdf(logs) * stats.norm.pdf(DATA[:, None], 0, variances**0.5).prod(axis=0)
    assert_evidence(sample, np.log(joint.sum() * 0.01))
    given = np.array([logs, DATA[0] * np.exp(logs) / variances])
    assert_mean(sample, sample.points[:, :2], given @ joint / joint.sum())


def test_it_declines_where_no_few_variables_leave_the_rest_concave():
    target = with_normal_prior(5, 1.0, lambda p: -np.log1p((p - DATA) ** 2))
    with pytest.raises(Declined, match="not concave"):
        nested.sample(target, np.random.default_rng(0), Goal(1000))
