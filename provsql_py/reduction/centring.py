"""A chain written as x[t] = f(x[t−1]) + scale · z[t], turned into a chain of normal leaves.

In the noise z each state is a sum over all earlier steps. In the states, only neighbours meet.
"""

from collections.abc import Sequence

import numpy as np

from provsql_py.circuit import gates, identity, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.walking import is_random, rewrite, walk
from provsql_py.model.factors import Factor, Usage
from provsql_py.model.parts import Model
from provsql_py.model.substitution import Substitution

_FEWEST_STEPS = 8


class Centring:
    """`model` is the same model over the states."""

    def __init__(self, model: Model, steps: dict[Gate, tuple[int, int | None]]) -> None:
        self._states: dict[Gate, Gate] = {}
        noises = []

        def change(old: Gate, new: Gate) -> Gate:
            if old not in steps:
                return new
            place, inner = steps[old]
            rest = make("add", *new.args[:place], *new.args[place + 1 :])
            noise, written, scale = new.args[place], old.args[place], gates.UNIT
            if inner is not None:
                noise, written, scale = (
                    noise.args[inner],
                    written.args[inner],
                    noise.args[1 - inner],
                )
            mean, spread = noise.args
            size = scale if laws.is_nonnegative(scale) else make("abs", scale)
            parameters = (
                rest if mean is gates.NOUGHT else make("add", rest, make("mul", scale, mean)),
                size
                if spread is gates.UNIT
                else spread
                if inner is None
                else make("mul", size, spread),
            )
            ids = identity.derive(noise.identity, "#state~{}".format)
            state = self._states[old] = gates.leaf(noise.data, parameters, ids)
            noises.append((written, make("div", make("sub", state, rest), scale)))
            return state

        logs = rewrite([term.log for term in model.terms], change, is_random)
        self.model = Model([t._replace(log=log) for t, log in zip(model.terms, logs, strict=True)])
        self._states.update({state: state for state in self._states.values()})
        self._noises = Substitution(noises)

    def recover(self, roots: Sequence[Gate], *, jointly: bool) -> list[Gate]:
        """A step becomes its state, and any other use of the noise a difference of states."""
        states, has_noise = self._states, False
        new: dict[Gate, Gate] = {}
        for gate in walk(roots, is_random, lambda gate: () if gate in states else gate.args):
            new[gate] = states.get(gate) or gates.rebuild(gate, [new.get(a, a) for a in gate.args])
            if gate.op == "rv" and gate not in states:
                has_noise = has_noise or self._noises.index.find(gate.identity) is not None
        roots = [new.get(root, root) for root in roots]
        return self._noises.apply(roots) if has_noise else roots


def _noise_in(gate: Gate, usage: Usage) -> tuple[int, int | None] | None:
    """The argument of a sum that is a fresh normal leaf, and the leaf's place if it is scaled."""

    def is_noise(leaf: Gate) -> bool:
        return leaf.op == "rv" and leaf.data.name == "normal" and usage.is_private(leaf, gate.rows)

    for place in reversed(range(len(gate.args))):
        arg = gate.args[place]
        if is_noise(arg):
            return place, None
        if arg.op == "mul" and len(arg.args) == 2 and usage.is_private(arg, gate.rows):
            for inner, scale in zip((1, 0), arg.args, strict=True):
                never_zero = np.all(scale.number) if scale.op == "value" else scale.continuous
                if never_zero and is_noise(arg.args[inner]):
                    return place, inner
    return None


def centre(model: Model) -> Centring | None:
    """None for a model without such a chain."""
    if sum(leaf.data.name == "normal" for leaf in model.latents) < _FEWEST_STEPS:
        return None
    logs = [term.log for term in model.terms]
    sums = [gate for gate in walk(logs, is_random) if gate.op == "add"]
    if len(sums) < _FEWEST_STEPS or len(logs) < _FEWEST_STEPS:
        return None
    usage = Usage([Factor(log) for log in logs])
    steps = {g: found for g in sums if usage.uses[g] > 1 and (found := _noise_in(g, usage))}
    return Centring(model, steps) if len(steps) >= _FEWEST_STEPS else None
