"""The one protocol by which importance sampling, SMC and MH ask where to take a value from.

A proposal is asked about one site at many points at once. Whatever it answers, the value weighs
log p − log q, so the target never changes. NaN in an answer leaves that point to the prior.
"""

from collections.abc import Callable, Sequence
from math import log, pi
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from provsql_py.errors import Declined, InvalidArgument
from provsql_py.samplers.target import Law, Site

if TYPE_CHECKING:
    from provsql_py.families import Family

MOST_CHECKED_OUTCOMES = 10_000


class Ask(NamedTuple):
    """A question about site `number`, at each of the points (count, dimension)."""

    sites: Sequence[Site]
    number: int
    points: np.ndarray
    #: The site's law given the earlier choices.
    dist: Law
    #: The values to move away from; None on a fresh draw.
    old: np.ndarray | None = None

    @property
    def site(self) -> Site:
        return self.sites[self.number]

    def trace(self, point: int) -> dict[str, float]:
        """The named choices made before this one."""
        earlier = zip(self.sites[: self.number], self.points[point].tolist(), strict=False)
        return {site.address: value for site, value in earlier if site.address is not None}


class Proposed(NamedTuple):
    """A value per point, each with its `log_q` or else marked `symmetric`."""

    values: np.ndarray
    log_q: np.ndarray
    symmetric: np.ndarray

    @classmethod
    def nothing(cls, count: int) -> "Proposed":
        return cls(np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, dtype=bool))


class Proposal:
    """The protocol. As it stands it is the prior: it leaves every site to its own law."""

    #: Whether `log_q` is known to be the density that `propose` draws from.
    verified = True

    @property
    def is_prior(self) -> bool:
        return type(self) is Proposal

    def propose(self, ask: Ask, generator: np.random.Generator) -> Proposed:
        return Proposed.nothing(len(ask.points))

    def log_q(self, ask: Ask, values: np.ndarray) -> np.ndarray | None:
        """The log density with which `propose` would give these values; None if it cannot say."""
        return np.full(len(values), np.nan)

    def check(self, ask: Ask) -> None:
        """Refuse a site that this proposal would take but cannot cover."""


class FamilyLaw:
    """A family whose parameters are numbers, or arrays with a first axis over the points."""

    def __init__(self, family: "Family", parameters: Sequence[Any], count: int) -> None:
        self._family, self._parameters, self._count = family, parameters, count

    @property
    def support(self) -> tuple[Any, Any]:
        return self._family.support(*self._parameters)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        if not np.all(self._family.proper(*self._parameters)):
            raise Declined("an improper prior has no draws")
        return self._family.sample(generator, self._count, *self._parameters)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self._family.log_density(values, *self._parameters))

    def describe(self, point: int) -> dict[str, Any]:
        parameters = {
            each.name: np.asarray(value[point] if np.ndim(value) > each.vector else value).tolist()
            for each, value in zip(self._family.parameters, self._parameters, strict=True)
        }
        return {"family": self._family.name, "parameters": parameters}


class Distribution(Proposal):
    """Every site is drawn from one fixed law, which `law` gives for a number of points."""

    def __init__(self, law: Callable[[int], Law], *, discrete: bool) -> None:
        self._law, self._discrete = law, discrete

    def propose(self, ask: Ask, generator: np.random.Generator) -> Proposed:
        law = self._law(len(ask.points))
        values = law.draw(generator)
        return Proposed(values, law.log_density(values), np.zeros(len(values), dtype=bool))

    def log_q(self, ask: Ask, values: np.ndarray) -> np.ndarray:
        return self._law(len(values)).log_density(values)

    def check(self, ask: Ask) -> None:
        if self._discrete != ask.site.discrete:
            raise uncovered(ask.site, "one is discrete and the other continuous")
        low, high = self._law(1).support
        needed_low, needed_high = np.nanmin(ask.dist.support[0]), np.nanmax(ask.dist.support[1])
        if low > needed_low or high < needed_high:
            spans = f"[{low:g}, {high:g}], not all of [{needed_low:g}, {needed_high:g}]"
            raise uncovered(ask.site, f"it draws from {spans}")
        if self._discrete and needed_high - needed_low < MOST_CHECKED_OUTCOMES:
            outcomes = np.arange(needed_low, needed_high + 1)
            for outcome in outcomes[self.log_q(ask, outcomes) == -np.inf]:
                if ask.dist.log_density(np.full(len(ask.points), outcome)).max() > -np.inf:
                    raise uncovered(ask.site, f"it never draws {outcome:g}")


