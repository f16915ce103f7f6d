"""One data folder and the server that runs on it, listening on a private socket only."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from provsql_py.errors import WrongState
from provsql_py.server.account import home, short_name
from provsql_py.server.extension_files import write_extension
from provsql_py.server.postgres import Postgres, embedded

SUPERUSER = "postgres"
PORT = 5432  # names the socket file; no TCP port is opened
LONGEST_SOCKET_FOLDER = 103 - len(f"/.s.PGSQL.{PORT}")  # macOS; Linux allows 107 bytes
TEMPORARY_PREFIX = "provsql-"
THROWAWAY_SETTINGS = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}


class Cluster:
    """A data folder of `postgres`. Its socket and extension files are kept in `runtime`."""

    def __init__(
        self,
        postgres: Postgres,
        data: Path,
        settings: Mapping[str, str] | None = None,
        runtime: Path | None = None,
    ) -> None:
        self.postgres = postgres
        self.data = data.resolve()
        self.settings = dict(settings or {})
        self.runtime = runtime or home() / "run" / short_name(self.data)
        self.log = self.data / "server.log"

    def exists(self) -> bool:
        return (self.data / "PG_VERSION").exists()

    def is_running(self) -> bool:
        return self.exists() and self._control("status") is None

    @property
    def socket_folder(self) -> Path:
        """Where the running server listens."""
        return Path((self.data / "postmaster.pid").read_text().splitlines()[4])

    def dsn(self, database: str = "postgres") -> str:
        """A superuser's connection string for the running server."""
        from psycopg.conninfo import make_conninfo

        host = str(self.socket_folder)
        return make_conninfo(host=host, port=PORT, user=SUPERUSER, dbname=database)

    def create(self) -> None:
        if self.data.exists() and any(self.data.iterdir()):
            raise WrongState(
                f"{self.data} is not empty, and is not a PostgreSQL data folder",
                hint="Pass --data with a new or empty folder.",
            )
        self.postgres.account.private_folder(self.data)
        self.postgres.run(
            "initdb",
            f"--pgdata={self._data_for_server()}",
            f"--username={SUPERUSER}",
            "--auth-local=trust",
            "--auth-host=reject",
            "--encoding=UTF8",
            "--no-locale",
            *(["--no-sync"] if self.settings.get("fsync") == "off" else []),
            folder=self.data,
        )

    def start(self) -> None:
        """Start the server unless it runs, creating the data folder if there is none."""
        if not self.exists():
            self.create()
        if self.postgres.is_embedded:
            write_extension(self.runtime / "extension")
        if self.is_running():
            return
        settings = {
            "listen_addresses": "",
            "port": str(PORT),
            "unix_socket_directories": f'"{self._make_socket_folder()}"',
            **self.settings,
        }
        if self.postgres.is_embedded:
            settings["extension_control_path"] = f"{self.runtime}:$system"
        options = shlex.join(f"--{name}={value}" for name, value in settings.items())
        if failure := self._control("start", f"--log={self.log.name}", f"--options={options}"):
            if self.log.exists():
                failure = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
            raise WrongState(f"PostgreSQL did not start in {self.data}", detail=failure)

    def stop(self, mode: str = "fast") -> None:
        """Stop the server if it runs. Mode `immediate` is a crash."""
        if not self.is_running():
            return
        socket_folder = self.socket_folder
        if failure := self._control("stop", f"--mode={mode}"):
            raise WrongState(f"PostgreSQL did not stop in {self.data}", detail=failure)
        if socket_folder.name.startswith(TEMPORARY_PREFIX):
            socket_folder.rmdir()

    def _control(self, *arguments: str) -> str | None:
        """Run pg_ctl, and return what it said if it failed."""
        result = self.postgres.attempt(
            "pg_ctl", f"--pgdata={self._data_for_server()}", *arguments, folder=self.data
        )
        return result.stdout.strip() or "pg_ctl failed" if result.returncode else None

    def _data_for_server(self) -> Path:
        """The data folder by a path that the server's user can follow.

        Root may keep it below a folder that is closed to that user. The server is then started
        inside it and knows it as its working folder, so nothing above has to be opened up.
        """
        return self.data if self.postgres.account.can_read(self.data) else Path("/proc/self/cwd")

    def _make_socket_folder(self) -> Path:
        folder = self.runtime / "socket"
        if len(os.fsencode(folder)) > LONGEST_SOCKET_FOLDER or "," in str(folder):
            folder = _temporary_folder()
        return self.postgres.account.private_folder(folder)


def _temporary_folder() -> Path:
    # Not $TMPDIR, which may be too long for a socket, or closed to the server's user.
    return Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir="/tmp"))


@contextmanager
def scratch_cluster(
    postgres: Postgres | None = None, settings: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """A cluster, not yet started, that is stopped and deleted afterwards. Embedded by default."""
    postgres = postgres or embedded()
    folder = _temporary_folder()
    folder.chmod(0o711)
    cluster = Cluster(postgres, folder / "data", {**THROWAWAY_SETTINGS, **(settings or {})}, folder)
    try:
        yield cluster
    finally:
        cluster.stop("immediate")
        shutil.rmtree(folder)
