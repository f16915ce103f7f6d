"""Queries written to trip the rewriter, against the original ones in every possible world."""

import itertools
import math
from collections import Counter

import pytest
from pytest import approx
from worlds import in_worlds_function

ROWS = {
    "r": [(1, 1, 0.5), (1, 2, 0.3), (2, None, 0.8)],
    "s": [(1, 2, 0.4), (None, 3, 0.6)],
    "keyed": [(1, 1, 0.2), (1, 3, 0.5)],
}
VIEWS = {
    "counts": "SELECT a, count(*) AS n, avg(b) AS mean, max(b) > 1 AS big FROM r GROUP BY a",
    "more": "SELECT a, n + 1 AS m, mean FROM counts",
}
SETUP = f"""
SET provsql.rv_mc_samples = 0;
SET jit = off;
CREATE SCHEMA world;
CREATE TABLE world.rows (name text, bit int, a int, b int);
CREATE TABLE sure (a int, b int);
INSERT INTO sure VALUES (1, 2), (2, 2), (3, NULL);
CREATE TABLE readings AS SELECT id, normal(id, 1) AS reading FROM generate_series(1, 2) id;
{in_worlds_function("world, public")}
"""
FUNCTIONS = """
CREATE FUNCTION in_sql(int) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM sure, public."r"';
CREATE FUNCTION atomic() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM r);
CREATE FUNCTION listing() RETURNS SETOF int LANGUAGE plpgsql
  AS 'BEGIN RETURN QUERY SELECT a FROM /* all of */ R; END';
CREATE FUNCTION "Indirect"(n int) RETURNS bigint LANGUAGE plpgsql
  AS 'BEGIN RETURN CASE n WHEN 0 THEN atomic() ELSE "Indirect"(n - 1) END; END';
CREATE VIEW hiding AS SELECT a FROM r;
CREATE FUNCTION through_view() RETURNS int LANGUAGE sql AS 'SELECT max(a) FROM hiding';
CREATE VIEW calling AS SELECT in_sql(a) FROM sure;
CREATE FUNCTION size_of(name text) RETURNS int LANGUAGE plpgsql
  AS $$ DECLARE n int; BEGIN EXECUTE 'SELECT count(*) FROM ' || name INTO n; RETURN n; END $$;
COMMENT ON FUNCTION size_of IS 'Counts rows. Reads no tracked table.';
CREATE FUNCTION computed() RETURNS int LANGUAGE plpgsql
  AS $$ DECLARE n int; BEGIN EXECUTE 'SELECT count(*) FROM ' || chr(114) INTO n; RETURN n; END $$;
CREATE VIEW computing AS SELECT computed();
CREATE VIEW as_xml AS SELECT query_to_xml('TABLE ' || chr(114), true, true, '')::text;
CREATE FUNCTION in_python() RETURNS int LANGUAGE plpython3u AS 'return len(plpy.execute("TABLE " + chr(114)))';
CREATE FUNCTION doubled(n int) RETURNS int LANGUAGE plpython3u IMMUTABLE AS 'return 2 * n';
CREATE FUNCTION partners(sure) RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM r';
CREATE OPERATOR ### (FUNCTION = in_sql, RIGHTARG = int);
CREATE FUNCTION harmless(r int) RETURNS int LANGUAGE plpgsql
  AS $$ BEGIN RETURN greatest(0, r) + length('from r') + (SELECT max(a) FROM sure); END -- from r
  $$;
CREATE TABLE copied AS TABLE counts;
CREATE TABLE copied_table AS TABLE stored;
CREATE TABLE untracked_copy AS SELECT a, n + 1 AS n, mean FROM stored;
SELECT create_table('cases', 'SELECT CASE WHEN reading > 2 THEN 3 ELSE 1 END AS n FROM readings');
CREATE TABLE copied_case AS TABLE cases;
CREATE TABLE late (a int);
SELECT create_view('early', 'SELECT a FROM late'), add_provenance('late');
"""


