"""SQLAlchemy against a live server."""

import asyncio
import copy
import pickle
from decimal import Decimal

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sqlalchemy import select
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, aliased, mapped_column

from provsql_py.integrations import Event, ProvsqlWarning, RandomVariable
from provsql_py.integrations.sqlalchemy import (
    EventType,
    RandomVariableArray,
    RandomVariableType,
    func,
)

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


class Base(DeclarativeBase):
    metadata = sa.MetaData(schema="public")


class Reading(Base):
    __tablename__ = "reading"
    id: Mapped[int] = mapped_column(primary_key=True)
    site: Mapped[str] = mapped_column(default="a")
    datum: Mapped[float | None]
    value: Mapped[RandomVariable | None] = mapped_column(RandomVariableType, index=True)
    alarm: Mapped[Event | None] = mapped_column(EventType)
    shares: Mapped[list | None] = mapped_column(RandomVariableArray)


@pytest.fixture(scope="module")
def engine(module_db, make_engine):
    engine = make_engine(module_db.dsn, poolclass=sa.StaticPool, options="-c search_path=")
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def session(engine):
    with Session(engine) as session:
        yield session


@pytest.fixture
def reading(session):
    session.add(reading := Reading(value=func.normal(2.5, 0.5), datum=3))
    session.flush()
    return reading


def test_comparisons_are_events(session, reading):
    x, law = Reading.value, stats.norm(2.5, 0.5)
    for event, truth in [
        (x > 2, law.sf(2)),
        (2 >= x, law.cdf(2)),  # noqa: SIM300
        (x < Reading.datum, law.cdf(3)),
        ((x > 2) & (x < 3), law.cdf(3) - law.cdf(2)),
        (x.between(2, 3), law.cdf(3) - law.cdf(2)),
        (~((x < 2) | (x > 3)), law.cdf(3) - law.cdf(2)),
        ((x > 3).given(x > 2), law.sf(3) / law.sf(2)),
        (x**3 > 8, law.sf(2)),
        (2**x > 4, law.sf(2)),
        (x == 2, 0),
        (x != 2, 1),
    ]:
        assert isinstance(session.scalar(select(event)), Event)
        assert session.scalar(select(func.probability(event))) == pytest.approx(truth)


STEPS = [
    lambda x, c: x + c,
    lambda x, c: c - x,
    lambda x, c: c * x,
    lambda x, c: x / c,
    lambda x, c: -x,
    lambda x, c: x - (x - c) * c,
]


@settings(max_examples=25)
@given(steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 5)), max_size=4))
def test_precedence_is_pythons(session, steps):
    expression, truth = func.normal(2.5, 1, "x"), 2.5
    for step, constant in steps:
        expression, truth = step(expression, constant), step(truth, constant)
    assert session.scalar(select(func.expected(expression))) == pytest.approx(truth)


@pytest.mark.parametrize("number", [2, 2**70, Decimal(2), np.float32(2), np.int64(2), "2"])
def test_numbers(session, reading, number):
    query = select(
        func.expected(func.normal(number, sigma=1)), func.expected(Reading.value * number)
    )
    assert session.execute(query).one() == pytest.approx((float(number), 2.5 * float(number)))


def test_lists_json_and_keywords(session, reading):
    def ask(expression):
        return session.scalar(select(expression))

    mu = func.normal(0, 1, name="mu")
    for data in ([1, 2.0, None], np.array([1, 2]), (Decimal(1), 2)):
        evidence = func.observe_all(func.normal(mu, 1), data)
        assert ask(func.expected(mu, ev=evidence)) == pytest.approx(1)
    assert ask(func.expected(mu, func.observe_all(func.normal(mu, 1), []))) == 0
    assert ask(func.expected(func.dot([Reading.value, 0.5], [2, Reading.datum]))) == 6.5
    assert ask(func.expected(func.dot([reading.value, 0.5], [2, 3]))) == 6.5
    assert ask(func.expected(func.exponential(lambda_=4))) == 0.25
    assert ask(func.expected(func.greatest(1, 2.5))) == 2.5
    assert ask(func.expected(None)) is None
    model = func.discrete_model_from_bif(
        "network n {} variable a { type discrete [2] {x, y}; } probability (a) { table 0.25, 0.75; }"
    )
    rows = session.scalars(select(func.discrete_marginals(ask(model), {}, ["a"]))).all()
    assert rows == [("a", "x", pytest.approx(0.25)), ("a", "y", pytest.approx(0.75))]


