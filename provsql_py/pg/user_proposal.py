"""A proposal made of the user's SQL functions. They run with the caller's rights, a batch a query."""

from functools import cached_property
from typing import Any

import numpy as np
import orjson

from provsql_py.errors import InvalidArgument, UnknownObject
from provsql_py.pg import spi
from provsql_py.samplers.proposals import Ask, Proposal, Proposed

_SIGNATURES = {"propose": ("jsonb", "jsonb"), "log_q": ("jsonb,float8", "float8")}
_FUNCTION = """
SELECT pg_catalog.format('%I.%I', n.nspname, p.proname) AS name,
       p.prolang OPERATOR(pg_catalog.=) ANY (
         SELECT oid FROM pg_catalog.pg_language WHERE lanname OPERATOR(pg_catalog.=) 'c')
         OR pg_catalog.strpos(pg_catalog.pg_get_functiondef(p.oid), 'trace')
            OPERATOR(pg_catalog.>) 0 AS reads_trace
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) p.pronamespace
WHERE p.oid OPERATOR(pg_catalog.=) pg_catalog.to_regprocedure($1)
  AND p.prorettype OPERATOR(pg_catalog.=) pg_catalog.to_regtype($2)
  AND NOT p.proretset AND p.prokind OPERATOR(pg_catalog.=) 'f'
"""
_PROPOSE = """
SELECT pg_catalog.jsonb_agg({}(site) ORDER BY place)
FROM pg_catalog.jsonb_array_elements($1) WITH ORDINALITY AS asked(site, place)
"""
_SCORE = """
SELECT pg_catalog.array_agg({}(site, value) ORDER BY place)
FROM ROWS FROM (pg_catalog.jsonb_array_elements($1), pg_catalog.unnest($2))
  WITH ORDINALITY AS asked(site, value, place)
"""
_BATCH = 1000


def _function(name: str, role: str) -> Any:
    taken, returned = _SIGNATURES[role]
    types = ",".join(f"pg_catalog.{each}" for each in taken.split(","))
    signature = f"{name}({types})", f"pg_catalog.{returned}"
    rows = [] if "\0" in name else spi.run(_FUNCTION, ("text", "text"), *signature)
    if not rows:
        raise UnknownObject(
            f"there is no function {name[:200]!s}({taken}) that returns {returned}".replace(
                "\0", ""
            ),
            hint="A proposal takes propose(site jsonb) RETURNS jsonb, "
            "and log_q(site jsonb, value float8) RETURNS float8.",
        )
    return rows[0]


def qualified_name(name: str, role: str) -> str:
    """The quoted name, from the catalog, of a function that can serve as `propose` or `log_q`."""
    return _function(name, role)["name"]


class UserProposal(Proposal):
    """Nothing shows that its `log_q` is the density that `propose` draws from."""

    verified = False

    def __init__(self, propose: str, log_q: str | None) -> None:
        self._names = {"propose": propose} | ({} if log_q is None else {"log_q": log_q})

    @cached_property
    def _functions(self) -> dict[str, Any]:
        return {role: _function(name, role) for role, name in self._names.items()}

    def propose(self, ask: Ask, generator: np.random.Generator) -> Proposed:
        query = _PROPOSE.format(self._functions["propose"]["name"])
        answers = []
        for points in _batches(ask):
            returned = spi.value(query, ("jsonb",), self._sites(ask, points, "propose"))
            try:
                answers += [_answer(each, ask) for each in orjson.loads(returned)]
            except orjson.JSONDecodeError:
                raise _misshapen(ask, "a number that is too large") from None
        values, log_q, symmetric = np.array(answers, float).reshape(-1, 3).T
        return Proposed(values, log_q, symmetric == 1)

    def log_q(self, ask: Ask, values: np.ndarray) -> np.ndarray | None:
        if "log_q" not in self._functions:
            return None
        query = _SCORE.format(self._functions["log_q"]["name"])
        scores = []
        for points in _batches(ask):
            own = values[points.start : points.stop].tolist()
            scores += spi.value(
                query, ("jsonb", "float8[]"), self._sites(ask, points, "log_q"), own
            )
        if any(score is not None and not score < np.inf for score in scores):
            raise InvalidArgument(f"log_q gave NaN or infinity for {ask.site.name}")
        return np.array(scores, float)

    def _sites(self, ask: Ask, points: range, role: str) -> str:
        site, sites = ask.site, []
        for point in points:
            shown: dict[str, Any] = {"address": site.address, "dist": ask.dist.describe(point)}
            shown["options"] = site.options
            if ask.old is not None:
                shown["old"] = float(ask.old[point])
            if self._functions[role]["reads_trace"] or site.options.get("trace"):
                shown["trace"] = ask.trace(point)
            sites.append(shown)
        return orjson.dumps(sites).decode()


def _batches(ask: Ask) -> list[range]:
    count = len(ask.points)
    return [range(start, min(start + _BATCH, count)) for start in range(0, count, _BATCH)]


def _answer(answer: Any, ask: Ask) -> tuple[float, float, bool]:
    match answer:
        case None:
            return np.nan, np.nan, False
        case {"value": float(value) | int(value), "symmetric": True}:
            return value, np.nan, True
        case {"value": float(value) | int(value), "log_q": float(log_q) | int(log_q)}:
            return value, log_q, False
    raise _misshapen(ask, orjson.dumps(answer).decode()[:200])


def _misshapen(ask: Ask, answer: str) -> InvalidArgument:
    return InvalidArgument(
        f"the proposal answered {answer} for {ask.site.name}, "
        "which is neither a value with its log_q nor one marked symmetric",
        hint='Return {"value": v, "log_q": l}, {"value": v, "symmetric": true} or NULL.',
    )
