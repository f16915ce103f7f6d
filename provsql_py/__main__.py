"""`python -m provsql_py` is the `provsql-py` command."""

import sys

from provsql_py.cli import main

sys.exit(main())
