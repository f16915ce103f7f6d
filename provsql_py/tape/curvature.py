"""Proves some traced values concave, by the composition rules of convex analysis."""

from functools import reduce
from operator import and_

import numpy as np

from provsql_py.tape.graph import Node, schedule
from provsql_py.tape.tracer import Tracer, Value

# What is known of every entry of a node, as bits. A linear one has both.
UNKNOWN, CONVEX, CONCAVE, LINEAR, FIXED = 0, 1, 2, 3, 7
_NEGATED = {UNKNOWN: UNKNOWN, CONVEX: CONCAVE, CONCAVE: CONVEX, LINEAR: LINEAR, FIXED: FIXED}
# For a function of one argument: what that must be, and what the result then is.
_COMPOSITIONS = {
    "exp": (CONVEX, CONVEX),
    "softplus": (CONVEX, CONVEX),
    "softminus": (CONCAVE, CONVEX),
    "square": (LINEAR, CONVEX),
    "absolute": (LINEAR, CONVEX),
    "log": (CONCAVE, CONCAVE),
    "log_ndtr": (CONCAVE, CONCAVE),
}


def concave(value: Value, held: np.ndarray | None = None) -> bool:
    """True only if the value is concave, and so has no second peak, in the parameters not `held`."""
    if type(value) is not Tracer:
        return True
    known: dict[Node, int] = {value.graph.input: LINEAR}
    for node in schedule([value.node()]):
        picks = node.operation == "gather" and node.arguments[0] is value.graph.input
        if picks and held is not None and held[node.data].all():
            known[node] = FIXED
        elif node not in known:
            known[node] = _curvature(node, known)
    return bool(known[value.node()] & CONCAVE)


def _curvature(node: Node, known: dict[Node, int]) -> int:
    operation, arguments = node.operation, [known[argument] for argument in node.arguments]
    common = reduce(and_, arguments, FIXED)
    if common == FIXED or operation in ("add", "gather", "concatenate", "segment_sum"):
        return common
    if operation == "subtract":
        return arguments[0] & _NEGATED[arguments[1]]
    if operation == "multiply" and FIXED in arguments:
        place = arguments.index(FIXED)
        factor = node.arguments[place]
        ends = factor.data if factor.operation == "constant" else np.array(factor.bounds[:2])
        return _scaled(arguments[1 - place], ends)
    if operation == "matvec":
        (source,) = node.arguments
        result, start = LINEAR, 0
        for part in source.arguments if source.operation == "concatenate" else (source,):
            result &= _scaled(known[part], node.data[:, start : start + part.size])
            start += part.size
        return result
    if operation == "logit_loss" and arguments[0] == LINEAR:
        return _scaled(CONVEX, node.arguments[1].data) & _scaled(CONVEX, node.arguments[2].data)
    needed, result = _COMPOSITIONS.get(operation, (LINEAR, UNKNOWN))
    return result if arguments[0] & needed == needed else UNKNOWN


def _scaled(curvature: int, factors: float | np.ndarray) -> int:
    if curvature not in (CONVEX, CONCAVE) or np.min(factors) >= 0:
        return curvature
    return _NEGATED[curvature] if np.max(factors) <= 0 else UNKNOWN
