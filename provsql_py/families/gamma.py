"""The gamma distribution."""

import numpy as np

from provsql_py.families._arrays import (
    FEW,
    Law,
    Level,
    Parameters,
    Real,
    floats,
    log_complement,
    plain,
    quietly,
    special,
)
from provsql_py.families._closure import canonical, law, pooled
from provsql_py.families._domains import POSITIVE, Parameter
from provsql_py.families._incomplete import beta_tails, gamma_tails
from provsql_py.families._inversion import score_of
from provsql_py.families._kinds import NonNegative
from provsql_py.families._messages import times_log
from provsql_py.families._moments import pearson
from provsql_py.families._saddlepoint import (
    deviance,
    digamma_gap,
    gamma_peak,
    is_large,
    log_gamma_kernel,
)
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import Rule, rate_rules


class Gamma(NonNegative):
    name = "gamma"
    label = "Gamma with shape k and rate lambda"
    parameters = (Parameter("k", POSITIVE), Parameter("lambda", POSITIVE))
    scaling = (0, -1)

    def formula(self, x: Real, k: Real, rate: Real) -> Real:
        return k * np.log(rate) - special.gammaln(k) + special.xlogy(k - 1, x) - rate * x

    def _log_density(self, x: Real, k: Real, rate: Real) -> Real:
        value = self.formula(x, k, rate)
        if is_large(k):
            return np.where(rate * x > 1e-300, log_gamma_kernel(k, rate * x) - np.log(x), value)
        return value

    def _log_tails(self, x: Real, k: Real, rate: Real) -> tuple[Real, Real]:
        return tails(k, rate * x, np.log(rate) + np.log(x))

    def _guess_quantile(self, level: Level, k: Real, rate: Real) -> Real:
        """Wilson and Hilferty's cube of a normal, or the first term of the series at zero.

        scipy's inverse is slower than the steps that it saves, unless there are few entries.
        """
        if np.broadcast(level.lower, k).size <= FEW and np.all(np.minimum(*level.logs) > -600):
            inverses = special.gammaincinv(k, level.lower), special.gammainccinv(k, level.upper)
            return np.where(level.is_low, *inverses) / rate
        cube = k * (1 - 1 / (9 * k) + score_of(level.logs) / np.sqrt(9 * k)) ** 3
        return np.fmax(cube, np.exp((level.log_lower + special.gammaln(k + 1)) / k)) / rate

    def _sample(self, rng: np.random.Generator, size: Size, k: Real, rate: Real) -> Real:
        return rng.standard_gamma(k, size) / rate

    def _mean(self, k: Real, rate: Real) -> Real:
        return k / rate

    def _variance(self, k: Real, rate: Real) -> Real:
        return k / rate / rate

    def _central_moments(self, order: int, k: Real, rate: Real) -> list[Real]:
        return pearson(order, self._variance(k, rate), 1 / rate)

    def _entropy(self, k: Real, rate: Real) -> Real:
        return np.log(k) - np.log(rate) - gamma_peak(k) + (k - 1) * digamma_gap(k)

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        other, other_p = canonical(other, other_p)
        if other == "gamma" and p[1] == other_p[1]:
            return law("gamma", p[0] + other_p[0], p[1])
        return super().add(p, other, other_p)

    def sum_of(self, k: Real, rate: Real) -> Law:
        return pooled(self.name, k, rate)

    def power(self, exponent: float, k: Real, rate: Real) -> Law:
        if exponent == -1:
            return law("inverse_gamma", k, rate)
        return super().power(exponent, k, rate)

    @quietly
    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        """With both rates 1, X / (X + Y) is a beta variable."""
        other, other_p = canonical(other, other_p)
        if other != "gamma":
            return super().log_probability_greater(p, other, other_p)
        k, rate, other_k, other_rate = floats((*p, *other_p))
        total = rate + other_rate
        return plain(beta_tails(k, other_k, rate / total, other_rate / total)[1])

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        k, rate, other_k, other_rate = floats((*p, *q))
        shapes = gamma_peak(k) - gamma_peak(other_k) + (other_k - k) * digamma_gap(k)
        return plain(shapes + deviance(other_k, k * (other_rate / rate)))

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 1, rate_statistics)


def tails(k: Real, x: Real, log_x: Real) -> tuple[Real, Real]:
    """Both log tails at rate 1, also where x has underflowed and only its log is known."""
    lower, upper = gamma_tails(k, x)
    if not np.any(tiny := x < 1e-300):
        return lower, upper
    first_term = k * log_x - special.gammaln(k + 1)
    return np.where(tiny, first_term, lower), np.where(tiny, log_complement(first_term), upper)


def rate_statistics(x: Real, k: Real, _: None) -> tuple[Real, Real, Real]:
    return k, x, times_log(k - 1, x) - special.gammaln(k)


FAMILY = Gamma()
