"""Updating the extension in place, and opening what earlier versions stored."""

import gzip

import pytest
from stored_answers import FIXTURES, TABLES, check_more_can_be_added, checked_answers

from provsql_py import __version__
from provsql_py.server.postgres import embedded

RELEASES = sorted(file.name[7:-7] for file in FIXTURES.glob("stored-*.sql.gz"))
EARLIER = [version for version in RELEASES if version != __version__]
# Every object of the extension, with what defines it.
MEMBERS = """
SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
  CASE classid
    WHEN 'pg_proc'::regclass THEN (
      SELECT concat(proacl, proparallel, CASE WHEN prokind = 'f' THEN pg_get_functiondef(oid) END,
                    (SELECT to_jsonb(a) FROM pg_aggregate a WHERE aggfnoid = p.oid) - 'aggtranstype')
      FROM pg_proc p WHERE oid = objid)
    WHEN 'pg_class'::regclass THEN concat(
      (SELECT relacl FROM pg_class WHERE oid = objid),
      ARRAY(SELECT (attname, atttypid::regtype, attnotnull, attstorage) FROM pg_attribute
            WHERE attrelid = objid AND NOT attisdropped ORDER BY attnum),
      ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = objid ORDER BY 1),
      ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = objid ORDER BY 1))
  END
FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'provsql_py')"""


def fixture_text(kind, version):
    return gzip.decompress((FIXTURES / f"{kind}-{version}.sql.gz").read_bytes()).decode()


def restore(db, version):
    rows = fixture_text("stored", version)
    db.execute(f"BEGIN; SET LOCAL session_replication_role = replica; {rows}; COMMIT")


@pytest.mark.parametrize("version", RELEASES)
def test_what_a_release_stored_still_opens(db, version):
    db.execute(TABLES)
    restore(db, version)
    assert db.one("SELECT reclaimed FROM circuit_cleanup('0')") == 0
    checked_answers(db, version)
    check_more_can_be_added(db)


@pytest.mark.parametrize("version", EARLIER)
def test_a_populated_database_is_updated_in_place(new_cluster, connect, version):
    cluster = new_cluster(embedded())  # which has a folder of extension files to itself
    cluster.start()
    script = cluster.runtime / "extension" / f"provsql_py--{version}.sql"
    script.write_text(fixture_text("install", version))
    before = connect(cluster.dsn())
    before.execute(  # stands in for a backend that runs the earlier package
        f"""CREATE EXTENSION plpython3u; DO $$
import provsql_py
provsql_py.__version__ = '{version}'
$$ LANGUAGE plpython3u; CREATE EXTENSION provsql_py VERSION '{version}'"""
    )
    before.execute(TABLES)
    restore(before, version)
    before.execute("CREATE ROLE keeper; GRANT ALL ON SCHEMA public TO keeper; SET ROLE keeper")
    before.execute(
        """CREATE TABLE terms (i integer, x random_variable UNIQUE);
           CREATE VIEW running AS SELECT expected(sum(x) OVER (ORDER BY i)) AS total FROM terms;
           CREATE TABLE grown (key integer, part integer) PARTITION BY LIST (part);
           CREATE TABLE early PARTITION OF grown FOR VALUES IN (1);
           SELECT repair_key('grown', 'key');
           CREATE TABLE late PARTITION OF grown DEFAULT;
           INSERT INTO early VALUES (1, 1); INSERT INTO late VALUES (1, 2)"""
    )

    after = connect(cluster.dsn())
    for query in "SELECT normal(0, 1)", "SELECT expected(x('small'))", "SELECT summary(NULL)":
        with after.raises("55000", rf"(?s){__version__}.*{version}.*ALTER EXTENSION"):
            after.one(query)
    after.execute("ALTER EXTENSION provsql_py UPDATE")
    checked_answers(after, version)
    check_more_can_be_added(after)
    assert after.rows("SELECT get_prob(provsql) FROM grown") == [(0.5,), (0.5,)]
    after.execute("INSERT INTO terms SELECT i, normal(i, 1) FROM generate_series(1, 100) i")
    assert after.one("SELECT max(total) FROM running") == 5050

    updated = set(after.rows(MEMBERS))
    after.execute("DROP EXTENSION provsql_py CASCADE; CREATE EXTENSION provsql_py")
    assert updated == set(after.rows(MEMBERS))