@pytest.fixture(scope="module")
def worlds(module_db):
    """The probability of each world, which is a mask of rows."""
    db, bits, choices = module_db, itertools.count(), []
    db.prepare_threshold = None
    db.execute(SETUP)
    for name, rows in ROWS.items():
        db.execute(f"""
            CREATE TABLE {name} (a int, b int);
            SELECT {"repair_key('keyed', 'a')" if name == "keyed" else f"add_provenance('{name}')"};
            CREATE VIEW world.{name} AS SELECT a, b FROM world.rows
            WHERE name = '{name}' AND (current_setting('world.present')::int >> bit) & 1 = 1""")
        outcomes = []
        for (a, b, p), bit in zip(rows, bits, strict=False):
            db.execute("INSERT INTO world.rows VALUES (%s, %s, %s, %s)", (name, bit, a, b))
            db.execute(
                f"INSERT INTO {name} VALUES (%s, %s) RETURNING set_prob(provsql, {p})", (a, b)
            )
            outcomes.append((1 << bit, p))
        blocks = [outcomes] if name == "keyed" else [[outcome] for outcome in outcomes]
        choices += [[*block, (0, 1 - sum(p for _, p in block))] for block in blocks]
    for name, sql in VIEWS.items():
        db.execute("SELECT create_view(%s, %s)", (name, sql))
        db.execute(f"SET LOCAL search_path = world; CREATE VIEW {name} AS {sql}")
    db.execute("SELECT create_table('stored', 'TABLE counts')")
    db.execute("CREATE VIEW world.stored AS TABLE world.counts")
    db.execute(FUNCTIONS)
    pairs = (zip(*world, strict=True) for world in itertools.product(*choices))
    return {sum(masks): math.prod(chances) for masks, chances in pairs}


def rewritten(db, sql):
    return db.rows(db.one("SELECT rewrite(%s)", (sql,)))


