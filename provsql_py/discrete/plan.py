"""A junction tree compiled to the steps of a propagation. A plan knows no weights and no states."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from provsql_py import runtime
from provsql_py.discrete.kernels import Operation
from provsql_py.discrete.ordering import find_order, flattened
from provsql_py.discrete.ordering_kernels import MAX_ENTRIES, Integers
from provsql_py.discrete.tree import ROOT, JunctionTree
from provsql_py.errors import LimitExceeded

Scope = tuple[int, ...]

_CACHED_TABLES = 2**20


class Task(NamedTuple):
    """Everything that a plan depends on."""

    cardinalities: tuple[int, ...]
    scopes: tuple[Scope, ...]  # of every factor
    factors: Sequence[int]  # those that take part
    outputs: tuple[Scope, ...]  # the joint distributions that may be asked for
    observed: frozenset[int]  # variables that every use of the plan observes
    uses: int  # how many propagations to expect


class Plan(NamedTuple):
    """Numbered tables and the steps that fill them.

    The factors come first, then a unit factor, then the outputs, then each clique followed by
    its message. Observing further variables shrinks the cliques, and leaves the plan valid.
    """

    scope_starts: Integers
    scope_variables: Integers
    steps: Integers  # rows (operation, clique or message, other table)
    upstream: Integers  # the message that must be sent down before this table can be filled
    first_output: int
    first_clique: int
    work: int  # table entries that the steps visit, when nothing further is observed


class TooWide(NamedTuple):
    """In place of a plan whose tables would pass the limit."""

    entries: int

    def error(self) -> LimitExceeded:
        return LimitExceeded(
            f"DISCRETE_LIMIT: exact inference needs an estimated {Decimal(self.entries):.3g} "
            f"table entries or more, and the limit is {MAX_ENTRIES}",
            hint="Too many variables depend on each other at once. Observe some of them, ask "
            "about fewer, or split large factors with intermediate variables.",
        )


def _footprint(entry: tuple[Plan | TooWide, int]) -> int:
    return min(entry[1], _CACHED_TABLES)


def plan_for(task: Task) -> Plan | TooWide:
    """The plan for a task, shared by all models of the same structure."""
    return _sized_plan(task)[0]


@cached(LRUCache(_CACHED_TABLES, getsizeof=_footprint), key=lambda task: task)
def _sized_plan(task: Task) -> tuple[Plan | TooWide, int]:
    return _build(task), 64 + len(task.scopes) + 3 * len(task.cardinalities)


def _build(task: Task) -> Plan | TooWide:
    cardinalities = task.cardinalities
    first_output = len(task.scopes) + 1
    scopes: list[Sequence[int]] = [*task.scopes, (), *task.outputs]
    free_scopes = {}
    for table in chain(task.factors, range(first_output, len(scopes))):
        runtime.poll()
        free_scopes[table] = [
            variable
            for variable in scopes[table]
            if cardinalities[variable] > 1 and variable not in task.observed
        ]
    order = find_order(cardinalities, free_scopes.values(), task.uses)
    if order.given_up:
        return TooWide(order.entries)
    tree = JunctionTree(cardinalities, order)

    first_clique = len(scopes)
    sizes = [0] * first_clique
    for clique in runtime.polling(tree.cliques):
        scopes += [clique.separator + clique.own, clique.separator]
        sizes += [clique.size, clique.size // math.prod([cardinalities[v] for v in clique.own])]
    if sum(sizes) > MAX_ENTRIES:
        return TooWide(sum(sizes))

    hosts = {table: tree.host(scope) for table, scope in free_scopes.items()}
    steps, upstream = _schedule(tree, hosts, first_output, first_clique)
    return Plan(
        np.cumsum([0, *map(len, scopes)]),
        flattened(scopes),
        steps,
        upstream,
        first_output,
        first_clique,
        int(np.array(sizes)[steps[:, 1]].sum()),
    )


def _schedule(
    tree: JunctionTree, hosts: dict[int, int], first_output: int, first_clique: int
) -> tuple[Integers, Integers]:
    """Collect towards the root, distribute back, and read off the outputs."""
    assign, absorb, eliminate, rescale, project, weigh, normalise = map(int, Operation)
    tables = range(first_clique, first_clique + 2 * len(tree.cliques), 2)
    upstream = np.full(tables.stop, tables[ROOT] + 1)
    inputs: list[list[int]] = [[] for _ in tables]
    collect: list[int] = []
    distribute: list[int] = []
    read: list[int] = []
    for table, host in runtime.polling(hosts.items()):
        if table < first_output:
            inputs[host].append(table)
        else:
            upstream[table] = tables[host] + 1
            read += project, tables[host], table, normalise, table, table
    for clique, table in zip(tree.cliques[1:], tables[1:], strict=True):
        runtime.poll()
        parent, message = tables[clique.parent], table + 1
        inputs[clique.parent].append(message)
        upstream[message] = parent + 1
        distribute += project, parent, message, weigh, table, message
    for table, absorbed in zip(reversed(tables), reversed(inputs), strict=True):
        runtime.poll()
        collect += assign, table, absorbed[0] if absorbed else first_output - 1
        for other in absorbed[1:]:
            collect += absorb, table, other
        collect += eliminate, table, table + 1, rescale, table + 1, table + 1
    steps = [np.array(part, np.int64) for part in runtime.polling((collect, distribute, read))]
    return np.concatenate(steps).reshape(-1, 3), upstream
