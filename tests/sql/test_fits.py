"""Stored posteriors: read anywhere without inference, and continued as rows arrive."""

import math
import subprocess

import numpy as np
import pytest
from scipy import special, stats

MU = "normal(0, 10, 'mu')"
MEAN = f"normal({MU}, 2, 'y[' || id || ']')"
COEFFICIENTS = [f"normal(0, 2, 'b[{n}]')" for n in range(4)]
SMALL = f"bernoulli(sigmoid({COEFFICIENTS[0]} + {COEFFICIENTS[1]} * x1), 'won[' || id || ']')"
LOGISTIC = SMALL.replace("x1", f"x1 + {COEFFICIENTS[2]} * x2 + {COEFFICIENTS[3]} * x3")
_rng = np.random.default_rng(0)
X = np.column_stack([np.ones(1000), _rng.standard_normal((1000, 3))])
WON = (_rng.random(1000) < special.expit(X @ [-0.5, 1, 0.5, 0])).astype(float)
Y = _rng.normal(3, 2, 1000)


def fill(db):
    db.execute("CREATE TABLE rows (x1 float8, x2 float8, x3 float8, won float8, y float8, id int)")
    db.execute(
        "INSERT INTO rows SELECT * FROM unnest(%s::float8[], %s::float8[], %s::float8[], "
        "%s::float8[], %s::float8[]) WITH ORDINALITY",
        [column.tolist() for column in (*X.T[1:], WON, Y)],
    )


@pytest.fixture(scope="module")
def filled(module_db):
    fill(module_db)
    return module_db


@pytest.fixture
def store(filled):
    filled.execute("RESET ALL; SET search_path = public, provsql; DROP TABLE IF EXISTS models")
    filled.execute("CREATE TABLE models (f event); INSERT INTO models VALUES (NULL)")
    return filled


def rows(law, first, last):
    datum = "won" if "won[" in law else "y"
    return (
        f"(SELECT and_agg(observe({law}, {datum})) FROM rows WHERE id BETWEEN {first} AND {last})"
    )


def add(db, evidence, arguments=""):
    db.execute(f"UPDATE models SET f = fit(f & {evidence}{arguments})")


def report(db):
    return db.one("SELECT to_jsonb(d) FROM models, diagnostics(f) d")


def logistic_truth(columns, count=1000):
    """Means, sds and log evidence by a Gauss-Hermite product rule around the mode."""
    x, won, mode = X[:count, :columns], WON[:count], np.zeros(columns)
    for _ in range(20):
        chance = special.expit(x @ mode)
        curvature = x.T * (chance * (1 - chance)) @ x + np.eye(columns) / 4
        mode += np.linalg.solve(curvature, x.T @ (won - chance) - mode / 4)
    factor = np.linalg.cholesky(np.linalg.inv(curvature))
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    places = np.indices((9,) * columns).reshape(columns, -1).T
    points = mode + nodes[places] @ factor.T
    logs = special.log_expit((2 * won - 1) * (points @ x.T)).sum(axis=1)
    logs += (
        stats.norm.logpdf(points, 0, 2) + np.log(weights[places]) + nodes[places] ** 2 / 2
    ).sum(1)
    shares = special.softmax(logs)
    means = shares @ points
    log_evidence = special.logsumexp(logs) + np.log(np.diag(factor)).sum()
    return means, np.sqrt(shares @ (points - means) ** 2), log_evidence


def moments(db, columns):
    each = [f"ARRAY[expected({b}, f), stddev({b}, f)]" for b in COEFFICIENTS[:columns]]
    return np.array(db.row(f"SELECT {', '.join(each)} FROM models")).T


def assert_near_truth(db, count=1000):
    (means, sds), found = moments(db, 4), report(db)
    true_means, true_sds, log_evidence = logistic_truth(4, count)
    assert found["observations"] == count
    assert found["ess"] >= 1000
    assert np.all(np.abs(means - true_means) < 4 * true_sds / math.sqrt(found["ess"]))
    assert sds == pytest.approx(true_sds, rel=4 / math.sqrt(2 * found["ess"]))
    assert (
        abs(db.one("SELECT log_evidence(f) FROM models") - log_evidence)
        < 4 * found["log_evidence_se"]
        < 0.16
    )


