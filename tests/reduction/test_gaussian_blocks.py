"""Linear-Gaussian blocks, against dense linear algebra on the same model."""

import mpmath
import numpy as np
import pytest
from circuits import fold, joint_draws, marginal_moments, model_of, observations, solve
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference import linear_gaussian
from provsql_py.inference.solution import Request
from provsql_py.lowering.lowered import lower
from provsql_py.reduction.sparse_cholesky import Pattern
from provsql_py.runtime import Settings


def condition(prior_mean, prior_covariance, design, noise, data):
    """The log evidence, and the posterior's mean and covariance."""
    spread = design @ prior_covariance @ design.T + np.diag(np.broadcast_to(noise, len(data)) ** 2)
    gain = np.linalg.solve(spread, design @ prior_covariance).T
    log_evidence = stats.multivariate_normal(design @ prior_mean, spread).logpdf(data)
    mean = prior_mean + gain @ (data - design @ prior_mean)
    return log_evidence, mean, prior_covariance - gain @ design @ prior_covariance


def check_draws(draws, mean, covariance):
    deviations = np.sqrt(np.diag(covariance))
    assert np.abs((draws.mean(axis=0) - mean) / deviations).max() < 4.5 / np.sqrt(len(draws))
    errors = (np.cov(draws.T) - covariance) / np.outer(deviations, deviations)
    assert np.abs(errors).max() < 7 / np.sqrt(len(draws))


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(0, 3), st.booleans())
@settings(max_examples=40, derandomize=True, deadline=None)
def test_a_random_network(seed, size, reads, folded):
    rng = np.random.default_rng(seed)
    texts, slopes = [], np.zeros((size, size))
    shifts, scales = rng.normal(size=size).round(2), rng.uniform(0.5, 2, size).round(2)
    for n in range(size):
        mean = str(shifts[n])
        if n and rng.random() < 0.8:
            parent = rng.integers(max(0, n - 3), n)
            slopes[n, parent] = slope = round(rng.uniform(0.3, 1.1), 2)
            mean = f"add({mean},mul({texts[parent]},{slope}))"
        texts.append(f"normal({mean},{scales[n]})@x[{n}]")
    design, laws = np.zeros((2 * size, size)), []
    for row in range(2 * size):
        picks = [row % size, *rng.integers(0, size, reads)]
        numbers = rng.normal(size=len(picks)).round(2)
        np.add.at(design[row], picks, numbers)
        terms = ",".join(f"mul({texts[p]},{c})" for p, c in zip(picks, numbers, strict=True))
        laws.append(f"normal(add({terms},0),0.7)")
    data, spread = rng.normal(size=2 * size), np.linalg.inv(np.eye(size) - slopes)
    prior = spread @ shifts, (spread * scales**2) @ spread.T
    log_evidence, mean, covariance = condition(*prior, design, 0.7, data)
    model = model_of(observations(laws, data), folded)
    solution = linear_gaussian.solve(model, Request(Settings()))
    assert solution.report.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    moments = np.array([marginal_moments(solution, text) for text in texts])
    np.testing.assert_allclose(moments.T, [mean, np.sqrt(np.diag(covariance))], atol=1e-9)
    contrast = np.eye(size)[0] - 2 * np.eye(size)[-1]
    truth = contrast @ mean + 1, np.sqrt(contrast @ covariance @ contrast)
    text = f"add(sub({texts[0]},mul(2,{texts[-1]})),1)"
    assert marginal_moments(solution, text) == pytest.approx(truth, abs=1e-9)
    check_draws(joint_draws(solution, texts, 10_000), mean, covariance)


@given(st.integers(0, 10**6), st.integers(2, 60))
@settings(max_examples=30, derandomize=True, deadline=None)
def test_sparse_factors(seed, size):
    rng = np.random.default_rng(seed)
    links = rng.integers(0, size, (2, size))
    links = links[:, links[0] != links[1]]
    pattern = Pattern(np.arange(size), links)
    ranks = np.argsort(pattern.order)[links]
    matrix = np.zeros((size, size))
    matrix[*ranks] = rng.normal(size=ranks.shape[1])
    matrix += matrix.T
    matrix += np.diag(np.abs(matrix).sum(axis=0) + 0.1)
    pivots, lower = np.diag(matrix)[None].copy(), np.zeros((1, pattern.edge_count))
    lower[0, pattern.edges(*ranks)] = matrix[*ranks]
    pattern.factor(pivots, lower)
    assert np.log(pivots).sum() == pytest.approx(np.linalg.slogdet(matrix)[1])
    inverse = np.linalg.inv(matrix)
    np.testing.assert_allclose(pattern.inverse_diagonal(pivots, lower)[0], np.diag(inverse))


