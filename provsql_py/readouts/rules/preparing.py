"""Rewrites that keep the joint law, and bring a circuit into the shapes that rules know."""

from collections import Counter
from collections.abc import Sequence

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import PLATE, RANDOM, Gate, make
from provsql_py.circuit.laws import is_nonnegative
from provsql_py.circuit.operations import COMPARISONS, NUMBER
from provsql_py.circuit.walking import is_random, leaves, rewrite, take, walk
from provsql_py.model.variables import has_repeats, label
from provsql_py.readouts.rules import dirichlet, domains
from provsql_py.readouts.rules.frames import Drawn, Frame, tangles
from provsql_py.readouts.rules.linear import merged

_FEW_ROWS = 16
_FEW_TANGLED_ROWS = 200
_FEW_ENTRIES = 64


def prepare(roots: Sequence[Gate], drawn: Drawn) -> list[Gate]:
    """Hierarchical locations become sums, short plates are written out, repeats are merged."""

    def is_open(gate: Gate) -> bool:
        return bool(gate.flags & RANDOM) and not (gate.op == "rv" and drawn.holds(gate))

    roots = dirichlet.as_betas(rewrite(roots, _plainer, is_open), drawn)
    if not any(root.flags & PLATE for root in roots):
        return roots
    roots = _written_out(roots, _FEW_ROWS)
    # Terms that cancel must have values.
    if _overlapping(roots) and not domains.may_fail(roots, frame := Frame.over(roots, drawn)):
        roots = rewrite(roots, lambda _, new: _merged_sides(new, frame), _has_plate)
        roots = [merged(root, frame) if root.kind == NUMBER else root for root in roots]
    if _overlapping(roots) and max(leaf.rows for leaf in leaves(roots)) <= _FEW_TANGLED_ROWS:
        roots = _written_out(roots, _FEW_TANGLED_ROWS)
    return _counts_summed(roots, drawn)


def _plainer(_: Gate, gate: Gate) -> Gate:
    if gate.op == "rv" and gate.data.location_scale:
        slot = gate.data.location_scale[0]
        if is_random(location := gate.args[slot]):
            noise = gates.rebuild(gate, (*gate.args[:slot], gates.NOUGHT, *gate.args[slot + 1 :]))
            return make("add", location, noise)
    elif gate.op in COMPARISONS and gate.args[0] is gate.args[1] and gate.args[0].op == "rv":
        return gates.ONE if COMPARISONS[gate.op](0, 0) else gates.ZERO
    elif gate.op == "element" and all(map(is_random, gate.args)):
        vector, index = gate.args
        if vector.op == "vector" and len(vector.args) <= _FEW_ENTRIES:
            chosen = make("ln", gates.value(-1))  # no value, for an index that is out of range
            for place, entry in reversed(list(enumerate(vector.args, 1))):
                chosen = make("mixture", make("eq", index, gates.value(place)), entry, chosen)
            return chosen
    return gate


def _has_plate(gate: Gate) -> bool:
    return gate.flags & (PLATE | RANDOM) == PLATE | RANDOM


def _written_out(roots: Sequence[Gate], most: int) -> list[Gate]:
    def change(_: Gate, gate: Gate) -> Gate:
        if gate.op != "plate" or gate.data.rows > most:
            return gate
        rows = (take(gate.args, row)[0] for row in range(gate.data.rows))
        return make(
            gate.data.op, *(_plainer(row, row) if row.op in COMPARISONS else row for row in rows)
        )

    return rewrite(roots, change, _has_plate)


def _overlapping(roots: Sequence[Gate]) -> bool:
    found = leaves(roots)
    return any(map(has_repeats, found)) or bool(tangles(found))


def _merged_sides(gate: Gate, frame: Frame) -> Gate:
    if gate.op not in COMPARISONS or gate.rows or not any(side.continuous for side in gate.args):
        return gate
    return make(gate.op, merged(make("sub", *gate.args), frame), gates.NOUGHT)


def _counts_summed(roots: Sequence[Gate], drawn: Drawn) -> list[Gate]:
    """A sum of Poisson rows, or of Bernoulli rows with one chance, is one leaf, whatever those are."""
    order = walk(roots, is_random)
    uses = Counter(arg for gate in order for arg in gate.args) + Counter(roots)
    tangled = tangles([gate for gate in order if gate.op == "rv"])

    def change(old: Gate, gate: Gate) -> Gate:
        if gate.op != "plate" or gate.data.op != "add" or (leaf := old.args[0]).op != "rv":
            return gate
        if uses[leaf] > 1 or leaf in tangled or has_repeats(leaf) or drawn.holds(leaf):
            return gate
        rows, parameter = leaf.rows, gate.args[0].args[-1]
        if leaf.data.name == "poisson" and is_random(parameter) and is_nonnegative(parameter):
            total = gates.plate("add", rows, parameter)
            return gates.leaf(leaf.data, [merged(total, Frame.over([total]))], label(leaf, 0))
        if leaf.data.name == "bernoulli" and not parameter.rows:
            return gates.leaf(
                families.get("binomial"), [gates.value(rows), parameter], label(leaf, 0)
            )
        return gate

    return rewrite(roots, change, _has_plate)
