"""Models of which nothing remains once linear-Gaussian blocks and hidden states are summed out."""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.inference.solution import Report, Request, Solution
from provsql_py.lowering.tracing import Tracing
from provsql_py.model.parts import Model
from provsql_py.reduction.reduced import Level, Reduced, reduce_model


class Integrated(Solution):
    """Every variable is replaced by gates with its exact posterior law."""

    def __init__(self, report: Report, reduced: Reduced) -> None:
        self.report = report
        self._reduced = reduced

    def rewrite(self, roots: Sequence[Gate]) -> list[Gate]:
        return self._reduced.recover(roots, jointly=True)

    def marginals(self, roots: Sequence[Gate]) -> list[Gate]:
        return self._reduced.recover(roots, jointly=False)


def solve(model: Model, request: Request) -> Integrated:
    """The marginal likelihood is the product of the integrals."""
    for leaf in model.latents:
        if leaf.data.name not in ("normal", "flat") and not leaf.data.discrete:
            raise Declined(f"a variable has a {leaf.data.name} prior")
    reduced = reduce_model(model, Level.EVERYTHING)
    joint = reduced.joint
    if joint.priors:
        raise Declined("the model is not linear and Gaussian in all its variables")
    tracing = Tracing(0)
    logs = [*map(tracing.total, joint.factors), *(part.trace(tracing) for part in joint.integrals)]
    log_evidence = float(np.sum(sum(logs)))
    if not np.isfinite(log_evidence):
        raise Declined("the marginal likelihood is zero or overflows")
    method = "summation" if all(leaf.data.discrete for leaf in model.latents) else "linear_gaussian"
    report = Report(
        method,
        True,
        model.index.size,
        model.observations,
        log_evidence=log_evidence,
        evidence_status="exact",
    )
    return Integrated(report, reduced)
