"""Running a circuit forward, many draws at a time, in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.walking import leaves, walk
from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.model.evaluation import UNKNOWN, compute, draw
from provsql_py.model.variables import Index, distinct, width
from provsql_py.runtime import Progress

Array = NDArray[np.float64]
# An unobserved variable may have a parameter outside its domain in this share of the draws.
NEGLIGIBLE = 3e-4
MAX_RESULT_NUMBERS = 500_000_000
_NUMBERS_PER_STEP = 2**16  # one gate's array stays in the processor's cache
_NUMBERS_ALIVE = 2**24


class Simulation:
    """A plan to evaluate `roots`. The variables of `given` are supplied; the others are drawn.

    `given` are leaves that hold each variable once, such as a model's `latents`.
    """

    def __init__(self, roots: Sequence[Gate], given: Sequence[Gate] = ()) -> None:
        self.roots = roots
        self._given = set(given)
        found = leaves(roots)
        index = Index(distinct(list(dict.fromkeys([*given, *found]))))
        homes = set(index.leaves)
        self._gathers = {
            leaf: [
                (index.leaves[owner], places, rows)
                for owner, places, rows in index.locate(index.positions(leaf))
            ]
            for leaf in leaves(index.leaves) + found
            if leaf not in homes
        }
        self._order = walk(roots, children=self._inputs)
        self.drawn = [g for g in self._order if g in homes and g not in self._given]
        self.fault: Gate | None = None
        self._last_uses: dict[Gate, list[Gate]] = {gate: [] for gate in self._order}
        last_user = {arg: gate for gate in self._order for arg in self._inputs(gate)}
        for gate in last_user.keys() - roots:
            self._last_uses[last_user[gate]].append(gate)
        alive = peak = 1
        for gate in self._order:
            alive += _size(gate)
            peak = max(peak, alive)
            alive -= sum(map(_size, self._last_uses[gate]))
        sizes = [_size(gate) for gate in self._order]
        self.cost = sum(sizes)  # numbers computed per draw
        self._chunk = max(
            1, min(_NUMBERS_PER_STEP // max(sizes, default=1), _NUMBERS_ALIVE // peak)
        )

    def run(
        self,
        count: int,
        rng: np.random.Generator | None = None,
        values: Mapping[Gate, Array] | None = None,
    ) -> list[Array]:
        """An array of shape (count, rows) for each root. An event is 1 or 0.

        NaN marks a draw that left a domain, and `fault` is then the first gate where one did.
        `values` has such an array for each given leaf.
        """
        results = empty_results(count, self.roots)
        for draws, outputs in self.chunks(count, rng, values):
            for result, output in zip(results, outputs, strict=True):
                result[draws] = output
        return results

    def chunks(
        self,
        count: int,
        rng: np.random.Generator | None = None,
        values: Mapping[Gate, Array] | None = None,
    ) -> Iterator[tuple[slice, list[Any]]]:
        """Like `run`, for a few draws at a time; the arrays are not broadcast."""
        progress = Progress("simulating")
        for start in range(0, count, self._chunk):
            draws = slice(start, min(count, start + self._chunk))
            state = f"{start:,} of {count:,} draws"
            known: dict[Gate, Any] = {}
            with np.errstate(all="ignore"):
                for gate in self._order:
                    progress(state)
                    known[gate] = self._evaluate(gate, known, draws, rng, values or {})
                    for spent in self._last_uses[gate]:
                        del known[spent]
            yield draws, [_as_number(root, known[root]) for root in self.roots]

    def _inputs(self, gate: Gate) -> Sequence[Gate]:
        if gate in self._gathers:
            return [home for home, _, _ in self._gathers[gate]]
        return () if gate in self._given else gate.args

    def _evaluate(
        self,
        gate: Gate,
        known: dict[Gate, Any],
        draws: slice,
        rng: np.random.Generator | None,
        values: Mapping[Gate, Array],
    ) -> Any:
        if gate in self._given:
            return values[gate][draws]
        count = draws.stop - draws.start
        if sources := self._gathers.get(gate):
            if len(sources) == 1:
                return known[sources[0][0]].take(sources[0][2], axis=1)
            gathered = np.empty((count, gate.rows))
            for home, places, rows in sources:
                gathered[:, places] = known[home][:, rows]
            return gathered
        args = [known[arg] for arg in gate.args]
        if gate.op == "rv":
            assert rng is not None
            result = draw(gate, args, count, rng)
        else:
            result = compute(gate, args)
        if self.fault is None and args and np.isnan(np.min(result)):
            self.fault = gate
        return result


def empty_results(count: int, roots: Sequence[Gate]) -> list[Array]:
    """Room for so many draws of each root, if that is within the limit."""
    if count * sum(map(width, roots)) > MAX_RESULT_NUMBERS:
        raise LimitExceeded(
            f"{count:,} draws of {sum(map(width, roots)):,} variables are over the limit "
            f"of {MAX_RESULT_NUMBERS:,} numbers"
        )
    return [np.empty((count, width(root))) for root in roots]


def domain_error(gate: Gate | None) -> InvalidArgument:
    """The error for a gate whose arguments leave its domain."""
    if gate is not None and gate.op == "rv":
        return InvalidArgument(
            f"a random parameter of {gate.data.name} takes values outside the family's domain",
            hint="Give the parameter a law with the right support, or use truncated().",
        )
    name = gate.op if gate else "an expression"
    name = {"div": "/", "pow": "^", "mul": "*", "add": "+", "sub": "-"}.get(name, name)
    return InvalidArgument(f"a draw of the argument of {name} is outside its domain")


def constant(gate: Gate) -> Array:
    """The value in each row of a gate that depends on no variable."""
    return Simulation([gate]).run(1)[0][0]


def _size(gate: Gate) -> int:
    """Numbers per draw. A law with a vector parameter may spread it over all of its rows."""
    if gate.op == "value":
        return 1
    if gate.op == "computed":
        return gate.data.size
    entries = max((len(arg.args) for arg in (gate, *gate.args) if arg.op == "vector"), default=1)
    return width(gate) * entries


def _as_number(root: Gate, output: Any) -> Any:
    return np.where(output == UNKNOWN, np.nan, output) if root.kind == EVENT else output
