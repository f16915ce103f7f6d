"""The error that names the row which makes an evidence impossible."""

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import take
from provsql_py.circuit.writing import sketch
from provsql_py.errors import ImpossibleEvidence


def impossible(source: Gate, row: int = 0, hint: str | None = None) -> ImpossibleEvidence:
    """The error for evidence that cannot hold, naming a row of the factor at fault."""
    (offender,) = take([source], row)
    return ImpossibleEvidence(
        f"the evidence is impossible: {sketch(offender)} has probability zero", hint=hint
    )
