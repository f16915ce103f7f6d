"""Discrete and conjugate variables that are summed out, against brute force."""

from itertools import product

import numpy as np
import pytest
from circuits import joint_draws, marginal_moments, model_of, observations, solve
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from provsql_py.lowering.lowered import lower

SHIFT = "normal(1,1)@shift"


def check_frequencies(draws, states, chances):
    """Every joint state is drawn as often as it should be."""
    counts = (draws[:, None, :] == states).all(axis=2).sum(axis=0)
    assert counts.sum() == len(draws)
    assert stats.binom.sf(counts - 1, len(draws), chances).min() > 1e-7
    assert stats.binom.cdf(counts, len(draws), chances).min() > 1e-7


def by_enumeration(states, prior, data):
    """Given the states, the data are jointly normal with means shift × state."""
    covariances = (np.outer(row, row) + np.eye(len(data)) for row in states)
    likelihoods = [
        stats.multivariate_normal(*law).pdf(data) for law in zip(states, covariances, strict=True)
    ]
    weights = prior * likelihoods
    return np.log(weights.sum()), weights / weights.sum()


@given(st.integers(0, 10**6), st.integers(1, 7), st.booleans())
@settings(max_examples=12, derandomize=True, deadline=None)
def test_hidden_chains(seed, length, broken):
    rng = np.random.default_rng(seed)
    texts, states = [], np.array(list(product([0.0, 1.0], repeat=length)))
    prior = np.ones(len(states))
    for step in range(length):
        rise, stay = rng.uniform(0.1, 0.9, 2).round(2)
        if step and not (broken and step == 3):
            texts.append(f"bernoulli(mixture(eq({texts[-1]},1),{stay},{rise}))@z[{step}]")
            prior *= stats.bernoulli.pmf(states[:, step], np.where(states[:, step - 1], stay, rise))
        else:
            texts.append(f"bernoulli({rise})@z[{step}]")
            prior *= stats.bernoulli.pmf(states[:, step], rise)
    data = rng.normal(0.7, 1, length)
    laws = [f"normal(mul({SHIFT},{text}),1)" for text in texts]
    solution = solve(model_of(observations(laws, data)))
    log_evidence, chances = by_enumeration(states, prior, data)
    assert solution.report.log_evidence == pytest.approx(log_evidence, abs=1e-7)
    check_frequencies(joint_draws(solution, texts, 5000), states, chances)
    for step in range(length):
        share = joint_draws(solution, texts[step : step + 1], 2000).mean()
        assert share == pytest.approx(chances @ states[:, step], abs=0.05)


@pytest.mark.parametrize("linked", [False, True])
def test_three_states_and_impossible_steps(linked):
    steps = np.array([[0.5, 0.5, 0.0], [0.0, 0.3, 0.7], [0.2, 0.0, 0.8]])
    outcomes, data = np.array([0.0, 1.0, 2.0]), np.array([0.3, 1.5, 2.2, -0.4, 1.0])
    texts = ["categorical(vector(0.2,0.3,0.5),vector(0,1,2))@z[0]"]
    for step in range(1, 5):
        row = f"add({texts[-1]},1)" if linked else "1"
        shares = ",".join(f"element(vector({','.join(map(str, c))}),{row})" for c in steps.T)
        texts.append(f"categorical(vector({shares}),vector(0,1,2))@z[{step}]")
    ranks = np.array(list(product(range(3), repeat=5)))
    prior = np.array([0.2, 0.3, 0.5])[ranks[:, 0]] * steps[
        ranks[:, :-1] * linked, ranks[:, 1:]
    ].prod(1)
    solution = solve(model_of(observations([f"normal(mul({SHIFT},{t}),1)" for t in texts], data)))
    log_evidence, chances = by_enumeration(outcomes[ranks], prior, data)
    assert solution.report.log_evidence == pytest.approx(log_evidence, abs=1e-7)
    check_frequencies(joint_draws(solution, texts, 5000), outcomes[ranks], chances)


def test_two_change_points_in_order():
    first, second = "discrete_uniform(0,19)@start", "discrete_uniform(0,19)@end"
    data, times = (
        np.random.default_rng(0).normal(size=20) + 2.0 * (abs(np.arange(20) - 9) < 4),
        np.arange(20),
    )
    laws = [f"normal(mixture(times(ge({t},{first}),lt({t},{second})),{SHIFT},0),1)" for t in times]
    solution = solve(model_of([*observations(laws, data), f"lt({first},{second})"]))
    ends = np.array([pair for pair in product(times, times) if pair[0] < pair[1]], float)
    inside = 1.0 * ((times >= ends[:, :1]) & (times < ends[:, 1:]))
    log_evidence, chances = by_enumeration(inside, np.full(len(ends), 1 / 400), data)
    assert solution.report.log_evidence == pytest.approx(log_evidence, abs=1e-7)
    check_frequencies(joint_draws(solution, [first, second], 5000), ends, chances)


