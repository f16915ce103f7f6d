"""The `provsql-py` command. Each subcommand imports what it needs, so that `psql` starts at once."""

import argparse
import os
import shutil
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from provsql_py import __version__
from provsql_py.errors import ProvsqlError, WrongState
from provsql_py.server import report
from provsql_py.server.account import home
from provsql_py.server.cluster import PORT, SUPERUSER, Cluster
from provsql_py.server.postgres import embedded, embedded_programs

Command = Callable[[argparse.Namespace], None]


def start(options: argparse.Namespace) -> None:
    """Start the embedded server with the extension ready, and print its connection string."""
    from provsql_py.server.database import fill_caches

    cluster = _started(options.data)
    if not options.quick:
        fill_caches(cluster.dsn())
    report(f"PostgreSQL is running, with its data in {cluster.data}")
    print(cluster.dsn())


def stop(options: argparse.Namespace) -> None:
    """Stop the embedded server. Its data stays."""
    if cluster := _running(options.data):
        cluster.stop()
        shutil.rmtree(cluster.runtime, ignore_errors=True)
        report(f"Stopped the server in {cluster.data}")
    else:
        report(f"No server is running in {options.data}")


def psql(options: argparse.Namespace) -> None:
    """Run psql on the embedded server, starting it if need be. Other arguments go to psql."""
    if not (cluster := _running(options.data)):
        cluster = _started(options.data)
        report(f"Started the server in {cluster.data}; `provsql-py stop` stops it")
    target = {
        "HOST": cluster.socket_folder,
        "PORT": PORT,
        "USER": SUPERUSER,
        "DATABASE": "postgres",
    }
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PGHOSTADDR", "PGSERVICE")
    } | {f"PG{name}": str(value) for name, value in target.items()}
    program = cluster.postgres.program("psql")
    os.execve(program, [program, *options.rest], environment)


def demo(options: argparse.Namespace) -> None:
    """Show a short tour on a temporary server."""
    from provsql_py.demo import run
    from provsql_py.server.database import scratch_database

    with scratch_database() as dsn:
        run(dsn)


def install(options: argparse.Namespace) -> None:
    """Install the extension into an existing PostgreSQL 15 to 18."""
    from provsql_py.server import installer

    installer.install(options.pg_config, options.user)


def doctor(options: argparse.Namespace) -> None:
    """Check a server (the embedded one, without --dsn), and name what is missing and the fix."""
    from provsql_py.server.doctor import examine

    for finding in examine(_dsn(options)):
        print(f"ok  {finding}", flush=True)


def plot(options: argparse.Namespace) -> None:
    """Draw the priors and posteriors that a query returns, or its circuit."""
    from provsql_py import plot_command

    plot_command.run(_dsn(options), options)


def _dsn(options: argparse.Namespace) -> str:
    if options.dsn is not None:
        return str(options.dsn)
    if not (cluster := _running(options.data)):
        raise WrongState(
            f"no embedded server is running in {options.data}",
            hint="Run `provsql-py start`, or pass --dsn for another server.",
        )
    return cluster.dsn()


def _running(data: Path) -> Cluster | None:
    """The embedded cluster in a folder, if it runs. Downloads nothing if it does not."""
    if not (data / "postmaster.pid").exists():
        return None
    postgres = embedded_programs()
    cluster = Cluster(postgres if postgres.programs.exists() else embedded(), data)
    return cluster if cluster.is_running() else None


def _started(data: Path) -> Cluster:
    from provsql_py.server.database import create_extension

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
    installing = add(install)
    installing.add_argument(
        "--pg-config", default="pg_config", metavar="PATH", help="the server's pg_config"
    )
    installing.add_argument(
        "--user",
        default="postgres",
        metavar="NAME",
        help="when root installs, the user that the server runs as (default: %(default)s)",
    )
    add(doctor, data=True).add_argument("--dsn", help="a libpq connection string")
    _add_plot_arguments(add(plot, data=True))
    return parser


def _add_plot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", help="SQL that returns random variables, an evidence, or both")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="plot.png",
        metavar="FILE",
        help="a .png, .svg or .pdf file (default: %(default)s)",
    )
    parser.add_argument("--circuit", action="store_true", help="draw the circuit (needs Graphviz)")
    parser.add_argument(
        "--name", action="append", default=[], help="a variable of the evidence; may be repeated"
    )
    parser.add_argument("--dsn", help="a libpq connection string (default: the embedded server)")


def main(arguments: Sequence[str] | None = None) -> int:
    if os.name != "posix":
        report("provsql-py runs on Linux and macOS. On Windows, use WSL or the Docker image.")
        return 1
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and options.command is not psql:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.rest = rest
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so temporary servers are stopped
    try:
        options.command(options)
        return 0
    except ProvsqlError as error:
        report(f"provsql-py: {error.message}")
        for line in filter(None, [error.detail, error.hint]):
            report(line)
    except Exception as error:
        import psycopg

        if not isinstance(error, OSError | psycopg.Error):
            raise
        report(f"provsql-py: {error}")
    except KeyboardInterrupt:
        return 130
    return 1
