"""The route of NUTS: in the other form of group-level variables if the first fails, and mode by
mode if chains or scouts settle apart."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from provsql_py import runtime, tape
from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference import sampling
from provsql_py.inference.solution import Request, Solution
from provsql_py.lowering.lowered import Lowered, lower
from provsql_py.model.parts import Model
from provsql_py.samplers import modes, nuts
from provsql_py.samplers.target import Target, Unreliable

#: A few draws of the variables' own values, which mean the same in every form.
Camp = dict[Gate, np.ndarray]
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
    nuts.require_suitable(first.target, goal)
    camps: list[Camp] = []
    for lowered, levels in _attempts(model, first):
        is_last = 2 in levels
        try:
            run = nuts.Run(lowered.target, generator)
            camps += map(lowered.values, own := run.camps())
        except Declined:
            if is_last:
                raise
            continue
        try:
            if is_last:
                sample = sampling.tolerating(request, partial(run.sample, goal, levels))
            else:
                sample = run.sample(goal._replace(forced=False), levels)
        except Declined as declined:
            if isinstance(declined, Unreliable) and nuts.separated(declined):
                chains = np.split(declined.sample.points, declined.sample.chains)
                camps += [lowered.values(chain[-_CAMP_DRAWS:]) for chain in chains]
            if not request.forced and (len(own) > 1 or nuts.separated(declined)):
                return _mode_by_mode(model, request, first, camps, declined.reason)
            if is_last:
                raise
        else:
            break
    from provsql_py.samplers.scouting import covers

    if not all(covers(sample.points, place) for place in _places(lowered, camps)):
        reason = "the chains stay away from a place where a scout settled"
        if not request.forced:
            return _mode_by_mode(model, request, first, camps, reason)
        runtime.warn(
            f"nuts: {reason}", "The answer may be wrong. Let the method be chosen for you."
        )
    return sampling.solution_of(model, lowered, sample)


def _forms(model: Model, first: Lowered) -> Iterator[Lowered]:
    yield first
    for centred in (False, True) if first.choices else ():
        yield lower(model, gradient=True, centred=centred)


def _attempts(model: Model, first: Lowered) -> Iterator[tuple[Lowered, range]]:
    """Every form is tried with ordinary steps before any with the smallest."""
    if first.choices:
        yield from ((lowered, range(2)) for lowered in _forms(model, first))
    yield first, range(2 if first.choices else 0, 3)


def _places(lowered: Lowered, camps: list[Camp]) -> list[np.ndarray]:
    """The camps in one form's coordinates, but for any whose values rounded to an end of their range."""
    return [points for points in map(lowered.points, camps) if np.isfinite(points).all()]


def _mode_by_mode(
    model: Model, request: Request, first: Lowered, camps: list[Camp], symptom: str
) -> Solution:
    """If this fails too, the camps are left for the next method to answer for."""
    from provsql_py.inference import separate_modes

    goal, generator = sampling.goal_of(request), request.rng()
    for lowered in _forms(model, first):
        try:
            places = _places(lowered, camps)
            sample = separate_modes.sample(lowered.target, generator, goal, places)
        except Declined as declined:
            reason = declined.reason
        else:
            return sampling.solution_of(model, lowered, sample)
    model.derived[sampling.CAMPS] = camps
    raise Declined(f"{symptom}, and mode by mode {reason}")
