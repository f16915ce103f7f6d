"""Readouts that give numbers about random variables and events. A NULL argument gives NULL."""

import math
from collections.abc import Callable
from typing import TypeVar

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT
from provsql_py.errors import InvalidArgument, LimitExceeded, Unsupported
from provsql_py.inference.questions import Question
from provsql_py.pg import settings
from provsql_py.pg.lineage_routing import mean_of_total, over_rows
from provsql_py.pg.predictions import predicting
from provsql_py.pg.values import load, load_evidence
from provsql_py.readouts import answers

Result = TypeVar("Result")
MAX_ORDER = 1000
_MONTE_CARLO = "monte-carlo"
# ProvSQL's other methods. Each asks for the probability, which is found in the best way there is.
_METHODS = (
    *("", "default", "independent", "possible-worlds", "tree-decomposition", "compilation"),
    *("weightmc", "wmc", "d-tree", "karp-luby", "sieve", "inversion-free", "exact", "auto"),
    *("relative", "additive", "stopping-rule", _MONTE_CARLO),
)


def target(text: str, argument: str = "x", kind: str | None = None) -> Gate:
    """A random variable, or an event that has a probability."""
    gate = load(text, argument, kind)
    if gate.kind == EVENT and gate.continuous:
        raise Unsupported(
            f"the argument {argument} is an observation of a continuous variable, which is a "
            "density, not something with a probability",
            hint="evidence and log_evidence give the density. Or compare with an interval instead.",
        )
    return gate


def read(readout: Callable[[Question], Result], x: str, evidence: str | None) -> Result:
    """A readout of one SQL value."""
    return answers.read(readout, [target(x)], load_evidence(evidence), settings.current())


@predicting("mean")
def expected(x: str | None, evidence: str | None) -> float | None:
    if x is None:
        return None
    if evidence is None and (total := mean_of_total(x)) is not None:
        return float(total)
    gate, given = target(x), load_evidence(evidence)
    if (gate.flags | given.flags) & gates.INPUT and (
        mean := over_rows("mean", gate, given)
    ) is not None:
        return None if math.isnan(mean) else float(mean)
    return answers.read(answers.mean, [gate], given, settings.current())


def any_moment(
    x: str | None, order: int | None, central: bool | None, evidence: str | None
) -> float | None:
    if x is None or order is None or central is None:
        return None
    if order < 0:
        raise InvalidArgument(f"the argument k must be 0 or more, got {order}")
    if order > MAX_ORDER:
        raise LimitExceeded(f"the argument k must be at most {MAX_ORDER}, got {order}")
    if order == 1 and not central:
        return expected(x, evidence)
    return read(lambda question: answers.moment(question, order, central), x, evidence)


def moment(x: str | None, order: int | None, evidence: str | None) -> float | None:
    return any_moment(x, order, False, evidence)


def central_moment(x: str | None, order: int | None, evidence: str | None) -> float | None:
    return any_moment(x, order, True, evidence)


@predicting("variance")
def variance(x: str | None, evidence: str | None) -> float | None:
    return any_moment(x, 2, True, evidence)


def stddev(x: str | None, evidence: str | None) -> float | None:
    square = variance(x, evidence)
    if x is not None and square in (0, math.inf):
        return read(answers.deviation, x, evidence)
    return square and math.sqrt(square)


def quantile(x: str | None, level: float | None, evidence: str | None) -> float | None:
    if x is None or level is None:
        return None
    if not 0 <= level <= 1:
        raise InvalidArgument(f"the argument p must be from 0 to 1, got {level}")
    return quantiles(x, evidence, [level])[0]


@predicting("quantiles")
def quantiles(x: str, evidence: str | None, levels: list[float]) -> list[float]:
    return read(lambda question: answers.quantiles(question, levels), x, evidence)


def cdf(x: str | None, value: float | None, evidence: str | None) -> float | None:
    if x is None or value is None:
        return None
    if math.isnan(value):
        raise InvalidArgument("the argument value must be a number, not NaN")
    return _at_most(x, evidence, value)


@predicting("cdf")
def _at_most(x: str, evidence: str | None, value: float) -> float:
    event = gates.make("le", gates.indicator(target(x)), gates.value(value))
    return _probability(event, load_evidence(evidence))


@predicting("mean")
def probability(event: str | None, evidence: str | None) -> float | None:
    return (
        None if event is None else _probability(target(event, "e", EVENT), load_evidence(evidence))
    )


def _probability(event: Gate, evidence: Gate, samples: int | None = None) -> float:
    if (found := over_rows("mean", event, evidence)) is not None:
        return found
    current = settings.current()
    current = current._replace(rv_mc_samples=samples) if samples else current
    return answers.read(answers.probability, [event], evidence, current)


def probability_by(event: str | None, method: str | None, arguments: str | None) -> float | None:
    """PostgreSQL also sends here an evidence that is NULL or an untyped parameter."""
    if event is None:
        return None
    name = (method or "").lower()
    if name not in _METHODS:
        if arguments is None and spells_evidence(name):
            return probability(event, method)
        raise InvalidArgument(
            f'the argument method is not a known method: "{method}"',
            hint=f"Leave it out, or use one of {', '.join(filter(None, _METHODS))}.",
        )
    samples = _samples(arguments) if name == _MONTE_CARLO and arguments else None
    return _probability(target(event, "e", EVENT), gates.ONE, samples)


def spells_evidence(text: str) -> bool:
    """Whether untyped text looks like an event, or its token."""
    return "(" in text or text.count("-") == 4


def _samples(arguments: str) -> int:
    count = arguments.strip().removeprefix("samples=")
    if not (count.isascii() and count.isdigit() and len(count) < 20 and int(count)):
        raise InvalidArgument(
            f'the argument arguments must be a number of samples, got "{arguments}"'
        )
    if int(count) > settings.MAX_SAMPLES:
        raise LimitExceeded(f"the number of samples must be at most {settings.MAX_SAMPLES:,}")
    return int(count)


def log_probability(event: str | None, evidence: str | None) -> float | None:
    if event is None:
        return None
    gate, given = target(event, "e", EVENT), load_evidence(evidence)
    if (found := over_rows("log_probability", gate, given)) is not None:
        return found
    return answers.read(answers.log_probability, [gate], given, settings.current())
