"""Obeys a cancel between imports, of which a connection's first sampler needs a second's worth."""

import sys
from collections.abc import Iterator
from types import FrameType

from provsql_py.runtime import poll

# A library may not survive being stopped halfway through its own import. Our modules do.
_STOPPABLE = frozenset(("provsql_py", "__main__", *sys.stdlib_module_names))


class _Poller:
    """An import hook that finds nothing."""

    @staticmethod
    def find_spec(*_: object) -> None:
        packages = _callers(sys._getframe(1))
        if next(packages, "") == "provsql_py" and _STOPPABLE.issuperset(packages):
            poll()


def _callers(frame: FrameType | None) -> Iterator[str]:
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("importlib", "_frozen_importlib"):
            yield package
        frame = frame.f_back


def poll_between_imports() -> None:
    """From now on, for imports that our own code makes."""
    sys.meta_path.insert(0, _Poller)
