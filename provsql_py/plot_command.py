"""`provsql-py plot`."""

import argparse
import warnings

import psycopg

from provsql_py.errors import InvalidArgument, WrongState
from provsql_py.integrations.notices import forward_warnings
from provsql_py.server import report

_ON_PATH = """
SELECT set_config('search_path', concat_ws(',', nullif(path, ''), 'provsql'), true)
FROM current_setting('search_path') path
"""


def run(dsn: str, options: argparse.Namespace) -> None:
    """Write the picture. The transaction is rolled back, so the query leaves nothing behind."""
    if options.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidArgument(f"the output must be a .png, .svg or .pdf file: {options.output}")
    try:
        from provsql_py.integrations.plots import plot_circuit, plot_posterior
    except ModuleNotFoundError as error:
        hint = "Run: pip install 'provsql-py[plot]'"
        raise WrongState(f"plotting needs {error.name}", hint=hint) from None
    with (
        psycopg.connect(dsn, prepare_threshold=None) as connection,  # it may be a pooler
        connection.transaction(force_rollback=True),
        warnings.catch_warnings(record=True) as caught,
    ):
        forward_warnings(connection)
        connection.execute(_ON_PATH)
        if options.circuit:
            plot_circuit(connection, options.query, options.output)
        else:
            plot_posterior(connection, options.query, names=options.name).savefig(options.output)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        report(f"WARNING: {message}")
    print(options.output)
