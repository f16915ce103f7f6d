"""The rows of an evidence as players, whose worth is a moment of the target given them."""

from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined, LimitExceeded
from provsql_py.explanation import shapley
from provsql_py.explanation.games import ConjugateGame, Question, RefittingGame
from provsql_py.inference.questions import ask, bind_rows
from provsql_py.inference.solution import Request
from provsql_py.model.conditioning import lift_conditions, strip_names
from provsql_py.model.factors import Usage, flatten, without_repeats
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import split_rows, split_terms
from provsql_py.model.variables import width
from provsql_py.runtime import Settings

MOST_ROWS = 100_000
_ORDERS = 6  # the purpose of its generator


class Share(NamedTuple):
    """What row `row` of `source` added."""

    source: Gate
    row: int
    value: float
    std_error: float


def explain(target: Gate, evidence: Gate, settings: Settings, *, variance: bool) -> list[Share]:
    """Whatever either is conditioned on is part of the prior. A row given twice is one player."""
    ask([target], evidence, settings)  # for its errors and its warning
    target, evidence = bind_rows(target, evidence)
    (target,), carried = lift_conditions([target])
    (evidence,), earlier = lift_conditions([evidence])
    background = gates.make("times", earlier, carried)
    known = set(flatten(background)[0])
    factors = flatten(gates.make("times", background, evidence))[0]
    factors = without_repeats(factors, Usage(factors))
    sources = [factor.event for factor in factors if factor not in known]
    if (count := sum(map(width, sources))) > MOST_ROWS:
        raise LimitExceeded(f"{count:,} observations are over the limit of {MOST_ROWS:,}")
    (target,), events = strip_names([target]), strip_names(sources)
    numbers, players = _connected(target, events, strip_names([f.event for f in known]))
    values, errors = np.zeros(count), np.zeros(count)
    if players:
        question = Question(gates.indicator(target), background, players, variance, settings)
        generator = Request(settings).rng(_ORDERS)
        try:
            found = shapley.values(ConjugateGame(question), generator)
        except Declined:
            found = shapley.values(RefittingGame(question), generator)
        values[numbers], errors[numbers] = found
    rows = [(source, row) for source in sources for row in range(width(source))]
    return [
        Share(*row, value, error)
        for row, value, error in zip(rows, values.tolist(), errors.tolist(), strict=True)
    ]


def _connected(
    target: Gate, events: list[Gate], background: list[Gate]
) -> tuple[np.ndarray, list[Gate]]:
    """The numbers of the rows that have a path to the target, and those rows. The rest add nothing.

    Splitting a model looks only at which variables its terms share, so a term's weight is free to
    carry the numbers of its rows.
    """
    terms, start = [], 0
    for event in events:
        rows = gates.value(np.arange(start, start + event.rows) if event.rows else start)
        terms.append(Term(event, rows, width(event), event))
        start += width(event)
    own = Term(target, gates.MINUS_INFINITY, 1, target)
    terms += [own, *(Term(event, gates.INFINITY, width(event), event) for event in background)]
    (model,) = (model for model in split_terms(terms) if own in model.terms)
    if not model.latents:
        return np.empty(0, int), []
    (model,) = (part for part in split_rows(model) if own in part.terms)
    kept = [term for term in model.terms if np.isfinite(term.weight.number).all()]
    numbers = np.hstack([np.empty(0), *(term.weight.number for term in kept)])
    return numbers.astype(int), [term.source for term in kept]
