"""Rewriting: what survives the trip, what is refused, and rows mixed with random variables."""

import math

import psycopg
import pytest
from pytest import approx
from scipy import stats

SETUP = """
CREATE TABLE person (id int PRIMARY KEY, name text, city text, age int, p float8);
INSERT INTO person VALUES
  (1, 'Ann', 'Oslo', 30, 0.5), (2, 'Bob', 'Oslo', 40, 0.2), (3, 'Cy', 'Rome', NULL, 0.9);
CREATE TABLE edge (a int, b int, cost float8);
INSERT INTO edge VALUES (1, 2, 1), (2, 3, 2), (1, 3, 5), (3, 1, 1);
CREATE TABLE readings (id int, reading random_variable);
INSERT INTO readings VALUES (1, normal(2.5, 0.5)), (2, uniform(1, 3)), (3, NULL), (4, 1);
CREATE TABLE sensors AS TABLE readings;
CREATE SCHEMA "Odd Place";
CREATE TABLE "Odd Place"."My ""T"" able" ("Select" int, tags text[], doc jsonb, day date);
INSERT INTO "Odd Place"."My ""T"" able" VALUES (7, '{x,y}', '{"k": [1, 2]}', '2020-02-29');
SELECT add_provenance(name::regclass)
FROM unnest(ARRAY['person', 'edge', 'sensors', '"Odd Place"."My ""T"" able"']) name;
SELECT set_prob(provsql, p) FROM person;
SELECT set_prob(provsql, 0.5) FROM edge;
SELECT set_prob(provsql, 0.5) FROM sensors;
CREATE VIEW hiding AS SELECT name FROM person;
CREATE VIEW showing AS SELECT person.* FROM person JOIN edge ON id = a;
CREATE FUNCTION people() RETURNS SETOF person LANGUAGE sql AS 'TABLE person';
SELECT create_provenance_mapping('names', 'person', 'name'),
       create_provenance_mapping('chances', 'person', 'p'),
       create_provenance_mapping('costs', 'edge', 'cost');
SET provsql.rv_mc_samples = 0;
"""
ODD = '"Odd Place"."My ""T"" able"'
REACH = """WITH RECURSIVE reach (n) AS (SELECT 1 UNION SELECT b FROM reach JOIN edge ON a = n)
           SELECT {} FROM reach WHERE n = 3"""
ABOVE_TWO = stats.norm.sf(2, 2.5, 0.5)


