"""The picture of a circuit, laid out by Graphviz."""

import subprocess
from pathlib import Path
from typing import Any

import psycopg
from psycopg.abc import Params

from provsql_py.errors import InvalidArgument, LimitExceeded, WrongState
from provsql_py.integrations.plots.query import fetch, read

MAX_GATES = 1000
_STYLE = (
    *(f"-{part}fontname=Helvetica" for part in "GN"),
    *(
        "-Gfontsize=11",
        "-Glabelloc=b",
        "-Gcolor=#8a8f98",
        "-Gfontcolor=#555b66",
        "-Gpad=0.2",
        "-Granksep=0.35",
    ),
    *("-Nfontsize=12", "-Ncolor=#2a6fb0", "-Npenwidth=1.3", "-Ecolor=#555b66", "-Earrowsize=0.7"),
)


def plot_circuit(
    connection: psycopg.Connection[Any], query: str, path: Path | str, params: Params | None = None
) -> None:
    """Write the circuit of a query's one value: its event, or else its random variable."""
    rows = read(connection, query, params)
    values = rows[0].events or list(rows[0].variables.values())
    if len(rows) > 1 or len(values) > 1:
        raise InvalidArgument("a circuit is drawn for one value, and the query returns several")
    [(size,)] = fetch(connection, "SELECT count(*) FROM provsql.gates(%s::text)", *values)
    if size > MAX_GATES:
        raise LimitExceeded(f"the circuit has {size:,} gates, over the limit of {MAX_GATES:,}")
    [(source,)] = fetch(connection, "SELECT provsql.circuit_dot(%s::text)", *values)
    form = Path(path).suffix[1:].lower()
    command = ["dot", f"-T{form}", *_STYLE, *["-Gdpi=120"] * (form == "png")]
    try:
        drawn = subprocess.run(command, input=source.encode(), capture_output=True)
    except FileNotFoundError:
        raise WrongState("drawing a circuit needs `dot`", hint="Install Graphviz.") from None
    if drawn.returncode:
        raise WrongState(f"Graphviz failed: {drawn.stderr.decode(errors='replace').strip()}")
    Path(path).write_bytes(drawn.stdout)
