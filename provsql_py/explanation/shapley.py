"""Shapley values: each player's gain on joining, averaged over all orders (Shapley 1953)."""

from math import comb, isqrt
from typing import Any, Protocol

import numpy as np

from provsql_py import runtime
from provsql_py.errors import LimitExceeded

MOST_EXACT_PLAYERS = 12
_FEWEST_CYCLES = 2
_MOST_CYCLES = 2000


class Game(Protocol):
    """The worths of many coalitions at once. A state stands for a row of coalitions."""

    players: int
    most_players: int
    #: How many coalitions it can value in a few seconds.
    budget: int
    #: What it is limited by, for a message.
    kind: str

    def empty(self, count: int) -> Any:
        """So many empty coalitions."""

    def join(self, state: Any, players: np.ndarray) -> Any:
        """Each coalition with one more player. The number `players` itself is nobody."""

    def worth(self, state: Any) -> np.ndarray:
        """Of each coalition."""


def values(game: Game, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each player's value, and its standard error. They sum to the worth of all less that of none."""
    if game.players > game.most_players:
        raise LimitExceeded(
            f"{game.players:,} observations bear on the target, over the limit of "
            f"{game.most_players:,} for {game.kind}",
            hint="Explain some of them given the rest: shapley_observe(target | rest, some).",
        )
    if game.players <= MOST_EXACT_PLAYERS:
        return _exact(game), np.zeros(game.players)
    return _sampled(game, generator)


def _exact(game: Game) -> np.ndarray:
    count = game.players
    coalitions = np.arange(2**count)
    members = (coalitions >> np.arange(count)[:, None]) & 1 == 1
    state = game.empty(len(coalitions))
    for player, inside in enumerate(members):
        state = game.join(state, np.where(inside, player, count))
    worths, sizes = game.worth(state), members.sum(axis=0)
    chances = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
    return np.array(
        [chances[sizes[~inside]] @ (worths[inside] - worths[~inside]) for inside in members]
    )


def _sampled(game: Game, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The first places carry most of the noise, so they get more orders than the rest.

    The two samples' sums differ a little where they meet, and the players share the difference.
    """
    early = isqrt(game.players)
    first, first_variance = _gains(game, generator, range(early))
    last, last_variance = _gains(game, generator, range(early, game.players))
    state = game.empty(2)
    for player in range(game.players):
        state = game.join(state, np.array([game.players, player]))
    surplus = first.sum() + last.sum() - np.diff(game.worth(state))
    return first + last - surplus / game.players, np.sqrt(first_variance + last_variance)


def _gains(
    game: Game, generator: np.random.Generator, places: range
) -> tuple[np.ndarray, np.ndarray]:
    """What these places add to each player's value, and the variance of that.

    The orders are all rotations of some random cycles: each player is equally often in each place.
    """
    count = game.players
    cycles = min(max(_FEWEST_CYCLES, game.budget // (2 * count * len(places))), _MOST_CYCLES)
    orders = generator.permuted(np.tile(np.arange(count), (cycles, 1)), axis=1)
    state, gains = game.empty(orders.size), np.zeros(orders.shape)
    progress, before = runtime.Progress("Shapley values"), None
    for place in range(places.stop):
        progress(f"place {place + 1:,} of {count:,}")
        if place == places.start:
            before = game.worth(state)
        state = game.join(state, np.roll(orders, -place, axis=1).ravel())
        if before is not None:
            after = game.worth(state)
            gains += np.roll((after - before).reshape(orders.shape), place, axis=1)
            before = after
    estimates = np.take_along_axis(gains, orders.argsort(axis=1), axis=1) / count
    return estimates.mean(axis=0), estimates.var(axis=0, ddof=1) / cycles
