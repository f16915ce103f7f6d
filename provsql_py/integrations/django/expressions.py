"""Expressions. An operator becomes a call of its function, which needs no search path."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.migrations.serializer import BaseSerializer, Serializer

from provsql_py.integrations.catalog import Signature, keyword, signatures
from provsql_py.integrations.django.fields import (
    PACKAGE,
    EventField,
    ProposalField,
    RandomVariableArrayField,
    RandomVariableField,
    ValueField,
)
from provsql_py.integrations.values import FLOAT, Value, row_reader, to_parameter

_FIELDS: dict[str, Callable[[], Any]] = {
    FLOAT: models.FloatField,
    "integer": models.IntegerField,
    "bigint": models.BigIntegerField,
    "numeric": models.DecimalField,
    "boolean": models.BooleanField,
    "uuid": models.UUIDField,
    "jsonb": models.JSONField,
    "provsql.random_variable": RandomVariableField,
    "provsql.random_variable[]": RandomVariableArrayField,
    "provsql.event": EventField,
    "provsql.proposal": ProposalField,
}
_ARITHMETIC = {"+": "rv_add", "-": "rv_sub", "*": "rv_mul", "/": "rv_div", "^": "rv_pow"}
_DJANGO_OPTIONS = ("filter", "distinct", "default", "output_field")


def field_for(sql_type: str | None) -> Any:
    """A new field for a SQL type."""
    if sql_type not in _FIELDS and sql_type and sql_type.endswith("[]"):
        return ArrayField(field_for(sql_type.removesuffix("[]")))
    return _FIELDS.get(sql_type or "", models.TextField)()


class _RowField(models.Field):
    """A row in a select list, which reaches Python as a named tuple."""

    def __init__(self, columns: tuple[tuple[str, str], ...] = ()) -> None:
        super().__init__()
        self.columns = columns

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        return (sql if compiler.query.subquery else f"to_json({sql})::text"), params

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return row_reader(self.columns)(value)


class _Constant(models.Expression):
    """A Python argument."""

    allowed_default = True

    def __init__(self, value: Any, sql_type: str | None) -> None:
        super().__init__()
        self.value, self.sql_type = value, sql_type

    def _resolve_output_field(self) -> Any:
        return field_for(self.sql_type)

    def __repr__(self) -> str:
        return repr(self.value)

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return (f"CAST(%s AS {self.sql_type})" if self.sql_type else "%s"), [self.value]

    def get_group_by_cols(self) -> list[Any]:
        return []


class _Grouped(models.Func):
    def get_group_by_cols(self) -> list[Any]:
        """GROUP BY takes the columns inside: a new variable for each row would split every group."""
        return [
            column
            for source in self.get_source_expressions()
            for column in source.get_group_by_cols()
        ]


class _Array(_Grouped):
    """A list that holds expressions or the names of columns."""

    def _resolve_output_field(self) -> Any:
        fields: list[Any] = self.get_source_fields()
        if any(isinstance(field, RandomVariableField) for field in fields):
            return RandomVariableArrayField()
        return ArrayField(fields[0].clone())

    def as_sql(self, compiler: Any, connection: Any, **_: Any) -> Any:  # type: ignore[override]
        mixed = isinstance(self.output_field, RandomVariableArrayField)
        template = "ARRAY[%(expressions)s]" + "::provsql.random_variable[]" * mixed
        return super().as_sql(compiler, connection, template=template)


class _Keyword(_Grouped):
    """An argument in SQL's named notation."""

    template = "%(keyword)s => %(expressions)s"


def _argument(value: Any, *, as_json: bool = False, as_text: bool = False) -> Any:
    if isinstance(value, models.QuerySet):
        return models.Subquery(value)
    if hasattr(value, "resolve_expression"):
        return value
    if isinstance(value, str) and not as_text:
        return models.F(value)
    if isinstance(value, list | tuple) and not (as_json or as_text):
        kinds = set(map(type, value))
        if str in kinds or any(hasattr(kind, "resolve_expression") for kind in kinds):
            return _Array(*map(_argument, value))
    return _Constant(*to_parameter(value, as_json=as_json))


def _fresh(expression: Any) -> list[object]:
    """The marks of the unnamed variables among a resolved expression's sources."""
    return [
        mark
        for source in expression.get_source_expressions()
        if hasattr(source, "get_source_expressions")
        for mark in (source.fresh if isinstance(source, _Call) else _fresh(source))
    ]


def _method(function: str, meaning: str) -> Callable[..., Any]:
    def method(self: Any, *other: object) -> Any:
        return expression_class(function)(self, *other)

    method.__doc__ = meaning
    return method


