"""Aggregates. The SQL state is a handle to a `Folder` kept here, so a row costs one append."""

import os
from collections.abc import Callable, Sequence
from itertools import count
from time import monotonic

from provsql_py.circuit import statistics, storage
from provsql_py.circuit.folding import Folder
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import write
from provsql_py.errors import WrongState
from provsql_py.pg import spi, windows
from provsql_py.pg.sealing import seal, skipped_rows, stowed
from provsql_py.pg.values import TRUE, has_token, load

State = bytes | Sequence[str | None] | None

# Aggregates that start before any has finished, as the groups of a hashed GROUP BY do, share a
# folder. The first to finish closes it, and any other that still gets rows starts one of its own.
_shared: tuple[Folder, list[bytes]] | None = None
_only: Folder | None = None  # the shared folder while all are in it, which saves a look-up
_open: dict[bytes, Folder] = {}
_closed: dict[bytes, Folder] = {}
_handles = count(1)
_SWEEP_SECONDS = 0.0005  # a sweep is a query, too costly to run for each of many groups
_next_sweep = 0.0
_swept = 0.0, 0  # the transaction that the last sweep ran in, and the last aggregate up to then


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
    global _only, _shared
    if handle is not None:
        if handle not in _closed:
            raise _not_running()
        return handle, _open.setdefault(handle, Folder(_owner(handle)))
    serial = next(_handles)
    if monotonic() >= _next_sweep:
        _sweep(serial)
    # The random half keeps another role from finishing an aggregate that was left unfinished.
    handle = serial.to_bytes(8, "little") + os.urandom(8)
    folder, members = _shared = _shared or (Folder(serial), [])
    folder.shared = bool(members)
    members.append(handle)
    _open[handle] = folder
    _only = folder if not _closed and len(_open) == len(members) else None
    return handle, folder


def _sweep(serial: int) -> None:
    """An error or a LIMIT leaves aggregates unfinished. None outlives its transaction."""
    global _next_sweep, _swept
    transaction = spi.value("SELECT pg_catalog.date_part('epoch', pg_catalog.now())")
    if transaction != _swept[0]:
        if _shared:
            _close(_shared[0])
        for table in _open, _closed:
            for handle in [handle for handle in table if _owner(handle) <= _swept[1]]:
                del table[handle]
    _next_sweep, _swept = monotonic() + _SWEEP_SECONDS, (transaction, serial)


def _owner(handle: bytes) -> int:
    return int.from_bytes(handle[:8], "little")


def _close(folder: Folder) -> None:
    global _only, _shared
    if _shared and _shared[0] is folder:
        _closed.update((handle, _open.pop(handle)) for handle in _shared[1] if handle in _open)
        _only = _shared = None


def _not_running() -> WrongState:
    return WrongState("this is not the state of a running aggregate")


def _collect(state: State) -> windows.Frame:
    """What a handle, or a window's array, stands for."""
    if not isinstance(state, bytes):
        return windows.read(state or ())
    if state in _open:
        _close(_open[state])
    folders = [table.pop(state) for table in (_closed, _open) if state in table]
    if not folders:
        raise _not_running()
    owner = _owner(state)
    parts: list[tuple[int, str]] = []
    skipped = 0
    for folder in folders:
        parts += folder.parts(owner)
        skipped += folder.skipped.get(owner, 0)
    return windows.Frame(parts, sum([rows for rows, _ in parts]), skipped)


def reduction(op: str) -> Callable[[State], str | None]:
    """The final function of an aggregate that applies `op` across its rows."""

    def final(state: State) -> str | None:
        parts, _, skipped = _collect(state)
        if op == "times":
            return seal(op, parts, skipped)
        if op != "plus":
            return seal(op, parts) if parts else None
        for rows, template in parts:
            if "observe(" in template or has_token(template):
                load(f"plus[{rows}]({template})", "event", EVENT)  # which refuses a density
        return seal(op, parts)

    return final


def mean(state: State) -> str | None:
    """The final function of avg."""
    parts, present, _ = _collect(state)
    return f"div({seal('add', parts)},{present})" if parts else None


def statistic(name: str) -> Callable[[State], str | None]:
    """The final function of a spread or an association across rows."""

    def final(state: State) -> str | None:
        parts = [(rows, parse(text, rows=rows)) for rows, text in _collect(state).parts]
        result = statistics.of_rows(name, parts) if parts else None
        return stowed(write(result)) if result else None

    return final


def partial_evidence(state: State) -> str:
    """Like and_agg, but it stores nothing, and leaves out the rows that statistics stand for."""
    from provsql_py.inference.sufficiency import without_rows

    with storage.self_contained():
        parts, _, skipped = _collect(state)
        texts = [
            without_rows(f"times[{rows}]({template})") if rows > 1 else template
            for rows, template in parts
        ]
    texts += skipped_rows(skipped, texts)
    return f"times({','.join(texts)})" if texts else TRUE
