"""Exact means of aggregates over uncertain rows, without their laws where those are not needed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import NOUGHT, ONE, UNIT, ZERO, Gate, make
from provsql_py.circuit.operations import EVENT
from provsql_py.errors import Declined
from provsql_py.lineage.atoms import foreign
from provsql_py.lineage.probability import Solver
from provsql_py.lineage.tables import NEGLIGIBLE
from provsql_py.lineage.unfolding import has_rows
from provsql_py.runtime import poll


class Expectation:
    """Means given one event. `mean_of` gives that of a random variable that no row depends on."""

    def __init__(self, solver: Solver, given: Gate, mean_of: Callable[[Gate], float]) -> None:
        self._solver, self._formulas = solver, solver.formulas
        self._given, self._mean_of = given, mean_of
        self._log_given = solver.odds(given).true
        self._implying = set(self._formulas.operands(given)) if given.op == "plus" else set()

    def of(self, root: Gate) -> float:
        """By linearity, as far as that goes."""
        terms, stack = [], [(1.0, root, ONE)]
        while stack:
            self._formulas.spend(1)
            factor, gate, condition = stack.pop()
            op, args = gate.op, gate.args
            if gate is NOUGHT or condition is ZERO:
                continue
            if gate.kind == EVENT:
                stack.append((factor, UNIT, make("times", condition, gate)))
            elif not has_rows(gate):
                if chance := self._probability(condition):
                    terms.append(factor * chance * self._literal(gate).data)
            elif op in ("add", "sub", "neg"):
                signs = {"add": [1] * len(args), "sub": (1, -1), "neg": (-1,)}[op]
                stack += ((factor * s, arg, condition) for s, arg in zip(signs, args, strict=True))
            elif op == "mixture":
                stack.append((factor, args[1], make("times", condition, args[0])))
                if args[2] is not NOUGHT:
                    stack.append((factor, args[2], make("times", condition, make("not", args[0]))))
            elif op == "mul" and len(args) == 2 and "value" in (args[0].op, args[1].op):
                scale, other = sorted(args, key=lambda arg: arg.op != "value")
                stack.append((factor * scale.data, other, condition))
            elif op == "div" and args[1].op == "value" and args[1].data:
                stack.append((factor / args[1].data, args[0], condition))
            else:
                terms.append(factor * self._nonlinear(gate, condition))
        if not all(map(math.isfinite, terms)):
            raise Declined("a term has no finite mean")
        return math.fsum(terms)

    def _literal(self, gate: Gate) -> Gate:
        return gate if gate.op == "value" else gates.value(self._mean_of(gate))

    def _implies_given(self, event: Gate) -> bool:
        if self._given in (ONE, event) or event in self._implying:
            return True
        operands = self._formulas.operands(event)
        if event.op == "times":
            return not self._implying.isdisjoint(operands)
        return event.op == "plus" and self._implying.issuperset(operands)

    def _probability(self, event: Gate) -> float:
        both = event if self._implies_given(event) else make("times", event, self._given)
        return math.exp(self._solver.odds(both).true - self._log_given)

    def _nonlinear(self, gate: Gate, condition: Gate) -> float:
        if self._log_given < -600:
            raise Declined("the evidence is too unlikely for a double")
        is_average = gate.op == "div" and gate.args[1].op == "greatest"
        if is_average and condition is ONE and gate.args[1].args[1:] == (UNIT,):
            total, count = gate.args[0], gate.args[1].args[0]
            terms = total.args if total.op == "add" else (total,)
            if all(self._is_row(term) for term in terms):
                total = make("add", *map(self._with_mean, terms))
                return self._average(total, count) / math.exp(self._log_given)
        both = self._only_rows(make("mixture", make("times", condition, self._given), gate, NOUGHT))
        values, weights, _ = self._solver.table([both])
        return float(weights @ values[:, 0]) / math.exp(self._log_given)

    def _is_row(self, term: Gate) -> bool:
        """Whether a term is a number that counts only under an event that implies the given one."""
        if term.op != "mixture":
            return self._given is ONE and not has_rows(term)
        return (
            term.args[2] is NOUGHT
            and not has_rows(term.args[1])
            and self._implies_given(term.args[0])
        )

    def _with_mean(self, term: Gate) -> Gate:
        if term.op == "mixture" and has_rows(term):
            return make("mixture", term.args[0], self._literal(term.args[1]), NOUGHT)
        return self._literal(term)

    def _only_rows(self, gate: Gate) -> Gate:
        if foreign([gate]):
            raise Declined("random variables enter an aggregate that is not linear")
        return gate

    def _average(self, total: Gate, count: Gate) -> float:
        """E[S / max(N, 1)], from the polynomials E[t^N] and E[S t^N] of independent parts."""
        least, chances, sums = 0, np.ones(1), np.zeros(1)
        for part in self._solver.tallies.parts([total, self._only_rows(count)]):
            poll()
            chance, amount = self._polynomials(part)
            sums = np.convolve(sums, chance) + np.convolve(chances, amount)
            chances = np.convolve(chances, chance)
            if not len(chances) % 64:
                first, last = np.flatnonzero(chances > NEGLIGIBLE)[[0, -1]]
                least, chances, sums = (
                    least + first,
                    chances[first : last + 1],
                    sums[first : last + 1],
                )
        return float(sums @ (1 / np.maximum(least + np.arange(len(sums)), 1)))

    def _polynomials(self, part: tuple[Gate, ...]) -> tuple[Any, Any]:
        if lone := self._solver.tallies.lone(part):
            (absent, (value, count)), chance = lone
            if absent == (0, 0) and count == 1:
                return np.array([1 - chance, chance]), np.array([0, chance * value])
        values, weights, _ = self._solver.table(part)
        if (values[:, 1] % 1).any() or not 0 <= values[:, 1].min() <= values[:, 1].max() < 1e7:
            raise Declined("the divisor is not a count")
        counts = values[:, 1].astype(int)
        return np.bincount(counts, weights), np.bincount(counts, weights * values[:, 0])
