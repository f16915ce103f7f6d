"""Student's t distribution."""

import math

import numpy as np

from provsql_py.families._arrays import LOG_2, Level, Real, floats, patch, special
from provsql_py.families._domains import FINITE, NON_NEGATIVE, POSITIVE, Parameter
from provsql_py.families._incomplete import beta_tails
from provsql_py.families._inversion import invert
from provsql_py.families._kinds import Symmetric
from provsql_py.families._saddlepoint import digamma_gap, log_gamma_ratio
from provsql_py.families.base import Size


class StudentT(Symmetric):
    name = "student_t"
    label = "Student's t with nu degrees of freedom, location mu and scale sigma"
    parameters = (
        Parameter("nu", POSITIVE),
        Parameter("mu", FINITE),
        Parameter("sigma", NON_NEGATIVE),
    )
    location_scale = (1, 2)

    def _standard_formula(self, z: Real, nu: Real) -> Real:
        log_height = -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu)
        return log_height - (nu + 1) / 2 * np.log1p(np.square(z) / nu)

    def _log_density(self, x: Real, nu: Real, mu: Real, sigma: Real) -> Real:
        return _log_height(nu) - (nu + 1) / 2 * _log_spread((x - mu) / sigma, nu) - np.log(sigma)

    def _standard_log_tail(self, depth: Real, nu: Real) -> Real:
        """ν / (ν + Z²) is beta(ν/2, 1/2); where that underflows, its tail is one term."""
        odds = depth * depth / nu
        tail = beta_tails(nu / 2, 0.5, 1 / (1 + odds), 1 / (1 + 1 / odds))[0] - LOG_2
        first_term = _log_height(nu) - 0.5 * np.log(nu) - nu / 2 * _log_spread(depth, nu)
        return np.where(odds < 1e200, tail, first_term)

    def _standard_depth(self, tail: Real, log_tail: Real, nu: Real) -> Real:
        power_law = np.sqrt(nu) * np.exp((_log_height(nu) - 0.5 * np.log(nu) - log_tail) / nu)
        guess = np.where(power_law > 1e4 * np.sqrt(nu), power_law, -special.stdtrit(nu, tail))
        level = Level.of_log(np.where(tail == 0.5, math.nan, log_tail)).flipped()
        return invert(self, level, tuple(floats((nu, 0.0, 1.0))), guess)

    def _standard_sample(self, rng: np.random.Generator, size: Size, nu: Real) -> Real:
        return rng.standard_t(nu, size)

    def _standard_entropy(self, nu: Real) -> Real:
        digammas = np.log1p(1 / nu) - digamma_gap((nu + 1) / 2) + digamma_gap(nu / 2)
        return (nu + 1) / 2 * digammas - _log_height(nu)

    def _absolute_moment(self, k: int, nu: Real, sigma: Real) -> Real:
        moment = 2 * sigma * np.exp(_log_height(nu)) * nu / (nu - 1) if k % 2 else 1.0
        for order in range(k, 1, -2):
            moment = moment * sigma * sigma * (order - 1) * (nu / (nu - order))
        return moment

    def tail_index(self, nu: Real, *_: Real) -> Real:
        return nu


def _log_height(nu: Real) -> Real:
    """The log density of Z at zero."""
    return log_gamma_ratio(nu / 2, 0.5) - 0.5 * np.log(math.pi * nu)


def _log_spread(z: Real, nu: Real) -> Real:
    """log(1 + z² / ν), also where the square overflows."""
    odds = z * z / nu
    return patch(np.log1p(odds), odds > 1e200, lambda z, nu: 2 * np.log(abs(z)) - np.log(nu), z, nu)


FAMILY = StudentT()
