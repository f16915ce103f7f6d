"""Moments, quantiles and probabilities of a question's gates."""

import math

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.inference.questions import Question


def literal_law(question: Question, gate: Gate) -> list[float] | None:
    """The parameters of a gate that is one leaf with a literal law."""
    if gate.op != "rv" or question.sampled:
        return None
    parameters = [arg.data for arg in gate.args if arg.op == "value"]
    return parameters if len(parameters) == len(gate.args) else None


def _draws(question: Question) -> tuple[np.ndarray, np.ndarray]:
    gate = question.gates[0]
    if not gate.flags & gates.RANDOM:
        return question.simulate("", count=1).values[0][:, 0], np.ones(1)
    (values,), logs, _ = question.simulate("the target is not one leaf")
    weights = np.ones(len(values)) if logs is None else np.exp(logs - logs.max())
    return values[:, 0], weights / weights.sum()


def moment(question: Question, order: int, central: bool) -> float:
    """E[X^order], about the mean if `central`."""
    gate = question.gates[0]
    if parameters := literal_law(question, gate):
        if order == 1 and not central:
            return gate.data.mean(*parameters)
        return (gate.data.central_moment if central else gate.data.moment)(order, *parameters)
    values, weights = _draws(question)
    return float(weights @ (values - (weights @ values if central else 0)) ** order)


def quantiles(question: Question, levels: list[float]) -> list[float]:
    """The least values at which the distribution function reaches these levels."""
    gate = question.gates[0]
    if parameters := literal_law(question, gate):
        return gate.data.quantile(np.array(levels), *parameters).tolist()
    values, weights = _draws(question)
    return np.quantile(values, levels, weights=weights, method="inverted_cdf").tolist()


def log_probability(question: Question) -> float:
    """The log probability of an event."""
    values, weights = _draws(question)
    return math.log(weights @ values) if values.any() else -math.inf
