"""Gram matrices of a Gaussian block, and their factors at many values of the other variables.

A block's log density is −½ Σ_g w_g ‖Σ_a c_a A_ga (x, 1)‖² over groups g of rows, where only the
weights w and coefficients c depend on other variables. So the rows are read once, for the matrices
A_gaᵀ A_gb. Variables are sparse (see `Pattern`) or dense; the constant 1 is the last dense one.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from provsql_py.model.variables import Positions
from provsql_py.reduction.sparse_cholesky import Pattern
from provsql_py.runtime import poll

EPSILON = np.finfo(float).eps
_ROWS_PER_PRODUCT = 50_000
_FEWEST_SIDE_BY_SIDE = 16


class Design(NamedTuple):
    """One matrix A: columns for the dense variables, and entries (rank, value) for sparse ones."""

    dense: np.ndarray  # (dense variables + 1, rows)
    sparse: list[tuple[Positions, np.ndarray]]


# A group's matrices, by the number of their coefficient. Coefficient 0 is the constant 1.
Rows = dict[int, Design]


class Factors(NamedTuple):
    """The factors at each of some points. They are NaN where the matrix is not positive."""

    pivots: np.ndarray
    lower: np.ndarray
    border: np.ndarray  # L⁻¹ times the entries between sparse and dense variables
    corner: np.ndarray  # the Cholesky factor of the dense variables' Schur complement
    sparse_diagonal: np.ndarray
    dense_diagonal: np.ndarray

    @property
    def roots(self) -> np.ndarray:
        """The corner's diagonal. Its last entry is the norm of the least residual."""
        return np.diagonal(self.corner, axis1=1, axis2=2)


