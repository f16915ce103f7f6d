"""The probability of a group of joined rows, in a few passes over arrays.

Each clause takes one row from each table. When the query is hierarchical (Dalvi and Suciu 2007),
or the data happen to be, the clauses fall into independent components, and each component is the
product of its projections on two sets of tables. All components are handled at once. Rows that
exclude each other add up, if they stand together.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.storage import Chances
from provsql_py.errors import Declined
from provsql_py.lineage import inputs
from provsql_py.lineage.inputs import WIDTH
from provsql_py.runtime import poll, polling

Labels = NDArray[np.intp]
_LEAST_PROBABILITY = 1e-280
_MOST_TABLES = 16
_BLOCK, _PARTS = 2**17, 61
_MULTIPLIERS = np.cumprod(np.full(4, 0x9E3779B97F4A7C15, np.uint64))


def probability(event: Gate) -> float:
    """The probability of some joined rows, or of a union of such."""
    if event.op == "input" or (event.op == "join" and all(g.op == "input" for g in event.args)):
        tokens = dict.fromkeys(map(inputs.token_of, event.args or [event]))
        chances, blocks = inputs.read(",".join(tokens))
        if chances.min() < 0 or any(len(members) > 1 for members in blocks.values()):
            raise Declined("the rows are not independent")
        result = math.prod(chances.tolist())
    else:
        result = _of_clauses(_spelled(event))
    if result < _LEAST_PROBABILITY:
        raise Declined("the probability needs logarithms")
    return result


def numbered(text: str) -> tuple[Labels, Chances, Labels]:
    """For tokens that are each followed by one character: the number of each, and by that number
    its probability and its variable, which the rows of a block share."""
    cells = np.frombuffer(bytearray(text, "ascii"), np.uint8).reshape(-1, WIDTH)
    poll()
    cells[:, -1] = ord(",")
    places, rows = _distinct(cells)
    chances, blocks = inputs.read(str(cells.take(places, axis=0).ravel()[:-1].data, "ascii"))
    if chances.min() < 0:
        raise Declined("a token names a gate")
    variables = np.arange(len(places))
    for members in polling(blocks.values()):
        if len(members) > 1:
            variables[members] = members[0]
    return rows, chances, variables


def _spelled(event: Gate) -> str:
    """A `clauses` gate's text, or the like for an `or_agg` of rows, with a last semicolon."""
    if event.op == "clauses":
        return str(event.data + ";")
    if event.op == "plate" and event.data.op == "plus":
        rows = event.args[0].args if event.args[0].op in ("times", "join") else event.args
        if all(row.op == "input" and row.rows for row in rows):
            clauses = polling(zip(*(row.identity.labels() for row in rows), strict=True))
            return ";".join(map("&".join, clauses)).replace("#", "") + ";"
    raise Declined("the event is no union of joined rows")


def _of_clauses(text: str) -> float:
    separators = text[WIDTH - 1 :: WIDTH]
    width = separators.find(";") + 1
    count = len(separators) // max(width, 1)
    is_table = (
        len(text) == WIDTH * width * count and separators == ("&" * (width - 1) + ";") * count
    )
    if not (is_table and text.isascii() and width <= _MOST_TABLES):
        raise Declined("the clauses do not form a table")
    rows, chances, variables = numbered(text)
    columns = list(rows.reshape(count, width).T.copy())
    if width > 1:
        _owners(variables[rows], np.tile(np.arange(width), count))
    return float(_solve(np.zeros(count, np.intp), columns, chances, variables)[0])


def _owners(variables: Labels, groups: Labels) -> Labels:
    """The one group in which each variable stands."""
    owners = _one_each(variables, groups)
    if (owners[variables] != groups).any():
        raise Declined("a row or a block stands in two places")
    return owners


def _distinct(cells: NDArray[np.uint8]) -> tuple[Labels, Labels]:
    """A place for each distinct token, and each token's number. Sorting hashes is much faster."""
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(cells), _BLOCK)]
    words = cells[:, WIDTH - 33 : -1].view(np.uint64)
    numbers = _ranks(np.concatenate([words[block] @ _MULTIPLIERS for block in polling(blocks)]))
    places = _one_each(numbers, np.arange(len(numbers)))
    for block in polling(blocks):
        if cells.take(places[numbers[block]], axis=0).tobytes() != cells[block].tobytes():
            raise Declined("two tokens have one hash")
    return places, numbers


def _ranks(keys: NDArray[Any]) -> Labels:
    """Numbers the distinct keys from 0. Many are first parted by a remainder, to poll between."""
    if len(keys) <= _BLOCK:
        return np.unique(keys, return_inverse=True)[1]
    parts = (keys % _PARTS).astype(np.uint8)
    order = np.argsort(parts, kind="stable")
    ranks, count = np.empty(len(keys), np.intp), 0
    for places in polling(np.split(order, np.cumsum(np.bincount(parts))[:-1])):
        distinct, inverse = np.unique(keys[places], return_inverse=True)
        ranks[places] = count + inverse
        count += len(distinct)
    return ranks


def _pairs(first: Labels, second: Labels) -> Labels:
    """Numbers the distinct pairs from 0."""
    return _ranks(first * (second.max() + 1) + second)


def _one_each(labels: Labels, values: Labels) -> Labels:
    """For each label, the value that goes with it."""
    poll()
    chosen = np.empty(labels.max() + 1, np.intp)
    chosen[labels] = values
    return chosen


def _solve(groups: Labels, columns: list[Labels], chances: Chances, variables: Labels) -> Chances:
    """For each group of clauses, which no row crosses, the probability that one holds."""
    if len(columns) == 1:
        rows = np.flatnonzero(np.bincount(columns[0]))
        sums = np.bincount(variables[rows], chances[rows])
        used = np.flatnonzero(np.bincount(variables[rows]))
        owners, parts = _owners(variables[columns[0]], groups)[used], np.minimum(sums[used], 1)
    else:
        components = _components(columns)
        first = _factor(components, columns)
        sides = (
            [c for n, c in enumerate(columns) if (n in first) == side] for side in (True, False)
        )
        owners = _one_each(components, groups)
        parts = np.prod([_solve(components, side, chances, variables) for side in sides], axis=0)
    with np.errstate(divide="ignore"):
        return -np.expm1(np.bincount(owners, np.log1p(-parts)))


def _components(columns: list[Labels]) -> Labels:
    """Spreads the least label. In a product every clause is within two steps of every other."""
    labels = columns[0]
    for _ in range(3):
        before = labels
        for column in (*columns[1:], columns[0]):
            poll()
            least = np.full(column.max() + 1, labels.max())
            np.minimum.at(least, column, labels)
            labels = least[column]
        if np.array_equal(labels, before):
            return _ranks(labels)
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
