"""Estimates of a probability that is too costly to compute."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.inference.solution import Request
from provsql_py.lineage.formulas import Formulas
from provsql_py.lineage.odds import Odds, log, log_complement, log_sum
from provsql_py.model.evaluation import UNKNOWN
from provsql_py.runtime import Progress

MAX_LITERALS = 2_000_000
_MOST_ROUNDS = 100
_CELLS = 2**22
Clause = frozenset[tuple[Gate, bool]]


class Estimate(NamedTuple):
    """What a sampler found, and from how many draws."""

    odds: Odds
    method: str
    draws: int


def estimate(
    formulas: Formulas, gate: Gate, request: Request, rng: np.random.Generator
) -> Estimate:
    """Karp-Luby on the side that is rare, if its clauses can be listed; else plain simulation."""
    worlds = _Worlds(formulas, gate, rng)
    outcomes = (True, False) if gate.op == "times" else (True,)
    sides = {
        side: _Clauses(worlds, listed)
        for side in outcomes
        if (listed := _clauses(formulas, gate, side))
    }
    side = min(sides, key=lambda side: sides[side].log_total, default=True)
    clauses = sides.get(side)
    if clauses is None or clauses.log_total > 0:
        step = clauses.holds if clauses else worlds.satisfy
        share, error, draws = _mean(
            step, clauses.cost if clauses else worlds.cost, request, not clauses
        )
        if share == 1:
            ceiling = min(-math.log(draws), clauses.log_none_bound() if clauses else 0)
            found = Odds(log_complement(ceiling - math.log(2)), ceiling - math.log(2), ceiling)
        else:
            found = Odds.of(share or 0.5 / draws, 1 - share, error or 1 / draws)
        if clauses is None or share * draws >= request.least_ess:
            return Estimate(found if side else found.negated(), "monte_carlo", draws)
    share, error, draws = _mean(clauses.coverage, clauses.cost, request, True)
    true = min(clauses.log_total + math.log(share), -1 / draws)
    found = Odds(true, log_complement(true), clauses.log_total + log(error or share / draws))
    return Estimate(found if side else found.negated(), "karp_luby", draws)


def _mean(
    draw: Callable[[int], NDArray[np.float64]], cost: int, request: Request, persists: bool
) -> tuple[float, float, int]:
    """A mean, its standard error and the draws. One that `persists` seeks a small relative error."""
    least, progress = request.settings.rv_mc_samples, Progress("sampling rows")
    total = squares = error = 0.0
    draws = 0
    while draws < least * (_MOST_ROUNDS if persists else 1):
        progress(f"{draws:,} draws")
        values = draw(min(least - draws % least, max(8, _CELLS // cost)))
        total, squares = total + float(values.sum()), squares + float(values @ values)
        draws += len(values)
        error = math.sqrt(max(0.0, squares - total**2 / draws)) / draws
        if not draws % least and total and error <= total / draws / math.sqrt(request.least_ess):
            break
    return total / draws, error, draws


class _Worlds:
    """Draws of which rows of a formula exist."""

    def __init__(self, formulas: Formulas, gate: Gate, rng: np.random.Generator) -> None:
        self.formulas, self.gate, self.rng = formulas, gate, rng
        self.cost = 4 * len(walk([gate]))
        choices = [formulas.choices[variable] for variable in sorted(formulas.variables(gate))]
        self.places = {row: n for n, row in enumerate(row for c in choices for row in c.rows)}
        self.owners = np.repeat(np.arange(len(choices)), [len(c.rows) for c in choices])
        self.probabilities = np.array([p for c in choices for p in c.rows.values()])
        self.highs = np.concatenate([np.cumsum(list(c.rows.values())) for c in choices])

    def draw(self, count: int) -> NDArray[np.bool_]:
        """An array of shape (rows, count)."""
        levels = self.rng.random((self.owners[-1] + 1, count))[self.owners]
        return (levels < self.highs[:, None]) & (
            levels >= (self.highs - self.probabilities)[:, None]
        )

    def satisfy(self, count: int) -> NDArray[np.float64]:
        values = dict(zip(self.places, self.draw(count), strict=True))
        (holds,) = self.formulas.evaluate([self.gate], values)
        refuse_unknown(holds)
        return np.asarray(holds, float)


def refuse_unknown(holds: NDArray[np.float64]) -> None:
    """Refuse a comparison that met a NaN."""
    if (holds == UNKNOWN).any():
        raise InvalidArgument(
            "in some possible world, a division by zero or a function outside its domain is compared"
        )


class _Clauses:
    """A disjunction of conjunctions. `log_total` sums their probabilities."""

    def __init__(self, worlds: _Worlds, clauses: list[Clause]) -> None:
        self._worlds = worlds
        size, width = len(worlds.places), max(map(len, clauses))
        # A literal is a row's place, or that plus `size` for its absence; 2 * size is true.
        listed = (sorted(worlds.places[row] + size * (not s) for row, s in c) for c in clauses)
        self._literals = np.array([c + [2 * size] * (width - len(c)) for c in listed])
        chances = worlds.probabilities
        with np.errstate(divide="ignore"):
            logs = np.concatenate([np.log(chances), np.log1p(-chances), [0]])
        self._logs = logs[self._literals].sum(axis=1)
        self.log_total = log_sum(self._logs.tolist())
        self._cumulative = np.cumsum(np.exp(self._logs - self.log_total))
        self.cost = self._literals.size // 4 + size

    def holds(self, count: int) -> NDArray[np.float64]:
        return (self._satisfied(self._worlds.draw(count)) > 0).astype(float)

    def coverage(self, count: int) -> NDArray[np.float64]:
        """P = total × E[1 / clauses that hold], in a world drawn given a clause that is drawn in
        proportion to its probability (Karp, Luby and Madras 1989)."""
        worlds, size = self._worlds, len(self._worlds.places)
        rows = worlds.draw(count)
        levels = worlds.rng.random(count) * self._cumulative[-1]
        chosen = self._literals[np.searchsorted(self._cumulative, levels, side="right")]
        draws, slots = np.nonzero(chosen < 2 * size)
        literals = chosen[draws, slots]
        fixed = np.zeros((worlds.owners[-1] + 1, count), bool)
        fixed[worlds.owners[literals % size], draws] = True
        rows &= ~fixed[worlds.owners]
        rows[literals % size, draws] = literals < size
        return 1 / self._satisfied(rows)

    def log_none_bound(self) -> float:
        """Clauses without a common variable fail independently, and all must for the whole to."""
        owners, used, bound = self._worlds.owners, set[int](), 0.0
        for place in np.argsort(-self._logs).tolist():
            literals = self._literals[place]
            variables = owners[literals[literals < 2 * len(owners)] % len(owners)].tolist()
            if used.isdisjoint(variables):
                used.update(variables)
                bound += log_complement(self._logs[place])
        return bound

    def _satisfied(self, rows: NDArray[np.bool_]) -> NDArray[np.float64]:
        """How many clauses hold in each world."""
        truth = np.concatenate([rows, ~rows, np.ones((1, rows.shape[1]), bool)])
        holds = truth[self._literals[:, 0]]
        for column in self._literals.T[1:]:
            holds &= truth[column]
        return holds.sum(axis=0, dtype=np.int32).astype(float)


def _clauses(formulas: Formulas, root: Gate, outcome: bool) -> list[Clause] | None:
    """The disjunctive normal form of `root = outcome`, if it is small and about rows alone."""
    if formulas.is_numeric(root):
        return None
    order = walk([root], children=formulas.operands)
    wanted: dict[Gate, dict[bool, list[Clause]]] = {root: {outcome: []}}
    for gate in reversed(order):
        for arg in formulas.operands(gate):
            wanted.setdefault(arg, {}).update((s != (gate.op == "not"), []) for s in wanted[gate])
    budget, formulas.budget = formulas.budget, MAX_LITERALS
    try:
        for gate in order:
            for side in wanted[gate]:
                parts = [wanted[arg][side != (gate.op == "not")] for arg in formulas.operands(gate)]
                wanted[gate][side] = _combined(formulas, gate, side, parts)
    except Declined:
        return None
    finally:
        formulas.budget = budget
    return wanted[root][outcome]


def _combined(
    formulas: Formulas, gate: Gate, side: bool, parts: list[list[Clause]]
) -> list[Clause]:
    if gate.op == "input":
        if not side and len(formulas.choices[formulas.variable[gate]].rows) > 1:
            raise Declined("the absence of a row does not fix its block")
        return [frozenset(((gate, side),))]
    if (gate.op == "times") != side or gate.op == "not":
        formulas.spend(sum(map(len, parts)))
        return list(dict.fromkeys(clause for part in parts for clause in part))
    clauses = parts[0]
    for part in parts[1:]:
        formulas.spend(len(part) * sum(len(clause) + 1 for clause in clauses))
        joined = dict.fromkeys(first | second for first in clauses for second in part)
        clauses = [c for c in joined if len({formulas.variable[row] for row, _ in c}) == len(c)]
    return clauses
