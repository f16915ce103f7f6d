"""Writers lose nothing and do not deadlock, and roles keep their rows and fits to themselves."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import psycopg
import pytest
from stored_answers import ROWS, TABLES, checked_answers

WRITERS, SHARED = 16, 3
LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
PLATE = """(SELECT observe_all(normal(normal(0, 1, 'm'), 1), array_fill({}::float8, '{{999}}')))"""


@pytest.fixture(scope="module")
def writers(module_db):
    connections = [type(module_db).open(module_db.dsn) for _ in range(WRITERS)]
    module_db.execute(
        """CREATE TABLE kept (mean float8, token uuid);
           CREATE TABLE items (id integer, kind integer); SELECT add_provenance('items')"""
    )
    yield connections
    for connection in connections:
        connection.close()


def together(writers, level, statements, beside=lambda: None):
    """Runs each writer's statements in one transaction, and returns the numbers of retries."""
    start = Barrier(len(writers), timeout=60)

    def write(place):
        writer = writers[place]
        for attempt in range(100):
            writer.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
            if not attempt:
                start.wait()
            try:
                for statement in statements(place):
                    writer.execute(statement)
                writer.execute("COMMIT")
                return attempt
            except psycopg.errors.SerializationFailure:
                continue
            finally:
                writer.rollback()
        raise AssertionError("a writer never got through")

    with ThreadPoolExecutor(len(writers)) as pool:
        running = [pool.submit(write, place) for place in range(len(writers))]
        while not all(each.done() for each in running):
            beside()
            time.sleep(0.05)
        return [each.result() for each in running]


def shared_order(place):
    return range(SHARED)[:: -1 if place % 2 else 1]


@pytest.mark.parametrize("cleaning", [False, True])
@pytest.mark.parametrize("level", LEVELS)
def test_sixteen_writers_of_gates(module_db, writers, level, cleaning):
    def statements(place):
        for mean in [*shared_order(place), 100 + place]:
            yield f"INSERT INTO kept SELECT {mean}, normal({mean}, 1, 'x')"
            yield f"INSERT INTO kept SELECT {mean}, normal(0, 1, 'm') * 1000 / 999 | {PLATE.format(mean)}"

    module_db.execute("TRUNCATE kept")  # the last test's gates stay, for cleanup to find
    cleanup = "SELECT circuit_cleanup('0')"
    retries = together(writers, level, statements, lambda: cleaning and module_db.execute(cleanup))
    assert level == "SERIALIZABLE" or not any(retries)
    for _ in range(2):
        rows = module_db.rows("SELECT mean, expected(token) FROM kept")
        assert len(rows) == 2 * WRITERS * (SHARED + 1)
        assert [found for _, found in rows] == pytest.approx([mean for mean, _ in rows])
        module_db.execute("SELECT circuit_cleanup('0')")
    assert module_db.one("SELECT count(*) - count(DISTINCT token) FROM provsql.gate") == 0


@pytest.mark.parametrize("level", LEVELS)
def test_sixteen_writers_of_probabilities(module_db, writers, level):
    def statements(place):
        for row in shared_order(place):
            yield f"SELECT set_prob(provsql, id / 1000.0) FROM items WHERE id = {row + 1}"
        yield f"""WITH own AS (INSERT INTO items VALUES (100 + {place}) RETURNING *)
                  SELECT set_prob(provsql, id / 1000.0) FROM own"""

    module_db.execute(f"TRUNCATE items; INSERT INTO items SELECT generate_series(1, {SHARED})")
    together(writers, level, statements, lambda: module_db.execute("SELECT circuit_cleanup('0')"))
    right = module_db.one("SELECT count(*) FROM items WHERE get_prob(provsql) = id / 1000.0")
    assert right == SHARED + WRITERS


@pytest.mark.parametrize("level", LEVELS)
def test_of_rival_probabilities_exactly_one_is_kept(module_db, writers, level):
    coin = module_db.one("SELECT gen_random_uuid()")
    module_db.execute("TRUNCATE kept")

    def statements(place):
        yield f"""DO $$ BEGIN
                    PERFORM set_prob('{coin}', {place} / 16.0);
                    INSERT INTO kept VALUES ({place} / 16.0);
                  EXCEPTION WHEN object_not_in_prerequisite_state THEN END $$"""

    together(writers, level, statements)
    assert module_db.rows("SELECT mean FROM kept") == module_db.rows("SELECT get_prob(%s)", [coin])


