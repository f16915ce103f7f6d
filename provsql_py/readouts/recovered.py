"""Variables of a model that was partly integrated out, whose marginal laws its solution knows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from provsql_py.circuit.gates import Gate
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.inference.solution import Array
from provsql_py.model.conditioning import strip_names

if TYPE_CHECKING:
    from provsql_py.inference.marginal_laws import Description


def describe(
    targets: Sequence[Gate], part: Part, posterior: Posterior, levels: Array
) -> list["Description | None"]:
    """For latent variables of one part. None stands for one that the general methods must take."""
    solution: Any = part.solution
    # Only these solutions have `reduced`; asking for their class would import all that makes them.
    if not hasattr(solution, "reduced") or not (
        solution.report.exact or set(targets) - set(solution.drawn)
    ):
        return [None] * len(targets)
    from provsql_py.inference import marginal_laws

    likelihood = posterior.likelihood
    roots = likelihood.recoveries.apply(likelihood.pins.apply(strip_names(targets)))
    return marginal_laws.describe(solution, roots, levels)