class NormalEquations:
    """The Gram matrices in coordinates δ: x = `basis`ᵀ·(dense δ, 1), plus δ itself if x is sparse.

    `origin` is subtracted from the coefficients.
    """

    def __init__(
        self, pattern: Pattern, groups: Sequence[Rows], basis: np.ndarray, origin: np.ndarray
    ) -> None:
        self.pattern, self.groups, self.basis, self.origin = pattern, groups, basis, origin
        self.sparse_size, self.dense_size = len(pattern.order), len(basis)
        self.log_volume = 0.0  # of the change from δ to x
        pairs = [
            (number, first, second)
            for number, group in enumerate(groups)
            for first, second in combinations_with_replacement(group, 2)
        ]
        self.owners, self._first, self._second = np.array(pairs).T
        sizes = [self.sparse_size, pattern.edge_count, self.sparse_size * self.dense_size]
        self._cuts = np.cumsum([0, *sizes, self.dense_size**2]).tolist()
        self._table = np.zeros((len(pairs), self._cuts[-1]))
        for row, (number, first, second) in zip(self._table, pairs, strict=True):
            self._accumulate(row, groups[number][first], groups[number][second])
            if first != second:
                self._accumulate(row, groups[number][second], groups[number][first])
        self._squares = np.abs(self.diagonals()[:, self.sparse_size :])
        self.entries = self._cuts[-1]

    def _split(self, entries: np.ndarray) -> list[np.ndarray]:
        """The sparse diagonal, the edges, the border and the corner."""
        cuts, lead, size = self._cuts, entries.shape[:-1], self.dense_size
        return [
            entries[..., : cuts[1]],
            entries[..., cuts[1] : cuts[2]],
            entries[..., cuts[2] : cuts[3]].reshape(*lead, size, self.sparse_size),
            entries[..., cuts[3] :].reshape(*lead, size, size),
        ]

    def _accumulate(self, entries: np.ndarray, left: Design, right: Design) -> None:
        diagonal, edges, border, corner = self._split(entries)
        for start in range(0, left.dense.shape[1], _ROWS_PER_PRODUCT):
            poll()
            rows = slice(start, start + _ROWS_PER_PRODUCT)
            corner += left.dense[:, rows] @ right.dense[:, rows].T
        for ranks, values in left.sparse:
            for slot in np.flatnonzero(right.dense.any(axis=1)):
                poll()
                border[slot] += np.bincount(ranks, values * right.dense[slot], len(diagonal))
            for other_ranks, other_values in right.sparse:
                poll()
                products = values * other_values
                diagonal += np.bincount(ranks, products * (ranks == other_ranks), len(diagonal))
                if len(rows_below := np.flatnonzero((ranks < other_ranks) & (products != 0))):
                    numbers = self.pattern.edges(ranks[rows_below], other_ranks[rows_below])
                    edges += np.bincount(numbers, products[rows_below], len(edges))

    def diagonals(self) -> np.ndarray:
        """The diagonal of each Gram matrix: sparse variables, dense ones, then the constant."""
        diagonal, _, _, corner = self._split(self._table)
        return np.hstack([diagonal, np.diagonal(corner, axis1=1, axis2=2)])

    def products(self, coefficients: np.ndarray) -> np.ndarray:
        """c_a·c_b for each Gram matrix, at each point."""
        moved = coefficients - self.origin
        return moved[:, self._first] * moved[:, self._second]

    def factor(self, weights: np.ndarray, coefficients: np.ndarray) -> Factors:
        poll()
        multiples = weights[:, self.owners]
        if len(self.origin) > 1:
            multiples = multiples * self.products(coefficients)
        # The rounds of elimination pick variables, which is faster with the points side by side.
        by_variable = self.pattern.edge_count and len(weights) >= _FEWEST_SIDE_BY_SIDE
        entries = (self._table.T @ multiples.T).T if by_variable else multiples @ self._table
        pivots, lower, border, corner = self._split(entries)
        sparse_diagonal, dense_diagonal = pivots, np.abs(multiples) @ self._squares
        if self.pattern.edge_count:
            pivots = pivots * (1 + 2 * EPSILON)
            self.pattern.factor(pivots, lower)
            self.pattern.forward(lower, border)
        if self.sparse_size:
            pulls = border / pivots[:, None, :]
            if by_variable and self.dense_size <= 4:
                corner = corner - np.einsum("pav,pbv->pab", pulls, border)
            else:
                corner = corner - np.ascontiguousarray(pulls) @ np.ascontiguousarray(border).mT
        outweigh_rounding(corner, dense_diagonal)
        return Factors(pivots, lower, border, _cholesky(corner), sparse_diagonal, dense_diagonal)

    def loadings(self, factors: Factors, slots: Positions | slice = slice(None)) -> np.ndarray:
        """M at each point, with x = Mᵀ·(z, 1) + e for standard normal z and sparse noise e."""
        sheared = self.basis
        if self.sparse_size:
            sheared = np.tile(self.basis, (len(factors.corner), 1, 1))
            sheared[:, :, : self.sparse_size] -= self._pulls(factors)
        return _whitening(factors.corner) @ sheared[..., slots]

    def _pulls(self, factors: Factors) -> np.ndarray:
        pulls = factors.border / factors.pivots[:, None, :]
        self.pattern.backward(factors.lower, pulls)
        return pulls

    def values(self, factors: Factors, noise: np.ndarray) -> np.ndarray:
        """x for each row of z, without the sparse noise."""
        loadings = self.loadings(factors)
        return loadings[:, -1] + (noise[:, None, :] @ loadings[:, :-1])[:, 0]

    def moments(self, factors: Factors) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of x at each point."""
        loadings = self.loadings(factors)
        variances = dense_variances(loadings)
        own = self.pattern.inverse_diagonal(factors.pivots, factors.lower)
        variances[:, : self.sparse_size] += own
        return loadings[:, -1], variances

    def anchored(self, factors: Factors, coefficients: np.ndarray) -> "NormalEquations":
        """The same equations, in coordinates that are centred and white at one point.

        The rows are read again, so that what cancelled in the Gram matrices is recovered.
        """
        whitening = _whitening(factors.corner)[0]
        shear = -whitening @ self._pulls(factors)[0]
        basis = whitening @ self.basis
        basis[:, : self.sparse_size] += shear
        steps = coefficients[0] - self.origin
        groups = []
        for group in self.groups:
            moved = {}
            for number, (dense, sparse) in group.items():
                poll()
                pulled = (shear[:, ranks] * values for ranks, values in sparse)
                moved[number] = Design(sum(pulled, whitening @ dense), sparse)
            moved[0] = Design(
                np.sum([steps[number] * design.dense for number, design in moved.items()], axis=0),
                [(r, steps[n] * v) for n, design in moved.items() for r, v in design.sparse],
            )
            groups.append(moved)
        result = NormalEquations(self.pattern, groups, basis, np.append(0.0, coefficients[0, 1:]))
        result.log_volume = self.log_volume - float(np.log(factors.roots[0, :-1]).sum())
        return result


def dense_variances(loadings: np.ndarray) -> np.ndarray:
    """The part of each variable's variance that comes from the dense noise."""
    return np.einsum("pzv,pzv->pv", loadings[:, :-1], loadings[:, :-1])


def outweigh_rounding(corners: np.ndarray, squares: np.ndarray) -> None:
    """Add to the diagonals what keeps rounding errors from ever raising the density."""
    diagonal = np.einsum("paa->pa", corners)
    diagonal += (8 + diagonal.shape[1]) * EPSILON * squares + 1e-300


def _whitening(corners: np.ndarray) -> np.ndarray:
    """The inverses of triangular factors, with the last diagonal entry of each taken as 1."""
    count, size, _ = corners.shape
    if count < size:
        corners = corners.copy()
        corners[:, -1, -1] = 1.0
        return np.linalg.inv(corners)
    reciprocals = 1 / np.diagonal(corners, axis1=1, axis2=2)
    reciprocals[:, -1] = 1.0
    inverses = np.zeros(corners.shape)
    np.einsum("paa->pa", inverses)[:] = reciprocals
    for row in range(1, size):
        pulled = corners[:, row, None, :row] @ inverses[:, :row, :row]
        inverses[:, row, :row] = pulled[:, 0] * -reciprocals[:, row, None]
    return inverses


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """numpy refuses a whole batch for one matrix, so the batch is halved until that one is found."""
    finite = np.isfinite(matrices.sum(axis=(1, 2)))
    if finite.all():
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrices)
    factors = np.full_like(matrices, np.nan)
    pending = [np.flatnonzero(finite)]
    while pending:
        poll()
        batch = pending.pop()
        try:
            factors[batch] = np.linalg.cholesky(matrices[batch])
        except np.linalg.LinAlgError:
            pending += np.array_split(batch, 2) if len(batch) > 1 else []
    return factors