@pytest.fixture(scope="module")
def ask(module_db):
    module_db.execute(SETUP)
    return lambda sql: module_db.rows(module_db.one("SELECT provsql.rewrite(%s)", (sql,)))


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT \"Select\", tags[1:2], doc #>> '{{k,0}}', doc ? 'k', tags @> '{{x}}' FROM {ODD};",
        f'SELECT {ODD}."Select" ^ 2, |/ 16.0, @ -3, 5 # 1, 1 << 2, -"Select"<-1 FROM ONLY {ODD}',
        f"SELECT extract(year FROM day), day + interval '1' day, date_part('dow', day) d FROM {ODD}",
        f"SELECT day::timestamp with time zone AT TIME ZONE 'UTC', 1::double precision FROM {ODD} t",
        f"SELECT x, n FROM {ODD}, unnest(tags) WITH ORDINALITY AS u (x, n) ORDER BY n USING >",
        f"SELECT k FROM {ODD} CROSS JOIN LATERAL jsonb_to_record(doc) AS (k int[])",
        "SELECT $a$ FROM ( $a$, E'it\\'s', U&'d\\0061t', 'a'\n'b', .5e1, B'10' /* , ( */ FROM person -- )",
        "SELECT position('n' IN name), substring(name FROM 1 FOR 2), trim(BOTH 'A' FROM name), "
        "left(name, 1), name COLLATE \"C\" < 'B', name SIMILAR TO 'A%', age IS DISTINCT FROM 30 FROM person",
        "SELECT id AS from, 1 AS end, p.name label, CASE id WHEN 1 THEN 'x' END, CAST(id AS text), "
        "ARRAY[id, 2], id = ANY ('{1}'), (id, 1) IN ((1, 1)), nullif(id, 1), coalesce(age, 0), "
        "id BETWEEN SYMMETRIC 2 AND 1, make_interval(days => id) FROM person p ORDER BY 1 DESC NULLS LAST",
        "SELECT id, name FROM person GROUP BY id ORDER BY id OFFSET 1 FETCH FIRST 1 ROW ONLY",
        "SELECT DISTINCT lower(city) AS c, 'x', NULL FROM person ORDER BY lower(city)",
        "SELECT j.id, j.b FROM (person JOIN edge ON left(name, 1) = 'A' AND a = id) AS j ORDER BY 1, 2",
        "SELECT x.id FROM person x JOIN person y JOIN edge ON a = y.id ON x.id = b ORDER BY 1",
        "SELECT i FROM person AS q (i) TABLESAMPLE SYSTEM (100) WHERE i IN (VALUES (1), (2)) FOR SHARE",
        "WITH person AS MATERIALIZED (SELECT id FROM person) (SELECT id FROM person ORDER BY id) LIMIT 2",
        "SELECT NULL UNION SELECT id FROM person INTERSECT SELECT 1 ORDER BY 1",
        "SELECT id, n FROM person, (SELECT n, rank() OVER (ORDER BY n ROWS BETWEEN 1 PRECEDING AND "
        "CURRENT ROW) FROM generate_series(1, 5) n LIMIT 2) s ORDER BY 1, 2",
        "SELECT id % 2, variance(id), string_agg(DISTINCT id::text, ',' ORDER BY id::text), grouping(id % 2), "
        "percentile_disc(0.5) WITHIN GROUP (ORDER BY id) FILTER (WHERE id > 1 AND true) "
        "FROM readings GROUP BY ROLLUP (id % 2) HAVING count(*) > 1 ORDER BY 1",
        "WITH RECURSIVE t (n) AS (VALUES (1) UNION ALL SELECT n % 2 + 1 FROM t) CYCLE n SET seen USING path "
        "SELECT DISTINCT ON (n) n, seen FROM t ORDER BY n, seen",
    ],
)
def test_postgresql_syntax_keeps_its_meaning(module_db, ask, sql):
    original = module_db.execute(sql)
    names = [column.name for column in original.description]
    ours = module_db.execute(module_db.one("SELECT rewrite(%s)", (sql,)))
    assert [column.name for column in ours.description] in (names, [*names, "provsql"])
    assert [row[: len(names)] for row in ours] == original.fetchall()


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("SELECT rank() OVER (ORDER BY id) FROM person", "window function rank"),
        ("SELECT * FROM (SELECT id FROM person LIMIT 1) s", "LIMIT"),
        ("SELECT and_agg(observe(normal(0, 1), age)) FROM person", "observing"),
        ("SELECT observe(normal(0, 1), age) FROM person", "observing"),
        ("SELECT evidence(observe_all(normal(0, 1), array_agg(age))) FROM person", "observing"),
        ("SELECT * FROM hiding", "hiding.*hides the tracked table person"),
        ("SELECT 1 WHERE EXISTS (TABLE showing)", "showing.*hides"),
        ("SELECT * FROM people()", "function people"),
        ("SELECT (SELECT name FROM person WHERE id = 1)", "scalar"),
        ("SELECT ARRAY(SELECT name FROM person)", "ARRAY"),
        ("SELECT string_agg(name, ',') FROM person", "aggregate string_agg"),
        ("SELECT variance(age) FROM person", "aggregate variance"),
        ("SELECT max(name) FROM person", "not a number"),
        ("SELECT sum(age) / count(*) FROM person", "integer division"),
        ("SELECT city FROM person GROUP BY ROLLUP (city)", "ROLLUP"),
        ("SELECT DISTINCT ON (city) name FROM person", "DISTINCT ON"),
        ("SELECT city, count(*) FROM person GROUP BY city ORDER BY 2", "ORDER BY on an uncertain"),
        ("SELECT n FROM (SELECT count(*) n FROM person GROUP BY city) s GROUP BY n", "GROUP BY on"),
        ("SELECT count(*) FROM person UNION SELECT count(*) FROM edge", "UNION on an uncertain"),
        ("SELECT CASE WHEN reading > 2 THEN 'high' END FROM readings", "not numbers"),
        ("SELECT provenance() FROM person UNION SELECT provenance() FROM edge", "side of UNION"),
        ("DELETE FROM person", "DELETE"),
        ("WITH gone AS (DELETE FROM person RETURNING id) TABLE gone", "DELETE"),
        ("SELECT id INTO copied FROM person", "INTO"),
        ("SELECT 1; DROP TABLE person", "more than one statement"),
    ],
)
def test_what_cannot_be_tracked_is_refused_by_name(module_db, ask, sql, named):
    with module_db.raises("0A000", named):
        ask(sql)


