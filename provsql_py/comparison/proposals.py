"""The laws that bridge sampling fits to a posterior. Each gives log q − log g, q being the target."""

from math import log, pi

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers import mixture
from provsql_py.samplers.target import Target
from provsql_py.samplers.weights import effective_size, normalise

#: Warp-III is a full Gaussian against the target made symmetric (Meng and Schilling 2002).
PROPOSALS = ("warp3", "full", "diagonal", "mixture")
MOST_CORRELATED = 1100
_BATCH_NUMBERS = 500_000
_BATCH_PRODUCTS = 200_000_000


def fitted(
    name: str,
    target: Target,
    generator: np.random.Generator,
    points: np.ndarray,
    log_weights: np.ndarray,
) -> "Gaussian | StudentMixture":
    """The proposal of this name, shaped like some weighted draws."""
    varies, least = np.zeros(target.dimension, bool), log_weights.max() - 100
    heaviest = points[log_weights.argmax()]
    for some in runtime.blocks(len(points), target.dimension):
        varies |= (points[some][log_weights[some] > least] != heaviest).any(axis=0)
        if varies.all():
            break
    else:
        raise Declined(f"every draw of {target.name(int(varies.argmin()))} is the same")
    if name == "mixture":
        mixture.require_few_dimensions(target.dimension)
        return StudentMixture(target, mixture.fit(generator, points, log_weights))
    return Gaussian(target, points, log_weights, name)


class StudentMixture:
    """For a posterior with several peaks, or a bent one."""

    def __init__(self, target: Target, law: mixture.Mixture) -> None:
        self._target, self._law = target, law
        self.batch = _BATCH_NUMBERS // (10 * target.dimension)

    def at(self, points: np.ndarray) -> np.ndarray:
        return self._target.log_density(points) - self._law.log_density(points)

    def drawn(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return self.at(self._law.draw(generator, count))


class Gaussian:
    """Correlations shrink by the share of them that is noise (Schäfer and Strimmer 2005)."""

    def __init__(
        self, target: Target, points: np.ndarray, log_weights: np.ndarray, name: str
    ) -> None:
        self._target, self._warped = target, name == "warp3"
        shares, dimension = normalise(log_weights), target.dimension
        self._mean = points[0] + shares @ (points - points[0])
        runtime.poll()
        self._scales = np.sqrt(shares @ (points - self._mean) ** 2)
        self._log_volume = np.log(self._scales).sum() + dimension / 2 * log(2 * pi)
        self.batch = max(1, _BATCH_NUMBERS // dimension)
        self._factor = self._inverse = None
        if name == "diagonal" or not 1 < dimension <= MOST_CORRELATED:
            return
        self.batch = min(self.batch, _BATCH_PRODUCTS // dimension**2)
        runtime.poll()
        rows = (points - self._mean) / self._scales * np.sqrt(shares)[:, None]
        correlations = np.zeros((dimension, dimension))
        for start in range(0, len(rows), self.batch):
            runtime.poll()
            correlations += rows[start : start + self.batch].T @ rows[start : start + self.batch]
        size = effective_size(log_weights)
        squares = correlations[np.triu_indices(dimension, 1)] ** 2
        # With many draws to a dimension, shrinking would only blunt a narrow ridge.
        noise = ((1 - squares) ** 2).sum() / size / squares.sum() if size < 30 * dimension else 0.0
        noise = min(max(noise, 1e-13), 1.0)
        self._factor = np.linalg.cholesky((1 - noise) * correlations + noise * np.eye(dimension))
        runtime.poll()
        self._inverse = np.linalg.inv(self._factor)
        self._log_volume += np.log(np.diag(self._factor)).sum()

    def at(self, points: np.ndarray) -> np.ndarray:
        scaled = (points - self._mean) / self._scales
        return self._log_ratios(scaled if self._inverse is None else scaled @ self._inverse.T)

    def drawn(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return self._log_ratios(generator.standard_normal((count, self._target.dimension)))

    def _log_ratios(self, standard: np.ndarray) -> np.ndarray:
        """log q − log g at points given in the proposal's own standard coordinates."""
        runtime.poll()
        offsets = self._scales * (standard if self._factor is None else standard @ self._factor.T)
        heights = self._target.log_density(self._mean + offsets)
        if self._warped:
            heights = np.logaddexp(heights, self._target.log_density(self._mean - offsets)) - log(2)
        return heights + 0.5 * np.einsum("ij,ij->i", standard, standard) + self._log_volume
