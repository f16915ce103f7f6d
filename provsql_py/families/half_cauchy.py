"""The half-Cauchy distribution."""

from provsql_py.families import cauchy
from provsql_py.families._domains import NON_NEGATIVE, Parameter
from provsql_py.families._kinds import Half


class HalfCauchy(Half):
    name = "half_cauchy"
    label = "Absolute value of a Cauchy with location 0 and scale s"
    parameters = (Parameter("s", NON_NEGATIVE),)
    scaling = (1,)
    whole = cauchy.FAMILY


FAMILY = HalfCauchy()
