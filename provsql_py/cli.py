"""The `provsql-py` command."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import psycopg

from provsql_py import __version__
from provsql_py.errors import ProvsqlError
from provsql_py.server import report
from provsql_py.server.account import Account, home
from provsql_py.server.cluster import Cluster, scratch_cluster
from provsql_py.server.database import create_extension, fill_caches
from provsql_py.server.postgres import Postgres, embedded, embedded_prefix

Command = Callable[[argparse.Namespace], int | None]


def start(options: argparse.Namespace) -> None:
    """Start the embedded server with the extension ready, and print its connection string."""
    cluster = _started(options.data)
    if not options.quick:
        fill_caches(cluster.dsn())
    report(f"PostgreSQL is running, with its data in {cluster.data}")
    print(cluster.dsn())


def stop(options: argparse.Namespace) -> None:
    """Stop the embedded server. Its data stays."""
    cluster = _cluster_at(options.data)
    if cluster.is_running():
        cluster.stop()
        report(f"Stopped the server in {cluster.data}")
    else:
        report(f"No server is running in {cluster.data}")


def psql(options: argparse.Namespace) -> None:
    """Run psql on the embedded server, starting it if need be. Other arguments go to psql."""
    cluster = _cluster_at(options.data)
    if not cluster.is_running():
        cluster = _started(options.data)
        report(f"Started the server in {cluster.data}; `provsql-py stop` stops it")
    target = psycopg.conninfo.conninfo_to_dict(cluster.dsn())
    names = {"PGHOST": "host", "PGPORT": "port", "PGUSER": "user", "PGDATABASE": "dbname"}
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PGHOSTADDR", "PGSERVICE")
    } | {name: str(target[key]) for name, key in names.items()}
    program = cluster.postgres.program("psql")
    os.execve(program, [program, *options.rest], environment)


def demo(options: argparse.Namespace) -> None:
    """Show a short tour on a temporary server."""
    from provsql_py.demo import run

    with scratch_cluster() as cluster:
        cluster.start()
        create_extension(cluster.dsn())
        run(cluster.dsn())


def _cluster_at(data: Path) -> Cluster:
    """The embedded cluster, for looking at and stopping: this downloads and copies nothing."""
    return Cluster(Postgres(embedded_prefix() / "bin", Account.for_server("nobody")), data)


def _started(data: Path) -> Cluster:
    cluster = Cluster(embedded(), data)
    cluster.start()
    create_extension(cluster.dsn())
    return cluster


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="provsql-py", description="Bayesian inference inside PostgreSQL."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Command, *, data: bool = False) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        subparser.set_defaults(command=command)
        if data:
            subparser.add_argument(
                "--data",
                type=Path,
                default=home() / "data",
                metavar="DIR",
                help="the data folder (default: %(default)s)",
            )
        return subparser

    add(demo)
    add(start, data=True).add_argument(
        "--quick", action="store_true", help="leave compiling each kernel to its first query"
    )
    add(stop, data=True)
    add(psql, data=True)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and options.command is not psql:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.rest = rest
    try:
        return options.command(options) or 0
    except ProvsqlError as error:
        report(f"provsql-py: {error.message}")
        for line in filter(None, [error.detail, error.hint]):
            report(line)
    except (OSError, psycopg.Error) as error:
        report(f"provsql-py: {error}")
    except KeyboardInterrupt:
        return 130
    return 1
