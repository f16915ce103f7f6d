"""The named quantities of an evidence."""

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of, of_name
from provsql_py.circuit.walking import take
from provsql_py.errors import UnknownObject
from provsql_py.inference.posterior import Posterior
from provsql_py.model.variables import Index, distinct


def unobserved(posterior: Posterior) -> list[Gate]:
    """Gates that hold each named quantity once, parents first, leaving out observed variables."""
    observed = posterior.likelihood.pins
    kept = []
    for gate in posterior.carriers:
        patterns = gate.identity.patterns if gate.rows else (gate.identity,)
        named = np.array([pattern[0] == "@" for pattern in patterns])
        if gate in observed.pairs or not named.any():
            continue
        wanted = named[gate.identity.codes] if gate.rows else named
        if (positions := observed.index.find(gate.identity)) is not None:
            wanted = wanted & (positions < 0)
        if wanted.all():
            kept.append(gate)
        elif wanted.any():
            kept += take([gate], np.flatnonzero(wanted))
    return distinct(kept)


def of_rows(gate: Gate) -> list[str]:
    """The name in each row of a named gate."""
    labels = gate.identity.labels() if gate.rows else [gate.identity]
    return [name_of(label) or "" if "%" in label else label[1:] for label in labels]


def find(posterior: Posterior, name: str) -> Gate:
    """The variable or named quantity of this name, as the user wrote it."""
    index = Index(posterior.carriers)
    positions = index.find(of_name(name))
    if positions is None:
        raise UnknownObject(
            f'the evidence has no variable named "{name}"', hint="summary(ev) lists the names."
        )
    ((owner, _, rows),) = index.locate(positions)
    return take([index.leaves[owner]], int(rows[0]))[0]
