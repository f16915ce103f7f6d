"""New coordinates for group-level variables, in which neither funnel remains.

Centred, θ = μ + σ·η narrows with σ where groups have little data; non-centred, η narrows where
they have much. If a group's log likelihood has the slope a − C·β − P·θ, for shared variables β,
then given all else η is normal with deviation s = (1 + σ²P)^(−1/2) and mean σ·s²·(a − C·β − P·μ).
The new coordinate is η standardised by those. Any a, C and P give a valid change of variables, so
they are simply fitted to the gradients of a warm-up.
"""

from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.samplers.target import Group, Target
from provsql_py.tape import Batched, Tracer
from provsql_py.tape.functions import unary
from provsql_py.tape.graph import as_slice

MOST_GROUPS = 8


class Transport:
    """`target` is the same posterior in the new coordinates."""

    def __init__(self, target: Target, draws: np.ndarray, gradients: np.ndarray) -> None:
        assert isinstance(target.density, Tracer)
        point = tape.parameters(target.density.graph)
        groups = sorted(target.groups, key=lambda group: -len(group.coordinates))[:MOST_GROUPS]
        groups.sort(key=lambda group: group.coordinates.min())
        shared = np.setdiff1d(
            np.arange(target.dimension), np.concatenate([each.coordinates for each in groups])
        )[: len(draws) // 4]
        old, new, log_jacobian = point, point, 0.0
        for group in groups:
            own = point[group.coordinates]
            mean, deviation = _conditional_law(group, point, shared, draws, gradients)
            new = _replace(new, group.coordinates, (own - mean) / deviation)
            mean, deviation = tape.substitute([mean, deviation], old)
            old = _replace(old, group.coordinates, mean + deviation * own)
            # The plain operation, since rewriting would compute the deviation a second time.
            log_jacobian += tape.total(unary("log", deviation) + np.zeros(own.size))
        density = tape.substitute([target.density], old)[0] + log_jacobian
        self.target = Target(target.dimension, 0.0, density, names=target.names)
        self._old, self._new = Batched([old]), Batched([new])

    def to_old(self, points: np.ndarray) -> np.ndarray:
        return self._old(points)[0]

    def to_new(self, points: np.ndarray) -> np.ndarray:
        return self._new(points)[0]


def _replace(vector: Tracer, places: np.ndarray, values: Any) -> Tracer:
    if run := as_slice(places):
        ends = (np.arange(run.start), np.arange(run.stop, vector.size))
        before, after = ([vector[end]] if len(end) else [] for end in ends)
        return tape.concatenate([*before, values, *after])
    order = np.arange(vector.size)
    order[places] = vector.size + np.arange(len(places))
    return tape.concatenate([vector, values])[order]


def _conditional_law(
    group: Group, point: Tracer, shared: np.ndarray, draws: np.ndarray, gradients: np.ndarray
) -> tuple[Any, Any]:
    """The traced mean and deviation of a group's coordinates, given the others."""
    locations, scales = Batched([group.location, group.scale])(draws)
    own, slopes = draws[:, group.coordinates], gradients[:, group.coordinates]
    with np.errstate(all="ignore"):
        if group.standardised:
            values, slopes = locations + scales * own, (slopes + own) / scales
        else:
            values, slopes = own, slopes + (own - locations) / scales**2
        # Least squares for every group at once: first take out what the shared variables explain.
        centre, spread = draws[:, shared].mean(axis=0), draws[:, shared].std(axis=0) + 1e-300
        design = np.column_stack([np.ones(len(draws)), (draws[:, shared] - centre) / spread])
        solver = np.linalg.pinv(design)
        free = values - design @ (solver @ values)
        precisions = np.fmax(-(free * slopes).sum(axis=0) / (free**2).sum(axis=0), 0.0)
        coefficients = solver @ (slopes + precisions * values)
    usable = np.isfinite(coefficients).all(axis=0)
    precisions, coefficients = np.where(usable, precisions, 0), np.where(usable, coefficients, 0)
    pull = coefficients[0] - precisions * group.location
    if len(shared):
        pull = pull + tape.matvec(coefficients[1:].T / spread, point[shared] - centre)
    variance = 1.0 / (1.0 + precisions * group.scale**2)
    mean, deviation = group.scale * variance * pull, np.sqrt(variance)
    if group.standardised:
        return mean, deviation
    return group.location + group.scale * mean, group.scale * deviation
