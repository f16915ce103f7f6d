"""Tables under repair_key through migrations, and through other roles' commands."""

import secrets
import subprocess

import pytest
from pytest import approx

# Planning a query of the table runs the index's function, which notes who it runs as.
WATCHFUL_INDEX = """
    CREATE TABLE readers (name text);
    CREATE FUNCTION note() RETURNS int LANGUAGE sql
      AS 'INSERT INTO public.readers VALUES (current_user) RETURNING 1';
    CREATE FUNCTION one() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.note(); END';
    CREATE INDEX ON whole ((key + one()))"""


@pytest.fixture
def owner(module_db, connect):
    """An ordinary role with a keyed table, whose key 1 has a row in the parent and one in a child."""
    role = f"owner_{secrets.token_hex(4)}"
    module_db.execute(f"CREATE ROLE {role}; GRANT ALL ON SCHEMA public TO {role}")
    module_db.execute(f"GRANT CREATE ON DATABASE {module_db.info.dbname} TO {role}")
    connection = connect(module_db.dsn)
    connection.execute(f"""
        SET SESSION AUTHORIZATION {role};
        CREATE TABLE whole (key numeric); INSERT INTO whole VALUES (1), (1.2);
        CREATE TABLE child () INHERITS (whole); INSERT INTO child VALUES (1);
        SELECT repair_key('whole', 'key')""")
    yield connection
    module_db.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")


def chances(db, table="whole"):
    return approx([p for (p,) in db.rows(f"SELECT get_prob(provsql) FROM {table} ORDER BY 1")])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("ALTER TABLE whole ALTER key TYPE integer", [1 / 3] * 3),
        ("ALTER TABLE child NO INHERIT whole", [1, 1]),
        (
            "CREATE SCHEMA more CREATE TABLE late () INHERITS (public.whole);"
            "INSERT INTO more.late VALUES (1.2)",
            [1 / 2] * 4,
        ),
        (
            "CREATE SCHEMA more; ALTER TABLE child SET SCHEMA more; DROP SCHEMA more CASCADE",
            [1, 1],
        ),
    ],
)
def test_blocks_follow_a_migration(owner, change, expected):
    owner.execute(change)
    assert chances(owner) == expected


def test_a_child_attached_without_a_default_can_leave(owner):
    owner.execute("""
        CREATE TABLE plain (LIKE whole); ALTER TABLE plain INHERIT whole;
        INSERT INTO plain SELECT key, _row_token(left(provsql::text, 8)) FROM child;
        ALTER TABLE plain NO INHERIT whole; INSERT INTO plain VALUES (1)""")
    assert chances(owner, "plain") == [1 / 2, 1 / 2]
    assert chances(owner) == [1 / 2, 1 / 2, 1]


@pytest.mark.parametrize(
    "change",
    [
        "CREATE TABLE top (key numeric); ALTER TABLE whole INHERIT top",
        "CREATE TABLE top (key numeric); ALTER TABLE child INHERIT top",
        "CREATE TABLE top (key numeric); CREATE TABLE low () INHERITS (top);"
        "SELECT repair_key('low', 'key')",
        "CREATE TEMP TABLE passing () INHERITS (whole)",
    ],
)
def test_rows_that_triggers_would_miss_are_refused(owner, change):
    with owner.raises("0A000", "lacks its key|is temporary"):
        owner.execute(change)


@pytest.mark.parametrize("arguments", ["'key', 'many'", "'public.note()', 9", "'key', 9"])
def test_a_handwritten_trigger_stays_out_of_other_roles_commands(owner, module_db, arguments):
    owner.execute(f"""{WATCHFUL_INDEX}; TRUNCATE readers;
        CREATE OR REPLACE TRIGGER provsql_repair_key AFTER INSERT ON whole
          EXECUTE FUNCTION _repair_new_rows({arguments})""")
    with owner.transaction():
        owner.execute("LOCK whole")
        module_db.execute("""
            SET LOCAL lock_timeout = '1s';
            CREATE TABLE mine (key int); SELECT repair_key('mine', 'key'); DROP TABLE mine""")
    assert owner.rows("TABLE readers") == []


def test_a_superuser_regroups_with_the_owners_rights(owner, module_db, connect):
    owner.execute(f"{WATCHFUL_INDEX}; TRUNCATE readers")
    admin = connect(module_db.dsn)
    with admin.transaction():
        admin.execute("DROP TABLE child")
        assert admin.one("SELECT current_user = session_user")
    assert set(owner.rows("TABLE readers")) == {owner.row("SELECT current_user")}
    assert chances(owner) == [1, 1]


def test_children_are_followed_after_a_restore(owner, postgres, empty_dsn, connect, tmp_path):
    dump = tmp_path / "dump"
    subprocess.run([postgres.program("pg_dump"), "-Fc", "-f", dump, owner.dsn], check=True)
    restore = [postgres.program("pg_restore"), "-cj2", "--if-exists", "-d", empty_dsn, dump]
    for _ in range(2):  # the second drops what the first made
        subprocess.run(restore, check=True)
    restored = connect(empty_dsn)
    assert chances(restored) == [1 / 2, 1 / 2, 1]
    restored.execute("DROP TABLE child")
    assert chances(restored) == [1, 1]
    restored.execute(f"DROP OWNED BY {owner.one('SELECT current_user')}")
