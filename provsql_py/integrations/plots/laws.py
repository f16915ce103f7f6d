"""The shape of one distribution: exact where it has a closed form, and otherwise from draws."""

from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from provsql_py.integrations.plots.query import fetch

Array = NDArray[np.float64]
DRAWS = 40_000
_MOST_STEMS = 60
_NORMAL_FIFTH = 0.5067  # the standard normal's 60% quantile less its 40% quantile

_QUERY = """
SELECT provsql.posterior(x, ev)::text, s.lo, s.hi,
       ARRAY(SELECT provsql.rv_sample(x, %s, ev))
FROM (SELECT %s::provsql.random_variable AS x, %s::provsql.event AS ev) _,
     provsql.support(x, ev) s
"""
_QUANTILES = """
SELECT provsql.quantile(%s::provsql.random_variable, p, %s::provsql.event) FROM unnest(%s) p
"""
_CDF = """
SELECT provsql.cdf(%s::provsql.random_variable, edge)
FROM unnest(%s::float8[]) WITH ORDINALITY _(edge, place) ORDER BY place
"""


class Law:
    """A random variable given an evidence."""

    def __init__(self, connection: psycopg.Connection[Any], x: str, evidence: str | None) -> None:
        self._connection, self._given = connection, (x, evidence)
        [(self._closed, self.lo, self.hi, draws)] = fetch(connection, _QUERY, DRAWS, x, evidence)
        self.draws = np.array(draws)
        self.values, counts = np.unique(self.draws, return_counts=True)
        self.masses = counts / DRAWS

    @property
    def discrete(self) -> bool:
        """Whether it takes few enough values to draw each."""
        return len(self.values) <= _MOST_STEMS

    def between(self, tail: float) -> tuple[float, float]:
        """The range that leaves out this much probability at each end."""
        (low,), (high,) = fetch(self._connection, _QUANTILES, *self._given, [tail, 1 - tail])
        return low, high

    def density(self, edges: Array) -> Array:
        """The mean density in each of some equal cells."""
        width = edges[1] - edges[0]
        whole = bool((self.values % 1 == 0).all())
        if self._closed and not whole:
            below = fetch(self._connection, _CDF, self._closed, edges.tolist())
            return np.diff(np.ravel(below)) / width
        return self._smoothed(edges, width, whole)

    def _smoothed(self, edges: Array, width: float, whole: bool) -> Array:
        """A Gaussian kernel estimate, reflected at the ends of the support.

        The bandwidth is 1.3 · σ · n^(-1/5), counting distinct draws. σ is that of the normal law
        whose densest fifth is as wide as the draws', so that a narrow peak stays narrow.
        """
        ordered, fifth = np.sort(self.draws), DRAWS // 5
        spread = (ordered[fifth:] - ordered[:-fifth]).min() / _NORMAL_FIFTH
        bandwidth = 1.3 * spread * (DRAWS if whole else len(self.values)) ** -0.2
        cells = min(max(bandwidth, whole) / width, len(edges)) or 1
        margin = int(4 * cells) + 1
        wider = edges[0] + width * np.arange(-margin, len(edges) + margin)
        inside = (wider[1:] > self.lo + width / 2) & (wider[:-1] < self.hi - width / 2)
        counts = np.histogram(self.draws, wider)[0] / (DRAWS * width)
        smooth = np.zeros(len(counts))
        smooth[inside] = gaussian_filter1d(counts[inside], cells, mode="reflect")
        return smooth[margin:-margin]
