from pathlib import Path

from provsql_py.families.__main__ import table


def test_the_manual_has_the_registry_s_table():
    page = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
    assert table() in page, "paste the output of `python -m provsql_py.families` into the page"
