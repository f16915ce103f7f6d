"""Each file of the gallery, under default settings, against its reference."""

import json

import numpy as np
import pytest
from gallery_tools import GALLERY, by_importance, compare, evidence_of, load, read_table, summary
from scipy import special, stats

WITHOUT_DRAWS = ("dogs", "radon_mn", "rats", "seeds", "surgical", "wells", "garch11")
SIMULATED = ("weibull_censored", "poisson_offset", "robust_regression", "random_intercepts")
PUBLISHED = sorted({path.stem for path in GALLERY.glob("*.sql")} - {*WITHOUT_DRAWS, *SIMULATED})
SAMPLED = ("arma11", "gp_pois_regr", "hmm_example", "low_dim_gauss_mix", "pima_logistic")
# What a reference lists besides the named variables.
DERIVED = {
    "difference": "variable(ev, 'p[gate_30]') - variable(ev, 'p[gate_40]')",
    "log_kappa": "ln(variable(ev, 'kappa'))",
    "theta1[2]": "1 - variable(ev, 'theta1[1]')",
    "theta2[2]": "1 - variable(ev, 'theta2[1]')",
    ("rat_tumours-bda3", "log_kappa"): "ln(variable(ev, 'a') + variable(ev, 'b'))",
    ("rat_tumours-bda3", "phi"): "variable(ev, 'a') / (variable(ev, 'a') + variable(ev, 'b'))",
}


def prepare(db, reference, name):
    """Load a file's table, and return that and its part of reference.json."""
    data_set, _, variant = name.partition("-")
    (path,) = [*reference.glob(f"*/{data_set}/data.csv"), *reference.glob(f"more/{data_set}.csv")]
    load(db, data_set, table := read_table(path))
    if name in WITHOUT_DRAWS:
        return table, None
    known = json.loads(path.with_name("reference.json").read_text())
    return table, known["models"][variant] if variant else known


def test_every_reference_model_has_a_file(reference):
    expected = {path.parent.name for path in reference.glob("posteriordb/*/reference.json")}
    for path in [*reference.glob("classic/*/*.json"), *reference.glob("evidence/*/*.json")]:
        expected |= {f"{path.parent.name}-{key}" for key in json.loads(path.read_text())["models"]}
    assert expected <= {path.stem for path in GALLERY.glob("*.sql")}


def test_the_page_links_every_file():
    page = GALLERY.with_suffix(".md").read_text()
    assert [path.name for path in GALLERY.iterdir() if f"(gallery/{path.name})" not in page] == []


@pytest.mark.parametrize("name", PUBLISHED)
def test_published(module_db, reference, name):
    db, (_, known) = module_db, prepare(module_db, reference, name)
    db.execute(f"DROP TABLE IF EXISTS kept; CREATE TABLE kept AS SELECT {evidence_of(name)} AS ev")
    ours = summary(db, "(TABLE kept)")
    for quantity in known["parameters"].keys() - ours.keys():
        target = DERIVED.get((name, quantity)) or DERIVED[quantity]
        error = ours.get(quantity.replace("[2]", "[1]"), [0.0])[-1]
        ours[quantity] = (
            *db.row(f"SELECT expected({target}, ev), stddev({target}, ev) FROM kept"),
            error,
        )

    def moments(source, share):
        return {k: (p["mean"], p["sd"], share * p["sd"]) for k, p in source["parameters"].items()}

    is_exact = name.partition("-")[0] not in SAMPLED
    assert db.one("SELECT bool_and(exact) FROM kept, diagnostics(ev)") == is_exact
    compare(ours, moments(known, 1e-2 if "draws" in known else 1e-5 if is_exact else 1e-4))
    known = known.get("recomputed", known)
    if is_exact and "draws" not in known:
        compare(ours, moments(known, 1e-5))
    if known.get("log_evidence") and "flat(" not in evidence_of(name):
        ours = db.one("SELECT log_evidence(ev) FROM kept")
        assert ours == pytest.approx(known["log_evidence"], abs=1e-6 if is_exact else 0.02)


def log_normal(deviation, *values):
    return sum(stats.norm.logpdf(value, 0, deviation) for value in values)


def log_binomial(successes, trials, logit):
    return successes * logit - trials * np.logaddexp(0, logit)


def log_with_effects(successes, trials, logit, deviation):
    """Each row has a normal effect of its own on the logit."""
    noise = np.linspace(-7, 7, 71)[:, None, None]
    logs = log_binomial(successes, trials, logit + deviation[:, None] * noise) - noise**2 / 2
    return special.logsumexp(logs, axis=0).sum(axis=1)


def dogs(y, n_avoid, n_shock, **_):
    design = np.array([np.ones(len(y)), n_avoid, n_shock])
    return by_importance(
        lambda beta: log_binomial(y, 1, beta.T @ design).sum(axis=1) + log_normal(100, *beta),
        [0, 0, 0],
        lambda *beta: {f"beta[{k}]": value for k, value in enumerate(beta, 1)},
    )


