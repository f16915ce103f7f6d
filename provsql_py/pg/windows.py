"""The state of an aggregate over a window: the frame's rows, with long runs packed into blocks.

A block is an entry `=key present skipped value`, whose value folds its rows. Blocks grow by a factor
towards the middle of the frame, so a row is folded again only a few dozen times for each such factor.
Merging or splitting a block needs its rows, which a bounded cache keeps. Without them blocks stay
apart, or PostgreSQL is told to start the frame anew: slower, and as right.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from provsql_py.circuit.folding import Folder
from provsql_py.circuit.writing import stow
from provsql_py.errors import MalformedValue
from provsql_py.pg.sealing import seal

Entries = list[str | None]

CACHE_BYTES = 128 * 2**20
_FACTOR = 32
_LOOSE_ROWS = 24
_INLINE_BYTES = 1024
_BLOCK = re.compile(r"=([0-9a-f]{32}) ([0-9]{1,12}) ([0-9]{1,12}) (.*)")


class Frame(NamedTuple):
    """Templates with their numbers of rows; how many rows they stand for; how many were NULL."""

    parts: list[tuple[int, str]]
    present: int
    skipped: int


def _footprint(rows: Entries) -> int:
    return sum(map(len, filter(None, rows))) + 64 * len(rows)


_rows: LRUCache[str, Entries] = LRUCache(CACHE_BYTES, getsizeof=_footprint)


def read(state: Sequence[str | None]) -> Frame:
    """All that a state holds."""
    blocks = [_fields(entry) for entry in state if _is_block(entry)]
    loose = [entry for entry in state if not _is_block(entry)] if blocks else state
    skipped = loose.count(None)
    return Frame(
        [(1, block[4]) for block in blocks if block[4]] + list(Folder.of(loose).parts()),
        len(loose) - skipped + sum(int(block[2]) for block in blocks),
        skipped + sum(int(block[3]) for block in blocks),
    )


def pack(state: Entries, op: str) -> Entries:
    """The state with its last rows in a block, which takes in the blocks that it has caught up with."""
    rows: Entries = []
    while state and not _is_block(state[-1]):
        rows.append(state.pop())
    rows.reverse()
    while state and _is_block(state[-1]):
        key = _fields(state[-1])[1]
        if key not in _rows or len(_rows[key]) >= _FACTOR * len(rows):
            break
        rows = _rows.pop(key) + rows
        state.pop()
    return [*state, _block(rows, op)]


def unpack(state: Entries, op: str) -> Entries | None:
    """The state with its first rows loose, so that they can leave."""
    rows = _rows.pop(_fields(state[0])[1], None)
    if not rows:
        return None
    entries, start = rows[:_LOOSE_ROWS], _LOOSE_ROWS
    while start < len(rows):
        entries.append(_block(rows[start : start * _FACTOR], op))
        start *= _FACTOR
    return entries + state[1:]


def _block(rows: Entries, op: str) -> str:
    key, skipped = os.urandom(16).hex(), rows.count(None)
    value = seal(op, Folder.of(rows).parts()) if skipped < len(rows) else ""
    if _footprint(rows) <= _rows.maxsize:
        _rows[key] = rows
    value = stow(value) if len(value) > _INLINE_BYTES else value
    return f"={key} {len(rows) - skipped} {skipped} {value}"


def _is_block(entry: str | None) -> bool:
    return entry is not None and entry[:1] == "="


def _fields(entry: str | None) -> re.Match[str]:
    block = _BLOCK.fullmatch(entry or "")
    if block is None:
        raise MalformedValue("a row is not a well-formed value")
    return block
