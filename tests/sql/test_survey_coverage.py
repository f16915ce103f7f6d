"""The survey of speed has a workload for each public function."""

import pytest

from benchmarks._workloads import workloads


def test_every_public_function_has_a_workload_and_a_new_one_is_missed(db):
    assert "SELECT x | f FROM items" in map(str, workloads(db))
    db.execute("CREATE FUNCTION provsql.brand_new() RETURNS integer RETURN 1")
    with pytest.raises(LookupError, match=r"does not call brand_new$"):
        workloads(db)
