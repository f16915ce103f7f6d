"""Traced expressions against the same expressions run by numpy, and against their differences."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from provsql_py import tape
from provsql_py.tape.graph import schedule
from provsql_py.tape.pointwise import Pointwise

DIMENSION = 6
generator = np.random.default_rng(0)
X, Z = generator.normal(size=(2, 300))
COUNTS = generator.poisson(3, 300).astype(float)
COINS = generator.integers(0, 2, 300).astype(float)
GROUPS = generator.integers(0, 4, 300)
MATRIX = generator.normal(size=(300, DIMENSION))


def binomial(successes, trials, chance):
    return special.xlogy(successes, chance) + special.xlog1py(trials - successes, -chance)


def normal(value, mean, deviation):
    return -0.5 * np.square((value - mean) / deviation) - np.log(deviation)


EXPRESSIONS = {
    "regression": lambda u: normal(Z, u[0] + u[1] * X + u[2] * COUNTS, np.exp(u[3])),
    "weighted regression": lambda u: (
        COUNTS * normal(Z, u[0] + u[1] * X, np.exp(u[3]) * (1 + COINS))
    ),
    "group means": lambda u: normal(Z, (u[4] + np.exp(u[5]) * u[:4])[GROUPS], np.exp(u[5])),
    "group scales": lambda u: normal(Z, u[4], np.exp(u[:4])[GROUPS]),
    "bernoulli": lambda u: binomial(COINS, 1, special.expit(u[4] - u[5] * X + u[:4][GROUPS])),
    "binomial": lambda u: binomial(
        COUNTS, COUNTS + 2 * COINS, special.expit(tape.matvec(MATRIX, u))
    ),
    "group rates": lambda u: binomial(COINS, 1, special.expit(u[:4])[GROUPS]),
    "probit": lambda u: binomial(COINS, 1, special.ndtr(u[0] + 0.3 * u[1] * X)),
    "poisson": lambda u: special.xlogy(COUNTS, (rate := np.exp(u[0] * X) * (1 + COINS))) - rate,
    "beta-binomial": lambda u: special.betaln(COUNTS + np.exp(u[0]), COINS + np.exp(u[1])),
    "student": lambda u: -np.exp(u[0]) * np.log1p(((Z - u[1] * X) / np.exp(u[2])) ** 2 / 3),
    "weibull": lambda u: -(((1 + COUNTS) / np.exp(u[0] + 0.1 * u[1] * X)) ** np.exp(0.2 * u[2])),
    "mixture": lambda u: np.logaddexp(normal(Z, u[0], 1.0), u[2] + normal(Z, u[1], 2.0)),
    "mixture with an impossible part": lambda u: np.logaddexp(
        u[0] * X, np.where(u[1] < Z, u[2], -np.inf)
    ),
    "unused branch is NaN": lambda u: np.where(X + u[0] > 0, np.sqrt(X + u[0]), u[1] * X),
    "unused entry is NaN": lambda u: np.log(tape.concatenate([u[0] ** 2 + 1, -1 - u[1] ** 2]))[0],
    "extremes": lambda u: np.minimum(u[0], X) * np.maximum(u[1] * Z, u[2]) + np.abs(u[3] - X),
    "logic": lambda u: np.where((u[0] < X) & ~(u[1] >= Z) | (COINS == 1), u[2] ** 3, 2.0 ** u[3]),
    "segments": lambda u: np.exp(
        0.01 * tape.segment_sum(u[0] * X + np.exp(u[1] * Z / 4), GROUPS, 6)
    ),
    "joined": lambda u: np.log(tape.concatenate([np.exp(u[2:5]), special.expit(u[0])])) * X[:4],
    "others": lambda u: np.expm1(u[0]) * np.arctan(u[1]) + special.log_ndtr(30 * u[2]) / (9 + u[3]),
    "complements": lambda u: np.log(1 - np.exp(-np.exp(u))) + special.logit(special.expit(u) / 2),
    "traced weight": lambda u: special.xlogy(u[0], u[1] ** 2 + COUNTS) + np.log(2 + np.exp(u[2])),
    "powers": lambda u: (u[0] ** 2 + COUNTS) ** u[1] + special.gammaln(u[2] - 20.123),
}


def trace(expression, dimension=DIMENSION):
    return tape.total(expression(tape.parameters(tape.Graph(dimension))))


def check(expression, points):
    traced = trace(expression)
    slopes = tape.gradient(traced)

    def plain(point):
        with np.errstate(invalid="ignore"):
            return np.sum(expression(point))

    values, gradients = tape.Batched([traced, slopes])(points)
    np.testing.assert_allclose(values[:, 0], [plain(p) for p in points], rtol=1e-10, atol=1e-10)
    value, gradient = Pointwise(traced, slopes)(points[0])
    assert value == pytest.approx(values[0, 0], rel=1e-11, abs=1e-11)
    np.testing.assert_allclose(gradient, gradients[0], rtol=1e-9, atol=1e-9)
    steps = 1e-6 * np.eye(DIMENSION)
    differences = [(plain(points[0] + step) - plain(points[0] - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-7 * (1 + abs(value)))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_value_and_gradient_match_numpy(name):
    check(EXPRESSIONS[name], np.random.default_rng(1).normal(0, 0.7, size=(250, DIMENSION)))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - 2 * b,
    lambda a, b: a * b,
    lambda a, b: a / np.exp(np.arctan(b)),
    lambda a, b: a * X[:4] + COINS[:4],
    lambda a, b: np.exp(np.arctan(a)),
    lambda a, b: special.expit(np.arctan(a)),
    lambda a, b: np.log(np.exp(np.arctan(a)) * special.expit(np.arctan(b))),
    lambda a, b: np.log1p(-special.expit(np.arctan(a))),
    lambda a, b: np.square(a),
    lambda a, b: np.sqrt(1 + a**2),
    lambda a, b: tape.softplus(a) + COUNTS[:4] * tape.softplus(-a),
    lambda a, b: tape.total(a),
    lambda a, b: tape.gather(a + np.zeros(4), [3, 0, 0, 1]),
    lambda a, b: tape.gather(a + np.zeros(4), 2),
    lambda a, b: tape.total(np.square(tape.gather(a + np.zeros(4), GROUPS) - Z)) / 300,
    lambda a, b: tape.concatenate([tape.total(a), 1.5, tape.gather(b + np.zeros(4), [1, 2])]),
    lambda a, b: np.where(COINS[:4] > 0, a, b),
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3), st.integers(0, 3)), max_size=7)
)
def test_rewriting_keeps_the_meaning_of_random_programs(program):
    def expression(u):
        values = [u[0], u[1:5], u[5], u[:4]]
        for step, first, second in program:
            values.append(step(values[-1 - first], values[-1 - second]))
        return values[-1] + u[0]

    check(expression, np.random.default_rng(2).normal(0, 0.5, size=(3, DIMENSION)))


@pytest.mark.parametrize(
    ("expression", "point", "expected"),
    [
        (lambda u: np.log(np.exp(u)), -5000.0, -5000.0),
        (lambda u: np.log(special.expit(u)), -900.0, -900.0),
        (lambda u: np.log(special.expit(u)), 50.0, -np.exp(-50.0)),
        (lambda u: np.log1p(-special.expit(u)), 900.0, -900.0),
        (lambda u: np.log(5 - (2 + 3 * special.expit(u))), 900.0, np.log(3) - 900),
        (lambda u: np.log(special.ndtr(u)), -40.0, -804.6084420138),
        (lambda u: np.log(1 / np.sqrt(np.exp(u))), -3000.0, 1500.0),
        (lambda u: binomial(np.array([3.0, 4]), np.array([3.0, 4]), special.expit(u)), 1e200, 0.0),
        (lambda u: tape.guard(np.exp(u) > 0) + u, -5000.0, -5000.0),
        (lambda u: tape.guard(u > X) + u, 0.0, -np.inf),
    ],
)
def test_tails_stay_accurate(expression, point, expected):
    traced = trace(expression, 1)
    batched = tape.Batched([traced])(np.array([[point]]))[0].item()
    single = Pointwise(traced, tape.gradient(traced))(np.array([point]))[0]
    assert [batched, single] == pytest.approx([expected] * 2, rel=1e-12, abs=0)


@pytest.mark.parametrize("function", [np.exp, np.log, np.log1p, tape.softplus, special.expit])
def test_the_interpreters_own_functions_are_accurate_everywhere(function):
    sizes = np.concatenate([np.geomspace(1e-320, 1e308, 700), np.linspace(0, 750, 1501), [np.inf]])
    point = np.concatenate([sizes, -sizes, [np.nan]])
    u = tape.parameters(tape.Graph(len(point)))
    with np.errstate(all="ignore"):
        expected = np.logaddexp(0, point) if function is tape.softplus else function(point)
    found = Pointwise(u[0], function(u))(point)[1]
    np.testing.assert_allclose(found, expected, rtol=2e-15, atol=1e-307)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_only_the_concave_are_proved_concave(name):
    concave = {"bernoulli", "binomial", "group rates", "probit", "poisson", "joined"}
    assert tape.concave(trace(EXPRESSIONS[name])) == (name in concave)


def test_substitution_composes():
    u = tape.parameters(tape.Graph(DIMENSION))
    expression = EXPRESSIONS["group means"]
    (composed,) = tape.substitute([tape.total(expression(u))], np.arctan(u))
    direct = tape.total(expression(np.arctan(u)))
    results = tape.Batched([tape.gradient(composed), tape.gradient(direct), composed - direct])(
        MATRIX
    )
    np.testing.assert_allclose(results[0], results[1], rtol=1e-9)
    np.testing.assert_allclose(results[2], 0, atol=1e-8)


def long_operations(name):
    nodes = schedule([trace(EXPRESSIONS[name]).node()])
    return [node.operation for node in nodes if node.size == 300]


@pytest.mark.parametrize("name", ["regression", "group means", "group rates", "beta-binomial"])
def test_sufficient_statistics_leave_no_work_per_row(name):
    assert long_operations(name) == []


def test_a_binomial_row_costs_one_product_and_one_softplus():
    assert [name for name in long_operations("binomial") if name != "constant"] == [
        "matvec",
        "logit_loss",
    ]


def test_a_chain_ten_thousand_deep():
    def chain(u):
        state, running, slope = u[0], 0.0, u[1]
        for step in range(10_000):
            state = slope * state + 1.0 / (1 + step)
            running = running + state**2
        return running

    point = np.array([0.3, 0.5])
    traced = trace(chain, 2)
    value, gradient = Pointwise(traced, tape.gradient(traced))(point)
    assert [value, tape.Batched([traced])(point[None])[0].item()] == pytest.approx(
        [chain(point)] * 2
    )
    assert gradient[1] == pytest.approx(chain(point + np.array([0, 1e-20j])).imag / 1e-20)


def test_other_functions_run_in_batches_without_a_gradient():
    u = tape.parameters(tape.Graph(2))
    largest = tape.apply(lambda rows, shift: rows.max(axis=1) + shift[:, 0], [u[0] * X, 2.0])
    traced = special.gammainc(2.0, np.exp(u[1])) + largest
    points = np.random.default_rng(3).normal(size=(5000, 2))
    expected = special.gammainc(2.0, np.exp(points[:, 1])) + (points[:, :1] * X).max(axis=1) + 2
    np.testing.assert_allclose(tape.Batched([traced])(points)[0][:, 0], expected)
    assert not tape.differentiable(traced)


def test_an_index_outside_the_vector_is_refused():
    with pytest.raises(IndexError):
        tape.parameters(tape.Graph(3))[np.array([0, 3])]


def test_batches_need_neither_numba_nor_scipy():
    script = (
        "import sys, numpy as np; from provsql_py import tape;"
        "u = tape.parameters(tape.Graph(2)); value = tape.total(np.log(tape.expit(u)));"
        "tape.Batched([value, tape.gradient(value)])(np.zeros((3, 2)));"
        "print(sorted({'numba', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
