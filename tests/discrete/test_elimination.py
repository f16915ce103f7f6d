"""Circuits over finite discrete variables, against enumeration of their worlds."""

import math
import operator
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import make, value
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.reading import parse
from provsql_py.discrete import gate_tables, translation
from provsql_py.errors import Declined, ImpossibleEvidence
from provsql_py.inference import elimination, finite
from provsql_py.inference.questions import ask
from provsql_py.inference.solution import Request
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model
from provsql_py.runtime import Settings

EXACT = Settings(rv_mc_samples=0)
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")}
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "greatest": np.maximum,
    "least": np.minimum,
}


def leaf(family, identity, *parameters):
    wrapped = [p if isinstance(p, gates.Gate) else value(p) for p in parameters]
    return gates.leaf(families.get(family), wrapped, identity)


def observe(x, datum, weight=1):
    return gates.intern("observe", (x, value(datum), value(weight)))


def expectation(target, evidence=None):
    question = ask([target], evidence, EXACT)
    return finite.mean(question, question.gates[0])


def log_probability(event, evidence=None):
    question = ask([event], evidence, EXACT)
    return finite.log_probability(question, question.gates[0])


class Worlds:
    """A random circuit, built alongside each gate's value and the weight of every world."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.weights = np.ones(1)
        self.numbers = [(value(1), np.ones(1))]
        for index in range(self.random.randint(2, 6)):
            self.add_leaf(f"@v{index}")
            for _ in range(self.random.randint(0, 3)):
                self.numbers.append(self.derived())

    def number(self):
        return self.random.choice(self.numbers[-6:])

    def event(self, depth=1):
        kind = self.random.choice(["compare", "compare", "times", "plus", "not"][: 2 + 3 * depth])
        if kind == "compare":
            op = self.random.choice(list(COMPARISONS))
            (left, lefts), (right, rights) = self.number(), self.random.choice(self.numbers)
            return make(op, left, right), COMPARISONS[op](lefts, rights)
        events, holds = zip(*(self.event(0) for _ in range(3)), strict=True)
        if kind == "not":
            return make("not", events[0]), ~holds[0]
        return make(kind, *events), (np.all if kind == "times" else np.any)(holds, axis=0)

    def derived(self):
        op = self.random.choice([*ARITHMETIC, "mixture", "mixture"])
        count = 2 if op in ("sub", "mixture", "mul") else self.random.randint(2, 4)
        args, values = zip(*(self.number() for _ in range(count)), strict=True)
        if op == "mixture":
            event, holds = self.event()
            return make(op, event, *args), np.where(holds, *values)
        return make(op, *args), ARITHMETIC[op].reduce(values)

    def either(self, choices):
        (event, holds), (first, second) = self.event(), self.random.sample(choices, 2)
        return make("mixture", event, value(first), value(second)), np.where(holds, first, second)

    def add_leaf(self, name):
        chance, p = self.either([0.0, 0.1, 0.35, 0.5, 0.8, 1.0])
        count, n = self.either([0.0, 1.0, 2.0, 3.0])
        states = np.arange(4.0)[:, None]
        family = self.random.choice(["bernoulli", "binomial", "discrete_uniform", "categorical"])
        if family == "categorical":
            rest = make("div", make("sub", value(1), chance), value(2))
            probs = make("vector", rest, chance, rest)
            gate = leaf(family, name, probs, gates.vector(np.array([3.0, 0.0, 2.0])))
            masses = np.array([p, 0 * p, (1 - p) / 2, (1 - p) / 2])
        elif family == "discrete_uniform":
            gate, masses = leaf(family, name, count, 3), stats.randint.pmf(states, n, 4)
        elif family == "binomial":
            gate, masses = leaf(family, name, count, chance), stats.binom.pmf(states, n, p)
        else:
            gate, masses = leaf(family, name, chance), stats.bernoulli.pmf(states, p)
        own = np.repeat(states, len(self.weights))
        self.weights = (masses * self.weights).ravel()
        self.numbers = [(g, np.tile(values, 4)) for g, values in self.numbers] + [(gate, own)]

    def evidence(self):
        events, likelihood = [], np.ones(len(self.weights))
        for index in range(self.random.randint(0, 3)):
            kind, (x, values) = self.random.choice("edn"), self.random.choice(self.numbers)
            if kind == "e":
                event, factor = self.event()
            elif kind == "d":
                datum = self.random.choice(values.tolist())
                event, factor = make("eq", x, value(datum)), values == datum
            else:
                event = observe(leaf("normal", f"@y{index}", make("least", x, value(9)), 40), 1, 2)
                factor = stats.norm.pdf(1, np.minimum(values, 9), 40) ** 2
            events.append(event)
            likelihood = likelihood * factor
        return make("times", *events), self.weights * likelihood


@pytest.mark.parametrize("wide", [2, translation._WIDE])
@settings(max_examples=200, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32))
def test_random_circuits_agree_with_enumeration(wide, seed):
    worlds = Worlds(seed)
    evidence, weights = worlds.evidence()
    (target, values), (event, holds) = worlds.number(), worlds.event()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translation, "_WIDE", wide)
        if not weights.any():
            with pytest.raises(ImpossibleEvidence):
                ask([target], evidence, EXACT).posterior.log_evidence()
            return
        question = ask([target], evidence, EXACT)
        assert question.posterior.log_evidence() == pytest.approx(math.log(weights.sum()), abs=1e-9)
        assert {r.method for r in question.posterior.reports() if r.latents} <= {"elimination"}
        weights = weights / weights.sum()
        assert finite.mean(question, question.gates[0]) == pytest.approx(weights @ values)
        points, masses = finite.distribution(question, question.gates[0])
        for point in np.unique(values):
            assert masses[points == point].sum() == pytest.approx(weights[values == point].sum())
        assert math.exp(log_probability(event, evidence)) == pytest.approx(weights @ holds)
        both = ask([target, event], evidence, EXACT)
        product = make("mixture", both.gates[1], both.gates[0], value(0))
        assert finite.mean(both, product) == pytest.approx(weights @ (values * holds))


def hidden_chain(steps, stay=0.9):
    states = [leaf("bernoulli", "@z0", 0.5)]
    for step in range(1, steps):
        kept, flipped = (
            leaf("bernoulli", f"@a{step}", stay),
            leaf("bernoulli", f"@b{step}", 1 - stay),
        )
        states.append(make("mixture", make("eq", states[-1], value(1)), kept, flipped))
    return states


def test_a_hidden_markov_chain_agrees_with_forward_backward():
    data = np.random.default_rng(0).normal(0.5, 1, 1000)
    states = hidden_chain(len(data))
    readings = [observe(leaf("normal", f"@y{t}", z, 0.8), data[t]) for t, z in enumerate(states)]
    evidence = make("times", *readings)

    step, emitted = np.array([[0.9, 0.1], [0.1, 0.9]]), stats.norm.pdf(data[:, None], [0, 1], 0.8)
    forward, backward, log_evidence = [], [np.ones(2)], 0.0
    for row in emitted:
        belief = (forward[-1] @ step if forward else 0.5) * row
        log_evidence += math.log(belief.sum())
        forward.append(belief / belief.sum())
    for row in emitted[:0:-1]:
        message = step @ (row * backward[-1])
        backward.append(message / message.sum())
    smoothed = np.array(forward) * backward[::-1]
    smoothed = smoothed[:, 1] / smoothed.sum(axis=1)

    assert ask([], evidence, EXACT).posterior.log_evidence() == pytest.approx(log_evidence, 1e-12)
    for time in (0, 400, 999):
        assert expectation(states[time], evidence) == pytest.approx(smoothed[time], 1e-10)
    assert expectation(make("add", *states), evidence) == pytest.approx(smoothed.sum(), 1e-10)


def test_an_or_of_a_thousand_parents():
    causes = [make("eq", leaf("bernoulli", f"@c{k}", 1e-3), value(1)) for k in range(1000)]
    effect = make("plus", *causes)
    chance = -math.expm1(1000 * math.log1p(-1e-3))
    assert math.exp(log_probability(effect)) == pytest.approx(chance, 1e-10)
    assert math.exp(log_probability(causes[17], effect)) == pytest.approx(1e-3 / chance, 1e-10)
    assert log_probability(make("times", *causes)) == pytest.approx(1000 * math.log(1e-3), 1e-12)


def test_an_observed_sum_over_a_plate():
    chances = np.linspace(0.1, 0.9, 100)
    coins = leaf("bernoulli", Ids.counting("@c*", 0, 100), chances)
    evidence = observe(gates.plate("add", 100, coins), 70)
    total = stats.poisson_binom.pmf(70, chances)
    expected = [
        p * stats.poisson_binom.pmf(69, np.delete(chances, k)) for k, p in enumerate(chances)
    ]
    question = ask([coins], evidence, EXACT)
    values, masses = finite.distribution(question, question.gates[0])
    np.testing.assert_allclose((values * masses).sum(axis=0), np.array(expected) / total, 1e-9)
    (draws,) = question.simulate("", count=50, rng=np.random.default_rng(0)).values
    assert (draws.sum(axis=1) == 70).all()


def test_rows_that_pair_variables_of_one_family_even_with_themselves():
    first, second = np.array([0, 1, 2, 2, 0, 1]), np.array([1, 2, 2, 0, 1, 1])
    sizes, data = np.array([1.0, 3.0, 2.0]), np.array([1.0, 4.0, 3.0, 2.5, 2.0, 5.0])
    left, right = (leaf("binomial", Ids.of(["@s*"], k), sizes[k], 0.4) for k in (first, second))
    rows = observe(leaf("normal", Ids.counting("#y*", 0, 6), make("add", left, right), 1), data)
    alone = leaf("binomial", "@s0", 1, 0.4)
    evidence = make(
        "times", observe(leaf("normal", "#w", alone, 2), 0), gates.plate("times", 6, rows)
    )
    worlds = np.indices((2, 4, 3)).reshape(3, -1).T
    weights = stats.binom.pmf(worlds, sizes, 0.4).prod(axis=1) * stats.norm.pdf(0, worlds[:, 0], 2)
    weights *= stats.norm.pdf(data, worlds[:, first] + worlds[:, second]).prod(axis=1)
    question = ask([left], evidence, EXACT)
    assert question.posterior.log_evidence() == pytest.approx(math.log(weights.sum()), 1e-12)
    values, masses = finite.distribution(question, question.gates[0])
    expected = weights @ worlds[:, first] / weights.sum()
    np.testing.assert_allclose((values * masses).sum(axis=0), expected, 1e-10)


@pytest.mark.parametrize("most", [1000, gate_tables.MAX_TABLE])
def test_a_change_point_whose_rows_are_taken_whole_or_in_pieces(monkeypatch, most):
    monkeypatch.setattr(gate_tables, "MAX_TABLE", most)
    monkeypatch.setattr(translation, "MAX_TABLE", most)
    years = np.arange(100.0)
    counts = np.random.default_rng(most).poisson(np.where(years < 40, 3, 1))
    change = leaf("discrete_uniform", "@change", 0, 99)
    rate = make("mixture", make("lt", value(years), change), value(3), value(1))
    rows = observe(leaf("poisson", Ids.counting("#n*", 0, 100), rate), counts)
    logs = stats.poisson.logpmf(counts, np.where(years < years[:, None], 3, 1)).sum(axis=1)
    expected = np.exp(logs - logsumexp(logs)) @ years
    assert expectation(change, gates.plate("times", 100, rows)) == pytest.approx(expected, 1e-11)


def test_a_posterior_probability_below_the_smallest_double_keeps_its_log():
    coin = leaf("bernoulli", "@c", 0.5)
    evidence = observe(leaf("normal", "#y", coin, 0.01), 0)
    assert log_probability(make("eq", coin, value(1)), evidence) == pytest.approx(-5000, 1e-12)


def test_impossible_evidence_names_the_first_row_at_fault():
    size = leaf("discrete_uniform", "@n", 1, 5)
    counts = leaf("binomial", Ids.counting("#k*", 0, 5), size, 0.5)
    evidence = make(
        "times",
        make("le", make("mul", size, size), value(9)),
        gates.plate("times", 5, observe(counts, np.array([1, 3, 2, 4, 5]))),
    )
    with pytest.raises(ImpossibleEvidence, match=r"observe\(binomial.*4\) has probability zero"):
        ask([size], evidence, EXACT)


def test_a_guarded_function_is_used_only_inside_its_domain():
    x = leaf("discrete_uniform", "@x", -1, 2)
    guarded = make("mixture", make("gt", x, value(0)), make("ln", x), value(0))
    assert expectation(guarded) == pytest.approx(math.log(2) / 4)
    for target, answer in [
        (make("ln", x), expectation),
        (make("gt", make("ln", x), x), log_probability),
    ]:
        with pytest.raises(Declined, match="domain"):
            answer(target)


@pytest.mark.parametrize(
    ("latent", "reason"),
    [
        ("bernoulli(discrete_uniform(0,2)#p)#x", "outside the family's domain"),
        ("add(geometric(0.5)#a,geometric(0.5)#b,geometric(0.1)#c,geometric(0.1)#d)", "infinitely"),
        (
            f"add({','.join(f'mul({k**0.5},bernoulli(0.5)#c{k})' for k in range(2, 60))})",
            "too many",
        ),
    ],
)
def test_the_route_says_why_it_declines(latent, reason):
    model = Model(Likelihood(parse(f"observe(cauchy({latent},1)#y,1)")).terms)
    with pytest.raises(Declined, match=reason):
        elimination.solve(model, Request(EXACT))


def test_large_posteriors_that_displace_each_other_keep_their_answers():
    x = leaf("discrete_uniform", "@x", 1, 300_000)
    square = make("mul", x, x)
    for _ in range(2):
        assert expectation(x, make("le", square, value(100))) == pytest.approx(5.5)
        assert expectation(x, make("le", square, value(400))) == pytest.approx(10.5)
