"""Each exact rule, with sampling forbidden, against a derivation or SciPy."""

from math import erf, exp, inf, log, nan, pi, sqrt

import numpy as np
import pytest
from asking import moment, probability, quantiles, read
from scipy import integrate, optimize, special, stats

from provsql_py.errors import ImpossibleEvidence, InferenceFailed, InvalidArgument
from provsql_py.readouts import answers, information, intervals, moments, relative_entropy, supports

N, M = "normal(0,1)@n", "normal(0,1)@m"
U, V, W = (f"uniform(0,1)@{name}" for name in "uvw")
E, F = "exponential(1)@e", "exponential(2)@f"
P, Q = "poisson(3)@p", "poisson(2)@q"
C = "cauchy(0,1)@c"
COIN = "eq(bernoulli(0.5)@coin,1)"
SHARES = "dirichlet(1,2,3)@d"
LEVELS = np.array([0.025, 0.5, 0.975])


def rows(op, count, template):
    """A plate in which each # is a new variable per row."""
    first, *others = template.split("#")
    ids = (f"#v{place}.*|1:{count}{rest}" for place, rest in enumerate(others))
    return f"{op}[{count}]({first}{''.join(ids)})"


def close(truth):
    return pytest.approx(truth, rel=1e-9, abs=1e-13, nan_ok=True)


@pytest.mark.parametrize(
    ("target", "mean", "variance"),
    [
        (f"add({N},{U})", 1 / 2, 13 / 12),
        (f"sub({N},{N})", 0, 0),
        (f"div({E},{E})", 1, 0),
        (f"mul({U},{E})", 1 / 2, 2 / 3 - 1 / 4),
        (f"mul({U},add({U},{V}))", 7 / 12, 1 / 5 + 1 / 4 + 1 / 9 - 49 / 144),
        (f"mul(add({N},{M}),sub({N},{M}))", 0, 4),
        (f"add(mul(normal(1e9,1)@x,2),{U})", 2e9 + 0.5, 4 + 1 / 12),
        (f"normal(normal({N},2)@x,3)@y", 0, 14),
        (f"normal(0,{E})@x", 0, 2),
        ("poisson(gamma(2,1)@g)@x", 2, 4),
        (f"binomial({P},0.5)@x", 1.5, 1.5),
        (f"uniform(0,{U})@x", 1 / 4, 1 / 9 - 1 / 16),
        (f"mixture({COIN},{N},add({M},2))", 1, 2),
        (f"add(mixture({COIN},1,0),mixture({COIN},0,1))", 1, 0),
        (f"exp({N})", exp(0.5), exp(2) - exp(1)),
        (f"exp(add({U},{V}))", (exp(1) - 1) ** 2, (exp(2) - 1) ** 2 / 4 - (exp(1) - 1) ** 4),
        (f"sqrt({U})", 2 / 3, 1 / 18),
        (f"ln({U})", -1, 1),
        (f"abs({N})", sqrt(2 / pi), 1 - 2 / pi),
        (f"normal_cdf({N})", 1 / 2, 1 / 12),
        (f"greatest({U},{V},{W})", 3 / 4, 3 / 80),
        (f"least({E},{F})", 1 / 3, 1 / 9),
        (f"greatest({N},{M})", 1 / sqrt(pi), 1 - 1 / pi),
        (f"greatest({N},0)", 1 / sqrt(2 * pi), 1 / 2 - 1 / (2 * pi)),
        (f"mixture(gt({N},0),{N},0)", 1 / sqrt(2 * pi), 1 / 2 - 1 / (2 * pi)),
        (f"mixture(gt({U},0.5),ln(sub(mul({U},2),1)),0)", -1 / 2, 3 / 4),
        (f"mul({N},exp({N}))", exp(0.5), 5 * exp(2) - exp(1)),
        (f"div({E},add({E},exponential(1)@x))", 1 / 2, 1 / 12),
        (f"gt({U},0.25)", 3 / 4, 3 / 16),
        (f"element({SHARES},2)", 1 / 3, 2 / 63),
        (f"add(element({SHARES},1),element({SHARES},2))", 1 / 2, 1 / 28),
        (f"categorical({SHARES},vector(1,2,3))@x", 7 / 3, 5 / 9),
        (rows("add", 10**6, "normal(1,2)#"), 1e6, 4e6),
        (rows("add", 10**6, "mul(uniform(0,1)#,exponential(1)#)"), 5e5, 1e6 * 5 / 12),
        (rows("add", 10**6, f"normal({N},{E})#"), 0, 1e12 + 2e6),
        (rows("add", 1000, f"bernoulli({U})#"), 500, 1e6 / 12 + 1000 / 6),
        (rows("add", 100, f"gamma(2,div(1,{U}))#"), 100, 200 / 3 + 4e4 / 12),
        (rows("add", 100, f"mul({N},uniform(0,1)#)"), 0, 2500 + 100 / 12),
        (rows("mul", 100, "uniform(0,2)#"), 1, (4 / 3) ** 100 - 1),
        (rows("greatest", 1000, "uniform(0,1)#"), 1000 / 1001, 1000 / 1001**2 / 1002),
        (rows("greatest", 99, f"uniform(0,{U})#"), 0.495, 33 / 101 - 0.495**2),
    ],
)
def test_means_and_variances(target, mean, variance):
    assert (moment(target), moment(target, 2, True)) == close((mean, variance))


