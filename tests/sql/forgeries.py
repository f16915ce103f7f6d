"""Forged input for each parser. A forger takes a `random.Random` and gives a query and its text."""

import json
import math
import re
import struct
from base64 import b64decode, b64encode

from bad_calls import MODEL, MU

from provsql_py import families
from provsql_py.circuit.operations import ANY, EVENT, NUMBER, SIGNATURES, VECTOR

LITERALS = ["0", "1", "2", "3", "0.5", "-1", "1e308", "1e-308", "inf", "-inf", "999", "1e15"]
JSON_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    7,
    0.5,
    1e308,
    2**63,
    "",
    "a",
    "@mu",
    "\ud800",
    [],
    {},
    [[]],
    [0],
]
STATE = "bernoulli(0.4, 'z' || {})".format
PLATES = [
    f"observe(normal({MU}, 1), sin(i))",
    f"observe(poisson(exp({MU} + normal(0, 1, 'g' || i % 3))), i % 4)",
    f"observe(normal(normal({MU}, 1, chr(97 + i % 3)), 1, 'y' || i * i), sin(i), 1 + i % 2)",
    f"observe(normal({STATE('i')} + {STATE('i + 1')}, exp({MU})), cos(i))",
    f"observe(categorical(dirichlet('{{1,2}}', 'd'), '{{0,1}}'), i % 2) & (weibull(2, exp({MU})) > i)",
]
SKEWED = f"observe(student_t(4, {MU}, lognormal(0, 1, 's')), 1) & observe(cauchy({MU}, 1), 0)"
BIF = """network n { } variable a { type discrete [ 2 ] { x, y }; } variable b { type discrete [ 2 ] { x, y }; }
         probability ( a ) { table 0.25, 0.75; } probability ( b | a ) { (x) 0.5, 0.5; (y) 0.1, 0.9; }"""
QUERIES = [
    "SELECT DISTINCT a.value FROM uncertain a LEFT JOIN uncertain b USING (value) WHERE a.value IN (1, 2)",
    "SELECT value, count(*) FROM uncertain GROUP BY 1 HAVING sum(value) > 1 ORDER BY 1 LIMIT 2",
    "SELECT * FROM uncertain u WHERE NOT EXISTS (SELECT FROM uncertain WHERE value > u.value) EXCEPT VALUES (1)",
    "WITH RECURSIVE r(n) AS (SELECT value FROM uncertain UNION SELECT n FROM r, uncertain) TABLE r",
]
OF_NUMBERS = [
    *(f"SELECT {name}(%s)" for name in ("expected", "variance", "support", "hdi", "entropy", "posterior", "plot")),
    *("SELECT quantile(%s, 0.3)", "SELECT cdf(%s, 1)", "SELECT rv_sample(%s, 3)", "SELECT circuit_dot(%s)"),
    *("SELECT get_children(%s)", "SELECT expected(sum(%s::random_variable * i)) FROM generate_series(1, 3) i"),
    f"SELECT correlation({MU}, %s)",
]  # fmt: skip
OF_EVIDENCE = [
    *(f"SELECT {name}(%s::event)" for name in ("summary", "diagnostics", "log_evidence", "loo", "chains")),
    *("SELECT draws(%s::event, 3)", f"SELECT hdi({MU}, %s::event)", f"SELECT expected({MU}, %s::event)"),
    f"SELECT summary(fit(%s::event & observe(cauchy({MU}, 2), 1)))",
    "SELECT summary(partial_evidence(%s::event)) FROM generate_series(1, 2)",
]  # fmt: skip
OF_EVENTS = [
    *("SELECT probability(%s)", "SELECT gates(%s)", "SELECT sr_why(%s, 'labels')", "SELECT shapley_all_vars(%s)"),
    *("SELECT diagnostics(fit(%s::event, 'nuts'))", "SELECT diagnostics(fit(%s::event, 'smc'))"),
]  # fmt: skip


