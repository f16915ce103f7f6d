"""Deterministic integration over the one to three variables that are not integrated out."""

import numpy as np

from provsql_py.errors import Declined
from provsql_py.inference.possibility import outside_support
from provsql_py.inference.quadrature.frames import place_frame
from provsql_py.inference.quadrature.lattice import Lattice
from provsql_py.inference.quadrature.nodes import Coordinates, Nodes
from provsql_py.inference.solution import Request, Solution
from provsql_py.lowering.lowered import lower
from provsql_py.model.parts import Model
from provsql_py.reduction.reduced import FEW_VARIABLES, Level, reduce_model

MOST_DIMENSIONS = FEW_VARIABLES
# Nodes, and nodes times the work at each, where a sampler could take over and where none can.
_FEWEST_NODES, _MOST_NODES, _MOST_WORK = 5_000, 40_000, 60_000_000
PATIENCE = 20
# Draws must come within so many deviations of a peak that holds this share of the mass.
_REACH, _HEAVY = 6.0, 0.01


def most_nodes(lowered: Coordinates, request: Request) -> int:
    """How many nodes are worth evaluating."""
    settings = request.settings
    may_sample = settings.rv_mc_samples > 0 and settings.inference_method != "exact"
    affordable = min(_MOST_NODES, max(_FEWEST_NODES, _MOST_WORK // lowered.work))
    return affordable if may_sample else PATIENCE * affordable


def solve(model: Model, request: Request) -> Nodes:
    """A lattice around the posterior's peaks, grown and refined until its error is small."""
    joint = reduce_model(model, Level.EVERYTHING).joint
    if not 0 < len(joint.positions) <= MOST_DIMENSIONS:
        raise Declined(f"{len(joint.positions):,} variables remain after integrating out")
    if any(prior.family.discrete for prior in joint.priors):
        raise Declined("a discrete variable cannot be summed out")
    if error := outside_support(model):
        raise error
    lowered = lower(model)
    frame, seeds = place_frame(lowered.target, lowered.work)
    lattice = Lattice(lowered.target, frame, most_nodes(lowered, request))
    model.derived[Lattice] = lattice  # for a second, more patient try
    return Nodes(model, lowered, lattice.converge(seeds, lowered.work))


def require_peaks(model: Model, sampled: Solution) -> None:
    """Decline draws that miss a heavy peak, which was found for a lattice that then failed."""
    lattice, total = model.derived.get(Lattice), sampled.report.log_evidence
    if lattice is None or total is None:
        return
    lowered, values = lower(model), sampled.points().values
    if not all(leaf in values for leaf in lowered.drawn):
        return
    with np.errstate(all="ignore"):
        points = lowered.points(values)
        for centre, root in lattice.peaks:
            volume = np.linalg.slogdet(np.sqrt(2 * np.pi) * root)[1]
            is_heavy = lattice.target.log_density(centre[None])[0] + volume > total + np.log(_HEAVY)
            distances = np.linalg.norm((points - centre) @ np.linalg.inv(root).T, axis=1)
            if is_heavy and not (distances < _REACH).any():
                raise Declined("its draws miss a peak that the quadrature found")
