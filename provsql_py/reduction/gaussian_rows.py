"""Finds the variables on which a model is linear and Gaussian, and the rows that hold them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, Number
from provsql_py.circuit.walking import is_random, take
from provsql_py.lowering.joint import Factor, Joint, Prior, positions_of, reach
from provsql_py.lowering.regrouping import equal_rows, regroup_factors, regroup_priors
from provsql_py.model.variables import Positions, group_by
from provsql_py.reduction.linear_forms import (
    MOST_COEFFICIENTS,
    Form,
    LinearForms,
    Monomial,
    difference,
)

_MOST_CLASSES = 64
_MOST_MONOMIALS = 2_000
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class Group(NamedTuple):
    """Adds `constant − weight · ln(scale) − ‖residual / scale‖² / 2`. Its gates are scalars.

    The slots of the residual are positions in the model.
    """

    residual: Form
    scale: Gate
    rows: int
    weight: float
    constant: float
    is_prior: bool


class Selection(NamedTuple):
    """The block's priors and rows, and the factors that do not involve it."""

    priors: list[Prior]
    groups: list[Group]
    others: list[Factor]


def is_candidate(prior: Prior) -> bool:
    """Whether a prior is normal, or flat over all numbers."""
    is_flat = prior.family.name == "flat" and prior.parameters == (
        gates.MINUS_INFINITY,
        gates.INFINITY,
    )
    return (is_flat or prior.family.name == "normal") and not prior.restricted


def _is_gaussian(log: Gate) -> bool:
    if log.op != "log_density":
        return False
    is_logged = log.data.name == "lognormal" and log.args[0].op == "value"
    return log.data.name == "normal" or (is_logged and bool(np.min(log.args[0].number) > 0))


class _Selector:
    """Starts from all candidates, and drops leaves until what is left is linear."""

    def __init__(self, joint: Joint) -> None:
        self._joint = joint
        self._priors = {int(joint.owners[prior.positions[0]]): prior for prior in joint.priors}
        self._inside = np.zeros(len(joint.model.latents), bool)
        self._inside[list(self._priors)] = True
        self._factors = regroup_factors(joint.factors)
        nonlinear = [gate for integral in joint.integrals for gate in integral.inputs]
        for prior in joint.priors:
            nonlinear.append(prior.log.args[-1 if is_candidate(prior) else 0])
        nonlinear += [f.log.args[-1] if _is_gaussian(f.log) else f.log for f in self._factors]
        self._drop(nonlinear)

    def _drop(self, roots: Sequence[Gate]) -> None:
        """A variable that stays outside keeps all that its law depends on outside too."""
        while roots:
            owners = set(self._joint.owners[reach(roots)].tolist())
            dropped = [self._priors[owner] for owner in owners if self._inside[owner]]
            self._inside[list(owners)] = False
            roots = [g for prior in dropped for g in (*prior.parameters, prior.low, prior.high)]

    def _locate(self, gate: Gate) -> Positions | None:
        if gate.op != "variable":
            return None
        positions = positions_of(gate)
        inside = self._inside[self._joint.owners[positions]]
        return (
            positions if inside.all() else np.where(inside, positions, -1) if inside.any() else None
        )

    def select(self) -> Selection | None:
        while self._inside.any():
            priors = [prior for owner, prior in self._priors.items() if self._inside[owner]]
            laws = regroup_priors([prior for prior in priors if prior.family.name == "normal"])
            factors = [*self._factors, *(law.factor for law in laws)]
            roots = [arg for f in factors if _is_gaussian(f.log) for arg in f.log.args]
            forms = LinearForms(roots, self._locate)
            culprits, groups, others = forms.culprits, [], []
            for number, factor in enumerate([] if culprits else factors):
                if not _is_gaussian(factor.log) or forms.involved.isdisjoint(factor.log.args):
                    others.append(factor)
                elif found := _groups(factor, forms, is_prior=number >= len(self._factors)):
                    groups += found
                else:
                    culprits.append(factor.log)
            if not culprits:
                return Selection(priors, groups, others)
            self._drop(culprits)
        return None


def select(joint: Joint) -> Selection | None:
    """The linear-Gaussian block of a joint density, if it has one."""
    if not any(map(is_candidate, joint.priors)):
        return None
    with np.errstate(all="ignore"):
        return _Selector(joint).select()


def _groups(factor: Factor, forms: LinearForms, *, is_prior: bool) -> list[Group]:
    """The rows of a factor, split so that each part's random gates are scalars. None if too many."""
    point, mean, scale = (forms[arg] or [] for arg in factor.log.args)
    constants: Number = -_LOG_ROOT_TWO_PI
    if factor.log.data.name == "lognormal":
        point = [Monomial(np.log(point[0].column))]
        constants = constants - point[0].column
    spread, scale_gate, _ = scale[0]
    if len(scale) > 1 or not np.min(spread) > 0:
        spread, scale_gate = 1.0, factor.log.args[2]
    weights = factor.weight.number
    sharpness = np.sqrt(weights) / spread
    residual = [Monomial(c * sharpness, g, slots) for c, g, slots in difference(point, mean)]
    constants = weights * (constants - np.log(spread))
    gates_used = list(dict.fromkeys([scale_gate, *(m.coefficient for m in residual)]))
    if (
        len(gates_used) > MOST_COEFFICIENTS
        or len(residual) > _MOST_MONOMIALS
        or not (is_random(scale_gate) or scale_gate is gates.UNIT)
        or not np.isfinite(sum(np.sum(monomial.column) for monomial in residual))
    ):
        return []
    if not any(gate.rows for gate in gates_used):
        count, constant = (_total(column, factor.rows) for column in (weights, constants))
        return [Group(residual, scale_gate, factor.rows, count, constant, is_prior)]
    classes = equal_rows(gates_used, factor.rows, _MOST_CLASSES)
    groups = []
    for _, rows in [] if classes is None else group_by(classes[1]):
        scalars = dict(zip(gates_used, take(gates_used, int(rows[0])), strict=True))
        part = [
            Monomial(_rows(c, rows), scalars[g], None if slots is None else _rows(slots, rows))
            for c, g, slots in residual
        ]
        count, constant = (_total(_rows(c, rows), len(rows)) for c in (weights, constants))
        groups.append(Group(part, scalars[scale_gate], len(rows), count, constant, is_prior))
    return groups


def _rows(column: Any, rows: Positions) -> Any:
    return column[rows] if np.size(column) > 1 else column


def _total(column: Number, rows: int) -> float:
    return float(np.sum(column)) * (rows if np.size(column) == 1 else 1)
