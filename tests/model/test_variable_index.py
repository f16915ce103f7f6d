"""`Index` finds what a dictionary of identities would."""

from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from provsql_py import families, runtime
from provsql_py.circuit import gates, identity
from provsql_py.model import variables

ROW = st.tuples(st.integers(0, 2), st.integers(0, 9))
PATTERNS = ["@a*", "@b*", "@c*"]
COLUMNS = st.one_of(
    st.lists(ROW, min_size=1, max_size=6),
    st.builds(
        lambda code, rows: [(code, n) for _, n in rows],
        st.integers(0, 2),
        st.lists(ROW, min_size=1),
    ),
)


def leaf_of(rows):
    codes, numbers = np.array(rows).T
    ids = identity.Ids.among(PATTERNS, numbers, codes)
    standard = gates.NOUGHT, gates.UNIT
    return gates.leaf(families.get("normal"), standard, ids if len(rows) > 1 else ids.label(0))


@given(st.lists(COLUMNS, min_size=1, max_size=4), st.lists(COLUMNS, min_size=1, max_size=3))
@settings(max_examples=200, derandomize=True, deadline=None)
def test_positions_are_first_appearances(held, wanted):
    firsts = {}
    for position, row in enumerate(row for rows in held for row in rows):
        firsts.setdefault(row, position)
    with (
        mock.patch.object(variables, "_LONG_COLUMN", 2),
        mock.patch.object(runtime, "BLOCK_NUMBERS", 12),
    ):
        index = variables.Index(list(map(leaf_of, held)))
        for rows in wanted:
            found = index.find(leaf_of(rows).identity)
            positions = [-1] * len(rows) if found is None else found.tolist()
            assert positions == [firsts.get(row, -1) for row in rows]


@given(st.lists(st.integers(-3, 5)))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_groups_keep_the_order_of_their_rows(labels):
    groups = [(label, rows.tolist()) for label, rows in variables.group_by(np.array(labels, int))]
    places = range(len(labels))
    assert groups == [(k, [n for n in places if labels[n] == k]) for k in sorted(set(labels))]
