"""The categorical distribution."""

import math

import numpy as np

from provsql_py.errors import Declined, InvalidArgument
from provsql_py.families._arrays import (
    Level,
    Parameters,
    Real,
    everywhere,
    floats,
    is_number,
    numeric,
    plain,
    quietly,
    special,
)
from provsql_py.families._domains import FINITE, NON_NEGATIVE, Parameter, show
from provsql_py.families._messages import DirichletMessage, Message
from provsql_py.families._rows import Rows
from provsql_py.families._tables import SUM_TOLERANCE, Tabular, entry, rank
from provsql_py.families.base import Size
from provsql_py.families.conjugacy import Rule, impossible

# A level this close to a step of the distribution function, relatively, is on it.
_TIE = 1e-12


class Categorical(Tabular):
    """Outcomes may be any numbers, in any order; the probabilities of equal ones add up."""

    name = "categorical"
    label = "One of the outcomes, with the probability at the same place in probs"
    parameters = (Parameter("probs", NON_NEGATIVE, True), Parameter("outcomes", FINITE, True))
    constraint = "probs must sum to 1"
    discrete = True

    def _consistent(self, probs: Real, outcomes: Real) -> Real:
        return np.abs(probs.sum(axis=-1) - 1) <= SUM_TOLERANCE

    def _check_tables(self, probs: np.ndarray, outcomes: np.ndarray) -> None:
        if not self._consistent(probs, outcomes):
            raise InvalidArgument(f"{self.name}: {self.constraint}, got {show(probs.sum())}")

    def support(self, probs: Real, outcomes: Real) -> tuple[Real, Real]:
        possible = np.asarray(probs) > 0 if _is_table(probs) else True
        lo = np.where(possible, outcomes, math.inf).min(axis=-1)
        return plain(lo), plain(np.where(possible, outcomes, -math.inf).max(axis=-1))

    def in_support(self, x: Real, *p: Real) -> Real:
        return self.log_density(x, *p) > -math.inf

    @quietly
    def restrict(self, lo: Real, hi: Real, probs: Real, outcomes: Real) -> Parameters:
        if not (_is_table(probs) and is_number(lo) and is_number(hi)):
            raise self._no_closed_form("the gradient of its truncation")
        lo, hi, probs, outcomes = floats((lo, hi, probs, outcomes))
        kept = np.where((lo[..., None] <= outcomes) & (outcomes <= hi[..., None]), probs, 0.0)
        return kept / kept.sum(axis=-1, keepdims=True), outcomes

    def formula(self, x: Real, probs: Real, outcomes: Real) -> Real:
        """To be traced, `probs` is a sequence with an entry per outcome."""
        if is_number(x) and _is_table(probs):
            return self.log_density(x, probs, outcomes)
        if isinstance(probs, np.ndarray):
            probs = np.moveaxis(probs, -1, 0)
        pairs = zip(probs, np.moveaxis(np.asarray(outcomes), -1, 0), strict=True)
        return np.log(sum(prob * (1.0 * (x == outcome)) for prob, outcome in pairs))

    @numeric
    def log_density(self, x: Real, *p: Real) -> Real:
        probs, outcomes = _merged(*p)
        place = rank(outcomes, x, inclusive=False)
        found = (entry(outcomes, place) == x) & self.valid(*p)
        return np.log(np.where(found, entry(probs, place), 0.0))

    _log_density = log_density

    def _floor(self, x: Real) -> Real:
        return x

    def _log_tails(self, x: Real, *p: Real) -> tuple[Real, Real]:
        probs, outcomes = _merged(*p)
        count = rank(outcomes, x, inclusive=True)
        above = _running(probs[..., ::-1])[..., ::-1]
        return np.log(entry(_running(probs), count - 1)), np.log(entry(above, count))

    def _log_interval(self, lo: Real, hi: Real, *p: Real) -> Real:
        """Add up aligned blocks of 1, 2, 4, … outcomes, so that nothing is subtracted."""
        blocks, outcomes = _merged(*p)
        start, end = rank(outcomes, lo, inclusive=False), rank(outcomes, hi, inclusive=True)
        mass = 0.0
        for _ in range(outcomes.shape[-1].bit_length()):
            mass = mass + ((start < end) & (start % 2 == 1)) * entry(blocks, start)
            mass = mass + ((start < end) & (end % 2 == 1)) * entry(blocks, end - 1)
            start, end = (start + 1) // 2, end // 2
            blocks = np.add.reduceat(blocks, np.arange(0, blocks.shape[-1], 2), axis=-1)
        return np.log(mass)

    def _quantile(self, level: Level, *p: Real) -> Real:
        probs, outcomes = _merged(*p)
        lower = np.fmax(level.lower * (1 - _TIE), math.ulp(0))
        first = rank(_running(probs), lower, inclusive=False)
        passed = rank(_running(probs[..., ::-1]), level.upper * (1 + _TIE), inclusive=True)
        return entry(outcomes, np.where(level.is_low, first, probs.shape[-1] - 1 - passed))

    def _sample(self, rng: np.random.Generator, size: Size, probs: Real, outcomes: Real) -> Real:
        totals = _running(probs)
        return entry(outcomes, rank(totals, rng.random(size) * totals[..., -1], inclusive=True))

    def _mean(self, probs: Real, outcomes: Real) -> Real:
        return self._moment(1, probs, outcomes)

    def _variance(self, probs: Real, outcomes: Real) -> Real:
        return self._central_moment(2, probs, outcomes)

    def _moment(self, k: int, probs: Real, outcomes: Real) -> Real:
        return np.where(probs > 0, probs * outcomes**k, 0.0).sum(axis=-1) / probs.sum(axis=-1)

    def _central_moment(self, k: int, probs: Real, outcomes: Real) -> Real:
        for _ in range(2):  # the second pass removes the rounding of the mean
            outcomes = outcomes - self._mean(probs, outcomes)[..., None]
        return self._moment(k, probs, outcomes)

    def _entropy(self, *p: Real) -> Real:
        return special.entr(_merged(*p)[0]).sum(axis=-1)

    def kl(self, p: Parameters, q: Parameters) -> float:
        probs, outcomes = _merged(*floats(p))
        return plain(special.rel_entr(probs, np.exp(self.log_density(outcomes, *q))).sum())

    def conjugate_rules(self) -> list[Rule]:
        return [_CountRule(self, 0, "dirichlet")]


