"""All marginals of published Bayesian networks, through SQL and by pyAgrum's LazyPropagation.

Each query observes a new choice of variables in a new case drawn from the network. pyAgrum
gets the better of a new engine for each query and one engine whose evidence is replaced.
Ours is the whole statement as a client sees it through one psycopg cursor, with every row fetched.
"""

import gzip
import json
import os
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Table, best_of, check, database, reference_data, timed

import numpy as np  # isort: skip
import psycopg  # isort: skip
import pyagrum  # isort: skip

LEAST_QUERIES = 15
CASES = 100_000
MARGINALS = "SELECT variable, state, probability FROM discrete_marginals(%s, %s)"

Model = dict[str, Any]
Evidence = dict[str, str]


def as_pyagrum(model: Model) -> pyagrum.BayesNet:
    """The same float64 tables; pyAgrum's own BIF reader rounds them."""
    network = pyagrum.BayesNet()
    for variable in model["variables"]:
        network.add(pyagrum.LabelizedVariable(variable["id"], "", variable["states"]))
    for factor in model["factors"]:
        *parents, child = factor["scope"]
        for parent in reversed(parents):
            network.addArc(parent, child)
        network.cpt(child).fillWith([float(weight) for weight in factor["weights"]])
    return network


def simulate(model: Model, network: pyagrum.BayesNet, count: int) -> Iterator[Evidence]:
    """Complete cases, drawn from the network."""
    generator = np.random.default_rng(0)
    states = {variable["id"]: variable["states"] for variable in model["variables"]}
    factors = {factor["id"]: factor for factor in model["factors"]}
    drawn: dict[str, np.ndarray] = {}
    for node in network.topologicalOrder():
        factor = factors[network.variable(node).name()]
        *parents, child = factor["scope"]
        table = np.reshape(factor["weights"], [len(states[name]) for name in factor["scope"]])
        rows = table[tuple(drawn[parent] for parent in parents)].cumsum(axis=-1)
        drawn[child] = (rows < generator.random((count, 1))).sum(axis=-1)
    for case in range(count):
        yield {name: states[name][column[case]] for name, column in drawn.items()}


def their_marginals(engine: pyagrum.LazyPropagation, names: list[str], evidence: Evidence) -> Any:
    engine.setEvidence(evidence)
    engine.makeInference()
    return [engine.posterior(name) for name in names]


def compare(
    connection: psycopg.Connection, handle: str, network: pyagrum.BayesNet, cases: list[Evidence]
) -> tuple[float, float]:
    """The median time of each side over the cases, whose answers must agree."""
    names = [network.variable(node).name() for node in sorted(network.nodes())]
    reused = pyagrum.LazyPropagation(network)
    ours, fresh, again, answers = [], [], [], []
    cursor = connection.cursor()
    for text in map(json.dumps, cases):
        seconds, rows = best_of(lambda t=text: cursor.execute(MARGINALS, (handle, t)).fetchall(), 1)
        ours.append(seconds)
        answers.append([row[2] for row in rows])
    for evidence, answer in zip(cases, answers, strict=True):
        seconds, _ = best_of(
            lambda e=evidence: their_marginals(pyagrum.LazyPropagation(network), names, e), 1
        )
        fresh.append(seconds)
        seconds, truth = best_of(lambda e=evidence: their_marginals(reused, names, e), 1)
        again.append(seconds)
        check(str(evidence), answer, np.concatenate([t.toarray() for t in truth]), absolute=1e-9)
    return statistics.median(ours), min(statistics.median(fresh), statistics.median(again))


def lateral_join(
    connection: psycopg.Connection, handle: str, model: Model, network: pyagrum.BayesNet
) -> tuple[float, float]:
    """One diagnosis for each of many cases, each with its own half of the findings."""
    generator = np.random.default_rng(1)
    target, *findings = ["HYPOVOLEMIA", *leaves(network)]
    cases = [
        {name: case[name] for name in findings if generator.random() < 0.5}
        for case in simulate(model, network, CASES)
    ]
    connection.execute("CREATE TABLE cases (id integer, evidence jsonb)")
    with connection.cursor().copy("COPY cases FROM STDIN") as copy:
        for index, case in enumerate(cases):
            copy.write_row((index, json.dumps(case)))
    timing = timed(
        connection,
        """SELECT array_agg(probability ORDER BY id)
           FROM cases, LATERAL discrete_marginals(%s, evidence, %s) WHERE state = 'TRUE'""",
        (handle, json.dumps([target])),
        repeats=1,
    )
    engine = pyagrum.LazyPropagation(network)
    engine.setTargets({target})
    sample = cases[: CASES // 100]
    seconds, truth = best_of(
        lambda: [their_marginals(engine, [target], case)[0][0] for case in sample], 1
    )
    check("the lateral join", timing.value[: len(sample)], truth)
    return timing.seconds, seconds * 100


def leaves(network: pyagrum.BayesNet) -> list[str]:
    nodes = sorted(network.nodes())
    return [network.variable(node).name() for node in nodes if not network.children(node)]


def main() -> None:
    pyagrum.setNumberOfThreads(1)
    # One core each: the server inherits this, and shares its core with the client.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    paths = sorted((reference_data() / "bnlearn").glob("*.bif*"))
    generator = np.random.default_rng(2)
    table = Table()
    with database() as connection:
        for path in paths:
            name = path.name.split(".")[0]
            text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            ((model, handle),) = connection.execute(
                "SELECT m, discrete_model(m)::text FROM discrete_model_from_bif(%s) m",
                (text.decode(),),
            )
            connection.execute(MARGINALS, (handle, "{}"))
            network = as_pyagrum(model)
            everything = [variable["id"] for variable in model["variables"]]
            queries = max(LEAST_QUERIES, 1000 // len(everything))
            for load, among, share in [
                ("15% of leaves", leaves(network), 0.15),
                ("all leaves", leaves(network), 1.0),
                ("half the variables", everything, 0.5),
            ]:
                count = max(1, round(share * len(among)))
                cases = [
                    {str(name): case[name] for name in generator.choice(among, count, False)}
                    for case in simulate(model, network, queries)
                ]
                ours, theirs = compare(connection, handle, network, cases)
                table.faster(f"{name}, {load}", ours, "pyAgrum", theirs, 2 if theirs > 5e-3 else 1)
            if name == "alarm":
                ours, theirs = lateral_join(connection, handle, model, network)
                work = f"alarm, a lateral join over {CASES:,} cases"
                table.faster(work, ours, "pyAgrum, 100 × 1,000 cases", theirs, 1)


if __name__ == "__main__":
    main()
