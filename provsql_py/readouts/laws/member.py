"""A member of a family."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from provsql_py import families
from provsql_py.errors import Declined
from provsql_py.families._arrays import floats
from provsql_py.families.base import Family
from provsql_py.readouts.laws import integration
from provsql_py.readouts.laws.base import Law, weighting
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Level,
    Real,
    Scaled,
    Shape,
    Tails,
    leading,
    level_at,
    shape_of,
)
from provsql_py.readouts.laws.table import over_values

_ROOM = 40  # standard deviations from the mean to the support's ends, in a near-normal law


class Member(Law):
    def __init__(self, family: Family, parameters: Sequence[Real]) -> None:
        self.family = family
        self.parameters = tuple(floats(tuple(parameters)))
        if not np.all(family.proper(*self.parameters)):
            raise Declined("a flat prior without both bounds is improper")
        self.low, self.high = floats(family.support(*self.parameters))
        vectors = [parameter.vector for parameter in family.parameters]
        pairs = zip(self.parameters, vectors, strict=True)
        self.shape = shape_of(*(value[..., 0] if vector else value for value, vector in pairs))
        self.discrete = family.discrete
        self.lattice = family.discrete and not any(vectors)
        self.gaps = any(vectors)
        scale = family.location_scale
        self.continuous = not (self.discrete or (scale and np.any(self.parameters[scale[1]] == 0)))
        self._first_nodes: tuple[Real, Real] | None = None

    @classmethod
    def of(cls, law: tuple[str, Sequence[Real]]) -> "Member":
        """From the result of a family's closure rule."""
        return cls(families.get(law[0]), law[1])

    @property
    def literal(self) -> bool:
        """Whether this is one law, not a batch, so that closure rules apply."""
        pairs = zip(self.parameters, self.family.parameters, strict=True)
        return all(np.ndim(value) == parameter.vector for value, parameter in pairs)

    def log_tails(self, x: Real) -> Tails:
        return self.family.log_tails(x, *self.parameters)

    def log_density(self, x: Real) -> Real:
        if self.discrete:
            return np.full(np.shape(x), -np.inf)
        return self.family.log_density(x, *self.parameters)

    def log_mass(self, x: Real) -> Real:
        return (
            self.family.log_density(x, *self.parameters) if self.discrete else super().log_mass(x)
        )

    def log_between(self, low: Real, high: Real) -> Real:
        first = low if self.continuous else np.nextafter(low, np.inf)
        return np.where(
            low < high, self.family.log_interval(first, high, *self.parameters), -np.inf
        )

    def quantile(self, level: Level) -> Real:
        return self.family.at_level(level, *self.parameters)

    def bulk(self) -> tuple[Real, Real]:
        return self._bulk

    def corners(self) -> list[Real]:
        if self.family.name == "empirical_cdf" and self.literal and len(self.parameters[0]) < 200:
            return list(self.parameters[0])
        return super().corners()

    def atoms(self, complete: bool = False) -> Real:
        return self.parameters[1] if self.discrete and not self.lattice else super().atoms(complete)

    def moment_about(self, centre: Real, order: int) -> Real:
        if order == 1:
            return self.family.mean(*self.parameters) - centre
        if np.all(centre == 0):
            return self.family.moment(order, *self.parameters)
        if np.all(centre == self.family.mean(*self.parameters)):
            return self.family.central_moment(order, *self.parameters)
        return super().moment_about(centre, order)

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        """A near-normal law is integrated against its density, which is cheaper than quantiles."""
        shape = np.broadcast_shapes(shape, self.shape)
        if self.discrete and not self.lattice:
            return over_values(self, np.unique(self.parameters[1]), integrand, shape)
        if not self._near_normal:
            return super().integrate(integrand, shape, breaks)
        mean, spread = self._near_normal

        def chart(z: Real) -> tuple[Real, Real]:
            x = mean + spread * z
            return x, self.log_density(x) + np.log(spread)

        def log_rest(reach: float) -> Real:
            lower, upper = self.log_tails(mean + spread * leading(np.array([-reach, reach]), shape))
            return np.logaddexp(lower[0], upper[1])

        places = [(place - mean) / spread for place in (*breaks, self.low, self.high)]
        return integration.over_line(weighting(integrand, chart), shape, places, log_rest)

    @cached_property
    def _near_normal(self) -> tuple[Real, Real] | None:
        family, parameters = self.family, self.parameters
        plain = self.continuous and not self.gaps and not family.name.startswith(families.TRUNCATED)
        if not plain or np.any(family.tail_index(*parameters) < np.inf):
            return None
        mean, spread = family.mean(*parameters), np.sqrt(family.variance(*parameters))
        room = np.minimum(mean - self.low, self.high - mean)
        return (mean, spread) if np.all((room > _ROOM * spread) & (spread > 0)) else None

    @cached_property
    def _bulk(self) -> tuple[Real, Real]:
        if self._near_normal:
            return self._near_normal
        if not (self.literal or self.family.name.startswith(families.TRUNCATED)):
            mean, variance = (
                self.family.mean(*self.parameters),
                self.family.variance(*self.parameters),
            )
            if np.isfinite(variance).all():
                return mean, np.sqrt(variance)
        scores = np.array([-1.0, 0.0, 1.0])
        left, middle, right = self.quantile(
            level_at(scores if self.literal else leading(scores, self.shape))
        )
        return middle, np.maximum((right - left) / 2, 0.5 * self.lattice)

    def _at_scores(self, scores: Real) -> Real:
        """A search for a quantile of a sum integrates over the same first nodes again and again."""
        if self._first_nodes and np.array_equal(self._first_nodes[0], scores):
            return self._first_nodes[1]
        values = super()._at_scores(scores)
        self._first_nodes = self._first_nodes or (scores, values)
        return values


def batched(laws: Sequence[Law]) -> list[tuple[Law, list[int]]]:
    """Literal members of one family as the rows of one batch, each batch with its members' places."""
    groups: dict[Family | int, list[int]] = {}
    for place, law in enumerate(laws):
        plain = isinstance(law, Member) and law.literal and not law.gaps
        groups.setdefault(law.family if plain else place, []).append(place)  # type: ignore[attr-defined]
    batches: list[tuple[Law, list[int]]] = []
    for family, places in groups.items():
        if isinstance(family, int) or len(places) == 1:
            batches.append((laws[places[0]], places))
        else:
            table = np.array([laws[place].parameters for place in places])  # type: ignore[attr-defined]
            batches.append((Member(family, list(table.T)), places))
    return batches
