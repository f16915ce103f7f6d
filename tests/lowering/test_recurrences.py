"""Recurrences that are computed as one vector have the density of a plain loop."""

import numpy as np
import pytest
from scipy import stats

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import make, value
from provsql_py.lowering.lowered import lower
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model

NORMAL = families.get("normal")
STEPS = {
    "smoothing": (
        lambda x, y, a, b: make("add", a, make("mul", b, make("sub", value(y), x))),
        lambda x, y, a, b: a + b * (y - x),
    ),
    "a slope for each step": (
        lambda x, y, a, b: make(
            "sub", make("div", make("neg", x), value(2 + y * y)), make("mul", a, b)
        ),
        lambda x, y, a, b: -x / (2 + y * y) - a * b,
    ),
    "a deviation": (
        lambda x, y, a, b: make(
            "sqrt", make("add", make("mul", a, value(y * y)), make("mul", b, make("mul", x, x)))
        ),
        lambda x, y, a, b: np.sqrt(a * y * y + b * x * x),
    ),
    "not linear": (
        lambda x, y, a, b: make("add", a, make("sigmoid", make("mul", b, x))),
        lambda x, y, a, b: a + 1 / (1 + np.exp(-b * x)),
    ),
}


@pytest.mark.parametrize("kind", STEPS)
@pytest.mark.parametrize("lengths", [[97], [40, 64]])
def test_the_density_and_its_gradient(kind, lengths):
    build, compute = STEPS[kind]
    a, b = (gates.leaf(NORMAL, (gates.NOUGHT, gates.UNIT), name) for name in ("@a", "@b"))
    series = [np.random.default_rng(length).normal(size=length) for length in lengths]
    events = []
    for data in series:
        state = make("add", a, b, value(data[0] ** 2))
        for y in data:
            leaf = gates.leaf(families.get("logistic"), (state, gates.UNIT), f"#y.{len(events)}")
            events.append(make("observe", leaf, value(y), gates.UNIT))
            state = build(state, y, a, b)

    def loop(point):
        total = stats.norm.logpdf(point).sum()
        for data in series:
            state = point.sum() + data[0] ** 2
            for y in data:
                total += stats.logistic.logpdf(y, state)
                state = compute(state, y, *point)
        return total

    target = lower(Model(Likelihood(make("times", *events)).terms)).target
    point = np.array([0.4, 0.7])
    log, slopes = target.log_density_and_gradient(point[None])
    assert log[0] == pytest.approx(loop(point), rel=1e-12)
    differences = [(loop(point + nudge) - loop(point - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(slopes[0], differences, rtol=1e-5)
    assert (target.density.node().number < 3 * sum(lengths)) == (kind != "not linear")


@pytest.mark.parametrize("series", [1, 3])
def test_a_chain_in_its_steps_has_the_same_density(series):
    """The change from steps to states multiplies volumes by the scale, once for each step."""
    rng = np.random.default_rng(0)
    pull = gates.leaf(NORMAL, (gates.NOUGHT, gates.UNIT), "@pull")
    scale = gates.leaf(families.get("half_normal"), (gates.UNIT,), "@scale")
    events = []
    for number in range(series):
        state = gates.leaf(NORMAL, (gates.NOUGHT, gates.UNIT), f"@x{number}[0]")
        for step in range(1, 30):
            location = make("add", value(rng.normal()), make("mul", pull, state))
            state = gates.leaf(NORMAL, (location, scale), f"@x{number}[{step}]")
            coin = gates.leaf(
                families.get("bernoulli"), (make("sigmoid", state),), f"#y.{len(events)}"
            )
            events.append(make("observe", coin, value(step % 2), gates.UNIT))
    model = Model(Likelihood(make("times", *events)).terms)
    steps, states = lower(model), lower(model, centred=True)
    points = 0.4 * rng.normal(size=(5, model.index.size))
    values = steps.values(points)
    np.testing.assert_allclose(steps.points(values), points, atol=1e-9)
    truth = states.target.log_density(states.points(values)) + 29 * series * np.log(
        values[scale][:, 0]
    )
    np.testing.assert_allclose(steps.target.log_density(points), truth, rtol=1e-10)
