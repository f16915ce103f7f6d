"""Each sampler against known posteriors, and the search for modes and for impropriety."""

import numpy as np
import pytest
from sampler_targets import (
    METHODS,
    assert_evidence,
    assert_mean,
    binomial,
    build,
    flat,
    log_of_gamma,
    normal,
    with_normal_prior,
)
from scipy import special, stats

from provsql_py import runtime, tape
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.samplers import importance, modes, nuts, smc
from provsql_py.samplers.target import Goal, Group, Target

data_generator = np.random.default_rng(0)
X = data_generator.normal(size=200)
Y = 1 + 2 * X + data_generator.normal(size=200)
every_method = pytest.mark.parametrize("method", METHODS)


def run(method, target, ess=1000, seed=1):
    return METHODS[method](target, np.random.default_rng(seed), Goal(ess))


@every_method
def test_skewed_moments_to_a_few_parts_in_a_thousand(method):
    shapes = np.array([1.5, 4.0])
    sample = run(method, build(2, lambda point: log_of_gamma(point, shapes, 2.0), flat), 30_000)
    assert_mean(sample, sample.points, special.digamma(shapes) - np.log(2))
    assert_mean(sample, np.exp(sample.points), shapes / 2)
    assert_mean(sample, sample.points < np.log(stats.gamma.ppf(0.05, shapes) / 2), 0.05)
    assert_evidence(sample, 0.0)


@every_method
def test_an_unscaled_polynomial_regression_with_flat_priors(method):
    years = 2000 + 20 * X
    sales = 3e6 + 1e5 * Y

    def likelihood(point):
        return normal(sales, point[0] + point[1] * years + point[2] * years**2, np.exp(point[3]))

    sample = run(method, build(4, lambda point: point[3], likelihood))
    fitted = np.polynomial.Polynomial.fit(years, sales, 2)
    assert_mean(sample, sample.points[:, :3], fitted.convert().coef)
    squares = np.sum((sales - fitted(years)) ** 2)
    assert_mean(sample, np.exp(2 * sample.points[:, 3]), squares / (200 - 3 - 3))


@every_method
def test_a_wall_through_the_bulk(method):
    target = with_normal_prior(2, 1.0, lambda point: tape.guard(point[0] < point[1]))
    sample = METHODS[method](target, np.random.default_rng(1), Goal(1000, 4000, forced=True))
    assert_mean(sample, sample.points, np.array([-1, 1]) / np.sqrt(np.pi))
    assert_evidence(sample, np.log(0.5))


def two_peaks(point):
    """A narrow peak with a fifth of the mass, far from a wide one."""
    narrow, wide = (tape.total(normal(point, *shape)) for shape in ((-4.0, 0.1), (3.0, 1.0)))
    return np.logaddexp(narrow + np.log(0.2), wide + np.log(0.8)) - tape.total(
        normal(point, 0, 5.0)
    )


@pytest.mark.parametrize("method", ["importance", "smc", "mh"])
def test_two_modes_get_their_shares(method):
    sample = run(method, with_normal_prior(1, 5.0, two_peaks), 4000)
    assert_mean(sample, sample.points[:, 0] < -2, 0.2)
    assert_evidence(sample, 0.0)


def test_a_narrow_mode_is_found_from_any_seed():
    for seed in range(30):
        found = modes.survey(with_normal_prior(1, 5.0, two_peaks), np.random.default_rng(seed))
        assert [np.exp(mode.log_mass) for mode in found.modes] == pytest.approx(
            [0.8, 0.2], abs=1e-3
        )


@pytest.mark.parametrize("method", ["smc", "mh"])
@pytest.mark.parametrize("knows_prior", [True, False])
def test_a_curved_ridge_is_followed_to_its_ends(method, knows_prior):
    """Only a product is seen. The Laplace approximations cover a small part of each arm."""
    target = with_normal_prior(2, 5.0, lambda point: normal(2.0, point[0] * point[1], 0.3))
    target.draw_prior = target.draw_prior if knows_prior else None
    first = np.linspace(-30, 30, 60_001)
    marginal = stats.norm.pdf(first, 0, 5) * stats.norm.pdf(2, 0, np.hypot(5 * first, 0.3))
    sample = run(method, target)
    assert_mean(sample, sample.points**2, marginal @ first**2 / marginal.sum())
    assert_evidence(sample, np.log(np.trapezoid(marginal, first)))


