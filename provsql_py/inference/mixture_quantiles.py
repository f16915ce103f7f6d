"""Quantiles of many mixtures of one continuous family at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families import Family, special
from provsql_py.inference.solution import Array
from provsql_py.runtime import poll

_NUMBERS_PER_BATCH = 60_000
_MOST_STEPS = 200
_CLOSE = 2e-3  # in normal scores, from where one more step of Newton's method is exact enough


def mixture_quantiles(
    family: Family,
    parameters: Sequence[Array],
    weights: Array,
    mean: Array,
    deviation: Array,
    levels: Array,
) -> Array:
    """(levels, rows), from parameters (components, rows) and each mixture's mean and deviation."""
    _, firsts, which = np.unique(mean + 1j * deviation, return_index=True, return_inverse=True)
    rows, scores = np.tile(firsts, len(levels)), np.repeat(special.ndtri(levels), len(firsts))
    columns = [np.ascontiguousarray(parameter.T) for parameter in parameters]
    found, step = np.empty(len(rows)), max(1, _NUMBERS_PER_BATCH // len(weights))
    for start in range(0, len(rows), step):
        batch = slice(start, start + step)
        own = rows[batch]
        members = [column[own] for column in columns]
        found[batch] = _solve(family, members, weights, mean[own], deviation[own], scores[batch])
    return found.reshape(len(levels), -1)[:, which]


def _solve(
    family: Family, members: list[Array], weights: Array, mean: Array, spread: Array, scores: Array
) -> Array:
    """Newton's method on the normal score of the distribution function, kept within a bracket.

    Cantelli's inequality gives the first bracket.
    """
    odds = np.sqrt(special.ndtr(scores) / special.ndtr(-scores))
    least, greatest = family.support(*[np.nan] * len(members))
    low, high = (
        np.fmax(mean - 1.1 * spread / odds, least),
        np.fmin(mean + 1.1 * spread * odds, greatest),
    )
    x, active = mean + spread * scores, np.arange(len(mean))
    x = np.where(x > low, np.where(x < high, x, (mean + high) / 2), (mean + low) / 2)
    for _ in range(_MOST_STEPS):
        poll()
        here = x[active]
        chances, densities = _tail_and_density(family, here[:, None], members)
        reached = special.ndtri(np.minimum(chances @ weights, 1.0))
        gaps = scores[active] - reached
        low[active], high[active] = np.where(gaps > 0, (here, high[active]), (low[active], here))
        moved = here + gaps * np.exp(-reached * reached / 2) / np.sqrt(2 * np.pi) / (
            densities @ weights
        )
        inside = (moved >= low[active]) & (moved <= high[active])
        x[active] = np.where(inside, moved, (low[active] + high[active]) / 2)
        going = ~(inside & (np.abs(gaps) < _CLOSE))
        if not going.any():
            return x
        if not going.all():
            active, members = active[going], [member[going] for member in members]
    raise Declined("the search for a quantile did not settle")


def _tail_and_density(family: Family, x: Array, members: list[Array]) -> tuple[Any, Any]:
    """The families' own tails keep digits that are not needed here, at several times the cost."""
    if family.name == "normal":
        z = (x - members[0]) / members[1]
        return special.ndtr(z), np.exp(-0.5 * z * z) / (np.sqrt(2 * np.pi) * members[1])
    density = np.exp(family.formula(x, *members))
    if family.name == "beta":
        return special.betainc(*members, x), density
    return np.exp(family.log_cdf(x, *members)), density
