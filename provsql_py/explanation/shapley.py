"""Shapley values: each player's gain on joining, averaged over all orders (Shapley 1953)."""

from math import comb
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
    """Every rotation of some random cycles, so that each player comes equally often in each place.

    Under a vague prior the first places carry most of the shift, and most of the noise otherwise.
    """
    count = game.players
    cycles = min(max(_FEWEST_CYCLES, game.budget // count**2), _MOST_CYCLES)
    orders = generator.permuted(np.tile(np.arange(count), (cycles, 1)), axis=1)
    state, gains = game.empty(orders.size), np.zeros(orders.shape)
    before = np.repeat(game.worth(game.empty(1)), orders.size)
    progress = runtime.Progress("Shapley values")
    for place in range(count):
        progress(f"place {place + 1:,} of {count:,}")
        state = game.join(state, np.roll(orders, -place, axis=1).ravel())
        after = game.worth(state)
        gains += np.roll((after - before).reshape(orders.shape), place, axis=1)
        before = after
    estimates = np.take_along_axis(gains, orders.argsort(axis=1), axis=1) / count
    return estimates.mean(axis=0), estimates.std(axis=0, ddof=1) / np.sqrt(cycles)