@pytest.mark.parametrize("standardised", [True, False])
def test_nuts_straightens_groups_with_little_and_much_data(standardised):
    errors = np.array([0.001] * 6 + [50.0] * 4)
    data = 0.1 * Y[:10] * np.maximum(1, errors)
    point = tape.parameters(tape.Graph(12))
    location, scale, own = point[0], np.exp(point[1]), point[2:]
    values = location + scale * own if standardised else own
    prior = normal(location, 0.0, 3.0) + normal(point[1], 0.0, 2.0)
    prior += tape.total(normal(own, 0.0, 1.0) if standardised else normal(own, location, scale))
    groups = [Group(np.arange(2, 12), location, scale, standardised)]
    sample = run("nuts", Target(12, prior, tape.total(normal(data, values, errors)), groups=groups))
    logs = np.linspace(-12, 6, 400)
    covariances = [9 + np.diag(np.exp(2 * log) + errors**2) for log in logs]
    marginal = stats.norm.pdf(logs, 0, 2) * [
        stats.multivariate_normal.pdf(data, None, each) for each in covariances
    ]
    assert_mean(sample, sample.points[:, 1], marginal @ logs / marginal.sum())
    assert_mean(sample, sample.points[:, 1] ** 2, marginal @ logs**2 / marginal.sum())
    assert len(sample.points) < 10_000


def test_all_eight_sign_flips_are_found_and_weighed():
    target = with_normal_prior(3, 3.0, lambda point: normal(4.0, point**2, 0.1))
    assert len(modes.survey(target, np.random.default_rng(1)).modes) == 8
    sample = run("smc", target)
    assert_mean(sample, ((sample.points > 0) @ [1, 2, 4])[:, None] == np.arange(8), 1 / 8)


@pytest.mark.parametrize("method", ["importance", "smc", "mh"])
def test_a_discrete_coordinate(method):
    def prior(point):
        count = point[0]
        poisson = count * np.log(6.0) - 6.0 - special.gammaln(count + 1) + tape.guard(count >= 0)
        return poisson + normal(point[1], 0.0, 1.0)

    def draw(generator, count):
        return np.column_stack([generator.poisson(6.0, count), generator.normal(size=count)])

    target = build(
        2, prior, lambda point: normal(1.3, point[0] + point[1], 0.5), draw, discrete=[0]
    )
    counts = np.arange(60)
    joint = stats.poisson.pmf(counts, 6) * stats.norm.pdf(1.3, counts, np.sqrt(1.25))
    sample = run(method, target, 3000)
    assert_mean(sample, sample.points[:, :1] == counts[:4], joint[:4] / joint.sum())
    assert_evidence(sample, np.log(joint.sum()))
    with pytest.raises(Declined, match="discrete"):
        run("nuts", target)


@pytest.mark.parametrize("method", [importance, smc])
def test_the_evidence_error_has_its_nominal_size(method):
    exact = 3 * stats.norm.logpdf(2.0, 0, np.hypot(3, 0.3))
    target = with_normal_prior(3, 3.0, lambda point: normal(2.0, point, 0.3))
    samples = [method.sample(target, np.random.default_rng(seed), Goal(200)) for seed in range(50)]
    scores = np.array([(each.log_evidence - exact) / each.log_evidence_se for each in samples])
    assert abs(scores.mean()) < 4 / np.sqrt(50)
    assert 0.6 < scores.std() < 1.4


@pytest.mark.parametrize("new_rows", [2, 150])
def test_smc_continues_from_an_earlier_posterior(new_rows):
    old, new = Y[:50], Y[50 : 50 + new_rows] + 1.0
    spread = 2 / np.sqrt(50)
    target = build(
        1, lambda point: normal(point, old.mean(), spread), lambda p: normal(new, p, 2.0)
    )
    generator = np.random.default_rng(3)
    points = generator.normal(old.mean(), 1.2 * spread, (3000, 1))
    log_weights = normal(points, old.mean(), spread) - normal(points, old.mean(), 1.2 * spread)
    sample = smc.sample(target, generator, Goal(1000), smc.Start(points, log_weights[:, 0]))
    assert_mean(sample, sample.points[:, 0], np.concatenate([old, new]).mean())
    predictive = stats.multivariate_normal(
        np.full(new_rows, old.mean()), 4 * np.eye(new_rows) + 0.08
    )
    assert_evidence(sample, predictive.logpdf(new))
    assert (sample.points is points) == (new_rows == 2)


