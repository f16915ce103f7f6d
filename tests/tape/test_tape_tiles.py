"""Sums over more rows and draws than one tile holds, against the same formulas in scipy."""

import numpy as np
import pytest
from scipy import special

from provsql_py import tape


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
