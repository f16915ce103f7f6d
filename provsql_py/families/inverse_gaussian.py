"""The inverse Gaussian, or Wald, distribution."""

import math

import numpy as np

from provsql_py.families._arrays import LOG_SQRT_2PI, Level, Real, patch, special
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._integration import legendre
from provsql_py.families._inversion import score_of
from provsql_py.families._kinds import NonNegative
from provsql_py.families._moments import from_cumulants
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import Rule, rate_rules


class InverseGaussian(NonNegative):
    name = "inverse_gaussian"
    label = "Inverse Gaussian (Wald) with mean mu and shape lambda"
    aliases = ("wald",)
    parameters = (Parameter("mu", POSITIVE), Parameter("lambda", POSITIVE))
    scaling = (1, 1)

    def formula(self, x: Real, mu: Real, shape: Real) -> Real:
        return 0.5 * np.log(shape) - shape * _misfit(x, mu) - 1.5 * np.log(x) - LOG_SQRT_2PI

    def _log_tails(self, x: Real, mu: Real, shape: Real) -> tuple[Real, Real]:
        """F = φ(z)·(M(−z) + M(z + gap)) and S = φ(z)·(M(z) − M(z + gap)), M being Mills' ratio."""
        gap = 2 * np.sqrt(shape) / np.sqrt(x)
        z = gap / 2 * ((x - mu) / mu)
        log_height = -0.5 * z * z - LOG_SQRT_2PI
        lower = np.where(z < 5, log_height + np.log(_mills(-z) + _mills(z + gap)), 0.0)
        difference = np.log(_mills(z) - _mills(z + gap))
        difference = patch(difference, gap < 0.02 * np.maximum(z, 1), _log_mills_drop, z, gap)
        upper = np.where(z > -5, log_height + difference, 0.0)
        return np.where(x > 0, lower, -math.inf), np.where(z < math.inf, upper, -math.inf * z)

    def _guess_quantile(self, level: Level, mu: Real, shape: Real) -> Real:
        """Where the first of the two terms of the distribution function reaches the level."""
        return mu * np.exp(2 * np.arcsinh(score_of(level.logs) * np.sqrt(mu / shape) / 2))

    def _sample(self, rng: np.random.Generator, size: Size, mu: Real, shape: Real) -> Real:
        """The method of Michael, Schucany and Haas (1976), with a root that does not cancel."""
        ratio = np.exp(2 * np.arcsinh(np.abs(rng.standard_normal(size)) * np.sqrt(mu / shape) / 2))
        return np.where(rng.random(size) * (1 + ratio) < 1, mu * ratio, mu / ratio)

    def _mean(self, mu: Real, shape: Real) -> Real:
        return mu

    def _variance(self, mu: Real, shape: Real) -> Real:
        return mu * mu * (mu / shape)

    def _central_moments(self, k: int, mu: Real, shape: Real) -> list[Real]:
        """From the cumulants, of which the n-th is (2n − 3)!! · μ^(2n − 1) / λ^(n − 1)."""
        cumulants = [0.0, mu]
        for n in range(2, k + 1):
            cumulants.append(cumulants[-1] * (2 * n - 3) * mu * (mu / shape))
        return from_cumulants(cumulants)

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(
            self, 1, lambda x, mu, _: (0.5, _misfit(x, mu), -1.5 * np.log(x) - LOG_SQRT_2PI)
        )


def _misfit(x: Real, mu: Real) -> Real:
    return 0.5 * ((x - mu) / mu) * ((x - mu) / x / mu)


def _mills(z: Real) -> Real:
    return math.sqrt(math.pi / 2) * special.erfcx(z / math.sqrt(2))


def _log_mills_drop(z: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """log(M(z) − M(z + gap)) for a small gap, as the integral of −M′(t) = 1 − t·M(t)."""
    nodes, weights = legendre(4)
    t = z + nodes[:, None] * gap
    u = 1 / (t * t)
    series = u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))
    return np.log(gap) + np.log(weights @ np.where(t > 50, series, 1 - t * _mills(t)))


FAMILY = InverseGaussian()
