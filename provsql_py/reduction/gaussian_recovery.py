"""The variables of a Gaussian block, put back into a question with their conditional law."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.lowering.joint import Joint, column, computed, entries
from provsql_py.model.variables import Positions, width
from provsql_py.reduction.gaussian import Block
from provsql_py.reduction.linear_forms import Form, LinearForms
from provsql_py.reduction.normal_equations import Factors, dense_variances
from provsql_py.reduction.replacing import fresh_leaf, replace_rows

_MOST_JOINT = 16
_MOST_SOLVED_NUMBERS = 1_000_000
_MOST_REMEMBERED = 20_000_000
_LARGE = 2000
_MOST_LOADINGS = 100_000_000

Arrays = Sequence[np.ndarray]
Sparse = list[tuple[np.ndarray, np.ndarray]]  # each row's slot, and its coefficient at each point


class GaussianRecovery:
    """A linear combination becomes a normal leaf. Many at once become a joint draw."""

    def __init__(self, joint: Joint, block: Block) -> None:
        self._joint, self._block = joint, block
        self._remembered: tuple[bytes, np.ndarray] | None = None

    @cached_property
    def _inputs(self) -> list[Gate]:
        return self._joint.with_leaves(self._block.inputs)

    def _locate(self, gate: Gate) -> Positions | None:
        positions = self._joint.model.index.find(gate.identity) if gate.op == "rv" else None
        if positions is None:
            return None
        slots = np.where(positions < 0, -1, self._block.slots[positions])
        return slots if slots.max() >= 0 else None

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """Each largest linear part of the roots is replaced."""
        if not jointly and len(roots) > 1:
            return [new for root in roots for new in self.recover([root], jointly=False)]
        with np.errstate(all="ignore"):
            forms = LinearForms(roots, self._locate)
        if not forms.involved:
            return list(roots)
        outer = walk(roots, forms.involved.__contains__, lambda g: () if forms[g] else g.args)
        parts = {gate: form for gate in outer if (form := forms[gate])}
        by_row = len(parts) == 1 and not any(
            g.op in ("plate", "computed") for g in outer if g not in parts
        )
        count = sum(map(width, parts))
        if any(slots.min() < 0 for slots in forms.slots.values()):
            new = None
        elif count == 1 or (by_row and not jointly):
            new = self._normal(*next(iter(parts.items())))
        else:
            new = self._normals(parts) if count <= _MOST_JOINT else None
        if new is None:
            return replace_rows(roots, forms.slots, lambda _, slots: entries(self._draw, slots))
        for gate in outer:
            if gate not in new:
                new[gate] = gates.rebuild(gate, [new.get(arg, arg) for arg in gate.args])
        return [new.get(root, root) for root in roots]

    # What is computed at each point

    def _each_batch(
        self, function: Callable[[Factors, Arrays], np.ndarray], size: int, arrays: Arrays
    ) -> np.ndarray:
        """`function` gets the factors, and the arrays that follow the block's own inputs."""
        count, own = max(map(len, arrays), default=1), len(self._inputs)
        inputs, others = (
            arrays[:own],
            [np.broadcast_to(a, (count, a.shape[1])) for a in arrays[own:]],
        )
        result = np.empty((count, size))
        with np.errstate(all="ignore"):
            if inputs:
                batches = self._block.factored([np.broadcast_to(a, (count, 1)) for a in inputs])
            else:
                step = max(1, _MOST_SOLVED_NUMBERS // (self._block.size + size))
                batches = ((slice(n, n + step), self._fixed) for n in range(0, count, step))
            for points, factors in batches:
                result[points] = function(factors, [array[points] for array in others])
        return result

    @cached_property
    def _fixed(self) -> Factors:
        return next(self._block.factored([]))[1]

    def _pick(
        self, function: Callable[..., np.ndarray], size: int, extra: Sequence[Gate] = ()
    ) -> Callable[[Positions], Gate]:
        """Gives the gate of some entries of a function's result: literals, if nothing is random."""
        if inputs := [*self._inputs, *extra]:
            vector = computed(function, inputs, size)
            return lambda places: entries(vector, places)
        values = function()[0]
        return lambda places: column(values[places])

    def _moments_at(self, places: Positions, inputs: Arrays) -> np.ndarray:
        """Picks from all means, then all deviations. Readouts ask at the same points repeatedly."""

        def moments(factors: Factors, _: Arrays) -> np.ndarray:
            means, variances = self._block.equations.moments(factors)
            return np.hstack([means, np.sqrt(variances)])

        size = 2 * self._block.size
        if size * max(map(len, inputs), default=1) > _MOST_REMEMBERED:
            return self._each_batch(lambda *batch: moments(*batch)[:, places], len(places), inputs)
        key = b"".join(array.tobytes() for array in inputs)
        if self._remembered is None or self._remembered[0] != key:
            self._remembered = key, self._each_batch(moments, size, inputs)
        return self._remembered[1][:, places]

    def _combination(
        self, form: Form, rows: int, factors: Factors, scales: dict[Gate, np.ndarray]
    ) -> tuple[np.ndarray, Sparse]:
        """For each row, its loadings and its coefficients on the sparse variables, by monomial."""
        wanted = [monomial.slots for monomial in form if monomial.slots is not None]
        loadings = self._block.equations.loadings(factors, np.concatenate(wanted))
        parts = np.split(loadings, np.cumsum([len(slots) for slots in wanted[:-1]], dtype=int), 2)
        total, sparse = np.zeros((1, 1, rows)), []
        for (numbers, coefficient, _), slots, part in zip(form, wanted, parts, strict=True):
            weights = np.atleast_2d(numbers * scales.get(coefficient, 1.0))
            total = total + part * weights[:, None, :]
            if (is_sparse := slots < self._block.equations.sparse_size).any():
                sparse.append((np.broadcast_to(slots * is_sparse, rows), weights * is_sparse))
        return total, sparse

    def _whitened(self, sparse: Sparse, rows: int, count: int, factors: Factors) -> np.ndarray:
        """(points, rows, sparse variables): each row's loadings on independent sparse noise."""
        equations = self._block.equations
        vectors = np.zeros((count, rows, equations.sparse_size))
        for slots, weights in sparse:
            vectors[:, np.arange(rows), slots] += weights
        equations.pattern.forward(factors.lower, vectors)
        return vectors / np.sqrt(factors.pivots)[:, None, :]

    # Gates

    def _normal(self, gate: Gate, whole: Form) -> dict[Gate, Gate] | None:
        """A leaf with the marginal law of each row."""
        rows, size, equations = width(gate), self._block.size, self._block.equations
        form, offsets = _without_offsets(whole)
        is_bare = len(form) == 1 and form[0].coefficient is gates.UNIT
        # All moments at once serve every later readout, unless they are too many to remember.
        if is_bare and np.all(form[0].column == 1) and (rows > _MOST_JOINT or size < _LARGE):
            slots = np.broadcast_to(form[0].slots, rows)  # type: ignore[arg-type]
            places = np.concatenate([slots, size + slots])
            pick = self._pick(lambda *arrays: self._moments_at(places, arrays), 2 * rows)
        else:
            extra = _coefficients([form])
            spread = sum(m.slots.min() < equations.sparse_size for m in form)  # type: ignore[union-attr]
            if spread > 1 and rows * equations.sparse_size > _MOST_SOLVED_NUMBERS:
                return None
            if rows * len(form) * equations.dense_size > _MOST_LOADINGS:
                return None

            def moments(factors: Factors, arrays: Arrays) -> np.ndarray:
                scales = dict(zip(extra, arrays, strict=True))
                loadings, sparse = self._combination(form, rows, factors, scales)
                variances = dense_variances(loadings)
                if len(sparse) == 1:
                    own = equations.pattern.inverse_diagonal(factors.pivots, factors.lower)
                    variances += own[:, sparse[0][0]] * np.square(sparse[0][1])
                elif sparse:
                    noise = self._whitened(sparse, rows, len(loadings), factors)
                    variances += np.square(noise).sum(axis=2)
                return np.hstack([loadings[:, -1], np.sqrt(variances)])

            pick = self._pick(lambda *a: self._each_batch(moments, 2 * rows, a), 2 * rows, extra)
        mean = gates.make("add", pick(np.arange(rows)), *offsets)
        return {gate: fresh_leaf("normal", (mean, pick(rows + np.arange(rows))), gate.rows)}

    def _normals(self, parts: dict[Gate, Form]) -> dict[Gate, Gate]:
        """Each row as its mean plus a triangular combination of standard normal leaves."""
        split = {gate: _without_offsets(form) for gate, form in parts.items()}
        extra, count = _coefficients([form for form, _ in split.values()]), sum(map(width, parts))

        def moments(factors: Factors, arrays: Arrays) -> np.ndarray:
            scales, points = dict(zip(extra, arrays, strict=True)), len((arrays or factors)[0])
            means, noises = [], []
            for gate, (form, _) in split.items():
                loadings, sparse = self._combination(form, width(gate), factors, scales)
                loadings = np.broadcast_to(loadings, (points, *loadings.shape[1:]))
                own = self._whitened(sparse, width(gate), points, factors)
                means.append(loadings[:, -1])
                padding = np.zeros((points, width(gate), count))
                noises.append(np.concatenate([loadings[:, :-1].mT, own, padding], axis=2))
            triangle = np.asarray(np.linalg.qr(np.concatenate(noises, axis=1).mT, mode="r")).mT
            return np.hstack([*means, triangle.reshape(points, -1)])

        size = count * (count + 1)
        pick = self._pick(lambda *arrays: self._each_batch(moments, size, arrays), size, extra)
        noise = [fresh_leaf("normal", (gates.NOUGHT, gates.UNIT), 0) for _ in range(count)]
        scalars = []
        for row in range(count):
            loadings = (pick(np.array([count * (row + 1) + place])) for place in range(row + 1))
            terms = [gates.make("mul", *pair) for pair in zip(loadings, noise, strict=False)]
            scalars.append(gates.make("add", pick(np.array([row])), *terms))
        new = {}
        for gate, (_, offsets) in split.items():
            own, scalars = tuple(scalars[: width(gate)]), scalars[width(gate) :]
            stacked = entries(gates.intern("vector", own), np.arange(len(own)))
            new[gate] = gates.make("add", stacked, *offsets)
        return new

    @cached_property
    def _draw(self) -> Gate:
        """The vector of all the block's variables."""
        size = self._block.size

        def draw(factors: Factors, arrays: Arrays) -> np.ndarray:
            equations = self._block.equations
            sparse, dense = np.split(arrays[0], [equations.sparse_size], axis=1)
            values = equations.values(factors, dense)
            own = (sparse / np.sqrt(factors.pivots))[:, None, :]
            equations.pattern.backward(factors.lower, own)
            values[:, : equations.sparse_size] += own[:, 0]
            return values

        noise = fresh_leaf("normal", (gates.NOUGHT, gates.UNIT), size)
        inputs = [*self._inputs, noise]
        return computed(lambda *arrays: self._each_batch(draw, size, arrays), inputs, size)


def _without_offsets(form: Form) -> tuple[Form, list[Gate]]:
    """The monomials that hold a variable of the block, and the others as gates."""
    offsets = [
        gates.make("mul", gates.value(np.squeeze(numbers)), coefficient)
        for numbers, coefficient, slots in form
        if slots is None
    ]
    return [monomial for monomial in form if monomial.slots is not None], offsets


def _coefficients(forms: Sequence[Form]) -> list[Gate]:
    found = (monomial.coefficient for form in forms for monomial in form)
    return list(dict.fromkeys(gate for gate in found if gate is not gates.UNIT))
