"""Each way to a probability, against enumeration or a closed form. No database is needed."""

import itertools
import math
import random
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from provsql_py.circuit import gates, storage
from provsql_py.circuit.reading import parse
from provsql_py.errors import Declined, InferenceFailed, LimitExceeded, MalformedValue
from provsql_py.inference.solution import Request
from provsql_py.lineage import answers, attribution, junction, safe_plans, sampling, totals
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.lowering import lower
from provsql_py.runtime import Settings

EXACT = Settings(rv_mc_samples=0)
NO_VARIABLES = answers.Outside(None, None)
seeds = st.integers(0, 2**32).map(random.Random)


class Rows(storage.Storage):
    """Probabilities kept in memory."""

    def __init__(self):
        self.chances, self.blocks = {}, {}

    def add(self, chances, exclusive=False):
        tokens = [str(uuid.UUID(int=len(self.chances) + n + 1)) for n in range(len(chances))]
        self.chances.update(zip(tokens, chances, strict=True))
        if exclusive:
            self.blocks.update(dict.fromkeys(tokens, (tokens[0], sum(chances))))
        return tokens

    def inputs(self, tokens):
        tokens = tokens.split(",")
        blocks = [(*self.blocks[t], n) for n, t in enumerate(tokens) if t in self.blocks]
        return np.array([self.chances[t] for t in tokens]), [(b, [n], s, 0) for b, s, n in blocks]


@pytest.fixture
def rows(monkeypatch):
    monkeypatch.setattr(storage, "active", Rows())
    return storage.active


def event(token):
    return f"input()#{token}"


def clauses(listed):
    return "clauses()" + ";".join("&".join(clause) for clause in listed)


def report(text, chosen=EXACT):
    return answers.report(parse(text), chosen, NO_VARIABLES)


def log_probability(text, chosen=EXACT):
    return answers.log_probability(parse(text), gates.ONE, chosen, NO_VARIABLES, False)


def worlds(rows, blocks):
    options = [
        [*(({t}, rows.chances[t]) for t in block), (set(), 1 - sum(map(rows.chances.get, block)))]
        for block in blocks
    ]
    for world in itertools.product(*options):
        yield set().union(*(present for present, _ in world)), math.prod(p for _, p in world)


def formula(rng, tokens, depth):
    """The text of a random event, and a function that tells whether it holds in a world."""
    if not depth:
        token = rng.choice(tokens)
        return event(token), lambda world: token in world
    op = rng.choice(["join", "union", "union", "join", "except"])
    count = 2 if op == "except" else rng.randint(2, 4)
    texts, tests = zip(
        *(formula(rng, tokens, rng.choice([depth - 1] * 3 + [0])) for _ in range(count)),
        strict=True,
    )
    combine = {"join": all, "union": any, "except": lambda holds: holds[0] and not holds[1]}[op]
    return f"{op}({','.join(texts)})", lambda world: combine([test(world) for test in tests])


def random_case(rng, rows):
    blocks = [[token] for token in rows.add([rng.uniform(0.05, 0.95) for _ in range(6)])]
    blocks.append(rows.add([0.2, 0.3, rng.choice([0.1, 0.5])], exclusive=True))
    text, holds = formula(rng, [token for block in blocks for token in block], 3)
    return text, math.fsum(weight for world, weight in worlds(rows, blocks) if holds(world))


@settings(max_examples=100)
@given(seeds)
def test_every_method_agrees_with_enumeration(rows, rng):
    text, truth = random_case(rng, rows)
    assert math.exp(log_probability(text)) == pytest.approx(truth, abs=1e-13)
    (root,), variables = lower([parse(text)])
    if root.op not in ("times", "plus") or not 1e-9 < truth < 1 - 1e-9:
        return
    formulas = Formulas(variables)
    assert math.exp(junction.odds(formulas, root, 1e9).true) == pytest.approx(truth, abs=1e-12)
    found = sampling.estimate(formulas, root, Request(Settings()), np.random.default_rng(1)).odds
    assert abs(math.exp(found.true) - truth) < 5 * math.exp(found.error) < 0.03


