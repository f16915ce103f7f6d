"""The closed forms that a family may offer. By default each declines."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from provsql_py.errors import Declined
from provsql_py.families._arrays import Law, Parameters, Real

if TYPE_CHECKING:
    from provsql_py.families.conjugacy import Rule


class ClosedForms:
    """Rules on literal parameters. Where two variables appear, they are independent."""

    name: str
    scaling: tuple[int, ...] = ()  # each parameter's power of X's unit: 1, 0 or -1

    def canonical(self, *p: Real) -> Law:
        """The same law in the family that conjugate rules know it by."""
        return self.name, p

    def affine(self, scale: float, shift: float, *p: Real) -> Law:
        """The law of scale · X + shift."""
        if not (self.scaling and scale > 0 and shift == 0):
            raise self._no_closed_form("this affine map")
        pairs = zip(p, self.scaling, strict=True)
        return law(self.name, *(v / scale if power < 0 else v * scale**power for v, power in pairs))

    def add(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        """The law of X + Y."""
        raise self._no_closed_form(f"the sum with this {other}")

    def sum_of(self, *columns: Real) -> Law:
        """The law of the sum of many members, with one entry of each column per member."""
        raise self._no_closed_form("this sum")

    def multiply(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        """The law of X · Y."""
        raise self._no_closed_form(f"the product with this {other}")

    def minimum(self, p: Parameters, other: str, other_p: Parameters) -> Law:
        """The law of min(X, Y)."""
        raise self._no_closed_form(f"the minimum with this {other}")

    def exp(self, *p: Real) -> Law:
        """The law of exp X."""
        raise self._no_closed_form("exp")

    def log(self, *p: Real) -> Law:
        """The law of ln X."""
        raise self._no_closed_form("ln")

    def power(self, k: float, /, *p: Real) -> Law:
        """The law of X^k."""
        raise self._no_closed_form("this power")

    def log_probability_greater(self, p: Parameters, other: str, other_p: Parameters) -> float:
        """log P(X > Y)."""
        raise self._no_closed_form(f"the comparison with this {other}")

    def predictive(self, slot: int, prior: str, prior_p: Parameters, *p: Real) -> Law:
        """The law of X when its parameter `slot` is drawn from the prior; p[slot] is ignored."""
        raise self._no_closed_form(f"a {prior} parameter")

    def predictive_of_power(
        self, power: float, slot: int, prior: str, prior_p: Parameters, *p: Real
    ) -> Law:
        """As `predictive`, when the parameter is a draw from the prior raised to `power`."""
        if power == 1:
            return self.predictive(slot, prior, prior_p, *p)
        raise self._no_closed_form(f"this power of a {prior} parameter")

    def kl(self, p: Parameters, q: Parameters) -> float:
        """KL(p ‖ q) between two members, in nats."""
        raise self._no_closed_form("the Kullback-Leibler divergence")

    def conjugate_rules(self) -> Iterable["Rule"]:
        """The rules in which this family is the likelihood."""
        return ()

    def _no_closed_form(self, what: str) -> Declined:
        return Declined(f"{self.name} has no closed form for {what}")


def canonical(name: str, p: Parameters) -> Law:
    """The canonical form of a law in any family."""
    from provsql_py.families import get

    return get(name).canonical(*p)


def law(name: str, *p: Real) -> Law:
    """The result of a closure rule, declined if a parameter has overflowed or underflowed."""
    from provsql_py.families import get

    p = tuple(map(float, p))
    if not get(name).valid(*p):
        raise Declined(f"the parameters of the resulting {name} do not fit in doubles")
    return name, p


def pooled(name: str, sizes: Real, shared: Real) -> Law:
    """The sum of members whose first parameters add up when their second ones are equal."""
    sizes, shared = np.broadcast_arrays(sizes, shared)
    if shared.min() != shared.max():
        raise Declined(f"{name} has no closed form for a sum of members with different parameters")
    return law(name, sizes.sum(), shared.min())
