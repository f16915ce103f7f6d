"""Each conjugate rule against numerical integration, and at extremes against mpmath."""

import math
from functools import reduce

import numpy as np
import pytest
from family_table import TABLE, log_beta, log_choose, mp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from provsql_py import families
from provsql_py.errors import Declined, ImpossibleEvidence, InvalidArgument
from provsql_py.families import conjugacy

REAL = np.array([0.7, 2.2, 1.1, 3.0, 1.6])
COUNTS = np.array([3.0, 1.0, 4.0, 2.0, 1.0])
COINS = np.array([1.0, 0.0, 0.0, 1.0, 1.0])
COLUMN = np.array([0.5, 1.5, 1.0, 2.0, 0.8])
WEIGHTS = np.array([1.0, 0.5, 0.0, 2.0, 1.0])
SIGNS = np.array([1.0, -1.0, -1.0, 1.0, -1.0])
PRIORS = {
    "normal": (0.5, 2.0),
    "gamma": (2.5, 1.5),
    "inverse_gamma": (3.0, 2.0),
    "beta": (2.0, 3.5),
    "pareto": (1.0, 2.5),
}
# likelihood, data, parameters (None marks the slot), and the power of θ under a gamma prior
RATES = [
    ("poisson", COUNTS, (None,), 1),
    ("exponential", REAL, (None,), 1),
    ("gamma", REAL, (COLUMN, None), 1),
    ("erlang", REAL, (3.0, None), 1),
    ("pareto", REAL, (0.5, None), 1),
    ("inverse_gamma", REAL, (2.5, None), 1),
    ("inverse_gaussian", REAL, (COLUMN, None), 1),
    ("normal", REAL, (COLUMN, None), -0.5),
    ("lognormal", REAL, (0.3, None), -0.5),
    ("half_normal", REAL, (None,), -0.5),
    ("laplace", REAL, (1.0, None), -1),
    ("weibull", REAL, (2.0, None), -0.5),
]
CHANCES = [
    ("bernoulli", COINS, (None,)),
    ("binomial", COUNTS, (COUNTS + COINS, None)),
    ("geometric", COUNTS, (None,)),
    ("negative_binomial", COUNTS, (COLUMN, None)),
]
# likelihood, prior, data, parameters, scale, shift, power
CASES = [
    *[(name, "gamma", x, p, s, 0.0, k) for name, x, p, k in RATES for s in (1.0, COLUMN)],
    *[(name, "inverse_gamma", x, p, 2.0, 0.0, -k) for name, x, p, k in RATES],
    *[
        (name, "beta", x, p, s, (1 - s) / 2, 1)
        for name, x, p in CHANCES
        for s in (1.0, -1.0, SIGNS)
    ],
    ("poisson", "gamma", COUNTS * COINS, (None,), COLUMN * COINS, 0.0, 1),
    ("normal", "normal", REAL, (None, 1.5), 1.0, 0.0, 1),
    ("normal", "normal", REAL, (None, COLUMN), SIGNS * COINS, COUNTS, 1),
    ("lognormal", "normal", REAL, (None, 0.8), -2.0, 0.5, 1),
    ("uniform", "pareto", REAL, (0.0, None), 1.0, 0.0, 1),
    ("uniform", "pareto", REAL, (0.5, None), COLUMN, 0.5, 1),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case[:2]))


def slot_of(p):
    return next(slot for slot, value in enumerate(p) if value is None)


def message_of(name, prior, data, p, scale=1.0, shift=0.0, power=1, weights=1.0, **groups):
    rule = conjugacy.rule(name, slot_of(p), prior)
    return rule.message(np.asarray(data, float), weights, p, scale, shift, power, **groups)


