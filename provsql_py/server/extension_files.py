"""The files that `CREATE EXTENSION` reads."""

from pathlib import Path

from provsql_py import __version__
from provsql_py.server.account import readable_by_all


def write_extension(folder: Path) -> None:
    from provsql_py.extension import control_file, install_script, update_scripts

    files = {
        "provsql_py.control": control_file(),
        f"provsql_py--{__version__}.sql": install_script(),
        **update_scripts(),
    }
    with readable_by_all():
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
