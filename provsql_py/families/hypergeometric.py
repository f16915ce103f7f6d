"""The hypergeometric distribution."""

import numpy as np

from provsql_py.families._arrays import Real, is_number, plain
from provsql_py.families._domains import COUNT, Parameter
from provsql_py.families._messages import share
from provsql_py.families._moments import discrete_pearson
from provsql_py.families._saddlepoint import is_large, log_binomial
from provsql_py.families._summed import Summed
from provsql_py.families.base import Size
from provsql_py.families.binomial import log_choose

_NUMPY_LIMIT = 1e9


class Hypergeometric(Summed):
    name = "hypergeometric"
    label = (
        "Marked items among n drawn without replacement from pop_n, of which k_marked are marked"
    )
    parameters = (Parameter("pop_n", COUNT), Parameter("k_marked", COUNT), Parameter("n", COUNT))
    constraint = "k_marked and n must not exceed pop_n"

    def _consistent(self, population: Real, marked: Real, n: Real) -> Real:
        return (marked <= population) & (n <= population)

    def support(self, population: Real, marked: Real, n: Real) -> tuple[Real, Real]:
        if all(map(is_number, (population, marked, n))):
            return plain(np.maximum(0.0, n - (population - marked))), plain(np.minimum(marked, n))
        return 0.0, n

    def formula(self, x: Real, population: Real, marked: Real, n: Real) -> Real:
        ways = log_choose(marked, x) + log_choose(population - marked, n - x)
        return ways - log_choose(population, n)

    def _log_density(self, x: Real, population: Real, marked: Real, n: Real) -> Real:
        if not is_large(population):
            return self.formula(x, population, marked, n)
        chances = share(n, population), share(population - n, population)
        return (
            log_binomial(x, marked - x, *chances)
            + log_binomial(n - x, (population - marked) - (n - x), *chances)
            - log_binomial(n, population - n, *chances)
        )

    def _sample(
        self, rng: np.random.Generator, size: Size, population: Real, marked: Real, n: Real
    ) -> Real:
        """Past numpy's limit, halve the urn until it fits.

        Give each item a uniform key, so that those drawn have the n least. The key of the median
        item of the larger kind is a beta variable, and the other kind's count below it a binomial.
        """
        marked, unmarked, n = (
            np.broadcast_to(count, size).astype(np.int64)
            for count in (marked, population - marked, n)
        )
        taken = np.zeros(size, np.int64)
        while (large := np.maximum(marked, unmarked) >= _NUMPY_LIMIT).any():
            more, fewer = np.maximum(marked, unmarked), np.minimum(marked, unmarked)
            half = more // 2 + 1
            rest = rng.binomial(fewer, rng.beta(half, np.maximum(more + 1 - half, 1)))
            splits_marked = marked >= unmarked
            marked_below = np.where(splits_marked, half, rest)
            unmarked_below = np.where(splits_marked, rest, half)
            all_drawn = large & (half + rest <= n)
            taken += all_drawn * marked_below
            n = n - all_drawn * (half + rest)
            cases = [all_drawn, large]
            marked = np.select(cases, [marked - marked_below, marked_below - splits_marked], marked)
            unmarked = np.select(
                cases, [unmarked - unmarked_below, unmarked_below - ~splits_marked], unmarked
            )
        return taken + rng.hypergeometric(marked, unmarked, n)

    def _mean(self, population: Real, marked: Real, n: Real) -> Real:
        return share(n * marked, population)

    def _variance(self, population: Real, marked: Real, n: Real) -> Real:
        others = share((population - marked) * (population - n), population * (population - 1))
        return self._mean(population, marked, n) * others

    def _central_moments(self, k: int, *p: Real) -> list[Real] | None:
        population, marked, n = p
        slope = (2 * self._mean(*p) - marked - n) / population
        return discrete_pearson(k, self._variance(*p), slope, 1 / population)


FAMILY = Hypergeometric()
