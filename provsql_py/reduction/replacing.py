"""Putting gates in the place of the rows of leaves that were integrated out."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, identity
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.walking import is_random, rewrite, take
from provsql_py.model.variables import Positions


def fresh_leaf(family: str, parameters: Sequence[Gate], rows: int) -> Gate:
    """So many new, independent variables; 0 or 1 rows give a scalar."""
    tag = identity.fresh()
    ids = Ids.counting(f"{tag}.*", 0, rows) if rows > 1 else tag
    return gates.leaf(families.get(family), parameters, ids)


def replace_rows(
    roots: Sequence[Gate], found: Mapping[Gate, Positions], law: Callable[[Gate, Positions], Gate]
) -> list[Gate]:
    """Each leaf that was found becomes `law(leaf, its numbers)`, but for the rows numbered -1."""

    def change(old: Gate, new: Gate) -> Gate:
        if (numbers := found.get(old)) is None:
            return new
        inside = numbers >= 0
        if inside.all():
            return law(old, numbers)
        # Each side fills the other's rows with one of its own, so that no variable is in both.
        rows = np.arange(len(numbers))
        own, others = (np.where(side, rows, side.argmax()) for side in (inside, ~inside))
        is_inside = gates.make("eq", gates.value(1.0 * inside), gates.UNIT)
        replaced = law(take([old], own)[0], numbers[own])
        return gates.make("mixture", is_inside, replaced, take([new], others)[0])

    return rewrite(roots, change, is_random) if found else list(roots)
