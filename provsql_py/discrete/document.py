"""The JSON form of a model, of evidence and of queries, read strictly."""

import json
import math
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from provsql_py import runtime
from provsql_py.errors import InvalidArgument, LimitExceeded

SCHEMA_VERSION = 1
MAX_LABEL_BYTES = 256
MAX_WEIGHTS = 2**23


def invalid(place: str, problem: str, hint: str | None = None) -> InvalidArgument:
    """The error for any fault in the input."""
    return InvalidArgument(f"DISCRETE_INVALID: {place}: {problem}", hint=hint)


def check_weight_count(count: int, place: str) -> None:
    """Refuse a model whose own tables are too large."""
    if count > MAX_WEIGHTS:
        raise LimitExceeded(
            f"DISCRETE_LIMIT: {place} brings the model to {Decimal(count):.3g} weights, "
            f"and the limit is {MAX_WEIGHTS}"
        )


def shown(value: Any) -> str:
    """A value as a message quotes it."""
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    if isinstance(value, float | Decimal):
        return f"{value:g}"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_LABEL_BYTES + 2 else text[:MAX_LABEL_BYTES] + "…"


def _number(text: str) -> float | Decimal:
    """A double, or a Decimal where a double would lose a tiny weight."""
    runtime.poll()
    value = float(text)
    return Decimal(text) or 0.0 if abs(value) < sys.float_info.min else value


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number)


def parse(text: str, place: str) -> Any:
    """The value of a JSON text, with every number a float or a Decimal."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise invalid(place, "is nested too deeply") from None


def write(value: Any) -> str:
    """The JSON text of a value."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def label(value: Any, place: str) -> str:
    """An id or a state."""
    if not isinstance(value, str) or not 1 <= len(value.encode()) <= MAX_LABEL_BYTES:
        raise invalid(
            place, f"must be a string of 1 to {MAX_LABEL_BYTES} bytes, not {shown(value)}"
        )
    return value


def _fields(value: Any, place: str, *names: str) -> list[Any]:
    if not isinstance(value, dict):
        raise invalid(place, f"must be an object, not {shown(value)}")
    for name in value:
        if name not in names:
            raise invalid(place, f"unknown field {shown(name)}", f"Its fields: {', '.join(names)}.")
    for name in names:
        if name not in value:
            raise invalid(place, f"the field {shown(name)} is missing")
    return [value[name] for name in names]


def _array(value: Any, place: str, *, may_be_empty: bool = False) -> list[Any]:
    if not isinstance(value, list):
        raise invalid(place, f"must be an array, not {shown(value)}")
    if not value and not may_be_empty:
        raise invalid(place, "must not be empty")
    return value


def _items(value: Any, place: str, *, may_be_empty: bool = False) -> Iterator[tuple[Any, str]]:
    for index, item in enumerate(_array(value, place, may_be_empty=may_be_empty)):
        runtime.poll()
        yield item, f"{place}[{index}]"


def declare(known: dict[str, int], value: Any, place: str) -> None:
    """Number a new id or state."""
    if label(value, place) in known:
        raise invalid(place, f"duplicate {shown(value)}")
    known[value] = len(known)


class Names(NamedTuple):
    """The numbers of a model's variables, and of each variable's states."""

    variables: dict[str, int]
    states: list[dict[str, int]]

    def select(self, value: Any, place: str, *, may_be_empty: bool = False) -> list[int]:
        """The numbers of a list of distinct variables: a scope, or queries."""
        chosen: dict[str, int] = {}
        for name, at in _items(value, place, may_be_empty=may_be_empty):
            declare(chosen, name, at)
            if name not in self.variables:
                raise invalid(at, f"unknown variable {shown(name)}")
        return [self.variables[name] for name in chosen]

    def evidence(self, value: Any) -> dict[int, int]:
        """The observed state of each observed variable."""
        if not isinstance(value, dict):
            raise invalid("evidence", f"must be an object, not {shown(value)}")
        observed = {}
        for name, state in value.items():
            variable = self.variables.get(name)
            if variable is None:
                raise invalid("evidence", f"unknown variable {shown(name)}")
            if not isinstance(state, str):
                raise invalid(
                    f"evidence[{shown(name)}]",
                    f"a state is a string, not {shown(state)}",
                    "Cast states to text, and drop unobserved variables with jsonb_strip_nulls.",
                )
            if state not in self.states[variable]:
                states = ", ".join(map(shown, list(self.states[variable])[:64]))
                raise invalid(
                    f"evidence[{shown(name)}]",
                    f"unknown state {shown(state)}",
                    f"States: {states}.",
                )
            observed[variable] = self.states[variable][state]
        return observed


def read_model(text: str) -> tuple[Names, list[tuple[list[int], NDArray[np.float64]]]]:
    """A model's names, and its factors with their log weights."""
    document = parse(text, "model")
    if isinstance(document, dict):
        version = document.get("schemaVersion", SCHEMA_VERSION)
        if isinstance(version, bool) or version != SCHEMA_VERSION:
            raise invalid("model.schemaVersion", f"must be {SCHEMA_VERSION}, not {shown(version)}")
    _, model_id, variables, factors = _fields(
        document, "model", "schemaVersion", "id", "variables", "factors"
    )
    label(model_id, "model.id")

    names = Names({}, [])
    for variable, place in _items(variables, "model.variables", may_be_empty=True):
        name, states = _fields(variable, place, "id", "states")
        declare(names.variables, name, f"{place}.id")
        names.states.append({})
        for state, at in _items(states, f"{place}.states"):
            declare(names.states[-1], state, at)

    factor_ids: dict[str, int] = {}
    tables = []
    total = 0
    for factor, place in _items(factors, "model.factors"):
        name, scope, weights = _fields(factor, place, "id", "scope", "weights")
        declare(factor_ids, name, f"{place}.id")
        try:
            scope = names.select(scope, f"{place}.scope", may_be_empty=True)
            size = math.prod([len(names.states[variable]) for variable in scope])
            tables.append((scope, _log_weights(weights, size, f"{place}.weights")))
        except InvalidArgument as fault:
            raise InvalidArgument(f"{fault.message} (factor {shown(name)})") from None
        total += size
        check_weight_count(total, place)
    return names, tables


def _log_weights(value: Any, size: int, place: str) -> NDArray[np.float64]:
    weights = _array(value, place, may_be_empty=True)
    if len(weights) != size:
        raise invalid(place, f"has {len(weights)} entries, and the scope needs {Decimal(size):.9g}")
    logs = np.empty(size)
    for index, weight in enumerate(weights):
        if not index % 4096:
            runtime.poll()
        if not isinstance(weight, float | Decimal) or not 0 <= weight < math.inf:
            problem = f"must be a finite number that is not negative, not {shown(weight)}"
            raise invalid(f"{place}[{index}]", problem)
        if isinstance(weight, float):
            logs[index] = math.log(weight) if weight else -math.inf
        else:
            logs[index] = weight.ln()
    return logs