def assert_as_in_the_worlds(db, worlds, sql):
    """Each answer, a column x, has its expected number of copies."""
    truth, ours = Counter(), Counter()
    db.execute("DEALLOCATE ALL")
    answers = db.rows("SELECT in_worlds(%s, %s::int[])", (sql, list(worlds)))
    for (answer,), chance in zip(answers, worlds.values(), strict=True):
        for row in answer:
            truth[str(row["x"])] += chance
    for x, chance in rewritten(db, f"SELECT to_json(x), probability(provenance()) FROM ({sql}) _"):
        ours[str(x)] += chance
    keys = sorted({*truth, *ours})
    assert {key: ours[key] for key in keys} == approx({key: truth[key] for key in keys}, abs=1e-11)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a x FROM counts WHERE n / 2.0 = 0.5",
        "SELECT a x FROM counts WHERE 1.0 * -n / 2 = -0.5 OR a / 2 = 1",
        "SELECT a x FROM more WHERE m::float8 / 2 = 1.5 OR mean / 2 = 0.5",
        "SELECT a x FROM stored WHERE CAST(n AS numeric) / 2::double precision = 0.5",
        "SELECT 1 x FROM counts HAVING sum(n) / 2 = 0.5",
        "SELECT a x FROM counts WHERE n > 1 AND a % 2 = 1 AND 'a'::character varying || a = 'a1' "
        "AND interval '1 day' * a / 2 > interval '1' hour AND position('a' IN 'ab') / 1 = 1",
        "SELECT a x FROM counts WHERE CASE 2 WHEN n THEN 1 ELSE 0 END = 1",
        "SELECT 1 x FROM r HAVING sum(a)::numeric / nullif(count(*), 0) > 1",
        "SELECT a x FROM (SELECT a, a IN (SELECT a FROM s) f FROM sure) q WHERE NOT f",
        "SELECT a x FROM (SELECT a, (a IN (SELECT a FROM s)) f FROM sure) q WHERE f IS NULL",
        "SELECT 1 x FROM (SELECT max(b) > 1 f FROM r) q WHERE f IS NULL",
        "SELECT 1 x FROM (SELECT (max(b) > 1) IS TRUE f FROM r) q WHERE NOT f",
        "SELECT 1 x FROM (SELECT max(b) > 1 AND count(*) < 2 f FROM r) q WHERE NOT f",
        "SELECT a x FROM stored WHERE big IS NOT TRUE",
        "SELECT 1 x FROM r HAVING count(DISTINCT ARRAY[a, 1]) = 2",
        "SELECT 1 x FROM r HAVING count(DISTINCT (a, b)) = 2 AND count(r.*) > count(DISTINCT 1)",
        "SELECT a x FROM (SELECT * FROM (SELECT a FROM r) p "
        "LEFT JOIN (SELECT a::numeric FROM s) q USING (a)) z WHERE a / 2 = 0.5",
        "SELECT a x FROM (SELECT * FROM (SELECT a FROM r) p "
        "JOIN (SELECT a::numeric FROM s) q USING (a) GROUP BY a) z WHERE a / 2 = 0.5",
        "SELECT b x FROM (SELECT * FROM (SELECT r.a, s.a, s.b FROM r, s) q) z",
        "WITH q AS (SELECT r.a, s.a, s.b FROM r, s) SELECT b x FROM (TABLE q) z",
        "SELECT DISTINCT r.a x FROM r GROUP BY a, b ORDER BY r.a DESC",
        "SELECT 1 x FROM (SELECT max(a)::float8, (min(a)), EXISTS (TABLE s) FROM r) q "
        'WHERE max = 1 AND min = 1 AND "exists"',
        "SELECT harmless(a) + size_of('sure') + doubled(a) x FROM r",
        "SELECT a x FROM r UNION SELECT a FROM s UNION ALL SELECT b FROM r UNION ALL SELECT 1",
        "SELECT a x FROM r EXCEPT SELECT a FROM s UNION SELECT 3 UNION SELECT b FROM s",
        "SELECT b x FROM r NATURAL JOIN r again NATURAL FULL JOIN keyed",
        "SELECT a x FROM keyed GROUP BY a HAVING sum(b) = 3 OR count(*) = 2",
        "SELECT a x FROM sure WHERE (a, b) NOT IN (TABLE s)",
        "WITH r AS (TABLE s), s AS (SELECT * FROM r WHERE a = 1) SELECT r.b x FROM r, s",
    ],
)
def test_answers_are_those_of_the_possible_worlds(module_db, worlds, sql):
    assert_as_in_the_worlds(module_db, worlds, sql)


