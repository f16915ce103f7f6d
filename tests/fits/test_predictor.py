"""The shapes that get a formula, against the posterior of a regression in closed form."""

import numpy as np
import pytest
from scipy import special, stats

from provsql_py.circuit.reading import parse
from provsql_py.fits.predicting import Predictor
from provsql_py.inference.questions import posterior_of
from provsql_py.runtime import Settings

LINE = "add(normal(0,1)@a,mul(normal(0,1)@b,{}))"
DATA = f"times[3](observe(normal({LINE.format('$d3:0;1;2')},1)@y[*]|1:3,$d3:1;2;2))"
DESIGN = np.array([[1, 0], [1, 1], [1, 2]])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2))
MEAN = COVARIANCE @ DESIGN.T @ [1, 2, 2]


def line(x):
    return MEAN @ [1, x], [1, x] @ COVARIANCE @ [1, x]


def trained(evidence, shape, truth, variance=False):
    predictor = Predictor(posterior_of(parse(evidence), Settings()), variance=variance)
    for x in (0.5, 0.25, 0.75):
        predictor.learn(shape.format(x, 100 * x), truth(x))
    return predictor


@pytest.mark.parametrize(
    ("shape", "variance", "truth"),
    [
        (LINE, False, lambda x: line(x)[0]),
        (f"normal({LINE},2)@y[{{:.0f}}]", False, lambda x: line(x)[0]),
        (f"normal({LINE},2)#new.{{:.0f}}", True, lambda x: line(x)[1] + 4),
        (f"sub(3,{LINE})", True, lambda x: line(x)[1]),
    ],
)
def test_linear_shapes(shape, variance, truth):
    predictor = trained(DATA, shape, truth, variance)
    assert predictor.quick(shape.format(-7.5, 9)) == pytest.approx(truth(-7.5), 1e-12)


def test_a_link_over_nodes_until_they_are_too_coarse():
    prior = "normal(0,1)@a"
    shape = f"sigmoid(mul({prior},{{}}))"
    nodes = np.linspace(-9, 9, 20_001)
    weights = special.softmax(stats.norm.logpdf(nodes) + stats.logistic.logpdf(1, nodes))

    def truth(x):
        return weights @ special.expit(x * nodes)

    predictor = trained(f"observe(logistic({prior},1)#y,1)", shape, truth)
    assert predictor.quick(shape.format(-2)) == pytest.approx(truth(-2), 1e-7)
    assert predictor.quick(shape.format(500)) is None


def test_an_observed_name_and_a_formula_that_disagrees_get_no_short_way():
    shape = f"normal({LINE},1)@y[{{:.0f}}]"
    assert trained(DATA, shape, lambda x: line(x)[0]).quick(shape.format(1, 2)) is None
    assert trained(DATA, shape, lambda x: line(x)[0] + 1e-3).quick(shape.format(1, 9)) is None
