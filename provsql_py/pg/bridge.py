"""Binds a SQL function to its Python function, and turns exceptions into SQL errors.

An error is set aside here and raised by `provsql._raise_pending()`: see `provsql_py.extension`.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import plpy

from provsql_py import __version__
from provsql_py.errors import Declined, InferenceFailed, ProvsqlError, WrongState
from provsql_py.pg import encodings, spi
from provsql_py.pg.importing import poll_between_imports

poll_between_imports()

_pending: tuple[float, list[str]] | None = None


def recover(
    error: BaseException,
    slot: dict[int, Callable[..., Any]],
    args: Sequence[Any],
    name: str,
    callee: str,
    bound: str | None,
) -> Any:
    """Called when a SQL function's body fails, which its first call does, being still unbound."""
    global _pending
    if not slot:
        try:
            slot[0] = _bind(callee, bound)
            return slot[0](*args)
        except BaseException as failure:
            error = failure
    _pending = time.time(), _describe(error, name)
    return None


def take_error(statement_start: float) -> list[str] | None:
    """SQLSTATE, message, detail and hint of the error that this statement set aside, if any."""
    global _pending
    pending, _pending = _pending, None
    return pending[1] if pending and pending[0] >= statement_start - 1e-5 else None


@cache  # once it has passed
def _check_version() -> None:
    version = spi.value(
        "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'provsql_py'"
    )
    if version != __version__:
        raise WrongState(
            f"the Python package provsql_py is version {__version__}, "
            f"but the extension in this database is version {version}",
            hint="Run `provsql-py install`, reconnect, and ALTER EXTENSION provsql_py UPDATE.",
        )


def _bind(callee: str, bound: str | None) -> Any:
    with spi.unless_parallel():
        _check_version()
    module, function = callee.rsplit(".", 1)
    found = getattr(import_module(f"provsql_py.pg.{module}"), function)
    return found(bound) if bound else found


def _describe(error: BaseException, name: str) -> list[str]:
    if isinstance(error, Declined):
        error = InferenceFailed(error.reason)
    if isinstance(error, ProvsqlError):
        named = error.message.startswith((f"{name}:", f"{name}("))
        message = error.message if named else f"{name}: {error.message}"
        return _printable(error.sqlstate, message, error.detail, error.hint)
    if isinstance(error, spi.Cancelled):
        return _printable("57014", str(error))
    if isinstance(error, plpy.SPIError):
        _, detail, hint, *_ = getattr(error, "spidata", (None, None, None))
        return _printable(getattr(error, "sqlstate", "38000"), str(error), detail, hint)
    if isinstance(error, MemoryError):
        return _printable("53200", f"{name}: out of memory")
    if isinstance(error, ImportError):
        return _printable("55000", f"{name}: {error}", None, "Run `provsql-py doctor`.")
    import traceback

    plpy.log("".join(traceback.format_exception(error)))
    return _printable(
        "XX000",
        f"{name}: internal error ({type(error).__name__}: {error})",
        None,
        "This is a fault in provsql_py. The server log has the details.",
    )


def _printable(*fields: str | None) -> list[str]:
    """Text that PostgreSQL accepts, whatever forged bytes a message quotes."""
    return [
        encodings.plain(field or "").replace("\0", "\\0").encode(errors="backslashreplace").decode()
        for field in fields + (None,) * (4 - len(fields))
    ]
