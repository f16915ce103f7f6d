"""The embedded server."""

import os
from pathlib import Path

import pytest

from provsql_py.errors import WrongState
from provsql_py.server import packages, warming
from provsql_py.server.cluster import Cluster, scratch_cluster
from provsql_py.server.database import ask_python, run_python


@pytest.fixture(scope="module")
def cluster():
    with scratch_cluster() as scratch:
        scratch.start()
        yield scratch


def test_only_its_owner_can_reach_it(cluster, connect):
    assert connect(cluster.dsn()).one("SHOW listen_addresses") == ""
    status = cluster.socket_folder.stat()
    assert status.st_mode & 0o777 == 0o700
    assert status.st_uid != 0


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
def test_blas_starts_no_thread(cluster, connect):
    db = connect(cluster.dsn())
    db.execute("CREATE EXTENSION IF NOT EXISTS plpython3u")
    run_python(db, "import numpy, scipy.linalg; scipy.linalg.inv(numpy.eye(300) @ numpy.eye(300))")
    assert len(os.listdir(f"/proc/{db.info.backend_pid}/task")) == 1


def test_the_backend_has_the_callers_numpy(cluster, connect):
    import numpy

    db = connect(cluster.dsn())
    db.execute("CREATE EXTENSION IF NOT EXISTS plpython3u")
    assert ask_python(db, "module('numpy')")["version"] == numpy.__version__


def test_a_path_too_long_for_a_socket(cluster, connect):
    cluster.stop()
    moved = Cluster(cluster.postgres, cluster.data, runtime=cluster.runtime / ("long" * 30))
    moved.start()
    assert connect(moved.dsn()).one("SELECT 1") == 1
    socket_folder = moved.socket_folder
    moved.stop()
    assert not socket_folder.exists()
    cluster.start()


def test_a_failed_start_quotes_the_log(cluster):
    cluster.stop()
    with pytest.raises(WrongState, match="did not start") as caught:
        Cluster(cluster.postgres, cluster.data, {"work_mem": "plenty"}, cluster.runtime).start()
    assert "plenty" in caught.value.detail
    cluster.start()


def test_a_copy_of_the_package_follows_edits(tmp_path, monkeypatch):
    source, copy = tmp_path / "provsql_py", tmp_path / "copy/provsql_py"
    source.mkdir()
    for name in ("same.py", "edited.py", "deleted.py"):
        (source / name).write_text("old")
    monkeypatch.setattr(packages, "PACKAGE", source)
    packages.copy_package(copy.parent)
    (source / "edited.py").write_text("newer")
    (source / "deleted.py").unlink()
    packages.copy_package(copy.parent)
    assert {path.name: path.read_text() for path in copy.iterdir()} == {
        "same.py": "old",
        "edited.py": "newer",
    }
    # Otherwise numba would compile every kernel again.
    assert (copy / "same.py").stat().st_mtime_ns == (source / "same.py").stat().st_mtime_ns


def test_caches_are_filled_again_only_after_a_change(tmp_path, monkeypatch):
    source = tmp_path / "module.py"
    source.touch()
    monkeypatch.setattr(warming, "_PACKAGE", tmp_path)
    monkeypatch.setattr(warming, "_LIBRARIES", ("numpy",))
    monkeypatch.setattr(warming, "_PARTS", ())
    monkeypatch.setattr(warming, "_record", lambda: tmp_path / "filled")
    assert warming.is_needed()
    warming.fill()
    assert not warming.is_needed()
    os.utime(source, (0, 0))
    assert warming.is_needed()
