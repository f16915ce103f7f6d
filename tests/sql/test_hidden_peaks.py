"""Small posteriors whose mass a first look misses, against sums over fine grids."""

import numpy as np
import pytest
from scipy import special, stats


def rows(leaf, data):
    return f"(SELECT and_agg(observe({leaf}, y)) FROM unnest(ARRAY{data}::float8[]) y)"


def around(centres, width):
    offsets = width * np.sinh(np.linspace(-14, 14, 8001))
    return np.unique(np.append(np.add.outer(centres, offsets), np.linspace(-200, 200, 40001)))


def log_integral(logs, grid):
    return special.logsumexp(logs + np.log(np.gradient(grid)), axis=-1)


def log_evidence(db, priors, evidence):
    return db.one(f"SELECT log_evidence({evidence}) FROM {priors}")


@pytest.mark.parametrize(
    ("spread", "freedom", "scale", "data"),
    [
        (1000, 4, 0.001, [0, 0.001, 300, 300.001]),
        (500, 2, 0.027, [-76.2] * 5 + [-89.1] * 5),
        (22, 4, 0.036, [7.1] * 5 + [56.2] * 5),
        (3.4, 2, 0.002, [-22.6]),
        (1, 1, 0.001, [14] * 6),
        (1, 1, 1e-6, [20] * 8),
        (1, 1, 1e-6, [-12] * 7 + [12] * 7),
    ],
)
def test_clusters_of_heavy_tailed_rows(module_db, spread, freedom, scale, data):
    grid = around(data, scale)
    logs = stats.norm.logpdf(grid, 0, spread)
    logs += sum(stats.t.logpdf(y, freedom, grid, scale) for y in data)
    evidence = rows(f"student_t({freedom}, t, {scale})", data)
    found = log_evidence(module_db, f"normal(0, {spread}) t", evidence)
    assert found == pytest.approx(log_integral(logs, grid), abs=0.03)


@pytest.mark.parametrize(
    ("spread", "mean", "function", "noise", "datum", "centres"),
    [
        (100, "(t - 100) * (t - 103)", lambda t: (t - 100) * (t - 103), 0.01, 0, [100, 103]),
        (10, "exp(-100 * (t - 17) ^ 2)", lambda t: np.exp(-100 * (t - 17) ** 2), 0.1, 1, [17]),
        (
            30,
            "sigmoid(t * t - 400) + exp(-t * t)",
            lambda t: special.expit(t * t - 400) + np.exp(-t * t),
            0.01,
            1,
            [-20, 0, 20],
        ),
    ],
    ids=["close pair", "spike on a plateau", "saturated chance"],
)
def test_curved_means(module_db, spread, mean, function, noise, datum, centres):
    grid = around(centres, 0.001)
    logs = stats.norm.logpdf(grid, 0, spread) + stats.norm.logpdf(datum, function(grid), noise)
    evidence = rows(f"normal({mean}, {noise})", [datum])
    found = log_evidence(module_db, f"normal(0, {spread}) t", evidence)
    assert found == pytest.approx(log_integral(logs, grid), abs=0.03)


@pytest.mark.parametrize(
    ("spread", "freedom", "scale", "data"),
    [(1, 1, 0.001, [14] * 6), (18.8, 2, 0.002, [99.8, 103.7, -14.6])],
)
def test_clusters_with_an_unknown_scale(module_db, spread, freedom, scale, data):
    grid, scales = around(data, scale)[::10], scale * np.geomspace(0.3, 20, 60)
    logs = sum(stats.t.logpdf(y, freedom, grid, scales[:, None]) for y in data)
    logs = log_integral(logs + stats.norm.logpdf(grid, 0, spread), grid)
    logs += stats.lognorm.logpdf(scales, 0.2, scale=scale)
    priors = f"normal(0, {spread}) t, lognormal(ln({scale}), 0.2) s"
    found = log_evidence(module_db, priors, rows(f"student_t({freedom}, t, s)", data))
    assert found == pytest.approx(log_integral(logs, scales), abs=0.025)


@pytest.mark.parametrize(
    ("leaf", "limit"),
    [
        ("negative_binomial(t, t / (t + 4))", stats.poisson(4).logpmf),
        ("negative_binomial(t, 1 / (1 + 4 / t))", stats.poisson(4).logpmf),
        ("beta_binomial(10, 0.4 * t, 0.6 * t)", stats.binom(10, 0.4).logpmf),
        ("student_t(t, 4, 1.2)", stats.norm(4, 1.2).logpdf),
    ],
)
def test_a_huge_shape_gives_the_limiting_law(module_db, leaf, limit):
    """The rows are too many for anything but the traced density."""
    data = [3, 4, 5, 4, 3, 6, 2, 0] * 50
    found = log_evidence(module_db, "lognormal(45, 3) t", rows(leaf, data))
    assert found == pytest.approx(limit(data).sum(), abs=1e-6)