def _is_table(probs: Real) -> bool:
    """Whether these are numbers, rather than a sequence that holds tracers."""
    return isinstance(probs, np.ndarray) or all(map(is_number, probs))


def _running(probs: np.ndarray) -> np.ndarray:
    """Running sums, in extended precision so that a million terms do not drift."""
    return np.cumsum(probs, axis=-1, dtype=np.longdouble).astype(float)


def _merged(probs: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted by outcome and normalised, the first of equal outcomes taking the mass of all."""
    probs = probs / probs.sum(axis=-1, keepdims=True)
    if (outcomes[..., 1:] > outcomes[..., :-1]).all():
        return probs, outcomes
    order = np.argsort(outcomes, axis=-1)
    outcomes = np.take_along_axis(outcomes, order, axis=-1)
    probs, order = np.broadcast_arrays(probs, order)
    probs = np.take_along_axis(probs, order, axis=-1)
    fresh = np.diff(outcomes, axis=-1, prepend=-math.inf) > 0
    starts = np.flatnonzero(np.broadcast_to(fresh, probs.shape))
    merged = np.zeros(probs.shape)
    merged.flat[starts] = np.add.reduceat(probs.ravel(), starts)
    return merged, outcomes


class _CountRule(Rule):
    """A Dirichlet prior on the probabilities."""

    def _reduce(self, rows: Rows, power: float) -> Message:
        if power != 1 or not everywhere((rows.scale == 1) & (rows.shift == 0)):
            raise self._not_conjugate()
        outcomes = np.asarray(rows.params[1], float)
        order = np.argsort(outcomes, axis=-1)
        ordered = np.take_along_axis(outcomes, order, axis=-1)
        if (np.diff(ordered, axis=-1) == 0).any():
            raise Declined("a categorical with repeated outcomes is not conjugate to dirichlet")
        place = rank(ordered, rows.data, inclusive=False)
        for datum in rows.data[entry(ordered, place) != rows.data][:1]:
            raise impossible(self.family.name, datum)
        cells, length = entry(order, place), outcomes.shape[-1]
        weights = np.broadcast_to(rows.weights, cells.shape)
        if rows.groups is None:
            return DirichletMessage(1.0 * np.bincount(cells, weights, length), 0.0)
        counts = 1.0 * np.bincount(rows.groups * length + cells, weights, rows.n_groups * length)
        return DirichletMessage(counts.reshape(-1, length), np.zeros(rows.n_groups))


FAMILY = Categorical()
