"""What names mean at a place in a query, and the results of rewriting its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, Protocol

from provsql_py.lineage.rewriting import events
from provsql_py.lineage.rewriting.events import Factor
from provsql_py.lineage.rewriting.tokens import Pieces, to_describe


class Catalog(Protocol):
    """What the rewriter asks of the database."""

    @property
    def aggregates(self) -> frozenset[str]:
        """The names of all aggregates."""

    def describe(self, sql: str) -> list[tuple[str, str]]:
        """The name and the qualified type of each column of a query, which is not run."""

    def is_valid(self, sql: str) -> bool:
        """Whether PostgreSQL accepts a query."""

    def is_computed(self, relation: str) -> bool:
        """Whether `create_table` made a table."""

    def hidden_table(self, relation: str) -> str | None:
        """A tracked table that this one reads without accounting for its rows."""


class Column(NamedTuple):
    """A column's name, and SQL that refers to it."""

    name: str
    sql: str


@dataclass(frozen=True)
class Source:
    """An entry of FROM. `columns` are those of `*`, and `tables` those of each `alias.*`."""

    sql: str
    columns: Sequence[Column] = ()
    tables: Mapping[str, Sequence[Column]] = field(default_factory=dict)
    factors: Sequence[Factor] = ()


@dataclass(frozen=True)
class Relation:
    """A query, open at the end of its select list. With no `factors`, its rows are certain.

    It is `accounted` for when its own columns tell how uncertain each row is.
    """

    outputs: Sequence[str]
    rest: str
    factors: Sequence[Factor] = ()
    accounted: bool = False
    opening: str = "SELECT"

    def sql(self, *more: str) -> str:
        """The query, with more columns."""
        return f"{self.opening} {', '.join([*self.outputs, *more])} {self.rest}".rstrip()

    def exported(self) -> str:
        """The query, with a column for each factor: see `imported`."""
        return self.sql(*(f"{f.sql} AS _event_{n}" for n, f in enumerate(self.factors, 1)))


def imported(alias: str, factors: Sequence[Factor]) -> list[Factor]:
    """The factors of an exported relation, seen from outside."""
    return [Factor(f"{alias}._event_{n}", f.is_token) for n, f in enumerate(factors, 1)]


class Rewriter(Protocol):
    """Rewrites a subquery. Expressions and FROM get it this way, being parts of queries too."""

    def __call__(self, pieces: Pieces, scope: "Scope") -> Relation: ...


class Statement:
    """What all parts of one rewriting share.

    `has_aggregates` is whether a random variable may stand for an aggregate of uncertain rows.
    """

    def __init__(self, catalog: Catalog, subquery: Rewriter) -> None:
        self.catalog = catalog
        self.subquery = subquery
        self.has_aggregates = False
        self._numbers = count(1)

    def fresh(self, role: str) -> str:
        """A name that the query does not use."""
        return f"_{role}_{next(self._numbers)}"


@dataclass(frozen=True)
class Scope:
    """A fragment means what it should when put between `before` and `after`.

    `defined` has the factors that each WITH query exports.
    """

    statement: Statement
    defined: Mapping[str, Sequence[Factor]] = field(default_factory=dict)
    before: str = ""
    after: str = ""
    has_outer_rows: bool = False

    def within(self, source: str) -> "Scope":
        """The scope of expressions over a FROM clause."""
        if not source:
            return self
        return replace(
            self._nested(f"SELECT _asked.* FROM {source}, LATERAL ("), has_outer_rows=True
        )

    def defining(self, name: str, factors: Sequence[Factor], definition: str) -> "Scope":
        """The scope after an entry of WITH."""
        scope = self._nested(f"WITH {definition} SELECT * FROM (")
        return replace(scope, defined={**self.defined, name: factors})

    def describe(self, sql: str) -> list[tuple[str, str]]:
        """The names and types of a query's columns."""
        return self.statement.catalog.describe(to_describe(self.before + sql + self.after))

    def accepts(self, sql: str) -> bool:
        """Whether a query refers only to what is in scope."""
        return self.statement.catalog.is_valid(to_describe(self.before + sql + self.after))

    def types(self, *expressions: str) -> list[str]:
        """The type of each expression."""
        return [kind for _, kind in self.describe(f"SELECT {', '.join(expressions)}")]

    def is_random(self, *expressions: str) -> bool:
        """Whether any expression is a random variable."""
        return events.VARIABLE in self.types(*expressions)

    def _nested(self, opening: str) -> "Scope":
        return replace(self, before=self.before + opening, after=") _asked" + self.after)
