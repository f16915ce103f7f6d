"""The marginal likelihood of an evidence."""

import math
import sys

from provsql_py.circuit import gates
from provsql_py.errors import OutOfRange
from provsql_py.inference.questions import gather_evidence, posterior_of
from provsql_py.model.conditioning import lift_conditions
from provsql_py.pg import settings
from provsql_py.pg.values import load_evidence


def log_evidence(text: str | None) -> float:
    """ln Z(old and new) - ln Z(old), where old is whatever the evidence is conditioned on."""
    written, current = load_evidence(text), settings.current()
    old = lift_conditions([written])[1]
    whole = posterior_of(gather_evidence([], written)[1], current).log_evidence()
    return whole if old is gates.ONE else whole - posterior_of(old, current).log_evidence()


def evidence(text: str | None) -> float:
    logarithm = log_evidence(text)
    if not math.log(sys.float_info.min) <= logarithm < math.log(sys.float_info.max):
        raise OutOfRange(
            f"the marginal likelihood, exp({logarithm:.6g}), does not fit in a double",
            hint="Use log_evidence.",
        )
    return math.exp(logarithm)
