"""A gate's value as a function of a few discrete variables."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.errors import Declined

MAX_TABLE = 2**22

_serial = count()


class TooLarge(Declined):
    """A table that is not worth computing in one piece."""

    def __init__(self, entries: int) -> None:
        super().__init__(
            f"a gate depends on too many discrete variables at once (over {MAX_TABLE:,} entries)"
        )
        self.entries = entries


class Axis:
    """One variable, or one for each row. `size` is the most states that any of them has."""

    __slots__ = ("per_row", "serial", "size", "variables")

    def __init__(self, variables: NDArray[np.int64], size: int) -> None:
        self.variables = variables
        self.size = size
        self.per_row = len(variables) > 1
        self.serial = next(_serial)


Scope = tuple[Axis, ...]


class GateTable(NamedTuple):
    """`values` has the axes of the scope, then one for rows (or of length 1), then a vector's.

    Scopes list their axes oldest first, so that lining tables up never transposes one.
    `private` says that some variable of the scope is reached only through this gate.
    """

    scope: Scope
    values: NDArray[Any]
    private: bool = False

    @property
    def rows(self) -> int:
        """For how many rows the values or the variables differ."""
        return max([self.values.shape[len(self.scope)], *[len(a.variables) for a in self.scope]])

    def over(self, scope: Scope) -> NDArray[Any]:
        """The values, ready to broadcast over a wider scope."""
        if scope == self.scope:
            return self.values
        shape = [axis.size if axis in self.scope else 1 for axis in scope]
        return self.values.reshape(*shape, *self.values.shape[len(self.scope) :])

    def at_rows(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        """The values of some rows."""
        axis = len(self.scope)
        return self.values.take(rows, axis) if self.values.shape[axis] > 1 else self.values


def union(tables: Iterable[GateTable]) -> Scope:
    """The scope of a gate that takes these."""
    scopes = [table.scope for table in tables if table.scope]
    return scopes[0] if len(scopes) == 1 else ordered(chain.from_iterable(scopes))


def ordered(axes: Iterable[Axis]) -> Scope:
    """Axes as a scope."""
    return tuple(sorted(set(axes), key=lambda axis: axis.serial))


def states(scope: Scope) -> int:
    """How many joint states a scope has."""
    return math.prod([axis.size for axis in scope])


def varies_by_row(scope: Scope) -> bool:
    """Whether different rows have different variables."""
    return True in [axis.per_row for axis in scope]


def require_small(scope: Scope, tables: Sequence[GateTable], each: int = 1) -> None:
    """Refuse to compute `each` numbers for every state and row, if that is too many."""
    entries = states(scope) * max(table.rows for table in tables) * each
    if entries > MAX_TABLE:
        raise TooLarge(entries)
