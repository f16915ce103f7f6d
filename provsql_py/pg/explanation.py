"""Shapley values of observations, and how an observation is shown to the user."""

from typing import Any

from provsql_py.circuit import storage
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.walking import take
from provsql_py.circuit.writing import write
from provsql_py.errors import InvalidArgument, ReadOnly
from provsql_py.explanation.observations import Share, explain
from provsql_py.pg import settings, store
from provsql_py.pg.values import load, load_evidence
from provsql_py.runtime import poll

PAYOFFS = ("expected", "variance")


def described(source: Gate, row: int) -> tuple[str, str | None, float | None]:
    """One row of a factor: its own event, the name of what it observes, and the datum."""
    poll()
    (event,) = take([source], row)
    sides = event.args if event.op != "not" else ()
    name = next((name_of(side.identity) for side in sides if side.identity), None)
    datum = next((side.data for side in sides if side.op == "value"), None)
    return write(event), name, datum


def _shares(target: str | None, evidence: str | None, payoff: str | None) -> list[Share]:
    if payoff not in PAYOFFS:
        raise InvalidArgument("the argument payoff must be 'expected' or 'variance'")
    if target is None:
        return []
    loaded = load(target, "target"), load_evidence(evidence)
    return explain(*loaded, settings.current(), variance=payoff == "variance")


def shapley_observe(
    target: str | None, evidence: str | None, payoff: str | None
) -> list[tuple[str, float]]:
    rows = []
    for source, row, value, _ in _shares(target, evidence, payoff):
        token = store.put(storage.CIRCUIT, described(source, row)[0].encode())
        if token is None:
            raise ReadOnly(
                "cannot make the observations' tokens in a read-only transaction",
                hint="shapley_details gives the same values, and stores nothing.",
            )
        rows.append((token, value))
    return rows


def shapley_details(
    target: str | None, evidence: str | None, payoff: str | None
) -> list[tuple[Any, ...]]:
    shares = _shares(target, evidence, payoff)
    return [(*described(source, row), *numbers) for source, row, *numbers in shares]
