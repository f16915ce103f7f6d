"""Probabilistic provenance circuits and Bayesian inference inside PostgreSQL."""

__version__ = "0.2.0"
