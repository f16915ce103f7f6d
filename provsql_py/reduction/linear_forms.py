"""Gates as sums of column × coefficient × variable, for the variables of a Gaussian block."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import UNIT, Gate, Number
from provsql_py.circuit.walking import is_random, walk
from provsql_py.model.simulation import constant
from provsql_py.model.variables import Positions

_MOST_MONOMIALS = 20_000
_MOST_CHOICES = 64
MOST_COEFFICIENTS = 32
_MOST_DISTRIBUTED = 4


class Monomial(NamedTuple):
    """The coefficient is free of the block. `slots` has one entry, or one per row; None is 1."""

    column: Number
    coefficient: Gate = UNIT
    slots: Positions | None = None


Form = list[Monomial]


def _product(first: Gate, second: Gate) -> Gate:
    return (
        second if first is UNIT else first if second is UNIT else gates.make("mul", first, second)
    )


def _times(form: Form, factors: Form) -> Form:
    return [
        Monomial(column * factor.column, _product(coefficient, factor.coefficient), slots)
        for column, coefficient, slots in form
        for factor in factors
    ]


def _negated(form: Form) -> Form:
    return [Monomial(-column, coefficient, slots) for column, coefficient, slots in form]


def difference(first: Form, second: Form) -> Form:
    return first + _negated(second)


class LinearForms:
    """The form of each gate under some roots.

    `locate` gives a gate's slots in the block, -1 in rows that are outside it, or None if the gate
    is no variable of the block. `culprits` are the gates whose variables break linearity.
    """

    def __init__(self, roots: Sequence[Gate], locate: Callable[[Gate], Positions | None]) -> None:
        self.slots: dict[Gate, Positions] = {}
        self.involved: set[Gate] = set()
        self.culprits: list[Gate] = []
        self._forms: dict[Gate, Form | None] = {}

        def children(gate: Gate) -> Sequence[Gate]:
            if (slots := locate(gate)) is None:
                return gate.args
            self.slots[gate] = slots
            return gate.args if slots.min() < 0 else ()

        self.order = walk(roots, is_random, children)
        for gate in self.order:
            self._forms[gate] = self._analyse(gate)

    def __getitem__(self, gate: Gate) -> Form | None:
        """None for a gate that is not linear in the block."""
        if is_random(gate):
            return self._forms[gate]
        return [Monomial(gate.number if gate.op == "value" else constant(gate))]

    def _analyse(self, gate: Gate) -> Form | None:
        if (slots := self.slots.get(gate)) is not None:
            self.involved.add(gate)
            if slots.min() >= 0:
                return [Monomial(1.0, UNIT, slots)]
            self.culprits.append(gate)
            return None
        inner = [arg for arg in gate.args if arg in self.involved]
        if not inner:
            return (self._combine(gate) if gate.rows else None) or [Monomial(1.0, gate)]
        self.involved.add(gate)
        if gate.op == "vector" or any(self._is_broken(arg) for arg in inner):
            return None
        form = self._combine(gate)
        if form is None or len(form) > _MOST_MONOMIALS:
            is_product = gate.op == "mul" and len(inner) > 1
            self.culprits += sorted(inner, key=self._breadth)[:-1] if is_product else [gate]
            return None
        return form

    def _is_broken(self, gate: Gate) -> bool:
        parts = gate.args if gate.op == "vector" else [gate]
        return any(part in self.involved and self._forms[part] is None for part in parts)

    def _breadth(self, gate: Gate) -> int:
        return sum(len(m.slots) for m in self._forms[gate] or () if m.slots is not None)

    def _form(self, gate: Gate) -> Form:
        form = self[gate]
        assert form is not None
        return form

    def _factor(self, gate: Gate) -> Form:
        form = self._form(gate)
        return form if len(form) <= _MOST_DISTRIBUTED else [Monomial(1.0, gate)]

    def _combine(self, gate: Gate) -> Form | None:
        op, args = gate.op, gate.args
        if op == "add":
            return [monomial for arg in args for monomial in self._form(arg)]
        if op == "sub":
            return difference(self._form(args[0]), self._form(args[1]))
        if op == "neg":
            return _negated(self._form(args[0]))
        if op == "mul":
            lead, *others = sorted(args, key=lambda arg: arg not in self.involved)
            if others[0] in self.involved:
                return None
            form = self._form(lead)
            for other in others:
                form = _times(form, self._factor(other))
                if len({monomial.coefficient for monomial in form}) > MOST_COEFFICIENTS:
                    return None
            return form
        if op == "div" and args[1] not in self.involved:
            form = self._form(args[1])
            column, coefficient, _ = form[0] if len(form) == 1 else Monomial(1.0, args[1])
            inverse = Monomial(np.divide(1.0, column), gates.make("div", UNIT, coefficient))
            return _times(self._form(args[0]), [inverse])
        if op == "sqrt" and gate not in self.involved:
            (column, coefficient, _), *rest = self._form(args[0])
            if not rest and np.min(column) > 0:
                return [Monomial(np.sqrt(column), gates.make("sqrt", coefficient))]
        return self._choose(gate) if op in ("mixture", "element") else self._sum_rows(gate)

    def _choose(self, gate: Gate) -> Form | None:
        """A choice is a sum over indicators."""
        selector = gate.args[gate.op == "element"]
        if selector in self.involved or gate not in self.involved:
            return None
        if gate.op == "mixture":
            options, events = gate.args[1:], [selector, gates.make("not", selector)]
        elif gate.args[0].op == "vector" and len(options := gate.args[0].args) <= _MOST_CHOICES:
            events = [gates.make("eq", selector, gates.value(k + 1)) for k in range(len(options))]
        else:
            return None
        form = []
        for option, event in zip(options, events, strict=True):
            chosen = gates.indicator(event)
            factor = Monomial(1.0, chosen) if is_random(event) else Monomial(constant(chosen))
            form += _times(self._form(option), [factor])
        return form

    def _sum_rows(self, gate: Gate) -> Form | None:
        if gate.op != "plate" or gate.data.op != "add":
            return None
        summed = []
        for column, coefficient, slots in self._form(gate.args[0]):
            if coefficient.rows:
                return None
            columns = np.broadcast_to(column, gate.data.rows)
            if slots is None or len(slots) == 1:
                summed.append(Monomial(float(columns.sum()), coefficient, slots))
                continue
            used, which = np.unique(slots, return_inverse=True)
            if len(used) > _MOST_MONOMIALS:
                return None
            totals = np.bincount(which, columns).tolist()
            summed += map(Monomial, totals, [coefficient] * len(used), used[:, None])
        return summed
