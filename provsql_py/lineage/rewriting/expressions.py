"""Expressions, copied piece by piece except where uncertainty changes what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from provsql_py.lineage.rewriting import aggregates, conditions, events
from provsql_py.lineage.rewriting.aggregates import Call
from provsql_py.lineage.rewriting.events import EVENT, VARIABLE, Factor, cast
from provsql_py.lineage.rewriting.lookups import Lookups
from provsql_py.lineage.rewriting.scopes import Relation, Scope
from provsql_py.lineage.rewriting.syntax import is_query
from provsql_py.lineage.rewriting.tokens import (
    BadSyntax,
    Piece,
    Pieces,
    enclose,
    find,
    refusal,
    spell,
    split,
    starts,
    words,
)

# Brackets with one of these hold clauses of their own, as in substring(x FROM 2), not an expression.
_CLAUSE_WORDS = {
    *("for", "as", "by", "where", "placing", "rows", "range"),
    *("groups", "variadic", "passing", "returning", "=>", ":=", ":"),
}
_REAL_TYPES = ("float", "float4", "float8", "real", "numeric", "decimal", "double")


class Grouping(NamedTuple):
    """The context of an aggregate's arguments, and their FROM clause with the scope around it."""

    rows: "Context"
    source: str
    outer: Scope


