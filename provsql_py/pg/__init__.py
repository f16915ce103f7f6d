"""Everything that knows PL/Python: entry points, the circuit table, settings, errors, cancelling."""

import os

# A BLAS thread could receive the server's signals. This must come before numpy is imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
