"""The posterior mean of a gate as a formula in its literals, which are called holes here.

The mean is a sum of terms, each a product of holes and one of: a gate without holes, whose mean is
found once; or a link function of such a sum, which is averaged over the fit's points.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import ARITHMETIC
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question
from provsql_py.model.simulation import Simulation
from provsql_py.readouts import answers, moments

_MOST_TERMS = 1000
_MOST_COVARYING = 32
_CANCELLED = 1e-6
_LOCATION_SCALE = ("normal", "logistic", "laplace")
_LINKS = ("sigmoid", "normal_cdf", "exp")
# Nodes below the first share are left out, and those below the second must add next to nothing.
_DROPPED, _OUTERMOST, _NEXT_TO_NOTHING = 1e-14, 1e-11, 1e-7
# The lattice's error is about the square of what it shows at half its frequency.
_RESOLVED = 1e-3
_LARGEST_DRAW_SHARE = 0.02


class Term(NamedTuple):
    holes: tuple[int, ...]
    factor: Gate


class Formula:
    """Called with the holes' values and then 1. Declines a row that needs more care than it takes."""

    def __init__(self, root: Gate, holes: Sequence[Gate], posterior: Posterior) -> None:
        forms, holed = _forms(root, holes)
        terms = forms[root]
        self._holes = _places(terms)
        self._means = np.array(
            [0.0 if t.factor in holed else _mean(t.factor, posterior) for t in terms]
        )
        self._links = [
            (place, _Link(term.factor.op, forms[term.factor.args[0]], holed, posterior))
            for place, term in enumerate(terms)
            if term.factor in holed
        ]
        self.size = 1000 + sum(link.size for _, link in self._links)

    def __call__(self, values: np.ndarray) -> float:
        for place, link in self._links:
            self._means[place] = link(values)
        return float(_products(values, self._holes) @ self._means)


class Spread:
    """Like `Formula`, for the variance of a sum without link functions."""

    def __init__(self, root: Gate, holes: Sequence[Gate], posterior: Posterior) -> None:
        forms, holed = _forms(root, holes)
        terms = [term for term in forms[root] if term.factor.flags]
        if not 0 < len(terms) <= _MOST_COVARYING or any(term.factor in holed for term in terms):
            raise Declined("the variance is no quadratic form in the literals")
        self._holes, self._covariances = _places(terms), np.empty((len(terms),) * 2)
        for first, second in combinations_with_replacement(range(len(terms)), 2):
            question = Question([terms[first].factor, terms[second].factor], posterior)
            covariance = moments.covariance(question, scaled=False)
            self._covariances[first, second] = self._covariances[second, first] = covariance
        self.size = 1000 + self._covariances.nbytes

    def __call__(self, values: np.ndarray) -> float:
        coefficients = _products(values, self._holes)
        variance = float(coefficients @ self._covariances @ coefficients)
        if not variance > _CANCELLED * (coefficients**2 @ self._covariances.diagonal()):
            raise Declined("the terms cancel")
        return variance


class _Link:
    def __init__(self, op: str, terms: list[Term], holed: set[Gate], posterior: Posterior) -> None:
        if any(term.factor in holed for term in terms):
            raise Declined("one link function stands inside another")
        question = Question([term.factor for term in terms], posterior)
        simulation = Simulation(question.gates, question.drawn)
        if len(question.sampled) != 1 or simulation.drawn:
            raise Declined("the fit's points do not determine the argument of a link function")
        (solution,) = question.sampled
        points = solution.points()
        logs = np.zeros(points.size) if points.log_weights is None else points.log_weights
        shares = np.exp(logs - logs.max())
        shares /= shares.sum()
        kept = shares > _DROPPED
        rows = [shares]
        if points.quadrature:
            signs = 1 - 2 * (solution.lattice.indices.T % 2)  # type: ignore[attr-defined]
            rows += [
                shares * (shares < _OUTERMOST) / _NEXT_TO_NOTHING,
                *(shares * signs / _RESOLVED),
            ]
        self._weights = np.array(rows)[:, kept].copy()
        self._factors = np.hstack(simulation.run(points.size, values=points.values))[kept].T.copy()
        self._holes, self._op = _places(terms), op
        self._watch_draws = op == "exp" and not points.quadrature
        self.size = self._factors.nbytes + self._weights.nbytes

    def __call__(self, values: np.ndarray) -> float:
        arguments = _products(values, self._holes) @ self._factors
        if self._op == "sigmoid":  # in place, which halves the time
            outputs = np.exp(np.negative(arguments, out=arguments), out=arguments)
            outputs += 1
            np.reciprocal(outputs, out=outputs)
        else:
            outputs = ARITHMETIC[self._op](arguments)
        mean, *doubts = (self._weights @ outputs).tolist()
        if self._watch_draws:
            doubts.append((self._weights[0] * outputs).max() / _LARGEST_DRAW_SHARE)
        if not mean > max(map(abs, doubts), default=0.0):
            raise Declined("the points do not resolve this row")
        return mean


