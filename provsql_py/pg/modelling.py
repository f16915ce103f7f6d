"""Log-density factors, and constructors of several correlated variables at once."""

import math
from collections.abc import Sequence

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, identity
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import NUMBER
from provsql_py.circuit.writing import combine
from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.pg import arguments
from provsql_py.pg.values import dump, load
from provsql_py.runtime import poll

MOST_ENTRIES = 64
_INDEFINITE = "the covariance must be positive definite"


def factor(log_weight: str) -> str:
    """The density of an exponential variable at 0 is its rate.

    A literal goes into the observation's weight instead, since its exponential may overflow.
    """
    number, tag = arguments.literal(log_weight, "log_weight"), identity.fresh()
    if number is None:
        return combine(f"observe(exponential(exp({log_weight})){tag},0)", log_weight)
    if number == -math.inf:
        return "zero()"
    rate = number_text(math.exp(math.copysign(1, number)))
    return f"observe(exponential({rate}){tag},0,{arguments.finite(abs(number), 'log_weight')})"


def multivariate_normal(
    mean: Sequence[str] | None, covariance: Sequence[Sequence[str]] | None, *name: str | None
) -> list[str] | None:
    """mean + L·z for standard normal z, where L·Lᵀ is the covariance."""
    if mean is None or covariance is None:
        return None
    arguments.entries(mean, "mean")
    size = _checked_size(len(mean), "mean")
    if len(covariance) != size or any(type(r) is not list or len(r) != size for r in covariance):
        raise InvalidArgument(f"the argument covariance must be a {size} by {size} array")
    for row in covariance:
        arguments.entries(row, "covariance")
    matrix = [[load(text, "covariance", NUMBER) for text in row] for row in covariance]
    if matrix != list(map(list, zip(*matrix, strict=True))):
        raise InvalidArgument("the argument covariance must be symmetric")
    return _correlated([load(text, "mean", NUMBER) for text in mean], matrix, name)


def gaussian_process(
    x: Sequence[float] | None, amplitude: str | None, length: str | None, *name: str | None
) -> list[str] | None:
    """Mean 0 and covariance amplitude² · (exp(−(x − x')² / (2·length²)) + 1e-10 where x is x')."""
    if x is None or amplitude is None or length is None:
        return None
    places = arguments.numbers(x, "x").tolist()
    size = _checked_size(len(places), "x")
    height, reach = load(amplitude, "amplitude", NUMBER), load(length, "length", NUMBER)
    for argument, gate in (("amplitude", height), ("length", reach)):
        if gate.op == "value" and not 0 < gate.data < math.inf:
            raise InvalidArgument(f"the argument {argument} must be positive, got {gate.data}")
    decay = make("pow", reach, gates.value(-2))
    matrix = [
        [make("exp", make("mul", gates.value((a - b) * (b - a) / 2), decay)) for b in places]
        for a in places
    ]
    for row in range(size):
        matrix[row][row] = gates.value(1 + 1e-10)
    return _correlated([gates.NOUGHT] * size, matrix, name, height)


def _checked_size(size: int, argument: str) -> int:
    if size > MOST_ENTRIES:
        raise LimitExceeded(f"the argument {argument} has more than {MOST_ENTRIES} entries")
    return size


def _correlated(
    mean: list[Gate], matrix: list[list[Gate]], name: Sequence[str | None], scale: Gate = gates.UNIT
) -> list[str]:
    tag = identity.of_name(name[0]) if name else identity.fresh()
    normal, standard = families.get("normal"), (gates.NOUGHT, gates.UNIT)
    noise = [gates.leaf(normal, standard, f"#{tag}.z{row}") for row in range(len(mean))]
    values = []
    for centre, row in zip(mean, _cholesky(matrix), strict=True):
        value = make("add", *(make("mul", *pair) for pair in zip(row, noise, strict=False)))
        value = value if scale is gates.UNIT else make("mul", scale, value)
        values.append(value if centre is gates.NOUGHT else make("add", centre, value))
    whole = dump(gates.intern("vector", tuple(values)))
    texts = [f"element({whole},{place})" for place in range(1, len(mean) + 1)]
    if name:
        texts = [f"named({text}){tag}[{place}]" for place, text in enumerate(texts, 1)]
    return [combine(text, whole) for text in texts]


def _cholesky(matrix: list[list[Gate]]) -> list[list[Gate]]:
    """The rows of the lower factor, each up to its diagonal."""
    if all(entry.op == "value" for entries in matrix for entry in entries):
        try:
            lower = np.linalg.cholesky([[entry.data for entry in entries] for entries in matrix])
        except np.linalg.LinAlgError:
            raise InvalidArgument(_INDEFINITE) from None
        return [list(map(gates.value, row[: n + 1])) for n, row in enumerate(lower.tolist())]
    factor: list[list[Gate]] = []
    for entries in matrix:
        poll()
        row: list[Gate] = []
        for entry, earlier in zip(entries, [*factor, row], strict=False):
            if products := [make("mul", *pair) for pair in zip(row, earlier, strict=False)]:
                entry = make("sub", entry, make("add", *products))
            if earlier is not row:
                row.append(make("div", entry, earlier[-1]))
            elif entry.op == "value" and not entry.data > 0:
                raise InvalidArgument(_INDEFINITE)
            else:
                row.append(make("sqrt", entry))
        factor.append(row)
    return factor
