"""The normal distribution."""

import math

import numpy as np

from provsql_py.families._arrays import LOG_SQRT_2PI, Law, Parameters, Real, plain, quietly, special
from provsql_py.families._closure import canonical, law
from provsql_py.families._domains import FINITE, NON_NEGATIVE, Parameter
from provsql_py.families._integration import FALL_NODES, fall_reach, legendre
from provsql_py.families._kinds import Symmetric
from provsql_py.families._saddlepoint import deviance
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import LocationRule, Rule, rate_rules


class Normal(Symmetric):
    name = "normal"
    label = "Normal with mean mu and standard deviation sigma"
    parameters = (Parameter("mu", FINITE), Parameter("sigma", NON_NEGATIVE))
    location_scale = (0, 1)

    def _standard_formula(self, z: Real) -> Real:
        return -0.5 * np.square(z) - LOG_SQRT_2PI

    def _standard_formula_log_cdf(self, z: Real) -> Real:
        return special.log_ndtr(z)

    def _standard_depth(self, tail: Real, log_tail: Real) -> Real:
        depth = -special.ndtri_exp(log_tail)
        # scipy keeps only twelve digits far out; there the hazard is the depth, for a Newton step.
        polished = depth + (special.log_ndtr(-depth) - log_tail) / depth
        return np.where((depth > 30) & (depth < 1e150), polished, depth)

    def _standard_sample(self, rng: np.random.Generator, size: Size) -> Real:
        return rng.standard_normal(size)

    def _standard_entropy(self) -> Real:
        return 0.5 + LOG_SQRT_2PI

    def _absolute_moment(self, k: int, sigma: Real) -> Real:
        moment = sigma * math.sqrt(2 / math.pi) if k % 2 else 1.0
        for factor in range(k - 1, 0, -2):
            moment = moment * factor * sigma * sigma
        return moment

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        if other == "normal":
            return law("normal", p[0] + other_p[0], math.hypot(p[1], other_p[1]))
        return super().add(p, other, other_p)

    def exp(self, mu: Real, sigma: Real) -> Law:
        return law("lognormal", mu, sigma)

    def power(self, k: float, mu: Real, sigma: Real) -> Law:
        if k == 2 and mu == 0 and sigma > 0:
            return law("gamma", 0.5, 0.5 / sigma / sigma)
        return super().power(k, mu, sigma)

    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        if other == "normal":
            return self.log_sf(other_p[0], p[0], math.hypot(p[1], other_p[1]))
        return super().log_probability_greater(p, other, other_p)

    def predictive(self, slot: int, prior: str, prior_p: Parameters, *p: Real) -> Law:
        if (slot, prior) == (0, "normal"):
            return law("normal", prior_p[0], math.hypot(prior_p[1], p[1]))
        return super().predictive(slot, prior, prior_p, *p)

    def predictive_of_power(
        self, power: float, slot: int, prior: str, prior_p: Parameters, *p: Real
    ) -> Law:
        known, known_p = canonical(prior, prior_p)
        if slot == 1 and (known, power) in (("gamma", -0.5), ("inverse_gamma", 0.5)):
            return law("student_t", 2 * known_p[0], p[0], math.sqrt(known_p[1] / known_p[0]))
        return super().predictive_of_power(power, slot, prior, prior_p, *p)

    def truncated_moments(self, lo: Real, hi: Real, mu: Real, sigma: Real) -> tuple[Real, Real]:
        """By quadrature around the mode, since the textbook formula cancels in the tails."""
        mode = np.clip(mu, lo, hi)
        slope = (mode - mu) / sigma
        reach = fall_reach(np.abs(slope), 1.0)
        start, end = np.maximum((lo - mode) / sigma, -reach), np.minimum((hi - mode) / sigma, reach)
        nodes, weights = legendre(2 * FALL_NODES)
        steps = np.multiply.outer(end - start, nodes) + start[..., None]
        weights = weights * np.exp(-steps * (slope[..., None] + steps / 2))
        weights /= weights.sum(axis=-1, keepdims=True)
        mean = np.vecdot(weights, steps)
        variance = np.vecdot(weights, np.square(steps - mean[..., None]))
        return mode + sigma * mean, sigma * sigma * variance

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        gap, ratio = np.divide((p[0] - q[0], p[1]), q[1])
        return plain(0.5 * (gap * gap + deviance(1.0, ratio * ratio)))

    def conjugate_rules(self) -> list[Rule]:
        return [
            LocationRule(self, 0, lambda x, _, sigma: (x, sigma, -LOG_SQRT_2PI)),
            *rate_rules(
                self, 1, lambda x, mu, _: (0.5, 0.5 * np.square(x - mu), -LOG_SQRT_2PI), -2
            ),
        ]


FAMILY = Normal()
