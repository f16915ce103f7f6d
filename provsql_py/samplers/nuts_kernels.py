"""The No-U-Turn sampler with multinomial draws (Hoffman and Gelman 2014; Betancourt 2017).

The tree is built without recursion, one leapfrog step a turn, and all its state is in arrays, so
that the kernel can return for a poll at any step and be called again.

Momenta are whitened: a position moves by F·momentum, where F is the factor of a `metric.Metric`.
A step h kicks by tan(h/2) and drifts by sin(h), in place of h/2 and h. It is reversible and keeps
volume as the leapfrog does, and is an exact rotation for the normal law that the metric describes.
"""

import math
from typing import Any

import numpy as np
from numba import njit, typeof, types

from provsql_py.tape.kernels import OPTIONS, SIGNATURE

DEEPEST = 10
DIVERGENT_ENERGY = 1000.0
WIDEST_ANGLE = 1.5

# Rows of `vectors`. An end of the trajectory is its position, momentum and whitened gradient.
# A pick is a position and its gradient. A subtree is its summed, first and last momenta.
ENDS, PICK, NEW_PICK, SCRATCH, SUBTREES = 0, 6, 8, 10, 11
VECTORS = SUBTREES + 3 * (DEEPEST + 2)
# Entries of `state`: first what the caller sets and reads, then the trajectory being built.
(STEP, WANTED_ACCEPTANCE, ADAPTED, DEPTH_LIMIT, FIXED_STEPS, DONE, BUILDING) = range(7)
(DEPTH, LEAVES, SIDE, JITTERED, ENERGY, LOG_WEIGHT, NEW_LOG_WEIGHT) = range(7, 14)
(DENSITY, NEW_DENSITY, ACCEPTANCES, STEPS, SCALARS) = range(14, 19)
# Columns of `statistics`, and how a trajectory can end.
(LOG_DENSITY, LEAPFROGS, ENDING, STEP_SIZE, STATISTICS) = range(5)
(GOING, TURNED, DIVERGED, HIT_WALL) = range(4)

_helper = njit(fastmath={"contract", "reassoc"}, **OPTIONS)
_MATRIX, _VECTOR = types.float64[:, ::1], types.float64[::1]


@_helper
def _copy(vectors: np.ndarray, to: int, source: int) -> None:
    for entry in range(vectors.shape[1]):
        vectors[to, entry] = vectors[source, entry]


@_helper
def _add(vectors: np.ndarray, to: int, factor: float, source: int) -> None:
    for entry in range(vectors.shape[1]):
        vectors[to, entry] += factor * vectors[source, entry]


@_helper
def _dot(vectors: np.ndarray, first: int, second: int) -> float:
    total = 0.0
    for entry in range(vectors.shape[1]):
        total += vectors[first, entry] * vectors[second, entry]
    return total


@_helper
def _stretch(vectors: np.ndarray, row: int, axes: np.ndarray, stretches: np.ndarray) -> None:
    for axis in range(len(axes)):
        along = 0.0
        for entry in range(vectors.shape[1]):
            along += axes[axis, entry] * vectors[row, entry]
        along *= stretches[axis]
        for entry in range(vectors.shape[1]):
            vectors[row, entry] += along * axes[axis, entry]


@_helper
def _note_pick(vectors: np.ndarray, row: int, memory: np.ndarray, result: int, size: int) -> None:
    for entry in range(size):
        vectors[row, entry] = memory[entry]
        vectors[row + 1, entry] = memory[result + 1 + entry]


@_helper
def _merge(vectors: np.ndarray, older: int) -> bool:
    """Join a subtree with the next, and say whether the whole, or either seam, has turned back."""
    newer = older + 3
    turned = (
        _dot(vectors, older, older + 1) + _dot(vectors, newer + 1, older + 1) <= 0
        or _dot(vectors, older, newer + 1) + _dot(vectors, newer + 1, newer + 1) <= 0
        or _dot(vectors, newer, older + 2) + _dot(vectors, older + 2, older + 2) <= 0
        or _dot(vectors, newer, newer + 2) + _dot(vectors, older + 2, newer + 2) <= 0
    )
    _add(vectors, older, 1.0, newer)
    _copy(vectors, older + 2, newer + 2)
    return turned or _dot(vectors, older, older + 1) <= 0 or _dot(vectors, older, older + 2) <= 0


