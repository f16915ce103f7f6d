"""Queries from inside the backend, and the engine's host there."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from typing import Any

import plpy

from provsql_py import runtime
from provsql_py.pg import encodings


class Cancelled(BaseException):
    """A cancel or a statement timeout. No `except Exception` can swallow it."""


@lru_cache(maxsize=256)
def _plan(sql: str, types: tuple[str, ...]) -> Any:
    return plpy.prepare(_sendable(sql), types)


def run(sql: str, types: Sequence[str] = (), *args: object) -> Any:
    """The rows of a query, which is prepared once per connection."""
    try:
        return _plan(sql, tuple(types)).execute(args)
    except plpy.spiexceptions.QueryCanceled as error:
        raise Cancelled(str(error)) from None


def run_once(sql: str) -> Any:
    """Like `run`, for a query whose plan is not worth keeping."""
    try:
        return plpy.execute(_sendable(sql))
    except plpy.spiexceptions.QueryCanceled as error:
        raise Cancelled(str(error)) from None


def value(sql: str, types: Sequence[str] = (), *args: object) -> Any:
    """The only column of a query's first row, or None."""
    rows = run(sql, types, *args)
    return next(iter(rows[0].values())) if rows else None


def legible() -> Callable[[str], str]:
    """What turns a result that holds our own symbols into text that database and client can take."""
    return str if _is_utf8("server") and _is_utf8("client") else encodings.plain


def _sendable(sql: str) -> str:
    return sql if sql.isascii() or _is_utf8("server") else encodings.escaped(sql)


def _is_utf8(side: str) -> bool:
    """SQL_ASCII passes bytes through unchanged."""
    encoding = value("SELECT pg_catalog.current_setting($1)", ("text",), f"{side}_encoding")
    return encoding in ("UTF8", "SQL_ASCII")


def unless_parallel() -> AbstractContextManager[None]:
    """Gives up on a query that a running parallel plan forbids, as it does any that writes."""
    return suppress(plpy.spiexceptions.InvalidTransactionState)


def _send(level: Callable[..., None], message: str, **fields: str) -> None:
    """PostgreSQL looks for a cancel after each message."""
    try:
        level(encodings.plain(message), **fields)
    except plpy.Error as error:
        if error.sqlstate == "57014":
            raise Cancelled(str(error)) from None
        raise


class _Backend(runtime.Host):
    def __init__(self) -> None:
        self._statement: object = None
        self._warned: set[str] = set()

    def check_cancel(self) -> None:
        with unless_parallel():
            run("SELECT 1")

    def statement(self) -> object:
        return value("SELECT pg_catalog.date_part('epoch', pg_catalog.statement_timestamp())")

    def notice(self, message: str) -> None:
        _send(plpy.notice, message)

    def warn(self, message: str, hint: str | None = None) -> None:
        statement = self.statement()
        if statement != self._statement:
            self._statement, self._warned = statement, set()
        if message not in self._warned:
            self._warned.add(message)
            fields = {"hint": encodings.plain(hint)} if hint else {}
            _send(plpy.warning, message, schema_name="provsql", **fields)


runtime.host = _Backend()
