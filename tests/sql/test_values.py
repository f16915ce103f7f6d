"""The two types: how calls resolve, tokens, identity, size, and looking at a circuit."""

import itertools
import math
import shutil
import subprocess

import pytest


@pytest.fixture
def db(module_db):
    return module_db


@pytest.mark.parametrize(
    ("expression", "mean"),
    [
        ("normal(1::smallint, 2::bigint) + 1.5::real * 2::numeric", 4),
        ("2 ^ as_random(3) - normal('1', '2') / 4", 7.75),
        ("CASE WHEN true THEN normal(1, 1) ELSE 0 END", 1),
        ("COALESCE(NULL, 2.5, normal(1, 1))", 2.5),
        ("flat(0, 4)", 2),
        ("categorical(ARRAY[0.5, 0.5], ARRAY[1, 2])", 1.5),
        ("categorical('{0.25,0.75}', '{1,2}', 'c')", 1.75),
        ("categorical(ARRAY[beta(1, 3, 'p'), 1 - beta(1, 3, 'p')], ARRAY[1, 2])", 1.75),
        ("categorical_from_log_pmf(ARRAY[1, 2, 3], ARRAY[-1000, -1000, '-Infinity'::float8])", 1.5),
        ("empirical_samples(ARRAY(SELECT generate_series(1, 9999)))", 5000),
        ("empirical_cdf(ARRAY[0, 1, 3], ARRAY[0.5, 0.75, 1])", 0.625),
        ("mixture(0.25, 4, normal(0, 1))", 1),
        ("mixture(true, 4, 8)", 4),
        ("if_then_else(uniform(0, 1) < 0.25, 4, 8)", 7),
        ("gmm(ARRAY[0.2, 0.3, 0.5], ARRAY[0, 1, 5], ARRAY[1, 0, 3])", 2.8),
        ("(dirichlet(ARRAY[1, 2, 5]))[2]", 0.25),
        ("dot(ARRAY[normal(1, 1), normal(2, 1)], ARRAY[10, 100])", 210),
        ("provsql.greatest(NULL, 1, 2.5)", 2.5),
        ("normal(3, 0)", 3),
        ("wald(2, 1)", 2),
        ("(SELECT avg(normal(nullif(i, 3), 1)) FROM generate_series(1, 3) i)", 1.5),
        ("(SELECT product(normal(i, 1)) FROM generate_series(1, 4) i)", 24),
        ("(SELECT sum(normal(2, 1, 'same')) FROM generate_series(1, 4) i)", 8),
        ("(SELECT max(as_random(i)) FROM generate_series(1, 4) i)", 4),
    ],
)
def test_expressions_resolve_as_people_write_them(db, expression, mean):
    assert db.one(f"SELECT expected({expression})") == pytest.approx(mean, rel=1e-9)


@pytest.mark.parametrize(
    "call",
    ["stddev_pop({x})", "stddev_samp({x})", "covar_pop({x}, {y})", "covar_samp({x}, {y})", "corr({x}, {y})"],
)  # fmt: skip
def test_statistics_of_constants_agree_with_postgresql(db, call):
    ours, theirs = call.format(x="as_random(x)", y="y"), call.format(x="x", y="y")
    answer, truth = db.row(
        f"""SELECT expected({ours}), {theirs}
            FROM (VALUES (1::float8, 3), (2, 1), (NULL, 2), (7, 4), (8, NULL)) t(x, y)"""
    )
    assert answer == pytest.approx(truth, rel=1e-12)


def test_aggregates_of_no_rows(db):
    assert db.row(
        """SELECT sum(x), stddev_samp(x), get_gate_type(and_agg(x > 0)), get_gate_type(or_agg(x > 0))
           FROM normal(0, 1) x WHERE false"""
    ) == (None, None, "one", "zero")


