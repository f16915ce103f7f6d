"""Many predictions from one posterior take a short way, which must give the same numbers."""

import numpy as np
import pytest

A, B, C, D = (f"normal(0, 2, '{name}')" for name in "abcd")
LINE = f"{A} + {B} * x"
WIDE = f"{LINE} - {C} * z + {D} * x * z"
NOISE = "half_normal(1, 'sigma')"
GROUP = "normal(0, half_normal(1, 'tau'), 'theta[' || id % 3 || ']')"
MODELS = {
    "quadrature": f"observe(bernoulli(sigmoid({LINE})), x + z > 0)",
    "sampled": f"observe(bernoulli(sigmoid({WIDE})), x + z + sin(id * id) > 0)",
    "counts": f"observe(poisson(exp({WIDE})), floor(2 + x + z))",
    "linear": f"observe(normal({LINE} + {GROUP}, {NOISE}, 'y[' || id || ']'), x + z)",
    "conjugate": f"observe(normal({B} * x, 1), x + z)",
}
CASES = [
    ("quadrature", f"expected(sigmoid({LINE}), f)"),
    ("quadrature", f"expected(sigmoid({LINE}) | f)"),
    ("quadrature", f"expected(normal_cdf({LINE}), ev)"),
    (
        "quadrature",
        f"expected(sigmoid({A} + {B} * (x * 1.5 ^ (id - 20)) - 1.5 ^ (id - 20) * x), f)",
    ),
    ("quadrature", f"probability(bernoulli(sigmoid({LINE})) = 1, f)"),
    ("quadrature", f"probability(bernoulli(sigmoid({LINE})) = id / 25, f)"),
    ("sampled", f"expected(binomial(id, sigmoid({WIDE})), f)"),
    ("sampled", f"expected(x * sigmoid({WIDE}) - {A}, f)"),
    ("sampled", f"expected(sigmoid({LINE}) * {C}, f)"),
    ("counts", f"expected(poisson(exp({WIDE})), f)"),
    ("linear", f"expected({LINE} + {GROUP} + normal(z, {NOISE}), f)"),
    # From row 31 on, the name is that of an observed variable.
    (
        "linear",
        f"expected(normal({LINE} + {GROUP}, {NOISE}, 'y[' || id + 9999 * (id < 31)::int || ']'), f)",
    ),
    ("linear", f"stddev(normal({LINE} + {GROUP}, {NOISE}), f)"),
    ("linear", f"variance(laplace({LINE}, 2 + z), f)"),
    ("sampled", f"variance({WIDE}, f)"),
    ("sampled", f"variance(sigmoid({WIDE}), f)"),
    ("conjugate", f"expected(normal({B} * x, id) | f)"),
]


@pytest.fixture(scope="module")
def db(module_db):
    module_db.execute("""
        CREATE TABLE rows AS SELECT id, sin(id) AS x, cos(3 * id) AS z FROM generate_series(1, 40) id;
        CREATE TABLE models (name text, ev event, f event)""")
    for name, observation in MODELS.items():
        module_db.execute(f"""
            INSERT INTO models
            SELECT '{name}', ev, fit(ev) FROM (SELECT and_agg({observation}) AS ev FROM rows) e""")
    return module_db


@pytest.mark.parametrize(("model", "readout"), CASES)
def test_the_short_way_agrees_with_the_ordinary_one(db, model, readout):
    """There is none for `log_probability`, or for a condition inside the expression."""
    function, arguments = readout[:-1].split("(", 1)
    if function == "probability":
        ordinary = f"exp(log_probability({arguments}))"
    elif arguments.endswith("| f"):
        ordinary = f"-expected(-({arguments}))"
    else:
        target, evidence = arguments.rsplit(",", 1)
        ordinary = f"{function}((({target}) | {evidence}) + 0)"
    found, truth = np.array(
        db.rows(
            f"SELECT {readout}, {ordinary} FROM rows, models WHERE name = '{model}' ORDER BY id"
        )
    ).T
    assert found == pytest.approx(truth, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(
    ("model", "target"),
    [("linear", f"normal({LINE} + {GROUP}, {NOISE})"), ("counts", f"poisson(exp({WIDE}))")],
)
def test_intervals_and_distribution_functions(db, model, target):
    def answers(x, evidence):
        return db.rows(
            f"""SELECT quantile({x}, 0.3{evidence}), cdf({x}, 1 + z{evidence}), i.*
                FROM rows, models, credible_interval({x}, 0.9{evidence}) i
                WHERE name = '{model}' ORDER BY id"""
        )

    truth = np.array(answers(f"({target} | f) * 1", ""))
    assert np.array(answers(target, ", f")) == pytest.approx(truth, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(("model", "line"), [("sampled", WIDE), ("quadrature", LINE)])
def test_rows_far_from_a_threshold_get_a_warning_and_no_error(db, model, line):
    event, source = f"sigmoid({line} + 100 * (id % 3 - 1)) > 0.5", "FROM rows, models"
    source += f" WHERE name = '{model}' AND id % 3 <> 1 ORDER BY id"
    db.notices.clear()
    for found, truth in db.rows(f"SELECT probability({event}, f), id % 3 / 2 {source}"):
        assert found == truth
    assert ["close to 0 or 1" in notice for notice in db.notices] == [True]
    with db.raises("22000", "too close to"):
        db.rows(f"SELECT log_probability({event}, f) {source}")


def test_a_fit_that_was_rolled_back_answers_nothing(db):
    query = f"SELECT expected(sigmoid({LINE}), %s::event) FROM rows"
    with db.transaction(force_rollback=True):
        token = db.one(f"SELECT fit(and_agg({MODELS['quadrature']}))::text FROM rows WHERE id > 1")
        db.rows(query, [token])
    with db.raises("42704", "names no gate"):
        db.rows(query, [token])
