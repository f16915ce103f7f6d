"""What the adapters share."""

import copy
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from provsql_py.integrations import Event, RandomVariable, catalog
from provsql_py.integrations.values import row_reader


def test_signatures_are_those_of_the_catalog(module_db):
    stored = Path(catalog.__file__).with_name("signatures.json").read_text()
    assert stored == catalog.describe(module_db), "run python -m provsql_py.integrations.catalog"


def test_both_orms_have_every_public_function(module_db):
    from provsql_py.integrations import django
    from provsql_py.integrations.sqlalchemy import func

    names = module_db.rows(
        "SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'provsql'::regnamespace "
        "AND proname !~ '^_' AND prorettype <> 'trigger'::regtype"
    )
    for (name,) in names:
        assert str(getattr(func, name)()) == f"provsql.{name}()"
        assert getattr(django, name.title().replace("_", "")).function == f"provsql.{name}"
    assert not hasattr(func, "nromal")
    assert not hasattr(django, "Nromal")


def test_adapters_import_neither_numpy_nor_the_engine():
    script = """
import sys
from provsql_py.integrations import alembic, django, psycopg, sqlalchemy
django.Normal(0, 1), sqlalchemy.func.normal(0, 1)
print(*(name for name in sys.modules if name.startswith(("numpy", "provsql_py.", "sqlglot"))))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert loaded
    assert [name for name in loaded if not name.startswith("provsql_py.integrations")] == []


def test_values_are_plain_data():
    value = RandomVariable("normal(0,1)@x")
    assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
    assert len({value, RandomVariable(value.text), Event("one()"), RandomVariable("one()")}) == 3
    row = row_reader((("lo", "double precision"),))('{"lo": "-Infinity"}')
    assert pickle.loads(pickle.dumps(row)).lo == -np.inf


@pytest.mark.parametrize("number", [2, 2.0, Decimal(2), np.float32(2), np.int64(2)])
def test_a_number_is_a_constant(number):
    assert RandomVariable.of(number) == RandomVariable("2")


@pytest.mark.parametrize("wrong", [True, Event("one()"), [1.0], float("nan")])
def test_other_things_are_no_random_variables(wrong):
    with pytest.raises((TypeError, ValueError), match="cannot be a"):
        RandomVariable.of(wrong)


def test_only_a_certain_event_has_a_truth():
    assert Event.of(True)
    assert not Event.of(False)
    with pytest.raises(TypeError, match="probability"):
        bool(Event("gt(normal(0,1)@x,0)"))


def test_a_self_contained_value_needs_no_circuit_table(db):
    db.execute("CREATE TABLE t AS SELECT i, sin(i) + 3 AS x FROM generate_series(1, 3000) i")
    total = db.one("SELECT sum(x) FROM t")
    evidence, chain = db.row("""
        WITH RECURSIVE walk(step, x) AS (
          SELECT 1, normal(0, 1) UNION ALL SELECT step + 1, x + normal(1, 1) FROM walk WHERE step < 300)
        SELECT (SELECT and_agg(observe(normal(normal(0, 1, 'mu'), 1, 'y' || i), x)) FROM t),
               (SELECT x FROM walk WHERE step = 300)""")
    query = "SELECT self_contained(%s::event), self_contained(%s::random_variable)"
    exported = db.row(query, [evidence, chain])
    db.execute("TRUNCATE provsql.gate")
    readouts = "SELECT expected(normal(0, 1, 'mu'), %s), expected(%s)"
    with db.raises("42704"):
        db.execute(readouts, [evidence, chain])
    assert db.row(readouts, exported) == pytest.approx((total / 3001, 299))


def test_a_self_contained_fit_keeps_its_draws(db):
    fitted = db.one("SELECT fit(observe(cauchy(normal(0, 1, 'mu'), 1), 2), 'importance')")
    mean = "SELECT expected(normal(0, 1, 'mu'), %s)"
    before = db.one(mean, [fitted])
    exported = db.one("SELECT self_contained(%s::event)", [fitted])
    assert db.execute("DELETE FROM provsql.gate").rowcount
    assert db.one(mean, [exported]) == before


def test_an_array_in_a_row_holds_floats_only():
    read = row_reader((("draws", "double precision[]"),))
    assert repr(read('{"draws": [3, "Infinity", null]}').draws) == "[3.0, inf, None]"
