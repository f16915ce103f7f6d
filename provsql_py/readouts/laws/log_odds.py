"""The log odds of a beta variable, which doubles resolve however close to 0 or 1 that lies."""

import numpy as np

from provsql_py.families._incomplete import beta_tails
from provsql_py.readouts.laws.base import Law
from provsql_py.readouts.laws.member import Member
from provsql_py.readouts.laws.numbers import Real, Tails, reconcile, special

_FAR = 600  # log odds beyond which a tail is the first term of its series
_SMALL_SHAPE = 0.5


class LogOdds(Law):
    def __init__(self, beta: Member) -> None:
        self._shapes, self.shape = beta.parameters, beta.shape

    def log_tails(self, x: Real) -> Tails:
        alpha, beta = self._shapes
        near = np.clip(x, -_FAR, _FAR)
        lower, upper = beta_tails(alpha, beta, special.expit(near), special.expit(-near))
        lower, upper = (
            lower + alpha * np.minimum(x - near, 0),
            upper - beta * np.maximum(x - near, 0),
        )
        return reconcile(
            np.where(x > _FAR, np.log(-np.expm1(upper)), lower),
            np.where(x < -_FAR, np.log(-np.expm1(lower)), upper),
        )

    def bulk(self) -> tuple[Real, Real]:
        means, variances = special.digamma(self._shapes), special.polygamma(1, self._shapes)
        return means[0] - means[1], np.sqrt(variances[0] + variances[1])


def comparable(laws: list[Law]) -> list[Law]:
    """Laws in the same order as these: the log odds of betas, if one crowds against an end."""
    betas = [
        law for law in laws if isinstance(law, Member) and law.family.name == "beta" and law.literal
    ]
    if len(betas) == len(laws) and min(min(law.parameters) for law in betas) < _SMALL_SHAPE:
        return list(map(LogOdds, betas))
    return laws