@pytest.mark.parametrize(
    "sql",
    ["", "SELECT (", "SELECT 'a", "SELECT 1,", "SELECT FROM", "WITH", "SELECT CASE END", "SELECT 1 FROM a JOIN",
     "SELECT 1 FROM person WHERE NOT", "SELECT 1 UNION", "SELECT 1 FROM person.", "SELECT count() FROM person",
     "SELECT 1 FROM person GROUP BY 9", "SELECT 1 FROM ()", "SELECT 1 FROM person WHERE id IN ()"],
)  # fmt: skip
def test_broken_sql_is_a_syntax_error(module_db, ask, sql):
    with module_db.raises("42601"):
        ask(sql)


def test_provenance_outside_a_rewritten_query_names_rewrite(module_db, ask):
    with module_db.raises("0A000", "rewrite"):
        module_db.execute("SELECT provenance() FROM person")


def test_rows_end_in_their_event_unless_the_select_list_accounts_for_it(module_db, ask):
    (row,) = ask("SELECT * FROM person NATURAL JOIN (SELECT 2 AS id) s")
    assert row[:-1] == (2, "Bob", "Oslo", 40, 0.2)
    assert module_db.one("SELECT probability(%s::event)", row[-1:]) == approx(0.2)
    listing = "SELECT {} FROM query('SELECT DISTINCT city FROM person ORDER BY 1') t (city text{})"
    for kind in ("event", "uuid"):
        assert module_db.one(listing.format("probability(e)", f", e {kind}")) == approx(0.6)
    module_db.notices.clear()
    assert module_db.one(listing.format("city", "")) == "Oslo"
    assert "only possible" in module_db.notices[0]


def test_answers_can_be_filtered_and_ranked_by_probability(ask):
    assert ask(
        "SELECT city, probability(provenance()) FROM person WHERE probability(provenance()) > 0.3 "
        "GROUP BY city ORDER BY probability(provenance()) LIMIT 1"
    ) == [("Oslo", approx(0.5))]
    assert ask("SELECT sum(probability(provenance())) FROM person") == [(approx(1.6),)]


def test_parameters_survive(module_db, ask):
    sql = "SELECT $2 + $2, probability(provenance()) FROM person WHERE city = $1 GROUP BY city"
    rewritten = module_db.one("SELECT rewrite(%s, '{unknown,int2}')", (sql,))
    assert psycopg.RawCursor(module_db).execute(rewritten, ("Oslo", 2)).fetchall() == [
        (4, approx(0.6))
    ]


def test_rewriting_needs_neither_writes_nor_the_search_path(module_db, ask):
    sql = """SELECT provsql.probability(provenance()) FROM (SELECT DISTINCT city FROM person, generate_series(1, 99)) c
             LEFT JOIN edge ON city = 'Rome' AND a = 3 WHERE b IS NULL ORDER BY city"""
    with module_db.transaction():
        module_db.execute("SET TRANSACTION READ ONLY; SET LOCAL search_path = public")
        assert ask(sql) == [(approx(0.6),), (approx(0.45),)]


