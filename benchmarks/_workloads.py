"""A workload for each public function, aggregate and operator, on the tables of `_tables.sql`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import psycopg

from provsql_py import families


class Workload(NamedTuple):
    """A call, in Python's syntax, for each row of a table; or the SQL for it; or both."""

    group: str
    table: str
    call: str | None
    sql: str | None = None
    repeats: int = 1  # more only where no run can use what an earlier one cached

    def __str__(self) -> str:
        return self.sql or f"{self.call} FROM {self.table}"


READOUTS = """
    diagnostics(ev); expected(a * b, ev); variance(a, ev); stddev(sigmoid(a), ev); moment(a, 3, ev)
    central_moment(a - b, 4, ev); rv_moment(b, 2, True, ev); quantile(a, 0.9, ev); cdf(a, 0, ev)
    quantile(a + b, 0.9, ev); covariance(a, b, ev); correlation(a, b, ev); probability(a > b, ev)
    probability_evaluate(b > 0, ev); log_probability(a > 0, ev); support(a, ev); hdi(a, ev)
    credible_interval(a - b, ev); entropy(a, ev); mutual_information(a, b, ev); kl(cond(a, ev), a)
    rv_sample(a, n, ev); rv_histogram(a, ev); plot(a, ev); rv_analytical_curves(a, ev)
    posterior(a, ev); probability_best([a, b], ev); expected_loss([a, b], ev); summary(ev)
    variable(ev, 'a'); draws(ev, n); fit(ev)
"""
COMPARISONS = """
    log_evidence(ev); log_bayes_factor(ev, rival); bayes_factor(ev, rival); bridge_sampling(ev)
    compare_models(['ours', 'rival'], [ev, rival]); check_evidence(ev); loo(ev); loo_pointwise(ev)
"""
INSPECTION = "gates(ev); circuit_dot(ev); get_gate_type(ev); self_contained(ev)"
ROUTES = ("conjugate", "quadrature", "sampled")
SMALL_POSTERIOR = "expected(normal(0, 9, 'm'), and_agg(observe(normal(normal(0, 9, 'm'), 1), w)))"
CALLS = {
    ("constructors", "items"): """
        as_random(w); flat(w); named(normal(w, 1), label); truncated(y, 0, k); mixture(w, x, y)
        categorical(ws, [1, 2, 3]); dirichlet(ws); gmm(ws, ws, ws)""",
    ("constructors", "arrays"): """
        categorical(shares, grid); categorical_from_log_pmf(grid, ws); dirichlet(ws)
        gmm(shares, grid, ws); empirical_samples(ws); empirical_cdf(grid, grid)
        multivariate_normal(means, matrix); gaussian_process(places, 1, 2)""",
    ("expressions", "items"): """
        abs(y); exp(y); ln(x); sqrt(x); sigmoid(y); logit(y); normal_cdf(y); pow(x, 2); power(x, y)
        greatest(x, y); least(x, y); dot(xs, ws); if_then_else(e, x, y); observe(y, w); factor(y)
        random_variable_cond(x, e); provenance_times(e, f); provenance_plus([e, f]); gate_one()
        provenance_monus(e, f); gate_zero(); as_boolean(sure)""",
    (
        "expressions",
        "arrays",
    ): "dot(xs, ws); observe_all(normal(total, 1), ws); provenance_plus(es)",
    ("aggregates", "items"): """
        and_agg(e); or_agg(e); sum(x); avg(x); product(x); min(x); max(x); stddev_pop(x); corr(x, y)
        stddev_samp(x); covar_pop(x, y); covar_samp(x, y)
        partial_evidence(observe(normal(normal(0, 9, 'm'), 1, label), w))""",
    ("tokens", "items"): """
        rv_token(y); event_token(f); rv_from_token(x_token); random_variable_make(x_token)
        event_from_token(token); get_children(e); get_gate_type(e); self_contained(x); gates(e)""",
    ("tokens", "queries"): "circuit_cleanup(); rv_families(); setup_search_path()",
    ("readouts, no evidence", "few"): """
        expected(x); variance(x * y); quantile(x, 0.9); quantile(x + y, 0.9); cdf(x, 1); hdi(x)
        probability(e); probability(x > y); support(x); credible_interval(x); entropy(x); kl(x, y)
        expected(x, e); rv_sample(x, 10); rv_histogram(x); rv_analytical_curves(x); plot(x)
        rv_support(x_token); rv_quantile(x_token, 0.9); evidence(observe(y, w)); circuit_dot(e)""",
    ("readouts, no evidence", "arrays"): """
        expected(total); quantile(total, 0.9); probability(any_large)""",
    ("readouts, conjugate", "arms"): "probability_best(rates, ev); expected_loss(rates, ev)",
    **{(f"readouts, {route}", route): READOUTS for route in ROUTES},
    **{("model comparison", route): COMPARISONS for route in ROUTES},
    ("explanation", "conjugate"): f"shapley_observe(a, ev); shapley_details(b, ev); {INSPECTION}",
    ("explanation", "sampled"): INSPECTION,
    ("proposals", "items"): """
        proposal_prior(); proposal_distribution(x); proposal_random_walk(w); proposal_is_prior(walk)
        proposal_from_function('propose'); proposal_only(label, walk); proposal_first(walk, walk)
        proposal_verified(walk)""",
    ("proposals", "counts"): """
        summary(fit(ev, 'importance', proposal_distribution(near))); chains(fit(ev, 'nuts'))
        summary(fit(ev, 'mh', proposal_random_walk(step))); summary(fit(ev, 'smc'))""",
    ("discrete models", "network"): """
        discrete_model_from_bif(bif); discrete_model(model); discrete_posterior(model, seen)
        discrete_marginals(handle, seen); discrete_map(handle, seen)
        discrete_log_evidence(handle, seen)""",
    ("uncertain rows", "unset"): """
        set_prob(provsql, w); set_prob(coin, w); create_gate(coin, 'input')""",
    ("uncertain rows", "batch"): "set_probs(tokens, chances)",
    ("uncertain rows", "reports"): "get_prob(provsql); replace_input(provsql, w)",
    ("uncertain rows", "queries"): """
        add_provenance('plain'); remove_provenance('unset'); repair_key('plain', 'k'); rewrite(long)
        create_provenance_mapping('made', 'reports', 'id'); create_view('made', long)
        create_table('made', grouped)""",
    ("uncertain rows", "answers"): """
        probability(provsql); sr_formula(provsql, 'weights'); sr_why(provsql, 'weights')
        sr_counting(provsql, 'weights'); sr_tropical(provsql, 'weights')
        sr_viterbi(provsql, 'weights'); sr_boolean(provsql, 'truths')""",
    ("uncertain rows", "answer"): """
        shapley(provsql, first); banzhaf(provsql, first); shapley_all_vars(provsql)
        banzhaf_all_vars(provsql); sr_formula(provsql, 'weights')""",
    ("fetching and inserting", "stored"): "x; label; insert(x); insert(label)",
}
REWRITTEN = """SELECT * FROM query('SELECT batch, probability(provenance()) FROM reports \
GROUP BY batch ORDER BY batch') AS answers (batch integer, chance float8)"""
ONLY_RAISES = "misplaced_condition"

