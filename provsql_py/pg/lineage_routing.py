"""Sends a question about uncertain rows to `pg.lineage`, which no other question has to import."""

from contextlib import suppress
from typing import Any

from provsql_py.circuit.gates import INPUT, Gate
from provsql_py.errors import Declined


def over_rows(readout: str, *roots: Gate) -> Any:
    """That function of `pg.lineage`, or None where the general methods have to answer."""
    return _attempt(readout, *roots) if any(root.flags & INPUT for root in roots) else None


def mean_of_total(text: str) -> Any:
    """The mean of a count or a sum of uncertain rows, if that can be read off its text."""
    return _attempt("total", text) if text.startswith(("count_of(", "sum_of(")) else None


def _attempt(readout: str, *arguments: object) -> Any:
    from provsql_py.pg import lineage

    with suppress(Declined):
        return getattr(lineage, readout)(*arguments)
    return None