COUNT = "(SELECT count(*) FROM r WHERE r.a = sure.a)"


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("SELECT in_sql(a) FROM sure", "in_sql.*reads the tracked table r"),
        ("SELECT 1 WHERE (SELECT atomic()) > 0", "function.*atomic"),
        ("SELECT * FROM listing()", "function.*listing"),
        ('SELECT "Indirect"(2)', "function.*Indirect"),
        ("SELECT public.through_view()", "function.*through_view"),
        ("SELECT size_of('r')", "function.*size_of"),
        ("SELECT computed() FROM r", "computed.*does not tell which tables"),
        ("TABLE computing", "computed.*does not tell which tables"),
        ("TABLE as_xml", "query_to_xml in as_xml"),
        ("SELECT in_python()", "in_python.*does not tell which tables"),
        ("SELECT sure.partners FROM sure", "function.*partners"),
        ("SELECT ### 1", "function.*in_sql"),
        ("SELECT query_to_xml('TABLE r', true, true, '')", "function query_to_xml"),
        ("TABLE calling", "calling.*hides the tracked table r"),
        ("TABLE early", "early.*hides the tracked table late"),
        ("SELECT n / 2 FROM (SELECT count(*) n FROM r) q", "integer division"),
        ("WITH q AS (SELECT sum(b) n FROM r) SELECT (q.n + 2) * 1 / -2 FROM q", "integer division"),
        ("SELECT 3 / m FROM more", "integer division"),
        ("SELECT abs(k) / 2 FROM stored t (a, k)", "integer division"),
        ("SELECT n / 2 FROM copied", "integer division"),
        ("SELECT n / 2 FROM copied_table", "n is a copy.*integer division"),
        ("SELECT k / 2 FROM untracked_copy t (a, k)", "n is a copy.*integer division"),
        ("SELECT n / 2 FROM copied_case", "n is a copy.*integer division"),
        ("SELECT a FROM untracked_copy WHERE mean IS NULL", "is a copy.*may be NULL"),
        ("SELECT max(n) / 2 FROM counts", "integer division"),
        ("SELECT n / 2 FROM (SELECT count(*) n FROM r UNION ALL SELECT 7) q", "integer division"),
        (f"SELECT coalesce({COUNT}, 0) / 2 FROM sure", "integer division"),
        ("SELECT CASE WHEN reading > 2 THEN 3 ELSE 1 END / 2 FROM readings", "integer division"),
        ("SELECT n % 2 FROM counts", "operator %"),
        ("SELECT n || '' FROM counts", r"operator \|\|"),
        ("SELECT n::text FROM counts", "cast to text"),
        ("SELECT CAST(mean AS int) FROM counts", "cast to int"),
        ("SELECT num_nulls(mean) FROM counts", "function num_nulls"),
        ("SELECT xmlforest(n AS k) FROM counts", "function xmlforest"),
        (f"SELECT 1 FROM sure, to_json({COUNT})", "function to_json"),
        ("SELECT ARRAY[n] = ARRAY[n + 0] FROM counts", "a row or an array"),
        ("SELECT coalesce(big, true) FROM counts", "COALESCE of an uncertain condition"),
        ("SELECT count(*) FROM sure GROUP BY a IN (SELECT a FROM r)", "GROUP BY on"),
        ("SELECT count(*) FROM readings GROUP BY reading > 2", "GROUP BY on"),
        ("SELECT DISTINCT a IN (SELECT a FROM r) FROM sure", "DISTINCT on"),
        ("SELECT a FROM sure ORDER BY a IN (SELECT a FROM r) LIMIT 1", "ORDER BY on"),
        (f"SELECT rank() OVER (ORDER BY {COUNT}) FROM sure", "ordering.*rank"),
        (f"SELECT rank() OVER w FROM sure WINDOW w AS (PARTITION BY {COUNT})", "in a window"),
        ("SELECT DISTINCT q FROM (SELECT a FROM r) q", "whole row of the subquery q"),
        ("SELECT (SELECT max(sure.b) FROM s) FROM sure", "max of an outer query"),
        ("SELECT 1 FROM r LEFT JOIN (SELECT normal(0, 1) x FROM s) q ON x > 0", "call of normal"),
    ],
)
def test_what_would_be_wrong_is_refused_by_name(module_db, worlds, sql, named):
    with module_db.raises("0A000", named):
        rewritten(module_db, sql)


def test_an_integer_that_a_double_would_round_is_refused(module_db, worlds):
    sql = "SELECT probability(provenance()) FROM r HAVING max({0} + b) = {0} + 1".format
    assert rewritten(module_db, sql(2**52)) == [(approx(0.5 * 0.7),)]
    with module_db.raises("22003", "would round"):
        rewritten(module_db, sql(2**60))


def test_a_long_union_is_one_grouping(module_db, worlds):
    arms = " UNION ".join(f"SELECT a FROM r WHERE b = {b}" for b in range(600))
    sql = f"SELECT a, probability(provenance()) FROM ({arms}) _"
    assert rewritten(module_db, sql) == [(1, approx(1 - 0.5 * 0.7))]


def test_a_copy_is_refused_only_where_its_type_matters(module_db, worlds):
    halves = "SELECT expected(n / 2.0) FROM untracked_copy WHERE a = 1"
    assert rewritten(module_db, halves) == [(approx((0.5 + 0.3 + 1) / 2),)]
    means = module_db.rows("SELECT expected(reading) / 2 FROM readings ORDER BY id")
    assert rewritten(module_db, "SELECT expected(reading / 2) FROM readings ORDER BY id") == means


