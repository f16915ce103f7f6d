"""What a sampler is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from provsql_py import tape
from provsql_py.errors import Declined
from provsql_py.runtime import blocks
from provsql_py.samplers.weights import joined
from provsql_py.tape import Batched, Tracer, Value

# The most numbers that a sample may hold.
MOST_ENTRIES = 100_000_000
NOISE = 0.05


class Law(Protocol):
    """A variable's law given the earlier variables, at each of several points."""

    @property
    def support(self) -> tuple[Any, Any]:
        """The lowest and highest values: numbers, or arrays with an entry per point."""

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """A value per point. Raises `Declined` for an improper law."""

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The log density or mass of a value per point; −∞ outside the support."""

    def describe(self, point: int) -> dict[str, Any]:
        """The family and its parameters at one point, as JSON."""


@dataclass(frozen=True)
class Site:
    """A variable that a proposal can be asked about."""

    address: str | None
    discrete: bool
    #: Given points (count, dimension), of which it reads only the earlier coordinates.
    law: Callable[[np.ndarray], Law]
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.address or "an unnamed variable"


class Group(NamedTuple):
    """Variables location + scale · noise, whose location and scale read earlier coordinates only."""

    coordinates: np.ndarray
    location: Value
    scale: Value
    #: Whether the coordinates are the noise, not the values.
    standardised: bool


@dataclass(eq=False)
class Target:
    """An unnormalised posterior over `dimension` coordinates. A NaN density counts as zero."""

    dimension: int
    #: With the Jacobian of any transform, and normalised unless the prior is improper.
    log_prior: Value
    log_likelihood: Value
    #: Points (count, dimension) that follow `log_prior` exactly; None if it is improper.
    draw_prior: Callable[[np.random.Generator, int], np.ndarray] | None = None
    #: The coordinates that take consecutive integers. Densities round them, so that samplers see
    #: a continuous target with the same integral, in which each integer fills a cell of width 1.
    discrete: Sequence[int] = ()
    #: A name per coordinate, for messages.
    names: Sequence[str] = ()
    #: A point from which to start searching; zeros by default.
    start: np.ndarray | None = None
    #: For proposals: a site per coordinate, parents first, the coordinate being its plain value.
    sites: Sequence[Site] = ()
    #: Group-level variables with a random scale, whose funnels NUTS then removes.
    groups: Sequence[Group] = ()
    #: Peaks that a scan has seen, from which a search for peaks starts too.
    sightings: Sequence[np.ndarray] = ()

    @cached_property
    def density(self) -> Value:
        return self.log_prior + self.log_likelihood

    @cached_property
    def differentiable(self) -> bool:
        return not len(self.discrete) and tape.differentiable(self.density)

    @cached_property
    def smooth(self) -> bool:
        """Whether the density has no steps or kinks inside its support."""
        return not len(self.discrete) and tape.smooth(self.density)

    @cached_property
    def concave(self) -> bool:
        """Whether the log density is provably smooth and concave."""
        return self.smooth and tape.concave(self.density)

    @cached_property
    def walled(self) -> bool:
        """Whether a condition cuts off the support."""
        return tape.walled(self.density)

    @cached_property
    def scales(self) -> np.ndarray:
        """For each coordinate, whether the scale of a group reads it."""
        read = np.zeros(self.dimension, bool)
        read[tape.coordinates_of([group.scale for group in self.groups])] = True
        return read

    @cached_property
    def slopes(self) -> Value:
        """The traced gradient of a differentiable target."""
        assert isinstance(self.density, Tracer)
        return tape.gradient(self.density)

    @cached_property
    def _parts(self) -> Batched:
        return Batched([self.log_prior, self.log_likelihood])

    @cached_property
    def _with_slopes(self) -> Batched:
        return Batched([self.density, self.slopes])

    @property
    def work(self) -> int:
        """Roughly the arithmetic operations in one evaluation."""
        return self._parts.work + 1

    @property
    def most_draws(self) -> int:
        return MOST_ENTRIES // self.dimension

    def rounded(self, points: np.ndarray) -> np.ndarray:
        """The points with whole numbers for their discrete coordinates."""
        if len(self.discrete):
            points = joined([points])
            for rows in blocks(*points.shape):
                points[rows, self.discrete] = np.rint(points[rows, self.discrete])
        return points

    def smeared(self, generator: np.random.Generator, points: np.ndarray) -> np.ndarray:
        """The points with their discrete coordinates spread evenly over their cells."""
        points = self.rounded(points)
        points[:, self.discrete] += generator.uniform(-0.5, 0.5, (len(points), len(self.discrete)))
        return points

    def prior_points(self, generator: np.random.Generator, count: int) -> np.ndarray:
        assert self.draw_prior is not None
        return self.smeared(generator, self.draw_prior(generator, count))

    def log_parts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior and the log likelihood at each of the points (count, dimension)."""
        prior, likelihood = self._parts(self.rounded(points))
        return _finite_or_zero(prior), _finite_or_zero(likelihood)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        prior, likelihood = self.log_parts(points)
        with np.errstate(over="ignore"):
            return prior + likelihood

    def log_density_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self._with_slopes(points)
        return _finite_or_zero(values), slopes

    def resolves(self, points: np.ndarray) -> np.ndarray:
        """Whether the density at each point is more than rounding noise, as far-out ones can be."""
        nudged = np.multiply.outer(1.0 + 1e-13 * np.arange(4), points)
        values = self.log_density(np.concatenate(nudged)).reshape(len(nudged), -1)
        with np.errstate(invalid="ignore"):
            return np.ptp(values, axis=0) < NOISE

    def name(self, coordinate: int) -> str:
        return self.names[coordinate] if self.names else f"coordinate {coordinate + 1}"


def _finite_or_zero(log_values: np.ndarray) -> np.ndarray:
    """An infinite density has measure zero, or comes from overflow; both count as none."""
    return np.where(log_values[:, 0] < np.inf, log_values[:, 0], -np.inf)


class Sample(NamedTuple):
    """Draws from a target, with what is known of their quality."""

    method: str
    #: (count, dimension); chain after chain when there are several.
    points: np.ndarray
    #: None when the draws weigh the same.
    log_weights: np.ndarray | None
    #: The smallest effective sample size of any coordinate.
    ess: float
    #: The number of Markov chains of equal length in `points`; 0 for independent draws.
    chains: int = 0
    rhat: float | None = None
    pareto_k: float | None = None
    divergences: int | None = None
    #: The log of the target's integral, also when the prior is improper.
    log_evidence: float | None = None
    log_evidence_se: float | None = None
    #: 'unbiased', 'estimate', 'unverified' or 'unavailable'.
    evidence_status: str = "unavailable"


class Unreliable(Declined):
    """A sample that failed a diagnostic. Only a forced method uses it, with a warning."""

    def __init__(self, reason: str, sample: Sample) -> None:
        super().__init__(reason)
        self.sample = sample


class Goal(NamedTuple):
    """When to stop: at this effective sample size, but not before this many draws."""

    ess: float
    draws: int = 0
    #: No other method will be tried, so this one does not give up early.
    forced: bool = False

    def judge(self, sample: Sample, flaw: str | None) -> Sample:
        """The sample, unless it has a flaw or too few effective draws."""
        if flaw is None and sample.ess < self.ess:
            flaw = f"only {sample.ess:.0f} of {len(sample.points):,} draws are effective"
        if flaw is not None:
            raise Unreliable(flaw, sample)
        return sample
