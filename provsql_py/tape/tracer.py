"""A traced value, held as offset + Σ coefficient × node with constant scalars or columns.

Linear arithmetic only edits that form. It becomes nodes when something non-linear needs it, which
is how a linear predictor turns into one matrix product, and a sum into sufficient statistics.
"""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any, TypeAlias

import numpy as np

from provsql_py.runtime import polling
from provsql_py.tape.graph import UNKNOWN, Bounds, Graph, Node

Constant: TypeAlias = float | np.ndarray
Value: TypeAlias = "Tracer | float | np.ndarray"

# Longer forms are turned into nodes, so that a chain of n additions costs O(n).
MOST_SCALAR_TERMS = 32
MOST_VECTOR_TERMS = 1024
LONG_COLUMN = 10_000

# What numpy's and scipy's functions do to tracers, by name. The sibling modules fill it.
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function as the traced meaning of the numpy or scipy functions so named."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _operator(name: str, *, swap: bool = False) -> Callable[..., Any]:
    if swap:
        return lambda self, other: RULES[name](other, self)
    return lambda *operands: RULES[name](*operands)


class Tracer:
    """A scalar (size 1) or a vector that depends on the parameters."""

    __slots__ = ("_negation", "_node", "graph", "offset", "size", "terms")

    def __init__(
        self, graph: Graph, terms: dict[Node, Constant], offset: Constant, size: int
    ) -> None:
        self.graph = graph
        self.terms = terms
        self.offset = offset
        self.size = size
        self._node: Node | None = None
        self._negation: Tracer | None = None

    def of(self, node: Node, size: int = 1) -> "Tracer":
        """A node of the same graph as a tracer, repeated to `size` if it is a scalar."""
        tracer = Tracer(self.graph, {node: 1.0}, 0.0, max(size, node.size))
        tracer._node = node
        return tracer

    def node(self) -> Node:
        """The node that computes this value; a scalar one if all rows are equal."""
        if self._node is None:
            self._node = _lower(RULES["merge_softplus"](self))
        return self._node

    def full_node(self) -> Node:
        """As `node`, with an entry for every row."""
        node = self.node()
        if node.size == self.size:
            return node
        return self.graph.node("gather", (node,), self.size, np.zeros(self.size, np.intp))

    def bounds(self) -> Bounds:
        """Bounds on every row, by interval arithmetic over the terms."""
        low = high = self.offset
        is_open = False
        for node, coefficient in self.terms.items():
            known = node.bounds
            if type(coefficient) is float:
                if coefficient == 1.0 and len(self.terms) == 1 and is_zero(low):
                    return known
                ends = (coefficient * known.low, coefficient * known.high)
                low, high = low + min(ends), high + max(ends)
                is_open = is_open or known.open
                continue
            if known.low == -inf and known.high == inf:
                return UNKNOWN
            used = np.not_equal(coefficient, 0)
            with np.errstate(invalid="ignore"):
                both = np.where(used, np.multiply.outer(known[:2], coefficient), 0.0)
                low, high = low + both.min(axis=0), high + both.max(axis=0)
            is_open = is_open or (known.open and bool(used.all()))
        bounds = Bounds(least(low), greatest(high), is_open)
        return bounds if bounds.low <= bounds.high else UNKNOWN

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        known = RULES.get(ufunc.__name__)
        return known(*inputs) if known else RULES["opaque"](ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        known = RULES.get(function.__name__)
        return known(*inputs, **options) if known else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use np.where")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            index = np.arange(*index.indices(self.size))
        return RULES["take"](self, index)

    def __add__(self, other: Any) -> Any:
        return add(self, other)

    def __mul__(self, other: Any) -> Any:
        return RULES["multiply"](self, other) if type(other) is Tracer else scale(self, other)

    def __neg__(self) -> Any:
        """Remembered both ways, since each copy of a long form is costly to make and to lower."""
        if self._negation is None:
            self._negation = negation = scale(self, -1.0)
            negation._negation = self
        return self._negation

    __radd__ = __add__
    __rmul__ = __mul__
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __invert__ = _operator("logical_not")
    __abs__ = _operator("absolute")


def parameters(graph: Graph) -> Tracer:
    """The parameter vector."""
    return Tracer(graph, {graph.input: 1.0}, 0.0, graph.dimension)


def constant(value: Any) -> Constant:
    """A number or column as a float, when all its rows are equal, or else as a float array."""
    if type(value) is float:
        return value
    array = np.asarray(value, dtype=float)
    if array.ndim == 0:
        return float(array)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"cannot trace a constant of shape {array.shape}")
    if array[0] == array[-1] and (array == array[0]).all():
        return float(array[0])
    return array


def is_zero(value: Constant) -> bool:
    return type(value) is float and value == 0.0


def least(value: Constant) -> float:
    return value if isinstance(value, float) else float(value.min())


def greatest(value: Constant) -> float:
    return value if isinstance(value, float) else float(value.max())


