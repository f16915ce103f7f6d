"""The Python packages that a backend imports, and copies of them that its user can read."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path, PurePath

from packaging.requirements import Requirement

import provsql_py
from provsql_py.server.account import Account, editing_home, home, short_name

PACKAGE = Path(provsql_py.__file__).resolve().parent
NOT_FOR_BACKENDS = ("filelock", "packaging", "pip", "psycopg", "py-rattler")


def backend_requirements() -> list[Requirement]:
    """What the package declares that it needs, less what only the command line and clients do."""
    return [need for need in _requirements("provsql-py") if need.name not in NOT_FOR_BACKENDS]


def import_path(account: Account) -> list[Path]:
    """The folders in which a server run by `account` finds the caller's packages.

    What that user cannot read (anything under root's home) is copied, never opened up.
    """
    package = PACKAGE.parent
    if not account.can_read(PACKAGE / "__init__.py"):
        package = home() / "staged" / short_name(PACKAGE)
        with editing_home():
            copy_package(package)
    names = [need.name for need in backend_requirements()]
    for name in names:
        names += [need.name for need in _requirements(name) if need.name not in names]
    dependencies = [_readable_root(name, account) for name in names]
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


def _requirements(distribution: str) -> list[Requirement]:
    declared = map(Requirement, metadata.requires(distribution) or ())
    return [need for need in declared if not need.marker or need.marker.evaluate({"extra": ""})]


def _readable_root(name: str, account: Account) -> Path:
    distribution = metadata.distribution(name)
    root = Path(str(distribution.locate_file(""))).resolve()
    files = distribution.files or ()
    if account.can_read(root / next(_sources(root, files), "")):
        return root
    copy = home() / "staged" / f"{name}-{distribution.version}-{sys.implementation.cache_tag}"
    with editing_home():
        if not copy.exists():
            draft = copy.with_name(f"{copy.name}.partial")
            _copy_changed(root, _sources(root, files), draft)
            draft.rename(copy)
    return copy


def _files(folder: Path) -> set[PurePath]:
    return set(_sources(folder, (path.relative_to(folder) for path in folder.rglob("*"))))


def _sources(folder: Path, names: Iterable[PurePath]) -> Iterator[PurePath]:
    """The names of files inside `folder`, bytecode aside."""
    skipped = {"..", "__pycache__"}
    return (name for name in names if skipped.isdisjoint(name.parts) and (folder / name).is_file())


def _copy_changed(source: Path, names: Iterable[PurePath], destination: Path) -> None:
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
