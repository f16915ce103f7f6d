"""Calls with bad arguments to each public function and each operator's function in the catalog."""

from typing import NamedTuple

import psycopg

SETTINGS = "SET statement_timeout = '60s'; SET provsql.rv_mc_samples = 200; SET jit = off"
MU = "normal(0, 1, 'mu')"
EVIDENCE = f"observe(normal({MU}, 1, 'y'), 1) & observe(normal({MU}, 1, 'z'), 2)"
NOWHERE = "'00000000-0000-4000-8000-000000000000'"
MODEL = """'{"schemaVersion": 1, "id": "m", "variables": [{"id": "a", "states": ["x", "y"]}],
             "factors": [{"id": "f", "scope": ["a"], "weights": [1, 3]}]}'"""
GARBAGE = ["''", "'x''\"\\ü(%s'", NOWHERE, "repeat('(', 3000)"]
NUMBERS = ["'NaN'", "'Infinity'", "'-Infinity'", "0", "-1", "1e308", "-1e308", "5e-324"]
WHOLE = ["0", "-1", "2147483647"]
VARIABLES = [
    *GARBAGE,
    *("'nan'", "'inf'", "'-inf'", "-1", "1e308", "'one()'", "'normal(0,-1)#a'", "'ln(-1)'"),
    *("flat('f')", "cauchy(0, 1e308)", "poisson(1e15)", f"{MU} | gate_zero()", "'vector(1)'"),
]
EVENTS = [
    *GARBAGE,
    *("false", "true", "'normal(0,1)#a'", "'input()#a'", "'clauses();&'", "'fitted(one())!1:::'"),
    *("observe(poisson(gamma(1, 1, 'g')), -1)", f"observe(normal({MU}, 1e-300), 1e300)"),
    *("flat('f') > 0", "(SELECT provsql FROM uncertain)"),
]
# For each type, a good value and bad ones. NULL is added to the bad ones.
SCALARS = {
    "double precision": ("0.5", NUMBERS),
    "real": ("0.5", NUMBERS[:5]),
    "numeric": ("0.5", [*NUMBERS[:5], "1e999"]),
    "smallint": ("1", WHOLE[:2]),
    "integer": ("2", WHOLE),
    "bigint": ("2", [*WHOLE, "9223372036854775807"]),
    "boolean": ("true", ["false"]),
    "text": ("'1'", GARBAGE),
    "bytea": ("'claim'", ["''"]),
    "uuid": ("(SELECT provsql FROM uncertain)", [NOWHERE, f"{MU}::uuid"]),
    "interval": ("'1 day'", ["'-1 day'", "'100000 years'"]),
    "regclass": ("'labels'", ["0", "'uncertain'", "'labels_provenance_idx'", "'\"no column\"'"]),
    "regproc": ("'propose'", ["0", "1", "'pg_backend_pid'"]),
    "regtype": ("'integer'", ["0", "1"]),
    "jsonb": ("'{}'", ["'null'", "'[]'", "'[[1]]'", "'1e999'", "'{\"a\": {\"a\": [null]}}'",
                       "repeat('[', 2000) || repeat(']', 2000)", f"jsonb_build_object('discreteModel', {NOWHERE})"]),
    "random_variable": ("beta(2, 2, 'x')", VARIABLES),
    "event": (f"{MU} > 0", EVENTS),
    "proposal": ("proposal_prior()", [*GARBAGE[:3], "'[\"random_walk\", -1]'", "'[\"function\", \"(\", null]'"]),
}  # fmt: skip
GOOD_BY_NAME = {
    ("ev", "event"): EVIDENCE,
    ("x", "random_variable"): MU,
    ("token", "event"): "(SELECT provsql FROM uncertain)",
    ("input", "event"): "(SELECT provsql FROM uncertain)",
    ("model", "jsonb"): MODEL,
    ("queries", "jsonb"): "'[\"a\"]'",
    ("name", "text"): "'mu'",
    ("sql", "text"): "'SELECT 1 FROM uncertain'",
    ("key", "text"): "'value'",
    ("col", "text"): "'value'",
    ("gate_type", "text"): "'input'",
    ("method", "text"): "'auto'",
    ("tbl", "regclass"): "'uncertain'",
}


class Function(NamedTuple):
    name: str
    names: list[str]
    types: list[str]
    required: int
    variadic: bool
    columns: str

    def call(self, values):
        """Arguments that are left out take their defaults."""
        typed = [f"({value})::{kind}" for value, kind in zip(values, self.types, strict=False)]
        if self.variadic:
            typed[-1] = "VARIADIC " + typed[-1]
        call = f'provsql."{self.name}"({", ".join(typed)})'
        return f"SELECT * FROM {call} {self.columns}" if self.columns else f"SELECT {call}"


def prepare(db):
    db.execute(
        """CREATE TABLE uncertain AS SELECT 1 AS value; CREATE TABLE "no column" ();
           SELECT add_provenance('uncertain'), create_provenance_mapping('labels', 'uncertain', 'value');
           CREATE FUNCTION propose(site jsonb) RETURNS jsonb LANGUAGE sql RETURN site"""
    )
    db.execute(SETTINGS)
    return db


def public_functions(db):
    rows = db.execute(
        """SELECT proname, coalesce(proargnames, '{}'), proargtypes::regtype[]::text[],
                  pronargs - pronargdefaults, provariadic <> 0,
                  CASE WHEN prorettype = 'record'::regtype AND proallargtypes IS NULL THEN 'AS t(n integer)' END
           FROM pg_proc WHERE pronamespace = 'provsql'::regnamespace
             AND (proname !~ '^_' OR oid IN (SELECT oprcode FROM pg_operator)) ORDER BY oid"""
    )
    return [Function(*row) for row in rows]


def choices(kind, name=""):
    """A type that is not listed above fails here, so that no new function goes untested."""
    if not kind.endswith("[]"):
        good, bad = SCALARS[kind]
        return GOOD_BY_NAME.get((name, kind), good), ["NULL", *bad]
    element = kind[:-2]
    good, bad = choices(element)
    good, *bad = (f"({value})::{element}" for value in (good, *bad))
    shapes = ["NULL", "'{}'", f"ARRAY[{good}]", f"ARRAY[[{good}], [{good}]]"]
    shapes += [f"array_fill({good}, '{{2}}', '{{-5}}')"]
    return f"ARRAY[{good}, {good}]", shapes + [f"ARRAY[{good}, {value}]" for value in bad]


def arguments(function):
    names = function.names or [""] * len(function.types)
    return [choices(kind, name) for kind, name in zip(function.types, names, strict=False)]


def calls(function):
    """The good call, and then each bad value in each place."""
    options = arguments(function)
    good = [value for value, _ in options]
    yield function.call(good)
    for place, (_, bad) in enumerate(options):
        for value in bad:
            yield function.call([*good[:place], value, *good[place + 1 :]])


def fault_of(db, call, parameters=None):
    """What is wrong with how a statement ends, if anything. It leaves nothing behind."""
    try:
        with db.transaction(force_rollback=True):
            db.execute(call, parameters)
    except psycopg.Error as error:
        state = error.sqlstate or "XX"  # a crash has none
        if state.startswith(("XX", "38", "39", "53", "57")) or "Traceback" in str(error):
            return f"{state} {error.diag.message_primary or error}"
        if state in ("42601", "42725", "42846") and error.diag.statement_position:
            return f"the call itself is wrong: {error}"
    return None
