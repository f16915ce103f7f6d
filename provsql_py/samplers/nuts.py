"""NUTS: four chains that share a short warm-up, and stop as soon as the goal is met."""

from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers import metric, propriety
from provsql_py.samplers.chains import CHAINS, extend_until
from provsql_py.samplers.modes import MOST_DIMENSIONS, survey_if_any
from provsql_py.samplers.starts import dispersed
from provsql_py.samplers.target import Goal, Sample, Target
from provsql_py.tape import Tracer

# The mean acceptance rate that each level adapts to.
ACCEPTANCES = (0.8, 0.93, 0.985)
SETTLING_LENGTH = 12
MOST_SETTLING_WINDOWS = 25
ADAPTING_LENGTHS = (25, 50)
SLICE_SECONDS = 0.03
PATIENCE = 60.0


def sample(
    target: Target, generator: np.random.Generator, goal: Goal, levels: Sequence[int] = (0, 1, 2)
) -> Sample:
    """Try each level in turn: a higher one has a longer warm-up and smaller steps."""
    if not target.differentiable:
        cause = "discrete variables remain" if len(target.discrete) else "the model has no gradient"
        raise Declined(cause)
    chains = _Chains(target, generator)
    chains.settle()
    for level in levels[:-1]:
        chains.adapt(level)
        with suppress(Declined):
            return chains.draw(goal, final=False)
    chains.adapt(levels[-1])
    return chains.draw(goal, final=goal.forced)


class _Window(NamedTuple):
    """Arrays (chains, draws, ...)."""

    draws: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray


