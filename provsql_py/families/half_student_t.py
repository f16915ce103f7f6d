"""The half-t distribution."""

from provsql_py.families import student_t
from provsql_py.families._domains import NON_NEGATIVE, POSITIVE, Parameter
from provsql_py.families._kinds import Half


class HalfStudentT(Half):
    name = "half_student_t"
    label = "Absolute value of a Student's t with nu degrees of freedom and scale s"
    parameters = (Parameter("nu", POSITIVE), Parameter("s", NON_NEGATIVE))
    scaling = (0, 1)
    whole = student_t.FAMILY


FAMILY = HalfStudentT()