@pytest.mark.parametrize(
    ("target", "order", "central", "truth"),
    [
        (f"add({N},{M})", 4, True, 12),
        (f"add({N},{M})", 20, False, 2**10 * special.factorial2(19)),
        (f"mul({U},{E})", 3, False, 6 / 4),
        (f"add({E},{F})", 3, True, 2 + 2 / 8),
        (f"mixture({COIN},{E},0)", 5, False, 60),
        ("poisson(gamma(2,1)@g)@x", 3, False, stats.nbinom.moment(3, 2, 0.5)),
        (rows("add", 50, "exponential(1)#"), 4, False, 50 * 51 * 52 * 53),
        (f"add({N},{U})", 0, False, 1),
        (f"add({N},{U})", 1, True, 0),
    ],
)
def test_higher_moments(target, order, central, truth):
    assert moment(target, order, central) == close(truth)


@pytest.mark.parametrize(
    ("target", "mean", "variance"),
    [
        (f"add({C},{N})", nan, nan),
        (f"sub({C},{C})", 0, 0),
        (f"abs({C})", inf, inf),
        (f"sub(1,abs({C}))", -inf, inf),
        (f"mul(pareto(1,1.5)@x,{N})", 0, inf),
        ("mul(pareto(1,0.5)@x,normal(1,1)@y)", nan, nan),
        ("pow(student_t(3,0,1)@x,2)", 3, inf),
        (f"div(1,{U})", inf, inf),
        ("div(1,gamma(2,1)@x)", 1, inf),
        (f"div({N},{M})", nan, nan),
        (f"exp({E})", inf, inf),
        (f"exp({F})", 2, inf),
        ("exp(student_t(30,0,1)@x)", inf, inf),
        ("exponential(gamma(2,1)@x)@y", 1, inf),
        ("normal(0,half_cauchy(1)@x)@y", nan, nan),
        (f"mixture({COIN},pareto(1,1)@x,0)", inf, inf),
        (f"greatest({C},0)", inf, inf),
        (rows("add", 100, "pareto(1,2)#"), 200, inf),
    ],
)
def test_divergent_moments(target, mean, variance):
    assert (moment(target), moment(target, 2, True)) == close((mean, variance))


def test_a_bounded_map_of_a_heavy_tail_has_moments():
    assert moment(f"sigmoid({C})") == close(0.5)
    assert moment(f"least(abs({C}),1)") == close(0.5 + log(2) / pi)


