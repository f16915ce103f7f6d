"""Running an embedded PostgreSQL, and installing the extension into an existing one."""

import sys


def report(progress: str) -> None:
    """Tell the user of a slow step, leaving standard output to results."""
    print(progress, file=sys.stderr, flush=True)
