"""Tokens and their probabilities: setting them, keeping them, and keeping them from others."""

import secrets
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

ANY_ROW = "SELECT probability(or_agg(provsql)) FROM facts"


@pytest.fixture
def facts(module_db):
    module_db.execute("""
        DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC;
        CREATE TABLE facts (id int, key text);
        INSERT INTO facts VALUES (1, 'a'), (2, 'a'), (3, 'a'), (4, NULL);
        SELECT add_provenance('facts')""")
    return module_db


def chances(db):
    return [p for (p,) in db.rows("SELECT get_prob(provsql) FROM facts ORDER BY id")]


def test_rows_are_certain_until_set_and_new_rows_get_tokens(facts):
    tokens = facts.rows("SELECT provsql FROM facts ORDER BY id")
    facts.execute("SELECT add_provenance('facts'); INSERT INTO facts VALUES (5, 'b')")
    assert facts.rows("SELECT provsql FROM facts WHERE id < 5 ORDER BY id") == tokens
    assert facts.one("SELECT count(DISTINCT provsql) FROM facts") == 5
    facts.execute("SELECT set_prob(provsql, id / 10.0) FROM facts WHERE id > 3")
    assert chances(facts) == [1, 1, 1, 0.4, 0.5]
    assert facts.row(
        "SELECT probability(provsql), get_gate_type(provsql), provsql::event::uuid = provsql "
        "FROM facts WHERE id = 4"
    ) == (approx(0.4), "input", True)
    facts.execute("SELECT remove_provenance('facts'), remove_provenance('facts')")
    assert facts.row("SELECT * FROM facts WHERE id = 1") == (1, "a")


def test_a_probability_is_written_once_and_replaced_by_a_new_token(facts):
    facts.execute("SELECT set_prob(provsql, 0.5), set_prob(provsql, 0.5) FROM facts")
    with facts.raises("55000", "already set.*\n.*replace_input"):
        facts.execute("SELECT set_prob(provsql, 0.6) FROM facts")
    old = facts.one("SELECT provsql FROM facts WHERE id = 1")
    facts.execute("UPDATE facts SET provsql = replace_input(provsql, 0.9) WHERE id = 1")
    assert chances(facts) == [0.9, 0.5, 0.5, 0.5]
    assert facts.one("SELECT get_prob(%s)", (old,)) == 0.5


@pytest.mark.parametrize("bad", ["-0.1", "1.1", "'NaN'::float8", "NULL"])
def test_a_probability_outside_the_unit_interval_is_refused(facts, bad):
    with facts.raises("22023", "from 0 to 1"):
        facts.execute(f"SELECT set_prob(provsql, {bad}) FROM facts")


def test_answers_follow_rollbacks(facts):
    mixed = "SELECT expected(mixture(provsql, normal(10, 1, 'x'), 0)) FROM facts WHERE id = 1"
    for chance in (0.5, 0.1):
        with facts.transaction(force_rollback=True):
            facts.execute("SELECT set_prob(provsql, %s) FROM facts", (chance,))
            assert facts.one(ANY_ROW) == approx(1 - (1 - chance) ** 4)
            assert facts.one(mixed) == approx(10 * chance)
        assert (facts.one(ANY_ROW), facts.one(mixed)) == (1, approx(10))


def test_shapley_values_follow_rollbacks(facts):
    both = """SELECT shapley((SELECT and_agg(provsql) FROM facts WHERE id < 3), provsql)
              FROM facts WHERE id = 1"""
    for chance in (0.5, 0.1):
        with facts.transaction(force_rollback=True):
            facts.execute("SELECT set_prob(provsql, %s) FROM facts", (chance,))
            assert facts.one(both) == approx(chance**2 / 2)
    facts.execute("SELECT set_prob(provsql, 0.1) FROM facts; SELECT repair_key('facts', 'key')")
    with facts.raises("0A000", "independent rows"):
        facts.execute(both)


