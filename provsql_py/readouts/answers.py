"""Moments, quantiles and probabilities of a question's first gate.

One leaf with a literal law is the commonest case by far. It is answered here, as is a small tree
of them, and everything else in modules that are imported when first needed.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import ORDERINGS
from provsql_py.errors import Declined
from provsql_py.families import Family
from provsql_py.inference.questions import Question, ask, lift_evidence
from provsql_py.readouts import trees
from provsql_py.runtime import Settings

Result = TypeVar("Result")


def read(
    readout: Callable[[Question], Result],
    targets: Sequence[Gate],
    evidence: Gate,
    settings: Settings,
) -> Result:
    """A readout of some targets. Comparisons in the evidence go to the exact rules first."""
    flags = evidence.flags
    for target in targets:
        flags |= target.flags
    if flags & (gates.CONDITIONED | gates.INPUT) == gates.CONDITIONED:
        targets, evidence = lift_evidence(targets, evidence)
    if _may_compare(evidence) and not flags & (gates.INPUT | gates.FITTED):
        from provsql_py.readouts.conditions import ask_apart

        try:
            return readout(ask_apart(targets, evidence, settings))
        except Declined:
            pass
    return readout(ask(targets, evidence, settings))


def _may_compare(evidence: Gate) -> bool:
    if evidence.op == "observe":
        return evidence.args[0].op != "rv"
    if evidence.op == "plate":
        return evidence.data.op != "times"
    if evidence.op == "times" and all(arg.op != "times" for arg in evidence.args):
        return any(map(_may_compare, evidence.args))
    return evidence.op not in ("one", "skipped")


def literal_law(question: Question, gate: Gate | None = None) -> list[float] | None:
    """The parameters, if a gate, by default the first, is one proper leaf with a literal law."""
    gate = gate or question.gates[0]
    if gate.op != "rv" or question.sampled or question.condition is not gates.ONE:
        return None
    parameters = [arg.data for arg in gate.args if arg.op == "value"]
    return (
        parameters if len(parameters) == len(gate.args) and gate.data.proper(*parameters) else None
    )


def plain_law(question: Question, gate: Gate) -> tuple[Family, Sequence[float]] | None:
    """The family and parameters of such a leaf, or of a small sum of normal ones."""
    if parameters := literal_law(question, gate):
        return gate.data, parameters
    if (found := _of_tree(question, gate)) and found.is_normal and found.variance:
        return families.get("normal"), (found.mean, math.sqrt(found.variance))
    return None


def _of_tree(question: Question, gate: Gate) -> trees.Moments | None:
    is_prior = not question.sampled and question.condition is gates.ONE
    return trees.moments_of(gate) if is_prior else None


def mean(question: Question) -> float:
    """E X."""
    if parameters := literal_law(question):
        return question.gates[0].data.mean(*parameters)
    return moment(question, 1, False)


def moment(question: Question, order: int, central: bool) -> float:
    """E X^order, or about the mean if `central`."""
    gate = question.gates[0]
    if parameters := literal_law(question):
        method = gate.data.central_moment if central else gate.data.moment
        return method(order, *parameters)
    if (order, central) in ((1, False), (2, True)) and (found := _of_tree(question, gate)):
        return found[order - 1]
    for solution in question.sampled if question.condition is gates.ONE else ():
        if (known := solution.moment(gate, order, central)) is not None:
            return known
    from provsql_py.readouts import moments

    return moments.moment(question, gate, order, central)


def deviation(question: Question) -> float:
    """The standard deviation, which may fit in a double where its square does not."""
    family, parameters = question.gates[0].data, literal_law(question)
    if parameters and family.location_scale:
        slot = family.location_scale[1]
        scale, parameters[slot] = parameters[slot], 1.0
        return scale * math.sqrt(family.variance(*parameters))
    return math.sqrt(moment(question, 2, True))


def quantiles(question: Question, levels: Sequence[float]) -> list[float]:
    """The least values at which the distribution function reaches these levels."""
    if law := plain_law(question, question.gates[0]):
        return [law[0].quantile(level, *law[1]) for level in levels]
    from provsql_py.readouts import distributions

    return distributions.quantiles(question, np.array(levels, float))


def probability(question: Question) -> float:
    """Of an event."""
    return math.exp(log_probability(question, rough=True))


def log_probability(question: Question, *, rough: bool = False) -> float:
    """Of an event."""
    event = question.gates[0]
    if event.op in ORDERINGS and event.args[1].op == "value":
        x, bound = event.args[0], event.args[1].data
        if law := plain_law(question, x):
            point = math.nextafter(bound, -math.inf) if event.op in ("lt", "ge") else bound
            tails = law[0].log_tails(bound if x.continuous else point, *law[1])
            return tails[event.op in ("gt", "ge")]
    from provsql_py.readouts import probabilities

    return probabilities.chances(question, question.gates[0], rough=rough)[0]
