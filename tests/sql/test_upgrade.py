"""Updating the extension in place, and opening what earlier versions stored."""

import gzip

import pytest
from stored_answers import FIXTURES, TABLES, check_more_can_be_added, checked_answers, populate

from provsql_py import __version__
from provsql_py.extension import install_script, update_scripts
from provsql_py.server.postgres import embedded

EARLIER = "0.0.1"
# The made-up earlier version lacks one function, and has another wrong.
EARLIER_DIFFERENCES = """
DROP FUNCTION rv_families, _py_rv_families;
CREATE OR REPLACE FUNCTION proposal_prior() RETURNS proposal LANGUAGE sql RETURN 'old'::proposal;
"""
UPDATE = """
CREATE FUNCTION rv_families() RETURNS TABLE (name text, nparams integer, param_names text[], label text)
  STABLE STRICT PARALLEL UNSAFE
  CALLS inspection.family_rows
  COMMENT 'The families.';
CREATE OR REPLACE FUNCTION proposal_prior() RETURNS proposal
  IMMUTABLE STRICT PARALLEL UNSAFE
  CALLS proposals.prior
  COMMENT 'The prior.';
"""


def test_a_populated_database_is_updated_in_place(new_cluster, connect, tmp_path):
    cluster = new_cluster(embedded())  # which has a folder of extension files to itself
    cluster.start()
    (tmp_path / f"{EARLIER}--{__version__}.sql").write_text(UPDATE)
    scripts = {f"provsql_py--{EARLIER}.sql": install_script() + EARLIER_DIFFERENCES}
    for name, script in (scripts | update_scripts(tmp_path)).items():
        (cluster.runtime / "extension" / name).write_text(script)
    before = connect(cluster.dsn())
    before.execute(f"CREATE EXTENSION provsql_py VERSION '{EARLIER}' CASCADE")
    before.execute(  # stands in for a backend that runs the earlier package
        f"""DO $$
import provsql_py.pg.bridge as bridge
bridge.__version__ = '{EARLIER}'
$$ LANGUAGE plpython3u"""
    )
    answers = checked_answers(populate(before))
    before.execute("CREATE VIEW dependent AS SELECT proposal_prior() AS proposal")

    after = connect(cluster.dsn())
    for query in "SELECT normal(0, 1)", "SELECT expected(x('small'))", "SELECT summary(NULL)":
        with after.raises("55000", rf"(?s){__version__}.*{EARLIER}.*ALTER EXTENSION"):
            after.one(query)
    after.execute("ALTER EXTENSION provsql_py UPDATE")
    assert checked_answers(after) == answers
    check_more_can_be_added(after)
    assert after.one("SELECT nparams FROM rv_families() WHERE name = 'normal'") == 2
    assert after.one("SELECT proposal_is_prior(proposal) FROM dependent")


@pytest.mark.parametrize("version", ["0.1.0"])
def test_what_a_release_stored_still_opens(db, version):
    rows = gzip.decompress((FIXTURES / f"stored-{version}.sql.gz").read_bytes()).decode()
    db.execute(TABLES)
    db.execute(f"BEGIN; SET LOCAL session_replication_role = replica; {rows}; COMMIT")
    assert db.one("SELECT reclaimed FROM circuit_cleanup('0')") == 0
    checked_answers(db)
    check_more_can_be_added(db)
