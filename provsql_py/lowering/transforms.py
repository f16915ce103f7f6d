"""How variables take their values from coordinates that range over all numbers."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from provsql_py import families, tape
from provsql_py.circuit import gates, laws
from provsql_py.errors import Declined
from provsql_py.lowering import densities
from provsql_py.lowering.joint import Factor, Prior, reach
from provsql_py.lowering.tracing import Tracing
from provsql_py.tape import Tracer

# Where a draw is about to round to an end of its range, and a second point farther out.
_NEAR_ZERO, _NEAR_ONE, _NEAR_INFINITY = (1e-280, 1e-290), (2.0**-36, 2.0**-46), (1e280, 1e290)


class Transform:
    """A prior's variables as a function of their coordinates, and of the traced `inputs`."""

    def __init__(self, prior: Prior, tracing: Tracing) -> None:
        self.prior = prior
        self.tracing = tracing

    @property
    def inputs(self) -> Sequence[Any]:
        return ()

    def forward(self, coordinates: Any) -> Any:
        """The traced values."""
        return coordinates

    def log_density(self, coordinates: Any) -> Any:
        """The log prior of the coordinates, once every variable has its value."""
        return self.tracing.total(self.prior.factor)

    def inverse(self, values: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        """The coordinates of values (points, rows), given the inputs at those points."""
        return values

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], law: list[Any], inputs: list[Any]
    ) -> np.ndarray:
        """Coordinates that follow the prior, whose parameters at each point are `law`."""
        return self.inverse(self.prior.family.sample(rng, shape, *law), *inputs)


class Tabulated(Transform):
    """A categorical variable, whose coordinate is the rank of its outcome."""

    def __init__(self, prior: Prior, tracing: Tracing) -> None:
        super().__init__(prior, tracing)
        outcomes = tracing.values(prior.parameters[1:2])[0]
        if type(outcomes) is list:
            raise Declined("the outcomes of a categorical variable are random")
        self._outcomes = np.unique(outcomes)

    def forward(self, coordinates: Any) -> Any:
        if (np.diff(self._outcomes) == 1).all():
            return coordinates + self._outcomes[0]
        return tape.apply(self._outcome, [coordinates], coordinates.size)

    def _outcome(self, ranks: np.ndarray) -> np.ndarray:
        inside = (ranks >= 0) & (ranks < len(self._outcomes))
        return np.where(inside, self._outcomes[np.where(inside, ranks, 0).astype(int)], np.nan)

    def inverse(self, values: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), np.nan, np.searchsorted(self._outcomes, values))


class Standardised(Transform):
    """The non-centred form: value = location + scale · coordinate, or its exponential."""

    def __init__(self, prior: Prior, tracing: Tracing) -> None:
        super().__init__(prior, tracing)
        self._is_log = prior.family.name == "lognormal"
        self._family = families.get("normal") if self._is_log else prior.family

    @property
    def _parameters(self) -> list[Any]:
        return self.tracing.values(self.prior.parameters)

    @property
    def inputs(self) -> Sequence[Any]:
        return self._parameters[-2:]

    @staticmethod
    def suits(prior: Prior, tracing: Tracing) -> bool:
        """Whether the scale is random, and all that the law depends on has its value."""
        return bool(
            (prior.family.location_scale or prior.family.name == "lognormal")
            and prior.parameters[-1].flags & gates.RANDOM
            and not prior.restricted
            and tracing.has(reach(prior.parameters)).all()
        )

    def forward(self, coordinates: Any) -> Any:
        value = self.inputs[0] + self.inputs[1] * coordinates
        return np.exp(value) if self._is_log else value

    def log_density(self, coordinates: Any) -> Any:
        log = self._family.formula(coordinates, *self._parameters[:-2], 0.0, 1.0)
        return tape.total(log) + tape.guard(densities.in_domain(self._family, self._parameters))

    def inverse(self, values: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        return ((np.log(values) if self._is_log else values) - inputs[0]) / inputs[1]

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], law: list[Any], inputs: list[Any]
    ) -> np.ndarray:
        return self._family.sample(rng, shape, *law[:-2], 0.0, 1.0)


