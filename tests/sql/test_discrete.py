"""Finite discrete models through SQL."""

import copy
import gzip
import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.types.json import Jsonb

MACHINE = {
    "schemaVersion": 1,
    "id": "machine",
    "variables": [
        {"id": "fault", "states": ["healthy", "faulty"]},
        {"id": "alarm", "states": ["quiet", "sounding"]},
    ],
    "factors": [
        {"id": "prior", "scope": ["fault"], "weights": [0.9, 0.1]},
        {"id": "sensor", "scope": ["fault", "alarm"], "weights": [0.8, 0.2, 0.2, 0.8]},
    ],
}
SOUNDING = {"alarm": "sounding"}


def changed(path, new):
    model = copy.deepcopy(MACHINE)
    target = model
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = new
    return model


def model_of(cardinalities, factors):
    return {
        "schemaVersion": 1,
        "id": "model",
        "variables": [
            {"id": f"v{index}", "states": [str(state) for state in range(count)]}
            for index, count in enumerate(cardinalities)
        ],
        "factors": [
            {"id": f"f{index}", "scope": [f"v{v}" for v in scope], "weights": weights}
            for index, (scope, weights) in enumerate(factors)
        ],
    }


def call(db, function, *arguments):
    texts = [a if isinstance(a, str) else json.dumps(a) for a in arguments]
    return db.one(f"SELECT {function}({', '.join(['%s'] * len(texts))})", texts)


def posterior(db, model, evidence=SOUNDING, queries=("fault",)):
    return call(db, "discrete_posterior", model, evidence, queries)


def probabilities(report):
    return [p for marginal in report["marginals"] for p in marginal["probabilities"]]


def test_the_report_in_a_read_only_transaction(module_db):
    with module_db.transaction():
        module_db.execute("SET TRANSACTION READ ONLY")
        report = posterior(module_db, MACHINE)
    assert report.pop("assignmentsEvaluated") > 0
    assert report == {
        "schemaVersion": 1,
        "status": "complete",
        "request": {"model": MACHINE, "evidence": SOUNDING, "queries": ["fault"]},
        "evidenceProbability": pytest.approx(0.26, rel=1e-14),
        "logEvidenceProbability": pytest.approx(math.log(0.26), rel=1e-14),
        "marginals": [
            {
                "variable": "fault",
                "states": ["healthy", "faulty"],
                "probabilities": pytest.approx([9 / 13, 4 / 13], rel=1e-14),
            }
        ],
    }


def test_models_with_one_id_are_told_apart(module_db):
    assert probabilities(posterior(module_db, MACHINE, {"alarm": "quiet"}))[1] == pytest.approx(
        1 / 37
    )
    other = changed(["factors", 0, "weights"], [0.8, 0.2])
    assert probabilities(posterior(module_db, other)) == pytest.approx([0.5, 0.5])


@st.composite
def small_models(draw):
    cardinalities = draw(st.lists(st.integers(1, 3), min_size=1, max_size=5))
    variables = st.integers(0, len(cardinalities) - 1)
    factors = []
    for scope in draw(
        st.lists(st.lists(variables, unique=True, max_size=3), min_size=1, max_size=5)
    ):
        size = math.prod(cardinalities[variable] for variable in scope)
        weights = st.lists(st.sampled_from([1, 2, 7, 0]), min_size=size, max_size=size)
        factors.append((scope, draw(weights)))
    observed = draw(st.lists(variables, unique=True, max_size=2))
    evidence = {v: draw(st.integers(0, cardinalities[v] - 1)) for v in observed}
    return cardinalities, factors, evidence, draw(st.lists(variables, unique=True, min_size=1))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(problem=small_models())
