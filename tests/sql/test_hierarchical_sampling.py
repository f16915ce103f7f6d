"""Hierarchical models that tempt a sampler into a wrong answer: funnels, and far-off modes."""

import numpy as np
import pytest
from scipy import special, stats

from provsql_py.errors import Declined
from provsql_py.inference import separate_modes


@pytest.fixture
def session(module_db):
    module_db.execute("SET provsql.inference_method = 'auto'; RESET provsql.rv_mc_samples")
    return module_db


@pytest.mark.parametrize("seed", [1])
def test_a_mirror_image_far_from_where_chains_start(session, seed):
    """The likelihood is the same at 6 ± d, so given d the odds are those of the prior."""
    session.execute(f"SET provsql.monte_carlo_seed = {seed}")
    root = "normal(0, 3, 'c')"
    effect = "normal(normal(0, 2, 'mu'), half_normal(1, 'tau'), 'u[' || i % 20 || ']')"
    above, expected = session.row(
        f"""SELECT probability({root} > 6, ev), expected(sigmoid(-12 * abs({root} - 6) / 9), ev)
        FROM (SELECT and_agg(observe(binomial(20, sigmoid(({root} - 6) ^ 2 * sin(i) + {effect})),
                                     round(10 + 6 * sin(i) + 3 * cos(i % 20))))
              FROM generate_series(1, 60) i) t(ev)"""
    )
    assert 0.1 < expected < 0.3
    assert above == pytest.approx(expected, abs=4 * np.sqrt(0.2 * 0.8 / 1000))


COUNTS = np.round(np.exp(10 + 0.1 * np.sin(np.arange(11))))
LEVEL = "normal(0, 1, 'mu')"
CONFLICT = f"""(SELECT and_agg(observe(poisson(exp(
    normal({LEVEL}, half_cauchy(1, 'tau'), 'u[' || g || ']'))), y))
    FROM unnest(ARRAY{COUNTS.tolist()}::float8[]) WITH ORDINALITY t(y, g))"""


def conflict_by_grid():
    """Such large counts fix each log rate at ψ(y) with variance ψ'(y), times the factor 1/y."""
    levels, logs = np.meshgrid(np.linspace(-5, 12, 3400), np.linspace(-5, 5, 101), sparse=True)
    scales = np.exp(logs)
    density = stats.norm.logpdf(levels) + stats.halfcauchy.logpdf(scales) + logs
    for count in COUNTS:
        spread = np.sqrt(scales**2 + special.polygamma(1, count))
        density += stats.norm.logpdf(special.digamma(count), levels, spread) - np.log(count)
    whole = special.logsumexp(density)
    return np.exp(density - whole)[:, levels[0] > 5].sum(), whole + np.log(17 / 3399 * 0.1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_conflict_of_prior_and_data_that_a_large_scale_explains_away(session, seed):
    session.execute(f"SET provsql.monte_carlo_seed = {seed}")
    share, log_evidence = conflict_by_grid()
    assert 0.2 < share < 0.8
    found = session.one(f"SELECT probability({LEVEL} > 5, ev) FROM {CONFLICT} t(ev)")
    assert found == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 1000))
    if seed == 1:
        found, error = session.row(
            f"SELECT log_evidence, log_evidence_se FROM diagnostics({CONFLICT})"
        )
        assert found == pytest.approx(log_evidence, abs=4 * error)


def test_modes_that_overlap_are_not_counted_twice():
    first, second = np.random.default_rng(0).normal(size=(2, 2000, 3))
    assert separate_modes._is_same(first, second)
    assert not separate_modes._is_same(first, second + np.array([0, 12, 0]))
    with pytest.raises(Declined, match="overlap"):
        separate_modes._is_same(first, second + np.array([0, 3, 0]))


def test_smc_enters_the_neck_of_a_funnel(session):
    """The effects are integrated by Gauss-Hermite quadrature, and the rest on a grid."""
    successes = 8 + np.arange(1, 21) ** 2 % 25
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    levels, logs = np.linspace(-2, 2, 41)[:, None], np.linspace(-2.5, 5, 51)
    chances = special.expit(levels[..., None] + np.exp(-logs / 2)[:, None] * nodes)
    density = stats.norm.logpdf(levels, 0, 1000) + stats.loggamma.logpdf(logs, 0.001, np.log(1000))
    for count in successes:
        density += np.log(stats.binom.pmf(count, 40, chances) @ weights / weights.sum())
    session.execute("SET provsql.inference_method = 'smc'; SET provsql.rv_mc_samples = 4000")
    found, error = session.row(
        """SELECT log_evidence, log_evidence_se FROM diagnostics((
        SELECT and_agg(observe(binomial(40, sigmoid(normal(0, 1000, 'mu')
            + normal(0, 1 / sqrt(gamma(0.001, 0.001, 'tau')), 'b[' || g || ']'))), 8 + g * g % 25))
        FROM generate_series(1, 20) g))"""
    )
    assert error < 0.02
    assert found == pytest.approx(special.logsumexp(density) + np.log(0.1 * 0.15), abs=4 * error)


def test_importance_sampling_sees_a_mirror_image_whatever_its_starts(session):
    """With this many rows there are only four starts, and they often fall on one side."""
    slopes = " + ".join(f"normal(0, 1, 'b{k}') * sin({k} * i)" for k in range(2, 6))
    session.execute(
        f"""CREATE TABLE mirrored AS SELECT and_agg(observe(student_t(5,
            (normal(0, 1, 'c') - 6) ^ 2 * sin(i) + {slopes}, 1), 0.5 * sin(i) + cos(i * i))) AS ev
        FROM generate_series(1, 3000) i"""
    )
    session.execute("SET provsql.monte_carlo_seed = 1")
    reason = session.one("SELECT reason FROM mirrored, diagnostics(ev)")
    assert "importance: the posterior has at least 2 modes" in reason
