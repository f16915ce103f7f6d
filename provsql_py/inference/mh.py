"""The route of Metropolis-Hastings. `auto` takes it only for a proposal that suits nothing else."""

from provsql_py.errors import Declined
from provsql_py.inference import proposed, sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.parts import Model
from provsql_py.samplers import guided, metropolis


def solve(model: Model, request: Request) -> Solution:
    if proposal := sampling.proposal_of(request):
        return proposed.solve(model, request, proposal, guided.by_metropolis)
    if not request.forced:
        raise Declined("it cannot be trusted where the other samplers failed")
    return sampling.solve_with(model, request, metropolis.sample)
