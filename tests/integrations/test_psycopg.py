"""psycopg 3 against a live server, with an empty search path."""

import asyncio
import uuid
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import psycopg
import pytest
from psycopg import sql
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from scipy import stats

from provsql_py.integrations import Event, ProvsqlWarning, RandomVariable
from provsql_py.integrations.psycopg import register, register_async

NUMBERS = [2, 2.0, Decimal("2.0"), Fraction(2), "2", np.float64(2), np.float32(2), np.int64(2)]
BINDINGS = [psycopg.Cursor, psycopg.ClientCursor]


@pytest.fixture(scope="module")
def connection(module_db):
    module_db.execute("SET search_path = ''")
    register(module_db)
    return module_db


@pytest.fixture(params=BINDINGS)
def one(request, connection):
    return lambda query, *values: request.param(connection).execute(query, values).fetchone()[0]


@pytest.fixture(scope="module")
def x(connection):
    return connection.one("SELECT provsql.normal(1, 2, 'µ''s {x}\\')")


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("slot", ["%s", "%t", "%b"])
def test_values_go_there_and_back(connection, x, binary, slot):
    event = connection.one("SELECT %s OPERATOR(provsql.>) 2", [x])
    assert (type(x), type(event)) == (RandomVariable, Event)
    values = (x, event, [x, None], [event])
    query = f"SELECT {', '.join([slot] * 4)}, NULL::provsql.event"
    assert connection.execute(query, values, binary=binary).fetchone() == (*values, None)


def test_a_value_keeps_its_type_in_any_binding(one, x):
    assert one("SELECT provsql.expected(%s OPERATOR(provsql.+) 1)", x) == 2
    assert one("SELECT provsql.expected(provsql.dot(%s, %s))", [x, x], [1, 2]) == 3


@pytest.mark.parametrize("number", NUMBERS, ids=repr)
def test_any_number_is_a_parameter(one, x, number):
    assert one("SELECT provsql.stddev(provsql.normal(0, %s))", number) == 2
    assert one("SELECT provsql.expected(%s OPERATOR(provsql.*) %s)", x, number) == 2
    assert one("SELECT provsql.expected(%s OPERATOR(provsql.-) %s)", number, x) == 1
    assert one("SELECT provsql.expected(%s, provsql.observe(%s, %s))", x, x, number) == 2
    above = one("SELECT provsql.probability(%s OPERATOR(provsql.>) %s)", x, number)
    assert above == pytest.approx(stats.norm.sf(2, 1, 2))


@pytest.mark.parametrize("number", [-3, 2**20, 2**40, 2**70, -(2**70), 1e-300, Decimal("1E+3")])
def test_numbers_of_any_size(one, number):
    assert one("SELECT provsql.expected(provsql.normal(%s, 1))", number) == float(number)
    assert one("SELECT provsql.expected(%s)", number) == float(number)


@pytest.mark.parametrize("count", [2, np.int64(2), np.int16(2), "2"], ids=repr)
def test_counts(one, x, count):
    assert one("SELECT provsql.moment(%s, %s)", x, count) == pytest.approx(5)
    assert one("SELECT count(*) FROM provsql.rv_sample(%s, %s)", x, count) == 2


@pytest.mark.parametrize(
    "data",
    [
        [1, 3],
        [1, None, 3.0],
        [Fraction(1), Decimal(3)],
        [Decimal(1), Decimal(3)],
        ["1", "3"],
        np.array([1, 3]),
    ],
    ids=repr,
)
def test_arrays_of_data(one, x, data):
    query = "SELECT provsql.expected(%s, provsql.observe_all(provsql.normal(%s, 1), %s))"
    assert one(query, x, x, data) == pytest.approx((1 / 4 + 4) / (1 / 4 + 2))


@pytest.mark.parametrize(
    "probabilities",
    [[0.25, 0.75], [Decimal("0.25"), Decimal("0.75")], list(np.float32([0.25, 0.75]))],
    ids=repr,
)
def test_arrays_of_probabilities(one, probabilities):
    query = "SELECT provsql.expected(provsql.categorical(%s, %s))"
    assert one(query, probabilities, [0, 4]) == pytest.approx(3)


@pytest.mark.parametrize("nothing", [[], np.array([])], ids=repr)
def test_no_data(one, x, nothing):
    assert one("SELECT provsql.observe_all(%s, %s)", x, nothing) == Event.of(True)


