"""Adaptive tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006).

Particles pass from a reference law to the target through reference × ratio^heat. Each stage raises
the heat as far as keeps a share of them effective, resamples systematically, and moves them until
they forget where they were. Errors come from the families that descend from each first particle
(Chan and Lai 2013). At the end the particles move on: if their law still changes, tempering missed
part of the posterior, and it starts again from a mixture fitted to where they settled.
"""

from collections.abc import Callable, Iterable
from math import ceil
from typing import NamedTuple

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined
from provsql_py.samplers import metropolis, mixture, population, psis, weights
from provsql_py.samplers.mixture import Mixture
from provsql_py.samplers.modes import survey_if_any
from provsql_py.samplers.moves import Particles, Path, Sweep
from provsql_py.samplers.target import Goal, Sample, Target, Unreliable
from provsql_py.samplers.transport import Transport
from provsql_py.tape import Batched

KEPT_SHARE = 0.6
MOST_STAGES = 200
MOST_RUNS = 3
FEWEST_FAMILIES = 25
FEWEST_PARTICLES, PILOT_PARTICLES = 1000, 2000
MOST_RERUN_PARTICLES = 50_000
TRIAL_DRAWS = 1000
GOOD_EVIDENCE_ERROR = 0.02


class Start(NamedTuple):
    """Weighted particles that follow the target's `log_prior`, such as an earlier posterior."""

    points: np.ndarray
    log_weights: np.ndarray | None = None


class Reference(NamedTuple):
    """Where tempering begins: a normalised law that can be drawn from."""

    path: Path
    draw: Callable[[np.random.Generator, int], np.ndarray]

    def particles(self, generator: np.random.Generator, count: int) -> Particles:
        pieces = [
            self.draw(generator, rows.stop - rows.start) for rows in runtime.blocks(count, 50)
        ]
        return Particles(self.path, weights.joined(pieces), 0.0)


def sample(
    target: Target, generator: np.random.Generator, goal: Goal, start: Start | None = None
) -> Sample:
    """With `start`, the log evidence is the log of the likelihood's mean under `log_prior`."""
    if start is not None:
        return _update(target, generator, goal, start)
    mixture.require_few_dimensions(target.dimension)
    found = survey_if_any(target, generator)
    peaks = found and found.mixture()
    reference = _reference(target, generator, peaks if found and found.complete else None)
    if not (target.groups and target.differentiable):
        return temper(target, generator, goal, reference, peaks=peaks)
    # Fitted moves seldom enter a funnel's neck, so a first run serves only to straighten it.
    particles = reference.particles(generator, PILOT_PARTICLES)
    pilot = _Run(target, generator, particles, peaks=peaks)
    pilot.heat()
    pilot.population.mix()
    points = particles.points
    transport = Transport(target, points, target.log_density_and_gradient(points)[1])
    law = mixture.fit(generator, transport.to_new(points), np.zeros(len(points)))
    try:
        result = temper(transport.target, generator, goal, _from_mixture(transport.target, law))
    except Unreliable as flawed:
        flawed.sample = flawed.sample._replace(points=transport.to_old(flawed.sample.points))
        raise
    return result._replace(points=transport.to_old(result.points))


def temper(
    target: Target,
    generator: np.random.Generator,
    goal: Goal,
    reference: Reference,
    sweep: Sweep | None = None,
    peaks: Mixture | None = None,
) -> Sample:
    """Run; after a flaw, run again from a better reference or with more particles."""
    count = min(max(goal.draws, ceil(2 * goal.ess), FEWEST_PARTICLES), target.most_draws)
    runs = 0
    while True:
        particles = reference.particles(generator, count)
        run = _Run(target, generator, particles, sweep=sweep, peaks=peaks)
        try:
            result = run.finish(goal)
            break
        except Unreliable as flawed:
            runs += 1
            count = ceil(
                count * max(1.0 if sweep is None else 4.0, 1.5 * goal.ess / flawed.sample.ess)
            )
            too_many = count > min(target.most_draws, max(MOST_RERUN_PARTICLES, 4 * goal.draws))
            if runs == MOST_RUNS or too_many or not run.settled:
                raise
        if sweep is None:
            reference = _from_mixture(target, run.population.shape())
    if sweep is None and (result.log_evidence_se or 0.0) > GOOD_EVIDENCE_ERROR:
        # Errors add up over a long path, also those of moves that lag behind it: take a short one.
        reference = _from_mixture(target, run.population.shape())
        particles = reference.particles(generator, count)
        log_evidence, error, _ = _Run(target, generator, particles).heat()
        result = result._replace(log_evidence=log_evidence, log_evidence_se=error)
    return result


