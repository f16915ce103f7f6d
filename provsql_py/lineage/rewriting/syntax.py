"""The clauses of a query. Expressions stay as pieces."""

from dataclasses import dataclass, replace
from itertools import pairwise

from provsql_py.lineage.rewriting.tokens import (
    BadSyntax,
    Piece,
    Pieces,
    ends,
    find,
    read,
    refusal,
    spell,
    split,
    starts,
    words,
)

SET_OPERATORS = ("union", "intersect", "except")
_ENDINGS = ("order", "limit", "offset", "fetch", "for")
_CLAUSES = ("into", "from", "where", "group", "having", "window")
_JOIN_WORDS = ("natural", "inner", "left", "right", "full", "outer", "cross")
# A name that follows one of the first, or is one of the second, belongs to the expression.
_BEFORE_OPERAND = {
    *("and", "or", "not", "is", "from", "like", "ilike", "to"),
    *("escape", "between", "symmetric", "zone", "at", "collate", "over"),
}
_LAST_OF_EXPRESSION = {
    *("null", "true", "false", "unknown", "isnull", "notnull", "precision", "varying", "zone"),
    *("normalized", "document", "year", "month", "day", "hour", "minute", "second"),
}


@dataclass(frozen=True)
class Item:
    """An entry of a select list. `label` is what follows the expression, with its AS."""

    expression: Pieces
    label: Pieces = ()

    @property
    def name(self) -> str | None:
        """The name of the output, where it is given or is a column's."""
        return (self.label or self.expression)[-1].name


@dataclass(frozen=True)
class Table:
    """An entry of FROM that is no join: a name, a function call, a subquery or brackets."""

    body: Pieces
    lateral: bool
    alias: Piece | None
    columns: Pieces  # the bracketed list after the alias, if any
    sample: Pieces


@dataclass(frozen=True)
class Join:
    """`kind` is inner, left, right or full."""

    left: "Table | Join"
    right: "Table | Join"
    kind: str
    natural: bool = False
    on: Pieces = ()
    using: Pieces = ()  # the brackets, and any alias after them


@dataclass(frozen=True)
class Select:
    """`distinct` is DISTINCT, with any ON (…)."""

    items: list[Item]
    distinct: Pieces
    sources: list[Table | Join]
    where: Pieces
    group: Pieces
    having: Pieces
    window: Pieces


@dataclass(frozen=True)
class SetOperation:
    """UNION, INTERSECT or EXCEPT."""

    operator: str
    keeps_duplicates: bool
    left: "Query"
    right: "Query"


@dataclass(frozen=True)
class Definition:
    """An entry of WITH. `modifiers` is [NOT] MATERIALIZED, and `options` SEARCH and CYCLE."""

    name: Piece
    columns: Pieces
    modifiers: Pieces
    body: Pieces
    options: Pieces


@dataclass(frozen=True)
class Values:
    """A VALUES list."""

    rows: Pieces


@dataclass(frozen=True)
class Query:
    """`ending` is LIMIT, OFFSET, FETCH and locking clauses."""

    body: "Select | SetOperation | Values | Query"
    definitions: tuple[Definition, ...] = ()
    recursive: bool = False
    order: Pieces = ()
    ending: Pieces = ()


def is_query(pieces: Pieces) -> bool:
    """Whether what stands inside brackets is a subquery."""
    if not starts(pieces, "("):
        return find(pieces[:1], "select", "with", "values", "table") is not None
    continues = len(pieces) == 1 or pieces[1].word in SET_OPERATORS + _ENDINGS
    return continues and is_query(pieces[0].inside)


def query(pieces: Pieces) -> Query:
    """The clauses of a query."""
    definitions: list[Definition] = []
    recursive = starts(pieces, "with", "recursive")
    if starts(pieces, "with"):
        pieces = pieces[recursive:]
        while not definitions or starts(pieces, ","):
            definition, pieces = _definition(pieces[1:])
            definitions.append(definition)
    body, ending = _cut(pieces, *_ENDINGS)
    order: Pieces = ()
    if starts(ending, "order", "by"):
        order, ending = _cut(ending[2:], *_ENDINGS)
    return Query(_body(body), tuple(definitions), recursive, order, ending)


def unwrapped(node: Query) -> Query:
    """A query without the brackets around it."""
    while isinstance(node.body, Query) and node == Query(node.body):
        node = node.body
    return node


def _cut(pieces: Pieces, *wanted: str) -> tuple[Pieces, Pieces]:
    """Before and from the first of these keywords that opens a clause."""
    for place, piece in enumerate(pieces):
        if piece.word in wanted:
            before = pieces[max(0, place - 3) : place]
            compares = ends(before, "is", "distinct") or ends(before, "is", "not", "distinct")
            if not (compares or words(before[-1:]) in (["within"], ["collation"], ["rows"])):
                return pieces[:place], pieces[place:]
            if ends(before, "rows") and not starts(pieces[place:], "from", "("):
                return pieces[:place], pieces[place:]
    return pieces, ()


