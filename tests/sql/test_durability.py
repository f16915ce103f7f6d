"""What is stored gives the same answers after whatever a database goes through."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from stored_answers import ROWS, TABLES, check_more_can_be_added, checked_answers, populate

from provsql_py.server.postgres import EMBEDDED_VERSION, embedded

BATCH = """SELECT and_agg(observe(normal(normal(0, 1, 'm'), 1), %s + sin(i)))
           FROM generate_series(1, 1500) i"""


@pytest.fixture(scope="module")
def answers(module_db):
    return checked_answers(populate(module_db))


def run(installation, program, *arguments):
    done = subprocess.run([installation.program(program), *arguments], capture_output=True)
    assert not done.returncode, done.stderr.decode()


def load(installation, script, dsn):
    run(installation, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", script, dsn)


def check_copy(copy, answers):
    assert checked_answers(copy) == answers
    check_more_can_be_added(copy)


def test_a_rollback_to_a_savepoint_undoes_only_what_came_after(db, connect):
    db.execute(f"BEGIN; {TABLES}; SAVEPOINT empty; {ROWS}")
    checked_answers(db)
    gone = [
        *db.row("SELECT ev('many'), ev('weighted fit'), x('chain'), token('coin')::text"),
        db.one("SELECT ev('closed fit') & observe(normal(x('mu'), 1), 0)"),
    ]
    model = db.one("SELECT model::text FROM others")
    db.execute("ROLLBACK TO empty")
    for value in gone:
        with db.raises("42704", "rolled back"), db.transaction():
            db.one("SELECT get_gate_type(%s)", [value])
    with db.raises("42704", "rolled back"), db.transaction():
        db.one("SELECT discrete_map(%s)", [model])
    db.execute(f"{ROWS}; SAVEPOINT filled")
    answers = checked_answers(db)
    db.execute("DELETE FROM evidences; UPDATE sightings SET provsql = replace_input(provsql, 0)")
    assert db.one("SELECT max(probability(provsql)) FROM seen") == 0
    db.execute("ROLLBACK TO filled; COMMIT")
    check_copy(db, answers)
    assert checked_answers(connect(db.dsn)) == answers


@pytest.mark.parametrize("form", ["plain", "custom", "directory"])
def test_a_dump_restores(module_db, answers, postgres, empty_dsn, connect, tmp_path, form):
    module_db.execute(
        "CREATE MATERIALIZED VIEW IF NOT EXISTS kept AS SELECT expected(x('mu'), ev('many'))"
    )
    dump, jobs = tmp_path / "dump", ["--jobs=3"] if form == "directory" else []
    run(postgres, "pg_dump", f"--format={form}", *jobs, "-f", dump, module_db.dsn)
    if form == "plain":
        load(postgres, dump, empty_dsn)
    else:
        run(postgres, "pg_restore", "--exit-on-error", *jobs, "-d", empty_dsn, dump)
    copy = connect(empty_dsn)
    assert copy.rows("TABLE kept") == module_db.rows("TABLE kept")
    assert copy.one("SELECT reclaimed FROM circuit_cleanup('0')") == 0
    check_copy(copy, answers)


def test_a_dump_restores_into_a_later_postgresql(
    module_db, answers, postgres, new_cluster, connect, tmp_path
):
    if module_db.info.server_version // 10_000 >= EMBEDDED_VERSION:
        pytest.skip("needs PROVSQL_TEST_PG_CONFIG to name a PostgreSQL older than the embedded one")
    later = embedded()
    cluster = new_cluster(later)
    cluster.start()
    # The source's own pg_dump: 18.4's copies a column option of Debian's 15.20 that 18 rejects.
    run(postgres, "pg_dump", "-f", tmp_path / "dump", module_db.dsn)
    load(later, tmp_path / "dump", cluster.dsn())
    copy = connect(cluster.dsn())
    assert checked_answers(copy) == pytest.approx(answers, rel=1e-13)  # numpy may differ
    check_more_can_be_added(copy)


def test_a_dump_of_single_tables_says_what_is_missing(module_db, answers, postgres, db, tmp_path):
    tables = ["-t", "variables", "-t", "evidences", "-t", "sightings", "-t", "others"]
    run(postgres, "pg_dump", *tables, "-f", tmp_path / "dump", module_db.dsn)
    load(postgres, tmp_path / "dump", db.dsn)
    assert db.one("SELECT expected(x) FROM variables WHERE key = 'small'") == 2.5
    for query in (
        "SELECT expected(x) FROM variables WHERE key = 'chain'",
        "SELECT log_evidence(ev) FROM evidences WHERE key = 'many'",
        "SELECT summary(ev) FROM evidences WHERE key = 'weighted fit'",
        "SELECT probability(ev) FROM evidences WHERE key = 'marsh'",
        "SELECT probability(provsql) FROM sightings",
        "SELECT discrete_map(model) FROM others",
    ):
        with db.raises("42704", "dump of single tables"):
            db.one(query)


def test_a_template_a_crash_and_a_promoted_standby(postgres, new_cluster, connect):
    cluster = new_cluster(synchronous_commit="on", full_page_writes="on")
    cluster.start()
    spare = new_cluster()
    postgres.account.private_folder(spare.data)
    postgres.run("pg_basebackup", "-d", cluster.dsn(), "-D", spare.data, "-R", "-c", "fast")
    spare.start()
    db = connect(cluster.dsn())
    db.execute("CREATE EXTENSION provsql_py CASCADE")
    answers = checked_answers(populate(db))
    db.execute("CREATE TABLE batches (number integer, ev event)")
    written = db.one("SELECT pg_current_wal_lsn()")
    standby = connect(spare.dsn())
    while standby.one("SELECT pg_last_wal_replay_lsn() < %s", [written]):
        time.sleep(0.02)
    assert checked_answers(standby) == answers

    unfinished = connect(db.dsn)
    unfinished.execute("BEGIN")
    lost = unfinished.one(BATCH, [-1])
    committed = []

    def write():
        while True:
            db.execute(f"INSERT INTO batches VALUES (%s, ({BATCH}))", [len(committed)] * 2)
            committed.append(len(committed))

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        while len(committed) < 5 and not writing.done():
            time.sleep(0.01)
        cluster.stop("immediate")
        assert isinstance(writing.exception(), psycopg.OperationalError)

    unfinished.close()
    assert standby.one("SELECT pg_promote()")
    cluster.start()
    assert "automatic recovery" in cluster.log.read_text()
    connect(cluster.dsn("template1")).execute("CREATE DATABASE copy TEMPLATE postgres")
    recovered = connect(db.dsn)
    for survivor in recovered, standby, connect(cluster.dsn("copy")):
        check_copy(survivor, answers)
        means = survivor.rows("SELECT number, expected(normal(0, 1, 'm'), ev) FROM batches")
        assert all(abs(mean - number * 1500 / 1501) < 2e-3 for number, mean in means)
        with survivor.raises("42704"):
            survivor.one("SELECT log_evidence(%s)", [lost])
    assert recovered.one("SELECT count(*) FROM batches") >= len(committed) >= 5


@pytest.mark.parametrize(
    ("encoding", "name"), [("LATIN1", "größe"), ("EUC_JP", "平均"), ("SQL_ASCII", "größe")]
)
def test_other_encodings(server_dsn, empty_dsn, postgres, connect, tmp_path, encoding, name):
    admin, database = connect(server_dsn), connect(empty_dsn).info.dbname
    admin.execute(f"DROP DATABASE {database} WITH (FORCE)")
    admin.execute(f"CREATE DATABASE {database} TEMPLATE template0 LOCALE 'C' ENCODING {encoding}")
    db = connect(make_conninfo(empty_dsn, client_encoding="UTF8"))
    db.execute("CREATE EXTENSION provsql_py CASCADE")
    mu = f"normal(0, 1, '{name}')"
    db.execute(
        f"""CREATE TABLE kept AS SELECT fit(and_agg(observe(normal({mu}, 1, '{name}' || i), 2))) AS ev
            FROM generate_series(1, 999) i;
            CREATE TABLE "{name}" AS SELECT '{name}' || i AS label FROM generate_series(1, 2) i;
            SELECT add_provenance('"{name}"');
            SELECT set_prob(provsql, 0.5) FROM "{name}";
            SELECT create_view('some_row', '
              SELECT DISTINCT 1 AS A{name} FROM "{name}" WHERE label LIKE ''{name}%'' ');
            SELECT create_provenance_mapping('labels', '"{name}"', 'label')"""
    )
    assert db.row("SELECT name, mean FROM kept, summary(ev)") == (name, pytest.approx(1.998))
    assert db.one(f"SELECT a{name} * probability(provsql) FROM some_row") == pytest.approx(0.75)
    for text in f"circuit_dot({mu})", "circuit_dot(ev)", "sr_formula(provsql, 'labels')":
        assert name in db.one(f"SELECT {text} FROM kept, some_row")
    assert db.one("SELECT count(label) FROM kept, gates(ev)")
    assert db.one(f"SELECT plot({mu})")
    with db.raises("22023", name):
        db.one(f"SELECT expected({mu} + normal(5, 1, '{name}'))")
    with db.raises("22P02", "well-formed"):
        db.one("SELECT expected(repeat('x(', 100))")
