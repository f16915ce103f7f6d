"""What makes a variable itself: `@name`, or `#connection.counter` when it has no name.

An identity splits at its last number into a pattern and that number: `@y[17]` is `@y[*]` and 17.
The identities of a plate's rows are then a column of numbers with a known range, which usually
shows that two plates share no variable without reading either.
"""

import hashlib
import os
import re
from base64 import b32encode
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count, repeat
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.columns import Column, checked_rows, pack, unpack
from provsql_py.errors import InvalidArgument, LimitExceeded, MalformedValue
from provsql_py.runtime import blocks, polling

MAX_NAME_LENGTH = 1000
NO_NUMBER = -1
CONNECTION = "#" + b32encode(os.urandom(10)).decode().lower()[:14] + "."
serial = count(1)

_RESERVED = re.compile(r"[(),%|*$]|[^ -~]")
_NUMBER = "(?:0|[1-9][0-9]{0,11})"
_LAST_NUMBER = re.compile(rf"(.*(?<![0-9]))({_NUMBER})([^0-9]*)")
_NUMBERS = re.compile(rf"(?:{_NUMBER} )*+")
_HEADER = re.compile(rf"({_NUMBER}|-1):({_NUMBER}|-1)(!?)")

_by_text: "WeakValueDictionary[str, Ids]" = WeakValueDictionary()


def fresh() -> str:
    """The identity of a new unnamed variable."""
    return f"{CONNECTION}{next(serial)}"


def of_name(name: str | None) -> str:
    """The identity of a named variable. Values are ASCII, and reserve some of it: the rest is escaped."""
    if not name:
        raise InvalidArgument("the argument name must not be NULL or empty")
    if len(name) > MAX_NAME_LENGTH:
        raise LimitExceeded(f"the argument name is longer than {MAX_NAME_LENGTH} characters")
    if _RESERVED.search(name):
        name = _RESERVED.sub(lambda match: quote(match[0]), name)
    return "@" + name


def name_of(identity: str) -> str | None:
    """The name that the user gave, if any."""
    return unquote(identity[1:]) if identity[0] == "@" else None


@lru_cache(maxsize=256)
def split(identity: str) -> tuple[str, int]:
    """The pattern and the number of an identity."""
    match = _LAST_NUMBER.fullmatch(identity)
    return (f"{match[1]}*{match[3]}", int(match[2])) if match else (identity, NO_NUMBER)


