"""Statements that run for seconds or more, one for each route and each long function.

Each is the SQL of a value to store first, settings, and a query that reads that value as `ev`.
"""

import json
from itertools import product
from typing import NamedTuple


class Work(NamedTuple):
    value: str
    query: str = "SELECT count(mean) FROM summary(ev)"
    method: str = "auto"
    samples: int = 10_000


def folded(event, rows, aggregate="and_agg"):
    return f"(SELECT {aggregate}({event}) FROM generate_series(1, {rows}) i)"


def lattice(side):
    """A Markov field on a square, whose cliques have 2^side entries."""
    cells = list(product(range(side), repeat=2))
    edges = [(a, b) for a in cells for b in ((a[0] + 1, a[1]), (a[0], a[1] + 1)) if b in cells]
    model = {
        "schemaVersion": 1,
        "id": "lattice",
        "variables": [{"id": str(cell), "states": ["a", "b"]} for cell in cells],
        "factors": [
            {"id": str(edge), "scope": list(map(str, edge)), "weights": [2, 1, 1, 3]}
            for edge in edges
        ],
    }
    return f"'{json.dumps(model)}'"


def catalogue(rows):
    """Work on tables of about so many rows."""
    mu, scale = "normal(0, 1, 'mu')", "half_cauchy(1, 's')"
    slopes = " + ".join(f"normal(0, 1, 'b{k}') * sin({k} * i)" for k in range(1, 6))
    logistic = folded(f"observe(bernoulli(sigmoid({slopes})), i % 3 = 0)", rows)
    robust = folded(
        f"observe(student_t(4, {mu} + normal(0, 1, 'b') * cos(i), {scale}), sin(i))", rows
    )
    groups = folded("observe(poisson(gamma(2, 1, 'r' || i / 2)), i % 5)", rows)
    crossed = f"""normal(0, {scale}, 'a' || i % {rows // 20 + 1})
                  + normal(0, half_cauchy(1, 't'), 'b' || i % 701)"""
    state = "bernoulli(0.4, 'z' || {})".format
    chain = folded(f"observe(normal({state('i')} + 2 * {state('i + 1')}, 1), sin(i))", rows)
    deep = "repeat('exp(neg(', {0}) || 'normal(0,1)@x' || repeat('))', {0})"
    tangled = """(SELECT provsql FROM query('SELECT DISTINCT 1 FROM edge a JOIN edge b ON a.target = b.source
                  JOIN edge c ON b.target = c.source') t(one integer, provsql event))"""
    waves = folded("exp(normal(sin(i), 1)) * normal(0, 1, 'mu')", rows, "sum")
    return {
        "folding": Work("NULL", "SELECT " + folded(f"observe(normal({mu}, 1), sin(i))", 50 * rows)),
        "folding shards": Work(
            "NULL",
            "SELECT "
            + folded(f"observe(normal({mu}, 1), sin(i))", max(rows, 10**6), "partial_evidence"),
        ),
        "parsing": Work(deep.format(100_000), "SELECT count(*) FROM gates(ev)"),
        "deep circuit": Work(deep.format(min(rows, 50_000)), "SELECT expected(ev)"),
        "conjugate groups": Work(
            groups, "SELECT count(hdi(variable(ev, name), ev)) FROM summary(ev)"
        ),
        "small posteriors": Work(
            folded("observe(cauchy(normal(0, 1, 'g' || i / 2), 1), sin(i))", rows)
        ),
        "elimination": Work(chain),
        "gaussian": Work(folded(f"observe(normal({crossed}, half_cauchy(1, 'e')), sin(i))", rows)),
        "quadrature": Work(
            folded(
                f"observe(student_t(4, {mu} * cos(i) + normal(0, 1, 'b'), {scale}), sin(i))", 10**6
            ),
            method="exact",
        ),
        "likelihood weighting": Work(robust, method="likelihood_weighting", samples=10**6),
        "importance": Work(logistic, method="importance", samples=10**6),
        "nuts": Work(logistic, method="nuts", samples=10**6),
        "smc": Work(logistic, method="smc", samples=10**5),
        "mh": Work(logistic, method="mh", samples=10**6),
        "many draws": Work(
            folded(f"observe(cauchy({mu}, {scale}), sin(i))", 20),
            method="importance",
            samples=3 * 10**6,
        ),
        "bridge": Work(logistic, "SELECT bridge_sampling(ev, 1000000)"),
        "loo": Work(logistic, "SELECT loo(ev)"),
        "shapley": Work(
            folded(f"observe(cauchy({mu}, 1), sin(i))", 100),
            f"SELECT count(*) FROM shapley_details({mu}, ev)",
        ),
        "simulation": Work(waves, "SELECT quantile(ev, 0.9)", samples=10**6),
        "rv_sample": Work(waves, "SELECT count(*) FROM rv_sample(ev, 1000000)"),
        "long sample": Work(
            "abs(student_t(3, 0, 1)) ^ beta(2, 2)",
            f"SELECT count(*) FROM rv_sample(ev, {min(100 * rows, 10**7)})",
        ),
        "draws": Work(groups, f"SELECT count(*) FROM draws(ev, {10**7 // rows})"),
        "discrete": Work(
            lattice(17), "SELECT discrete_map(ev::jsonb), discrete_posterior(ev::jsonb)"
        ),
        "lineage": Work(tangled, "SELECT probability(ev)", samples=10**7),
        "row shapley": Work(tangled, "SELECT count(*) FROM shapley_all_vars(ev)"),
    }


def prepare(db):
    db.execute(
        """CREATE TABLE edge AS SELECT i % 41 AS source, i * i % 43 AS target FROM generate_series(1, 400) i;
           SELECT add_provenance('edge'); SELECT set_prob(provsql, 0.03) FROM edge"""
    )
    return db


def staged(db, work):
    """Stores the value, makes the settings, and returns the statement."""
    db.execute(f"SET provsql.inference_method = {work.method}")
    db.execute(f"SET provsql.rv_mc_samples = {work.samples}")
    table = f"value_{db.execute('SELECT md5(%s)', [work.value]).fetchone()[0]}"
    db.execute(f"CREATE TABLE IF NOT EXISTS {table} AS SELECT ({work.value}) AS ev")
    return f"SELECT answer FROM {table}, LATERAL ({work.query}) answer"
