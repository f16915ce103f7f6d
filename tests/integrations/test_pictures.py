"""What is drawn is the right distribution."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

from provsql_py.cli import main
from provsql_py.integrations.plots import plot_circuit, plot_posterior

TWO_GROUPS = """
SELECT and_agg(observe(normal(normal(0, 1, 'theta[' || g || ']'), 1), x))
     & observe(normal(normal(0, 1, 'mu'), 1), 1)
FROM (VALUES ('a', -2), ('b', 4)) t(g, x)
"""


def curves(axes):
    return {line.get_label().split(":")[0]: line.get_data() for line in axes.get_lines()}


def test_closed_forms_are_drawn_exactly(module_db):
    query = """SELECT arm, p, observe(binomial(10, p), k)
               FROM (VALUES ('$A', 2), ('B$', 7)) t(arm, k), beta(2, 3) p"""
    (axes,) = plot_posterior(module_db, query).axes
    laws = {"$A": stats.beta(4, 11), "B$": stats.beta(9, 6), "prior": stats.beta(2, 3)}
    assert curves(axes).keys() == laws.keys()
    for label, (x, density) in curves(axes).items():
        assert density == pytest.approx(laws[label].pdf(x), abs=1e-3)
    low, median, high = laws["B$"].ppf([0.025, 0.5, 0.975])
    assert f"median {median:.3}, 95% in [{low:.3}, {high:.3}]" in axes.get_lines()[1].get_label()


def test_an_estimated_density_keeps_its_height_at_a_bound(module_db):
    (axes,) = plot_posterior(module_db, "SELECT abs(normal(0, 1) + laplace(0, 1e-6))").axes
    x, density = axes.get_lines()[0].get_data()
    # 40,000 draws and a bandwidth of 0.08 give a standard error of 0.012 at the bound.
    assert density == pytest.approx(stats.halfnorm.pdf(x), abs=0.05)


def test_a_narrow_peak_stays_narrow(module_db):
    (axes,) = plot_posterior(module_db, "SELECT mixture(0.3, normal(-5, 0.2), normal(5, 2))").axes
    # The cells are 0.07 wide and the bandwidth is 0.12, which lower the peak by 15%.
    assert axes.get_lines()[0].get_ydata().max() > 0.8 * 0.3 * stats.norm.pdf(0, 0, 0.2)


def test_a_discrete_variable_is_drawn_as_bars(module_db):
    (axes,) = plot_posterior(module_db, "SELECT binomial(3, 0.25)").axes
    heights = [bar.get_height() for bar in axes.patches]
    assert heights == pytest.approx(stats.binom.pmf(range(4), 3, 0.25), abs=0.01)  # 4 errors


def test_an_evidence_alone_shows_its_names_and_no_improper_prior(module_db):
    figure = plot_posterior(module_db, TWO_GROUPS)
    assert {axes.get_title("left") for axes in figure.axes} == {"theta[a]", "theta[b]", "mu"}
    (axes,) = plot_posterior(module_db, "SELECT observe(normal(flat('mu'), 1), 3)").axes
    assert list(curves(axes)) == ["posterior"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_circuit(module_db, tmp_path):
    plot_circuit(module_db, "SELECT normal(0, 1, %s) > 2", tmp_path / "a.svg", ['<b> & "c"'])
    picture = (tmp_path / "a.svg").read_text()
    assert ">&lt;b&gt; &amp; &quot;c&quot;</text>" in picture
    assert ">normal(0, 1)</text>" in picture


@pytest.mark.parametrize(
    ("arguments", "start"),
    [(["-o", "a.png"], b"\x89PNG"), (["-o", "a.svg"], b"<?xml")],
)
def test_the_command(module_db, tmp_path, monkeypatch, arguments, start):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", "--dsn", module_db.dsn, *arguments, "SELECT normal(7 % 4, 1)"]) == 0
    assert (tmp_path / arguments[1]).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["SELECT 1"], "no random_variable"),
        (["SELECT NULL::random_variable"], "no random_variable"),
        (["CREATE TABLE t ()"], "no random_variable"),
        (["SELECT normal(0, 1) > 0"], "no named variable"),
        (["SELECT normal(i, 1) FROM generate_series(1, 11) i"], "more than 10 rows"),
        (["SELECT normal(0, -1)"], "sigma"),
        (["SELECT normal(0, 1)", "-o", "a.txt"], ".png"),
        (["SELECT normal(0, 1)", "-o", "absent/a.png"], "absent"),
        (["SELECT normal(0, 1), normal(0, 1)", "--circuit"], "several"),
        ([TWO_GROUPS, "--name", "nu"], "nu"),
    ],
)
def test_the_command_names_what_is_wrong(
    module_db, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", "--dsn", module_db.dsn, *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("method", ["auto", "mh"])
def test_arviz(module_db, method):
    import arviz

    from provsql_py.integrations.arviz import to_arviz

    with module_db.transaction(force_rollback=True):
        module_db.execute(f"SET provsql.inference_method = {method}")
        module_db.execute("SET provsql.monte_carlo_seed = 1")
        data = to_arviz(module_db, module_db.one(TWO_GROUPS))
    table = arviz.summary(data, kind="all", round_to="none")
    for name, mean in {"theta[a]": -1, "theta[b]": 2, "mu": 0.5}.items():
        assert table["mean"][name] == pytest.approx(mean, abs=4 * table["mcse_mean"][name])
    mu = data.posterior["mu"].values
    correlation = np.corrcoef(mu[0, 1:], mu[0, :-1])[0, 1]
    if method == "mh":
        assert len(mu) > 1
        assert correlation > 0.1  # the order is the sampler's
    else:
        assert mu.shape == (1, 4000)
        assert abs(correlation) < 4 / np.sqrt(4000)
        assert all(row["exact"] for row in json.loads(data.attrs["diagnostics"]))