def test_a_hundred_conjugate_updates_are_exact_and_stay_one_plate(store):
    store.execute("SET provsql.rv_mc_samples = 0")
    for day in range(100):
        add(store, rows(MEAN, 10 * day + 1, 10 * day + 10))
    mean, log_evidence, text = store.row(
        f"SELECT expected({MU}, f), log_evidence(f), self_contained(f)::text FROM models"
    )
    assert mean == pytest.approx(Y.sum() / 1000.04, 1e-12)
    truth = stats.multivariate_normal(cov=100 + 4 * np.eye(1000)).logpdf(Y)
    assert log_evidence == pytest.approx(truth, abs=1e-6)
    assert (text.count("fitted("), text.count("observe(")) == (1, 1)


def test_a_hundred_quadrature_updates_are_exact(store):
    store.execute("SET provsql.rv_mc_samples = 0")
    continued = 0
    for day in range(100):
        add(store, rows(SMALL, 10 * day + 1, 10 * day + 10))
        continued += "continued from a fit" in report(store)["reason"]
    means, sds, log_evidence = logistic_truth(2)
    assert moments(store, 2) == pytest.approx(np.array([means, sds]), abs=1e-5)
    assert store.one("SELECT log_evidence(f) FROM models") == pytest.approx(log_evidence, abs=1e-5)
    assert continued > 80


@pytest.mark.parametrize(("first", "later"), [("", ""), (", 'smc'", ", 'smc'")])
def test_a_hundred_sampled_updates_match_one_fit(store, first, later):
    add(store, rows(LOGISTIC, 1, 10), first)
    reasons = []
    for day in range(1, 100):
        add(store, rows(LOGISTIC, 10 * day + 1, 10 * day + 10), later)
        reasons.append(report(store)["reason"] or "")
    assert_near_truth(store)
    assert sum("reweighted by 10 new rows" in reason for reason in reasons) > 60
    assert any("resampled and moved" in reason for reason in reasons) or not later


def test_chains_are_continued_too(store):
    add(store, rows(LOGISTIC, 1, 300), ", 'nuts', samples => 2000")
    assert_near_truth(store, 300)
    add(store, rows(LOGISTIC, 301, 303))
    assert "reweighted by 3 new rows" in report(store)["reason"]
    assert_near_truth(store, 303)
    add(store, rows(LOGISTIC, 304, 650))
    assert "resampled and moved" in report(store)["reason"]
    assert_near_truth(store, 650)


def test_rows_that_contradict_the_fit_start_it_afresh(store):
    add(store, rows(LOGISTIC, 1, 5))
    add(store, rows(LOGISTIC, 6, 1000))
    assert report(store)["reason"].startswith("continuing from the fit: ")
    assert_near_truth(store)


@pytest.mark.parametrize("method", ["importance", "likelihood_weighting"])
def test_a_new_group_gets_its_own_variable(store, method):
    law = "normal(normal(normal(3, 1, 'mu'), 0.5, 'theta[' || id / 3 || ']'), 2, 'y[' || id || ']')"
    store.execute(f"SET provsql.inference_method = {method}")
    add(store, rows(law, 1, 7))
    add(store, rows(law, 8, 10))
    groups = np.arange(1, 11) // 3
    covariance = 1 + 0.25 * (groups[:, None] == groups) + 4 * np.eye(10)
    link = 1 + 0.25 * (groups == 3)
    gain = np.linalg.solve(covariance, link)
    found = report(store)
    assert "reweighted by 3 new rows" in found["reason"]
    mean = store.one("SELECT expected(variable(f, 'theta[3]'), f) FROM models")
    assert abs(mean - 3 - gain @ (Y[:10] - 3)) < 4 * math.sqrt((1.25 - gain @ link) / found["ess"])
    truth = stats.multivariate_normal(cov=covariance).logpdf(Y[:10] - 3)
    assert abs(found["log_evidence"] - truth) < 4 * found["log_evidence_se"]


def test_observing_a_variable_of_the_fit_does_not_use_its_draws(store):
    add(store, rows(LOGISTIC, 1, 200))
    add(store, f"observe({COEFFICIENTS[2]}, 0) & observe({COEFFICIENTS[3]}, 0)")
    assert moments(store, 2) == pytest.approx(np.array(logistic_truth(2, 200)[:2]), abs=1e-4)


