"""A readout of a row as a formula in its numbers: see `shapes`.

A formula declines a row that needs more care than it takes.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import ARITHMETIC, MIRRORED, NUMBER, ORDERINGS
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.fits.points import Points
from provsql_py.fits.products import Coefficients, Product, products_of
from provsql_py.fits.row_laws import RowLaw
from provsql_py.fits.shapes import LINKS, Shape
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question
from provsql_py.inference.solution import Draws, Solution
from provsql_py.model.maps import INVERSES
from provsql_py.readouts import answers, moments

Formula = Callable[..., Any]

_MOST_COVARYING = 32
_CANCELLED = 1e-6
_LIGHT_TAILED = ("normal", "logistic", "laplace")


class Formulas:
    """Makes formulas for one posterior."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self._points: dict[tuple[Solution | None, bool], Points] = {}
        self._size = 0

    @property
    def size(self) -> int:
        """Roughly the bytes that the formulas hold."""
        return self._size + sum(points.size for points in self._points.values())

    def mean(self, root: Gate, shape: Shape) -> Formula:
        if root.op in ORDERINGS:
            return self._probability(root, shape)
        known, leaf = self._apart(laws.coin_of(root) or root, shape)
        with suppress(Declined):
            if leaf:
                known, leaf = _sum(known, _mean_given_parameters(leaf, shape)), None
            products = _shared_products(known, shape)
            coefficients = Coefficients(products)
            means = np.array([answers.mean(self._ask(each.factor)) for each in products])
            return lambda numbers: float(coefficients(numbers).dot(means))
        return partial(self._law(known, leaf, shape, spread=bool(leaf)).moment, variance=False)

    def variance(self, root: Gate, shape: Shape) -> Formula:
        known, leaf = self._apart(root, shape)
        with suppress(Declined):
            return self._quadratic_form(_sum(known, leaf and _standardised(leaf, shape)), shape)
        return partial(self._law(known, leaf, shape).moment, variance=True)

    def quantiles(self, root: Gate, shape: Shape) -> Formula:
        """The formula also takes the levels."""
        links, law = self._ranked(root, shape)

        def formula(numbers: np.ndarray, levels: Sequence[float]) -> list[float]:
            found = law.quantiles(numbers, levels)
            for link in reversed(links):
                found = ARITHMETIC[link](found).tolist()
            return found

        return formula

    def cdf(self, root: Gate, shape: Shape, op: str = "le") -> Formula:
        """The formula also takes the threshold."""
        links, law = self._ranked(root, shape)

        def formula(numbers: np.ndarray, threshold: float) -> float:
            for link in links:
                threshold = float(ARITHMETIC[INVERSES[link]](threshold))
            if not math.isfinite(threshold):
                raise Declined("the threshold is outside the range")
            return law.probability(numbers, op, threshold)

        return formula

    def _probability(self, event: Gate, shape: Shape) -> Formula:
        op, (left, right) = event.op, event.args
        if left in shape.holes:
            op, left, right = MIRRORED[op], right, left
        if (place := shape.holes.get(right)) is None:
            return partial(self.cdf(make("sub", left, right), shape, op), threshold=0.0)
        formula = self.cdf(left, shape, op)
        return lambda numbers: formula(numbers, numbers.item(place))

    def _ranked(self, root: Gate, shape: Shape) -> tuple[list[str], RowLaw]:
        """The rising functions around a root, outermost first, and the law of what is inside."""
        links = []
        while root.op in LINKS:
            links.append(root.op)
            root = root.args[0]
        if root.op == "rv" and root.data.name == "lognormal" and root.identity == shape.fresh:
            links.append("exp")
            root = gates.leaf(families.get("normal"), root.args, root.identity)
        known, leaf = self._apart(root, shape)
        if links and leaf and leaf.data.discrete:
            raise Declined("rounding could move a count across the threshold")
        law = self._law(known, leaf, shape)
        if law.is_determined and not law.points.are_draws:  # nodes do not resolve a step
            if not law.points.are_nodes or len(shape.variables([root])) < 2:
                raise Declined("the ordinary way is exact")
            law = self._law(known, leaf, shape, drawn=True)
        return links, law

    def _apart(self, root: Gate, shape: Shape) -> tuple[Any, Gate | None]:
        """The root as a sum of what the posterior knows and the new leaf. Either may be None."""
        summands = list(root.args) if root.op == "add" else [root]
        leaf = next(
            (each for each in summands if each.op == "rv" and each.identity == shape.fresh), None
        )
        if leaf:
            summands.remove(leaf)
        parts = [*summands, *(leaf.args if leaf else ())]
        variables = shape.variables(parts)
        if not variables or not all(
            each.rows or self._posterior.mentions(each.identity) for each in variables
        ):
            raise Declined("the expression is not about the posterior's variables alone")
        if any(part.kind != NUMBER or part.flags & gates.PLATE for part in parts):
            raise Declined("the expression is not a number, or holds an aggregate")
        return _sum(*summands), leaf

    def _law(
        self,
        known: Any,
        leaf: Gate | None,
        shape: Shape,
        *,
        drawn: bool = False,
        spread: bool = True,
    ) -> RowLaw:
        parts = [*([known] if known else ()), *(leaf.args if leaf else ())]
        question = Question(shape.variables(parts), self._posterior, jointly=False)
        if len(question.sampled) > 1:
            raise Declined("the expression spans several sampled parts")
        solution = next(iter(question.sampled), None)
        if (solution, drawn) not in self._points:
            draws = solution.points() if solution else Draws(1, {})
            if drawn or (solution and not draws.quadrature):
                draws = question.points("a formula needs draws")
            self._points[solution, drawn] = Points(self._posterior, solution, draws)
        return RowLaw(known, leaf, shape, self._points[solution, drawn], spread=spread)

    def _ask(self, *targets: Gate) -> Question:
        return Question(targets, self._posterior)

    def _quadratic_form(self, root: Gate, shape: Shape) -> Formula:
        products = [product for product in _shared_products(root, shape) if product.factor.flags]
        if not 0 < len(products) <= _MOST_COVARYING:
            raise Declined("the variance is no small quadratic form in the numbers")
        coefficients, covariances = Coefficients(products), np.empty((len(products),) * 2)
        for first, second in combinations_with_replacement(range(len(products)), 2):
            question = self._ask(products[first].factor, products[second].factor)
            covariance = moments.covariance(question, scaled=False)
            covariances[first, second] = covariances[second, first] = covariance
        self._size += covariances.nbytes

        def formula(numbers: np.ndarray) -> float:
            own = coefficients(numbers)
            variance = float(own @ covariances @ own)
            if not variance > _CANCELLED * (own**2 @ covariances.diagonal()):
                raise Declined("the terms cancel")
            return variance

        return formula


