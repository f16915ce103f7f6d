"""Pictures of what a query returns: its priors and posteriors, or its circuit."""

from provsql_py.integrations.plots.circuit import plot_circuit
from provsql_py.integrations.plots.posterior import plot_posterior

__all__ = ["plot_circuit", "plot_posterior"]
