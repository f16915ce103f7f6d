"""The registry of conjugate rules, keyed by (likelihood family, parameter slot, prior family).

A rule reduces observed rows, whose slot holds scale · θ^power + shift, to a message about θ.
Each family declares its own rules, mostly as one of the three kinds here.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from provsql_py import families
from provsql_py.errors import Declined, ImpossibleEvidence, InvalidArgument, OutOfRange
from provsql_py.families._arrays import Real, choose, everywhere, plain, quietly
from provsql_py.families._domains import show
from provsql_py.families._messages import (
    BetaMessage,
    DirichletMessage,
    GammaMessage,
    Message,
    NormalMessage,
    ParetoMessage,
    share,
    times_log,
)
from provsql_py.families._rows import Rows, smallest
from provsql_py.families._saddlepoint import LARGE
from provsql_py.families.base import Family

__all__ = ["MESSAGES", "Message", "Rule", "rule"]

MESSAGES: dict[str, Any] = {
    "normal": NormalMessage,
    "gamma": GammaMessage,
    "inverse_gamma": GammaMessage,
    "beta": BetaMessage,
    "pareto": ParetoMessage,
    "dirichlet": DirichletMessage,
}

# From the data and the parameters, three numbers per row; each kind of rule says which.
Statistics = Callable[..., tuple[Real, Real, Real]]


@cache  # bounded, since unknown keys raise
def rule(likelihood: str, slot: int, prior: str) -> "Rule":
    """The rule for a prior, named by its canonical family, on one parameter of a likelihood."""
    family = families.get(likelihood)
    for candidate in family.conjugate_rules():
        if (candidate.slot, candidate.prior) == (slot, prior):
            return candidate
    raise Declined(
        f"{prior} is not conjugate to the {family.parameters[slot].name} of {likelihood}"
    )


class Rule:
    """How observations of `family` bear on a θ in its parameter `slot` with this `prior`."""

    def __init__(self, family: Family, slot: int, prior: str) -> None:
        self.family = family
        self.slot = slot
        self.prior = prior

    @quietly
    def message(
        self,
        data: np.ndarray,
        weights: Real,
        params: Sequence[Real],
        scale: Real,
        shift: Real,
        power: float,
        groups: np.ndarray | None = None,
        n_groups: int = 1,
        *,
        censored: bool = False,
    ) -> Any:
        """The likelihood of rows that say X = datum, or X > datum if `censored`; one per group."""
        rows = Rows(self.family, data, weights, params, scale, shift, groups, n_groups)
        return (self._reduce_survival if censored else self._reduce)(rows, power)

    def _reduce(self, rows: Rows, power: float) -> Message:
        raise NotImplementedError

    def _reduce_survival(self, rows: Rows, power: float) -> Message:
        raise Declined(f"a censored {self.family.name} is not conjugate to {self.prior}")

    def _not_conjugate(self) -> Declined:
        slot = self.family.parameters[self.slot].name
        return Declined(
            f"the {slot} of {self.family.name} is no conjugate function of its {self.prior} prior"
        )

    def _log_densities(self, rows: Rows, value: Real) -> Real:
        """Each row's log density when the slot holds `value`."""
        params = list(rows.params)
        params[self.slot] = value
        return self.family.log_density(rows.data, *params)

    def _refusal(self, rows: Rows, value: Real) -> Exception:
        """Why the rows have no finite likelihood, given a typical value of the slot."""
        log_densities = self._log_densities(rows, value)
        for row in np.flatnonzero(~np.isfinite(log_densities))[:1]:
            name, datum = self.family.name, show(rows.data[row])
            if log_densities[row] > 0:
                return InvalidArgument(f"observe: the density of {name} is infinite at {datum}")
            return impossible(name, rows.data[row])
        return OutOfRange(f"the likelihood of the {self.family.name} observations overflows")


def impossible(family: str, datum: float) -> ImpossibleEvidence:
    return ImpossibleEvidence(
        f"the evidence has probability zero: {family} is observed at {show(datum)}, "
        "a value that it cannot take"
    )


class LocationRule(Rule):
    """A normal prior on the mean of normal values.

    `statistics` gives each row's value, standard deviation and the log of any further factor.
    """

    def __init__(self, family: Family, slot: int, statistics: Statistics) -> None:
        super().__init__(family, slot, "normal")
        self.statistics = statistics

    def _reduce(self, rows: Rows, power: float) -> Message:
        if power != 1:
            raise self._not_conjugate()
        values, sigma, log_factor = self.statistics(rows.data, *rows.params)
        scale, lost = rows.scale, None
        if not everywhere(rows.shift == 0):  # keep what the subtraction rounds away
            moved = values - rows.shift
            back = moved - values
            values, lost = moved, (values - (moved - back)) - (rows.shift + back)
        sharpness = np.divide(1.0, sigma)
        pull = scale * sharpness * sharpness
        precision = rows.total(pull * scale)
        anchor = share(rows.total_product(pull, values), precision)
        residuals = values - scale * rows.per_row(anchor)
        if lost is not None:
            residuals += lost
        offset = share(rows.total_product(pull, residuals), precision)
        residuals *= sharpness
        squares = rows.total_product(residuals, residuals) - precision * offset * offset
        log_peak = rows.total(log_factor + np.log(sharpness)) - 0.5 * squares
        if not everywhere(abs(log_peak) < math.inf):
            raise self._refusal(rows, np.nan_to_num(values + rows.shift))
        return NormalMessage(precision, anchor, offset, log_peak)


