"""A posterior's draws or nodes, and the values or conditional laws of gates at them."""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import NUMBER
from provsql_py.circuit.walking import rewrite, walk
from provsql_py.errors import Declined
from provsql_py.families import Family
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import SIMULATION, Question
from provsql_py.inference.solution import Draws, Solution
from provsql_py.model.simulation import Simulation
from provsql_py.model.variables import Index, sharing_pairs, width
from provsql_py.readouts.sampled import weights_of
from provsql_py.reduction.replacing import fresh_leaf

# Of a mean, the share that the outermost nodes may carry. And what it may show at the lattice's
# highest frequency, whose square is about its error.
_OUTSKIRTS, _RESOLVED = 1e-5, 1e-3
_DROPPED = 1e-15
MOST_NUMBERS = 16_000_000


class Points:
    """Draws, nodes, or the one point of a closed form. `size` counts the bytes that are kept.

    The first row of `rules` has the weights. For nodes, each other row gives a number that must be
    smaller than the mean for that to be trusted. For draws, the second has the weights' squares.
    """

    def __init__(
        self,
        posterior: Posterior,
        solution: Solution | None,
        draws: Draws,
        *,
        is_whole: bool = True,
    ) -> None:
        """Gates are as the user wrote them, or, unless `is_whole`, come from the solution's model."""
        self._is_whole = is_whole
        self.posterior, self.solution, self.are_nodes = posterior, solution, draws.quadrature
        self.are_draws = bool(solution and solution.drawn) and not draws.quadrature
        self.rules = (weights := weights_of(draws.log_weights, draws.size))[None]
        if draws.quadrature:
            lattice, kept = solution.lattice, weights > _DROPPED  # type: ignore[union-attr]
            outskirts = (lattice.log_shares <= -lattice.depth) / _OUTSKIRTS
            signs = (1 - 2 * (lattice.indices.T % 2)) / _RESOLVED
            self.rules = (np.vstack([np.ones(draws.size), outskirts, signs]) * weights)[:, kept]
            self.rules = np.ascontiguousarray(self.rules)
            draws = Draws(int(kept.sum()), {leaf: own[kept] for leaf, own in draws.values.items()})
        elif self.are_draws:
            self.rules = np.array([weights, weights**2])
        self.weights, self._draws, self.size = self.rules[0], draws, 0
        self.share, self.weighted = float(weights @ weights), bool(np.ptp(weights))
        self._generator = posterior.request.rng(SIMULATION)
        self._start = self._generator.bit_generator.state
        self._noise: tuple[object, np.ndarray, np.ndarray] = None, weights, weights

    def generator(self) -> np.random.Generator:
        """At the start of the stream from which a question draws its own leaves."""
        self._generator.bit_generator.state = self._start
        return self._generator

    def noise(
        self, family: Family, shapes: Sequence[np.ndarray], after_a_normal: bool
    ) -> tuple[np.ndarray, ...]:
        """Standard draws from that stream: normal ones if asked for, and then those of a family."""
        if (key := (family, *shapes, after_a_normal)) != self._noise[0]:
            generator, count = self.generator(), len(self.weights)
            first = generator.standard_normal(count * after_a_normal)
            self._noise = key, first, family.sample(generator, (count,), *shapes, 0.0, 1.0)
        return self._noise[1:]

    def values(self, gate: Gate) -> np.ndarray:
        """An array (rows, points). Declines unless the points determine the gate."""
        if gate in self._draws.values:
            return self._draws.values[gate].T
        return self._run(self._rewritten([gate], jointly=False))[0]

    def law(self, gate: Gate) -> tuple[Family, list[np.ndarray]]:
        """For a variable that was integrated out: its family, and parameters (rows, points)."""
        (leaf,) = self._rewritten([gate], jointly=False)
        if self._noises([leaf]) != [leaf] or any(arg.kind != NUMBER for arg in leaf.args):
            raise Declined("the factor is not one variable given the points")
        shape = width(gate), self._draws.size
        return leaf.data, [np.broadcast_to(values, shape) for values in self._run(leaf.args)]

    def joint_normal(self, factors: Sequence[Gate]) -> tuple[np.ndarray, np.ndarray]:
        """Means (factors, points), and loadings (factors, noises × points) on independent noises."""
        roots = self._rewritten(factors, jointly=True)
        found = np.stack(self._probed(roots, jointly=True))[:, :, :, 0]
        means, loadings = found[:, 0].copy(), found[:, 1:] - found[:, :1]
        if loadings.shape[1] > len(factors):
            loadings = np.asarray(np.linalg.qr(loadings.T, mode="r")).T
        self.size += means.nbytes + loadings.nbytes
        return means, loadings.reshape(len(factors), -1)

    def marginal_normal(self, gate: Gate) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances (rows, points)."""
        (root,) = self._rewritten([gate], jointly=False)
        if self._noises([root]) == [root] and root.data.name == "normal":
            means, deviations = np.broadcast_arrays(*self._run(root.args))
            variances = np.square(deviations)
        else:
            (found,) = self._probed([root], jointly=False)
            means, variances = found[0].T, np.square(found[1:] - found[0]).sum(axis=0).T
        shape = width(gate), self._draws.size
        return np.broadcast_to(means, shape), np.broadcast_to(variances, shape)

    def _rewritten(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        if self.solution and not self._is_whole:
            return self.solution.marginals(roots)
        question = Question(roots, self.posterior, jointly)
        if any(solution is not self.solution for solution in question.sampled):
            raise Declined("a factor belongs to another part of the posterior")
        return question.gates

    def _noises(self, roots: Sequence[Gate]) -> list[Gate]:
        """The leaves that the points do not give, if those are independent of each other's rows."""
        given = Index(list(self._draws.values))

        def is_noise(gate: Gate) -> bool:
            return gate.op == "rv" and given.find(gate.identity) is None

        order = walk(roots, children=lambda g: g.args if g.op != "rv" or is_noise(g) else ())
        if sharing_pairs(noises := list(filter(is_noise, order))):
            raise Declined("a variable stands in two leaves")
        return noises

    def _run(self, roots: Sequence[Gate]) -> list[np.ndarray]:
        simulation, count = Simulation(roots, list(self._draws.values)), self._draws.size
        if simulation.drawn or count * sum(map(width, roots)) > MOST_NUMBERS:
            raise Declined("the points do not determine a factor, or it has too many values")
        found = [array.T.copy() for array in simulation.run(count, values=self._draws.values)]
        self.size += sum(array.nbytes for array in found)
        return found

    def _probed(self, roots: Sequence[Gate], *, jointly: bool) -> list[np.ndarray]:
        """Arrays (probes, points, rows) of roots that are affine in normal leaves.

        The first probe has the leaves at their means. Each other moves one by its deviation: one
        variable if `jointly`, and else all rows of one leaf.
        """
        noises, count = self._noises(roots), self._draws.size
        _require_affine(roots, noises, jointly)
        standard = gates.NOUGHT, gates.UNIT
        units = {leaf: fresh_leaf("normal", standard, leaf.rows * jointly) for leaf in noises}
        ends = np.cumsum([0, *map(width, units.values())])
        if count * (ends[-1] + 1) * (ends[-1] + sum(map(width, roots))) > MOST_NUMBERS:
            raise Declined("the factors depend on too many variables")

        def standardised(old: Gate, new: Gate) -> Gate:
            if old not in units:
                return new
            return make("add", new.args[0], make("mul", new.args[1], units[old]))

        probe, found = (
            Simulation(rewrite(roots, standardised), [*self._draws.values, *units.values()]),
            [],
        )
        if probe.drawn:
            raise Declined("the points give only some rows of a leaf")
        for steps in np.eye(ends[-1] + 1, ends[-1], -1):
            pairs = zip(units.values(), np.split(steps, ends[1:]), strict=False)
            values = {leaf: np.broadcast_to(step, (count, len(step))) for leaf, step in pairs}
            found.append(probe.run(count, values=values | self._draws.values))
        return [np.stack(own) for own in zip(*found, strict=True)]


def _require_affine(roots: Sequence[Gate], noises: Sequence[Gate], jointly: bool) -> None:
    """`computed` is a Gaussian block's joint draw, if normal leaves are its only noise."""
    noisy = set(noises)
    for gate in walk(roots):
        places = [place for place, arg in enumerate(gate.args) if arg in noisy]
        if gate in noisy:
            fits = gate.data.name == "normal" and places in ([], [0])
        elif places:
            noisy.add(gate)
            fits = (
                gate.op in ("add", "sub", "neg")
                or (gate.op in ("vector", "computed") and jointly)
                or (gate.op in ("div", "element") and places == [0])
                or (gate.op == "mul" and len(places) == 1)
            )
        else:
            fits = gate.op != "plate"
        if not fits:
            raise Declined("a factor is not normal given the points")
