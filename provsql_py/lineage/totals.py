"""The mean of a count or a sum over joined rows, straight from its text and without a gate per row."""

import math
import re
from functools import cache

import numpy as np

from provsql_py.errors import Declined
from provsql_py.lineage import safe_plans

_SLICE = 1_000_000  # characters
_MOST_TABLES = 16
_ROW = "input()#"
_NUMBER = r"(-?[0-9]{1,99}(?:\.[0-9]{1,99})?(?:e[-+]?[0-9]{1,2})?)"


def mean(text: str) -> float:
    """Of `count_of(…)` or `sum_of(…)`, whose terms are `when(rows, literal)`: Σ literal × Π p."""
    start, totals = text.index("(") + 1, []
    width = text.count(_ROW, start, text.find(",when(", start))
    if not (0 < width <= _MOST_TABLES and text.endswith(")") and text.isascii()):
        raise Declined("the terms are not joined rows")
    pattern = _term(width)
    while start < len(text):
        end = text.find(",when(", start + _SLICE) + 1 or len(text)
        part = text[start : end - 1] + ","
        cells = pattern.split(part)  # for each term: a gap, its tokens and its literal
        if any(cells[:: width + 2]):
            raise Declined("the terms are not all literals of joined rows")
        literals = np.array(cells[width + 1 :: width + 2], float)
        tokens = (",".join(cells[column :: width + 2]) for column in range(1, width + 1))
        rows, chances, variables = safe_plans.numbered(",".join(tokens) + ",")
        rows = rows.reshape(width, -1)
        if not np.diff(np.sort(variables[rows], axis=0), axis=0).all():
            raise Declined("the rows of a term are not independent")
        weights = chances[rows].prod(axis=0)
        totals.append(
            math.fsum((weights if text.startswith("count") else weights * literals).tolist())
        )
        start = end
    return math.fsum(totals)


@cache
def _term(width: int) -> re.Pattern[str]:
    rows = ",".join([re.escape(_ROW) + "([0-9a-f-]{36})"] * width)
    event = rf"join\({rows}\)" if width > 1 else rows
    return re.compile(rf"when\({event},{_NUMBER}\),")
