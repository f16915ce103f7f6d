"""Signs that a posterior has no finite integral."""

import numpy as np

from provsql_py.errors import InferenceFailed
from provsql_py.runtime import blocks
from provsql_py.samplers.climbing import LONGEST_RIDGE, WIDEST
from provsql_py.samplers.target import Target
from provsql_py.samplers.weights import log_sum_exp

# Past this, exp() of a coordinate or of its double overflows, and a density says nothing.
OVERFLOW = 170.0
_DISTANCES = 2.0 ** np.arange(-20, np.log2(WIDEST) + 2)
_GLANCES = np.array([OVERFLOW / 2, OVERFLOW, WIDEST / 2, WIDEST])
_RADII = 4.0 ** np.arange(1, 6)
_SLICES = np.array([20.0, 40.0, 60.0])


def improper(target: Target, direction: np.ndarray, symptom: str) -> InferenceFailed:
    """The error, naming the variables that weigh most in a direction."""
    sizes = np.abs(direction)
    chief = [int(place) for place in np.argsort(-sizes)[:3] if sizes[place] >= 0.05 * sizes.max()]
    names = ", ".join(target.name(place) for place in sorted(chief))
    return InferenceFailed(
        f"the posterior is improper: {symptom} along {names}",
        hint="The data do not determine these variables. Give them proper priors, such as normal.",
    )


def rays_of(factor: np.ndarray, *, coordinates: bool = True) -> np.ndarray:
    """Both ways along the principal axes and along the coordinates, one deviation long."""
    axes, deviations, _ = np.linalg.svd(factor)
    rays = (axes * deviations).T
    if coordinates and len(factor) > 1:
        rays = np.concatenate([rays, np.diag(np.linalg.norm(factor, axis=1))])
    return np.concatenate([rays, -rays])


def look_around(target: Target, point: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Follow rays from a peak: raise where the density levels off, and return where it rises."""
    rays = rays_of(factor, coordinates=target.draw_prior is None)
    points = point + _RADII[:, None] * rays[:, None, :]
    values = target.log_density(np.vstack([point, *points]))
    heights = (values[1:] - values[0]).reshape(len(rays), -1)
    with np.errstate(invalid="ignore"):
        changes = np.diff(heights, axis=1, prepend=0.0)
    if target.draw_prior is None:
        level = (np.abs(heights[:, :2]) < 0.1).all(axis=1)
        if level.any():
            raise improper(target, rays[level.argmax()], "its density stays level")
        widths = 1.0 / np.linalg.norm(np.linalg.inv(factor), axis=0)
        check_rays(target, point, rays[(changes > -1.0).any(axis=1)], widths)
        _check_widening(target, point, np.linalg.norm(factor, axis=1))
    rising = changes > 0
    return points[rising][np.argsort(-heights[rising])]


def check_rays(target: Target, point: np.ndarray, rays: np.ndarray, widths: np.ndarray) -> None:
    """Raise if the density never falls off along one of the rays from the point."""
    rays = rays[np.abs(rays).max(axis=1) > 0]
    if not len(rays):
        return
    with np.errstate(all="ignore"):
        rays = rays / np.abs(rays).max(axis=1)[:, None]
        reaches = LONGEST_RIDGE / 10 / np.abs(rays / widths).max(axis=1)
        # A few distances rule out most rays.
        distances = np.column_stack([reaches, np.tile(_GLANCES, (len(rays), 1))])
        glances = target.log_density(
            np.vstack([point, *point + distances[..., None] * rays[:, None]])
        )
        height, glances = glances[0], glances[1:].reshape(distances.shape)
        level = (np.abs(glances[:, 0] - height) < 1.0) & (target.draw_prior is None)
        suspect = level | (glances[:, 2::2] - glances[:, 1::2] > -1.0).any(axis=1)
        for ray, reach, is_level in zip(
            rays[suspect], reaches[suspect], level[suspect], strict=True
        ):
            values = target.log_density(point + _DISTANCES[:, None] * ray)
            if is_level and (np.abs(values[reach > _DISTANCES] - height) < 1.0).all():
                raise improper(target, ray, "its density stays level")
            finite = np.append(values == -np.inf, True).argmax()
            # A wall of the target's own is no overflow.
            ends_far = finite > 2 and _DISTANCES[finite - 1] > (
                WIDEST if target.walled else OVERFLOW
            )
            if ends_far and np.diff(values[finite - 3 : finite]).min() > -1e-6:
                raise improper(target, ray, "its density does not fall off")


def _check_widening(target: Target, point: np.ndarray, deviations: np.ndarray) -> None:
    """Raise if, along a coordinate, others widen as fast as the density falls.

    That is how a flat prior on a scale fails with too few data or groups: every ray falls off, yet
    each slice holds as much mass as the last.
    """
    axes = np.eye(target.dimension)
    rays = np.concatenate([axes[deviations < 3], -axes[deviations < 3]])
    slices = point + _SLICES[:, None] * rays[:, None, :]
    heights = target.log_density(slices.reshape(-1, len(axes))).reshape(len(rays), len(_SLICES))
    with np.errstate(invalid="ignore"):
        gentle = heights[:, -1] - heights[:, 0] > -np.ptp(_SLICES) * len(axes)
    for ray, centres, masses in zip(rays[gentle], slices[gentle], heights[gentle], strict=True):
        wide = target.log_density(centres[-1] + 1e6 * deviations * axes) > masses[-1] - 1.0
        offsets = _DISTANCES[:, None, None, None] * axes[wide & (ray == 0)][:, None, :] + centres
        if offsets.size:
            values = target.log_density(offsets.reshape(-1, len(axes))).reshape(offsets.shape[:3])
            widths = log_sum_exp(values - masses + np.log(_DISTANCES)[:, None, None], axis=0)
            rises = np.diff(masses + widths.sum(axis=0))
            if rises.min() > -0.01 and np.ptp(rises) < 1.0:
                raise improper(target, ray, "its mass does not fall off")


def check_chains(target: Target, points: np.ndarray) -> None:
    """Raise if draws (count, dimension) under an improper prior have run away."""
    if target.draw_prior is None and not target.sites:
        for rows in blocks(*points.shape):
            if not (sizes := np.abs(points[rows])).max() < WIDEST:
                raise improper(target, np.nan_to_num(sizes.max(axis=0)), "the sampler runs away")
