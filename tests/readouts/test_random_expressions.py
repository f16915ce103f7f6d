"""The exact rules against simulation and brute force, on random expressions."""

import itertools
import os

import numpy as np
import pytest
from asking import moment, probability, quantiles, read
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import leaves
from provsql_py.errors import ImpossibleEvidence, InferenceFailed
from provsql_py.inference.questions import ask
from provsql_py.model.simulation import Simulation
from provsql_py.readouts import moments, sampled, supports, views
from provsql_py.runtime import Settings

DRAWS = 40_000
LEVELS = [0.1, 0.5, 0.93]
FINITE = [
    "bernoulli(0.3)@a",
    "binomial(4,0.6)@b",
    "discrete_uniform(-2,1)@c",
    "categorical(vector(0.2,0.5,0.3),vector(-1.5,0.1,2))@d",
    "binomial(2,div(add(bernoulli(0.3)@a,1),3))@e",
]
OTHERS = [
    "normal(0.5,1)@n",
    "normal(normal(0.5,1)@n,0.5)@m",
    "uniform(-1,2)@u",
    "exponential(2)@x",
    "gamma(3,2)@g",
    "beta(2,3)@p",
    "poisson(gamma(3,2)@g)@k",
    "bernoulli(beta(2,3)@p)@f",
    "laplace(0,beta(2,3)@p)@l",
    "geometric(0.6)@t",
    "greatest[20](mul(uniform(0,1)#r.*|1:20,exponential(2)@x))",
    "add[20](mixture(gt(uniform(0,1)#r.*|1:20,beta(2,3)@p),0.125,0))",
    "element(dirichlet(1,2,3)@s,1)",
    "element(dirichlet(1,2,3)@s,2)",
]
CONSTANTS = st.sampled_from(["-1", "0", "0.3", "1", "2"])
examples = settings(
    max_examples=int(os.environ.get("PROVSQL_TEST_EXAMPLES", "60")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def comparisons(numbers):
    ops = st.sampled_from(["lt", "le", "gt", "ge", "eq", "ne"])
    return st.builds("{}({},{})".format, ops, numbers, numbers | CONSTANTS)


def events(numbers):
    simple = comparisons(numbers)
    joined = st.builds("{}({},{})".format, st.sampled_from(["times", "plus"]), simple, simple)
    return simple | joined | st.builds("not({})".format, joined)


def expressions(variables):
    unary = ["neg({})", "abs({})", "sigmoid({})", "pow({},2)", "div({},4)", "sqrt(abs({}))"]
    binary = st.sampled_from(["add", "sub", "mul", "greatest", "least"])

    def grow(smaller):
        either = smaller | CONSTANTS
        return st.one_of(
            st.builds(str.format, st.sampled_from(unary), smaller),
            st.builds("{}({},{})".format, binary, smaller, either),
            st.builds("{}({},{})".format, binary, either, smaller),
            st.builds("mixture({},{},{})".format, comparisons(smaller), either, either),
        )

    return st.recursive(st.sampled_from(variables), grow, max_leaves=3)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Attempts that would take seconds decline instead, and their examples are left out."""
    monkeypatch.setattr(views, "_NUMBERS_WITHOUT_SAMPLING", 1.5e6)


def exactly(readout, *arguments, **options):
    try:
        return readout(*arguments, **options)
    except InferenceFailed:
        assume(False)


def enumerated(*texts):
    """Each root's value in every joint state of the finite variables, and the states' masses."""
    roots = list(map(parse, texts))
    variables = leaves(roots)
    values = [-2, -1.5, -1, 0, 0.1, 1, 2, 3, 4]
    states = np.array(list(itertools.product(values, repeat=len(variables))), float)
    known = {leaf: states[:, [place]] for place, leaf in enumerate(variables)}
    masses = np.ones(len(states))
    for leaf in variables:
        if leaf.data.name == "categorical":
            parameters = [[entry.data for entry in arg.args] for arg in leaf.args]
        else:
            found = Simulation(leaf.args, variables).run(len(states), None, known)
            parameters = [column[:, 0] for column in found]
        masses *= np.exp(leaf.data.log_density(known[leaf][:, 0], *parameters))
    found = Simulation(roots, variables).run(len(states), None, known)
    return [column[masses > 0, 0] for column in found], masses[masses > 0]


def simulated(*texts):
    found = Simulation(list(map(parse, texts))).run(DRAWS, np.random.default_rng(1))
    return [column[:, 0] for column in found]


def near(value, terms):
    """Within six standard errors of the mean of the terms, or a few draws of a rare one."""
    slack = 6 * terms.std() / np.sqrt(len(terms)) + 8 * max(1, np.abs(terms).max()) / len(terms)
    return abs(value - terms.mean()) <= slack


@examples
@given(expressions(FINITE), events(expressions(FINITE)))
def test_finite_variables_agree_with_enumeration(target, event):
    (values, holds), masses = enumerated(target, event)
    mean = masses @ values
    assert moment(target) == pytest.approx(mean, abs=1e-11)
    for order in (2, 3):
        truth = masses @ (values - mean) ** order
        assert moment(target, order, True) == pytest.approx(truth, rel=1e-9, abs=1e-11)
    assert probability(event) == pytest.approx(masses @ holds, abs=1e-12)
    truths = np.quantile(values, np.add(LEVELS, 1e-7), weights=masses, method="inverted_cdf")
    assert quantiles(target, np.add(LEVELS, 1e-7)) == pytest.approx(truths, abs=1e-12)
    if holds.any():
        truth = masses @ (values * holds) / (masses @ holds)
        assert moment(target, given=event) == pytest.approx(truth, abs=1e-10)
    else:
        with pytest.raises(ImpossibleEvidence):
            moment(target, given=event)


@examples
@given(expressions(FINITE[:2] + OTHERS))
def test_moments_and_support_agree_with_simulation(target):
    (values,) = simulated(target)
    low, high = read(supports.of_question, target)
    assert low - 1e-12 <= values.min() and values.max() <= high + 1e-12
    assert near(mean := exactly(moment, target), values)
    assert near(exactly(moment, target, 2, True), (values - mean) ** 2)


@examples
@given(events(expressions(FINITE[:2] + OTHERS)))
def test_probabilities_agree_with_simulation(event):
    assert near(exactly(probability, event), *simulated(event))


@examples
@given(expressions(FINITE[:2] + OTHERS))
def test_quantiles_agree_with_simulation(target):
    (values,) = simulated(target)
    for level, cut in zip(LEVELS, exactly(quantiles, target, LEVELS), strict=True):
        slack, rounding = 6 * np.sqrt(level * (1 - level) / DRAWS), 1e-12 * abs(cut)
        assert np.mean(values < cut - rounding) - slack <= level
        assert level <= np.mean(values <= cut + rounding) + slack


@examples
@given(expressions(OTHERS), expressions(OTHERS))
def test_covariances_agree_with_simulation(first, second):
    x, y = simulated(first, second)
    found = exactly(read, lambda question: moments.covariance(question, False), first, second)
    assert near(found, (x - x.mean()) * (y - y.mean()))


@examples
@given(expressions(OTHERS), events(st.sampled_from(OTHERS)))
def test_conditional_means_agree_with_rejection(target, event):
    values, holds = simulated(target, event)
    assume(holds.sum() > 1000)
    assert near(exactly(moment, target, given=event), values[holds == 1])


@examples
@given(expressions(OTHERS))
def test_closed_forms_at_a_posterior_s_draws_agree_with_simulating_from_them(target):
    evidence = parse(f"observe(normal(add({OTHERS[0]},{OTHERS[4]},{OTHERS[-1]}),1)@y,3)")
    question = ask([parse(target)], evidence, Settings(4000, "likelihood_weighting"))
    drawn = sampled.sample(question, "")
    values, mean = drawn.column(), exactly(moments.moment, question, *question.gates, 1, False)
    error = np.linalg.norm(drawn.weights * (values - mean)) + np.abs(values).max() / 4000
    assert drawn.weights @ values == pytest.approx(mean, abs=6 * error + 1e-3)