def test_random_models_agree_with_enumeration(module_db, problem):
    cardinalities, factors, evidence, queries = problem

    def weight(world):
        return math.prod(
            int(
                np.reshape(table, [cardinalities[v] for v in scope])[tuple(world[v] for v in scope)]
            )
            for scope, table in factors
        )

    worlds = {world: weight(world) for world in itertools.product(*map(range, cardinalities))}
    kept = {w: x for w, x in worlds.items() if all(w[v] == s for v, s in evidence.items())}
    model, labelled = (
        model_of(cardinalities, factors),
        {f"v{v}": str(s) for v, s in evidence.items()},
    )
    names, total = [f"v{variable}" for variable in queries], sum(kept.values())
    if not any(worlds.values()):
        with module_db.raises("22023", "DISCRETE_INVALID: model.factors: .*all-zero"):
            posterior(module_db, model, labelled, names)
        return
    report = posterior(module_db, model, labelled, names)
    best = call(module_db, "discrete_map", model, labelled)
    assert report["evidenceProbability"] == pytest.approx(total / sum(worlds.values()), rel=1e-12)
    if not total:
        assert report["status"] == best["status"] == "impossibleEvidence"
        assert (report["logEvidenceProbability"], report["marginals"]) == (None, [])
        assert best["assignment"] is None
        return
    expected = [
        sum(x for world, x in kept.items() if world[variable] == state) / total
        for variable in queries
        for state in range(cardinalities[variable])
    ]
    assert probabilities(report) == pytest.approx(expected, rel=1e-12, abs=0)
    chosen = tuple(int(best["assignment"][f"v{v}"]) for v in range(len(cardinalities)))
    assert kept[chosen] == max(kept.values())
    assert best["probability"] == pytest.approx(kept[chosen] / total)


def test_the_joint_mode_is_not_the_marginal_modes(module_db):
    model = model_of([2, 2], [((0, 1), [0, 3, 2, 2])])
    best = call(module_db, "discrete_map", model)
    assert best["assignment"] == {"v0": "0", "v1": "1"}
    assert best["probability"] == pytest.approx(3 / 7)
    assert probabilities(posterior(module_db, model, {}, ["v0"]))[1] == pytest.approx(4 / 7)


@pytest.mark.parametrize(
    ("weights", "log_share"), [("1e-300, 1e300", -600), ("1e-300, 1", -300), ("1e-400, 1", -400)]
)
def test_tiny_weights_are_no_zero(module_db, weights, log_share):
    model = model_of([2, 2], [((0,), "?"), ((0,), "?"), ((0, 1), [1, 3, 2, 2])])
    text = json.dumps(model).replace('"?"', f"[{weights}]")
    report = posterior(module_db, text, {"v0": "0"}, ["v1"])
    assert (report["status"], report["evidenceProbability"]) == ("complete", 0)
    assert report["logEvidenceProbability"] == pytest.approx(2 * log_share * math.log(10), 1e-13)
    assert probabilities(report) == pytest.approx([0.25, 0.75])


WEIGHTS = ["factors", 1, "weights"]


