"""Questions about finite discrete variables, answered by variable elimination."""

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import leaves
from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.readouts.laws.numbers import Real, Tails, log_complement
from provsql_py.readouts.laws.table import Table


def chances(question: Question, event: Gate) -> Tails:
    """log P(event) and log P(not event)."""
    _require_discrete(question, event)
    from provsql_py.inference import finite

    holds = finite.log_probability(question, event)
    return holds, log_complement(holds)


def distribution(question: Question, gate: Gate) -> tuple[Real, Real]:
    """Ascending values and their probabilities, with a column for each row."""
    _require_discrete(question, gate)
    from provsql_py.inference import finite

    return finite.distribution(question, gate)


def law(question: Question, gate: Gate) -> Table:
    """The law of a gate without rows."""
    values, probabilities = distribution(question, gate)
    return Table(values[:, 0], np.log(probabilities[:, 0]))


def moment(question: Question, gate: Gate, order: int, central: bool) -> float:
    """A mean needs only the law of each term of a sum."""
    if order == 1 and not central:
        _require_discrete(question, gate)
        from provsql_py.inference import finite

        return finite.mean(question, gate)
    values, probabilities = (array[:, 0] for array in distribution(question, gate))
    return float(probabilities @ (values - central * (probabilities @ values)) ** order)


def _require_discrete(question: Question, gate: Gate) -> None:
    if question.condition is not gates.ONE or any(leaf.continuous for leaf in leaves([gate])):
        raise Declined("a variable is not discrete")