def random_effects(style, groups, x):
    mu, tau = "normal(1,3)@mu", "half_normal(2)@tau"
    effect = {
        "centred": f"normal({mu},{tau})@e[{{}}]",
        "standard": f"add({mu},mul({tau},normal(0,1)@z[{{}}]))",
    }[style]
    slope = "normal(0,2)@b"
    laws = [
        f"normal(add({effect.format(g)},mul({slope},{c})),0.8)"
        for g, c in zip(groups, x, strict=True)
    ]
    return laws, effect


@pytest.mark.parametrize("style", ["centred", "standard"])
@pytest.mark.parametrize("count", [4, 25])
def test_random_effects_with_an_unknown_scale(style, count):
    rng = np.random.default_rng(count)
    groups, x = np.arange(60) % count, rng.normal(size=60).round(2)
    data = 0.3 * rng.normal(size=count)[groups] + x + rng.normal(size=60)
    design = np.column_stack([np.ones(60), x, np.eye(count)[groups]])
    first, second = np.eye(count + 2)[0] + np.eye(count + 2)[2:4]

    def integrands(tau):
        prior = np.eye(count + 2)[0], np.diag([9, 4] + [tau**2] * count)
        log_evidence, mean, covariance = condition(*prior, design, 0.8, data)
        squares = covariance + np.outer(mean, mean)
        moments = [1, tau, first @ mean, first @ squares @ first, first @ squares @ second]
        return np.exp(log_evidence + 90) * stats.halfnorm.pdf(tau, 0, 2) * np.array(moments)

    total, *sums = integrate.quad_vec(integrands, 0, 15, epsrel=1e-10)[0]
    tau, mean, square, product = np.array(sums) / total
    laws, effect = random_effects(style, groups, x)
    solution = solve(model_of(observations(laws, data)))
    assert solution.report.log_evidence == pytest.approx(np.log(total) - 90, abs=1e-6)
    assert marginal_moments(solution, "half_normal(2)@tau")[0] == pytest.approx(tau, rel=1e-6)
    truth = mean, np.sqrt(square - mean**2)
    assert marginal_moments(solution, effect.format(0)) == pytest.approx(truth, abs=1e-6)
    products = joint_draws(solution, [effect.format(0), effect.format(1)]).prod(axis=1)
    assert abs(products.mean() - product) < 4 * products.std() / np.sqrt(len(products))


def test_groups_that_the_data_have_not_seen():
    data, effect = [1.0, 3.0, -2.0], "normal(normal(0,2)@mu,1)@e[{}]"
    solution = solve(
        model_of(observations([f"normal({effect.format(g)},1)" for g in range(3)], data))
    )
    _, mean, covariance = condition(np.zeros(5), 4 + np.eye(5), np.eye(3, 5), 1.0, np.array(data))
    total = fold("add", [f"mul({effect.format(g)},{g + 1})" for g in range(5)])
    weights = np.array([np.arange(1.0, 6), np.eye(5)[1]])
    draws = joint_draws(solution, [total, effect.format(1)])
    check_draws(draws, weights @ mean, weights @ covariance @ weights.T)


@pytest.mark.parametrize(("origin", "level", "noise"), [(0, 0, 1), (1.7e9, 1e9, 1), (4e3, 5, 1e-6)])
def test_unscaled_data_lose_no_digits(origin, level, noise):
    """With flat priors on the line and on the log of sigma, the slope has a Student law."""
    rng = np.random.default_rng(0)
    x = origin + np.arange(40.0)
    data = level + 0.5 * np.arange(40) + noise * rng.normal(size=40)
    line = "normal(add(flat(-inf,inf)@a,mul(flat(-inf,inf)@b,{})),exp(flat(-inf,inf)@log_sigma))"
    solution = solve(model_of(observations([line.format(c) for c in x], data)))
    with mpmath.workdps(50):
        design = mpmath.matrix([[1, c] for c in x])
        fit, norm = mpmath.qr_solve(design, mpmath.matrix(data.tolist()))
        deviation = float(norm * mpmath.sqrt(((design.T * design) ** -1)[1, 1] / 36))
    mean, spread = marginal_moments(solution, "flat(-inf,inf)@b")
    assert mean == pytest.approx(float(fit[1]), abs=1e-5 * deviation)
    assert spread == pytest.approx(deviation, rel=1e-5)


