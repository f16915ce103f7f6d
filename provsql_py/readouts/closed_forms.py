"""A question's answer as a variable of a named family, and draws that make use of exact laws."""

from contextlib import suppress

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, identity
from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.inference.questions import Question
from provsql_py.readouts import distributions
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import Real, single
from provsql_py.readouts.laws.table import Point, Table
from provsql_py.readouts.restricted import draw_given


def as_variable(question: Question) -> Gate:
    """A new variable with the first gate's law, if that is a family's, a table or a constant."""
    return distributions.exactly(question, _as_gate, dimensions=0)


def _as_gate(law: Law) -> Gate:
    if isinstance(law, Point) and not np.isnan(law.value).any():
        return gates.value(single(law.value))
    if isinstance(law, Table) and np.isfinite(law.values).all():
        masses = np.exp(law.logs - np.logaddexp.reduce(law.logs))
        law = Member(families.get("categorical"), [masses, law.values])
    if not isinstance(law, Member) or law.shape != (1,):
        raise Declined("the law is in no family")
    if np.all(law.low == law.high):
        return gates.value(single(law.low))
    if law.family.name == "categorical" and np.ravel(law.parameters[1]).tolist() == [0, 1]:
        law = Member(families.get("bernoulli"), [np.ravel(law.parameters[0])[1]])
    pairs = zip(law.parameters, law.family.parameters, strict=True)
    literals = [gates.vector(np.ravel(v)) if p.vector else gates.value(single(v)) for v, p in pairs]
    return gates.leaf(law.family, literals, identity.fresh())


def draw(question: Question, count: int, rng: np.random.Generator) -> Real:
    """Independent draws of the first gate. A sum over a plate is drawn whole where it can be."""
    if question.condition is not gates.ONE:
        return draw_given(question, count, rng)
    roots = question.gates[:1]
    if roots[0].flags & gates.PLATE and not question.sampled:
        with suppress(Declined):
            roots = [as_variable(question)]
    return question.simulate("", roots, count, rng).values[0][:, 0]
