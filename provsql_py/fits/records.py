"""From a solution to the record that stores it, and back."""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.fits.format import Record
from provsql_py.inference.solution import Draws, Report, Solution
from provsql_py.lowering.lowered import Recovered
from provsql_py.model.parts import Model
from provsql_py.model.variables import width
from provsql_py.reduction.reduced import Level, reduce_model
from provsql_py.runtime import blocks


class Kept(Recovered):
    """Draws of the variables that remain of a model at one level of integrating out."""

    def __init__(self, report: Report, draws: Draws, model: Model, level: Level) -> None:
        super().__init__(report, draws, reduce_model(model, level))
        self.level = level


def remaining(model: Model, level: Level) -> list[Gate]:
    """The leaves that a level does not integrate out."""
    joint = reduce_model(model, level).joint
    return [joint.leaf(prior) for prior in joint.priors]


def record_of(solution: Solution, report: Report) -> Record:
    draws = solution.points()
    variables = labels(solution.drawn)
    values = np.empty((len(variables), draws.size))
    for some in blocks(draws.size, len(variables)):
        values[:, some] = np.hstack([draws.values[leaf][some] for leaf in solution.drawn]).T
    return Record(report, variables, values, draws.log_weights, draws.chains)


def restore(model: Model, record: Record) -> Kept:
    """Variables are found by identity, so a record outlives changes in how a model is laid out."""
    places = {label: place for place, label in enumerate(record.variables)}
    for level in Level:
        leaves = remaining(model, level)
        rows = [places.get(label, -1) for label in labels(leaves)]
        if rows and min(rows) >= 0:
            ends = np.cumsum([width(leaf) for leaf in leaves[:-1]], dtype=int)
            values = dict(zip(leaves, np.split(record.values[rows].T, ends, axis=1), strict=True))
            draws = Draws(record.values.shape[1], values, record.log_weights, record.chains)
            return Kept(record.report, draws, model, level)
    raise Declined("it lacks draws of some of its evidence's variables")


def labels(leaves: Sequence[Gate]) -> list[str]:
    """The identity of each variable of some leaves."""
    return [
        label
        for leaf in leaves
        for label in (leaf.identity.labels() if leaf.rows else [leaf.identity])
    ]
