"""One role learns nothing of another's data, and ordinary roles can use everything."""

import secrets

import pytest

SECRET = """(SELECT and_agg(observe(normal(normal(0, 100, 'pay'), 1, 'y[' || i || ']'), 50 + sin(i)))
             FROM generate_series(1, 3000) i)"""
MEAN = "SELECT expected(normal(0, 100, 'pay'), {})"


@pytest.fixture
def roles(db):
    names = [f"role_{secrets.token_hex(4)}" for _ in range(2)]
    for name in names:
        db.execute(f"CREATE ROLE {name}; GRANT CREATE ON SCHEMA public TO {name}")
    yield names
    db.execute(f"RESET ROLE; DROP OWNED BY {', '.join(names)}; DROP ROLE {', '.join(names)}")


def test_a_role_reads_only_the_gates_whose_tokens_it_is_given(db, roles):
    owner, other = roles
    db.execute(f"SET ROLE {owner}; CREATE TABLE private AS SELECT {SECRET} AS ev")
    assert db.one(MEAN.format("(SELECT ev FROM private)")) == pytest.approx(50, abs=0.01)
    db.execute(f"SET ROLE {other}")
    for table in "private", "provsql.gate", "provsql._token_key":
        with db.raises("42501", "permission denied"):
            db.rows(f"SELECT * FROM {table}")
    with db.raises("42501", "permission denied"):
        db.one("SELECT circuit_cleanup('0')")
    assert db.one(MEAN.format("NULL")) == 0
    db.execute(f"RESET ROLE; ANALYZE provsql.gate; SET ROLE {other}")
    assert db.one("SELECT count(*) FROM pg_stats WHERE schemaname = 'provsql'") == 0
    db.execute(f"SET ROLE {owner}; GRANT SELECT ON private TO {other}; SET ROLE {other}")
    assert db.one(MEAN.format("(SELECT ev FROM private)")) == pytest.approx(50, abs=0.01)


def test_no_table_of_the_extension_is_open_to_the_public(db, roles):
    assert not db.rows(
        """SELECT relname FROM pg_class WHERE relnamespace = 'provsql'::regnamespace AND relkind = 'r'
           AND has_table_privilege(%s, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')""",
        [roles[0]],
    )


def test_a_token_cannot_be_computed_from_a_guess_elsewhere(db, empty_dsn, connect):
    elsewhere = connect(empty_dsn)
    elsewhere.execute("CREATE EXTENSION provsql_py CASCADE")
    token = "SELECT observe(normal(0, 1, 'pay'), 50)::uuid"
    assert db.one(token) == db.one(token) != elsewhere.one(token)


def test_functions_with_their_owners_rights_are_sql_with_a_pinned_path(db):
    definers = db.rows(
        """SELECT proname, lanname, proconfig, prosrc ~* '\\mEXECUTE\\M' FROM pg_proc p
           JOIN pg_language l ON l.oid = prolang
           WHERE pronamespace = 'provsql'::regnamespace AND prosecdef"""
    )
    assert definers
    for name, language, settings, runs_dynamic_sql in definers:
        assert language in ("sql", "plpgsql"), name
        assert "search_path=pg_catalog, pg_temp" in settings, name
        assert not runs_dynamic_sql, name


def test_every_public_function_has_a_comment(db):
    assert not db.rows(
        """SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = 'provsql'::regnamespace
           AND proname !~ '^_' AND obj_description(oid, 'pg_proc') IS NULL"""
    )
