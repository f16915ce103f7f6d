"""Models, and splitting one into parts that share no variable."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, leaves, rewrite, take, walk
from provsql_py.model.likelihood import Term
from provsql_py.model.variables import Index, distinct, group_by, sharing_pairs
from provsql_py.runtime import poll, polling


class Model:
    """Likelihood terms, and the latent variables under them, whose laws are the prior."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = terms
        self.derived: dict[object, Any] = {}  # what several methods build from it, built once

    @cached_property
    def latents(self) -> list[Gate]:
        """Leaves that hold each latent variable once, parents first, in an order free of ids."""
        found = leaves([term.log for term in self.terms])
        return found if len(found) == 1 and not found[0].rows else distinct(found)

    @cached_property
    def index(self) -> Index:
        """Numbers the latent variables, and finds those of any leaf."""
        return Index(self.latents)

    @property
    def observations(self) -> int:
        """The rows of all terms."""
        return sum(term.observations for term in self.terms)

    def log_likelihood(self) -> Gate:
        """The sum of all terms."""
        return gates.make("add", *(term.total() for term in self.terms))


def split_terms(terms: Sequence[Term]) -> list[Model]:
    """Models that share no variable, without looking inside any term's rows."""
    if len(terms) < 2:
        return [Model(terms)] if terms else []
    parent: dict[Gate | None, Gate | None] = {}

    def find(gate: Gate | None) -> Gate | None:
        while (above := parent.get(gate, gate)) is not gate:
            parent[gate] = parent.get(above, above)
            gate = parent[gate]
        return gate

    order = walk([term.log for term in terms], is_random)
    edges = [(arg, gate) for gate in order for arg in gate.args if is_random(arg)]
    for first, second in polling(edges + sharing_pairs([g for g in order if g.op == "rv"])):
        parent[find(second)] = find(first)
    groups: dict[Gate | None, list[Term]] = {}
    for term in terms:
        groups.setdefault(find(term.log if is_random(term.log) else None), []).append(term)
    return [Model(group) for group in groups.values()]


def _plainly_connected(model: Model) -> bool:
    """Whether the terms hang together, and all rows of each have a variable in common."""
    shared: set[Gate] = set()
    for gate in walk([term.log for term in model.terms], is_random):
        if not gate.rows or not shared.isdisjoint(gate.args):
            shared.add(gate)
    return all(term.log in shared for term in model.terms) and len(split_terms(model.terms)) == 1


def _cut(term: Term, rows: np.ndarray) -> Term:
    """Some rows of a term, in which a column that names one variable throughout is that variable."""

    def as_scalar(old: Gate, new: Gate) -> Gate:
        ids = old.identity
        is_one = old.op == "rv" and ids.low == ids.high and len(ids.patterns) == 1
        return take([new], 0)[0] if is_one else new

    part = term.take(rows)
    return part._replace(log=rewrite([part.log], as_scalar, lambda gate: gate.rows)[0])


def split_rows(model: Model) -> list[Model]:
    """The independent parts of a model, where the rows of one term may fall in different ones."""
    index = model.index
    if index.size == len(index.leaves) or _plainly_connected(model):
        return [model]
    # Each gate gets, per row, one variable that it depends on; edges join it to all the others.
    anchors: dict[Gate, np.ndarray] = {}
    edges = []
    for gate in polling(walk([term.log for term in model.terms], is_random)):
        ends = [anchors[arg] for arg in gate.args if arg in anchors]
        if gate.op == "rv":
            ends.append(index.positions(gate))
        anchor = min(ends, key=len)[: 1 if gate.op == "plate" else None]
        anchors[gate] = anchor
        edges += [np.broadcast_arrays(anchor, end) for end in ends if end is not anchor]
    labels = np.arange(index.size)
    if edges:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        first, second = (np.concatenate(side) for side in zip(*edges, strict=True))
        graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(index.size,) * 2)
        poll()
        labels = connected_components(graph, directed=False)[1]
    if not labels.any():
        return [model]
    groups: dict[int, list[Term]] = {}
    for term in model.terms:
        for part, rows in (by_part := group_by(labels[anchors[term.log]])):
            groups.setdefault(part, []).append(term if len(by_part) == 1 else _cut(term, rows))
    return [Model(group) for group in groups.values()]
