import warnings

import pytest


@pytest.fixture(autouse=True)
def no_numpy_warnings():
    """The families never warn, whatever they are given."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module=r"provsql_py\.")
        yield
