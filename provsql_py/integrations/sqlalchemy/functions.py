"""`func`: every function and aggregate of the extension, with its result type."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.sql.functions import Function
from sqlalchemy.sql.operators import ColumnOperators
from sqlalchemy.types import NullType, TypeEngine, UserDefinedType

from provsql_py.integrations.catalog import Signature, keyword, signatures
from provsql_py.integrations.sqlalchemy.types import (
    TYPES,
    Expression,
    RandomVariableArray,
    RandomVariableType,
    ValueType,
)
from provsql_py.integrations.values import FLOAT, row_reader, to_parameter

_TYPES: dict[str, TypeEngine[Any]] = {
    FLOAT: sa.Double(),
    "integer": sa.Integer(),
    "bigint": sa.BigInteger(),
    "numeric": sa.Numeric(),
    "boolean": sa.Boolean(),
    "text": sa.Text(),
    "uuid": sa.Uuid(),
    "jsonb": postgresql.JSONB(),
    **{name: kind() for name, kind in TYPES.items()},
}
_TYPES |= {f"{name}[]": postgresql.ARRAY(kind) for name, kind in _TYPES.items()}
_TYPES["provsql.random_variable[]"] = RandomVariableArray()
_SEEN_THROUGH = (
    *(sa.Label, sa.Grouping, sa.Cast, sa.BinaryExpression, sa.FunctionFilter, sa.Over),
    postgresql.array,
)


class _Sent(UserDefinedType[Any]):
    """A parameter that the codec has prepared, and the type to cast it to, if any."""

    cache_ok = True

    def __init__(self, sql_type: str | None) -> None:
        self.sql_type = sql_type

    def get_col_spec(self, **_: Any) -> str:
        return str(self.sql_type)

    def bind_expression(self, bindvalue: Any) -> Any:
        return sa.cast(bindvalue, self) if self.sql_type else bindvalue

    def literal_processor(self, dialect: sa.Dialect) -> Callable[[Any], str]:
        quote = sa.String().literal_processor(dialect)

        def render(value: Any) -> str:
            if isinstance(value, list):
                return f"ARRAY[{', '.join(map(render, value))}]"
            return "NULL" if value is None else quote(str(value))

        return render


class _Row(UserDefinedType[Any]):
    """A row in a select list, which reaches Python as a named tuple."""

    cache_ok = True

    def __init__(self, columns: tuple[tuple[str, str], ...]) -> None:
        self.columns = columns

    def column_expression(self, column: Any) -> Expression:
        return sa.type_coerce(sa.cast(sa.func.to_json(column), sa.Text), self)

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return row_reader(self.columns)


# SQLAlchemy works out a type's part in a statement's cache key once for each instance.
_sent_type, _row_type = cache(_Sent), cache(_Row)


class Call(Function[Any]):
    """A call of a function of the extension."""

    inherit_cache = True
    fresh: frozenset[object] = frozenset()
    same_operands: bool | None = None

    def table_valued(self, *columns: Any, **options: Any) -> Any:
        """For FROM. With no columns given, it has the function's own, with their types."""
        own = signatures()[self.name].columns
        typed = [sa.column(name, _TYPES.get(kind)) for name, kind in own]
        return super().table_valued(*(columns or typed), **options)

    def __bool__(self) -> bool:
        """SQLAlchemy looks for columns in lists, which asks for the truth of `a == b`."""
        if self.same_operands is None:
            raise TypeError("an expression has no truth in Python: combine events with &, | and ~")
        return self.same_operands == (self.name == "rv_cmp_eq")


def call(function: str, /, *arguments: object, **keywords: object) -> Call:
    """A call, in which keywords become SQL's named notation."""
    signature = signatures()[function]
    given = [*enumerate(arguments), *keywords.items()]
    sent = [_argument(value, str(key) in signature.json) for key, value in given]
    result = _result(signature, sent)
    for place, name in enumerate(keywords, start=len(arguments)):
        sent[place] = sa.literal_column(keyword(name)).op("=>", precedence=100)(sent[place])
    expression = Call(function, *sent, type_=result, packagenames=("provsql",))
    named = "name" in keywords or any(isinstance(last, str) for last in arguments[-1:])
    marks = [mark for argument in sent for mark in _fresh(argument)]
    expression.fresh = signature.fresh_variables(signature.mark(len(sent), named), marks)
    if function in ("rv_cmp_eq", "rv_cmp_ne") and len(arguments) == 2:
        left, right = arguments
        expression.same_operands = _is_sql(right) and hash(left) == hash(right)
    return expression


def _is_sql(value: object) -> bool:
    return isinstance(value, ColumnOperators | sa.ClauseElement)


def _fresh(value: object) -> list[object]:
    """The marks of the unnamed variables that are written out in an expression."""
    if isinstance(value, Call):
        return list(value.fresh)
    if not isinstance(value, _SEEN_THROUGH):
        return []
    return [mark for child in value.get_children() for mark in _fresh(child)]


def _argument(value: Any, as_json: bool = False) -> Any:
    if isinstance(value, sa.SelectBase):
        return value.scalar_subquery()
    if _is_sql(value):
        return value
    if isinstance(value, list | tuple) and any(map(_is_sql, value)):
        items = [_argument(item) for item in value]
        if any(isinstance(item.type, RandomVariableType) for item in items):
            items = [sa.cast(item, RandomVariableType()) for item in items]
        return postgresql.array(items)
    if value is None:
        return sa.null()
    sent, sql_type = to_parameter(value, as_json=as_json)
    if sql_type is None and isinstance(sent, str) and not isinstance(value, str):
        return sa.literal_column(f"'{sent}'")  # an array of no type, which asyncpg cannot bind
    return sa.bindparam(None, sent, _TYPES[sql_type] if sql_type in TYPES else _sent_type(sql_type))


def _result(signature: Signature, arguments: list[Any]) -> TypeEngine[Any]:
    if signature.columns:
        return _row_type(signature.columns)
    first = getattr(arguments[0], "type", None) if arguments else None
    result = signature.result(first.value_class.sql_type if isinstance(first, ValueType) else None)
    return _TYPES.get(result, NullType())


class _Functions:
    """`func.expected(x)` is `provsql.expected(x)`."""

    def __getattr__(self, name: str) -> Callable[..., Call]:
        if name not in signatures():
            raise AttributeError(f"provsql has no function named {name}")
        return partial(call, name)

    def __dir__(self) -> list[str]:
        return list(signatures())


func = _Functions()
