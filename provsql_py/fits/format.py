"""The tag of a `fitted` gate: `!1` alone, or `!1:header:values:weights`, each of those packed.

The header is JSON: the method that was asked for, and a record for each part that is not a closed
form. The other two are little-endian doubles, record after record. They are apart so that an update
which only reweights stores no draw again. Format 2 is either of those with one more piece: the JSON
of `stand_ins`. A tag is user input, so all of it is checked.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import orjson

from provsql_py.circuit.columns import pack, unpack
from provsql_py.errors import LimitExceeded, MalformedValue, Unsupported
from provsql_py.inference.solution import Report
from provsql_py.runtime import METHODS, polling

VERSION = 2
MOST_NUMBERS = 100_000_000
_STATUSES = ("exact", "unbiased", "estimate", "unverified", "unavailable")
_HEADER = {"method": str, "records": list}
_RECORD = {
    "report": dict,
    "variables": list,
    "size": int,
    "chains": int,
    "weighted": bool,
    "frame": list,
}
_REPORT = get_type_hints(Report)


class Record(NamedTuple):
    """The draws of one part: a row of `values` for each of the `variables`, given by identity."""

    report: Report
    variables: list[str]
    values: np.ndarray
    log_weights: np.ndarray | None
    chains: int
    #: For a quadrature: see `lattices`.
    frame: Sequence[float] = ()


class Stored(NamedTuple):
    method: str = "auto"
    records: Sequence[Record] = ()


def write(stored: Stored, stand_ins: dict[str, str]) -> str:
    """The tag, in the earliest format that holds it. Large pieces go to storage if they can."""
    pieces = _record_pieces(stored) if stored.records else []
    if stand_ins:
        pieces.append(orjson.dumps(stand_ins))
    return ":".join(["!2" if stand_ins else "!1", *map(pack, pieces)])


def _record_pieces(stored: Stored) -> list[bytes]:
    if (count := sum(record.values.size for record in stored.records)) > MOST_NUMBERS:
        raise LimitExceeded(f"a fit of {count:,} numbers is over the limit of {MOST_NUMBERS:,}")
    headers = [
        {
            "report": record.report._asdict(),
            "variables": record.variables,
            "size": record.values.shape[1],
            "chains": record.chains,
            "weighted": record.log_weights is not None,
            "frame": record.frame,
        }
        for record in polling(stored.records)
    ]
    header = {"method": stored.method, "records": headers}
    return [
        orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY),
        _bytes([record.values for record in stored.records]),
        _bytes([each.log_weights for each in stored.records if each.log_weights is not None]),
    ]


def holds_records(tag: str) -> bool:
    """Whether a tag has draws or nodes."""
    return len(_pieces(tag)) >= 3


def read_stand_ins(tag: str) -> dict[str, str]:
    if len(pieces := _pieces(tag)) not in (1, 4):
        return {}
    texts = _json(pieces[-1])
    is_texts = type(texts) is dict and all(type(text) is str for text in texts.values())
    _require(is_texts, "its condensed rows are not text")
    return texts


def read(tag: str) -> Stored:
    if len(pieces := _pieces(tag)) < 3:
        return Stored()
    header = _json(pieces[0])
    _check_fields(header, _HEADER)
    _require(header["method"] in METHODS, "its method is unknown")
    values, weights = _Supply(unpack(pieces[1])), _Supply(unpack(pieces[2]))
    records = [_record(fields, values, weights) for fields in polling(header["records"])]
    _require(not len(values.left) and not len(weights.left), "it has numbers to spare")
    return Stored(header["method"], records)


def malformed(why: str) -> MalformedValue:
    return MalformedValue(f"a stored fit cannot be read: {why}")


def _pieces(tag: str) -> list[str]:
    version, *pieces = tag.split(":")
    counts = {"!1": (0, 3), "!2": (1, 4)}.get(version, ())
    if not counts and version[:1] == "!" and version[1:].isdigit():
        raise Unsupported(
            f"the fit is stored in format {version[1:20]}, "
            f"and this version reads formats up to {VERSION}",
            hint="Update provsql_py.",
        )
    _require(len(pieces) in counts, "it does not have the parts of a fit")
    return pieces


def _json(piece: str) -> Any:
    try:
        return orjson.loads(unpack(piece))
    except orjson.JSONDecodeError:
        raise malformed("a part of it is not JSON") from None


class _Supply:
    def __init__(self, payload: bytes) -> None:
        _require(len(payload) % 8 == 0, "its numbers are cut short")
        self.left = np.frombuffer(payload, "<f8")

    def take(self, count: int) -> np.ndarray:
        _require(count <= len(self.left), "its numbers are cut short")
        taken, self.left = self.left[:count], self.left[count:]
        return taken


def _record(fields: Any, values: _Supply, weights: _Supply) -> Record:
    _check_fields(fields, _RECORD)
    variables, size, chains = fields["variables"], fields["size"], fields["chains"]
    _require(
        all(type(label) is str and label[:1] in ("#", "@") for label in variables)
        and 0 < len(set(variables)) == len(variables),
        "its variables are not distinct identities",
    )
    _require(size > 0 and chains >= 0 and size % (chains or 1) == 0, "its chains do not fit")
    _require(size >= 4 * chains, "its chains are too short")
    draws = values.take(size * len(variables)).reshape(-1, size)
    _require(not np.isnan(draws).any(), "a draw is NaN")
    log_weights = weights.take(size) if fields["weighted"] else None
    _require(log_weights is None or math.isfinite(log_weights.max()), "its weights have no sum")
    _require(all(type(number) is float for number in fields["frame"]), "its frame is not numbers")
    report = _report(fields["report"])
    _require(report.exact == bool(fields["frame"]), "its draws are not of its method")
    return Record(report, variables, draws, log_weights, chains, fields["frame"])


def _report(fields: Any) -> Report:
    _check_fields(fields, _REPORT)
    report = Report(**fields)
    counts = report.latents, report.observations, report.draws, report.divergences
    _require(
        report.evidence_status in _STATUSES
        and all(0 <= (count or 0) < 2**63 for count in counts)
        and (report.ess is None or report.ess > 0)
        and "\0" not in report.method + (report.reason or ""),
        "its diagnostics are out of range",
    )
    return report


def _check_fields(fields: Any, types: dict[str, Any]) -> None:
    _require(type(fields) is dict and fields.keys() == types.keys(), "its header has other fields")
    for name, kind in types.items():
        fits = isinstance(fields[name], kind) and (type(fields[name]) is bool) == (kind is bool)
        _require(fits, f"its field {name} has the wrong type")


def _require(condition: bool, why: str) -> None:
    if not condition:
        raise malformed(why)


def _bytes(arrays: Sequence[np.ndarray]) -> bytes:
    return b"".join(np.ascontiguousarray(array, "<f8").data for array in polling(arrays))