class _Operators(models.Func):
    """Comparisons are methods, since Django keeps `==` for itself and `0 < x < 1` cannot work."""

    lt = _method("rv_cmp_lt", "The event x < y.")
    le = _method("rv_cmp_le", "The event x <= y.")
    eq = _method("rv_cmp_eq", "The event x = y.")
    ne = _method("rv_cmp_ne", "The event x <> y.")
    ge = _method("rv_cmp_ge", "The event x >= y.")
    gt = _method("rv_cmp_gt", "The event x > y.")
    given = _method("cond", "SQL's `x | evidence`.")
    __and__ = __rand__ = _method("event_and", "Both events.")
    __or__ = __ror__ = _method("event_or", "Either event.")
    __invert__ = _method("provenance_not", "The opposite event.")
    __neg__ = _method("rv_neg", "Minus x.")

    def _combine(self, other: object, connector: str, reversed: bool) -> Any:
        if connector not in _ARITHMETIC:
            raise TypeError(f"random variables have no operator {connector}")
        operands = (other, self) if reversed else (self, other)
        return expression_class(_ARITHMETIC[connector])(*operands)


class Uncertain(_Operators):
    """A column, expression or value with our operators: `(Uncertain("value") * 2).gt(5)`."""

    template = "%(expressions)s"

    def __init__(self, value: object) -> None:
        super().__init__(_argument(value))


class _Call(models.Func):
    signature: ClassVar[Signature]
    fresh: frozenset[object] = frozenset()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        options = {name: keywords.pop(name) for name in _DJANGO_OPTIONS if name in keywords}
        json, text = self.signature.json, self.signature.text
        sent = [_argument(value, as_json=str(at) in json) for at, value in enumerate(arguments)]
        for name, value in keywords.items():
            argument = _argument(value, as_json=name in json, as_text=name in text)
            sent.append(_Keyword(argument, keyword=keyword(name)))
        super().__init__(*sent, **options)
        last = arguments[-1] if arguments else None
        named = "name" in keywords or isinstance(getattr(last, "value", None), str)
        self.mark = self.signature.mark(len(sent), named)

    def resolve_expression(self, *arguments: Any, **keywords: Any) -> Any:
        """Django writes an annotation out wherever its name is used, so repeats only show here."""
        resolved = super().resolve_expression(*arguments, **keywords)
        resolved.fresh = self.signature.fresh_variables(self.mark, _fresh(resolved))
        return resolved

    def _resolve_output_field(self) -> Any:
        if self.signature.columns:
            return _RowField(self.signature.columns)
        first = self.get_source_fields()[0] if len(self.signature.results) > 1 else None
        sql_type = first.value_class.sql_type if isinstance(first, ValueField) else None
        return field_for(self.signature.result(sql_type))

    def get_group_by_cols(self) -> list[Any]:
        if self.contains_column_references and not self.signature.results[-1].startswith("provsql"):
            return super().get_group_by_cols()
        return _Grouped.get_group_by_cols(self)  # type: ignore[arg-type]


class _Aggregate(models.Aggregate):
    allow_distinct = True
    empty_result_set_value: Any = NotImplemented  # so that the server says what no rows give

    def __init__(self, *arguments: Any, default: object = None, **options: Any) -> None:
        self.empty_result_set_value = None  # or Django refuses a default
        super().__init__(*arguments, default=default, **options)
        del self.empty_result_set_value


@cache
def function_names() -> dict[str, str]:
    """The SQL name of each class."""
    return {name.title().replace("_", ""): name for name in signatures()}


@cache
def expression_class(function: str) -> Any:
    """The class of a SQL function or aggregate."""
    signature = signatures()[function]
    name = function.title().replace("_", "")
    uncertain = signature.results[-1] in ("provsql.random_variable", "provsql.event")
    bases = (_Call, *[_Operators] * uncertain, *[_Aggregate] * signature.aggregate)
    members = {
        "__module__": PACKAGE,
        "__doc__": f"SQL's provsql.{function}().",
        "signature": signature,
        "function": f"provsql.{function}",
        "set_returning": signature.many,
    }
    if signature.aggregate:
        members |= {"name": name, "get_group_by_cols": models.Aggregate.get_group_by_cols}
    return type(name, bases, members)


class _ValueSerializer(BaseSerializer):
    """Writes a value into a migration, where it is a field's default."""

    def serialize(self) -> tuple[str, set[str]]:
        return f"{PACKAGE}.{self.value!r}", {f"import {PACKAGE}"}


Serializer.register(Value, _ValueSerializer)
