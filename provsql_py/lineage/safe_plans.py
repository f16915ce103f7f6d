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
from provsql_py.lineage.inputs import WIDTH
from provsql_py.runtime import poll

Labels = NDArray[np.intp]
_LEAST_PROBABILITY = 1e-280
_MOST_TABLES = 16
_MULTIPLIERS = np.cumprod(np.full(4, 0x9E3779B97F4A7C15, np.uint64))


def probability(clauses: Gate) -> float:
    """The probability of a `clauses` gate."""
    text = clauses.data + ";"
    separators = text[WIDTH - 1 :: WIDTH]
    width = separators.find(";") + 1
    count = len(separators) // max(width, 1)
    is_table = (
        len(text) == WIDTH * width * count and separators == ("&" * (width - 1) + ";") * count
    )
    if not (is_table and text.isascii() and width <= _MOST_TABLES):
        raise Declined("the clauses do not form a table")
    cells = np.frombuffer(text.encode(), np.uint8).reshape(-1, WIDTH).copy()
    cells[:, -1] = ord(",")
    places, rows = _distinct(cells)
    if ((places[rows] - np.arange(len(rows))) % width).any():
        raise Declined("a row stands in two columns")
    chances, blocks = inputs.read(cells[places].tobytes().decode()[:-1])
    if any(len(members) > 1 for members in blocks.values()) or chances.min() < 0:
        raise Declined("the rows are not independent")
    columns = list(rows.reshape(count, width).T)
    (result,) = _solve(np.zeros(count, np.intp), columns, chances)
    if result < _LEAST_PROBABILITY:
        raise Declined("the probability needs logarithms")
    return float(result)


def _distinct(cells: NDArray[np.uint8]) -> tuple[Labels, Labels]:
    """A place for each distinct token, and each token's number. Sorting hashes is much faster."""
    words = cells[:, WIDTH - 33 : -1].view(np.uint64)
    numbers = np.unique(words @ _MULTIPLIERS, return_inverse=True)[1]
    places = _one_each(numbers, np.arange(len(numbers)))
    if cells.take(places[numbers], axis=0).tobytes() != cells.tobytes():
        raise Declined("two tokens have one hash")
    return places, numbers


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
