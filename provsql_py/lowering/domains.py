"""An unobserved variable whose parameter leaves its domain is an error, not a zero likelihood."""

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, leaves
from provsql_py.errors import InvalidArgument
from provsql_py.lowering.joint import computed, entries
from provsql_py.lowering.ranges import Range, ranges
from provsql_py.model.parts import Model
from provsql_py.model.simulation import NEGLIGIBLE, Simulation
from provsql_py.model.substitution import Substitution

_DRAWS, _FEWEST_DRAWS, _NUMBERS = 10_000, 50, 400_000
_STAND_IN_WIDTH = 1000.0


def _plainly_valid(leaf: Gate, known: dict[Gate, Range]) -> bool:
    """Whether the ranges of its parameters settle the matter."""
    for (_, domain, _), parameter in zip(leaf.data.parameters, leaf.args, strict=True):
        low, high = known[parameter]
        if is_random(parameter) and (
            leaf.data.constraint or domain.integer or not domain.lo <= low <= high <= domain.hi
        ):
            return False
    return True


def check_domains(model: Model) -> None:
    """Raise if that is so for more than a negligible share of the prior, given the conditions."""
    children = [leaf for leaf in model.latents if any(map(is_random, leaf.args))]
    known = ranges(children)
    laws_by_gate = {_invalidity(leaf): leaf for leaf in children if not _plainly_valid(leaf, known)}
    if not laws_by_gate:
        return
    conditions = [term.total() for term in model.terms if term.condition]
    roots = [gates.make("add", gates.NOUGHT, *conditions), *laws_by_gate]
    improper = [leaf for leaf in leaves(roots) if not laws.is_proper(leaf)]
    simulation = Simulation(
        Substitution([(leaf, _stand_in(leaf)) for leaf in improper]).apply(roots)
    )
    count = min(_DRAWS, max(_FEWEST_DRAWS, _NUMBERS // simulation.cost))
    allowed, *faults = simulation.run(count, np.random.default_rng(0))
    counted = allowed[:, 0] != -np.inf
    for leaf, fault in zip(laws_by_gate.values(), faults, strict=True):
        if (fault[counted, 0] > 0).sum() > max(1, NEGLIGIBLE * counted.sum()):
            raise InvalidArgument(
                f"a random parameter of {leaf.data.name} takes values outside the family's domain",
                hint="Give the parameter a law with the right support, or use truncated().",
            )


def _invalidity(leaf: Gate) -> Gate:
    """A gate that is 1 at the draws where some row of a leaf has an invalid parameter."""
    family = leaf.data

    def faults(*parameters: np.ndarray) -> np.ndarray:
        overflowed = np.False_
        for value, (_, domain, is_vector) in zip(parameters, family.parameters, strict=True):
            if not (is_vector or domain.integer):  # rounding may reach an open end
                inside = (value >= domain.lo) & (value <= domain.hi)
                overflowed = overflowed | (inside & ~domain.contains(value))
        return np.atleast_2d(~(family.valid(*parameters) | overflowed)).max(axis=1)[:, None]

    return entries(computed(faults, leaf.args, 1), np.zeros(1))


def _stand_in(leaf: Gate) -> Gate:
    """A wide proper law on the range of a flat one."""
    low, high = leaf.args[:2]
    if leaf.data.name.startswith(families.TRUNCATED):
        low, high = (
            gates.make("greatest", low, leaf.args[2]),
            gates.make("least", high, leaf.args[3]),
        )
    centre = gates.make("least", gates.make("greatest", gates.NOUGHT, low), high)
    parameters = centre, gates.value(_STAND_IN_WIDTH)
    return laws.truncated(families.get("logistic"), parameters, low, high, leaf.identity)
