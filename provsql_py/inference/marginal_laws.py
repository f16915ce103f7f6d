"""Moments and quantiles of variables that were integrated out, or that a lattice holds.

Given the drawn variables, an integrated one has a law in closed form. Its posterior is the mixture
of those laws over the nodes or draws, which needs no further simulation.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import Ids, split
from provsql_py.circuit.laws import entries_of
from provsql_py.circuit.walking import above_leaves, is_random, outermost_leaves, take
from provsql_py.errors import Declined
from provsql_py.inference.mixture_quantiles import mixture_quantiles
from provsql_py.inference.quadrature.nodes import Nodes
from provsql_py.inference.solution import Array, Draws
from provsql_py.lowering.joint import entries
from provsql_py.lowering.lowered import Recovering
from provsql_py.lowering.regrouping import equal_rows
from provsql_py.model.simulation import Simulation
from provsql_py.model.variables import width

_MOST_NUMBERS, _BLOCK_NUMBERS = 40_000_000, 500_000
_ROW_WORK, _COSTLY_WORK = 100, 300_000_000
_FEWEST_STACKED = 3


class Description(NamedTuple):
    """An entry for each row. A moment is NaN where the tails leave it unsettled."""

    mean: Array
    deviation: Array
    quantiles: Array  # (levels, rows)
    error: Array  # of the mean, from sampling

    def take(self, rows: Any) -> "Description":
        return Description(*(column[..., rows] for column in self))


def describe(
    solution: Recovering, roots: Sequence[Gate], levels: Sequence[float] | Array
) -> list[Description | None]:
    """Each root's marginal laws, or None for one that has to be simulated."""
    roots = solution.reduced.centred(roots)
    stacks, levels = _stacks(solution, roots), np.asarray(levels)
    stacked = {leaf for members in stacks.values() for leaf in members}
    wanted = [*stacks, *(root for root in dict.fromkeys(roots) if root not in stacked)]
    with np.errstate(all="ignore"):
        found = dict(zip(wanted, _describe(solution, wanted, levels), strict=True))
        for stack, members in stacks.items():
            whole = found[stack]
            rows = (
                (whole.take([row]) for row in range(len(members)))
                if whole
                else _describe(solution, members, levels)
            )
            found.update(zip(members, rows, strict=True))
    return [found.get(root) for root in roots]


def _stacks(solution: Recovering, roots: Sequence[Gate]) -> dict[Gate, list[Gate]]:
    """Scalar variables that one step integrated out, as the rows of a leaf that only names them."""
    if len(roots) < _FEWEST_STACKED:
        return {}
    joint = solution.reduced.joint
    gone = set(joint.model.latents).difference(solution.drawn)
    kinds: dict[bool, list[Gate]] = {}
    for root in dict.fromkeys(roots):
        if root in gone and not root.rows:
            kinds.setdefault(root.data.discrete, []).append(root)
    stacks = {}
    for members in kinds.values():
        if len(members) >= _FEWEST_STACKED:
            patterns, numbers = zip(*(split(leaf.identity) for leaf in members), strict=True)
            different, codes = np.unique(patterns, return_inverse=True)
            ids = Ids.of(different.tolist(), np.array(numbers), codes)
            stacks[gates.intern("rv", (), members[0].data, ids)] = members
    return stacks


def _describe(solution: Recovering, roots: list[Gate], levels: Array) -> list[Description | None]:
    points = solution.points() if solution.drawn else Draws(1, {})
    laws = solution.marginals(roots)
    long = {law for law in laws if law.rows * points.size > _BLOCK_NUMBERS and _goes_by_row(law)}
    found = {law: _in_blocks(solution, points, law, levels) for law in long}
    work = sum(getattr(integral, "work", 0) for integral in solution.reduced.joint.integrals)
    for law in set(laws) - long:
        is_normal = law.op == "rv" and law.data.name == "normal"
        if is_normal and (_ROW_WORK * law.rows + work) * points.size > _COSTLY_WORK:
            with suppress(Declined):
                found[law] = _interpolated(solution, points, law, levels)
    others = [law for law in laws if law not in found]
    found.update(zip(others, _describe_laws(solution, points, others, levels), strict=True))
    return [found[law] for law in laws]