def random_tables(rows, rng):
    """Independent rows, or blocks of two. One table may stand twice."""
    tables = [
        rows.add([rng.random() / 2, 0.3], keyed) + rows.add([0.4, rng.random() / 2], keyed)
        for keyed in rng.choices([False, True], k=3)
    ]
    return rng.choices(tables, k=rng.randint(1, 3))


@settings(max_examples=60)
@given(seeds)
def test_totals_read_off_the_text_agree_with_the_gates_or_decline(rows, monkeypatch, rng):
    monkeypatch.setattr(totals, "_SLICE", 100)
    tables = random_tables(rows, rng)
    joined = "join({})" if len(tables) > 1 else "{}"
    terms = [
        f"when({joined.format(','.join(event(rng.choice(t)) for t in tables))},{number})"
        for number in rng.choices(["3", "-2.5", "1e-05", "0"], k=rng.randint(1, 6))
    ]
    text = f"{rng.choice(['sum', 'count'])}_of({','.join(terms)})"
    try:
        found = totals.mean(text)
    except Declined:
        assert len(set(map(tuple, tables))) < len(tables)
    else:
        assert found == pytest.approx(answers.mean(parse(text), gates.ONE, EXACT, NO_VARIABLES))
    with pytest.raises(Declined):
        totals.mean(f"{text[:-1]},when({event(tables[0][0])},when(zero(),1)))")


def test_shapley_values_of_too_many_rows_are_refused(rows, monkeypatch):
    monkeypatch.setattr(attribution, "MAX_ROWS", 3)
    with pytest.raises(LimitExceeded, match="more than 3 rows"):
        attribution.values("shapley", parse(clauses(zip(rows.add([0.5] * 4)))))


def test_many_like_rows_are_binomial(rows):
    count = f"count_of({','.join(f'when({event(t)},1)' for t in rows.add([0.7] * 1500))})"
    tail = math.fsum(math.comb(1500, k) * 7**k * 3 ** (1500 - k) / 10**1500 for k in range(901))
    assert log_probability(f"le({count},900)") == pytest.approx(math.log(tail), rel=1e-12)
    terms = (f"when({event(t)},{n})" for n, t in enumerate(rows.add([0.7] * 1501)))
    mean = answers.mean(parse(f"avg_of({','.join(terms)})"), gates.ONE, EXACT, NO_VARIABLES)
    assert mean == pytest.approx(750, rel=1e-11)  # by symmetry


@settings(max_examples=150)
@given(seeds)
def test_safe_plans_agree_with_decomposition_or_decline(rows, rng):
    tables = random_tables(rows, rng)
    text = clauses([rng.choice(table) for table in tables] for _ in range(rng.randint(1, 6)))
    try:
        found = safe_plans.probability(parse(text))
    except Declined:
        assert len(tables) > 1
    else:
        assert found == pytest.approx(math.exp(report(text).log_evidence), rel=1e-12)


def test_a_hierarchical_join_of_three_tables_is_read_once(rows, monkeypatch):
    monkeypatch.setattr(safe_plans, "_BLOCK", 50)
    listed, none = [], 1.0
    for parent in rows.add([0.1] * 20):
        listed += itertools.product([parent], rows.add([0.2] * 5), rows.add([0.3] * 4))
        none *= 1 - 0.1 * (1 - 0.8**5) * (1 - 0.7**4)
    assert safe_plans.probability(parse(clauses(listed))) == pytest.approx(1 - none, rel=1e-13)
    found = report(clauses(listed))
    assert (found.method, found.log_evidence) == ("read_once", pytest.approx(math.log(1 - none)))


