"""Continuous draws from a lattice, by rejection from a density that is log-linear in each cell."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from provsql_py.errors import InferenceFailed
from provsql_py.inference.quadrature.lattice import Lattice
from provsql_py.runtime import poll

_STEEPEST, _FLATTEST = 12.0, 1e-6
_MOST_PROPOSALS = 100_000


class Cells:
    """Each node's cell has the node's log density, and its slopes by central differences."""

    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self._logs = lattice.logs[lattice.cells]
        self._slopes = np.column_stack([self._at_nodes(box) for box in self._rises(lattice.logs)])
        self._slopes[np.abs(self._slopes) < _FLATTEST] = _FLATTEST
        halves = self._slopes / 2
        shares = np.exp(self._logs - lattice.top) * (np.sinh(halves) / halves).prod(axis=1)
        self._shares = shares / shares.sum()

    @staticmethod
    def _rises(box: np.ndarray) -> list[np.ndarray]:
        with np.errstate(invalid="ignore"):
            return [np.gradient(box, axis=axis) for axis in range(box.ndim)]

    def _at_nodes(self, box: np.ndarray) -> np.ndarray:
        known = np.nan_to_num(box[self._lattice.cells], posinf=0.0, neginf=0.0)
        return np.clip(known, -_STEEPEST, _STEEPEST)

    @cached_property
    def _curvatures(self) -> np.ndarray:
        """(nodes, axis, axis), with no axis curving upwards by more than a little."""
        rows = [
            list(map(self._at_nodes, self._rises(box))) for box in self._rises(self._lattice.logs)
        ]
        return np.minimum(np.transpose(rows), 1.0)

    def sample(
        self, count: int, rng: np.random.Generator, *, exactly: bool
    ) -> Iterator[np.ndarray]:
        """Blocks of points. Unless `exactly`, a parabola in each cell stands in for the density."""
        lattice = self._lattice
        nodes, missing = lattice.indices, count
        while missing > 0:
            poll()
            size = min(int(1.3 * missing) + 100, _MOST_PROPOSALS)
            cells = rng.choice(len(nodes), size, p=self._shares)
            slopes = self._slopes[cells]
            offsets = np.log1p(rng.random(slopes.shape) * np.expm1(slopes)) / slopes - 0.5
            indices = nodes[cells] + offsets
            if exactly:
                excess = (
                    lattice.log_weights(indices)
                    - self._logs[cells]
                    - (slopes * offsets).sum(axis=1)
                )
            else:
                excess = np.einsum("ni,nij,nj->n", offsets, self._curvatures[cells], offsets) / 2
            if not np.isfinite(excess).any():
                raise InferenceFailed("the evidence is impossible at the nodes of its quadrature")
            bound = np.sort(excess)[-1 - size // 10_000] + 0.02
            kept = indices[excess + rng.standard_exponential(size) > bound][:missing]
            missing -= len(kept)
            yield lattice.frame.place(kept)[0]
