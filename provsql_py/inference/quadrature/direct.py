"""Quadrature of a small model straight from its gates, which costs less than tracing them would.

The coordinates are those of `lowering`, so a stored lattice serves both. Whatever is unusual, in the
model or in the result, is left to the traced density, whose rewriting keeps more digits far out.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit import laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.operations import ARITHMETIC
from provsql_py.circuit.walking import above_leaves, is_random, outermost_leaves
from provsql_py.errors import Declined
from provsql_py.families import Family, special
from provsql_py.families._arrays import everywhere
from provsql_py.inference.solution import Array
from provsql_py.lowering.joint import Joint, flatten
from provsql_py.model.parts import Model
from provsql_py.reduction.reduced import Reduced
from provsql_py.runtime import poll
from provsql_py.samplers.target import Target

MOST_ROWS = (300, 100, 40)  # by dimension: with more, tracing pays for itself
_MOST_GATES = 60
_NUMBERS_PER_BLOCK = 12_000
_LINEAR = frozenset(("add", "sub", "neg", "mul", "div"))
_SMOOTH = _LINEAR | {"exp", "ln", "sqrt", "pow", "sigmoid", "normal_cdf", "log_add_exp"}
_SATURATED = {"sigmoid": 18.0, "normal_cdf": 5.5}  # where 1 − p has lost half of its digits
_CONCAVE_PRIORS = ("normal", "logistic")


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _unsaturated(op: str, score: Array) -> Array:
    return ARITHMETIC[op](np.minimum(score, _SATURATED[op]))


def _logistic(count: Any, trials: Any) -> Callable[[Array], Array]:
    gammaln = special.gammaln
    ways = gammaln(trials + 1) - gammaln(count + 1) - gammaln(trials - count + 1)
    return lambda odds: ways + count * odds - trials * _softplus(odds)


def _binary(outcome: Any, log_chance: Callable[[Array], Array]) -> Callable[[Array], Array]:
    sign = 2 * outcome - 1
    return lambda score: log_chance(sign * score)


def _log_linear(count: Any) -> Callable[[Array], Array]:
    log_factorial = special.gammaln(count + 1)
    return lambda log_rate: count * log_rate - np.exp(log_rate) - log_factorial


# From the datum and the literal parameters, the log density as a concave function of a link's input.
_LINKS: dict[tuple[str, str], Callable[..., Callable[[Array], Array]]] = {
    ("bernoulli", "sigmoid"): partial(_binary, log_chance=lambda odds: -_softplus(-odds)),
    ("bernoulli", "normal_cdf"): partial(_binary, log_chance=lambda z: special.log_ndtr(z)),
    ("binomial", "sigmoid"): _logistic,
    ("poisson", "exp"): _log_linear,
    ("exponential", "exp"): lambda time: lambda log_rate: log_rate - time * np.exp(log_rate),
}


class _Coordinate(NamedTuple):
    """A variable with a literal prior, over all numbers, above a bound or between two."""

    family: Family
    parameters: tuple[float, ...]
    low: float
    high: float

    def value(self, place: Array) -> Array:
        if self.high < inf:
            return self.low + (self.high - self.low) * special.expit(place)
        return place if self.low == -inf else self.low + np.exp(place)

    def place(self, value: Any) -> Any:
        if self.low == -inf:
            return value
        return np.log(value - self.low) - (np.log(self.high - value) if self.high < inf else 0.0)

    def log_density(self, place: Array, value: Array) -> Array:
        density = self.family.formula(value, *self.parameters)
        if self.high < inf:
            return density + (log(self.high - self.low) - _softplus(place) - _softplus(-place))
        return density if self.low == -inf else density + place


def _require_smooth(family: Family) -> None:
    if family.parameters[0].vector or family.name.endswith(("laplace", "hypergeometric")):
        raise Declined(f"{family.name} has no smooth formula")


@lru_cache(maxsize=16)
def _coordinate(family: Family, args: tuple[Gate, ...]) -> tuple[_Coordinate, float]:
    """With the place at which to start a search."""
    _require_smooth(family)
    parameters = tuple(map(np.float64, laws.literals(args)))
    if family.discrete or not (family.valid(*parameters) and family.proper(*parameters)):
        raise Declined("a prior is not continuous, literal and proper")
    coordinate = _Coordinate(family, parameters, *map(float, family.support(*parameters)))
    if coordinate.low == -inf and coordinate.high < inf:
        raise Declined("a prior has only an upper bound")
    centre = family.location_scale
    start = coordinate.place(parameters[centre[0]] if centre else family.mean(*parameters))
    return coordinate, start if np.isfinite(start) else 0.0


@np.errstate(all="ignore")
def _draw_prior(
    coordinates: Sequence[_Coordinate], start: Array, rng: np.random.Generator, count: int
) -> Array:
    places = np.transpose(
        [c.place(c.family.sample(rng, count, *c.parameters)) for c in coordinates]
    )
    return np.where(np.isfinite(places), places, start)


class _Unreduced(Reduced):
    """Nothing is integrated out. Few questions need the joint density."""

    def __init__(self, model: Model) -> None:
        self._model, self.recoveries = model, ()

    @cached_property
    def joint(self) -> Joint:  # type: ignore[override]
        return flatten(self._model)


class Direct(Target):
    """A model's target, and its own coordinates. Arrays are (rows, points)."""

    def __init__(self, model: Model) -> None:
        self.drawn, self._terms = model.latents, model.terms
        size, self._rows = len(self.drawn), sum(term.rows for term in model.terms)
        if size > len(MOST_ROWS) or self._rows > MOST_ROWS[size - 1] or model.index.size > size:
            raise Declined("the model is not small")
        if any(leaf.rows for leaf in self.drawn):
            raise Declined("a variable stands in a column")
        self._coordinates, starts = zip(
            *(_coordinate(g.data, g.args) for g in self.drawn), strict=True
        )
        names = [name_of(g.identity) or f"an unnamed {g.data.name} variable" for g in self.drawn]
        start = np.array(starts)
        draw = partial(_draw_prior, self._coordinates, start)
        super().__init__(size, 0.0, 0.0, draw, names=names, start=start)
        self.smooth, self.differentiable, self.walled = True, False, False
        self.reduced = _Unreduced(model)
        self._weights = [np.zeros(term.rows) + term.weight.number for term in self._terms]
        self._literals: dict[Gate, Any] = {}
        self._steps: list[tuple[Gate, Callable[..., Any], Sequence[Gate]]] = []
        self._plan([term.log for term in self._terms])
        self._chances = [gate for gate, _, _ in self._steps if gate.op in _SATURATED]
        self.hidden = -inf

    @property
    def work(self) -> int:
        return 3 * self._rows * len(self._steps) // len(self._terms) + 1

    def _plan(self, logs: list[Gate]) -> None:
        order = above_leaves(logs)
        if len(order) > _MOST_GATES:
            raise Declined("the model is not small")
        affine, concave, linear_in_normal = set(self.drawn), set(), set()
        for gate in order:
            op, random = gate.op, [arg for arg in gate.args if is_random(arg)]
            if op == "rv":
                if gate not in affine:
                    raise Declined("a variable stands in a column")
                if gate.data.name == "normal":
                    linear_in_normal.add(gate)
                continue
            for arg in gate.args:
                if arg.op == "value":
                    number: Any = arg.number
                    self._literals[arg] = number[:, None] if arg.rows else np.float64(number)
                elif arg not in random:
                    raise Declined("a row chooses its own expression")
            if op in _LINEAR:
                is_product = len(random) > 1 if op == "mul" else op == "div" and gate.args[1].flags
                if not is_product and affine.issuperset(random):
                    affine.add(gate)
                if not linear_in_normal.isdisjoint(random):
                    linear_in_normal.add(gate)
            if op in _SMOOTH:
                function = partial(_unsaturated, op) if op in _SATURATED else ARITHMETIC[op]
                self._steps.append((gate, function, gate.args))
            elif (
                op == "log_density"
                and gate.data.name in ("normal", "lognormal")
                and (gate.args[1] in linear_in_normal and gate in logs)
            ):
                raise Declined("a variable can be integrated out")
            elif self._add_law(gate, random) and random[0].args[0] in affine:
                concave.add(gate)
        if not all(map(is_random, logs)):
            raise Declined("a term is constant")
        self.concave = concave.issuperset(logs) and all(
            leaf.data.name in _CONCAVE_PRIORS for leaf in self.drawn
        )
        needed = set(logs)
        for gate, _, args in reversed(self._steps):
            if gate in needed:
                needed.update(args)
        self._steps = [step for step in self._steps if step[0] in needed]

    def _add_law(self, gate: Gate, random: list[Gate]) -> bool:
        """Add the step of a density or an interval. True if that starts from a link's input."""
        if gate.op not in ("log_density", "log_interval"):
            raise Declined(f"{gate.op} is not smooth")
        family, data = gate.data, gate.args[: 1 + (gate.op == "log_interval")]
        _require_smooth(family)
        known = [self._literals.get(arg, np.nan) for arg in gate.args]
        parameters = known[len(data) :]
        ends = family.support(*parameters)
        if any(map(is_random, data)) or not all(everywhere(end == end) for end in ends):
            raise Declined("the support depends on a variable")
        if gate.op == "log_interval":
            self._add_interval(gate, *known[:2], *ends)
            return False
        if not family.in_support(known[0], *parameters).all():
            raise Declined("a datum is outside the support")
        link = _LINKS.get((family.name, random[0].op)) if random == [gate.args[-1]] else None
        if link and everywhere(family.valid(*parameters[:-1], 0.5)):
            self._steps.append((gate, link(*known[:-1]), random[0].args))
            return True
        self._steps.append((gate, partial(_where_valid, family, family.formula), gate.args))
        return False

    def _add_interval(self, gate: Gate, low: Any, high: Any, least: Any, greatest: Any) -> None:
        """One tail of a continuous law has a formula, and any other interval the family's method."""
        family, step = gate.data, (gate.data.log_interval, gate.args)
        for cut, end, missing, tail in (
            (low, gate.args[0], high >= greatest, family.formula_log_sf),
            (high, gate.args[1], low <= least, family.formula_log_cdf),
        ):
            if not family.discrete and everywhere(missing & (least < cut) & (cut < greatest)):
                step = partial(_where_valid, family, tail), (end, *gate.args[2:])
        self._steps.append((gate, *step))

    def log_parts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A chance too close to 1 makes a wall. `hidden` is about the most seen behind one."""
        block = _NUMBERS_PER_BLOCK // self._rows
        if len(points) > 2 * block:
            poll()
            parts = [self.log_parts(part) for part in np.array_split(points, len(points) // block)]
            priors, likelihoods = zip(*parts, strict=True)
            return np.concatenate(priors), np.concatenate(likelihoods)
        known = dict(self._literals)
        prior: Any = 0.0
        total: Any = 0.0
        with np.errstate(all="ignore"):
            for leaf, coordinate, place in zip(
                self.drawn, self._coordinates, points.T.copy(), strict=True
            ):
                known[leaf] = value = coordinate.value(place)
                prior = prior + coordinate.log_density(place, value)
            for gate, function, args in self._steps:
                known[gate] = function(*[known[arg] for arg in args])
            for term, weights in zip(self._terms, self._weights, strict=True):
                logs = known[term.log]
                total = total + (weights.sum() * logs if logs.ndim == 1 else weights @ logs)
            for chance in self._chances:
                walled = np.atleast_2d(known[chance.args[0]] >= _SATURATED[chance.op]).any(axis=0)
                self.hidden = np.fmax.reduce((prior + total)[walled], initial=self.hidden)
                total[walled] = -inf
            return np.where(prior < inf, prior, -inf), np.where(total < inf, total, -inf)

    def values(self, points: Array) -> dict[Gate, Array]:
        """An array (count, 1) for each leaf."""
        with np.errstate(over="ignore"):
            own = zip(self.drawn, self._coordinates, points.T.copy(), strict=True)
            return {leaf: coordinate.value(place)[:, None] for leaf, coordinate, place in own}

    def sole_coordinate(self, gate: Gate) -> int:
        """The one coordinate on which a scalar gate depends. Declines if there is no such one."""
        found = outermost_leaves([gate])
        if len(found) != 1 or found[0] not in self.drawn:
            raise Declined("the quantity is not a function of one coordinate")
        return self.drawn.index(found[0])


def _where_valid(family: Family, formula: Callable[..., Any], x: Any, *parameters: Any) -> Any:
    logs, valid = formula(x, *parameters), family.valid(*parameters)
    return logs if valid.all() else np.where(valid, logs, -inf)
