"""The `provsql.*` settings. The server never validates these, so it is done on reading."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from provsql_py.errors import InvalidArgument
from provsql_py.pg import spi
from provsql_py.runtime import METHODS, Settings

if TYPE_CHECKING:
    from numpy.random import Generator

MAX_SAMPLES = 100_000_000
_QUERY = "SELECT " + ", ".join(
    f"pg_catalog.current_setting('provsql.{name}', true) AS {name}" for name in Settings._fields
)
_stream: "tuple[int | None, Generator] | None" = None


def current() -> Settings:
    """The settings now."""
    return _validated(*spi.run(_QUERY)[0].values())


def stream(settings: Settings) -> "Generator":
    """The generator that `rv_sample` and `draws` continue. It restarts when the seed changes."""
    from numpy.random import default_rng

    global _stream
    seed = settings.monte_carlo_seed
    if _stream is None or _stream[0] != seed:
        _stream = seed, default_rng(None if seed == -1 else seed)
    return _stream[1]


@lru_cache(maxsize=16)
def _validated(
    samples: str | None, method: str | None, seed: str | None, fraction: str | None
) -> Settings:
    """A setting is NULL before any SET, and empty after RESET."""
    default = Settings()
    if method and method.lower() not in METHODS:
        raise _invalid("inference_method", method, "one of " + ", ".join(METHODS))
    return Settings(
        _whole("rv_mc_samples", samples, 0, MAX_SAMPLES) if samples else default.rv_mc_samples,
        method.lower() if method else default.inference_method,
        _whole("monte_carlo_seed", seed, -1, 2**63 - 1) if seed else default.monte_carlo_seed,
        _fraction("ess_warn_fraction", fraction) if fraction else default.ess_warn_fraction,
    )


def _whole(name: str, text: str, least: int, most: int) -> int:
    number = _number(text)
    if not (least <= number <= most and number % 1 == 0):
        raise _invalid(name, text, f"a whole number from {least} to {most}")
    return int(text) if text.isdigit() else int(number)


def _fraction(name: str, text: str) -> float:
    if not 0 <= _number(text) <= 1:
        raise _invalid(name, text, "a number from 0 to 1")
    return float(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _invalid(name: str, text: str, expected: str) -> InvalidArgument:
    return InvalidArgument(f'invalid value for provsql.{name}: "{text}"; it must be {expected}')
