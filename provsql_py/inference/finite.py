"""Exact answers to questions about finite discrete variables, with or without evidence."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import is_random, walk
from provsql_py.discrete.builder import Array, Builder
from provsql_py.discrete.gate_tables import GateTable, require_small, states, varies_by_row
from provsql_py.errors import Declined, LimitExceeded
from provsql_py.inference.elimination import Eliminated, translate
from provsql_py.model.evaluation import UNKNOWN, compute

if TYPE_CHECKING:
    from provsql_py.inference.questions import Question

_FEW_STATES = 64
_OUTSIDE = "an argument can be outside its function's domain"


def log_probability(question: "Question", event: Gate) -> float:
    """The log probability of an event, however close to 0 or to 1."""
    with _translated(question, [event]) as (builder, (table,)):
        variable = builder.classify(table, np.array([0, UNKNOWN, 1])).variables.item()
        graph = builder.graph()
        fails, holds = (graph.log_partition({variable: state}) for state in (0, 2))
        if UNKNOWN in table.values and graph.log_partition({variable: 1}) > -np.inf:
            raise Declined(_OUTSIDE)
        return float(0.0 - np.logaddexp(0, fails - holds))


def distribution(question: "Question", gate: Gate) -> tuple[Array, Array]:
    """Ascending values and their probabilities, with a column for each row's own law."""
    with _translated(question, [gate]) as (builder, tables):
        ((values, probabilities),) = _distributions(builder, [gate], tables)
    shape = len(values), gate.rows or 1
    values, probabilities = np.broadcast_to(values, shape), np.broadcast_to(probabilities, shape)
    order = np.argsort(values, axis=0, kind="stable")
    return np.take_along_axis(values, order, 0), np.take_along_axis(probabilities, order, 0)


def mean(question: "Question", gate: Gate) -> float:
    """The expectation, which of a sum needs only the law of each of its terms."""
    order = walk([gate], children=_linear_arguments)
    terms = [node for node in order if not _linear_arguments(node)]
    with _translated(question, terms) as (builder, tables):
        laws = _distributions(builder, terms, tables)
    means: dict[Gate, Any] = {
        term: (values * probabilities).sum(axis=0)
        for term, (values, probabilities) in zip(terms, laws, strict=True)
    }
    with np.errstate(all="ignore"):
        for node in order:
            if node not in means:
                means[node] = compute(node, [means[arg] for arg in node.args])
    if np.isnan(means[gate]).any():
        raise Declined(_OUTSIDE)
    return float(means[gate].item())


def _linear_arguments(gate: Gate) -> Sequence[Gate]:
    """The arguments of a gate whose mean is the same gate of their means."""
    op, random = gate.op, [arg for arg in gate.args if is_random(arg)]
    linear = (
        op in ("add", "sub", "neg")
        or (op == "plate" and gate.data.op == "add")
        or (op == "mul" and len(random) < 2)
        or (op == "div" and gate.args[1].op == "value" and np.all(gate.args[1].number))
    )
    return gate.args if linear else ()


@contextmanager
def _translated(
    question: "Question", roots: Sequence[Gate]
) -> Iterator[tuple[Builder, list[GateTable]]]:
    """The roots' tables, over a graph that holds the evidence. A graph too wide declines."""
    solutions = [solution for solution in question.sampled if isinstance(solution, Eliminated)]
    if len(solutions) < len(question.sampled):
        raise Declined("the posterior is not that of finite discrete variables")
    try:
        if len(solutions) == 1:
            translation = solutions[0].translation.copy()
        else:
            translation, _ = translate([term for s in solutions for term in s.terms])
        translation.survey(roots)
        tables = [translation.table(root) for root in roots]
        translation.check_domains()
        yield translation.builder, tables
    except LimitExceeded as refusal:
        raise Declined(refusal.message) from None


def _distributions(
    builder: Builder, roots: Sequence[Gate], tables: list[GateTable]
) -> list[tuple[Array, Array]]:
    """Each table's values and probabilities, by state and row, from as few passes as may be."""
    axes = []
    for table in tables:
        scope, size = table.scope, states(table.scope)
        if len(scope) > 1 and (varies_by_row(scope) or (len(tables) > 1 and size <= _FEW_STATES)):
            numbers = np.arange(float(size))
            numbered = GateTable(scope, numbers.reshape(*(axis.size for axis in scope), 1))
            require_small(scope, [numbered], size)
            scope = (builder.classify(numbered, numbers),)
        axes.append(scope)
    single = {
        variable for scope in axes if len(scope) == 1 for variable in scope[0].variables.tolist()
    }
    variables = sorted(single)
    found = (
        dict(zip(variables, builder.graph().marginals(variables), strict=True)) if single else {}
    )

    laws = []
    for root, table, scope in zip(roots, tables, axes, strict=True):
        if len(scope) == 1:
            distinct, places = np.unique(scope[0].variables, return_inverse=True)
            probabilities = np.zeros((scope[0].size, len(distinct)))
            for column, variable in enumerate(distinct.tolist()):
                probabilities[: len(found[variable]), column] = found[variable]
            probabilities = probabilities[:, places]
        elif scope:
            joint = builder.graph().joint([axis.variables.item() for axis in scope])
            probabilities = joint.reshape(-1, 1)
        else:
            probabilities = np.ones((1, 1))
        values = table.values.reshape(len(probabilities), -1)
        unreal = values == UNKNOWN if root.kind == EVENT else ~np.isfinite(values)
        if (unreal & (probabilities > 0)).any():
            raise Declined(_OUTSIDE)
        laws.append((np.where(unreal, 0.0, values), probabilities))
    return laws
