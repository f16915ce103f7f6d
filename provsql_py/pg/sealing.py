"""From the templates of folded rows to one SQL value."""

import hashlib
from collections.abc import Iterable

from provsql_py.circuit import identity
from provsql_py.circuit.operations import EVENT
from provsql_py.circuit.writing import stow
from provsql_py.pg.values import FALSE, TRUE, has_stored_column, load

_INLINE_BYTES = 8192
_STATISTICS_ROWS = 2000
_NEUTRAL = {"times": TRUE, "plus": FALSE}


def seal(op: str, parts: Iterable[tuple[int, str]], skipped: int = 0) -> str:
    """`op` over all rows of all templates, as one value."""
    neutral = _NEUTRAL.get(op)
    texts = [_plate(op, rows, template) for rows, template in parts if template != neutral]
    texts += skipped_rows(skipped, texts)
    if not texts:
        return _NEUTRAL[op]
    return stowed(texts[0] if len(texts) == 1 else f"{op}({','.join(texts)})")


def skipped_rows(count: int, beside: list[str]) -> list[str]:
    """A count of NULL rows, identified by the rows beside it, so that it counts as often as they do."""
    if not count:
        return []
    digest = hashlib.sha256("".join(beside).encode()).hexdigest()[:16]
    return [f"skipped({count}){'#' + digest if beside else identity.fresh()}"]


def stowed(text: str) -> str:
    """A value with stored columns becomes one token, so that one look-up vouches for all of it."""
    return stow(text) if len(text) > _INLINE_BYTES or has_stored_column(text) else text


def _plate(op: str, rows: int, template: str) -> str:
    if rows == 1:
        return template
    text = f"{op}[{rows}]({template})"
    if op == "times" and rows >= _STATISTICS_ROWS:
        from provsql_py.inference import sufficiency

        return text + sufficiency.statistics(load(text, "event", EVENT))
    return text
