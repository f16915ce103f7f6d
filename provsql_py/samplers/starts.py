"""Dispersed points of positive density, from which to search or to run chains."""

import numpy as np

from provsql_py.errors import Declined
from provsql_py.samplers.target import Target

# With unscaled covariates, a candidate is drawn in until its log density is no longer hopeless:
# this many times that of the best on its way.
SHRINKAGES = (1.0, 1e-2, 1e-5, 1e-10)
HOPELESS = 1e4
# Tried in turn when too few candidates have any density.
FURTHER_SCALES = (1.0, 3.0, 30.0, 1e3, 1e6)
MOST_ENTRIES = 200_000


def dispersed(target: Target, generator: np.random.Generator, count: int) -> np.ndarray:
    """The better half of some candidates: from the prior, and uniform around the target's start.

    The uniform ones come in opposite pairs, which fall on either side of a symmetry.
    """
    centre = np.zeros(target.dimension) if target.start is None else target.start

    def around(size: int, scale: float) -> np.ndarray:
        offsets = generator.uniform(-2 * scale, 2 * scale, (size, target.dimension))
        return centre + np.stack([offsets, -offsets], axis=1).reshape(-1, target.dimension)

    def from_prior(size: int) -> np.ndarray:
        return target.prior_points(generator, size) if target.draw_prior else around(size // 2, 8.0)

    near = centre + np.multiply.outer(SHRINKAGES, around(-(-count // 4), 1.0) - centre)
    far = from_prior(2 * count)
    values = target.log_density(np.concatenate([*near, far]))
    near_values, far_values = values[: -len(far)].reshape(len(near), -1), values[-len(far) :]
    tolerable = near_values >= -HOPELESS * (1.0 + np.abs(near_values.max(axis=0)))
    widest = near[tolerable.argmax(axis=0), np.arange(near.shape[1])]
    order = np.argsort(-far_values)
    found = np.concatenate(
        [widest[near_values.max(axis=0) > -np.inf], far[order[far_values[order] > -np.inf]]]
    )
    size = max(count, min(2000, MOST_ENTRIES // target.dimension, 20_000_000 // target.work))
    for scale in FURTHER_SCALES:
        if len(found) >= count:
            break
        candidates = np.concatenate([from_prior(size), around(size // 4 + 1, scale)])
        found = np.concatenate([found, candidates[target.log_density(candidates) > -np.inf]])
    if not len(found):
        raise Declined("no values were found that satisfy the evidence")
    return found[np.arange(count) % len(found)]
