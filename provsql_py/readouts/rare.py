"""What is said of a probability that the draws or the nodes do not resolve."""

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.inference.posterior import Posterior

ENOUGH_HITS = 25
SETTLED = 1e-12


def accepts(posterior: Posterior, hits: float) -> bool:
    """Whether an estimate with so many effective draws on its rarer side is the answer.

    A stored fit runs no inference again, and scores tables in which many rows are all but certain.
    """
    if hits < ENOUGH_HITS and posterior.evidence.flags & gates.FITTED:
        runtime.warn(
            f"fewer than {ENOUGH_HITS} of the fit's draws fall on one side of an event, so its "
            "probability is close to 0 or 1, but how close is only roughly known",
            "Fit with more samples.",
        )
        return True
    return hits >= ENOUGH_HITS


def warn_beyond_the_nodes() -> None:
    runtime.warn(f"a probability below {SETTLED} is beyond the quadrature, so its digits are rough")
