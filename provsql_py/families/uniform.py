"""The continuous uniform distribution."""

import math

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families._arrays import (
    Law,
    Level,
    Parameters,
    Real,
    everywhere,
    floats,
    greater,
    lesser,
    log_ratio,
    plain,
    quietly,
)
from provsql_py.families._closure import law
from provsql_py.families._domains import FINITE, Parameter
from provsql_py.families._messages import Message, ParetoMessage
from provsql_py.families._moments import pearson
from provsql_py.families._rows import Rows, smallest
from provsql_py.families.base import Family, Size
from provsql_py.families.conjugacy import Rule, impossible


class Uniform(Family):
    name = "uniform"
    label = "Uniform between a and b"
    parameters = (Parameter("a", FINITE), Parameter("b", FINITE))
    constraint = "a must not exceed b"

    def _consistent(self, a: Real, b: Real) -> Real:
        return a <= b

    def constant(self, a: Real, b: Real) -> float | None:
        return a if a == b else None

    def support(self, a: Real, b: Real) -> tuple[Real, Real]:
        return a, b

    def restrict(self, lo: Real, hi: Real, a: Real, b: Real) -> Parameters:
        return greater(a, lo), lesser(b, hi)

    def formula(self, x: Real, a: Real, b: Real) -> Real:
        return -np.log(b - a)

    def formula_log_cdf(self, x: Real, a: Real, b: Real) -> Real:
        return np.log(x - a) - np.log(b - a)

    def formula_log_sf(self, x: Real, a: Real, b: Real) -> Real:
        return np.log(b - x) - np.log(b - a)

    def _log_density(self, x: Real, a: Real, b: Real) -> Real:
        return np.where(a < b, self.formula(x, a, b) + np.zeros_like(x), -math.inf)

    def _quantile(self, level: Level, a: Real, b: Real) -> Real:
        return np.where(level.is_low, a + level.lower * (b - a), b - level.upper * (b - a))

    def _sample(self, rng: np.random.Generator, size: Size, a: Real, b: Real) -> Real:
        return a + (b - a) * rng.random(size)

    def _mean(self, a: Real, b: Real) -> Real:
        return a / 2 + b / 2

    def _variance(self, a: Real, b: Real) -> Real:
        return np.square(b - a) / 12

    def _central_moments(self, k: int, a: Real, b: Real) -> list[Real]:
        return pearson(k, self._variance(a, b), 0.0, -0.5)

    def _entropy(self, a: Real, b: Real) -> Real:
        return np.log(b - a)

    def canonical(self, a: Real, b: Real) -> Law:
        return ("beta", (1.0, 1.0)) if everywhere((a == 0) & (b == 1)) else (self.name, (a, b))

    def affine(self, scale: float, shift: float, a: Real, b: Real) -> Law:
        ends = sorted((scale * a + shift, scale * b + shift))
        if abs(ends[1] - ends[0] - abs(scale) * (b - a)) > 1e-12 * abs(scale) * (b - a):
            raise Declined("the shift would round away the width of the uniform")
        return law("uniform", *ends)

    @quietly
    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        """Y lies below X's range, or within it, where P(X > y) is linear."""
        if other != "uniform" or p[0] == p[1] or other_p[0] == other_p[1]:
            return super().log_probability_greater(p, other, other_p)
        (a, b), (lo, hi) = p, self.restrict(*p, *other_p)
        within = -math.inf
        if lo < hi:
            log_beaten = np.log(((b - lo) + (b - hi)) / 2 / (b - a))
            within = np.log((hi - lo) / (other_p[1] - other_p[0])) + log_beaten
        return plain(np.logaddexp(self.log_cdf(a, *other_p), within))

    @quietly
    def kl(self, p: Parameters, q: Parameters) -> float:
        if p[0] < q[0] or p[1] > q[1]:
            return math.inf
        return plain(log_ratio(*floats((q[1] - q[0], p[1] - p[0]))))

    def conjugate_rules(self) -> list[Rule]:
        return [_WidthRule(self, 1, "pareto")]


class _WidthRule(Rule):
    """A Pareto prior on θ in uniform(a, a + scale · θ)."""

    def _reduce(self, rows: Rows, power: float) -> Message:
        if power != 1 or not (
            everywhere(rows.shift == rows.params[0]) and smallest(rows.scale) > 0
        ):
            raise self._not_conjugate()
        reach = (rows.data - rows.shift) / rows.scale
        for row in np.flatnonzero(~((reach >= 0) & (reach < math.inf)))[:1]:
            raise impossible("uniform", rows.data[row])
        if rows.groups is None:
            bound: Real = float(reach.max(initial=0.0))
        else:
            bound = np.zeros(rows.n_groups)
            np.maximum.at(bound, rows.groups, reach)
        return ParetoMessage(rows.total(1.0), bound, rows.total(-np.log(rows.scale)))


FAMILY = Uniform()
