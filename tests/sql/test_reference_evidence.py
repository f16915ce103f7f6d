"""Every published marginal likelihood of the gallery's models, by default and by bridge sampling."""

import csv
import json
from pathlib import Path

import pytest

GALLERY = Path(__file__).parents[2] / "docs" / "gallery"
CLOSED_FORMS = ("conjugate", "elimination", "linear_gaussian", "summation")
MODELS = [
    "arK",
    "beta_binomial-main",
    *(f"coal_mining-{model}" for model in ("main", "no_change")),
    *(f"cookie_cats-retention_{days}" for days in (1, 7)),
    *(f"efron_morris-{pooling}_pooling" for pooling in ("complete", "no", "partial")),
    "eight_schools_noncentered",
    *(f"nile-{model}" for model in ("known_variances", "unknown_scales")),
    *(f"pima_logistic-model{model}_prior_sd_{sd}" for model in (1, 2) for sd in (1, 10)),
    *(f"radiata_pine-model{model}" for model in (1, 2)),
    "rat_tumours-proper_prior",
    "sblri_blr",
]


def is_number(text):
    try:
        float(text or 0)
    except ValueError:
        return False
    return True


def prepare(db, reference, name):
    """Loads the model's table, and returns its evidence and its reference values."""
    data_set, _, key = name.partition("-")
    (folder,) = reference.glob(f"*/{data_set}")
    header, *rows = csv.reader((folder / "data.csv").read_text().splitlines())
    columns = [
        f"{column} {'numeric' if all(is_number(row[place]) for row in rows) else 'text'}"
        for place, column in enumerate(header)
    ]
    db.execute(f"DROP TABLE IF EXISTS {data_set}; CREATE TABLE {data_set} ({', '.join(columns)})")
    with db.cursor().copy(f"COPY {data_set} FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write((folder / "data.csv").read_bytes())
    known = json.loads((folder / "reference.json").read_text())
    evidence = db.one(f"SELECT ({(GALLERY / f'{name}.sql').read_text()})::text")
    return evidence, known["models"][key] if key else known["recomputed"]


def bridged(db, evidence):
    value, _, converged, error = db.row("SELECT * FROM bridge_sampling(%s::event)", [evidence])
    assert converged
    assert error < 0.007
    return value


@pytest.mark.parametrize("name", MODELS)
def test_log_evidence(module_db, reference, name):
    evidence, known = prepare(module_db, reference, name)
    methods = module_db.one("SELECT array_agg(method) FROM diagnostics(%s::event)", [evidence])
    tolerance = 1e-6 if set(methods) <= set(CLOSED_FORMS) else 0.02
    truth = known["log_evidence"]
    for query in ("SELECT log_evidence(%s::event)", "SELECT log_evidence(fit(%s::event))"):
        assert module_db.one(query, [evidence]) == pytest.approx(truth, abs=tolerance)
    assert bridged(module_db, evidence) == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("hypothesis", ["H1", "Hplus"])
def test_the_sleep_study_under_its_improper_prior(module_db, reference, hypothesis):
    null, known_null = prepare(module_db, reference, "sleep_ttest-H0")
    effect, known = prepare(module_db, reference, f"sleep_ttest-{hypothesis}")
    factor = module_db.one("SELECT bayes_factor(%s::event, %s::event)", [effect, null])
    assert factor == pytest.approx(known["bayes_factor_against_H0"], rel=1e-4)
    assert bridged(module_db, null) == pytest.approx(known_null["log_evidence"], abs=0.02)
    assert bridged(module_db, effect) == pytest.approx(known["log_evidence"], abs=0.02)
