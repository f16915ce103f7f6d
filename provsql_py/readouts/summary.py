"""A row of moments and quantiles for each named quantity of an evidence, a column at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from provsql_py import runtime
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import take
from provsql_py.errors import Declined
from provsql_py.families._arrays import quietly
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.inference.questions import Question
from provsql_py.model.variables import distinct_columns, width
from provsql_py.readouts import names, recovered, sampled
from provsql_py.readouts.tallies import blockwise

Array = np.ndarray
LEVELS = np.array([0.05, 0.5, 0.95])
# The rows of a table that has a column for each variable.
MEAN, SD, QUANTILES, MCSE, ESS, FIELDS = 0, 1, slice(2, 5), 5, 6, 7
_NUMBERS_PER_LAW = 12

Piece = tuple[Gate, Array]  # some rows of a named gate, and their places in the summary


@quietly
def rows(posterior: Posterior) -> list[tuple[Any, ...]]:
    """Name, mean, sd, three quantiles, Monte Carlo error of the mean, its sample size, method."""
    targets = names.unobserved(posterior)
    labels = [label for target in targets for label in names.of_rows(target)]
    table = np.empty((FIELDS, len(labels)))
    methods = np.empty(len(labels), object)
    untrusted = np.zeros(table.shape, bool)
    for part, pieces in _by_part(targets, posterior):
        if part:
            methods[np.concatenate([own for _, own in pieces])] = part.solution.report.method
            if not (pieces := _recovered(part, pieces, posterior, table, untrusted)):
                continue
        question = Question([gate for gate, _ in pieces], posterior, jointly=False)
        places = np.concatenate([own for _, own in pieces])
        table[:, places], untrusted[:, places] = _describe(question)
        used = dict.fromkeys(part.solution.report.method for part in question.parts)
        methods[places] = ", ".join(used) or "prior"
    if untrusted.any():
        runtime.warn(
            f"the posterior of {labels[untrusted.any(axis=0).argmax()]} has too heavy a tail to "
            "estimate a moment, so that is NULL in the summary"
        )
    untrusted[ESS] = np.isnan(table[ESS])
    found: list[tuple[Any, ...]] = []
    for some in runtime.blocks(len(labels), FIELDS):
        cells, hidden = table[:, some], untrusted[:, some]
        cells = np.where(hidden, None, cells) if hidden.any() else cells  # type: ignore[call-overload]
        found += zip(labels[some], *cells.tolist(), methods[some].tolist(), strict=True)
    return found


def _recovered(
    part: Part, pieces: list[Piece], posterior: Posterior, table: Array, untrusted: Array
) -> list[Piece]:
    """Fill in what the part's solution can describe by itself. Returns the rest."""
    described = recovered.describe([gate for gate, _ in pieces], part, posterior, LEVELS)
    for (_, places), own in zip(pieces, described, strict=True):
        if own:
            table[:ESS, places] = own.mean, own.deviation, *own.quantiles, own.error
            table[ESS, places] = part.solution.report.ess or np.nan
            untrusted[:2, places] = np.isnan(table[:2, places])
    return [piece for piece, own in zip(pieces, described, strict=True) if own is None]


def _by_part(
    targets: Sequence[Gate], posterior: Posterior
) -> Iterator[tuple[Part | None, list[Piece]]]:
    """The latent variables of each independent part together, and any other gate by itself,
    unless there is only one part."""
    index, owners = posterior.latents
    grouped: dict[Part, list[Piece]] = {}
    start = 0
    for target in targets:
        runtime.poll()
        places = np.arange(start, start := start + width(target))
        positions = index.find(target.identity) if target.op == "rv" else None
        if target.op != "rv" and len(posterior.parts) == 1:
            grouped.setdefault(posterior.parts[0], []).append((target, places))
            continue
        if positions is None:
            yield None, [(target, places)]
            continue
        groups: list[tuple[Part | None, Array]] = [
            (owners[n], own) for n, own, _ in index.locate(positions)
        ]
        for part, own in [*groups, (None, np.flatnonzero(positions < 0))]:
            if len(own):
                piece = target if len(own) == len(places) else take([target], own)[0], places[own]
                if part is None:
                    yield None, [piece]
                else:
                    grouped.setdefault(part, []).append(piece)
    yield from grouped.items()