def _mean(gate: Gate, posterior: Posterior) -> float:
    return answers.moment(Question([gate], posterior), 1, False)


def _places(terms: list[Term]) -> np.ndarray:
    """A column of holes for each term, filled up with the place of the final 1."""
    degree = max(1, *(len(term.holes) for term in terms))
    return np.array([term.holes + (-1,) * (degree - len(term.holes)) for term in terms]).T


def _products(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    return values[places[0]] if len(places) == 1 else values[places].prod(axis=0)


def _forms(root: Gate, holes: Sequence[Gate]) -> tuple[dict[Gate, list[Term]], set[Gate]]:
    """Each gate that has a hole under it as a sum of terms, and the set of those gates."""
    forms = {hole: [Term((place,), gates.UNIT)] for place, hole in enumerate(holes)}
    holed = set(holes)
    for gate in walk([root], lambda gate: gate not in holed):
        if holed.isdisjoint(gate.args):
            forms[gate] = [Term((), gate)]
            continue
        parts = [forms[arg] for arg in gate.args]
        if gate.op in _LINKS:
            terms = [Term((), gate)]
        elif gate.op in ("add", "sub", "neg"):
            last = parts.pop()
            terms = [term for part in parts for term in part]
            terms += (
                last
                if gate.op == "add"
                else _multiplied([last, [Term((), gates.value(-1))]], holed)
            )
        elif gate.op == "mul":
            terms = _multiplied(parts, holed)
        else:
            raise Declined(f"a literal stands under {gate.op}")
        if len(terms) > _MOST_TERMS:
            raise Declined("the formula has too many terms")
        forms[gate] = terms
        holed.add(gate)
    return forms, holed


def _multiplied(parts: list[list[Term]], holed: set[Gate]) -> list[Term]:
    if np.prod([len(part) for part in parts], dtype=float) > _MOST_TERMS:
        raise Declined("the formula has too many terms")
    terms = []
    for choice in product(*parts):
        factors = [term.factor for term in choice if term.factor is not gates.UNIT]
        if len(factors) > 1 and not holed.isdisjoint(factors):
            raise Declined("a link function is multiplied by more than a literal")
        factor = make("mul", *factors) if factors else gates.UNIT
        terms.append(Term(sum((term.holes for term in choice), ()), factor))
    return terms


def standardised(leaf: Gate, holes: Sequence[Gate]) -> Gate:
    """A leaf as its location plus its scale times noise that has no holes."""
    if leaf.data.name not in _LOCATION_SCALE:
        raise Declined(f"the variance of this {leaf.data.name} is no formula")
    noise = gates.leaf(leaf.data, (gates.NOUGHT, gates.UNIT), "#noise")
    return make("add", without_noise(leaf, holes), make("mul", leaf.args[1], noise))


def without_noise(leaf: Gate, holes: Sequence[Gate]) -> Gate:
    """The mean of a leaf given its parameters, where those cannot leave their domains."""
    name, (first, *others) = leaf.data.name, leaf.args
    if name in _LOCATION_SCALE:
        if others[0] in holes or set(holes).isdisjoint(walk(others)):
            return first
    elif (name == "poisson" and first.op == "exp") or (
        name == "bernoulli" and first.op in _LINKS[:2]
    ):
        return first
    elif name == "binomial" and first in holes and others[0].op in _LINKS[:2]:
        return make("mul", first, *others)
    raise Declined(f"the mean of this {name} is no formula")
