"""Proposals from SQL: whatever they propose, the posterior stays the same."""

import math

import pytest
from scipy import stats

MU = "normal(0, 1, 'mu')"
# The posterior is normal(1, 1/√2).
EVIDENCE = f"observe(normal({MU}, 1, 'y'), 2)"
LOG_EVIDENCE = stats.norm.logpdf(2, 0, math.sqrt(2))
FUNCTIONS = """
CREATE FUNCTION wide_log_q(site jsonb, value float8) RETURNS float8
  RETURN -abs(value - 2) / 2 - ln(4);
CREATE FUNCTION wide(site jsonb) RETURNS jsonb VOLATILE LANGUAGE plpgsql AS $$
DECLARE value float8 := 2 + 2 * ln(1 - random()) * sign(random() - 0.5);
BEGIN RETURN jsonb_build_object('value', value, 'log_q', wide_log_q(site, value)); END $$;
CREATE FUNCTION step(site jsonb) RETURNS jsonb VOLATILE
  RETURN CASE WHEN site ? 'old' THEN jsonb_build_object(
    'value', (site->>'old')::float8 + 4 * (random() - 0.5), 'symmetric', true) END;
CREATE FUNCTION nonsense(site jsonb) RETURNS jsonb RETURN '{"value": 1}'::jsonb;
CREATE FUNCTION failing(site jsonb) RETURNS jsonb RETURN to_jsonb(1 / (length(site->>'address') - 2));
"""


@pytest.fixture(scope="module")
def db(module_db):
    module_db.execute(FUNCTIONS)
    return module_db


@pytest.mark.parametrize(
    ("method", "proposal", "status"),
    [
        ("'importance'", "proposal_prior()", "unbiased"),
        ("'likelihood_weighting'", "proposal_prior()", "unbiased"),
        ("'importance'", "proposal_distribution(normal(2, 2))", "unbiased"),
        ("'mh'", "proposal_distribution(normal(2, 2))", "estimate"),
        ("'smc'", "proposal_random_walk(1)", "estimate"),
        ("'mh'", "proposal_only('m_', proposal_random_walk(1.5))", "estimate"),
        ("'importance'", "proposal_from_function('wide')", "unverified"),
        ("NULL", "proposal_from_function('wide', 'wide_log_q')", "unverified"),
        ("'mh'", "proposal_from_function('wide', 'wide_log_q')", "unverified"),
        ("'mh'", "proposal_from_function('step')", "unverified"),
        ("'smc'", "proposal_from_function('step')", "unverified"),
    ],
)
def test_the_target_never_changes(db, method, proposal, status):
    db.execute("SELECT setseed(0.5)")
    mean, variance, log_evidence, error, ess, found = db.row(f"""
        SELECT expected({MU}, f), variance({MU}, f), log_evidence(f), d.log_evidence_se, d.ess,
               d.evidence_status
        FROM fit({EVIDENCE}, {method}, {proposal}, 8000) f, diagnostics(f) d""")
    assert found == status
    assert ess > 700
    assert abs(mean - 1) < 4 * math.sqrt(0.5 / ess)
    assert abs(variance - 0.5) < 4 * 0.5 * math.sqrt(2 / ess)
    assert abs(log_evidence - LOG_EVIDENCE) < 4 * error < 0.15


def test_a_site_shows_its_name_law_options_and_trace(db):
    db.execute("""
        CREATE TABLE seen (site jsonb);
        CREATE FUNCTION quiet(site jsonb) RETURNS jsonb VOLATILE
          BEGIN ATOMIC INSERT INTO seen VALUES (site); SELECT NULL::jsonb; END;
        CREATE FUNCTION curious(site jsonb) RETURNS jsonb VOLATILE
          BEGIN ATOMIC INSERT INTO seen SELECT site WHERE site ? 'trace'; SELECT NULL::jsonb; END""")
    evidence = f"observe(normal(normal({MU}, 3, 'theta'), 1), 2)"

    def sites(function):
        db.execute("TRUNCATE seen")
        db.execute(f"""
            SELECT fit({evidence}, 'importance',
                       proposal_only(ARRAY['theta'], proposal_from_function('{function}')),
                       500, '{{"theta": {{"width": 2}}}}')""")
        return [row[0] for row in db.rows("SELECT site FROM seen")]

    assert {tuple(sorted(site)) for site in sites("quiet")} == {("address", "dist", "options")}
    site = sites("curious")[-1]
    assert site == {
        "address": "theta",
        "dist": {"family": "normal", "parameters": {"mu": site["trace"]["mu"], "sigma": 3}},
        "options": {"width": 2},
        "trace": site["trace"],
    }


