"""A gate at a posterior's points, as a formula in what differs from one row of a query to the next.

That is an array of numbers: the row's literals, which are called holes here; for each variable of
a group, which of the group's members it is; and 1.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import ARITHMETIC
from provsql_py.circuit.walking import outermost_leaves, rewrite
from provsql_py.errors import Declined
from provsql_py.fits.points import MOST_NUMBERS, Points
from provsql_py.fits.products import Coefficients, Product, products_of

LINKS = ("sigmoid", "normal_cdf", "exp")
_CANCELLED = 1e-8


class Shape(NamedTuple):
    """Leaves stand for the holes and the members, and each has its place among a row's numbers."""

    holes: Mapping[Gate, int]
    #: With the leaf that holds all of the group.
    members: Mapping[Gate, tuple[int, Gate]]
    #: The identity of the row's new variable.
    fresh: str | None

    def variables(self, roots: Sequence[Gate]) -> list[Gate]:
        """A member's group stands in its place."""
        found = [leaf for leaf in outermost_leaves(roots) if leaf not in self.holes]
        return [self.members[leaf][1] if leaf in self.members else leaf for leaf in found]

    def widened(self, factor: Gate) -> tuple[Gate, int | None]:
        """A factor with a row for each member of its group, and the place of the row's number."""
        own = [leaf for leaf in outermost_leaves([factor]) if leaf in self.members]
        if not own:
            return factor, None
        if len(own) > 1:
            raise Declined("a factor holds members of two groups")
        place, group = self.members[own[0]]
        return rewrite([factor], lambda old, new: group if old is own[0] else new)[0], place


class Values:
    """A gate that the points determine. One without variables gives a number, not an array."""

    def __init__(self, gate: Gate, shape: Shape, points: Points) -> None:
        products = products_of(gate, shape.holes, LINKS)
        self._links = []
        for product in products:
            if product.linked:
                inner = _Sum.of(products_of(product.factor.args[0], shape.holes), shape, points)
                scale = Coefficients([product]) if product.holes else None
                self._links.append((product.factor.op, inner, scale))
        plain = [product for product in products if not product.linked]
        self._plain = _Sum.of(plain, shape, points) if plain else None

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        total = self._plain(numbers) if self._plain else None
        for op, inner, scale in self._links:
            values = np.asarray(inner(numbers))
            if op == "sigmoid":  # in place, which halves the time
                np.exp(np.negative(values, out=values), out=values)
                np.reciprocal(np.add(values, 1, out=values), out=values)
            else:
                values = ARITHMETIC[op](values)
            values = values * scale(numbers) if scale else values
            total = values if total is None else total + values
        assert total is not None
        return total


class _Sum:
    """`matrix` has a row for each product, which is zero where one of the `groups` stands in."""

    def __init__(
        self,
        products: Sequence[Product[int]],
        matrix: np.ndarray,
        groups: Sequence[tuple[int, int, np.ndarray]] = (),
    ) -> None:
        self.coefficients, self._matrix, self._groups = Coefficients(products), matrix, groups
        self.points = matrix.shape[-1]

    @classmethod
    def of(cls, products: Sequence[Product[int]], shape: Shape, points: Points) -> "_Sum":
        if all(product.factor.op == "value" for product in products):
            return cls(products, np.array([product.factor.data for product in products]))
        matrix, groups = np.zeros((len(products), len(points.weights))), []
        for number, product in enumerate(products):
            factor, place = shape.widened(product.factor)
            if place is None:
                matrix[number] = points.values(factor)[0]
            else:
                groups.append((number, place, points.values(factor)))
        points.size += matrix.nbytes
        return cls(products, matrix, groups)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        coefficients = self.coefficients(numbers)
        total = coefficients.dot(self._matrix)
        for number, place, values in self._groups:
            total += coefficients[number] * values[int(numbers[place])]
        return total


