"""The first try at quadrature, for models so small that reducing and tracing them is most of it."""

from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference.quadrature import most_nodes
from provsql_py.inference.quadrature.direct import Direct
from provsql_py.inference.quadrature.frames import place_frame
from provsql_py.inference.quadrature.lattice import Lattice
from provsql_py.inference.quadrature.nodes import Nodes
from provsql_py.inference.solution import Request
from provsql_py.model.parts import Model

_LOST_SHARE = 1e-12


def solve(model: Model, request: Request) -> Nodes:
    """A wall may be only an overflow here, so nothing is concluded from one."""
    direct = Direct(model)
    try:
        frame, peaks = place_frame(direct, direct.work)
    except InferenceFailed as failure:
        raise Declined(failure.message) from None
    lattice = Lattice(direct, frame, most_nodes(direct, request)).converge(peaks, direct.work)
    if lattice.lost_share > _LOST_SHARE or direct.hidden > lattice.top - lattice.depth:
        raise Declined("the density ends at a wall")
    return Nodes(model, direct, lattice)
