"""The Kullback-Leibler divergence, in nats."""

import math
from contextlib import suppress

import numpy as np

from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference.questions import Question
from provsql_py.readouts import distributions, sampled, supports
from provsql_py.readouts.information import draw_cells, expect, is_tabulated, law_cells, plug_in
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import Real, Scaled, before, quietly
from provsql_py.readouts.tallies import Tally

_LEAST_TABULATED = math.log(1e-10)


@quietly
def divergence(first: Question, second: Question) -> float:
    """KL(first ‖ second), each question having its own evidence."""
    if (
        first.gates == second.gates
        and first.sampled == second.sampled
        and first.condition is second.condition
    ):
        return 0.0

    def between(p: Law, q: Law) -> float:
        if not (is_tabulated(first) or is_tabulated(second)):
            return _between(p, q)
        edges, masses = law_cells(p)
        logs = np.ravel(q.log_between(edges[:-1, None], edges[1:, None]))
        if is_tabulated(second) and masses[logs < _LEAST_TABULATED].sum() > 1e-3:
            raise Declined("p has mass beyond the nodes of q")
        logs = np.maximum(logs, _LEAST_TABULATED) if is_tabulated(second) else logs
        return max(0.0, float(masses @ (np.log(masses) - logs)))

    try:
        return distributions.exactly(
            first, lambda p: distributions.exactly(second, lambda q: between(p, q), 2), 2
        )
    except Declined as declined:
        reason = declined.reason
    if first.gates[0].continuous != second.gates[0].continuous:
        return math.inf
    drawn = sampled.sample(first, reason).tally()
    low, high = supports.of_question(second)
    if drawn.values[0] < low or drawn.values[-1] > high:
        return math.inf
    if first.gates[0].continuous:
        edges, masses = draw_cells(drawn)
        lows, highs = edges[:-1], edges[1:]
    else:
        lows, highs, masses = before(drawn.values), drawn.values, drawn.masses

    entropy = plug_in(masses, drawn)

    def from_law(q: Law) -> Real:
        logs = np.ravel(q.log_between(lows[:, None], highs[:, None]))
        if is_tabulated(second) and logs.min() < _LEAST_TABULATED:
            raise Declined("p has mass beyond the nodes of q")
        return logs

    logs = distributions.describe(
        second, from_law, lambda q: _sampled_masses(q, lows, highs, masses)
    )
    return max(0.0, -entropy - float(masses[masses > 0] @ logs[masses > 0]))


def _sampled_masses(drawn: Tally, lows: Real, highs: Real, wanted: Real) -> Real:
    """The log masses of cells, each pooled with its neighbours until it holds some draws."""
    ordered, reached = drawn.values, drawn.reached
    first, end = (np.searchsorted(ordered, x, "right") for x in (lows, highs))
    sparse = end - first < 10
    is_discrete = np.all(np.nextafter(lows, np.inf) == highs)
    outside = (end == first) if is_discrete else (end == 0) | (first == len(ordered))
    if wanted[outside].sum() > 2e-3:
        raise InferenceFailed(
            "p has mass where no draw of q falls, so the divergence cannot be estimated",
            hint="Raise provsql.rv_mc_samples.",
        )
    masses = np.maximum(reached[end] - reached[first], 0.5 / drawn.size)
    if not is_discrete:
        start, stop = np.maximum(first - 5, 0), np.minimum(end + 5, len(ordered) - 1)
        pooled = (
            (reached[stop] - reached[start]) / (ordered[stop] - ordered[start]) * (highs - lows)
        )
        masses = np.where(sparse, pooled, masses)
    return np.log(masses) + 0.5 / np.maximum((reached[end] - reached[first]) * drawn.size, 10)


def _between(p: Law, q: Law) -> float:
    if not (p.discrete or p.continuous) or not (q.discrete or q.continuous or p.discrete):
        raise Declined("a law has both atoms and a density")
    if isinstance(p, Member) and isinstance(q, Member) and p.literal and q.literal:
        p, q = (
            Member.of(law.family.canonical(*law.parameters)) if p.family is not q.family else law
            for law in (p, q)
        )
        if p.family is q.family:
            with suppress(Declined):
                return max(0.0, float(p.family.kl(p.parameters, q.parameters)))
    if (p.continuous and q.discrete) or (p.discrete and q.continuous):
        return math.inf
    if np.any(np.maximum(p.compare("lt", q.low)[0], p.compare("gt", q.high)[0]) > -np.inf):
        return math.inf
    if p.discrete:
        atoms = np.unique(p.atoms())[:, None]
        if np.any((p.log_mass(atoms) > -np.inf) & (q.log_mass(atoms) == -np.inf)):
            return math.inf
        return max(0.0, float(np.sum(expect(p, lambda x: p.log_mass(x) - q.log_mass(x), (1,)))))
    if isinstance(p, Member) and isinstance(q, Member) and _tails_diverge(p, q):
        return math.inf
    (mean,) = p.integrate(
        lambda x: [Scaled(p.log_density(x) - q.log_density(x))], (1,), q.corners()
    )
    return max(0.0, float(np.sum(mean.plain)))


def _tails_diverge(p: Member, q: Member) -> bool:
    """Whether −ln q grows like a power of which p has no moment."""
    far = np.array([[1e30], [1e60]]) * [-1.0, 1.0]
    logs = np.log(-q.log_density(far))
    growth = np.round((logs[1] - logs[0]) / np.log(1e30), 6)
    reaches = np.ravel([p.low == -np.inf, p.high == np.inf])
    return bool(np.any(reaches & (growth >= max(p.family.tail_index(*p.parameters), 0.02))))
