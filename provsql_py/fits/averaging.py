"""Weighted means of a costly smooth function, from its values at a few Chebyshev nodes."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_NODES = chebyshev.chebpts1(16)
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))
_LAST_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))[-2:]
_FEWEST_POINTS = 100
_TOLERANCE = 1e-8


class Averager:
    """For functions of these `values`, with a mean for each row of `rules`."""

    def __init__(self, values: np.ndarray, rules: np.ndarray) -> None:
        self._values, self._rules, self._nodes = values, rules, None
        if values.size >= _FEWEST_POINTS and (low := values.min()) < (high := values.max()):
            powers = np.empty((len(_NODES), len(values)))
            powers[0], powers[1] = 1.0, (values - (low + high) / 2) * (2 / (high - low))
            for done in (2, 4, 8):
                np.multiply(
                    powers[:done], np.square(powers[done // 2]), out=powers[done : 2 * done]
                )
            self._nodes = (low + high) / 2 + (high - low) / 2 * _NODES
            self._short_rules = rules.dot(powers.T).dot(_TO_POWERS)

    def __call__(
        self, function: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A function's outputs, one row or several, and rules that give its means from those."""
        if self._nodes is not None:
            outputs = function(self._nodes)
            errors = np.abs(outputs.dot(_LAST_COEFFICIENTS.T)).sum(axis=-1)
            if (errors < _TOLERANCE * outputs.dot(self._short_rules[0])).all():
                return outputs, self._short_rules
        return function(self._values), self._rules
