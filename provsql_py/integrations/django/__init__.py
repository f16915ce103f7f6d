"""Django: fields, expressions, aggregates and a migration operation.

Every SQL function is here as a class, named in Django's way: `and_agg` is `AndAgg`.
"""

from typing import Any

from django.db.backends.signals import connection_created
from django.dispatch import receiver

from provsql_py.integrations.django.expressions import Uncertain, expression_class, function_names
from provsql_py.integrations.django.fields import (
    EventField,
    RandomVariableArrayField,
    RandomVariableField,
)
from provsql_py.integrations.django.operations import ProvsqlExtension
from provsql_py.integrations.notices import forward_warnings
from provsql_py.integrations.values import Event, RandomVariable

__all__ = [
    "Event",
    "EventField",
    "ProvsqlExtension",
    "RandomVariable",
    "RandomVariableArrayField",
    "RandomVariableField",
    "Uncertain",
]


def __getattr__(name: str) -> Any:
    if name not in function_names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return expression_class(function_names()[name])


def __dir__() -> list[str]:
    return [*__all__, *function_names()]


@receiver(connection_created)
def _on_connect(connection: Any, **_: Any) -> None:
    forward_warnings(connection.connection)
