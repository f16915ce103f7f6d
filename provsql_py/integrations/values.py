"""The codec that all adapters share: Python values to and from what travels on the wire."""

import json
import math
import uuid
from collections import namedtuple
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import orjson

FLOAT = "double precision"


class Value:
    """A value that the database made, as its text. Equal text is the same variable or event."""

    __slots__ = ("_text",)  # a frozen dataclass takes three times as long to make
    sql_type: ClassVar[str]

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"{type(self).__name__} holds text, not {text!r}")
        self._text = text

    @property
    def text(self) -> str:
        return self._text

    def __eq__(self, other: Any) -> bool:
        return self._text == other._text if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"

    @classmethod
    def of(cls, value: object) -> Self:
        """A value of this type, from one, from its text, or from a constant."""
        if type(value) is str and value != "{":
            return cls(value)
        if isinstance(value, cls):
            return value
        value = _plain(value)
        if value == "{":  # the first item of an array that was left as a string
            raise TypeError(
                f"the driver cannot read an array of {cls.sql_type}: give it the type "
                "RandomVariableArray (SQLAlchemy) or RandomVariableArrayField (Django)"
            )
        text = str(value) if isinstance(value, str | uuid.UUID) else cls._constant(value)
        if text is None:
            raise TypeError(f"{value!r} cannot be a {cls.sql_type}")
        return cls(text)

    @classmethod
    def _constant(cls, value: object) -> str | None:
        return None


class RandomVariable(Value):
    """An uncertain number."""

    __slots__ = ()
    sql_type = "provsql.random_variable"

    @classmethod
    def _constant(cls, value: object) -> str | None:
        if isinstance(value, bool) or not isinstance(value, Real | Decimal):
            return None
        if math.isnan(value):
            raise ValueError("NaN cannot be a random variable: use None for a missing value")
        return repr(float(value)).removesuffix(".0")


class Event(Value):
    """Something that may hold, or an evidence."""

    __slots__ = ()
    sql_type = "provsql.event"

    @classmethod
    def _constant(cls, value: object) -> str | None:
        return ("one()" if value else "zero()") if isinstance(value, bool) else None

    def __bool__(self) -> bool:
        if self.text not in ("one()", "zero()"):
            raise TypeError("an uncertain event is neither true nor false: ask for its probability")
        return self.text == "one()"


class Proposal(Value):
    """Where a sampler takes a variable's values from."""

    __slots__ = ()
    sql_type = "provsql.proposal"


CLASSES: dict[str, type[Value]] = {c.sql_type: c for c in (RandomVariable, Event, Proposal)}


def to_text(cls: type[Value], value: object) -> str | None:
    """What a column of this type is sent."""
    return None if value is None else cls.of(value).text


class Parameter(NamedTuple):
    """An argument as any driver takes it. With no type to cast it to, PostgreSQL infers one."""

    value: Any
    sql_type: str | None


def to_parameter(value: object, *, as_json: bool = False) -> Parameter:
    """A Python argument of a SQL function. `as_json` says that the function takes JSON there."""
    value = _plain(value)
    if isinstance(value, Value):
        return Parameter(value.text, value.sql_type)
    if isinstance(value, Mapping) or (as_json and isinstance(value, list | tuple)):
        return Parameter(json.dumps(value, default=_plain_for_json), "jsonb")
    if isinstance(value, list | tuple | range):
        return _array(list(value))
    if isinstance(value, bool):
        return Parameter(value, "boolean")
    if isinstance(value, int) and abs(value) < 2**63:
        return Parameter(value, "integer" if abs(value) < 2**31 else "bigint")
    if isinstance(value, Real | Decimal):
        return Parameter(float(value), FLOAT)
    if isinstance(value, uuid.UUID):
        return Parameter(str(value), "uuid")
    return Parameter(value, None)


def _array(items: list[Any]) -> Parameter:
    """An array of the first of these that it holds: our values, tokens, text, numbers."""
    kinds = set(map(type, items)) - {type(None)}
    if not kinds:
        return Parameter("{" + ",".join(["NULL"] * len(items)) + "}", None)
    for cls in CLASSES.values():
        if cls in kinds:
            return Parameter([to_text(cls, item) for item in items], cls.sql_type + "[]")
    if uuid.UUID in kinds or any(issubclass(kind, str) for kind in kinds):
        texts = [None if item is None else str(item) for item in items]
        return Parameter(texts, "uuid[]" if uuid.UUID in kinds else "text[]")
    return Parameter([None if item is None else float(item) for item in items], FLOAT + "[]")


def _plain(value: object) -> object:
    """Python's own form of a numpy scalar or array, or of a pandas series."""
    return value.tolist() if hasattr(value, "tolist") else value


def _plain_for_json(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else float(value)  # type: ignore[arg-type]


_FROM_JSON: dict[str, Callable[[Any], Any]] = {
    FLOAT: float,  # JSON has Infinity and NaN as text
    FLOAT + "[]": lambda items: [None if item is None else float(item) for item in items],
    "uuid": uuid.UUID,
    **CLASSES,
}


@cache
def row_reader(columns: tuple[tuple[str, str], ...]) -> Callable[[str | None], Any]:
    """What makes a named tuple of a row that was sent as JSON, given its names and types."""
    row_class = _row_class(tuple(name for name, _ in columns))
    readers = [(name, _FROM_JSON[sql_type]) for name, sql_type in columns if sql_type in _FROM_JSON]

    def read(document: str | None) -> Any:
        if document is None:
            return None
        fields = orjson.loads(document)
        for name, reader in readers:
            if (value := fields[name]) is not None:
                fields[name] = reader(value)
        return row_class(*fields.values())

    return read


def _row(names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    return _row_class(names)(*values)


@cache
def _row_class(names: tuple[str, ...]) -> type:
    """Pickle cannot find a class made at run time, so a row says how to make itself again."""
    members = {"__slots__": (), "__reduce__": lambda row: (_row, (names, tuple(row)))}
    return type("Row", (namedtuple("Row", names, rename=True),), members)
