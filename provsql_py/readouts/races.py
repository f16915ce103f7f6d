"""Which of several arms is the largest, and what choosing another loses."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import make
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.families._integration import legendre
from provsql_py.inference.questions import Question
from provsql_py.readouts import effort, moments, probabilities, sampled, supports, views
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.extreme import Extreme
from provsql_py.readouts.laws.log_odds import comparable
from provsql_py.readouts.laws.member import batched
from provsql_py.readouts.laws.numbers import Real, Scaled, level_at, quietly
from provsql_py.readouts.tallies import blockwise

_ORDER = 20
_DEPTH = 8.6  # the normal score beyond which an arm's tail is left out
_TOLERANCE = 1e-11
_MOST_ROUNDS = 60


@quietly
def probability_best(question: Question) -> list[float]:
    """A tie is shared equally, so that the entries sum to one."""
    arms = question.gates
    if len(arms) == 1:
        return [1.0]
    try:
        return views.exactly(question, _exact_chances).tolist()
    except Declined as declined:
        reason = declined.reason
    if len(arms) == 2:
        ahead, behind = np.exp(probabilities.chances(question, make("gt", *arms)))
        if not supports.certain(question, make("ne", *arms)):
            behind = np.exp(probabilities.chances(question, make("lt", *arms))[0])
        tied = max(0.0, 1 - ahead - behind) / 2
        return [float(ahead + tied), float(behind + tied)]
    drawn = sampled.sample(question, reason)
    chances = drawn.weights @ blockwise(_wins, *drawn.values)
    # An arm that never won gets half of one draw, so that no estimate is 0 or 1 by chance.
    chances = np.where(chances > 0, chances, drawn.weights @ drawn.weights / 2)
    return (chances / chances.sum()).tolist()


@quietly
def expected_loss(question: Question) -> list[float]:
    """E (the largest arm − this arm)."""
    arms = question.gates
    try:
        return views.exactly(question, _exact_losses).tolist()
    except Declined as declined:
        reason = declined.reason
    with suppress(InferenceFailed):
        if len(arms) == 2:
            gaps = (
                make("greatest", make("sub", *pair), gates.NOUGHT) for pair in (arms[::-1], arms)
            )
            return [moments.moment(question, gap, 1, False) for gap in gaps]
    drawn = sampled.sample(question, reason)
    losses = blockwise(_losses, *drawn.values)
    sampled.require_light(losses, drawn.weights)
    return (drawn.weights @ losses).tolist()


def _losses(*arms: Real) -> Real:
    values = np.hstack(arms)
    return values.max(axis=1, keepdims=True) - values


def _wins(*arms: Real) -> Real:
    values = np.hstack(arms)
    wins = values == values.max(axis=1, keepdims=True)
    return wins / wins.sum(axis=1, keepdims=True)


def _laws(view: views.View) -> list[Law]:
    if type(view) is not views.View or not view.frame.independent(*view.roots):
        raise Declined("the arms depend on each other")
    with effort.without_dimensions():
        return [view.law(arm) for arm in view.roots]


def _exact_chances(view: views.View) -> Real:
    laws = _laws(view)
    if len(laws) == 2 and all(law.continuous for law in laws):
        return np.exp(np.hstack(view.chances(make("gt", *view.roots))))
    with suppress(Declined):
        return _Grid(laws).chances()
    laws = comparable(laws)
    return np.array([_chance_of(place, laws) for place in range(len(laws))])


def _exact_losses(view: views.View) -> Real:
    """Losses differ as the means do, so only the least of them takes an integral."""
    laws = _laws(view)
    means = np.array([np.sum(moments.checked_moment(view, arm, 1, False)) for arm in view.roots])
    if not np.isfinite(means).all():
        raise InferenceFailed("an arm has no finite mean, so the expected losses do not exist")
    leader = int(np.argmax(means))
    if len(laws) == 1:
        return np.zeros(1)
    try:
        least = _Grid(laws, leader).loss()
    except Declined:
        others = make("greatest", *view.roots[:leader], *view.roots[leader + 1 :])
        least = _loss_of(laws[leader], view.law(others))
    return least + (means[leader] - means)


def _chance_of(place: int, laws: Sequence[Law]) -> float:
    """Tied with k others an arm wins with chance 1 / (k + 1), which is ∫ t^k dt from 0 to 1."""
    others = [*laws[:place], *laws[place + 1 :]]
    nodes, weights = legendre(1 + sum(not law.continuous for law in others) // 2)

    def integrand(x: Real) -> list[Scaled]:
        logs = np.zeros((*x.shape, len(nodes)))
        for law in others:
            effort.spend(x.size)
            below, tied = law.compare("lt", x)[0][..., None], law.log_mass(x)[..., None]
            logs += np.logaddexp(below, tied + np.log(nodes))
        return [Scaled(1.0, np.logaddexp.reduce(logs + np.log(weights), axis=-1))]

    corners = {float(np.sum(corner)) for law in others for corner in law.corners()}
    return float(np.sum(laws[place].integrate(integrand, (1,), sorted(corners))[0].plain))


def _loss_of(leader: Law, rival: Law) -> float:
    """E (rival − leader)⁺."""
    best = Extreme([leader, rival], largest=True)
    centre = leader.moment_about(0.0, 1)
    gain = best.moment_from_tails(centre, 1) if best.continuous else best.moment_about(centre, 1)
    return max(0.0, float(np.sum(gain)))


@cache
def _rule() -> tuple[Real, Real, Real, Real]:
    """Gauss-Legendre nodes and weights on [0, 1], and two maps from values at those nodes.

    One gives the integrals up to each node, the other the two highest Legendre coefficients.
    """
    nodes, weights = legendre(_ORDER)
    powers = np.polynomial.legendre.legvander(2 * nodes - 1, _ORDER)
    to_coefficients = np.linalg.inv(powers[:, :-1])
    partial = powers @ np.polynomial.legendre.legint(to_coefficients, lbnd=-1)
    return nodes, weights, partial.T / 2, to_coefficients[-2:].T


class _Grid:
    """All arms' densities on shared panels, from which their distribution functions are summed.

    That costs a twentieth of evaluating incomplete beta functions. Panels are halved until
    polynomials resolve every density and the density of the maximum.
    """

    def __init__(self, laws: Sequence[Law], leader: int | None = None) -> None:
        if not all(law.continuous for law in laws):
            raise Declined("an arm has atoms")
        self._batches, places = zip(*batched(laws), strict=True)
        self._order = np.argsort(np.concatenate(places))
        self._leader = leader
        lows, highs = self._each(
            lambda law: law.quantile(level_at(np.array([[-_DEPTH], [_DEPTH]])))
        )
        start, end = lows.max() if leader is None else lows[leader], highs.max()
        if not np.isfinite(end - start):
            raise Declined("the arms' tails are too heavy")
        ends = self._each(lambda law: np.exp(law.log_tails(np.array([[start], [end]]))[0]))
        narrow = np.concatenate(
            [(side[highs - lows < (end - start) / 8]) for side in (lows, highs)]
        )
        seeds = [np.linspace(start, end, 9), narrow]
        # A density may be singular at the low end of its support.
        gap = start - max(np.max(law.low) for law in self._batches)
        if 1e-60 < gap / (end - start) < 1 / 64:
            seeds.append(start + gap * (2 ** np.arange(1, np.log2((end - start) / gap) - 2) - 1))
        edges = np.unique(np.clip(np.concatenate(seeds), start, end))
        nodes, weights, partial, highest = _rule()
        for _ in range(_MOST_ROUNDS):
            widths = np.diff(edges)[:, None]
            x = (edges[:-1, None] + widths * nodes).reshape(-1, 1)
            effort.spend(x.size * len(laws) / 10)
            heights = np.exp(self._each(lambda law, x=x: law.log_density(x)).T).reshape(
                len(laws), -1, _ORDER
            )
            self._masses = heights * widths
            totals = self._masses @ weights
            earlier = ends[0][:, None] + np.cumsum(totals, axis=1) - totals
            self._below = np.clip(earlier[..., None] + self._masses @ partial, 1e-300, 1.0)
            self._widths, self._all_below = widths, self._below.prod(axis=0)
            error = np.abs(self._masses @ highest).max(axis=(0, 2))
            error += np.abs((self._all_below * widths / (end - start)) @ highest).max(axis=1)
            if not np.isfinite(error).all():
                break
            if (rough := error > _TOLERANCE).any():
                edges = np.sort(np.append(edges, (edges[:-1] + widths[:, 0] / 2)[rough]))
            elif np.abs(ends[0] + totals.sum(axis=1) - ends[1]).max() < 10 * _TOLERANCE:
                return
            else:
                break
        raise Declined("the arms' densities are not smooth")

    def chances(self) -> Real:
        """∫ an arm's density times the others' distribution functions."""
        wins = (self._masses * (self._all_below / self._below)).sum(axis=1) @ _rule()[1]
        if abs(wins.sum() - 1) > 100 * _TOLERANCE:
            raise Declined("the arms' densities are not smooth")
        return wins / wins.sum()

    def loss(self) -> float:
        """∫ P(the leader ≤ x < some other arm) dx."""
        gap = self._below[self._leader] - self._all_below
        return max(0.0, float((gap * self._widths).sum(axis=0) @ _rule()[1]))

    def _each(self, function: Callable[..., Real]) -> Real:
        """An array (points, arms) from one for each batch."""
        return np.hstack([function(batch) for batch in self._batches])[:, self._order]