def test_a_summed_chain_keeps_its_gradient():
    state, laws = "bernoulli(0.5)@z[0]", []
    for step in range(1, 12):
        laws.append(f"poisson(mixture(eq({state},1),gamma(2,1)@high,1))")
        state = f"bernoulli(mixture(eq({state},1),beta(2,2)@stay,0.2))@z[{step}]"
    target = lower(model_of(observations(laws, np.arange(11) % 4)), gradient=True).target
    point, nudges = np.array([[0.3, -0.2]]), 1e-6 * np.eye(2)
    slopes = (target.log_density(point + nudges) - target.log_density(point - nudges)) / 2e-6
    np.testing.assert_allclose(target.log_density_and_gradient(point)[1][0], slopes, rtol=1e-6)


def test_gamma_rates_with_several_rows_each():
    counts, groups = np.array([5, 1, 0, 14, 3, 9]), np.array([0, 1, 2, 0, 1, 3])
    exposures, rate = np.array([2, 1, 3, 4, 0.5, 2]), "gamma(1.5,exponential(1)@rate)@r[{}]"
    laws = [f"poisson(mul({rate.format(g)},{t}))" for g, t in zip(groups, exposures, strict=True)]
    solution = solve(model_of(observations(laws, counts)))
    totals, spans = np.bincount(groups, counts), np.bincount(groups, exposures)
    constant = (counts * np.log(exposures) - special.gammaln(counts + 1)).sum()

    def integrands(beta):
        logs = 1.5 * np.log(beta) + special.gammaln(1.5 + totals) - special.gammaln(1.5)
        log = (logs - (1.5 + totals) * np.log(beta + spans)).sum() + constant - beta
        return np.exp(log) * np.array([1, (1.5 + totals[1]) / (beta + spans[1])])

    total, mean = integrate.quad_vec(integrands, 0, 60, epsrel=1e-11)[0]
    assert len(solution.drawn) == 1
    assert solution.report.log_evidence == pytest.approx(np.log(total), abs=1e-8)
    assert marginal_moments(solution, rate.format(1))[0] == pytest.approx(mean / total, rel=1e-8)


@pytest.mark.parametrize("log_size", [-5.0, 2.0, 11.5, 25.0, 60.0])
def test_beta_groups_stay_accurate_at_any_concentration(log_size):
    size, hits = "lognormal(0,30)@size", [3, 7, 3, 0]
    laws = [f"binomial(9,beta({size},mul(3,{size}))@p[{g}])" for g in range(4)]
    target = lower(model_of(observations(laws, hits))).target
    alpha, truth = np.exp(log_size), stats.norm.logpdf(log_size, 0, 30)
    for k in hits:
        rises = np.concatenate([alpha + np.arange(k), 3 * alpha + np.arange(9 - k)])
        truth += np.log(special.comb(9, k) * np.prod(rises / (4 * alpha + np.arange(9))))
    assert target.log_density(np.array([[log_size]]))[0] == pytest.approx(truth, abs=1e-8)


def test_a_variable_in_a_column_and_alone_is_one_variable():
    first = "bernoulli(0.3)@z[0]"
    states = [first, "bernoulli(0.8)@z[1]", f"bernoulli(mixture(eq({first},1),0.2,0.7))@z[2]"]
    model = model_of(observations([f"normal({state},1)" for state in states], [1, 2, 0]))
    assert model.index.size == 3


def test_a_state_without_a_value_leaves_the_other_states_possible():
    """At m = 1.5 the root has no value for z = 1, and only z = 2 counts."""
    root = "sqrt(sub(discrete_uniform(1,2)@z,exponential(1)@m))"
    data = np.array([0.7, 0.3, 0.2])
    target = lower(model_of(observations([f"normal({root},1)"] * 3, data))).target
    expected = np.log(0.5 * 1.5) - 1.5 + stats.norm.logpdf(data, np.sqrt(0.5)).sum()
    assert target.log_density(np.log([[1.5]]))[0] == pytest.approx(expected, abs=1e-12)
