"""The junction-tree engine against enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from provsql_py import runtime
from provsql_py.discrete import graph as graph_module
from provsql_py.discrete.graph import FactorGraph
from provsql_py.errors import ImpossibleEvidence, InvalidArgument, LimitExceeded


def enumerate_logs(cardinalities, factors, evidence):
    """The log weight of every assignment, as one array."""
    grid = np.indices(cardinalities)
    logs = np.zeros(cardinalities)
    for scope, table in factors:
        shaped = np.reshape(table, [cardinalities[variable] for variable in scope])
        logs = logs + shaped[tuple(grid[variable] for variable in scope)]
    for variable, state in evidence.items():
        logs = np.where(grid[variable] == state, logs, -np.inf)
    return logs


def marginal(probabilities, variables):
    return np.einsum(probabilities, range(probabilities.ndim), list(variables))


@st.composite
def problems(draw):
    """Potentials and conditional tables, with zeros, and with weights far past a double's range."""
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    cardinalities = generator.integers(1, 5, draw(st.integers(1, 8))).tolist()
    count = len(cardinalities)
    spread = draw(st.sampled_from([1.0, 1.0, 100.0, 900.0]))
    zeros = draw(st.sampled_from([0.0, 0.1, 0.3]))
    factors = []
    for _ in range(draw(st.integers(0, 10))):
        scope = generator.permutation(count)[: generator.integers(0, 5)].tolist()
        table = generator.normal(size=[cardinalities[variable] for variable in scope]) * spread
        if scope:
            table[..., 1:][generator.random(table[..., 1:].shape) < zeros] = -np.inf
            if generator.random() < 0.6:
                table += generator.normal() - logsumexp(table, axis=-1, keepdims=True)
            else:
                table[generator.random(table.shape) < zeros] = -np.inf
        factors.append((scope, table))
    observed = generator.permutation(count)[: draw(st.integers(0, 3))].tolist()
    evidence = {variable: int(generator.integers(cardinalities[variable])) for variable in observed}
    queries = generator.permutation(count)[: draw(st.integers(1, 3))].tolist()
    return cardinalities, factors, evidence, queries


@pytest.mark.parametrize("plan", ["general", "specialised"])
@settings(max_examples=300, derandomize=True, deadline=None)
@given(problem=problems())
def test_every_question_agrees_with_enumeration(plan, problem):
    cardinalities, factors, evidence, queries = problem
    graph = FactorGraph(cardinalities, factors)
    if plan == "specialised":
        graph._general_plan = graph_module.TooWide(0)
    logs = enumerate_logs(cardinalities, factors, evidence)
    if logs.max() == -np.inf:
        assert graph.log_partition(evidence) == -np.inf
        with pytest.raises(ImpossibleEvidence):
            graph.marginals(queries, evidence)
        return
    total = logsumexp(logs)
    assert graph.log_partition(evidence) == pytest.approx(total, abs=1e-10)
    prior_total = logsumexp(enumerate_logs(cardinalities, factors, {}))
    assert graph.log_probability(evidence) == pytest.approx(total - prior_total, abs=1e-10)

    posterior = np.exp(logs - total)
    close = {"rtol": 1e-9, "atol": 1e-300}
    for variable, found in zip(queries, graph.marginals(queries, evidence), strict=True):
        np.testing.assert_allclose(found, marginal(posterior, [variable]), **close)
    np.testing.assert_allclose(
        graph.joint(queries, evidence), marginal(posterior, queries), **close
    )

    best, log_probability = graph.most_probable(evidence)
    assert logs[tuple(best)] == pytest.approx(logs.max(), abs=1e-10)
    assert log_probability == pytest.approx(logs.max() - total, abs=1e-10)
    draws = graph.sample(20, np.random.default_rng(0), range(len(cardinalities)), evidence)
    assert (logs[tuple(draws.T)] > -np.inf).all()


def complete_graph(count, generator, spread=0.3):
    pairs = itertools.combinations(range(count), 2)
    return [2] * count, [(pair, generator.normal(size=4) * spread) for pair in pairs]


@pytest.mark.parametrize("spread", [0.3, 30.0])
def test_a_table_worked_on_in_several_calls_agrees_with_enumeration(spread):
    generator = np.random.default_rng(1)
    cardinalities = [7, 11, 9, 10, 3, 12, 9]
    pairs = itertools.combinations(range(7), 2)
    factors = [
        ((b, a), generator.normal(size=cardinalities[a] * cardinalities[b]) * spread)
        for a, b in pairs
    ]
    grid = np.indices(cardinalities, sparse=True)
    logs = sum(t.reshape(cardinalities[b], -1)[grid[b], grid[a]] for (b, a), t in factors)
    graph = FactorGraph(cardinalities, factors)
    posterior = np.exp(logs - logsumexp(logs))
    for variable, found in enumerate(graph.marginals(range(7))):
        np.testing.assert_allclose(found, marginal(posterior, [variable]), rtol=1e-9)
    assert tuple(graph.most_probable()[0]) == np.unravel_index(logs.argmax(), logs.shape)


def test_draws_follow_the_joint_posterior():
    cardinalities, factors = complete_graph(4, np.random.default_rng(2), spread=1)
    cardinalities += [3]
    factors.append(((4, 1), np.log([1, 2, 3, 4, 5, 9])))
    logs = enumerate_logs(cardinalities, factors, {2: 1})
    expected = marginal(np.exp(logs - logsumexp(logs)), [4, 0, 3])
    count = 100_000
    graph = FactorGraph(cardinalities, factors)
    draws = graph.sample(count, np.random.default_rng(3), [4, 0, 3], {2: 1})
    found = np.zeros_like(expected)
    np.add.at(found, tuple(draws.T), 1 / count)
    assert (abs(found - expected) < 4 * np.sqrt(expected * (1 - expected) / count)).all()


