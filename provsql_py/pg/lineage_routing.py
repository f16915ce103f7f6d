"""Sends a question about uncertain rows to `pg.lineage`, which no other question has to import."""

from contextlib import suppress
from typing import Any

from provsql_py.circuit.gates import INPUT, Gate
from provsql_py.errors import Declined


def over_rows(readout: str, *roots: Gate) -> Any:
    """That function of `pg.lineage`, or None where the general methods have to answer."""
    if any(root.flags & INPUT for root in roots):
        from provsql_py.pg import lineage

        with suppress(Declined):
            return getattr(lineage, readout)(*roots)
    return None
