"""The probability of a group of joined rows, in a few passes over arrays.

Each clause takes one row from each table. When the query is hierarchical (Dalvi and Suciu 2007),
or the data happen to be, the clauses fall into independent components, and each component is the
product of its projections on two sets of tables. All components are handled at once.
"""

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.lineage import inputs
from provsql_py.runtime import poll

Labels = NDArray[np.intp]
_LEAST_PROBABILITY = 1e-280
_MOST_TABLES = 16


def probability(clauses: Gate) -> float:
    """The probability of a `clauses` gate."""
    count = clauses.data.count(";") + 1
    tokens = clauses.data.replace("&", ";").split(";")
    width = len(tokens) // count
    separators = clauses.data[36::37]
    if width > _MOST_TABLES or separators + ";" != ("&" * (width - 1) + ";") * count:
        raise Declined("the clauses do not form a table")
    firsts: dict[str, int] = {}
    rows = np.fromiter(map(firsts.setdefault, tokens, range(len(tokens))), np.intp, len(tokens))
    places = np.fromiter(firsts.values(), np.intp, len(firsts))
    if ((rows - np.arange(len(rows))) % width).any():
        raise Declined("a row stands in two columns")
    read, blocks = inputs.read(list(firsts))
    if any(len(members) > 1 for members in blocks.values()) or read.min() < 0:
        raise Declined("the rows are not independent")
    chances = np.zeros(len(tokens))
    chances[places] = read
    columns = list(rows.reshape(count, width).T)
    (result,) = _solve(np.zeros(count, np.intp), columns, chances)
    if result < _LEAST_PROBABILITY:
        raise Declined("the probability needs logarithms")
    return float(result)


def _pairs(first: Labels, second: Labels) -> Labels:
    """Numbers the distinct pairs from 0."""
    poll()
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _one_each(labels: Labels, values: Labels) -> Labels:
    """For each label, the value that goes with it."""
    chosen = np.empty(labels.max() + 1, np.intp)
    chosen[labels] = values
    return chosen


def _solve(
    groups: Labels, columns: list[Labels], chances: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each group of clauses, which no row crosses, the probability that one holds."""
    if len(columns) == 1:
        rows = np.flatnonzero(np.bincount(columns[0]))
        owners, parts = _one_each(columns[0], groups)[rows], chances[rows]
    else:
        components = _components(columns)
        first = _factor(components, columns)
        sides = (
            [c for n, c in enumerate(columns) if (n in first) == side] for side in (True, False)
        )
        owners = _one_each(components, groups)
        parts = np.prod([_solve(components, side, chances) for side in sides], axis=0)
    with np.errstate(divide="ignore"):
        return -np.expm1(np.bincount(owners, np.log1p(-parts)))


def _components(columns: list[Labels]) -> Labels:
    """Spreads the least label. In a product every clause is within two steps of every other."""
    labels = columns[0]
    for _ in range(3):
        before = labels
        for column in (*columns[1:], columns[0]):
            least = np.full(column.max() + 1, labels.max())
            np.minimum.at(least, column, labels)
            labels = least[column]
        if np.array_equal(labels, before):
            return np.unique(labels, return_inverse=True)[1]
    raise Declined("the clauses are not hierarchical")


def _factor(components: Labels, columns: list[Labels]) -> list[int]:
    """Some of the columns, such that each component is their rows times those of the others."""

    def distinct(places: list[int]) -> Labels:
        labels = columns[places[0]]
        for place in places[1:]:
            labels = _pairs(labels, columns[place])
        return np.bincount(_one_each(labels, components)[np.flatnonzero(np.bincount(labels))])

    def is_product(left: list[int], right: list[int]) -> bool:
        return np.array_equal(distinct(left + right), distinct(left) * distinct(right))

    first, others = [0], list(range(1, len(columns)))
    for place in first if len(others) > 1 else ():
        tied = [other for other in others if not is_product([place], [other])]
        first += tied
        others = [other for other in others if other not in tied]
    if not (others and is_product(first, others)):
        raise Declined("the clauses are not hierarchical")
    return first
