"""The condensed rows that a fit keeps for each large plate, so that no method reads that again."""

from collections.abc import Mapping, Sequence

from provsql_py.circuit import gates, laws, storage
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import write
from provsql_py.errors import Declined
from provsql_py.fits import format
from provsql_py.model.conditioning import strip_names
from provsql_py.model.factors import flatten
from provsql_py.model.likelihood import Likelihood, Term

FEWEST_ROWS = 4097

#: For the template of each plate that was looked at: the text of its condensed rows, or ''.
Texts = dict[Gate, str]


def stored_in(fits: Sequence[Gate]) -> Texts:
    found: Texts = {}
    for fit in fits:
        if texts := format.read_stand_ins(fit.data):
            found |= {plate: texts[key] for plate in _large(fit) if (key := _key(plate)) in texts}
    return found


def covering(evidence: Gate, known: Texts) -> Texts:
    """Only the plates that are not `known` are read."""
    return {
        plate: known[plate] if plate in known else _condense(plate) for plate in _large(evidence)
    }


def by_key(texts: Texts) -> dict[str, str]:
    """As a tag holds them."""
    return {_key(plate): text for plate, text in texts.items()}


def terms_of(texts: Texts) -> Mapping[Gate, list[Term]]:
    """What stands in for the log density of each plate."""
    found = {}
    for plate, text in texts.items():
        if text:
            (leaf, datum, _), rows = plate.args, parse(text)
            if rows.kind != "event" or rows.flags & ~gates.PLATE & ~plate.flags:
                raise format.malformed("its condensed rows are no observations")
            terms = [term._replace(counted=True) for term in Likelihood(rows).terms]
            if sum(term.observations for term in terms) != plate.rows:
                raise format.malformed("its condensed rows belong to another evidence")
            found[laws.log_density(leaf.data, datum, leaf.args)] = terms
    return found


def _large(evidence: Gate) -> list[Gate]:
    """A plate with statistics needs no other stand-in."""
    return [
        event
        for event, statistics in flatten(*strip_names([evidence]))[0]
        if event.rows >= FEWEST_ROWS and event.op == "observe" and not statistics
        if event.args[0].op == "rv" and event.args[0].rows and event.args[0].identity.distinct
        if event.args[1].op == "value" and event.args[2] is gates.UNIT
    ]


def _key(plate: Gate) -> str:
    """One of its observed variables, which no other plate observes. Its range needs no reading."""
    ids = plate.args[0].identity
    return ids.label(0) if len(ids.patterns) > 1 else ids.patterns[0].replace("*", str(ids.low))


def _condense(plate: Gate) -> str:
    from provsql_py.fits.condensing import condensed

    try:
        rows = condensed(plate)
    except Declined:
        return ""
    with storage.self_contained():
        return write(gates.plate("times", rows.rows, rows))