def damaged(rng, text, spare):
    """One to three of a text's pieces replaced, dropped or repeated."""
    pieces = re.findall(r"[0-9.]+|\w+|\W", text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        numbers = [place for place, piece in enumerate(pieces) if piece[:1].isdigit()]
        if numbers and rng.random() < 0.5:
            pieces[rng.choice(numbers)] = rng.choice(LITERALS)
        else:
            pieces[rng.randrange(len(pieces))] = rng.choice(["", *pieces, *spare])
    return "".join(pieces)


def damaged_json(rng, document):
    """One node of a document replaced, dropped or repeated."""
    if not (isinstance(document, list | dict) and document and rng.random() < 0.9):
        return rng.choice(JSON_VALUES)
    copy = document.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if (chance := rng.random()) < 0.05:
        del copy[key]
    elif chance < 0.1 and isinstance(copy, list):
        copy.append(copy[key])
    else:
        copy[key] = damaged_json(rng, copy[key])
    return copy


def damaged_payload(rng, text):
    """One packed piece of a value, changed inside its base64."""
    match = rng.choice(list(re.finditer("(?<=[:|]=)[A-Za-z0-9+/=]+", text)))
    payload = bytearray(b64decode(match[0]))
    if payload.startswith(b'{"method"'):
        payload = json.dumps(damaged_json(rng, json.loads(payload))).encode()
    else:
        for _ in range(rng.choice([1, 1, 50])):
            start = 8 * rng.randrange(len(payload) // 8 + 1) % max(len(payload), 1)
            number = rng.choice([math.nan, *map(float, LITERALS)])
            payload[start : start + 8] = struct.pack("<d", number)
    return text[: match.start()] + b64encode(payload).decode() + text[match.end() :]


class Forger:
    """Holds genuine values to start from. The database is one that `bad_calls` has prepared."""

    KINDS = ("circuit", "plate", "fit", "proposal", "discrete", "bif", "query")

    def __init__(self, db):
        def text(sql):
            return db.execute(f"SELECT self_contained(({sql}))::text").fetchone()[0]

        rows = "SELECT {}({}) FROM generate_series(1, {}) i".format
        self._plates = [text(rows("and_agg", row, n)) for row in PLATES for n in (4, 10)]
        self._plates.append(text(rows("partial_evidence", PLATES[0], 10)))
        methods = "exact", "importance", "nuts", "smc"
        self._fits = [text(f"fit({SKEWED}, '{method}', samples => 300)") for method in methods]
        self._row = db.execute("SELECT provsql::text FROM uncertain").fetchone()[0]

    def circuit(self, rng):
        """Well formed, and meaningful only by luck."""
        kind = rng.choice([NUMBER, EVENT])
        queries = OF_NUMBERS if kind == NUMBER else OF_EVIDENCE + OF_EVENTS
        return rng.choice(queries), self._gate(rng, kind, rng.randint(1, 4), False)

    def _gate(self, rng, kind, depth, in_plate):
        def call(op, kinds, in_plate=in_plate):
            return f"{op}({','.join(self._gate(rng, k, depth - 1, in_plate) for k in kinds)})"

        kind = rng.choice([NUMBER, EVENT]) if kind == ANY else kind
        if kind == VECTOR:
            return call("vector", [NUMBER] * rng.choice([1, 2, 2, 2]))
        if depth <= 0 and kind == EVENT:
            return rng.choice(
                [f"input()#{self._row}", f"clauses(){self._row}", "gt(normal(0,1)@mu,0)"]
            )
        if depth <= 0:
            columns = ["$d3:1;2;3", "$d3:0;0.5;0", "beta(2,2)@p*|1:3"] * 3 * in_plate
            return rng.choice(
                [*LITERALS, *["normal(0,1)@mu", "gamma(2,1)@g", "1", "2"] * 3, *columns]
            )
        if (chance := rng.random()) < 0.1 and not in_plate:
            op = rng.choice(["times", "plus"] if kind == EVENT else ["add", "mul", "least"])
            return call(f"{op}[3]", [kind], True)
        if chance < 0.5:
            family = families.get(rng.choice(families.names()))
            leaf = call(family.name, [VECTOR if p.vector else NUMBER for p in family.parameters])
            leaf += f"@v{rng.randrange(10**6)}" + "x*|1:3" * in_plate
            return leaf if kind == NUMBER else f"observe({leaf},{rng.choice(LITERALS[:6])})"
        op = rng.choice([op for op, known in SIGNATURES.items() if known.result in (kind, ANY)])
        signature = SIGNATURES[op]
        tag = {"named": "@n", "fitted": "!1", "skipped": "#s", "input": f"#{self._row}"}.get(op, "")
        return call(op, signature.arguments * rng.randint(1, 1 + 2 * signature.repeats)) + tag

    def plate(self, rng):
        text = rng.choice(self._plates)
        if ":=" in text and rng.random() < 0.5:
            return rng.choice(OF_EVIDENCE), damaged_payload(rng, text)
        return rng.choice(OF_EVIDENCE), damaged(rng, text, "!?*")

    def fit(self, rng):
        text = rng.choice(self._fits)
        if rng.random() < 0.8:
            return rng.choice(OF_EVIDENCE), damaged_payload(rng, text)
        evidence, _, tag = text.rpartition("!")
        return rng.choice(OF_EVIDENCE), f"{damaged(rng, evidence, ())}!{tag}"

    def proposal(self, rng):
        leaf = damaged(rng, "normal(0,2)#q", families.names())
        forms = [["random_walk", 0.5], ["distribution", leaf], ["function", "propose", None]]
        form = ["first", ["like", "m%\\", rng.choice(forms)], ["only", ["mu"], rng.choice(forms)]]
        method = rng.choice(["importance", "mh"])
        query = f"SELECT summary(fit(observe(normal({MU}, 1), 1), '{method}', %s::proposal))"
        return query, json.dumps(
            damaged_json(rng, form if rng.random() < 0.7 else rng.choice(forms))
        )

    def discrete(self, rng):
        model = json.loads(MODEL.strip("'"))
        model["variables"].append({"id": "b", "states": ["x", "y", "z"]})
        model["factors"].append({"id": "g", "scope": ["b", "a"], "weights": [1, 2, 0, 4, 5, 6]})
        function = rng.choice(["posterior", "marginals", "map", "log_evidence"])
        query = f"SELECT discrete_{function}(j->0, j->1) FROM (SELECT %s::jsonb) t(j)"
        return query, json.dumps(damaged_json(rng, [model, {"b": "y"}]))

    def bif(self, rng):
        query = "SELECT discrete_posterior(discrete_model_from_bif(%s))"
        return query, damaged(rng, BIF, ["default", "property", '"', "/*", "//"])

    def query(self, rng):
        return "SELECT rewrite(%s)", damaged(rng, rng.choice(QUERIES), " ".join(QUERIES).split())