def lognormal_poisson_zero():
    return integrate.quad(lambda z: stats.norm.pdf(z) * exp(-exp(z)), -10, 10)[0]


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        (f"times(gt({N},0),lt({N},1))", stats.norm.cdf(1) - 0.5),
        (f"times(gt({N},1),lt({N},1.0000000001))", stats.norm.pdf(1) * (1.0000000001 - 1)),
        (f"plus(gt({N},1),lt({N},-1))", 2 * stats.norm.sf(1)),
        (f"times(gt({N},0),gt(ln({N}),0))", stats.norm.sf(1)),
        (f"gt(mul({N},{N}),4)", 2 * stats.norm.sf(2)),
        (f"gt(mul({U},sub(1,{U})),0.24)", 0.2),
        (f"gt({N},add({M},1))", stats.norm.sf(sqrt(0.5))),
        (f"gt({E},{F})", 2 / 3),
        (f"gt({E},{U})", 1 - exp(-1)),
        ("gt(weibull(2,2)@x,weibull(2,1)@y)", 4 / 5),
        ("gt(pareto(1,1)@x,pareto(1,3)@y)", 3 / 4),
        ("gt(beta(0.001,1)@x,beta(0.002,1)@y)", 1 / 3),
        ("gt(beta(1,0.001)@x,beta(1,0.003)@y)", 3 / 4),
        (f"gt({U},uniform(0.5,2)@x)", 1 / 12),
        (f"times(gt({U},{V}),gt({U},{W}))", 1 / 3),
        (f"times(gt({U},{V}),gt({V},{W}))", 1 / 6),
        (f"times(gt({N},{M}),lt({N},{M}))", 0),
        (f"plus(gt({N},{M}),le({N},{M}))", 1),
        (f"gt({N},{N})", 0),
        (f"eq({N},{M})", 0),
        (f"gt(add({U},{V}),1.999)", 5e-7),
        (f"lt(add({U},{V},{W}),1)", 1 / 6),
        (f"lt(mul({U},{V}),0.5)", (1 + log(2)) / 2),
        (f"lt(div({N},{M}),1)", 3 / 4),
        (f"lt(abs(sub({N},{M})),1)", erf(0.5)),
        (f"gt({P},{Q})", stats.skellam.sf(0, 3, 2)),
        (f"eq({P},{Q})", stats.skellam.pmf(0, 3, 2)),
        (f"eq(div({P},10),0.3)", stats.poisson.pmf(3, 3)),
        ("eq(div(binomial(10,0.5)@x,10),0.3)", 120 / 1024),
        ("eq(poisson(lognormal(0,1)@x)@y,0)", lognormal_poisson_zero()),
        (f"eq(mul(bernoulli(0.99)@x,{N}),0)", 0.01),
        (f"gt(element({SHARES},1),element({SHARES},2))", 1 / 4),
        (rows("plus", 100, "gt(uniform(0,1)#,0.99)"), 1 - 0.99**100),
        (
            f"gt({rows('add', 99, 'mixture(gt(normal(0,1)#,0),1,0)')},55)",
            stats.binom.sf(55, 99, 0.5),
        ),
    ],
)
def test_probabilities(event, truth):
    assert probability(event) == pytest.approx(truth, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("event", "truth"),
    [
        (f"gt(add({N},{M}),100)", stats.norm.logsf(100 / sqrt(2))),
        (f"gt(add({N},{E}),1000)", -999.5),
        (f"plus(gt({N},40),gt({M},40))", log(2) + stats.norm.logsf(40)),
        (f"gt(greatest({N},{M}),50)", log(2) + stats.norm.logsf(50)),
        (f"eq(mul({P},2),2000)", stats.poisson.logpmf(1000, 3)),
        (f"not(gt(exp({N}),1e-30))", stats.norm.logcdf(log(1e-30))),
    ],
)
def test_far_tails(event, truth):
    assert read(answers.log_probability, event) == pytest.approx(truth, rel=1e-11)


