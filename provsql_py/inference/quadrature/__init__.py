"""Deterministic integration over the one to three variables that are not integrated out."""

from provsql_py.errors import Declined
from provsql_py.inference.possibility import outside_support
from provsql_py.inference.quadrature.frames import place_frame
from provsql_py.inference.quadrature.lattice import Lattice
from provsql_py.inference.quadrature.nodes import Coordinates, Nodes
from provsql_py.inference.solution import Request
from provsql_py.lowering.lowered import lower
from provsql_py.model.parts import Model
from provsql_py.reduction.reduced import FEW_VARIABLES, Level, reduce_model

MOST_DIMENSIONS = FEW_VARIABLES
# Nodes, and nodes times the work at each, where a sampler could take over and where none can.
_FEWEST_NODES, _MOST_NODES, _MOST_WORK = 5_000, 40_000, 60_000_000
PATIENCE = 20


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
