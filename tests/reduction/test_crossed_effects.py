"""Large blocks of crossed effects, against dense linear algebra on the same model."""

import numpy as np
import pytest
from circuits import joint_draws, marginal_moments, model_of, observations, solve
from test_gaussian_blocks import check_draws, condition

from provsql_py.errors import Declined
from provsql_py.inference.solution import Draws
from provsql_py.lowering.lowered import lower
from provsql_py.model.simulation import Simulation
from provsql_py.reduction import interpolation
from provsql_py.reduction.crossed_equations import CrossedEquations

PEOPLE, ITEMS, ROWS = 320, 50, 900
generator = np.random.default_rng(0)
PERSON, ITEM = (generator.permutation(np.arange(ROWS) ** 1.2 // 1 % n) for n in (PEOPLE, ITEMS))
PERSON[:PEOPLE], ITEM[:ITEMS] = np.arange(PEOPLE), np.arange(ITEMS)
X, Y = generator.normal(size=(2, ROWS)).round(3)


def crossed(level, person_scale, item_scale, noise):
    """The people's effects are centred on the level, so that two groups of rows have a border."""
    texts = [f"normal({level},3)@mu", "normal(0,1)@slope"]
    texts += [f"normal({texts[0]},{person_scale})@a[{n}]" for n in range(PEOPLE)]
    texts += [f"normal(0,{item_scale})@b[{n}]" for n in range(ITEMS)]
    columns = 2 + PERSON.astype(int), 2 + PEOPLE + ITEM.astype(int)
    laws = [
        f"normal(add(mul({texts[1]},{x}),{texts[a]},{texts[b]}),{noise})"
        for x, a, b in zip(X, *columns, strict=True)
    ]
    return texts, model_of(observations(laws, Y + level))


def densely(person_scale, item_scale, noise):
    design = np.column_stack(
        [0 * X, X, np.eye(PEOPLE)[PERSON.astype(int)], np.eye(ITEMS)[ITEM.astype(int)]]
    )
    prior = np.diag(np.repeat([0, 1, person_scale, item_scale], [1, 1, PEOPLE, ITEMS]) ** 2)
    shared = np.repeat([3.0, 0, 3, 0], [1, 1, PEOPLE, ITEMS])
    return condition(0 * shared, prior + np.outer(shared, shared), design, noise, Y)


@pytest.mark.parametrize("level", [0, 100_000])
def test_known_scales(level):
    texts, model = crossed(level, 0.8, 0.5, 0.7)
    log_evidence, mean, covariance = densely(0.8, 0.5, 0.7)
    mean += level * np.repeat([1, 0, 1, 0], [1, 1, PEOPLE, ITEMS])
    solution = solve(model)
    assert isinstance(solution.reduced.joint.integrals[0].equations, CrossedEquations)
    assert solution.report.log_evidence == pytest.approx(log_evidence, abs=1e-6)
    some = np.arange(0, len(texts), 13)
    moments = np.array([marginal_moments(solution, texts[n]) for n in some])
    expected = [mean[some], np.sqrt(np.diag(covariance))[some]]
    np.testing.assert_allclose(moments.T, expected, rtol=0, atol=1e-8)
    contrast = np.eye(len(texts))[[5, 9, -1]].T @ [1, -1, 2]
    truth = contrast @ mean, np.sqrt(contrast @ covariance @ contrast)
    text = f"add(sub({texts[5]},{texts[9]}),mul(2,{texts[-1]}))"
    assert marginal_moments(solution, text) == pytest.approx(truth, abs=1e-8)
    draws = joint_draws(solution, [texts[n] for n in some], 4000)
    check_draws(draws, mean[some], covariance[np.ix_(some, some)])


def test_unknown_scales():
    _, model = crossed(0, *(f"exponential(1)@{name}" for name in "ste"))
    lowered = lower(model)
    (block,) = lowered.joint.integrals
    assert isinstance(block.equations, CrossedEquations)
    scales = np.array([[0.8, 0.5, 0.7], [0.01, 3.0, 1.1]])
    order = ["ste".index(lowered.target.name(place)) for place in range(3)]
    references = [densely(*own) for own in scales]
    priors = (np.log(scales) - scales).sum(axis=1)
    found = lowered.target.log_density(np.log(scales[:, order])) - priors
    np.testing.assert_allclose(found, [each[0] for each in references], rtol=0, atol=1e-7)


def test_interpolated_laws_match_the_exact_ones_or_decline():
    _, model = crossed(0, *(f"exponential(1)@{name}" for name in "ste"))
    lowered = lower(model)
    order = ["ste".index(lowered.target.name(place)) for place in range(3)]
    offsets = np.random.default_rng(1).normal(size=(400, 3))
    people = max(model.latents, key=lambda leaf: leaf.rows)
    (law,) = lowered.reduced.recover([people], jointly=False)

    def draws(spread):
        return Draws(
            len(offsets), lowered.values(np.log([0.8, 0.5, 0.7])[order] + spread * offsets)
        )

    (piece,) = interpolation.pieces(law, narrow := draws(0.02))
    means, deviations = Simulation(piece.args, lowered.drawn).run(400, None, narrow.values)
    _, mean, covariance = densely(*np.exp(0.02 * offsets[7, np.argsort(order)]) * [0.8, 0.5, 0.7])
    own = slice(2, 2 + PEOPLE)
    np.testing.assert_allclose(np.sort(means[7]), np.sort(mean[own]), atol=1e-5)
    expected = np.sort(np.sqrt(np.diag(covariance))[own])
    np.testing.assert_allclose(np.sort(deviations[7]), expected, rtol=2e-5)
    with pytest.raises(Declined):
        interpolation.pieces(law, draws(1.0))
