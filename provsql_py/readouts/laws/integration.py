"""Adaptive quadrature and summation over the real line, for a batch of integrands at once.

The line is taken in shells of growing reach, until what lies beyond is negligible next to what
has been found. That is what makes the probability of a rare event right to many digits.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from provsql_py.errors import Declined
from provsql_py.readouts import effort
from provsql_py.readouts.laws.numbers import Integrand, Real, Scaled, Shape, leading, padded

REACHES = (9.0, 36.0, 144.0, 576.0, 2304.0, 9216.0)
_TOLERANCE = 1e-11
_NOISE_TOLERANCE = 1e-7  # accepted where rounding in the integrand stops the refinement
_NEGLIGIBLE = 1e-13
_ORDER = 13
_MOST_PANELS = 200
_MOST_ROUNDS = 48
_UNSETTLED = "the integral does not settle, and may diverge"


@cache
def _lobatto() -> tuple[Real, Real]:
    """Gauss-Lobatto on [0, 1]. With a node all but on each end, no step goes unseen.

    Those two sit just inside, so that rounding leaves them on their own side of a known break.
    """
    legendre = np.polynomial.legendre
    inner = legendre.Legendre.basis(_ORDER - 1).deriv().roots().real
    nodes = np.concatenate([[-1 + 1e-8], (inner - inner[::-1]) / 2, [1 - 1e-8]])
    weights = np.linalg.solve(legendre.legvander(nodes, _ORDER - 1).T, np.eye(_ORDER)[0])
    return (nodes + 1) / 2, weights


class Total:
    """Running sums of several integrands, each relative to the largest term so far."""

    def __init__(self) -> None:
        self.shift: Real = -np.inf
        self.value: Real = 0.0
        self.size: Real = 0.0
        self.edge: Real = 0.0  # the integrand at the end of the last shell
        self.doubt: Real = 0.0  # the integrand beside points where it has no value
        self.pending: Real = 0.0  # estimates of panels that are not settled

    def terms(self, outputs: Sequence[Scaled], nodes: Real, shape: Shape) -> Real:
        """The outputs on the scale of the sums, with axes (node, integrand, *batch)."""
        shape = np.broadcast_shapes(
            (len(nodes), *shape), *(np.shape(part) for output in outputs for part in output)
        )
        values, logs = np.empty((2, shape[0], len(outputs), *shape[1:]))
        for place, output in enumerate(outputs):
            values[:, place], logs[:, place] = output
        logs = np.where(logs == -np.inf, logs, logs + np.log(np.abs(values)))
        undefined = ~(logs < np.inf)
        logs[undefined] = -np.inf
        shift = np.maximum(np.maximum(self.shift, logs.max(axis=0)), -1e300)
        factor, self.shift = np.exp(self.shift - shift), shift
        for name in ("value", "size", "edge", "doubt", "pending"):
            setattr(self, name, getattr(self, name) * factor)
        terms = np.copysign(np.exp(logs - shift), values)
        if undefined.any():
            terms[undefined] = np.nan
        return terms

    def add(self, terms: Real) -> None:
        """Take in settled terms along the first axis."""
        self.value = self.value + terms.sum(axis=0)
        self.size = self.size + np.abs(terms).sum(axis=0)

    def covers(self, log_rest: Real) -> bool:
        """Whether the integrands have died away, with only this probability left beyond."""
        allowed = _NEGLIGIBLE * self.size
        return bool(np.all((self.edge <= allowed) & (log_rest <= np.log(allowed) + self.shift)))

    def result(self) -> list[Scaled]:
        """The sums. What is left of a cancellation to rounding error is zero."""
        if not np.all((self.doubt <= 1e-9 * self.size) & (self.edge <= _NEGLIGIBLE * self.size)):
            raise Declined(_UNSETTLED)
        value = np.where(np.abs(self.value) < 1e-15 * self.size, 0.0, self.value)
        return list(map(Scaled, value, np.where(value == 0, 0.0, self.shift)))


def over_line(
    integrand: Integrand,
    shape: Shape,
    breaks: Sequence[Real] = (),
    log_rest: Callable[[float], Real] = lambda reach: -np.inf,
) -> list[Scaled]:
    """∫ integrand(z) dz, where most of it lies within a few units of zero.

    `breaks` are where it may jump or bend, for each member of the batch. `log_rest(r)` bounds
    the log of the weight outside [-r, r].
    """
    total, inner, nested = Total(), 0.0, effort.is_nested()
    with effort.without_dimensions(1):
        for reach in REACHES:
            spans = [(-reach, -inner), (inner, reach)] if inner else [(-reach, reach)]
            panels = [_panels(*span, breaks, shape) for span in spans]
            parts = np.broadcast_shapes(*(low.shape[1:] for low, _ in panels))
            low, high = (
                np.concatenate([np.broadcast_to(ends, (len(ends), *parts)) for ends in side])
                for side in zip(*panels, strict=True)
            )
            _refine(total, integrand, low, high, shape, nested)
            # An inner integrand that is zero so far stays zero, unless it has a break further out.
            further = sum(np.isfinite(place) & (np.abs(place) >= reach) for place in breaks)
            if total.covers(
                np.where(nested & (total.size == 0) & (further == 0), -np.inf, log_rest(reach))
            ):
                break
            inner = reach
    return total.result()


def _panels(start: float, end: float, breaks: Sequence[Real], shape: Shape) -> tuple[Real, Real]:
    edges = leading(np.linspace(start, end, 7), shape)
    inside = [
        padded(np.fmin(np.fmax(place, start), end), len(shape))
        for place in breaks
        if np.any((place > start) & (place < end))
    ]
    if inside:
        edges = np.sort(np.stack(np.broadcast_arrays(*edges, *inside)), axis=0)
    return edges[:-1], edges[1:]


def _refine(
    total: Total, integrand: Integrand, low: Real, high: Real, shape: Shape, nested: bool
) -> None:
    """Halve every panel whose estimate the halves do not confirm, all at once."""
    for step in range(_MOST_ROUNDS):
        middle = (low + high) / 2
        lows, highs = [low, middle], [middle, high]
        if step == 0:
            lows, highs = [*lows, low], [*highs, high]
        heights, sums = _estimate(
            total, integrand, np.concatenate(lows), np.concatenate(highs), shape
        )
        sums = sums.reshape(len(lows), len(low), *sums.shape[1:])
        if step == 0:
            total.pending, total.edge = sums[2], np.maximum(heights[0, 0], heights[-1, -1])
        error = np.abs(sums[0] + sums[1] - total.pending)
        scale = total.size + np.abs(sums[:2]).sum(axis=(0, 1))
        if nested:
            # Members far below the largest are mostly rounding. The outer quadrature checks them.
            logs = np.log(scale) + total.shift
            gaps = logs.max(axis=tuple(range(1, logs.ndim)), keepdims=True) - logs
            scale = scale * np.clip(np.exp(np.fmin(gaps, 30)) / 100, 1, 1e8)
        rough = (error > _TOLERANCE * scale).reshape(len(low), -1).any(axis=1)
        if rough.sum() > _MOST_PANELS or step == _MOST_ROUNDS - 1:
            if np.any(np.linalg.norm(error, axis=0) > _NOISE_TOLERANCE * scale):
                raise Declined(_UNSETTLED)
            rough[:] = False
        total.add(np.concatenate(sums[:2, ~rough]))
        total.pending = np.concatenate(sums[:2, rough])
        if not rough.any():
            total.pending = 0.0
            return
        low, high = (np.concatenate([end[rough] for end in ends[:2]]) for ends in (lows, highs))


def _estimate(
    total: Total, integrand: Integrand, low: Real, high: Real, shape: Shape
) -> tuple[Real, Real]:
    """The integrands' sizes by (node, panel), and each panel's integrals."""
    nodes, weights = _lobatto()
    effort.spend(_ORDER * len(low) * math.prod(shape))
    points = (low + leading(nodes, low.shape) * (high - low)).reshape(-1, *low.shape[1:])
    terms = total.terms(integrand(points), points, shape)
    terms = terms.reshape(_ORDER, len(low), *terms.shape[1:])
    widths = (high - low)[:, None]
    undefined = np.isnan(terms)
    if undefined.any():
        terms[undefined] = 0.0
        border = (undefined[1:] != undefined[:-1]) & (widths > 0)
        beside = (np.abs(terms[1:] + terms[:-1]) * border).max(axis=(0, 1))
        total.doubt = np.maximum(total.doubt, np.where(undefined.all(axis=(0, 1)), 1.0, beside))
    return np.abs(terms), np.tensordot(weights, terms, 1) * widths


def over_points(total: Total, integrand: Integrand, points: Real, shape: Shape) -> Real:
    """Add the integrands' values at some points to a total, and return those terms."""
    terms = total.terms(integrand(points), points, shape)
    if np.isnan(terms).any():
        raise Declined("a possible value lies outside a function's domain, or overflows")
    total.add(terms)
    return terms


def over_integers(
    integrand: Integrand,
    shape: Shape,
    span: Callable[[float], tuple[float, float]],
    support: tuple[float, float],
) -> list[Scaled]:
    """Σ integrand(k), where `span(r)` leaves out as much as r standard normal deviations do."""
    total, done = Total(), None
    for reach in REACHES:
        first, last = span(reach)
        effort.spend((last - first + 1) * math.prod(shape))
        points = np.arange(first, last + 1)
        if done:
            points = points[(points < done[0]) | (points > done[1])]
        if len(points):
            terms = np.abs(over_points(total, integrand, leading(points, shape), shape))
            total.edge = terms[0] * (first > support[0]) + terms[-1] * (last < support[1])
        if (first, last) == support or total.covers(-reach * reach / 2):
            break
        done = first, last
    return total.result()
