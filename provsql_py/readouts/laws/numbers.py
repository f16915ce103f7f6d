"""Arithmetic that laws share. Arrays broadcast, and their last axis runs over a plate's rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from provsql_py.families._arrays import Level, Real, log_complement, quietly, reconcile, special

__all__ = ["Level", "Real", "log_complement", "quietly", "reconcile", "special"]

Shape = tuple[int, ...]
Tails = tuple[Real, Real]  # the logs of a probability and of its complement


class Scaled(NamedTuple):
    """value · exp(log), which holds both signed numbers and probabilities that would underflow."""

    value: Real
    log: Real = 0.0

    @property
    def plain(self) -> Real:
        return self.value * np.exp(self.log)

    @property
    def logarithm(self) -> Real:
        return np.log(self.value) + self.log


Integrand = Callable[[Real], Sequence[Scaled]]


def in_logs(*logs: Real) -> list[Scaled]:
    """Integrands given by their logs."""
    return [Scaled(1.0, log) for log in logs]


def total_of(terms: Iterable[Scaled]) -> Scaled:
    """The sum. A term of weight zero counts for nothing, even where its value is NaN."""
    weighted = [Scaled(value, np.where(value == 0, -np.inf, log)) for value, log in terms]
    top = reduce(np.maximum, (term.log for term in weighted))
    top = np.where(top == -np.inf, 0.0, top)
    parts = (np.where(log == -np.inf, 0.0, value * np.exp(log - top)) for value, log in weighted)
    return Scaled(sum(parts), top)


def normalised(first: Real, second: Real) -> Tails:
    """Two log weights as complementary log probabilities."""
    whole = np.logaddexp(first, second)
    return reconcile(first - whole, second - whole)


def indicator_moment(event: Tails, order: int, central: bool) -> Real:
    """Of the number that is 1 where an event holds, and else 0."""
    holds, fails = map(np.exp, event)
    return holds * fails**order + fails * (-holds) ** order if central else holds ** (order > 0)


def all_of(events: Iterable[Tails]) -> Tails:
    """The chance that independent events all hold."""
    holds, fails = zip(*events, strict=True)
    return _unless_underflowed(sum(holds), reduce(np.logaddexp, fails))


def in_all_rows(event: Tails, rows: int) -> Tails:
    """The chance that an event holds in all of its independent rows."""
    top = across_rows(np.maximum, event[1])
    top = np.where(top == -np.inf, 0.0, top)
    union_bound = top + np.log(row_sum(np.exp(event[1] - top), rows))
    return _unless_underflowed(row_sum(event[0], rows), union_bound)


def _unless_underflowed(holds: Real, union_bound: Real) -> Tails:
    return holds, np.where(union_bound < -40, union_bound, log_complement(holds))


def across_rows(function: np.ufunc, values: Real) -> Real:
    """Reduce the axis of rows, keeping it where other axes lead."""
    axes = np.ndim(values)
    return function.reduce(values, axis=-1, keepdims=axes > 1) if axes else values


def row_sum(values: Real, rows: int) -> Real:
    """The sum over so many rows, of values that may be the same in all of them."""
    varies = np.ndim(values) and values.shape[-1] == rows
    return across_rows(np.add, values) * (1 if varies else rows)


def single(values: Real) -> Real:
    """A number in place of an array that holds only one."""
    return np.float64(np.ravel(values)[0]) if np.size(values) == 1 else values


def shape_of(*values: Real) -> Shape:
    """The shape that values broadcast to. It has an axis of rows at least."""
    return np.broadcast_shapes((1,), *map(np.shape, values))


def padded(values: Real, axes: int) -> Real:
    """An array with leading axes of length 1, up to this many axes."""
    return np.reshape(values, (1,) * (axes - np.ndim(values)) + np.shape(values))


def leading(values: Real, shape: Shape) -> Real:
    """A vector along a new axis in front of a shape."""
    return np.reshape(values, (-1,) + (1,) * len(shape))


def before(x: Real) -> Real:
    """The double below x."""
    return np.nextafter(x, -np.inf)


def level_at(score: Real) -> Level:
    """The level of a standard normal score."""
    return Level.of_logs(special.log_ndtr(score), special.log_ndtr(-score))
