"""SQLAlchemy 2: column types with operators, typed functions, and reflection."""

from typing import Any

from sqlalchemy import event
from sqlalchemy.pool import ConnectionPoolEntry, Pool

from provsql_py.integrations.notices import forward_warnings
from provsql_py.integrations.sqlalchemy.functions import func
from provsql_py.integrations.sqlalchemy.types import (
    EventType,
    ProposalType,
    RandomVariableArray,
    RandomVariableType,
)
from provsql_py.integrations.values import Event, Proposal, RandomVariable

__all__ = [
    "Event",
    "EventType",
    "Proposal",
    "ProposalType",
    "RandomVariable",
    "RandomVariableArray",
    "RandomVariableType",
    "func",
]


@event.listens_for(Pool, "connect")
def _on_connect(_connection: Any, entry: ConnectionPoolEntry) -> None:
    forward_warnings(entry.driver_connection)
