"""Marginal likelihoods, and the comparison of models by them and by cross-validation."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from provsql_py.comparison import marginals
from provsql_py.comparison.marginals import Evidence
from provsql_py.errors import InvalidArgument, LimitExceeded, OutOfRange
from provsql_py.pg import arguments, settings
from provsql_py.pg.values import load_evidence

MOST_PROPOSAL_DRAWS = 10_000_000
Row = tuple[Any, ...]


def _evidence(text: str | None, argument: str = "ev") -> Evidence:
    return Evidence(load_evidence(text, argument), settings.current())


def _exponential(logarithm: float, what: str, instead: str) -> float:
    if not math.log(sys.float_info.min) <= logarithm < math.log(sys.float_info.max):
        raise OutOfRange(
            f"the {what}, exp({logarithm:.6g}), does not fit in a double", hint=f"Use {instead}."
        )
    return math.exp(logarithm)


def log_evidence(text: str | None) -> float:
    return marginals.log_evidence(_evidence(text))


def evidence(text: str | None) -> float:
    return _exponential(log_evidence(text), "marginal likelihood", "log_evidence")


def log_bayes_factor(first: str | None, second: str | None) -> float:
    above, below = marginals.comparable([_evidence(first, "a"), _evidence(second, "b")])
    return above.log_evidence - below.log_evidence


def bayes_factor(first: str | None, second: str | None) -> float:
    return _exponential(log_bayes_factor(first, second), "Bayes factor", "log_bayes_factor")


def compare_models(names: Sequence[str], texts: Sequence[str]) -> list[Row]:
    arguments.entries(names, "names")
    arguments.entries(texts, "evs")
    arguments.same_length(names=names, evs=texts)
    found = marginals.comparable([_evidence(text, "evs") for text in texts])
    rows = zip(names, found, marginals.probabilities(found), strict=True)
    return [(name, *marginal, probability) for name, marginal, probability in rows]


def bridge_sampling(
    text: str | None,
    draws: int | None,
    iterations: int | None,
    tolerance: float | None,
    proposal: str | None,
) -> Row:
    from provsql_py.comparison import checking, refining
    from provsql_py.comparison.proposals import PROPOSALS

    if draws is not None and draws < 1:
        raise InvalidArgument(f"the argument n_proposal must be 1 or more, got {draws}")
    if draws is not None and draws > MOST_PROPOSAL_DRAWS:
        raise LimitExceeded(f"the argument n_proposal is over the limit of {MOST_PROPOSAL_DRAWS:,}")
    if iterations is None or iterations < 1:
        raise InvalidArgument("the argument max_iter must be 1 or more")
    if tolerance is None or not 0 < tolerance < math.inf:
        raise InvalidArgument("the argument tolerance must be positive and finite")
    if proposal not in (None, *PROPOSALS):
        raise InvalidArgument(f"the argument proposal must be one of {', '.join(PROPOSALS)}")
    options = refining.Options(draws, iterations, tolerance, proposal)
    return checking.by_bridge(_evidence(text), options)[:4]


def check_evidence(text: str | None) -> Row:
    from provsql_py.comparison import checking

    return checking.check(_evidence(text))


def loo(text: str | None) -> Row:
    from provsql_py.comparison import leave_one_out

    return leave_one_out.summarise(leave_one_out.pointwise(_evidence(text)))


def loo_pointwise(text: str | None) -> list[Row]:
    from provsql_py.comparison import leave_one_out
    from provsql_py.pg.explanation import described

    return [
        (*described(piece.source, row), *numbers)
        for piece in leave_one_out.pointwise(_evidence(text))
        for row, numbers in enumerate(zip(*(c.tolist() for c in piece[1:4]), strict=True))
    ]
