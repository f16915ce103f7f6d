"""psycopg 3: our types as Python values, in text and in binary."""

from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

from psycopg import (
    AsyncConnection,
    AsyncCursor,
    BaseConnection,
    Connection,
    Cursor,
    DataError,
    ProgrammingError,
    postgres,
)
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Dumper, Loader, PyFormat, RecursiveDumper
from psycopg.pq import Format
from psycopg.rows import tuple_row
from psycopg.types import TypeInfo
from psycopg.types.array import ListDumper
from psycopg.types.composite import CompositeInfo, register_composite
from psycopg.types.numeric import FloatDumper

from provsql_py.integrations.notices import forward_warnings
from provsql_py.integrations.rewriting import AsyncRewritingCursor, RewritingCursor
from provsql_py.integrations.values import CLASSES, Event, Proposal, RandomVariable, Value

__all__ = [
    "AsyncRewritingCursor",
    "Event",
    "Proposal",
    "RandomVariable",
    "RewritingCursor",
    "register",
    "register_async",
]


_TYPES = """
SELECT t.typname::text, t.oid, t.typarray,
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = typrelid ORDER BY attnum),
       ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid ORDER BY attnum)
FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid
WHERE typnamespace = to_regnamespace('provsql') AND typarray <> 0
  AND (typtype = 'b' OR relkind = 'c')
"""


def register(connection: Connection[Any]) -> None:
    """Teach a connection our types. Its transaction is left as it was, so a pool can call this."""
    with connection.transaction(), Cursor(connection, row_factory=tuple_row) as cursor:
        types = cursor.execute(_TYPES).fetchall()
    _register(connection, types)


async def register_async(connection: AsyncConnection[Any]) -> None:
    """`register`, for an asynchronous connection."""
    async with connection.transaction(), AsyncCursor(connection, row_factory=tuple_row) as cursor:
        types = await (await cursor.execute(_TYPES)).fetchall()
    _register(connection, types)


def _register(connection: BaseConnection[Any], types: list[Any]) -> None:
    if not types:
        raise ProgrammingError(
            f'the extension provsql_py is not in the database "{connection.info.dbname}": '
            "run CREATE EXTENSION provsql_py CASCADE before register()"
        )
    for name, oid, array_oid, fields, field_types in types:
        qualified = f"provsql.{name}"  # what client-side binding casts to, on any search path
        if fields:
            columns = {"field_names": fields, "field_types": field_types}
            row_type = CompositeInfo(name, oid, array_oid, regtype=qualified, **columns)
            register_composite(row_type, connection)
        elif qualified in CLASSES:
            TypeInfo(name, oid, array_oid, regtype=qualified).register(connection)
            _register_value(connection, CLASSES[qualified], oid)
    connection.adapters.register_dumper(Fraction, _FractionDumper)
    connection.adapters.register_dumper(list, _ListDumper)
    # By name, so that numpy is not imported.
    connection.adapters.register_dumper("numpy.ndarray", _ArrayDumper)
    connection.adapters.register_dumper("numpy.ndarray", _ArrayBinaryDumper)
    forward_warnings(connection)


def _register_value(connection: BaseConnection[Any], cls: type[Value], oid: int) -> None:
    for wire_format in Format:
        members = {"oid": oid, "format": wire_format, "value_class": cls}
        connection.adapters.register_dumper(cls, type("Dumper", (_Dumper,), members))
        connection.adapters.register_loader(oid, type("Loader", (_Loader,), members))


def _encoding(connection: BaseConnection[Any] | None) -> str:
    encoding = connection.info.encoding if connection else "utf-8"
    return "utf-8" if encoding == "ascii" else encoding


class _Dumper(Dumper):
    value_class: type[Value]

    def __init__(self, cls: type, context: AdaptContext | None = None) -> None:
        super().__init__(cls, context)
        self._encoding = _encoding(self.connection)

    def dump(self, obj: object) -> bytes:
        """COPY picks a dumper by the column's type, so this is also given numbers."""
        return self.value_class.of(obj).text.encode(self._encoding)


class _Loader(Loader):
    value_class: type[Value]

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        self._encoding = _encoding(self.connection)

    def load(self, data: Buffer) -> Value:
        return self.value_class(str(data, self._encoding))


class _FractionDumper(FloatDumper):
    def dump(self, obj: Any) -> Buffer | None:
        return super().dump(float(obj))

    def quote(self, obj: Any) -> Buffer:
        return super().quote(float(obj))


class _ListDumper(ListDumper):
    """Sends a list of several kinds of number, such as [1, 2.5], which psycopg refuses."""

    def _find_list_element(self, items: list[Any], format: PyFormat) -> Any:
        try:
            return super()._find_list_element(items, format)
        except DataError:
            if all(isinstance(item, Real | Decimal | None) for item in items):
                return 0.0
            raise


class _ArrayDumper(RecursiveDumper):
    """A numpy array as an array of doubles."""

    oid = postgres.types["float8"].array_oid

    def dump(self, obj: Any) -> Buffer | None:
        numbers = obj.astype(float).tolist()
        # The list that chooses the dumper is never empty, so that it has a type.
        return self._tx.get_dumper([0.0], PyFormat.from_pq(self.format)).dump(numbers)


class _ArrayBinaryDumper(_ArrayDumper):
    format = Format.BINARY
