"""Readouts of a whole evidence: its named variables, and how it was solved."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question, gather_evidence, posterior_of
from provsql_py.pg import settings
from provsql_py.pg.lineage_routing import over_rows
from provsql_py.pg.values import dump, load_evidence
from provsql_py.readouts import names

MAX_ROWS = 10_000_000
Rows = list[tuple[Any, ...]]


def posterior(evidence: str | None) -> Posterior:
    """The posterior of a SQL value, given also whatever that is conditioned on."""
    return posterior_of(gather_evidence([], load_evidence(evidence))[1], settings.current())


def check_rows(count: int, each: int = 1) -> None:
    """Refuse a number of draws, of `each` rows each, that is negative or too large."""
    if count < 0:
        raise InvalidArgument(f"the argument n must be 0 or more, got {count}")
    if count * each > MAX_ROWS:
        raise LimitExceeded(
            f"the argument n asks for {count * each:,} rows, over the limit of {MAX_ROWS:,}"
        )


def summary(evidence: str | None) -> Rows:
    from provsql_py.readouts.summary import rows

    return rows(posterior(evidence))


def variable(evidence: str | None, name: str | None) -> str | None:
    if evidence is None or name is None:
        return None
    return dump(names.find(posterior(evidence), name))


def draws(evidence: str | None, count: int | None) -> Iterable[tuple[int, str, float]]:
    solved = posterior(evidence)
    targets = names.unobserved(solved)
    labels = [names.of_rows(target) for target in targets]
    check_rows(count or 0, sum(map(len, labels)))
    if not count or not targets:
        return []
    question = Question(targets, solved)
    arrays = question.simulate("", count=count, rng=settings.stream(question.settings)).values
    values = np.hstack(
        [np.broadcast_to(a, (count, len(own))) for a, own in zip(arrays, labels, strict=True)]
    )
    flat = [label for own in labels for label in own]
    return (
        (number, label, value)
        for number, row in enumerate(values, start=1)
        for label, value in zip(flat, row.tolist(), strict=True)
    )


def diagnostics(evidence: str | None) -> Rows:
    """Skipped rows belong to no part, so the first row counts them all."""
    if report := over_rows("report", load_evidence(evidence)):
        return [(*report[:4], 0, *report[4:])]
    solved = posterior(evidence)
    reports, skipped = solved.reports(), solved.likelihood.skipped
    if not reports:
        return [("prior", True, 0, 0, skipped, *(None,) * 5, 0.0, None, "exact", None)]
    return [
        (*report[:4], 0 if place else skipped, *report[4:]) for place, report in enumerate(reports)
    ]
