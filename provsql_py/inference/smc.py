"""The route of tempered SMC, for posteriors with several modes, steps or discrete variables."""

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference import proposed, sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.parts import Model
from provsql_py.samplers import guided, smc
from provsql_py.samplers.target import Unreliable

_LEAST_SHARE = 0.01


def solve(model: Model, request: Request) -> Solution:
    if proposal := sampling.proposal_of(request):
        return proposed.solve(model, request, proposal, guided.by_smc)
    solution = sampling.solve_with(model, request, smc.sample)
    drawn = solution.points().values
    # Tempering can starve a mode that gains its mass only at the last stages.
    for leaf, centres in model.derived.get(Unreliable, {}).items():
        if leaf in drawn:
            low, high = np.quantile(drawn[leaf], [_LEAST_SHARE, 1 - _LEAST_SHARE], axis=0)
            if ((centres < low) | (centres > high)).any():
                raise Declined("its particles miss a mode that NUTS found")
    return solution
