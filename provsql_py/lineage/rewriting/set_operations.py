"""UNION, INTERSECT and EXCEPT, as groups over the rows of both sides."""

from collections.abc import Sequence

from provsql_py.lineage.rewriting import events
from provsql_py.lineage.rewriting.events import Factor, gate
from provsql_py.lineage.rewriting.scopes import Relation, Scope
from provsql_py.lineage.rewriting.selects import check_comparable
from provsql_py.lineage.rewriting.syntax import SetOperation
from provsql_py.lineage.rewriting.tokens import quote


def combine(node: SetOperation, sides: Sequence[Relation], scope: Scope) -> Relation:
    """The rows of a set operation. Only a union has more than two sides."""
    alias, operator = scope.statement.fresh("rows"), node.operator.upper()
    if not any(side.factors for side in sides):
        both = f" {operator}{' ALL' * node.keeps_duplicates} ".join(f"({s.sql()})" for s in sides)
        if (operator, node.keeps_duplicates) != ("UNION", True):
            check_comparable(operator, [kind for _, kind in scope.describe(both)], scope)
        return Relation(["*"], f"FROM ({both}) {alias}")
    both = " UNION ALL ".join(
        f"({side.sql(events.all_of(side.factors), 'false' if place else 'true')})"
        for place, side in enumerate(sides)
    )
    columns = scope.describe(both)[:-2]
    places = [f"_{place}" for place in range(len(columns))]
    outputs = [
        f"{place} AS {quote(name)}" for place, (name, _) in zip(places, columns, strict=True)
    ]
    rest = f"FROM ({both}) {alias} ({', '.join([*places, '_event', '_left'])})"
    row = [Factor("_event")]
    if node.operator == "union" and node.keeps_duplicates:
        return Relation(outputs, rest, row, all(s.accounted or not s.factors for s in sides))

    check_comparable(operator, [kind for _, kind in columns], scope)
    rest += f" GROUP BY {', '.join(places) or 'CAST(1 AS integer) + 0'}"
    if node.operator == "union":
        return Relation(outputs, rest, [Factor(events.shortened(events.any_of(row)))])
    rest += " HAVING pg_catalog.bool_or(_left)"
    if node.operator == "intersect":
        rest += " AND NOT pg_catalog.bool_and(_left)"
    fold = events.count_of if node.keeps_duplicates else events.any_of
    first, second = (events.shortened(fold(row, side)) for side in ("_left", "NOT _left"))
    if not node.keeps_duplicates:
        op = "join" if node.operator == "intersect" else "except"
        return Relation(outputs, rest, [Factor(f"COALESCE({gate(op, first, second)}, {first})")])

    # The n-th copy of a row exists when the number of copies is n or more.
    copies = gate("least" if node.operator == "intersect" else "sub", first, second)
    most = "pg_catalog.count(*) FILTER (WHERE _left)"
    counted = f"SELECT {', '.join([*places, f'{copies} AS _copies', f'{most} AS _most'])} {rest}"
    rest = f"FROM ({counted}) {alias}, pg_catalog.generate_series(1, _most) _copy"
    return Relation(outputs, rest, [Factor(gate("ge", "_copies", events.cast("_copy")))])