def test_none_and_booleans(one, x):
    assert one("SELECT provsql.expected(%s, %s)", x, None) == 1
    assert one("SELECT provsql.expected(%s)", None) is None
    assert one("SELECT provsql.observe(%s, %s)", x, None) is None
    assert one("SELECT provsql.normal(%s, 1)", None) is None
    p = one("SELECT provsql.beta(1, 1)")
    for datum in (True, np.True_):
        query = "SELECT provsql.expected(%s, provsql.observe(provsql.bernoulli(%s), %s))"
        assert one(query, p, p, datum) == pytest.approx(2 / 3)


def test_tokens_and_plain_text(one, x):
    event = one("SELECT provsql.observe(%s, 5)", x)
    tokens = one("SELECT %s::uuid", x), one("SELECT %s::uuid", event)
    assert isinstance(tokens[0], uuid.UUID)
    for pair in (tokens, map(str, tokens), (x.text, event.text)):
        assert one("SELECT provsql.expected(%s, %s)", *pair) == 5


def test_a_prepared_constructor_makes_a_new_variable_each_time(connection):
    query = "SELECT provsql.normal(%s, 1)"
    made = {connection.execute(query, [0], prepare=True).fetchone() for _ in range(12)}
    assert len(made) == 12


@pytest.mark.parametrize("binary", [False, True])
def test_rows_and_proposals(connection, x, binary):
    query = "SELECT provsql.support(%s), provsql.proposal_prior()"
    support, proposal = connection.execute(query, [x], binary=binary).fetchone()
    assert (support.lo, support.hi) == (-np.inf, np.inf)
    assert connection.one("SELECT provsql.proposal_is_prior(%s)", [proposal]) is True


def test_composed_sql(connection, x):
    assert connection.one(sql.SQL("SELECT provsql.variance({})").format(x)) == 4


@pytest.mark.parametrize("form", ["text", "binary"])
def test_copy(connection, x, form):
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        cursor.execute("CREATE TABLE public.t (x provsql.random_variable, e provsql.event)")
        with cursor.copy(f"COPY public.t FROM STDIN (FORMAT {form})") as copy:
            copy.set_types(["random_variable", "event"])
            for row in [(x, True), (2.5, None)]:
                copy.write_row(row)
        cursor.executemany("INSERT INTO public.t VALUES (%s, %s)", [(3, False), (x, None)])
        with cursor.copy(f"COPY public.t TO STDOUT (FORMAT {form})") as copy:
            copy.set_types(["random_variable", "event"])
            assert list(copy.rows()) == [
                (x, Event.of(True)),
                (RandomVariable("2.5"), None),
                (RandomVariable("3"), Event.of(False)),
                (x, None),
            ]


def test_a_pool_without_prepared_statements(connection, x):
    options = {"kwargs": {"prepare_threshold": None}, "min_size": 1, "open": False}
    with ConnectionPool(connection.dsn, configure=register, **options) as pool:
        for _ in range(2):
            with pool.connection() as borrowed:
                assert borrowed.execute("SELECT %s", [x]).fetchone() == (x,)
                borrowed.commit()
                borrowed.autocommit = True
                borrowed.execute("DISCARD ALL")


def test_an_asynchronous_pool(connection, x):
    async def ask():
        options = {"configure": register_async, "min_size": 1, "open": False}
        async with AsyncConnectionPool(connection.dsn, **options) as pool, pool.connection() as one:
            cursor = await one.execute("SELECT %s, provsql.expected(%b)", [x, x], binary=True)
            return await cursor.fetchone()

    assert asyncio.run(ask()) == (x, 1)


def test_registering_before_the_extension_exists(empty_dsn):
    with psycopg.connect(empty_dsn) as connection:
        with pytest.raises(psycopg.ProgrammingError, match="CREATE EXTENSION provsql_py"):
            register(connection)
        connection.execute("CREATE EXTENSION provsql_py CASCADE")
        register(connection)
        assert connection.execute("SELECT provsql.gate_one()").fetchone() == (Event.of(True),)


def test_another_client_encoding(connection, x):
    with psycopg.connect(connection.dsn, client_encoding="latin1") as latin:
        register(latin)
        assert latin.execute("SELECT %s, %b::text", [x, x]).fetchone() == (x, x.text)


def test_only_our_warnings_reach_python(connection, x):
    register(connection)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        connection.execute("DO $$ BEGIN RAISE WARNING 'not ours'; END $$")
        connection.execute(
            "SELECT provsql.expected(%s, provsql.observe(provsql.normal(0, 1), 1))", [x]
        )
    assert [warning.category for warning in caught] == [ProvsqlWarning]
    assert "the answer is the prior" in str(caught[0].message)
