"""Sufficient statistics that travel with a plate, so that a conjugate update reads no old row."""

from provsql_py.circuit import gates
from provsql_py.circuit.columns import ABSENT, Column
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import rewrite
from provsql_py.circuit.writing import write
from provsql_py.errors import Declined, ProvsqlError
from provsql_py.inference import messages
from provsql_py.inference.conjugate import Belief
from provsql_py.model.likelihood import Likelihood


def statistics(plate: Gate) -> str:
    """The message of a plate that is one conjugate term on one variable, and otherwise ''."""
    if plate.op != "plate" or plate.flags & (gates.CONDITIONED | gates.INPUT | gates.NAMED):
        return ""
    try:
        terms = Likelihood(plate).terms
        if len(terms) != 1 or terms[0].rows != plate.data.rows or plate.args[0].op != "observe":
            return ""
        slot = messages.random_slot(terms[0])
        if slot.leaf.rows:
            return ""
        prior = Belief(slot.leaf).prior
        return messages.write(prior, messages.message(terms[0], slot, prior))
    except (Declined, ProvsqlError):  # a readout will meet the same error, and report it
        return ""


def without_rows(text: str) -> str:
    """A plate with its statistics in place of its columns, if it has any. Else it stays as it is.

    Its leaves get identities made from its content, so the same rows twice still count once.
    """
    plate = parse(text)
    if not (found := statistics(plate)) or plate.args[0].args[0].op != "rv":
        return text + found
    rows = plate.data.rows
    ids = Ids.of_content(rows, text.encode())
    absent = gates.intern("value", (), Column.read(f"$d{rows}:{ABSENT}"))

    def empty(old: Gate, new: Gate) -> Gate:
        if old.op == "rv":
            return gates.leaf(old.data, new.args, ids)
        return absent if old.op == "value" else new

    (template,) = rewrite(plate.args, empty, lambda gate: gate.rows)
    return write(gates.plate("times", rows, template, found))