def _definition(pieces: Pieces) -> tuple[Definition, Pieces]:
    head, rest = _cut(pieces, "as")
    modifiers, rest = _cut(rest[1:], "(")
    if not head or not rest:
        raise BadSyntax("syntax error in WITH")
    end = 1
    for keyword, last in (("search", "set"), ("cycle", "using")):
        if starts(rest[end:], keyword):
            end += (find(rest[end:], last) or 0) + 2
    return Definition(head[0], head[1:], modifiers, rest[0].inside, rest[1:end]), rest[end:]


def _body(pieces: Pieces) -> Select | SetOperation | Values | Query:
    for operators in (("union", "except"), ("intersect",)):
        if cuts := [place for place, piece in enumerate(pieces) if piece.word in operators]:
            body = _body(pieces[: cuts[0]])
            for start, end in pairwise([*cuts, len(pieces)]):
                operator, *right = pieces[start:end]
                keeps = starts(right, "all")
                rest = right[keeps or starts(right, "distinct") :]
                body = SetOperation(operator.word, keeps, Query(body), Query(_body(rest)))
            return body
    if words(pieces) == ["("]:
        return query(pieces[0].inside)
    if starts(pieces, "values"):
        return Values(pieces[1:])
    if starts(pieces, "table"):
        return _select([*read("* FROM"), *pieces[1:]])
    if starts(pieces, "select"):
        return _select(pieces[1:])
    if pieces and pieces[0].name:
        raise refusal(pieces[0].text.upper(), "Only a SELECT can be rewritten.")
    raise BadSyntax("syntax error: a query is missing")


def _select(pieces: Pieces) -> Select:
    length = 3 if starts(pieces, "distinct", "on") else starts(pieces, "distinct")
    distinct = pieces[:length]
    items, rest = _cut(pieces[length or starts(pieces, "all") :], *_CLAUSES)
    clauses: dict[str, Pieces] = {}
    while rest:
        word = rest[0].word
        in_order = all(_CLAUSES.index(earlier) < _CLAUSES.index(word) for earlier in clauses)
        clauses[word], rest = _cut(rest[1 + starts(rest, "group", "by") :], *_CLAUSES)
        if not (in_order and clauses[word]):
            raise BadSyntax(f'syntax error at or near "{word.upper()}"')
    if "into" in clauses:
        raise refusal("SELECT INTO", "Use create_table.")
    sources = [from_item(part) for part in split(clauses.get("from", ()))]
    others = (clauses.get(word, ()) for word in _CLAUSES[2:])
    return Select([_item(part) for part in split(items)], distinct, sources, *others)


def _item(pieces: Pieces) -> Item:
    if len(pieces) > 1 and pieces[-1].name is not None:
        before = pieces[-2]
        if before.word == "as":
            return Item(pieces[:-2], pieces[-2:])
        is_sign = before.word and not before.name and before.word not in ("(", "[", "case")
        continues = (is_sign and not before.word[0].isdigit()) or before.word in _BEFORE_OPERAND
        continues = continues or ends(pieces[:-1], "operator", "(")
        if not (continues or pieces[-1].word in _LAST_OF_EXPRESSION):
            return Item(pieces[:-1], pieces[-1:])
    return Item(pieces)


def from_item(pieces: Pieces) -> Table | Join:
    """One entry of FROM. A join waits on a stack for its ON, as in `a JOIN b JOIN c ON … ON …`."""
    cuts = [0]
    for place, piece in enumerate(pieces):
        if piece.word in ("join", "on", "using"):
            while piece.word == "join" and place and pieces[place - 1].word in _JOIN_WORDS:
                place -= 1
            cuts.append(place)
    first, *steps = (pieces[start:end] for start, end in pairwise([*cuts, len(pieces)]))
    tree: Table | Join = _table(first)
    waiting: list[Join] = []
    for step in steps:
        if step[0].word in ("on", "using"):
            if not waiting or not step[1:]:
                raise BadSyntax(f'syntax error at or near "{step[0].text}"')
            join = replace(waiting.pop(), right=tree)
            tree = (
                replace(join, on=step[1:]) if starts(step, "on") else replace(join, using=step[1:])
            )
            continue
        head, rest = _cut(step, "join")
        kind = next((word for word in words(head) if word in ("left", "right", "full")), "inner")
        join = Join(tree, _table(rest[1:]), kind, "natural" in words(head))
        if join.natural or "cross" in words(head):
            tree = join
        else:
            waiting.append(join)
            tree = join.right
    if waiting:
        raise BadSyntax("syntax error: a JOIN has no ON or USING")
    return tree


def _table(pieces: Pieces) -> Table:
    lateral = starts(pieces, "lateral")
    pieces, sample = _cut(pieces[lateral:], "tablesample")
    if not pieces:
        raise BadSyntax("syntax error: a table is missing in FROM")
    end = 1 + (starts(pieces, "only") or starts(pieces, "rows", "from"))
    while starts(pieces[end:], "."):
        end += 2
    end += starts(pieces[end:], "(") or starts(pieces[end:], "*")
    end += 2 * starts(pieces[end:], "with", "ordinality")
    rest = pieces[end + starts(pieces[end:], "as") :]
    alias = rest[0] if rest and rest[0].name else None
    columns = rest[alias is not None :]
    if words(columns) not in ([], ["("]):
        raise BadSyntax(f'syntax error at or near "{spell(columns)}"')
    return Table(pieces[:end], lateral, alias, columns, sample)