@njit(**OPTIONS)
def _log_add(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


@njit(**OPTIONS)
def _finish(state: np.ndarray, statistics: np.ndarray, ending: int) -> None:
    """Record a transition and, while adapting, take a Robbins-Monro step on the step size."""
    done, acceptance = int(state[DONE]), state[ACCEPTANCES] / state[STEPS]
    statistics[done, LOG_DENSITY] = state[DENSITY]
    statistics[done, LEAPFROGS] = state[STEPS]
    statistics[done, ENDING] = ending
    statistics[done, STEP_SIZE] = state[STEP]
    if state[ADAPTED] > 0:
        rate = 1.5 / math.sqrt(state[ADAPTED])
        state[STEP] *= math.exp(rate * (acceptance - state[WANTED_ACCEPTANCE]))
        if ending >= DIVERGED and state[STEPS] == 1 and state[ADAPTED] < 8:
            state[STEP] *= 0.1
        state[ADAPTED] += 1
    state[DONE] += 1
    state[BUILDING] = 0


@njit(
    types.int64(
        types.FunctionType(SIGNATURE),
        *SIGNATURE.args,
        types.int64,
        _VECTOR,
        _MATRIX,
        _VECTOR,
        typeof(np.random.default_rng(0)),
        _MATRIX,
        _VECTOR,
        _MATRIX,
        _MATRIX,
        _MATRIX,
        types.int64,
    ),
    cache=True,
    error_model="numpy",
)
def advance(
    interpret: Any,
    code: np.ndarray,
    indices: np.ndarray,
    memory: np.ndarray,
    result: int,
    scales: np.ndarray,
    axes: np.ndarray,
    stretches: np.ndarray,
    generator: np.random.Generator,
    vectors: np.ndarray,
    state: np.ndarray,
    draws: np.ndarray,
    gradients: np.ndarray,
    statistics: np.ndarray,
    budget: int,
) -> int:
    """Fill the rows of `draws` from state[DONE] on, in at most `budget` steps; return those taken.

    The rows of `vectors` and `axes` may be padded with zeros.
    Between transitions the chain's point is vectors[PICK], with its gradient and state[DENSITY].
    """
    dimension = len(scales)
    for spent in range(budget):
        if state[DONE] == len(draws):
            return spent
        if not state[BUILDING]:
            for entry in range(dimension):
                vectors[ENDS, entry] = vectors[PICK, entry]
                vectors[ENDS + 1, entry] = generator.standard_normal()
                vectors[ENDS + 2, entry] = scales[entry] * vectors[PICK + 1, entry]
            _stretch(vectors, ENDS + 2, axes, stretches)
            for row in range(3):
                _copy(vectors, ENDS + 3 + row, ENDS + row)
            _copy(vectors, SUBTREES, ENDS + 1)
            state[ENERGY] = 0.5 * _dot(vectors, ENDS + 1, ENDS + 1) - state[DENSITY]
            state[JITTERED] = state[STEP] * (0.85 + 0.3 * generator.random())
            state[DEPTH] = state[LEAVES] = state[LOG_WEIGHT] = state[ACCEPTANCES] = state[STEPS] = 0
            state[BUILDING] = 1
        if state[LEAVES] == 0:
            side = 1 if state[FIXED_STEPS] else int(generator.random() < 0.5)
            _copy(vectors, SUBTREES + 1, ENDS + 3 * (1 - side) + 1)
            _copy(vectors, SUBTREES + 2, ENDS + 3 * side + 1)
            state[SIDE], state[NEW_LOG_WEIGHT] = side, -np.inf

        end = ENDS + 3 * int(state[SIDE])
        step = state[JITTERED] if state[SIDE] else -state[JITTERED]
        angle = min(state[JITTERED], WIDEST_ANGLE)
        kick, drift = step * math.tan(angle / 2) / angle, step * math.sin(angle) / angle
        _add(vectors, end + 1, kick, end + 2)
        _copy(vectors, SCRATCH, end + 1)
        _stretch(vectors, SCRATCH, axes, stretches)
        for entry in range(dimension):
            vectors[end, entry] += drift * scales[entry] * vectors[SCRATCH, entry]
            memory[entry] = vectors[end, entry]
        interpret(code, indices, memory)
        for entry in range(dimension):
            vectors[end + 2, entry] = scales[entry] * memory[result + 1 + entry]
        _stretch(vectors, end + 2, axes, stretches)
        _add(vectors, end + 1, kick, end + 2)
        state[STEPS] += 1

        ending = GOING
        log_weight = state[ENERGY] + memory[result] - 0.5 * _dot(vectors, end + 1, end + 1)
        if not -DIVERGENT_ENERGY < log_weight < np.inf:
            ending = DIVERGED if math.isfinite(memory[result]) else HIT_WALL
        elif state[FIXED_STEPS]:
            if state[STEPS] == state[FIXED_STEPS]:
                ending = TURNED
                if generator.random() < math.exp(min(log_weight, 0.0)):
                    state[DENSITY] = memory[result]
                    _note_pick(vectors, PICK, memory, result, dimension)
        else:
            state[ACCEPTANCES] += math.exp(min(log_weight, 0.0))
            state[NEW_LOG_WEIGHT] = _log_add(state[NEW_LOG_WEIGHT], log_weight)
            if generator.random() < math.exp(log_weight - state[NEW_LOG_WEIGHT]):
                state[NEW_DENSITY] = memory[result]
                _note_pick(vectors, NEW_PICK, memory, result, dimension)
            # The finished subtrees are the binary digits of the count of leaves.
            leaves, top = int(state[LEAVES]), SUBTREES + 3
            for digit in range(DEEPEST):
                top += 3 * (leaves >> digit & 1)
            for row in range(3):
                _copy(vectors, top + row, end + 1)
            while leaves & 1 and ending == GOING:
                leaves, top = leaves >> 1, top - 3
                ending = TURNED if _merge(vectors, top) else GOING
            state[LEAVES] += 1
        if ending == GOING and state[LEAVES] == 1 << int(state[DEPTH]):
            if generator.random() < math.exp(state[NEW_LOG_WEIGHT] - state[LOG_WEIGHT]):
                _copy(vectors, PICK, NEW_PICK)
                _copy(vectors, PICK + 1, NEW_PICK + 1)
                state[DENSITY] = state[NEW_DENSITY]
            state[LOG_WEIGHT] = _log_add(state[LOG_WEIGHT], state[NEW_LOG_WEIGHT])
            state[DEPTH], state[LEAVES] = state[DEPTH] + 1, 0
            if _merge(vectors, SUBTREES) or state[DEPTH] >= min(state[DEPTH_LIMIT], DEEPEST):
                ending = TURNED
        if ending != GOING:
            done = int(state[DONE])
            for entry in range(dimension):
                draws[done, entry] = vectors[PICK, entry]
                gradients[min(done, len(gradients) - 1), entry] = vectors[PICK + 1, entry]
            _finish(state, statistics, ending)
    return budget
