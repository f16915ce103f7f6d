"""Form fields. The types' input functions accept any text, so a form asks the database first."""

import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, DataError, ProgrammingError, connections, transaction

from provsql_py.integrations.catalog import signatures
from provsql_py.integrations.values import Event, RandomVariable, Value

_CALL = re.compile(r"(\w+)\s*\(([-+.,\s\deE]+)\)")


def ask(using: str, expression: str, parameters: list[Any]) -> Any:
    """The value of an expression. If the database refuses it, the transaction goes on."""
    try:
        with transaction.atomic(using), connections[using].cursor() as cursor:
            cursor.execute(f"SELECT {expression}", parameters)
            return cursor.fetchone()[0]
    except (DataError, ProgrammingError) as error:
        raise ValidationError(str(error).partition("\n")[0], code="invalid") from error


def check(value: Value, using: str) -> None:
    """Raise ValidationError unless a value is well formed, and of its type."""
    ask(using, "provsql._check_value(%s, %s)", [value.text, value.sql_type])


class ValueField(forms.CharField):
    """Takes the text of a value. Left blank, it gives None."""

    value_class: type[Value]

    def __init__(self, *, using: str = DEFAULT_DB_ALIAS, **options: Any) -> None:
        super().__init__(**options)
        self.using = using

    def prepare_value(self, value: Any) -> Any:
        return value.text if isinstance(value, Value) else value

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return self.value_class(text) if text else None

    def clean(self, value: Any) -> Value | None:
        typed = super().clean(value)
        return None if typed is None else self.read(typed.text)

    def read(self, text: str) -> Value:
        """The value that a user's text stands for."""
        value = self.value_class(text)
        check(value, self.using)
        return value


class RandomVariableField(ValueField):
    """Also takes a number, or a constructor with numbers, `normal(2.5, 0.5)`: a new variable."""

    value_class = RandomVariable

    def read(self, text: str) -> Value:
        call = _CALL.fullmatch(text)
        if not (call and call[1] in signatures() and signatures()[call[1]].unnamed):
            return super().read(text)
        numbers = [number.strip() for number in call[2].split(",")]
        slots = ", ".join(["%s::double precision"] * len(numbers))
        return RandomVariable.of(ask(self.using, f"provsql.{call[1]}({slots})", numbers))


class EventField(ValueField):
    """Also takes `true` and `false`."""

    value_class = Event

    def read(self, text: str) -> Value:
        return Event.of(text == "true") if text in ("true", "false") else super().read(text)
