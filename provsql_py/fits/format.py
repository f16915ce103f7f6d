"""The tag of a `fitted` gate: `!1` alone, or `!1:header:values:weights`, each of those packed.

The header is JSON: the method that was asked for, and a record for each part that is not a closed
form. The other two are little-endian doubles, record after record. They are apart so that an update
which only reweights stores no draw again. A tag is user input, so all of it is checked.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import orjson

from provsql_py.circuit.columns import pack, unpack
from provsql_py.errors import LimitExceeded, MalformedValue, Unsupported
from provsql_py.inference.solution import Report
from provsql_py.runtime import METHODS

VERSION = 1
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


def write(stored: Stored) -> str:
    """The tag. Large pieces go to storage where that can be written."""
    if not stored.records:
        return f"!{VERSION}"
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
        for record in stored.records
    ]
    header = {"method": stored.method, "records": headers}
    pieces = (
        orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY),
        _bytes([record.values for record in stored.records]),
        _bytes([each.log_weights for each in stored.records if each.log_weights is not None]),
    )
    return ":".join([f"!{VERSION}", *map(pack, pieces)])


def holds_records(tag: str) -> bool:
    """Whether a tag has anything to read."""
    return tag != f"!{VERSION}"


def read(tag: str) -> Stored:
    """The inverse of `write`."""
    if not holds_records(tag):
        return Stored()
    version, *pieces = tag.split(":")
    if version != f"!{VERSION}" and version[:1] == "!" and version[1:].isdigit():
        raise Unsupported(
            f"the fit is stored in format {version[1:20]}, and this version reads format {VERSION}",
            hint="Update provsql_py.",
        )
    _require(version == f"!{VERSION}" and len(pieces) == 3, "it does not have the parts of a fit")
    try:
        header = orjson.loads(unpack(pieces[0]))
    except orjson.JSONDecodeError:
        raise malformed("its header is not JSON") from None
    _check_fields(header, _HEADER)
    _require(header["method"] in METHODS, "its method is unknown")
    values, weights = _Supply(unpack(pieces[1])), _Supply(unpack(pieces[2]))
    records = [_record(fields, values, weights) for fields in header["records"]]
    _require(not len(values.left) and not len(weights.left), "it has numbers to spare")
    return Stored(header["method"], records)


def malformed(why: str) -> MalformedValue:
    return MalformedValue(f"a stored fit cannot be read: {why}")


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
    return b"".join(array.astype("<f8", copy=False).tobytes() for array in arrays)