class _Chains:
    def __init__(self, target: Target, generator: np.random.Generator) -> None:
        from provsql_py.samplers import nuts_kernels
        from provsql_py.tape.kernels import interpret
        from provsql_py.tape.pointwise import Pointwise

        assert isinstance(target.density, Tracer)
        self._kernels = kernels = nuts_kernels
        self._target, self._generator = target, generator
        self._progress = runtime.Progress("NUTS")
        program = Pointwise(target.density, target.slopes)
        self._program = (interpret, program.code, program.indices, program.memory, program.result)
        self._budget = max(1, 2_000_000 // target.work)
        self._vectors = np.zeros((CHAINS, kernels.VECTORS, target.dimension))
        self._states = np.zeros((CHAINS, kernels.SCALARS))
        self._states[:, kernels.STEP] = target.dimension**-0.25
        starts, known = self._starts()
        for vectors, state, start in zip(self._vectors, self._states, starts, strict=True):
            vectors[kernels.PICK] = start
            state[kernels.DENSITY], vectors[kernels.PICK + 1] = program(start)
        slopes = np.abs(self._vectors[:, kernels.PICK + 1])
        if not np.isfinite(slopes).all():
            raise Declined("the gradient is not finite where the chains start")
        self._dense = self._surveyed = known is not None
        self._depth = kernels.DEEPEST
        self._metric = known or metric.diagonal((1.0 + np.median(slopes, axis=0)) ** -0.5)

    def _starts(self) -> tuple[np.ndarray, metric.Metric | None]:
        """Draws of the Laplace approximation with its metric, or else dispersed points."""
        target, generator = self._target, self._generator
        found = survey_if_any(target, generator)
        if found is not None:
            candidates = found.mixture().draw(generator, 4 * CHAINS)
            values = target.log_density(candidates)
            if (values > found.modes[0].log_density - 10 * (3 + target.dimension)).sum() >= CHAINS:
                best = np.argsort(-values)[:CHAINS]
                return candidates[best], metric.from_factor(found.modes[0].factor)
        # Draws of a vague prior can be too far out to come back from.
        candidates = dispersed(target, generator, 4 * CHAINS)
        return candidates[np.argsort(-target.log_density(candidates))[:CHAINS]], None

    def _run(self, length: int, *, acceptance: float | None = None, depth: int = 10) -> _Window:
        """Advance every chain; with an acceptance rate, adapt its step size and keep gradients."""
        kernels, dimension = self._kernels, self._target.dimension
        window = _Window(
            np.empty((CHAINS, length, dimension)),
            np.empty((CHAINS, length if acceptance else 1, dimension)),
            np.empty((CHAINS, length, kernels.STATISTICS)),
        )
        self._states[:, kernels.DONE] = 0
        self._states[:, kernels.DEPTH_LIMIT] = depth
        self._states[:, kernels.ADAPTED] = acceptance is not None
        self._states[:, kernels.WANTED_ACCEPTANCE] = acceptance or 0.0
        for chain, (vectors, state) in enumerate(zip(self._vectors, self._states, strict=True)):
            shared = (*self._program, *self._metric, self._generator, vectors, state)
            while state[kernels.DONE] < length:
                started = perf_counter()
                steps = kernels.advance(*shared, *(part[chain] for part in window), self._budget)
                self._budget = max(1, int(steps * SLICE_SECONDS / (perf_counter() - started)))
                stage = "warming up" if acceptance else "sampling"
                self._progress(f"{stage}, chain {chain + 1}, {state[kernels.DONE]:.0f} of {length}")
        return window

    def _update_metric(self, window: _Window, first: int) -> None:
        dimension = self._target.dimension
        propriety.check_chains(self._target, window.draws.reshape(-1, dimension))
        draws, gradients = (
            (part[:, first:] - part[:, first:].mean(axis=1, keepdims=True)).reshape(-1, dimension)
            for part in window[:2]
        )
        self._metric = metric.from_draws(draws, gradients, self._metric, dense=self._dense)

    def settle(self) -> None:
        """Short windows with shallow trees, until the scales hold and the density stops rising."""
        kernels, dimension = self._kernels, self._target.dimension
        heights = self._states[:, kernels.DENSITY].copy()
        for number in range(MOST_SETTLING_WINDOWS):
            window = self._run(SETTLING_LENGTH, acceptance=0.7, depth=5 + number // 4)
            scales, before = self._metric.scales, heights
            heights = window.statistics[:, -4:, kernels.LOG_DENSITY].mean(axis=1)
            rising = (heights - before).max() > 3 + 2 * np.sqrt(dimension)
            if self._dense and not rising and number == 0:
                return
            self._dense = self._dense or number >= 3
            self._update_metric(window, 2)
            self._states[:, kernels.STEP] = 0.5 * dimension**-0.25
            if not rising and np.abs(np.log(self._metric.scales / scales)).max() < 1.0:
                break
        self._dense = True
        if not self._surveyed and self._target.draw_prior is None and dimension <= MOST_DIMENSIONS:
            point = self._vectors[heights.argmax(), kernels.PICK]
            propriety.look_around(self._target, point, np.diag(self._metric.scales))

    def adapt(self, level: int) -> None:
        """Fit the metric in growing windows, then fix one step size for all chains."""
        kernels, acceptance, patience = self._kernels, ACCEPTANCES[level], 3**level
        for length in ADAPTING_LENGTHS:
            self._update_metric(self._run(length * patience, acceptance=acceptance, depth=8), 2)
        window = self._run(ADAPTING_LENGTHS[0] * patience, acceptance=acceptance)
        steps = np.log(window.statistics[:, window.draws.shape[1] // 3 :, kernels.STEP_SIZE])
        self._states[:, kernels.STEP] = np.exp(np.median(steps.mean(axis=1)))
        # When every variable overshoots, successive draws mirror each other, which is wasted on
        # spreads and tails: trajectories of half the length do better.
        centred = window.draws - window.draws.mean(axis=(0, 1))
        with np.errstate(invalid="ignore"):
            memory = (centred[:, 1:] * centred[:, :-1]).mean(axis=(0, 1)) / centred.var(axis=(0, 1))
        depth = round(np.log2(1 + window.statistics[:, :, kernels.LEAPFROGS].mean()))
        overshoots = depth > 3 and memory.mean() < -0.1 and memory.max() < 0.35
        self._depth = depth - 1 if overshoots else kernels.DEEPEST

    def draw(self, goal: Goal, *, final: bool) -> Sample:
        """Unless `final`, a divergence ends the run at once."""
        kernels, target = self._kernels, self._target
        draws = np.empty((CHAINS, 0, target.dimension))
        divergences = 0

        def extend(length: int) -> np.ndarray:
            nonlocal draws, divergences
            window = self._run(length - draws.shape[1], depth=self._depth)
            endings = window.statistics[:, :, kernels.ENDING]
            # Running into a restriction of the model's own ends a trajectory without any bias.
            divergent = (
                endings == kernels.DIVERGED if target.walled else endings >= kernels.DIVERGED
            )
            divergences += int(divergent.sum())
            draws = np.concatenate([draws, window.draws], axis=1)
            if divergences and not final:
                raise Declined(f"{divergences:,} of {CHAINS * length:,} trajectories diverged")
            return draws

        result, flaw = extend_until(goal, target, "nuts", extend, patience=PATIENCE)
        if divergences:
            flaw = f"{divergences:,} of {len(result.points):,} trajectories diverged"
        return goal.judge(result._replace(divergences=divergences), flaw)
