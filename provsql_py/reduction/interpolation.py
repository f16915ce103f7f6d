"""The laws of very many normal variables given a few scales, from a few exact evaluations.

Scales that much data pin down leave each mean and log deviation close to a polynomial in them. It is
interpolated at well-spread points (by pivoted QR), and used only if it holds at further points.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.inference.solution import Draws
from provsql_py.lowering.joint import computed, entries
from provsql_py.model.simulation import Simulation
from provsql_py.model.variables import width
from provsql_py.reduction.replacing import fresh_leaf
from provsql_py.runtime import poll

_DEGREES = (4, 6)
_MOST_SCALES = 4
_CHECKS = 24
# In deviations, at the heaviest points. It loosens with the fourth root of a point's weight.
_TOLERANCE = 2e-5
_NUMBERS_PER_PIECE = 500_000


def pieces(law: Gate, points: Draws) -> Iterator[Gate]:
    """Leaves that stand in at the points for the rows of a normal leaf, a few rows each."""
    from scipy.linalg import qr

    drawn = list(points.values)
    if not 0 < sum(map(width, drawn)) <= _MOST_SCALES:
        raise Declined("too many variables are drawn")
    logs = np.zeros(points.size) if points.log_weights is None else points.log_weights
    weights, simulation = np.exp((logs - logs.max()) / 4), Simulation(law.args, drawn)
    for degree in _DEGREES:
        basis = _Monomials(np.hstack(list(points.values.values())), degree)
        design = basis(*points.values.values())
        count = design.shape[1]
        if points.size < 4 * count:
            break
        order = qr((design * weights[:, None]).T, mode="r", pivoting=True)[1]
        others = order[count:][np.argsort(-weights[order[count:]])]
        chosen = np.append(order[:count], others[:: -(-len(others) // _CHECKS)])
        values = {leaf: own[chosen] for leaf, own in points.values.items()}
        shape = len(chosen), width(law)
        means, spreads = (
            np.broadcast_to(part, shape) for part in simulation.run(len(chosen), None, values)
        )
        solver, checks = np.linalg.pinv(design[chosen[:count]]), design[chosen[count:]]
        tables, step = [], max(2, _NUMBERS_PER_PIECE // points.size)
        for rows in np.array_split(np.arange(shape[1]), max(1, shape[1] // step)):
            poll()
            exact = np.hstack([means[:, rows], np.log(spreads[:, rows])])
            table = solver @ (exact[:count] - exact[0])
            table[0] += exact[0]
            errors = np.abs(checks @ table - exact[count:]) * weights[chosen[count:], None]
            errors[:, : len(rows)] /= spreads[count:, rows]
            if not errors.max() < _TOLERANCE:
                break
            tables.append(table)
        else:
            return map(partial(_leaf, basis, drawn), tables)
    raise Declined("the laws are no polynomials in the drawn variables")


def _leaf(basis: "_Monomials", drawn: list[Gate], table: np.ndarray) -> Gate:
    rows = table.shape[1] // 2

    def parameters(*values: np.ndarray) -> np.ndarray:
        both = basis(*values) @ table
        np.exp(both[:, rows:], out=both[:, rows:])
        return both

    vector, places = computed(parameters, drawn, 2 * rows), np.arange(rows)
    return fresh_leaf("normal", (entries(vector, places), entries(vector, rows + places)), rows)


class _Monomials:
    """Up to a degree, the constant first, in standardised variables or in logs of positive ones."""

    def __init__(self, values: np.ndarray, degree: int) -> None:
        self._positive = values.min(axis=0) > 0
        logged = np.log(values, out=values.copy(), where=self._positive)
        self._centre, self._spread = logged.mean(axis=0), 2 * logged.std(axis=0)
        self._factors = list(combinations_with_replacement(range(values.shape[1] + 1), degree))

    def __call__(self, *columns: np.ndarray) -> np.ndarray:
        values = np.hstack(columns)
        logged = np.log(values, out=values, where=self._positive)
        standard = np.column_stack([np.ones(len(values)), (logged - self._centre) / self._spread])
        return standard[:, self._factors].prod(axis=2)