def test_a_fresh_uuid_is_a_coin_only_once_it_is_declared(facts):
    coin = uuid.uuid4()
    for call in ("probability(%s)", "get_prob(%s)", "mixture(%s, 1, 2)", "replace_input(%s, 1)"):
        with facts.raises("42704", "names no"):
            facts.execute(f"SELECT {call}", (coin,))
    with facts.transaction(force_rollback=True):
        facts.execute("SELECT create_gate(%s, 'input')", (coin,))
        assert facts.one("SELECT probability(%s)", (coin,)) == 1
        facts.execute("SELECT set_prob(%s, 0.25)", (coin,))
        shared = "mixture(%(c)s, 1, 5) * mixture(%(c)s, 2, 0)"
        assert facts.one(f"SELECT expected({shared})", {"c": coin}) == approx(0.5)
        assert facts.one("SELECT get_prob(replace_input(%s, 0.3))", (coin,)) == 0.3
    with facts.raises("42704", "names no"):
        facts.execute("SELECT probability(%s)", (coin,))
    with facts.raises("22023", "computed gate"):
        facts.execute("SELECT set_prob((normal(0, 1) > 0)::uuid, 0.5)")


def test_rows_of_one_key_exclude_each_other_and_share_what_is_unset(facts):
    facts.execute("SELECT repair_key('facts', 'KEY')")
    assert chances(facts) == approx([1 / 3, 1 / 3, 1 / 3, 1])
    facts.execute("SELECT set_prob(provsql, 0.5) FROM facts WHERE id = 1")
    facts.execute("INSERT INTO facts VALUES (5, 'a'), (6, NULL), (7, 'b')")
    assert chances(facts) == approx([0.5, 1 / 6, 1 / 6, 0.5, 1 / 6, 0.5, 1])
    both = (
        "SELECT probability(and_agg(provsql)), probability(or_agg(provsql)) FROM facts WHERE id < 3"
    )
    assert facts.row(both) == (0, approx(2 / 3))
    with facts.raises("22023", "more than 1"):
        facts.execute("SELECT set_prob(provsql, 0.6) FROM facts WHERE id = 2")
    with facts.raises("0A000", "excludes others"):
        facts.execute("SELECT replace_input(provsql, 0.1) FROM facts WHERE id = 1")


def test_blocks_follow_updates_and_deletes(facts):
    facts.execute("SELECT repair_key('facts', 'key'); UPDATE facts SET key = NULL WHERE id = 3")
    assert chances(facts) == approx([0.5] * 4)
    assert facts.one("SELECT probability(and_agg(provsql)) FROM facts WHERE id > 2") == 0
    facts.execute("SELECT create_table('early', 'TABLE facts'); DELETE FROM facts WHERE id <> 2")
    assert chances(facts) == [1]
    assert facts.one("SELECT probability(or_agg(provsql)) FROM early WHERE id > 2") == approx(1)
    with facts.raises("55000", "was deleted"):
        facts.execute("SELECT probability(provsql) FROM early WHERE id = 1")
    facts.execute("INSERT INTO facts VALUES (5, 'a'); SELECT set_prob(provsql, 0.5) FROM facts")
    facts.execute("UPDATE facts SET provsql = DEFAULT; SELECT set_prob(provsql, 0.2) FROM facts")
    assert facts.one(ANY_ROW) == approx(0.4)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ("CREATE TABLE c PARTITION OF whole DEFAULT; INSERT INTO c VALUES (1, 3)", 3),
        ("ALTER TABLE whole ATTACH PARTITION spare DEFAULT; INSERT INTO spare VALUES (1, 4)", 4),
        ("ALTER TABLE whole DETACH PARTITION b", 1),
        ("DROP TABLE b", 1),
        ("TRUNCATE b", 1),
        ("UPDATE whole SET part = 1", 2),
        ("MERGE INTO whole USING spare ON whole.part = 2 WHEN MATCHED THEN DELETE", 1),
    ],
)
def test_blocks_follow_partitions(facts, change, rows):
    facts.execute(f"""
        CREATE TABLE whole (key int, part int) PARTITION BY LIST (part);
        CREATE TABLE a PARTITION OF whole FOR VALUES IN (1);
        CREATE TABLE b PARTITION OF whole FOR VALUES IN (2);
        INSERT INTO whole VALUES (1, 1), (1, 2);
        CREATE TABLE spare AS SELECT 1 AS key, 3 AS part;
        SELECT repair_key('whole', 'key'), repair_key('spare', 'part');
        {change}""")
    assert facts.rows("SELECT get_prob(provsql) FROM whole") == [(approx(1 / rows),)] * rows
    assert facts.one("SELECT probability(or_agg(provsql)) FROM whole") == approx(1)
    if "DETACH" in change:
        assert facts.one("SELECT get_prob(provsql) FROM b") == 1


