"""Events in which a random parameter, or a function's argument, is outside its domain."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import product

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import EVENT, NUMBER, ORDERINGS
from provsql_py.circuit.walking import is_random, walk
from provsql_py.errors import Declined
from provsql_py.model.simulation import Simulation
from provsql_py.readouts.laws.numbers import Real
from provsql_py.readouts.rules.frames import Frame
from provsql_py.readouts.rules.kinds import is_atomless, is_whole
from provsql_py.readouts.rules.ranges import DOMAINS, range_of

_BETWEEN_BOUNDS = ("uniform", "discrete_uniform", "flat")
_POLES = {"ln": (0.0,), "logit": (0.0, 1.0), "pow": (0.0,), "div": (0.0,)}
_NEUTRAL = {"greatest": -np.inf, "least": np.inf}


def faults(roots: Sequence[Gate], frame: Frame) -> Iterator[tuple[Gate, Real, bool]]:
    """Each gate that interval arithmetic cannot clear, an event, and whether it then has no value.

    Otherwise it may then be infinite. That counts too, since rules take x − x and 0 · x for zero.
    For fixed arguments, an array of truths stands in place of the event.
    """
    outermost = _outermost(roots, frame)
    for gate in walk(roots, frame.scope):
        if gate.op == "rv":
            if any(map(is_random, gate.args)) and gate not in frame.dependence.drawn.laws:
                yield from ((gate, event, True) for event in _of_leaf(gate, frame))
            continue
        if gate.op in DOMAINS or (gate.op == "pow" and not is_whole(gate.args[1], frame)):
            surely = gate.op != "pow" or gate.args[1].op == "value" or gate.args[1].continuous
            for event in _outside(gate.args[0], *DOMAINS.get(gate.op, (0.0, np.inf)), frame):
                yield gate, event, surely
        yield from ((gate, event, False) for event in _not_finite(gate, gate in outermost, frame))


def _outermost(roots: Sequence[Gate], frame: Frame) -> set[Gate]:
    """The gates that may be infinite without harm, in a question about one number's law."""
    root, *others = list(filter(frame.scope, roots)) or roots
    if root.op in ORDERINGS and root.args[1].op == "value" and _is_finite(root.args[1].number):
        root = root.args[0]
    is_extreme = root.op in _NEUTRAL and frame.independent(*root.args)
    return set() if others else {root, *(a for a in root.args if is_extreme and a.op == "mixture")}


def may_fail(roots: Sequence[Gate], frame: Frame) -> bool:
    """Whether there is any fault, however unlikely."""
    try:
        return any(isinstance(fault, Gate) or np.any(fault) for _, fault, _ in faults(roots, frame))
    except Declined:
        return True


def exposure(roots: Sequence[Gate], faulty: Collection[Gate]) -> dict[Gate, Gate]:
    """For each faulty gate under the roots, an event outside which its value is not needed.

    A condition guards its branches, and a factor or an alternative the others beside it, but only
    if it always has a value itself.
    """
    tainted: dict[Gate, None] = {}
    for gate in walk(roots, is_random):
        if gate in faulty or any(arg in tainted for arg in gate.args):
            tainted[gate] = None
    ways = {root: [gates.ONE] for root in roots}
    needed = {}
    for gate in reversed(tainted):
        needed[gate] = make("plus", *ways[gate])
        guards = [gates.ONE] * len(gate.args)
        if gate.op == "mixture" and gate.args[0] not in tainted:
            guards[1:] = gate.args[0], make("not", gate.args[0])
        elif gate.op in ("times", "plus"):
            others = make(gate.op, *(arg for arg in gate.args if arg not in tainted))
            guards = [others if gate.op == "times" else make("not", others)] * len(gate.args)
        for arg, guard in zip(gate.args, guards, strict=True):
            ways.setdefault(arg, []).append(make("times", needed[gate], guard))
    return needed


def _not_finite(gate: Gate, may_be_infinite: bool, frame: Frame) -> Iterator[Gate]:
    """Events in which a function is at a pole, or takes a fixed argument that is not finite."""
    op = gate.op
    for place, arg in enumerate(gate.args):
        if arg.kind != NUMBER or frame.scope(arg) or _is_finite(value := frame.value(arg)):
            continue
        is_bound = gate.kind == EVENT or (op in _NEUTRAL and np.all(value != -_NEUTRAL[op]))
        if op == "mixture" and not may_be_infinite:
            yield gate.args[0] if place == 1 else make("not", gate.args[0])
        elif op != "mixture" and (np.isnan(value).any() or not is_bound):
            yield gates.ONE
    if op not in _POLES or (may_be_infinite and op != "div"):
        return
    x = gate.args[op == "div"]
    if op == "pow" and np.all(range_of(gate.args[1], frame)[0] >= 0):
        return
    if frame.fixed(x) or not is_atomless(x, frame):
        low, high = range_of(x, frame)
        for pole in _POLES[op]:
            if np.any((low <= pole) & (high >= pole)):
                yield make("eq", x, gates.value(pole))


def _is_finite(value: Real) -> bool:
    return math.isfinite(value) if isinstance(value, float) else np.isfinite(value).all()


def _outside(x: Gate, least: float, greatest: float, frame: Frame) -> Iterator[Gate]:
    low, high = range_of(x, frame)
    if np.any(low < least):
        yield make("lt", x, gates.value(least))
    if np.any(high > greatest):
        yield make("gt", x, gates.value(greatest))


def _of_leaf(leaf: Gate, frame: Frame) -> Iterator[Real]:
    family = leaf.data
    if not frame.open_args(leaf):
        yield ~np.asarray(family.valid(*map(frame.value, leaf.args)))
        return
    box = []
    for (_, domain, vector), arg in zip(family.parameters, leaf.args, strict=True):
        if domain.integer and not is_whole(arg, frame):
            raise Declined(f"a parameter of {family.name} may not be a whole number")
        for x in arg.args if vector else (arg,):
            # A continuous parameter is never exactly on an open end of its domain.
            open_ends = is_atomless(x, frame)
            least = domain.lo if open_ends or domain.lo == -np.inf else domain.least
            greatest = domain.hi if open_ends or domain.hi == np.inf else domain.greatest
            yield from _outside(x, least, np.inf if domain.integer else greatest, frame)
        ends = range_of(arg, frame)
        box.append(
            [np.clip(end, max(domain.least, -1e300), min(domain.greatest, 1e300)) for end in ends]
            if frame.scope(arg)
            else ends[:1]
        )
    if family.constraint and not all(np.all(family.valid(*corner)) for corner in product(*box)):
        yield from _inconsistent(leaf)


def _inconsistent(leaf: Gate) -> Iterator[Gate]:
    name = leaf.data.name
    if name in _BETWEEN_BOUNDS or name.startswith(families.TRUNCATED):
        yield make("gt", *leaf.args[-2:])
    elif name == "categorical":
        # Probabilities sum to one by an identity, which a few draws test, or else hardly ever.
        (sums,) = Simulation([make("add", *leaf.args[0].args)]).run(64, np.random.default_rng(0))
        if np.any(np.abs(sums - 1) > 1e-9):
            yield gates.ONE
    else:
        raise Declined(f"the parameters of {name} may not agree with each other")
