"""A linear-Gaussian block, integrated out at many values of the other variables at once.

With precision Q and least weighted residual r, the integral over n variables is the factors'
constants times exp(−r²/2)·(2π)^(n/2)·det(Q)^(−1/2).
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from provsql_py import tape
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.lowering.joint import Joint
from provsql_py.lowering.tracing import Tracing
from provsql_py.model.variables import Positions, label
from provsql_py.reduction.gaussian_rows import Group, Selection
from provsql_py.reduction.normal_equations import EPSILON, Design, Factors, NormalEquations, Rows
from provsql_py.reduction.sparse_cholesky import Pattern
from provsql_py.runtime import polling

if TYPE_CHECKING:
    from provsql_py.reduction.crossed_equations import CrossedEquations

# Arithmetic for one factorisation; and for each of many, beyond which a sampler had better read rows.
_MOST_WORK, _AFFORDABLE, _ROWS_WORTH = 1_000_000_000, 1_000_000, 50
_MOST_NUMBERS = 150_000_000
_NUMBERS_PER_BATCH = 150_000
_ALWAYS_DENSE = 6
_FEWEST_EFFECTS, _FEW_DENSE, _MOST_DENSE, _CROSSED_SHARE = 300, 40, 1200, 0.05
_LEAST_BORDER = 20_000
_MOST_SPARSE_PER_ROW = 16
# A scale that ties variables together is never let fall so low that the data's precision rounds
# away beside it. By then the integral has reached its limit.
_STIFFEST = 1e11
_WANTED_ERROR, _EXACT_ERROR, _WORST_ERROR = 1e-9, 1e-6, 1e-3
_MOST_ANCHORS = 8
# Of the precision that a variable has with the others held still, the least share left to it.
_SUSPECT, _SINGULAR = 1e-9, 1e-13


class Block:
    """`slots` gives each position's place in the block, or -1. `inputs` are scalar gates."""

    def __init__(self, joint: Joint, selection: Selection) -> None:
        groups = selection.groups
        self._model = joint.model
        positions = np.concatenate([prior.positions for prior in selection.priors])
        self.size = len(positions)
        self.slots = np.full(joint.model.index.size, -1)
        coefficients = [gates.UNIT, *(m.coefficient for g in groups for m in g.residual)]
        numbers = {gate: number for number, gate in enumerate(dict.fromkeys(coefficients))}
        columns = {
            g: c for c, g in enumerate(dict.fromkeys([*numbers, *(g.scale for g in groups)]))
        }
        self.inputs = list(columns)[1:]
        self._scales = np.array([columns[group.scale] for group in groups])
        self._counts = np.array([group.weight for group in groups])
        self._constant = sum(g.constant for g in groups) + self.size / 2 * np.log(2 * np.pi)
        self.equations: NormalEquations | CrossedEquations
        try:
            self.equations = self._crossed(positions, groups)
        except Declined:
            self.equations = self._sparse(positions, groups, numbers)
        self._unanchored = self.equations
        self._ties = self._find_ties(groups)
        self._highest, self._anchors, self._is_lost = -np.inf, 0, False
        if any(prior.family.name == "flat" for prior in selection.priors):
            self._check_proper()

    def _place(self, *parts: Positions) -> None:
        self._positions = np.concatenate(parts)
        self.slots[self._positions] = np.arange(self.size)

    def _crossed(self, positions: Positions, groups: Sequence[Group]) -> "CrossedEquations":
        if self.size < _FEWEST_EFFECTS or any(
            monomial.coefficient is not gates.UNIT for g in groups for monomial in g.residual
        ):
            raise Declined("the block is small, or has random coefficients")
        is_effect = _effects(positions, groups)
        self._place(positions[is_effect], positions[~is_effect])
        from provsql_py.reduction.crossed_equations import CrossedEquations

        equations = CrossedEquations(groups, self.slots, int(is_effect.sum()), self.size)
        self.work = equations.work
        return equations

    def _sparse(
        self, positions: Positions, groups: Sequence[Group], numbers: dict[Gate, int]
    ) -> NormalEquations:
        pattern, dense = _arrange(positions, groups)
        self._place(pattern.order, dense)
        widths = [1 + len({m.coefficient for m in g.residual} - {gates.UNIT}) for g in groups]
        held = sum(w * (g.rows + w * self.size) for w, g in zip(widths, groups, strict=True))
        side = len(dense) + 1
        passes = 4 + (side + sum(width * width for width in widths)) // 16
        self.work = side * (passes * (self.size + 1) + pattern.work)
        read = max(self._model.observations, sum(group.rows for group in groups))
        affordable = _AFFORDABLE + _ROWS_WORTH * read if self.inputs else _MOST_WORK
        if held * side > _MOST_NUMBERS or self.work > affordable:
            raise Declined(f"a Gaussian block with {len(dense):,} dense variables is too large")
        rows = [self._rows(group, numbers, len(pattern.order)) for group in groups]
        basis = np.eye(side, self.size, len(pattern.order))
        return NormalEquations(pattern, rows, basis, np.zeros(len(numbers)))

    def _rows(self, group: Group, numbers: dict[Gate, int], sparse_size: int) -> Rows:
        shape = self.size - sparse_size + 1, group.rows
        designs = {0: Design(np.zeros(shape), [])}
        for column, coefficient, positions in group.residual:
            if (number := numbers[coefficient]) not in designs:
                designs[number] = Design(np.zeros(shape), [])
            dense, sparse = designs[number]
            slots = [self.size] if positions is None else self.slots[positions]
            if len(slots) == 1 and slots[0] >= sparse_size:
                dense[slots[0] - sparse_size] += column
                continue
            slots, values = np.full(group.rows, slots), np.full(group.rows, column)
            if len(rows := np.flatnonzero(slots >= sparse_size)):
                dense[slots[rows] - sparse_size, rows] += values[rows]
                slots[rows], values[rows] = 0, 0.0
            if len(rows) < group.rows:
                sparse.append((slots, values))
        return designs

    def _find_ties(self, groups: Sequence[Group]) -> tuple[np.ndarray, ...]:
        """Priors with a random scale between variables, and their own precision by Gram matrix.

        Then the Gram matrices of the data on those variables, and the precision from these.
        """
        ties = [
            number
            for number, group in enumerate(groups)
            if group.is_prior
            and group.scale is not gates.UNIT
            and sum(monomial.slots is not None for monomial in group.residual) > 1
        ]
        owners = self.equations.owners
        own, data = np.zeros((2, len(owners), len(ties)))
        if ties:
            diagonals = self.equations.diagonals()[:, :-1]
            observed = np.array([not group.is_prior for group in groups])[owners]
        for column, number in enumerate(ties):
            touched = diagonals[owners == number].any(axis=0)
            own[:, column] = diagonals[:, touched].mean(axis=1) * (owners == number)
            if not diagonals[observed][:, touched].any():
                touched[:] = True
            data[:, column] = diagonals[:, touched].mean(axis=1) * observed
        informing = np.flatnonzero(data.any(axis=1))
        return np.array(ties, int), own, informing, data[informing]

    def _weights(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each group's weight and each coefficient, at each point."""
        table = np.ones((max(map(len, inputs), default=1), 1 + len(inputs)))
        for column, values in enumerate(inputs, 1):
            table[:, column] = values[:, 0]
        scales, coefficients = table[:, self._scales], table[:, : len(self.equations.origin)]
        weights = np.where(scales > 0, 1 / np.square(scales), np.nan)
        ties, own, observed, data = self._ties
        if len(ties):
            products = self._unanchored.products(coefficients)
            pull = weights[:, self._unanchored.owners[observed]] * products[:, observed]
            limits = _STIFFEST * (pull @ data) / (products @ own)
            weights[:, ties] = np.minimum(weights[:, ties], np.where(limits > 0, limits, np.inf))
        return weights, coefficients

    def factored(self, inputs: Sequence[np.ndarray]) -> Iterator[tuple[slice, Factors]]:
        """The factors for a few of the points at a time."""
        return self._batches(*self._weights(inputs))

    def _batches(self, weights: np.ndarray, coefficients: np.ndarray) -> Iterator[Any]:
        step = max(1, _NUMBERS_PER_BATCH // self.equations.entries)
        for start in range(0, len(weights), step):
            points = slice(start, start + step)
            yield points, self.equations.factor(weights[points], coefficients[points])

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        """The log integral. If the best point so far has lost digits, it anchors the equations.

        Declines from then on if that does not bring them back.
        """
        with np.errstate(all="ignore"):
            weights, coefficients = self._weights(inputs)
            while not self._is_lost:
                logs, dense_errors, sparse_errors = self._evaluate(weights, coefficients)
                record = self._highest
                self._highest = max(record, np.fmax.reduce(logs, initial=-np.inf))
                if not len(leading := np.flatnonzero(logs > self._highest - 1)):
                    return logs
                best = leading[[dense_errors[leading].argmin()]]
                if dense_errors[best[0]] > _WANTED_ERROR and self._anchors < _MOST_ANCHORS:
                    factors = self.equations.factor(weights[best], coefficients[best])
                    self.equations = self.equations.anchored(factors, coefficients[best])
                    self._highest, self._anchors = -np.inf, self._anchors + 1
                    continue
                error = (dense_errors + sparse_errors)[leading].min()
                if self._highest < record + 1 or error < (_WORST_ERROR if inputs else _EXACT_ERROR):
                    return logs
                self._is_lost = True
        raise Declined("the scales of a Gaussian block differ by more than doubles can hold")

    def _evaluate(self, weights: np.ndarray, coefficients: np.ndarray) -> list[np.ndarray]:
        """The log integral, and its rounding error from the dense and from the sparse variables."""
        logs, dense_errors, sparse_errors = np.zeros((3, len(weights)))
        for points, factors in self._batches(weights, coefficients):
            squares = np.square(factors.roots)
            sizes = np.log(squares[:, :-1]).sum(axis=1) + np.log(factors.pivots).sum(axis=1)
            logs[points] = -0.5 * (sizes + squares[:, -1])
            squares[:, -1] += 1.0
            dense_errors[points] = (factors.dense_diagonal / squares).sum(axis=1) * len(squares[0])
            if self.equations.pattern.edge_count:
                sparse_errors[points] = (factors.sparse_diagonal / factors.pivots).sum(axis=1)
        logs += 0.5 * np.log(weights) @ self._counts + self._constant + self.equations.log_volume
        return [logs, EPSILON * dense_errors, EPSILON * sparse_errors]

    def _check_proper(self) -> None:
        """The rank is the same at almost all coefficients, so it is found at arbitrary ones."""
        equations = self.equations
        weights = np.ones((1, len(self._scales)))
        coefficients = np.arange(1.0, len(equations.origin) + 1)[None] ** 0.31
        with np.errstate(all="ignore"):
            factors = equations.factor(weights, coefficients)
            sparse = factors.pivots[0] / factors.sparse_diagonal[0]
            dense = (np.square(factors.roots[0]) / factors.dense_diagonal[0])[:-1]
            weak = np.append(~(sparse > _SINGULAR), ~(dense < np.inf))
            if not weak.any() and dense.min(initial=1.0) < _SUSPECT:
                if not isinstance(equations, NormalEquations):
                    raise Declined("the data may leave a flat prior undetermined")
                white = equations.anchored(factors, coefficients).factor(weights, coefficients)
                weak[len(sparse) :] = ~(np.square(white.roots[0, :-1]) > _SUSPECT)
        if weak.any():
            raise self._improper(self._positions[weak][:1])

    def _improper(self, position: Positions) -> InferenceFailed:
        ((owner, _, rows),) = self._model.index.locate(position)
        name = name_of(label(self._model.latents[owner], int(rows[0])))
        subject = f'"{name}"' if name else "a variable"
        return InferenceFailed(
            f"the posterior is improper: the data do not determine {subject} apart from other "
            "variables, and flat priors leave that direction free",
            hint="Give the variables proper priors, or drop a redundant one.",
        )

    def trace(self, tracing: Tracing) -> Any:
        """The log integral as a node of the tape."""
        return tape.apply(self, tracing.values(self.inputs))


def _effects(positions: Positions, groups: Sequence[Group]) -> np.ndarray:
    """The variables of the widest column, if no two meet in a row and the others are few.

    Declines too where effects are nested in the others, since then a sparse factor is cheaper.
    """
    size = positions.max() + 1
    columns = [[m.slots for m in g.residual if m.slots is not None] for g in groups]
    masks = (np.bincount(own, minlength=size) > 0 for slots in columns for own in polling(slots))
    is_effect = max(masks, key=np.sum)
    if (others := len(positions) - is_effect.sum()) > _MOST_DENSE:
        raise Declined("too many variables would be dense")
    neighbours, has_levels, is_crossed = np.full(size, -1), False, False
    for slots in columns:
        holding = [own for own in slots if is_effect[own].any()]
        if np.max(sum(is_effect[own] for own in holding)) > 1:
            raise Declined("two effects meet in a row")
        for own in polling(slots if holding else ()):
            if own is not holding[0] and len(own) == len(holding[0]) and np.ptp(own):
                neighbours[holding[0]], has_levels = own, True
                is_crossed |= np.mean(neighbours[holding[0]] != own) > _CROSSED_SHARE
    if not has_levels and others * is_effect.sum() < _LEAST_BORDER:
        raise Declined("the border is small enough to be dense")
    if has_levels and not is_crossed and others > _FEW_DENSE:
        raise Declined("the effects are nested")
    return is_effect[positions]


def _arrange(positions: Positions, groups: Sequence[Group]) -> tuple[Pattern, Positions]:
    """The pattern of the sparse variables, and the dense ones: those that many rows share."""
    nothing = np.empty((2, 0), np.int64)
    if len(positions) <= _ALWAYS_DENSE:
        return Pattern(positions[:0], nothing), positions
    is_dense = np.zeros(positions.max() + 1, bool)
    columns = [[m.slots for m in group.residual if m.slots is not None] for group in groups]
    for group, slots in zip(groups, columns, strict=True):
        for own in slots:
            is_dense[own] |= len(own) == 1 < group.rows
    keys = [nothing[0]]
    for slots in columns:
        sparse = [own for own in slots if not is_dense[own].all()]
        if len(sparse) > _MOST_SPARSE_PER_ROW:
            is_dense[np.concatenate(sparse)] = True
        else:
            keys += [np.unique(a * len(is_dense) + b) for a, b in combinations(sparse, 2)]
    links = np.array(np.divmod(np.concatenate(keys), len(is_dense)))
    links = links[:, (links[0] != links[1]) & ~is_dense[links].any(axis=0)]
    pattern = Pattern(positions[~is_dense[positions]], links)
    return pattern, np.concatenate([positions[is_dense[positions]], pattern.dense])
