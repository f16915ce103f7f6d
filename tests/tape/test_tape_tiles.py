"""Sums over more rows and draws than one tile holds, against the same formulas in scipy."""

import numpy as np
import pytest
from scipy import special

from provsql_py import tape
from provsql_py.tape.pointwise import Pointwise


@pytest.mark.parametrize("rows", [97, 2048, 2051, 70_001])
@pytest.mark.parametrize("draws", [1, 35])
@pytest.mark.parametrize("centre", [-60.0, -4.0, 0.0, 50.0, 900.0])
def test_a_sum_of_softplus_keeps_its_relative_accuracy(rows, draws, centre):
    generator = np.random.default_rng(rows)
    column, points = generator.normal(size=rows), generator.normal([centre, 0], 1, (draws, 2))
    point = tape.parameters(tape.Graph(2))
    value = tape.total(-3.0 * tape.softplus(point[0] + point[1] * column))
    values, slopes = tape.Batched([value, tape.gradient(value)])(points)
    logits = points[:, :1] + points[:, 1:] * column
    np.testing.assert_allclose(values[:, 0], 3 * special.log_expit(-logits).sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(slopes[:, 0], -3 * special.expit(logits).sum(axis=1), rtol=1e-12)


def test_groups_weights_and_scalars_line_up_with_their_rows():
    generator = np.random.default_rng(0)
    groups, (weights, column) = generator.integers(3, size=5000), generator.random((2, 5000))
    points = generator.normal(size=(70, 4))
    point = tape.parameters(tape.Graph(4))
    value = tape.total(weights * tape.softplus((point[groups] + column) * np.exp(point[3])))
    logits = (points[:, groups] + column) * np.exp(points[:, 3:])
    expected = np.logaddexp(0, logits) @ weights
    np.testing.assert_allclose(tape.Batched([value])(points)[0][:, 0], expected, rtol=1e-12)


def test_an_undefined_draw_leaves_the_others_alone():
    column = np.linspace(1, 2, 500)
    value = tape.total(tape.softplus(tape.parameters(tape.Graph(1)) * column))
    values = tape.Batched([value])(np.array([[np.nan], [np.inf], [-np.inf], [0.0]]))[0][:, 0]
    np.testing.assert_allclose(values, [np.nan, np.inf, 0.0, 500 * np.log(2)], rtol=1e-12)


@pytest.mark.parametrize("centre", [-40.0, 0.0, 30.0, 200.0])
def test_sums_of_log1p_over_columns_of_two_lengths(centre):
    generator = np.random.default_rng(0)
    columns, points = (
        [generator.normal(size=n) for n in (2051, 300)],
        generator.normal(size=(40, 2)),
    )
    points[:, 1] += centre
    point = tape.parameters(tape.Graph(2))
    value = sum(tape.total(np.log1p((x - point[0]) ** 2 * np.exp(point[1]))) for x in columns)
    squares = (np.concatenate(columns) - points[:, :1]) ** 2 * np.exp(points[:, 1:])
    expected = np.log1p(squares).sum(axis=1)
    np.testing.assert_allclose(tape.Batched([value])(points)[0][:, 0], expected, rtol=1e-12)


@pytest.mark.parametrize("rows", [129, 1008, 5000])
@pytest.mark.parametrize("centre", [-30.0, 0.0, 900.0])
def test_a_sum_of_softplus_at_one_point(rows, centre):
    column = np.random.default_rng(rows).normal(size=rows)
    point = tape.parameters(tape.Graph(2))
    value = tape.total(-3.0 * tape.softplus(point[0] + point[1] * column))
    found, slopes = Pointwise(value, tape.gradient(value))(np.array([centre, 2.0]))
    logits = centre + 2.0 * column
    assert found == pytest.approx(3 * special.log_expit(-logits).sum(), rel=1e-12, abs=1e-11)
    chances = special.expit(logits)
    np.testing.assert_allclose(slopes, [-3 * chances.sum(), -3 * chances @ column], rtol=1e-10)
