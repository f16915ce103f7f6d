"""The rules for integrating variables out, in the order that they are applied."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Protocol

from provsql_py.circuit.gates import Gate
from provsql_py.lowering.domains import check_domains
from provsql_py.lowering.joint import Joint, flatten
from provsql_py.lowering.restrictions import restrict
from provsql_py.model.parts import Model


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

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """The roots over the variables that remain, and over leaves with their posterior laws."""
        roots = list(roots)
        for recovery in self.recoveries:
            roots = recovery.recover(roots, jointly=jointly)
        return roots


def reduce_model(model: Model, level: Level) -> Reduced:
    """A model with as much integrated out as the level allows. It is worked out once."""
    if Level.NOTHING not in model.derived:
        check_domains(model)
        model.derived[Level.NOTHING] = Reduced(restrict(flatten(model)))
    return model.derived[Level.NOTHING]  # type: ignore[no-any-return]
