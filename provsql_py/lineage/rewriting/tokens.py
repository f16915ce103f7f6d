"""SQL as nested pieces that keep their source text.

sqlglot cuts the text into tokens. Its syntax trees are not used, because writing one back changes
what this extension's SQL means: `variance(x, ev)` becomes `var_samp`, and `!a & b` `NOT a & b`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import TokenError

from provsql_py.errors import LimitExceeded, ProvsqlError, Unsupported

MAX_DEPTH = 60
_WORD = re.compile(r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*")
_WORDS = re.compile(r"[A-Za-z_]+(?:\s+[A-Za-z_]+)+")
_CLOSERS = {"(": ")", "[": "]", "case": "end"}


class BadSyntax(ProvsqlError):
    """Text that is not a query."""

    sqlstate = "42601"  # syntax_error


@dataclass(frozen=True)
class Piece:
    """A token, or brackets (or CASE … END) with all that is `inside` them.

    `word` is the keyword or sign that it may be, `name` the identifier that it may be, and `gap`
    the white space before it.
    """

    text: str
    word: str = ""
    name: str | None = None
    gap: str = " "
    inside: "Sequence[Piece]" = ()


Pieces = Sequence[Piece]


def read(sql: str, parameter_types: Sequence[str] = ()) -> Pieces:
    """The pieces of one statement."""
    stack: list[tuple[Piece, list[Piece]]] = [(Piece(""), [])]
    for text, gap in _tokens(sql):
        opener, pieces = stack[-1]
        before = pieces[-1].word if pieces else ""
        piece = _piece(text, gap, is_label=before in (".", "as"))
        if before == "$" and not gap and text.isdigit():
            kind = dict(enumerate(parameter_types, 1)).get(int(text))
            typed = f"CAST(NULL AS {kind})" if kind else "NULL"
            pieces[-1] = Piece(standing_in(f"${text}", typed), gap=pieces[-1].gap)
        elif piece.word in _CLOSERS:
            stack.append((piece, []))
            if len(stack) > MAX_DEPTH:
                raise LimitExceeded(f"the query is nested more than {MAX_DEPTH} levels deep")
        elif piece.word == _CLOSERS.get(opener.word):
            stack.pop()
            stack[-1][1].append(Piece(opener.text, opener.word, None, opener.gap, pieces))
        elif piece.word in (")", "]"):
            raise BadSyntax(f'syntax error at or near "{text}"')
        else:
            pieces.append(piece)
    opener, pieces = stack[-1]
    if opener.text:
        raise BadSyntax(f'syntax error: "{opener.text}" is never closed')
    while pieces and pieces[-1].word == ";":
        pieces.pop()
    if find(pieces, ";") is not None:
        raise refusal("more than one statement")
    return pieces


def _tokens(sql: str) -> Iterator[tuple[str, str]]:
    try:
        tokens = Postgres().tokenize(sql)
    except TokenError:
        raise BadSyntax("syntax error: a string, a name or a comment is never closed") from None
    end = 0
    for token in tokens:
        between, text = sql[end : token.start], sql[token.start : token.end + 1]
        end = token.end + 1
        # A line break between two strings joins them.
        gap = "\n" if "\n" in between and text[0] == "'" else " " if between else ""
        first, *others = text.split() if _WORDS.fullmatch(text) else (text,)
        yield first, gap
        yield from ((word, " ") for word in others)


def _piece(text: str, gap: str, is_label: bool) -> Piece:
    if _WORD.fullmatch(text):
        name = text.encode().lower().decode()  # PostgreSQL folds only ASCII letters
        return Piece(text, "" if is_label else name, name, gap)
    if text[0] == '"':
        return Piece(text, "", text[1:-1].replace('""', '"'), gap)
    return Piece(text, text if len(text) <= 3 and "'" not in text else "", None, gap)


def spell(pieces: Pieces) -> str:
    """The SQL of some pieces."""
    return "".join(
        piece.gap + (enclose(piece, spell(piece.inside)) if piece.word in _CLOSERS else piece.text)
        for piece in pieces
    ).lstrip()


def enclose(brackets: Piece, sql: str) -> str:
    """SQL inside the same kind of brackets."""
    return (
        f"CASE {sql} END"
        if brackets.word == "case"
        else brackets.word + sql + _CLOSERS[brackets.word]
    )


def words(pieces: Pieces) -> list[str]:
    """The word of each piece."""
    return [piece.word for piece in pieces]


def starts(pieces: Pieces, *expected: str) -> bool:
    """Whether the pieces begin with these words."""
    return tuple(words(pieces[: len(expected)])) == expected


def ends(pieces: Pieces, *expected: str) -> bool:
    """Whether the pieces end with these words."""
    return tuple(words(pieces[-len(expected) :])) == expected


def find(pieces: Pieces, *wanted: str) -> int | None:
    """The place of the first of these words, outside brackets."""
    return next((place for place, piece in enumerate(pieces) if piece.word in wanted), None)


def split(pieces: Pieces, separator: str = ",") -> list[Pieces]:
    """The runs between separators. The AND of a BETWEEN separates nothing."""
    cuts, betweens = [-1], 0
    for place, piece in enumerate(pieces):
        betweens += piece.word == "between"
        if piece.word == "and" and betweens:
            betweens -= 1
        elif piece.word == separator:
            cuts.append(place)
    runs = [pieces[start + 1 : end] for start, end in pairwise([*cuts, len(pieces)])]
    if pieces and not all(runs):
        raise BadSyntax(f'syntax error at or near "{separator}"')
    return runs if pieces else []


def quote(name: str) -> str:
    """An identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A string constant, whatever `standard_conforming_strings` is."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def standing_in(sql: str, stand_in: str, plain: str = "") -> str:
    """SQL that gives way to something of its type when PostgreSQL is asked about a fragment.

    Parameters and aggregates cannot run there. An uncertain value has a second stand-in, `plain`,
    of the type that it has in any one world. No text in PostgreSQL holds the NUL between them.
    """
    return f"\0{to_run(sql)}\0{to_describe(stand_in)}\0{to_plain(plain or stand_in)}\0"


def to_run(sql: str) -> str:
    """SQL without its stand-ins."""
    return _version(sql, 1)


def to_describe(sql: str) -> str:
    """SQL with only its stand-ins."""
    return _version(sql, 2)


def to_plain(sql: str) -> str:
    """SQL in which uncertain values have the types of the original query."""
    return _version(sql, 3)


def _version(sql: str, number: int) -> str:
    return "".join(part for place, part in enumerate(sql.split("\0")) if place % 4 in (0, number))


def refusal(what: str, hint: str | None = None) -> Unsupported:
    """The error for SQL whose provenance cannot be tracked."""
    return Unsupported(f"{what} is not supported in a query over uncertain rows", hint=hint)
