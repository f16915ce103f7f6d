"""A family's mean and variance as gates over its parameters, from running its own formulas."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.errors import Declined

_OPS = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "div",
    np.power: "pow",
    np.negative: "neg",
    np.exp: "exp",
    np.sqrt: "sqrt",
}


class _Traced(NDArrayOperatorsMixin):
    def __init__(self, gate: Gate) -> None:
        self.gate = gate

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        args = list(map(_gate, inputs))
        if function is np.square:
            return _Traced(make("mul", *args, *args))
        if function is np.expm1:
            return _Traced(make("exp", *args)) - 1
        if function not in _OPS or method != "__call__":
            self._refuse()
        if function is np.multiply and gates.UNIT in args:
            return _Traced(args[args[0] is gates.UNIT])
        return _Traced(make(_OPS[function], *args))

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise Declined("the moments are no simple function of the parameters")

    __array_function__ = __array__ = __bool__ = __float__ = __getattr__ = __getitem__ = _refuse


def _gate(value: Any) -> Gate:
    return value.gate if isinstance(value, _Traced) else gates.value(value)


def moment_gate(leaf: Gate, order: int) -> Gate:
    """The mean (order 1) or the variance (order 2) of a leaf, given its parameters."""
    family = leaf.data
    parameters = [np.float64(0) + a.number if a.op == "value" else _Traced(a) for a in leaf.args]
    index = family.tail_index(*parameters)
    if isinstance(index, _Traced) or np.any(index <= order):
        raise Declined("the moments of a leaf may diverge")
    return _gate((family._mean if order == 1 else family._variance)(*parameters))
