"""Refuses to let ordinary SQL work on an uncertain value as if it were the value in one world.

An aggregate of uncertain rows is a random variable, and an uncertain condition an event. SQL
would divide the one as a real number, and would compare, print or order either by its spelling.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from provsql_py.lineage.rewriting.events import EVENT, INTEGERS, TOKEN, VARIABLE, cast
from provsql_py.lineage.rewriting.scopes import Scope
from provsql_py.lineage.rewriting.syntax import is_query
from provsql_py.lineage.rewriting.tokens import (
    Pieces,
    ends,
    find,
    quote,
    refusal,
    spell,
    split,
    standing_in,
    starts,
    words,
)

if TYPE_CHECKING:
    from provsql_py.lineage.rewriting.aggregates import Call
    from provsql_py.lineage.rewriting.expressions import Context

_PRODUCTS = ("*", "/", "%")
_EXACT = ("%", "&", "#", "||")  # of integers or texts, though two also join events
_WITHIN_FACTOR = ("::", "^", "(", "[", "precision")
_AFTER_KEY = ("asc", "desc", "using", "nulls", "rows", "range", "groups")


class Part(NamedTuple):
    """An operand or an operator, as written and as rewritten."""

    pieces: Pieces
    sql: str

    @property
    def word(self) -> str:
        """The keyword or sign that it is, if it is one piece."""
        return self.pieces[0].word if len(self.pieces) == 1 else ""


def check_operators(parts: Sequence[Part], scope: Scope, in_readout: bool) -> None:
    """Checks a run of operands and operators. A readout may take an array of uncertain values."""
    for place, part in enumerate(parts):
        if not (place and parts[place - 1].word == "::"):
            _check_whole_row(part, scope)
    if not scope.may_be_uncertain(_sql(parts)):
        return
    for place, part in enumerate(parts):
        before, after = parts[:place], parts[place + 1 :]
        if not (before and after) and part.word in ("/", "::", *_EXACT):
            continue
        if part.word == "/":
            quotient = [*before[_product_start(before) :], part, *_factor(after)]
            if _uncertain_type(quotient, scope) in INTEGERS:
                raise refusal("integer division of an uncertain value", "Cast one side to float8.")
        elif part.word == "::":
            check_cast(before[_factor_start(before) :], after[0].pieces, scope)
        elif part.word in _EXACT:
            left, right = before[_product_start(before) :], _factor(after)
            if _uncertain_type(left, scope) or _uncertain_type(right, scope):
                sql = _sql([*left, part, *right])
                if not (scope.accepts(f"SELECT {sql}") and scope.types(sql) == [EVENT]):
                    raise _misuse(f"the operator {part.word}")
        elif _is_collection(part, before) and not in_readout:
            _check_collection(part, scope)


def check_cast(operand: Sequence[Part], target: Pieces, scope: Scope) -> None:
    """Only our own types can hold an uncertain value."""
    names = {piece.name for piece in target}
    if not names & {"random_variable", "event", "uuid"} and _uncertain_type(operand, scope):
        raise _misuse(f"a cast to {spell(target)}")


def function_call(call: "Call", context: "Context") -> str:
    """A function must be declared for uncertain values to be given one."""
    scope = context.scope
    is_keyword = call.pieces[0].word in ("greatest", "least")
    is_readout = call.name in scope.statement.catalog.readouts and not (
        call.is_window or is_keyword
    )
    sql = replace(context, in_readout=is_readout).copy(call.pieces)
    if not scope.may_be_uncertain(sql):
        return sql
    for piece in call.pieces:
        check_order(f"the function {call.name}", piece.inside, context)
    if is_readout:
        (kind,) = scope.types(sql) if scope.accepts(f"SELECT {sql}") else (VARIABLE,)
        if kind in (VARIABLE, EVENT, TOKEN, "pg_catalog.record"):
            return sql
        return standing_in(sql, sql, f"(SELECT {cast('NULL', kind)} AS {quote(call.name)})")
    listed = sql[sql.index("(") + 1 : -1]
    if call.arguments is call.pieces[-1].inside and scope.accepts(f"SELECT ROW({listed})"):
        is_misuse = bool(call.arguments and scope.uncertain_type(listed))
    else:
        arguments = call.arguments[find(call.arguments[:1], "distinct", "all") is not None :]
        entries = split(arguments[: find(arguments, "order")])
        is_misuse = _any_uncertain(entries, context, starts(call.pieces, "position"))
    if is_misuse:
        raise _misuse(f"the function {call.name}")
    return sql


def check_order(what: str, clauses: Pieces, context: "Context") -> None:
    """Checks the keys of PARTITION BY and ORDER BY."""
    for clause in split(clauses, "by")[1:] if "select" not in words(clauses) else ():
        keys = split(clause[: -ends(clause, "order") or None])
        if _any_uncertain([key[: find(key, *_AFTER_KEY) or None] for key in keys], context):
            raise _misuse(f"ordering or partitioning in {what}")


def _any_uncertain(
    expressions: Sequence[Pieces], context: "Context", has_keywords: bool = False
) -> bool:
    for pieces in expressions:
        sql = context.listed(pieces, has_keywords)
        if context.scope.may_be_uncertain(sql):
            is_value = context.scope.accepts(f"SELECT ({sql})")
            parts = [Part(pieces, sql)] if is_value else context.parts(pieces)
            if _uncertain_type(parts, context.scope):
                return True
    return False


def _uncertain_type(parts: Sequence[Part], scope: Scope) -> str | None:
    """Parts that keywords make no expression of, as in `n AS name`, are looked at one by one."""
    if scope.may_be_uncertain(_sql(parts)) and scope.accepts(f"SELECT ({_sql(parts)})"):
        return scope.uncertain_type(_sql(parts))
    operands = (part.sql for part in parts if scope.may_be_uncertain(part.sql))
    kinds = (scope.uncertain_type(sql) for sql in operands if scope.accepts(f"SELECT ({sql})"))
    return next(filter(None, kinds), None)


def _misuse(what: str) -> Exception:
    return refusal(
        f"{what}, on an uncertain value such as an aggregate of uncertain rows,",
        "Use a readout of it, such as expected(…) or probability(…).",
    )


def _is_collection(part: Part, before: Sequence[Part]) -> bool:
    if part.word == "[":
        return bool(before) and before[-1].word == "array"
    return part.word == "(" and find(part.pieces[0].inside, ",") is not None


def _check_collection(part: Part, scope: Scope) -> None:
    """A row or an array compares its members by their spelling."""
    members = part.sql.strip()[1:-1]
    is_list = members and not is_query(part.pieces[0].inside)
    if is_list and scope.accepts(f"SELECT {members}") and scope.uncertain_type(members):
        raise _misuse("a row or an array")


def _check_whole_row(part: Part, scope: Scope) -> None:
    """The rewriter's own columns would be part of it."""
    name, *rest = part.pieces
    if name.name not in scope.statement.widened or words(rest) not in ([], [".", "*"]):
        return
    if scope.accepts(f"SELECT ({part.sql})._event_1"):
        raise refusal(f"the whole row of the subquery {name.text}", "List its columns.")


