"""A model's factors in the form that the kernels read, and the pruning of those that cancel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from provsql_py import runtime
from provsql_py.errors import InvalidArgument

Factor = tuple[Sequence[int], ArrayLike]

# Sums that are equal on paper differ by rounding, and by no more than this.
_ROUNDING = 1e-14


class Pruned(NamedTuple):
    """What is left of a model, and the log of the weight that the rest contributes."""

    factors: tuple[int, ...]
    variables: frozenset[int]
    log_constant: float


class Factors:
    """Checked tables laid end to end, each divided by its largest weight, then a unit factor."""

    def __init__(self, cardinalities: Sequence[int], factors: Sequence[Factor]) -> None:
        self.cardinalities = tuple(map(int, cardinalities))
        if min(self.cardinalities, default=1) < 1:
            raise InvalidArgument("every variable of a factor graph needs a state")
        self.scopes = tuple(tuple(map(int, scope)) for scope, _ in runtime.polling(factors))
        tables = [
            self._checked(scope, table)
            for scope, (_, table) in zip(self.scopes, factors, strict=True)
        ]
        tables.append(np.zeros(1))
        runtime.poll()
        sizes = np.array([len(table) for table in tables])
        self.starts = np.cumsum(sizes) - sizes
        self.log_weights = np.concatenate(tables)
        peaks = np.maximum.reduceat(self.log_weights, self.starts)
        if not (peaks < np.inf).all():
            raise InvalidArgument("a factor has a weight that is infinite or not a number")
        peaks[peaks == -np.inf] = 0.0
        runtime.poll()
        self.log_scale = math.fsum(peaks)
        self.log_weights -= np.repeat(peaks, sizes)
        self.weights = np.exp(self.log_weights)
        positive = np.where(self.log_weights > -np.inf, self.weights, 1.0)
        self.floors = np.minimum.reduceat(positive, self.starts)
        self._log_sums: dict[tuple[int, int], float | None] = {}

    def _checked(self, scope: tuple[int, ...], log_weights: ArrayLike) -> np.ndarray:
        runtime.poll()
        if scope and not 0 <= min(scope) <= max(scope) < len(self.cardinalities):
            raise InvalidArgument(f"the scope {scope} names an unknown variable")
        table = np.asarray(log_weights, np.float64).ravel()
        size = math.prod([self.cardinalities[variable] for variable in scope])
        if len(set(scope)) < len(scope) or len(table) != size:
            raise InvalidArgument(f"the scope {scope} does not match its {len(table)} weights")
        return table

    def prune(self, kept: frozenset[int]) -> Pruned:
        """Sum out variables that are not kept, where that leaves only a constant.

        In a Bayesian network these are the barren nodes: no ancestor of anything kept.
        """
        users: list[set[int]] = [set() for _ in self.cardinalities]
        for factor, scope in enumerate(self.scopes):
            runtime.poll()
            for variable in scope:
                users[variable].add(factor)
        factors = set(range(len(self.scopes)))
        variables = set(range(len(users)))
        log_constants = []
        pending = list(variables)
        while pending:
            runtime.poll()
            variable = pending.pop()
            if variable in kept or variable not in variables or len(users[variable]) > 1:
                continue
            if not users[variable]:
                log_constants.append(math.log(self.cardinalities[variable]))
                variables.remove(variable)
                continue
            (factor,) = users[variable]
            if (factor, variable) not in self._log_sums:
                self._log_sums[factor, variable] = self._constant_log_sum(factor, variable)
            if (log_sum := self._log_sums[factor, variable]) is not None:
                log_constants.append(log_sum)
                variables.remove(variable)
                factors.remove(factor)
                for other in self.scopes[factor]:
                    users[other].remove(factor)
                    pending.append(other)
        return Pruned(tuple(sorted(factors)), frozenset(variables), math.fsum(log_constants))

    def _constant_log_sum(self, factor: int, variable: int) -> float | None:
        scope = self.scopes[factor]
        faster = math.prod([self.cardinalities[v] for v in scope[scope.index(variable) + 1 :]])
        table = self.weights[self.starts[factor] : self.starts[factor + 1]]
        sums = table.reshape(-1, self.cardinalities[variable], faster).sum(axis=1)
        least, most = float(sums.min()), float(sums.max())
        return math.log((least + most) / 2) if least > most * (1 - _ROUNDING) else None