def size_of(*values: Any) -> int:
    """The size that these values broadcast to."""
    size = 1
    for value in values:
        own = getattr(value, "size", 1)
        if own != 1:
            if size not in (1, own):
                raise ValueError(f"cannot broadcast vectors of sizes {size} and {own}")
            size = own
    return size


def resized(value: Any, size: int) -> Any:
    """A scalar repeated for `size` rows; a vector as it is."""
    if getattr(value, "size", 1) >= size:
        return value
    if type(value) is Tracer:
        wider = Tracer(value.graph, value.terms, value.offset, size)
        wider._node = value._node
        return wider
    return np.full(size, value, dtype=float)


def sealed(tracer: Tracer) -> Tracer:
    """The same value as a single term."""
    bounds = tracer.bounds()
    node = tracer.node()
    if node.bounds is UNKNOWN:
        node.bounds = bounds
    return tracer.of(node, tracer.size)


def _terms(tracer: Tracer) -> Iterable[tuple[Node, Constant]]:
    return polling(tracer.terms.items()) if tracer.size > LONG_COLUMN else tracer.terms.items()


def scale(tracer: Tracer, factor: Any) -> Any:
    """A tracer times a constant."""
    size = size_of(tracer, factor)
    factor = constant(factor)
    if type(factor) is float:
        if factor == 1.0:
            return resized(tracer, size)
        if factor == 0.0:
            return resized(0.0, size)
    several = len(tracer.terms) > 1 or not is_zero(tracer.offset)
    if several and not (abs(factor) < inf if type(factor) is float else np.isfinite(factor).all()):
        tracer = sealed(tracer)  # ∞ × (a − b) is not ∞ × a − ∞ × b
    terms = {node: coefficient * factor for node, coefficient in _terms(tracer)}
    offset = 0.0 if is_zero(tracer.offset) else tracer.offset * factor
    return Tracer(tracer.graph, terms, offset, size)


@rule("add")
def add(left: Any, right: Any) -> Any:
    if type(left) is not Tracer:
        left, right = right, left
    size = size_of(left, right)
    if type(right) is not Tracer:
        return Tracer(left.graph, left.terms, _sum(left.offset, constant(right)), size)
    terms = left.terms.copy()
    for node, coefficient in _terms(right):
        terms[node] = merged = _sum(terms.get(node, 0.0), coefficient)
        if is_zero(merged):
            del terms[node]
    offset = _sum(left.offset, right.offset)
    if not terms:
        return resized(offset, size)
    result = Tracer(left.graph, terms, offset, size)
    limit = MOST_SCALAR_TERMS if size == 1 else MOST_VECTOR_TERMS
    return sealed(result) if len(terms) > limit else result


def _sum(left: Constant, right: Constant) -> Constant:
    if is_zero(left):
        return right
    return left if is_zero(right) else constant(left + right)


def _lower(tracer: Tracer) -> Node:
    """Emit the nodes of a linear form, its scalars with columns as one matrix product."""
    graph, offset = tracer.graph, tracer.offset
    terms = sorted(tracer.terms.items(), key=lambda term: (term[0].size, term[0].number))
    scalars = [term for term in terms if term[0].size == 1]
    rows = size_of(*(coefficient for _, coefficient in scalars))
    result = None
    if rows > 1 or len(scalars) > 3:
        terms = terms[len(scalars) :]
        if size_of(offset) in (1, rows) and not is_zero(offset) and np.isfinite(offset).all():
            scalars.append((graph.constant(1.0), offset))
            offset = 0.0
        columns = np.empty((len(scalars), rows))
        for column, (_, coefficient) in polling(zip(columns, scalars, strict=True)):
            column[:] = coefficient
        vector = join(graph, [node for node, _ in scalars])
        result = graph.node("matvec", (vector,), rows, columns.T)
    elif type(offset) is float and offset != 0.0:
        result, offset = graph.constant(offset), 0.0
    for node, coefficient in terms:
        if type(coefficient) is float and coefficient == -1.0 and result is not None:
            result = graph.elementwise("subtract", result, node)
            continue
        if type(coefficient) is not float or coefficient != 1.0:
            node = graph.elementwise("multiply", graph.constant(coefficient), node)
        result = node if result is None else graph.elementwise("add", result, node)
    assert result is not None
    return result if is_zero(offset) else graph.elementwise("add", result, graph.constant(offset))


def join(graph: Graph, nodes: list[Node]) -> Node:
    """Concatenate nodes, merging neighbours that are picked from one vector."""
    runs: list[list[Node]] = []
    for node in nodes:
        previous = runs[-1][0] if runs else None
        if (
            previous is not None
            and node.operation == previous.operation == "gather"
            and node.arguments == previous.arguments
        ):
            runs[-1].append(node)
        else:
            runs.append([node])
    parts = []
    for run in runs:
        if len(run) > 1:
            index = np.concatenate([node.data for node in run])
            run = [graph.node("gather", run[0].arguments, len(index), index)]
        parts.append(run[0])
    if len(parts) == 1:
        return parts[0]
    return graph.node("concatenate", tuple(parts), sum(part.size for part in parts))