def test_both_tails_keep_their_digits(rows):
    tokens = rows.add([1e-3] * 500)
    assert log_probability(clauses([tokens])) == pytest.approx(500 * math.log(1e-3))
    likely = clauses([token] for token in rows.add([0.999] * 500))
    assert log_probability(f"not({likely})") == pytest.approx(500 * math.log(1e-3))
    assert log_probability(clauses([tokens[:250], tokens[250:]])) == pytest.approx(
        math.log(2) + 250 * math.log(1e-3)
    )


def neighbours_in_grid(rows, height, width, chance):
    """The event that two adjacent cells exist, and its probability by a transfer matrix."""
    cells = np.array(rows.add([chance] * height * width)).reshape(width, height)
    pairs = [*zip(cells[1:].flat, cells[:-1].flat, strict=True)]
    pairs += zip(cells[:, 1:].flat, cells[:, :-1].flat, strict=True)
    states = np.array([s for s in range(2**height) if not s & s >> 1])
    ones = np.bitwise_count(states)
    weights = (chance**ones * (1 - chance) ** (height - ones)).astype(np.longdouble)
    weights *= (1 - np.longdouble(chance)) ** height / weights[0]
    column = weights
    for _ in range(width - 1):
        column = weights * (((states[:, None] & states) == 0) @ column)
    return clauses(pairs), float(1 - column.sum())


@pytest.mark.parametrize(("height", "chance"), [(7, 0.03), (3, 1e-5)])
def test_a_narrow_grid_goes_to_the_junction_tree(rows, height, chance):
    text, truth = neighbours_in_grid(rows, height, 100, chance)
    found = report(text)
    assert (found.method, found.exact) == ("junction_tree", True)
    assert math.exp(found.log_evidence) == pytest.approx(truth, rel=1e-9)


def test_a_rare_entangled_event_is_sampled_with_small_relative_error(rows):
    """Some edge of a complete bipartite graph exists with both its ends."""
    size, end, edge = 40, 1e-3, 1e-4
    left, right = rows.add([end] * size), rows.add([end] * size)
    text = clauses((a, *rows.add([edge]), b) for a in left for b in right)
    counts = np.arange(size + 1)
    ends = stats.binom.pmf(counts, size, end)
    truth = ends @ -np.expm1(np.outer(counts, counts) * math.log1p(-edge)) @ ends
    found = report(text, Settings())
    assert (found.method, found.exact, found.draws) == ("karp_luby", False, 10_000)
    assert "junction" in found.reason
    assert abs(found.log_evidence - math.log(truth)) < 4 * found.log_evidence_se < 0.001


def test_the_complement_of_an_event_that_every_draw_meets_is_refused(rows):
    left, right = rows.add([0.5] * 40), rows.add([0.5] * 40)
    text = clauses((a, *rows.add([0.5]), b) for a in left for b in right)
    with pytest.raises(InferenceFailed, match="too rare"):
        log_probability(f"not({text})", Settings())


def reaches_in_complete_graph(rows, size, chance):
    """That node 1 reaches node 2, and its probability by the recurrence of Gilbert (1959)."""
    pairs = list(itertools.permutations(range(1, size + 1), 2))
    edges = zip(pairs, rows.add([chance] * len(pairs)), strict=True)
    rules = ",".join(f"rule({b},join(premise({a}),{event(token)}))" for (a, b), token in edges)
    spans = {}  # that a given node reaches all of n nodes

    def exactly(reached, among):
        stays = (1 - chance) ** (reached * (among - reached))
        return math.comb(among - 1, reached - 1) * spans[reached] * stays

    for among in range(1, size + 1):
        spans[among] = 1 - sum(exactly(reached, among) for reached in range(1, among))
    truth = sum(exactly(reached, size) * (reached - 1) / (size - 1) for reached in spans)
    return f"derived(union(rule(1,one()),{rules}),2)", truth


