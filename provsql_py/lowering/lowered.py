"""A model's target for the samplers, and the way back from their draws to a solution."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.inference.solution import Draws, Report, Sampled, Solution
from provsql_py.lowering.coordinates import Coordinates
from provsql_py.model.parts import Model
from provsql_py.reduction.reduced import Level, Reduced, reduce_model


class Recovering(Solution):
    """The variables that were integrated out come back with their laws given the others."""

    def __init__(self, report: Report, reduced: Reduced) -> None:
        self.report = report
        self.reduced = reduced

    def rewrite(self, roots: Sequence[Gate]) -> list[Gate]:
        return self.reduced.recover(roots, jointly=True)

    def marginals(self, roots: Sequence[Gate]) -> list[Gate]:
        return self.reduced.recover(roots, jointly=False)


class Recovered(Recovering, Sampled):
    """With draws of the variables that remained."""

    def __init__(self, report: Report, draws: Draws, reduced: Reduced) -> None:
        Sampled.__init__(self, report, draws)
        self.reduced = reduced


class Lowered(Coordinates):
    """The coordinates of a model from which some variables have been integrated out."""

    def __init__(self, reduced: Reduced, centred: bool | None) -> None:
        super().__init__(reduced.joint, centred)
        self.reduced = reduced
        self.drawn = self.leaves

    @cached_property
    def work(self) -> int:
        """Roughly the arithmetic operations at one point."""
        return self.target.work

    def solution(
        self,
        report: Report,
        points: np.ndarray,
        log_weights: np.ndarray | None = None,
        chains: int = 0,
    ) -> Recovered:
        """The posterior that some draws of the target stand for."""
        draws = Draws(len(points), self.values(points), log_weights, chains)
        return Recovered(report, draws, self.reduced)


def lower(
    model: Model, *, gradient: bool = False, centred: bool | None = None, reduce: bool = True
) -> Lowered:
    """The target of a model, whose integral is the marginal likelihood.

    With `gradient`, only what the tape can differentiate is integrated out. At least one variable
    always remains.
    """
    level = Level.NOTHING if not reduce else Level.TRACEABLE if gradient else Level.EVERYTHING
    while not (reduced := reduce_model(model, level)).joint.priors:
        level = Level(level - 1)
    key = Lowered, reduced, centred
    if key not in model.derived:
        model.derived[key] = Lowered(reduced, centred)
    return model.derived[key]