def _describe(question: Question) -> tuple[Array, Array]:
    """The table for a question's gates, and which of its cells cannot be trusted."""
    ends = np.cumsum([width(target) for target in question.targets])
    table, untrusted = np.full((FIELDS, ends[-1]), np.nan), np.zeros((FIELDS, ends[-1]), bool)
    table[MCSE] = 0.0
    laws = question.gates
    if not question.sampled and any(gate.op == "div" for gate in laws):
        from provsql_py.readouts.rules.dirichlet import marginals

        laws = marginals(laws)
    cells = list(zip(laws, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    if not question.sampled:
        cells = _literal_laws(cells, table)
    reason = "the posterior is known only through draws"
    if cells and all(solution.report.exact for solution in question.sampled):
        from provsql_py.readouts.columns import exact_columns

        left = []
        for gate, places in cells:
            try:
                table[:MCSE, places] = exact_columns(question, gate, LEVELS)
            except Declined as declined:
                left.append((gate, places))
                reason = declined.reason
        cells = left
    if cells:
        _from_draws(question, reason, cells, table, untrusted)
    return table, untrusted


def _literal_laws(cells: list[Piece], table: Array) -> list[Piece]:
    """Fill in the leaves with literal laws, a family at a time. Returns the other gates."""
    by_family: dict[Any, list[Piece]] = {}
    for gate, places in cells:
        literal = gate.op == "rv" and all(arg.op == "value" for arg in gate.args)
        by_family.setdefault(gate.data if literal else None, []).append((gate, places))
    others = by_family.pop(None, [])
    for family, members in by_family.items():
        places = np.concatenate([own for _, own in members])
        columns = np.hstack(
            [[np.broadcast_to(arg.number, len(own)) for arg in gate.args] for gate, own in members]
        )
        for some in runtime.blocks(len(places), _NUMBERS_PER_LAW):
            # Groups with small counts mostly repeat a few laws, whose quantiles are the costly part.
            laws, which = distinct_columns(columns[:, some])
            found = [
                family.mean(*laws),
                np.sqrt(family.variance(*laws)),
                *family.quantile(LEVELS[:, None], *laws),
            ]
            table[:MCSE, places[some]] = np.array(found)[:, which]
    return others


def _is_vouched_for(question: Question, gate: Gate) -> bool:
    from provsql_py.readouts import tails

    return tails.is_vouched_for(question, gate, 2)


def _squared_gaps(means: Array, values: Array) -> Array:
    return np.square(values - means)


def _from_draws(
    question: Question, reason: str, cells: list[Piece], table: Array, untrusted: Array
) -> None:
    roots = [gate for gate, _ in cells]
    own = question.sampled[0].points() if len(question.sampled) == 1 else None
    direct = own is not None and not own.quadrature and all(gate in own.values for gate in roots)
    if own and direct:
        question.points(reason)
        drawn = sampled.weighted([own.values[gate] for gate in roots], own.log_weights, own.chains)
    else:
        drawn = sampled.sample(question, reason, roots)
    size = len(drawn.weights)
    arrays = [
        np.broadcast_to(v, (size, len(p))) for v, (_, p) in zip(drawn.values, cells, strict=True)
    ]
    columns = [column for array in arrays for column in array.T]
    places = np.concatenate([own for _, own in cells])
    for block in runtime.blocks(len(places), 2 * size):
        few, some = columns[block], places[block]
        values = np.array(few).T if len(few) > 1 else few[0][:, None]
        table[MEAN, some] = means = drawn.weights @ values
        squares = blockwise(partial(_squared_gaps, means), values)
        table[SD, some] = np.sqrt(drawn.weights @ squares)
        table[QUANTILES, some] = sampled.quantiles(values, drawn, LEVELS)
        table[ESS, some] = sampled.effective_sizes(values, drawn, squares)
        untrusted[SD, some] = heavy = ~np.isnan(sampled.heavy_tails(squares, drawn.weights))
        if heavy.any():
            untrusted[MEAN, some[heavy]] = ~np.isnan(
                sampled.heavy_tails(values[:, heavy], drawn.weights)
            )
    for gate, own_places in cells if untrusted.any() else ():
        if untrusted[SD, own_places].any() and _is_vouched_for(question, gate):
            untrusted[:, own_places] = False
    for solution in question.sampled:
        if solution.report.ess and (solution.report.method == "smc" or len(question.sampled) > 1):
            table[ESS, places] = np.minimum(table[ESS, places], solution.report.ess)
    table[MCSE, places] = table[SD, places] / np.sqrt(table[ESS, places])
    untrusted[MCSE] = untrusted[SD]
    if not direct:
        from provsql_py.readouts.columns import closed_moments

        for place, moments in closed_moments(question, roots, reason):
            table[:2, cells[place][1]], untrusted[:2, cells[place][1]] = moments, False
