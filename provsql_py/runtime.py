"""What the engine needs from whoever runs it: settings, cancelling and messages."""

from collections.abc import Iterable, Iterator
from time import monotonic
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
POLL_SECONDS = 0.02
PROGRESS_SECONDS = 3.0
BLOCK_NUMBERS = 2**18
METHODS = ("auto", "exact", "likelihood_weighting", "importance", "smc", "mh", "nuts")


class Settings(NamedTuple):
    """The `provsql.*` settings, already validated."""

    rv_mc_samples: int = 10_000
    inference_method: str = "auto"
    monte_carlo_seed: int | None = None
    ess_warn_fraction: float = 0.1

    @property
    def allows_exact(self) -> bool:
        """Whether no sampler is forced."""
        return self.inference_method in ("auto", "exact")


class Host:
    """The process around the engine. This one, used outside PostgreSQL, is silent."""

    def check_cancel(self) -> None:
        """Raise a `BaseException` that is no `Exception` if the user has cancelled."""

    def statement(self) -> object:
        """Something that changes when the user starts a new statement."""
        return monotonic()

    def notice(self, message: str) -> None:
        """Tell the user of progress."""

    def warn(self, message: str, hint: str | None = None) -> None:
        """Warn the user, once per statement for each message."""


host = Host()
_next_poll = 0.0


def poll() -> None:
    """Obey a cancel. Cheap enough for any loop; long work calls it at least every 100 ms."""
    global _next_poll
    now = monotonic()
    if now >= _next_poll:
        _next_poll = now + POLL_SECONDS
        host.check_cancel()


def polling(items: Iterable[Item]) -> Iterator[Item]:
    """The items of a long comprehension, with a `poll` before each."""
    for item in items:
        poll()
        yield item


def blocks(size: int, width: int = 1) -> Iterator[slice]:
    """Slices of so many rows of `width` numbers, short enough for the cache, with a poll before each."""
    step = max(1, BLOCK_NUMBERS // width)
    for start in range(0, size, step):
        poll()
        yield slice(start, min(start + step, size))


def warn(message: str, hint: str | None = None) -> None:
    """Warn the user, once per statement."""
    host.warn(message, hint)


class Progress:
    """Polls, and reports on a task every few seconds."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._next_report = monotonic() + PROGRESS_SECONDS

    def __call__(self, state: str) -> None:
        poll()
        if monotonic() >= self._next_report:
            self._next_report = monotonic() + PROGRESS_SECONDS
            host.notice(f"{self._task}: {state}")
