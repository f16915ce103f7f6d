"""The probabilities of inputs, read in bulk whenever a question is asked."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit import storage
from provsql_py.circuit.gates import Gate
from provsql_py.errors import InvalidArgument, MalformedValue, UnknownObject, WrongState
from provsql_py.runtime import poll

UNSET, COMPUTED, UNKNOWN = -1, -2, -3
_EXCESS = 1e-6  # as much as probabilities of type real may sum to over 1
_DEPARTED = "00000000-0000-0000-0000-000000000000"
WIDTH = 37  # of a token and a separator
_BATCH = 20_000


class Reading(NamedTuple):
    """A probability for each token, or COMPUTED, and the places of the tokens in each block."""

    probabilities: NDArray[np.float64]
    blocks: dict[str, list[int]]


class Variable(NamedTuple):
    """At most one of its `rows` exists. `none` is the probability that none does."""

    identity: str
    rows: dict[Gate, float]
    none: float


def token_of(gate: Gate) -> str:
    """The token of an `input` gate."""
    if len(gate.identity) != WIDTH:
        raise MalformedValue("the token of an uncertain row is NULL, or is not a uuid")
    return gate.identity[1:]


def read(listed: str) -> Reading:
    """For tokens joined by commas.

    An unset row is certain, unless it is in a block: those share what the others leave.
    """
    count = (len(listed) + 1) // WIDTH
    if listed and (
        len(listed) != WIDTH * count - 1 or listed[WIDTH - 1 :: WIDTH] != "," * (count - 1)
    ):
        raise MalformedValue("the token of an uncertain row is NULL, or is not a uuid")
    probabilities, blocks = np.empty(count), dict[str, list[int]]()
    for start in range(0, count, _BATCH):
        poll()
        batch = listed[WIDTH * start : WIDTH * (start + _BATCH) - 1]
        chances = probabilities[start : start + _BATCH]
        stored, found = storage.active.inputs(batch)
        if len(stored) != len(chances):
            raise MalformedValue("the token of an uncertain row is not a uuid")
        chances[:] = stored
        if chances.min() == UNKNOWN:
            raise UnknownObject(
                f"token {batch.split(',')[chances.argmin()]} names no row, coin or gate",
                hint="Its transaction was rolled back, or it came from another database. A dump "
                "of single tables leaves out the probabilities: dump the whole database.",
            )
        for block, places, total, unset in found:
            if block == _DEPARTED:
                raise WrongState(
                    f"the row of token {batch.split(',')[places[0]]} was deleted from a table under "
                    "repair_key, and the other rows of its key have taken its place",
                    hint="Compute the stored answer again.",
                )
            if total > 1 + _EXCESS:
                raise InvalidArgument(
                    f"the rows that share a key with {batch.split(',')[places[0]]} exclude each other, "
                    f"but their probabilities sum to {total:.9g}"
                )
            if unset or total > 1:
                share, given = max(0.0, 1 - total) / max(unset, 1), chances[places]
                chances[places] = np.where(given == UNSET, share, given / max(total, 1))
            blocks.setdefault(block, []).extend([start + place for place in places])
    probabilities[probabilities == UNSET] = 1
    return Reading(probabilities, blocks)


def exclusive(identity: str, rows: dict[Gate, float]) -> Variable:
    """Rows that exclude each other. Probabilities that sum to 1 but for rounding leave nothing."""
    none = 1 - math.fsum(rows.values())
    return Variable(identity, rows, none if len(rows) == 1 or none > 1e-14 else 0.0)
