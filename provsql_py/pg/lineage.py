"""Readouts of uncertain rows."""

from collections.abc import Callable
from functools import partial

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, InferenceFailed, InvalidArgument, Unsupported
from provsql_py.inference.questions import Question, ask
from provsql_py.inference.solution import Report
from provsql_py.lineage import answers, inputs, totals
from provsql_py.lineage.unfolding import has_rows
from provsql_py.pg import settings
from provsql_py.pg.values import load
from provsql_py.readouts import answers as general


def read_input(text: str, argument: str) -> tuple[str, float]:
    """The token and the probability of a value that has to be an input."""
    gate = load(text, argument, EVENT)
    if gate.op == "input":
        (chance,) = inputs.read(token := inputs.token_of(gate)).probabilities.tolist()
        if chance != inputs.COMPUTED:
            return token, chance
    raise InvalidArgument(
        f"the argument {argument} is a computed event, not an uncertain row or a coin",
        hint="probability() takes any event.",
    )


def get_prob(text: str) -> float:
    return read_input(text, "token")[1]


def check_copy(text: str, column: str, why: str) -> bool:
    """Refuse a value that a rewritten query made, in a column that does not say so."""
    if any(gate.op == "when" or gate.op.endswith("_of") for gate in walk([parse(text)], has_rows)):
        raise Unsupported(
            f"the column {column} is a copy of an uncertain value, such as an aggregate of "
            f"uncertain rows, and {why}",
            hint="Make the copy with create_table, which records each column's type.",
        )
    return True


def _exactly(readout: Callable[[Question], float], gate: Gate) -> float:
    try:
        return readout(ask([gate], None, settings.current()._replace(rv_mc_samples=0)))
    except InferenceFailed as failure:
        raise Declined(failure.message) from None


_OUTSIDE = answers.Outside(
    partial(_exactly, general.log_probability),
    partial(_exactly, lambda question: general.moment(question, 1, False)),
)


def log_probability(event: Gate, evidence: Gate) -> float:
    return answers.log_probability(event, evidence, settings.current(), _OUTSIDE, False)


def mean(target: Gate, evidence: Gate) -> float:
    """Of an event, this is its probability."""
    return answers.mean(target, evidence, settings.current(), _OUTSIDE)


def total(text: str) -> float:
    if not settings.current().allows_exact:
        raise Declined("another method is forced")
    return totals.mean(text)


def report(evidence: Gate) -> Report:
    return answers.report(evidence, settings.current(), _OUTSIDE)
