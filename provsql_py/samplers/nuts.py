"""NUTS: four chains that share a short warm-up, and stop as soon as the goal is met."""

from collections.abc import Sequence
from math import ceil, pi
from typing import TYPE_CHECKING

import numpy as np

from provsql_py import tape
from provsql_py.errors import Declined
from provsql_py.samplers import metric, propriety, weights
from provsql_py.samplers.chains import CHAINS, extend_until
from provsql_py.samplers.modes import MOST_DIMENSIONS, all_peaks
from provsql_py.samplers.starts import dispersed
from provsql_py.samplers.target import Goal, Sample, Target, Unreliable
from provsql_py.samplers.transport import Transport
from provsql_py.tape import Tracer

if TYPE_CHECKING:
    from provsql_py.samplers.hamiltonian import Window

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
    """Draws that meet the goal, with no search for further modes. See `Run.sample` for the levels."""
    require_suitable(target, goal)
    return Run(target, generator).sample(goal, levels)


def require_suitable(target: Target, goal: Goal) -> None:
    if not target.differentiable:
        cause = "discrete variables remain" if len(target.discrete) else "the model has no gradient"
        raise Declined(cause)
    if target.most_draws < 2 * goal.ess:
        raise Declined(f"the draws of {target.dimension:,} variables would not fit in memory")


def separated(declined: Declined) -> bool:
    """Whether the chains sat in different modes. Another try could only hide that, by chance."""
    return isinstance(declined, Unreliable) and (declined.sample.rhat or 0) > SEPARATED_RHAT


class Run:
    """Chains that have settled, from `starts` if those are given."""

    def __init__(
        self, target: Target, generator: np.random.Generator, starts: np.ndarray | None = None
    ) -> None:
        from provsql_py.samplers.scouting import worthwhile

        self._target, self._generator = target, generator
        self._transport: Transport | None = None
        self._leapfrogs = 0
        points, laplace = self._starts() if starts is None else (starts, None)
        self._surveyed = laplace is not None
        self._launch(target, points, laplace)
        if len(kept := worthwhile(self._base.camps)) < CHAINS:
            points = np.array([kept[n % len(kept)].draws[-1 - n] for n in range(CHAINS)])
            self._launch(target, points, scales=self._base.spread)
        self._plain = self._base
        if not laplace and target.draw_prior is None and target.dimension <= MOST_DIMENSIONS:
            scales = np.diag(self._chains.metric.scales)
            propriety.look_around(target, self._plain.heaviest[-1], scales)
        if target.groups:
            self._straighten()

    def camps(self) -> list[np.ndarray]:
        """A few draws of the best chain, and of each chain or scout that settled away from it."""
        from provsql_py.samplers import scouting

        base, generator = self._base, self._generator
        if self._surveyed:
            return [base.heaviest]
        scales = self._target.scales
        best, *others = scouting.worthwhile(base.camps)
        camps = [best, *(camp for camp in others if not base.is_home(camp, leeway=2.0))]
        if self._transport:
            camps += scouting.along_scales(base, generator, scales)
            camps = [camp._replace(draws=self._transport.to_old(camp.draws)) for camp in camps]
        if not tape.concave(self._target.density, scales):
            camps += scouting.in_all_directions(self._plain, generator, scales)
        return [camp.draws for camp in camps]

    def sample(self, goal: Goal, levels: Sequence[int] = (0, 1, 2)) -> Sample:
        """Try each level in turn: a higher one has a longer warm-up and smaller steps."""
        for level in levels[:-1]:
            self._adapt(level)
            try:
                return self._draw(goal, final=False)
            except Declined as declined:
                if separated(declined):
                    raise
        self._adapt(levels[-1])
        return self._draw(goal, final=goal.forced)

    def straightened(self, points: np.ndarray) -> tuple[Target, np.ndarray]:
        """The target and some points in the coordinates that the chains run in."""
        transport = self._transport
        return (transport.target, transport.to_new(points)) if transport else (self._target, points)

    def _launch(
        self,
        target: Target,
        starts: np.ndarray,
        laplace: metric.Metric | None = None,
        scales: np.ndarray | None = None,
    ) -> None:
        from provsql_py.samplers.hamiltonian import Chains
        from provsql_py.samplers.scouting import Base, camps_of
        from provsql_py.tape.pointwise import Pointwise

        assert isinstance(target.density, Tracer)
        program = Pointwise(target.density, target.slopes)
        self._chains: Chains = Chains(program, self._generator, starts)
        guess = self._chains.metric if scales is None else metric.diagonal(scales)
        self._chains.metric = laplace or guess
        window = self._settle(from_laplace=laplace is not None)
        self._base: Base = Base(target, program, camps_of(window))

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
        scales = transport.to_new(draws).std(axis=0) + 1e-100
        self._launch(transport.target, starts, scales=scales)

    def _update_metric(self, window: "Window", *, dense: bool = True) -> None:
        propriety.check_chains(self._target, window.draws.reshape(-1, self._target.dimension))
        scales = self._chains.metric.scales
        self._chains.metric = metric.from_draws(*window.centred(), scales, dense=dense)

    def _adapt(self, level: int) -> None:
        """Fit the metric in growing windows, then fix one step size for all chains."""
        chains, acceptance, patience = self._chains, ACCEPTANCES[level], 2**level
        if costly := level == 0 and self._target.work > MUCH_WORK:
            acceptance = ACCEPTANCE_WITH_MUCH_WORK
        for length in ADAPTING_LENGTHS:
            self._update_metric(chains.run(length * patience, 8, acceptance))
        window = chains.run(ADAPTING_LENGTHS[0] * patience, None, acceptance)
        steps = np.log(window.step_sizes[:, window.draws.shape[1] // 3 :])
        step = np.exp(np.median(steps.mean(axis=1)))
        # When every variable overshoots, the posterior is nearly normal and successive draws mirror
        # each other, which is wasted on spreads and tails. A quarter turn makes them independent.
        centred = window.draws - window.draws.mean(axis=(0, 1))
        with np.errstate(all="ignore"):
            memory = (centred[:, 1:] * centred[:, :-1]).mean(axis=(0, 1)) / centred.var(axis=(0, 1))
        overshoots = costly and memory.mean() < -0.1 and memory.max() < 0.35
        self._leapfrogs = ceil(pi / 2 / step) if overshoots else 0
        chains.set_step(pi / 2 / self._leapfrogs if overshoots else step)

    def _draw(self, goal: Goal, *, final: bool) -> Sample:
        """Unless `final`, a divergence ends the run at once."""
        target = self._target
        pieces: list[np.ndarray] = []
        divergences = done = 0

        def extend(length: int) -> np.ndarray:
            nonlocal divergences, done
            while done < length:
                count = min(length - done, max(100, done))
                window = self._chains.run(count, None, leapfrogs=self._leapfrogs)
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
            pieces[:] = [weights.joined(pieces, axis=1)]
            return pieces[0]

        result, flaw = extend_until(goal, target, "nuts", extend, patience=PATIENCE)
        if divergences:
            flaw = f"{divergences:,} of {len(result.points):,} trajectories diverged"
        return goal.judge(result._replace(divergences=divergences), flaw)
