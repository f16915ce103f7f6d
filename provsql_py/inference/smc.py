"""The route of tempered SMC, for posteriors with several modes, steps or discrete variables."""

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference import proposed, sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.parts import Model
from provsql_py.samplers import guided, smc

_LEAST_SHARE = 0.01


def solve(model: Model, request: Request) -> Solution:
    if proposal := sampling.proposal_of(request):
        return proposed.solve(model, request, proposal, guided.by_smc)
    solution = sampling.solve_with(model, request, smc.sample)
    drawn = solution.points().values
    # Tempering can starve a mode that gains its mass only at the last stages.
    for camp in model.derived.get(sampling.CAMPS, ()):
        for leaf in drawn.keys() & camp.keys():
            low, high = np.quantile(drawn[leaf], [_LEAST_SHARE, 1 - _LEAST_SHARE], axis=0)
            if (np.abs(2 * np.median(camp[leaf], axis=0) - low - high) > 1.5 * (high - low)).any():
                raise Declined("its particles miss a place where NUTS found mass")
    return solution
