"""Readouts that rest on draws, or on the far side of a quadrature's nodes."""

import math

import numpy as np
import pytest
from asking import moment, read
from scipy import integrate, stats

from provsql_py import runtime
from provsql_py.errors import InferenceFailed
from provsql_py.readouts import answers, intervals, tallies
from provsql_py.runtime import Settings


@pytest.mark.parametrize("decimals", [0, 2, 12])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_tally_in_blocks_is_that_of_the_whole(monkeypatch, decimals, weighted):
    monkeypatch.setattr(runtime, "BLOCK_NUMBERS", 512)
    rng = np.random.default_rng(0)
    draws, weights = rng.gamma(2, size=5000).round(decimals), 1 + weighted * rng.random(5000)
    tally = tallies.Tally(draws, weights := weights / weights.sum())
    values, places = np.unique(draws, return_inverse=True)
    assert np.array_equal(tally.values, values)
    assert tally.masses == pytest.approx(np.bincount(places, weights))
    levels = np.array([0.0123, 0.4567, 0.9876]) + 1e-7
    truth = np.quantile(draws, levels, weights=weights, method="inverted_cdf")
    assert np.array_equal(tally.quantiles(levels), truth)
    low, high = intervals._of_points(tally.values, tally.reached, 0.5001)
    assert weights @ ((draws >= low) & (draws <= high)) >= 0.5001
    below = np.append(0, np.cumsum(np.bincount(places, weights)))
    ends = np.searchsorted(below, below[:-1] + 0.5001) - 1
    assert high - low == (values[ends[ends < len(values)]] - values[ends < len(values)]).min()


def test_a_long_tail_that_the_prior_cuts_off_has_moments():
    """P(the event | tau) = 2Φ(0.3 √tau) − 1 tends to 1, so the posterior's tail is the prior's."""
    tau = "gamma(0.02,0.001)@tau"
    event = f"times(lt(abs(normal(0,pow({tau},-0.5))@b),0.3),gt({tau},0.001))"

    def about(order):
        def term(log):
            x = math.exp(log)
            return x ** (order + 0.02) * math.exp(-x / 1000) * math.erf(0.3 * math.sqrt(x / 2))

        return integrate.quad(term, math.log(0.001), 12)[0]

    variance = about(2) / about(0) - (about(1) / about(0)) ** 2
    found = moment(tau, 2, True, given=event, settings=Settings(20_000, "smc"))
    assert math.sqrt(found) == pytest.approx(math.sqrt(variance), rel=0.2)


def test_a_moment_that_exists_is_still_refused_where_the_draws_miss_most_of_it():
    wide = "lognormal(0,6)@x"
    evidence = f"observe(bernoulli(sigmoid({wide}))@y,1)"
    with pytest.raises(InferenceFailed, match="heavy"):
        moment(wide, 2, True, given=evidence, settings=Settings(4000, "likelihood_weighting"))


def test_an_event_far_beyond_a_quadrature_has_an_answer(monkeypatch):
    warnings = []
    monkeypatch.setattr(runtime.host, "warn", lambda message, hint=None: warnings.append(message))
    line = "add(normal(0,10)@a,mul(normal(0,10)@b,{}))".format
    rows = (
        f"observe(normal({line(x)},half_normal(1)@s)@y{n},{1 + 2 * x + 0.3 * math.sin(7 * n)})"
        for n, x in enumerate(np.linspace(-1, 1, 60).tolist())
    )
    options = {"given": f"times({','.join(rows)})", "settings": Settings()}
    assert read(answers.probability, f"gt({line(3)},0)", **options) == 1 and not warnings
    # The line is 7 ± 0.15 there, with about the tails of a t with 57 degrees of freedom.
    assert read(answers.probability, f"lt({line(3)},0)", **options) < stats.t(57).sf(30)
    assert "rough" in warnings[0]
