"""Puts the extension into an existing PostgreSQL, and the package within reach of its Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg

from provsql_py import __version__
from provsql_py.errors import WrongState
from provsql_py.server import doctor, report
from provsql_py.server.account import Account, readable_by_all
from provsql_py.server.cluster import scratch_cluster
from provsql_py.server.database import create_extension, fill_caches
from provsql_py.server.extension_files import write_extension
from provsql_py.server.packages import backend_requirements, copy_package
from provsql_py.server.postgres import existing, pg_config


def install(program: str, user: str) -> None:
    """Install for the server that the `pg_config` at `program` describes, and `user` runs.

    A temporary cluster says which Python that server has, and then proves the result. None of the
    server's own clusters is touched.
    """
    postgres = existing(program, user)
    if not postgres.program("postgres").exists():
        raise WrongState(
            f"{postgres.programs} holds no PostgreSQL server",
            hint="Install the server, or pass --pg-config with the path of its pg_config.",
        )
    extensions = Path(pg_config(program, "sharedir")) / "extension"
    if not _may_write(extensions):
        raise WrongState(f"cannot write to {extensions}", hint="Run this command with sudo.")
    with scratch_cluster(postgres) as cluster:
        cluster.start()
        with psycopg.connect(cluster.dsn(), autocommit=True) as connection:
            server = doctor.check_postgres(connection)
            doctor.check_plpython(connection)
            python = doctor.check_python(connection)
        version = "{}.{}".format(*python["version"])
        site = Path(python["site"] if _may_write(Path(python["site"])) else python["user_site"])
        report(f"{server} uses Python {version}; installing into {site}")
        _install_library(site, version, postgres.account)
        with psycopg.connect(cluster.dsn(), autocommit=True) as connection:
            for finding in doctor.check_packages(connection, __version__):
                report(f"  {finding}")
        write_extension(extensions)
        create_extension(cluster.dsn())
        fill_caches(cluster.dsn())
    report("Installed. In each database, as a superuser: CREATE EXTENSION provsql_py CASCADE;")


def _may_write(folder: Path) -> bool:
    return os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK)


def _install_library(site: Path, python_version: str, account: Account) -> None:
    """Lay out the folder that `loader.py` reads."""
    library = site / "provsql_py.private"
    with readable_by_all():
        library.mkdir(parents=True, exist_ok=True)
        _install_dependencies(library / "dependencies", python_version)
        copy_package(library)
        cache = library / "cache"
        if cache.exists() and cache.stat().st_uid != account.user:
            shutil.rmtree(cache)
        account.private_folder(cache)
        shutil.copyfile(Path(__file__).with_name("loader.py"), site / "provsql_py.py")


def _install_dependencies(folder: Path, python_version: str) -> None:
    """Our own pip picks wheels for the server's Python, which need have no pip or executable."""
    requirements = "".join(f"{requirement}\n" for requirement in backend_requirements())
    record = folder / "requirements.txt"
    if record.exists() and record.read_text() == requirements:
        return
    draft = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    command = [sys.executable, "-m", "pip", "install", *requirements.split()]
    options = [f"--target={draft}", f"--python-version={python_version}", "--only-binary=:all:"]
    quietly = ["--root-user-action=ignore", "--disable-pip-version-check", "--no-warn-conflicts"]
    if subprocess.run([*command, *options, *quietly], stdout=sys.stderr).returncode:
        raise WrongState(
            f"pip could not install the dependencies for Python {python_version}",
            hint="With no network, point PIP_FIND_LINKS at their wheels and set PIP_NO_INDEX=1.",
        )
    (draft / record.name).write_text(requirements)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
