"""The spread and the association of random variables across rows, as random variables."""

from collections.abc import Sequence

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import NUMBER
from provsql_py.errors import MalformedValue


def of_rows(name: str, parts: Sequence[tuple[int, Gate]]) -> Gate | None:
    """The SQL aggregate of this name over templates, each a number or a vector of two."""
    counts = [rows for rows, _ in parts]
    size = sum(counts)
    divisor = size - name.endswith("_samp")
    pairs = [row.args if row.op == "vector" else (row, row) for _, row in parts]
    if any(len(pair) != 2 or pair[0].kind != NUMBER for pair in pairs):
        raise MalformedValue("a row is not a well-formed random_variable")
    if divisor == 0 or (name == "corr" and size == 1):
        return None

    def total(templates: Sequence[Gate]) -> Gate:
        return make("add", *map(gates.plate, ["add"] * len(counts), counts, templates))

    def centred(templates: Sequence[Gate]) -> list[Gate]:
        mean = make("div", total(templates), gates.value(size))
        return [make("sub", template, mean) for template in templates]

    def products(left: list[Gate], right: list[Gate]) -> Gate:
        return total([make("mul", *pair) for pair in zip(left, right, strict=True)])

    first, second = (centred(side) for side in zip(*pairs, strict=True))
    if name == "corr":
        spreads = make("mul", products(first, first), products(second, second))
        return make("div", products(first, second), make("sqrt", spreads))
    covariance = make("div", products(first, second), gates.value(divisor))
    return make("sqrt", covariance) if name.startswith("stddev") else covariance
