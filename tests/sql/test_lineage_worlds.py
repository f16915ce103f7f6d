"""Rewritten queries against the original ones, run by PostgreSQL in every possible world."""

import itertools
import math
import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from worlds import in_worlds_function

TABLES = ("r", "s", "keyed", "sure")
SETUP = f"""
SET provsql.rv_mc_samples = 0;
SET jit = off;
CREATE SCHEMA world;
CREATE TABLE world.rows (name text, bit int, a int, b int, p float8);
{in_worlds_function("world")}
"""


@pytest.fixture(scope="module")
def worlds_db(module_db):
    module_db.prepare_threshold = None
    module_db.execute(SETUP)
    for name in TABLES:
        module_db.execute(f"""
            CREATE TABLE {name} (a int, b int);
            CREATE VIEW world.{name} AS SELECT a, b FROM world.rows
            WHERE name = '{name}' AND (current_setting('world.present')::int >> bit) & 1 = 1""")
    module_db.execute("SELECT add_provenance('r'), add_provenance('s'), repair_key('keyed', 'a')")
    return module_db


seeds = st.integers(0, 2**32)
cells = st.sampled_from([1, 2, 3, None])
chances = st.sampled_from([0.5, 0.2, 0.7, 0.9, 0.35, None, 0.0])


def rows(least, most, chance):
    return st.lists(st.tuples(cells, cells, chance), min_size=least, max_size=most)


databases = st.fixed_dictionaries(
    {
        "r": rows(2, 3, chances),
        "s": rows(1, 3, chances),
        "keyed": rows(2, 3, st.sampled_from([0.1, 0.3, None])),
        "sure": rows(1, 2, st.none()),
    }
)


def load(db, database, query):
    """Fills the tables, and returns the probability of each world, as a mask of rows."""
    db.execute("; ".join(f"DELETE FROM {name}" for name in (*TABLES, "world.rows")))
    bits, choices = itertools.count(), []
    for name, table in database.items():
        blocks = defaultdict(dict)
        for a, b, p in table if f" {name} " in query else ():
            bit = next(bits)
            db.execute("INSERT INTO world.rows VALUES (%s, %s, %s, %s)", (name, bit, a, b))
            setting = "" if p is None else f" RETURNING set_prob(provsql, {p})"
            db.execute(f"INSERT INTO {name} VALUES (%s, %s){setting}", (a, b))
            blocks[a if name == "keyed" else bit][1 << bit] = p
        for block in blocks.values():
            left = 1 - sum(filter(None, block.values()))
            unset = list(block.values()).count(None)
            outcomes = {mask: left / unset if p is None else p for mask, p in block.items()}
            choices.append([*outcomes.items(), (0, 0 if unset else left)])
    worlds = (zip(*world, strict=True) for world in itertools.product(*choices))
    return {sum(masks): math.prod(ps) for masks, ps in worlds if all(ps)}


def possible_answers(db, database, query):
    """The original query's rows in each world, with that world's probability."""
    note(query)
    worlds = load(db, database, query)
    db.execute("DEALLOCATE ALL")
    answers = db.rows("SELECT in_worlds(%s, %s::int[])", (query, list(worlds)))
    tuples = ([tuple(row.values()) for row in answer] for (answer,) in answers)
    return list(zip(tuples, worlds.values(), strict=True))


def rewritten(db, query):
    return db.rows(db.one("SELECT rewrite(%s)", (query,)))


def assert_same(ours, theirs):
    keys = list({*ours, *theirs})
    assert [ours[key] for key in keys] == pytest.approx([theirs[key] for key in keys], abs=1e-11)


