"""Runs in a backend, to fill its caches of bytecode and numba kernels before any query needs them."""

import compileall
import hashlib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import provsql_py

_PACKAGE = Path(provsql_py.__path__[0])
_LIBRARIES = ("numba", "numpy", "scipy", "sqlglot")
_PARTS = ("scipy.integrate", "scipy.optimize", "scipy.sparse.linalg", "scipy.special")


def is_needed() -> bool:
    """Whether the package or a library has changed since the caches were last filled."""
    return not _record().exists() or _record().read_text() != _fingerprint()


def fill() -> None:
    fingerprint = _fingerprint()
    compileall.compile_dir(_PACKAGE, quiet=2)
    for name in (*_LIBRARIES, *_PARTS):
        import_module(name)
    for path in sorted(_PACKAGE.rglob("*kernels.py")):
        import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
    _record().write_text(fingerprint)


def _record() -> Path:
    """Beside the package's bytecode, so that it goes when that does."""
    return Path(str(provsql_py.__spec__.cached)).with_suffix(".filled")


def _fingerprint() -> str:
    libraries = [Path(str(spec.origin)) for spec in map(find_spec, _LIBRARIES) if spec]
    stamps = [(path, path.stat().st_mtime_ns) for path in (*libraries, *_PACKAGE.rglob("*.py"))]
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()
