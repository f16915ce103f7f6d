"""Models from the text of their rows, and posterior moments without a database."""

import numpy as np

from provsql_py.circuit.folding import Folder
from provsql_py.circuit.reading import parse
from provsql_py.inference import routes
from provsql_py.inference.solution import Request
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation
from provsql_py.runtime import Settings


def observations(laws, data):
    return [
        f"observe({law}#a.{n},{float(x)!r})"
        for n, (law, x) in enumerate(zip(laws, data, strict=True))
    ]


def fold(op, rows):
    """What an aggregate makes of some rows."""
    folder = Folder()
    folder.rows += rows
    plates = [f"{op}[{count}]({text})" for count, text in folder.parts()]
    return f"{op}({','.join(plates)})"


def model_of(rows, folded=True):
    return Model(
        Likelihood(parse(fold("times", rows) if folded else f"times({','.join(rows)})")).terms
    )


def solve(model):
    return routes.solve(model, Request(Settings(rv_mc_samples=0)), [])


def marginal_moments(solution, text):
    """The mean and deviation of a quantity that comes back as one leaf, or is drawn."""
    (gate,) = solution.marginals([parse(text)])
    is_drawn = Simulation([gate], solution.drawn).drawn == []
    roots = [gate] if is_drawn else gate.args
    weights, values = np.ones(1), {}
    if solution.drawn:
        points = solution.points()
        weights, values = np.exp(points.log_weights), points.values
    simulation = Simulation(roots, solution.drawn)
    arrays = [a[:, 0] for a in simulation.run(len(weights), None, values)]
    means, variances = (
        (arrays[0], 0) if is_drawn else (gate.data.mean(*arrays), gate.data.variance(*arrays))
    )
    mean = np.average(means, weights=weights)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, weights=weights))


def joint_draws(solution, texts, count=40_000):
    """An array (draws, quantities)."""
    rng = np.random.default_rng(0)
    values = solution.draw(count, rng).values if solution.drawn else {}
    roots = solution.rewrite([parse(text) for text in texts])
    return np.hstack(Simulation(roots, solution.drawn).run(count, rng, values))
