"""The SQL in the manual runs: each page from top to bottom, in psql, in a database of its own."""

import os
import re
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```sql\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def script(page):
    """A page with all but its SQL blanked, so that psql's line numbers are the page's."""
    text, kept, position = page.read_text(encoding="utf-8"), "", 0
    for block in BLOCK.finditer(text):
        kept += ";" + "\n" * text.count("\n", position, block.start(2)) + block[2]
        position = block.end(2)
    return kept


PAGES = [*CHECKOUT.glob("README.md"), *sorted(CHECKOUT.glob("docs/*.md"))]


def run_page(page, postgres, dsn):
    sql = script(page)
    creates = re.search(r"^\s*CREATE EXTENSION provsql_py\b", sql, re.MULTILINE)
    set_up = [] if creates else ["--command=CREATE EXTENSION provsql_py CASCADE"]
    return subprocess.run(
        [postgres.program("psql"), "-X", "--set=ON_ERROR_STOP=1", *set_up, "--file=-", dsn],
        input=sql,
        env=os.environ | {"PGOPTIONS": "-c search_path=public,provsql", "PGCLIENTENCODING": "UTF8"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


@pytest.mark.parametrize("page", list(filter(script, PAGES)), ids=lambda page: page.name)
def test_page_runs(page, postgres, empty_dsn):
    result = run_page(page, postgres, empty_dsn)
    assert result.returncode == 0, result.stderr


def test_a_broken_block_fails_at_its_line(tmp_path, postgres, empty_dsn):
    page = tmp_path / "page.md"
    page.write_text("```sql\nSELECT 1\n```\n```text\nnot SQL\n```\n```sql\nSELECT 1 / 0;\n```\n")
    result = run_page(page, postgres, empty_dsn)
    assert result.returncode != 0
    assert ":8: ERROR:  division by zero" in result.stderr
