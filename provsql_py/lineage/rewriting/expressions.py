"""Expressions, copied piece by piece except where uncertainty changes what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from provsql_py.lineage.rewriting import aggregates, conditions, events, values
from provsql_py.lineage.rewriting.aggregates import Call
from provsql_py.lineage.rewriting.events import (
    BOOLEAN,
    EVENT,
    NUMBERS,
    REAL,
    VARIABLE,
    Factor,
    cast,
)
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
    standing_in,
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
    lookups: Lookups | None = None
    in_readout: bool = False  # among the arguments of a function of events or random variables

    def subquery(self, pieces: Pieces) -> Relation:
        """A subquery, which may refer to this query's columns."""
        return self.scope.statement.subquery(pieces, self.scope)

    def value(self, pieces: Pieces) -> str:
        """An expression. An uncertain condition becomes the event that it is true."""
        if find(pieces, *conditions.LOGIC) is None:
            return self.walk(pieces)
        return self._as_value(pieces)

    def _as_value(self, pieces: Pieces) -> str:
        """A condition that SQL may go on to test also carries the event that it is false."""
        event, false = conditions.truth(pieces, self)
        if not false:
            return event
        if not (self.in_readout or aggregates.draw_in(pieces, self.scope)):
            event = f"provsql._verdict({event}, {false})"
        sql = cast(event, EVENT)
        return standing_in(sql, sql, cast("NULL", BOOLEAN))

    def copy(self, pieces: Pieces) -> str:
        """The pieces as they are, with what is inside their brackets rewritten."""
        has_keywords = "position" in words(pieces[:1])
        return "".join(p.gap + self._bracketed(p, has_keywords) for p in pieces).lstrip()

    def walk(self, pieces: Pieces) -> str:
        """Operands and the operators between them."""
        parts = self.parts(pieces)
        values.check_operators(parts, self.scope, self.in_readout)
        return "".join(part.sql for part in parts).lstrip()

    def parts(self, pieces: Pieces) -> list[values.Part]:
        """Each operand, operator and keyword, rewritten."""
        parts: list[values.Part] = []
        place = 0
        while place < len(pieces):
            last = parts[-1].sql if parts else ""
            if last and (length := self._needless_cast(pieces[place : place + 4], last)):
                parts[-1] = values.Part(parts[-1].pieces, self._as_real(last))
            else:
                sql, length = self._operand(pieces, place)
                joins = parts and "." in words(pieces[place - 1 : place + 1])
                first = parts.pop() if joins else values.Part((), "")
                spanned = [*first.pieces, *pieces[place : place + length]]
                parts.append(values.Part(spanned, first.sql + pieces[place].gap + sql))
            place += length
        return parts

    def _operand(self, pieces: Pieces, place: int) -> tuple[str, int]:
        piece = pieces[place]
        if starts(pair := pieces[place : place + 2], "exists", "("):
            return self._as_value(pair), 2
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
            return aggregates.rewrite(call, self)
        keyword = call.pieces[0].word
        if keyword == "cast" and (place := find(call.arguments, "as")):
            operand, target = self.value(call.arguments[:place]), call.arguments[place + 1 :]
            if self._needless_cast([Piece("::", "::"), *target], operand):
                return self._as_real(f"({operand})")
            values.check_cast([values.Part(call.arguments[:place], operand)], target, self.scope)
            return cast(operand, spell(target))
        if keyword not in ("greatest", "least", "coalesce", "nullif"):
            return values.function_call(call, self)
        arguments = [self.value(part) for part in split(call.arguments)]
        may_be_null = self.scope.statement.has_aggregates
        written = f"{keyword}({', '.join(arguments)})"
        if (may_be_null or keyword in ("greatest", "least")) and self.scope.is_random(*arguments):
            if keyword == "nullif":
                return self._nullif(call, arguments)
            sql = _of_variables(keyword, [cast(sql, VARIABLE) for sql in arguments])
            return standing_in(sql, sql, written) if self.scope.uncertain_type(written) else sql
        if self.scope.uncertain_type(*arguments):
            raise refusal(f"{keyword.upper()} of an uncertain condition", "Use IS [NOT] TRUE.")
        return written

    def _nullif(self, call: Call, arguments: Sequence[str]) -> str:
        if draw := aggregates.draw_in(call.arguments, self.scope):
            raise refusal(f"NULLIF of a call of {draw}", "Call it in a subquery.")
        equal = conditions.truth([Piece(" = ".join(f"({sql})" for sql in arguments))], self)
        return self._uncertain_case([equal.sql], ["NULL", arguments[0]])

    def _as_real(self, operand: str) -> str:
        is_uncertain = self.scope.uncertain_type(operand)
        return standing_in(operand, operand, cast(operand, REAL)) if is_uncertain else operand

    def _needless_cast(self, pieces: Pieces, operand: str) -> int:
        """The length of a cast of an aggregate to a real type, which it has already."""
        if not (starts(pieces, "::") and pieces[1:] and pieces[1].name in _REAL_TYPES):
            return 0
        if starts(pieces[2:], "(") or not self.scope.statement.has_aggregates:
            return 0
        return (2 + starts(pieces[2:], "precision")) * self.scope.is_random(operand)

    def _case(self, pieces: Pieces) -> str:
        body, *otherwise = split(pieces, "else") or [()]
        subject = body[: find(body, "when")]
        arms = [split(arm, "then") for arm in split(body[len(subject) + 1 :], "when")]
        if not arms or any(len(arm) != 2 for arm in arms):
            raise BadSyntax("syntax error in CASE")
        results = [self.value(result) for result in (*(arm[1] for arm in arms), *otherwise)]
        head = self.value(subject)
        if subject and not self.scope.is_random(head, *(self.value(test) for test, _ in arms)):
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
        if not kinds.issubset(NUMBERS):
            raise refusal("a CASE with an uncertain condition whose results are not numbers")
        texts = [f"provsql._nullable({cast(sql, VARIABLE)})" for sql in (*results, "NULL")]
        chosen = texts[len(tests)]
        for test, text in reversed(list(zip(tests, texts, strict=False))):
            chosen = events.gate("mixture", test, text, chosen)
        if self.scope.statement.is_stored and kinds.issubset(events.INTEGERS):
            chosen = events.gate("when", events.TRUE, chosen)  # by which a copy is recognised
        self.scope.statement.has_aggregates = True
        sql = cast(chosen, VARIABLE)
        return standing_in(sql, sql, f"COALESCE({', '.join(results)})")


def _of_variables(keyword: str, arguments: list[str]) -> str:
    if keyword != "coalesce":
        return f"provsql.{keyword}({', '.join(arguments)})"
    sql = arguments.pop()
    while arguments:
        sql = f"provsql._coalesce({arguments.pop()}, {sql})"
    return sql
