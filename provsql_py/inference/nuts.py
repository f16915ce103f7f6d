"""The route of NUTS, which tries the other form of group-level variables if the first fails."""

from functools import partial

from provsql_py import tape
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference import sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.lowering.lowered import lower
from provsql_py.model.parts import Model
from provsql_py.samplers import modes, nuts
from provsql_py.samplers.target import Target


def _has_steps(target: Target, request: Request) -> bool:
    """Gradients do not see steps, so chains would crawl for long before they fail."""
    small = target.dimension <= modes.MOST_DIMENSIONS_WITHOUT_GRADIENT
    return small and tape.stepped(target.density) and not modes.all_peaks(target, request.rng())


def solve(model: Model, request: Request) -> Solution:
    if sampling.proposal_of(request):
        if request.forced:
            raise InvalidArgument("nuts takes no proposal", hint="Use importance, smc or mh.")
        raise Declined("it takes no proposal")
    best = sampling.lowered_model(model)
    if not best.target.groups:
        sampling.require_one_mode(best.target, request)
        if not request.forced and _has_steps(best.target, request):
            raise Declined("the density has steps, and no peak")
    first = best if best.target.differentiable else lower(model, gradient=True)
    goal, generator = sampling.goal_of(request), request.rng()
    for centred in (None, False, True) if first.choices and first.target.differentiable else ():
        lowered = first if centred is None else lower(model, gradient=True, centred=centred)
        try:
            sample = nuts.sample(lowered.target, generator, goal._replace(forced=False), range(2))
        except Declined as declined:
            if nuts.separated(declined) and not request.forced:
                raise
            continue
        return sampling.solution_of(model, lowered, sample)
    levels = range(2 if first.choices else 0, 3)
    run = partial(nuts.sample, first.target, generator, goal, levels)
    return sampling.solution_of(model, first, sampling.tolerating(request, run))