def _from_mixture(target: Target, law: Mixture) -> Reference:
    def path(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_reference = law.log_density(points)
        return log_reference, target.log_density(points) - log_reference

    return Reference(path, law.draw)


def _reference(target: Target, generator: np.random.Generator, peaks: Mixture | None) -> Reference:
    """The prior if it serves, since it hides nothing; else a mixture at the peaks, or a fitted one.

    Several peaks that account for the posterior come first, as tempering can lose a narrow one.
    """
    if peaks is not None:
        log_weights = _from_mixture(target, peaks).path(peaks.draw(generator, TRIAL_DRAWS))[1]
        if (
            weights.effective_size(log_weights) < 0.2 * TRIAL_DRAWS
            or psis.pareto_k(log_weights) > 0.5
        ):
            peaks = None
    if target.draw_prior is not None and (peaks is None or len(peaks.means) == 1):
        trial = target.prior_points(generator, TRIAL_DRAWS // 2)
        prior, likelihood = target.log_parts(trial)
        sane = (prior > -np.inf).all() and np.abs(trial).max() < 1e100
        # A likelihood that is mostly zero or astronomically small would waste most stages.
        if sane and np.mean(likelihood > -1e12) > (0.02 if peaks is None else 0.9):
            return Reference(target.log_parts, target.prior_points)
    return _from_mixture(target, peaks or metropolis.explore(target, generator).shape())


def _update(target: Target, generator: np.random.Generator, goal: Goal, start: Start) -> Sample:
    """Reweighting alone, which reads only the new data, is enough while the weights stay even."""
    points = start.points
    before = np.zeros(len(points)) if start.log_weights is None else start.log_weights
    likelihood = Batched([target.log_likelihood])(points)[0][:, 0]
    after = before + np.where(likelihood < np.inf, likelihood, -np.inf)
    ess = weights.effective_size(after)
    if ess >= max(goal.ess, KEPT_SHARE * weights.effective_size(before)):
        shift = weights.normalise(after) - weights.normalise(before)
        return Sample(
            "smc",
            points,
            after,
            ess,
            log_evidence=weights.log_mean_exp(after) - weights.log_mean_exp(before),
            log_evidence_se=float(np.linalg.norm(shift)),
            evidence_status="estimate",
        )
    mixture.require_few_dimensions(target.dimension)
    particles = Particles(target.log_parts, target.smeared(generator, points), 0.0)
    count = min(max(len(points), ceil(2 * goal.ess)), target.most_draws)
    return _Run(target, generator, particles, before, count).finish(goal)


class _Run:
    def __init__(
        self,
        target: Target,
        generator: np.random.Generator,
        particles: Particles,
        log_weights: np.ndarray | None = None,
        count: int = 0,
        sweep: Sweep | None = None,
        peaks: Mixture | None = None,
    ) -> None:
        founders = len(particles.points)
        self._target, self._generator, self._count = target, generator, count or founders
        self._log_weights = np.zeros(founders) if log_weights is None else log_weights
        self._families = np.arange(founders)
        progress = runtime.Progress("SMC")
        self.population = population.Population(
            target, generator, particles, progress, sweep, peaks
        )
        self.settled = False

    def finish(self, goal: Goal) -> Sample:
        log_evidence, error, families = self.heat()
        particles, features = self.population.particles, self.population.features()
        size = self._effective_size(
            [*particles.points.T, particles.log_reference + particles.log_ratio]
        )
        tempered = population.quantiles(features), min(size, len(features))
        self.settled = self.population.settle()
        points = self._target.rounded(particles.points)
        flaw = None
        if not self.settled:
            flaw = "the particles do not settle"
        elif population.drifted(tempered[0], self.population.features(), tempered[1]):
            flaw = "tempering missed part of the posterior"
        elif families < FEWEST_FAMILIES:
            flaw = f"the particles descend from only {families:.0f} effective ancestors"
        result = Sample(
            "smc",
            points,
            None,
            self._effective_size(points.T),
            log_evidence=log_evidence,
            log_evidence_se=error,
            evidence_status="estimate",
        )
        return goal.judge(result, flaw)

    def heat(self) -> tuple[float, float, float]:
        """Reach the target. Returns the log evidence, its error, and the effective ancestors."""
        particles, log_evidence = self.population.particles, 0.0
        founders, first_shares = len(self._families), weights.normalise(self._log_weights)
        particles.log_ratio[particles.log_reference == -np.inf] = -np.inf
        if (self._log_weights + particles.log_ratio).max() == -np.inf:
            raise Declined(f"none of {founders:,} particles satisfies the evidence")
        for _ in range(MOST_STAGES):
            rise = _next_rise(self._log_weights, particles.log_ratio, 1.0 - particles.heat)
            particles.heat = 1.0 if rise == 1.0 - particles.heat else particles.heat + rise
            log_weights = self._log_weights + rise * particles.log_ratio
            log_evidence += weights.log_mean_exp(log_weights) - weights.log_mean_exp(
                self._log_weights
            )
            shares = np.bincount(self._families, weights.normalise(log_weights), founders)
            chosen = weights.systematic_resample(self._generator, log_weights, self._count)
            particles.keep(chosen)
            self._families, self._log_weights = self._families[chosen], np.zeros(self._count)
            if particles.heat == 1.0:
                error = float(np.linalg.norm(shares - first_shares))
                return log_evidence, error, float(1.0 / (shares @ shares))
            self.population.mix()
        raise Declined(f"tempering did not reach the posterior in {MOST_STAGES} stages")

    def _effective_size(self, columns: Iterable[np.ndarray]) -> float:
        """For each column, n·Σ deviation² / Σ (a family's summed deviation)²; the least."""
        firsts, least = np.flatnonzero(np.diff(self._families, prepend=-1)), 1.0
        for column in runtime.polling(columns):
            deviations = column - column.mean()
            runtime.poll()
            sums = np.add.reduceat(deviations, firsts)
            if sums.any():
                least = min(least, deviations @ deviations / (sums @ sums))
        return self._count * float(least)


def _next_rise(log_weights: np.ndarray, log_ratio: np.ndarray, remaining: float) -> float:
    """The rise that keeps `KEPT_SHARE` of the possible particles, by bisection on its log."""
    wanted = KEPT_SHARE * weights.effective_size(
        np.where(log_ratio > -np.inf, log_weights, -np.inf)
    )
    if weights.effective_size(log_weights + remaining * log_ratio) >= wanted:
        return remaining
    low, high = -700.0, float(np.log(remaining))
    while high - low > 0.03:
        middle = (low + high) / 2
        if weights.effective_size(log_weights + np.exp(middle) * log_ratio) >= wanted:
            low = middle
        else:
            high = middle
    return float(np.exp(low))
