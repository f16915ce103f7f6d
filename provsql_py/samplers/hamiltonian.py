"""Chains that run in the NUTS kernel, in slices short enough to poll. Importing loads numba."""

from time import perf_counter
from typing import NamedTuple

import numpy as np
from numba import types

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers import metric
from provsql_py.samplers import nuts_kernels as kernels
from provsql_py.tape.kernels import SIGNATURE, interpret
from provsql_py.tape.pointwise import Pointwise, padded

SLICE_SECONDS = 0.03
# Given the function itself, numba would look up its address anew at every call.
_INTERPRET = types.CompileResultWAP(interpret.overloads[SIGNATURE.args])


class Window(NamedTuple):
    """Consecutive transitions, as arrays (chains, draws, ...)."""

    draws: np.ndarray
    gradients: np.ndarray
    log_densities: np.ndarray
    leapfrogs: np.ndarray
    step_sizes: np.ndarray
    diverged: np.ndarray
    hit_wall: np.ndarray

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws and gradients, each chain about its own mean: where they differ is no spread."""
        draws, gradients = (
            (part - part.mean(axis=1, keepdims=True)).reshape(-1, part.shape[2])
            for part in (self.draws[:, 2:], self.gradients[:, 2:])
        )
        return draws, gradients


class Chains:
    """A chain from each start. They share `metric`, at first a guess from the gradients there."""

    def __init__(
        self, program: Pointwise, generator: np.random.Generator, starts: np.ndarray
    ) -> None:
        self._program = (_INTERPRET, program.code, program.indices, program.memory, program.result)
        self._generator = generator
        self._progress = runtime.Progress("NUTS")
        self._budget = max(1, 2_000_000 // len(program.memory))
        self._vectors = np.zeros((len(starts), kernels.VECTORS, padded(program.dimension)))
        self._states = np.zeros((len(starts), kernels.SCALARS))
        unpadded = self._vectors[:, :, : program.dimension]
        for vectors, state, start in zip(unpadded, self._states, starts, strict=True):
            vectors[kernels.PICK] = start
            state[kernels.DENSITY], vectors[kernels.PICK + 1] = program(start)
        slopes = np.abs(unpadded[:, kernels.PICK + 1])
        if not np.isfinite(slopes).all() or not np.isfinite(self.log_densities).all():
            raise Declined("the gradient is not finite where the chains start")
        self.metric = metric.diagonal((1.0 + np.median(slopes, axis=0)) ** -0.5)
        self.set_step(program.dimension**-0.25)

    @property
    def log_densities(self) -> np.ndarray:
        return self._states[:, kernels.DENSITY].copy()

    def set_step(self, size: float) -> None:
        self._states[:, kernels.STEP] = size

    def run(
        self, length: int, depth: int | None, acceptance: float | None = None, leapfrogs: int = 0
    ) -> Window:
        """Advance every chain; with an acceptance rate, adapt its step size and keep gradients.

        With a number of `leapfrogs`, every trajectory has that length and no tree is built.
        """
        count, _, width = self._vectors.shape
        scales, axes, stretches = self.metric
        dimension = len(scales)
        wide_axes = np.zeros((len(axes), width))
        wide_axes[:, :dimension] = axes
        draws = np.empty((count, length, dimension))
        gradients = np.empty((count, length if acceptance else 1, dimension))
        statistics = np.empty((count, length, kernels.STATISTICS))
        self._states[:, kernels.DONE] = 0
        self._states[:, kernels.FIXED_STEPS] = leapfrogs
        self._states[:, kernels.DEPTH_LIMIT] = depth or kernels.DEEPEST
        self._states[:, kernels.ADAPTED] = acceptance is not None
        self._states[:, kernels.WANTED_ACCEPTANCE] = acceptance or 0.0
        stage = "warming up" if acceptance else "sampling"
        for chain, (vectors, state) in enumerate(zip(self._vectors, self._states, strict=True)):
            shared = (*self._program, scales, wide_axes, stretches, self._generator, vectors, state)
            outputs = draws[chain], gradients[chain], statistics[chain]
            while state[kernels.DONE] < length:
                started = perf_counter()
                steps = kernels.advance(*shared, *outputs, self._budget)
                self._budget = max(1, int(steps * SLICE_SECONDS / (perf_counter() - started)))
                self._progress(f"{stage}, chain {chain + 1}, {state[kernels.DONE]:.0f} of {length}")
        columns = statistics.transpose(2, 0, 1)
        return Window(
            draws,
            gradients,
            columns[kernels.LOG_DENSITY],
            columns[kernels.LEAPFROGS],
            columns[kernels.STEP_SIZE],
            columns[kernels.ENDING] == kernels.DIVERGED,
            columns[kernels.ENDING] == kernels.HIT_WALL,
        )
