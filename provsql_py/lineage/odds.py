"""A probability that stays accurate near 0 and near 1."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Odds(NamedTuple):
    """The logarithms of the probability, of its complement, and of their standard error."""

    true: float
    false: float
    error: float = -math.inf

    @classmethod
    def of(cls, true: float, false: float, error: float = 0.0) -> "Odds":
        """From plain numbers. The smaller side is the more accurate."""
        if true > false:
            return cls.of(false, true, error).negated()
        return cls(log(true), math.log1p(-true), log(error))

    def negated(self) -> "Odds":
        """Those of the complement."""
        return Odds(self.false, self.true, self.error)


def log(number: float) -> float:
    """The logarithm, also of zero."""
    return math.log(number) if number > 0 else -math.inf


def log_sum(logs: Iterable[float]) -> float:
    """ln Σ exp."""
    logs = list(logs)
    largest = max(logs, default=-math.inf)
    if largest == -math.inf:
        return largest
    return largest + math.log(math.fsum(math.exp(term - largest) for term in logs))


def log_complement(logarithm: float) -> float:
    """ln(1 - exp), by the two forms of Mächler (2012)."""
    return math.log1p(-math.exp(logarithm)) if logarithm < -0.693 else log(-math.expm1(logarithm))


def all_of(parts: Sequence[Odds]) -> Odds:
    """Independent events all hold."""
    if len(parts) == 1:
        return parts[0]
    true = sum(part.true for part in parts)
    false = log_complement(true) if true < -1e-200 else log_sum(part.false for part in parts)
    if true == -math.inf:
        return Odds(true, 0.0, min(part.error for part in parts if part.true == true))
    inexact = [part for part in parts if part.error > -math.inf]
    return Odds(true, false, true + log_sum(2 * (p.error - p.true) for p in inexact) / 2)


def any_of(parts: Sequence[Odds]) -> Odds:
    """One of some independent events holds."""
    return all_of([part.negated() for part in parts]).negated()


def mixed(parts: Sequence[Odds], weights: Sequence[float]) -> Odds:
    """One of several cases, each with its probability."""
    logs = [log(weight) for weight in weights]
    true, false, error = (
        log_sum(map(sum, zip(logs, side, strict=True))) for side in zip(*parts, strict=True)
    )
    if true < false:
        return Odds(true, log_complement(true), error)
    return Odds(log_complement(false), false, error)
