"""The half-normal distribution."""

from provsql_py.families import normal
from provsql_py.families._arrays import LOG_2, LOG_SQRT_2PI
from provsql_py.families._domains import NON_NEGATIVE, Parameter
from provsql_py.families._kinds import Half
from provsql_py.families.conjugacy import Rule, rate_rules


class HalfNormal(Half):
    name = "half_normal"
    label = "Absolute value of a normal with mean 0 and standard deviation sigma"
    parameters = (Parameter("sigma", NON_NEGATIVE),)
    scaling = (1,)
    whole = normal.FAMILY

    def conjugate_rules(self) -> list[Rule]:
        return rate_rules(self, 0, lambda x, _: (0.5, 0.5 * x * abs(x), LOG_2 - LOG_SQRT_2PI), -2)


FAMILY = HalfNormal()
