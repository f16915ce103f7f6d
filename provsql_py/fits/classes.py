"""The rows of a plate, sorted into classes that agree in some gates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.model.fingerprints import fingerprints
from provsql_py.runtime import poll


class Classes(NamedTuple):
    """`order` lists the rows class by class."""

    order: np.ndarray
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def firsts(self) -> np.ndarray:
        """A row of each class."""
        return self.order[self.starts]


def classes_of(keys: Sequence[Gate], rows: int) -> Classes:
    """Classes are numbered by their first rows, so that no result depends on identities."""
    if not (keys := [key for key in keys if key.rows]):
        return Classes(np.arange(rows), np.array([rows]))
    hashes = fingerprints([gates.intern("vector", tuple(keys))])
    poll()
    order = np.argsort(hashes)
    poll()
    starts = np.append(0, np.flatnonzero(np.diff(hashes[order])) + 1)
    firsts = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=rows))
    poll()
    firsts, order = np.divmod(np.sort(firsts * rows + order), rows)
    poll()
    return Classes(order, np.diff(np.flatnonzero(np.diff(firsts, prepend=-1, append=rows))))
