"""The elimination kernel, against the greedy rule replayed on sets."""

import math
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from provsql_py.discrete.ordering import find_order

scopes_of_twelve = st.lists(st.lists(st.integers(0, 11), max_size=3, unique=True), max_size=25)


@settings(max_examples=60)
@given(st.lists(st.integers(2, 4), min_size=12, max_size=12), scopes_of_twelve)
def test_each_step_adds_the_fewest_edges(sizes, scopes):
    around = {variable: set() for scope in scopes for variable in scope}

    def join(variables):
        for variable in variables:
            around[variable] |= set(variables) - {variable}

    def score(variable):
        fill = sum(a not in around[b] for a, b in combinations(around[variable], 2))
        return fill, math.prod(sizes[v] for v in (variable, *around[variable])), variable

    for scope in scopes:
        join(scope)
    order, entries = find_order(sizes, scopes, uses=0), 0
    for variable, neighbours in order.eliminated():
        assert (variable, set(neighbours)) == (min(around, key=score), around[variable])
        entries += score(variable)[1]
        join(around.pop(variable))
        for other in neighbours:
            around[other].remove(variable)
    assert (around, order.entries) == ({}, entries)


def test_two_hubs_with_many_children_have_cliques_of_three():
    count = 30_000
    order = find_order([2] * count, [(0, 1, child) for child in range(2, count)], uses=1)
    assert order.entries == 8 * (count - 2) + 4 + 2


def test_a_graph_with_too_many_edges_is_given_up():
    assert find_order([2] * 100, list(combinations(range(100), 2)), uses=1).given_up
