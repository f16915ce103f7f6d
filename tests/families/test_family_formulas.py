"""Formulas use only the operations that a tracer can follow."""

import math

import numpy as np
import pytest
from family_table import case_id, cases
from numpy.lib.mixins import NDArrayOperatorsMixin

from provsql_py import families
from provsql_py.errors import Declined

TRACEABLE = {
    *("add", "subtract", "multiply", "divide", "negative", "equal", "maximum", "minimum"),
    *("log", "log1p", "exp", "expm1", "sqrt", "square", "absolute", "logaddexp", "arctan"),
    *("gammaln", "betaln", "xlogy", "xlog1py", "expit", "log_expit", "log_ndtr"),
}


class Tracer(NDArrayOperatorsMixin):
    def __init__(self, value):
        self.value = value

    def __array_ufunc__(self, ufunc, method, *inputs):
        assert ufunc.__name__ in TRACEABLE
        return Tracer(ufunc(*map(value_of, inputs)))

    def __bool__(self):
        raise AssertionError("a formula branched on a traced value")


def value_of(item):
    return item.value if isinstance(item, Tracer) else item


def traced(p):
    return [list(map(Tracer, value)) if np.ndim(value) else Tracer(value) for value in p]


@pytest.mark.parametrize(
    ("name", "p"), [case for case in cases("ordinary") if case[0] != "empirical_cdf"], ids=case_id
)
def test_every_formula_traces(name, p):
    family = families.get(name)
    x = family.quantile(0.4, *p)
    symbols = [traced(p)[0], p[1]] if name == "categorical" else traced(p)
    assert value_of(family.formula(Tracer(x), *symbols)) == pytest.approx(family.log_density(x, *p))
    lo, hi = map(value_of, family.support(*symbols))
    assert lo <= family.support(*p)[0] <= family.support(*p)[1] <= hi
    try:
        tails = family.formula_log_cdf(x, *symbols), family.formula_log_sf(x, *symbols)
    except Declined:
        return
    assert tuple(map(value_of, tails)) == pytest.approx(family.log_tails(x, *p))


@pytest.mark.parametrize(
    ("name", "p", "lo", "hi", "x"),
    [
        ("normal", (0.5, 2.0), 0.0, math.inf, 1.0),
        ("normal", (0.5, 2.0), -math.inf, 3.0, 1.0),
        ("normal", (0.0, 1.0), 50.0, 51.0, 50.1),
        ("normal", (0.0, 1.0), -51.0, -50.0, -50.1),
        ("weibull", (1.5, 2.0), -1.0, 3.0, 1.0),
        ("pareto", (2.0, 3.0), 2.5, 5.0, 3.0),
        ("cauchy", (2.0, 3.0), 1e12, math.inf, 2e12),
        ("gamma", (2.0, 3.0), 0.0, math.inf, 1.0),
        ("poisson", (0.001,), 1.0, math.inf, 2.0),
        ("negative_binomial", (10.0, 0.3), 1.5, 6.0, 2.0),
        ("geometric", (0.01,), 20.0, 400.0, 30.0),
        ("uniform", (0.0, 4.0), 1.0, math.inf, 2.0),
        ("discrete_uniform", (0.0, 9.0), 1.5, math.inf, 2.0),
    ],
)
def test_truncated_formulas_trace(name, p, lo, hi, x):
    family = families.get("truncated_" + name)
    expected = family.log_density(x, *p, lo, hi)
    assert value_of(family.formula(x, *traced(p), lo, hi)) == pytest.approx(expected, rel=1e-11)


def test_a_truncation_without_an_elementary_mass_declines_only_traced_parameters():
    family = families.get("truncated_gamma")
    with pytest.raises(Declined):
        family.formula(2.0, *traced((2.0, 3.0)), 1.0, 4.0)
    value = family.formula(Tracer(2.0), 2.0, 3.0, 1.0, 4.0).value
    assert value == pytest.approx(family.log_density(2.0, 2.0, 3.0, 1.0, 4.0))


def test_a_symmetric_family_cut_at_its_centre_traces():
    value = families.get("truncated_student_t").formula(
        2.0, Tracer(3.0), 0.0, Tracer(1.5), 0.0, math.inf
    )
    assert value.value == pytest.approx(families.get("half_student_t").log_density(2.0, 3.0, 1.5))
