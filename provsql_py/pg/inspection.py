"""Looking at a circuit."""

from provsql_py import families
from provsql_py.circuit import describing
from provsql_py.pg import spi
from provsql_py.pg.tokens import to_token
from provsql_py.pg.values import dump, load
from provsql_py.runtime import poll, polling


def gate_type(x: str) -> str:
    return describing.gate_type(load(x, "x"))


def children(x: str) -> list[str]:
    tokens = []
    for child in describing.children(load(x, "x")):
        poll()
        tokens.append(to_token(dump(child)))
    return tokens


def table(x: str) -> list[describing.Row]:
    rows, legible = describing.table(load(x, "x")), spi.legible()
    return [
        row._replace(label=legible(row.label), name=row.name and legible(row.name))
        for row in polling(rows)
    ]


def dot(x: str) -> str:
    return spi.legible()(describing.dot(load(x, "x")))


def family_rows() -> list[tuple[str, int, list[str], str]]:
    return [
        (family.name, len(family.parameters), [p.name for p in family.parameters], family.label)
        for family in map(families.get, families.names())
    ]
