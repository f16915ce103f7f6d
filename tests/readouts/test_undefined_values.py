"""A shortcut must agree with the expression as written, also where that has no finite value."""

import math

import pytest
from asking import moment, probability, quantiles
from scipy import special, stats

from provsql_py.errors import InvalidArgument
from provsql_py.runtime import Settings

DRAWS = Settings(2000)
OFTEN_ZERO = ["bernoulli(0.5)@x", "poisson(1)@x", "greatest(normal(0,1)@x,0)"]
NO_VALUE_AT_ZERO = [
    *("div(X,X)", "div(0,X)", "mul(X,div(1,X))", "mul(0,pow(X,-1))", "mul(X,inf)"),
    *("mul(0,ln(X))", "mul(X,ln(X))", "sub(ln(X),ln(X))", "mul(0,logit(div(X,add(X,1))))"),
    *("pow(sqrt(sub(X,0.5)),2)", "exp(ln(sub(X,0.5)))", "add(X,mul(0,ln(-1)))"),
    "mul(0,pow(sub(X,0.5),div(bernoulli(0.5)@h,2)))",
    "sub(add[20](ln(mul(X,uniform(0,1)#r.*|1:20))),add[20](ln(mul(X,uniform(0,1)#r.*|1:20))))",
]


@pytest.mark.parametrize("x", OFTEN_ZERO)
@pytest.mark.parametrize("expression", NO_VALUE_AT_ZERO)
def test_an_expression_without_a_value_is_an_error(expression, x):
    target = expression.replace("X", x)
    for readout, *arguments in (
        (moment, target),
        (quantiles, target, [0.5]),
        (probability, f"eq({target},1)"),
        (probability, f"le({target},{target})"),
        (probability, f"eq({target},normal(0,1)@other)"),
    ):
        with pytest.raises(InvalidArgument, match="outside its domain"):
            readout(*arguments, settings=DRAWS)


def test_a_posterior_s_nodes_do_not_hide_it():
    evidence = "observe(cauchy(normal(0,1)@x,1)@y,0.3)"
    with pytest.raises(InvalidArgument, match="outside its domain"):
        probability("ge(mul(bernoulli(0)@z,ln(normal(0,1)@x)),-5)", given=evidence, settings=DRAWS)


def test_what_always_has_a_value_stays_exact():
    count, positive = "poisson(1)@x", "gamma(2,1)@g"
    assert probability(f"eq(div({positive},{positive}),1)") == 1
    assert moment(f"mul(0,ln({positive}))") == 0
    assert probability(f"eq(div({count},{count}),1)", given=f"gt({count},0)") == 1
    assert probability(f"lt(ln({count}),0.5)") == pytest.approx(2 / math.e)
    cured = "least(mixture(eq(bernoulli(0.4)@b,1),exponential(1)@t,inf),3)"
    assert moment(cured) == pytest.approx(0.4 * (1 - math.exp(-3)) + 0.6 * 3)
    guarded = f"mixture(gt({count},0),mul({count},ln({count})),0)"
    truth = stats.poisson(1).expect(lambda k: special.xlogy(k, k))
    assert moment(guarded) == pytest.approx(truth)


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        ("plus(lt(ln(X),0),gt(ln(X),1))", 1 - 1.5 / math.e),
        ("times(ge(sigmoid(ln(X)),-3),lt(X,2))", 2 / math.e),
        ("eq(ln(X),-inf)", 1 / math.e),
        ("gt(add(ln(X),normal(0,1)@y),-inf)", 1 - 1 / math.e),
    ],
)
def test_an_atom_at_infinity_keeps_its_mass(event, truth):
    found = probability(event.replace("X", "poisson(1)@x"), settings=Settings())
    assert found == pytest.approx(truth, abs=4 * math.sqrt(0.25 / Settings().rv_mc_samples))
