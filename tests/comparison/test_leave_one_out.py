"""PSIS leave-one-out against ArviZ on the same draws, and the exact ways against refitting."""

import warnings

import numpy as np
import pytest
from scipy import special, stats

from provsql_py.circuit.columns import Column
from provsql_py.circuit.reading import parse
from provsql_py.comparison import leave_one_out, weighting
from provsql_py.comparison.marginals import Evidence
from provsql_py.runtime import Settings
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
    elpd, p_loo, shapes = weighting.smoothed(logs, np.zeros(4000), efficiency)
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
    for row, elpd, _, shape in zip(logs, *weighting.smoothed(logs, log_weights, 1.0), strict=True):
        ratios, truth = psis.smooth(log_weights - row)
        assert shape == pytest.approx(truth, rel=1e-6)
        assert elpd == pytest.approx(special.logsumexp(special.log_softmax(ratios) + row), abs=1e-7)


def left_out(law, data, settings):
    text = f"times[{len(data)}](observe({law}@y[*]|1:{len(data)},{Column(data).text()}))"
    (piece,) = leave_one_out.pointwise(Evidence(parse(text), settings))
    return piece


X, GROUPS = np.sin(np.arange(40.0)), np.arange(40.0) % 5
Y = np.cos(np.arange(40.0) ** 2) + X + GROUPS / 3
LINE = f"add(normal(0,2)@g[*]|0:4|{Column(GROUPS).text()},mul(normal(0,1)@b,{Column(X).text()}))"


@pytest.mark.parametrize("is_known", [True, False])
def test_a_linear_model_needs_no_draws(is_known):
    """Against the ratio of marginal likelihoods with and without each row."""
    piece = left_out(f"normal({LINE},{0.7 if is_known else 'half_normal(1)@s'})", Y, Settings(0))
    prior = 4 * (GROUPS[:, None] == GROUPS) + np.outer(X, X)
    scales = np.array([0.7]) if is_known else np.linspace(0.3, 1.8, 61)

    def log_evidence(kept):
        laws = (
            stats.multivariate_normal(cov=(prior + s * s * np.eye(40))[kept][:, kept])
            for s in scales
        )
        return special.logsumexp([law.logpdf(Y[kept]) for law in laws] + stats.norm.logpdf(scales))

    whole = log_evidence(np.arange(40))
    truth = [whole - log_evidence(np.delete(np.arange(40), row)) for row in range(0, 40, 6)]
    assert piece.elpd[::6] == pytest.approx(truth, abs=1e-5)
    assert piece.reliable.all()


def test_a_quadrature_needs_no_draws():
    piece = left_out("logistic(normal(0,2)@mu,1)", Y, Settings(0))
    grid = np.linspace(-3, 5, 801)
    logs = stats.logistic.logpdf(Y[:, None], grid)
    joint = logs.sum(axis=0) + stats.norm.logpdf(grid, 0, 2)
    elpd = special.logsumexp(joint) - special.logsumexp(joint - logs, axis=1)
    assert piece.elpd == pytest.approx(elpd, abs=1e-5)
    within = special.logsumexp(special.log_softmax(joint) + logs, axis=1)
    assert piece.p_loo == pytest.approx(within - elpd, abs=1e-5)


def test_very_many_groups_are_drawn_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(weighting, "_MOST_HELD", 10)
    counts = np.floor(Y) % 3
    piece = left_out(f"poisson(gamma(20,20)@r[*]|0:4|{Column(GROUPS).text()})", counts, Settings())
    others = np.bincount(GROUPS.astype(int), counts)[GROUPS.astype(int)] - counts
    assert piece.elpd == pytest.approx(stats.nbinom.logpmf(counts, 20 + others, 27 / 28), abs=0.02)


def test_conjugate_groups_need_no_draws():
    piece = left_out(f"normal(normal(1,2)@g[*]|0:4|{Column(GROUPS).text()},3)", Y, Settings(0))
    others, precision = np.bincount(GROUPS.astype(int), Y)[GROUPS.astype(int)] - Y, 1 / 4 + 7 / 9
    truth = stats.norm.logpdf(Y, (1 / 4 + others / 9) / precision, np.sqrt(9 + 1 / precision))
    assert piece.elpd == pytest.approx(truth, 1e-12)
