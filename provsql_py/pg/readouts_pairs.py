"""Readouts of two or more variables."""

from collections.abc import Callable, Sequence

from provsql_py.circuit import gates
from provsql_py.errors import LimitExceeded
from provsql_py.inference.questions import Question
from provsql_py.pg import arguments, settings
from provsql_py.pg.readouts import Result, target
from provsql_py.pg.values import load_evidence
from provsql_py.readouts import answers, information, moments, races, relative_entropy

MAX_ARMS = 10_000


def _of_pair(
    readout: Callable[[Question], Result], x: str | None, y: str | None, evidence: str | None
) -> Result | None:
    if x is None or y is None:
        return None
    pair = [target(x), target(y, "y")]
    return answers.read(readout, pair, load_evidence(evidence), settings.current())


def covariance(x: str | None, y: str | None, evidence: str | None) -> float | None:
    return _of_pair(lambda question: moments.covariance(question, scaled=False), x, y, evidence)


def correlation(x: str | None, y: str | None, evidence: str | None) -> float | None:
    return _of_pair(lambda question: moments.covariance(question, scaled=True), x, y, evidence)


def mutual_information(x: str | None, y: str | None, evidence: str | None) -> float | None:
    return _of_pair(information.mutual_information, x, y, evidence)


def kl(p: str | None, q: str | None, evidence: str | None) -> float | None:
    """Each side is a question of its own, so one variable may stand under two evidences."""
    if p is None or q is None:
        return None
    given, current = load_evidence(evidence), settings.current()
    first, second = ([gates.indicator(target(*side))] for side in ((p, "p"), (q, "q")))

    def against(one: Question) -> float:
        return answers.read(
            lambda other: relative_entropy.divergence(one, other), second, given, current
        )

    return answers.read(against, first, given, current)


def race(name: str) -> Callable[[Sequence[str] | None, str | None], list[float] | None]:
    """`probability_best` or `expected_loss`."""

    def readout(arms: Sequence[str] | None, evidence: str | None) -> list[float] | None:
        if arms is None:
            return None
        arguments.entries(arms, "arms")
        if len(arms) > MAX_ARMS:
            raise LimitExceeded(f"the argument arms must have at most {MAX_ARMS:,} entries")
        targets = [gates.indicator(target(arm, "arms")) for arm in arms]
        return answers.read(
            getattr(races, name), targets, load_evidence(evidence), settings.current()
        )

    return readout
