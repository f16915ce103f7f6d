"""The route of NUTS, which tries the other form of group-level variables if the first fails."""

from collections.abc import Iterator
from functools import partial

from provsql_py import tape
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference import sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.lowering.lowered import Lowered, lower
from provsql_py.model.parts import Model
from provsql_py.samplers import modes, nuts
from provsql_py.samplers.target import Target, Unreliable

_CAMP_DRAWS = 10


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
    for lowered in _forms(model, first) if first.choices and first.target.differentiable else ():
        try:
            sample = nuts.sample(lowered.target, generator, goal._replace(forced=False), range(2))
        except Declined as declined:
            if nuts.separated(declined) and not request.forced:
                return _mode_by_mode(model, request, lowered, declined)
        else:
            return sampling.solution_of(model, lowered, sample)
    levels = range(2 if first.choices else 0, 3)
    run = partial(nuts.sample, first.target, generator, goal, levels)
    try:
        return sampling.solution_of(model, first, sampling.tolerating(request, run))
    except Declined as declined:
        if not nuts.separated(declined):
            raise
        return _mode_by_mode(model, request, first, declined)


def _forms(model: Model, first: Lowered) -> Iterator[Lowered]:
    yield first
    for centred in (False, True) if first.choices else ():
        yield lower(model, gradient=True, centred=centred)


def _mode_by_mode(model: Model, request: Request, first: Lowered, separated: Declined) -> Solution:
    """If this fails too, where the chains sat is left for the next method to answer for."""
    from provsql_py.inference import separate_modes

    assert isinstance(separated, Unreliable)
    shape = separated.sample.chains, -1, first.target.dimension
    chains = separated.sample.points.reshape(shape)
    ends = first.values(chains[:, -_CAMP_DRAWS:].reshape(-1, shape[2]))
    for lowered in _forms(model, first):
        camps = (lowered.points(ends)).reshape(shape)
        try:
            sample = separate_modes.sample(
                lowered.target, request.rng(), sampling.goal_of(request), camps
            )
        except Declined as declined:
            reason = declined.reason
        else:
            return sampling.solution_of(model, lowered, sample)
    model.derived[Unreliable] = first.values(chains.mean(axis=1))
    raise Declined(f"{separated.reason}, and mode by mode {reason}")
