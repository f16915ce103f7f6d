"""Takes conditions and names out of a circuit, leaving plain gates."""

from collections.abc import Sequence

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.walking import leaves, rewrite, walk
from provsql_py.errors import InvalidArgument, MalformedValue
from provsql_py.model.variables import Index, label


def _is_conditioned(gate: Gate) -> int:
    return gate.flags & gates.CONDITIONED


def lift_conditions(roots: Sequence[Gate]) -> tuple[list[Gate], Gate]:
    """The roots of one expression without their conditions, and the evidence that they carried."""
    if not any(map(_is_conditioned, roots)):
        return list(roots), gates.ONE
    bare: dict[Gate, Gate] = {}
    carried: dict[Gate, Gate] = {}
    for gate in walk(roots, _is_conditioned):
        args = [bare.get(arg, arg) for arg in gate.args]
        evidences = [carried[arg] for arg in gate.args if arg in carried]
        if gate.op == "conditioned":
            if args[1].rows:
                raise MalformedValue("a condition varies with the rows of a plate")
            evidences.append(args[1])
        bare[gate] = args[0] if gate.op == "conditioned" else gates.rebuild(gate, args)
        carried[gate] = gates.make("times", *evidences)
    outermost = walk(roots, _is_conditioned, lambda g: () if g.op == "conditioned" else g.args)
    _check_one_evidence_each([(bare[g], carried[g]) for g in outermost if g.op == "conditioned"])
    evidence = gates.make("times", *(carried[root] for root in roots if root in carried))
    return [bare.get(root, root) for root in roots], evidence


def _check_one_evidence_each(conditioned: list[tuple[Gate, Gate]]) -> None:
    if len({evidence for _, evidence in conditioned}) < 2:
        return
    targets: dict[frozenset[Gate], list[Gate]] = {}
    for target, evidence in conditioned:
        factors = walk([evidence], children=lambda g: g.args if g.op == "times" else ())
        targets.setdefault(frozenset(g for g in factors if g.op != "times"), []).append(target)
    owned = [(n, leaf) for n, group in enumerate(targets.values()) for leaf in leaves(group)]
    index = Index([leaf for _, leaf in owned])
    for group, leaf in owned:
        positions = index.find(leaf.identity)
        for owner, places, _ in [] if positions is None else index.locate(positions):
            if owned[owner][0] != group:
                name = name_of(label(leaf, int(places[0])))
                what = f'the variable "{name}"' if name else f"one {leaf.data.name} variable"
                raise InvalidArgument(
                    f"{what} stands under two different evidences in one expression",
                    hint="Give each group a variable of its own, with a name per group: "
                    "beta(1, 1, 'p[' || arm || ']').",
                )


def strip_names(roots: Sequence[Gate]) -> list[Gate]:
    """The roots without their `named` gates, which matter only to summaries."""
    if not any(root.flags & gates.NAMED for root in roots):
        return list(roots)
    return rewrite(
        roots,
        lambda old, new: new.args[0] if old.op == "named" else new,
        lambda gate: gate.flags & gates.NAMED,
    )
