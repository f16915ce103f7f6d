"""Aggregates. The SQL state is a handle to a `Folder` kept here, so a row costs one append."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from provsql_py.circuit import identity, statistics, storage
from provsql_py.circuit.folding import Folder
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import stow, write
from provsql_py.errors import WrongState
from provsql_py.pg import events, spi
from provsql_py.pg.values import has_stored_column, has_token, load

State = bytes | Sequence[str | None] | None

_INLINE_BYTES = 8192
_STATISTICS_ROWS = 2000
_REDUCTIONS = {"sum": "add", "product": "mul", "max": "greatest", "min": "least"}


# Aggregates that start before any has finished, as the groups of a hashed GROUP BY do, share a
# folder. The first to finish closes it, and any other that still gets rows starts one of its own.
_shared: tuple[Folder, list[bytes]] | None = None
_only: Folder | None = (
    None  # the shared folder while all aggregates are in it: no look-up is needed
)
_open: dict[bytes, Folder] = {}
_closed: dict[bytes, Folder] = {}
_handles = count(1)
_transaction = 0.0


def step(handle: bytes | None, row: str | None) -> bytes:
    """Add a row."""
    folder = _only
    if handle is None or folder is None:
        folder = _open.get(handle)  # type: ignore[arg-type]
        if folder is None:
            handle, folder = _start(handle)
    if folder.shared:
        folder.owners.append(handle)  # type: ignore[arg-type]
    rows = folder.rows
    rows.append(row)
    if len(rows) >= folder.chunk:
        try:
            folder.flush()
        except BaseException:
            _close(folder)
            raise
    return handle  # type: ignore[return-value]


def step_pair(handle: bytes | None, first: str | None, second: str | None) -> bytes:
    """Add a row of a two-argument aggregate."""
    return step(handle, None if first is None or second is None else f"vector({first},{second})")


def _start(handle: bytes | None) -> tuple[bytes, Folder]:
    global _only, _shared, _transaction
    if handle is not None:
        if handle not in _closed:
            raise _not_running()
        return handle, _open.setdefault(handle, Folder(_owner(handle)))
    # An error or a LIMIT leaves aggregates unfinished. None outlives its transaction.
    transaction = spi.value("SELECT pg_catalog.date_part('epoch', pg_catalog.now())")
    if transaction != _transaction:
        _transaction, _shared = transaction, None
        _open.clear()
        _closed.clear()
    # The random half keeps another role from finishing an aggregate that was left unfinished.
    handle = next(_handles).to_bytes(8, "little") + os.urandom(8)
    folder, members = _shared = _shared or (Folder(_owner(handle)), [])
    folder.shared = bool(members)
    members.append(handle)
    _open[handle] = folder
    _only = folder if not _closed and len(_open) == len(members) else None
    return handle, folder


def _owner(handle: bytes) -> int:
    return int.from_bytes(handle[:8], "little")


def _close(folder: Folder) -> None:
    global _only, _shared
    if _shared and _shared[0] is folder:
        _closed.update((handle, _open.pop(handle)) for handle in _shared[1] if handle in _open)
        _only = _shared = None


def _not_running() -> WrongState:
    return WrongState("this is not the state of a running aggregate")


def _collect(state: State) -> tuple[list[tuple[int, str]], int]:
    """The templates of a handle, or of a window's array, and the number of NULL rows."""
    if isinstance(state, bytes):
        if state in _open:
            _close(_open[state])
        folders = [table.pop(state) for table in (_closed, _open) if state in table]
        owner = _owner(state)
        if not folders:
            raise _not_running()
    else:
        folders, owner = [Folder.of(state or ())], 0
    parts: list[tuple[int, str]] = []
    skipped = 0
    for folder in folders:
        parts += folder.parts(owner)
        skipped += folder.skipped.get(owner, 0)
    return parts, skipped


def finish(name: str) -> Callable[[State], str | None]:
    """The final function of the aggregate with this name."""

    def final(state: State) -> str | None:
        parts, skipped = _collect(state)
        if name == "and_agg":
            return seal("times", parts, skipped)
        if name == "or_agg":
            for rows, template in parts:
                if "observe(" in template or has_token(template):
                    load(f"plus[{rows}]({template})", "event", EVENT)
            return seal("plus", parts)
        if not parts:
            return None
        if name == "avg":
            return f"div({seal('add', parts)},{sum(rows for rows, _ in parts)})"
        if name in _REDUCTIONS:
            return seal(_REDUCTIONS[name], parts)
        result = statistics.of_rows(name, [(rows, parse(text, rows=rows)) for rows, text in parts])
        return _stowed(write(result)) if result else None

    return final


def partial_evidence(state: State) -> str:
    """Like and_agg, but it stores nothing, and leaves out the rows that statistics stand for."""
    from provsql_py.inference.sufficiency import without_rows

    with storage.self_contained():
        parts, skipped = _collect(state)
        texts = [
            without_rows(f"times[{rows}]({template})") if rows > 1 else template
            for rows, template in parts
        ]
    texts += _skipped(skipped, texts)
    return f"times({','.join(texts)})" if texts else events.TRUE


def seal(op: str, parts: Iterable[tuple[int, str]], skipped: int = 0) -> str:
    """`op` over all rows of all templates, as one value."""
    neutral = {"times": events.TRUE, "plus": events.FALSE}.get(op)
    texts = [_plate(op, rows, template) for rows, template in parts if template != neutral]
    texts += _skipped(skipped, texts)
    if not texts:
        assert neutral
        return neutral
    return _stowed(texts[0] if len(texts) == 1 else f"{op}({','.join(texts)})")


def _skipped(count: int, beside: list[str]) -> list[str]:
    """A count of NULL rows, identified by the rows beside it, so that it counts as often as they do."""
    if not count:
        return []
    digest = hashlib.sha256("".join(beside).encode()).hexdigest()[:16]
    return [f"skipped({count}){'#' + digest if beside else identity.fresh()}"]


def _plate(op: str, rows: int, template: str) -> str:
    if rows == 1:
        return template
    text = f"{op}[{rows}]({template})"
    if op == "times" and rows >= _STATISTICS_ROWS:
        from provsql_py.inference import sufficiency

        return text + sufficiency.statistics(load(text, "event", EVENT))
    return text


def _stowed(text: str) -> str:
    """A value with stored columns becomes one token, so that one look-up vouches for all of it."""
    return stow(text) if len(text) > _INLINE_BYTES or has_stored_column(text) else text
