"""A joint density over unconstrained coordinates, one for each variable that remains."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.walking import outermost_leaves
from provsql_py.errors import Declined
from provsql_py.lowering import chains, transforms
from provsql_py.lowering.joint import Joint, Prior, positions_of, reach, variables
from provsql_py.lowering.recurrences import unroll
from provsql_py.lowering.regrouping import (
    has_random_support,
    merge_equal_rows,
    regroup_factors,
    regroup_priors,
)
from provsql_py.lowering.tracing import Tracing
from provsql_py.lowering.transforms import Standardised, Transform
from provsql_py.model.variables import label, width
from provsql_py.samplers.target import Group, Target
from provsql_py.tape import Batched

# With this many observations of each, group-level variables are better left centred.
_ROWS_TO_CENTRE = 25
_FEWEST_IN_GROUP = 3


class _Names(Sequence[str]):
    """The coordinates' names, worked out only when a message needs one."""

    def __init__(self, joint: Joint) -> None:
        self._joint = joint

    def __len__(self) -> int:
        return len(self._joint.positions)

    def __getitem__(self, coordinate: Any) -> Any:
        index = self._joint.model.index
        ((owner, _, rows),) = index.locate(self._joint.positions[[coordinate]])
        leaf = index.leaves[owner]
        return name_of(label(leaf, int(rows[0]))) or f"an unnamed {leaf.data.name} variable"


