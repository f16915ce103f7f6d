"""Families given by two arrays of equal length. Leading axes, if any, broadcast as usual."""

import numpy as np

from provsql_py.errors import InvalidArgument
from provsql_py.families._arrays import Real, floats
from provsql_py.families.base import Family

SUM_TOLERANCE = 1e-9


class Tabular(Family):
    """A family whose parameters all have a trailing axis."""

    def check(self, *p: Real) -> None:
        tables = {
            slot: np.asarray(value, float) for slot, value in enumerate(p) if value is not None
        }
        for slot, table in tables.items():
            name, domain, _ = self.parameters[slot]
            if table.ndim != 1 or not len(table):
                raise InvalidArgument(
                    f"{self.name}: {name} must be a non-empty array of one dimension"
                )
            for value in table[~domain.contains(table)][:1]:
                raise self._outside_domain(slot, value)
        if len(tables) < len(p):
            return
        if len(tables[0]) != len(tables[1]):
            names = " and ".join(parameter.name for parameter in self.parameters)
            lengths = f"{len(tables[0])} and {len(tables[1])}"
            raise InvalidArgument(f"{self.name}: {names} must have the same length, got {lengths}")
        self._check_tables(tables[0], tables[1])

    def valid(self, *p: Real) -> Real:
        return super().valid(*floats(p))

    def _check_tables(self, first: np.ndarray, second: np.ndarray) -> None:
        raise NotImplementedError


def entry(table: np.ndarray, index: Real) -> Real:
    """table[..., index], with an index per member; it is clipped to the table."""
    index = np.clip(index, 0, table.shape[-1] - 1)
    if table.ndim == 1:
        return table[index]
    return table[(*np.indices(table.shape[:-1], sparse=True), index)]


def rank(table: np.ndarray, x: Real, inclusive: bool) -> Real:
    """How many entries of each sorted table are below x, or at most x if `inclusive`."""
    if table.ndim == 1:
        return np.searchsorted(table, x, "right" if inclusive else "left")
    length = table.shape[-1]
    count = np.zeros(np.broadcast_shapes(table.shape[:-1], np.shape(x)), np.intp)
    for bit in reversed(range(length.bit_length())):
        trial = count + (1 << bit)
        last = entry(table, trial - 1)
        count = np.where((trial <= length) & (last <= x if inclusive else last < x), trial, count)
    return count
