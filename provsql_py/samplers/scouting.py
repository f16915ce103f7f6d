"""Short chains that look for further modes, where Newton's method cannot.

A hierarchical model has its peak in a funnel, away from its mass, and a large one has too big a
Hessian. So scouts are thrown far from where the first chains settled, and run until they settle too.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from provsql_py.errors import Declined
from provsql_py.samplers import metric
from provsql_py.samplers.hamiltonian import Chains, Window
from provsql_py.samplers.starts import HOPELESS, dispersed
from provsql_py.samplers.target import Target
from provsql_py.tape.pointwise import Pointwise

SCALE_SHIFTS = (2.5, 5.0)
# In deviations. Each makes two scouts, thrown opposite ways.
RADII = np.geomspace(6.0, 600.0, 8)
DISPERSED_SCOUTS = 8
SHRINKAGES = np.array([1.0, 0.3, 0.1, 0.02, 0.0])
WINDOW_LENGTH, MOST_WINDOWS = 12, 20
# A scout is back when it is within so many deviations of the first chains in every coordinate.
HOME = 4.0
NEGLIGIBLE = 15.0
MOST_COMPARED = 10_000_000


class Camp(NamedTuple):
    """A chain's last few draws, and a rough log of the mass around them."""

    draws: np.ndarray
    log_mass: float


def camps_of(window: Window) -> list[Camp]:
    """Mass is density times volume, and a coordinate's width is one over its slope's deviation."""
    with np.errstate(all="ignore"):
        slopes = window.gradients[:, 2:].std(axis=1)
        volumes = -np.log(slopes, where=slopes > 0, out=np.zeros_like(slopes)).sum(axis=1)
    masses = np.nan_to_num(window.log_densities[:, 2:].mean(axis=1) + volumes, nan=-np.inf)
    return list(map(Camp, window.draws[:, 2:], masses.tolist()))


def worthwhile(camps: list[Camp]) -> list[Camp]:
    """Those that may matter, for all the noise in their masses; the heaviest first."""
    camps = sorted(camps, key=lambda camp: -camp.log_mass)
    least = camps[0].log_mass - NEGLIGIBLE - 3 * np.sqrt(camps[0].draws.shape[1])
    return [camp for camp in camps if camp.log_mass >= least]


def covers(points: np.ndarray, camp: np.ndarray) -> bool:
    """Whether the middle of a camp's draws is within the range of a sample, or nearly."""
    some = points[:: 1 + points.size // MOST_COMPARED]
    low, high, centre = some.min(axis=0), some.max(axis=0), camp.mean(axis=0)
    return bool((np.abs(2 * centre - low - high) <= 1.2 * (high - low)).all())


@dataclass
class Base:
    """Where the first chains settled, in the coordinates of `target`."""

    target: Target
    program: Pointwise
    camps: list[Camp]

    @cached_property
    def heaviest(self) -> np.ndarray:
        return worthwhile(self.camps)[0].draws

    @cached_property
    def spread(self) -> np.ndarray:
        variances = [camp.draws.var(axis=0) for camp in worthwhile(self.camps)]
        return np.sqrt(np.median(variances, axis=0)) + 1e-100

    def is_home(self, camp: Camp, leeway: float = 1.0) -> bool:
        gaps = camp.draws.mean(axis=0) - self.heaviest.mean(axis=0)
        return bool((np.abs(gaps) < leeway * HOME * self.spread).all())


def along_scales(base: Base, generator: np.random.Generator, scales: np.ndarray) -> list[Camp]:
    """The coordinates of group-level scales are thrown, and held until the others have followed.

    That finds the mode where a large scale explains away a conflict of prior and data, or the reverse.
    """
    signs = generator.choice([-1.0, 1.0], (len(SCALE_SHIFTS), len(scales)))
    throws = np.multiply.outer(SCALE_SHIFTS, scales) * signs
    starts = _thrown(base.target, np.tile(base.heaviest[-1], (len(throws), 1)), throws)
    return _away(base, generator, starts, [scales, np.zeros_like(scales)])


def in_all_directions(base: Base, generator: np.random.Generator, scales: np.ndarray) -> list[Camp]:
    """Shared variables are thrown, every other time with the groups' own values forgotten."""
    target, point = base.target, base.heaviest[-1]
    origins, shared = np.tile(point, (len(RADII), 1)), ~scales
    for group in target.groups:
        origins[::2, group.coordinates] = point[group.coordinates].mean()
        shared[group.coordinates] = False
    moved = shared & (generator.random(origins.shape) < 0.7)
    throws = RADII[:, None] * base.spread * moved * generator.standard_normal(origins.shape)
    others = dispersed(target, generator, 3 * DISPERSED_SCOUTS)[DISPERSED_SCOUTS::2]
    starts = np.concatenate([_thrown(target, origins, throws), others])
    return _away(base, generator, starts, [np.zeros_like(scales)])


def _thrown(target: Target, origins: np.ndarray, throws: np.ndarray) -> np.ndarray:
    """Each throw both ways, drawn in until its density is not hopeless."""
    offsets = np.multiply.outer(SHRINKAGES, np.concatenate([throws, -throws]))
    candidates = np.tile(origins, (2, 1)) + offsets
    values = target.log_density(np.concatenate(candidates)).reshape(len(SHRINKAGES), -1)
    tolerable = values >= -HOPELESS * (1.0 + np.abs(values[-1]))
    return candidates[tolerable.argmax(axis=0), np.arange(values.shape[1])]


def _away(
    base: Base, generator: np.random.Generator, starts: np.ndarray, stages: list[np.ndarray]
) -> list[Camp]:
    """The worthwhile camps of scouts that do not come back. Each stage holds some coordinates."""
    dimension = base.target.dimension

    def follow(chain: Chains) -> list[Camp]:
        scales = base.spread
        for held in stages:
            mass = -np.inf
            for number in range(MOST_WINDOWS):
                chain.metric = metric.diagonal(np.where(held, 0.0, scales))
                chain.set_step(0.5 * dimension**-0.25)
                window = chain.run(WINDOW_LENGTH, 3 + min(number, 3), 0.7)
                (camp,) = camps_of(window)
                if base.is_home(camp):
                    return []
                earlier, scales = scales, metric.from_draws(*window.centred(), scales).scales
                steady = np.abs(np.log(scales / earlier)).max() < 2.0
                before, mass = mass, camp.log_mass
                if steady and abs(mass - before) < 3 + np.sqrt(dimension):
                    break
        moved = np.ptp(camp.draws, axis=0).all()
        return [camp] if moved and base.target.resolves(camp.draws[-2:]).all() else []

    away = []
    for start in starts:
        with suppress(Declined):
            away += follow(Chains(base.program, generator, start[None]))
    return [camp for camp in worthwhile(base.camps + away) if any(camp is each for each in away)]