class RateRule(Rule):
    """A gamma or inverse-gamma prior, where a row's likelihood is c·u^count·exp(−exposure·u).

    Here u is the slot's value raised to `exponent`, which may be a function of the parameters.
    `statistics` gives count, exposure and log c. `hazard` gives the exposure of a censored row.
    """

    def __init__(
        self,
        family: Family,
        slot: int,
        prior: str,
        statistics: Statistics,
        exponent: float | Callable[..., Real],
        hazard: Callable[..., Real] | None,
    ) -> None:
        super().__init__(family, slot, prior)
        self.statistics = statistics
        self.exponent = exponent
        self.hazard = hazard
        self._sign = 1 if prior == "gamma" else -1

    def _reduce(self, rows: Rows, power: float) -> Message:
        factor = self._factor(rows, power)
        counts, exposures, log_constants = self.statistics(rows.data, *rows.params)
        count, exposure = rows.total(counts), rows.total_product(factor, exposures)
        log_constant = rows.total(log_constants)
        if isinstance(factor, np.ndarray):
            log_constant += rows.total(times_log(counts, factor))
        elif factor != 1:
            log_constant += times_log(count, factor)
        log_peak = log_constant + GammaMessage.height(count, exposure)
        if not (everywhere(abs(log_peak) < math.inf) and smallest(exposures) >= 0):
            raise self._refusal(rows, rows.scale)
        if not everywhere(count <= LARGE * rows.total(1.0)):  # the constant has cancelled
            peak = rows.per_row(choose(exposure > 0, share(count, exposure), 1.0))
            log_peak = rows.total(
                self._log_densities(rows, rows.scale * peak ** (self._sign * power))
            )
        return GammaMessage(count, exposure, plain(log_peak))

    def _reduce_survival(self, rows: Rows, power: float) -> Message:
        if self.hazard is None:
            return super()._reduce_survival(rows, power)
        factor = self._factor(rows, power)
        if not smallest(rows.scale) > 0:
            raise self._not_conjugate()
        exposure = rows.total_product(factor, self.hazard(rows.data, *rows.params))
        if not everywhere(exposure < math.inf):
            raise impossible(self.family.name, rows.data.max())
        return GammaMessage(0.0 * exposure, exposure, 0.0 * exposure)

    def _factor(self, rows: Rows, power: float) -> Real:
        """u / θ for a gamma prior, u · θ for an inverse-gamma one."""
        exponent = self.exponent(*rows.params) if callable(self.exponent) else self.exponent
        matches = everywhere(abs(exponent * power - self._sign) < 1e-15)
        if not (matches and everywhere(rows.shift == 0) and smallest(rows.scale) >= 0):
            raise self._not_conjugate()
        return rows.scale if power == self._sign else np.power(rows.scale, exponent)


def rate_rules(
    family: Family,
    slot: int,
    statistics: Statistics,
    exponent: float | Callable[..., Real] = 1.0,
    hazard: Callable[..., Real] | None = None,
) -> list[Rule]:
    """The two `RateRule`s of a slot."""
    priors = ("gamma", "inverse_gamma")
    return [RateRule(family, slot, prior, statistics, exponent, hazard) for prior in priors]


class ChanceRule(Rule):
    """A beta prior, where a row's likelihood is c·p^successes·(1 − p)^failures.

    The slot's value p is θ or 1 − θ. `statistics` gives successes, failures and log c.
    """

    def __init__(self, family: Family, slot: int, statistics: Statistics) -> None:
        super().__init__(family, slot, "beta")
        self.statistics = statistics

    def _reduce(self, rows: Rows, power: float) -> Message:
        flipped = (rows.scale == -1) & (rows.shift == 1)
        if power != 1 or not everywhere(flipped | ((rows.scale == 1) & (rows.shift == 0))):
            raise self._not_conjugate()
        hits, misses, log_constants = self.statistics(rows.data, *rows.params)
        successes = rows.total(choose(flipped, misses, hits))
        failures = rows.total(choose(flipped, hits, misses))
        log_peak = rows.total(log_constants) + BetaMessage.height(successes, failures)
        if not everywhere(abs(log_peak) < math.inf):
            raise self._refusal(rows, 0.5)
        trials = successes + failures
        if not everywhere(trials <= LARGE * rows.total(1.0)):  # the constant has cancelled
            peaks = rows.per_row(share(failures, trials)), rows.per_row(share(successes, trials))
            log_peak = rows.total(self._log_densities(rows, choose(flipped, *peaks)))
        return BetaMessage(successes, failures, plain(log_peak))
