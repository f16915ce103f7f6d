"""Describes the Python that runs it.

A backend is sent this file's text, since it may not have the package yet. So this uses only the
standard library, and no syntax that a Python too old for the package would fail on.
"""

import importlib
import os
import site
import sys
import sysconfig


def interpreter() -> dict:
    return {
        "version": sys.version_info[:2],
        "prefix": sys.prefix,
        "site": sysconfig.get_path("purelib"),
        "user_site": site.getusersitepackages(),
    }


def module(name: str) -> dict:
    try:
        found = importlib.import_module(name)
    except Exception as error:
        return {"error": " ".join(str(error).split())}
    return {"version": found.__version__, "folder": os.path.dirname(found.__file__ or "")}


def can_cache_kernels() -> bool:
    """Whether numba finds a folder to write to for a function of the package."""
    numba = importlib.import_module("numba")
    try:
        numba.njit(cache=True)(importlib.import_module("provsql_py.runtime").poll)
    except RuntimeError:
        return False
    return True
