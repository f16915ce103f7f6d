"""Factor graphs: the questions that can be asked of one, and the choice of a plan for each."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from provsql_py import runtime
from provsql_py.discrete import kernels
from provsql_py.discrete.factors import Factor, Factors, Pruned
from provsql_py.discrete.ordering_kernels import MAX_ENTRIES, Floats, Integers
from provsql_py.discrete.plan import Plan, Scope, Task, TooWide, plan_for
from provsql_py.discrete.propagation import Propagation
from provsql_py.errors import ImpossibleEvidence, InvalidArgument, LimitExceeded

Evidence = Mapping[int, int] | None

_NOTHING = np.empty(0, np.int64)
_SMALL_WORK = 200_000
_LARGE_MODEL = 1000
_EXPECTED_USES = 20
_ENTRIES_PER_PLANNED_VARIABLE = 50_000  # which take as long to visit as it takes to plan
_REMEMBERED_VARIABLES = 2**16


class Beliefs(NamedTuple):
    """The outcome of one question about marginals."""

    probabilities: Floats  # the variables' distributions end to end; void if impossible
    log_weight: float  # of the evidence, without the factors' scale
    entries: int  # of the cliques' tables that were computed


class FactorGraph:
    """Variables 0, 1, … whose joint weight is a product of tables, given as logs.

    One general plan serves every evidence and every marginal. A question for which it would be
    slow gets its own, without the observed and the pruned variables. The choice depends on the
    question alone, so that an answer never depends on what was asked before.
    """

    def __init__(self, cardinalities: Sequence[int], factors: Sequence[Factor]) -> None:
        self._factors = Factors(cardinalities, factors)
        self.cardinalities = self._factors.cardinalities
        self._cardinalities = np.array(self.cardinalities, np.int64)
        self._unobserved = np.where(self._cardinalities > 1, kernels.FREE, 0)
        self._pruned: LRUCache[frozenset[int], Pruned] = LRUCache(
            max(2, _REMEMBERED_VARIABLES // (16 + len(cardinalities) + len(factors)))
        )

    def cost(self, evidence: Evidence = None, variables: Sequence[int] = ()) -> float:
        """The table entries that these marginals would visit; infinite past the size limit."""
        try:
            return float(self._prepare(evidence, variables).work)
        except LimitExceeded:
            return math.inf

    def log_partition(self, evidence: Evidence = None) -> float:
        """The log of the total weight of the assignments that agree with the evidence."""
        return self._log_weight(evidence) + self._factors.log_scale

    def log_probability(self, evidence: Evidence) -> float:
        """The log of the evidence's share of the total weight."""
        return self.log_share(self._log_weight(evidence))

    def log_share(self, log_weight: float) -> float:
        """The log of the share of the total that a `Beliefs.log_weight` stands for."""
        return min(log_weight - self._log_total, 0.0) if log_weight > -math.inf else log_weight

    def beliefs(self, variables: Sequence[int], evidence: Evidence = None) -> Beliefs:
        """Marginals of distinct variables. Too many to answer at once are answered in parts."""
        try:
            propagation = self._prepare(evidence, variables)
        except LimitExceeded:
            if len(variables) < 2:
                raise
            return self._beliefs_in_parts(variables, evidence)
        log_weight = propagation.run()
        return Beliefs(propagation.outputs, log_weight, propagation.entries)

    def marginals(self, variables: Sequence[int], evidence: Evidence = None) -> list[Floats]:
        """Each variable's distribution given the evidence."""
        distinct = list(dict.fromkeys(variables))
        beliefs = self.beliefs(distinct, evidence)
        _require_possible(beliefs.log_weight)
        bounds = runtime.polling(pairwise([0, *np.cumsum(self._cardinalities[distinct]).tolist()]))
        parts = (beliefs.probabilities[start:end] for start, end in bounds)
        found = dict(zip(distinct, parts, strict=True))
        return [found[variable] for variable in variables]

    def joint(self, variables: Sequence[int], evidence: Evidence = None) -> Floats:
        """The joint distribution of a few distinct variables, with an axis for each."""
        shape = self._cardinalities[self._checked(variables)].tolist()
        if len(set(variables)) < len(variables):
            raise InvalidArgument("a joint distribution names each variable once")
        if math.prod(shape) > MAX_ENTRIES:
            raise TooWide(math.prod(shape)).error()
        pruned = self._prune(evidence, variables)
        propagation = self._specialised(
            evidence, pruned, (tuple(variables),), np.zeros(1, np.int64)
        )
        _require_possible(propagation.run())
        return propagation.outputs.reshape(shape)

    def sample(
        self,
        count: int,
        generator: np.random.Generator,
        variables: Sequence[int],
        evidence: Evidence = None,
    ) -> Integers:
        """Independent joint draws given the evidence: a row per draw, a column per variable."""
        propagation = self._prepare(evidence, variables, read=False)
        _require_possible(propagation.run())
        return propagation.draw(count, generator, self._checked(variables))

    def most_probable(self, evidence: Evidence = None) -> tuple[Integers, float]:
        """A joint assignment of largest weight, and its log probability given the evidence."""
        # Keeping every variable rules out pruning, which holds for sums but not for maxima.
        propagation = self._prepare(evidence, range(len(self.cardinalities)), read=False)
        log_weight = propagation.run(kernels.LOG_MAX)
        _require_possible(log_weight)
        return propagation.best(), min(log_weight - self._log_weight(evidence), 0.0)

    def _log_weight(self, evidence: Evidence) -> float:
        return self._prepare(evidence, ()).run() if evidence else self._log_total

    @cached_property
    def _log_total(self) -> float:
        return self._prepare(None, ()).run()

    @cached_property
    def _is_one_piece(self) -> bool:
        """Whether the total weight needs nearly all of a model that is too large to plan twice."""
        count = len(self.cardinalities)
        return count > _LARGE_MODEL and len(self._prune(None, ()).variables) > 0.9 * count

    @cached_property
    def _general_plan(self) -> Plan | TooWide:
        factors = self._factors
        outputs = tuple((variable,) for variable in range(len(self.cardinalities)))
        everything = range(len(factors.scopes))
        return plan_for(
            Task(
                self.cardinalities, factors.scopes, everything, outputs, frozenset(), _EXPECTED_USES
            )
        )

    def _prepare(
        self, evidence: Evidence, variables: Sequence[int], *, read: bool = True
    ) -> Propagation:
        """A propagation that keeps the variables and, if `read`, has their marginals as outputs."""
        wanted = self._checked(variables)
        general = None
        if (evidence or variables or self._is_one_piece) and isinstance(
            plan := self._general_plan, Plan
        ):
            general = Propagation(
                self._factors,
                self._cardinalities,
                plan,
                self._states(evidence),
                wanted if read else _NOTHING,
            )
            if general.work <= _SMALL_WORK:
                return general
        pruned = self._prune(evidence, variables)
        if not evidence and len(pruned.factors) == len(self._factors.scopes):  # the same graph
            if general:
                return general
            if self._is_one_piece and isinstance(refusal := self._general_plan, TooWide):
                raise refusal.error()
        # Planning again pays when its own cost is below the work that it can be expected to save.
        share_kept = len(pruned.variables) / max(len(self.cardinalities), 1)
        planning = _ENTRIES_PER_PLANNED_VARIABLE * len(pruned.variables) * share_kept**2
        if general and general.work <= planning:
            return general
        outputs = tuple((variable,) for variable in variables)
        try:
            return self._specialised(
                evidence, pruned, outputs, np.arange(len(outputs)) if read else _NOTHING, general
            )
        except LimitExceeded:
            if general:
                return general
            raise

    def _specialised(
        self,
        evidence: Evidence,
        pruned: Pruned,
        outputs: tuple[Scope, ...],
        wanted: Integers,
        rival: Propagation | None = None,
    ) -> Propagation:
        factors = self._factors
        states = self._states(evidence)
        plan = plan_for(
            Task(
                self.cardinalities,
                factors.scopes,
                pruned.factors,
                outputs,
                frozenset(evidence or ()),
                1,
            )
        )
        if isinstance(plan, TooWide):
            raise plan.error()
        own = Propagation(factors, self._cardinalities, plan, states, wanted, pruned.log_constant)
        return rival if rival and rival.work < own.work else own

    def _beliefs_in_parts(self, variables: Sequence[int], evidence: Evidence) -> Beliefs:
        """Halve the variables until each part, with what it lets us prune, is within the limit."""
        self._prepare(evidence, ())
        pending = [variables]
        parts = []
        while pending:
            part = pending.pop()
            if len(part) == 1 or self.cost(evidence, part) < math.inf:
                parts.append(self._prepare(evidence, part))
            else:
                pending += part[: len(part) // 2], part[len(part) // 2 :]
        entries = sum(propagation.entries for propagation in parts)
        outputs = []
        while parts:
            propagation = parts.pop()
            log_weight = propagation.run()
            outputs.append(propagation.outputs)
        return Beliefs(np.concatenate(outputs), log_weight, entries)

    def _prune(self, evidence: Evidence, variables: Sequence[int]) -> Pruned:
        kept = frozenset(variables).union(evidence or ())
        if len(kept) == len(self.cardinalities):
            return Pruned(tuple(range(len(self._factors.scopes))), kept, 0.0)
        if kept not in self._pruned:
            self._pruned[kept] = self._factors.prune(kept)
        return self._pruned[kept]

    def _checked(self, variables: Sequence[int]) -> Integers:
        if variables and not 0 <= min(variables) <= max(variables) < len(self.cardinalities):
            raise InvalidArgument("the factor graph has no such variable")
        return np.array(variables, np.int64)

    def _states(self, evidence: Evidence) -> Integers:
        states = self._unobserved.copy()
        cardinalities = self.cardinalities
        for variable, state in (evidence or {}).items():
            if not (0 <= variable < len(cardinalities) and 0 <= state < cardinalities[variable]):
                raise InvalidArgument(f"the factor graph has no state {state} of {variable}")
            states[variable] = state
        return states


def _require_possible(log_weight: float) -> None:
    if log_weight == -math.inf:
        raise ImpossibleEvidence("the evidence has probability zero")
