"""Questions to the database of fixtures/populate.sql, with their answers worked out by hand."""

import math
from pathlib import Path

import pytest
from packaging.version import Version

from provsql_py import __version__

FIXTURES = Path(__file__).parent.parent / "fixtures"
TABLES, ROWS = (FIXTURES / "populate.sql").read_text().split("-- Rows")

PRECISION = 1 / 100 + 2000 / 4
MU = 4000 / 4 / PRECISION
# The data have a mean of 2 and a variance of 1/2.
LOG_EVIDENCE = -0.5 * (
    2000 * math.log(8 * math.pi) + math.log(100 * PRECISION) + 9000 / 4 - MU**2 * PRECISION
)
CAUCHY_MEAN = 1.789289762  # by quadrature at high precision
FAULT = """SELECT probability FROM others, discrete_marginals(model, '{"alarm": "on"}', '["fault"]')
           WHERE state = 'yes'"""
EXACT = {
    "SELECT expected(x('small'))": 2.5,
    "SELECT variance(x('shifted') - x('small'))": 4,
    "SELECT expected(x('large'))": 302.5,
    "SELECT variance(x('large') + x('small'))": 601,
    "SELECT expected(x('chain'))": 127.5,
    "SELECT variance(x('chain') - x('shifted'))": 254,
    "SELECT variance(token('small')::random_variable + x('small'))": 1,
    "SELECT expected(x('mu'), ev('many'))": MU,
    "SELECT log_evidence(token('many'))": LOG_EVIDENCE,
    "SELECT variance(x('mu'), ev('closed fit') & ev('many'))": 1 / PRECISION,
    "SELECT mean FROM summary(ev('groups')) WHERE name = U&'rate[Troms\\00F8]'": (2 + 12) / 7,
    "SELECT expected(cauchy(0, 1, 'c'), ev('quadrature fit'))": CAUCHY_MEAN,
    "SELECT expected(beta(1, 1, 'p'), ev('statistics'))": 31 / 100,
    "SELECT mean FROM summary(ev('shares')) WHERE name = 'share[2]'": 5 / 8,
    "SELECT expected(x('mixed'))": 0.25 * 3 + 0.75 * 2,
    FAULT: 0.08 / 0.26,
    "SELECT proposal_verified(proposal)::integer FROM others": 1,
    "SELECT probability(token('coin'))": 0.25,
    "SELECT probability(provsql) FROM seen WHERE place = 'marsh'": 0.7,
    "SELECT probability(provsql, ev('marsh')) FROM sightings WHERE id = 1": 0.5 / 0.7,
    "SELECT probability(or_agg(provsql)) FROM weather WHERE day = 1": 0.9,
    "SELECT probability(or_agg(provsql)) FROM weather WHERE sky = 'sun'": 1 - 0.4 * 0.8,
}
SINCE = {"0.2.0": {"SELECT expected(normal(0, 1, 'b'), ev('condensed fit'))": 2 * 5000 / 5001}}
SAMPLED = "SELECT mean, mcse, method FROM summary(ev('weighted fit'))"


def populate(db):
    db.execute(TABLES + ROWS)
    return db


def checked_answers(db, stored_by=__version__):
    """Every answer, once it is found right. The last is that of the stored draws."""
    truths = dict(EXACT)
    for version, more in SINCE.items():
        truths |= more if Version(version) <= Version(stored_by) else {}
    answers = {query: db.one(query) for query in truths}
    assert answers == pytest.approx(truths, rel=1e-8)
    mean, error, method = db.row(SAMPLED)
    assert method == "importance"
    assert abs(mean - CAUCHY_MEAN) < 4 * error < 0.1
    return answers | {SAMPLED: mean}


def check_more_can_be_added(db):
    """New variables and rows are independent of the old, and old ones are still themselves."""
    with db.transaction(force_rollback=True):
        db.execute(
            """INSERT INTO variables VALUES ('new', normal(2.5, 0.5));
               INSERT INTO evidences SELECT 'new', and_agg(observe(normal(x('mu'), 2), 1 + i % 5 / 2.0))
               FROM generate_series(1, 2000) i;
               INSERT INTO sightings VALUES (4, 'marsh', 0.5);
               INSERT INTO weather VALUES (2, 'rain', 0.7);
               SELECT set_prob(provsql, p) FROM sightings;
               SELECT set_prob(provsql, p) FROM weather"""
        )
        expected = {
            "SELECT variance(x('new') - x('small'))": 0.5,
            "SELECT variance(x('mu'), ev('closed fit') & ev('new'))": 1 / (PRECISION + 500),
            "SELECT probability(provsql) FROM seen WHERE place = 'marsh'": 0.85,
            "SELECT probability(or_agg(provsql)) FROM weather WHERE day = 2": 0.9,
            "SELECT (x('small')::uuid = token('small'))::integer": 1,
        }
        assert {query: db.one(query) for query in expected} == pytest.approx(expected, rel=1e-9)