class Coordinates:
    """`target` is the density; `values` and `points` go between it and the `leaves`.

    `centred` says whether variables with a random scale keep their own values as coordinates.
    None leaves that to the number of observations that each has.
    """

    def __init__(self, joint: Joint, centred: bool | None = None) -> None:
        self.joint = joint
        self.leaves = [joint.leaf(prior) for prior in joint.priors]
        size = joint.model.index.size
        self._places = np.zeros(size, np.int64)
        self._places[joint.positions] = np.arange(len(joint.positions))
        self._standardised = np.zeros(size, bool)
        self.tracing = Tracing(size)
        self.choices = False
        point = tape.parameters(tape.Graph(len(joint.positions)))
        self._groups: list[Group] = []
        steps = []
        for prior in self._parents_first(regroup_priors(joint.priors)):
            transform, own = self._choose(prior, centred), point[self._places[prior.positions]]
            self.tracing.assign(prior.positions, transform.forward(own))
            steps.append((transform, own))
        with np.errstate(all="ignore"):
            self.target = self._target(steps)
        self.target.groups = self._groups

    def _parents_first(self, priors: Sequence[Prior]) -> Iterator[Prior]:
        """Chains, and what depends on them, wait until all other variables have their values."""
        waiting = []
        for prior in priors:
            if self.tracing.has(reach([*prior.parameters, prior.low, prior.high])).all():
                yield prior
            else:
                waiting.append(prior)
        yield from waiting

    def _choose(self, prior: Prior, centred: bool | None) -> Transform:
        """The transform of a group of variables, centred or not where there is that choice."""
        places = self._places[prior.positions]
        if Standardised.suits(prior, self.tracing):
            stays = self._is_well_observed(prior) if centred is None else centred
            if len(places) >= _FEWEST_IN_GROUP:
                location, scale = self.tracing.values(prior.parameters[-2:])
                self._groups.append(Group(places, location, scale, not stays))
            chain = None
        elif len(places) > 1 and (chain := chains.find_chain(prior, self.tracing)):
            stays = chains.is_well_observed(prior, self.joint) if centred is None else centred
        else:
            return self._transform(prior)
        self.choices = True
        self._standardised[prior.positions] = not stays
        if chain and not stays:
            return chains.Chained(prior, self.tracing, chain)
        return self._transform(prior)

    def _transform(self, prior: Prior) -> Transform:
        return transforms.transform(
            prior,
            self.tracing,
            standardise=bool(self._standardised[prior.positions[0]]),
            fixed_range=not has_random_support(prior),
        )

    def _is_well_observed(self, prior: Prior) -> bool:
        counts = np.zeros(len(self._places))
        for factor in self.joint.factors:
            for gate in variables([factor.log]):
                weights = np.broadcast_to(factor.weight.number, factor.rows)
                np.add.at(counts, positions_of(gate), weights if gate.rows else weights.sum())
        return bool(np.median(counts[prior.positions]) >= _ROWS_TO_CENTRE)

    def _target(self, steps: list[tuple[Transform, Any]]) -> Target:
        joint, tracing = self.joint, self.tracing
        log_prior = sum(transform.log_density(own) for transform, own in steps)
        factors = map(merge_equal_rows, regroup_factors(unroll(joint.factors)))
        log_likelihood = sum(tracing.total(factor) for factor in factors)
        log_likelihood += sum(integral.trace(tracing) for integral in joint.integrals)
        density = log_prior + log_likelihood
        proper = all(map(laws.is_proper, self.leaves))
        for prior in joint.priors:
            if proper and prior.restricted:
                mass = transforms.log_mass(prior, tracing)
                log_prior, log_likelihood = log_prior - mass, log_likelihood + mass
        discrete = [
            self._places[prior.positions] for prior in joint.priors if prior.family.discrete
        ]
        target = Target(
            len(joint.positions),
            log_prior,
            log_likelihood,
            self._draw_prior if proper else None,
            np.concatenate(discrete).tolist() if discrete else (),
            _Names(joint),
            self._start([transform for transform, _ in steps]),
        )
        target.density = density
        return target

    def _start(self, steps: list[Transform]) -> np.ndarray:
        """Each literal prior's mean, where that is finite."""
        start = np.zeros(len(self.joint.positions))
        for transform in steps:
            prior = transform.prior
            family, parameters = prior.family, prior.parameters
            if (
                family.name == "flat"
                or prior.restricted
                or any(g.op != "value" for g in parameters)
            ):
                continue
            literals = [gate.number for gate in parameters]
            if family.location_scale:
                typical = literals[family.location_scale[0]]
            else:
                typical = (
                    family.quantile(0.5, *literals) if family.discrete else family.mean(*literals)
                )
            own = transform.inverse(np.asarray(typical), *transform.inputs)
            start[self._places[prior.positions]] = np.where(np.isfinite(own), own, 0.0)
        return start

    def sole_coordinate(self, gate: Gate) -> int:
        """The one coordinate on which a scalar gate depends. Declines if there is no such one."""
        found = outermost_leaves([gate])
        positions = self.joint.model.index.find(found[0].identity) if len(found) == 1 else None
        for prior in self.joint.priors:
            if positions is not None and len(positions) == 1 and positions[0] in prior.positions:
                is_bounded = has_random_support(prior) or len(reach([prior.low, prior.high]))
                if not (is_bounded or self._standardised[positions[0]]):
                    return int(self._places[positions[0]])
        raise Declined("the quantity is not a function of one coordinate")

    @cached_property
    def _values(self) -> Batched:
        return Batched([self.tracing.variables(self.joint.positions)])

    def values(self, points: np.ndarray) -> dict[Gate, np.ndarray]:
        """An array (count, rows) for each leaf."""
        cuts = np.cumsum([width(leaf) for leaf in self.leaves[:-1]], dtype=int)
        points = self.target.rounded(points)
        return dict(zip(self.leaves, np.split(self._values(points)[0], cuts, axis=1), strict=True))

    def points(self, values: Mapping[Gate, np.ndarray]) -> np.ndarray:
        """The inverse of `values`."""
        return self._in_order(
            len(values[self.leaves[0]]),
            lambda leaf, transform, _, inputs: transform.inverse(values[leaf], *inputs),
        )

    def _draw_prior(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._in_order(
            count,
            lambda leaf, transform, law, inputs: transform.draw(
                rng, (count, width(leaf)), law, inputs
            ),
        )

    @cached_property
    def _ancestry(self) -> list[tuple[Transform, list[Any], Batched]]:
        """For each leaf: its transform, its traced parameters, and a program for both."""
        steps = []
        for prior in self.joint.priors:
            transform, law = self._transform(prior), self.tracing.values(prior.parameters)
            needed = [
                entry
                for value, gate in zip(law, prior.parameters, strict=True)
                if gate.flags & gates.RANDOM
                for entry in (value if type(value) is list else [value])
            ]
            steps.append((transform, law, Batched([*needed, *transform.inputs])))
        return steps

    def _in_order(self, count: int, fill: Callable[..., np.ndarray]) -> np.ndarray:
        """Points whose coordinates `fill` gives a leaf at a time, parents first."""
        points = np.zeros((count, self.target.dimension), order="F")
        for leaf, (transform, traced, program) in zip(self.leaves, self._ancestry, strict=True):
            supply, law = iter(program(points)), []
            for value, gate in zip(traced, leaf.args, strict=True):
                if type(value) is list:
                    value = np.stack(np.broadcast_arrays(*[next(supply) for _ in value]), axis=-1)
                elif gate.flags & gates.RANDOM:
                    value = next(supply)
                law.append(value)
            with np.errstate(all="ignore"):
                own = fill(leaf, transform, law, list(supply))
            points[:, self._places[transform.prior.positions]] = own
        return points
