"""Sampling with the user's proposal, over the variables' own values with none integrated out."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from provsql_py import tape
from provsql_py.circuit import gates, identity, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import leaves, take
from provsql_py.errors import Declined
from provsql_py.inference import sampling
from provsql_py.inference.possibility import outside_support
from provsql_py.inference.solution import Draws, Request, Sampled
from provsql_py.lowering.joint import Factor
from provsql_py.lowering.regrouping import merge_equal_rows
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation
from provsql_py.model.variables import label, width
from provsql_py.samplers.proposals import FamilyLaw, Proposal
from provsql_py.samplers.target import Site, Target

# Each site is visited in turn, at the price of a whole evaluation of the model.
MOST_SITES = 1000


def solve(
    model: Model, request: Request, proposal: Proposal, sampler: sampling.GuidedSampler
) -> Sampled:
    if error := outside_support(model):
        raise error
    if model.index.size > MOST_SITES:
        raise Declined(f"a proposal can guide {MOST_SITES:,} variables, not {model.index.size:,}")
    options = request.options if isinstance(request.options, Mapping) else {}
    target, goal = _plain_target(model, options), sampling.goal_of(request)
    sample = sampling.tolerating(request, lambda: sampler(target, request.rng(), goal, proposal))
    if not proposal.verified:
        sample = sample._replace(evidence_status="unverified")
    values = _values(model, sample.points)
    draws = Draws(len(sample.points), values, sample.log_weights, sample.chains)
    return Sampled(sampling.report_of(model, sample), draws)


def _values(model: Model, points: np.ndarray) -> dict[Gate, np.ndarray]:
    return dict(zip(model.latents, np.split(points, model.index.starts[1:-1], axis=1), strict=True))


def _merged(term: Term) -> Term:
    """With equal rows as one, where rows differ only in their literals."""
    if any(leaf.rows for leaf in leaves([term.log])):
        return term
    log, weight, rows = merge_equal_rows(Factor(term.log, term.weight, term.rows))
    return term._replace(log=log, weight=weight, rows=rows)


def _plain_target(model: Model, options: Mapping[str, Any]) -> Target:
    densities = [laws.log_density(leaf.data, leaf, leaf.args) for leaf in model.latents]
    likelihood = gates.make("add", *(_merged(term).total() for term in model.terms))
    simulation = Simulation([*densities, likelihood], model.latents)

    def log_parts(points: np.ndarray) -> np.ndarray:
        *priors, likelihood = simulation.run(len(points), values=_values(model, points))
        return np.column_stack([sum(prior.sum(axis=1) for prior in priors), likelihood])

    sites = []
    for leaf in model.latents:
        for row in range(width(leaf)):
            single = take([leaf], np.array([row]))[0] if leaf.rows else leaf
            law = partial(_law, model, single, Simulation(single.args, model.latents))
            name = identity.name_of(label(leaf, row))
            sites.append(Site(name, leaf.data.discrete, law, options.get(name or "", {})))
    parts = tape.apply(log_parts, [tape.parameters(tape.Graph(len(sites)))], 2)
    names = [site.name for site in sites]
    return Target(len(sites), parts[0], parts[1], names=names, sites=sites)


def _law(model: Model, leaf: Gate, parameters: Simulation, points: np.ndarray) -> FamilyLaw:
    pieces: list[list[np.ndarray]] = [[] for _ in leaf.args]
    for draws, values in parameters.chunks(len(points), values=_values(model, points)):
        for piece, value, parameter in zip(pieces, values, leaf.data.parameters, strict=True):
            entries = np.shape(value)[-1:] if parameter.vector else ()
            piece.append(np.broadcast_to(value, (draws.stop - draws.start, 1, *entries))[:, 0])
    return FamilyLaw(leaf.data, [np.concatenate(piece) for piece in pieces], len(points))
