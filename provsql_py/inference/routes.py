"""The methods, in the order that they are tried."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple

from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.parts import Model


class Route(NamedTuple):
    """`solve(model, request)` in `inference/<module>.py` gives a `Solution`, or declines."""

    module: str
    method: str  # the value of `provsql.inference_method` that selects it
    explains: bool = True  # false for a quicker way to a later route, which gives the reasons


ROUTES = (
    Route("conjugate", "exact"),
    Route("quadrature.small", "exact", explains=False),
    Route("elimination", "exact"),
    Route("linear_gaussian", "exact"),
    Route("quadrature", "exact"),
    Route("likelihood_weighting", "likelihood_weighting"),
    Route("importance", "importance"),
    Route("quadrature.patient", "exact"),
    Route("nuts", "nuts"),
    Route("smc", "smc"),
    Route("mh", "mh"),
)
#: The methods that take a proposal.
PROPOSING = ("importance", "smc", "mh")


@cache
def _method(module: str) -> Callable[[Model, Request], Solution]:
    return import_module(f"provsql_py.inference.{module}").solve


def solve(model: Model, request: Request, reasons: list[str], first: int = 0) -> Solution:
    """The solution of the first permitted route that gives one.

    `reasons` are the refusals so far, and `first` counts the routes that have been tried.
    """
    settings = request.settings
    may_sample = settings.rv_mc_samples > 0 and settings.inference_method != "exact"
    for route in ROUTES[first:]:
        if settings.inference_method not in ("auto", route.method):
            continue
        if request.proposal and route.method not in PROPOSING:
            continue
        if route.method != "exact" and not may_sample:
            break
        try:
            solution = _method(route.module)(model, request)
            if route.method != "exact" and not request.forced:
                from provsql_py.inference.quadrature import require_peaks

                require_peaks(model, solution)
        except Declined as declined:
            if route.explains:
                reasons.append(f"{route.module}: {declined.reason}")
        else:
            solution.report = solution.report._replace(reason="; ".join(reasons) or None)
            return solution
    if may_sample:
        raise InferenceFailed(
            f"no method gave an answer that can be trusted ({'; '.join(reasons)})"
        )
    raise sampling_forbidden(request, "; ".join(reasons) or "a sampler is forced")


def sampling_forbidden(request: Request, reason: str) -> InferenceFailed:
    """The error for a question that needs draws when the settings allow none."""
    exact = request.settings.inference_method == "exact"
    setting = "provsql.inference_method is exact" if exact else "provsql.rv_mc_samples is 0"
    return InferenceFailed(
        f"no exact route applies, and {setting}, which forbids sampling ({reason})",
        hint=f"RESET {setting.split()[0]} to allow sampling.",
    )
