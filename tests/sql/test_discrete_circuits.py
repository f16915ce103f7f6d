"""Networks written with random variables are exact, with sampling forbidden."""

import math

import numpy as np
import pytest
from scipy import stats


@pytest.fixture
def exact(module_db):
    module_db.execute("SET provsql.rv_mc_samples = 0")
    return module_db


SPRINKLER = """
    WITH a AS (SELECT bernoulli(0.5, 'cloudy') AS cloudy),
         b AS (SELECT cloudy, mixture(cloudy = 1, bernoulli(0.1), bernoulli(0.5)) AS sprinkler,
                      bernoulli(if_then_else(cloudy = 1, 0.8, 0.2), 'rain') AS rain FROM a),
         c AS (SELECT *, bernoulli(if_then_else(sprinkler + rain = 2, 0.99,
                                   if_then_else(sprinkler + rain = 1, 0.9, 0)), 'wet') AS wet
               FROM b)
"""
# P(sprinkler, rain, wet = 1), with cloudy summed out.
BOTH, SPRINKLER_ONLY, RAIN_ONLY = 0.09 * 0.99, 0.21 * 0.9, 0.41 * 0.9
WET = BOTH + SPRINKLER_ONLY + RAIN_ONLY


@pytest.mark.parametrize(
    ("readout", "expected"),
    [
        ("probability(wet = 1)", WET),
        ("expected(wet)", WET),
        ("evidence(observe(wet, 1))", WET),
        ("probability(rain = 1, observe(wet, 1))", (BOTH + RAIN_ONLY) / WET),
        ("expected(rain | (wet = 1))", (BOTH + RAIN_ONLY) / WET),
        ("expected(rain, observe(wet, 1) & observe(sprinkler, 1))", BOTH / (BOTH + SPRINKLER_ONLY)),
        ("variance(rain + sprinkler, wet = 1)", BOTH / WET * (1 - BOTH / WET)),
        ("quantile(rain + sprinkler, 0.9, wet = 1)", 2),
        ("covariance(rain, sprinkler, wet = 1)", -SPRINKLER_ONLY * RAIN_ONLY / WET**2),
        ("expected(normal(10 * rain, 1), wet = 1)", 10 * (BOTH + RAIN_ONLY) / WET),
        ("expected(rain, observe(rain + sprinkler, 1))", 0.41 / 0.62),
        ("expected(bernoulli(0.5 * wet), rain = 0)", 0.5 * SPRINKLER_ONLY / 0.5),
    ],
)
def test_the_sprinkler_network(exact, readout, expected):
    assert exact.one(f"{SPRINKLER} SELECT {readout} FROM c") == pytest.approx(expected, rel=1e-12)


def test_diagnostics_summary_and_draws(exact):
    assert exact.rows(f"{SPRINKLER} SELECT method, exact FROM c, diagnostics(wet = 1)") == [
        ("elimination", True)
    ]
    rain = (BOTH + RAIN_ONLY) / WET
    assert exact.row(
        f"{SPRINKLER} SELECT mean, sd FROM c, summary(observe(wet, 1)) WHERE name = 'rain'"
    ) == pytest.approx((rain, math.sqrt(rain * (1 - rain))), rel=1e-12)
    assert exact.row(
        f"{SPRINKLER} SELECT min(x), max(x) FROM c, rv_sample(rain + sprinkler, 500, wet = 1) x"
    ) == (1, 2)


def test_observing_a_derived_variable_pins_its_cause(exact):
    assert exact.one(
        """SELECT probability(c = 1, observe(if_then_else(c = 1, 1, 0), 1))
           FROM bernoulli(0.5) c"""
    ) == pytest.approx(1, abs=1e-15)


def test_impossible_evidence_is_an_error(exact):
    with exact.raises("22000", "impossible"):
        exact.one(f"{SPRINKLER} SELECT expected(cloudy, (wet = 1) & (rain + sprinkler < 1)) FROM c")


def test_a_label_for_each_group_of_rows(exact):
    groups, data = np.arange(600) % 30, np.random.default_rng(0).normal(0.4, 2, 600)
    found = exact.rows(
        """SELECT name, mean FROM summary((
             SELECT and_agg(observe(normal(
               bernoulli(0.2 + 0.6 * bernoulli(0.5, 'regime'), 'z[' || g || ']'), 2), y))
             FROM unnest(%s::int[], %s::float8[]) t(g, y)))""",
        (groups.tolist(), data.tolist()),
    )
    likelihood = stats.norm.pdf(data.reshape(20, 30, 1), [0, 1], 2).prod(axis=0)
    likelihood /= likelihood.max(axis=1, keepdims=True)
    joint = np.array([[[0.8, 0.2]], [[0.2, 0.8]]]) * likelihood
    regime = joint.sum(axis=2).prod(axis=1)
    regime /= regime.sum()
    labels = regime @ (joint[..., 1] / joint.sum(axis=2))
    expected = {"regime": regime[1]} | {f"z[{g}]": mean for g, mean in enumerate(labels)}
    assert dict(found) == pytest.approx(expected, rel=1e-10)


def test_a_chain_made_by_a_recursive_query(exact):
    later, earlier = exact.row(
        """WITH RECURSIVE chain(step, x) AS (
             SELECT 0, bernoulli(0.5)
             UNION ALL
             SELECT step + 1, mixture(x = 1, bernoulli(0.999), bernoulli(0.001))
             FROM chain WHERE step < 1000)
           SELECT expected(b.x, observe(a.x, 1)), probability(a.x = 1, observe(b.x, 1))
           FROM chain a, chain b WHERE a.step = 0 AND b.step = 1000"""
    )
    assert (later, earlier) == pytest.approx([(1 + 0.998**1000) / 2] * 2, rel=1e-10)


def test_a_noisy_or_and_a_vote_over_many_rows(exact):
    alarm, vote = exact.row(
        """WITH causes AS (SELECT k, bernoulli(0.01, 'c[' || k || ']') AS c
                           FROM generate_series(1, 150) k),
                totals AS (SELECT or_agg((c = 1) & (bernoulli(0.5) = 1)) AS alarm, sum(c) AS votes
                           FROM causes)
           SELECT probability(c = 1, alarm), expected(c, votes >= 3)
           FROM totals, causes WHERE k = 7"""
    )
    assert alarm == pytest.approx(0.01 * (1 - 0.5 * 0.995**149) / (1 - 0.995**150), rel=1e-10)
    tails = stats.binom.sf([1, 2], [149, 150], 0.01)
    assert vote == pytest.approx(0.01 * tails[0] / tails[1], rel=1e-10)


def test_overwhelming_data_leave_a_finite_log_probability(exact):
    assert exact.one(
        """SELECT log_probability(c = 1,
                                  observe_all(normal(c, 1), array_fill(0.0::float8, '{10000}')))
           FROM bernoulli(0.5) c"""
    ) == pytest.approx(-5000, rel=1e-12)
