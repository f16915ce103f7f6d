"""A question: some gates, rewritten so that they have their posterior law."""

import gc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from provsql_py import runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import footprint, leaves
from provsql_py.inference import conjugate, routes
from provsql_py.inference.posterior import Part, Posterior, carriers_of
from provsql_py.inference.solution import Array, Draws, Request, Solution
from provsql_py.model.conditioning import lift_conditions, strip_names
from provsql_py.model.simulation import NEGLIGIBLE, Simulation, domain_error
from provsql_py.runtime import Settings

CACHE_BYTES = 256 * 2**20
_LEAST_BYTES = CACHE_BYTES // 128
_CHEAP_BYTES = 2**17
SIMULATION = 1  # the purpose of the generator that runs a question's own leaves

_posteriors: LRUCache[tuple[Gate, Settings, object], tuple[Posterior, int]] = LRUCache(
    CACHE_BYTES, getsizeof=lambda entry: entry[1]
)
# Small closed forms, of which a GROUP BY makes thousands, must not push out what was costly.
_cheap: dict[tuple[Gate, Settings, object], Posterior] = {}
_uncollected_bytes = 0


def posterior_of(evidence: Gate, settings: Settings) -> Posterior:
    """The one posterior that all readouts of an evidence share.

    The key is the evidence itself, so the cache tells nothing to a caller who does not hold it.
    """
    key = evidence, settings, runtime.host.statement() if settings.monte_carlo_seed == -1 else None
    if key in _cheap:
        return _cheap[key]
    if key in _posteriors:
        return _posteriors[key][0]
    if evidence.flags & gates.FITTED:
        from provsql_py.fits.resuming import resume

        posterior = resume(evidence, Request(settings))
    else:
        posterior = Posterior(evidence, Request(settings))
    unsolved = [part.model.index.size for part in posterior.parts if not part.solved]
    data_bytes = 2 * footprint(evidence)
    size = data_bytes + 8 * settings.rv_mc_samples * sum(unsolved)
    if unsolved:
        _collect_cycles(data_bytes + 128 * sum(unsolved))
    if unsolved or size > _CHEAP_BYTES:
        _posteriors[key] = posterior, min(max(size, _LEAST_BYTES), CACHE_BYTES * 3 // 4)
    else:
        if len(_cheap) >= 16:
            _cheap.clear()
        _cheap[key] = posterior
    return posterior


def _collect_cycles(size: int) -> None:
    """Dropped models are cycles of a few large arrays, and Python's collector counts only objects."""
    global _uncollected_bytes
    if _uncollected_bytes > CACHE_BYTES // 2:
        _uncollected_bytes = 0
        gc.collect()
    _uncollected_bytes += size


class Simulated(NamedTuple):
    """An array of shape (draws, rows) for each gate of a question. See `Draws` for the rest."""

    values: list[Array]
    log_weights: Array | None
    chains: int


class Question:
    """`gates` have the joint posterior law of the targets.

    Their leaves follow their own laws, except the `drawn` variables of the `sampled` solutions.
    When there are none of those, this is a question about a circuit with no evidence at all.
    Unless asked `jointly`, only each row of each gate, by itself, need have its law.
    """

    condition = gates.ONE  # an event over the same leaves that is yet to be conditioned on

    def __init__(self, targets: Sequence[Gate], posterior: Posterior, jointly: bool = True) -> None:
        self.targets = targets
        self.posterior = posterior
        self.settings = posterior.request.settings
        self.gates = list(targets)
        self.parts: list[Part] = []
        self.sampled: list[Solution] = []
        self.unconnected = False
        if posterior.evidence is gates.ONE and len(targets) == 1 and _is_root(targets[0]):
            return
        carriers = carriers_of(targets)
        posterior.check_laws(carriers)
        likelihood = posterior.likelihood
        plain = strip_names(targets)
        self.gates = likelihood.recoveries.apply(likelihood.pins.apply(plain))
        untouched = self.gates == plain
        self.parts = posterior.parts_of(
            carriers if self.gates == list(targets) else leaves(self.gates)
        )
        for part in self.parts:
            solution = part.solution.for_roots(self.gates)
            self.gates = (solution.rewrite if jointly else solution.marginals)(self.gates)
            if solution.drawn:
                self.sampled.append(solution)
        observed = posterior.evidence.flags & gates.OBSERVED
        self.unconnected = bool(observed and carriers and untouched and not self.parts)

    @property
    def drawn(self) -> list[Gate]:
        """The leaves whose values come from the sampled solutions."""
        return [leaf for solution in self.sampled for leaf in solution.drawn]

    def simulate(
        self,
        reason: str,
        roots: Sequence[Gate] | None = None,
        count: int | None = None,
        rng: "np.random.Generator | None" = None,
    ) -> Simulated:
        """Draws of `gates`, or of other `roots` built on them. `reason` is why nothing exact did.

        With no `count`, these are the posterior's own draws, so that summaries agree with each
        other. With one, exactly that many equally weighted draws, whatever the settings forbid.
        """
        request = self.posterior.request
        rng = rng or request.rng(SIMULATION)
        simulation = Simulation(self.gates if roots is None else roots, self.drawn)
        if count is not None:
            values, valid = self._run(simulation, self._fresh(count, rng), rng)
            while not valid.all():
                again = self._run(simulation, self._fresh(max(count, 10_000), rng), rng)
                kept = np.concatenate(
                    [np.flatnonzero(valid), len(valid) + np.flatnonzero(again[1])]
                )
                values = [
                    np.concatenate(pair)[kept[:count]]
                    for pair in zip(values, again[0], strict=True)
                ]
                valid = np.ones(count, bool)
            return Simulated(values, None, 0)
        draws = self.points(reason, rng)
        values, valid = self._run(simulation, draws, rng)
        if valid.all():
            return Simulated(values, draws.log_weights, draws.chains)
        log_weights = None if draws.log_weights is None else draws.log_weights[valid]
        return Simulated([array[valid] for array in values], log_weights, 0)

    def points(self, reason: str, rng: "np.random.Generator | None" = None) -> Draws:
        """The draws of the `drawn` variables that summaries rest on, where sampling is allowed."""
        request = self.posterior.request
        if not self.settings.rv_mc_samples or self.settings.inference_method == "exact":
            raise routes.sampling_forbidden(request, reason)
        if len(self.sampled) == 1 and not (draws := self.sampled[0].points()).quadrature:
            return draws
        return self._fresh(self.settings.rv_mc_samples, rng or request.rng(SIMULATION))

    def _fresh(self, count: int, rng: "np.random.Generator") -> Draws:
        parts = [solution.draw(count, rng).values for solution in self.sampled]
        return Draws(count, {leaf: values for part in parts for leaf, values in part.items()})

    @staticmethod
    def _run(
        simulation: Simulation, draws: Draws, rng: "np.random.Generator"
    ) -> tuple[list[Array], np.ndarray]:
        """The values, and which draws stayed inside every domain. Too many outside is an error."""
        values = simulation.run(draws.size, rng, draws.values)
        valid = ~np.any([np.isnan(array).any(axis=1) for array in values], axis=0)
        if not valid.all():
            logs = np.zeros(draws.size) if draws.log_weights is None else draws.log_weights
            weights = np.exp(logs - logs.max())
            tolerated = NEGLIGIBLE if simulation.fault and simulation.fault.op == "rv" else 0.0
            if weights[~valid].sum() > tolerated * max(weights.sum(), 1 / NEGLIGIBLE):
                raise domain_error(simulation.fault)
        return values, valid


def _is_root(gate: Gate) -> bool:
    return gate.op == "rv" and not any(arg.flags for arg in gate.args)


def gather_evidence(targets: Sequence[Gate], evidence: Gate | None) -> tuple[list[Gate], Gate]:
    """Like `lift_evidence`, with uncertain rows bound to their probabilities of this moment."""
    *targets, evidence = bind_rows(*targets, evidence or gates.ONE)
    return lift_evidence(targets, evidence)


def bind_rows(*roots: Gate) -> Sequence[Gate]:
    """The roots with a variable in place of each uncertain row."""
    if not any(root.flags & gates.INPUT for root in roots):
        return roots
    from provsql_py.lineage.binding import bind

    return bind(roots)


def lift_evidence(targets: Sequence[Gate], evidence: Gate | None) -> tuple[list[Gate], Gate]:
    """The targets without conditions, and all that they and the evidence are conditioned on."""
    targets, carried = lift_conditions(targets)
    if evidence is None:
        return targets, carried
    (evidence,), earlier = lift_conditions([evidence])
    if carried is gates.ONE and earlier is gates.ONE:
        return targets, evidence
    return targets, gates.make("times", earlier, carried, evidence)


def ask(targets: Sequence[Gate], evidence: Gate | None, settings: Settings) -> Question:
    """The question of some targets given an evidence, and given whatever they carry."""
    flags = evidence.flags if evidence else 0
    for target in targets:
        flags |= target.flags
    if flags & gates.INPUT:
        from provsql_py.lineage.binding import summarise

        targets, evidence = summarise(targets, evidence or gates.ONE, settings)
    if evidence is None or flags & (gates.INPUT | gates.CONDITIONED):
        targets, evidence = lift_evidence(targets, evidence)
    if (
        len(targets) == 1
        and settings.allows_exact
        and (updated := conjugate.shortcut(targets[0], evidence))
    ):
        targets, evidence = [updated], gates.ONE
    question = Question(targets, posterior_of(evidence, settings))
    if question.unconnected:
        runtime.warn(
            "no observation in the evidence is connected to the target, so the answer is the prior",
            "A constructor makes a new variable at each call. Make the prior once, in a CTE, "
            "or name it: normal(0, 10, 'mu').",
        )
    return question
