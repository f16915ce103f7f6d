"""A circuit over uncertain rows with its short forms written out, and its inputs looked up."""

from collections.abc import Sequence
from itertools import chain

from provsql_py.circuit import gates
from provsql_py.circuit.describing import clauses_written_out
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import take, walk
from provsql_py.errors import MalformedValue
from provsql_py.lineage import inputs, reachability
from provsql_py.lineage.inputs import Variable
from provsql_py.runtime import polling


def has_rows(gate: Gate) -> int:
    """Whether a gate is, or depends on, an uncertain row or one of the gates made for them."""
    return gate.flags & gates.INPUT


class Unfolded:
    """`order` has each gate that `has_rows` after its children.

    A gate in `meanings` has that one child, and stands for it.
    """

    def __init__(self, roots: Sequence[Gate], may_search: bool = False) -> None:
        self._may_search = may_search
        self.meanings: dict[Gate, Gate] = {}
        self.has_loops = False
        self._probabilities: dict[Gate, float] = {}
        self._blocks: dict[Gate, str] = {}
        self.order = pending = walk(roots, has_rows, self.children)
        while stored := self._look_up(pending):
            pending = walk(stored, has_rows, self.children)
        if pending is not self.order:
            self.order = walk(roots, has_rows, self.children)

    def children(self, gate: Gate) -> Sequence[Gate]:
        """A gate's arguments, or its meaning."""
        if gate in self.meanings:
            return (self.meanings[gate],)
        if gate.op == "clauses":
            meaning = clauses_written_out(gate)
        elif gate.op == "plate":
            rows = (take(gate.args, row) for row in range(gate.data.rows))
            meaning = gates.intern(gate.data.op, tuple(chain.from_iterable(rows)))
        elif gate.op == "derived":
            meaning, loops = reachability.derivations(gate, self._may_search)
            self.has_loops |= loops
        elif gate.op in ("premise", "rule"):
            raise MalformedValue(f"{gate.op} has a meaning only inside a recursive query")
        else:
            return gate.args
        self.meanings[gate] = meaning
        return (meaning,)

    def variables(self) -> list[Variable]:
        """The independent choices that decide which rows exist."""
        rows: dict[str, dict[Gate, float]] = {}
        for gate, probability in polling(self._probabilities.items()):
            rows.setdefault(self._blocks.get(gate, gate.identity), {})[gate] = probability
        return [inputs.exclusive(identity, members) for identity, members in polling(rows.items())]

    def _look_up(self, order: list[Gate]) -> list[Gate]:
        """Returns the gates of the tokens that name one, as those of `create_table` do."""
        new = [
            gate
            for gate in polling(order)
            if gate.op == "input" and gate not in self._probabilities and gate not in self.meanings
        ]
        probabilities, blocks = inputs.read(",".join(map(inputs.token_of, polling(new))))
        stored = []
        for gate, probability in polling(zip(new, probabilities.tolist(), strict=True)):
            if probability == inputs.COMPUTED:
                self.meanings[gate] = meaning = parse(inputs.token_of(gate))
                if meaning.kind != EVENT:
                    raise MalformedValue(f"token {inputs.token_of(gate)} names no event")
                stored.append(meaning)
            else:
                self._probabilities[gate] = probability
        for block, places in blocks.items():
            self._blocks.update((new[place], "#" + block) for place in places)
        return stored