def test_nuts_adapts_to_many_scales_without_a_laplace_start():
    scales = np.geomspace(1e-4, 1e4, 200)

    def prior(point):
        standard = point / scales - 3.0
        return -0.5 * tape.total(standard**2) + 0.495 * tape.total(standard) ** 2 / 200

    sample = run("nuts", build(200, prior, flat))
    standard = sample.points / scales - 3.0
    assert_mean(sample, standard, 0.0)
    assert_mean(sample, standard.sum(axis=1) ** 2 / 200, 100.0)
    assert len(sample.points) < 10_000


def deep_funnel(point):
    return normal(point[0], 0.0, 3.0) + tape.total(normal(point[1:], 0.0, np.exp(point[0])))


def test_failed_diagnostics_decline():
    with pytest.raises(Declined, match=r"diverged|disagree|effective"):
        nuts.sample(build(6, deep_funnel, flat), np.random.default_rng(1), Goal(1000), [0])
    with pytest.raises(Declined, match=r"Pareto k|keeps only"):
        run("importance", build(1, lambda point: -0.75 * np.log1p(point**2), flat))


def test_a_funnel_is_not_taken_for_improper():
    for seed in range(5):
        with pytest.raises(Declined, match="no smooth peak"):
            modes.survey(
                build(
                    9,
                    lambda u: u[0] - np.exp(u[0]) + tape.total(normal(u[2:], u[1], np.exp(u[0]))),
                    lambda point: normal(Y[:7], point[2:], 10.0),
                ),
                np.random.default_rng(seed),
            )


IMPROPER = {
    "collinear": (3, flat, lambda u: normal(Y, u[0] + u[1] * X + u[2] * (2 * X + 1), 1.0)),
    "unused": (2, flat, lambda u: normal(Y, u[0], 1.0)),
    "separated": (2, flat, lambda u: binomial(1.0 * (X > 0.3), 1, special.expit(u[0] + u[1] * X))),
    "partly separated": (
        2,
        flat,
        lambda u: binomial(1.0 * ((X > 0) | (Y > 0)), 1, special.expit(u[0] + u[1] * (X < 0))),
    ),
    "two points, flat scale": (2, lambda u: u[1], lambda u: normal(Y[:2], u[0], np.exp(u[1]))),
    "exact fit": (
        2,
        lambda u: u[1] - np.exp(u[1]),
        lambda u: normal(2 * X, u[0] * X, np.exp(u[1])),
    ),
    "log-flat group scale": (2, flat, lambda u: normal(Y[:8], u[0], np.sqrt(1 + np.exp(u[1])))),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_improper_posteriors_are_errors(name):
    for seed in range(5):
        with pytest.raises(InferenceFailed, match="improper"):
            modes.survey(build(*IMPROPER[name]), np.random.default_rng(seed))


def test_three_points_make_a_flat_scale_proper():
    target = build(2, lambda u: u[1], lambda u: normal(Y[:3], u[0], np.exp(u[1])))
    (mode,) = modes.survey(target, np.random.default_rng(0)).modes
    assert mode.point == pytest.approx([Y[:3].mean(), np.log(Y[:3].std(ddof=1))], abs=1e-3)


@every_method
def test_a_cancel_stops_a_long_run(method, monkeypatch):
    class Cancelled(BaseException):
        pass

    polls = iter(range(3))

    def check_cancel():
        if next(polls, None) is None:
            raise Cancelled

    monkeypatch.setattr(runtime.host, "check_cancel", check_cancel)
    with pytest.raises(Cancelled):
        run(method, with_normal_prior(2, 1.0, lambda u: -np.exp(u[0] * X / 9)), 1e6)