class Ids:
    """One identity per row: `patterns[codes[row]]` filled with `numbers[row]`.

    As text: `pattern|low:high` when the numbers count up from low to high; otherwise
    `pattern|low:high|numbers`, with `!` after high when no two rows are the same; and with several
    patterns `@|low:high|numbers|codes|patterns`.
    """

    __slots__ = (
        "__weakref__",
        "_codes",
        "_firsts",
        "_numbers",
        "_text",
        "distinct",
        "high",
        "low",
        "patterns",
        "size",
    )
    patterns: Sequence[str]
    low: int
    high: int
    size: int
    distinct: bool
    _numbers: Column | None
    _codes: Column | None
    _firsts: "tuple[NDArray[np.intp], Ids]"
    _text: str

    @classmethod
    def counting(cls, pattern: str, low: int, size: int) -> "Ids":
        """The numbers from `low` on, in one pattern."""
        return cls.read(f"{pattern}|{low}:{low + size - 1}")

    @classmethod
    def of_content(cls, rows: int, *content: bytes | memoryview) -> "Ids":
        """Identities for new rows, the same whenever the content is, so that it counts once."""
        digest = hashlib.sha256()
        for part in content:
            digest.update(part)
        return cls.counting(f"#{digest.hexdigest()[:24]}.*", 1, rows)

    @classmethod
    def of(
        cls,
        patterns: Sequence[str],
        numbers: NDArray[np.int64],
        codes: NDArray[np.int64] | None = None,
    ) -> "Ids":
        """From columns. `codes` may be left out when there is one pattern."""
        ids = cls()
        single = codes is None or len(patterns) == 1
        keys = numbers if codes is None or single else join_keys(codes, numbers)
        rising = not np.count_nonzero(keys[1:] <= keys[:-1])
        ids.patterns, ids.size, ids._text = patterns, len(numbers), ""
        if rising and single:
            ids.low, ids.high = int(numbers[0]), int(numbers[-1])
        else:
            ids.low, ids.high = int(numbers.min()), int(numbers.max())
        ids.distinct = rising or bool(np.diff(np.sort(keys)).all())
        counts_up = single and rising and ids.high - ids.low + 1 == ids.size
        ids._numbers = None if counts_up else Column(numbers.astype(float))
        ids._codes = None if codes is None or single else Column(codes.astype(float))
        return ids

    @classmethod
    def among(
        cls, patterns: Sequence[str], numbers: NDArray[np.int64], codes: NDArray[np.int64]
    ) -> "Ids":
        """Like `of`, keeping only the patterns in use."""
        if codes.min() == codes.max():
            return cls.of([patterns[codes[0]]], numbers)
        used, codes = np.unique(codes, return_inverse=True)
        return cls.of([patterns[code] for code in used.tolist()], numbers, codes)

    @classmethod
    def read(cls, text: str) -> "Ids":
        """From text. Equal text gives the same object."""
        ids = _by_text.get(text)
        if ids is not None:
            return ids
        pattern, *fields = text.split("|")
        header = _HEADER.fullmatch(fields[0])
        if header is None or len(fields) not in (1, 2, 4):
            raise MalformedValue(f"{text[:40]!r} is not a column of identities")
        ids = cls()
        ids._text, ids.low, ids.high = text, int(header[1]), int(header[2])
        ids._numbers = Column.unshared(fields[1]) if len(fields) > 1 else None
        ids._codes = Column.unshared(fields[2]) if len(fields) > 2 else None
        ids.patterns = (pattern,)
        if len(fields) > 2:
            ids.patterns = unpack(fields[3]).decode(errors="replace").split("\n")
        ids.size = ids._numbers.size if ids._numbers else checked_rows(ids.high - ids.low + 1)
        ids.distinct = ids._numbers is None or bool(header[3])
        if not all(ids.patterns) or (ids._codes and ids._codes.size != ids.size):
            raise MalformedValue("the parts of a column of identities do not fit together")
        _by_text[text] = ids
        return ids

    def text(self) -> str:
        """The text form. Large columns go to storage where that can be written."""
        if self._text:
            return self._text
        if self._numbers is None:
            return f"{self.patterns[0]}|{self.low}:{self.high}"
        numbers = f"{self.low}:{self.high}{'!' * self.distinct}|{self._numbers.text()}"
        if self._codes is None:
            return f"{self.patterns[0]}|{numbers}"
        patterns = pack("\n".join(self.patterns).encode())
        return f"{self.patterns[0][0]}|{numbers}|{self._codes.text()}|{patterns}"

    @property
    def numbers(self) -> NDArray[np.int64]:
        """Each row's number."""
        if self._numbers is None:
            return np.arange(self.low, self.high + 1)
        return _within(self._numbers, self.low, self.high)

    @property
    def codes(self) -> NDArray[np.int64]:
        """Each row's place in `patterns`."""
        if self._codes is None:
            return np.zeros(self.size, np.int64)
        return _within(self._codes, 0, len(self.patterns) - 1)

    def firsts(self) -> "tuple[NDArray[np.intp], Ids]":
        """The first row of each identity, and those identities. A group's column has few."""
        if not hasattr(self, "_firsts"):
            keys = self.numbers if self._codes is None else join_keys(self.codes, self.numbers)
            keys -= keys.min()
            small = keys.astype(np.min_scalar_type(keys.max()))  # which numpy sorts in linear time
            rows = np.sort(np.unique(small, return_index=True)[1])
            self._firsts = rows, self.take(rows)
        return self._firsts

    def take(self, rows: NDArray[np.intp]) -> "Ids":
        """The identities of some rows."""
        if self._codes is None:
            return Ids.of(self.patterns, self.numbers[rows])
        return Ids.among(self.patterns, self.numbers[rows], self.codes[rows])

    def label(self, row: int) -> str:
        """One row's identity."""
        number = self.low + row if self._numbers is None else int(self._numbers.values[row])
        code = 0 if self._codes is None else int(self._codes.values[row])
        return self.patterns[code % len(self.patterns)].replace("*", str(number))

    def labels(self) -> list[str]:
        """Every row's identity."""
        rows = zip(self.codes.tolist(), self.numbers.tolist(), strict=True)
        return [self.patterns[code].replace("*", str(number)) for code, number in polling(rows)]


