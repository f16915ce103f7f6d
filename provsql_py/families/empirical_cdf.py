"""A distribution function given as a table."""

import math

import numpy as np

from provsql_py.errors import InvalidArgument
from provsql_py.families._arrays import (
    Level,
    Parameters,
    Real,
    floats,
    is_number,
    plain,
    quietly,
    special,
)
from provsql_py.families._domains import FINITE, NON_NEGATIVE, Parameter
from provsql_py.families._tables import SUM_TOLERANCE, Tabular, entry, rank


class EmpiricalCdf(Tabular):
    """Linear between the points of the grid, so uniform on each segment.

    A first value above 0 is an atom on the first point, and `log_density` there is its log mass.
    """

    name = "empirical_cdf"
    label = "Piecewise-linear distribution function with the values cdf at the points grid"
    parameters = (Parameter("grid", FINITE, True), Parameter("cdf", NON_NEGATIVE, True))
    constraint = "cdf must never decrease and must end at 1"

    def _consistent(self, grid: Real, cdf: Real) -> Real:
        rising = ((np.diff(grid) >= 0) & (np.diff(cdf) >= 0)).all(axis=-1)
        return rising & (np.abs(cdf[..., -1] - 1) <= SUM_TOLERANCE)

    def _check_tables(self, grid: np.ndarray, cdf: np.ndarray) -> None:
        if len(grid) < 2 or (np.diff(grid) <= 0).any():
            raise InvalidArgument(f"{self.name}: grid must be two or more increasing points")
        if not self._consistent(grid, cdf):
            raise InvalidArgument(f"{self.name}: {self.constraint}")

    def support(self, grid: Real, cdf: Real) -> tuple[Real, Real]:
        grid, cdf = floats((grid, cdf))
        first, last = (cdf == 0).sum(axis=-1) - 1, (cdf < cdf[..., -1:]).sum(axis=-1)
        return plain(entry(grid, first)), plain(entry(grid, last))

    @quietly
    def restrict(self, lo: Real, hi: Real, *p: Real) -> Parameters:
        """Points outside the interval move onto its ends, as segments of no width or mass."""
        if not (is_number(lo) and is_number(hi)):
            raise self._no_closed_form("the gradient of its truncation")
        lo, hi, grid, cdf = floats((lo, hi, *p))
        lo, hi = lo[..., None], hi[..., None]
        points = np.clip(grid, lo, hi)
        tables = (table[..., None, :] if table.ndim > 1 else table for table in (grid, cdf))
        masses = np.exp(self.log_interval(lo, points, *tables))
        return points, masses / masses[..., -1:]

    def formula(self, x: Real, grid: Real, cdf: Real) -> Real:
        if not is_number(x):
            raise self._no_closed_form("the gradient of its density")
        return self.log_density(x, grid, cdf)

    def _log_density(self, x: Real, grid: Real, cdf: Real) -> Real:
        slopes = np.diff(cdf) / np.diff(grid)
        before, after = (entry(slopes, rank(grid, x, inclusive) - 1) for inclusive in (False, True))
        atom = (x == grid[..., 0]) & (cdf[..., 0] > 0)
        return np.log(
            np.where(atom, cdf[..., 0], np.where(after > 0, after, before)) / cdf[..., -1]
        )

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        return self._log_interval(-math.inf, x, *p), np.log(self._between(x, math.inf, *p))

    def _log_interval(self, lo: Real, hi: Real, grid: Real, cdf: Real) -> Real:
        atom = ((lo <= grid[..., 0]) & (grid[..., 0] <= hi)) * cdf[..., 0] / cdf[..., -1]
        return np.log(atom + self._between(lo, hi, grid, cdf))

    def _between(self, lo: Real, hi: Real, grid: Real, cdf: Real) -> Real:
        """The mass of the segments from lo to hi: two part segments and the whole ones between."""
        lo, hi = (np.clip(end, grid[..., 0], grid[..., -1]) for end in (lo, hi))
        slopes = np.nan_to_num(np.diff(cdf) / np.diff(grid))
        first, last = rank(grid, lo, inclusive=True), rank(grid, hi, inclusive=True) - 1
        start, end = np.minimum(entry(grid, first), hi), entry(grid, last)
        head = entry(slopes, first - 1) * (start - lo)
        rest = entry(cdf, last) - entry(cdf, first) + entry(slopes, last) * (hi - end)
        return (head + np.where(first <= last, rest, 0.0)) / cdf[..., -1]

    def _quantile(self, level: Level, grid: Real, cdf: Real) -> Real:
        total = cdf[..., -1]
        end = rank(cdf, level.lower * total, inclusive=False)
        lo, hi = entry(grid, end - 1), entry(grid, end)
        below, above = entry(cdf, end - 1), entry(cdf, end)
        run = (hi - lo) / (above - below)
        from_lo = lo + (level.lower * total - below) * run
        from_hi = hi - (level.upper * total - (total - above)) * run
        return np.where(end == 0, lo, np.where(level.is_low, from_lo, from_hi))

    def _mean(self, grid: Real, cdf: Real) -> Real:
        return self._moment(1, grid, cdf)

    def _variance(self, grid: Real, cdf: Real) -> Real:
        return self._central_moment(2, grid, cdf)

    def _moment(self, k: int, grid: Real, cdf: Real) -> Real:
        lo, hi = grid[..., :-1], grid[..., 1:]
        segments = sum(lo**j * hi ** (k - j) for j in range(k + 1)) / (k + 1)
        return (cdf[..., 0] * grid[..., 0] ** k + np.vecdot(np.diff(cdf), segments)) / cdf[..., -1]

    def _central_moment(self, k: int, grid: Real, cdf: Real) -> Real:
        for _ in range(2):  # the second pass removes the rounding of the mean
            grid = grid - self._mean(grid, cdf)[..., None]
        return self._moment(k, grid, cdf)

    def _entropy(self, grid: Real, cdf: Real) -> Real:
        masses = np.diff(cdf) / cdf[..., -1:]
        spread = -special.rel_entr(masses, np.diff(grid)).sum(axis=-1)
        return np.where(cdf[..., 0] > 0, -math.inf, spread)


FAMILY = EmpiricalCdf()