def assert_matches_quadrature(message, prior, log_likelihood, start=0.0):
    """Compare the evidence and the whole posterior density with the trapezoid rule."""
    t = np.arange(-30, 12, 0.02) + 0.01
    theta, jacobian = start + np.exp(t), np.exp(t)
    if prior == "normal":
        theta, jacobian = t, 1.0
    if prior == "beta":
        theta, jacobian = special.expit(t), special.expit(t) * special.expit(-t)
    log_joint = log_likelihood(theta[:, None]) + TABLE[prior].scipy(*PRIORS[prior]).logpdf(theta)
    log_evidence = special.logsumexp(log_joint, b=jacobian * 0.02)
    posterior, log_predictive = message.update(*PRIORS[prior])
    assert all(type(value) is float for value in (*message, *posterior, log_predictive))
    assert log_predictive == pytest.approx(log_evidence, rel=1e-11)
    bulk = log_joint > log_joint.max() - 10
    theta = theta[bulk]
    assert_allclose(
        TABLE[prior].scipy(*posterior).logpdf(theta), log_joint[bulk] - log_evidence, atol=1e-9
    )


@each_case
@pytest.mark.parametrize("weights", [1.0, WEIGHTS], ids=["plain", "weighted"])
def test_rules_match_quadrature(case, weights):
    name, prior, data, p, scale, shift, power = case

    def log_likelihood(theta):
        filled = [scale * theta**power + shift if value is None else value for value in p]
        densities = families.get(name).log_density(data, *filled)
        return (weights * np.where(weights > 0, densities, 0)).sum(axis=1)

    start = ((data - shift) / scale * (weights > 0)).max() if prior == "pareto" else 0.0
    assert_matches_quadrature(message_of(*case, weights), prior, log_likelihood, start)


def test_every_declared_rule_is_in_the_table():
    declared = {
        (name, rule.slot, rule.prior)
        for name in families.names()
        for rule in families.get(name).conjugate_rules()
    }
    tested = {(name, slot_of(p), prior) for name, prior, _, p, *_ in CASES}
    assert declared == tested | {("categorical", 0, "dirichlet")}


@pytest.mark.parametrize(
    ("name", "p", "power"),
    [("exponential", (None,), 1), ("pareto", (1.0, None), 1), ("weibull", (2.0, None), -0.5)],
)
def test_censored_rows(name, p, power):
    rule = conjugacy.rule(name, slot_of(p), "gamma")
    times = REAL - 1
    message = rule.message(times, WEIGHTS, p, COLUMN, 0.0, power, censored=True)

    def log_likelihood(theta):
        return families.get(name).log_sf(times, *p[:-1], COLUMN * theta**power) @ WEIGHTS

    assert_matches_quadrature(message, "gamma", log_likelihood)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from(CASES), st.lists(st.integers(0, 2), min_size=5, max_size=5))
def test_groups_and_merging_agree_with_single_messages(case, groups):
    groups, prior = np.array(groups), PRIORS[case[1]]
    grouped = message_of(*case, WEIGHTS, groups=groups, n_groups=4)
    singles = [message_of(*case, WEIGHTS * (groups == group)) for group in range(4)]
    posterior, log_predictive = grouped.update(*(np.full((2, 4), value) for value in prior))
    for group, single in enumerate(singles):
        expected = single.update(*prior)
        assert_allclose(np.array(posterior)[:, 1, group], expected[0], rtol=1e-12)
        assert log_predictive[1, group] == pytest.approx(expected[1], rel=1e-12, abs=1e-14)
    assert singles[3].update(*prior) == (prior, pytest.approx(0, abs=1e-15))
    rebuilt = [conjugacy.MESSAGES[case[1]](*map(float, single)) for single in singles]
    merged = reduce(lambda a, b: b.merge(a), rebuilt).update(*prior)
    whole = message_of(*case, WEIGHTS).update(*prior)
    assert_allclose([*merged[0], merged[1]], [*whole[0], whole[1]], rtol=1e-12)
    twice = grouped.merge(grouped).update(*prior)[1]
    doubled = message_of(*case, 2 * WEIGHTS, groups=groups, n_groups=4).update(*prior)[1]
    assert_allclose(twice, doubled, rtol=1e-12, atol=1e-14)