@pytest.mark.parametrize(
    ("model", "place"),
    [
        ([], "model: must be an object"),
        ("[" * 3000 + "]" * 3000, "model: is nested too deeply"),
        ({"discreteModel": "x"}, 'model: unknown field "discreteModel"'),
        ({"schemaVersion": 1}, 'model: the field "id" is missing'),
        (changed(["schemaVersion"], 2), "model.schemaVersion"),
        (changed(["schemaVersion"], True), "model.schemaVersion"),
        (changed(["id"], ""), "model.id"),
        (changed(["id"], "é" * 129), "model.id"),
        (changed(["variables", 1, "id"], "fault"), r"variables\[1\].id: duplicate"),
        (changed(["variables", 1, "colour"], "red"), r'variables\[1\]: unknown field "colour"'),
        (changed(["variables", 0, "states"], []), r"variables\[0\].states: must not be empty"),
        (changed(["variables", 0, "states"], ["a", "a"]), r"states\[1\]: duplicate"),
        (changed(["variables", 0, "states"], [0, 1]), r"states\[0\]: must be a string"),
        (changed(["factors"], []), "model.factors: must not be empty"),
        (changed(["factors", 1, "id"], "prior"), r"factors\[1\].id: duplicate"),
        (changed(["factors", 1, "scope"], ["fault", "fault"]), r"scope\[1\]: duplicate"),
        (changed(["factors", 1, "scope"], ["fault", "Alarm"]), 'unknown variable "Alarm"'),
        (changed(WEIGHTS, [1, 1, 1]), 'has 3 entries, and the scope needs 4 .factor "sensor"'),
        (changed(WEIGHTS, [1, 1, 1, [1]]), r"factors\[1\].weights\[3\]"),
        (changed(WEIGHTS, [1, -1, 1, 1]), r"weights\[1\]"),
        (changed(WEIGHTS, [1, "NaN", 1, 1]), r"weights\[1\]"),
        (changed(WEIGHTS, [1, True, 1, 1]), r"weights\[1\]"),
        (changed(WEIGHTS, [1, 10**400, 1, 1]), r"weights\[1\]: must be a finite number"),
        (changed(WEIGHTS, [0, 0, 0, 0]), "weight zero"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_faults_in_a_model_are_placed(module_db, model, place):
    for function in ("discrete_model", "discrete_posterior", "discrete_marginals", "discrete_map"):
        with module_db.raises("22023", f"^{function}: DISCRETE_INVALID: .*{place}"):
            call(module_db, function, model)


@pytest.mark.parametrize(
    ("evidence", "queries", "place"),
    [
        ([], ["fault"], "evidence: must be an object"),
        ({"siren": "quiet"}, ["fault"], 'evidence: unknown variable "siren"'),
        ({"alarm": "Quiet"}, ["fault"], r'evidence\["alarm"\]: unknown state "Quiet"'),
        ({"alarm": 1}, ["fault"], r'evidence\["alarm"\]: a state is a string, not 1'),
        ({"alarm": None}, ["fault"], r'evidence\["alarm"\]: a state is a string, not null'),
        ({}, [], "queries: must not be empty"),
        ({}, {}, "queries: must be an array"),
        ({}, ["fault", "fault"], r"queries\[1\]: duplicate"),
        ({}, ["siren"], r"queries\[0\]: unknown variable"),
    ],
)
def test_faults_in_a_question_are_placed(module_db, evidence, queries, place):
    with module_db.raises("22023", f"DISCRETE_INVALID: {place}"):
        posterior(module_db, MACHINE, evidence, queries)


def test_nulls_and_defaults(module_db):
    model = (Jsonb(MACHINE),)
    assert module_db.row(
        """SELECT discrete_posterior(NULL), discrete_map(NULL), discrete_model(NULL),
                  discrete_log_evidence(NULL, '{}'), discrete_model_from_bif(NULL),
                  (SELECT count(*) FROM discrete_marginals(NULL))"""
    ) == (None, None, None, None, None, 0)
    assert module_db.rows("SELECT * FROM discrete_marginals(%s, NULL, NULL)", model) == [
        ("fault", "healthy", pytest.approx(0.9)),
        ("fault", "faulty", pytest.approx(0.1)),
        ("alarm", "quiet", pytest.approx(0.74)),
        ("alarm", "sounding", pytest.approx(0.26)),
    ]
    report = module_db.one("SELECT discrete_posterior(%s, NULL)", model)
    assert report["request"] == {"model": MACHINE, "evidence": {}, "queries": ["fault", "alarm"]}
    assert (report["evidenceProbability"], report["logEvidenceProbability"]) == (1, 0)


def test_a_handle_serves_any_connection_and_search_path(module_db, connect):
    handle = call(module_db, "discrete_model", MACHINE)
    assert len(json.dumps(handle)) < 60
    assert call(module_db, "discrete_model", handle) == handle
    other = connect(module_db.dsn)
    other.execute("SET search_path = ''")
    other.execute("SET default_transaction_read_only = on")
    report = call(other, "provsql.discrete_posterior", handle, SOUNDING, ["fault"])
    assert report == posterior(module_db, MACHINE)
    rows = other.rows("SELECT * FROM provsql.discrete_marginals(%s)", (Jsonb(handle),))
    assert rows[-1] == ("alarm", "sounding", pytest.approx(0.26))
    assert call(other, "provsql.discrete_model", MACHINE) == MACHINE


def test_a_handle_that_was_rolled_back_is_not_answered_from_the_cache(module_db):
    with module_db.transaction(force_rollback=True):
        handle = call(module_db, "discrete_model", changed(["id"], "passing"))
        assert posterior(module_db, handle)["status"] == "complete"
    with module_db.raises("42704", "names no gate"):
        posterior(module_db, handle)


def test_a_lateral_join_over_cases_some_of_which_are_impossible(module_db):
    join = """
        WITH cases(id, found) AS MATERIALIZED (
          SELECT id, found
          FROM (VALUES (1, '{"v1": "0"}'::jsonb), (2, '{"v1": "2"}'),
                       (3, '{"v1": "1"}')) c(id, found)
          WHERE %(all)s OR discrete_log_evidence(%(model)s, found) > '-Infinity')
        SELECT id, probability
        FROM discrete_model(%(model)s) model, cases, discrete_marginals(model, found, '["v0"]')
        WHERE state = '1' ORDER BY id"""
    model = Jsonb(model_of([2, 3], [((0, 1), [1, 3, 0, 4, 1, 0])]))
    with module_db.raises("22000", 'impossible evidence: {"v1": "2"}'):
        module_db.rows(join, {"model": model, "all": True})
    rows = module_db.rows(join, {"model": model, "all": False})
    assert rows == [(1, pytest.approx(0.8)), (3, pytest.approx(0.25))]


def test_the_largest_models_that_are_always_admitted(module_db):
    generator = np.random.default_rng(0)
    scopes = [generator.permutation(16)[:10] for _ in range(256)]
    tables = generator.integers(5, 10, (256, 1024))
    model = model_of([2] * 16 + [1] * 16, zip(scopes, tables.tolist(), strict=True))
    worlds = np.indices([2] * 16).reshape(16, -1)
    logs = sum(
        np.log(table)[2 ** np.arange(9, -1, -1) @ worlds[scope]]
        for scope, table in zip(scopes, tables, strict=True)
    )
    weights = np.exp(logs - logs.max())
    found = probabilities(posterior(module_db, model, {}, [f"v{v}" for v in range(16)]))
    np.testing.assert_allclose(found[1::2], worlds @ weights / weights.sum(), rtol=1e-9)


def test_a_chain_of_ten_thousand(module_db):
    model = model_of([2] * 10_000, [((v, v + 1), [9999, 1, 1, 9999]) for v in range(9999)])
    report = posterior(module_db, model, {"v0": "1"}, ["v9999"])
    assert probabilities(report)[1] == pytest.approx((1 + 0.9998**9999) / 2, rel=1e-10)


def all_pairs(count):
    return model_of(
        [2] * count, [(p, [2, 1, 1, 2]) for p in itertools.combinations(range(count), 2)]
    )


def test_a_model_too_costly_is_refused_with_its_size(module_db):
    with module_db.raises("54000", r"DISCRETE_LIMIT.*1\.10e\+12"):
        posterior(module_db, all_pairs(40), {}, ["v0"])


def test_a_timeout_gives_no_answer_and_spoils_nothing(module_db):
    with module_db.raises("57014", "timeout"), module_db.transaction():
        module_db.execute("SET LOCAL statement_timeout = 100")
        posterior(module_db, all_pairs(25), {}, ["v0"])
    assert probabilities(posterior(module_db, MACHINE))[1] == pytest.approx(4 / 13)


def published(db, path):
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return db.one("SELECT discrete_model(discrete_model_from_bif(%s))", (text.decode(),))


def test_published_networks_load_and_match_their_references(module_db, reference):
    checked = 0
    for path in sorted((reference / "bnlearn").glob("*.bif*")):
        handle = published(module_db, path)
        assert call(module_db, "discrete_log_evidence", handle, {}) == 0
        answers = path.with_name(path.name.split(".")[0] + ".reference.json")
        for case in json.loads(answers.read_text())["evidence_sets"] if answers.exists() else []:
            report = posterior(module_db, handle, case["evidence"], list(case["marginals"]))
            assert report["logEvidenceProbability"] == pytest.approx(case["log_evidence"], abs=1e-9)
            for found in report["marginals"]:
                expected = case["marginals"][found["variable"]]
                by_state = dict(zip(found["states"], found["probabilities"], strict=True))
                assert by_state == pytest.approx(expected, abs=1e-9)
            checked += 1
    assert checked >= 20


def test_asia_rules_out_either_without_lung_or_tub(module_db, reference):
    handle = published(module_db, reference / "bnlearn" / "asia.bif")
    report = posterior(module_db, handle, {"either": "yes", "lung": "no", "tub": "no"}, ["smoke"])
    assert report["status"] == "impossibleEvidence"