def derive(identity: "str | Ids", rename: Callable[[str], str]) -> "str | Ids":
    """Identities computed from others, such as those of a Dirichlet's parts."""
    if isinstance(identity, str):
        return rename(identity)
    collector, labels = IdsCollector(), identity.labels()
    for some in blocks(len(labels), 16):
        collector.extend(")", [rename(label) for label in labels[some]])
    collector.close(slice(None))
    return collector.ids(slice(None))


def join_keys(codes: NDArray[np.int64], numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """One integer per identity. Numbers have twelve digits at most, which fit in 40 bits."""
    if len(codes) and codes.max() >= 2**23:
        raise LimitExceeded(
            "more than 8,388,608 variables have names that differ by more than a number"
        )
    return (codes << 40) + (numbers + 1)


class IdsCollector:
    """Turns labels into `Ids` a chunk at a time."""

    def __init__(self) -> None:
        self._patterns: dict[str, int] = {}
        self._codes: list[NDArray[np.int64]] = []
        self._gathered = bytearray()
        self._numbers = np.empty(0, np.int64)
        self._listed: list[str] = []

    def extend(self, stub: str, ends: list[str]) -> None:
        """Add rows. Each is `stub` and its end, which together spell `)` and an identity."""
        pattern, _ = split((stub + ends[0])[1:])
        prefix, star, suffix = f"){pattern}".partition("*")
        if star and prefix.startswith(stub):
            prefix, bare = prefix[len(stub) :], iter(ends)
            if prefix:
                bare = map(str.removeprefix, bare, repeat(prefix))
            if suffix:
                bare = map(str.removesuffix, bare, repeat(suffix))
            digits = " ".join(bare) + " "
            cut = len(prefix + suffix)
            whole = not cut or len(digits) + len(ends) * (cut - 1) == len("".join(ends))
            if whole and digits.count(" ") == len(ends) and _NUMBERS.fullmatch(digits):
                self._codes.append(np.broadcast_to(self._code(pattern), len(ends)))
                self._gathered += np.fromstring(digits, np.int64, sep=" ").data
                return
        places = {end: place for place, end in enumerate(dict.fromkeys(ends))}
        parts = [split((stub + end)[1:]) for end in places]
        table = np.array([(self._code(pattern), number) for pattern, number in parts])
        rows = table[np.fromiter(map(places.__getitem__, ends), np.intp, len(ends))]
        self._codes.append(rows[:, 0].copy())
        self._gathered += rows[:, 1].tobytes()

    def close(self, order: NDArray[np.intp] | slice) -> None:
        """Put the rows in their final order. No row may follow."""
        self._codes = [np.concatenate(self._codes)[order]] if len(self._patterns) > 1 else []
        self._numbers, self._gathered = np.frombuffer(self._gathered, np.int64)[order], bytearray()
        self._listed = list(self._patterns)

    def ids(self, rows: slice) -> Ids:
        """Some of the rows, after `close`."""
        numbers = self._numbers[rows]
        if len(self._listed) == 1:
            return Ids.of(self._listed, numbers)
        return Ids.among(self._listed, numbers, self._codes[0][rows])

    def _code(self, pattern: str) -> int:
        return self._patterns.setdefault(pattern, len(self._patterns))


def _within(column: Column, low: int, high: int) -> NDArray[np.int64]:
    values = column.values
    if values.min() < low or values.max() > high:
        raise MalformedValue("a column of identities leaves the range that it announces")
    return values.astype(np.int64)