def test_views_and_tables_are_tracked_in_turn(module_db, ask):
    for maker in ("create_view", "create_table"):
        with module_db.transaction(force_rollback=True):
            sql = (
                "SELECT city, max(age) AS oldest, provenance() AS provsql FROM person GROUP BY city"
            )
            module_db.execute(f"SELECT {maker}('\"Odd Place\".Cities', %s)", (sql,))
            joined = """SELECT name, probability(provenance()) FROM "Odd Place".cities JOIN person USING (city)
                        WHERE NOT oldest > 35 AND id <> 2"""
            assert ask(joined) == [("Ann", approx(0.5 * 0.8))]
            either = 'SELECT DISTINCT probability(provenance()) FROM "Odd Place".cities'
            assert ask(either) == [(approx(1 - 0.4 * 0.1),)]


def test_aggregates_are_random_variables_with_exact_laws(ask):
    assert ask("""
        SELECT expected(count(*)), variance(count(*)), expected(sum(age)), expected(avg(age)),
               expected(max(age) - min(age)), quantile(sum(age), 0.95), probability(count(age) = 1),
               expected(sum(age)::float8 / count(*), count(*) > 0)
        FROM person WHERE city = 'Oslo'""") == [
        approx((0.7, 0.41, 23, (12 + 4 + 3.5) / 0.6, 1 / 0.6, 70, 0.5, (12 + 4 + 3.5) / 0.6))
    ]


def test_an_aggregate_of_aggregates_skips_those_that_are_null(ask):
    oldest = "(SELECT max(age) FROM person WHERE id = n)"
    assert ask(
        f"SELECT expected(sum({oldest})), expected(CAST(count({oldest}) AS float8)) "
        "FROM generate_series(1, 2) n"
    ) == [approx((0.5 * 30 + 0.2 * 40, 0.7))]


def test_the_mean_of_an_aggregate_that_is_always_null_is_null(module_db, ask):
    never = "FROM person p WHERE NOT EXISTS (SELECT FROM person q WHERE q.id = p.id)"
    assert ask(f"SELECT expected(max(age)), expected(count(*)) {never}") == [(None, 0)]
    with module_db.raises("22000", "impossible"):
        ask(f"SELECT expected(max(age), count(*) > 0) {never}")


def test_an_aggregate_can_be_the_evidence(ask):
    assert ask("SELECT expected(sum(age) | (count(*) = 1)) FROM person WHERE city = 'Oslo'") == [
        (approx((0.4 * 30 + 0.1 * 40) / 0.5),)
    ]


@pytest.mark.parametrize(
    ("condition", "first", "second"),
    [
        ("reading > 2", ABOVE_TWO, 0.5),
        ("NOT reading <= 2", ABOVE_TWO, 0.5),
        ("reading BETWEEN 2 AND 2.5", ABOVE_TWO - 0.5, 0.25),
        ("reading > 2 AND reading < 2.5", ABOVE_TWO - 0.5, 0.25),
        ("reading > 2.5 OR reading NOT BETWEEN 2 AND 9 AND id = 2", 0.5, 0.75),
        ("GREATEST(reading, 0, NULL) > 2", ABOVE_TWO, 0.5),
        ("CASE WHEN reading > 2 THEN 1 WHEN id = 9 THEN 2 END = 1", ABOVE_TWO, 0.5),
        ("reading > ALL (VALUES (1), (2))", ABOVE_TWO, 0.5),
    ],
)
def test_comparisons_of_random_variables_are_events(ask, condition, first, second):
    for table, exists in (("readings", 1), ("sensors", 0.5)):
        found = dict(ask(f"SELECT id, probability(provenance()) FROM {table} WHERE {condition}"))
        assert (found.pop(1), found.pop(2)) == approx((exists * first, exists * second))
        assert not any(found.values())


def test_random_variables_in_joins_groups_and_conditions(ask):
    none = (1 - ABOVE_TWO / 2) * 0.75
    assert ask("SELECT DISTINCT probability(provenance()) FROM sensors WHERE reading > 2") == [
        (approx(1 - none),)
    ]
    assert (
        ask("""SELECT s.id, probability(provenance()) FROM person p
                  LEFT JOIN sensors s ON s.id = p.id AND reading > 2 WHERE p.id = 2 ORDER BY 1""")
        == [
            (2, approx(0.2 * 0.25)),
            (None, approx(0.2 * 0.75)),
        ]
    )
    assert ask("""SELECT expected(sum(reading)), expected(count(*) FILTER (WHERE reading > 2)),
                         expected(avg(reading)) FROM sensors""") == [
        approx((5.5 / 2, ABOVE_TWO / 2 + 0.25, 5.5 / 3))
    ]
    assert ask("""SELECT probability(provsql | (provsql || (reading > 2))), expected(reading, provenance())
                  FROM sensors WHERE id = 2 AND reading > 2""") == [approx((0.5 / 0.75, 2.5))]


