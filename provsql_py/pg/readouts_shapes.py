"""Readouts of the whole distribution of one variable: intervals, draws and pictures."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from provsql_py.circuit import gates, identity
from provsql_py.errors import Declined, InferenceFailed, InvalidArgument, LimitExceeded
from provsql_py.inference.questions import Question, gather_evidence, posterior_of
from provsql_py.inference.solution import Array
from provsql_py.pg import settings, spi
from provsql_py.pg.readouts import quantiles, read, spells_evidence, target
from provsql_py.pg.readouts_model import check_rows
from provsql_py.pg.values import dump, load_evidence
from provsql_py.readouts import answers

Interval = tuple[float, float] | None
DEFAULT_MASS = 0.95
MAX_POINTS = 100_000
_FEW_DRAWS = 10_000


def support(x: str | None, evidence: str | None) -> Interval:
    """A posterior that only a sampler could find is not worth finding for this."""
    if x is None:
        return None
    from provsql_py.readouts import supports

    gate, given = target(x), load_evidence(evidence)
    current = settings.current()._replace(rv_mc_samples=0, inference_method="auto")
    with suppress(InferenceFailed):
        return answers.read(supports.of_question, [gate], given, current)
    (gate,), given = gather_evidence([gate], given)
    return supports.under(gate, posterior_of(given, current))


def interval(kind: str) -> Callable[..., Interval]:
    """`credible_interval` or `hdi`, with a mass and an evidence, or with either alone."""

    def readout(x: str | None, *rest: Any) -> Interval:
        mass, evidence = _number_and_evidence(rest, DEFAULT_MASS, "mass")
        if x is None or mass is None:
            return None
        if not 0 < mass <= 1:
            raise InvalidArgument(f"the argument mass must be above 0 and at most 1, got {mass}")
        if kind == "central":
            low, high = quantiles(x, evidence, [(1 - mass) / 2, (1 + mass) / 2])
            return low, high
        from provsql_py.readouts.intervals import shortest

        return read(lambda question: shortest(question, mass), x, evidence)

    return readout


def _number_and_evidence(
    given: tuple[Any, ...], default: float, argument: str
) -> tuple[float | None, str | None]:
    """One argument alone arrives as text, and may be either."""
    if len(given) == 2:
        return given
    if given[0] is None or spells_evidence(given[0]):
        return default, given[0]
    try:
        return float(given[0]), None
    except ValueError:
        raise InvalidArgument(
            f'the argument {argument} must be a number, got "{given[0]}"'
        ) from None


def sample(x: str | None, count: int | None, evidence: str | None) -> Iterable[float]:
    """Python's floats are made as the server takes them."""
    if x is None or count is None:
        return []
    check_rows(count)

    def draw(question: Question) -> Array:
        rng = settings.stream(question.settings)
        if count <= _FEW_DRAWS and (parameters := answers.literal_law(question)):
            return question.gates[0].data.sample(rng, count, *parameters)
        if question.condition is gates.ONE and not question.gates[0].flags & gates.PLATE:
            return question.simulate("", count=count, rng=rng).values[0][:, 0]
        from provsql_py.readouts import closed_forms

        return closed_forms.draw(question, count, rng)

    return map(float, read(draw, x, evidence)) if count else []


def posterior(x: str | None, evidence: str | None) -> str | None:
    """Like `support`, this never runs a sampler."""

    def closed_form(question: Question) -> str:
        if answers.literal_law(question):
            (leaf,) = question.gates
            return dump(gates.leaf(leaf.data, leaf.args, identity.fresh()))
        from provsql_py.readouts import closed_forms

        return dump(closed_forms.as_variable(question))

    if x is not None:
        current = settings.current()._replace(rv_mc_samples=0)
        with suppress(Declined, InferenceFailed):
            return answers.read(closed_form, [target(x)], load_evidence(evidence), current)
    return None


def picture(kind: str) -> Callable[..., str | None]:
    """`rv_histogram` or `rv_analytical_curves`, with a size and an evidence, or either alone."""
    argument, default, least = ("bins", 30, 1) if kind == "histogram" else ("samples", 100, 2)

    def readout(x: str | None, *rest: Any) -> str | None:
        from provsql_py.readouts import pictures

        size, evidence = _number_and_evidence(rest, default, argument)
        if x is None or size is None:
            return None
        if size > MAX_POINTS:
            raise LimitExceeded(f"the argument {argument} must be at most {MAX_POINTS:,}")
        if not size >= least or size % 1:
            raise InvalidArgument(
                f"the argument {argument} must be a whole number, {least} or more, got {size:g}"
            )
        draw = pictures.histogram if kind == "histogram" else pictures.curves
        return json.dumps(read(lambda question: draw(question, int(size)), x, evidence))

    return readout


def plot(x: str | None, evidence: str | None) -> str | None:
    from provsql_py.readouts import pictures

    return None if x is None else spi.legible()(read(pictures.plot, x, evidence))


def entropy(x: str | None, evidence: str | None) -> float | None:
    from provsql_py.readouts import information

    return None if x is None else read(information.entropy, x, evidence)
