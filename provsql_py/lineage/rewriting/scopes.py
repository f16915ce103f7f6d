"""What names mean at a place in a query, and the results of rewriting its parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, Protocol

from provsql_py.lineage.rewriting import events
from provsql_py.lineage.rewriting.events import Factor
from provsql_py.lineage.rewriting.tokens import Pieces, to_describe, to_plain


class Catalog(Protocol):
    """What the rewriter asks of the database."""

    @property
    def aggregates(self) -> frozenset[str]:
        """The names of all aggregates."""

    @property
    def draws(self) -> frozenset[str]:
        """The names of the functions that give another number or variable at each call."""

    @property
    def readouts(self) -> frozenset[str]:
        """The names of the functions that are declared with a random variable or an event."""

    def describe(self, sql: str) -> list[tuple[str, str]]:
        """The name and the qualified type of each column of a query, which is not run."""

    def is_valid(self, sql: str) -> bool:
        """Whether PostgreSQL accepts a query."""

    def uncertain_columns(self, relation: str) -> dict[str, str]:
        """The uncertain values in a stored answer, each with its type in any one world."""

    def check_calls(self, query: str) -> None:
        """Refuse a query that calls a function that may read a tracked table."""

    def check_relation(self, relation: str, only: bool) -> None:
        """Refuse a relation that reads a tracked table without accounting for its rows."""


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


@dataclass
class Statement:
    """What all parts of one rewriting share.

    A stored column of our types may be a copy, by plain SQL, of an uncertain value. Such columns
    are `doubtful`. They are taken for uncertain if it `assumes_copies`. With a `guard`, which says
    why it matters, each value is checked as the query runs.
    """

    catalog: Catalog
    subquery: Rewriter
    is_stored: bool
    assumes_copies: bool = False
    guard: str = ""
    has_doubtful: bool = False
    has_aggregates: bool = False  # whether a random variable may be an aggregate of uncertain rows
    widened: set[str] = field(default_factory=set)  # subqueries that gained columns for events
    numbers: Iterator[int] = field(default_factory=lambda: count(1))

    def fresh(self, role: str) -> str:
        """A name that the query does not use."""
        return f"_{role}_{next(self.numbers)}"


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

    def plain_types(self, sql: str) -> list[str | None]:
        """For each column that is uncertain, its type in the original query. None for the others.

        Where PostgreSQL cannot tell, a number is taken to be an integer, which refuses the most.
        """
        whole, catalog = self.before + sql + self.after, self.statement.catalog
        kinds = [kind for _, kind in self.describe(sql)]
        assumed = events.ASSUMED
        if not (self.may_be_uncertain(sql) and assumed.keys() & kinds):
            return [None] * len(kinds)
        if not catalog.is_valid(to_plain(whole)):
            return [assumed.get(kind) for kind in kinds]
        pairs = zip(kinds, catalog.describe(to_plain(whole)), strict=True)
        return [plain if kind in assumed and plain != kind else None for kind, (_, plain) in pairs]

    def may_be_uncertain(self, sql: str = "") -> bool:
        """Whether some SQL, or what it can refer to, has an uncertain value."""
        return to_plain(self.before + sql) != to_describe(self.before + sql)

    def uncertain_type(self, *expressions: str) -> str | None:
        """The type, in the original query, of the first expression that is uncertain."""
        sql = f"SELECT {', '.join(expressions)}"
        return (
            next(filter(None, self.plain_types(sql)), None) if self.may_be_uncertain(sql) else None
        )

    def _nested(self, opening: str) -> "Scope":
        return replace(self, before=self.before + opening, after=") _asked" + self.after)
