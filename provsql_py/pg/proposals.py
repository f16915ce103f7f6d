"""Values of the type `proposal`, which are JSON arrays:

    ["prior"]  ["random_walk", step]  ["distribution", leaf]  ["function", propose, log_q or null]
    ["only", names, p]  ["like", pattern, p]  ["first", p, ...]

Functions are kept by qualified name, so that a stored proposal survives dump and restore.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import orjson

from provsql_py.circuit.operations import NUMBER
from provsql_py.errors import InvalidArgument, LimitExceeded, MalformedValue
from provsql_py.pg import arguments, spi, values
from provsql_py.pg.user_proposal import UserProposal, qualified_name
from provsql_py.samplers.proposals import (
    Distribution,
    FamilyLaw,
    First,
    Only,
    Proposal,
    RandomWalk,
)

PRIOR = '["prior"]'
MOST_DEPTH = 32


def load(text: str) -> Proposal:
    """The proposal that a SQL value describes."""
    return _built(_parsed(text), 0)


def _parsed(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        raise _malformed() from None


def _malformed() -> MalformedValue:
    return MalformedValue(
        "the value is not a well-formed proposal",
        hint="Proposals come from functions such as proposal_random_walk(0.5), without quotes.",
    )


def _built(form: Any, depth: int) -> Proposal:
    if depth > MOST_DEPTH:
        raise LimitExceeded(f"proposals are nested more than {MOST_DEPTH} deep")
    match form:
        case ["prior"]:
            return Proposal()
        case ["random_walk", float(step) | int(step)]:
            return RandomWalk(step)
        case ["distribution", str(leaf)]:
            return _distribution(leaf)
        case ["function", str(propose), str() | None as log_q]:
            return UserProposal(propose, log_q)
        case ["only", list(names), inner] if all(type(name) is str for name in names):
            return Only(frozenset(names).__contains__, _built(inner, depth + 1))
        case ["like", str(pattern), inner] if "\0" not in pattern:
            return Only(lru_cache(4096)(partial(_is_like, pattern)), _built(inner, depth + 1))
        case ["first", *inners] if inners:
            return First([_built(inner, depth + 1) for inner in inners])
    raise _malformed()


def _is_like(pattern: str, name: str) -> bool:
    return bool(spi.value("SELECT pg_catalog.textlike($1, $2)", ("text", "text"), name, pattern))


def _distribution(text: str) -> Distribution:
    from provsql_py.model.simulation import constant

    leaf = values.load(text, "q", NUMBER)
    if leaf.op != "rv" or any(arg.flags for arg in leaf.args):
        raise InvalidArgument(
            "the argument q must be one distribution with literal parameters, such as normal(0, 2)"
        )
    family = leaf.data
    parameters = [
        arg.number if arg.op in ("value", "array") else [constant(a)[0] for a in arg.args]
        for arg in leaf.args
    ]
    family.check(*parameters)
    if not family.proper(*parameters):
        raise InvalidArgument("the argument q must be a proper distribution")
    return Distribution(partial(FamilyLaw, family, parameters), discrete=family.discrete)


def _checked(*form: Any) -> str:
    _built(list(form), 0)
    return orjson.dumps(form).decode()


def prior() -> str:
    return PRIOR


def distribution(law: str) -> str:
    return _checked("distribution", law)


def random_walk(step: float) -> str:
    RandomWalk(step)
    return _checked("random_walk", step)


def from_function(propose: str | None, log_q: str | None) -> str | None:
    """The arguments are as `regproc` prints them."""
    if propose is None:
        return None
    return _checked(
        "function", qualified_name(propose, "propose"), log_q and qualified_name(log_q, "log_q")
    )


def only_names(names: Sequence[str], inner: str) -> str:
    arguments.entries(names, "names")
    return _checked("only", names, _parsed(inner))


def only_like(pattern: str, inner: str) -> str:
    return _checked("like", pattern, _parsed(inner))


def first(inners: Sequence[str]) -> str:
    arguments.entries(inners, "p")
    return _checked("first", *map(_parsed, inners))


def verified(text: str) -> bool:
    return load(text).verified


def is_prior(text: str) -> bool:
    return load(text).is_prior
