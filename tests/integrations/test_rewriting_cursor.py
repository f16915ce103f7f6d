"""The cursors that rewrite queries over uncertain rows."""

import asyncio

import psycopg
import pytest
from psycopg.rows import dict_row

from provsql_py.integrations import Event
from provsql_py.integrations.psycopg import AsyncRewritingCursor, RewritingCursor, register

CHANCE = "provsql.probability(provsql.provenance())"
SEEN = f"SELECT bird, {CHANCE} FROM public.seen WHERE bird = %s AND p > %s GROUP BY bird"
OWL = [("owl", pytest.approx(1 - 0.5 * 0.4))]


@pytest.fixture(scope="module")
def connection(module_db):
    options = {"cursor_factory": RewritingCursor, "options": "-c search_path="}
    with psycopg.connect(module_db.dsn, autocommit=True, **options) as connection:
        register(connection)
        connection.execute("CREATE TABLE public.seen (bird text, p float8)")
        rows = [("owl", 0.5), ("owl", 0.6), ("it's 5% $1", 0.25)]
        connection.cursor().executemany("INSERT INTO public.seen VALUES (%s, %s)", rows)
        connection.execute("SELECT provsql.add_provenance('public.seen')")
        connection.execute("SELECT provsql.set_prob(provsql, p) FROM public.seen")
        yield connection


@pytest.mark.parametrize("options", [{}, {"prepare": True}, {"binary": True}])
def test_parameters(connection, options):
    assert connection.execute(SEEN, ["owl", 0], **options).fetchall() == OWL
    odd = connection.execute(SEEN, ["it's 5% $1", 0.1], **options).fetchall()
    assert odd == [("it's 5% $1", pytest.approx(0.25))]


@pytest.mark.parametrize("opening", ["", "-- insert\n", "/* a /* -- */ insert */ "])
def test_rows_end_in_their_event(connection, opening):
    query = opening + "(SELECT DISTINCT bird FROM public.seen WHERE bird LIKE %(b)s || '%%')"
    (row,) = connection.cursor(row_factory=dict_row).execute(query, {"b": "o"})
    assert isinstance(row["provsql"], Event)
    chance = connection.execute("SELECT provsql.probability(%s)", [row["provsql"]]).fetchone()
    assert chance == pytest.approx((0.8,))


def test_a_random_variable_as_a_parameter(connection):
    (x,) = connection.execute("SELECT provsql.uniform(0, 1)").fetchone()
    query = f"SELECT {CHANCE} FROM public.seen WHERE p = 0.5 AND %s OPERATOR(provsql.>) 0.75"
    assert connection.execute(query, [x]).fetchall() == [(pytest.approx(0.125),)]


def test_other_ways_to_run_a_query(connection):
    cursor = connection.cursor()
    assert list(cursor.stream(SEEN, ["owl", 0])) == OWL
    cursor.executemany(SEEN, iter([["owl", 0]]), returning=True)
    assert cursor.fetchall() == OWL
    with connection.pipeline():
        assert cursor.execute(SEEN, ["owl", 0]).fetchall() == OWL


def test_what_cannot_be_rewritten_is_an_error(connection):
    with pytest.raises(psycopg.NotSupportedError, match="LIMIT"):
        connection.execute("SELECT * FROM (SELECT bird FROM public.seen LIMIT 1) t")


def test_asyncio(connection, module_db):
    async def ask():
        async with await psycopg.AsyncConnection.connect(module_db.dsn) as other:
            cursor = AsyncRewritingCursor(other)
            streamed = [row async for row in cursor.stream(SEEN, ["owl", 0])]
            await cursor.executemany(SEEN, [["owl", 0]], returning=True)
            many = await cursor.fetchall()
            return streamed, many, await (await cursor.execute(SEEN, ["owl", 0])).fetchall()

    assert asyncio.run(ask()) == (OWL, OWL, OWL)
