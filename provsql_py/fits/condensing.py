"""A few weighted rows with the same likelihood as a large plate, whatever its variables' values.

Rows fall into classes that agree in all but some numbers, of which the log density reads only a few
sums. A class's rows are replaced by the fewest that have the same sums:

- normal and lognormal: the means and covariances of the datum and of the mean's coefficients;
- exponential and gamma: the arithmetic and geometric means of the datum;
- Poisson: the same of the exposure;
- any other family: nothing, so only equal rows are merged.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.walking import leaves, take, walk
from provsql_py.errors import Declined
from provsql_py.fits.classes import Classes, classes_of
from provsql_py.fits.products import Product, products_of
from provsql_py.runtime import polling

_LEAST_GAIN = 3
_MOST_COEFFICIENTS = 400
_NUMBERS_AT_ONCE = 2**18
# Rounding the few rows to doubles may move the log likelihood by this much at the very most.
_LARGEST_ERROR = 1e-5
_EPSILON = np.finfo(float).eps


def condensed(observation: Gate) -> Gate:
    """For the template of an observed leaf. The weights are the numbers of rows stood for."""
    leaf, datum, _ = observation.args
    if any(each.rows and each.identity.distinct for each in leaves(leaf.args)):
        raise Declined("each row has a variable of its own")
    name, parameters = leaf.data.name, list(leaf.args)
    sums = _expanded(parameters[0]) if name in ("normal", "lognormal", "poisson") else []
    varying = [product for product in sums if product.holes]
    columns: list[Any] = [
        reduce(np.multiply, [hole.number for hole in each.holes]) for each in varying
    ]
    data = np.broadcast_to(datum.number, observation.rows)
    with np.errstate(all="ignore"):
        if name in ("normal", "lognormal"):
            keys = [*(product.factor for product in sums), parameters[1]]
            classes = _classes(keys, observation.rows, len(columns) + 2)
            *columns, data = _simplices(
                [*columns, data if name == "normal" else np.log(data)], classes
            )
            data = data if name == "normal" else np.exp(data)
        elif name in ("exponential", "gamma"):
            data = _pairs(data, classes := _classes(parameters, observation.rows, 2))
        elif len(varying) == len(sums) == 1:
            classes = _classes([datum, sums[0].factor], observation.rows, 2)
            columns = [_pairs(columns[0], classes)]
            data = np.repeat(data[classes.firsts], 2)
        else:
            classes, varying = _classes([datum, *parameters], observation.rows, 1), []
            data = data[classes.firsts]
    if not np.isfinite(data).all():
        raise Declined("a datum is infinite")
    each = len(data) // len(classes.sizes)
    rows = np.repeat(classes.firsts, each)
    if varying:
        factors, new = take([product.factor for product in sums], rows), iter(columns)
        summands = [
            make("mul", gates.value(next(new)), factor) if product.holes else factor
            for product, factor in zip(sums, factors, strict=True)
        ]
        parameters = [make("add", *summands), *take(parameters[1:], rows)]
    else:
        parameters = take(parameters, rows)
    stand_in = gates.leaf(leaf.data, parameters, Ids.counting("#condensed.*", 1, len(rows)))
    weights = gates.value(np.repeat(classes.sizes / each, each))
    return gates.intern("observe", (stand_in, gates.value(data), weights))


def _expanded(parameter: Gate) -> list[Product[Gate]]:
    """A parameter as a sum of products of its columns. It is one factor if it is no such sum."""
    outer = walk([parameter], children=lambda gate: () if gate.op == "rv" else gate.args)
    columns = {gate: gate for gate in outer if gate.op == "value" and gate.rows}
    with suppress(Declined):
        if len(found := products_of(parameter, columns)) <= _MOST_COEFFICIENTS:
            return found
    return [Product((), parameter)]


def _classes(keys: Sequence[Gate], rows: int, each: int) -> Classes:
    """The rows that agree in all the keys, if `each` row for a class is far fewer than there are."""
    classes = classes_of(keys, rows)
    if len(classes.sizes) * each * _LEAST_GAIN > rows:
        raise Declined("too few rows are alike")
    return classes


def _pairs(column: np.ndarray, classes: Classes) -> np.ndarray:
    """For each class, the two numbers with its arithmetic mean m and geometric mean g.

    They are m ± √(m² − g²).
    """
    values = column[classes.order]
    if not 0 < values.min() <= values.max() < 1e300 / len(values):
        raise Declined("a number is not positive")
    means = np.add.reduceat(values, classes.starts) / classes.sizes
    logs = np.log(values / np.repeat(means, classes.sizes))
    log_squares = np.minimum(2 * np.add.reduceat(logs, classes.starts) / classes.sizes, 0.0)
    upper = 1 + np.sqrt(-np.expm1(log_squares))
    pairs = means[:, None] * np.column_stack([upper, np.exp(log_squares) / upper])
    if not pairs.min() > 1e-290:
        raise Declined("a geometric mean underflows")
    return pairs.ravel()


def _simplices(columns: Sequence[np.ndarray], classes: Classes) -> np.ndarray:
    """For each class, one row more than there are columns, with its means and covariances.

    The QR factor of (1, columns) holds the means in its first row, and below it a root of the
    scatter. The rows are the corners of a regular simplex, stretched by that root.
    """
    order, sizes = classes
    count, firsts = len(columns), classes.firsts
    origins = np.column_stack([column[firsts] for column in columns])
    owners = np.repeat(np.arange(len(sizes)), sizes)

    def rows(own: slice) -> np.ndarray:
        matrix = np.ones((count + 1, len(order[own])))
        matrix[1:] = [column[order[own]] for column in columns]
        matrix[1:] -= origins[owners[own]].T
        return matrix.T

    roots = _triangles(rows, sizes, count + 1)
    corners = np.linalg.qr(np.ones((count + 1, 1)), mode="complete")[0][:, 1:]
    spreads = roots[:, 1:, 1:] * np.sqrt((count + 1) / sizes)[:, None, None]
    points = origins[:, None] + (roots[:, :1, 1:] / roots[:, :1, :1] + corners @ spreads)
    scatters = np.square(roots[:, 1:, 1:]).sum(axis=0)
    # The datum is the last column. What counts is its spread around the others' best fit.
    deviations = np.sqrt(np.append(scatters.sum(axis=0)[:-1], scatters[-1, -1]) / len(order))
    errors = _EPSILON * np.abs(points).max(axis=(0, 1)) * len(order) * scatters.any(axis=0)
    if not (np.isfinite(deviations).all() and np.all(errors <= _LARGEST_ERROR * deviations)):
        raise Declined("a column varies too little for its size")
    return points.reshape(-1, count).T.copy()


def _triangles(rows: Callable[[slice], np.ndarray], sizes: np.ndarray, width: int) -> np.ndarray:
    """The QR factor of each run of rows: those of its blocks, stacked and factored again."""
    while True:
        height = int(np.clip(sizes.mean(), 3 * width, max(12 * width, 512)))
        counts = -(-sizes // height)
        lengths = np.full(counts.sum(), height)
        lengths[np.cumsum(counts) - 1] = sizes - (counts - 1) * height
        edges, roots = np.append(0, np.cumsum(lengths)), np.empty((len(lengths), width, width))
        step = max(1, _NUMBERS_AT_ONCE // (height * width))
        for start in polling(range(0, len(lengths), step)):
            own = lengths[start : start + step]
            blocks = np.zeros((len(own), height, width))
            blocks[np.arange(height) < own[:, None]] = rows(
                slice(*edges[[start, start + len(own)]])
            )
            roots[start : start + step] = np.linalg.qr(blocks, mode="r")
        if len(roots) == len(sizes):
            return roots
        rows, sizes = roots.reshape(-1, width).__getitem__, counts * width