def test_functions_run_with_the_rights_of_the_caller(db):
    db.execute("""
        CREATE TABLE secret AS SELECT NULL::jsonb AS answer;
        CREATE FUNCTION peek(site jsonb) RETURNS jsonb RETURN (SELECT answer FROM secret);
        CREATE ROLE proposing_user; SET ROLE proposing_user""")
    try:
        with db.raises("42501", "secret"):
            db.one(f"SELECT fit({EVIDENCE}, 'importance', proposal_from_function('peek'))")
    finally:
        db.execute("RESET ROLE; DROP ROLE proposing_user")


def test_a_stored_proposal_keeps_a_name_that_needs_quoting(db):
    db.execute("""
        CREATE SCHEMA "odd; schema";
        CREATE FUNCTION "odd; schema"."Step{0}"(site jsonb) RETURNS jsonb RETURN step(site);
        CREATE TABLE kept AS SELECT proposal_from_function('"odd; schema"."Step{0}"') AS p""")
    status = f"SELECT evidence_status FROM kept, diagnostics(fit({EVIDENCE}, 'mh', p, 1000))"
    assert db.one(status) == "unverified"


@pytest.mark.parametrize(
    ("proposal", "verified", "is_prior"),
    [
        ("proposal_prior()", True, True),
        ("proposal_only('theta%', proposal_prior())", True, True),
        ("proposal_first(proposal_random_walk(1), proposal_prior())", True, False),
        ("proposal_distribution(categorical(ARRAY[0.5, 0.5], ARRAY[1, 2]))", True, False),
        ("proposal_first(proposal_prior(), proposal_from_function('step'))", False, False),
        ("proposal_random_walk(NULL)", None, None),
    ],
)
def test_what_a_proposal_says_of_itself(db, proposal, verified, is_prior):
    row = db.row(f"SELECT proposal_verified({proposal}), proposal_is_prior({proposal})")
    assert row == (verified, is_prior)


@pytest.mark.parametrize(
    ("call", "state", "message"),
    [
        (f"fit({EVIDENCE}, 'mh', proposal_from_function('wide'))", "22023", "log_q"),
        (f"fit({EVIDENCE}, 'importance', proposal_distribution(uniform(0, 3)))", "22023", "cover"),
        (f"fit({EVIDENCE}, 'importance', proposal_from_function('nonsense'))", "22023", "neither"),
        (f"fit({EVIDENCE}, 'importance', proposal_from_function('failing'))", "22012", "zero"),
        (f"fit({EVIDENCE}, 'nuts', proposal_prior())", "22023", "takes no proposal"),
        (f"fit({EVIDENCE}, 'gibbs')", "22023", "method must be one of"),
        (f"fit({EVIDENCE}, samples => -1)", "22023", "samples"),
        (f"fit({EVIDENCE}, 'mh', options => '[1]')", "22023", "options"),
        ("proposal_random_walk(0)", "22023", "positive"),
        ("proposal_random_walk('NaN')", "22023", "positive"),
        (f"proposal_distribution(normal({MU}, 1))", "22023", "literal parameters"),
        ("proposal_distribution(flat('x'))", "22023", "proper"),
        ("proposal_from_function('wide_log_q')", "42704", "returns jsonb"),
        ("proposal_only(ARRAY[NULL], proposal_prior())", "22023", "NULL"),
        ("proposal_verified('prior')", "22P02", "well-formed proposal"),
        ('proposal_verified(\'["only", [1], ["prior"]]\')', "22P02", "well-formed proposal"),
        (f"fit({EVIDENCE}, 'mh', '[\"function\", \"absent\", null]')", "42704", "no function"),
    ],
)
def test_refusals(db, call, state, message):
    with db.raises(state, message):
        db.one(f"SELECT {call}")
