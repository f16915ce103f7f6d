"""The non-centred form of a chain of variables, each located by a line in the one before."""

from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random
from provsql_py.lowering.joint import Joint, Prior, positions_of, reach, variables
from provsql_py.lowering.recurrences import scan
from provsql_py.lowering.tracing import Tracing
from provsql_py.lowering.transforms import Standardised
from provsql_py.model.variables import Positions, width
from provsql_py.reduction.linear_forms import Form, LinearForms

# With the information of this many yes-or-no answers on each state, a chain is left centred.
_ANSWERS_TO_CENTRE = 10


class Chain(NamedTuple):
    """The rows of a prior in the order of their chains, and their location's form."""

    order: Positions
    parents: Positions  # each row's, as a position in the model
    starts: np.ndarray  # whether that parent is outside the prior
    location: Form


def find_chain(prior: Prior, tracing: Tracing) -> Chain | None:
    """For a prior with a random scale whose rows refer to each other."""
    if not prior.family.location_scale or prior.restricted or not is_random(prior.parameters[-1]):
        return None
    own, (*shape, location, scale) = prior.positions, prior.parameters
    later = [gate for gate in variables([location]) if not tracing.has(positions_of(gate)).all()]
    if len(later) != 1 or not later[0].rows or not tracing.has(reach([*shape, scale])).all():
        return None
    parents = positions_of(later[0])
    starts = tracing.has(parents)
    following = dict(zip(parents[~starts].tolist(), np.flatnonzero(~starts).tolist(), strict=True))
    order = []
    for row in np.flatnonzero(starts).tolist():
        order.append(row)
        while own[order[-1]] in following:
            order.append(following[own[order[-1]]])
    form = LinearForms([location], lambda gate: parents if gate is later[0] else None)[location]
    return (
        Chain(np.array(order), parents, starts, form) if form and len(order) == len(own) else None
    )


class Chained(Standardised):
    """The coordinates are the standardised steps."""

    def __init__(self, prior: Prior, tracing: Tracing, chain: Chain) -> None:
        super().__init__(prior, tracing)
        self._chain = chain

    def forward(self, coordinates: Any) -> Any:
        order, parents, starts, location = self._chain
        shift, slope = self.tracing.values(self.prior.parameters[-1:])[0] * coordinates, 0.0
        for column, coefficient, slots in location:
            term = column * self.tracing.values([coefficient])[0]
            shift, slope = (shift + term, slope) if slots is None else (shift, slope + term)
        first = self.tracing.variables(np.where(starts, parents, parents[order[0]]))
        shift += slope * first * starts
        breaks = starts & (np.arange(len(order)) != order[0])
        return scan(shift[order], (slope * (1.0 - breaks))[order])[np.argsort(order)]


def is_well_observed(prior: Prior, joint: Joint) -> bool:
    """Whether the data pin each state down, by the rough information in a row of each family."""
    answers = np.zeros(joint.model.index.size)
    for log, weight, rows in joint.factors:
        for gate in variables([log]):
            information = weight.number * _information(log, gate)
            share = information if width(gate) == rows else np.mean(information) * rows
            np.add.at(answers, positions_of(gate), share)
    return bool(np.median(answers[prior.positions]) >= _ANSWERS_TO_CENTRE)


def _information(log: Gate, state: Gate) -> Any:
    """A measurement of the state itself may be of any precision, so it counts as enough."""
    if log.op != "log_density":
        return 1.0
    family, (datum, first, *_) = log.data, log.args
    if family.location_scale or family.name == "lognormal":
        return _ANSWERS_TO_CENTRE if state in variables(log.args[-2:-1]) else 2.0
    if family.name == "binomial" and first.op == "value":
        return first.number
    return 4 * datum.number if family.name == "poisson" and datum.op == "value" else 1.0
