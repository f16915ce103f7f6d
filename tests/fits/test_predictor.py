"""The shapes that get a formula, against closed forms and against the ordinary readouts."""

import math
from functools import cache

import numpy as np
import pytest
from scipy import special, stats

from provsql_py.circuit.columns import Column
from provsql_py.circuit.reading import parse
from provsql_py.fits.averaging import Averager
from provsql_py.fits.fitting import fit
from provsql_py.fits.predicting import Predictor
from provsql_py.inference.questions import posterior_of
from provsql_py.inference.solution import Request
from provsql_py.readouts import answers
from provsql_py.runtime import Settings

LINE = "add(normal(0,1)@a,mul(normal(0,1)@b,{}))"
DATA = f"times[3](observe(normal({LINE.format('$d3:0;1;2')},1)@y[*]|1:3,$d3:1;2;2))"
DESIGN = np.array([[1, 0], [1, 1], [1, 2]])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2))
MEAN = COVARIANCE @ DESIGN.T @ [1, 2, 2]


def line(x):
    return MEAN @ [1, x], [1, x] @ COVARIANCE @ [1, x]


def trained(evidence, shape, truth, variance=False):
    predictor = Predictor(
        posterior_of(parse(evidence), Settings()), "variance" if variance else "mean"
    )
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


def test_quantiles_and_tails_of_a_regression():
    shape, levels = f"exp(normal({LINE},2)#new.{{:.0f}})", [0.001, 0.7]

    def law(x):
        return stats.lognorm(math.sqrt(line(x)[1] + 4), scale=math.exp(line(x)[0]))

    for readout, argument, method in (("quantiles", levels, "ppf"), ("cdf", 3.0, "cdf")):
        predictor = Predictor(posterior_of(parse(DATA), Settings()), readout)
        for x in (0.5, 0.25, 0.75):
            predictor.learn(shape.format(x, 1), getattr(law(x), method)(argument), argument)
        found = predictor.quick(shape.format(-7.5, 9), argument)
        assert found == pytest.approx(getattr(law(-7.5), method)(argument), 1e-10)


@pytest.mark.parametrize(("sharpness", "count"), [(0.2, 16), (30, 500)])
def test_a_function_is_interpolated_only_where_it_is_smooth(sharpness, count):
    values, weights = np.random.default_rng(0).random((2, 500))
    outputs, rules = Averager(values, weights[None])(lambda z: special.expit(sharpness * z - 1))
    assert len(outputs) == count
    assert rules @ outputs == pytest.approx(weights @ special.expit(sharpness * values - 1), 1e-10)


def column(values):
    return Column(np.asarray(values, float)).text()