def test_a_partitioned_key_is_restored_in_parallel(facts, postgres, empty_dsn, connect, tmp_path):
    facts.execute("""
        CREATE TABLE whole (key int, part int PRIMARY KEY) PARTITION BY LIST (part);
        SELECT repair_key('whole', 'key');
        CREATE TABLE a PARTITION OF whole FOR VALUES IN (1);
        CREATE TABLE b PARTITION OF whole FOR VALUES IN (2);
        INSERT INTO whole VALUES (1, 1), (1, 2)""")
    dump = tmp_path / "dump"
    subprocess.run([postgres.program("pg_dump"), "-Fc", "-f", dump, facts.dsn], check=True)
    restore = [postgres.program("pg_restore"), "-cj2", "--if-exists", "-d", empty_dsn, dump]
    subprocess.run(restore, check=True)
    restored = connect(empty_dsn)
    restored.execute("CREATE TABLE c PARTITION OF whole DEFAULT; INSERT INTO c VALUES (1, 3)")
    assert restored.rows("SELECT get_prob(provsql) FROM whole") == [(approx(1 / 3),)] * 3


def test_a_key_covers_children_and_takes_no_rows_from_another_key(facts):
    facts.execute("""
        SELECT repair_key('facts', 'key');
        CREATE TABLE child () INHERITS (facts); INSERT INTO child VALUES (5, 'a');
        CREATE TABLE copied AS TABLE facts""")
    with facts.raises("0A000", "another table under repair_key"):
        facts.execute("SELECT repair_key('copied', 'id')")
    with facts.raises("0A000", "parent's key"):
        facts.execute("SELECT repair_key('child', 'id')")
    assert chances(facts) == approx([0.25, 0.25, 0.25, 1, 0.25])
    facts.execute("DROP TABLE child")
    assert chances(facts) == approx([1 / 3, 1 / 3, 1 / 3, 1])


def test_many_probabilities_at_once_are_as_one_at_a_time(facts):
    many = "SELECT set_probs(array_agg(provsql), array_agg({}::float8)) FROM facts".format
    for wrong in "NULL", "id / 2.0":
        with facts.raises("22023", "from 0 to 1"):
            facts.execute(many(wrong))
    with facts.raises("55000", "already set"):
        facts.execute(many("n / 10.0") + ", generate_series(1, 2) n")
    for none in "'{}'", "NULL":
        with facts.raises("22023", "1 tokens and 0 probabilities"):
            facts.execute(f"SELECT set_probs(ARRAY[gen_random_uuid()], {none})")
    facts.execute(many("0.5") + " WHERE false")
    facts.execute("SELECT repair_key('facts', 'key')")
    with facts.raises("22023", "more than 1"):
        facts.execute(many("0.4"))
    facts.execute(f"{many('id / 10.0')} WHERE id < 3; {many('id / 10.0')}")
    assert chances(facts) == [0.1, 0.2, 0.3, 0.4]
    coin = uuid.uuid4()
    facts.execute("SELECT set_probs(%s, '{0.25}')", ([coin],))
    assert facts.one("SELECT get_prob(%s)", (coin,)) == 0.25


@pytest.mark.parametrize("keyed", [False, True])
def test_writers_of_the_same_probabilities_do_not_wait_for_each_other(facts, connect, keyed):
    facts.execute("SELECT repair_key('facts', 'key') WHERE %s", (keyed,))
    other, setting = connect(facts.dsn), "SELECT set_prob(provsql, 0.25) FROM facts WHERE id = %s"
    other.execute("SET lock_timeout = '1s'")
    with facts.transaction(), other.transaction():
        for writer, row in (facts, 1), (other, 2), (other, 1), (facts, 2):
            writer.execute(setting, (row,))
    assert chances(facts) == [0.25, 0.25, 0.5 if keyed else 1, 1]


def test_an_empty_key_keeps_one_row_and_an_excess_is_an_error_when_asked(facts):
    facts.execute("SELECT set_prob(provsql, 0.3) FROM facts; SELECT repair_key('facts', '')")
    with facts.raises("22023", "sum to 1.2"):
        facts.execute(ANY_ROW)


