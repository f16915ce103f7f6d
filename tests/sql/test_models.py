"""Models on simulated data, against densities written in numpy, and the SQL that they need."""

import numpy as np
import pytest
from gallery_tools import by_importance, compare, evidence_of, load, summary
from scipy import special, stats


def log_line_prior(a, b):
    return stats.norm.logpdf([a, b], 0, 5).sum(axis=0)


def check(db, name, method, truth):
    compare(summary(db, evidence_of(name)), truth)
    assert db.one(f"SELECT method FROM diagnostics({evidence_of(name)})") == method


def test_censored_weibull_regression(module_db):
    rng = np.random.default_rng(0)
    x, ends = rng.normal(size=300), rng.uniform(1, 15, 300)
    times = np.exp(2 + 0.5 * x) * rng.weibull(1.5, 300)
    t, died = np.minimum(times, ends), times < ends
    load(module_db, "weibull_censored", {"x": x, "t": t, "died": died})

    def log_density(point):
        a, b, log_shape = point[:, :, None]
        law = stats.weibull_min(np.exp(log_shape), scale=np.exp(a + b * x))
        log = np.where(died, law.logpdf(t), law.logsf(t)).sum(axis=1)
        return log + log_line_prior(*point[:2]) + stats.loggamma.logpdf(point[2], 2)

    truth = by_importance(
        log_density, [2, 0, 0], lambda a, b, k: {"a": a, "b": b, "shape": np.exp(k)}, 2**12
    )
    check(module_db, "weibull_censored", "quadrature", truth)


def test_poisson_regression_with_an_offset(module_db):
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=300), rng.uniform(1, 50, 300)
    y = rng.poisson(exposure * np.exp(0.5 * x - 2))
    load(module_db, "poisson_offset", {"x": x, "exposure": exposure, "y": y})

    def log_density(point):
        a, b = point[:, :, None]
        return stats.poisson.logpmf(y, exposure * np.exp(a + b * x)).sum(axis=1) + log_line_prior(
            *point
        )

    truth = by_importance(log_density, [-2, 0], lambda a, b: {"a": a, "b": b}, 2**12)
    check(module_db, "poisson_offset", "quadrature", truth)


def test_robust_regression(module_db):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = 3 + x + 0.7 * rng.standard_t(3, 400)
    load(module_db, "robust_regression", {"x": x, "y": y})

    def natural(a, b, log_nu, log_sigma):
        return {"a": a, "b": b, "nu": np.exp(log_nu), "sigma": np.exp(log_sigma)}

    def log_density(point):
        a, b, nu, sigma = natural(*point[:, :, None]).values()
        log = stats.t.logpdf(y, nu, a + b * x, sigma).sum(axis=1) + log_line_prior(*point[:2])
        priors = stats.gamma.logpdf(nu, 2, scale=10) + stats.halfnorm.logpdf(sigma, 0, 5)
        return log + priors[:, 0] + point[2:].sum(axis=0)

    truth = by_importance(log_density, [3, 1, 1, 0], natural, 2**12)
    check(module_db, "robust_regression", "importance", truth)


def test_a_thousand_random_intercepts(module_db):
    rng = np.random.default_rng(0)
    g, x = rng.integers(0, 1000, 100_000), rng.integers(-1, 2, 100_000)
    y = rng.random(100_000) < special.expit(rng.normal(-0.5, 0.8, 1000)[g] + 0.4 * x)
    load(module_db, "random_intercepts", {"g": g, "x": x, "y": y.astype(int)})
    counts, grid = np.zeros((1000, 3, 2)), np.linspace(-5, 4, 91)
    np.add.at(counts, (g, x + 1, y.astype(int)), 1)

    def joint(a, b, log_tau):
        """(groups, grid): each group's intercept and its rows."""
        logits = np.outer(b * np.arange(-1, 2), [-1, 1])[..., None] + np.outer([-1, 1], grid)
        rows = counts.reshape(1000, 6) @ special.log_expit(logits).reshape(6, -1)
        return rows + stats.norm.logpdf(grid, a, np.exp(log_tau))

    def log_density(points):
        logs = [special.logsumexp(joint(*point), axis=1).sum() for point in points.T]
        tau = np.exp(points[2])
        return logs + log_line_prior(*points[:2]) + stats.halfnorm.logpdf(tau, 0, 2) + points[2]

    def quantities(a, b, log_tau):
        return {"a": a, "b": b, "tau": np.exp(log_tau)}

    truth = by_importance(log_density, [-0.5, 0.4, -0.2], quantities, 2**10)
    ours = summary(module_db, evidence_of("random_intercepts"))
    compare(ours, truth)
    chances = special.softmax(joint(truth["a"][0], truth["b"][0], np.log(truth["tau"][0])), axis=1)
    means, deviations, _ = np.array([ours[f"intercept[{n}]"] for n in range(1000)]).T
    assert np.sqrt(np.mean(((means - chances @ grid) / deviations) ** 2)) < 1000**-0.5 * 1.2