@dataclass(frozen=True)
class Context:
    """Where an expression stands. `factors` make up what `provenance()` is there."""

    scope: Scope
    factors: Sequence[Factor] = ()
    grouping: Grouping | None = None
    uncertain_aggregates: list[Call] = field(default_factory=list)
    as_written: bool = False  # aggregates keep their own types
    lookups: Lookups | None = None

    def subquery(self, pieces: Pieces) -> Relation:
        """A subquery, which may refer to this query's columns."""
        return self.scope.statement.subquery(pieces, self.scope)

    def value(self, pieces: Pieces) -> str:
        """An expression. An uncertain condition becomes the event that it is true."""
        if find(pieces, *conditions.LOGIC) is None:
            return self.walk(pieces)
        found = conditions.truth(pieces, self)
        return cast(found.sql, EVENT) if found.false else found.sql

    def copy(self, pieces: Pieces) -> str:
        """The pieces as they are, with what is inside their brackets rewritten."""
        has_keywords = "position" in words(pieces[:1])
        return "".join(p.gap + self._bracketed(p, has_keywords) for p in pieces).lstrip()

    def walk(self, pieces: Pieces) -> str:
        """Operands and the operators between them."""
        parts: list[str] = []
        place, seen = 0, len(self.uncertain_aggregates)
        while place < len(pieces):
            if parts and (length := self._needless_cast(pieces[place : place + 4], parts[-1])):
                place += length
                continue
            sql, length = self._operand(pieces, place)
            joins = parts and "." in words(pieces[place - 1 : place + 1])
            parts.append((parts.pop() if joins else "") + pieces[place].gap + sql)
            place += length
        if len(self.uncertain_aggregates) > seen:
            self._refuse_integer_division(pieces)
        return "".join(parts).lstrip()

    def _operand(self, pieces: Pieces, place: int) -> tuple[str, int]:
        piece = pieces[place]
        if starts(pair := pieces[place : place + 2], "exists", "("):
            found = conditions.truth(pair, self)
            return cast(found.sql, EVENT) if found.false else found.sql, 2
        if call := aggregates.call_at(pieces, place):
            return self._call(call), len(call.pieces)
        return self._bracketed(piece), 1

    def _bracketed(self, piece: Piece, has_keywords: bool = False) -> str:
        if piece.word == "case":
            return self._case(piece.inside)
        if piece.word not in ("(", "["):
            return piece.text
        if is_query(piece.inside) and words(piece.inside) != ["("]:
            return f"({self._scalar(piece.inside)})"
        return enclose(piece, self.listed(piece.inside, has_keywords))

    def listed(self, pieces: Pieces, has_keywords: bool = False) -> str:
        """Expressions between commas, which may stand among keywords."""

        def entry(part: Pieces) -> str:
            if starts(part, "distinct") or starts(part, "all"):
                return f"{part[0].text} {entry(part[1:])}"
            spelled = words(part)
            is_clause = spelled.count("from") > spelled.count("distinct")
            plain = has_keywords or is_clause or _CLAUSE_WORDS.intersection(spelled)
            return self.walk(part) if plain else self.value(part)

        return ", ".join(map(entry, split(pieces)))

    def _scalar(self, pieces: Pieces) -> str:
        relation = self.subquery(pieces)
        if relation.factors and not (relation.accounted and aggregates.mentions_provenance(pieces)):
            raise refusal(
                "a scalar or ARRAY subquery whose rows are uncertain",
                "Use a join, EXISTS, IN, or an aggregate without GROUP BY.",
            )
        return relation.sql()

    def _call(self, call: Call) -> str:
        uncertain = self.factors or (self.grouping and self.grouping.rows.factors)
        if call.name == "provenance" and not call.arguments:
            return events.typed(self.factors)
        if uncertain and call.is_window:
            raise refusal(f"the window function {call.name}")
        if (
            uncertain
            and call.name == "observe_all"
            and aggregates.has_aggregate(call.arguments, self)
        ):
            raise aggregates.observing()
        if aggregates.is_aggregate(call, self):
            return (aggregates.ordinary if self.as_written else aggregates.rewrite)(call, self)
        keyword = call.pieces[0].word
        if keyword == "cast" and (place := find(call.arguments, "as")):
            operand, target = self.value(call.arguments[:place]), call.arguments[place + 1 :]
            needless = self._needless_cast([Piece("::", "::"), *target], operand)
            return f"({operand})" if needless else cast(operand, spell(target))
        if keyword not in ("greatest", "least", "coalesce", "nullif"):
            return self.copy(call.pieces)
        arguments = [self.value(part) for part in split(call.arguments)]
        may_be_null = self.scope.statement.has_aggregates
        if (may_be_null or keyword in ("greatest", "least")) and self.scope.is_random(*arguments):
            return _of_variables(keyword, [cast(sql, VARIABLE) for sql in arguments])
        return f"{keyword}({', '.join(arguments)})"

    def _needless_cast(self, pieces: Pieces, operand: str) -> int:
        """The length of a cast of an aggregate to a real type, which it has already."""
        if not (starts(pieces, "::") and pieces[1:] and pieces[1].name in _REAL_TYPES):
            return 0
        if starts(pieces[2:], "(") or not self.scope.statement.has_aggregates:
            return 0
        return (2 + starts(pieces[2:], "precision")) * self.scope.is_random(operand)

    def _refuse_integer_division(self, pieces: Pieces) -> None:
        """Random variables divide as real numbers, where the original would have truncated."""
        start = 0
        for place, piece in enumerate(pieces):
            if piece.word in ("+", "-", *conditions.COMPARISONS):
                start = start if words(pieces[place - 1 : place]) in (["*"], ["/"]) else place + 1
            elif piece.word == "/":
                rest = find(pieces[place + 2 :], "+", "-", "*", "/", *conditions.COMPARISONS)
                quotient = pieces[start : None if rest is None else place + 2 + rest]
                names = [call.pieces for call in aggregates.calls(quotient)]
                if not any(call.pieces in names for call in self.uncertain_aggregates):
                    continue
                original = replace(self, as_written=True).walk(quotient)
                if self.scope.types(original)[0] in events.INTEGERS:
                    raise refusal("integer division of an aggregate", "Cast one side to float8.")

    def _case(self, pieces: Pieces) -> str:
        body, *otherwise = split(pieces, "else") or [()]
        subject = body[: find(body, "when")]
        arms = [split(arm, "then") for arm in split(body[len(subject) + 1 :], "when")]
        if not arms or any(len(arm) != 2 for arm in arms):
            raise BadSyntax("syntax error in CASE")
        results = [self.value(result) for result in (*(arm[1] for arm in arms), *otherwise)]
        head = self.value(subject)
        if subject and not self.scope.is_random(head):
            tests = [conditions.Truth(self.value(test)) for test, _ in arms]
        else:
            equals = [Piece(f"({head}) =")] if subject else []
            tests = [conditions.truth([*equals, *test], self) for test, _ in arms]
            head = ""
        if any(test.false for test in tests):
            return self._uncertain_case([test.as_events().sql for test in tests], results)
        chosen = (f"WHEN {test.sql} THEN {sql}" for test, sql in zip(tests, results, strict=False))
        return f"CASE {head} {' '.join(chosen)}{f' ELSE {results[-1]}' if otherwise else ''} END"

    def _uncertain_case(self, tests: Sequence[str], results: Sequence[str]) -> str:
        kinds = set(self.scope.types(*(sql for sql in results if sql.lower() != "null"), "0"))
        if not kinds.issubset(aggregates.NUMBERS):
            raise refusal("a CASE with an uncertain condition whose results are not numbers")
        texts = [f"provsql._nullable({cast(sql, VARIABLE)})" for sql in (*results, "NULL")]
        chosen = texts[len(tests)]
        for test, text in reversed(list(zip(tests, texts, strict=False))):
            chosen = events.gate("mixture", test, text, chosen)
        if len(results) == len(tests) or "null" in map(str.lower, results):
            self.scope.statement.has_aggregates = True
        return cast(chosen, VARIABLE)


def _of_variables(keyword: str, arguments: list[str]) -> str:
    if keyword == "nullif":
        raise refusal("NULLIF on a random variable", "Use CASE.")
    if keyword != "coalesce":
        return f"provsql.{keyword}({', '.join(arguments)})"
    sql = arguments.pop()
    while arguments:
        sql = f"provsql._coalesce({arguments.pop()}, {sql})"
    return sql
