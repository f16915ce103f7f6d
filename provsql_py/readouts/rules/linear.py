"""A gate as a constant plus multiples of gates that are not linear."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import RANDOM, Gate, make
from provsql_py.circuit.walking import walk
from provsql_py.model.variables import Index, distinct, width
from provsql_py.readouts.laws.numbers import Real, row_sum
from provsql_py.readouts.rules.frames import Frame


class Form(NamedTuple):
    """In the form of a gate without rows, a term with rows stands for the sum over them."""

    constant: Real
    terms: dict[Gate, Real]


def form_of(
    root: Gate,
    frame: Frame,
    fixed: Callable[[Gate], bool] | None = None,
    scaling: bool = True,
    atom: Gate | None = None,
) -> Form:
    """One pass from the root down hands each gate its coefficient, so a chain costs linear time.

    `fixed` narrows what counts as a constant. Without `scaling`, only sums are taken apart.
    `atom` is never taken apart.
    """
    fixed = fixed or frame.fixed

    def parts(gate: Gate) -> Sequence[Gate]:
        op = gate.op
        if op in ("rv", "value") or gate is atom or frame.fixed(gate):
            return ()
        if op in ("add", "sub", "neg") or (
            op == "plate" and gate.data.op == "add" and not root.rows
        ):
            return gate.args
        if scaling and op in ("mul", "div"):
            free = [arg for arg in gate.args if not fixed(arg)]
            if len(free) == 1 and (op == "mul" or fixed(gate.args[1])):
                return free
        return ()

    shares: dict[Gate, Real] = {root: 1.0}
    constant, terms = 0.0, []
    for gate in reversed(walk([root], children=parts)):
        share = shares.pop(gate)
        if not (inner := parts(gate)):
            if fixed(gate):
                own = share * frame.value(gate)
                constant = constant + (
                    row_sum(own, gate.rows) if gate.rows and not root.rows else own
                )
            elif share != 0 if isinstance(share, float) else share.any():
                terms.append((gate, share))
            continue
        for arg, factor in zip(inner, _factors(gate, inner, frame), strict=True):
            passed = share * factor
            if gate.rows and not (arg.rows or root.rows):
                passed = row_sum(passed, gate.rows)
            shares[arg] = shares.get(arg, 0.0) + passed
    return Form(constant, dict(reversed(terms)))


def _factors(gate: Gate, inner: Sequence[Gate], frame: Frame) -> Sequence[Real]:
    if gate.op == "mul":
        return [reduce(np.multiply, (frame.value(a) for a in gate.args if a is not inner[0]))]
    if gate.op == "div":
        return [1 / frame.value(gate.args[1])]
    return {"sub": (1.0, -1.0), "neg": (-1.0,)}.get(gate.op) or [1.0] * len(inner)


def merged(root: Gate, frame: Frame) -> Gate:
    """The same number as one flat sum, in which no variable is a term twice."""
    constant, terms = form_of(root, frame, fixed=lambda gate: not gate.flags & RANDOM)
    if not (np.isfinite(constant).all() and all(np.isfinite(c).all() for c in terms.values())):
        return root
    if root.rows:
        return make("add", gates.value(constant), *(times(c, term) for term, c in terms.items()))
    summands = [_summed(term, share, frame) for term, share in _once_each(terms).items()]
    return make("add", *summands, *[gates.value(constant)] * bool(constant or not summands))


def times(share: Real, gate: Gate) -> Gate:
    """A literal multiple of a gate."""
    return gate if np.ndim(share) == 0 and share == 1 else make("mul", gates.value(share), gate)


def _summed(term: Gate, share: Real, frame: Frame) -> Gate:
    """A factor that is the same in all rows moves out of their sum."""
    if not term.rows:
        return times(share, term)
    common = [arg for arg in term.args if term.op == "mul" and arg.flags & RANDOM and not arg.rows]
    if common:
        term = make("mul", *(arg for arg in term.args if arg not in common))
    total = gates.plate("add", term.rows, times(share, term))
    return make("mul", *common, merged(total, frame)) if common else total


def _once_each(terms: dict[Gate, Real]) -> dict[Gate, Real]:
    """Add up the coefficients of a variable that stands in several rows or leaves."""
    leaves = [term for term in terms if term.op == "rv"]
    if not any(leaf.rows for leaf in leaves) or (homes := distinct(leaves)) == leaves:
        return terms
    index = Index(homes)
    totals = np.zeros(index.size)
    for leaf in leaves:
        np.add.at(totals, index.find(leaf.identity), terms[leaf])  # type: ignore[arg-type]
    kept = {term: share for term, share in terms.items() if term.op != "rv"}
    for home, start in zip(homes, index.starts, strict=False):
        if totals[start : start + width(home)].any():
            kept[home] = totals[start : start + home.rows] if home.rows else totals[start]
    return kept
