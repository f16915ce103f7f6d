"""The extension's WARNINGs as Python warnings, since a driver drops notices by default."""

import warnings
from typing import Any
from weakref import WeakSet

from psycopg import BaseConnection
from psycopg.errors import Diagnostic

_forwarding: WeakSet[BaseConnection[Any]] = WeakSet()


class ProvsqlWarning(UserWarning):
    """The server doubts an answer: its evidence is unconnected, or it rests on too few draws."""


def forward_warnings(connection: object) -> None:
    """Have a psycopg connection raise `ProvsqlWarning`. Other drivers' are left as they are."""
    if isinstance(connection, BaseConnection) and connection not in _forwarding:
        _forwarding.add(connection)
        connection.add_notice_handler(_forward)


def _forward(notice: Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING" and notice.schema_name == "provsql":
        message = ". ".join(filter(None, [notice.message_primary, notice.message_hint]))
        warnings.warn(message, ProvsqlWarning, stacklevel=1)
