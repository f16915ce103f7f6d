"""Column types. An operator becomes a call of its function, which needs no search path."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import ischema_names
from sqlalchemy.sql import operators
from sqlalchemy.types import UserDefinedType

from provsql_py.integrations.values import Event, Proposal, RandomVariable, Value, to_text

Expression = sa.ColumnElement[Any]
_BY_IDENTITY = (
    *(operators.in_op, operators.not_in_op),
    *(operators.is_distinct_from, operators.is_not_distinct_from),
)


def _call(name: str, *arguments: object) -> Expression:
    from provsql_py.integrations.sqlalchemy.functions import call  # which needs the types

    return call(name, *arguments)


class _Same(sa.BinaryExpression[bool]):
    inherit_cache = True

    def __bool__(self) -> bool:
        """SQLAlchemy looks for columns in lists and sets, which asks for the truth of `a == b`."""
        return hash(self.left) == hash(self.right)


class _Comparator(UserDefinedType.Comparator[Any]):
    functions: ClassVar[Mapping[Any, str]] = {}

    def operate(self, op: Any, *other: Any, **options: Any) -> Expression:
        equality = op in (operators.eq, operators.ne)
        if equality and (other[0] is None or isinstance(other[0], sa.Null)):
            return super().operate(op, *other, **options)
        if op in self.functions:
            return _call(self.functions[op], self.expr, *other)
        if equality:
            same = self.same_as(other[0])
            return same if op is operators.eq else ~same
        if op in _BY_IDENTITY:
            return op(sa.cast(self.expr, _Identity(self.type)), _identities(other[0]))
        return super().operate(op, *other, **options)

    def reverse_operate(self, op: Any, other: Any, **options: Any) -> Expression:
        if op in self.functions:
            return _call(self.functions[op], other, self.expr)
        return super().reverse_operate(op, other, **options)

    def same_as(self, other: object) -> Expression:
        """Whether two values are the same variable or event: a boolean, which an index can serve."""
        same = self.expr.bool_op("OPERATOR(provsql.*=)", precedence=5)(other)
        return _Same(same.left, same.right, same.operator, type_=same.type)

    def given(self, evidence: object) -> Expression:
        """SQL's `x | evidence`."""
        return _call("cond", self.expr, evidence)


class _Identity(sa.TypeDecorator[Any]):
    """A value as text. SQL spells IN and IS DISTINCT FROM with `=`, which would make events."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, of: Any) -> None:
        super().__init__()
        self.of = of

    def process_bind_param(self, value: object, dialect: sa.Dialect) -> str | None:
        return to_text(self.of.value_class, value)


def _identities(other: Any) -> Any:
    """The right side of IN or IS DISTINCT FROM, as text."""
    if isinstance(other, list | tuple | set):
        return [_identities(item) for item in other]
    if isinstance(other, sa.Select):
        return other.with_only_columns(sa.cast(other.selected_columns[0], sa.Text))
    if isinstance(other, operators.ColumnOperators) and not isinstance(other, sa.BindParameter):
        return sa.cast(other, sa.Text)
    return other


class ValueType(UserDefinedType[Any]):
    """What our column types share."""

    value_class: ClassVar[type[Value]]
    comparator_factory = _Comparator

    def get_col_spec(self, **_: Any) -> str:
        return self.value_class.sql_type

    @property
    def python_type(self) -> type[Value]:
        return self.value_class

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], str | None]:
        return lambda value: to_text(self.value_class, value)

    def bind_expression(self, bindvalue: Any) -> Expression:
        return sa.cast(bindvalue, self)

    def literal_processor(self, dialect: sa.Dialect) -> Callable[[Any], str]:
        quote = sa.String().literal_processor(dialect)
        return lambda value: quote(self.value_class.of(value).text)

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        read = self.value_class.of
        return lambda value: None if value is None else read(value)


class RandomVariableType(ValueType):
    """`provsql.random_variable`. Arithmetic gives random variables, and comparisons give events."""

    value_class = RandomVariable
    cache_ok = True

    class Comparator(_Comparator):
        functions: ClassVar[Mapping[Any, str]] = {
            operators.truediv: "rv_div",
            operator.pow: "rv_pow",
            **{getattr(operators, name): f"rv_{name}" for name in ("add", "sub", "mul", "neg")},
            **{
                getattr(operators, name): f"rv_cmp_{name}"
                for name in ("lt", "le", "eq", "ne", "ge", "gt")
            },
        }

        def operate(self, op: Any, *other: Any, **options: Any) -> Expression:
            if op is operators.between_op:
                return (self.expr >= other[0]) & (self.expr <= other[1])
            return super().operate(op, *other, **options)

    comparator_factory = Comparator


class EventType(ValueType):
    """`provsql.event`. `&`, `|` and `~` are and, or and not."""

    value_class = Event
    cache_ok = True

    class Comparator(_Comparator):
        functions: ClassVar[Mapping[Any, str]] = {
            operators.and_: "event_and",
            operators.or_: "event_or",
            operators.inv: "provenance_not",
        }

    comparator_factory = Comparator


class ProposalType(ValueType):
    """`provsql.proposal`."""

    value_class = Proposal
    cache_ok = True


class RandomVariableArray(sa.TypeDecorator[Any]):
    """`provsql.random_variable[]`. It is selected as `text[]`, which every driver can parse."""

    impl = postgresql.ARRAY(RandomVariableType())
    cache_ok = True

    def __repr__(self) -> str:
        return "RandomVariableArray()"

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return sa.Integer() if op is operators.getitem else self

    def column_expression(self, column: Any) -> Expression:
        return sa.type_coerce(sa.cast(column, postgresql.ARRAY(sa.Text)), self)


TYPES = {kind.value_class.sql_type: kind for kind in (RandomVariableType, EventType, ProposalType)}

# Reflection sees a type's name without its schema when that is on the search path.
for _name, _kind in TYPES.items():
    ischema_names[_name] = ischema_names[_name.removeprefix("provsql.")] = _kind


@event.listens_for(sa.Table, "column_reflect")
def _on_reflect(inspector: Any, table: sa.Table, column: dict[str, Any]) -> None:
    """Makes arrays readable, and gives back an application's own enum named `event`."""
    kind = column["type"]
    if isinstance(getattr(kind, "item_type", None), RandomVariableType):
        column["type"] = RandomVariableArray()
    elif isinstance(kind, ValueType):
        name = inspector.dialect.identifier_preparer.format_table(table)
        query = sa.text(
            "SELECT t.typname, array_agg(e.enumlabel::text ORDER BY e.enumsortorder) "
            "FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid "
            "JOIN pg_catalog.pg_enum e ON e.enumtypid = t.oid "
            "WHERE a.attrelid = CAST(:name AS regclass) AND a.attname = :column GROUP BY 1"
        )
        enum = inspector.bind.execute(query, {"name": name, "column": column["name"]}).first()
        if enum:
            column["type"] = postgresql.ENUM(*enum[1], name=enum[0])
