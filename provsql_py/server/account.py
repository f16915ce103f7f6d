"""The operating-system user that a server runs as, and the folder that holds our files."""

import hashlib
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from provsql_py.errors import InvalidArgument, WrongState


def is_root() -> bool:
    return os.geteuid() == 0


def home() -> Path:
    """Where downloads, caches and the default data live. Root's is one that others can enter."""
    if chosen := os.environ.get("PROVSQL_HOME"):
        return Path(chosen).resolve()
    if is_root():
        return Path("/var/lib/provsql-py")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "provsql-py"


def short_name(text: object) -> str:
    """A folder name that stands for a path or a list of versions."""
    return hashlib.sha256(os.fsencode(str(text))).hexdigest()[:12]


@contextmanager
def readable_by_all() -> Iterator[None]:
    """What is created inside can be read by the server's user, whatever the caller's umask."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)


@contextmanager
def editing_home() -> Iterator[None]:
    """Change files under `home()`, one process at a time."""
    from filelock import FileLock

    with readable_by_all():
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / "lock", mode=0o600):
            yield


@dataclass(frozen=True)
class Account:
    """Who runs a server: the caller, unless that is root, whom PostgreSQL refuses."""

    user: int
    group: int

    @classmethod
    def for_server(cls, name: str) -> "Account":
        """The caller, or the user of that name when the caller is root."""
        if not is_root():
            return cls(os.geteuid(), os.getegid())
        import pwd  # absent on Windows, where the command line has to get far enough to say so

        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            raise InvalidArgument(
                f'there is no operating-system user "{name}" to run PostgreSQL as',
                hint="`provsql-py install` takes the server's user as --user NAME.",
            ) from None
        return cls(entry.pw_uid, entry.pw_gid)

    def attempt(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
        folder: Path = Path("/"),
    ) -> subprocess.CompletedProcess[str]:
        """Run a command as this user. It enters `folder` while it still has the caller's rights."""
        return subprocess.run(
            command,
            env=environment,
            cwd=folder,
            user=self.user if is_root() else None,
            group=self.group if is_root() else None,
            extra_groups=[] if is_root() else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def can_read(self, path: Path) -> bool:
        return self.attempt(["test", "-r", path]).returncode == 0

    def private_folder(self, path: Path) -> Path:
        """Make a folder that only this user can enter, or take over an empty one."""
        with readable_by_all():
            path.mkdir(parents=True, exist_ok=True)
        if path.stat().st_uid != self.user:
            if any(path.iterdir()):
                raise WrongState(f"{path} is not empty, and does not belong to the server's user")
            os.chown(path, self.user, self.group)
        path.chmod(0o700)
        return path
