"""The quick routes that a query over many rows takes, against references and the general rules."""

import numpy as np
import pytest
from asking import moment, probability, quantiles, read
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from provsql_py import families, runtime
from provsql_py.circuit.reading import parse
from provsql_py.inference.questions import posterior_of
from provsql_py.readouts import intervals, moments, summary, trees
from provsql_py.runtime import Settings

LEAVES = st.builds(
    "{}@v{}".format,
    st.sampled_from(["normal(3,2)", "gamma(2,3)", "poisson(4)", "uniform(-1,5)"]),
    st.uuids().map(lambda name: name.hex),
)


def grow(smaller):
    either = smaller | st.sampled_from(["-2", "0.5"])
    binary = st.builds("{}({},{})".format, st.sampled_from(["add", "sub", "mul"]), either, smaller)
    coin = "mixture(eq(bernoulli(0.3)@c{0.hex},1),{1},{2})".format
    unary = st.builds(str.format, st.sampled_from(["neg({})", "div({},-4)"]), smaller)
    return binary | unary | st.builds(coin, st.uuids(), smaller, either)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.recursive(LEAVES, grow, max_leaves=5))
def test_a_tree_has_the_moments_that_the_algebra_gives(target):
    assume(found := trees.moments_of(parse(target)))
    for order in (1, 2):
        truth = read(lambda q, k=order: moments.moment(q, q.gates[0], k, k == 2), target)
        assert found[order - 1] == pytest.approx(truth, rel=1e-12, abs=1e-12)


def test_only_linear_trees_of_normals_are_normal():
    x, y = "normal(1,2)@x", "normal(3,1)@y"
    law = stats.norm(-5, 8**0.5)
    assert quantiles(f"sub({x},mul(2,{y}))", [0.9]) == pytest.approx([law.ppf(0.9)])
    assert probability(f"gt(sub({x},mul(2,{y})),0)") == pytest.approx(law.sf(0))
    assert not trees.moments_of(parse(f"mul({x},{y})")).is_normal
    assert moment(f"add({x},neg(mul(3,{x})))", 2, True) == 16


def test_a_strict_comparison_leaves_out_an_atom():
    law = stats.poisson(3)
    truths = {"lt": law.cdf(1), "le": law.cdf(2), "gt": law.sf(2), "ge": law.sf(1)}
    for op, truth in truths.items():
        assert probability(f"{op}(poisson(3)@k,2)") == pytest.approx(truth)


def shortest_of(law, mass):
    def width(start):
        return law.isf(max(1 - mass - start, 0)) - law.ppf(start)

    best = optimize.minimize_scalar(width, bounds=(0, 1 - mass), options={"xatol": 1e-12})
    return min(best.fun, width(0), width(1 - mass))


@pytest.mark.parametrize("mass", [0.5, 0.95])
@pytest.mark.parametrize(
    ("target", "law"),
    [
        *((f"gamma({k},1)@x", stats.gamma(k)) for k in (0.5, 1, 1.001, 1.05, 1.3, 4)),
        *((f"beta({a},{b})@x", stats.beta(a, b)) for a, b in ((9, 1), (9, 1.2), (0.5, 0.7))),
        *(
            (f"truncated_normal({m},1,0,inf)@x", stats.truncnorm(-m, np.inf, m))
            for m in (-1, 0.1, 0.9, 1.7, 3)
        ),
        ("add(normal(0,1)@x,exponential(0.2)@y)", stats.exponnorm(5)),
        ("div(gamma(2,1)@x,gamma(5,1)@y)", stats.betaprime(2, 5)),
        ("student_t(3,1,2)@x", stats.t(3, 1, 2)),
    ],
)
def test_the_shortest_interval(target, law, mass):
    low, high = read(lambda question: intervals.shortest(question, mass), target)
    assert law.cdf(high) - law.cdf(low) == pytest.approx(mass, abs=1e-8)
    assert high - low == pytest.approx(shortest_of(law, mass), rel=1e-7)


def test_truncated_moments_of_many_members():
    shapes = np.linspace(0.7, 30, 900)
    family = families.get("truncated_gamma")
    means, variances = family.mean(shapes, 2, 1, 6), family.variance(shapes, 2, 1, 6)
    for place in (0, 450, 899):
        law = stats.gamma(shapes[place], scale=0.5)
        mass, mean, square = (
            integrate.quad(lambda x, k=k, law=law: x**k * law.pdf(x), 1, 6, epsabs=0)[0]
            for k in range(3)
        )
        assert means[place] == pytest.approx(mean / mass, rel=1e-10)
        assert variances[place] == pytest.approx(square / mass - (mean / mass) ** 2, rel=1e-8)


def test_long_arrays_go_a_block_at_a_time(monkeypatch):
    monkeypatch.setattr(runtime, "BLOCK_NUMBERS", 64)
    x, shapes = np.array([[0.5], [2.0], [9.0]]), np.linspace(1, 5, 23)
    lower, upper = families.get("gamma").log_tails(x, shapes, 1.0)
    assert lower == pytest.approx(stats.gamma(shapes).logcdf(x))
    assert upper == pytest.approx(stats.gamma(shapes).logsf(x))
    found = families.get("gamma").log_density(shapes[:, None], x.T, 1.0)
    assert found == pytest.approx(stats.gamma(x.T).logpdf(shapes[:, None]))


def test_a_summary_reads_each_share_of_a_dirichlet_as_a_beta():
    shares, outcomes = "dirichlet(1.5,0.5,3)@d", "vector(1,2,3)"
    evidence = parse(f"observe(categorical({shares},{outcomes})@y,2)")
    rows = summary.rows(posterior_of(evidence, Settings(rv_mc_samples=0)))
    for row, shape in zip(rows, (1.5, 1.5, 3), strict=True):
        law = stats.beta(shape, 6 - shape)
        assert row[1:6] == pytest.approx([law.mean(), law.std(), *law.ppf([0.05, 0.5, 0.95])])