_rng = np.random.default_rng(0)
X, NOISE = _rng.standard_normal((2, 120))
GROUPS, OTHERS = np.arange(120) % 6, np.arange(120) % 5
Y = X + np.sin(GROUPS) + NOISE
SCALE, SLOPED = "half_normal(1)@s", "add(normal(0,1)@a,mul(normal(0,1)@b,{x}))"
POOLED = "normal(normal(0,1)@mu,half_normal(1)@tau)@h{g}"
MIXED = f"add({POOLED},mul(normal(0,1)@b,{{x}}))"
VARYING = "add(normal(0,1)@u{g},mul(normal(0,1)@v{g},{x}))"
CROSSED = "add(normal(0,1)@u{g},add(normal(0,1)@w{o},mul(normal(0,1)@b,{x})))"
WIDE = "add(" + ",".join(f"mul(normal(0,1)@c{n}x,{{x{n}}})" for n in range(18)) + ")"
# The law of a row, the data, the method of its fit, and what is predicted.
CASES = {
    "groups": ("normal(normal(0,1)@u{g},{e})", Y, "auto", "normal(normal(0,1)@u{g},{e})#n"),
    "regression": (f"normal({SLOPED},{SCALE})", Y, "auto", f"normal({SLOPED},{SCALE})#n"),
    "its line": (f"normal({SLOPED},{SCALE})", Y, "auto", SLOPED),
    "wide": (f"normal({WIDE},{SCALE})", Y, "auto", f"normal({WIDE},{SCALE})#n"),
    "pooled": (f"normal({MIXED},{SCALE})", Y, "auto", f"add({MIXED},normal(0,{SCALE})#n)"),
    "slopes": (f"normal({VARYING},{SCALE})", Y, "auto", VARYING),
    "drawn scales": (f"normal({MIXED},{SCALE})", Y, "importance", f"normal({MIXED},{SCALE})#n"),
    "nodes": (f"bernoulli(sigmoid({SLOPED}))", Y > 0, "auto", f"sigmoid({SLOPED})"),
    "t at nodes": (f"student_t(5,{SLOPED},1)", Y, "auto", f"student_t(5,{SLOPED},{{e}})#n"),
    "counts at nodes": (f"poisson(exp({SLOPED}))", Y // 1 % 5, "auto", f"poisson(exp({SLOPED}))#n"),
    "crossed": (f"bernoulli(sigmoid({CROSSED}))", Y > 0, "auto", f"sigmoid({CROSSED})"),
    "t": (f"student_t(5,{VARYING},{SCALE})", Y, "auto", f"student_t(5,{VARYING},{SCALE})#n"),
    "counts": (f"poisson(exp({CROSSED}))", Y // 1 % 3, "auto", f"poisson(exp({CROSSED}))#n"),
    "exposure": (
        "poisson(mul(gamma(2,1)@r{g},{e}))",
        Y // 1 % 3,
        "auto",
        "poisson(mul(gamma(2,1)@r{g},{e}))#n",
    ),
    "rates": ("poisson(gamma(2,1)@r{g})", Y // 1 % 2, "auto", "mul(gamma(2,1)@r{g},{e})"),
    "trials": ("bernoulli(beta(1,1)@p{g})", Y > 0, "auto", "binomial({n},beta(1,1)@p{g})#n"),
}


@cache
def fitted(case):
    law, data, method, _ = CASES[case]
    columns = {f"x{n}": column(np.sin((n + 1) * X)) for n in range(18)}
    columns |= {"x": column(X), "e": column(1 + X**2)}
    law = law.format(g=f"[*]|0:5|{column(GROUPS)}", o=f"[*]|0:4|{column(OTHERS)}", **columns)
    evidence = parse(f"times[120](observe({law}@y[*]|1:120,{column(data)}))")
    return fit(evidence, Request(Settings(inference_method=method)))


READOUTS = {
    "mean": ("mean", "{}", (), answers.mean),
    "variance": ("variance", "{}", (), lambda question: answers.moment(question, 2, True)),
    "quantiles": ("quantiles", "{}", ([0.05, 0.6],), lambda q: answers.quantiles(q, [0.05, 0.6])),
    "above": ("mean", "gt({},0.5)", (), answers.mean),
    "at least": ("mean", "le(1,{})", (), answers.mean),
}


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("case", CASES)
def test_the_short_way_is_taken_and_agrees_with_the_ordinary_one(case, readout):
    """It learns from three rows. The later ones are of other groups too."""
    kind, around, arguments, ordinary = READOUTS[readout]
    if readout == "at least" and CASES[case][3].startswith("sigmoid"):
        around = "le(0.45,{})"
    evidence = fitted(case)
    predictor = Predictor(posterior_of(evidence, Settings()), kind)
    for row in range(6):
        x = 0.1 * row - 0.15 - math.sin(row) * (case == "crossed")
        numbers = {f"x{n}": math.cos(row + n) for n in range(18)} | {"e": 1 + row / 3, "n": 3 + row}
        text = around.format(CASES[case][3].format(x=x, g=f"[{row}]", o=f"[{row % 2}]", **numbers))
        truth = answers.read(ordinary, [parse(text)], evidence, Settings())
        if row < 3:
            predictor.learn(text, truth, *arguments)
        else:
            assert predictor.quick(text, *arguments) == pytest.approx(truth, 2e-6)
