"""Expected Shapley and Banzhaf values of rows (Karmakar, Monet, Senellart and Bressan 2024).

Both are derivatives of F(q), the probability of the event when each row x exists with probability
q_x. With p the rows' own probabilities, the Shapley value of x is p_x ∫₀¹ ∂F/∂q_x (t p) dt (Owen
1972), and the Banzhaf value is p_x ∂F/∂q_x (p / (1 + p)) Π_{y ≠ x} (1 + p_y). One pass up the
decomposition and one down give the derivatives for all rows.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from provsql_py.circuit.gates import ONE, ZERO, Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, LimitExceeded, OutOfRange, Unsupported
from provsql_py.lineage import inputs
from provsql_py.lineage.decomposition import Step, simple_step, split
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.lowering import lower
from provsql_py.runtime import poll, polling

MAX_ROWS = 50_000
MAX_WORK = 20_000_000
_MOST_NODES = 512
_CELLS = 2**22


class _Known(NamedTuple):
    """The values for an event, and what was read of its rows to find them."""

    tokens: str
    chances: bytes
    values: dict[str, float]


_latest: LRUCache[tuple[str, Gate], _Known] = LRUCache(2)


def values(kind: str, event: Gate) -> dict[str, float]:
    """The `shapley` or `banzhaf` value of each row that an event mentions, by its token.

    A query may ask for each row in turn, so the values are kept while the rows' probabilities hold.
    """
    if known := _latest.pop((kind, event), None):
        chances, blocks = inputs.read(known.tokens)
        known = None if blocks or chances.tobytes() != known.chances else known
    if not known:
        found, chances = _computed(kind, event)
        known = _Known(",".join(found), chances.tobytes(), found)
    _latest[kind, event] = known
    return known.values


def _computed(kind: str, event: Gate) -> tuple[dict[str, float], Any]:
    (root,), variables = lower([event], to_explain=True)
    if any(len(variable.rows) > 1 for variable in variables):
        raise Unsupported("these values are defined for independent rows, not those of repair_key")
    if len(variables) > MAX_ROWS:
        raise LimitExceeded(f"the event has more than {MAX_ROWS:,} rows")
    formulas = Formulas(variables)
    formulas.budget = MAX_WORK
    steps: dict[Gate, Step] = {}

    def parts(gate: Gate) -> Any:
        if gate.op in ("input", "one", "zero"):
            return ()
        steps[gate] = simple_step(formulas, gate) or split(formulas, gate)
        return steps[gate].parts

    if any(
        gate.op in ("rv", "conditioned", "fitted", "observe", "skipped") for gate in walk([root])
    ):
        raise Unsupported("these values are defined for events about rows alone, with no condition")
    try:
        order = walk([root], children=parts)
    except Declined:
        raise LimitExceeded("the event is too entangled to be decomposed exactly") from None
    rows = {row: p for variable in variables for row, p in variable.rows.items()}
    chances = np.array(list(rows.values()))
    if kind == "banzhaf":
        if (size := np.log1p(chances).sum()) > 690:
            raise OutOfRange(f"Banzhaf values over {len(rows):,} rows do not fit in a double")
        points = (chances / (1 + chances))[:, None]
        slopes = _slopes(order, steps, dict(zip(rows, points, strict=True)))
        result = points[:, 0] * math.exp(size) * slopes[:, 0]
    else:
        nodes, weights = _quadrature(len(rows))
        result, size = np.zeros(len(rows)), max(1, _CELLS // (len(order) + len(rows)))
        for start in range(0, len(nodes), size):
            points = np.outer(chances, nodes[start : start + size])
            slopes = _slopes(order, steps, dict(zip(rows, points, strict=True)))
            result += chances * (slopes @ weights[start : start + size])
    return dict(zip(map(inputs.token_of, rows), result.tolist(), strict=True)), chances


@lru_cache(maxsize=64)
def _quadrature(rows: int) -> tuple[Any, Any]:
    """Gauss-Legendre on [0, 1]: exact up to 1,023 rows.

    Beyond, a probability of n rows varies on no scale finer than √(t (1 - t) / n), and the nodes'
    spacing has that shape, so that a multiple of √n of them reaches rounding error.
    """
    from scipy.special import roots_legendre

    count = min(rows // 2 + 1, max(_MOST_NODES, 8 * math.isqrt(rows)))
    nodes, weights = roots_legendre(count)
    return (nodes + 1) / 2, weights / 2


def _slopes(order: list[Gate], steps: dict[Gate, Step], points: dict[Gate, Any]) -> Any:
    """∂F/∂q for each row, at each point. Each gate has its probability and its complement."""
    if not points:
        return np.zeros((0, 1))
    ones = np.ones_like(next(iter(points.values())))
    sides = {ONE: (ones, 0 * ones), ZERO: (0 * ones, ones)}
    sides.update((row, (point, 1 - point)) for row, point in polling(points.items()))
    partials: dict[Gate, list[tuple[Gate, Any]]] = {}
    for gate in filter(steps.__contains__, order):
        poll()
        kind, parts, _, rows = steps[gate]
        true, false = (np.array(side) for side in zip(*map(sides.__getitem__, parts), strict=True))
        if kind == "not":
            sides[gate], partials[gate] = (false[0], true[0]), [(parts[0], -ones)]
        elif kind == "cases":
            assert rows[0] is not None
            weights = np.array(sides[rows[0]])
            sides[gate] = (weights * true).sum(axis=0), (weights * false).sum(axis=0)
            gain = np.where(true.sum(axis=0) < 1, true[0] - true[1], false[1] - false[0])
            partials[gate] = [*zip(parts, weights, strict=True), (rows[0], gain)]
        else:
            factors, others = (true, false) if kind == "times" else (false, true)
            before = np.cumprod(np.vstack([ones, factors]), axis=0)
            after = np.cumprod(np.vstack([ones, factors[:0:-1]]), axis=0)[::-1]
            pair = before[-1], (before[:-1] * others).sum(axis=0)
            sides[gate] = pair if kind == "times" else pair[::-1]
            partials[gate] = list(zip(parts, before[:-1] * after, strict=True))
    slopes = {order[-1]: ones}
    for gate in reversed(partials):
        for part, partial in polling(partials[gate]):
            slopes[part] = slopes.get(part, 0) + slopes[gate] * partial
    return np.array([slopes.get(row, 0 * ones) for row in polling(points)])
