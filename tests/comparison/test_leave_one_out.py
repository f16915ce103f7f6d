"""PSIS leave-one-out against ArviZ, on the same draws."""

import warnings

import numpy as np
import pytest
from scipy import stats

from provsql_py.comparison import leave_one_out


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
