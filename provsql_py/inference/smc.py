"""The route of tempered SMC, for posteriors with several modes, steps or discrete variables."""

from provsql_py.inference import proposed, sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.parts import Model
from provsql_py.samplers import guided, smc


def solve(model: Model, request: Request) -> Solution:
    if proposal := sampling.proposal_of(request):
        return proposed.solve(model, request, proposal, guided.by_smc)
    return sampling.solve_with(model, request, smc.sample)
