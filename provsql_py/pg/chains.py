"""A sampler's own draws, in the order that it made them."""

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.inference.questions import Question
from provsql_py.inference.solution import Array
from provsql_py.model.simulation import Simulation
from provsql_py.pg.readouts_model import Rows, check_rows, posterior
from provsql_py.readouts import names


def chains(evidence: str | None) -> Rows:
    """Parts' chains are cut to the fewest and the shortest. Other parts are drawn beside them."""
    solved = posterior(evidence)
    targets = names.unobserved(solved)
    question = Question(targets, solved)
    points = {solution: solution.points() for solution in question.sampled}
    markov = [draws for draws in points.values() if draws.chains]
    if not markov:
        return []
    count = min(draws.chains for draws in markov)
    length = min(draws.size // draws.chains for draws in markov)
    labels = [names.of_rows(target) for target in targets]
    check_rows(count * length, sum(map(len, labels)))
    rng = solved.request.rng()
    given: dict[Gate, Array] = {}
    for solution, draws in points.items():
        if draws.chains:
            kept = np.arange(draws.size).reshape(draws.chains, -1)[:count, :length].ravel()
            given |= {leaf: values[kept] for leaf, values in draws.values.items()}
        else:
            given |= solution.draw(count * length, rng).values
    arrays = Simulation(question.gates, question.drawn).run(count * length, rng, given)
    return [
        (name, number, chain)
        for array, own in zip(arrays, labels, strict=True)
        for name, column in zip(
            own, np.broadcast_to(array, (count * length, len(own))).T, strict=True
        )
        for number, chain in enumerate(column.reshape(count, length).tolist(), start=1)
    ]
