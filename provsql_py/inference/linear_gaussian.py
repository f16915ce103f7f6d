"""Models of which nothing remains once linear-Gaussian blocks and hidden states are summed out."""

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference.solution import Report, Request
from provsql_py.lowering.lowered import Recovering
from provsql_py.lowering.tracing import Tracing
from provsql_py.model.parts import Model
from provsql_py.reduction.reduced import Level, reduce_model


def solve(model: Model, request: Request) -> Recovering:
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
    return Recovering(report, reduced)
