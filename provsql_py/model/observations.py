"""The likelihood of observing something that is not a bare leaf: a map, a mixture, a count."""

from collections.abc import Container

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import walk
from provsql_py.circuit.writing import sketch
from provsql_py.errors import Unsupported
from provsql_py.model.factors import Usage
from provsql_py.model.maps import find_map, find_mixture, invert
from provsql_py.model.sums import Recoveries, convolve


def observe(observation: Gate, usage: Usage, recoveries: Recoveries) -> Gate:
    """Its log likelihood. Each leaf that this integrates out goes to `recoveries`, with its law."""
    top, datum, weight = observation.args
    rows = observation.rows
    corrections: list[Gate] = []
    if not find_map(top, rows, usage) and (found := find_mixture(top, rows, usage)):
        top, steps = found
        datum, corrections = invert(steps, datum)

    def branches(gate: Gate) -> tuple[Gate, ...]:
        return gate.args[1:] if gate.op == "mixture" and usage.is_private(gate, rows) else ()

    nodes = walk([top], children=branches)
    if top is not observation.args[0] and not all(node.continuous for node in nodes):
        raise _refusal(observation.args[0])  # the map's inverse would miss an atom by rounding
    logs: dict[Gate, Gate] = {}
    pins: dict[Gate, Recoveries] = {}
    for node in nodes:
        if branches(node):
            continue
        if mapped := find_map(node, rows, usage):
            logs[node], pins[node] = mapped.log_density(datum)
        elif node.op == "add" and (summed := convolve(node, datum, rows, usage)):
            logs[node], pins[node] = summed
        elif node.continuous or (node.flags & gates.RANDOM and np.any(weight.number != 1)):
            raise _refusal(node)
        else:
            logs[node] = laws.log_indicator(make("eq", node, datum))
    if top.continuous:
        _prefer_atoms(logs, pins, datum)

    coins: dict[Gate, tuple[Gate, Gate]] = {}
    for node in filter(branches, nodes):
        condition, first, second = node.args
        flip = laws.coin_of(condition)
        if flip and usage.is_private(condition, rows) and usage.is_private(flip, rows):
            heads = make("add", make("ln", flip.args[0]), logs[first])
            tails = make("add", make("ln", make("sub", gates.UNIT, flip.args[0])), logs[second])
            logs[node] = make("log_add_exp", heads, tails)
            coins[node] = flip, make("sigmoid", make("sub", heads, tails))
        else:
            logs[node] = make("mixture", condition, logs[first], logs[second])

    chosen = {top: gates.ONE}
    for node in reversed(nodes):
        if node in pins:
            recoveries += [(x, make("mixture", chosen[node], new, x)) for x, new in pins[node]]
        elif branches(node):
            condition, first, second = node.args
            if node in coins:
                flip, responsibility = coins[node]
                chance = make("mixture", chosen[node], responsibility, flip.args[0])
                recoveries.append((flip, gates.leaf(flip.data, (chance,), flip.identity)))
                condition = laws.coin(chance, flip.identity)
            chosen[first] = make("times", chosen[node], condition)
            chosen[second] = make("times", chosen[node], make("not", condition))
    return make("add", logs[top], *corrections)


def _prefer_atoms(logs: dict[Gate, Gate], fresh: Container[Gate], datum: Gate) -> None:
    """At a value that a discrete component can take, a continuous one has no say.

    That must not depend on the value which the component does take, or a density where it misses
    would be weighed against a probability where it hits.
    """
    atoms = []
    for node, log in logs.items():
        if not node.continuous:
            if node.op == "rv":
                log = laws.log_density(node.data, datum, node.args)
            elif node.flags & gates.RANDOM and node not in fresh:
                raise Unsupported(
                    f"cannot observe a mixture of {sketch(node)} with a continuous variable: "
                    "the values that it can take are not known",
                    hint="Write the discrete component as one leaf, such as a categorical.",
                )
            atoms.append(make("gt", log, gates.MINUS_INFINITY))
    for node, log in logs.items():
        if node.continuous:
            logs[node] = make("mixture", make("plus", *atoms), gates.MINUS_INFINITY, log)


def _refusal(node: Gate) -> Unsupported:
    if not node.continuous:
        return Unsupported(f"cannot observe {sketch(node)} with a weight: it is not a leaf")
    return Unsupported(
        f"cannot observe {sketch(node)}: {node.op} here is not a leaf, a mixture of fresh leaves, "
        "an invertible map of one fresh leaf, or a discrete variable",
        hint="Observe a noisy measurement of it, as in observe(normal(x, 0.1), datum).",
    )
