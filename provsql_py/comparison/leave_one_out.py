"""Leave-one-out cross-validation from one posterior: exactly where that can be had, else by draws."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import take
from provsql_py.comparison.exact_leave_one_out import AtNodes
from provsql_py.comparison.marginals import Evidence
from provsql_py.comparison.weighting import Weighting
from provsql_py.errors import Declined, InvalidArgument, LimitExceeded
from provsql_py.fits.classes import classes_of
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.model.likelihood import Term
from provsql_py.model.variables import width
from provsql_py.samplers import psis

MOST_OBSERVATIONS = 1_000_000
_NUMBERS_AT_ONCE = 2**20
_ROWS_TAKEN = 20_000  # taking rows costs a pass over the plate's identities


class Pointwise(NamedTuple):
    """An entry per row of `source`, the event that the user wrote."""

    source: Gate
    elpd: np.ndarray
    p_loo: np.ndarray
    pareto_k: np.ndarray
    reliable: np.ndarray


class Summary(NamedTuple):
    elpd_loo: float
    std_error: float
    p_loo: float
    observations: int
    pareto_k: float
    unreliable: int


def pointwise(evidence: Evidence) -> list[Pointwise]:
    """Observed and censored rows are left out in turn. Other conditions are part of the model."""
    given = {term.source for term in evidence.given.likelihood.terms} if evidence.given else set()
    rows = {part: part.model.terms for part in evidence.whole.parts}
    if any(term.counted for own in rows.values() for term in own):
        from provsql_py.fits.resuming import terms_by_part

        written = terms_by_part(evidence.whole, evidence.whole.likelihood.terms)
        rows = {part: written.get(part, own) for part, own in rows.items()}
    terms = {
        part: [
            term
            for term in own
            if term.source not in given and (term.source.op == "observe" or not term.condition)
        ]
        for part, own in rows.items()
    }
    count = sum(term.rows for own in terms.values() for term in own)
    if not count:
        raise InvalidArgument("the evidence holds no observation to leave out")
    if count > MOST_OBSERVATIONS:
        raise LimitExceeded(f"{count:,} observations are over the limit of {MOST_OBSERVATIONS:,}")
    found = [
        piece for part, own in terms.items() if own for piece in _of_part(evidence.whole, part, own)
    ]
    if unreliable := sum(np.count_nonzero(~piece.reliable) for piece in found):
        runtime.warn(
            f"Pareto k is too high for {unreliable:,} of {count:,} observations, "
            "so their leave-one-out estimates are unreliable",
            "loo_pointwise shows which. Each has much influence on the posterior.",
        )
    return found


def summarise(pieces: list[Pointwise]) -> Summary:
    elpd, p_loo, shapes, reliable = (
        np.concatenate(column) for column in list(zip(*pieces, strict=True))[1:]
    )
    return Summary(
        float(elpd.sum()),
        float(np.sqrt(len(elpd) * elpd.var())),
        float(p_loo.sum()),
        len(elpd),
        float(shapes.max()),
        int(np.count_nonzero(~reliable)),
    )


def _of_part(posterior: Posterior, part: Part, terms: list[Term]) -> Iterator[Pointwise]:
    """Rows that are alike in all but their own leaves are worked out once."""
    weighting, progress = Weighting(part), runtime.Progress("leaving out")
    ways: list[AtNodes | Weighting] = [weighting]
    with suppress(Declined):
        ways.insert(0, AtNodes(posterior, part))
    for term in terms:
        weighted = term.log if term.weight is gates.UNIT else make("mul", term.weight, term.log)
        classes = classes_of([weighted], term.rows)
        firsts, found = classes.firsts, []
        for start in range(0, len(firsts), _ROWS_TAKEN):
            progress(f"{start:,} of {len(firsts):,} rows")
            found.append(_of_rows(take([weighted], firsts[start : start + _ROWS_TAKEN])[0], ways))
        elpd, p_loo, shapes = columns = np.empty((3, term.rows))
        columns[:, classes.order] = np.repeat(np.hstack(found), classes.sizes, axis=1)
        limit = psis.reliable_k(weighting.size) if shapes.max() > -np.inf else 0.0
        yield Pointwise(term.source, elpd, p_loo, shapes, shapes <= limit)


def _of_rows(log: Gate, ways: "list[AtNodes | Weighting]") -> np.ndarray:
    """A block at a time, each by the first way that does not decline it."""
    found, start = np.empty((3, width(log))), 0
    while start < width(log):
        for way in ways:
            rows = np.arange(start, min(start + _NUMBERS_AT_ONCE // way.size + 1, width(log)))
            try:
                found[:, rows], start = way(*take([log], rows)), start + len(rows)
                break
            except Declined:
                if way is ways[-1]:
                    raise
                ways = ways[-1:]
    return found
