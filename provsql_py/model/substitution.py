"""Replacing variables by gates: pinned values, or the laws that they have given the evidence."""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, rewrite, take
from provsql_py.model.variables import Index, Positions


class Substitution:
    """Pairs of a leaf without repeats and what each of its rows becomes.

    A replacement is not rewritten in turn, so it may be a new leaf with the old identity.
    """

    def __init__(self, pairs: Sequence[tuple[Gate, Gate]]) -> None:
        self.pairs = dict(pairs)
        self.index = Index(list(self.pairs))

    def apply(self, roots: Sequence[Gate]) -> list[Gate]:
        """The roots with every variable that has a replacement replaced."""
        if not self.pairs:
            return list(roots)
        if len(roots) == 1 and roots[0] in self.pairs:
            return [self.pairs[roots[0]]]
        return rewrite(roots, self._replace, is_random)

    def _replace(self, old: Gate, new: Gate) -> Gate:
        if old.op != "rv":
            return new
        if old in self.pairs:
            return self.pairs[old]
        positions = self.index.find(old.identity)
        if positions is None:
            return new
        sources = [
            (self.pairs[self.index.leaves[owner]], places, rows)
            for owner, places, rows in self.index.locate(positions)
        ]
        if len(absent := np.flatnonzero(positions < 0)):
            sources.append((new, absent, absent))
        return _interleave(sources, len(positions))


def _interleave(sources: list[tuple[Gate, Positions, Positions]], size: int) -> Gate:
    """One template whose rows at `places` are a source's `rows`, for each source.

    With several sources, a column chooses. A source's unchosen rows repeat a chosen one.
    """
    if len(sources) > 1 and all(source.op == "value" for source, _, _ in sources):
        values = np.empty(size)
        for source, places, rows in sources:
            values[places] = source.data.values[rows] if source.rows else source.data
        return gates.value(values)
    merged = None
    for source, places, rows in sources:
        spread = np.full(size, rows[0])
        spread[places] = rows
        (taken,) = take([source], spread)
        if merged is not None:
            chosen = np.zeros(size)
            chosen[places] = 1
            choice = gates.make("eq", gates.value(chosen), gates.UNIT)
            taken = gates.make("mixture", choice, taken, merged)
        merged = taken
    assert merged is not None
    return merged
