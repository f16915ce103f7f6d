"""Quantiles of mixtures over the nodes, against closed forms."""

import numpy as np
import pytest
from circuits import model_of, observations, solve
from scipy import integrate, stats

from provsql_py.circuit.reading import parse
from provsql_py.inference import marginal_laws
from provsql_py.inference.marginal_laws import describe

LEVELS = np.array([0.05, 0.5, 0.95])


@pytest.mark.parametrize("rows", [4, 8, 200])
def test_a_normal_mean_has_a_student_law(rows):
    data = np.random.default_rng(0).normal(3, 2, rows)
    mean = "flat(-inf,inf)@mean"
    solution = solve(
        model_of(observations([f"normal({mean},exp(flat(-inf,inf)@log))"] * rows, data))
    )
    (found,) = describe(solution, [parse(mean)], LEVELS)
    law = stats.t(rows - 1, data.mean(), stats.sem(data))
    np.testing.assert_allclose(law.cdf(found.quantiles[:, 0]), LEVELS, atol=1e-4)
    assert found.deviation[0] == pytest.approx(law.std(), rel=1e-4)


def test_a_moment_that_diverges_is_not_given():
    """With three rows, the mean has two degrees of freedom and the variance has no mean."""
    mean, variance = "flat(-inf,inf)@mean", "exp(flat(-inf,inf)@log)"
    solution = solve(model_of(observations([f"normal({mean},sqrt({variance}))"] * 3, [1, 2, 6])))
    centre, spread = describe(solution, [parse(mean), parse(variance)], LEVELS)
    assert centre is None
    assert np.isnan([spread.mean, spread.deviation]).all()
    np.testing.assert_allclose(
        spread.quantiles[:, 0], stats.invgamma(1, scale=7).ppf(LEVELS), rtol=1e-3
    )


def test_beta_groups():
    share, hits = "beta(gamma(3,1)@a,2)@p[{}]", np.array([0, 4, 9])
    laws = [f"binomial(9,{share.format(group)})" for group in range(3)]
    found = describe(solve(model_of(observations(laws, hits))), [parse(share.format(0))], LEVELS)[0]

    def integrands(a):
        weight = stats.gamma.pdf(a, 3) * stats.betabinom.pmf(hits, 9, a, 2).prod()
        return weight * np.append(1, stats.beta.cdf(found.quantiles[:, 0], a, 11))

    total, *below = integrate.quad_vec(integrands, 0, 40, epsrel=1e-8)[0]
    np.testing.assert_allclose(below / total, LEVELS, atol=1e-4)


def test_many_groups_go_in_blocks(monkeypatch):
    """Given the shape a, a group with n events has the mean (a + n) / 3."""
    monkeypatch.setattr(marginal_laws, "_BLOCK_NUMBERS", 300)
    counts = np.arange(60) ** 2 % 11
    laws = [f"poisson(gamma(gamma(3,1)@a,2)@rate[{group}])" for group in range(60)]
    model = model_of(observations(laws, counts))
    (found,) = describe(solve(model), model.latents[1:], LEVELS)

    def integrands(a):
        weight = np.exp(
            stats.gamma.logpdf(a, 3) + stats.nbinom.logpmf(counts, a, 2 / 3).sum() + 150
        )
        return weight * np.array([1, a])

    total, shape = integrate.quad_vec(integrands, 2, 20, epsrel=1e-9)[0]
    np.testing.assert_allclose(found.mean, (shape / total + counts) / 3, rtol=1e-6)
    assert (np.sign(np.diff(found.quantiles[1])) == np.sign(np.diff(counts))).all()
