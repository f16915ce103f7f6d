"""A row's predictive law as a formula in its numbers: at each point, a member of one family.

Each answer is the one that the ordinary readout gives, from the same nodes or the same draws. A row
that would get a warning or an error there, or a slower and more careful method, is declined.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.errors import Declined
from provsql_py.families import special
from provsql_py.fits.averaging import Averager
from provsql_py.fits.points import Points
from provsql_py.fits.shapes import Member, NormalValues, Shape, Values
from provsql_py.readouts import rare
from provsql_py.readouts.laws.averaged import LEAST_TAIL
from provsql_py.readouts.sampled import FAR_OUT, SMALL_SHARE

_NORMAL = families.get("normal")
_COUNTS = ("bernoulli", "binomial", "poisson", "negative_binomial", "geometric")
_FEWEST_BEYOND = 5
_MOST_STEPS = 20
_WINDOW = np.arange(-3.0, 4.0)[:, None]
_SCORE_ERROR, _CERTAIN = 1e-8, 1e-10

#: For a threshold and a side (above it or not): that tail at some points, and their rules.
Tail = Callable[[float, bool], tuple[np.ndarray, np.ndarray]]


def _counts(shape: np.ndarray, rate: np.ndarray) -> list[np.ndarray]:
    if rate.max() > 1e7:
        raise Declined("the negative binomial's chance rounds to 1")
    return [shape, rate / (rate + 1)]


#: For a new variable's family and that of its last parameter: its own family, and the parameters.
_COMPOUNDS: dict[tuple[str | None, str], tuple[str, Callable[..., list[np.ndarray]]]] = {
    (None, "gamma"): ("gamma", lambda *own: [*own]),
    (None, "beta"): ("beta", lambda *own: [*own]),
    ("poisson", "gamma"): ("negative_binomial", _counts),
    ("binomial", "beta"): ("beta_binomial", lambda *own: [*own]),
    ("bernoulli", "beta"): ("bernoulli", lambda wins, losses: [wins / (wins + losses)]),
}


class RowLaw:
    """Of `known` plus a new `leaf`. Either may be None. Without `spread`, only the mean is asked."""

    def __init__(
        self, known: Gate | None, leaf: Gate | None, shape: Shape, points: Points, *, spread: bool
    ) -> None:
        self.points = points
        self._family: Any = leaf.data if leaf else None
        parameters = list(leaf.args) if leaf else [known or gates.NOUGHT]
        slots = leaf.data.location_scale if leaf else (0, 1)
        if not slots and (known or (leaf and leaf.data.discrete and leaf.data.name not in _COUNTS)):
            raise Declined("the new variable has no formula")
        if known and leaf:
            parameters[slots[0]] = make("add", known, parameters[slots[0]])
        self._is_standard = bool(slots) and all(
            each in shape.holes or each.op == "value" for each in parameters[:-2]
        )
        self._normal: NormalValues | None = None
        self._member: Member | None = None
        with suppress(Declined):
            self._values = [Values(parameter, shape, points) for parameter in parameters]
            return
        with suppress(Declined):
            if self._family in (None, _NORMAL):
                self._values = [Values(scale, shape, points) for scale in parameters[1:]]
                self._normal = NormalValues(parameters[0], shape, points, spread=spread)
                self._family = _NORMAL if spread else self._family
                return
        self._values = [Values(parameter, shape, points) for parameter in parameters[:-1]]
        self._member, self._is_standard = Member(parameters[-1], shape, points), False
        pair = self._family and self._family.name, self._member.family.name
        if pair not in _COMPOUNDS:
            raise Declined("the new variable is not conjugate to its parameter")
        self._compound = _COMPOUNDS[pair][1]
        self._family = families.get(_COMPOUNDS[pair][0])

    @property
    def is_determined(self) -> bool:
        """Whether each point gives one value."""
        return self._family is None

    def _parameters(self, numbers: np.ndarray) -> list[np.ndarray]:
        found = [values(numbers) for values in self._values]
        if self._member:
            return self._compound(*found, *self._member(numbers))
        if self._is_standard and self._family and found and not found[-1].min() > 0:
            raise Declined("a scale is not positive")
        if self._normal and self._family:
            variances = self._normal.variances(numbers)
            found = [np.sqrt(variances + found[0] ** 2 if found else variances)]
        return [self._normal.means(numbers), *found] if self._normal else found

    def moment(self, numbers: np.ndarray, *, variance: bool) -> float:
        """The mean, or the variance by the law of total variance."""
        parameters, family, points = self._parameters(numbers), self._family, self.points
        terms = family.mean(*parameters) if family else parameters[0]
        terms = terms if np.shape(terms) == points.weights.shape else terms + 0 * points.weights
        if variance:
            terms = np.square(terms - points.weights.dot(terms))
            terms = terms + family.variance(*parameters) if family else terms
        if points.are_draws:
            mean = float(points.weights.dot(terms))
            if np.abs(terms).max() < FAR_OUT * abs(mean):
                return mean
            doubts = [np.abs(points.weights * terms).max() / SMALL_SHARE]
        else:
            mean, *doubts = points.rules.dot(terms).tolist()
        doubt = max(map(abs, doubts), default=0.0)
        if not (doubt < abs(mean) or doubt < points.weights.dot(np.abs(terms))):
            raise Declined("the points do not resolve this row")
        return mean

    def probability(self, numbers: np.ndarray, op: str, threshold: float) -> float:
        """Of the ordering `op` with a number."""
        points, is_above = self.points, op in ("gt", "ge")
        tail, centre, _ = self._tail(self._parameters(numbers))
        if op in ("ge", "lt") and (self.is_determined or self._family.discrete):
            threshold = math.nextafter(threshold, -math.inf)
        side = threshold > centre
        outputs, rules = tail(threshold, side)
        chance, *doubts = rules.dot(outputs).tolist()
        if chance > 0.5:  # the rarer side is the one to resolve
            outputs, rules = tail(threshold, side := not side)
            chance, *doubts = rules.dot(outputs).tolist()
        if points.are_draws:
            squares = float(rules[1].dot(np.square(outputs)))
            if not rare.accepts(points.posterior, chance * chance / squares if squares else 0.0):
                raise Declined("the event is too rare for the draws")
        elif (doubt := max(map(abs, doubts), default=0.0)) > chance:
            if side == is_above and chance < rare.SETTLED:
                rare.warn_beyond_the_nodes()
            elif side == is_above or doubt > _CERTAIN:
                raise Declined("the nodes do not resolve this row")
        return chance if side == is_above else 1 - chance

    def quantiles(self, numbers: np.ndarray, levels: Sequence[float]) -> list[float]:
        least = min(*levels, *(1 - level for level in levels))
        if self.points.are_draws:
            if least < _FEWEST_BEYOND * self.points.share:
                raise Declined("a level lies beyond most draws")
            return self._of_draws(self._draws(numbers), levels)
        if least < LEAST_TAIL:
            raise Declined("a level lies beyond the nodes")
        parameters = self._parameters(numbers)
        if len(self.points.weights) == 1 and not (self._family.discrete or self._is_standard):
            return self._family.quantile(np.array(levels), *parameters).tolist()
        tail, centre, spread = self._tail(parameters)
        search = _count_reaching if self._family.discrete else _root
        return [search(tail, level, centre, spread) for level in levels]

    def _tail(self, parameters: list[np.ndarray]) -> tuple[Tail, float, float]:
        """With a rough centre and spread."""
        family, rules, weights = self._family, self.points.rules, self.points.weights
        if family is None:
            (values,) = parameters
            return lambda x, above: (1.0 * ((values > x) == above), rules), weights.dot(values), 0.0
        if family.location_scale:
            means, variances = parameters[-2], np.square(parameters[-1])
        else:
            means, variances = family.mean(*parameters), family.variance(*parameters)
        means = means if np.shape(means) == weights.shape else means + 0 * weights
        centre = float(weights.dot(means))
        spread = math.sqrt(weights.dot(np.square(means - centre) + variances))
        varying = [place for place, values in enumerate(parameters) if values.size > 1]
        if len(varying) == 1 and not self._is_standard:
            averager = Averager(parameters[varying[0]], rules)

        def chances(x: np.ndarray | float, above: bool, own: Sequence[Any]) -> np.ndarray:
            logs = family.log_tails(x, *own)
            if np.maximum(*logs).min() == -np.inf:
                raise Declined("a parameter is outside its domain")
            return np.exp(logs[above])

        def tail(x: float, above: bool) -> tuple[np.ndarray, np.ndarray]:
            if family is _NORMAL:
                return special.ndtr((means - x if above else x - means) / parameters[1]), rules
            if self._is_standard:
                standard = [*parameters[:-2], 0.0, 1.0]
                scores = Averager((x - means) / parameters[-1], rules)
                return scores(lambda z: chances(z, above, standard))
            if len(varying) != 1:
                return chances(x, above, parameters) + 0 * weights, rules
            before, after = parameters[: varying[0]], parameters[varying[0] + 1 :]
            return averager(lambda own: chances(x, above, [*before, own, *after]))

        return tail, centre, spread

    def _draws(self, numbers: np.ndarray) -> np.ndarray:
        """Each row draws its noise from the start of one stream, as a question does."""
        parameters, family = [values(numbers) for values in self._values], self._family
        if family is None:
            return parameters[0]
        if self._member:
            raise Declined("the ordinary way draws the variable that was integrated out")
        if not self._is_standard:
            return family.sample(self.points.generator(), self.points.weights.shape, *parameters)
        inner, outer = self.points.noise(family, parameters[:-2], bool(self._normal))
        if self._normal:
            deviations = np.sqrt(self._normal.variances(numbers))
            parameters.insert(0, self._normal.means(numbers) + deviations * inner)
        if len(parameters) == 1:
            return parameters[0]
        if not parameters[-1].min() > 0:
            raise Declined("a scale is not positive")
        return parameters[-2] + parameters[-1] * outer

    def _of_draws(self, draws: np.ndarray, levels: Sequence[float]) -> list[float]:
        weights, goals = self.points.weights, np.multiply(levels, 1 - 1e-12)
        if not math.isfinite(draws.sum()):
            raise Declined("a draw is outside a domain")
        if not self.points.weighted:
            places = np.ceil(goals * len(draws)).astype(int) - 1
            return [np.partition(draws, place)[place].item() for place in places]
        order = draws.argsort()
        return draws[order[weights[order].cumsum().searchsorted(goals)]].tolist()


def _resolved(outputs: np.ndarray, rules: np.ndarray) -> float:
    chance, *doubts = rules.dot(outputs).tolist()
    if not chance > max(map(abs, doubts), default=0.0):
        raise Declined("the nodes do not resolve this row")
    return chance


def _root(tail: Tail, level: float, centre: float, spread: float) -> float:
    """The secant method on the normal score of the distribution function, which is nearly linear."""
    above, wanted = level > 0.5, float(special.ndtri(level))
    x, slope, last_gap = centre + spread * wanted, spread, 1.0
    for step in range(_MOST_STEPS):
        gap = wanted - float(special.ndtri(_resolved(*tail(x, above)))) * (1 - 2 * above)
        if step:
            slope *= last_gap / (last_gap - gap) if gap != last_gap else math.nan
        x += gap * slope
        if abs(gap * last_gap) < _SCORE_ERROR and 0 < slope < math.inf:
            return x
        last_gap = gap
    raise Declined("the search for a quantile did not settle")


def _count_reaching(tail: Tail, level: float, centre: float, spread: float) -> float:
    """The least whole number at which the distribution function reaches the level."""
    guess, above = math.floor(centre + spread * float(special.ndtri(level))), level > 0.5
    for _ in range(_MOST_STEPS):
        counts = max(guess, 3) + _WINDOW
        outputs, rules = tail(counts, above)  # type: ignore[arg-type]
        (chances,), doubts = np.split(rules.dot(outputs.T), [1])
        gaps = 1 - level - chances if above else chances - level
        if np.abs(gaps).min() < 1e-6 or np.any(np.abs(doubts) > np.maximum(chances, 1e-3)):
            break
        if gaps[-1] > 0 and (gaps[0] < 0 or counts[0] == 0):
            return counts[np.argmax(gaps > 0)].item()
        guess = counts[3].item() + (6 if gaps[-1] < 0 else -6)
    raise Declined("the nodes do not settle which count it is")
