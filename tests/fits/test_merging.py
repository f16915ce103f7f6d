"""However rows arrive, a fit holds each once, in few plates, with the same marginal likelihood."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from provsql_py.circuit import gates
from provsql_py.circuit.columns import Column
from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import write
from provsql_py.fits.fitting import fit
from provsql_py.inference.questions import posterior_of
from provsql_py.inference.solution import Request
from provsql_py.inference.sufficiency import without_rows
from provsql_py.model.factors import flatten
from provsql_py.runtime import Settings

EXACT = Settings(0)


def column(values):
    return Column(np.asarray(values, float)).text()


def batch(ids, groups):
    """Row i observes sin i with a scale of its own, around the mean of group i mod `groups`."""
    ids = np.array(ids)
    if len(ids) == 1:
        (row,) = ids
        return f"observe(normal(normal(0,2)@mu[{row % groups}],{1 + row % 2})@y[{row}],{math.sin(row)})"
    mean = f"@mu[*]|0:{groups - 1}|{column(ids % groups)}" if groups > 1 else "@mu[0]"
    leaf = f"normal(normal(0,2){mean},{column(1 + ids % 2)})@y[*]|{ids.min()}:{ids.max()}|{column(ids)}"
    return f"times[{len(ids)}](observe({leaf},{column([math.sin(row) for row in ids])}))"


def after(texts):
    stored = "one()"
    for text in texts:
        stored = write(fit(parse(f"times({stored},{text})"), Request(EXACT)))
    return parse(stored)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=8), min_size=1, max_size=8),
    st.integers(1, 3),
)
def test_overlapping_batches(batches, groups):
    fitted = after(batch(ids, groups) for ids in batches)
    ids = np.unique(np.concatenate(batches))
    covariance = 4 * (ids[:, None] % groups == ids % groups) + np.diag((1 + ids % 2) ** 2)
    truth = stats.multivariate_normal(cov=covariance).logpdf(np.sin(ids))
    assert posterior_of(fitted, EXACT).log_evidence() == pytest.approx(truth, abs=1e-9)
    factors = flatten(fitted)[0]
    assert sum(factor.event.rows or 1 for factor in factors) == len(ids)
    assert len(factors) <= groups + 1
    assert not fitted.args[0].flags & gates.FITTED


def test_a_large_plate_is_left_alone_and_the_rest_stay_few():
    fitted = fit(parse(batch(range(100_000), 1)), Request(EXACT))
    (large,) = flatten(fitted)[0]
    for start in range(100_000, 140_000, 1000):
        new = parse(batch(range(start, start + 1000), 1))
        fitted = fit(gates.make("times", fitted, new), Request(EXACT))
        first, *others = flatten(fitted)[0]
        assert first == large
        assert len(others) <= 4
    assert all(factor.statistics or factor.event.rows == 1000 for factor in others)


def test_plates_without_rows_are_kept_as_they_are():
    fitted = after(without_rows(batch(ids, 1)) for ids in ([0, 1, 2], [3, 4]))
    covariance = 4 + np.diag([1, 4, 1, 4, 1])
    truth = stats.multivariate_normal(cov=covariance).logpdf(np.sin(np.arange(5)))
    assert posterior_of(fitted, EXACT).log_evidence() == pytest.approx(truth, abs=1e-9)