@pytest.mark.parametrize(
    "mean",
    [
        "add(flat(-inf,inf)@a,mul(flat(-inf,inf)@b,{0}),mul(flat(-inf,inf)@c,{1}))",
        "add(flat(-inf,inf)@a,flat(-inf,inf)@e[{0}])",
        "add(flat(-inf,inf)@a,normal(flat(-inf,inf)@mu,half_normal(1)@tau)@e[{0}])",
        "add(flat(-inf,inf)@e[{0}],mul(flat(-inf,inf)@f[{0}],{1}))",
    ],
)
def test_a_singular_block_is_an_error(mean):
    laws = [f"normal({mean.format(n % 15, 0.1 * (n % 15) + 3)},1)" for n in range(45)]
    with pytest.raises(InferenceFailed, match="improper"):
        solve(model_of(observations(laws, np.arange(45.0))))


def test_other_priors_and_scales_by_group_stay_outside():
    rng = np.random.default_rng(0)
    x, data, kinds = rng.normal(size=30), 1e7 + rng.normal(size=30), np.arange(30) % 2
    line = "normal(add(cauchy(1e7,2)@a,mul(normal(0,1)@b,{})),lognormal(0,1)@sigma[{}])"
    lowered = lower(model_of(observations(map(line.format, x, kinds), data)))
    point = np.array([1e7 + 0.2, 0.1, -0.3])
    truth = condition(
        np.zeros(1), np.eye(1), x[:, None], np.exp(point[1:])[kinds], data - point[0]
    )[0]
    truth += stats.cauchy.logpdf(point[0], 1e7, 2) + stats.norm.logpdf(point[1:]).sum()
    assert lowered.target.log_density(point[None])[0] == pytest.approx(truth, abs=1e-8)


def test_a_product_of_two_normals_keeps_one_of_them():
    product = "normal(mul(normal(1,0.3)@a,normal(2,1)@b),1)"
    solution = solve(model_of(observations([product], [3.0])))
    truth = integrate.quad(
        lambda a: stats.norm.pdf(a, 1, 0.3) * stats.norm.pdf(3, 2 * a, np.hypot(a, 1)), -3, 5
    )[0]
    assert len(solution.drawn) == 1
    assert solution.report.log_evidence == pytest.approx(np.log(truth), abs=1e-8)


@pytest.mark.parametrize("step", [1e-3, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("size", [4, 30])
def test_a_stiff_chain_is_right_or_declined(step, size):
    data, states = np.random.default_rng(0).normal(size=size), ["normal(0,1)@x[0]"]
    for t in range(1, size):
        states.append(f"normal({states[-1]},{step})@x[{t}]")
    model = model_of(observations([f"normal({state},1)" for state in states], data))
    covariance = 1 + step**2 * np.minimum.outer(np.arange(size), np.arange(size))
    try:
        ours = linear_gaussian.solve(model, Request(Settings())).report.log_evidence
    except Declined:
        assert size > 4 and step < 1e-3
    else:
        truth = condition(np.zeros(size), covariance, np.eye(size), 1.0, data)[0]
        assert ours == pytest.approx(truth, abs=1e-6)


def test_crossed_effects():
    first, second = np.divmod(np.arange(20 * 40), 20)
    data = np.random.default_rng(0).normal(size=800)
    law = "normal(add(normal(0,2)@a[{}],normal(0,0.5)@b[{}]),1)"
    solution = solve(model_of(observations(map(law.format, first, second), data)))
    design = np.hstack([np.eye(40)[first], np.eye(20)[second]])
    prior = np.zeros(60), np.diag([4] * 40 + [0.25] * 20)
    log_evidence, mean, covariance = condition(*prior, design, 1.0, data)
    assert solution.report.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    truth = mean[3], np.sqrt(covariance[3, 3])
    assert marginal_moments(solution, "normal(0,2)@a[3]") == pytest.approx(truth, abs=1e-9)


def test_indicators_of_coefficients_stay_outside():
    rng = np.random.default_rng(0)
    design, data = rng.normal(size=(30, 5)).round(2), rng.normal(size=30)
    term = "mul(mul(bernoulli(0.3)@on[{0}],normal(0,1)@b[{0}]),{1})"
    laws = [f"normal(add({','.join(map(term.format, range(5), row))}),1)" for row in design]
    target = lower(model_of(observations(laws, data))).target
    switches = np.array([1.0, 0, 0, 1, 1])
    truth = condition(np.zeros(5), np.eye(5), design * switches, 1.0, data)[0]
    truth += stats.bernoulli.logpmf(switches, 0.3).sum()
    assert target.log_density(switches[None])[0] == pytest.approx(truth, abs=1e-9)