def wells(switched, dist, **_):
    design = np.array([np.ones(len(dist)), dist / 100])
    return by_importance(
        lambda point: log_binomial(switched, 1, point.T @ design).sum(axis=1),
        [0, 0],
        lambda alpha, beta: {"alpha": alpha, "beta": beta},
        2**12,
    )


def radon_mn(county_idx, floor_measure, log_uppm, log_radon):
    design = np.array([np.ones(len(log_uppm)), log_uppm, floor_measure])
    members = np.eye(county_idx.max())[county_idx - 1]
    sizes = members.sum(axis=0)

    def log_density(point):
        between, within = np.exp(2 * point[3:, :, None])
        residuals, spread = log_radon - point[:3].T @ design, within + sizes * between
        counties = np.log(spread / within) - (residuals @ members) ** 2 * between / within / spread
        rows = (residuals**2 / within + np.log(within)).sum(axis=1) + counties.sum(axis=1)
        priors = log_normal(10, *point[:3]) + log_normal(1, *np.exp(point[3:]))
        return priors + point[3:].sum(axis=0) - rows / 2

    names = "mu_alpha", "beta[1]", "beta[2]", "sigma_alpha", "sigma_y"
    return by_importance(
        log_density,
        [1, 0, 0, -2, 0],
        lambda *point: dict(zip(names, [*point[:3], *np.exp(point[3:])], strict=True)),
    )


def rats(rat, x, y):
    weights, days = y[np.lexsort([x, rat])].reshape(30, 5), np.unique(x) - 22.0
    parts = np.array([np.ones((5, 5)), np.outer(days, days), np.eye(5)])

    def log_density(point):
        covariance = np.tensordot(np.exp(2 * point[2:].T), parts, 1)
        residuals = (weights - (point[0, :, None] + point[1, :, None] * days)[:, None]).mT
        squares = (residuals * np.linalg.solve(covariance, residuals)).sum(axis=(1, 2))
        sizes = 30 * np.linalg.slogdet(covariance)[1]
        return log_normal(100, *point[:2]) + point[2:].sum(axis=0) - (squares + sizes) / 2

    names = "mu_alpha", "mu_beta", "sigma_alpha", "sigma_beta", "sigma_y"
    return by_importance(
        log_density,
        [240, 6, 2.5, -0.5, 2],
        lambda *point: dict(zip(names, [*point[:2], *np.exp(point[2:])], strict=True)),
    )


def seeds(germinated, total, x1, x2, quantities=None, **_):
    design = np.array([np.ones(len(x1)), x1, x2, x1 * x2])

    def log_density(point):
        log = log_with_effects(germinated, total, point[:4].T @ design, np.exp(-point[4] / 2))
        return log + log_normal(1000, *point[:4]) + 0.001 * (point[4] - np.exp(point[4]))

    names = "alpha0", "alpha1", "alpha2", "alpha12"
    return by_importance(
        log_density, [0, 0, 0, 0, 2], quantities or (lambda *p: dict(zip(names, p, strict=False)))
    )


def surgical(n, r, **_):
    def log_density(point):
        mu, log_precision = point
        log = log_with_effects(r, n, mu[:, None], np.exp(-log_precision / 2))
        return log + log_normal(1000, mu) + 0.001 * (log_precision - np.exp(log_precision))

    return by_importance(log_density, [-2, 2], lambda mu, _: {"mu": mu})


def garch11(y, **_):
    def natural(mu, level, first, share):
        alpha1 = special.expit(first)
        beta1 = (1 - alpha1) * special.expit(share)
        return {"mu": mu, "alpha0": np.exp(level), "alpha1": alpha1, "beta1": beta1}

    def log_density(point):
        mu, alpha0, alpha1, beta1 = natural(*point).values()
        log = point[1] + np.log(alpha1 * (1 - alpha1) * beta1) + special.log_expit(-point[3])
        variance = 0.25
        for value in y:
            log -= ((value - mu) ** 2 / variance + np.log(variance)) / 2
            variance = alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance
        return log

    with np.errstate(divide="ignore"):
        return by_importance(log_density, [5, 0, 0, 0], natural)


@pytest.mark.parametrize("derive", [dogs, garch11, radon_mn, rats, seeds, surgical, wells])
def test_without_published_draws(module_db, reference, derive):
    table, _ = prepare(module_db, reference, derive.__name__)
    compare(summary(module_db, evidence_of(derive.__name__)), derive(**table))


def test_a_vague_precision_has_moments(module_db, reference):
    """The likelihood is at most 1, so the posterior has every moment that the gamma prior has."""
    table, _ = prepare(module_db, reference, "seeds")
    mean, deviation, error = summary(module_db, evidence_of("seeds"))["tau"]
    truth = seeds(**table, quantities=lambda *p: {"tau": np.exp(np.minimum(p[4], 30))})["tau"]
    assert abs(mean - truth[0]) <= 4 * np.hypot(error, truth[2])
    # A kurtosis near 100 and 1,000 effective draws leave the deviation an error near 16%.
    assert deviation == pytest.approx(truth[1], rel=0.5)
