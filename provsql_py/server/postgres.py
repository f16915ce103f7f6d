"""An installation of PostgreSQL: the embedded one, or one that is already on the machine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from provsql_py.errors import InvalidArgument, WrongState
from provsql_py.server import report
from provsql_py.server.account import Account, editing_home, home

EMBEDDED_VERSION = 18
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Postgres:
    """Where the programs are, who runs them, and in what environment."""

    programs: Path
    account: Account
    environment: Mapping[str, str] = field(default_factory=dict)
    is_embedded: bool = False

    def program(self, name: str) -> Path:
        return self.programs / name

    def attempt(
        self, name: str, *arguments: str | Path, folder: Path = Path("/")
    ) -> subprocess.CompletedProcess[str]:
        """Run one of the programs as the server's user, with none of the caller's environment."""
        environment = {"PATH": f"{self.programs}:{os.defpath}", **self.environment}
        return self.account.attempt([self.program(name), *arguments], environment, folder)

    def run(self, name: str, *arguments: str | Path, folder: Path = Path("/")) -> str:
        """The output of a program that has to succeed."""
        result = self.attempt(name, *arguments, folder=folder)
        if result.returncode:
            raise WrongState(f"{name} failed", detail=result.stdout.strip())
        return result.stdout


def pg_config(program: str | Path, option: str) -> str:
    """What `pg_config --option` prints."""
    try:
        return subprocess.check_output([program, f"--{option}"], text=True).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise InvalidArgument(
            f"cannot run {program}: {error}",
            hint="Pass --pg-config with the path of your server's pg_config, such as "
            "/usr/lib/postgresql/18/bin/pg_config.",
        ) from None


def existing(program: str | Path, user: str = "postgres") -> Postgres:
    """The installation that a `pg_config` describes. Root runs it as `user`."""
    return Postgres(Path(pg_config(program, "bindir")), Account.for_server(user))


def embedded_programs() -> Postgres:
    """Enough of `embedded()` to reach or stop a server that runs, and much quicker to get."""
    prefix = home() / f"postgresql{EMBEDDED_VERSION}-python{PYTHON_VERSION}"
    return Postgres(prefix / "bin", Account.for_server("nobody"), is_embedded=True)


def embedded() -> Postgres:
    """PostgreSQL with PL/Python from conda-forge, downloaded on first use."""
    from provsql_py.server.packages import import_path

    postgres = embedded_programs()
    account, prefix = postgres.account, postgres.programs.parent
    with editing_home():
        if not account.can_read(home()):
            raise WrongState(
                f"PostgreSQL does not run as root, and no other user can read {home()}",
                hint="Unset PROVSQL_HOME, or point it at a folder outside root's home.",
            )
        if not (prefix / "complete").exists():
            _download(prefix)
        cache = account.private_folder(home() / "cache")
    environment = {
        "PYTHONHOME": str(prefix),
        "PYTHONPATH": os.pathsep.join(map(str, import_path(account))),
        "PYTHONNOUSERSITE": "1",
        "PYTHONPYCACHEPREFIX": str(cache / "bytecode"),
        "NUMBA_CACHE_DIR": str(cache / "numba"),
        # A BLAS thread could receive the signals that are meant for the backend.
        "OPENBLAS_NUM_THREADS": "1",
    }
    return replace(postgres, environment=environment)


def _download(prefix: Path) -> None:
    import asyncio

    import rattler

    wanted = [
        f"postgresql {EMBEDDED_VERSION}.*",
        "postgresql-plpython",
        f"python {PYTHON_VERSION}.*",
    ]

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            wanted,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        report(f"Downloading {len(records)} packages ({megabytes:.0f} MB) into {prefix}")
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=True)

    report(f"Looking up PostgreSQL {EMBEDDED_VERSION} with PL/Python on conda-forge (once)")
    downloads = home() / "downloads"
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's exceptions share no base class
        raise WrongState(
            "could not download PostgreSQL from conda-forge",
            detail=str(error),
            hint="Check the network, or use `provsql-py install` on a PostgreSQL that you have.",
        ) from None
    report("\nPostgreSQL is downloaded")  # the progress bars leave their last line open
    (prefix / "complete").touch()
    shutil.rmtree(downloads)
