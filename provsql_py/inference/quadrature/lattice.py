"""The trapezoidal rule on a lattice that grows to wherever the density is not negligible.

For a smooth density its error is the Fourier transform at the lattice's own frequency (Poisson's
summation formula). The nodes show the transform up to half of that, and its decay is extrapolated.
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference.quadrature.frames import STRETCH, Frame, Peaks, stretched
from provsql_py.runtime import Progress, poll
from provsql_py.samplers.target import Target

ACCEPTED_ERROR = 1e-6
# By dimension: the error that ends refinement, how far below its top the log density is followed,
# and in deviations the radius to start with and to grow by.
_GOALS = (1e-10, 1e-7, 1e-6)
_DEPTHS = (40.0, 25.0, 19.0)
_RADII = (15.0, 6.5, 5.2)
_GROWTHS = (8.0, 2.5, 1.2)
_COSTLY_WORK = 20_000  # from here on, a node costs more than a round of growing
_MOST_CELLS = 4_000_000
_FARTHEST = 60 * STRETCH
_EDGE_BAND = 0.45  # of the lattice's frequency


class Lattice:
    """`logs` is a box of log weights, NaN where not evaluated. `origin` is the centre's place."""

    def __init__(self, target: Target, frame: Frame, most_nodes: int) -> None:
        self.target, self.frame, self.most_nodes = target, frame, most_nodes
        self.dimension = target.dimension
        self.logs = np.full((1,) * self.dimension, np.nan)
        self.origin = np.zeros(self.dimension, np.int64)
        self.error, self.goal = np.inf, _GOALS[self.dimension - 1]
        self.depth = _DEPTHS[self.dimension - 1]
        self.aliasing = np.ones(self.dimension)  # about the error of every second node, by axis
        self.peaks: Peaks = []
        self.top, self.lost_share = -np.inf, 0.0
        self._evaluated = 0

    def know(self, indices: np.ndarray, log_densities: np.ndarray) -> "Lattice":
        """Take nodes that were evaluated before."""
        self._cover(indices.min(axis=0), indices.max(axis=0))
        self.logs[tuple((indices + self.origin).T)] = log_densities + self.frame.place(indices)[1]
        self.top = float(np.fmax.reduce(self.logs, axis=None))
        return self

    def converge(self, peaks: Peaks, work: int) -> "Lattice":
        """Grow from the centre and the other peaks, then halve steps. Declines past its budget."""
        self._progress = Progress("quadrature")
        self.peaks, kind = peaks, self.dimension - 1
        radius, growth = _RADII[kind], _GROWTHS[kind]
        if work > _COSTLY_WORK:
            radius, growth = _RADII[-1], 0.0
        with np.errstate(all="ignore"):
            if len(peaks) < 2 and self.logs.size == 1:
                self._seed_ball(radius)
            else:
                self._seed(radius if len(peaks) < 2 else 1.0)
            while True:
                self._grow(growth)
                errors = self._errors()
                worst = float(errors.max())
                self.error = worst + self.lost_share
                if worst <= self.goal or not self._refine(errors > max(self.goal, worst / 100)):
                    break
        if not self.error <= ACCEPTED_ERROR:
            raise Declined(f"its error is about {self.error:.0e} after {self._evaluated:,} nodes")
        return self

    def _cover(self, lows: np.ndarray, highs: np.ndarray) -> None:
        """Widen the box to hold these indices."""
        before = np.maximum(0, -lows - self.origin)
        after = np.maximum(0, highs + self.origin + 1 - self.logs.shape)
        if not (before.any() or after.any()):
            return
        shape = before + self.logs.shape + after
        reach = np.maximum(-lows, highs) * self.frame.steps
        if shape.prod(dtype=float) > _MOST_CELLS or reach.max() > _FARTHEST:
            raise Declined("the posterior's tails or peaks lie too far out")
        wider = np.full(shape, np.nan)
        wider[tuple(map(slice, before, before + self.logs.shape))] = self.logs
        self.logs, self.origin = wider, self.origin + before

    def _seed_ball(self, radius: float) -> None:
        """`_seed` for an empty lattice with one peak, where every frame has the same nodes."""
        self.origin, cells, white, log_volumes = _ball(radius, *self.frame.steps.tolist())
        self.logs = np.full(2 * self.origin + 1, np.nan)
        self._count(len(white))
        logs = self.target.log_density(self.frame.centre + white @ self.frame.factor.T)
        self._enter(cells, logs + log_volumes)

    def _seed(self, radius: float) -> None:
        half, cells, _, _ = _ball(radius, *self.frame.steps.tolist())
        others = [np.rint(self.frame.indices(point[None])[0]) for point, _ in self.peaks[1:]]
        indices = np.vstack([np.transpose(cells) - half, *others]).astype(np.int64)
        self._cover(indices.min(axis=0), indices.max(axis=0))
        wanted = np.zeros(self.logs.shape, bool)
        wanted[tuple((indices + self.origin).T)] = True
        self._evaluate(wanted)

    def _evaluate(self, wanted: np.ndarray) -> None:
        cells = np.nonzero(wanted & np.isnan(self.logs))
        self._count(len(cells[0]))
        if len(cells[0]):
            self._enter(cells, self.log_weights(np.transpose(cells) - self.origin))

    def _count(self, nodes: int) -> None:
        self._progress(f"{self._evaluated:,} nodes so far")
        if self._evaluated + nodes > self.most_nodes:
            raise Declined(f"it needs more than {self.most_nodes:,} nodes")
        self._evaluated += nodes

    def _enter(self, cells: tuple[np.ndarray, ...], logs: np.ndarray) -> None:
        self.logs[cells] = logs
        self.top = max(self.top, float(logs.max()))

    def log_weights(self, indices: np.ndarray) -> np.ndarray:
        """The log density in the lattice's own coordinates, which need not be whole."""
        points, log_volumes = self.frame.place(indices)
        return self.target.log_density(points) + log_volumes

    @property
    def alive(self) -> np.ndarray:
        """The cells whose weight is not negligible."""
        return self.logs > self.top - self.depth

    def _grow(self, growth: float) -> None:
        """Evaluate around each live node that has an unknown neighbour, until there is none."""
        while (frontier := self.alive & _touching(np.isnan(self.logs), outside=True)).any():
            strides = np.maximum(1, growth / self.frame.steps).astype(np.int64)
            indices = np.argwhere(frontier) - self.origin
            self._cover(indices.min(axis=0) - strides, indices.max(axis=0) + strides)
            wanted = np.zeros(self.logs.shape, bool)
            wanted[tuple((indices + self.origin).T)] = True
            self._evaluate(_widened(wanted, strides))
        if not self.top > -np.inf:
            raise Declined("the density is zero at every node")

    def _refine(self, axes: np.ndarray) -> bool:
        """Halve the step along some axes, if the budget allows."""
        alive, spread = self.alive, 1 + axes
        if self._evaluated + 1.2 * alive.sum() * (spread.prod() - 1) > self.most_nodes:
            return False
        shape = (np.array(self.logs.shape) - 1) * spread + 1
        if shape.prod() > _MOST_CELLS:
            return False
        old = tuple(slice(None, None, stride) for stride in spread)
        logs, wanted = np.full(shape, np.nan), np.zeros(shape, bool)
        logs[old], wanted[old] = self.logs, alive
        self.logs, self.origin = logs, self.origin * spread
        self.frame = self.frame._replace(steps=self.frame.steps / spread)
        self._evaluate(_widened(wanted, spread - 1))
        return True

    def _errors(self) -> np.ndarray:
        """By axis. Also finds the weight next to a wall, where no rule for smooth functions holds."""
        weights = np.exp(np.fmax(self.logs - self.top, -np.inf))
        weights /= weights.sum()
        if (walls := self.logs == -np.inf).any():
            self.lost_share = float(weights[_touching(walls, outside=False)].sum())
        self.aliasing, half = spectrum(weights)
        return extrapolated(self.aliasing, half) if self.target.smooth else self.aliasing / 2

    @cached_property
    def cells(self) -> tuple[np.ndarray, ...]:
        """Where the nodes are in the box, once it has converged."""
        return np.nonzero(self.logs > self.top - 2 * self.depth)

    @cached_property
    def indices(self) -> np.ndarray:
        return np.transpose(self.cells) - self.origin

    @cached_property
    def log_shares(self) -> np.ndarray:
        """Each node's log weight over the largest."""
        return self.logs[self.cells] - self.top

    @cached_property
    def shares(self) -> np.ndarray:
        return np.exp(self.log_shares)

    @property
    def log_sum(self) -> float:
        """Of the weights, over the largest."""
        return math.log(self.shares.sum())

    @property
    def log_integral(self) -> float:
        return self.top + self.log_sum + self.frame.log_cell