@pytest.mark.parametrize("level", LEVELS)
def test_rows_of_one_key_from_sixteen_writers_exclude_each_other(module_db, writers, level):
    module_db.execute(
        """DROP TABLE IF EXISTS choices; CREATE TABLE choices (key integer);
           SELECT repair_key('choices', 'key')"""
    )
    insert = """WITH own AS (INSERT INTO choices VALUES (1) RETURNING provsql)
                SELECT set_prob(provsql, 0.05) FROM own"""
    together(writers, level, lambda _: [insert])
    assert module_db.one("SELECT probability(or_agg(provsql)) FROM choices") == pytest.approx(0.8)


def test_cleanup_gives_way_to_a_writer_that_has_locked_a_table(module_db, writers):
    writer, watcher = writers[:2]
    waiting = "SELECT wait_event_type IN ('Lock', 'Timeout') FROM pg_stat_activity WHERE pid = %s"
    with ThreadPoolExecutor() as pool:
        with writer.transaction():
            writer.execute("TRUNCATE kept")
            cleanup = pool.submit(module_db.execute, "SELECT circuit_cleanup('0')")
            while not watcher.one(waiting, [module_db.info.backend_pid]) and not cleanup.done():
                time.sleep(0.01)
            writer.execute("INSERT INTO kept SELECT 7, normal(7, 1)")
        cleanup.result()
    assert module_db.one("SELECT expected(token) FROM kept") == 7


def test_the_rows_of_a_failed_aggregate_cannot_be_had_by_guessing_its_state(module_db):
    with module_db.transaction(force_rollback=True):
        with module_db.raises("22012"), module_db.transaction():
            module_db.one("SELECT sum(normal(1 / (3 - i), 1)) FROM generate_series(1, 3) i")
        own = module_db.one("SELECT provsql._fold(NULL, normal(0, 1))::bytea")
        previous = (int.from_bytes(own[:8], "little") - 1).to_bytes(8, "little") + own[8:]
        with module_db.raises("55000", "running aggregate"), module_db.transaction():
            module_db.one("SELECT provsql._finish_sum(%s::provsql._checked_bytes)", [previous])
        assert module_db.one("SELECT provsql._finish_sum(%s::provsql._checked_bytes)", [own])


def test_a_role_cannot_read_or_set_what_another_has_stored(db):
    owner, other = (f"role_{secrets.token_hex(4)}" for _ in range(2))
    db.execute(f"BEGIN; CREATE ROLE {owner}; CREATE ROLE {other}")  # never committed
    db.execute(f"GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}; {TABLES}; {ROWS}")
    answers = checked_answers(db)
    db.execute("INSERT INTO sightings VALUES (9, 'shore')")
    unset, coin = db.row("SELECT provsql, token('coin') FROM sightings WHERE id = 9")
    db.execute(f"SET ROLE {other}")
    for query in (
        *answers,
        "TABLE provsql.input",
        "TABLE provsql.tracked_table",
        f"SELECT set_prob('{unset}', 0.5)",
        f"SELECT set_prob('{coin}', 0.25)",
        f"SELECT replace_input('{unset}', 0.5)",
        f"SELECT provsql._exclude('sightings', '{{{unset}}}', '{{1}}', true)",
    ):
        with db.raises("42501", "permission denied|not yours"), db.transaction():
            db.one(query)
    assert db.one("SELECT count(*) FROM summary(NULL)") == 0
    assert db.one("SELECT quantile(cauchy(0, 1, 'c'), 0.75)") == pytest.approx(1)
    assert db.one("SELECT expected(gamma(2, 1, 'rate[Oslo]'))") == 2
    db.execute(f"SET ROLE {owner}; SAVEPOINT before; SELECT set_prob('{unset}', 0.5)")
    assert db.one("SELECT probability(%s)", [unset]) == pytest.approx(0.5)
    db.execute(f"ROLLBACK TO before; SELECT set_prob('{unset}', 0.125)")
    assert db.one("SELECT probability(%s)", [unset]) == pytest.approx(0.125)
    db.rollback()