class Bounded(Transform):
    """The coordinate is the log of the distance from one bound, or the log odds between two."""

    def __init__(self, prior: Prior, tracing: Tracing, low: Any, high: Any) -> None:
        super().__init__(prior, tracing)
        self._ends = low, high
        self._below, self._above = (type(end) is Tracer or np.isfinite(end) for end in self._ends)
        self._low = tape.where(self._below, low, 0.0)
        self._high = tape.where(self._above, high, 1.0)

    @property
    def inputs(self) -> Sequence[Any]:
        return self._ends

    def _by_kind(self, between: Any, over: Any, under: Any, free: Any) -> Any:
        """Each argument is a function of nothing, called only if some row is of that kind."""
        result = None
        for below, above, function in (
            (True, True, between),
            (True, False, over),
            (False, True, under),
            (False, False, free),
        ):
            rows = np.equal(self._below, below) & np.equal(self._above, above)
            if rows.any():
                result = function() if result is None else np.where(rows, function(), result)
        return result

    def forward(self, coordinates: Any) -> Any:
        low, high = self._low, self._high
        return self._by_kind(
            lambda: low + (high - low) * tape.expit(coordinates),
            lambda: low + np.exp(coordinates),
            lambda: high - np.exp(coordinates),
            lambda: coordinates,
        )

    def log_density(self, coordinates: Any) -> Any:
        rows = np.zeros(coordinates.size)
        log_slope = self._by_kind(
            lambda: np.log(self._high - self._low) - _log_odds_loss(coordinates),
            lambda: coordinates,
            lambda: coordinates,
            lambda: rows,
        )
        family = self.prior.family
        x, *parameters = self.tracing.values(self.prior.log.args)
        try:
            log = densities.formula(family, x, parameters)
        except Declined:
            return super().log_density(coordinates) + tape.total(log_slope)
        return tape.total(log + log_slope) + tape.guard(densities.in_domain(family, parameters))

    def inverse(self, values: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        low, high = inputs
        return self._by_kind(
            lambda: np.log(values - low) - np.log(high - values),
            lambda: np.log(values - low),
            lambda: np.log(high - values),
            lambda: values,
        )

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, int], law: list[Any], inputs: list[Any]
    ) -> np.ndarray:
        """Draws that round to an end are redrawn in the coordinate, whose tail is exponential."""
        family, (low, high) = self.prior.family, inputs
        if self.prior.restricted:
            family = families.get(families.TRUNCATED + _whole(family).name)
            law = [*law[: len(family.parameters) - 2], low, high]
        values = family.sample(rng, shape, *law)
        coordinates = self.inverse(values, low, high)
        ends = (
            (np.array(_NEAR_ZERO), (low == 0) & (values < _NEAR_ZERO[0])),
            (1 - np.array(_NEAR_ONE), (high == 1) & (low == 0) & (values > 1 - _NEAR_ONE[0])),
            (np.array(_NEAR_INFINITY), (low == 0) & (values > _NEAR_INFINITY[0])),
        )
        for probes, beyond in ends:
            if beyond.any():
                near, far = (self.inverse(np.full(shape, x), low, high) for x in probes)
                heights = [
                    family.log_density(x, *law) + np.log(x * abs(1 - x / high)) for x in probes
                ]
                steps = rng.standard_exponential(shape) / (heights[0] - heights[1])
                coordinates = np.where(beyond, near + steps * (far - near), coordinates)
        return coordinates


def _whole(family: families.Family) -> families.Family:
    return families.get(family.name.removeprefix(families.TRUNCATED))


def _log_odds_loss(coordinates: Any) -> Any:
    return tape.softplus(coordinates) + tape.softplus(-coordinates)


def log_mass(prior: Prior, tracing: Tracing) -> Any:
    """The log probability that a prior gives to the range which the evidence leaves."""
    interval = laws.log_interval(prior.family, prior.low, prior.high, prior.parameters)
    return tracing.total(Factor(interval, gates.UNIT, prior.factor.rows))


def transform(prior: Prior, tracing: Tracing, *, standardise: bool, fixed_range: bool) -> Transform:
    """The transform of a prior. With `fixed_range`, its parameters need have no values yet."""
    family = prior.family
    if family.discrete:
        return (Tabulated if _whole(family).name == "categorical" else Transform)(prior, tracing)
    if standardise:
        return Standardised(prior, tracing)
    if fixed_range:
        parameters = [
            np.nan if gate.flags & gates.RANDOM else tracing.values([gate])[0]
            for gate in prior.parameters
        ]
    else:
        parameters = tracing.values(prior.parameters)
    low, high = family.support(*parameters)
    if prior.restricted:
        least, greatest = tracing.values([prior.low, prior.high])
        low = least if _is(low, -inf) else low if _is(least, -inf) else np.maximum(low, least)
        high = (
            greatest
            if _is(high, inf)
            else high
            if _is(greatest, inf)
            else np.minimum(high, greatest)
        )
    if _is(low, -inf) and _is(high, inf):
        return Transform(prior, tracing)
    return Bounded(prior, tracing, low, high)


def _is(value: Any, number: float) -> bool:
    return isinstance(value, float) and value == number
