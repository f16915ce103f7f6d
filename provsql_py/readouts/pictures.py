"""Histograms, curves and a text plot of one variable."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference.questions import Question
from provsql_py.readouts import distributions
from provsql_py.readouts.laws.averaged import LEAST_TAIL
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.numbers import Real
from provsql_py.readouts.tallies import Tally

Result = TypeVar("Result")
Curves = dict[str, list[dict[str, float]]]
_BAR_WIDTH = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"
_PLOT_ROWS = 20
_MOST_STEMS = 2000


class Shape(NamedTuple):
    """What a picture needs, from a law or from draws. `below(x)` is P(X < x)."""

    low: float
    high: float
    quantiles: Callable[[Real], Real]
    below: Callable[[Real], Real]
    atoms: Real | None  # all the values that are not very rare, if there is nothing else


def _of_law(law: Law) -> Shape:
    atoms = None
    if law.discrete:
        with suppress(Declined):
            atoms = np.unique(law.atoms())
    return Shape(
        float(np.min(law.low)),
        float(np.max(law.high)),
        lambda levels: distributions.quantiles_of(law, np.array(levels)),
        lambda x: np.exp(np.ravel(law.compare("lt", x[:, None])[0])),
        atoms,
    )


def _of_draws(drawn: Tally) -> Shape:
    low, high = drawn.values[[0, -1]]
    if math.isinf(low) or math.isinf(high):
        raise InvalidArgument("a draw of x is infinite")
    atoms = drawn.values if len(drawn.values) < drawn.size / 20 else None
    return Shape(low, high, drawn.quantiles, drawn.below, atoms)


def _draw(question: Question, picture: Callable[[Shape], Result]) -> Result:
    return distributions.describe(
        question, lambda law: picture(_of_law(law)), lambda drawn: picture(_of_draws(drawn))
    )


def _span(shape: Shape, tail: float, reach: float) -> tuple[float, float]:
    """The support if it is not much wider than the bulk. A heavy tail is cut `reach` widths out."""
    first, left, right, last = shape.quantiles([tail, 0.1, 0.9, 1 - tail])
    if right > left and shape.atoms is None:
        first, last = (
            max(first, left - reach * (right - left)),
            min(last, right + reach * (right - left)),
        )
    margin = (last - first) / 2
    low, high = (
        shape.low if first - shape.low <= margin else first,
        shape.high if shape.high - last <= margin else last,
    )
    if not math.isfinite(high - low):
        raise InvalidArgument("the values of x are not finite")
    return float(low), float(high)


def _masses(shape: Shape, edges: Real) -> Real:
    """The outer bins take in what lies beyond them, so that the masses sum to one."""
    inner = shape.below(edges[1:-1]) if len(edges) > 2 else []
    return np.maximum(np.diff(np.concatenate([[0.0], inner, [1.0]])), 0.0)


def histogram(question: Question, bins: int) -> list[dict[str, float]]:
    """Bins of equal width, each closed below. A constant has one."""

    def picture(shape: Shape) -> list[dict[str, float]]:
        low, high = _span(shape, 1.5 * LEAST_TAIL, 10)
        edges = np.linspace(low, high, bins + 1 if high > low else 2)
        rows = zip(
            edges[:-1].tolist(), edges[1:].tolist(), _masses(shape, edges).tolist(), strict=True
        )
        return [{"bin_lo": first, "bin_hi": last, "count": mass} for first, last, mass in rows]

    return _draw(question, picture)


def curves(question: Question, samples: int) -> Curves:
    """The density of the continuous part, the distribution function, and the atoms."""

    def from_law(law: Law) -> Curves:
        atoms = np.unique(law.atoms())
        masses = np.exp(np.ravel(law.log_mass(atoms[:, None]))) if len(atoms) else atoms
        return _curves(_of_law(law), samples, atoms, masses, law)

    def from_draws(drawn: Tally) -> Curves:
        kept = drawn.masses > max(5.5 * drawn.heaviest, 1 / 200) * question.gates[0].continuous
        return _curves(_of_draws(drawn), samples, drawn.values[kept], drawn.masses[kept], None)

    return distributions.describe(question, from_law, from_draws)


def _curves(shape: Shape, samples: int, atoms: Real, masses: Real, law: Law | None) -> Curves:
    def pairs(xs: Real, ps: Real) -> list[dict[str, float]]:
        return [{"x": x, "p": p} for x, p in zip(xs.tolist(), ps.tolist(), strict=True)]

    low, high = _span(shape, 1e-3, 10)
    grid = np.linspace(low, high, samples if high > low else 1)
    density = np.full(len(grid) * (high > low and masses.sum() < 1 - 1e-9), np.inf)
    if law and len(density):
        with suppress(Declined):
            density = np.exp(np.ravel(law.log_density(grid[:, None])))
    if (unknown := ~np.isfinite(density)).any():
        # The mass in a window around each point, less that of the atoms there.
        step = (high - low) / (4000 if law else 40)
        left = np.maximum(grid[unknown] - step, shape.low)
        right = np.minimum(grid[unknown] + step, shape.high)
        reached = np.append(0.0, np.cumsum(masses))
        first, last = (shape.below(x) - reached[np.searchsorted(atoms, x)] for x in (left, right))
        density[unknown] = np.maximum(last - first, 0) / (right - left)
    shown = np.sort(np.argsort(-masses)[: min(_MOST_STEMS, np.sum(masses > 1e-12))])
    return {
        "pdf": pairs(grid[: len(density)], density),
        "cdf": pairs(grid, shape.below(np.nextafter(grid, np.inf))),
        "stems": pairs(atoms[shown], masses[shown]),
    }


def plot(question: Question) -> str:
    """A line per value or per bin with round edges: its label, a bar and its probability."""
    labels, masses = _draw(question, _plot_rows)
    lines = []
    for label, mass in zip(labels, masses, strict=True):
        full, part = divmod(round(8 * _BAR_WIDTH * mass / max(masses)), 8)
        bar = "█" * full + _EIGHTHS[part].strip()
        lines.append(f"{label:>{max(map(len, labels))}} │{bar:<{_BAR_WIDTH}} {mass:6.1%}")
    return "\n".join(lines)


def _plot_rows(shape: Shape) -> tuple[list[str], Real]:
    low, high = _span(shape, 1e-3, 1.5)
    if shape.atoms is not None or high == low:
        values = np.array([low]) if shape.atoms is None else shape.atoms
        if len(values) > 1.5 * _PLOT_ROWS or not math.isfinite(shape.high - shape.low):
            values = values[(values >= low) & (values <= high)]
        if len(values) <= 1.5 * _PLOT_ROWS:
            labels = [f"{value:.6g}" for value in values]
            labels[0] = "≤ " * bool(values[0] > shape.low) + labels[0]
            labels[-1] = "≥ " * bool(values[-1] < shape.high) + labels[-1]
            return labels, _masses(shape, np.append(values, np.inf))
    exponent = math.floor(math.log10((high - low) / _PLOT_ROWS))
    step = next(
        s for m in (1, 2, 5, 10) if (high - low) / (s := m * 10.0**exponent) <= 1.4 * _PLOT_ROWS
    )
    edges = np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step
    decimals, size = max(0, -math.floor(math.log10(step) + 1e-9)), np.abs(edges).max()
    if 1e-5 < size < 1e12:
        texts = [f"{edge + 0.0:.{decimals}f}" for edge in edges]
    else:
        texts = [f"{edge + 0.0:.{math.ceil(math.log10(size / step))}e}" for edge in edges]
    labels = [f"{a} … {b:>{max(map(len, texts))}}" for a, b in pairwise(texts)]
    if edges[0] > shape.low + 1e-9 * step:
        labels[0] = f"< {texts[1]:>{max(map(len, texts))}}"
    if edges[-1] < shape.high - 1e-9 * step:
        labels[-1] = f"≥ {texts[-2]:>{max(map(len, texts))}}"
    return labels, _masses(shape, edges)