def in_pieces(name, prior, data, p, **more):
    """The message made at once, by group, and row by row."""
    data = np.asarray(data, float)
    grouped = message_of(name, prior, data, p, groups=np.zeros(len(data), int), **more)
    rows = [message_of(name, prior, [datum], p, **more) for datum in data]
    return [message_of(name, prior, data, p, **more), grouped, reduce(type(grouped).merge, rows)]


@pytest.mark.parametrize("prior", [(1e9, 1.0), (0.0, 1e10), (0.0, 1.0), (1e9 + 0.5, 1e-3)])
@pytest.mark.parametrize("shift", [0.0, 0.1])
def test_normal_data_far_from_zero(prior, shift):
    data = 1e9 + np.array([0.3, -1.1, 0.9])
    mean, variance, log_evidence = mp.mpf(prior[0]), mp.mpf(prior[1]) ** 2, 0
    for datum in data:
        datum = mp.mpf(datum) - shift
        log_evidence += TABLE["normal"].log_density(datum, mean, mp.sqrt(variance + 1))
        mean, variance = (mean + variance * datum) / (variance + 1), variance / (variance + 1)
    for message in in_pieces("normal", "normal", data, (None, 1.0), shift=shift):
        posterior, log_predictive = message.update(*prior)
        expected = [float(mean), float(mp.sqrt(variance)), float(log_evidence)]
        assert_allclose(np.ravel([*posterior, log_predictive]), expected, rtol=1e-13)


@pytest.mark.parametrize("prior", [(1.0, 1.0), (1e-3, 1e-3), (1.2e9, 8.8e9)])
@pytest.mark.parametrize("hits", [[12_000_345, 11_998_000], [0, 3], [1e8, 1e8 - 2]])
def test_a_hundred_million_trials(prior, hits):
    alpha, beta, n = *map(mp.mpf, prior), mp.mpf(1e8)
    expected = log_beta(alpha + sum(hits), beta + 2 * n - sum(hits)) - log_beta(alpha, beta)
    expected += sum(log_choose(n, mp.mpf(x)) for x in hits)
    for message in in_pieces("binomial", "beta", hits, (1e8, None)):
        assert message.update(*prior)[1] == pytest.approx(float(expected), rel=1e-11)
    for message in in_pieces("binomial", "beta", hits, (1e8, None), scale=-1.0, shift=1.0):
        assert message.update(*prior[::-1])[1] == pytest.approx(float(expected), rel=1e-11)


@pytest.mark.parametrize("prior", [(1.0, 1e-9), (1e-3, 1e-3), (1e12, 1e3)])
@pytest.mark.parametrize("counts", [1e9 + np.array([-1, 40_000, 1]), [900, 1000, 950], [0, 0, 0]])
def test_huge_poisson_counts(prior, counts):
    (shape, rate), total = map(mp.mpf, prior), sum(map(int, counts))
    expected = mp.loggamma(shape + total) - (shape + total) * mp.log(rate + 3)
    expected += shape * mp.log(rate) - sum(map(mp.loggamma, [shape, *np.add(counts, 1.0)]))
    for message in in_pieces("poisson", "gamma", counts, (None,)):
        assert message.update(*prior)[1] == pytest.approx(float(expected), rel=1e-11)


def test_dirichlet_counts():
    alpha, outcomes = np.array([0.5, 2.0, 1.0, 3.0]), np.array([4.0, 1.0, 3.0, 2.0])
    message = message_of("categorical", "dirichlet", COUNTS, (None, outcomes))
    (posterior,), log_predictive = message.update(alpha)
    assert list(posterior) == [1.5, 4, 2, 4]
    one_order = stats.dirichlet_multinomial.logpmf([1, 2, 1, 1], alpha, 5) - math.log(60)
    assert log_predictive == pytest.approx(one_order, rel=1e-13)
    groups = {"groups": np.array([0, 1, 1, 0, 1]), "n_groups": 3, "weights": WEIGHTS}
    grouped = message_of("categorical", "dirichlet", COUNTS, (None, outcomes), **groups)
    assert grouped.merge(grouped).counts.tolist() == [[0, 0, 2, 4], [0, 3, 0, 0], [0, 0, 0, 0]]
    expected = math.log(2 / 6.5), 0
    single = conjugacy.MESSAGES["dirichlet"](np.array([[0.0, 1, 0, 0], [0, 0, 0, 0]]), np.zeros(2))
    assert_allclose(single.update(alpha)[1], expected, atol=1e-14)


