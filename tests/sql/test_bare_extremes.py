"""SQL's own GREATEST and LEAST would pick one random variable, so they are refused wherever they are."""

import pytest

X, Y = "normal(0, 1, 'x')", "normal(5, 1, 'y')"
DEFINITIONS = f"""
CREATE TABLE pairs AS SELECT {X} AS x, {Y} AS y;
CREATE VIEW "Larger" AS SELECT greatest(x, y) AS z FROM pairs;
CREATE VIEW outer_view AS SELECT z FROM "Larger";
CREATE FUNCTION inlined(a random_variable, b random_variable) RETURNS random_variable
  LANGUAGE sql IMMUTABLE AS 'SELECT least(a, b)';
CREATE VIEW through_function AS SELECT inlined(x, y) FROM pairs;
CREATE FUNCTION parsed(a random_variable, b random_variable) RETURNS random_variable
  LANGUAGE sql IMMUTABLE RETURN greatest(a, b);
CREATE FUNCTION procedural(a random_variable, b random_variable) RETURNS random_variable
  LANGUAGE plpgsql AS 'BEGIN RETURN Greatest (a, b); END';
CREATE TABLE derived (x random_variable, y random_variable,
                      z random_variable GENERATED ALWAYS AS (greatest(x, y)) STORED);
CREATE TABLE indexed (x random_variable UNIQUE);
CREATE VIEW innocent AS SELECT normal(greatest(i, 2), 1) AS x FROM generate_series(1, 50) i;
"""


@pytest.fixture(scope="module")
def defined(module_db):
    module_db.execute(DEFINITIONS)
    module_db.execute("PREPARE kept AS SELECT greatest(x, y) FROM pairs")
    return module_db


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("SELECT greatest(x, y) FROM pairs", "this statement"),
        ("SELECT least(x > 0, y > 0) FROM pairs", "this statement"),
        ("SELECT greatest /* of two */ (x, y) FROM pairs", "this statement"),
        ("SELECT least -- of two\n(x, y) FROM pairs", "this statement"),
        ("TABLE outer_view", "Larger"),
        ("TABLE through_function", "function inlined"),
        ("SELECT parsed(x, y) FROM pairs", "function parsed"),
        ("SELECT procedural(x, y) FROM pairs", "function procedural"),
        ("INSERT INTO derived TABLE pairs", "a column of derived"),
        ("EXECUTE kept", "prepared statement kept"),
        ("DO $$ BEGIN EXECUTE 'TABLE outer' || '_view'; END $$", "Larger"),
    ],
)
def test_it_is_refused(defined, statement, place):
    for _ in range(2):
        with defined.raises("42804", rf"(?s){place}.*provsql\.greatest"):
            defined.execute(statement)


def test_an_index_is_written_beside_a_greatest_of_numbers(defined):
    defined.execute("INSERT INTO indexed TABLE innocent")
    assert defined.one("SELECT count(*) FROM indexed") == 50
