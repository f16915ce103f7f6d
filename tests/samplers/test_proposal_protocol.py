"""One proposal protocol under importance sampling, SMC and MH, from a circuit to its posterior."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from provsql_py import families
from provsql_py.circuit.reading import parse
from provsql_py.errors import InferenceFailed, InvalidArgument
from provsql_py.inference import routes
from provsql_py.inference.solution import Request
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model
from provsql_py.runtime import Settings
from provsql_py.samplers import proposals, weights
from provsql_py.samplers.proposals import First, Only, Proposal, Proposed, RandomWalk

# The posterior of x is normal(0, 1), and the evidence is the normal(0, 2) density at 0.
STANDARD = f"observe(normal(normal(0,{2**0.5})@x,{2**0.5})@y,0)"
CHAIN = "observe(normal(normal(poisson(2)@count,1)@x,0.5)@y,4)"
every_method = pytest.mark.parametrize("method", ["importance", "smc", "mh"])


def fixed(name, *parameters):
    family = families.get(name)
    law = partial(proposals.FamilyLaw, family, parameters)
    return proposals.Distribution(law, discrete=family.discrete)


class Drift(Proposal):
    """A user's lopsided proposal, which answers only where `answers(old)` holds."""

    verified = False

    def __init__(self, answers=np.isfinite, scores=True):
        self.answers, self.scores, self.asks = answers, scores, []

    def centres(self, ask):
        old = np.zeros(len(ask.points)) if ask.old is None else ask.old
        return np.where(self.answers(old), 0.5 * old + 0.7, np.nan)

    def propose(self, ask, generator):
        self.asks.append(ask)
        values = self.centres(ask) + generator.normal(0, 2, len(ask.points))
        log_q = stats.norm.logpdf(values, self.centres(ask), 2)
        return Proposed(values, log_q, np.zeros(len(values), dtype=bool))

    def log_q(self, ask, values):
        return stats.norm.logpdf(values, self.centres(ask), 2) if self.scores else None


def solve(text, method, proposal, options=None):
    model = Model(Likelihood(parse(text)).terms)
    request = Request(Settings(inference_method=method), proposal=proposal, options=options)
    return routes.solve(model, request, [])


def assert_mean(solution, name, function, expected):
    draws = solution.points()
    (values,) = (array[:, 0] for leaf, array in draws.values.items() if leaf.identity == f"@{name}")
    shares = weights.normalise(
        np.zeros(draws.size) + (0 if draws.log_weights is None else draws.log_weights)
    )
    values = function(values)
    error = np.sqrt(shares @ (values - expected) ** 2 / solution.report.ess)
    assert solution.report.ess >= 1000
    assert shares @ values == pytest.approx(expected, abs=4 * error)


@every_method
@pytest.mark.parametrize(
    "proposal",
    [
        Proposal(),
        fixed("normal", 1.0, 2.0),
        RandomWalk(1.5),
        Drift(),
        Drift(lambda old: old >= 0),
        First([Drift(lambda old: old > 0), RandomWalk(2.0)]),
    ],
)
def test_the_target_never_changes(method, proposal):
    solution = solve(STANDARD, method, proposal)
    assert_mean(solution, "x", np.positive, 0.0)
    assert_mean(solution, "x", np.square, 1.0)
    report = solution.report
    assert (report.evidence_status == "unverified") == (not proposal.verified)
    if method != "mh":
        expected = stats.norm.logpdf(0, 0, 2)
        assert report.log_evidence == pytest.approx(expected, abs=4 * report.log_evidence_se)


@every_method
def test_each_site_takes_the_first_proposal_that_accepts_it(method):
    proposal = First(
        [Only("count".__eq__, fixed("poisson", 3.0)), RandomWalk(1.0), fixed("cauchy", 3.0, 1.0)]
    )
    solution = solve(CHAIN, method, proposal)
    counts = np.arange(40)
    joint = stats.poisson.pmf(counts, 2) * stats.norm.pdf(4, counts, np.sqrt(1.25))
    mean = counts @ joint / joint.sum()
    assert_mean(solution, "count", np.positive, mean)
    assert_mean(solution, "x", np.positive, 0.2 * mean + 0.8 * 4)


def test_what_a_site_shows():
    spy = Drift()
    solve(CHAIN, "importance", Only("x".__eq__, spy), {"x": {"hint": 3}})
    ask = spy.asks[-1]
    count = ask.trace(0)["count"]
    assert (ask.site.address, ask.site.options, ask.old) == ("x", {"hint": 3}, None)
    assert ask.trace(0) == {"count": count}
    assert ask.dist.describe(0) == {"family": "normal", "parameters": {"mu": count, "sigma": 1.0}}


def test_init_starts_a_walk_under_a_flat_prior():
    text = "observe(normal(flat(-inf,inf)@x,1)@y,5000)"
    solution = solve(text, "mh", RandomWalk(2.0), {"x": {"init": 4999}})
    assert_mean(solution, "x", np.positive, 5000.0)
    with pytest.raises(InferenceFailed, match="leaves x to its prior, which is improper"):
        solve(text, "importance", RandomWalk(2.0))


@pytest.mark.parametrize("method", ["smc", "mh"])
def test_an_asymmetric_move_needs_log_q(method):
    with pytest.raises(InvalidArgument, match="not symmetric and has no log_q"):
        solve(STANDARD, method, Drift(scores=False))


@every_method
@pytest.mark.parametrize(
    ("text", "proposal", "cause"),
    [
        (STANDARD, fixed("gamma", 2.0, 1.0), r"draws from \[0, inf\]"),
        (STANDARD, fixed("poisson", 2.0), "discrete"),
        (
            "observe(normal(binomial(2,0.5)@x,1)@y,0)",
            fixed("categorical", np.array([0.5, 0.5]), np.array([0.0, 2.0])),
            "never draws 1",
        ),
    ],
)
def test_a_proposal_must_cover_the_support(method, text, proposal, cause):
    with pytest.raises(InvalidArgument, match=f"cannot cover the support of x: .*{cause}"):
        solve(text, method, proposal)


def test_only_the_prior_is_the_prior():
    assert First([Proposal(), Only(bool, Proposal())]).is_prior
    assert not First([Proposal(), RandomWalk(1.0)]).is_prior
    assert not Only(bool, First([Drift()])).verified
