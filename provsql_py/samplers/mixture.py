"""Mixtures of multivariate Student t laws: the heavy-tailed stand-in for a posterior."""

from math import lgamma, log, pi
from typing import Any

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers.weights import log_sum_exp, normalise, systematic_resample

# Dense scale matrices cost the square of the dimension per draw.
MOST_DIMENSIONS = 300
MOST_COMPONENTS = 10
FITTING_ROUNDS = 4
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
        for row, mean, inverse in zip(distances, self.means, self._inverses, strict=True):
            runtime.poll()
            standard = (points - mean) @ inverse.T
            np.einsum("ij,ij->i", standard, standard, out=row)
        return distances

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

    def refitted(self, points: np.ndarray, log_weights: np.ndarray, inertia: float) -> "Mixture":
        """One EM step, in which each present scale matrix counts as `inertia` draws."""
        parts = self.log_components(self.squared_distances(points))
        memberships = np.exp(parts - log_sum_exp(parts, axis=0)) * normalise(log_weights)
        return _from_memberships(points, memberships, self.factors, inertia)


def require_few_dimensions(dimension: int) -> None:
    if dimension > MOST_DIMENSIONS:
        raise Declined(f"{dimension:,} variables are over this method's limit of {MOST_DIMENSIONS}")


def choose(generator: np.random.Generator, chances: np.ndarray, count: int) -> np.ndarray:
    """An option for each of `count` columns of chances (options, count or 1)."""
    if len(chances) == 1:
        return np.zeros(count, dtype=np.intp)
    return (np.cumsum(chances[:-1], axis=0) < generator.random(count)).sum(axis=0)


def _from_memberships(
    points: np.ndarray, memberships: np.ndarray, factors: np.ndarray, inertia: float
) -> Mixture:
    """Weighted moments by QR, since a covariance matrix would square the condition number."""
    means, fitted, shares = [], [], []
    for weights, factor in zip(memberships, factors, strict=True):
        runtime.poll()
        if (share := weights.sum()) > 1e-6:
            weights = weights / share
            effective = 1.0 / (weights @ weights)
            mean = weights @ points
            rows = (points - mean) * np.sqrt(effective * weights)[:, None]
            triangle: Any = np.linalg.qr(np.vstack([rows, np.sqrt(inertia) * factor.T]), mode="r")
            means.append(mean)
            fitted.append(triangle.T / np.sqrt(effective + inertia))
            shares.append(share)
    return Mixture(np.array(means), np.array(fitted), np.log(shares))


def fit(generator: np.random.Generator, points: np.ndarray, log_weights: np.ndarray) -> Mixture:
    """As many components as the points can support, plus one that spans them all."""
    dimension = points.shape[1]
    count = min(len(points), max(1500, 30 * dimension))
    chosen, repeats = np.unique(
        systematic_resample(generator, log_weights, count), return_counts=True
    )
    points, weights = points[chosen], repeats / count
    spread = np.sqrt(weights @ (points - weights @ points) ** 2)
    spread = np.maximum(spread, 1e-12 * np.abs(points[0]) + 1e-100)
    # Too few points to span the space need more help from the diagonal.
    floor = np.diag(spread)[None] * (1e-6 if len(points) > 5 * dimension else 1.0)
    overall = _from_memberships(points, weights[None], floor, dimension)
    components = min(MOST_COMPONENTS, len(points) // (40 + dimension * (dimension + 10)))
    if components < 2:
        return overall
    nearest = _clusters(generator, points / spread, components)
    memberships = (nearest == np.arange(components)[:, None]) * weights
    mixture = _from_memberships(points, memberships, np.repeat(overall.factors, components, 0), 0.1)
    for _ in range(FITTING_ROUNDS):
        mixture = mixture.refitted(points, np.log(weights), dimension)
    return Mixture(
        np.concatenate([mixture.means, overall.means]),
        np.concatenate([mixture.factors, overall.factors]),
        np.log([*mixture.shares * (1 - OVERALL_SHARE), OVERALL_SHARE]),
    )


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
