"""Tails of discrete families that have no special function for them."""

import math

import numpy as np

from provsql_py.families._arrays import Parameters, Real
from provsql_py.families._integration import sum_integers
from provsql_py.families.base import Family
from provsql_py.runtime import poll

_TABLE_WIDTH = 4096
_TABLE_CELLS = 200_000


class Summed(Family):
    """A family on a finite range of integers, whose tails are sums of its masses."""

    discrete = True

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        valid = self.valid(*p) & np.isfinite(x)
        tails = np.full((2, *np.shape(valid)), math.nan)
        x, *columns = (np.broadcast_to(value, tails.shape[1:])[valid] for value in (x, *p))
        if all(np.ndim(value) == 0 for value in p):
            members, which = np.array([p]), np.zeros(len(x), int)
        else:
            members, which = np.unique(np.stack(columns, axis=-1), axis=0, return_inverse=True)
        if len(x):
            tails[:, valid] = self._tails_of_members(x, members, which.ravel())
        return tails[0], tails[1]

    def _tails_of_members(self, x: np.ndarray, members: np.ndarray, which: np.ndarray) -> Real:
        lo, hi = np.broadcast_arrays(*self.support(*members.T))
        width = (hi - lo).max() + 1
        tails = np.empty((2, len(x)))
        batch = int(_TABLE_CELLS // width) if width <= _TABLE_WIDTH else 1
        for first in range(0, len(members), batch):
            poll()
            rows = np.flatnonzero((which >= first) & (which < first + batch))
            if width > _TABLE_WIDTH:
                tails[:, rows] = self._long_tails(x[rows], tuple(members[first]))
                continue
            points = lo[first : first + batch, None] + np.arange(width)
            masses = self.log_density(points, *members[first : first + batch].T[..., None])
            places = (x[rows] - lo[which[rows]]).astype(int)
            tails[:, rows] = _accumulate(masses, -math.inf, -math.inf)[
                :, which[rows] - first, places
            ]
        return tails

    def _long_tails(self, x: np.ndarray, p: Parameters) -> np.ndarray:
        """Tails of one member: a table across each run of nearby points, and a sum on each side."""
        lo, hi = self.support(*p)
        order = np.argsort(x)
        ordered = x[order]
        breaks = (np.diff(ordered) > _TABLE_WIDTH) | (np.diff(ordered // _TABLE_CELLS) > 0)
        tails = np.empty((2, len(x)))
        for run in np.split(order, np.flatnonzero(breaks) + 1):
            poll()
            first, last = x[run[0]], x[run[-1]]
            masses = self.log_density(np.arange(first, last + 1), *p)
            table = _accumulate(
                masses, self._log_sum(lo, first - 1, p), self._log_sum(last + 1, hi, p)
            )
            tails[:, run] = table[:, (x[run] - first).astype(int)]
        return tails

    def _log_sum(self, lo: float, hi: float, p: Parameters) -> float:
        if lo > hi:
            return -math.inf
        centre = np.clip(self._mean(*p), lo, hi)
        unit = self._log_density(np.array([lo, np.rint(centre), hi]), *p).max()
        total = sum_integers(lambda x: np.exp(self._log_density(x, *p) - unit), lo, hi, centre)
        return unit + np.log(total)


def _accumulate(log_masses: np.ndarray, log_before: float, log_after: float) -> np.ndarray:
    """Both log tails at each point of the last axis, given the mass on either side of it."""
    lower = np.logaddexp(log_before, np.logaddexp.accumulate(log_masses, axis=-1))
    upper = np.full(log_masses.shape, -math.inf)
    upper[..., -2::-1] = np.logaddexp.accumulate(log_masses[..., :0:-1], axis=-1)
    return np.stack([lower, np.logaddexp(log_after, upper)])
