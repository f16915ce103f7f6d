"""Model fields and their lookups."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import FieldError, ValidationError
from django.db import DEFAULT_DB_ALIAS, models, router
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.models import lookups
from django.db.models.expressions import ExpressionList

from provsql_py.integrations.django import forms
from provsql_py.integrations.values import CLASSES, Event, Proposal, RandomVariable, Value, to_text

PACKAGE = "provsql_py.integrations.django"

# `bulk_create` sends an array for each column, which is twice as fast, only if it knows their types.
DatabaseWrapper.data_types.update({f"{cls.__name__}Field": name for name, cls in CLASSES.items()})


class ValueField(models.Field):
    """What our fields share."""

    value_class: type[Value]
    form_class: type[forms.ValueField]
    empty_strings_allowed = False

    def db_type(self, connection: Any) -> str:
        return self.value_class.sql_type

    def get_internal_type(self) -> str:
        return f"{self.value_class.__name__}Field"

    def deconstruct(self) -> Any:
        name, path, arguments, options = super().deconstruct()
        return name, path.replace(__name__, PACKAGE), arguments, options

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Value | None:
        return None if value is None else self.value_class.of(value)

    def to_python(self, value: Any) -> Value | None:
        try:
            return None if value in (None, "") else self.value_class.of(value)
        except (TypeError, ValueError) as error:
            raise ValidationError(str(error), code="invalid") from error

    def get_prep_value(self, value: Any) -> str | None:
        return to_text(self.value_class, value)

    def validate(self, value: Any, model_instance: Any) -> None:
        super().validate(value, model_instance)
        if value is not None:
            forms.check(value, self._database(model_instance))

    def value_to_string(self, obj: Any) -> Any:
        """For dumpdata, whose output another database must be able to read."""
        text = self.get_prep_value(self.value_from_object(obj))
        if text is None or text.count("-") < 4:  # then it holds no token
            return text
        expression = f"provsql.self_contained(%s::{self.value_class.sql_type})::text"
        return forms.ask(self._database(obj), expression, [text])

    def formfield(self, **options: Any) -> Any:
        if options.setdefault("form_class", self.form_class) is self.form_class:
            options.setdefault("using", self._database(None))
        return super().formfield(**options)

    def get_lookup(self, lookup_name: str) -> Any:
        if lookup_name in ("exact", "in", "isnull"):
            return super().get_lookup(lookup_name)
        if super().get_lookup(lookup_name):
            raise FieldError(
                f"{lookup_name} would be an event, neither true nor false: filter on a number, "
                'as in alias(p=Probability(Uncertain("value").gt(2))).filter(p__gt=0.9)'
            )
        return None

    def _database(self, instance: Any) -> str:
        if isinstance(instance, models.Model):
            return instance._state.db or router.db_for_write(type(instance), instance=instance)
        return router.db_for_write(self.model) if hasattr(self, "model") else DEFAULT_DB_ALIAS


@ValueField.register_lookup
class _Same(lookups.Exact):
    """By identity: `=` itself would make an event."""

    def get_rhs_op(self, connection: Any, rhs: str) -> str:
        return f"OPERATOR(provsql.*=) {rhs}"


@ValueField.register_lookup
class _Among(lookups.In):
    """By identity, as `_Same`."""

    def get_rhs_op(self, connection: Any, rhs: str) -> str:
        if self.rhs_is_direct_value() or isinstance(self.rhs, ExpressionList):
            kind = self.lhs.output_field.db_type(connection)
            rhs = f"(ARRAY[{rhs[1:-1]}]::{kind}[])"
        return f"OPERATOR(provsql.*=) ANY {rhs}"


class RandomVariableField(ValueField):
    """A `provsql.random_variable` column."""

    description = "An uncertain number"
    value_class = RandomVariable
    form_class = forms.RandomVariableField


class EventField(ValueField):
    """A `provsql.event` column."""

    description = "An event or an evidence"
    value_class = Event
    form_class = forms.EventField


class ProposalField(ValueField):
    """The type of the expressions that make proposals."""

    value_class = Proposal


class RandomVariableArrayField(ArrayField):
    """A `provsql.random_variable[]` column. It is selected as `text[]`, which the driver parses."""

    def __init__(self, **options: Any) -> None:
        super().__init__(RandomVariableField(), **options)

    def deconstruct(self) -> Any:
        name, path, arguments, options = super().deconstruct()
        del options["base_field"]
        return name, path.replace(__name__, PACKAGE), arguments, options

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        return (sql if compiler.query.subquery else f"({sql})::text[]"), params

    def formfield(self, **options: Any) -> Any:
        """Commas are taken, so items are typed with semicolons between them."""
        options.setdefault("delimiter", ";")
        return super().formfield(**options)
