"""PSIS leave-one-out against ArviZ, on the same draws."""

import warnings

import numpy as np
import pytest
from scipy import special, stats

from provsql_py.comparison import leave_one_out
from provsql_py.samplers import psis


@pytest.mark.parametrize("efficiency", [1.0, 0.4])
def test_it_agrees_with_arviz(efficiency):
    rng = np.random.default_rng(0)
    data = np.append(rng.standard_normal(19), 9.0)
    means = rng.normal(data.mean(), 20**-0.5, 4000)
    logs = stats.norm.logpdf(data[:, None], means)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

        drawn = arviz.from_dict(
            {"mu": means.reshape(4, -1)}, log_likelihood={"y": logs.T.reshape(4, 1000, 20)}
        )
        theirs = arviz.loo(drawn, pointwise=True, reff=efficiency)
    elpd, p_loo, shapes = leave_one_out.smoothed(logs, np.zeros(4000), efficiency)
    assert elpd == pytest.approx(theirs.loo_i.values, abs=1e-9)
    assert shapes == pytest.approx(theirs.pareto_k.values, abs=1e-9)
    ours = leave_one_out.summarise([leave_one_out.Pointwise(None, elpd, p_loo, shapes, shapes < 1)])
    assert ours[:3] == pytest.approx((theirs.elpd_loo, theirs.se, theirs.p_loo), abs=1e-8)


@pytest.mark.parametrize("repeats", [1, 7])
def test_rows_at_once_equal_rows_one_by_one(repeats):
    """With uneven weights, a far outlier, a constant row, and the ties of repeated draws."""
    rng = np.random.default_rng(1)
    means, log_weights = np.repeat(rng.normal(0, 0.3, (2, 2100 // repeats)), repeats, axis=1)
    logs = stats.norm.logpdf(np.array([0, 1, -3, 40, 3000])[:, None], means)
    logs = np.vstack([logs, log_weights, 0 * means])
    for row, elpd, _, shape in zip(
        logs, *leave_one_out.smoothed(logs, log_weights, 1.0), strict=True
    ):
        ratios, truth = psis.smooth(log_weights - row)
        assert shape == pytest.approx(truth, rel=1e-6)
        assert elpd == pytest.approx(special.logsumexp(special.log_softmax(ratios) + row), abs=1e-7)
