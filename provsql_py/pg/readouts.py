"""Readouts that give one number, or an interval, about a random variable or an event."""

import math

from provsql_py.circuit.operations import EVENT
from provsql_py.errors import InvalidArgument
from provsql_py.inference.questions import Question, ask
from provsql_py.pg import settings
from provsql_py.pg.lineage_routing import over_rows
from provsql_py.pg.values import load, load_evidence
from provsql_py.readouts import answers


def question(
    x: str, evidence: str | None, argument: str = "x", kind: str | None = None
) -> Question:
    """The question about one SQL value."""
    return ask([load(x, argument, kind)], load_evidence(evidence), settings.current())


def expected(x: str | None, evidence: str | None) -> float | None:
    if x is None:
        return None
    mean = over_rows("mean", load(x, "x"), load_evidence(evidence))
    return answers.moment(question(x, evidence), 1, False) if mean is None else mean


def variance(x: str | None, evidence: str | None) -> float | None:
    return None if x is None else answers.moment(question(x, evidence), 2, True)


def stddev(x: str | None, evidence: str | None) -> float | None:
    return None if x is None else math.sqrt(answers.moment(question(x, evidence), 2, True))


def moment(x: str | None, order: int | None, evidence: str | None) -> float | None:
    return (
        None if x is None or order is None else answers.moment(question(x, evidence), order, False)
    )


def quantile(x: str | None, level: float | None, evidence: str | None) -> float | None:
    if x is None or level is None:
        return None
    if not 0 <= level <= 1:
        raise InvalidArgument(f"the argument p must be from 0 to 1, got {level}")
    return answers.quantiles(question(x, evidence), [level])[0]


def probability(event: str | None, evidence: str | None) -> float | None:
    if event is None:
        return None
    if (found := over_rows("mean", load(event, "e", EVENT), load_evidence(evidence))) is not None:
        return found
    return math.exp(answers.log_probability(question(event, evidence, "e", EVENT)))


def sample(x: str | None, count: int | None, evidence: str | None) -> list[float]:
    if x is None or not count:
        return []
    asked = question(x, evidence)
    return (
        asked.simulate("", count=count, rng=settings.stream(asked.settings))
        .values[0][:, 0]
        .tolist()
    )


def posterior(x: str | None, evidence: str | None) -> str | None:
    from provsql_py.circuit import gates, identity
    from provsql_py.pg.values import dump

    if x is None:
        return None
    asked = question(x, evidence)
    (gate,) = asked.gates
    if answers.literal_law(asked, gate):
        return dump(gates.leaf(gate.data, gate.args, identity.fresh()))
    return dump(gate) if gate.op == "value" else None
