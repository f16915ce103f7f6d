"""Diagnostics of Markov chains (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).

Each takes draws of shape (chains, draws, variables), and gives a number per variable.
"""

from collections.abc import Callable

import numpy as np

from provsql_py import runtime

BLOCK_ENTRIES = 40_000
MOST_DRAWS = 400_000


def mean_ess(draws: np.ndarray) -> np.ndarray:
    """The effective size for the mean, without ranks."""
    return sum(_by_blocks(part, _ess) for part in _stretches(draws))  # type: ignore[return-value]


def ess_and_rhat(draws: np.ndarray) -> np.ndarray:
    """Two rows: the smaller of bulk and tail ESS, and rank-normalised split R-hat."""

    def both(halves: np.ndarray) -> np.ndarray:
        scores = _normal_scores(halves)
        return np.stack([np.minimum(_ess(scores), _tail_ess(halves)), _rank_rhat(halves, scores)])

    found = np.array([_by_blocks(part, both) for part in _stretches(draws)])
    rhats = found[:, 1].max(axis=0)
    if len(found) > 1:
        rhats = np.maximum(rhats, _by_blocks(draws[:, :: len(found)], both)[1])
    return np.array([found[:, 0].sum(axis=0), rhats])


def _stretches(draws: np.ndarray) -> list[np.ndarray]:
    """Very long chains are judged a stretch at a time, and thinned for a drift between those."""
    return np.array_split(draws, -(-draws[..., 0].size // MOST_DRAWS), axis=1)


def _by_blocks(draws: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply a function to half-chains, as arrays (some variables, 2 × chains, draws / 2)."""
    chains, length, variables = draws.shape
    half = length // 2
    block = max(1, BLOCK_ENTRIES // (chains * length))
    results = []
    for start in range(0, variables, block):
        runtime.poll()
        some = draws[:, :, start : start + block].transpose(2, 0, 1)
        halves = np.empty((len(some), 2 * chains, half))
        halves[:, :chains], halves[:, chains:] = some[:, :, :half], some[:, :, length - half :]
        with np.errstate(divide="ignore", invalid="ignore"):
            results.append(function(halves))
    return np.concatenate(results, axis=-1)


def _normal_scores(halves: np.ndarray) -> np.ndarray:
    """Φ⁻¹((rank − 3/8) / (n + 1/4)), tied draws sharing their mean rank."""
    from scipy.special import ndtri

    runtime.poll()
    flat = halves.reshape(len(halves), -1)
    count = flat.shape[1]
    order = (np.argsort(flat, axis=1) + np.arange(0, flat.size, count)[:, None]).ravel()
    runtime.poll()
    ordered = flat.ravel()[order]
    fresh = np.append(True, ordered[1:] != ordered[:-1])
    fresh[::count] = True
    firsts = np.flatnonzero(fresh)
    ties = np.diff(firsts, append=flat.size)
    table = ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25))
    runtime.poll()
    scores = np.empty(flat.size)
    scores[order] = np.repeat(table[2 * (firsts % count) + ties - 1], ties)
    return scores.reshape(halves.shape)


def _quantiles(halves: np.ndarray, levels: list[float]) -> np.ndarray:
    """As `np.quantile` per variable, for which one SIMD sort is quicker than selection."""
    ordered = np.sort(halves.reshape(len(halves), -1), axis=1)
    places = np.multiply(levels, ordered.shape[1] - 1)
    below, above = ordered[:, places.astype(int)], ordered[:, places.astype(int) + 1]
    between = below * (1 - places % 1) + above * (places % 1)
    return np.clip(between, below, above).T[..., None, None]


def _rank_rhat(halves: np.ndarray, scores: np.ndarray) -> np.ndarray:
    spread = _normal_scores(np.abs(halves - _quantiles(halves, [0.5])[0]))
    # A constant gives 0/0, and has nothing to converge to.
    return np.nan_to_num(np.fmax(_plain_rhat(scores), _plain_rhat(spread)), nan=1.0, posinf=np.inf)


def _plain_rhat(halves: np.ndarray) -> np.ndarray:
    length = halves.shape[2]
    shifted = halves - halves[:, :1, :1]
    between = shifted.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt((length - 1) / length + between / shifted.var(axis=2, ddof=1).mean(axis=1))


def _tail_ess(halves: np.ndarray) -> np.ndarray:
    low, high = _quantiles(halves, [0.05, 0.95])
    return np.minimum(_ess((halves <= low) * 1.0), _ess((halves <= high) * 1.0))


def _ess(halves: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs while positive, and made monotone (Geyer 1992)."""
    _, chains, length = halves.shape
    shifted = halves - halves[:, :1, :1]
    means = shifted.mean(axis=2)
    centred = shifted - means[:, :, None]
    between = means.var(axis=1, ddof=1)[:, None]
    # Well-mixed chains need few lags, which are cheaper directly than by Fourier transform.
    for lags in (min(length - 1, 16), length - 1):
        covariances = _autocovariances(centred, lags)
        variance = covariances[:, :1]
        correlations = 1.0 - (variance * length / (length - 1) - covariances) / (variance + between)
        correlations[:, 0] = 1.0
        pairs = correlations[:, : lags - 1 : 2] + correlations[:, 1:lags:2]
        ended = ~(pairs > 0)
        if ended.any(axis=1).all():
            break
    ended[:, -1] = True
    stop = ended.argmax(axis=1)
    rows = np.arange(len(stop))
    monotone = np.minimum.accumulate(pairs, axis=1)
    time = 2.0 * np.where(np.arange(pairs.shape[1]) < stop[:, None], monotone, 0.0).sum(axis=1) - 1
    time += np.maximum(correlations[rows, 2 * stop], 0.0)
    size = chains * length
    return np.where(
        (variance + between)[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size
    )


def _autocovariances(centred: np.ndarray, lags: int) -> np.ndarray:
    """(variables, lags), averaged over chains."""
    runtime.poll()
    _, chains, length = centred.shape
    if lags <= 16:
        sums = [
            np.vecdot(centred[:, :, lag:], centred[:, :, : length - lag]) for lag in range(lags)
        ]
        return np.sum(sums, axis=2).T / (chains * length)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    return np.fft.irfft(power, padded)[:, :lags] / (chains * length)
