"""A lowered model has the density that SciPy gives it, and the integral of its marginal likelihood."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from provsql_py.circuit.reading import parse
from provsql_py.errors import InvalidArgument
from provsql_py.lowering.lowered import lower
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model


def model_of(*events):
    return Model(Likelihood(parse(f"times({','.join(events)})")).terms)


def integral(target, reach=12.0, nodes=601):
    axis = np.linspace(-reach, reach, nodes)
    points = np.stack(np.meshgrid(*[axis] * target.dimension), -1).reshape(-1, target.dimension)
    return np.exp(target.log_density(points)).sum() * (axis[1] - axis[0]) ** target.dimension


def expectation(prior, function, low=None, high=None):
    low, high = prior.support()[0] if low is None else low, high or prior.support()[1]
    return integrate.quad(lambda x: prior.pdf(x) * function(x), low, high, epsrel=1e-11)[0]


@pytest.mark.parametrize(
    ("law", "prior"),
    [
        ("normal(0.3,2)", stats.norm(0.3, 2)),
        ("gamma(2,3)", stats.gamma(2, scale=1 / 3)),
        ("beta(2,5)", stats.beta(2, 5)),
        ("uniform(-1,3)", stats.uniform(-1, 4)),
        ("pareto(0.5,2)", stats.pareto(2, scale=0.5)),
        ("half_cauchy(2)", stats.halfcauchy(0, 2)),
        ("lognormal(0,0.7)", stats.lognorm(0.7)),
        ("weibull(2,1.5)", stats.weibull_min(2, scale=1.5)),
        ("truncated_normal(0,1,-inf,0.5)", stats.truncnorm(-np.inf, 0.5)),
        ("truncated_gamma(2,1,1,4)", None),
    ],
)
def test_the_integral_is_the_marginal_likelihood(law, prior):
    target = lower(model_of(f"observe(logistic({law}@x,0.5)#a.1,0.8,1)")).target
    likelihood = lambda x: stats.logistic.pdf(0.8, x, 0.5)  # noqa: E731
    if prior is None:
        whole = stats.gamma(2)
        truth = expectation(whole, likelihood, 1, 4) / (whole.cdf(4) - whole.cdf(1))
    else:
        truth = expectation(prior, likelihood)
    assert target.differentiable
    assert integral(target, 30, 3001) == pytest.approx(truth, rel=1e-8)


def test_an_order_is_a_transform_and_keeps_its_probability():
    first, second = "normal(0,1)@a", "normal(1,2)@b"
    observed = f"observe(cauchy(sub({second},{first}),1)#a.1,2,1)"
    lowered = lower(model_of(observed, f"lt({first},{second})"))
    truth = expectation(stats.norm(1, 5**0.5), lambda gap: stats.cauchy.pdf(2, gap), 0)
    assert integral(lowered.target, 20, 801) == pytest.approx(truth, rel=1e-7)
    points = np.random.default_rng(0).normal(0, 3, (50, 2))
    assert np.isfinite(lowered.target.log_density(points)).all()
    np.testing.assert_allclose(lowered.points(lowered.values(points)), points, atol=1e-9)
    prior = lowered.target.draw_prior(np.random.default_rng(1), 40_000)
    weights = np.exp(lowered.target.log_parts(prior)[1])
    assert abs(weights.mean() - truth) < 4 * weights.std() / 200


def test_a_bound_that_is_a_variable():
    inner = "uniform(0,gamma(3,1)@top)@x"
    target = lower(model_of(f"observe(laplace({inner},1)#a.1,-1,1)")).target
    likelihood = lambda top: np.exp(-1) * -np.expm1(-top) / 2 / top  # noqa: E731
    assert integral(target, 22) == pytest.approx(expectation(stats.gamma(3), likelihood), rel=1e-7)


def test_data_that_bound_a_parameter_leave_no_wall():
    top = "lognormal(1,1)@top"
    events = [f"observe(uniform(0,{top})#a.{n},{x},1)" for n, x in enumerate([1, 4, 2])]
    truth = expectation(stats.lognorm(1, scale=np.e), lambda top: top**-3, 4)
    assert integral(lower(model_of(*events)).target, 25) == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize("centred", [True, False])
def test_centring_does_not_change_the_integral(centred):
    effect = "student_t(5,1,gamma(9,6)@scale)@effect"
    model = model_of(f"observe(logistic({effect},1)#a.1,0.5,1)")
    lowered = lower(model, centred=centred)
    x = np.linspace(-40, 40, 4001)
    likelihood = stats.logistic.pdf(0.5, x) * 0.02
    truth = expectation(stats.gamma(9, scale=1 / 6), lambda s: stats.t.pdf(x, 5, 1, s) @ likelihood)
    assert lowered.choices
    assert integral(lowered.target, 25, 1001) == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize(
    ("law", "frozen"),
    [
        ("weibull(1.5,{})", lambda s: stats.weibull_min(1.5, scale=s)),
        ("lognormal(0,{})", stats.lognorm),
        ("gamma(2,{})", lambda s: stats.gamma(2, scale=1 / s)),
        ("poisson({})", stats.poisson),
    ],
)
def test_censoring(law, frozen):
    leaf = law.format("lognormal(0,0.5)@s")
    events = f"gt({leaf}#a.1,2)", f"le({leaf}#a.2,1)", f"gt({leaf}#a.3,1)", f"le({leaf}#a.3,3)"

    def likelihood(scale):
        member = frozen(scale)
        return member.sf(2) * member.cdf(1) * (member.cdf(3) - member.cdf(1))

    truth = expectation(stats.lognorm(0.5), likelihood)
    assert integral(lower(model_of(*events)).target, 5) == pytest.approx(truth, rel=1e-7)


def test_a_parameter_outside_its_domain():
    target = lower(model_of("observe(poisson(normal(1,1)@rate)#a.1,0,1)")).target
    values = target.log_density(np.array([[-0.5], [0.5]]))
    assert values.tolist() == [-np.inf, pytest.approx(stats.norm.logpdf(0.5, 1) - 0.5)]
    with pytest.raises(InvalidArgument, match="outside the family's domain"):
        lower(model_of("observe(cauchy(normal(0,normal(1,1)@scale)@x,1)#a.1,0,1)"))


@pytest.mark.parametrize(
    ("law", "cdf"),
    [
        (
            "gamma(0.001,0.001)",
            lambda u: np.exp(0.001 * (u + np.log(0.001))) / special.gamma(1.001),
        ),
        ("beta(0.001,0.001)", lambda u: np.exp(0.001 * u) / (0.001 * special.beta(0.001, 0.001))),
    ],
)
def test_priors_that_underflow(law, cdf):
    target = lower(model_of(f"observe(cauchy({law}@x,1)#a.1,3,1)")).target
    points = target.draw_prior(np.random.default_rng(0), 40_000)
    assert np.isfinite(target.log_density(points)).all()
    for level in (-2000.0, -700.0, -100.0):
        assert (points < level).mean() == pytest.approx(cdf(level), abs=0.01)


def test_a_chain_of_scalars_becomes_a_few_vectors():
    rng = np.random.default_rng(0)
    counts, state, events = rng.poisson(3, 150), "normal(0,1)@x0", []
    for step, count in enumerate(counts):
        events.append(f"observe(poisson(exp({state}))#a.{step},{count},1)")
        state = f"normal({state},0.2)@x{step + 1}"
    lowered = lower(model_of(*events))
    point = rng.normal(size=150)
    truth = stats.norm.logpdf(point[0]) + stats.norm.logpdf(np.diff(point), 0, 0.2).sum()
    truth += stats.poisson.logpmf(counts, np.exp(point)).sum()
    assert lowered.target.log_density(point[None])[0] == pytest.approx(truth, rel=1e-12)
    assert lowered.target.density.node().number < 200


def test_equal_rows_count_as_often_as_they_stand():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 3, 200), rng.integers(0, 2, 200)
    chance = "sigmoid(mul(normal(0,1)@b,{}))"
    events = [f"observe(bernoulli({chance.format(x[n])})#a.{n},{y[n]},1)" for n in range(200)]
    target = lower(model_of(*events)).target
    truth = stats.norm.logpdf(0.4) + stats.bernoulli.logpmf(y, special.expit(0.4 * x)).sum()
    assert target.log_density(np.array([[0.4]]))[0] == pytest.approx(truth, rel=1e-12)
    assert target.work < 150


def test_discrete_coordinates():
    kind, count = "categorical(vector(0.2,0.8),vector(5,1.5))@kind", "poisson(2)@count"
    target = lower(model_of(f"observe(normal(add({kind},{count}),1)#a.1,4,1)"), reduce=False).target
    points = np.array([(rank, n) for rank in range(-1, 3) for n in range(-1, 40)], float)
    truth = sum(
        chance * stats.poisson.pmf(np.arange(40), 2) @ stats.norm.pdf(4, outcome + np.arange(40))
        for chance, outcome in ((0.2, 5), (0.8, 1.5))
    )
    assert list(target.discrete) == [0, 1]
    assert np.exp(target.log_density(points)).sum() == pytest.approx(truth, rel=1e-12)