def test_a_cast_that_reads_a_tracked_table_is_refused(module_db, worlds):
    with module_db.transaction(force_rollback=True):
        module_db.execute("CREATE CAST (sure AS bigint) WITH FUNCTION partners")
        with module_db.raises("0A000", "function.*partners"):
            rewritten(module_db, "SELECT sure::bigint FROM sure")


def test_readouts_of_uncertain_values_are_ordinary_numbers(module_db, worlds):
    assert rewritten(
        module_db,
        "SELECT v / 2, expected(n / 2.0), round(expected(n)::numeric, 1)::text "
        "FROM (SELECT variance(count(*)) v, count(*) n FROM r) q",
    ) == [(approx((0.25 + 0.21 + 0.16) / 2), approx(0.8), "1.6")]


@pytest.mark.parametrize(
    ("condition", "chance"),
    [
        ("sum(reading) IS NULL", 0.5 * 0.7 * 0.2),
        ("NOT max(reading) = 0", 1 - 0.5 * 0.7 * 0.2),
        ("count(reading) = 3", 0.5 * 0.3 * 0.8),
        ("coalesce(sum(reading), 0) = 0", 0.5 * 0.7 * 0.2),
    ],
)
def test_an_aggregate_of_continuous_variables_may_have_no_rows(
    module_db, worlds, condition, chance
):
    sql = f"SELECT probability(provenance()) FROM r JOIN readings ON id = a HAVING {condition}"
    assert rewritten(module_db, sql) == [(approx(chance),)]


def test_an_outer_join_takes_one_sample_of_a_table(module_db, worlds):
    """Each row on the left is then matched or padded, with probabilities that sum to 1."""
    with module_db.transaction(force_rollback=True):
        module_db.execute("""
            CREATE TABLE many AS SELECT generate_series(1, 40) a;
            SELECT add_provenance('many');
            SELECT set_prob(provsql, 0.5) FROM many""")
        sql = """SELECT sum(probability(provenance())) FROM generate_series(1, 40) g
                 LEFT JOIN many TABLESAMPLE BERNOULLI (50) ON a = g GROUP BY g"""
        assert rewritten(module_db, sql) == [(approx(1),)] * 40


def test_a_row_inserted_into_a_partition_joins_its_key(module_db, worlds):
    with module_db.transaction(force_rollback=True):
        module_db.execute("""
            CREATE TABLE whole (a int, b int) PARTITION BY LIST (b);
            CREATE TABLE one PARTITION OF whole FOR VALUES IN (1);
            CREATE TABLE two PARTITION OF whole FOR VALUES IN (2);
            SELECT repair_key('whole', 'a');
            INSERT INTO whole VALUES (1, 1);
            INSERT INTO two VALUES (1, 2)""")
        assert rewritten(module_db, "SELECT probability(provenance()) FROM whole") == [(0.5,)] * 2
        module_db.execute("SELECT remove_provenance('whole'); INSERT INTO two VALUES (1, 2)")


def test_only_leaves_out_a_tracked_child(module_db, worlds):
    with module_db.transaction(force_rollback=True):
        module_db.execute("CREATE TABLE child () INHERITS (sure); SELECT add_provenance('child')")
        assert rewritten(module_db, "SELECT count(*) FROM ONLY sure") == [(3,)]
        with module_db.raises("0A000", "hides the tracked table child"):
            rewritten(module_db, "TABLE sure")


def test_a_row_policy_that_reads_a_tracked_table_is_refused_where_it_applies(module_db, worlds):
    with module_db.transaction(force_rollback=True):
        module_db.execute("""
            CREATE ROLE under_policy;
            GRANT SELECT ON sure, r TO under_policy;
            ALTER TABLE sure ENABLE ROW LEVEL SECURITY;
            CREATE POLICY listed ON sure USING (a IN (SELECT a FROM r))""")
        assert rewritten(module_db, "SELECT count(*) FROM sure") == [(3,)]
        module_db.execute("SET LOCAL ROLE under_policy")
        with module_db.raises("0A000", "policy that hides the tracked table r"):
            rewritten(module_db, "TABLE sure")