@pytest.mark.parametrize("law", [MEAN, SMALL, LOGISTIC])
def test_a_retried_job_does_no_harm(store, law):
    add(store, rows(law, 1, 500))
    add(store, rows(law, 501, 505))
    answer = "SELECT log_evidence(f), (SELECT array_agg(mean) FROM summary(f)) FROM models"
    before, size = (
        store.row(answer),
        store.one("SELECT length(self_contained(f)::text) FROM models"),
    )
    add(store, rows(law, 501, 505))
    add(store, rows(law, 300, 503))
    store.execute("UPDATE models SET f = fit(fit(f & NULL::event) & f)")
    assert store.row(answer) == before
    assert store.one("SELECT length(self_contained(f)::text) FROM models") == size
    add(store, rows(law, 400, 510))
    assert report(store)["observations"] == 510


def test_a_fit_and_new_rows_can_be_read_without_fitting(store):
    add(store, rows(LOGISTIC, 1, 500))
    store.execute(f"UPDATE models SET f = {rows(LOGISTIC, 495, 505)} & f")
    assert "reweighted by 5 new rows" in report(store)["reason"]
    assert_near_truth(store, 505)
    store.execute("SET provsql.rv_mc_samples = 0")
    with store.raises("22000", "forbids sampling"):
        report(store)


def test_independent_fits_combine(store):
    add(store, rows(LOGISTIC, 1, 500))
    other = f"fit({rows(MEAN, 1, 10)}, 'mh')"
    both = f"f & {other} & observe(poisson(gamma(1, 1, 'rate')), 0)"
    total = store.one(f"SELECT log_evidence(f) + log_evidence({other}) FROM models")
    found = store.one(f"SELECT log_evidence(fit({both})) FROM models")
    assert found == pytest.approx(total + math.log(0.5), abs=0.005)


ANSWERS = f"""
    SELECT expected({COEFFICIENTS[1]}, f), quantile({COEFFICIENTS[1]} | f, 0.9), log_evidence(f),
           (SELECT to_jsonb(d) FROM diagnostics(f) d)
    FROM models ORDER BY f::text"""


def stored_models(db):
    db.execute("DELETE FROM models")
    for arguments in (rows(SMALL, 1, 900), rows(LOGISTIC, 1, 900), f"{rows(SMALL, 1, 9)}, 'mh'"):
        db.execute(f"INSERT INTO models SELECT fit({arguments})")
    return db.rows(ANSWERS)


@pytest.mark.parametrize(
    "setting", ["rv_mc_samples = 0", "inference_method = nuts", "monte_carlo_seed = -1"]
)
def test_no_setting_makes_another_connection_infer_again(store, connect, setting):
    answers, other = stored_models(store), connect(store.dsn)
    other.execute(f"SET default_transaction_read_only = on; SET provsql.{setting}")
    assert other.rows(ANSWERS) == answers


def test_a_fit_made_read_only_carries_its_draws(store):
    with store.transaction():
        store.execute("SET TRANSACTION READ ONLY")
        text = store.one(f"SELECT fit({rows(LOGISTIC, 1, 1000)})::text")
    assert store.one("SELECT self_contained(%s::event)::text", [text]) == text
    store.execute("UPDATE models SET f = %s::event", [text])
    assert_near_truth(store)


def test_dump_and_restore(store, postgres, empty_dsn, connect):
    answers = stored_models(store)
    dump = subprocess.run([postgres.program("pg_dump"), store.dsn], capture_output=True, check=True)
    restore = [postgres.program("psql"), "-qX", "-v", "ON_ERROR_STOP=1", empty_dsn]
    subprocess.run(restore, input=dump.stdout, capture_output=True, check=True)
    restored = connect(empty_dsn)
    restored.execute("SET provsql.rv_mc_samples = 0")
    assert restored.rows(ANSWERS) == answers


