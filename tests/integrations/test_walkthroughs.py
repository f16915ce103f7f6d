"""The manual's Python runs, and so does the example application, each on an empty database."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import integrate, stats

CHECKOUT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(command, folder, environment):
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("page", ["psycopg", "sqlalchemy", "alembic", "django", "plots"])
def test_page(page, tmp_path, environment):
    """A block that starts with a file's name is that file. The other Python is one script."""
    blocks = BLOCK.findall((CHECKOUT / f"docs/{page}.md").read_text(encoding="utf-8"))
    assert blocks
    script, undrawn = "", False
    for language, code in blocks:
        if "--circuit" in code and not shutil.which("dot"):
            undrawn = True
        elif language == "sh":
            run(["sh", "-ec", code], tmp_path, environment)
        elif name := re.match(r"# (\S+\.py)\n", code):
            (tmp_path / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name[1]).write_text(code)
        else:
            script += code
    run([sys.executable, "-c", script], tmp_path, environment)
    if undrawn:
        pytest.skip("all ran but the circuit, since Graphviz is not installed")


REQUESTS = """
from app import app

client = app.test_client()
assert client.get("/checkout").status_code == 404
for arm, conversions in [("old", 120), ("new", 145)]:
    assert client.put(f"/checkout/arms/{arm}").status_code == 204
    visits = [visit < conversions for visit in range(1000)]
    assert client.post(f"/checkout/arms/{arm}/visits", json=visits).status_code == 204
assert client.put("/other/arms/old").status_code == 204
assert client.post("/checkout/arms/none/visits", json=[True]).status_code == 404
assert client.post("/checkout/arms/old/visits", json=["yes"]).status_code == 400
assert client.get("/other").json["old"]["rate"] == 0.5
print(client.get("/checkout").text)
"""


def test_the_example_application(environment):
    folder = CHECKOUT / "examples/ab_service"
    run(["sh", "-ec", "alembic upgrade head; alembic check"], folder, environment)
    report = json.loads(run([sys.executable, "-c", REQUESTS], folder, environment))
    old, new = stats.beta(121, 881), stats.beta(146, 856)
    chance, _ = integrate.quad(lambda rate: new.pdf(rate) * old.cdf(rate), 0, 0.3)
    loss, _ = integrate.quad(lambda rate: new.cdf(rate) * old.sf(rate), 0, 0.3)  # E(old - new)⁺
    assert report["new"] == pytest.approx(
        {"rate": new.mean(), "chance_to_be_best": chance, "expected_loss": loss}, rel=1e-4
    )
    assert report["old"]["chance_to_be_best"] == pytest.approx(1 - chance, rel=1e-4)
    run(["alembic", "downgrade", "base"], folder, environment)