def _sql(parts: Sequence[Part]) -> str:
    return "".join(part.sql for part in parts)


def _is_sign(part: Part) -> bool:
    return not (part.pieces[0].name or part.word[:1] in ("", "(", "[") or part.word[0].isalnum())


def _factor(parts: Sequence[Part]) -> Sequence[Part]:
    """The first operand, with its signs, casts, subscripts and powers."""
    end = 0
    while end < len(parts) - 1 and _is_sign(parts[end]):
        end += 1
    end += 1
    while end < len(parts) and parts[end].word in _WITHIN_FACTOR:
        end += 1 + (len(_factor(parts[end + 1 :])) if _is_sign(parts[end]) else 0)
    return parts[:end]


def _factor_start(parts: Sequence[Part]) -> int:
    """Where the last operand starts, with its casts and subscripts."""
    start = len(parts) - 1
    while start > 0 and (parts[start].word in ("[", "precision") or parts[start - 1].word == "::"):
        start -= 1 + (parts[start - 1].word == "::")
    return max(start, 0)


def _product_start(parts: Sequence[Part]) -> int:
    """Where the last run of products and quotients starts."""
    start = _factor_start(parts)
    while start > 1:
        operator = start - 1 - (parts[start - 1].word in ("+", "-"))
        if not operator or parts[operator].word not in (*_PRODUCTS, "^"):
            break
        start = _factor_start(parts[:operator])
    return start