@pytest.mark.parametrize(
    "step",
    [
        "normal(0.8 * x + 1, 0.5, 'x[' || t + 1 || ']')",
        "named(0.8 * x + 0.5 * normal(2, 1), 'x[' || t + 1 || ']')",
    ],
    ids=["centred", "in its noise"],
)
def test_a_state_space_model_is_exact(module_db, step):
    size, y = 300, 5 + np.random.default_rng(0).normal(size=300)
    load(module_db, "series", {"t": np.arange(1, size + 1), "y": y})
    evidence = f"""(WITH RECURSIVE chain AS (SELECT 1 AS t, normal(1, 0.5, 'x[1]') AS x
                                 UNION ALL SELECT t + 1, {step} FROM chain WHERE t < {size})
                    SELECT and_agg(observe(normal(x, 1), y)) FROM chain JOIN series USING (t))"""
    spread = np.linalg.inv(np.eye(size) - 0.8 * np.eye(size, k=-1))
    mean, covariance = spread.sum(axis=1), 0.25 * spread @ spread.T
    gain = np.linalg.solve(covariance + np.eye(size), covariance)
    ours = summary(module_db, evidence)
    means, deviations, _ = np.array([ours[f"x[{t + 1}]"] for t in range(size)]).T
    np.testing.assert_allclose(means, mean + gain @ (y - mean), atol=1e-9)
    np.testing.assert_allclose(deviations, np.sqrt(np.diag(gain)), atol=1e-9)
    truth = stats.multivariate_normal(mean, covariance + np.eye(size)).logpdf(y)
    assert module_db.one(f"SELECT log_evidence({evidence})") == pytest.approx(truth, abs=1e-8)


def test_a_posterior_for_each_group(module_db):
    rows = module_db.rows(
        """SELECT g, expected(cauchy(0, 1, 'x'), and_agg(observe(normal(cauchy(0, 1, 'x'), 2), g + i)))
           FROM generate_series(-20, 20) g, generate_series(0, 3) i GROUP BY g ORDER BY g"""
    )
    groups, means = np.array(rows).T
    grid = np.linspace(-40, 40, 8001)
    weights = stats.norm.pdf(groups[:, None] + 1.5, grid) * stats.cauchy.pdf(grid)
    np.testing.assert_allclose(means, weights @ grid / weights.sum(axis=1), atol=1e-7)


def test_factor_adds_to_the_log_density(module_db):
    tilted = "factor(3 * normal(0, 1, 'x') - 2000)"
    assert module_db.one(f"SELECT expected(normal(0, 1, 'x'), {tilted})") == pytest.approx(3)
    assert module_db.one(f"SELECT log_evidence({tilted})") == pytest.approx(4.5 - 2000, abs=1e-8)
    twice = "SELECT log_evidence(and_agg(factor(w))) FROM (VALUES (-900), (-900), (800)) t(w)"
    assert module_db.one(twice) == pytest.approx(-1000)


def test_multivariate_normal(module_db):
    covariance = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 1]])
    source = f"""(SELECT multivariate_normal(ARRAY[1, 2, 3]::random_variable[],
                         ARRAY{covariance.tolist()}::random_variable[], 'v') AS v) s"""
    assert module_db.row(
        f"SELECT covariance(v[2], v[3]), expected(v[3], observe(normal(v[2], 1), 4)) FROM {source}"
    ) == pytest.approx((-1, 3 - 2 / 4))


def test_a_gaussian_process_with_noise_is_integrated_out(module_db):
    x, y = np.array([0, 0.5, 2, 3.0]), np.array([1, 1.4, -0.3, 0.2])
    load(module_db, "points", {"i": np.arange(1, 5), "x": x, "y": y})
    evidence = """(SELECT and_agg(observe(normal(f[i], 0.3), y)) FROM points,
                   (SELECT gaussian_process(array_agg(x ORDER BY i), 2, 1.5, 'f') AS f FROM points) s)"""
    covariance = 4 * np.exp(-(np.subtract.outer(x, x) ** 2) / 4.5) + 0.09 * np.eye(4)
    truth = stats.multivariate_normal(cov=covariance).logpdf(y)
    method, log_evidence = module_db.row(
        f"SELECT method, log_evidence FROM diagnostics({evidence})"
    )
    assert (method, log_evidence) == ("linear_gaussian", pytest.approx(truth, abs=1e-7))


@pytest.mark.parametrize(
    ("call", "sqlstate", "message"),
    [
        ("multivariate_normal('{0,0}', '{{1,2},{2,1}}')", "22023", "positive definite"),
        ("multivariate_normal('{0,0}', '{{1,0},{0.5,1}}')", "22023", "symmetric"),
        ("multivariate_normal('{0,0}', '{1,1}')", "22023", "2 by 2"),
        ("multivariate_normal('{0,0}', '{{1,NULL},{NULL,1}}')", "22023", "NULL"),
        ("gaussian_process('{0,1}', 1, -1)", "22023", "length must be positive"),
        ("gaussian_process(array_fill(0.0, ARRAY[1000]), 1, 1)", "54000", "more than"),
    ],
)
def test_bad_covariances(module_db, call, sqlstate, message):
    with module_db.raises(sqlstate, message):
        module_db.execute(f"SELECT {call}")
