"""From an elimination order to a junction tree."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from provsql_py import runtime
from provsql_py.discrete.ordering import Order

ROOT = 0
# A large clique merges only so far, to leave smaller ones in which factors are cheap to absorb.
_ALWAYS_MERGED = 1024
_MAX_ROW = 16
_CANDIDATE_HOSTS = 24


@dataclass(slots=True)
class Clique:
    """A table with a row per state of the separator, over the variables eliminated here."""

    separator: list[int]
    own: list[int]
    members: frozenset[int]
    size: int
    parent: int = ROOT


class JunctionTree:
    """Cliques listed parents first, under a root with no variables that joins the components."""

    def __init__(self, cardinalities: Sequence[int], order: Order) -> None:
        self.cliques = [Clique([], [], frozenset(), 1)]
        eliminated = dict(order.eliminated())
        self._position = {variable: index for index, variable in enumerate(eliminated)}
        self._owner: dict[int, int] = {}
        self._holders: dict[int, list[int]] = defaultdict(list)
        for clique in reversed(self._merged_cliques(cardinalities, eliminated)):
            clique.parent = self.host(clique.separator)
            for variable in clique.own:
                self._owner[variable] = len(self.cliques)
            for variable in clique.members:
                self._holders[variable].append(len(self.cliques))
            self.cliques.append(clique)

    def host(self, scope: Collection[int]) -> int:
        """A small clique that holds the whole scope; that of its first eliminated variable does."""
        runtime.poll()
        if not scope:
            return ROOT
        first = min(scope, key=self._position.__getitem__)
        best = self._owner[first]
        for index in self._holders[first][-_CANDIDATE_HOSTS:]:
            clique = self.cliques[index]
            if clique.size < self.cliques[best].size and clique.members.issuperset(scope):
                best = index
        return best

    def _merged_cliques(
        self, cardinalities: Sequence[int], eliminated: dict[int, list[int]]
    ) -> list[Clique]:
        """The cliques, children first, each merged into a child that holds all of it."""
        finished_at: dict[int, Clique] = {}
        waiting: dict[int, list[int]] = defaultdict(list)
        for variable, adjacent in eliminated.items():
            runtime.poll()
            separator = sorted(adjacent, key=self._position.__getitem__, reverse=True)
            rows = math.prod([cardinalities[other] for other in separator])
            for last in waiting.pop(variable, ()):
                clique = finished_at[last]
                is_small = clique.size <= max(_ALWAYS_MERGED, rows * _MAX_ROW)
                if is_small and len(clique.separator) > len(separator):
                    del finished_at[last]
                    clique.own.insert(0, clique.separator.pop())
                    break
            else:
                members = frozenset((variable, *adjacent))
                clique = Clique(separator, [variable], members, rows * cardinalities[variable])
            finished_at[variable] = clique
            if separator:
                waiting[separator[-1]].append(variable)
        return list(finished_at.values())
