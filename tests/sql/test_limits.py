"""Limits refuse before the work starts, and running out of memory is an ordinary error."""

import pytest
from backend import with_probes
from long_work import folded, lattice

PLATE = "'add[{0}](normal(0,1)@x*|1:{0})'::random_variable".format
OBSERVED = "'times[{0}](observe(normal(normal(0,1)@mu,1)#y*|1:{0},1))'::event".format
PAST_A_LIMIT = {
    f"expected({PLATE(100_000_001)})": "100,000,000",
    "expected('add(' || repeat('one(),', 20000000) || '1)')": "20,000,000 gates",
    "fit(true, samples => 100000001)": "100,000,000",
    "rv_sample(normal(0, 1), 10000001)": "10,000,000",
    f"draws({PLATE(1001)} > -1e9, 10000)": "10,000,000",
    "normal(0, 1, repeat('x', 1001))": "1,?000 characters",
    f"get_children({PLATE(100_001)})": "100,000",
    "rv_histogram(normal(0, 1), 100001)": "100,000",
    "moment(normal(0, 1), 1001)": "1,?000",
    "probability_best(array_fill(as_random(1), '{10001}'))": "10,000",
    f"loo({OBSERVED(1_000_001)})": "1,000,000",
    f"shapley_observe(normal(0, 1, 'mu'), {OBSERVED(100_001)})": "100,000",
    f"bridge_sampling({OBSERVED(2)}, 10000001)": "10,000,000",
    f"discrete_posterior({lattice(40)})": "limit",
    """proposal_verified((repeat('["first",', 40) || '["prior"]' || repeat(']', 40))::proposal)""": "32",
    "rewrite('SELECT ' || repeat('(', 5000) || '1' || repeat(')', 5000))": "",
}


@pytest.fixture(scope="module")
def capped(module_db):
    with_probes(module_db).execute("SELECT cap_memory(1200000000); SET statement_timeout = '60s'")
    return module_db


@pytest.mark.parametrize("call", PAST_A_LIMIT, ids=lambda call: call[:24])
def test_a_limit_refuses_within_the_cap(capped, call):
    with capped.raises("54000", PAST_A_LIMIT[call]):
        capped.execute(f"SELECT {call}")


def test_too_many_numbers_at_once_are_refused(capped):
    with capped.raises("54000", "500,000,000"), capped.transaction():
        capped.execute("SET LOCAL provsql.rv_mc_samples = 100000000")
        capped.execute(
            """SELECT probability_best(array_agg(abs(normal(i, 1) * x)))
               FROM generate_series(1, 6) i, uniform(0, 1) u, normal(u, 1) x"""
        )


def test_a_gate_past_the_limit_is_refused_before_it_is_sent(capped):
    """No statement can make one quickly. Zeros that are never read take no memory."""
    capped.execute(
        """CREATE FUNCTION stored_zeros(size bigint) RETURNS text LANGUAGE plpython3u AS $$
import mmap
from provsql_py.errors import LimitExceeded
from provsql_py.pg import store
try:
    return store.put("column", mmap.mmap(-1, size, prot=mmap.PROT_READ))
except LimitExceeded as error:
    return error.message
$$"""
    )
    assert "limit of 1 GB" in capped.one("SELECT stored_zeros(1000000001)")


def test_a_value_that_doubles_sixty_times_stays_small(capped):
    doubling = """WITH RECURSIVE twice(n, x) AS (
                    SELECT 0, normal(1, 1) UNION ALL SELECT n + 1, x + x FROM twice WHERE n < 60)
                  SELECT expected(x) FROM twice WHERE n = 60"""
    for mode in "READ WRITE", "READ ONLY":
        with capped.transaction():
            capped.execute(f"SET TRANSACTION {mode}")
            assert capped.one(doubling) == pytest.approx(2.0**60)


def test_running_out_of_memory_spoils_nothing(capped):
    with capped.raises("53200", "out of memory"):
        capped.execute(f"SELECT rv_sample(abs({PLATE(100_000_000)} * {PLATE(99_999_999)}), 1)")
    evidence = folded("observe(normal(normal(0, 1, 'mu'), 1), 2)", 999)
    assert capped.one(f"SELECT mean FROM summary({evidence})") == pytest.approx(1.998)