def test_a_chain_of_ten_thousand():
    count, flip = 10_000, 1e-4
    step = np.log([1 - flip, flip, flip, 1 - flip])
    graph = FactorGraph([2] * count, [((index, index + 1), step) for index in range(count - 1)])
    agreement = (1 + (1 - 2 * flip) ** np.arange(count)) / 2
    found = np.array(graph.marginals(range(count), {0: 1}))
    np.testing.assert_allclose(found[:, 1], agreement, rtol=1e-10)
    alternating = {index: index % 2 for index in range(count)}
    expected = math.log(0.5) + (count - 1) * math.log(flip)
    assert graph.log_probability(alternating) == pytest.approx(expected, rel=1e-11)


def test_findings_that_cancel_after_each_side_has_underflowed():
    towards, away = np.log([0.999, 0.001, 0.001, 0.999]), np.log([0.001, 0.999, 0.999, 0.001])
    factors = [((0,), np.log([0.3, 0.7]))]
    factors += [((0, leaf), towards if leaf <= 500 else away) for leaf in range(1, 1001)]
    graph = FactorGraph([2] * 1001, factors)
    evidence = dict.fromkeys(range(1, 1001), 0)
    np.testing.assert_allclose(graph.marginals([0], evidence)[0], [0.3, 0.7], rtol=1e-10)
    assert graph.log_probability(evidence) == pytest.approx(500 * math.log(0.999 * 0.001))


def test_a_factor_that_is_nearly_normalised_is_not_pruned():
    graph = FactorGraph([2, 2], [((0, 1), np.log([0.5, 0.5, 0.5, 0.5 + 1e-11]))])
    assert graph.log_partition() - math.log(2) == pytest.approx(5e-12, rel=1e-3, abs=0)


def grid_edges(side):
    cells = np.random.default_rng(4).permutation(side * side).reshape(side, side)
    across = zip(cells[:, :-1].flat, cells[:, 1:].flat, strict=True)
    return [*across, *zip(cells[:-1].flat, cells[1:].flat, strict=True)]


def test_a_grid_gets_an_order_near_its_treewidth():
    side = 16
    edges = grid_edges(side)
    graph = FactorGraph([2] * side**2, [(edge, np.log([2, 1, 1, 3])) for edge in edges])
    row_by_row = side**2 * 2 ** (side + 1)
    assert graph.cost() < 4 * row_by_row


def test_a_model_too_wide_is_refused_with_its_size_unless_evidence_narrows_it():
    cardinalities, factors = complete_graph(40, np.random.default_rng(5))
    graph = FactorGraph(cardinalities, factors)
    assert graph.cost() == math.inf
    with pytest.raises(LimitExceeded, match=r"DISCRETE_LIMIT.*1\.10e\+12"):
        graph.marginals([0, 1])
    evidence = dict.fromkeys(range(1, 40), 0)
    logs = sum(table[::2] for scope, table in factors if scope[0] == 0)
    np.testing.assert_allclose(graph.marginals([0], evidence)[0], np.exp(logs - logsumexp(logs)))


def test_marginals_too_wide_together_are_answered_in_parts():
    causes = 30
    chances = np.linspace(0.1, 0.9, causes)
    pairs = list(itertools.combinations(range(causes), 2))
    with np.errstate(divide="ignore"):
        conjunction = np.log([1, 0, 1, 0, 1, 0, 0, 1])
    factors = [((cause,), np.log([1 - chance, chance])) for cause, chance in enumerate(chances)]
    factors += [((*pair, causes + index), conjunction) for index, pair in enumerate(pairs)]
    graph = FactorGraph([2] * len(factors), factors)
    effects = range(causes, len(factors))
    assert graph.cost(None, effects) == math.inf
    found = np.array(graph.marginals(effects))[:, 1]
    np.testing.assert_allclose(found, [chances[a] * chances[b] for a, b in pairs])


def test_a_cancel_stops_a_propagation_and_leaves_the_graph_usable(monkeypatch):
    class Cancelled(BaseException):
        pass

    def cancel():
        raise Cancelled

    graph = FactorGraph(
        [2] * 18, [(pair, np.zeros(4)) for pair in itertools.combinations(range(18), 2)]
    )
    graph.cost(None, range(18))
    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr(runtime, "poll", cancel)
        graph.marginals(range(18))
    np.testing.assert_allclose(graph.marginals(range(18)), 0.5)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: FactorGraph([0], []),
        lambda: FactorGraph([2], [((1,), [0, 0])]),
        lambda: FactorGraph([2], [((0, 0), [0, 0, 0, 0])]),
        lambda: FactorGraph([2], [((0,), [0, 0, 0])]),
        lambda: FactorGraph([2], [((0,), [0, math.nan])]),
        lambda: FactorGraph([2], []).marginals([-1]),
        lambda: FactorGraph([2], []).marginals([0], {0: 2}),
        lambda: FactorGraph([2], []).joint([0, 0]),
    ],
)
def test_bad_indices_never_reach_a_kernel(misuse):
    with pytest.raises(InvalidArgument):
        misuse()