def test_reachability_is_exact_in_a_small_graph_and_simulated_in_a_dense_one(rows):
    text, truth = reaches_in_complete_graph(rows, 5, 0.3)
    assert math.exp(log_probability(text)) == pytest.approx(truth, rel=1e-12)
    text, truth = reaches_in_complete_graph(rows, 30, 0.05)
    found = report(text, Settings())
    assert (found.method, "entangled" in found.reason) == ("monte_carlo", True)
    assert abs(found.log_evidence - math.log(truth)) < 4 * found.log_evidence_se < 0.1


def aggregate(name, tokens, values):
    terms = (f"when({event(token)},{value})" for token, value in zip(tokens, values, strict=True))
    return f"{name}_of({','.join(terms)})"


def test_a_count_of_many_rows_is_binomial_far_into_its_tail(rows):
    count = aggregate("count", rows.add([0.3] * 1500), [1] * 1500)
    assert log_probability(f"gt({count},800)") == pytest.approx(stats.binom.logsf(800, 1500, 0.3))
    with pytest.raises(InferenceFailed, match="too unlikely"):
        log_probability(f"eq({count},1500)")


def test_the_mean_of_an_average_needs_no_law_of_the_sum(rows):
    """Rows of equal probability are exchangeable, so each has the same share of the average."""
    values = np.random.default_rng(0).random(300)
    average = parse(aggregate("avg", rows.add([0.01] * 300), values))
    assert answers.mean(average, gates.ONE, EXACT, NO_VARIABLES) == pytest.approx(
        values.mean(), rel=1e-12
    )


@pytest.mark.parametrize(("name", "order"), [("max", -1), ("min", 1)])
def test_an_extreme_is_the_first_row_in_order_that_exists(rows, name, order):
    values = np.random.default_rng(0).integers(300, size=600) / 7
    extreme = parse(aggregate(name, rows.add([0.01] * 600), values))
    truth = np.average(np.sort(values)[::order], weights=0.99 ** np.arange(600))
    assert answers.mean(extreme, gates.ONE, EXACT, NO_VARIABLES) == pytest.approx(truth, rel=1e-12)


def test_decimals_add_up_as_they_do_in_sql(rows):
    total = aggregate("sum", rows.add([0.5] * 3), [0.1, 0.2, -0.3])
    assert math.exp(log_probability(f"eq({total},0.3)")) == pytest.approx(1 / 8)
    assert math.exp(log_probability(f"eq({total},0)")) == pytest.approx(1 / 8)  # of none it is NULL


@settings(max_examples=25)
@given(seeds)
def test_shapley_and_banzhaf_values_follow_their_definitions(rows, rng):
    tokens = rows.add([rng.choice([1.0, rng.random()]) for _ in range(5)])
    text, holds = formula(rng, tokens, 2)
    tokens = [token for token in tokens if token in text]
    truth = {kind: dict.fromkeys(tokens, 0.0) for kind in ("shapley", "banzhaf")}
    for players, weight in worlds(rows, [[token] for token in tokens]):
        for player, size in itertools.product(players, range(len(players))):
            for others in itertools.combinations(players - {player}, size):
                gain = weight * (holds({player, *others}) - holds(set(others)))
                truth["banzhaf"][player] += gain
                truth["shapley"][player] += gain / len(players) / math.comb(len(players) - 1, size)
    for kind, expected in truth.items():
        assert attribution.values(kind, parse(text)) == pytest.approx(expected, abs=1e-12)


def test_shapley_values_of_thousands_of_alternatives_are_equal_shares(rows):
    values = attribution.values("shapley", parse(clauses([t] for t in rows.add([1.0] * 3000))))
    assert list(values.values()) == pytest.approx([1 / 3000] * 3000, rel=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "input()#x",
        "clauses()a&b",
        "premise(1)",
        "derived(one(),count_of(1))",
        "derived(join(one(),one()),1)",
    ],
)
def test_forged_gates_are_refused(rows, text):
    with pytest.raises(MalformedValue):
        log_probability(text)
