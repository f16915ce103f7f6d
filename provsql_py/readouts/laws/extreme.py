"""The largest or the smallest of independent variables."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from provsql_py.errors import Declined
from provsql_py.readouts import effort
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.mixture import Composite
from provsql_py.readouts.laws.numbers import (
    Integrand,
    Real,
    Scaled,
    Shape,
    Tails,
    across_rows,
    all_of,
    in_all_rows,
    row_sum,
    shape_of,
    total_of,
)

_FEW = 4


class Extreme(Composite):
    """Of several laws. The largest is at most x when all are; the smallest exceeds x when all do."""

    def __init__(self, parts: Sequence[Law], largest: bool) -> None:
        super().__init__(parts)
        self.largest, self.gaps = largest, any(part.gaps for part in parts)
        self._many = len(parts) > _FEW or any(isinstance(part, ExtremeOfRows) for part in parts)
        self._pick = np.maximum if largest else np.minimum
        self.low = reduce(self._pick, (part.low for part in parts))
        self.high = reduce(self._pick, (part.high for part in parts))

    def log_tails(self, x: Real) -> Tails:
        return self._turned(all_of(self._tails(x)))

    def log_density(self, x: Real) -> Real:
        behind = [tails[0] for tails in self._tails(x)]
        whole = sum(behind)
        hazards = (part.log_density(x) - log for part, log in zip(self.parts, behind, strict=True))
        return np.where(whole == -np.inf, whole, whole + reduce(np.logaddexp, hazards))

    def bulk(self) -> tuple[Real, Real]:
        centres, spreads = zip(*(part.bulk() for part in self.parts), strict=True)
        return reduce(self._pick, centres), reduce(np.maximum, spreads)

    def moment_about(self, centre: Real, order: int) -> Real:
        if self.continuous and self._many:
            return self.moment_from_tails(centre, order)
        return super().moment_about(centre, order)

    def integrate(
        self, integrand: Integrand, shape: Shape, breaks: Sequence[Real] = ()
    ) -> list[Scaled]:
        """Sum over which part wins, a tie going to the first."""
        if self._many and (self.continuous or self.lattice):
            return super().integrate(integrand, shape, breaks)
        strict, weak = ("lt", "le") if self.largest else ("gt", "ge")

        def when_winning(winner: int, x: Real) -> list[Scaled]:
            wins = sum(
                part.compare(strict if place < winner else weak, x)[0]
                for place, part in enumerate(self.parts)
                if place != winner
            )
            return [
                Scaled(v, np.where(wins == -np.inf, wins, log + wins)) for v, log in integrand(x)
            ]

        shape, breaks = np.broadcast_shapes(shape, self.shape), [*breaks, *self.corners()]
        results = [
            part.integrate(partial(when_winning, place), shape, breaks)
            for place, part in enumerate(self.parts)
        ]
        return [total_of(own) for own in zip(*results, strict=True)]

    def _tails(self, x: Real) -> Iterator[Tails]:
        for part in self.parts:
            effort.spend(np.size(x) / 4)
            yield self._turned(part.log_tails(x))

    def _turned(self, tails: Tails) -> Tails:
        return tails if self.largest else tails[::-1]


class ExtremeOfRows(Law):
    """Of the independent rows of one batch of laws."""

    _NUMBERS_PER_STEP = 2**18

    def __init__(self, row: Law, rows: int, largest: bool) -> None:
        self.row, self.rows, self._step = row, rows, 1 if largest else -1
        self._pick = np.maximum if largest else np.minimum
        self.low, self.high = across_rows(self._pick, row.low), across_rows(self._pick, row.high)
        self.shape = (*row.shape[:-1], 1)
        for trait in ("continuous", "discrete", "lattice", "jumps", "dimensions"):
            setattr(self, trait, getattr(row, trait))

    def log_tails(self, x: Real) -> Tails:
        if shape_of(x)[-1] > 1:
            raise Declined("the extreme of some rows is compared row by row")
        numbers = math.prod(np.broadcast_shapes(np.shape(x), self.row.shape))
        if numbers > self._NUMBERS_PER_STEP and len(self.shape) == 1 and np.size(x) > 1:
            pieces = np.array_split(
                np.reshape(x, (-1, 1)), min(np.size(x), 2 * numbers // self._NUMBERS_PER_STEP)
            )
            lower, upper = map(np.concatenate, zip(*map(self.log_tails, pieces), strict=True))
            return lower.reshape(np.shape(x)), upper.reshape(np.shape(x))
        effort.spend(numbers / 4)
        return in_all_rows(self.row.log_tails(x)[:: self._step], self.rows)[:: self._step]

    def log_density(self, x: Real) -> Real:
        effort.spend(math.prod(np.broadcast_shapes(np.shape(x), self.row.shape)))
        behind = self.row.log_tails(x)[:: self._step][0]
        whole = row_sum(behind, self.rows)
        hazard = np.log(row_sum(np.exp(self.row.log_density(x) - behind), self.rows))
        return np.where(whole == -np.inf, whole, whole + hazard)

    def bulk(self) -> tuple[Real, Real]:
        centre, spread = self.row.bulk()
        return across_rows(self._pick, centre + self._step * spread), across_rows(
            np.maximum, spread
        )

    def corners(self) -> list[Real]:
        return self.row.corners() if self.row.shape[-1] == 1 else super().corners()

    def atoms(self, complete: bool = False) -> Real:
        return super().atoms(complete) if self.lattice else self.row.atoms(complete)

    def moment_about(self, centre: Real, order: int) -> Real:
        if self.continuous:
            return self.moment_from_tails(centre, order)
        return super().moment_about(centre, order)
