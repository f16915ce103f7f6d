"""Joint posterior draws of any gates, from whichever kind of solution a model has."""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.inference.solution import Draws, Solution
from provsql_py.model.simulation import Simulation


def is_sampled(solution: Solution) -> bool:
    """Whether a solution is a fixed set of draws, as opposed to a law that gives any number."""
    return bool(solution.drawn) and not solution.report.exact and not solution.points().quadrature


def joint_draws(
    solution: Solution, roots: Sequence[Gate], count: int, generator: np.random.Generator
) -> Draws:
    """A sampler's own draws, or else `count` independent ones.

    What was integrated out is drawn given the rest, and variables of no model follow their priors.
    """
    if is_sampled(solution):
        draws = solution.points()
    else:
        draws = solution.draw(count, generator) if solution.drawn else Draws(count, {})
    simulation = Simulation(solution.rewrite(roots), solution.drawn)
    values = simulation.run(draws.size, generator, draws.values)
    return draws._replace(values=dict(zip(roots, values, strict=True)))
