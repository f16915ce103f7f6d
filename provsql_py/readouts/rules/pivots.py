"""Choosing a gate to hold fixed, so that what is left of a circuit falls to simpler rules."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import VECTOR
from provsql_py.errors import Declined
from provsql_py.readouts import effort
from provsql_py.readouts.rules.frames import Frame

Result = TypeVar("Result")
_MOST_GATES = 2000
_MOST_TRIED = 4


def by_rule_or_pivot(
    gate: Gate,
    frame: Frame,
    by_rule: Callable[[Gate, Frame], Result],
    by_pivot: Callable[[Gate, Frame], Result],
) -> Result:
    """The first that does not decline. The frame remembers both answers and refusals."""
    key, refusal = (by_rule, gate), (by_rule, gate, effort.dimensions())
    if key not in frame.memo and refusal not in frame.memo:
        frame.charge()
        with effort.deeper():
            try:
                frame.memo[key] = by_rule(gate, frame)
            except Declined as declined:
                frame.memo[refusal] = declined.reason
                if not isinstance(declined, effort.TooManyVariables):
                    with suppress(Declined):
                        frame.memo[key] = by_pivot(gate, frame)
    if key not in frame.memo:
        raise Declined(frame.memo[refusal])
    return frame.memo[key]


def with_pivot(roots: Sequence[Gate], frame: Frame, attempt: Callable[[Gate], Result]) -> Result:
    """What `attempt` makes of the first candidate that it does not decline."""
    key = "pivots", *roots
    candidates: list[Gate] | None = frame.dependence.memo.get(key)
    if candidates is None:
        candidates = frame.dependence.memo[key] = _candidates(roots, frame)
    reasons = []
    for pivot in list(candidates):
        effort.spend()
        try:
            result = attempt(pivot)
        except Declined as declined:
            reasons.append(declined.reason)
        else:
            candidates.remove(pivot)
            candidates.insert(0, pivot)
            return result
    raise Declined(reasons[0] if reasons else "no rule separates the variables of the expression")


def is_sole(pivot: Gate, roots: Sequence[Gate], frame: Frame) -> bool:
    """Whether the roots are functions of the pivot alone."""
    return not any(map(frame.dependence.without(pivot).scope, roots))


def _candidates(roots: Sequence[Gate], frame: Frame) -> list[Gate]:
    """Cuts, best first: one that fixes everything, shared ones, parameters, then any."""
    too_deep = any(frame.rank(root)[0] > _MOST_GATES for root in roots if frame.scope(root))
    order = [] if too_deep else frame.open_gates(roots)
    effort.spend(50 * len(order))
    if too_deep or len(order) > _MOST_GATES:
        raise Declined("the expression is too large to condition on its shared variables")
    uses = Counter(arg for gate in order for arg in gate.args) + Counter(roots)
    parameters = {arg for gate in order if gate.op == "rv" for arg in gate.args}
    variables = sum(gate.op == "rv" for gate in order)
    has_plate = any(gate.op == "plate" for gate in order)
    ranked = []
    for gate, own in _cuts(order, roots, frame).items():
        if gate.kind == VECTOR or (gate.rows and has_plate) or list(roots) == [gate]:
            continue
        shared = uses[gate] > 1 or (has_plate and not gate.rows and _feeds_rows(gate, order))
        tier = 0 if own == variables else 1 if shared else 2 if gate in parameters else 3
        height, place = frame.rank(gate)
        ranked.append(((tier, gate.continuous and tier > 0, -uses[gate], -height, place), gate))
    ranked.sort(key=lambda entry: entry[0])
    most = (
        1
        if ranked and ranked[0][0][:2] == (1, False) and len(ranked) > _MOST_TRIED
        else _MOST_TRIED
    )
    return [gate for _, gate in ranked[:most]]


def _feeds_rows(gate: Gate, order: list[Gate]) -> bool:
    return any(user.rows and gate in user.args for user in order)


def _cuts(order: list[Gate], roots: Sequence[Gate], frame: Frame) -> dict[Gate, int]:
    """The gates through which alone their variables matter, each with its number of leaves."""
    bits = {gate: 1 << place for place, gate in enumerate(order)}
    outside = 1 << len(order)
    users = dict.fromkeys(order, 0) | dict.fromkeys(roots, outside)
    leaves = 0
    for gate in order:
        for arg in frame.open_args(gate):
            users[arg] |= bits[gate]
        leaves |= bits[gate] * (gate.op == "rv")
    below: dict[Gate, int] = {}
    reached: dict[Gate, int] = {}  # the users of everything strictly below
    for gate in order:
        below[gate], reached[gate] = bits[gate], outside * (gate in frame.dependence.tangled)
        for arg in frame.open_args(gate):
            below[gate] |= below[arg]
            reached[gate] |= reached[arg] | users[arg]
    return {
        gate: (below[gate] & leaves).bit_count()
        for gate in order
        if not reached[gate] & ~below[gate]
    }
