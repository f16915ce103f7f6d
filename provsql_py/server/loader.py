"""Loads provsql_py, with dependencies of its own, from the folder beside this file.

`provsql-py install` copies this file into the server's Python as `provsql_py.py`. Programs that
do not import it see no change: no package is added to that Python, upgraded or shadowed.
"""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

library = os.path.join(os.path.dirname(__file__), "provsql_py.private")
cache = os.path.join(library, "cache")

if "plpy" in sys.modules:
    # A BLAS thread could receive the signals that are meant for the backend.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # These caches hold code, so no user but their owner runs what is in them.
    if os.stat(cache).st_uid == os.geteuid():
        os.environ["NUMBA_CACHE_DIR"] = os.path.join(cache, "numba")
        sys.pycache_prefix = os.path.join(cache, "bytecode")

sys.path.insert(0, os.path.join(library, "dependencies"))
spec = spec_from_file_location(__name__, os.path.join(library, "provsql_py", "__init__.py"))
assert spec is not None and spec.loader is not None
sys.modules[__name__] = module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
