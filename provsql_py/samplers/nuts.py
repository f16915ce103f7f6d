"""NUTS: four chains that share a short warm-up, and stop as soon as the goal is met."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from provsql_py import tape
from provsql_py.errors import Declined
from provsql_py.samplers import metric, propriety
from provsql_py.samplers.chains import CHAINS, extend_until
from provsql_py.samplers.modes import MOST_DIMENSIONS, all_peaks
from provsql_py.samplers.starts import dispersed
from provsql_py.samplers.target import Goal, Sample, Target, Unreliable
from provsql_py.samplers.transport import Transport
from provsql_py.tape import Tracer, Value

if TYPE_CHECKING:
    from provsql_py.samplers.hamiltonian import Chains, Window

# The mean acceptance rate that each level adapts to.
ACCEPTANCES = (0.9, 0.96, 0.99)
# Models with this much data are seldom curved enough to need more, and their steps cost most.
MUCH_WORK, ACCEPTANCE_WITH_MUCH_WORK = 50_000, 0.8
SETTLING_LENGTH = 12
MOST_SETTLING_WINDOWS = 25
ADAPTING_LENGTHS = (25, 50)
PATIENCE = 60.0
SEPARATED_RHAT = 1.2


def sample(
    target: Target, generator: np.random.Generator, goal: Goal, levels: Sequence[int] = (0, 1, 2)
) -> Sample:
    """Try each level in turn: a higher one has a longer warm-up and smaller steps."""
    if not target.differentiable:
        cause = "discrete variables remain" if len(target.discrete) else "the model has no gradient"
        raise Declined(cause)
    if target.most_draws < 2 * goal.ess:
        raise Declined(f"the draws of {target.dimension:,} variables would not fit in memory")
    run = _Run(target, generator)
    for level in levels[:-1]:
        run.adapt(level)
        try:
            return run.draw(goal, final=False)
        except Declined as declined:
            if separated(declined):
                raise
    run.adapt(levels[-1])
    return run.draw(goal, final=goal.forced)


def separated(declined: Declined) -> bool:
    """Whether the chains sat in different modes. Another try could only hide that, by chance."""
    return isinstance(declined, Unreliable) and (declined.sample.rhat or 0) > SEPARATED_RHAT


class _Run:
    def __init__(self, target: Target, generator: np.random.Generator) -> None:
        self._target, self._generator = target, generator
        self._transport: Transport | None = None
        self._depth: int | None = None
        starts, laplace = self._starts()
        self._chains = self._launch(target.density, target.slopes, starts)
        self._chains.metric = laplace or self._chains.metric
        window = self._settle(from_laplace=laplace is not None)
        if not laplace and target.draw_prior is None and target.dimension <= MOST_DIMENSIONS:
            point = window.draws[window.log_densities[:, -1].argmax(), -1]
            propriety.look_around(target, point, np.diag(self._chains.metric.scales))
        if target.groups:
            self._straighten()

    def _launch(self, density: Value, slopes: Value, starts: np.ndarray) -> "Chains":
        from provsql_py.samplers.hamiltonian import Chains
        from provsql_py.tape.pointwise import Pointwise

        assert isinstance(density, Tracer)
        return Chains(Pointwise(density, slopes), self._generator, starts)

    def _starts(self) -> tuple[np.ndarray, metric.Metric | None]:
        """Draws of the Laplace approximation with its metric, or else dispersed points."""
        target, generator = self._target, self._generator
        # The peak of a hierarchical model lies in its funnel, away from the mass.
        found = None if target.groups else all_peaks(target, generator)
        if found is not None:
            candidates = found.mixture().draw(generator, 4 * CHAINS)
            values = target.log_density(candidates)
            usable = values > found.modes[0].log_density - 10 * (3 + target.dimension)
            if usable.sum() >= CHAINS:
                return candidates[usable][:CHAINS], metric.from_factor(found.modes[0].factor)
        # These come before the draws of the prior, which can be too far out to come back from.
        return dispersed(target, generator, 2 * CHAINS)[:CHAINS], None

    def _settle(self, *, from_laplace: bool) -> "Window":
        """Short windows with shallow trees, until the scales hold and the density stops rising."""
        chains, dimension = self._chains, self._target.dimension
        heights = chains.log_densities
        for number in range(MOST_SETTLING_WINDOWS):
            window = chains.run(SETTLING_LENGTH, 5 + number // 4, 0.7)
            scales, before = chains.metric.scales, heights
            heights = window.log_densities[:, -4:].mean(axis=1)
            rising = (heights - before).max() > 3 + 2 * np.sqrt(dimension)
            if from_laplace and not rising and number == 0:
                break
            self._update_metric(window, dense=from_laplace or number >= 3)
            chains.set_step(0.5 * dimension**-0.25)
            if not rising and np.abs(np.log(chains.metric.scales / scales)).max() < 1.0:
                break
        return window

    def _straighten(self) -> None:
        """Move the chains to coordinates in which group-level variables have no funnel."""
        window = self._chains.run(ADAPTING_LENGTHS[0], 6, 0.8)
        draws, gradients = (part.reshape(-1, part.shape[2]) for part in window[:2])
        self._transport = transport = Transport(self._target, draws, gradients)
        starts = transport.to_new(window.draws[:, -1])
        self._chains = self._launch(transport.density, tape.gradient(transport.density), starts)
        self._chains.metric = metric.diagonal(transport.to_new(draws).std(axis=0) + 1e-100)
        self._settle(from_laplace=False)

    def _update_metric(self, window: "Window", *, dense: bool = True) -> None:
        """Each chain is centred by itself, so that where they differ does not count as spread."""
        dimension = self._target.dimension
        propriety.check_chains(self._target, window.draws.reshape(-1, dimension))
        draws, gradients = (
            (part[:, 2:] - part[:, 2:].mean(axis=1, keepdims=True)).reshape(-1, dimension)
            for part in window[:2]
        )
        self._chains.metric = metric.from_draws(draws, gradients, self._chains.metric, dense=dense)

    def adapt(self, level: int) -> None:
        """Fit the metric in growing windows, then fix one step size for all chains."""
        chains, acceptance, patience = self._chains, ACCEPTANCES[level], 2**level
        if level == 0 and self._target.work > MUCH_WORK:
            acceptance = ACCEPTANCE_WITH_MUCH_WORK
        for length in ADAPTING_LENGTHS:
            self._update_metric(chains.run(length * patience, 8, acceptance))
        window = chains.run(ADAPTING_LENGTHS[0] * patience, None, acceptance)
        steps = np.log(window.step_sizes[:, window.draws.shape[1] // 3 :])
        chains.set_step(np.exp(np.median(steps.mean(axis=1))))
        # When every variable overshoots, successive draws mirror each other, which is wasted on
        # spreads and tails: trajectories of half the length do better.
        centred = window.draws - window.draws.mean(axis=(0, 1))
        with np.errstate(invalid="ignore"):
            memory = (centred[:, 1:] * centred[:, :-1]).mean(axis=(0, 1)) / centred.var(axis=(0, 1))
        depth = round(np.log2(1 + window.leapfrogs.mean()))
        overshoots = depth > 3 and memory.mean() < -0.1 and memory.max() < 0.35
        self._depth = depth - 1 if overshoots else None

    def draw(self, goal: Goal, *, final: bool) -> Sample:
        """Unless `final`, a divergence ends the run at once."""
        target = self._target
        pieces: list[np.ndarray] = []
        divergences = done = 0

        def extend(length: int) -> np.ndarray:
            nonlocal divergences, done
            while done < length:
                window = self._chains.run(min(length - done, max(100, done)), self._depth)
                done += window.draws.shape[1]
                # Running into a restriction of the model's own ends a trajectory without bias.
                divergences += int(
                    window.diverged.sum() + window.hit_wall.sum() * (not target.walled)
                )
                if divergences and not final:
                    raise Declined(f"{divergences:,} of {CHAINS * done:,} trajectories diverged")
                more = window.draws
                if self._transport:
                    more = self._transport.to_old(more.reshape(-1, more.shape[2])).reshape(
                        more.shape
                    )
                pieces.append(more)
            pieces[:] = [np.concatenate(pieces, axis=1)]
            return pieces[0]

        result, flaw = extend_until(goal, target, "nuts", extend, patience=PATIENCE)
        if divergences:
            flaw = f"{divergences:,} of {len(result.points):,} trajectories diverged"
        return goal.judge(result._replace(divergences=divergences), flaw)