def test_a_posterior_for_each_group(session):
    rows = [{"site": site, "datum": datum} for site, datum in zip("aabb", [1, 2, 6, None])]  # noqa: B905
    session.execute(sa.insert(Reading), rows)
    mu = func.normal(0, 1, name="mu")
    evidence = func.and_agg(func.observe(func.normal(mu, 1), Reading.datum))
    query = select(func.expected(mu, evidence)).group_by(Reading.site).order_by(Reading.site)
    assert session.scalars(query).all() == pytest.approx([1, 3])
    running = select(func.expected(mu, evidence.over(order_by=Reading.id)))
    assert session.scalars(running).all() == pytest.approx([1 / 2, 1, 9 / 4, 9 / 4])
    only_b = evidence.filter(Reading.site == "b")
    assert session.scalar(select(func.expected(mu.given(only_b)))) == pytest.approx(3)
    table = func.summary(select(evidence)).table_valued()
    assert session.execute(select(table.c.name, table.c.sd)).one() == ("mu", pytest.approx(0.5))
    assert session.scalar(select(func.summary(evidence))).mean == pytest.approx(9 / 4)


def test_rows_arrays_and_fits(session):
    mu = func.normal(0, 1, name="mu")
    assert session.scalar(select(func.support(mu))) == (-np.inf, np.inf)
    chances = func.probability_best([mu, func.normal(0, 2)])
    assert session.scalar(select(chances)) == pytest.approx([0.5, 0.5])
    evidence = func.observe(func.normal(mu, 1), 2)
    only_mu = func.proposal_only(["mu"], session.scalar(select(func.proposal_prior())))
    fitted = func.fit(evidence, "importance", only_mu, samples=np.int64(20_000))
    row = session.scalar(select(func.summary(fitted)))
    assert row.mean == pytest.approx(1, abs=4 * row.mcse)
    assert row.mcse > 0


def test_writing(session, reading):
    x = reading.value
    session.add_all([Reading(value=x, alarm=True), Reading(value=2.5), Reading(value=None)])
    session.add(shared := Reading(shares=func.dirichlet([1, 3])))
    session.flush()
    session.execute(sa.insert(Reading), [{"value": 7, "shares": [x, 1]}, {"value": x}])
    stored = session.scalars(select(Reading.value).order_by(Reading.id)).all()
    assert stored == [x, x, RandomVariable("2.5"), None, None, RandomVariable("7"), x]
    assert session.scalar(select(func.expected(shared.shares[1]))) == pytest.approx(0.75)
    seventh = select(Reading.shares, Reading.shares[1] + 1).where(Reading.value.same_as(7))
    shares, first = session.execute(seventh).one()
    assert (shares, type(first)) == ([x, RandomVariable("1")], RandomVariable)
    session.execute(sa.update(Reading).values(value=Reading.value * 2))
    assert session.scalar(select(func.expected(reading.value))) == 5


def test_change_tracking_is_by_identity(session, reading):
    reading.value = copy.deepcopy(reading.value)
    assert not session.is_modified(reading)
    reading.value = session.scalar(select(func.normal(2.5, 0.5)))
    assert session.is_modified(reading)
    session.flush()
    assert session.merge(pickle.loads(pickle.dumps(reading))) is reading


