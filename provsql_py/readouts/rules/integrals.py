"""Moments that algebra cannot give, by integrating over one variable at a time."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.readouts import effort
from provsql_py.readouts.laws.numbers import Integrand, Real, Scaled, single
from provsql_py.readouts.rules import algebra, building, events
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.pivots import with_pivot
from provsql_py.readouts.rules.switches import switches


def about(factors: Sequence[tuple[Gate, int, Real]], frame: Frame) -> Real:
    """E ∏ (gate − centre)^power."""
    if len(factors) == 1:
        ((gate, power, centre),) = factors
        with suppress(Declined):
            with effort.without_dimensions():
                law = building.law_of(gate, frame)
            return single(law.moment_about(centre, power))
    roots = [gate for gate, _, _ in factors]
    moment, whole = _averaged(
        roots, frame, lambda inner: [Scaled(algebra.about(factors, inner)), Scaled(1.0)]
    )
    return single(moment.plain / whole.plain)


def where(
    factors: Sequence[tuple[Gate, int, Real]], condition: Gate, frame: Frame
) -> Sequence[Scaled]:
    """The same times a condition's indicator, and its probability. Neither underflows."""
    roots = [gate for gate, _, _ in factors]
    if frame.apart(condition, roots):
        chance = events.chances(condition, frame)[0]
        return Scaled(algebra.about(factors, frame), chance), Scaled(1.0, chance)
    with effort.deeper():
        return _averaged([*roots, condition], frame, lambda inner: where(factors, condition, inner))


def _averaged(roots: Sequence[Gate], frame: Frame, given: Integrand) -> list[Scaled]:
    """The mean of what `given` makes of the frame in which a pivot is fixed."""

    def attempt(pivot: Gate) -> list[Scaled]:
        effort.require_dimensions(pivot.continuous)
        law = building.law_of(pivot, frame)
        breaks = [] if law.discrete else switches(roots, pivot, (law.low, law.high), frame)
        rows = max(gate.rows for gate in frame.open_gates(roots))

        def integrand(values: Real) -> Sequence[Scaled]:
            effort.spend(np.size(values) * rows)
            return given(frame.given(pivot, values))

        return law.integrate(integrand, frame.shape_for(roots), breaks)

    return with_pivot(list(dict.fromkeys(roots)), frame, attempt)