def test_names_are_not_read_as_sql(facts):
    with facts.raises("22023", "not a valid identifier"):
        facts.execute("SELECT repair_key('facts', 'id); DROP TABLE facts; --')")
    with facts.raises("22023", "not a valid identifier"):
        facts.execute("SELECT create_view('v AS SELECT 1; --', 'TABLE facts')")


def test_a_role_neither_lists_nor_sets_the_probabilities_of_another(facts):
    role, coin = f"reader_{secrets.token_hex(4)}", uuid.uuid4()
    facts.execute("SELECT set_prob(provsql, 0.5) FROM facts WHERE id = 1")
    facts.execute("SELECT create_gate(%s, 'input')", (coin,))
    facts.execute(f"CREATE ROLE {role}; SET ROLE {role}")
    try:
        with facts.raises("42501", "facts"):
            facts.execute("SELECT rewrite('TABLE facts')")
        facts.execute(f"RESET ROLE; GRANT SELECT ON facts TO {role}; SET ROLE {role}")
        assert chances(facts) == [0.5, 1, 1, 1]
        for forbidden in (
            "SELECT * FROM provsql.input",
            "SELECT * FROM provsql.tracked_table",
            "SELECT set_prob(provsql, 0.1) FROM facts WHERE id = 2",
            f"SELECT set_prob('{coin}', 0.1)",
            "SELECT _exclude('facts', array_agg(provsql), array_agg(1::bigint), true) FROM facts",
            "SELECT set_probs(array_agg(provsql), array_agg(0.5::float8)) FROM facts",
            "SELECT add_provenance('facts')",
        ):
            with facts.raises("42501"):
                facts.execute(forbidden)
        facts.execute("SELECT set_prob(gen_random_uuid(), 0.1)")
        facts.execute(f"RESET ROLE; GRANT UPDATE ON facts TO {role}; SET ROLE {role}")
        facts.execute("SELECT set_prob(provsql, 0.1) FROM facts WHERE id = 2")
        assert chances(facts) == [0.5, 0.1, 1, 1]
    finally:
        facts.execute(f"RESET ROLE; DROP OWNED BY {role}; DROP ROLE {role}")


def test_concurrent_writers_lose_nothing(facts, connect):
    facts.execute("SELECT repair_key('facts', 'key')")

    def write(connection):
        connection.execute("SELECT set_prob(provsql, 0.25) FROM facts WHERE id < 5")
        connection.execute("INSERT INTO facts VALUES (9, 'new')")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [connect(facts.dsn) for _ in range(8)]))
    assert chances(facts) == approx([0.25] * 4 + [1 / 8] * 8)


def test_answers_survive_cleanup_dump_and_restore(facts, postgres, empty_dsn, connect):
    facts.execute("""
        SELECT repair_key('facts', 'key');
        SELECT set_prob(provsql, id / 10.0) FROM facts WHERE id <> 3;
        SELECT create_table('pairs', 'SELECT DISTINCT x.key FROM facts x, facts y WHERE x.id < 3 AND y.id = 4');
        SELECT create_view('keys', 'SELECT key FROM pairs');
        SELECT circuit_cleanup('0')""")

    def restore(*options):
        dump = subprocess.check_output([postgres.program("pg_dump"), *options, facts.dsn])
        psql = [postgres.program("psql"), "-qX", "-v", "ON_ERROR_STOP=1", empty_dsn]
        subprocess.run(psql, input=dump, check=True, capture_output=True)

    restored = connect(empty_dsn)
    restore("--clean", "--if-exists")
    asked = "SELECT * FROM query('SELECT probability(provenance()) FROM keys') t (p float8)"
    assert restored.one(asked) == approx(0.3 * 0.4)
    restored.execute("INSERT INTO facts VALUES (5, 'a')")
    assert chances(restored) == approx([0.1, 0.2, 0.35, 0.4, 0.35])

    restored.execute(
        "DROP EXTENSION provsql_py CASCADE; DROP TABLE facts; CREATE EXTENSION provsql_py"
    )
    restore("--table=facts")
    with restored.raises("42704", "dump the whole database"):
        restored.execute(ANY_ROW)
