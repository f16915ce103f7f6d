"""The Python packages that a backend imports, and copies of them that its user can read."""

import os
import shutil
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import provsql_py
from provsql_py.server.account import Account, editing_home, home, short_name

PACKAGE = Path(provsql_py.__file__).resolve().parent
# The other dependencies serve only the command line and clients.
BACKEND_DISTRIBUTIONS = ("llvmlite", "numba", "numpy", "scipy", "sqlglot")


def import_path(account: Account) -> list[Path]:
    """The folders in which a server run by `account` finds the caller's packages.

    What that user cannot read (anything under root's home) is copied, never opened up.
    """
    package = PACKAGE.parent
    if not account.can_read(PACKAGE / "__init__.py"):
        package = home() / "staged" / short_name(PACKAGE)
        with editing_home():
            copy_package(package)
    dependencies = [_readable_root(name, account) for name in BACKEND_DISTRIBUTIONS]
    others = [
        folder
        for folder in map(Path, sys.path)
        if folder.name in ("site-packages", "dist-packages") and account.can_read(folder)
    ]
    # Copies come first, or a readable folder could offer another version of one of them.
    folders = sorted([package, *dependencies], key=lambda folder: home() not in folder.parents)
    return list(dict.fromkeys([*folders, *others]))


def copy_package(destination: Path) -> None:
    """Make `destination`/provsql_py equal to the package that is running."""
    wanted = _files(PACKAGE)
    copy = destination / PACKAGE.name
    for name in _files(copy) - wanted:
        (copy / name).unlink()
    _copy_changed(PACKAGE, wanted, copy)


def _readable_root(name: str, account: Account) -> Path:
    distribution = metadata.distribution(name)
    root = Path(str(distribution.locate_file(""))).resolve()
    if account.can_read(root / name / "__init__.py"):
        return root
    copy = home() / "staged" / f"{name}-{distribution.version}-{sys.implementation.cache_tag}"
    with editing_home():
        if not copy.exists():
            draft = copy.with_name(f"{copy.name}.partial")
            for folder in {file.parts[0] for file in distribution.files or ()} - {".."}:
                _copy_changed(root / folder, _files(root / folder), draft / folder)
            draft.rename(copy)
    return copy


def _files(folder: Path) -> set[Path]:
    return {
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def _copy_changed(source: Path, names: Iterable[Path], destination: Path) -> None:
    """Copy with times but not modes: numba's cache goes by a file's time and size."""
    for name in names:
        original, copy = source / name, destination / name
        if copy.exists() and _stamp(copy) == _stamp(original):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft = copy.with_name(f"{copy.name}.partial")
        shutil.copyfile(original, draft)
        os.utime(draft, ns=(original.stat().st_atime_ns, original.stat().st_mtime_ns))
        draft.replace(copy)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
