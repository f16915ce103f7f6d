"""A gate multiplied out over some of the gates under it, which are called holes here."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined

Hole = TypeVar("Hole")
_MOST_PRODUCTS = 1000


class Product(NamedTuple, Generic[Hole]):
    """Some holes times a factor. The factor has no hole under it, unless it is `linked`."""

    holes: tuple[Hole, ...]
    factor: Gate
    linked: bool = False


class Coefficients:
    """Of products whose holes are places in an array of numbers. Its last number is 1."""

    def __init__(self, products: Sequence[Product[int]]) -> None:
        degree = max(1, *(len(product.holes) for product in products))
        self._places = np.array(
            [(*holes, *[-1] * (degree - len(holes))) for holes, *_ in products]
        ).T
        self._only = self._places[0] if degree == 1 else None

    def __call__(self, literals: np.ndarray) -> np.ndarray:
        return literals[self._places].prod(axis=0) if self._only is None else literals[self._only]


def products_of(
    root: Gate, holes: Mapping[Gate, Hole], links: Collection[str] = ()
) -> list[Product[Hole]]:
    """The products whose sum is the root. A hole may also stand under one of the `links`."""
    sums = {gate: [Product((hole,), gates.UNIT)] for gate, hole in holes.items()}
    holed = set(holes)
    for gate in walk([root], lambda gate: gate not in holes):
        parts = [sums[arg] for arg in gate.args]
        if holed.isdisjoint(gate.args):
            sums[gate] = [Product((), gate)]
            continue
        if gate.op in links:
            sums[gate] = [Product((), gate, True)]
        elif gate.op in ("add", "sub", "neg"):
            if gate.op != "add":
                minus: list[Product[Hole]] = [Product((), gates.value(-1))]
                parts[-1] = _multiplied([parts[-1], minus])
            _require_few(sum(map(len, parts)))
            sums[gate] = [product for part in parts for product in part]
        elif gate.op == "mul":
            sums[gate] = _multiplied(parts)
        else:
            raise Declined(f"a literal stands under {gate.op}")
        holed.add(gate)
    return sums[root]


def _multiplied(parts: list[list[Product[Hole]]]) -> list[Product[Hole]]:
    _require_few(math.prod(map(len, parts)))
    products = []
    for choice in itertools.product(*parts):
        factors = [product.factor for product in choice if product.factor is not gates.UNIT]
        if (linked := any(product.linked for product in choice)) and len(factors) > 1:
            raise Declined("a link function is multiplied by more than a literal")
        factor = make("mul", *factors) if factors else gates.UNIT
        products.append(Product(sum((product.holes for product in choice), ()), factor, linked))
    return products


def _require_few(count: int) -> None:
    if count > _MOST_PRODUCTS:
        raise Declined("the formula has too many terms")
