"""Normal equations with a large diagonal block: many effects, perhaps crossed with some hundreds.

Eliminating the diagonal takes Σᵢ bᵢ·bᵢᵀ / dᵢ from the dense corner, where each border row bᵢ has few
entries. Effects with equally many rows share their pivot dᵢ at all values of the scales, so their
products are summed once, and a factorisation does not grow with the number of effects or of rows.
The interface is that of `NormalEquations`, for residuals without random coefficients.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from provsql_py.errors import Declined
from provsql_py.model.variables import Positions, distinct_columns
from provsql_py.reduction.gaussian_rows import Group
from provsql_py.reduction.normal_equations import Factors, outweigh_rounding
from provsql_py.reduction.sparse_cholesky import Pattern
from provsql_py.runtime import poll, polling

_MOST_PRODUCTS = 50_000_000
_NUMBERS_PER_STEP = 500_000


class _Products(NamedTuple):
    """Of the borders of two groups: on some cells of the corner, by effect and by class of pivot."""

    first: int
    second: int
    cells: Positions
    by_effect: list[Any]  # sparse matrices, each with the next few effects
    by_class: np.ndarray  # what is added to the lower triangle, times the weights over the pivot


class CrossedEquations:
    """`slots` are the variables' places, the diagonal ones first. They are taken from `centre`."""

    def __init__(
        self, groups: Sequence[Group], slots: Positions, sparse_size: int, size: int
    ) -> None:
        self._groups, self._slots = groups, slots
        self.sparse_size, self.dense_size = sparse_size, size - sparse_size + 1
        self.pattern = Pattern(np.arange(sparse_size), np.empty((2, 0), np.int64))
        self.owners, self.origin, self.log_volume = np.arange(len(groups)), np.zeros(1), 0.0
        self.entries = sparse_size // 4 + self.dense_size**2 // 64
        self._read(np.zeros(size))

    def _read(self, centre: np.ndarray) -> None:
        self._centre, count, side = centre, self.sparse_size, self.dense_size
        if len(self._groups) * (count + side * side) > _MOST_PRODUCTS:
            raise Declined("a Gaussian block has too many scales for its size")
        self._diagonals = np.zeros((len(self._groups), count + side))
        corners = np.zeros((len(self._groups), side, side))
        self._borders: dict[int, Any] = {}
        for number, group in enumerate(self._groups):
            border = sparse.csr_array((count, side))
            for design in self._designs(group):
                self._diagonals[number] += np.bincount(design.indices, design.data**2, count + side)
                products = design.T.tocsr() @ design[:, count:]
                poll()
                corners[number] += products[count:].toarray()
                border += products[:count].sorted_indices()
            if border.nnz:
                self._borders[number] = border
        self._pivots, self._classes = distinct_columns(self._diagonals[:, :count])
        pairs = list(combinations_with_replacement(self._borders, 2))
        lengths = {number: np.diff(border.indptr) * 1.0 for number, border in self._borders.items()}
        products = sum(lengths[first] @ lengths[second] for first, second in pairs)
        if max(products, self._pivots.shape[1] * side * side) > _MOST_PRODUCTS:
            raise Declined("the effects of a Gaussian block meet too many other variables")
        self._products = [self._multiply(*pair) for pair in pairs]
        # The largest products are laid out as whole corners, for one matrix product with those.
        self._products.sort(key=lambda each: -len(each.cells))
        self._table = np.zeros((len(corners) + self._pivots.shape[1] * bool(pairs), side * side))
        self._table[: len(corners)] = corners.reshape(len(corners), -1)
        for largest in self._products[:1]:
            for row, own in polling(
                zip(self._table[len(corners) :], largest.by_class, strict=True)
            ):
                row[largest.cells] = own
            self._products[0] = largest._replace(by_class=np.empty(0))
        self.work = 4 * count + self._table.size // 8 + side**3 // 100

    def _designs(self, group: Group) -> Iterator[Any]:
        """Some rows at a time. The last column is the residual at the centre."""
        size, terms = len(self._centre), len(group.residual) + 1
        step = max(1, _NUMBERS_PER_STEP // terms)
        for start in polling(range(0, group.rows, step)):
            rows = slice(start, min(start + step, group.rows))
            values = np.zeros((rows.stop - start, terms))
            places = np.full(values.shape, size, np.int32)
            for term, (column, _, positions) in enumerate(group.residual):
                values[:, term] = np.broadcast_to(column, group.rows)[rows]
                if positions is not None:
                    places[:, term] = self._slots[np.broadcast_to(positions, group.rows)[rows]]
                    values[:, -1] += values[:, term] * self._centre[places[:, term]]
            starts = np.arange(0, values.size + 1, terms, dtype=np.int32)
            design = sparse.csr_array(
                (values.ravel(), places.ravel(), starts), shape=(len(values), size + 1)
            )
            design.sum_duplicates()
            yield design

    def _multiply(self, first: int, second: int) -> _Products:
        """bᵢ·bᵢᵀ is symmetric, so each product is moved below the diagonal."""
        left, right, side = self._borders[first], self._borders[second], self.dense_size
        loads = np.cumsum(np.diff(left.indptr) * np.diff(right.indptr).astype(np.int64))
        cuts = np.flatnonzero(np.diff(loads // _NUMBERS_PER_STEP)) + 1
        blocks, used = [], np.zeros(side * side, bool)
        for start, stop in polling(zip([0, *cuts], [*cuts, len(loads)], strict=True)):
            one, other = left[start:stop].tocoo(), right[start:stop]
            met = other[one.row].tocoo()  # for each entry on the left, the row on the right
            rows, columns, values = one.col[met.row], met.col, one.data[met.row] * met.data
            kept = rows >= columns if first == second else np.ones(len(rows), bool)
            values = np.where((rows == columns) & (first == second), values, 2 * values)[kept]
            cells = (np.maximum(rows, columns) * side + np.minimum(rows, columns))[kept]
            used[cells] = True
            starts = np.searchsorted(one.row[met.row][kept], np.arange(stop - start + 1))
            blocks.append((start, values, cells, starts.astype(np.int32)))
        numbers = (np.cumsum(used) - 1).astype(np.int32)
        by_class, by_effect = np.zeros((self._pivots.shape[1], used.sum())), []
        for start, values, cells, ends in polling(blocks):
            shape, columns = (len(ends) - 1, by_class.shape[1]), numbers[cells]
            by_effect.append(sparse.csr_array((values, columns, ends), shape=shape))
            classes = np.repeat(self._classes[start : start + shape[0]], np.diff(ends))
            np.add.at(by_class.reshape(-1), classes * shape[1] + columns, values)
        cells = np.flatnonzero(used)
        by_class *= np.where(cells % (side + 1), -0.5, -1.0)
        return _Products(first, second, cells, by_effect, by_class)

    def diagonals(self) -> np.ndarray:
        return self._diagonals

    def products(self, coefficients: np.ndarray) -> np.ndarray:
        return np.ones((len(coefficients), len(self.owners)))

    def factor(self, weights: np.ndarray, coefficients: np.ndarray) -> Factors:
        """The border is never formed: in its place the factors keep the weights.

        Only the lower triangle of a corner has a meaning.
        """
        poll()
        side, pivots = self.dense_size, weights @ self._pivots
        shares = [(weights[:, t] * weights[:, u])[:, None] / pivots for t, u, *_ in self._products]
        corner = np.hstack([weights, *shares[:1]]) @ self._table
        for own, (_, _, cells, _, by_class) in zip(shares[1:], self._products[1:], strict=True):
            corner[:, cells] += own @ by_class
        pivots = pivots.take(self._classes, axis=1)
        squares = weights @ self._diagonals[:, self.sparse_size :]
        corner = corner.reshape(-1, side, side)
        outweigh_rounding(corner, squares)
        for matrix in polling(corner):
            if linalg.lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)[1]:
                matrix[:] = np.nan
        return Factors(pivots, pivots[:, :0], weights, corner, pivots, squares)

    def _solve(self, factors: Factors, point: int, columns: np.ndarray, way: str) -> np.ndarray:
        """With the corner's factor or its transpose, whose last diagonal entry is taken as 1."""
        poll()
        corner = factors.corner[point].copy()
        corner[-1, -1] = 1.0
        return linalg.solve_triangular(corner, columns, way, lower=True, check_finite=False)

    def values(self, factors: Factors, noise: np.ndarray) -> np.ndarray:
        noise = np.column_stack([noise, np.ones(len(noise))])
        values = np.zeros((len(noise), len(self._centre)))
        effects, others = np.split(values, [self.sparse_size], axis=1)
        for point, (weights, pivots) in enumerate(zip(factors.border, factors.pivots, strict=True)):
            own = slice(None) if len(factors.corner) == 1 else slice(point, point + 1)
            dense = self._solve(factors, point, noise[own].T, "T")
            others[own] = dense[:-1].T
            for number, border in polling(self._borders.items()):
                effects[own] -= (border @ dense).T * (weights[number] / pivots)
        return values + self._centre

    def loadings(self, factors: Factors, slots: Positions) -> np.ndarray:
        loadings = np.zeros((len(factors.corner), self.dense_size, len(slots)))
        effects, others = (np.flatnonzero((slots < self.sparse_size) == is_) for is_ in (1, 0))
        loadings[:, slots[others] - self.sparse_size, others] = 1.0
        for number, border in polling(self._borders.items()):
            shares = factors.border[:, number, None] / factors.pivots[:, slots[effects]]
            loadings[:, :, effects] -= border[slots[effects]].toarray().T * shares[:, None]
        for point, own in enumerate(loadings):
            own[:] = self._solve(factors, point, own, "N")
        loadings[:, -1] += self._centre[slots]
        return loadings

    def moments(self, factors: Factors) -> tuple[np.ndarray, np.ndarray]:
        count, side, weights = len(factors.corner), self.dense_size, factors.border
        covariances = np.zeros((count, side, side))
        for corner, covariance in polling(zip(factors.corner, covariances, strict=True)):
            if side > 1:
                covariance[:-1, :-1] = linalg.lapack.dpotri(corner[:-1, :-1].T)[0].T
        spreads = np.zeros((self.sparse_size, count))
        for first, second, cells, by_effect, _ in self._products:
            entries = np.ascontiguousarray(covariances.reshape(count, -1)[:, cells].T)
            forms = np.concatenate([block @ entries for block in polling(by_effect)])
            spreads += weights[:, first] * weights[:, second] * forms
        own = (1 + spreads.T / factors.pivots) / factors.pivots
        variances = np.hstack([own, np.einsum("paa->pa", covariances)[:, :-1]])
        return self.values(factors, np.zeros((count, side - 1))), variances

    def anchored(self, factors: Factors, coefficients: np.ndarray) -> "CrossedEquations":
        """Centred at one point's means. White coordinates would fill the border."""
        if not self._centre.any():
            self._read(self.values(factors, np.zeros((1, self.dense_size - 1)))[0])
        return self
