"""Leaving rows out without draws, where the posterior is a closed form or a quadrature.

1 / p(y_i | the other rows) is the posterior mean of 1 / p(y_i | θ). For a normal row with variance
s², whose mean is normal(m, v) given the nodes, that mean is first taken in closed form: with the
leverage h = v / s², the row's residual given the others is (y − m) / (1 − h), of variance s² / (1 − h).
"""

import math

import numpy as np

from provsql_py.circuit.gates import Gate
from provsql_py.errors import Declined
from provsql_py.fits.points import Points
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.inference.solution import Draws

_MOST_NODES = 8000
_LEAST_LEFT = 1e-8


class AtNodes:
    """Like `Weighting`. Declines some rows if it cannot vouch for all of them."""

    def __init__(self, posterior: Posterior, part: Part) -> None:
        solution = part.solution
        if not solution.report.exact:
            raise Declined("the posterior is sampled")
        nodes = solution.points() if solution.drawn else Draws(1, {})
        self._points = Points(posterior, solution, nodes, is_whole=False)
        self.size = len(self._points.weights)
        if self.size > _MOST_NODES:
            raise Declined("the nodes are more than draws would be")

    @np.errstate(all="ignore")
    def __call__(self, log: Gate) -> np.ndarray:
        try:
            within = without = self._points.values(log)
        except Declined:
            within, without = self._normal(log)
        elpd = -self._log_mean(-without)
        return np.array([elpd, self._log_mean(within) - elpd, np.full(len(elpd), -np.inf)])

    def _normal(self, log: Gate) -> tuple[np.ndarray, np.ndarray]:
        if log.op != "log_density" or log.data.name != "normal":
            raise Declined("a row's variables have no closed form without it")
        data, scales = map(self._points.values, log.args[::2])
        means, variances = self._points.marginal_normal(log.args[1])
        noise, squares = np.square(scales), np.square(data - means)
        left = noise - variances
        if not (left > _LEAST_LEFT * noise).all():
            raise Declined("a row alone determines its mean")
        within = np.log(noise + variances) + squares / (noise + variances)
        without = np.log(np.square(noise) / left) + squares / left
        return -(within + math.log(2 * math.pi)) / 2, -(without + math.log(2 * math.pi)) / 2

    def _log_mean(self, logs: np.ndarray) -> np.ndarray:
        top = logs.max(axis=1)
        (means,), doubts = np.split(self._points.rules @ np.exp(logs - top[:, None]).T, [1])
        if not (np.isfinite(top).all() and (np.abs(doubts) < means).all()):
            raise Declined("the nodes do not resolve the posterior without a row")
        return top + np.log(means)
