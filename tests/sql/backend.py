"""What a backend says of its own time and memory, and a mix of queries to wear it with."""

from contextlib import suppress

import psycopg
from bad_calls import MODEL, MU

_PROBES = """
CREATE OR REPLACE FUNCTION cpu_seconds() RETURNS float8 LANGUAGE plpython3u AS $$
import time
return time.process_time()
$$;
CREATE OR REPLACE FUNCTION python_blocks() RETURNS bigint LANGUAGE plpython3u AS $$
import gc, sys
gc.collect()
return sys.getallocatedblocks()
$$;
CREATE OR REPLACE FUNCTION private_bytes() RETURNS bigint LANGUAGE plpython3u AS $$
with open("/proc/self/status") as status:
    return 1024 * int(status.read().split("RssAnon:")[1].split()[0])
$$;
CREATE OR REPLACE FUNCTION cap_memory(bytes bigint) RETURNS void LANGUAGE plpython3u AS $$
import resource
resource.setrlimit(resource.RLIMIT_DATA, (bytes, bytes))
$$"""
# Importing cannot be interrupted, and compiles the kernels that no cache has.
IMPORT_EVERYTHING = """DO $$
import provsql_py.discrete.kernels, provsql_py.samplers.nuts_kernels, provsql_py.tape.kernels
import scipy.linalg, scipy.optimize, scipy.sparse.csgraph, scipy.special, sqlglot
$$ LANGUAGE plpython3u"""
_ROWS = "FROM generate_series(1, {}) i".format
# No two queries are the same, so every cache keeps being fed. The number is the query's share.
MIX = {
    f"SELECT expected({MU}, observe(normal({MU}, 1), {{n}}))": 8,
    "SELECT quantile(gamma({n}, 2, 'name{n}'), 0.3), variance(normal({n}, 1) * uniform(0, 1))": 4,
    f"SELECT summary(and_agg(observe(poisson(gamma({{n}}, 1, 'g' || i % 3)), i))) {_ROWS(9)}": 2,
    f"SELECT log_evidence(fit(observe_all(normal({MU}, {{n}}), array_fill(0.5, '{{{{600}}}}'))))": 2,
    f"SELECT expected({MU}, observe(student_t(5, {MU}, 1), sin({{n}})))": 1,
    f"SELECT summary(fit(observe(logistic({MU}, 1), sin({{n}})), 'importance'))": 1,
    "SELECT count(*) FROM rv_sample(normal({n}, 1)::uuid, 10)": 3,
    "SELECT probability(provsql | (uniform(0, {n}) < 0.5)) FROM uncertain": 2,
    "SELECT * FROM query('SELECT probability(provenance()) FROM uncertain WHERE value < {n}') t(p float8)": 1,
    "SELECT discrete_map(jsonb_set({model}, '{{factors,0,weights,0}}', '{n}'))": 2,
    "SELECT normal(0, -{n})": 4,
    "SELECT expected('garbage({n}')": 4,
    "SELECT expected(md5('{n}')::uuid)": 2,
    "SELECT summary(observe(poisson(gamma(1, 1, 'r')), -{n}))": 2,
    f"SELECT and_agg(observe(normal({MU}, 1), {{n}} / (200 - i))) {_ROWS(200)}": 2,
}
ROUND = sum(MIX.values())


def with_probes(db):
    db.execute(_PROBES)
    return db


def wear(db, rounds):
    """Runs the mix for each round of a range, and returns how many queries answered."""
    queries = [query for query, share in MIX.items() for _ in range(share)]
    answered = 0
    for turn in rounds:
        for place, query in enumerate(queries, start=1):
            with suppress(psycopg.DataError, psycopg.errors.UndefinedObject):
                db.execute(query.format(n=turn * ROUND + place, model=MODEL))
                answered += 1
    return answered
