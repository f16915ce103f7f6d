"""The Erlang distribution."""

from provsql_py.families import gamma
from provsql_py.families._arrays import Law, Parameters, Real
from provsql_py.families._domains import POSITIVE, POSITIVE_COUNT, Parameter
from provsql_py.families._kinds import SpecialCase
from provsql_py.families.conjugacy import Rule, rate_rules


class Erlang(SpecialCase):
    name = "erlang"
    label = "Sum of k exponentials with rate lambda"
    parameters = (Parameter("k", POSITIVE_COUNT), Parameter("lambda", POSITIVE))
    general = gamma.FAMILY

    def _widen(self, k: Real, rate: Real) -> Parameters:
        return k, rate

    def canonical(self, k: Real, rate: Real) -> Law:
        return "gamma", (k, rate)

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 1, gamma.rate_statistics)


FAMILY = Erlang()
