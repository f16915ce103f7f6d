"""Small tools for code that takes floats and arrays alike."""

import math
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from provsql_py import runtime

Real = Any  # a float, an array of floats or, in a formula, a tracer
Parameters = tuple[Real, ...]
Law = tuple[str, Parameters]  # a family's name and its parameters

FEW = 64  # entries, up to which a call to numpy costs more than its arithmetic
_COST = 4  # of a special function, in the numbers by which blocks are measured
LOG_2 = math.log(2)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

quietly = np.errstate(all="ignore")  # for use as a decorator


class _LazySpecial:
    """`scipy.special`, imported on first use: it costs a new connection a quarter of a second."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        function = getattr(import_module("scipy.special"), name)
        setattr(self, name, function)
        return function


special = _LazySpecial()


def floats(values: Parameters) -> list[Real]:
    """The values as numpy floats, whose arithmetic gives inf or NaN instead of raising."""
    return [np.float64(v) if type(v) is float else np.asarray(v, float)[()] for v in values]


def plain(value: Real) -> Real:
    """A Python float in place of a numpy scalar; arrays as they are."""
    return value if isinstance(value, np.ndarray) and value.ndim else float(value)


def is_number(value: Real) -> bool:
    """Whether this is a number or an array, as opposed to a tracer."""
    return isinstance(value, (float, int, np.ndarray, np.generic))


def everywhere(condition: Real) -> bool:
    """`np.all`, several times faster on scalars."""
    return bool(condition.all() if isinstance(condition, np.ndarray) else condition)


def choose(condition: Real, chosen: Real, other: Real) -> Real:
    """`np.where`, except that a scalar condition just picks one side."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, other)
    return chosen if condition else other


def spread_to(shape: tuple[int, ...], value: Real) -> Real:
    """`np.broadcast_to`, several times faster on short arrays."""
    value = np.asarray(value)
    return value if value.shape == shape else np.full(shape, value)


def patch(values: Real, where: Real, function: Callable[..., Real], *arguments: Real) -> Real:
    """`np.where(where, function(*arguments), values)`, computing only the entries chosen."""
    if not np.count_nonzero(where):
        return values
    shape = np.broadcast(values, where, *arguments).shape
    values, where = np.full(shape, values, float), spread_to(shape, where)
    values[where] = function(*[spread_to(shape, column)[where] for column in arguments])
    return values[()]


def numeric(method: Callable[..., Real]) -> Callable[..., Real]:
    """Run a family's method on numpy floats without warnings, long arrays a block at a time.

    It returns a float or an array, or a tuple of them.
    """

    @wraps(method)
    @quietly
    def wrapper(self: Any, *arguments: Real) -> Real:
        values = floats(arguments)
        is_long = np.ndarray in map(type, values) and not self.parameters[0].vector
        if is_long and (whole := np.broadcast(*values)).size * _COST > runtime.BLOCK_NUMBERS:
            return _in_blocks(partial(method, self), whole.shape, values)
        found = method(self, *values)
        return tuple(map(plain, found)) if type(found) is tuple else plain(found)

    return wrapper


def _in_blocks(function: Callable[..., Real], shape: tuple[int, ...], values: list[Real]) -> Real:
    axis = int(np.argmax(shape)) - len(shape)
    result: list[np.ndarray] = []
    for rows in runtime.blocks(shape[axis], _COST * math.prod(shape) // shape[axis]):
        some: Any = (..., rows, *[slice(None)] * (-1 - axis))
        found = function(*(v[some] if v.ndim >= -axis and v.shape[axis] > 1 else v for v in values))
        parts = found if type(found) is tuple else (found,)
        result = result or [np.empty(shape) for _ in parts]
        for whole, part in zip(result, parts, strict=True):
            whole[some] = part
    return tuple(result) if type(found) is tuple else result[0]


def log_complement(log_probability: Real) -> Real:
    """log(1 − p) from log p, accurate at both ends."""
    return choose(
        log_probability < -LOG_2,
        np.log1p(-np.exp(log_probability)),
        np.log(-np.expm1(log_probability)),
    )


def log_ratio(top: Real, bottom: Real) -> Real:
    """log(top / bottom), accurate near 1 and where the quotient would overflow."""
    near = (top < 2 * bottom) & (bottom < 2 * top)
    return choose(near, np.log1p((top - bottom) / bottom), np.log(top) - np.log(bottom))


class Level(NamedTuple):
    """A probability level, held from both ends so that neither tail loses digits."""

    lower: Real
    upper: Real
    log_lower: Real
    log_upper: Real

    @classmethod
    def of(cls, lower: Real) -> "Level":
        return cls(lower, 1 - lower, np.log(lower), np.log1p(-lower))

    @classmethod
    def of_log(cls, log_lower: Real) -> "Level":
        return cls.of_logs(log_lower, log_complement(log_lower))

    @classmethod
    def of_logs(cls, log_lower: Real, log_upper: Real) -> "Level":
        """From both logs, of which only the smaller is trusted."""
        log_lower, log_upper = reconcile(log_lower, log_upper)
        return cls(np.exp(log_lower), np.exp(log_upper), log_lower, log_upper)

    def flipped(self) -> "Level":
        return Level(self.upper, self.lower, self.log_upper, self.log_lower)

    @property
    def logs(self) -> tuple[Real, Real]:
        return self.log_lower, self.log_upper

    @property
    def is_low(self) -> Real:
        return self.log_lower <= self.log_upper


def reconcile(log_lower: Real, log_upper: Real) -> tuple[Real, Real]:
    """Two complementary log probabilities, the larger recomputed from the smaller."""
    low = log_lower <= log_upper
    rest = np.log1p(-np.exp(np.minimum(log_lower, log_upper))) + 0.0
    return choose(low, log_lower, rest), choose(low, rest, log_upper)


def greater(first: Real, second: Real) -> Real:
    """The larger of two lower bounds, either of which may be a tracer."""
    return _tighter(first, second, np.maximum, -math.inf)


def lesser(first: Real, second: Real) -> Real:
    """The smaller of two upper bounds, either of which may be a tracer."""
    return _tighter(first, second, np.minimum, math.inf)


def _tighter(first: Real, second: Real, pick: np.ufunc, unbounded: float) -> Real:
    for bound, other in ((first, second), (second, first)):
        if isinstance(bound, float) and bound == unbounded:
            return other
    return pick(first, second)