def test_a_row_is_updated_by_observations_that_depend_on_it(module_db, ask):
    with module_db.transaction():
        module_db.execute("SET LOCAL provsql.rv_mc_samples = 10000")
        evidence = "observe(normal(mixture(provenance(), 1, 0), 1), 1)"
        ((found,),) = ask(f"SELECT probability(provenance() | {evidence}) FROM person WHERE id = 2")
    assert found == approx(0.2 / (0.2 + 0.8 * math.exp(-0.5)), abs=0.02)


def test_a_fit_and_an_explanation_stay_tied_to_the_rows(module_db, ask):
    oslo = "(SELECT or_agg(provsql) FROM person WHERE city = 'Oslo')"
    assert module_db.row(
        f"SELECT probability(provsql, fit({oslo})), "
        f"(SELECT sum(value) FROM shapley_observe(mixture(provsql, 1, 0), {oslo})) "
        "FROM person WHERE id = 2"
    ) == approx((0.2 / 0.6, 0.2 / 0.6 - 0.2))


def test_diagnostics_name_the_method(ask):
    sql = """SELECT method, exact, exp(log_evidence)
             FROM (SELECT DISTINCT city FROM person) c, diagnostics(provenance()) WHERE city = 'Oslo'"""
    assert ask(sql)[0][:3] == ("read_once", True, approx(0.6))


def test_semirings(module_db, ask):
    module_db.execute(
        "CREATE TABLE flags AS SELECT id <> 1 AS value, provsql AS provenance FROM person"
    )
    calls = """sr_formula(provenance(), 'names'), sr_why(provenance(), 'names'), sr_counting(provenance(), 'costs'),
               sr_boolean(provenance(), 'flags'),
               sr_tropical(provenance(), 'chances'), sr_viterbi(provenance(), 'chances')"""
    pairs = "FROM person x JOIN person y ON x.id = 1 AND y.city = 'Oslo'"
    (row,) = ask(f"SELECT DISTINCT {calls} {pairs}")
    assert row == ("(Ann ⊗ Ann) ⊕ (Ann ⊗ Bob)", "{{Ann},{Ann,Bob}}", 2, False, approx(0.7), 0.25)
    difference = "SELECT city FROM person WHERE id = 2 EXCEPT SELECT city FROM person WHERE id = 1"
    assert ask(f"SELECT {calls} FROM ({difference}) d") == [
        ("Bob ⊖ Ann", "{{Bob}}", 0, True, 0.2, 0)
    ]


def test_reachability_on_a_cycle(module_db, ask):
    assert ask(REACH.format("probability(provenance()), sr_tropical(provenance(), 'costs')")) == [
        (approx(1 - 0.5 * 0.75), 3)
    ]
    with module_db.raises("0A000", "infinitely many"):
        ask(REACH.format("sr_counting(provenance(), 'costs')"))


def test_shapley_and_banzhaf_values(ask):
    """Of two alternatives, one that exists has all of the value alone, and half in company."""
    oslo = "(SELECT DISTINCT city FROM person WHERE city = 'Oslo') c"
    calls = "shapley(provenance(), provenance), banzhaf(provenance(), provenance)"
    assert ask(f"SELECT {calls} FROM {oslo}, names ORDER BY value") == [
        approx((0.5 * (0.8 + 0.2 / 2), 0.5)),
        approx((0.2 * (0.5 + 0.5 / 2), 0.2)),
        (0, 0),
    ]
    listed = ask(f"SELECT value FROM {oslo}, shapley_all_vars(provenance()) ORDER BY 1")
    assert [row[0] for row in listed] == approx([0.15, 0.45])