def test_aggregates_work_over_windows(db):
    means = db.rows(
        """SELECT expected(p, and_agg(observe(bernoulli(p), 1)) OVER (ORDER BY i)),
                  expected(sum(normal(i, 1)) OVER (ORDER BY i ROWS 1 PRECEDING))
           FROM generate_series(1, 3) i, beta(1, 1, 'p') p"""
    )
    assert sum(means, ()) == pytest.approx((2 / 3, 1, 3 / 4, 3, 4 / 5, 5))


@pytest.mark.parametrize(
    ("expression", "sqlstate", "pattern"),
    [
        ("normal(0, -1)", "22023", "normal: sigma"),
        ("normal(0, 1, NULL)", "22023", "normal.*name"),
        ("normal('NaN'::float8, 1)", "22023", "NaN"),
        ("uniform(2, 1)", "22023", "uniform"),
        ("normal('mu', 1)", "22P02", "normal.*argument mu"),
        ("expected('normal(0,1)'::random_variable)", "22P02", "expected.*argument x"),
        ("categorical(ARRAY[0.5, 0.5], ARRAY[1])", "22023", "probs and outcomes"),
        ("categorical(ARRAY[0.5, NULL], ARRAY[1, 2])", "22023", "probs.*NULL"),
        ("categorical(ARRAY[0.5, 0.4], ARRAY[1, 2])", "22023", "categorical"),
        ("gmm(ARRAY[1], ARRAY[0], ARRAY[-1])", "22023", "gmm.*stddevs"),
        ("dirichlet(ARRAY[1, 0])", "22023", "dirichlet.*alpha"),
        ("empirical_samples('{}')", "22023", "empirical_samples.*samples"),
        ("dot(ARRAY[normal(0, 1)], ARRAY[1, 2])", "22023", "dot.*same length"),
        ("mixture(1.5, 1, 2)", "22023", "mixture.*p"),
        ("truncated(normal(0, 1), 2, 1)", "22023", "truncated.*lo"),
        ("truncated(uniform(0, 1), 2, 3)", "22023", "truncated"),
        ("ln(as_random(-1))", "22023", "ln"),
        ("normal(0, 1) / 0", "22012", "division by zero"),
        ("rv_sample(ln(normal(0, 1)), 100)", "22023", "ln"),
        ("1 WHERE normal(0, 1) > 0", "42804", r"(?s)&.*rewrite"),
        ("(normal(0, 1) > 0) AND true", "42804", "&"),
        ("expected(GREATEST(normal(0, 1), 0))", "42804", r"provsql\.greatest"),
        ("least (normal(0, 1, 'a'), normal(0, 1, 'b'))", "42804", r"provsql\.least"),
        ("expected(gen_random_uuid())", "42704", "names no gate"),
        ("expected(normal(0, 1), normal(0, 1)::uuid)", "22023", "must be of type event"),
    ],
)
def test_bad_input_names_its_cause(db, expression, sqlstate, pattern):
    with db.raises(sqlstate, pattern):
        db.one(f"SELECT {expression}")


def test_a_null_parameter_gives_null(db):
    calls = "normal(NULL, 1), normal(0, NULL, 'x'), gmm(NULL, NULL, NULL), truncated(NULL, 0, 1)"
    assert db.row(f"SELECT {calls}") == (None,) * 4


@pytest.mark.parametrize(
    ("setting", "value"),
    [("rv_mc_samples", "-1"), ("rv_mc_samples", "many"), ("inference_method", "gibbs"),
     ("monte_carlo_seed", "-2"), ("ess_warn_fraction", "2")],
)  # fmt: skip
def test_an_invalid_setting_is_named(db, setting, value):
    db.execute(f"SET provsql.{setting} = '{value}'")
    with db.raises("22023", f"provsql.{setting}"):
        db.one("SELECT expected(normal(0, 1))")
    db.execute(f"RESET provsql.{setting}")
    assert db.one("SELECT expected(normal(0, 1))") == 0


