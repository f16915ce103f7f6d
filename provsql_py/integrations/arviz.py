"""A posterior as ArviZ's InferenceData, for its trace, forest and pair plots."""

import json
import re
from collections import defaultdict
from typing import Any

import arviz
import numpy as np
import psycopg
from psycopg.rows import dict_row

from provsql_py.errors import InvalidArgument
from provsql_py.integrations.values import Event

_INDEXED = re.compile(r"([^\[]+)\[(.*)\]", re.DOTALL)
_CHAINS = """
SELECT name, array_agg(draws ORDER BY chain) AS draws
FROM provsql.chains(%(ev)s::provsql.event) GROUP BY name
"""
_DRAWS = """
SELECT name, ARRAY[array_agg(value ORDER BY draw)] AS draws
FROM provsql.draws(%(ev)s::provsql.event, %(count)s) GROUP BY name
"""


def to_arviz(connection: psycopg.Connection[Any], ev: object, draws: int = 4000) -> Any:
    """The named variables of an evidence. Names such as `theta[a]` become one variable, `theta`.

    Where a sampler ran Markov chains, these are its chains. Otherwise there is one chain of `draws`
    joint draws. `.attrs` has the rows of `summary` and `diagnostics`, as JSON.
    """
    given = {"ev": Event.of(ev).text, "count": draws}
    with psycopg.Cursor(connection, row_factory=dict_row) as cursor:

        def rows(query: str) -> list[dict[str, Any]]:
            return cursor.execute(query, given, binary=True).fetchall()

        summary = rows("SELECT * FROM provsql.summary(%(ev)s::provsql.event)")
        diagnostics = rows("SELECT * FROM provsql.diagnostics(%(ev)s::provsql.event)")
        drawn = {row["name"]: np.array(row["draws"]) for row in rows(_CHAINS) or rows(_DRAWS)}
    if not drawn:
        raise InvalidArgument(
            "the evidence has no named variable", hint="Name one, as in normal(0, 1, 'mu')."
        )
    posterior, dims, coords = _grouped({row["name"]: drawn[row["name"]] for row in summary})
    attrs = {"summary": json.dumps(summary), "diagnostics": json.dumps(diagnostics)}
    return arviz.from_dict(posterior=posterior, dims=dims, coords=coords, attrs=attrs)


def _grouped(drawn: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Arrays by variable, with the dimension and the coordinates of those that have an index."""
    groups: dict[str, dict[str | None, Any]] = defaultdict(dict)
    for name, values in drawn.items():
        match = _INDEXED.fullmatch(name)
        base, index = match.groups() if match and match[1] not in drawn else (name, None)
        groups[base + "_" * (base in ("chain", "draw"))][index] = values
    indexed = {base: group for base, group in groups.items() if None not in group}
    return (
        {
            base: np.stack(list(group.values()), axis=-1) if base in indexed else group[None]
            for base, group in groups.items()
        },
        {base: [f"{base}_index"] for base in indexed},
        {f"{base}_index": list(group) for base, group in indexed.items()},
    )
