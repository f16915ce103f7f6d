"""Aggregates. The SQL state is a handle to a `Folder` kept here, so a row costs one append."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from time import monotonic

from provsql_py.circuit import statistics
from provsql_py.circuit.folding import Folder
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import stow, write
from provsql_py.errors import WrongState
from provsql_py.pg import events, spi
from provsql_py.pg.values import has_token, load

_INLINE_BYTES = 8192
_STATISTICS_ROWS = 2000
_SWEEP_SECONDS = 0.1
_REDUCTIONS = {"sum": "add", "product": "mul", "max": "greatest", "min": "least"}

_folders: dict[int, Folder] = {}
_failures: dict[int, BaseException] = {}
_handles = count(1)
_last_sweep: tuple[float, object, int] = 0.0, None, 0


def step(handle: int | None, row: str | None) -> int:
    """Add a row. A failure waits for the final function: a NULL state would start over."""
    if handle is None:
        handle = _start()
    folder = _folders[handle]
    folder.rows.append(row)
    if len(folder.rows) >= folder.chunk:
        try:
            folder.flush()
        except Exception as failure:
            _failures.setdefault(handle, failure)
    return handle


def step_pair(handle: int | None, first: str | None, second: str | None) -> int:
    """Add a row of a two-argument aggregate."""
    return step(handle, None if first is None or second is None else f"vector({first},{second})")


def _start() -> int:
    """A new handle. Aggregates that an error or a LIMIT cut short are dropped with their transaction."""
    global _last_sweep
    handle = next(_handles)
    if _folders and monotonic() > _last_sweep[0] + _SWEEP_SECONDS:
        _, earlier, oldest_alive = _last_sweep
        transaction = spi.value("SELECT pg_catalog.date_part('epoch', pg_catalog.now())")
        if transaction != earlier:
            for stale in [h for h in _folders if h < oldest_alive]:
                del _folders[stale]
                _failures.pop(stale, None)
        _last_sweep = monotonic(), transaction, handle
    _folders[handle] = Folder()
    return handle


def _take(state: int | Sequence[str | None] | None) -> Folder:
    """The folder of a handle, or of the array that is the state in a window."""
    if not isinstance(state, int):
        folder = Folder()
        folder.rows = list(state or ())
        return folder
    if state in _failures:
        del _folders[state]
        raise _failures.pop(state)
    if state not in _folders:
        raise WrongState("this is not the state of a running aggregate")
    return _folders.pop(state)


def finish(name: str) -> Callable[[int | Sequence[str | None] | None], str | None]:
    """The final function of the aggregate with this name."""

    def final(state: int | Sequence[str | None] | None) -> str | None:
        folder = _take(state)
        parts = list(folder.parts())
        if name == "and_agg":
            return seal("times", parts, [f"skipped({folder.skipped})"] if folder.skipped else [])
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
        return result and _stowed(write(result))

    return final


def seal(op: str, parts: Iterable[tuple[int, str]], more: Sequence[str] = ()) -> str:
    """`op` over all rows of all templates, as one value."""
    neutral = {"times": events.TRUE, "plus": events.FALSE}.get(op)
    texts = [_plate(op, rows, template) for rows, template in parts if template != neutral]
    texts += more
    if not texts:
        assert neutral
        return neutral
    return _stowed(texts[0] if len(texts) == 1 else f"{op}({','.join(texts)})")


def _plate(op: str, rows: int, template: str) -> str:
    if rows == 1 and "|" not in template:
        return template
    text = f"{op}[{rows}]({template})"
    if op == "times" and rows >= _STATISTICS_ROWS:
        from provsql_py.inference import conjugate

        plate = load(text, "event", EVENT)
        return text + (conjugate.statistics(plate) if plate.op == "plate" else "")
    return text


def _stowed(text: str) -> str:
    """A value with stored columns becomes one token, so that one look-up vouches for all of it."""
    return stow(text) if len(text) > _INLINE_BYTES or (has_token(text) and "$" in text) else text
