"""The registry of distributions: each public file here defines one, as `FAMILY`."""

import os
from functools import cache
from importlib import import_module

from provsql_py.errors import InvalidArgument
from provsql_py.families._arrays import special
from provsql_py.families.base import Family

__all__ = ["TRUNCATED", "Family", "exists", "get", "names", "special"]

TRUNCATED = "truncated_"
_MACHINERY = ("base", "conjugacy", "truncated")


def names() -> list[str]:
    """The names of all families, without aliases and truncations."""
    return list(_files())


def exists(name: str) -> bool:
    """Whether `get` knows this name."""
    try:
        get(name)
    except InvalidArgument:
        return False
    return True


@cache  # bounded, since unknown names raise
def get(name: str) -> Family:
    """The family with this name or alias; `truncated_` before either gives its truncation."""
    whole = name.removeprefix(TRUNCATED)
    if whole in _files():
        family: Family = import_module(f"{__name__}.{whole}").FAMILY
        return family if whole == name else import_module(f"{__name__}.truncated").truncate(family)
    for known in _files():
        if whole in get(known).aliases:
            return get(name.removesuffix(whole) + known)
    raise InvalidArgument(
        f"there is no distribution family named {name[:80]!r}", hint="rv_families() lists them."
    )


@cache
def _files() -> tuple[str, ...]:
    stems = (file[:-3] for file in os.listdir(__path__[0]) if file.endswith(".py"))
    return tuple(sorted(stem for stem in stems if stem[0] != "_" and stem not in _MACHINERY))