def test_a_standby_reads_and_continues_fits(new_cluster, postgres, connect):
    primary, standby = new_cluster(), new_cluster()
    primary.start()
    db = connect(primary.dsn())
    db.execute("CREATE EXTENSION provsql_py CASCADE; CREATE TABLE models (f event)")
    fill(db)
    answers = stored_models(db)
    postgres.account.private_folder(standby.data)
    postgres.run("pg_basebackup", "-d", primary.dsn(), "-D", standby.data, "-R", "-c", "fast")
    standby.start()
    reader = connect(standby.dsn())
    assert reader.rows(ANSWERS) == answers
    reason = reader.one(f"""
        SELECT e.reason FROM models, diagnostics(f) d, diagnostics(fit(f & {rows(LOGISTIC, 901, 905)})) e
        WHERE d.latents = 4""")
    assert "reweighted by 5 new rows" in reason


def test_a_new_group_every_day(store):
    """With a flat-tailed likelihood nothing integrates out; the truth is by nested quadrature."""
    theta = "normal(normal(0, 5, 'mu'), 1, 'theta[' || (id - 1) / 10 || ']')"
    reasons = []
    for day in range(30):
        add(store, rows(f"logistic({theta}, 1, 'y[' || id || ']')", 10 * day + 1, 10 * day + 10))
        reasons.append(report(store)["reason"])
    grid, step = np.linspace(-4, 10, 701, retstep=True)
    own = np.exp(stats.logistic.logpdf(Y[:300].reshape(30, 10, 1), grid).sum(axis=1))
    links = step * stats.norm.pdf(grid[:, None], grid)
    logs = np.log(own @ links).sum(axis=0) + stats.norm.logpdf(grid, 0, 5)
    last = (own[-1] * grid) @ links / (own[-1] @ links)
    found, shares = report(store), special.softmax(logs)
    means = store.row(
        "SELECT expected(variable(f, 'mu'), f), expected(variable(f, 'theta[29]'), f) FROM models"
    )
    errors = np.array([0.22, 0.55]) / math.sqrt(found["ess"])
    assert np.all(np.abs(means - np.array([shares @ grid, shares @ last])) < 4 * errors)
    truth = special.logsumexp(logs) + math.log(step)
    assert abs(found["log_evidence"] - truth) < 4 * found["log_evidence_se"] < 0.16
    assert sum("reweighted by" in reason for reason in reasons) > 12


def test_cleanup_reclaims_replaced_fits_only(db, connect):
    fill(db)
    db.execute("CREATE TABLE models (f event)")
    db.one(f"SELECT fit({rows(LOGISTIC, 1, 800)})::text")
    answers = stored_models(db)
    assert db.one("SELECT reclaimed FROM circuit_cleanup('0')") > 0
    assert connect(db.dsn).rows(ANSWERS) == answers


POOLED = "normal(0, half_normal(1, 'tau'), 'theta[' || id % 40 || ']')"


@pytest.mark.parametrize(
    ("law", "datum"),
    [
        (f"normal(named({POOLED} + {MU} * cos(id), 'm[' || id || ']') * 1, 1", "sin(id) + id % 40"),
        (f"lognormal({POOLED} + {MU} * cos(id), half_normal(1, 's')", "2 + sin(id) + id % 40"),
        ("poisson(gamma(2, 1, 'r[' || id % 300 || ']') * (2 + cos(id))", "id % 7"),
        ("categorical(dirichlet('{1,1,1}', 'p[' || id % 9 || ']'), '{0,1,2}'", "id % 7 % 3"),
    ],
)
def test_condensed_rows_give_the_answers_of_all_rows(db, connect, law, datum):
    """Through overlapping updates, a cleanup, a copy and another connection."""

    def evidence(first, last):
        observation = f"observe({law}, 'y[' || id || ']'), {datum})"
        return f"(SELECT and_agg({observation}) FROM generate_series({first}, {last}) id)"

    db.execute(f"CREATE TABLE models AS SELECT fit({evidence(1, 9000)}) AS f")
    add(db, evidence(8900, 9100))
    db.execute(
        "SELECT circuit_cleanup('0'); INSERT INTO models SELECT self_contained(f) FROM models"
    )
    assert db.one("SELECT bool_and(self_contained(f)::text LIKE '%)!2:%') FROM models")
    answers = "SELECT log_evidence(f), (SELECT sum(observations) FROM diagnostics(f)) FROM"
    truth = db.one(f"SELECT log_evidence({evidence(1, 9100)})")
    assert connect(db.dsn).rows(f"{answers} models") == [(pytest.approx(truth, abs=1e-5), 9100)] * 2