class Queries:
    """Draws queries with the two integer columns a and b."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"t{number}" for number in itertools.count())

    def pick(self, *choices):
        return self.random.choice(choices)

    def column(self, aliases):
        return f"{self.pick(*aliases)}.{self.pick('a', 'b')}"

    def comparison(self):
        return self.pick("=", "<", ">=", "<>")

    def source(self, depth):
        alias = next(self.names)
        if depth and self.pick(True, False):
            return f"({self.query(depth - 1)}) {alias}", alias
        return f" {self.pick('r', 's', 'r', 's', 'keyed', 'sure')} {alias}", alias

    def condition(self, aliases, depth):
        x, op = self.column(aliases), self.comparison()
        kinds = ["compare", "null", "list"] + ["exists", "in", "any", "scalar", "logic"] * (
            depth > 0
        )
        kind = self.pick(*kinds)
        if kind == "compare":
            return f"{x} {op} {self.pick(self.column(aliases), '2')}"
        if kind in ("null", "list"):
            return f"{x} {self.pick('IS NULL', 'IS NOT NULL', 'IN (1, 2)', 'NOT BETWEEN 2 AND 2')}"
        if kind == "logic":
            first, second = (self.condition(aliases, self.pick(depth, 0)) for _ in range(2))
            joined = f"({first} {self.pick('OR', 'AND')} {second})"
            return self.pick("{}", "NOT {}", "{} IS NOT FALSE", "{} IS UNKNOWN").format(joined)
        source, alias = self.source(depth - 1)
        y, inner = self.column([alias]), self.condition([alias, *aliases], depth - 1)
        where = self.pick("", f"WHERE {alias}.b = {self.column(aliases)}", f"WHERE {inner}")
        if kind == "exists":
            return f"{self.pick('', 'NOT')} EXISTS (SELECT 1 FROM {source} {where})"
        if kind == "scalar":
            aggregate = self.pick("count", "sum", "min", "max", "avg")
            return f"{x} {op} (SELECT {aggregate}({y}) FROM {source} {where})"
        if kind == "any":
            return f"{x} {op} {self.pick('ANY', 'ALL')} (SELECT {y} FROM {source} {where})"
        tested, listed = self.pick((x, y), (f"({x}, {self.column(aliases)})", f"{y}, {alias}.a"))
        return f"{tested} {self.pick('IN', 'NOT IN')} (SELECT {listed} FROM {source} {where})"

    def joined(self, depth):
        source, alias = self.source(depth)
        aliases = [alias]
        for _ in range(self.pick(1, 0, 2) if depth else self.pick(0, 1)):
            other, alias = self.source(depth and depth - 1)
            kind = self.pick("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "LATERAL")
            on = f"{self.column(aliases)} = {self.column([alias])}"
            if kind == "LATERAL":
                inner = f"SELECT {self.pick('', 'DISTINCT')} a, b FROM {other} WHERE {on}"
                source += f" {self.pick('LEFT', 'INNER')} JOIN LATERAL ({inner}) {alias} ON true"
            elif len(aliases) == 1 and self.pick(False, False, True):
                source += f" {kind} {other} USING ({self.pick('a', 'b', 'a, b')})"
            else:
                more = self.condition([*aliases, alias], self.pick(0, 0, depth))
                source += f" {kind} {other} ON {on}{self.pick('', f' AND {more}')}"
            aliases.append(alias)
        where = f" WHERE {self.condition(aliases, depth)}" if self.pick(True, False) else ""
        return source + where, aliases

    def having(self, aliases):
        x = self.column(aliases)
        test = self.pick(
            f"{self.pick('count', 'sum', 'min', 'max', 'avg')}({x}) {self.comparison()} 2",
            f"count(*) {self.comparison()} count(DISTINCT {x}) + {self.pick(0, 1)}",
            f"sum({x}) {self.pick('', 'NOT')} BETWEEN 2 AND 4",
            f"count(*) FILTER (WHERE {x} > 1) {self.pick('', 'NOT')} IN (0, 2)",
            f"max({x}) IS NULL",
            f"coalesce(min({x}), 3) > greatest(avg({x}), 2)",
        )
        return self.pick(test, f"NOT ({test})", f"{test} OR count(*) > 2")

    def query(self, depth):
        kind = self.pick("select", "distinct", "group", *["set", "with", "reach"] * (depth > 0))
        if kind == "set":
            operator = self.pick("UNION", "EXCEPT", "INTERSECT") + self.pick("", " ALL")
            return f"({self.query(depth - 1)}) {operator} ({self.query(depth - 1)})"
        name = next(self.names)
        if kind == "with":
            body = (
                f"SELECT x.a, y.b FROM {name} x {self.pick('', 'LEFT')} JOIN {name} y ON x.b = y.a"
            )
            return f"WITH {name} AS ({self.query(depth - 1)}) {body}"
        if kind == "reach":
            edges, edge = self.source(depth - 1)
            union, rising = self.pick(("UNION", ""), ("UNION ALL", f"AND {edge}.b > {edge}.a"))
            step = f"SELECT p.a, {edge}.b FROM {name} p JOIN {edges} ON p.b = {edge}.a {rising}"
            return f"WITH RECURSIVE {name} AS (({self.query(0)}) {union} {step}) TABLE {name}"
        source, aliases = self.joined(depth)
        items = f"{self.column(aliases)} AS a, {self.pick(self.column(aliases), '1')} AS b"
        if kind == "group":
            having = self.pick("", f"HAVING {self.having(aliases)}")
            return (
                f"SELECT {self.pick('', 'DISTINCT')} {items} FROM {source} GROUP BY 1, 2 {having}"
            )
        return f"SELECT {'DISTINCT' * (kind == 'distinct')} {items} FROM {source}"


def aggregation(queries):
    source, aliases = queries.joined(queries.pick(0, 1))
    x = queries.column(aliases)
    argument = queries.pick(x, f"DISTINCT {x}", f"{x} * 0.1 - 0.2")
    aggregate = f"{queries.pick('count', 'sum', 'avg', 'min', 'max')}({argument})"
    key, group = queries.pick((queries.column(aliases), "GROUP BY 1"), ("0", ""))
    having = queries.pick("", f"HAVING {queries.having(aliases)}")
    return f"SELECT {key} AS key, {aggregate} AS x FROM {source} {group} {having}"


@settings(max_examples=150)
@given(databases, seeds)
def test_probabilities_are_those_of_the_possible_worlds(worlds_db, database, seed):
    query = Queries(f"{seed} {database}").query(1 + (seed % 3 == 0))
    chance, copies = Counter(), Counter()
    for answer, weight in possible_answers(worlds_db, database, query):
        for row, count in Counter(answer).items():
            chance[row] += weight
            copies[row] += weight * count
    for distinct, truth in (("DISTINCT", chance), ("", copies)):
        ours = Counter()
        asked = f"SELECT {distinct} a, b, probability(provenance()) FROM ({query}) q"
        for a, b, probability in rewritten(worlds_db, asked):
            ours[a, b] += probability
        assert_same(ours, truth)


@settings(max_examples=80)
@given(databases, seeds)
def test_aggregates_have_the_moments_of_the_possible_worlds(worlds_db, database, seed):
    """Given that the group exists and its aggregate is not NULL."""
    query = aggregation(Queries(f"{seed} {database}"))
    truth = Counter()
    for answer, weight in possible_answers(worlds_db, database, query):
        for (key, x), order in itertools.product(answer, range(3)):
            truth[key, order] += 0 if x is None else weight * x**order
    asked = f"""
        SELECT key, probability(provenance()), expected(x::random_variable, provenance()),
               variance(x::random_variable, provenance())
        FROM ({query}) q WHERE x IS NOT NULL AND probability(provenance()) > 0"""
    ours = Counter()
    for key, probability, mean, variance in rewritten(worlds_db, asked):
        for order, moment in enumerate((1, mean, variance + mean**2)):
            ours[key, order] = probability * moment
    assert_same(ours, truth)