@pytest.mark.parametrize(
    ("target", "truth"),
    [
        (f"add({N},mul({M},2))", stats.norm(0, sqrt(5))),
        (f"add({E},gamma(2,1)@x)", stats.gamma(3)),
        (f"add({P},{Q})", stats.poisson(5)),
        (f"sub({P},{Q})", stats.skellam(3, 2)),
        (f"add({U},{V})", stats.triang(0.5, 0, 2)),
        (f"add({N},{E})", stats.exponnorm(1)),
        (f"sub({E},exponential(1)@x)", stats.laplace()),
        (f"mul(exp({N}),lognormal(0,2)@x)", stats.lognorm(sqrt(5))),
        (f"div({N},{M})", stats.cauchy()),
        (f"greatest({U},{V})", stats.beta(2, 1)),
        (f"div({U},sub(1,{U}))", stats.lomax(1)),
        (f"logit({U})", stats.logistic()),
        (f"abs(add({N},1))", stats.foldnorm(1)),
        ("normal(0,sqrt(inverse_gamma(2,2)@x))@y", stats.t(4)),
        ("exponential(gamma(2,1)@x)@y", stats.lomax(2)),
        ("binomial(20,beta(2,3)@x)@y", stats.betabinom(20, 2, 3)),
        (f"element({SHARES},1)", stats.beta(1, 5)),
        (rows("mul", 100, "lognormal(0,0.1)#"), stats.lognorm(1)),
        (rows("least", 100, "uniform(0,1)#"), stats.beta(1, 100)),
    ],
)
def test_quantiles(target, truth):
    assert quantiles(target, LEVELS) == pytest.approx(truth.ppf(LEVELS), rel=1e-8, abs=1e-10)


def test_a_quantile_is_the_least_value_that_reaches_its_level():
    assert quantiles(f"mixture({COIN},{U},uniform(2,3)@x)", LEVELS) == close([0.05, 1, 2.95])
    assert quantiles(f"greatest({N},0)", LEVELS) == close([0, 0, stats.norm.ppf(0.975)])
    assert quantiles("neg(binomial(1,0.5)@x)", [0, 0.5, 0.51, 1]) == [-1, -1, 0, 0]
    assert quantiles(f"add({U},{E})", [0, 1]) == [0, inf]


def test_conditions_on_several_variables():
    assert moment(N, given=f"gt({N},{M})") == close(1 / sqrt(pi))
    assert moment(f"sub({N},{M})", given=f"gt({N},{M})") == close(2 / sqrt(pi))
    assert moment(P, given=f"eq(add({P},{Q}),5)") == close(3)
    assert probability(f"gt({U},0.5)", given=f"gt({U},{V})") == close(3 / 4)
    assert quantiles(U, LEVELS, given=f"gt(add({U},{V}),1)") == close(np.sqrt(LEVELS))
    with pytest.raises(ImpossibleEvidence):
        moment(N, given=f"times(gt({N},{M}),lt({N},{M}))")


def test_a_rare_union_of_intervals():
    hazard = exp(stats.norm.logpdf(40) - stats.norm.logsf(40))
    assert moment(N, 2, True, given=f"gt(abs({N}),40)") == close(1 + 40 * hazard)


@pytest.mark.parametrize(
    ("target", "given", "truth"),
    [
        (f"add({U},{E})", "one()", (0, inf)),
        (f"mul({U},uniform(-2,3)@x)", "one()", (-2, 3)),
        (f"sub({U},{U})", "one()", (0, 0)),
        (f"div(1,sub({U},1))", "one()", (-inf, -1)),
        (f"pow(sub({U},0.25),2)", "one()", (0, 0.5625)),
        (f"uniform({U},add({V},1))@x", "one()", (0, 2)),
        (U, f"gt(mul({U},{U}),0.25)", (0.5, 1)),
        (P, f"times(gt({P},1),lt({P},4.5))", (2, 4)),
        (rows("add", 1000, "uniform(1,2)#"), "one()", (1000, 2000)),
    ],
)
def test_supports(target, given, truth):
    assert read(supports.of_question, target, given=given) == truth


@pytest.mark.parametrize(
    "target",
    [
        f"normal(0,{N})@x",
        f"add(poisson({N})@x,1)",
        f"uniform({U},{V})@x",
        f"bernoulli(mul({U},1.01))@x",
        f"categorical(vector({U},{V}),vector(1,2))@x",
        f"ln({N})",
        rows("add", 100, f"exponential({N})#"),
    ],
)
def test_leaving_a_domain_is_an_error(target):
    with pytest.raises(InvalidArgument, match="outside"):
        moment(target)


