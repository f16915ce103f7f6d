"""Central moments of sums and products over the rows of a plate, a column at a time."""

from math import comb

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.families._moments import cumulants, from_cumulants
from provsql_py.model.variables import has_repeats
from provsql_py.readouts.laws.numbers import Real, row_sum
from provsql_py.readouts.rules import algebra
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.linear import form_of, merged, times
from provsql_py.readouts.rules.traced import moment_gate


def product(values: Real, rows: int) -> Real:
    """The product over so many rows."""
    sign = 1 - 2 * (row_sum(1.0 * (np.asarray(values) < 0), rows) % 2)
    return sign * np.exp(row_sum(np.log(np.abs(values)), rows))


def central(plate: Gate, power: int, rest: "algebra.Monomial", frame: Frame) -> Real | None:
    """E (plate − its mean)^power · rest, or None where the rows do not come apart."""
    (row,), (op, rows, _) = plate.args, plate.data
    if op == "mul" and not rest and frame.rows_independent(row):
        return _of_product(row, rows, power, frame)
    if op != "add":
        return None
    if any(gate.rows for gate, _ in rest):
        # A row is correlated with the sum only through its own term.
        (other, own_power), *more = rest
        aligned = power == own_power == 1 and not more and other.rows == rows
        return (
            algebra.central([(row, 1), *rest], frame)
            if aligned and frame.rows_independent(row, other)
            else None
        )
    if rest:
        return _with_others(row, rows, rest, frame) if power == 1 else None
    if frame.rows_independent(row):
        own = [1.0, 0.0, *(algebra.central([(row, k)], frame) for k in range(2, power + 1))]
        return from_cumulants([row_sum(value, rows) for value in cumulants(own)])[power]
    return _total_variance(plate, frame) if power == 2 else None


def _with_others(row: Gate, rows: int, rest: "algebra.Monomial", frame: Frame) -> Real | None:
    (other, power), *more = rest
    is_sum = not more and power == 1 and other.op == "plate" and other.data[:2] == ("add", rows)
    if is_sum and frame.rows_independent(row, *other.args):
        rest = ((other.args[0], 1),)
    return row_sum(algebra.central([(row, 1), *rest], frame), rows)


def _of_product(row: Gate, rows: int, power: int, frame: Frame) -> Real | None:
    mean = algebra.mean(row, frame)
    if power == 2 and np.all(mean):
        growth = row_sum(np.log1p(algebra.central([(row, 2)], frame) / np.square(mean)), rows)
        return np.exp(2 * row_sum(np.log(np.abs(mean)), rows) + growth) * -np.expm1(-growth)
    raw = [product(algebra.about([(row, k, 0.0)], frame), rows) for k in range(power + 1)]
    terms = [comb(power, k) * raw[k] * (-raw[1]) ** (power - k) for k in range(power + 1)]
    return sum(terms) if np.all(np.abs(sum(terms)) >= 1e-6 * np.abs(terms[-1])) else None


def _total_variance(plate: Gate, frame: Frame) -> Real | None:
    """For rows that are fresh leaves: the mean of their variances, plus the variance of their means."""
    shares = form_of(plate, frame).terms
    if len(shares) != 1:
        return None
    ((leaf, share),) = shares.items()
    if leaf.op != "rv" or not leaf.rows or has_repeats(leaf) or np.ndim(share) > 1:
        return None
    try:
        mean, variance = moment_gate(leaf, 1), moment_gate(leaf, 2)
    except Declined:
        return None
    if leaf in frame.dependence.tangled:
        return None
    within = row_sum(np.square(share) * algebra.mean(variance, frame), leaf.rows)
    means = merged(gates.plate("add", leaf.rows, times(share, mean)), frame)
    return within + algebra.central([(means, 2)], frame.renewed([means]))