def test_finding_rows_by_identity(session, reading):
    x, other = reading.value, aliased(Reading)
    session.add_all([Reading(value=x, alarm=True), Reading(value=1, alarm=False), Reading()])

    def count(condition):
        return session.scalar(select(sa.func.count(Reading.id)).where(condition))

    assert count(Reading.value.same_as(x)) == 2
    assert count(~Reading.value.same_as(x)) == 1
    assert count(Reading.value.in_([x, 1])) == 3
    assert count(Reading.value.not_in([x])) == 1
    assert count(Reading.value.in_([])) == 0
    assert count(Reading.value.in_(sa.bindparam("wanted", [x], expanding=True))) == 2
    assert count(Reading.value.in_(select(other.value).where(other.alarm == Event.of(False)))) == 1
    assert count(Reading.value.is_distinct_from(x)) == 2
    assert count(Reading.value == None) == 1  # noqa: E711
    assert count(func.probability(Reading.value > 2) > 0.8) == 2
    assert len(session.scalars(select(Reading.value).distinct().order_by(Reading.value)).all()) == 3
    assert len(session.scalars(select(Reading).distinct()).all()) == 4
    with pytest.raises(sa.exc.DBAPIError, match="rewrite"):
        count(Reading.value > 2)


def test_columns_can_still_be_looked_up_in_lists():
    columns = list(Reading.__table__.c)
    assert [columns.index(column) for column in columns] == list(range(len(columns)))
    for column in (Reading.value, Reading.alarm):
        assert column.expression in set(columns)
    with pytest.raises(TypeError, match="truth"):
        _ = 0 < Reading.value < 1


def test_an_unnamed_variable_used_twice_is_refused(session):
    x = func.normal(0, 1)
    for again in (x, x.label("x"), func.dot([x, 1], [1, 1]), func.exp(x=x), func.sum(x).over()):
        with pytest.raises(ValueError, match="name="):
            _ = (x > 0) & (again < 1)
    assert session.scalar(select(func.variance(x - func.normal(0, 1)))) == pytest.approx(2)
    once = select(x.label("x")).cte()
    assert session.scalar(select(func.variance(once.c.x - once.c.x))) == 0


def test_the_servers_warning_is_not_lost(session):
    with pytest.warns(ProvsqlWarning, match="prior"):
        session.scalar(select(func.expected(func.normal(0, 1), func.observe(func.normal(0, 1), 1))))


def test_statements_are_cached_without_their_values(session):
    hits = []
    for mean in (1.5, 2.5, 3.5):
        x = session.scalar(select(func.normal(mean, 1)))
        query = select(func.expected(func.dot([x], [mean]) + x, func.gate_one()))
        result = session.connection().execute(query)
        hits.append(result.context.cache_hit is result.context.dialect.CACHE_HIT)
        assert result.scalar() == mean * mean + mean
    assert hits == [False, True, True]


def test_literal_sql(session, reading):
    query = select(func.expected(func.dot([reading.value], [2]) + func.normal(1, 1, "it's")))
    query = query.where(Reading.value.same_as(reading.value))
    text = query.compile(session.bind, compile_kwargs={"literal_binds": True})
    assert session.connection().exec_driver_sql(str(text), {}).scalar() == 6


@pytest.mark.parametrize("path", ["", "public,provsql"])
def test_reflection(engine, module_db, make_engine, path):
    other = make_engine(module_db.dsn, options=f"-c search_path={path}")
    table = sa.Table("reading", sa.MetaData(), schema="public", autoload_with=other)
    kinds = [type(table.c[name].type) for name in ("value", "alarm", "shares")]
    assert kinds == [RandomVariableType, EventType, RandomVariableArray]


def test_reflection_leaves_an_enum_named_event_alone(session):
    for statement in (
        "SET LOCAL search_path = public",
        "CREATE TYPE event AS ENUM ('click', 'view')",
        "CREATE TABLE log (kind event)",
    ):
        session.execute(sa.text(statement))
    table = sa.Table("log", sa.MetaData(), autoload_with=session.connection())
    assert table.c.kind.type.enums == ["click", "view"]


def test_an_array_that_the_driver_cannot_parse_is_an_error(session):
    with pytest.raises(TypeError, match="RandomVariableArray"):
        plain = postgresql.ARRAY(RandomVariableType)
        session.scalar(select(sa.type_coerce(func.dirichlet([1, 1]), plain)))


def test_asyncio(module_db, make_engine):
    async def ask():
        async with make_engine(module_db.dsn, create_async_engine).connect() as connection:
            x = await connection.scalar(select(func.normal(1, 2)))
            return await connection.scalar(select(func.variance(x)))

    assert asyncio.run(ask()) == 4