@lru_cache(maxsize=8)
def _ball(
    radius: float, *steps: float
) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
    """The centre of a box, its cells within a radius of that, and their `stretched` places."""
    half = (radius / np.array(steps)).astype(np.int64)
    if np.prod(2.0 * half + 1) > _MOST_CELLS:
        raise Declined("the posterior's peaks are too narrow")
    axes = (np.square(np.arange(-n, n + 1) * step) for n, step in zip(half, steps, strict=True))
    cells = np.nonzero(np.less_equal(sum(np.ix_(*axes)), radius**2))
    return half, cells, *stretched(np.transpose(cells) - half, np.array(steps))


def spectrum(box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per axis, the largest Fourier coefficient near the highest frequency, and from half of it."""
    shape = list(map(_padded, box.shape))
    transform = np.fft.rfft(box, shape[-1])
    for axis, count in enumerate(shape[:-1]):
        poll()
        transform = np.fft.fft(transform, count, axis)
    sizes, largest = np.abs(transform), []
    for axis, count in enumerate(shape):
        others = tuple(other for other in range(box.ndim) if other != axis)
        profile = sizes.max(axis=others) if others else sizes
        starts = math.ceil(_EDGE_BAND * count), math.ceil(_EDGE_BAND / 2 * count)
        largest.append([profile[start : count - start + 1].max() for start in starts])
    edge, half = np.array(largest).T
    return edge, half


def _padded(size: int) -> int:
    """An even length from `size` up, without the large prime factors that slow a transform."""
    unit = 1 << max(1, size.bit_length() - 4)
    return -(-size // unit) * unit


def extrapolated(edge: np.ndarray, half: np.ndarray) -> np.ndarray:
    """The coefficient at twice the edge's frequency, were its decay exponential."""
    return edge * np.square(edge / (half + 1e-300))


def _touching(cells: np.ndarray, *, outside: bool) -> np.ndarray:
    """Where a neighbour along some axis is one of the cells. `outside` counts beyond the box."""
    result = np.zeros(cells.shape, bool)
    for axis in range(cells.ndim):
        source, target = cells.swapaxes(0, axis), result.swapaxes(0, axis)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
        if outside:
            target[0] = target[-1] = True
    return result


def _widened(cells: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """The cells, and those within so many steps along each axis."""
    for axis, stride in enumerate(strides.tolist()):
        view, done = cells.swapaxes(0, axis), 0
        while done < stride:
            shift = min(done + 1, stride - done)
            view[shift:] |= view[:-shift]
            view[:-shift] |= view[shift:]
            done += shift
    return cells