def _goes_by_row(law: Gate) -> bool:
    """Whether a leaf's parameters differ between its rows only in their literals."""
    if law.op != "rv":
        return False
    below = above_leaves(law.args)
    return not any(gate.op == "computed" or (gate.op == "rv" and gate.rows) for gate in below)


def _in_blocks(solution: Recovering, points: Draws, law: Gate, levels: Array) -> Description | None:
    """A few rows at a time, and equal rows once: groups with the same counts have the same law."""
    everything = np.arange(law.rows)
    firsts, classes = equal_rows(law.args, law.rows, np.inf) or (everything, everything)
    blocks = []
    for rows in np.array_split(
        firsts, min(len(firsts), 1 + len(firsts) * points.size // _BLOCK_NUMBERS)
    ):
        (block,) = _describe_laws(solution, points, take([law], rows), levels)
        if block is None:
            return None
        blocks.append(block)
    return Description(*map(np.hstack, zip(*blocks, strict=True))).take(classes)


def _interpolated(solution: Recovering, points: Draws, law: Gate, levels: Array) -> Description:
    from provsql_py.reduction import interpolation

    if not _needs(solution, law):
        raise Declined("the law depends on more than the drawn variables")
    blocks = []
    for piece in interpolation.pieces(law, points):
        (block,) = _describe_laws(solution, points, [piece], levels)
        if block is None:
            raise Declined("some rows have to be simulated")
        blocks.append(block)
    return Description(*map(np.hstack, zip(*blocks, strict=True)))


def _describe_laws(
    solution: Recovering, points: Draws, laws: list[Gate], levels: Array
) -> list[Description | None]:
    needs = [_needs(solution, law) for law in laws]
    inputs = list(dict.fromkeys(gate for need in needs for gate in need or () if is_random(gate)))
    if points.size * sum(map(width, inputs)) > _MOST_NUMBERS:
        return [None] * len(laws)
    known = dict(points.values)
    if missing := [gate for gate in inputs if gate not in known]:
        simulation = Simulation(missing, solution.drawn)
        known.update(zip(missing, simulation.run(points.size, None, points.values), strict=True))
    weights = (
        np.ones(points.size)
        if points.log_weights is None
        else np.exp(points.log_weights - points.log_weights.max())
    )
    weights /= weights.sum()
    mixtures = {
        place: _Mixture(law, need, known, weights)
        for place, (law, need) in enumerate(zip(laws, needs, strict=True))
        if need is not None
    }
    if isinstance(solution, Nodes) and mixtures:
        settled = solution.integrates(np.hstack([m.integrands() for m in mixtures.values()]))
        for mixture in mixtures.values():
            own, settled = np.split(settled, [2 * len(mixture.mean)])
            mixture.settled = own.reshape(2, -1)
    found: list[Description | None] = [None] * len(laws)
    for place, mixture in mixtures.items():
        try:
            found[place] = mixture.describe(solution, levels)
        except Declined:
            continue
    return found


def _needs(solution: Recovering, law: Gate) -> list[Gate] | None:
    """The gates to evaluate at each point: the parameters of a leaf, or a drawn quantity itself."""
    drawn = set(solution.drawn)
    joint = solution.reduced.joint

    def is_known(roots: Sequence[Gate]) -> bool:
        return all(joint.remains(leaf) for leaf in outermost_leaves(roots) if leaf not in drawn)

    if is_known([law]):
        return [law] if isinstance(solution, Nodes) and is_random(law) else None
    if law.op != "rv" or not is_known(law.args):
        return None
    if law.data.name == "categorical" and not law.args[1].rows:
        if (chances := law.args[0]).op == "computed":
            return [entries(chances, np.arange(chances.data.size))]
        needs = [*law.args[0].args] if law.args[0].op == "vector" else []
        return needs if all(map(_is_plain, needs)) else None
    return list(law.args) if not law.data.discrete and all(map(_is_plain, law.args)) else None


def _is_plain(gate: Gate) -> bool:
    return gate.op == "value" or (bool(is_random(gate)) and gate.kind == "random_variable")


class _Mixture:
    """One root's conditional means and variances, (points, rows)."""

    def __init__(
        self, law: Gate, needs: list[Gate], known: dict[Gate, Array], weights: Array
    ) -> None:
        self.law, self.weights = law, weights
        shape = len(weights), width(law)
        arrays = [known[gate] if is_random(gate) else gate.number for gate in needs]
        is_table = needs != [law] and law.args[0].op == "computed"
        self.values = [] if is_table else [np.broadcast_to(array, shape) for array in arrays]
        self.is_drawn = needs == [law]
        if self.is_drawn:
            self.means, self.variances = self.values[0], np.zeros((1, 1))
        elif law.data.discrete:
            self.outcomes = entries_of(law.args[1])
            if self.values:
                self.chances = np.stack(self.values, -1)
            else:
                table = arrays[0] if is_table else entries_of(law.args[0])
                self.chances = np.atleast_2d(table)[:, None]
            self.means = self.chances @ self.outcomes
            gaps = np.square(self.outcomes - self.means[..., None])
            self.variances = (self.chances * gaps).sum(axis=-1)
        else:
            self.means = law.data.mean(*self.values)
            self.variances = law.data.variance(*self.values)
        self.mean = weights @ self.means
        self.squares = np.square(self.means - self.mean)
        self.between = weights @ self.squares
        self.within = weights @ np.broadcast_to(self.variances, self.means.shape)
        self.deviation = np.sqrt(self.between + self.within)
        self.settled = np.ones((2, shape[1]), bool)

    def integrands(self) -> Array:
        """What the two moments are means of, on a scale at which neither is near zero."""
        gaps = self.means - self.mean
        scale = self.weights @ (np.abs(gaps) + np.sqrt(self.variances))
        return np.hstack([gaps + scale, self.squares + self.variances])

    def describe(self, solution: Recovering, levels: Array) -> Description:
        if not self.settled.all() and not (self.is_drawn and self._is_smooth()):
            raise Declined("the nodes do not resolve the quantity")
        quantiles = (
            self._quantiles(solution, levels) if len(levels) else np.empty((0, len(self.mean)))
        )
        ess = solution.report.ess
        return Description(
            np.where(self.settled[0], self.mean, np.nan),
            np.where(self.settled.all(axis=0), self.deviation, np.nan),
            quantiles,
            np.sqrt(self.between / ess) if ess else np.zeros(len(self.mean)),
        )

    def _is_smooth(self) -> bool:
        """For a smooth function of one coordinate, only its tails can be at fault."""
        steps = ("mixture", "abs", "greatest", "least", "element")
        found = above_leaves([self.law])
        return not any(gate.op in steps for gate in found) and sum(g.op == "rv" for g in found) == 1

    def _quantiles(self, solution: Recovering, levels: Array) -> Array:
        law = self.law
        if self.is_drawn:
            assert isinstance(solution, Nodes)
            rows = [take([law], row)[0] for row in range(width(law))]
            return np.column_stack([solution.quantiles(row, levels) for row in rows])
        if law.data.discrete:
            order = np.argsort(self.outcomes)
            reached = np.tensordot(self.weights, self.chances, 1)[:, order].cumsum(axis=1)
            places = (reached < levels[:, None, None] * (1 - 1e-12)).sum(axis=2)
            return self.outcomes[order][np.minimum(places, len(order) - 1)]
        if len(self.weights) == 1:
            return law.data.quantile(levels[:, None], *self.values)
        if not (np.minimum(levels, 1 - levels).min() > 1e-4 and np.isfinite(self.deviation).all()):
            raise Declined("the level lies beyond the points")
        kept: Any = slice(None)
        if isinstance(solution, Nodes):
            kept = solution.thinned(float(np.max(self.between / self.within)))
        parameters = [value[kept] for value in self.values]
        weights = self.weights[kept] / self.weights[kept].sum()
        return mixture_quantiles(law.data, parameters, weights, self.mean, self.deviation, levels)
