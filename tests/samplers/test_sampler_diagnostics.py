"""Convergence diagnostics and Pareto smoothing against ArviZ, and log-weight arithmetic."""

import arviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, special

from provsql_py.samplers import convergence, psis, weights


def autoregressive(memory, shape):
    return signal.lfilter(
        [1.0], [1.0, -memory], np.random.default_rng(0).normal(size=shape), axis=1
    )


CHAINS = {
    "independent": autoregressive(0.0, (4, 500, 3)),
    "sticky": autoregressive(0.97, (4, 800, 3)),
    "antithetic": autoregressive(-0.6, (4, 300, 3)),
    "heavy tails": np.exp(3 * autoregressive(0.5, (2, 1000, 3))),
    "tied": np.round(autoregressive(0.7, (4, 400, 3))),
    "one chain elsewhere": autoregressive(0.3, (4, 200, 3))
    + np.array([0, 0, 0, 2.0])[:, None, None],
    "one chain wider": autoregressive(0.3, (4, 200, 3)) * np.array([1, 1, 1, 4.0])[:, None, None],
}


@pytest.mark.parametrize("name", CHAINS)
def test_chain_diagnostics_match_arviz(name):
    draws = CHAINS[name]
    each = np.moveaxis(draws, 2, 0)
    bulk, tail = ([arviz.ess(one, method=kind) for one in each] for kind in ("bulk", "tail"))
    rhat = [arviz.rhat(one) for one in each]
    plain = [arviz.ess(one, method="mean") for one in each]
    np.testing.assert_allclose(convergence.mean_ess(draws), plain, rtol=1e-9)
    expected = [np.minimum(bulk, tail), rhat]
    np.testing.assert_allclose(convergence.ess_and_rhat(draws), expected, rtol=1e-9)


def test_chains_stuck_at_different_values_fail_and_a_constant_passes():
    stuck = np.broadcast_to(np.arange(4.0)[:, None, None], (4, 100, 1))
    assert convergence.ess_and_rhat(stuck)[1] > 100
    assert convergence.ess_and_rhat(np.full((4, 100, 1), 0.1))[:, 0].tolist() == [400, 1]


@pytest.mark.parametrize("spread", [0.3, 1.0, 3.0])
@pytest.mark.parametrize("count", [100, 4000])
def test_pareto_smoothing_matches_arviz(spread, count):
    log_weights = np.random.default_rng(count).normal(-900, spread, count)
    expected, expected_shape = arviz.psislw(log_weights.copy())
    smoothed, shape = psis.smooth(log_weights)
    assert shape == pytest.approx(float(expected_shape), abs=1e-8)
    np.testing.assert_allclose(np.log(weights.normalise(smoothed)), expected, atol=1e-8)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_the_tail_index(shape):
    log_weights = shape * np.random.default_rng(1).exponential(size=400_000)
    tail_draws = 3 * np.sqrt(400_000)
    assert psis.pareto_k(log_weights) == pytest.approx(shape, abs=4 * (1 + shape) / tail_draws**0.5)


def test_pareto_k_of_degenerate_weights():
    assert psis.pareto_k(np.zeros(1000)) == -np.inf
    assert psis.pareto_k(np.append(np.full(998, -np.inf), [0.0, 1.0])) == np.inf


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-30, 30) | st.just(-np.inf), max_size=30), st.integers(1, 200))
def test_log_weights_far_below_underflow(values, count):
    relative = np.array([0.0, *values])
    log_weights, shares = relative - 5000, special.softmax(relative)
    assert weights.log_sum_exp(log_weights) == pytest.approx(special.logsumexp(log_weights))
    assert weights.effective_size(log_weights) == pytest.approx(1 / (shares @ shares))
    chosen = weights.systematic_resample(np.random.default_rng(count), log_weights, count)
    copies = np.bincount(chosen, minlength=len(shares))
    assert np.all(np.abs(copies - count * shares) < 1 + 1e-9)
    assert not copies[shares == 0].any()


def test_very_long_chains_keep_their_size_and_show_a_drift():
    draws = autoregressive(0.5, (4, 210_000, 1))
    (size,), (rhat,) = convergence.ess_and_rhat(draws)
    assert size == pytest.approx(draws.size * (1 - 0.5) / (1 + 0.5), rel=0.05)
    assert rhat < 1.001
    draws[:, 140_000:] += 1
    assert convergence.ess_and_rhat(draws)[1] > 1.01