def test_leaving_a_domain_all_but_never_is_not():
    assert moment("poisson(normal(10,1)@x)@y") == close(10)
    assert moment("pow(sqrt(normal(100,1)@x),2)") == close(100)


def test_what_has_no_rule_says_why():
    with pytest.raises(InferenceFailed, match="too many terms for quadrature"):
        quantiles(f"add({','.join(f'beta({k},2)@x{k}' for k in range(1, 9))})", [0.5])


def test_shortest_intervals():
    def shortest(target, mass=0.9):
        return read(lambda question: intervals.shortest(question, mass), target)

    for target, law in [("beta(3,9)@x", stats.beta(3, 9)), (f"add({N},{E})", stats.exponnorm(1))]:
        start = optimize.brentq(
            lambda p, law=law: law.pdf(law.ppf(p)) - law.pdf(law.ppf(p + 0.9)),
            1e-6,
            0.099,
            xtol=1e-14,
        )
        assert shortest(target) == pytest.approx(law.ppf([start, start + 0.9]), rel=1e-8)
    assert shortest(E) == close((0, log(10)))
    assert shortest(f"neg({E})") == close((-log(10), 0))
    assert shortest(P, 0.6) == (2, 4)


def test_covariances():
    def both(*pair):
        return [read(lambda q, s=scaled: moments.covariance(q, s), *pair) for scaled in (0, 1)]

    total = rows("add", 400, "uniform(0,1)#")
    assert both(N, f"add({N},{M})") == close([1, sqrt(0.5)])
    assert both(U, f"gt({U},0.5)") == close([1 / 8, sqrt(3) / 2])
    assert both(f"element({SHARES},1)", f"element({SHARES},2)")[0] == close(-1 / 126)
    assert both(total, rows("add", 100, "uniform(0,1)#")) == close([100 / 12, 1 / 2])
    assert both(total, rows("add", 400, "pow(uniform(0,1)#,2)"))[0] == close(400 / 12)
    assert both(N, U) == [0, 0]
    assert both(N, "2") == [0, None]


@pytest.mark.parametrize(
    ("target", "truth"),
    [
        (f"add({U},{V})", 1 / 2),
        (f"exp({U})", 1 / 2),
        (f"mul({P},2)", stats.poisson.entropy(3)),
        (f"greatest({U},{V})", 1 / 2 - log(2)),
        (f"mixture({COIN},{U},uniform(2,3)@x)", log(2)),
        (f"gt({N},0)", log(2)),
        ("7", 0),
    ],
)
def test_entropies(target, truth):
    assert read(information.entropy, target) == pytest.approx(truth, abs=1e-8)


@pytest.mark.parametrize(
    ("first", "second", "truth"),
    [
        (N, "normal(1,2)@x", log(2) + 2 / 8 - 1 / 2),
        (U, E, 1 / 2),
        (E, "gamma(2,1)@x", np.euler_gamma),
        (f"add({N},{M})", N, (1 - log(2)) / 2),
        ("bernoulli(0.5)@x", P, 3 - log(2) - log(3) / 2),
        (E, U, inf),
        (P, "binomial(5,0.5)@x", inf),
        (P, N, inf),
        (C, N, inf),
    ],
)
def test_divergences(first, second, truth):
    found = read(lambda p: read(lambda q: relative_entropy.divergence(p, q), second), first)
    assert found == close(truth)


@pytest.mark.parametrize(
    ("first", "second", "truth"),
    [
        (N, M, 0),
        (N, N, inf),
        (P, P, stats.poisson.entropy(3)),
        (N, f"normal({N},1)@x", log(2) / 2),
        (N, f"gt({N},0)", log(2)),
        (U, f"bernoulli({U})@x", log(2) - 1 / 2),
        (
            "add(bernoulli(0.5)@x,bernoulli(0.5)@y)",
            "add(bernoulli(0.5)@x,bernoulli(0.5)@z)",
            log(2) / 4,
        ),
        (COIN, f"mixture({COIN},{U},uniform(2,3)@x)", log(2)),
    ],
)
def test_mutual_information(first, second, truth):
    assert read(information.mutual_information, first, second) == close(truth)
