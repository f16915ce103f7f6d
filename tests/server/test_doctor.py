"""`doctor` on servers that lack one thing each, and the loader that `install` leaves."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from provsql_py.errors import WrongState
from provsql_py.server.cluster import Cluster, scratch_cluster
from provsql_py.server.database import create_extension, extension_versions
from provsql_py.server.doctor import examine
from provsql_py.server.packages import PACKAGE


@pytest.fixture(scope="module")
def healthy():
    with scratch_cluster() as cluster:
        cluster.start()
        create_extension(cluster.dsn())
        yield cluster


def restarted(cluster, *, is_embedded=True, **environment):
    """The same data under another environment; its connection string."""
    cluster.stop()
    environment = cluster.postgres.environment | environment
    postgres = replace(cluster.postgres, environment=environment, is_embedded=is_embedded)
    Cluster(postgres, cluster.data, cluster.settings, cluster.runtime).start()
    return cluster.dsn()


def overlay(cluster, name, source):
    """A PYTHONPATH on which the package `name` is just this source."""
    package = cluster.runtime / f"other-{name}" / name
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(source)
    for path in (package.parent, package, package / "__init__.py"):
        path.chmod(0o755)
    return f"{package.parent}:{cluster.postgres.environment['PYTHONPATH']}"


def complaint(dsn):
    with pytest.raises(WrongState) as caught:
        list(examine(dsn))
    return f"{caught.value.message} | {caught.value.hint}"


def test_an_ordinary_role_gets_the_sample_query(healthy, connect):
    connect(restarted(healthy)).execute("CREATE ROLE reader LOGIN")
    assert list(examine(healthy.dsn() + " user=reader"))[-1] == "a sample query"


def test_no_extension_in_the_database_and_nothing_changed(healthy, connect):
    restarted(healthy)
    assert "CREATE EXTENSION provsql_py CASCADE" in complaint(healthy.dsn("template1"))
    assert extension_versions(connect(healthy.dsn("template1")), "plpython3u")[1] is None


def test_no_extension_files(healthy):
    found = complaint(restarted(healthy, is_embedded=False))
    assert "lacks the extension's files | Run `provsql-py install" in found


def test_no_package(healthy):
    assert "cannot import provsql_py" in complaint(restarted(healthy, PYTHONPATH=""))


def test_a_package_of_another_version(healthy):
    dsn = restarted(healthy, PYTHONPATH=overlay(healthy, "provsql_py", "__version__ = '0.0.1'"))
    assert "is version 0.0.1, but the extension's SQL is version" in complaint(dsn)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match=r"has 0\.0\.1"):
        create_extension(healthy.dsn("template1"))


def test_an_old_dependency(healthy):
    dsn = restarted(healthy, PYTHONPATH=overlay(healthy, "numba", "__version__ = '0.56.4'"))
    assert "is version 0.56.4" in complaint(dsn)


def test_a_database_behind_the_server(healthy, connect):
    db = connect(restarted(healthy))
    db.execute("CREATE DATABASE behind TEMPLATE postgres")
    connect(healthy.dsn("behind")).execute(
        "UPDATE pg_extension SET extversion = '0.0.1' WHERE extname = 'provsql_py'"
    )
    assert "ALTER EXTENSION provsql_py UPDATE" in complaint(healthy.dsn("behind"))


def test_no_server(tmp_path):
    assert "cannot connect" in complaint(f"host={tmp_path}")


def test_the_loader_changes_nothing_until_it_is_imported(tmp_path):
    library = tmp_path / "provsql_py.private"
    files = {
        tmp_path / "numeric.py": "whose = 'system'",
        library / "dependencies/numeric.py": "whose = 'ours'",
        library / "provsql_py/__init__.py": "",
        library / "provsql_py/part.py": "from numeric import whose",
    }
    for path, source in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    shutil.copy(PACKAGE / "server/loader.py", tmp_path / "provsql_py.py")

    def whose(module):
        command = [sys.executable, "-S", "-c", f"from {module} import whose; print(whose)"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, cwd=Path("/"), env=environment, text=True).strip()

    assert (whose("numeric"), whose("provsql_py.part")) == ("system", "ours")
