"""Mixtures of multivariate Student t laws: the heavy-tailed stand-in for a posterior."""

from math import lgamma, log, pi

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers.weights import log_sum_exp, normalise, systematic_resample

# Dense scale matrices cost the square of the dimension per draw.
MOST_DIMENSIONS = 300
MOST_COMPONENTS = 10
FITTING_ROUNDS = 4
BLOCK_ENTRIES = 60_000
OVERALL_SHARE = 0.1


class Mixture:
    """Component k is means[k] + factors[k] @ (a standard Student t vector)."""

    def __init__(self, means: np.ndarray, factors: np.ndarray, log_shares: np.ndarray) -> None:
        self.means = means
        self.factors = factors
        self.shares = normalise(log_shares)
        self.dimension = dimension = means.shape[1]
        # In many dimensions a very heavy tail would put few draws at the posterior's radius.
        self.degrees = degrees = 4.0 + dimension / 2
        self._inverses = np.linalg.inv(factors)
        self._log_peaks = (
            log_shares
            - log_sum_exp(log_shares)
            - np.linalg.slogdet(factors)[1]
            + (lgamma((degrees + dimension) / 2) - lgamma(degrees / 2))
            - dimension / 2 * log(degrees * pi)
        )

    def squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Of each point from each component, in its own metric: (components, points)."""
        distances = np.empty((len(self.means), len(points)))
        block = max(64, BLOCK_ENTRIES // self.means.size)
        for start in range(0, len(points), block):
            standard = self._standardised(points[start : start + block])
            distances[:, start : start + block] = np.einsum("kin,kin->kn", standard, standard)
        return distances

    def _standardised(self, points: np.ndarray) -> np.ndarray:
        """(components, dimension, points)."""
        runtime.poll()
        return self._inverses @ (np.ascontiguousarray(points.T) - self.means[:, :, None])

    def log_components(self, distances: np.ndarray) -> np.ndarray:
        """The log of share × density for each component, from `squared_distances`."""
        power = (self.degrees + self.dimension) / 2
        return self._log_peaks[:, None] - power * np.log1p(distances / self.degrees)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        parts = self.log_components(self.squared_distances(points))
        return parts[0] if len(parts) == 1 else log_sum_exp(parts, axis=0)

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        components = choose(generator, self.shares[:, None], count)
        spread = np.sqrt(self.degrees / generator.chisquare(self.degrees, count))
        return self.means[components] + self.noise(generator, components) * spread[:, None]

    def noise(self, generator: np.random.Generator, components: np.ndarray) -> np.ndarray:
        """Centred normal draws, each with the scale matrix of its component."""
        noise = generator.standard_normal((len(components), self.dimension))
        if len(self.factors) == 1:
            return noise @ self.factors[0].T
        for number, factor in enumerate(self.factors):
            rows = components == number
            noise[rows] = noise[rows] @ factor.T
        return noise

    def blended(self, other: "Mixture", share: float) -> "Mixture":
        """The components of both, the other's last and with this share in all."""
        return Mixture(
            np.concatenate([self.means, other.means]),
            np.concatenate([self.factors, other.factors]),
            np.log(np.concatenate([self.shares * (1 - share), other.shares * share]) + 1e-300),
        )

    def refitted(self, points: np.ndarray, log_weights: np.ndarray, inertia: float) -> "Mixture":
        """One EM step, in which each present scale matrix counts as `inertia` draws."""
        parts = self.log_components(self.squared_distances(points))
        memberships = np.exp(parts - log_sum_exp(parts, axis=0)) * normalise(log_weights)
        return self.reweighted(points, memberships, inertia)

    def reweighted(self, points: np.ndarray, memberships: np.ndarray, inertia: float) -> "Mixture":
        """Each component's weighted moments, taken in its own metric to keep them well conditioned."""
        shares = memberships.sum(axis=1)
        kept = shares > 1e-6
        weights = (memberships[kept] / shares[kept, None])[:, None, :]
        standard = self._standardised(points)[kept]
        centres = standard @ weights.mT
        standard -= centres
        effective = 1.0 / (weights @ weights.mT)
        scatter = effective * (standard * weights) @ standard.mT + inertia * np.eye(self.dimension)
        runtime.poll()
        factors = self.factors[kept]
        return Mixture(
            self.means[kept] + (factors @ centres)[:, :, 0],
            factors @ np.linalg.cholesky(scatter / (effective + inertia)),
            np.log(shares[kept]),
        )


def require_few_dimensions(dimension: int) -> None:
    if dimension > MOST_DIMENSIONS:
        raise Declined(f"{dimension:,} variables are over this method's limit of {MOST_DIMENSIONS}")


def choose(generator: np.random.Generator, chances: np.ndarray, count: int) -> np.ndarray:
    """An option for each of `count` columns of chances (options, count or 1)."""
    if len(chances) == 1:
        return np.zeros(count, dtype=np.intp)
    return (np.cumsum(chances[:-1], axis=0) < generator.random(count)).sum(axis=0)


def fit(generator: np.random.Generator, points: np.ndarray, log_weights: np.ndarray) -> Mixture:
    """As many components as the points can support, plus one that spans them all."""
    dimension = points.shape[1]
    count = min(len(points), max(1500, 30 * dimension))
    chosen, repeats = np.unique(
        systematic_resample(generator, log_weights, count), return_counts=True
    )
    points, weights = points[chosen], repeats / count
    mean = weights @ points
    spread = np.maximum(np.sqrt(weights @ (points - mean) ** 2), 1e-12 * np.abs(mean) + 1e-100)
    overall = Mixture(mean[None], np.diag(spread)[None], np.zeros(1))
    # Each pass shrinks the directions in which the points hardly vary, if they span the space.
    for _ in range(4 if len(points) > 5 * dimension else 1):
        overall = overall.reweighted(points, weights[None], dimension)
    components = min(MOST_COMPONENTS, len(points) // (40 + dimension * (dimension + 10)))
    if components < 2:
        return overall
    nearest = _clusters(generator, points / spread, components)
    memberships = (nearest == np.arange(components)[:, None]) * weights
    means, factors = (np.repeat(part, components, 0) for part in (overall.means, overall.factors))
    mixture = Mixture(means, factors, np.zeros(components)).reweighted(points, memberships, 0.1)
    for _ in range(FITTING_ROUNDS):
        mixture = mixture.refitted(points, np.log(weights), dimension)
    return mixture.blended(overall, OVERALL_SHARE)


def _clusters(generator: np.random.Generator, points: np.ndarray, count: int) -> np.ndarray:
    """Each point's nearest centre, the centres seeded as in k-means++."""
    distances = np.full(len(points), np.inf)
    nearest = np.zeros(len(points), dtype=np.intp)
    centre = points[generator.integers(len(points))]
    for number in range(count):
        own = ((points - centre) ** 2).sum(axis=1)
        nearest[own < distances] = number
        distances = np.minimum(distances, own)
        centre = points[systematic_resample(generator, np.log(distances + 1e-300), 1)[0]]
    return nearest
