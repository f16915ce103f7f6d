"""A model's joint density as a flat list of factors over numbered variables.

Here a leaf is a `variable` gate, which holds only its positions in the model's index. Its law is
one more factor, so the steps of a chain all look alike and can be put into one template.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, rewrite, take, walk
from provsql_py.model.parts import Model
from provsql_py.model.variables import Positions, width

if TYPE_CHECKING:
    from provsql_py.families.base import Family
    from provsql_py.lowering.tracing import Tracing


def column(values: np.ndarray) -> Gate:
    """A literal with a row for each value. One value gives a scalar gate."""
    return gates.value(values if len(values) > 1 else values[0])


def variable(positions: Positions) -> Gate:
    """The variable at each position."""
    return gates.intern("variable", (column(positions),))


def positions_of(gate: Gate) -> Positions:
    """Where the variables of a `variable` gate are."""
    return np.array(gate.args[0].number, np.int64, ndmin=1)


def variables(roots: Iterable[Gate]) -> list[Gate]:
    """The `variable` gates under some roots."""
    return [gate for gate in walk(roots, is_random) if gate.op == "variable"]


def reach(roots: Iterable[Gate]) -> Positions:
    """The positions of all variables under some roots, with repeats."""
    return np.concatenate([np.empty(0, np.int64), *map(positions_of, variables(roots))])


class Factor(NamedTuple):
    """Adds `weight * log` for each of `rows` rows."""

    log: Gate
    weight: Gate
    rows: int

    @property
    def condition(self) -> Gate | None:
        """The event, if all that this factor does is to require one."""
        log = self.log
        return (
            log.args[0] if log.op == "mixture" and log is laws.log_indicator(log.args[0]) else None
        )


class Prior(NamedTuple):
    """The law of some variables, as the `log_density` gate at their `variable` gate.

    The evidence confines them to [low, high]. `depth` counts their generations of ancestors.
    """

    log: Gate
    depth: int
    low: Gate = gates.MINUS_INFINITY
    high: Gate = gates.INFINITY

    @property
    def family(self) -> "Family":
        return self.log.data

    @property
    def parameters(self) -> tuple[Gate, ...]:
        return self.log.args[1:]

    @property
    def positions(self) -> Positions:
        return positions_of(self.log.args[0])

    @property
    def restricted(self) -> bool:
        return self.low is not gates.MINUS_INFINITY or self.high is not gates.INFINITY

    @property
    def factor(self) -> Factor:
        return Factor(self.log, gates.UNIT, width(self.log))


class Integral(Protocol):
    """What some factors come to once their own variables are integrated out."""

    #: Every gate that it reads.
    inputs: list[Gate]

    def trace(self, tracing: "Tracing") -> Any:
        """The log of the integral."""


@dataclass(frozen=True)
class Joint:
    """`priors` are those of the model's latents that remain, in order, one for each leaf."""

    model: Model
    priors: Sequence[Prior]
    factors: Sequence[Factor]
    integrals: Sequence[Integral] = ()

    @cached_property
    def owners(self) -> Positions:
        """For each position, the number of its leaf among the model's latents."""
        starts = self.model.index.starts
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    @cached_property
    def positions(self) -> Positions:
        """The variables that remain."""
        return np.concatenate([np.empty(0, np.int64), *(p.positions for p in self.priors)])

    def remains(self, leaf: Gate) -> bool:
        """Whether every variable of a leaf is among those that remain."""
        positions = self.model.index.find(leaf.identity)
        return positions is not None and bool(np.isin(positions, self.positions).all())

    def leaf(self, prior: Prior) -> Gate:
        """The latent whose law this is."""
        return self.model.latents[self.owners[prior.positions[0]]]

    def with_leaves(self, roots: Sequence[Gate]) -> list[Gate]:
        """The same gates over the model's own leaves."""
        return rewrite(
            roots,
            lambda old, new: self._leaves(positions_of(old)) if old.op == "variable" else new,
            is_random,
        )

    def _leaves(self, positions: Positions) -> Gate:
        index = self.model.index
        (owner, _, rows), *others = found = index.locate(positions)
        leaf = index.leaves[owner]
        if not others:
            return leaf if np.array_equal(rows, np.arange(width(leaf))) else take([leaf], rows)[0]
        places, start = np.empty(len(positions)), 0
        for owner, wanted, rows in found:
            places[wanted] = start + rows
            start += width(index.leaves[owner])
        owners = [index.leaves[owner] for owner, _, _ in found]
        return entries(computed(_side_by_side, owners, start), places)


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.hstack(columns)


class _Sized:
    """A function that says how many numbers it gives for each draw."""

    def __init__(self, function: Callable[..., np.ndarray], size: int) -> None:
        self._function, self.size = function, size

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        return self._function(*arrays)


class Traceable:
    """The function of a `computed` gate that is written in the tape's operations."""

    def __init__(self, trace: Callable[..., Any]) -> None:
        self.trace = trace


def computed(function: Callable[..., np.ndarray], inputs: Sequence[Gate], size: int) -> Gate:
    """The vector (draws, size) that a function makes of an array (draws, rows) for each input."""
    return gates.intern("computed", tuple(inputs), _Sized(function, size))


def entries(vector: Gate, places: np.ndarray) -> Gate:
    """A template with an entry of the vector in each row, counting from 0."""
    return gates.make("element", vector, column(places + 1))


def number_leaves(model: Model, roots: Sequence[Gate]) -> tuple[list[Gate], list[int]]:
    """The roots with `variable` gates for the model's latents, and their generations of leaves."""
    flat: dict[Gate, Gate] = {}
    depths: dict[Gate, int] = {}
    starts = dict(zip(model.latents, model.index.starts, strict=False))
    for gate in walk(roots, is_random):
        depths[gate] = max([depths.get(arg, 0) for arg in gate.args], default=0) + (gate.op == "rv")
        if gate.op != "rv":
            flat[gate] = gates.rebuild(gate, [flat.get(arg, arg) for arg in gate.args])
        elif gate in starts:
            flat[gate] = variable(np.arange(starts[gate], starts[gate] + width(gate)))
        else:
            flat[gate] = variable(model.index.find(gate.identity))  # type: ignore[arg-type]
    return [flat.get(root, root) for root in roots], [depths.get(root, 0) for root in roots]


def flatten(model: Model) -> Joint:
    """The joint density of a model, with nothing integrated out."""
    logs = [term.log for term in model.terms]
    logs += [laws.log_density(leaf.data, leaf, leaf.args) for leaf in model.latents]
    logs, depths = number_leaves(model, logs)
    count = len(model.terms)
    return Joint(
        model,
        [Prior(log, depth - 1) for log, depth in zip(logs[count:], depths[count:], strict=True)],
        [Factor(log, term.weight, term.rows) for log, term in zip(logs, model.terms, strict=False)],
    )