class NormalValues:
    """A sum that is normal at each point.

    The factors that all rows share have joint loadings. A group's factor has its covariance with
    each other one from the variance of their sum, since only marginal laws are cheap for all members.
    """

    def __init__(self, gate: Gate, shape: Shape, points: Points, *, spread: bool) -> None:
        products = products_of(gate, shape.holes)
        factors, places = zip(*(shape.widened(each.factor) for each in products), strict=True)
        shared = [
            f if place is None else gates.NOUGHT for f, place in zip(factors, places, strict=True)
        ]
        means, self._loadings = points.joint_normal(shared)
        grouped = [number for number, place in enumerate(places) if place is not None]
        self._places = [places[number] for number in grouped]
        rows = {factors[number].rows for number in grouped}
        tables = len(grouped) * (1 + spread * len(factors))
        if max(rows, default=0) * tables * means.shape[1] > MOST_NUMBERS or (
            spread and len(rows) > 1
        ):
            raise Declined("the groups are too many")
        laws = {
            n: points.marginal_normal(factors[n])
            for n in (range(len(factors)) if grouped and spread else grouped)
        }
        groups = [(number, places[number], laws[number][0].copy()) for number in grouped]
        self.means = _Sum(products, means, groups)
        points.size += sum(group[2].nbytes for group in groups)
        if grouped and spread:
            others = [n for n in range(len(factors)) if n not in grouped and laws[n][1].any()]
            pairs = [(n, n) for n in grouped]
            pairs += [(n, m) for n in grouped for m in [*others, *grouped[: grouped.index(n)]]]
            found = [_covariances(factors, laws, *pair, points) for pair in pairs]
            self._pairs, self._covariances = np.array(pairs).T, np.stack(found, axis=1)
            points.size += self._covariances.nbytes

    def variances(self, numbers: np.ndarray) -> np.ndarray:
        coefficients = self.means.coefficients(numbers)
        noises = coefficients.dot(self._loadings).reshape(-1, self.means.points)
        variances = np.einsum("np,np->p", noises, noises)
        if not self._places:
            return variances
        member, *others = numbers[self._places].tolist()
        if others.count(member) < len(others):
            raise Declined("the covariance of two different members is not kept")
        first, second = coefficients[self._pairs]
        total = variances + (first * second).dot(self._covariances[int(member)])
        if not (total > _CANCELLED * variances).all():
            raise Declined("the terms cancel")
        return total


def _covariances(
    factors: Sequence[Gate],
    laws: Mapping[int, tuple[np.ndarray, np.ndarray]],
    first: int,
    second: int,
    points: Points,
) -> np.ndarray:
    """A variance, or twice a covariance: 2·Cov(X, Y) = (Var(X + rY) − Var X − r²·Var Y) / r."""
    own, other = laws[first][1], laws[second][1]
    if first == second or not (own.any() and other.any()):
        return own * (first == second)
    ratio = float(np.sqrt((own @ points.weights).mean() / (other @ points.weights).mean()))
    both = make("add", factors[first], make("mul", factors[second], gates.value(ratio)))
    return (points.marginal_normal(both)[1] - own - ratio**2 * other) / ratio


class Member:
    """A positive multiple of one variable that has a family of its own at each point."""

    def __init__(self, gate: Gate, shape: Shape, points: Points) -> None:
        product, *others = products_of(gate, shape.holes)
        factor, self._place = shape.widened(product.factor)
        self.family, self._parameters = points.law(factor)
        if others or (product.holes and self.family.name != "gamma"):
            raise Declined("the expression is no multiple of a gamma variable")
        self._scale = Coefficients([product])

    def __call__(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The parameters."""
        row, scale = 0 if self._place is None else int(numbers[self._place]), self._scale(numbers)
        if not scale > 0:
            raise Declined("the multiple is not positive")
        *parameters, last = (values[row] for values in self._parameters)
        return [*parameters, last / scale]