def _sum(*summands: Gate | None) -> Any:
    present = [summand for summand in summands if summand]
    return make("add", *present) if present else None


def _shared_products(root: Gate, shape: Shape) -> list[Product[int]]:
    """Those whose factors have moments that the ordinary way finds once for all rows."""
    if shape.members:
        raise Declined("a factor differs from row to row")
    return products_of(root, shape.holes)


def _standardised(leaf: Gate, shape: Shape) -> Gate:
    """A leaf as its location plus its scale times noise that has no holes."""
    if leaf.data.name not in _LIGHT_TAILED:
        raise Declined(f"the variance of this {leaf.data.name} is no quadratic form")
    noise = gates.leaf(leaf.data, (gates.NOUGHT, gates.UNIT), "#noise")
    return make("add", _mean_given_parameters(leaf, shape), make("mul", leaf.args[1], noise))


def _mean_given_parameters(leaf: Gate, shape: Shape) -> Gate:
    """Where those cannot leave their domains."""
    name, (first, *others) = leaf.data.name, leaf.args
    if name in _LIGHT_TAILED:
        if others[0] in shape.holes or {*shape.holes, *shape.members}.isdisjoint(walk(others)):
            return first
    elif (name == "poisson" and first.op == "exp") or (
        name == "bernoulli" and first.op in LINKS[:2]
    ):
        return first
    elif name == "binomial" and first in shape.holes and others[0].op in LINKS[:2]:
        return make("mul", first, *others)
    raise Declined(f"the mean of this {name} is no sum of products")