def uncovered(site: Site, cause: str) -> InvalidArgument:
    return InvalidArgument(
        f"the proposal cannot cover the support of {site.name}: {cause}",
        hint="Use a wider proposal, or keep it to other variables with proposal_only.",
    )


class RandomWalk(Proposal):
    """A normal step from the old value. A discrete site, or a fresh draw, is left to its law."""

    def __init__(self, step: float) -> None:
        if not 0 < step < np.inf:
            raise InvalidArgument(f"a random walk's step must be positive and finite, got {step:g}")
        self._step = step

    def propose(self, ask: Ask, generator: np.random.Generator) -> Proposed:
        if ask.old is None or ask.site.discrete:
            return super().propose(ask, generator)
        values = generator.normal(ask.old, self._step)
        return Proposed(values, np.full(len(values), np.nan), np.ones(len(values), dtype=bool))

    def log_q(self, ask: Ask, values: np.ndarray) -> np.ndarray | None:
        if ask.old is None or ask.site.discrete:
            return super().log_q(ask, values)
        return -0.5 * (((values - ask.old) / self._step) ** 2 + log(2 * pi)) - log(self._step)


class Only(Proposal):
    """Another proposal, at the named sites that `chosen` accepts."""

    def __init__(self, chosen: Callable[[str], bool], inner: Proposal) -> None:
        self._chosen, self._inner = chosen, inner
        self.verified = inner.verified

    @property
    def is_prior(self) -> bool:
        return self._inner.is_prior

    def _at(self, ask: Ask) -> Proposal:
        address = ask.site.address
        return self._inner if address is not None and self._chosen(address) else Proposal()

    def propose(self, ask: Ask, generator: np.random.Generator) -> Proposed:
        return self._at(ask).propose(ask, generator)

    def log_q(self, ask: Ask, values: np.ndarray) -> np.ndarray | None:
        return self._at(ask).log_q(ask, values)

    def check(self, ask: Ask) -> None:
        self._at(ask).check(ask)


class First(Proposal):
    """At each point, the first of several proposals that answers."""

    def __init__(self, proposals: Sequence[Proposal]) -> None:
        self._proposals = proposals
        self.verified = all(proposal.verified for proposal in proposals)

    @property
    def is_prior(self) -> bool:
        return all(proposal.is_prior for proposal in self._proposals)

    def propose(self, ask: Ask, generator: np.random.Generator) -> Proposed:
        answer = Proposed.nothing(len(ask.points))
        for proposal in self._proposals:
            if (open_points := np.isnan(answer.values)).any():
                for whole, part in zip(answer, proposal.propose(ask, generator), strict=True):
                    whole[open_points] = part[open_points]
        return answer

    def log_q(self, ask: Ask, values: np.ndarray) -> np.ndarray | None:
        scores = np.full(len(values), np.nan)
        for proposal, answers in self._turns(ask):
            own = proposal.log_q(ask, values)
            if own is None:
                return None
            scores[answers] = own[answers]
        return scores

    def check(self, ask: Ask) -> None:
        for proposal, _ in self._turns(ask):
            proposal.check(ask)

    def _turns(self, ask: Ask) -> list[tuple[Proposal, np.ndarray]]:
        """The proposals that answer, and at which points. That must not depend on chance."""
        open_points, turns = np.ones(len(ask.points), dtype=bool), []
        for proposal in self._proposals:
            if open_points.any():
                answers = ~np.isnan(proposal.propose(ask, np.random.default_rng(0)).values)
                turns.append((proposal, answers & open_points))
                open_points = open_points & ~answers
        return [turn for turn in turns if turn[1].any()]