@pytest.mark.parametrize(
    ("name", "prior", "datum", "p", "more"),
    [
        ("poisson", "gamma", -1, (None,), {}),
        ("poisson", "gamma", 2.5, (None,), {}),
        ("poisson", "gamma", 5000.5, (None,), {}),
        ("poisson", "gamma", 2, (None,), {"scale": np.array([1.0, 0.0])}),
        ("exponential", "gamma", -0.5, (None,), {}),
        ("exponential", "gamma", math.inf, (None,), {}),
        ("gamma", "gamma", 0, (2.0, None), {}),
        ("gamma", "gamma", -1, (1.0, None), {}),
        ("pareto", "gamma", 0.2, (0.5, None), {}),
        ("weibull", "gamma", -1, (1.0, None), {"power": -1}),
        ("half_normal", "gamma", -1, (None,), {"power": -0.5}),
        ("lognormal", "normal", 0, (None, 1.0), {}),
        ("normal", "normal", math.inf, (None, 1.0), {}),
        ("bernoulli", "beta", 0.5, (None,), {}),
        ("bernoulli", "beta", 2, (None,), {}),
        ("binomial", "beta", 6, (5.0, None), {}),
        ("geometric", "beta", 0, (None,), {}),
        ("negative_binomial", "beta", 1.5, (2.0, None), {}),
        ("uniform", "pareto", -1, (0.0, None), {}),
        ("categorical", "dirichlet", 7, (None, np.array([1.0, 2.0])), {}),
    ],
)
def test_an_impossible_datum_is_named_unless_it_has_no_weight(name, prior, datum, p, more):
    pattern = f"{name} is observed at {str(datum).replace('inf', 'Infinity')},"
    for groups in ({}, {"groups": np.array([0, 1]), "n_groups": 2}):
        with pytest.raises(ImpossibleEvidence, match=pattern):
            message_of(name, prior, [1, datum], p, **more, **groups)
    dropped = message_of(name, prior, [1, datum], p, weights=np.array([1.0, 0.0]), **more)
    alone = message_of(name, prior, [1], p, power=more.get("power", 1))
    assert np.hstack(dropped) == pytest.approx(np.hstack(alone))


def test_an_infinite_density_is_refused():
    with pytest.raises(InvalidArgument, match="density of gamma is infinite at 0"):
        message_of("gamma", "gamma", [1, 0], (0.5, None))


@pytest.mark.parametrize(
    ("name", "prior", "p", "more"),
    [
        ("poisson", "normal", (None,), {}),
        ("poisson", "gamma", (None,), {"shift": 1.0}),
        ("poisson", "gamma", (None,), {"scale": SIGNS}),
        ("poisson", "gamma", (None,), {"power": 2}),
        ("gamma", "gamma", (None, 1.0), {}),
        ("normal", "normal", (None, 1.0), {"power": 2}),
        ("normal", "gamma", (0.0, None), {}),
        ("normal", "gamma", (0.0, None), {"power": 0.5}),
        ("bernoulli", "beta", (None,), {"scale": 0.5}),
        ("uniform", "pareto", (-1.0, None), {}),
        ("categorical", "dirichlet", (None, np.array([0.0, 1.0, 1.0])), {}),
    ],
)
def test_other_shapes_decline(name, prior, p, more):
    with pytest.raises(Declined):
        message_of(name, prior, COINS, p, **more)
