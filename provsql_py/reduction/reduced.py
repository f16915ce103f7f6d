"""The rules for integrating variables out, in the order that they are applied."""

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Protocol

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.lowering.domains import check_domains
from provsql_py.lowering.joint import Joint, flatten
from provsql_py.lowering.restrictions import restrict
from provsql_py.model.parts import Model
from provsql_py.reduction import gaussian_rows, groups
from provsql_py.reduction.centring import Centring, centre
from provsql_py.reduction.enumeration import Enumeration
from provsql_py.reduction.gaussian import Block
from provsql_py.reduction.gaussian_recovery import GaussianRecovery
from provsql_py.reduction.hidden_states import Summed, find_hidden
from provsql_py.reduction.paths import Paths

FEW_VARIABLES = 3  # so many are left to quadrature
_WORTHWHILE_GROWTH = 3


class Level(IntEnum):
    """How much is integrated out."""

    NOTHING = 0
    TRACEABLE = 1
    EVERYTHING = 2


class Recovery(Protocol):
    """Knows the law of some variables that are gone, given those that were left."""

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """The roots without those variables. See `Solution.marginals` for `jointly`."""


class Reduced:
    """What remains of a model, and a recovery for each step that led there."""

    def __init__(self, joint: Joint, recoveries: Sequence[Recovery] = ()) -> None:
        self.joint = joint
        self.recoveries = recoveries

    def centred(self, roots: Sequence[Gate]) -> list[Gate]:
        """The same quantities, over the latents of `joint.model`."""
        first = self.recoveries[0] if self.recoveries else None
        return first.recover(roots, jointly=True) if isinstance(first, Centring) else list(roots)

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """The roots over the variables that remain, and over leaves with their posterior laws."""
        roots = list(roots)
        for recovery in self.recoveries:
            roots = recovery.recover(roots, jointly=jointly)
        return roots


def reduce_model(model: Model, level: Level) -> Reduced:
    """A model with as much integrated out as the level allows. It is worked out once."""
    if level not in model.derived:
        model.derived[level] = _STEPS[level](model)
    return model.derived[level]


def _untouched(model: Model) -> Reduced:
    check_domains(model)
    return Reduced(restrict(flatten(model)))


def _traceable(model: Model) -> Reduced:
    if collapsed := groups.collapse(model):
        check_domains(model)
        reduced = Reduced(restrict(flatten(collapsed[0])), [collapsed[1]])
    else:
        reduced = reduce_model(model, Level.NOTHING)
    joint = reduced.joint
    if hidden := find_hidden(joint):
        priors = [prior for prior in joint.priors if hidden.numbers[prior.positions[0]] < 0]
        for way in (Paths, Enumeration):
            with suppress(Declined):
                summed = way(joint, hidden)
                rest = Joint(joint.model, priors, hidden.others, [summed])
                if (way is Paths and hidden.size > 2) or not _spoils_a_block(joint, rest, summed):
                    return Reduced(rest, [*reduced.recoveries, summed])
    return reduced


def _spoils_a_block(joint: Joint, rest: Joint, summed: Summed) -> bool:
    """Whether a sum multiplies the rows, too many variables remain, and a block would take those.

    That is so for indicators that switch the coefficients of a regression on and off.
    """
    rows = [sum(factor.rows for factor in each) for each in (summed.parts, summed.hidden.factors)]
    return (
        rows[0] > _WORTHWHILE_GROWTH * rows[1]
        and len(rest.positions) > FEW_VARIABLES
        and gaussian_rows.select(joint) is not None
    )


def _everything(model: Model) -> Reduced:
    if centring := centre(model):
        reduced = _without_block(centring.model)
        if len(reduced.joint.positions) < model.index.size / 2:
            return Reduced(reduced.joint, [centring, *reduced.recoveries])
    return _without_block(model)


def _without_block(model: Model) -> Reduced:
    reduced = reduce_model(model, Level.TRACEABLE)
    joint = reduced.joint
    if (selection := gaussian_rows.select(joint)) is None:
        return reduced
    try:
        block = Block(joint, selection)
        if not block.inputs:
            block()
    except Declined:
        return reduced
    priors = [prior for prior in joint.priors if block.slots[prior.positions[0]] < 0]
    rest = Joint(joint.model, priors, selection.others, [*joint.integrals, block])
    return Reduced(rest, [*reduced.recoveries, GaussianRecovery(joint, block)])


_STEPS = {Level.NOTHING: _untouched, Level.TRACEABLE: _traceable, Level.EVERYTHING: _everything}
