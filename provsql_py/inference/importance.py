"""The route of importance sampling, from a fitted proposal or the user's."""

from contextlib import suppress

from provsql_py.errors import Declined
from provsql_py.inference import sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.parts import Model
from provsql_py.samplers import importance, nested
from provsql_py.samplers.modes import survey

# Below this much arithmetic per variable, a funnel nearly always defeats a fitted proposal.
WORK_WORTH_A_TRY = 300


def solve(model: Model, request: Request) -> Solution:
    if proposal := sampling.proposal_of(request):
        from provsql_py.inference import proposed
        from provsql_py.samplers.guided import by_importance

        return proposed.solve(model, request, proposal, by_importance)
    if not request.forced:
        target = sampling.lowered_model(model).target
        if target.groups and target.work < WORK_WORTH_A_TRY * target.dimension:
            raise Declined("group-level variables have too little data to be nearly normal")
        sampling.require_one_mode(target, request)
        if not survey(target, request.rng()).complete:
            raise Declined("the posterior has mass away from its peak")
        if nested.suits(target):
            with suppress(Declined):
                return sampling.solve_with(model, request, importance.sample)
            return sampling.solve_with(model, request, nested.sample)
    return sampling.solve_with(model, request, importance.sample)
