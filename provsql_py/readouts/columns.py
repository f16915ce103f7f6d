"""Summaries of a gate's rows by the exact rules, all rows at once."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import take
from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.model.variables import width
from provsql_py.readouts import distributions, elimination, moments, sampled, views
from provsql_py.readouts.laws.numbers import Level, Real
from provsql_py.readouts.rules.frames import Drawn, Frame

_FEW_ROWS = 3  # a quadrature has no more coordinates


def exact_columns(question: Question, gate: Gate, levels: Real) -> Real:
    """The mean, the standard deviation and the quantiles, in an array with a column per row."""
    try:
        found = views.exactly(question, _mean_and_spread, [gate], dimensions=2)
        cuts = _quantiles(question, gate, levels)
    except Declined as declined:
        try:
            values, masses = elimination.distribution(question, gate)
        except Declined:
            raise declined from None
        mean = (values * masses).sum(axis=0)
        found = mean, np.sqrt((np.square(values - mean) * masses).sum(axis=0))
        places = (masses.cumsum(axis=0)[:, None] < levels[:, None] * (1 - 1e-12)).sum(axis=0)
        cuts = np.take_along_axis(values, places, axis=0)
    return np.array([np.broadcast_to(row, width(gate)) for row in (*found, *cuts)])


def closed_moments(
    question: Question, roots: list[Gate], reason: str
) -> Iterator[tuple[int, Real]]:
    """The places of the roots whose mean and deviation are better known than their draws tell."""
    frame = Frame.over([], Drawn(dict.fromkeys(question.drawn), 0))
    for place, gate in enumerate(roots):
        with suppress(Declined):
            if views.is_quadrature(question) or frame.scope(gate):
                found = _closed_moments(question, gate, reason)
                yield place, np.array([np.broadcast_to(row, width(gate)) for row in found])


def _closed_moments(question: Question, gate: Gate, reason: str) -> tuple[Real, Real]:
    """As `expected` and `stddev` would give them."""
    try:
        return views.exactly(question, _mean_and_spread, [gate], dimensions=2)
    except Declined:
        if not question.sampled:
            raise

    def check(values: Real) -> None:
        if not np.isnan(sampled.heavy_tails(values, view.weights)).all():
            raise Declined("the draws have a heavy tail")

    view = views.PointsView([gate], question.points(reason), check)
    return views.within(view, _mean_and_spread)


def _mean_and_spread(view: views.View) -> tuple[Real, Real]:
    (gate,) = view.roots
    mean, variance = (moments.checked_moment(view, gate, k, k == 2) for k in (1, 2))
    if gate.rows and not np.isfinite(variance).all():
        raise Declined("the moments of some rows diverge")
    return mean, np.sqrt(variance)


def _quantiles(question: Question, gate: Gate, levels: Real) -> Real:
    def rule(view: views.View) -> Real:
        found = distributions.law_in(view, view.roots[0]).quantile(Level.of(levels[:, None]))
        if np.isnan(found).any():
            raise Declined("a quantile has no value")
        return found

    try:
        return views.exactly(question, rule, [gate])
    except Declined:
        if not 0 < gate.rows <= _FEW_ROWS:
            raise
    return np.hstack([views.exactly(question, rule, take([gate], row)) for row in range(gate.rows)])
