"""Priors and posteriors: a panel for each variable, and a colour for each row of the query."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import psycopg
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from psycopg.abc import Params

from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.integrations.plots.laws import Law
from provsql_py.integrations.plots.query import Row, fetch, read

MAX_PANELS = 16
_CELLS = 300
_GREY = "#7b818c"
_COLOURS = (
    *("#2a6fb0", "#e07b26", "#2f9467", "#c2455e", "#7a5cb8"),
    *("#8c6239", "#1ba3b5", "#c77cb0", "#96962a", "#333a45"),
)
_STYLE: Any = {
    "text.parse_math": False,  # a name is text, dollar signs and all
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.labelcolor": _GREY,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "xtick.color": "#555b66",
    "ytick.color": _GREY,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


class _Curve(NamedTuple):
    label: str
    colour: str
    law: Law
    prior: Law | None


def plot_posterior(
    connection: psycopg.Connection[Any],
    query: str,
    params: Params | None = None,
    *,
    names: Sequence[str] = (),
) -> Figure:
    """A figure of the query's random variables, before and after the events in the same row.

    A row with only an evidence shows its named variables, or those of them in `names`.
    """
    panels: dict[str, list[_Curve]] = {}
    rows = read(connection, query, params)
    for number, (row, colour) in enumerate(zip(rows, _COLOURS, strict=False), start=1):
        both = "SELECT provsql.provenance_times(VARIADIC %s::provsql.event[])::text"
        evidence = fetch(connection, both, row.events)[0][0] if row.events else None
        label = row.label or (f"row {number}" if len(rows) > 1 else "posterior" * bool(evidence))
        for title, x in _variables(connection, row, evidence, names).items():
            prior = _prior(connection, x) if evidence else None
            curve = _Curve(label, colour, Law(connection, x, evidence), prior)
            panels.setdefault(title, []).append(curve)
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = -(-len(panels) // across)
    size = (8, 4) if len(panels) == 1 else (4.4 * across, 2.9 * down)
    with rc_context(_STYLE):
        figure = Figure(figsize=size, dpi=150, layout="constrained")
        for place, (title, curves) in enumerate(panels.items(), start=1):
            _draw(figure.add_subplot(down, across, place, title=title), curves)
    return figure


def _variables(
    connection: psycopg.Connection[Any], row: Row, evidence: str | None, names: Sequence[str]
) -> dict[str, str]:
    variables = dict(row.variables)
    if not variables and not names:
        listed = fetch(connection, "SELECT name FROM provsql.summary(%s::provsql.event)", evidence)
        names = [name for (name,) in listed]
        if not names:
            raise InvalidArgument(
                "the evidence has no named variable to draw",
                hint="Name one, as in normal(0, 1, 'mu'), or select it beside the evidence.",
            )
    if len(variables) + len(names) > MAX_PANELS:
        raise LimitExceeded(
            f"there are {len(variables) + len(names):,} variables, over the limit of {MAX_PANELS}",
            hint="Choose some by name: --name mu --name tau.",
        )
    query = "SELECT provsql.variable(coalesce(%s::provsql.event, true), %s)::text"
    return variables | {name: fetch(connection, query, evidence, name)[0][0] for name in names}


def _prior(connection: psycopg.Connection[Any], x: str) -> Law | None:
    """None where there is nothing to draw, as for an improper prior."""
    try:
        with connection.transaction():
            return Law(connection, x, None)
    except (psycopg.DataError, psycopg.NotSupportedError):
        return None


def _draw(axes: Axes, curves: list[_Curve]) -> None:
    if all(curve.law.discrete for curve in curves):
        _draw_masses(axes, curves)
    else:
        _draw_densities(axes, curves)
    axes.legend(loc="best")


def _draw_masses(axes: Axes, curves: list[_Curve]) -> None:
    values = np.unique(np.concatenate([curve.law.values for curve in curves]))
    width = 0.8 * (np.diff(values).min() if len(values) > 1 else 1) / len(curves)
    for place, (label, colour, law, prior) in enumerate(curves):
        shift = (place - (len(curves) - 1) / 2) * width
        shown: Any = {"color": colour, "edgecolor": colour, "label": _caption(label, law)}
        axes.bar(law.values + shift, law.masses, 0.9 * width, alpha=0.75, **shown)
        if prior and prior.discrete:
            shown = {"color": "#333a45", "label": None if place else "prior"}
            axes.plot(
                prior.values + shift, prior.masses, "o", markersize=4, fillstyle="none", **shown
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=bool((values % 1 == 0).all()), min_n_ticks=1))
    room = width * len(curves)
    axes.set(xlim=(values[0] - room, values[-1] + room), ylabel="probability")
    axes.margins(y=0.15 + 0.09 * len(curves))


def _draw_densities(axes: Axes, curves: list[_Curve]) -> None:
    edges = np.linspace(*_window(curves), _CELLS + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    priors: list[Any] = []
    top = 0.0
    for label, colour, law, prior in curves:
        density, (low, high) = law.density(edges), law.between(0.025)
        axes.plot(middles, density, color=colour, linewidth=2, label=_caption(label, law))
        inside = ((middles >= low) & (middles <= high)).tolist()
        axes.fill_between(middles, density, where=inside, color=colour, alpha=0.2, linewidth=0)
        top = max(top, density.max())
        if prior:
            priors.append((prior.density(edges), colour))
    shared = all(np.allclose(density, priors[0][0], atol=0.02 * top) for density, _ in priors)
    for place, (density, colour) in enumerate(priors[: 1 if shared else None]):
        shown: Any = {"color": _GREY if shared else colour, "label": None if place else "prior"}
        axes.plot(middles, density, linestyle="--", linewidth=1.5, **shown)
    axes.set(xlim=edges[[0, -1]], ylim=(0, top * (1.2 + 0.08 * len(curves))), ylabel="density")
    axes.set_yticks([])


def _window(curves: list[_Curve]) -> tuple[float, float]:
    """Nearly all of each posterior, short of a heavy tail, and some room to see the prior in."""
    ends = []
    for _, _, law, _ in curves:
        (low, high), (first, third) = law.between(0.001), law.between(0.25)
        reach = 6 * (third - first) or np.inf
        ends.append((max(low, first - reach), min(high, third + reach)))
    low, high = min(low for low, _ in ends), max(high for _, high in ends)
    room = 0.15 * (high - low)
    laws = [law for curve in curves for law in (curve.law, curve.prior) if law]
    lowest, highest = min(law.lo for law in laws), max(law.hi for law in laws)
    return max(low - room, lowest), min(high + room, highest)


def _caption(label: str, law: Law) -> str:
    """The median and the central 95% interval, to the digits that its width warrants."""
    (low, high), (median, _) = law.between(0.025), law.between(0.5)
    size = max(abs(low), abs(high))
    digits = 2 + int(np.ceil(np.log10(size / (high - low)))) if high > low else 3
    median, low, high = (float(f"{value:.{max(digits, 3)}g}") for value in (median, low, high))
    return f"{label}{': ' * bool(label)}median {median:.12g}, 95% in [{low:.12g}, {high:.12g}]"
