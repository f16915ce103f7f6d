"""Importance sampling, SMC and MH that take their values from a `Proposal`, site by site."""

import numpy as np

from provsql_py import runtime
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.samplers import importance, metropolis, smc
from provsql_py.samplers.moves import Particles
from provsql_py.samplers.proposals import Ask, Proposal, Proposed, uncovered
from provsql_py.samplers.target import Goal, Sample, Site, Target

FIRST_DRAWS = 400
CHECKED_POINTS = 200
START_CANDIDATES = 2000


def by_importance(
    target: Target, generator: np.random.Generator, goal: Goal, proposal: Proposal
) -> Sample:
    guide = _Guide(target, generator, proposal)
    guide.check(moving=False)

    def source(count: int) -> tuple[np.ndarray, np.ndarray]:
        points, log_q = guide.fresh(count)
        return points, target.log_density(points) - log_q

    first = source(FIRST_DRAWS)
    return importance.draw_until(goal, target, source, first, "unbiased")


def by_smc(
    target: Target, generator: np.random.Generator, goal: Goal, proposal: Proposal
) -> Sample:
    """The proposal makes the first particles, and every move after resampling."""
    guide = _Guide(target, generator, proposal)
    guide.check(moving=False)
    guide.check(moving=True)

    def path(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density = target.log_density(points)
        possible = log_density > -np.inf
        log_reference = np.zeros(len(points))
        if possible.any():
            log_reference[possible] = guide.log_fresh(points[possible])
        return log_reference, log_density - log_reference

    reference = smc.Reference(path, lambda _, count: guide.fresh(count)[0])
    return smc.temper(target, generator, goal, reference, guide.sweep)


def by_metropolis(
    target: Target, generator: np.random.Generator, goal: Goal, proposal: Proposal
) -> Sample:
    guide = _Guide(target, generator, proposal)
    guide.check(moving=True)
    starts = guide.starts(metropolis.WALKERS)
    walkers = Particles(target.log_parts, starts, 1.0)
    return metropolis.walk(target, generator, goal, walkers, guide.sweep)


class _Guide:
    def __init__(self, target: Target, generator: np.random.Generator, proposal: Proposal) -> None:
        self._target, self._generator, self._proposal = target, generator, proposal
        # The sites at which the proposal has answered a fresh draw.
        self._answered: set[int] = set()

    def _ask(self, number: int, points: np.ndarray, old: np.ndarray | None = None) -> Ask:
        runtime.poll()
        sites = self._target.sites
        return Ask(sites, number, points, sites[number].law(points), old)

    def _propose(self, ask: Ask) -> tuple[Proposed, np.ndarray]:
        """The answer, filled in from the site's own law where it was left open, and where."""
        values, log_q, symmetric = self._proposal.propose(ask, self._generator)
        left = np.isnan(values)
        if not np.isfinite(log_q[~left & ~symmetric]).all():
            raise InvalidArgument(f"the proposal gave {ask.site.name} a value with no finite log_q")
        if left.any():
            try:
                own = ask.dist.draw(self._generator)
            except Declined:
                raise Declined(
                    f"the proposal leaves {ask.site.name} to its prior, which is improper"
                ) from None
            values = np.where(left, own, values)
            log_q = np.where(left, ask.dist.log_density(own), log_q)
        return Proposed(values, log_q, symmetric & ~left), left

    def fresh(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points and their log q. One that leaves the prior's support is not continued."""
        points = np.full((count, self._target.dimension), np.nan)
        log_q, alive = np.zeros(count), np.arange(count)
        for number in range(self._target.dimension):
            if len(alive):
                ask = self._ask(number, points[alive])
                answer, left = self._propose(ask)
                if answer.symmetric.any():
                    raise InvalidArgument(
                        f"the proposal marked a fresh draw of {ask.site.name} as symmetric",
                        hint="Where the site has no old value, return log_q or nothing.",
                    )
                if not left.all():
                    self._answered.add(number)
                points[alive, number] = answer.values
                log_q[alive] += np.where(np.isfinite(answer.log_q), answer.log_q, 0.0)
                alive = alive[ask.dist.log_density(answer.values) > -np.inf]
        return points, log_q

    def _score(self, ask: Ask, values: np.ndarray) -> np.ndarray:
        """log q of values at a site where the proposal answers."""
        scores = self._proposal.log_q(ask, values)
        if scores is None:
            raise InvalidArgument(
                f"the proposal for {ask.site.name} is not symmetric and has no log_q",
                hint="A Metropolis-Hastings move needs the density of the way back: give log_q.",
            )
        return np.where(np.isnan(scores), ask.dist.log_density(values), scores)

    def log_fresh(self, points: np.ndarray) -> np.ndarray:
        """The log density with which `fresh` makes these points."""
        total = np.zeros(len(points))
        for number, values in enumerate(points.T):
            ask = self._ask(number, points)
            answered = number in self._answered
            total += self._score(ask, values) if answered else ask.dist.log_density(values)
        return total

    def sweep(self, particles: Particles, generator: np.random.Generator) -> None:
        """A Metropolis-Hastings step at each site in turn."""
        for number in range(self._target.dimension):
            old = particles.points[:, number].copy()
            ask = self._ask(number, particles.points, old)
            answer, left = self._propose(ask)
            back = ask._replace(old=answer.values)
            # The way back may be left to the prior although the way there was not, or the reverse.
            left_back = left
            if left.any() and not self._proposal.verified:
                left_back = np.isnan(self._proposal.propose(back, generator).values)
            log_back = ask.dist.log_density(old)
            if not (answer.symmetric | left_back).all():
                log_back = np.where(left_back, log_back, self._score(back, old))
            proposed = particles.points.copy()
            proposed[:, number] = answer.values
            with np.errstate(invalid="ignore"):
                hastings = np.where(answer.symmetric, 0.0, log_back - answer.log_q)
            particles.consider(generator, proposed, hastings)

    def _wander(self, count: int, *, from_options: bool) -> np.ndarray:
        """Points of the prior, or anywhere in its support where it is improper."""
        points = np.zeros((count, self._target.dimension))
        for number, site in enumerate(self._target.sites):
            law = site.law(points)
            try:
                points[:, number] = law.draw(self._generator)
            except Declined:
                low, high = law.support
                offsets = self._generator.uniform(-2.0, 2.0, count)
                inside = np.where(low > -np.inf, low + np.exp(offsets), high - np.exp(offsets))
                points[:, number] = np.where(np.isfinite(inside), inside, offsets)
            if from_options and "init" in site.options:
                points[:, number] = _initial_value(site)
        return points

    def starts(self, count: int) -> np.ndarray:
        """The likeliest of many candidates, which keep to the sites' `init` options."""
        candidates = self._wander(START_CANDIDATES, from_options=True)
        values = self._target.log_density(candidates)
        best = np.argsort(-values)[: min(count, int((values > -np.inf).sum()))]
        if not len(best):
            raise Declined("no starting values were found that satisfy the evidence")
        return candidates[best[np.arange(count) % len(best)]]

    def check(self, *, moving: bool) -> None:
        """Refuse a proposal that cannot reach values that the prior can."""
        points = self._wander(CHECKED_POINTS, from_options=False)
        points = points[self._target.log_parts(points)[0] > -np.inf]
        for number, values in enumerate(points.T if len(points) else ()):
            ask = self._ask(number, points, values if moving else None)
            self._proposal.check(ask)
            if moving or np.isnan(self._proposal.propose(ask, self._generator).values).all():
                continue
            scores = self._proposal.log_q(ask, values)
            if scores is not None and (scores == -np.inf).any():
                raise uncovered(
                    ask.site, f"it never draws {values[np.argmax(scores == -np.inf)]:g}"
                )


def _initial_value(site: Site) -> float:
    value = site.options["init"]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidArgument(f"the option init of {site.name} must be a number")
    return value
