"""Exact, independent draws given a condition, however rare if it is on one variable."""

from contextlib import suppress

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.operations import NUMBER
from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.model.simulation import Simulation
from provsql_py.readouts import views
from provsql_py.readouts.laws.numbers import Level, Real, quietly
from provsql_py.readouts.rules import building
from provsql_py.readouts.rules.pivots import is_sole
from provsql_py.readouts.rules.switches import switches
from provsql_py.runtime import blocks

_MOST_NUMBERS = 2e8
_QUANTILE_WIDTH = 8  # a quantile costs as much as sorting this many numbers, or more
_PILOT = 10_000


@quietly
def draw_given(question: Question, count: int, rng: np.random.Generator) -> Real:
    """Draws of a question's first gate."""
    with suppress(Declined):
        return views.exactly(question, lambda view: _by_cells(view, count, rng), dimensions=0)
    simulation = Simulation([question.gates[0], question.condition])
    kept, found, tried = np.empty(count), 0, 0
    while found < count:
        needed = (count - found) * (tried + 1) / (found + 1)
        if (
            tried
            and (tried + needed) * simulation.cost > _MOST_NUMBERS + 20 * count * simulation.cost
        ):
            raise Declined("the condition is too rare to draw by rejection")
        size = int(min(1.2 * needed + _PILOT, 1e6))
        values, holds = (array[:, 0] for array in simulation.run(size, rng))
        if np.isnan(values[holds == 1]).any() or np.isnan(holds).any():
            raise Declined("a draw is outside a domain")
        fresh = values[holds == 1][: count - found]
        kept[found : found + len(fresh)] = fresh
        found, tried = found + len(fresh), tried + size
    return kept


def _by_cells(view: views.View, count: int, rng: np.random.Generator) -> Real:
    """Choose one of the intervals on which the condition holds, then invert the tail within it."""
    frame, condition = view.frame, view.condition
    target = view.roots[0]
    leaves = [gate for gate in frame.open_gates([condition]) if gate.op == "rv"]
    if frame.scope(target) and target.kind == NUMBER and is_sole(target, [condition], frame):
        subject = target
    elif len(leaves) == 1 and not condition.flags & gates.PLATE and not frame.open_args(leaves[0]):
        (subject,) = leaves
    else:
        raise Declined("the condition is on several variables")
    law = building.law_of(subject, frame)
    edges = np.unique(
        [-np.inf, *switches([condition], subject, (law.low, law.high), frame), np.inf]
    )
    low, high = edges[:-1], edges[1:]
    masses = law.log_between(low, high)
    (below, _), (_, above) = law.log_tails(low), law.log_tails(high)

    def at(cells: Real, share: Real) -> Real:
        lower = np.logaddexp(below[cells], masses[cells] + np.log(share))
        upper = np.logaddexp(above[cells], masses[cells] + np.log1p(-share))
        values = law.quantile(Level.of_logs(lower, upper))
        return np.clip(values, np.nextafter(low[cells], np.inf), high[cells])

    middles = at(np.arange(len(low)), np.full(len(low), 0.5))
    logs = np.where(
        frame.given(subject, middles[:, None]).value(condition)[:, 0] == 1, masses, -np.inf
    )
    if logs.max() == -np.inf:
        raise Declined("the condition never holds")
    chances = np.exp(logs - np.logaddexp.reduce(logs))
    values = np.empty(count)
    for some in blocks(count, _QUANTILE_WIDTH):
        size = some.stop - some.start
        values[some] = at(rng.choice(len(logs), size, p=chances / chances.sum()), rng.random(size))
    if subject is target:
        return values
    found = Simulation(view.roots[:1], [subject]).run(count, rng, {subject: values[:, None]})[0][
        :, 0
    ]
    if np.isnan(found).any():
        raise Declined("a draw is outside a domain")
    return found
