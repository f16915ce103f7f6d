"""The event that a row has a match, found by a join on equal keys.

A correlated subquery gives the same, but without an index it reads one table for each row of the
other. Everything here gives None where it does not apply.
"""

from collections.abc import Sequence
from dataclasses import replace

from provsql_py.lineage.rewriting import events
from provsql_py.lineage.rewriting.events import FALSE, INTEGERS, Factor
from provsql_py.lineage.rewriting.scopes import Scope, Source
from provsql_py.lineage.rewriting.tokens import Pieces, spell, split, standing_in, words

_ALIKE = (INTEGERS, ("pg_catalog.text", "pg_catalog.varchar"))


class Lookups:
    """The joins that some expressions need after a FROM clause, which `scope` is outside of."""

    def __init__(self, source: Source, scope: Scope) -> None:
        self.source = source
        self.scope = scope
        self._rows = scope.within(source.sql)

    def correlation(
        self, conjuncts: Sequence[Pieces], inner: str
    ) -> tuple[list[tuple[str, str]], list[Pieces]]:
        """The conjuncts `inner column = outer column` as pairs, and the others."""
        pairs, others = [], []
        for conjunct in conjuncts:
            sides = split(conjunct, "=") if words(conjunct).count("=") == 1 else []
            names = [spell(side) for side in sides if _is_column(side)]
            is_inner = [self.scope.accepts(f"SELECT {name} FROM {inner}") for name in names]
            if sorted(is_inner) == [False, True]:
                pairs.append((names[is_inner[1]], names[is_inner[0]]))
            else:
                others.append(conjunct)
        return pairs, others

    def match(
        self,
        inner: str,
        factors: Sequence[Factor],
        pairs: Sequence[tuple[str, str]],
        condition: str = "",
    ) -> str | None:
        """The event that a row of `inner` meets a condition, and has keys equal to the outer row's."""
        keys, values = zip(*pairs, strict=True) if pairs else ((), ())
        places = [str(place) for place in range(1, len(keys) + 1)]
        groups = (
            f"SELECT {', '.join(keys)}, {events.shortened(events.any_of(factors))} FROM {inner} "
            f"WHERE {condition or 'true'} GROUP BY {', '.join(places)}"
        )
        if not (pairs and self.source.sql and self.scope.accepts(groups)):
            return None
        kinds = zip(self.scope.describe(groups), self._rows.types(*values), strict=False)
        if not all(_group_as_they_compare(key, value) for (_, key), value in kinds):
            return None
        alias = self.scope.statement.fresh("matches")
        columns = ", ".join(f"_key_{place}" for place in places)
        equal = " AND ".join(f"{alias}._key_{n} = {v}" for n, v in zip(places, values, strict=True))
        joined = f"({self.source.sql} LEFT JOIN ({groups}) {alias} ({columns}, _event) ON {equal})"
        self.source = replace(self.source, sql=joined)
        return standing_in(f"COALESCE({events.gate('delta', f'{alias}._event')}, {FALSE})", FALSE)


def _is_column(pieces: Pieces) -> bool:
    return all(piece.name for piece in pieces[::2]) and set(words(pieces[1::2])) <= {"."}


def _group_as_they_compare(key: str, value: str) -> bool:
    """A value must equal one group at most."""
    return key != events.VARIABLE and (key == value or any(key in t and value in t for t in _ALIKE))
