"""The shares of a Dirichlet, as products of independent beta variables."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from provsql_py import families
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import COMPARISONS
from provsql_py.circuit.walking import is_random, rewrite, walk
from provsql_py.readouts.rules.frames import Drawn, tangles

_MOST_SHARES = 2000


def as_betas(roots: Sequence[Gate], drawn: Drawn) -> list[Gate]:
    """Stick-breaking: each share that is used takes a beta part of what the earlier ones left.

    Two shares that are only compared need no total, and become their gamma variables.
    """
    if not any(_is_share(gate) for gate in walk(roots, is_random)):
        return list(roots)
    roots = rewrite(roots, _without_total, is_random)
    order = walk(roots, is_random)
    uses = Counter(arg for gate in order for arg in gate.args) + Counter(roots)
    tangled = tangles([gate for gate in order if gate.op == "rv"])
    sticks: dict[Gate, Gate] = {}
    for total, shares in _by_total(order).items():
        if any(part in tangled or (part.op == "rv" and drawn.holds(part)) for part in total.args):
            continue
        private = sum(uses[part] for part in total.args) == len(total.args) + len(shares)
        if private and uses[total] == len(shares) <= _MOST_SHARES and _are_gammas(total, shares):
            sticks.update(_broken(total, shares))
    return rewrite(roots, sticks.get, is_random)


def marginals(roots: Sequence[Gate]) -> list[Gate]:
    """Each root that is a share as a beta leaf. That keeps its law, but not their joint law."""
    betas: dict[Gate, Gate] = {}
    for total, shares in _by_total(roots).items():
        if len(total.args) > 1 and _are_gammas(total, shares) and not tangles(total.args):
            shapes = [part.args[0].number for part in total.args]
            before, after = (list(accumulate(own, initial=0.0)) for own in (shapes, shapes[::-1]))
            rests = {part: before[n] + after[-2 - n] for n, part in enumerate(total.args)}
            betas.update((share, _beta(share.args[0], rests[share.args[0]])) for share in shares)
    return [betas.get(root, root) for root in roots]


def _by_total(candidates: Sequence[Gate]) -> dict[Gate, list[Gate]]:
    by_total: dict[Gate, list[Gate]] = {}
    for share in filter(_is_share, candidates):
        by_total.setdefault(share.args[1], []).append(share)
    return by_total


def _beta(part: Gate, rest: gates.Number) -> Gate:
    return gates.leaf(families.get("beta"), [part.args[0], gates.value(rest)], part.identity)


def _is_share(gate: Gate) -> bool:
    return gate.op == "div" and gate.args[0].op == "rv" and gate.args[1].op == "add"


def _are_gammas(total: Gate, shares: list[Gate]) -> bool:
    parts = set(total.args)
    return (
        len(parts) == len(total.args)
        and all(share.args[0] in parts for share in shares)
        and all(part.op == "rv" and part.data.name == "gamma" for part in parts)
        and all(part.args[0].op == "value" and part.args[1] is gates.UNIT for part in parts)
    )


def _without_total(_: Gate, gate: Gate) -> Gate:
    if gate.op in COMPARISONS and all(map(_is_share, gate.args)):
        (first, total), (second, other) = (side.args for side in gate.args)
        if total is other and _are_gammas(total, list(gate.args)):
            return make(gate.op, first, second)
    return gate


def _broken(total: Gate, shares: list[Gate]) -> dict[Gate, Gate]:
    used = {share.args[0] for share in shares}
    later = [sum(part.args[0].number for part in total.args if part not in used)]
    for share in shares[:0:-1]:
        later.append(later[-1] + share.args[0].args[0].number)
    sticks: dict[Gate, Gate] = {}
    left: list[Gate] = []
    for share, rest in zip(shares, reversed(later), strict=True):
        part = share.args[0]
        cut = gates.UNIT
        if len(sticks) < len(total.args) - 1:
            cut = _beta(part, rest)
        sticks[share] = make("mul", *left, cut)
        left = [make("mul", *left, make("sub", gates.UNIT, cut))]
    return sticks