def test_plain_sql_keeps_its_meaning_and_its_types(db, connect):
    values = ["2::int2", "2", "2::int8", "2.0", "2::real", "2::float8", "'2'", "NULL", "true"]
    values += ["'2'::text", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid"]
    pairs = list(itertools.product(values, repeat=2))
    queries = [
        f"{a} {op} {b}" for op in ["+", "/", "^", "=", "<", "&", "|", "||"] for a, b in pairs
    ]
    queries += [f"{f}({a}, {b})" for f in ("power", "corr", "coalesce") for a, b in pairs]
    queries += [f"{f}({a})" for f in ["-", "exp", "sqrt", "abs", "sum", "max"] for a in values]
    queries += [f"{f}({a})" for f in ("variance", "stddev") for a in values[:6]]
    outcomes = []
    for path in ("public", "public, provsql"):
        db.execute(f"SET search_path = {path}")
        db.execute(
            """CREATE OR REPLACE FUNCTION public.try(code text) RETURNS text LANGUAGE plpgsql AS $$
               BEGIN EXECUTE format('SELECT concat(pg_typeof(x), x) FROM (SELECT %s x) t', code) INTO code;
                     RETURN code;
               EXCEPTION WHEN OTHERS THEN RETURN NULL; END $$"""
        )
        outcomes.append(dict(db.rows("SELECT q, try(q) FROM unnest(%s::text[]) q", [queries])))
    valid = {query: outcome for query, outcome in outcomes[0].items() if outcome}
    assert len(valid) > 500
    assert {query: outcomes[1][query] for query in valid} == valid


def test_grouping_is_by_identity(db):
    assert db.row(
        """SELECT count(DISTINCT normal(0, 1)), count(DISTINCT normal(0.0, 1, 'x' || i % 2)),
                  (SELECT count(*) FROM (SELECT normal(0, 1.0, 'a') UNION SELECT normal(0, 1, 'a')) u)
           FROM generate_series(1, 6) i"""
    ) == (6, 2, 1)


def test_values_can_be_sorted_indexed_and_analysed(db):
    db.execute(
        """CREATE TEMP TABLE t AS SELECT normal(0, 1, 'x' || i % 50) x, dirichlet(ARRAY[1, 2]) shares
           FROM generate_series(1, 200) i;
           CREATE INDEX ON t (x); ANALYZE t"""
    )
    with db.transaction():
        db.execute("SET LOCAL enable_seqscan = off")
        assert db.one("SELECT count(*) FROM t WHERE x *= normal(0, 1, 'x7')") == 4
    assert db.one("SELECT greatest(count(DISTINCT x), 1) FROM t") == 50
    assert db.one("SELECT count(DISTINCT shares) FROM t") == 200


def test_a_small_value_reads_as_what_it_is(db):
    assert db.one("SELECT normal(2.5, 0.50)").startswith("normal(2.5,0.5)#")


def test_a_provsql_script_keeps_its_tokens_in_uuid_variables(db):
    db.notices.clear()
    db.execute(
        """DO $$
           DECLARE mu random_variable := normal(0, 10); ev uuid := gate_one(); token uuid := mu; x float8;
           BEGIN
             FOREACH x IN ARRAY ARRAY[8, 10, 12] LOOP
               SELECT provenance_times(ev, | (normal(mu, 1) = x)) INTO ev;
             END LOOP;
             mu := token;
             RAISE NOTICE '% % %', expected(mu, ev), expected(token | ev),
               (SELECT count(*) FROM rv_sample(mu::uuid, 5, ev));
           END $$"""
    )
    assert list(map(float, db.notices[0].split())) == pytest.approx([30 / 3.01, 30 / 3.01, 5])


def test_moments_take_provsql_s_method_arguments(db):
    assert db.row(
        """SELECT expected(x, gate_one(), 'monte-carlo', '100'), variance(x, NULL, NULL),
                  moment(x, 2, true, NULL, NULL), central_moment(x::uuid, 4, NULL, 'independent')
           FROM normal(1, 2) x"""
    ) == pytest.approx((1, 4, 5, 48))


def test_a_rolled_back_token_is_gone_even_from_the_cache(db):
    with db.transaction(force_rollback=True):
        token = db.one("SELECT normal(7, 1)::uuid::text")
        assert db.one("SELECT expected(%s)", [token]) == 7
    with db.raises("42704", "names no gate"):
        db.one("SELECT expected(%s)", [token])


DOUBLING = """WITH RECURSIVE t(n, x) AS (
    SELECT 0, normal(1, 1) UNION ALL SELECT n + 1, x + x FROM t WHERE n < 60)
    SELECT expected(x), length(x::text) FROM t WHERE n = 60"""
MANY = """SELECT expected(p, and_agg(observe(bernoulli(p), i % 4 = 0)))
          FROM generate_series(1, 20000) i, beta(1, 1, 'p') p GROUP BY p"""


@pytest.mark.parametrize("access", ["READ WRITE", "READ ONLY"])
def test_large_values_need_no_storage(db, access):
    with db.transaction():
        db.execute(f"SET TRANSACTION {access}")
        mean, length = db.row(DOUBLING)
        assert (mean, db.one(MANY)) == pytest.approx((2.0**60, 5001 / 20002), rel=1e-12)
        assert length < 300_000


def test_a_token_needs_a_writable_transaction(db):
    with db.raises("25006", "read-only"), db.transaction():
        db.execute("SET TRANSACTION READ ONLY")
        db.one("SELECT normal(0, 1)::uuid")


def test_a_long_chain_takes_linear_space(db):
    mean, longest = db.row(
        """WITH RECURSIVE t(n, x) AS (
             SELECT 0, as_random(0) UNION ALL SELECT n + 1, x + normal(1, 1) FROM t WHERE n < 10000)
           SELECT (SELECT expected(x) FROM t WHERE n = 10000), max(length(x::text)) FROM t"""
    )
    assert mean == pytest.approx(10000)
    assert longest < 8000


PLATE = """(SELECT and_agg(observe(normal(normal(0, 1, 'say "hi" <b>\\'), 1), i))
            FROM generate_series(1, 1234) i)"""


def test_gate_types_and_children(db):
    types = db.row(
        """SELECT get_gate_type(x), get_gate_type(x + 1), get_gate_type(x > 0), get_gate_type(!(x > 0)),
                  get_gate_type(observe(x, 1)::uuid), get_gate_type(x | (x > 0)), get_gate_type(1),
                  get_gate_type((x > 0) || (x < -1)), get_gate_type(mixture(0.5, x, 1)),
                  (get_children(observe(x, 1)))[1] = x::uuid
           FROM normal(0, 1) x"""
    )
    assert types == (
        *["rv", "arith", "cmp", "monus", "observe", "conditioned", "value", "plus", "mixture"],
        True,
    )
    assert (
        db.rows(
            """SELECT get_gate_type(child) FROM unnest(get_children(
             (SELECT and_agg(observe(normal(0, 1), i)) FROM generate_series(1, 3) i))) child"""
        )
        == [("observe",)] * 3
    )


def test_a_plate_shows_as_its_template(db):
    assert db.rows(f"SELECT gate_type, name, rows, children FROM gates({PLATE})") == [
        ("times", None, 1234, [2]),
        ("observe", None, 1234, [3]),
        ("rv", None, 1234, [4]),
        ("rv", 'say "hi" <b>\\', 1, []),
    ]


def test_names_stay_text_in_dot(db):
    source = db.one(f"SELECT circuit_dot({PLATE})")
    assert 'label="1,234 rows"' in source
    assert r'"say \"hi\" <b>\\\nnormal(0, 1)"' in source
    if dot := shutil.which("dot"):
        subprocess.run([dot, "-Tplain"], input=source, text=True, check=True, capture_output=True)


def test_the_families_are_listed(db):
    assert db.row("SELECT nparams, param_names FROM rv_families() WHERE name = 'gamma'") == (
        2,
        ["k", "lambda"],
    )


def test_setup_search_path_serves_new_connections(db, connect):
    db.execute("SELECT setup_search_path(), setup_search_path()")
    fresh = connect(db.dsn)
    fresh.execute("RESET search_path")
    assert fresh.one("SHOW search_path") == '"$user", public, provsql'


def test_aggregates_that_overlap_in_time_keep_their_own_rows(db):
    """Hashed groups share a folder with each other, and with the aggregate that they feed."""
    rows = db.rows(
        """SELECT g, expected(sum(x)), expected(sum(normal(1, 1))),
                  expected(sum((SELECT sum(normal(i + 0 * j, 1)) FROM generate_series(1, 2) j)))
           FROM (SELECT i, i % 3 AS g, CASE WHEN i % 5 > 0 THEN normal(i, 1) END AS x
                 FROM generate_series(1, 600) i) t GROUP BY g ORDER BY g"""
    )
    for g, *sums in rows:
        own = [i for i in range(1, 601) if i % 3 == g]
        assert sums == pytest.approx([sum(i for i in own if i % 5), 200, 2 * sum(own)], rel=1e-12)


def test_a_malformed_row_stops_its_aggregate_and_no_later_one(db):
    query = "SELECT expected(sum(CASE i WHEN 9 THEN %s ELSE normal(i, 1) END)) FROM generate_series(1, 99) i"
    with db.raises("22P02", "well-formed"):
        db.one(query % "'normal(9x,1)#a.1'")
    assert db.one(query % "9") == pytest.approx(4950)


@pytest.mark.parametrize(
    ("term", "signs"), [("{b} * {x}", "+"), ("{x} * {b}", "+--"), ("{b} * {x}", "-")]
)
def test_a_predictor_of_many_terms_folds_into_one_plate(db, term, signs):
    sign = {k: signs[k % len(signs)] for k in range(1, 151)}
    terms = (sign[k] + term.format(b=f"normal({k}, 2, 'b{k}')", x=f"sin({k} * i)") for k in sign)
    mean, spread, plates = db.row(
        f"""SELECT expected(total), variance(total), (SELECT max(rows) FROM gates(total))
            FROM (SELECT sum(0 {" ".join(terms)}) FROM generate_series(1, 20) i) t(total)"""
    )
    weights = {k: int(sign[k] + "1") * sum(math.sin(k * i) for i in range(1, 21)) for k in sign}
    assert mean == pytest.approx(sum(k * weight for k, weight in weights.items()))
    assert spread == pytest.approx(sum(4 * weight**2 for weight in weights.values()))
    assert plates == 20


def test_unfinished_aggregates_are_dropped_and_running_ones_are_not(db):
    """A transaction's first sweep comes when three of its groups have started."""
    sweep_in = """DO $$
from provsql_py.pg import aggregates
aggregates._next_sweep, aggregates._SWEEP_SECONDS = {0}, {0}
$$ LANGUAGE plpython3u""".format
    db.execute(
        f"""CREATE FUNCTION resume_sweeps() RETURNS integer LANGUAGE plpgsql AS $f$
            BEGIN {sweep_in(0)}; RETURN 0; END $f$;
            CREATE FUNCTION unfinished() RETURNS integer LANGUAGE plpython3u AS $$
from provsql_py.pg import aggregates
return len(aggregates._open) + len(aggregates._closed)
$$; SET enable_sort = off"""
    )
    sums = "SELECT expected(sum(normal(i + {}, 1))) FROM generate_series(1, 12) i GROUP BY i % 6".format
    with db.raises("22012"):
        db.execute(sums("1 / (12 - i)"))
    db.execute(sweep_in("1e99"))
    found = db.rows(sums("CASE i WHEN 4 THEN resume_sweeps() ELSE 0 END"))
    assert sorted(found) == [(2 * i + 6,) for i in range(1, 7)]
    db.execute(sums(0))
    assert db.one("SELECT unfinished()") == 0
