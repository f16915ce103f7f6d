"""Quadrature once more, with many more nodes, where importance sampling has failed too."""

from provsql_py.errors import Declined
from provsql_py.inference import quadrature
from provsql_py.inference.quadrature.lattice import Lattice
from provsql_py.inference.quadrature.nodes import Nodes
from provsql_py.inference.solution import Request
from provsql_py.lowering.lowered import lower
from provsql_py.model.parts import Model


def solve(model: Model, request: Request) -> Nodes:
    """Only after integrating out: the samplers that remain would face every variable."""
    lattice = model.derived.get(Lattice)
    if lattice is None or not lattice.target.smooth or not lower(model).joint.integrals:
        raise Declined("more nodes would not help")
    lattice.most_nodes *= quadrature.PATIENCE
    lowered = lower(model)
    return Nodes(model, lowered, lattice.converge(lattice.peaks, lowered.work))