_FUNCTIONS = """SELECT DISTINCT proname FROM pg_proc
WHERE pronamespace = 'provsql'::regnamespace AND proname !~ '^_'"""
# An operator on bytea serves one of the extension's own indexes.
_OPERATORS = """SELECT oprname, proname, (SELECT typname FROM pg_type WHERE oid = oprleft),
                       (SELECT typname FROM pg_type WHERE oid = oprright)
FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode
WHERE oprnamespace = 'provsql'::regnamespace AND proname <> %s AND oprright <> 'bytea'::regtype
ORDER BY o.oid"""
# The column of `items` that is an operand of each type, on the left and on the right.
_LEFT = {"random_variable": "x", "event": "e", "float8": "w", "uuid": "token", None: ""}
_RIGHT = {"random_variable": "y", "event": "f", "float8": "w"}


def workloads(connection: psycopg.Connection) -> list[Workload]:
    """All of them. Fails unless they cover the public functions in the connection's database."""
    found = [
        Workload("one small posterior", "few", SMALL_POSTERIOR, repeats=200),
        *_constructors(),
        *_operators(connection),
        *(
            Workload(group, table, call.strip())
            for (group, table), calls in CALLS.items()
            for call in re.split(r"[;\n]", calls.strip())
        ),
        Workload("uncertain rows", "reports", None, REWRITTEN),
    ]
    called = {name for each in found for name in re.findall(r"(\w+)\(", each.call or each.sql)}
    public = {name for (name,) in connection.execute(_FUNCTIONS)}
    if missing := public - called - {ONLY_RAISES}:
        raise LookupError(f"benchmarks/_workloads.py does not call {', '.join(sorted(missing))}")
    return found


def _constructors() -> Iterator[Workload]:
    """Each family whose parameters are numbers, with a column for the first of them."""
    for name in families.names():
        family = families.get(name)
        if any(parameter.vector for parameter in family.parameters):
            continue
        first, *others = (parameter.domain for parameter in family.parameters)
        rest = [100 if other.lo < 0 else 2 if other.contains(2) else 0.5 for other in others]
        arguments = ", ".join(["k" if first.integer else "w", *map(str, rest)])
        for spelling in (name, *family.aliases):
            yield Workload("constructors", "items", f"{spelling}({arguments})")
        yield Workload("constructors", "items", f"{name}({arguments}, label)")


def _operators(connection: psycopg.Connection) -> Iterator[Workload]:
    """The ORMs write an operator as a call of its function."""
    for symbol, function, left, right in connection.execute(_OPERATORS, [ONLY_RAISES]):
        operands = _LEFT[left], _RIGHT[right]
        call = None if function[0] == "_" else f"{function}({', '.join(filter(None, operands))})"
        sql = f"SELECT {f' {symbol} '.join(operands).strip()} FROM items"
        yield Workload("operators", "items", call, sql)
